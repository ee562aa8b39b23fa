"""One message a line, over the process's own standard streams."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import signal
import sys
import threading
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import TYPE_CHECKING

from tiebeam.caller import ANONYMOUS
from tiebeam.observe.outlet import Outlet, unblock_printing
from tiebeam.protocol import wire
from tiebeam.protocol.session import Session
from tiebeam.transports.exiting import GRACE, exit_at
from tiebeam.transports.hangup import wait_for_hangup
from tiebeam.transports.signals import STOP_SIGNALS

if TYPE_CHECKING:
    from tiebeam.runtime.assembly import Runtime
    from tiebeam.runtime.calls import Calls
    from tiebeam.runtime.dispatch import Dispatcher
    from tiebeam.settings import Settings

EXIT_WITHIN = 4.5
MAX_BACKLOG = 16 * 1024 * 1024
"""Bytes of output that the client may leave unread before its further requests wait."""
_LINES_AT_ONCE = 64
_BUSY_PAUSE = 0.01 + time.get_clock_info("monotonic").resolution
"""asyncio fires a timer as much as one tick of the clock early, and on Windows that is 16 ms."""
_READ_SIZE = 256 * 1024


@functools.cache
def claim_streams() -> tuple[int, int]:
    """Take stdin and stdout for the protocol. Other code and child processes read nothing and print to stderr."""
    source, target = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    if sys.platform == "win32":
        import msvcrt

        for descriptor in (source, target):
            msvcrt.setmode(descriptor, os.O_BINARY)
    unblock_printing()
    return source, target


class Pipe:
    """The channel of every request."""

    streams = True

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet

    @property
    def congested(self) -> bool:
        return self._outlet.backlog > MAX_BACKLOG

    def send(self, message: bytes) -> None:
        self._outlet.write(message + b"\n")

    def finish(self, reply: bytes | None, status: int = 200) -> None:
        if reply:
            self._outlet.write(reply + b"\n")


class Reader:
    """Splits input into lines, and reads on only as fast as they are taken up."""

    def __init__(
        self,
        settings: Settings,
        dispatcher: Dispatcher,
        calls: Calls,
        source: int,
        pipe: Pipe,
        ended: asyncio.Event,
    ) -> None:
        self._settings = settings
        self._dispatcher = dispatcher
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._source = source
        self._pipe = pipe
        self._ended = ended
        self._session = Session(pipe=pipe)
        self._partial = bytearray()
        self._oversized: bytes | None = None
        """The two ends of a line that is being skipped, where its id may be."""
        self._may_read = threading.Semaphore(0)
        # The loop can watch only pipes and sockets, and not on Windows.
        self._uses_thread = sys.platform == "win32" or not _is_stream(source)
        if self._uses_thread:
            threading.Thread(target=self._read_in_thread, name="tiebeam-input", daemon=True).start()
        self._is_watching = False
        self._read_on()

    def _read_on(self) -> None:
        if self._uses_thread:
            self._may_read.release()
        elif not self._is_watching:
            self._is_watching = True
            self._loop.add_reader(self._source, self._on_readable)

    def _pause(self) -> None:
        if self._is_watching:
            self._is_watching = False
            self._loop.remove_reader(self._source)

    def _read(self) -> bytes | None:
        try:
            return os.read(self._source, _READ_SIZE)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def _on_readable(self) -> None:
        if (data := self._read()) is not None:
            self._take(data)

    def _read_in_thread(self) -> None:
        while self._may_read.acquire():
            while (data := self._read()) is None:
                time.sleep(0.005)
            self._loop.call_soon_threadsafe(self._take, data)

    def _take(self, data: bytes) -> None:
        lines, rest = [], data
        if (end := (data or b"\n").rfind(b"\n")) >= 0:  # A search is many times as fast as a split.
            lines = [data[:end]] if data.find(b"\n", 0, end) < 0 else data[:end].split(b"\n")
            rest = data[end + 1 :]
        if lines and self._partial:
            self._partial += lines[0]
            lines[0] = bytes(self._partial)
            self._partial.clear()
        if lines and self._oversized is not None:
            self._refuse_oversized(self._oversized + lines.pop(0)[-512:])
            self._oversized = None
        if rest:
            self._partial += rest
            if len(self._partial) > _READ_SIZE:
                _widen(self._source)
            if self._oversized is not None or len(self._partial) > self._settings.max_message_size:
                ends = (self._oversized or b"") + self._partial
                self._oversized = bytes(ends[:512] + ends[512:][-512:])
                self._partial.clear()
        self._dispatch(lines, 0, is_last=not data)

    def _dispatch(self, lines: list[bytes], start: int, is_last: bool) -> None:
        pipe = self._pipe
        for index in range(start, len(lines)):
            # Pause in a long run of requests, so that the first ones finish and do not all count as in flight.
            if pipe.congested or index - start == _LINES_AT_ONCE:
                self._pause()
                is_busy = pipe.congested or len(self._calls.running) > 4 * _LINES_AT_ONCE
                self._loop.call_later(_BUSY_PAUSE if is_busy else 0, self._dispatch, lines, index, is_last)
                return
            line = lines[index].removeprefix(BOM_UTF8)
            if len(line) > self._settings.max_message_size:
                self._refuse_oversized(line)
            elif line and not line.isspace():
                self._dispatcher.receive(line, self._session, ANONYMOUS, pipe)
        if is_last:
            self._pause()
            self._ended.set()
        else:
            self._read_on()

    def _refuse_oversized(self, line: bytes) -> None:
        error = wire.too_large(self._settings.max_message_size)
        self._dispatcher.refuse(self._session, self._pipe, error, wire.leading_id(line))


@functools.cache
def _widen(descriptor: int) -> None:
    """Enlarge the pipe at the first large line. At 64 KiB, both sides take turns a dozen times for each."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # It is no pipe, or the user's quota is spent.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 4 * _READ_SIZE)


def _is_stream(descriptor: int) -> bool:
    import stat

    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _watch_client(target: int, loop: asyncio.AbstractEventLoop, ended: asyncio.Event) -> None:
    """Notices that the client has gone even while a tool blocks the loop."""
    if wait_for_hangup(target):
        exit_at(time.monotonic() + EXIT_WITHIN)
        if not loop.is_closed():
            loop.call_soon_threadsafe(ended.set)


async def serve(runtime: Runtime, on_start: Callable[[Runtime], object]) -> None:
    source, target = claim_streams()
    outlet, ended, loop = Outlet(target), asyncio.Event(), runtime.loop
    runtime.calls.memory.unread_output = lambda: outlet.backlog
    await runtime.start()
    on_start(runtime)
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(ended.set))
    threading.Thread(target=_watch_client, args=(target, loop, ended), daemon=True).start()
    Reader(runtime.settings, runtime.dispatcher, runtime.calls, source, Pipe(outlet), ended)
    await ended.wait()
    exit_by = time.monotonic() + EXIT_WITHIN
    await runtime.calls.finish(GRACE)
    outlet.flush(patience=GRACE)
    runtime.log.finish()
    exit_at(max(exit_by, time.monotonic() + 1))
    await runtime.stop()
