"""The gateway as an extension: its life on each worker, and what it adds to the server that mounts it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from tiebeam import Caller, DefinitionError, Server
from tiebeam.client import APPS, ConnectionFailed
from tiebeam.extension import Credentials, Entry, Extension, Invocation, Json, Kind, Revision, Worker
from tiebeam.toolsets.errors import brief, lost
from tiebeam.toolsets.mcp import results
from tiebeam.toolsets.mcp.lists import ListReader
from tiebeam.toolsets.mcp.mirror import Mirror
from tiebeam.toolsets.mcp.options import Options
from tiebeam.toolsets.mcp.relay import Relay
from tiebeam.toolsets.mcp.sanitizing import ID_FIELDS
from tiebeam.toolsets.mcp.unlisted import view_of
from tiebeam.toolsets.mcp.upstream import WAIT_FOR_RESTART


class Gateway(Extension):
    def __init__(self, server: Server, options: Options) -> None:
        self._options = options
        self._readers: dict[Worker, ListReader] = {}
        self._introduction: Json = {}
        """The server's last result of initialize or server/discover. It is still used while the server is down."""
        self._mirror = Mirror(server, lambda invocation: invocation.worker.lifespans[self])
        self._has_started = asyncio.Event()
        self._early_lists: dict[str, list[Any]] = {}
        """Lists that arrived before it was this gateway's turn to offer them."""
        self._mirror.add_stand_in(self._explain_absence)

    @contextlib.asynccontextmanager
    async def lifespan(self, worker: Worker) -> AsyncIterator[Relay]:
        options, mirror = self._options, self._mirror
        worker.cluster.on(mirror.unlisted.topic, mirror.unlisted.add_schemes)
        self._readers[worker] = reader = ListReader(options.name, self._take)
        relay = Relay(worker, options, reader)
        sweeper = relay.per_caller and asyncio.create_task(relay.per_caller.end_idle_ones())
        try:
            await self._wait_for_tools(relay, reader, None if options.required else options.startup_wait)
            if options.required and (relay.shared.session is None or reader.tools_problem):
                problem = reader.tools_problem if relay.shared.session else relay.shared.explanation()
                raise DefinitionError(f"Cannot connect to {options.name}. {problem}")
            await self._offer_in_turn(worker)
            yield relay
        finally:
            self._has_started.set()
            del self._readers[worker]
            if sweeper:
                sweeper.cancel()
            await relay.close()

    async def ready(self, worker: Worker) -> None:
        name, account, accounts = self._options.name, self._options.account, worker.settings.accounts
        if self._options.per_caller and worker.settings.workers > 1:
            problem = "has per_caller, but each worker would keep a part of a caller's state. Use one worker."
            raise DefinitionError(f"{name} {problem}")
        # An extension of the author's may supply tokens in place of `accounts`.
        has_own_source = not accounts and any(
            isinstance(each, Credentials) for each in worker.lifespans.values()
        )
        if account and account not in accounts and not has_own_source:
            raise DefinitionError(f"{name} names the account {account!r}. Add it to accounts.")

    def _take(self, kind: str, listed: list[Any]) -> None:
        if not self._has_started.is_set():
            self._early_lists[kind] = listed
        elif kind == "resources" and self._options.account:
            # This list belongs to the gateway's own login and may be private, so keep only its URI schemes.
            self._mirror.unlisted.add_schemes_of(
                [each.get("uri") for each in listed if isinstance(each, dict)]
            )
        else:
            self._mirror.take(kind, listed)

    async def _offer_in_turn(self, worker: Worker) -> None:
        """Gateways start side by side, but every worker must agree on the order, and on who gets a shared name."""
        extensions = [each for home in worker.catalog.registry.family() for each in home.extensions]
        for earlier in extensions[: extensions.index(self) if self in extensions else 0]:
            if isinstance(earlier, Gateway):
                await earlier._has_started.wait()
        self._has_started.set()
        for kind in [kind for kind in ID_FIELDS if kind in self._early_lists]:
            self._take(kind, self._early_lists.pop(kind))

    async def _wait_for_tools(self, relay: Relay, reader: ListReader, seconds: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await relay.shared.attempted.wait()
                while relay.shared.session and not reader.tools_tried.is_set():
                    await asyncio.sleep(0.05)

    async def _explain_absence(self, invocation: Invocation) -> str:
        relay: Relay = invocation.worker.lifespans[self]
        reader, name = self._readers[invocation.worker], self._options.name
        try:
            await relay.shared.connected()
        except ConnectionFailed as failure:
            error = results.as_error(failure, invocation, relay.shared.secrets, name)
            if failure.status == 401:
                error.hint = (
                    "Its operator must give the gateway a login or token of its own, to list the tools with."
                )
            raise error from None
        if reader.tools_problem:
            reader.tools_tried.clear()
            reader.changed("tools")
            await self._wait_for_tools(relay, reader, WAIT_FOR_RESTART)
        if reader.tools_problem:
            problem = relay.shared.secrets.hide(reader.tools_problem)
            raise lost(f"The server behind {name} does not list its tools. {problem}", harmless=True)
        return "The server is available now. List the tools again."

    # What the gateway tells clients

    def _latest_introduction(self, worker: Worker) -> Json:
        if (relay := worker.lifespans.get(self)) and relay.shared.session:
            self._introduction = relay.shared.secrets.hide_in(relay.shared.session.introduction)
        return self._introduction

    def instructions(self, worker: Worker) -> str | None:
        text, wanted = self._latest_introduction(worker).get("instructions"), self._options.instructions
        if not isinstance(text, str) or not text or wanted is False:
            return None
        ours = [
            entry
            for entry in worker.catalog.registry.entries["tools"].values()
            if self in entry.homes[-1].extensions
        ]
        # All callers get the same instructions, so they must not tell of tools that only some may list.
        if wanted is None and ours and all(entry.component.scopes for entry in ours):
            return None
        prefixes = {entry.name.removesuffix(entry.component.name) for entry in ours}
        if len(prefixes) == 1 and (prefix := prefixes.pop()):
            return f"About the tools whose names begin with {prefix}, which this text leaves off:\n{text}"
        return text

    def capabilities(self, worker: Worker, revision: Revision) -> Json:
        offers = self._latest_introduction(worker).get("capabilities")
        extensions = offers.get("extensions") if isinstance(offers, dict) else None
        return (
            {APPS: extensions[APPS]}
            if isinstance(extensions, dict) and isinstance(extensions.get(APPS), dict)
            else {}
        )

    def status(self, worker: Worker) -> Mapping[str, str]:
        relay, reader = worker.lifespans[self], self._readers.get(worker)
        state = relay.shared.state
        if state == "down":  # Anyone can read this, so it names only the kind of fault.
            state = f"down: {relay.shared.problem.code}"
        elif state == "up" and reader and reader.tools_problem:
            state = "up, but does not list its tools"
        own = relay.per_caller.open.values() if relay.per_caller else ()
        if hung := sum(upstream.state == "not answering" for upstream in own):
            state += f"; not answering for {hung} of {len(own)} callers"
        return {brief(self._options.name): state}

    def describe(self, entry: Entry, item: Json) -> Json:
        return self._mirror.describe(entry, item)

    def resolve(self, kind: Kind, name: str) -> str | None:
        """An App's view calls tools by the names that its own server gave them, without a mount's prefix."""
        tools = self._mirror.entries["tools"]
        if kind != "tools" or name not in tools or not any(map(view_of, tools.values())):
            return None
        ui = tools[name].get("_meta", {}).get("ui")
        visibility = ui.get("visibility") if isinstance(ui, dict) else None
        return name if not isinstance(visibility, list) or "app" in visibility else None

    def watch(
        self, worker: Worker, entry: Entry, uri: str, caller: Caller, changed: Callable[[], None]
    ) -> Callable[[], object]:
        relay: Relay = worker.lifespans[self]
        return relay.watch(uri, caller.id, changed)
