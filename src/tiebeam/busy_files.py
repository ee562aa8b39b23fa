"""Files that one process replaces while others read them. Windows refuses either while the other is under way."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def retry_while_busy(action: Callable[[], T], seconds: float) -> T:
    """This blocks, though seldom for more than a moment. A lack of rights looks the same, so it gives up."""
    if sys.platform == "win32":
        ends = time.monotonic() + seconds
        while time.monotonic() < ends:
            try:
                return action()
            except PermissionError:
                time.sleep(0.002)
    return action()
