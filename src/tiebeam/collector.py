"""Timing the garbage collector, which counts objects and knows nothing of their size or lifetime."""

import gc
import importlib
from collections.abc import Callable
from types import ModuleType
from weakref import WeakKeyDictionary

_MAX_LEFTOVERS = 32 * 1024 * 1024


def import_for_good(name: str) -> ModuleType:
    """What importing builds lives on, and looking for garbage in it is a tenth of start-up."""
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    return module


def make_allowance(objects: int) -> Callable[[], None]:
    """Let this many more objects be built before the next search, until the result is called."""

    def take_back() -> None:
        if (threshold := gc.get_threshold()[0]) > objects:  # Or somebody else has set it since.
            gc.set_threshold(threshold - objects)

    if threshold := gc.get_threshold()[0]:  # Zero turns the collector off.
        gc.set_threshold(threshold + objects)
    return take_back


class Leftovers:
    """Large things that should be gone. Any frame that keeps an exception holds its call in a cycle."""

    def __init__(self) -> None:
        self._sizes: WeakKeyDictionary[object, int] = WeakKeyDictionary()

    def expect_end_of(self, holder: object, size: int) -> None:
        if sum(self._sizes.values()) > _MAX_LEFTOVERS:
            self._sizes.clear()  # What survives is in use, and must not set off the next search.
            gc.collect()
        self._sizes[holder] = size
