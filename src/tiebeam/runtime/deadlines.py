"""One timer for the deadlines of all calls. Most end long before theirs, and so cost one comparison."""

import asyncio
import contextvars
import math
from collections.abc import Collection
from time import monotonic
from typing import Protocol

_SHORTEST_PAUSE = 0.01
"""Seconds between two checks. Each scans every call, so near deadlines share one."""


class Timed(Protocol):
    due: float
    settled: bool

    def time_out(self) -> None: ...


class Deadlines:
    def __init__(self, calls: Collection[Timed]) -> None:
        self.next_check = math.inf
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def check_at(self, moment: float) -> None:
        self.next_check = moment
        if self._timer:
            self._timer.cancel()
        if moment < math.inf:
            delay = max(moment - monotonic(), 0)
            self._timer = self._loop.call_later(delay, self._check, context=contextvars.Context())

    def _check(self) -> None:
        now = monotonic() + 0.001  # A loop's timer may fire up to a millisecond early.
        waiting = [call for call in self._calls if not call.settled]
        earliest = min((call.due for call in waiting if call.due > now), default=math.inf)
        self.check_at(max(earliest, now + _SHORTEST_PAUSE))
        for call in waiting:
            if call.due <= now and not call.settled:
                call.time_out()
