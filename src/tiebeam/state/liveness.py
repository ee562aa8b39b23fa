"""Who is alive, judged by neither the event loop's punctuality nor the wall clock.

A worker holds a lock for as long as its process exists, and a thread of its own writes a heartbeat. It counts as
gone only when both have ended. The heartbeat covers a lost connection to PostgreSQL, which frees the lock, and it is
all that workers of release 0.1.0 write and read.
"""

from __future__ import annotations

import asyncio
import math
import threading
from time import monotonic
from typing import Literal

from tiebeam.state.store import StateUnavailable, Store

HEARTBEAT = 1.0
PRESUMED_DEAD = 6.0
PREFIX = "worker:"
Condition = Literal["beating", "stalled", "gone"]


class Heartbeat:
    """The thread that writes this worker's heartbeat."""

    def __init__(self, store: Store, worker: str, kind: bytes) -> None:
        self.is_writable = True
        """Whether a keyed write would have succeeded at the last beat."""
        self.failed_at = -math.inf
        self._store = store
        self._record = (PREFIX + worker, kind, PRESUMED_DEAD)
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def has_started(self) -> bool:
        return self._thread is not None

    async def start(self) -> None:
        """Returns once other workers can see the first beat."""
        await self._store.put(*self._record)
        if self._thread is None:
            loop = asyncio.get_running_loop()
            thread = threading.Thread(target=self._beat, args=(loop,), name="tiebeam-pulse", daemon=True)
            thread.start()
            self._thread = thread

    def _beat(self, loop: asyncio.AbstractEventLoop) -> None:
        while not loop.is_closed():
            try:
                self.is_writable = self._store.beat(*self._record)
            except StateUnavailable:
                self.is_writable, self.failed_at = False, monotonic()
            if self._stopping.wait(HEARTBEAT):
                return
        self._store.unlock()  # A host app may drop its loop without stopping the server.

    async def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            for _ in range(200):  # A beat that is under way would bring the record back.
                if self._thread.is_alive():
                    await asyncio.sleep(0.002)
            await self._store.delete(self._record[0])


async def condition(store: Store, worker: str) -> Condition:
    key = PREFIX + worker
    if beat := (await store.expiries(key)).get(key):
        if beat.seconds_left <= PRESUMED_DEAD + HEARTBEAT:
            return "beating"
        # The clock has stepped back since this beat, so only a new one proves anything.
        await asyncio.sleep(2 * HEARTBEAT)
        if (later := (await store.expiries(key)).get(key)) and later.at != beat.at:
            return "beating"
        await store.delete(key)
    return "stalled" if worker in await store.lock_holders() else "gone"


async def forget_the_dead(store: Store) -> None:
    """Remove dead workers' heartbeats that expire too late because the clock has stepped back."""
    for key, beat in (await store.expiries(PREFIX)).items():
        if beat.seconds_left > PRESUMED_DEAD + HEARTBEAT:
            await condition(store, key.removeprefix(PREFIX))
