"""Names the tool whose `async def` blocks the event loop, which stops every other call too."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Collection
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from tiebeam.observe.log import Log
from tiebeam.observe.outlet import standard_error
from tiebeam.protocol import wire
from tiebeam.runtime.call import Call

_CHECK_EVERY = 0.25
_BLOCKED_AFTER = 0.1
_STUCK_AFTER = 10.0
_REPORT_EVERY = 60.0
_MESSAGE = (
    "An async function blocked the event loop, and with it all other calls. "
    "Await its slow part, or make it a plain def."
)


class Watchdog:
    """A thread that asks the loop for a sign of life now and then, but only while calls run."""

    def __init__(self, running: Collection[Call], log: Log) -> None:
        self._running = running
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._closed = threading.Event()
        self._reported: dict[str, float] = {}

    def start(self) -> None:
        threading.Thread(target=self._watch, name="tiebeam-watchdog", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            while not self._closed.wait(_CHECK_EVERY):
                if self._running:
                    self._check()

    def _check(self) -> None:
        alive, began = threading.Event(), monotonic()
        self._loop.call_soon_threadsafe(alive.set)
        while True:  # A busy loop is in a different task at each look, and a blocked one in the same.
            work = asyncio.current_task(self._loop)
            if alive.wait(_BLOCKED_AFTER) or self._closed.is_set():
                return
            if work and work is asyncio.current_task(self._loop):
                break
        facts = self._blame(work)
        if not facts or began < self._reported.get(facts["name"], -_REPORT_EVERY) + _REPORT_EVERY:
            return
        self._reported[facts["name"]] = began
        if alive.wait(_STUCK_AFTER):
            seconds = round(monotonic() - began, 2)
            self._loop.call_soon_threadsafe(
                lambda: self._log.event("warning", _MESSAGE, **facts, seconds=seconds)
            )
        else:  # The log is written by the loop, which may never come back.
            line = {"time": datetime.now(UTC), "level": "error", "message": _MESSAGE, **facts}
            standard_error().write(wire.encode(line) + b"\n")

    def _blame(self, work: asyncio.Task[Any]) -> dict[str, str] | None:
        call = next((call for call in list(self._running) if call.work is work), None)
        frame = sys._current_frames().get(self._loop_thread)
        if not (call and call.entry and call.started and call.entry.component.function.is_async and frame):
            return None
        return {"name": call.entry.name, "at": f"{frame.f_code.co_filename}:{frame.f_lineno}"}
