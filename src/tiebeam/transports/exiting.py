"""Ending the process on time, though a tool's thread is stuck."""

import os
import threading
import time

GRACE = 3.0
"""Seconds that running work gets once there is no client left to serve."""


def exit_at(moment: float) -> None:
    """End the process then, whatever thread is still stuck."""
    timer = threading.Timer(moment - time.monotonic(), os._exit, [0])
    timer.daemon = True
    timer.start()
