"""Draining an app that another program's ASGI server runs, when that program is told to stop."""

import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":  # Ctrl+Break is the one signal that a program there can send to a single child.
    STOP_SIGNALS.append(signal.SIGBREAK)


class StopSignals:
    """The ASGI server waits for open streams before it shuts the app down, so they must end on its signal."""

    def __init__(self, on_signal: Callable[[], object]) -> None:
        self._on_signal: Callable[[], object] | None = on_signal
        self._host_handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if callable(signal.getsignal(number)):
                    self._host_handlers[number] = signal.signal(number, self)

    def __call__(self, number: int, frame: Any) -> None:
        if self._on_signal:
            self._on_signal()
        self._host_handlers[number](number, frame)

    def restore(self) -> None:
        """Give the host its handlers back. One that was installed over this one stays, until it is restored too."""
        self._on_signal = None
        for number in self._host_handlers if threading.current_thread() is threading.main_thread() else ():
            handler: Any = signal.getsignal(number)
            while isinstance(handler, StopSignals) and handler._on_signal is None:
                signal.signal(number, handler := handler._host_handlers[number])
