"""This worker among the others: who is alive, messages between them, and the key that they all sign with."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from cachetools import TTLCache

from tiebeam.errors import DefinitionError
from tiebeam.protocol import wire
from tiebeam.settings import Settings
from tiebeam.state import (
    MESSAGE_LIFETIME,
    Envelope,
    StateRefused,
    StateUnavailable,
    Store,
    locate,
    open_store,
)
from tiebeam.state.deployment import Tenant, launch
from tiebeam.state.liveness import (
    PREFIX,
    PRESUMED_DEAD,
    Condition,
    Heartbeat,
    condition,
    forget_the_dead,
)

if TYPE_CHECKING:
    from tiebeam.state.signing import Signer

_SWEEP_EVERY = 30
_REPORT_EVERY = 30
_CONFIRMATION_TIME = 1.0
_RETRY_AFTER = 0.5
_MAX_OUTBOX = 10_000
_MAX_OUTBOX_SIZE = 64 * 1024 * 1024
Handover = asyncio.Future[StateUnavailable | None]
"""Its result is None once a message is in the state, or else the error with which it was given up."""


class _Outgoing(NamedTuple):
    envelope: Envelope
    insist_until: float
    handover: Handover | None


class Reporter(Protocol):
    """What the cluster needs of the log."""

    def event(self, level: str, message: str, **fields: Any) -> None: ...

    def crash(self, error: BaseException) -> object: ...


class Cluster:
    def __init__(
        self,
        id: str,
        settings: Settings,
        log: Reporter,
        spawn: Callable[[Coroutine[Any, Any, Any]], object],
        name: str,
        origin: str,
    ) -> None:
        self.id = id
        self.shared = False
        """Whether it exchanges messages. A stdio server uses only records, since no other worker has its client."""
        self.first_name = name
        """The server's name before any renaming. Opening `store` sets it."""
        self._is_listening = True
        self._heartbeat: Heartbeat | None = None
        self._settings = settings
        self.log = log
        self._spawn = spawn
        self._loop = asyncio.get_running_loop()
        self._identity = (name, origin)
        self._handlers: dict[str, Callable[..., object]] = {"confirmed": self._take_confirmation}
        self._outbox: list[_Outgoing] = []
        self._outbox_size = 0
        self._is_sending = False
        self._unconfirmed: dict[int, tuple[set[str], asyncio.Event]] = {}
        self._numbers = itertools.count(1)
        self._loops: dict[str, asyncio.Task[None]] = {}
        self.signers: dict[str, Signer] = {}
        """The signers that `signer` has loaded, by purpose."""
        self._reported: TTLCache[str, None] = TTLCache(100, _REPORT_EVERY)
        self._last_failure = -math.inf

    @functools.cached_property
    def store(self) -> Store:
        name, origin = self._identity
        try:
            url, label = locate(name, origin, self._settings)
        except DefinitionError as error:
            self.report(str(error))
            raise StateRefused(str(error)) from None
        tenant = Tenant(name, self.id, label=label)
        if self.shared:
            tenant.marks = launch.marks()
            if launch.state_id is not None:
                tenant.state_id = launch.state_id
        self.first_name = label.first_name if label else name
        store = open_store(url, self._settings.max_records, self.report, tenant)
        self.log.event("info", "Using the state database.", state=store.location)
        self._loops["upkeep"] = self._loop.create_task(self._upkeep())
        return store

    @property
    def healthy(self) -> bool:
        """Whether calls that need the state would succeed."""
        return self._is_listening and (self._heartbeat is None or self._heartbeat.is_writable)

    def report(self, cause: str) -> None:
        if asyncio._get_running_loop() is not self._loop:  # Stores also report from their threads.
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.report, cause)
        elif cause not in self._reported:
            self._reported[cause] = None
            self.log.event(
                "error", "The state database failed. The state setting says where it is.", cause=cause
            )

    async def signer(self, purpose: str) -> Signer:
        if purpose not in self.signers:
            from tiebeam.state.signing import Signer

            fresh = os.urandom(32)
            key = await self.store.claim("signing-key", fresh, None) or fresh
            self.signers[purpose] = Signer(key, purpose)
        return self.signers[purpose]

    # Who is alive

    @property
    def _is_announced(self) -> bool:
        return self._heartbeat is not None and self._heartbeat.has_started

    async def announce(self) -> None:
        """From now on, this worker has a heartbeat."""
        if not self._is_announced:
            self._heartbeat = self._heartbeat or Heartbeat(
                self.store, self.id, b"shared" if self.shared else b"alone"
            )
            await self._heartbeat.start()

    async def condition(self, worker: str) -> Condition:
        if worker == self.id:
            return "beating"
        found = await condition(self.store, worker)
        last_failure = max(self._last_failure, self._heartbeat.failed_at if self._heartbeat else -math.inf)
        # Nobody can beat while the database is down, so each worker gets time to come back.
        return "beating" if monotonic() < last_failure + PRESUMED_DEAD else found

    async def is_alive(self, worker: str) -> bool:
        return await self.condition(worker) != "gone"

    async def peers(self) -> set[str]:
        workers = await self.store.scan(PREFIX)
        return {key.removeprefix(PREFIX) for key, kind in workers.items() if kind == b"shared"} - {self.id}

    async def _upkeep(self) -> None:
        while True:
            with contextlib.suppress(StateUnavailable):
                await self.store.sweep()
                await forget_the_dead(self.store)
            await asyncio.sleep(_SWEEP_EVERY)

    async def join(self, on_enter: Callable[[bool], Awaitable[None]]) -> None:
        """Start exchanging messages. If the database is down, the server starts all the same and keeps trying.

        `on_enter` runs before any other worker can see this one, and is told whether there is no other.
        """
        self._on_enter = on_enter
        self.shared = True
        try:
            await self._enter()
        except StateRefused as refusal:
            raise DefinitionError(refusal.reason) from None
        except StateUnavailable:
            self._is_listening = False
        self._loops["messages"] = self._loop.create_task(self._listen())

    async def _enter(self) -> None:
        await self.store.receive(self.id)
        await self._on_enter(not await self.peers())
        await self.announce()

    async def leave(self) -> None:
        for task in self._loops.values():
            task.cancel()
        if self._heartbeat:
            with contextlib.suppress(StateUnavailable):
                await self._heartbeat.stop()
        if "store" in self.__dict__:
            await self.store.close()

    # Messages

    def on(self, topic: str, handler: Callable[..., object]) -> None:
        earlier = self._handlers.get(topic)
        self._handlers[topic] = (lambda *values: (earlier(*values), handler(*values))) if earlier else handler

    @property
    def congested(self) -> bool:
        return len(self._outbox) > _MAX_OUTBOX // 10 or self._outbox_size > _MAX_OUTBOX_SIZE // 10

    def post(self, worker: str | None, topic: str, *values: Any, number: int = 0) -> None:
        """Send to one worker, this one included, or to all the others. It may be lost."""
        if worker == self.id:
            self._handlers[topic](*values)
        elif self.shared:
            self._queue(worker, (number, topic, values))

    def hand_over(
        self, worker: str | None, topic: str, *values: Any, insist: bool = False
    ) -> Handover | None:
        """Post what a client sent. Tell the client that it is accepted only once any returned future is done.

        With `insist` it is sent again for a while if the database is down, and may arrive twice.
        """
        if worker == self.id or not self.shared:
            self.post(worker, topic, *values)
            return None
        loop = self._loop
        until, handover = loop.time() + MESSAGE_LIFETIME if insist else 0, loop.create_future()
        self._queue(worker, (0, topic, values), until, handover)
        return handover

    def _queue(
        self, worker: str | None, message: tuple[Any, ...], until: float = 0, handover: Handover | None = None
    ) -> None:
        if len(self._outbox) >= _MAX_OUTBOX or self._outbox_size > _MAX_OUTBOX_SIZE:
            full = StateUnavailable("Too many messages wait for other workers.", was_sent=False)
            conclude(handover, full)
            return
        self._outbox.append(_Outgoing((worker, wire.encode([self.id, *message])), until, handover))
        self._outbox_size += len(self._outbox[-1].envelope[1])
        if not self._is_sending:
            self._is_sending = True
            self._spawn(self._send())

    async def _send(self) -> None:
        try:
            while self._outbox:
                batch, self._outbox, failure = self._outbox, [], None
                try:
                    await self.store.publish([outgoing.envelope for outgoing in batch])
                except StateUnavailable as error:
                    failure = error
                again, now = [], self._loop.time()
                for outgoing in batch:
                    if failure and outgoing.insist_until > now:
                        again.append(outgoing)
                    else:
                        self._outbox_size -= len(outgoing.envelope[1])
                        conclude(outgoing.handover, failure)
                if again:
                    self._outbox[:0] = again
                    await asyncio.sleep(_RETRY_AFTER)
        finally:
            self._is_sending = False

    async def broadcast(self, topic: str, *values: Any, here_too: bool = True) -> None:
        """Send to every worker, and wait a moment for each to have acted on it."""
        if here_too:
            self._handlers[topic](*values)
        if not self.shared or not (peers := await self.peers()):
            return
        number, confirmed = next(self._numbers), asyncio.Event()
        self._unconfirmed[number] = (peers, confirmed)
        self.post(None, topic, *values, number=number)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(confirmed.wait(), _CONFIRMATION_TIME)
        finally:
            del self._unconfirmed[number]

    def _take_confirmation(self, number: int, worker: str) -> None:
        if number in self._unconfirmed:
            peers, confirmed = self._unconfirmed[number]
            peers.discard(worker)
            if not peers:
                confirmed.set()

    async def _listen(self) -> None:
        while True:
            try:
                if not self._is_announced:
                    await self._enter()
                messages = await self.store.receive(self.id)
            except StateUnavailable:
                self._is_listening, self._last_failure = False, monotonic()
                await asyncio.sleep(_RETRY_AFTER)
                continue
            if not self._is_listening:
                self._is_listening = True
                self.log.event("info", "The state database is back.")
                self._handlers["rejoined"]()
            for message in messages:
                try:
                    self._take(*wire.decode(message))
                except Exception as error:
                    self.log.crash(error)

    def _take(self, sender: str, number: int, topic: str, values: list[Any]) -> None:
        if sender != self.id and topic in self._handlers:
            self._handlers[topic](*values)
            if number:
                self.post(sender, "confirmed", number, self.id)


def conclude(handover: Handover | None, failure: StateUnavailable | None) -> None:
    if handover and not handover.done():
        handover.set_result(failure)
