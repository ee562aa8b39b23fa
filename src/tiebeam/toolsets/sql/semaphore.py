"""Sharing a database's connections fairly among callers."""

import asyncio
from collections import deque
from time import monotonic

from tiebeam.toolkit import overloaded

_EVERYONE = "anonymous"
"""The id of the anonymous caller."""


class FairSemaphore:
    """Follows the worker's rule for shares: a caller may take a slot only while it holds fewer than remain free.

    The anonymous caller stands for everyone, so it may take all. Waiting callers are served in rotation.
    """

    def __init__(self, count: int, patience: float) -> None:
        self._free = count
        self._patience = patience
        self._loop = asyncio.get_running_loop()  # Kept, since each lookup costs a system call.
        self._held: dict[str, int] = {}
        self._waiting: dict[str, deque[tuple[asyncio.Future[None], float]]] = {}

    def take(self, caller: str) -> bool:
        """Take a slot. False if the caller must `wait` for one."""
        if self._free <= (held := self._held.get(caller, 0)):
            return False
        self._free -= 1
        if caller != _EVERYONE:
            self._held[caller] = held + 1
        return True

    async def wait(self, caller: str) -> None:
        turn = self._loop.create_future()
        if (queue := self._waiting.get(caller)) is None:
            queue = self._waiting[caller] = deque()
        queue.append((turn, monotonic() + self._patience))
        try:
            await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self.give_back(caller)
            raise

    def give_back(self, caller: str) -> None:
        self._free += 1
        if caller != _EVERYONE and (held := self._held.pop(caller) - 1):
            self._held[caller] = held
        waiting = self._waiting
        while waiting and self._free:
            for caller in waiting:
                if (is_gone := waiting[caller][0][0].done()) or self.take(caller):
                    break
            else:
                return
            turn, _ = (queue := waiting.pop(caller)).popleft()
            if queue:
                waiting[caller] = queue  # To the back of the rotation.
            if not is_gone:
                turn.set_result(None)

    def refuse_overdue(self, now: float) -> None:
        for caller, queue in list(self._waiting.items()):
            while queue and queue[0][1] < now:
                if not (turn := queue.popleft()[0]).done():
                    turn.set_exception(overloaded("All of the database's connections are busy."))
            if not queue:
                del self._waiting[caller]
