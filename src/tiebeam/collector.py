"""Sparing the garbage collector searches that would find nothing."""

import gc
import importlib
from collections.abc import Callable
from types import ModuleType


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
