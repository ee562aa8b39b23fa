"""All calls of one worker: admitting them, and ending them at shutdown."""

import asyncio
import math
from collections.abc import Awaitable
from functools import partial
from typing import Any

from tiebeam.caller import ANONYMOUS
from tiebeam.collector import Leftovers
from tiebeam.components.catalog import Catalog
from tiebeam.errors import ToolError, overloaded
from tiebeam.observe.log import Log
from tiebeam.protocol.wire import Json
from tiebeam.runtime.call import Arguments, Call, Callback, Handler
from tiebeam.runtime.deadlines import Deadlines
from tiebeam.runtime.memory import Memory
from tiebeam.runtime.shares import Shares
from tiebeam.runtime.turns import Turns
from tiebeam.runtime.watchdog import Watchdog
from tiebeam.settings import Settings

_EVERYONE = ANONYMOUS.id


class Calls:
    def __init__(self, settings: Settings, log: Log, catalog: Catalog) -> None:
        self.settings = settings
        self.log = log
        self.catalog = catalog
        self.loop = asyncio.get_running_loop()
        self.running: set[Call] = set()
        """The calls whose work has not ended, answered or not."""
        self.before_replies: set[asyncio.Task[Any]] = set()
        self.deadlines = Deadlines(self.running)
        self.slots = Shares(settings.max_calls)
        self.turns = Turns()
        self.memory = Memory(settings, self.turns)
        self._watchdog = Watchdog(self.running, log)
        self._watchdog.start()
        self.leftovers = Leftovers()
        self.draining = False
        self._drained_by = math.inf
        self._on_drain: list[Callback] = []

    def admit(self, call: Call, handler: Handler, arguments: Arguments, timeout: float | None = None) -> None:
        """Start a call's work if there is room. Its timeout is the server's, unless one is given."""
        if self.draining:
            raise ToolError("The server is shutting down.", code="UNAVAILABLE", retryable=True, retry_after=1)
        caller_id = call.request.caller.id
        if caller_id != _EVERYONE:
            self.turns.note_call(caller_id, call.request.arrived)
            if self.turns.is_shared:
                handler = partial(self._in_turn, handler)
        if not self.slots.take(call, caller_id, call.entry or call.request.method):
            raise overloaded("The server has too many calls in flight.")
        try:
            call.start(handler, arguments, timeout or self.settings.timeout)
        except ToolError:
            self.slots.release(call)
            raise

    def _in_turn(self, handler: Handler, call: Call, arguments: Arguments) -> Awaitable[Json]:
        """Asked as the work starts, since a call that was admitted just before may have had a large reply."""
        if self.turns.is_costly(call.request.caller.id, call.entry):
            return self._after_rest(handler, call, arguments)
        return handler(call, arguments)

    async def _after_rest(self, handler: Handler, call: Call, arguments: Arguments) -> Json:
        await self.turns.rest(call.request.caller.id)
        return await handler(call, arguments)

    def hold_replies_for(self, work: asyncio.Task[Any]) -> None:
        """For a change that must hold on every worker before any client hears that its call has ended."""
        self.before_replies.add(work)
        work.add_done_callback(self.before_replies.discard)

    def on_drain(self, callback: Callback) -> None:
        """The callback should end what would stay open for ever. It is called repeatedly during the drain."""
        self._on_drain.append(callback)

    def drain(self) -> None:
        """Take no more calls."""
        self.draining = True
        for callback in self._on_drain:
            callback()

    async def finish(self, grace: float) -> None:
        """Give running calls `grace` seconds, then abandon them."""
        self.drain()
        await asyncio.sleep(0)  # The streams that were just ended send their last reply.
        self._drained_by = min(self._drained_by, self.loop.time() + grace)
        # A keyed write gets its time even if nobody waits for it, so that its result is stored.
        while self.loop.time() < self._drained_by and any(
            not call.settled or call.protected for call in self.running
        ):
            await asyncio.sleep(0.005)
            self.drain()
        for call in list(self.running):
            call.abandon("UNAVAILABLE", "The server shut down before the call finished.")
        if ending := [call.work for call in self.running if call.work and not call.is_shielded]:
            await asyncio.wait(ending, timeout=0.2)

    def close(self) -> None:
        self.deadlines.check_at(math.inf)
        self._watchdog.close()
