"""Keeping several workers running. Once any has served, no worker's death ends the server."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from multiprocessing.process import BaseProcess
from time import monotonic, sleep
from typing import Any

from tiebeam.errors import DefinitionError
from tiebeam.observe.metrics import SHARED_FOLDER
from tiebeam.observe.outlet import Writer, standard_error
from tiebeam.observe.records import render_log_line
from tiebeam.protocol import wire
from tiebeam.settings import Settings
from tiebeam.state.deployment import Cell, launch
from tiebeam.transports.signals import STOP_SIGNALS

_STEADY_AFTER = 10
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 15
_LONGEST_PAUSE_AFTER_SERVING = 1
"""Seconds. Short, so that a caller who can crash a worker cannot keep the server down."""
Work = Callable[[Callable[[], object]], None]
"""Serves until it is told to stop, and calls its argument once it has begun. It must be picklable."""


@dataclass
class _Slot:
    has_served: Cell
    process: BaseProcess | None = None
    starts_at: float = 0
    pause: float = 0


def supervise(settings: Settings, listener: socket.socket, work: Work) -> int:
    """Returns the exit code."""
    with tempfile.TemporaryDirectory(prefix="tiebeam-metrics-", ignore_cleanup_errors=True) as folder:
        os.environ.setdefault(SHARED_FOLDER, folder)
        return _Supervisor(settings, listener, work).run()


class _Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, work: Work) -> None:
        self._settings = settings
        self._listener = listener
        self._work = work
        self._context = multiprocessing.get_context("spawn")
        self._slots = [_Slot(self._context.RawValue("i")) for _ in range(settings.workers)]
        self._state_id = self._context.RawValue("i")
        self._has_served = False
        self._lifeline, self._own_end = self._context.Pipe(duplex=False)
        """Workers drain when this pipe ends, which it also does if the supervisor is killed."""
        self._log_file: Writer | None = None
        if settings.log_file and settings.log_file != "-":
            from tiebeam.observe.files import open_log

            self._log_file = open_log(settings.log_file, settings.max_log_size)
        self._exit_code: int | None = None

    def run(self) -> int:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self._stop(0))
        while self._exit_code is None or self._processes():
            for slot in self._slots:
                if slot.process is None and self._exit_code is None and monotonic() >= slot.starts_at:
                    self._start(slot)
            waits = [slot.starts_at - monotonic() for slot in self._slots if slot.process is None]
            timeout = min([1, *(wait for wait in waits if self._exit_code is None)])
            sentinels = [process.sentinel for process in self._processes()]
            with contextlib.suppress(InterruptedError):  # Ctrl+C, on Windows.
                multiprocessing.connection.wait(sentinels, max(timeout, 0))
            self._has_served |= any(slot.has_served.value for slot in self._slots)
            for slot in self._slots:
                if slot.process and not slot.process.is_alive():
                    self._on_exit(slot, slot.process)
        return self._exit_code

    def _processes(self) -> list[BaseProcess]:
        return [slot.process for slot in self._slots if slot.process]

    def _start(self, slot: _Slot) -> None:
        slot.has_served.value, slot.starts_at = 0, monotonic()
        arguments = (self._work, slot.has_served, self._state_id, self._lifeline)
        process = self._context.Process(target=_work, args=arguments)
        try:
            process.start()
        except OSError as error:
            if self._exit_code is None:
                self._replace_later(slot, "A worker could not be started.", cause=str(error))
            return
        slot.process = process
        if self._exit_code is not None:  # The signal came meanwhile.
            self._stop(0)

    def _on_exit(self, slot: _Slot, process: BaseProcess) -> None:
        slot.process, code = None, process.exitcode or 0
        if self._exit_code is None:
            ending = {"exit_code": code} if code >= 0 else {"signal": -code}
            self._replace_later(slot, "A worker died.", pid=process.pid, **ending)
        process.close()

    def _replace_later(self, slot: _Slot, message: str, **facts: Any) -> None:
        if not self._has_served and "signal" not in facts:  # A mistake in the server, which will not go away.
            self._stop(1)
            return
        if slot.has_served.value and monotonic() - slot.starts_at > _STEADY_AFTER:
            slot.pause = 0
        else:
            longest = _LONGEST_PAUSE_AFTER_SERVING if slot.has_served.value else _LONGEST_PAUSE
            slot.pause = min(max(2 * slot.pause, _FIRST_PAUSE), longest)
        slot.starts_at = monotonic() + slot.pause
        self._log(message, **facts, had_served=bool(slot.has_served.value), replaced_in=slot.pause)

    def _stop(self, code: int) -> None:
        self._exit_code = code if self._exit_code is None else self._exit_code
        self._listener.close()
        if sys.platform == "win32":  # There, terminate() kills at once.
            self._own_end.close()
        else:
            for process in self._processes():
                process.terminate()

    def _log(self, message: str, **facts: Any) -> None:
        settings = self._settings
        line = {"time": datetime.now(UTC), "level": "error", "message": message, **facts}
        is_text = settings.log_format == "text" or (settings.log_format == "auto" and os.isatty(2))
        standard_error().write(
            f"{render_log_line(line)}\n".encode() if is_text else wire.encode_lines([line])
        )
        if self._log_file:
            self._log_file.add(0, lambda: wire.encode_lines([line]))


def _work(work: Work, has_served: Cell, state_id: Cell, lifeline: Any) -> None:
    def follow_parent() -> None:
        multiprocessing.connection.wait([lifeline])
        if sys.platform == "win32":
            # Ctrl+C reaches each process of a console. If it came second, it would cut the drain short.
            sleep(0.2)
            signal.raise_signal(signal.SIGTERM)
        else:
            os.kill(os.getpid(), signal.SIGTERM)

    def on_start() -> None:
        has_served.value = 1

    threading.Thread(target=follow_parent, daemon=True).start()
    launch.state_id = state_id
    try:
        work(on_start)
    except DefinitionError as error:
        sys.exit(f"Error: {error}")
