"""Callers' shares of the event loop's time. A caller that has the worker to itself never waits."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from enum import Enum, auto
from functools import partial
from time import monotonic
from weakref import WeakValueDictionary

from tiebeam.collector import REUSED_BYTES, search_young
from tiebeam.errors import overloaded

PER_TURN = 2
"""Requests of one caller that start in one turn of the loop, while there are other callers."""
_FLOOD = 32
"""Requests of one caller that wait for their turn."""
_LONGEST_WAIT = 10.0
"""Seconds. A request that would have to rest longer is refused."""
_WINDOW = 5.0
_UNNOTICED = 0.002
"""Seconds of heavy work at a time that cost nothing."""
_REST_PER_CALL = 8
"""Heavy work is followed by a rest this many times as long, for each call a second that others make."""
_LONGEST_REST = 250
"""Times the work. At this ratio, the work delays under 1% of the others' calls."""
_PER_REPLY_BYTE, _PER_FRESH_BYTE = 2e-9, 8e-9
_UPLOAD_RATE = 50_000_000
"""Bytes of one caller's large uploads that are read in a second, while there are other callers."""
_ADVANCE = 5.0
"""Seconds of rest that a caller may owe before it has to wait."""


class Stage(Enum):
    """Where a large request may have to rest. Its own reading never keeps it from being validated."""

    READING = auto()
    """Waits for the rests that all of the caller's work has earned."""
    VALIDATING = auto()
    """Waits only for those that validating has earned."""


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Turns:
    def __init__(self) -> None:
        self.is_shared = False
        """Whether several callers have called in the last few seconds."""
        self._loop = asyncio.get_running_loop()
        self._calls: Counter[str] = Counter()
        self._earlier_calls: Counter[str] = Counter()
        self._window_ends = 0.0
        self._started: dict[str, int] = {}
        """In this turn of the loop."""
        self._queues: dict[str, deque[Callable[[], object]]] = {}
        self._rests_until: dict[tuple[str, Stage], float] = {}
        self._uploads_until: dict[str, float] = {}
        self._costly: dict[str, object] = {}
        self._heavy_locks: WeakValueDictionary[tuple[str, Stage], asyncio.Lock] = WeakValueDictionary()

    # Who else is here

    def note_call(self, caller_id: str, now: float) -> None:
        if now > self._window_ends:
            self._next_window(now)
        calls = self._calls
        if caller_id not in calls:
            self.is_shared = self.is_shared or bool(calls or self._earlier_calls.keys() - {caller_id})
        calls[caller_id] += 1

    def _next_window(self, now: float) -> None:
        self._earlier_calls = self._calls if now < self._window_ends + _WINDOW else Counter()
        self._calls, self._window_ends = Counter(), now + _WINDOW
        self.is_shared = len(self._earlier_calls) > 1
        self._rests_until = {key: until for key, until in self._rests_until.items() if until > now}
        self._uploads_until = {caller: until for caller, until in self._uploads_until.items() if until > now}
        resting = {caller for caller, _ in self._rests_until}
        self._costly = {caller: tool for caller, tool in self._costly.items() if caller in resting}

    def _rate_of_others(self, caller_id: str) -> float:
        if (now := monotonic()) > self._window_ends:
            self._next_window(now)
        counts = (calls.total() - calls[caller_id] for calls in (self._calls, self._earlier_calls))
        return max(counts) / _WINDOW

    def is_alone(self, caller_id: str) -> bool:
        return not self._rate_of_others(caller_id)

    # Many small requests

    def start_now(self, caller_id: str) -> bool:
        """Count a request as started in this turn, unless its caller has had its share of the turn."""
        started = self._started.get(caller_id, 0)
        if started == PER_TURN or caller_id in self._queues:
            return False
        if not self._started and not self._queues:
            self._loop.call_soon(self._next_turn)
        self._started[caller_id] = started + 1
        return True

    async def start_in_turn(self, caller_id: str) -> None:
        """A flood queues behind itself, and not in front of other callers."""
        if not self.start_now(caller_id):
            turn = self._loop.create_future()
            self._queues.setdefault(caller_id, deque()).append(partial(_wake, turn))
            await turn

    def is_flooding(self, caller_id: str) -> bool:
        return len(self._queues.get(caller_id, ())) >= _FLOOD

    def put_behind_flood(self, caller_id: str, start: Callable[[], object]) -> None:
        self._queues[caller_id].append(start)

    def _next_turn(self) -> None:
        self._started = {}
        for caller_id, queue in list(self._queues.items()):
            for _ in range(min(PER_TURN, len(queue))):
                queue.popleft()()
            if not queue:
                del self._queues[caller_id]
        if self._queues:
            self._loop.call_soon(self._next_turn)
            search_young()

    # Large ones

    @contextlib.asynccontextmanager
    async def heavy_work(self, caller_id: str, stage: Stage) -> AsyncIterator[None]:
        """Wrap work that keeps Python busy for long. While others call, it runs one at a time, with rests."""
        async with self._heavy_locks.setdefault((caller_id, stage), asyncio.Lock()):
            wait = self._rests_until.get((caller_id, stage), 0) - _ADVANCE - monotonic()
            if wait > 0 and not self.is_alone(caller_id):
                if wait > _LONGEST_WAIT:
                    refusal = overloaded(
                        "This caller's large requests have had their share of the server's time."
                    )
                    refusal.retry_after = round(wait)
                    raise refusal
                await asyncio.sleep(wait)
            began = monotonic()
            try:
                yield
            finally:
                self._charge(caller_id, stage, monotonic() - began)

    async def rest(self, caller_id: str) -> None:
        """Wait as heavy work would, before something whose cost is charged later."""
        async with self.heavy_work(caller_id, Stage.READING):
            pass

    async def pace_upload(self, caller_id: str, size: int) -> None:
        """After each part. Parts of many uploads in one turn would hold the loop while they take fresh pages."""
        if not self.is_alone(caller_id):
            now = monotonic()
            until = max(self._uploads_until.get(caller_id, 0), now) + size / _UPLOAD_RATE
            self._uploads_until[caller_id] = until
            await asyncio.sleep(until - now)

    def _charge(self, caller_id: str, stage: Stage, seconds: float) -> None:
        if seconds > _UNNOTICED:
            ratio = min(self._rate_of_others(caller_id) * _REST_PER_CALL, _LONGEST_REST)
            rest, now = (seconds - _UNNOTICED) * ratio, monotonic()
            for key in {(caller_id, stage), (caller_id, Stage.READING)}:
                self._rests_until[key] = max(self._rests_until.get(key, 0), now) + rest

    # Small requests with large replies

    def note_reply(self, caller_id: str, tool: object, size: int) -> None:
        """The time that went into a reply is spread over the author's code and ours, so it is told by its size."""
        seconds = size * _PER_REPLY_BYTE + max(size - REUSED_BYTES, 0) * _PER_FRESH_BYTE
        if seconds > _UNNOTICED:
            self._charge(caller_id, Stage.READING, seconds)
            self._costly[caller_id] = tool

    def is_costly(self, caller_id: str, tool: object) -> bool:
        """Whether this tool gave the caller a large reply, for which the caller still has to rest."""
        return caller_id in self._costly and self._costly[caller_id] is tool
