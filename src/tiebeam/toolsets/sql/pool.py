"""The connections of one worker: who may use one next, and when one is stopped or closed.

One watchdog keeps every deadline, so that a call sets no timer.
"""

import asyncio
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from .connection import Connection
from .semaphore import FairSemaphore
from .statement import Mode

WATCH_INTERVAL = 0.2
GRACE = 5
"""Seconds past a statement's time limit, after which a connection that ignores interrupts is closed."""
MAX_IDLE = 180
"""Seconds. Routers forget a quiet connection after as little as four minutes, and tell neither end."""
MAX_FREE_AGE = 60
"""Seconds that a connection serves free queries. Each new one checks the account's privileges again."""


class Pool:
    def __init__(self, size: int, time_limit: float) -> None:
        self.slots = FairSemaphore(size, time_limit)
        self.writers = FairSemaphore(1, time_limit)
        """For an engine that has one writer at a time. Waiting here is quicker than its own sleeping and retrying."""
        self._size, self._time_limit = size, time_limit
        self._idle: dict[Mode, list[Connection]] = {"read": [], "write": [], "free": []}
        self._in_use: set[Connection] = set()
        self._stopping: dict[tuple[Connection, str], asyncio.Task[None]] = {}
        self._is_closed = False
        self._watchdog = asyncio.create_task(self._watch())

    def take_idle(self, mode: Mode, caller: str) -> Connection | None:
        idle = self._idle[mode]
        if mode == "free":
            return self._take_own(idle, caller)
        while idle:
            if (connection := idle.pop()).is_open:
                return connection
        return None

    def _take_own(self, idle: list[Connection], caller: str) -> Connection | None:
        """Callers never share a session for free queries: a database extension may keep state that no reset clears."""
        for connection in reversed(idle):
            if connection.caller == caller and connection.is_open:
                idle.remove(connection)
                return connection
        if idle and len(idle) + len(self._in_use) >= self._size:
            idle.pop(0).close()
        return None

    def lend(self, connection: Connection, caller: str) -> None:
        """Start the clock of a statement."""
        connection.caller = caller
        connection.deadline = monotonic() + self._time_limit
        self._in_use.add(connection)

    def discard(self, connection: Connection) -> None:
        self._in_use.discard(connection)
        connection.close()

    def release(self, connection: Connection | None, caller: str) -> None:
        """Free the caller's slot. If the statement still runs, stop it first."""
        if connection is not None:
            self._in_use.discard(connection)
            if connection.is_busy and connection.is_open:
                stopping = self._start(connection, "abandon", connection.abandon())
                stopping.add_done_callback(lambda _: self.slots.give_back(caller))
                return
            if connection.was_interrupted or self._is_closed:
                connection.close()
            elif connection.is_open:
                is_free = connection.mode == "free"
                connection.deadline = connection.opened + MAX_FREE_AGE if is_free else monotonic() + MAX_IDLE
                self._idle[connection.mode].append(connection)
                if is_free and connection.deadline < monotonic():
                    connection.close()
        self.slots.give_back(caller)

    def _start(
        self, connection: Connection, purpose: str, work: Coroutine[Any, Any, None]
    ) -> asyncio.Task[None]:
        connection.was_interrupted = True
        task = self._stopping[connection, purpose] = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._stopping.pop((connection, purpose)))
        return task

    def _interrupt(self, connection: Connection) -> None:
        if (connection, "interrupt") not in self._stopping:
            self._start(connection, "interrupt", connection.interrupt())

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            now = monotonic()
            self.slots.refuse_overdue(now)
            self.writers.refuse_overdue(now)
            for connection in self._in_use:
                if now > connection.deadline + GRACE:
                    connection.close()
                elif now > connection.deadline:
                    self._interrupt(connection)
            self._close_idle(now)

    def _close_idle(self, now: float) -> None:
        for idle in self._idle.values():
            for connection in idle:
                if now > connection.deadline:
                    connection.close()
            idle[:] = [connection for connection in idle if connection.is_open]

    async def close(self) -> None:
        self._is_closed = True
        self._watchdog.cancel()
        self._close_idle(float("inf"))
        for connection in self._in_use:
            self._interrupt(connection)
        if self._stopping:
            await asyncio.wait(self._stopping.values(), timeout=GRACE)
