"""Writing without ever blocking the writer, however slow the reader or the disk is."""

from __future__ import annotations

import functools
import io
import math
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

MAX_LOG_BACKLOG = 4 * 1024 * 1024
ATOMIC_SIZE = getattr(select, "PIPE_BUF", 512)
"""A write up to this size is never mixed with another process's, and fits any pipe that is ready."""
_BATCH_SIZE = 256 * 1024


class Writer:
    """Makes and writes data in a thread, in order. Past its backlog it drops lines, and then says how many."""

    def __init__(self, write: Callable[[bytes], object], max_backlog: float = math.inf) -> None:
        self.backlog = 0
        self.written = 0
        self._write = write
        self._max_backlog = max_backlog
        self._dropped = 0
        self._queue: deque[tuple[int, Callable[[], bytes]]] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, size: int, make: Callable[[], bytes], lines: int = 1) -> None:
        """`size` is about what `make` holds in memory until it has run."""
        with self._changed:
            if self.backlog > self._max_backlog:
                self._dropped += lines
                return
            self._queue.append((size, make))
            self.backlog += size
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="tiebeam-output", daemon=True)
                self._thread.start()
            self._changed.notify_all()

    def flush(self, patience: float) -> None:
        """Wait until all is written, or nothing has been for `patience` seconds."""
        with self._changed:
            written = -1
            while self.backlog and written != self.written:
                written = self.written
                self._changed.wait_for(lambda: not self.backlog, patience)

    def _work(self) -> None:
        while True:
            self._write_batch()

    def _write_batch(self) -> None:
        batch: list[Callable[[], bytes]] = []
        size = 0
        with self._changed:
            self._changed.wait_for(lambda: self._queue)
            while self._queue and (not batch or size + self._queue[0][0] <= _BATCH_SIZE):
                item_size, make = self._queue.popleft()
                batch.append(make)
                size += item_size
        try:
            self._write(b"".join(make() for make in batch))
        except Exception:  # One line that cannot be made must not end the thread.
            import traceback

            traceback.print_exc()
        with self._changed:
            self.backlog -= size
            self.written += size
            if self._dropped and self.backlog <= self._max_backlog:
                notice = b'{"level":"warning","message":"Dropped %d unread log lines."}\n' % self._dropped
                self._dropped = 0
                self.add(len(notice), lambda: notice)
            self._changed.notify_all()


class Outlet(Writer):
    """A descriptor. Small writes go straight out when it is ready, and the thread takes the rest."""

    def __init__(self, descriptor: int, max_backlog: float = math.inf) -> None:
        super().__init__(self._write_all, max_backlog)
        self.descriptor = descriptor
        self.broken = False
        self._poll: Any = None
        if sys.platform != "win32":
            self._poll = select.poll()
            self._poll.register(descriptor, select.POLLOUT)

    def write(self, data: bytes) -> None:
        with self._changed:
            if not self.backlog and len(data) <= ATOMIC_SIZE and self._poll and self._poll.poll(0):
                data = data[self._write_some(data) :]
            if data and not self.broken:
                is_dropped = self.backlog > self._max_backlog
                self.add(len(data), data.__bytes__, data.count(b"\n") if is_dropped else 1)

    def _write_some(self, data: bytes | memoryview) -> int:
        try:
            return os.write(self.descriptor, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.broken = True
            return len(data)

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            count = self._write_some(rest[: self._next_write(data, len(data) - len(rest))])
            rest, self.written = rest[count:], self.written + count
            if not count:
                time.sleep(0.002)  # Whoever shares the descriptor has made it non-blocking.

    def _next_write(self, data: bytes, start: int) -> int:
        """Workers share stderr, so there a write is whole lines, and small enough to stay whole."""
        if self.descriptor != 2:
            return _BATCH_SIZE
        end = data.rfind(b"\n", start, start + ATOMIC_SIZE) + 1 or data.find(b"\n", start) + 1 or len(data)
        return end - start


class LogOutlet(io.RawIOBase):
    """Standard error, as a stream."""

    def __init__(self) -> None:
        self.outlet = Outlet(2, MAX_LOG_BACKLOG)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def isatty(self) -> bool:
        return os.isatty(2)

    def close(self) -> None:
        """Does nothing, since a wrapper that is closed or collected must not close stderr."""

    def write(self, data: Any) -> int:
        self.outlet.write(data := bytes(data))
        return len(data)


@functools.cache
def standard_error() -> LogOutlet:
    import atexit

    log = LogOutlet()
    atexit.register(log.outlet.flush, 0.3)
    return log


def unblock_printing() -> None:
    """Send `print` and `logging` the same way as the log, so that an unread stderr stalls no call."""
    import logging

    former = (sys.stdout, sys.stderr)
    for stream in former:
        stream.flush()
    buffered = io.BufferedWriter(standard_error())
    sys.stdout = sys.stderr = io.TextIOWrapper(buffered, "utf-8", "backslashreplace", line_buffering=True)
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if type(handler) is logging.StreamHandler and handler.stream in former:
                handler.setStream(sys.stderr)
