"""Steering the allocator and the garbage collector, which know nothing of a message's size or lifetime."""

import asyncio
import gc
import importlib
import sys
from collections.abc import Sized
from time import monotonic
from types import ModuleType
from weakref import WeakKeyDictionary

REUSED_BYTES = 8 * 1024 * 1024
"""A larger block needs fresh pages from the system, which cost more than filling it."""
_MAX_LEFTOVERS = 32 * 1024 * 1024
_LEAST_GROWTH = 500_000
"""Blocks of memory, each of which is about one small object."""
_BLOCKS_PER_CONNECTION = 250
"""With a call or a stream open on it."""
_RESTS_PER_PAUSE = 1000
_NEVER = 2**31 - 1


def import_for_good(name: str) -> ModuleType:
    """Import with the collector off. What an import builds is never garbage, and searching it slows start-up."""
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    return module


def reuse_large_blocks() -> None:
    """Once glibc has freed a large block, it reuses smaller ones. That halves the cost of a large message."""
    bytes(REUSED_BYTES)


def search_young() -> None:
    """For code that frees as many objects as it makes. Python would leave them all for one long search."""
    if gc.isenabled():
        gc.collect(1)


async def search_seldom(connections: Sized) -> None:
    """Make the full searches for garbage, each of which stops a busy worker for tens of milliseconds.

    Python starts one when many objects have grown old, though they have mostly been freed since. A queue of
    calls would thus set one off every second. Here it takes a minute, or memory that has really doubled.
    """

    def unexplained_blocks() -> int:
        return sys.getallocatedblocks() - _BLOCKS_PER_CONNECTION * len(connections)

    thresholds, pause = gc.get_threshold(), 0.0
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        while True:
            due, blocks = monotonic() + max(60, _RESTS_PER_PAUSE * pause), unexplained_blocks()
            large_for = 0  # Seconds. One large message is gone again before that counts.
            while monotonic() < due and large_for < 3:
                await asyncio.sleep(1)
                has_doubled = unexplained_blocks() > blocks + max(blocks, _LEAST_GROWTH)
                large_for = large_for + 1 if has_doubled else 0
            began = monotonic()
            gc.collect()
            _return_free_pages()
            pause = monotonic() - began
    finally:
        gc.set_threshold(*thresholds)


def _return_free_pages() -> None:
    """glibc keeps freed pages that lie between used ones, so each burst of calls would leave a worker larger."""
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl has none.
            trim(ctypes.c_size_t(0))


class Leftovers:
    """Runs the collector when large calls have ended but are still in memory.

    A frame that keeps an exception holds its call in a reference cycle, which only the collector frees.
    """

    def __init__(self) -> None:
        self._sizes: WeakKeyDictionary[object, int] = WeakKeyDictionary()

    def expect_end_of(self, holder: object, size: int) -> None:
        if sum(self._sizes.values()) > _MAX_LEFTOVERS:
            self._sizes.clear()  # What survives is in use, and must not set off the next search.
            gc.collect()
        self._sizes[holder] = size
