"""A server while it runs in one process: its parts put together, started and stopped. No part refers back."""

import asyncio
import os

from tiebeam.components.catalog import Catalog
from tiebeam.components.registry import Registry
from tiebeam.components.tools import Tool
from tiebeam.observe.log import Log, Sink
from tiebeam.observe.metrics import Metrics
from tiebeam.runtime.background import Background
from tiebeam.runtime.calls import Calls
from tiebeam.runtime.cancels import Cancels
from tiebeam.runtime.dispatch import Dispatcher
from tiebeam.runtime.extensions import Extensions
from tiebeam.runtime.lifespans import Lifespans
from tiebeam.runtime.listening import ListeningMethods
from tiebeam.runtime.methods import Methods
from tiebeam.runtime.questions.asking import Asking, WaitingRoom
from tiebeam.runtime.questions.handshake import HandshakeDelivery
from tiebeam.runtime.questions.round_retries import RoundRetries
from tiebeam.runtime.questions.rounds import RoundDelivery
from tiebeam.runtime.sessions import Sessions
from tiebeam.runtime.steps.chain import Chains
from tiebeam.runtime.steps.resource_cache import ResourceCache
from tiebeam.runtime.subscriptions import Subscriptions
from tiebeam.runtime.threads import Threads
from tiebeam.runtime.worker import Worker
from tiebeam.settings import Settings
from tiebeam.state.cluster import Cluster


class Runtime:
    def __init__(self, registry: Registry, settings: Settings, origin: str, sink: Sink | None = None) -> None:
        name, id = registry.info["name"], os.urandom(8).hex()
        self.loop = asyncio.get_running_loop()
        self.settings = settings
        self.catalog = catalog = Catalog(registry)
        metrics = Metrics(name, id, self._gauges, self._is_known_method)
        self.log = log = Log(settings, catalog, metrics, sink)
        self.background = background = Background(log.crash)
        self.cluster = cluster = Cluster(id, settings, log, background.spawn, name, origin)
        self.calls = calls = Calls(settings, log, catalog)
        self._threads = Threads(settings.max_threads)
        self._lifespans = Lifespans(self._lose_lifespan)

        self._waiting = WaitingRoom(settings, calls, self._threads)
        handshake, rounds = HandshakeDelivery(cluster), RoundDelivery(settings, cluster, log, background)
        asking = Asking(self._waiting, handshake, rounds)

        self.worker = worker = Worker(
            settings, catalog, calls, asking, self._threads, cluster, log, background, self._lifespans.values,
            chain=lambda entry: self._chains.of(entry),
            begin=lambda call, entry, arguments: self._chains.begin(call, entry, arguments),
        )  # fmt: skip
        self.extensions = extensions = Extensions(worker, self._lifespans)
        resource_cache = ResourceCache()
        self._chains: Chains = Chains(worker, extensions, resource_cache)

        self.subscriptions = Subscriptions(worker, resource_cache)
        self.sessions = Sessions(settings, cluster, calls, self.subscriptions)
        listening = ListeningMethods(worker, self.sessions, self.subscriptions, extensions)
        retries = RoundRetries(cluster, calls, asking, rounds, self._chains.begin)
        self.methods = Methods(worker, self._chains, retries, extensions, self.subscriptions, listening)
        self.dispatcher = Dispatcher(settings, log, calls, self.methods, Cancels(calls, cluster), handshake)

    def _gauges(self) -> tuple[int, int, int]:
        self.log.flush()  # The counts that go with these are taken from the log's lines.
        return len(self.calls.running), len(self._waiting), len(self.subscriptions.listeners)

    def _is_known_method(self, name: str) -> bool:
        return self.methods.is_known(name)

    async def start(self, *, shared: bool = False) -> None:
        """With `shared`, other workers may be serving the same clients."""
        registry = self.catalog.registry
        await self._enter_lifespans(registry)
        registry.watchers.append(self._on_change)
        try:
            if shared:
                await self.cluster.join(self.subscriptions.restore_switches)
            await self.extensions.start(registry)
        except Exception:
            await self.stop()
            raise

    async def _enter_lifespans(self, root: Registry) -> None:
        await self._lifespans.enter(root, {each: each.lifespan for each in root.family() if each.lifespan})

    def _on_change(self, event: str, value: object, everywhere: bool) -> None:
        """Authors change a server from any thread."""
        if asyncio._get_running_loop() is not self.loop:
            if not self.loop.is_closed():
                self.loop.call_soon_threadsafe(self._on_change, event, value, everywhere)
        elif event == "extended":
            self.background.spawn(self.extensions.start(self.catalog.registry))
        else:
            self.subscriptions.on_change(event, value, everywhere)

    def _lose_lifespan(self, error: BaseException | None) -> None:
        if error:
            self.log.crash(error)
        self.calls.drain()

    async def replace(self, new: Registry, settings: Settings | None = None) -> None:
        """Serve another server to the same clients. If it fails to start, the old one stays."""
        old = self.catalog.registry
        await self._enter_lifespans(new)
        try:
            await self.extensions.start(new)
        except Exception:
            await self._retire(new)
            raise
        _carry_counters(old, new)
        old.watchers.remove(self._on_change)
        new.watchers.append(self._on_change)
        self.catalog.replace(new)
        self.settings.adopt(settings or self.settings)
        self.subscriptions.renew()
        running = {call.work: call for call in self.calls.running if call.work and call.entry}
        if brief := [work for work, call in running.items() if not call.durable_id]:
            await asyncio.wait(brief, timeout=self.settings.drain_timeout)
        # Work that outlives its request goes on with the old code, and with what that set up.
        if long := [work for work, call in running.items() if call.durable_id]:
            self.background.spawn(self._retire(old, after=long))
        else:
            await self._retire(old)

    async def _retire(self, registry: Registry, after: list[asyncio.Task[None]] | None = None) -> None:
        if after:
            await asyncio.wait(after)
        await self.extensions.stop(registry)
        await self._lifespans.leave(registry)

    async def stop(self, grace: float = 0) -> None:
        registry = self.catalog.registry
        await self.calls.finish(grace)
        if self._on_change in registry.watchers:
            registry.watchers.remove(self._on_change)
        await self.extensions.stop()
        try:
            await self._lifespans.leave(registry)
        except Exception as error:
            self.log.crash(error)
        await self.background.stop()
        await self.cluster.leave()
        self.calls.close()
        self._threads.close()
        self.log.finish()


def _carry_counters(old: Registry, new: Registry) -> None:
    """Calls that still run the old code count against the new code's limits."""
    for name, entry in new.entries["tools"].items():
        before = old.entries["tools"].get(name)
        if before and isinstance(before.component, Tool) and isinstance(entry.component, Tool):
            entry.component.counters = before.component.counters
