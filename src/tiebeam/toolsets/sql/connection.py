"""What a connection to any engine must do, and how one waits for its socket without a thread."""

import asyncio
import contextlib
import math
import select
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, Literal, TypeVar

from .rows import Page
from .statement import Mode, Statement

T = TypeVar("T")
CONNECT_TIMEOUT = 10
Fault = Literal["READ_ONLY", "CONFLICT", "TIMEOUT", "SQL_ERROR", "busy", "lost", "stale", "again"]
"""Those in capitals are error codes. Of the others:

busy: A lock or a deadlock stopped the statement.
lost: The connection broke, and the statement may have run.
stale: The connection was unusable, and the statement had no effect.
again: The read must start over on a new connection.
"""

# Not the loop's default executor: an unreachable database would block all of its few threads.
threads = ThreadPoolExecutor(1024, "tiebeam-sql")


def in_thread(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    return asyncio.wrap_future(threads.submit(function, *arguments))


class Failure(Exception):
    def __init__(self, fault: Fault, text: str = "", hint: str | None = None) -> None:
        super().__init__(text)
        self.fault, self.text, self.hint = fault, text, hint


class Connection:
    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        self.is_open = True
        self.is_busy = False
        """A statement may still be running. If this is still set when `run` ends, the pool calls `abandon`."""
        self.was_interrupted = False
        """If so it is never reused, since a late interrupt could hit the next statement."""
        self.opened = monotonic()
        self.deadline = math.inf
        """When its statement is overdue or, while it is idle, when it is closed."""
        self.caller = ""
        """Whose statement it ran last."""

    async def run(self, statement: Statement, values: Sequence[Any], page: Page) -> None:
        """Run one statement as one transaction, or raise Failure."""
        raise NotImplementedError

    async def interrupt(self) -> None:
        """Ask the engine to stop the running statement."""
        raise NotImplementedError

    async def abandon(self) -> None:
        """Stop a statement whose answer nobody waits for, and close."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class WatchedConnection(Connection):
    """The loop watches its descriptor for as long as it is open, and so sees at once when an idle one dies."""

    def __init__(self, mode: Mode, descriptor: int) -> None:
        super().__init__(mode)
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._is_watched = True
        try:
            self._loop.add_reader(descriptor, self._readable)
        except NotImplementedError:  # The loop on Windows cannot watch a descriptor.
            self._is_watched = False

    def _receive(self) -> None:
        """Read what has arrived. Raise OSError at the end of the stream."""
        raise NotImplementedError

    def _disconnect(self) -> None:
        raise NotImplementedError

    def _readable(self) -> None:
        try:
            self._receive()
        except OSError:
            self.close()
        else:
            self._wake()

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    def _more(self) -> Awaitable[None]:
        """Wait for more input."""
        if not self.is_open:
            raise Failure("lost")
        if not self._is_watched:
            return self._more_by_thread()
        self._waiter = waiter = self._loop.create_future()
        return waiter

    async def _more_by_thread(self) -> None:
        if await in_thread(self._poll) and self.is_open:
            self._readable()

    def _poll(self, *, writing: bool = False) -> bool:
        """Block for a short while, until the descriptor is ready."""
        with contextlib.suppress(OSError, ValueError):  # It was closed meanwhile.
            watched = [self._descriptor]
            return any(select.select([] if writing else watched, watched if writing else [], [], 0.2))
        return False

    async def _writable(self) -> None:
        if not self.is_open:
            raise Failure("lost")
        if not self._is_watched:
            await in_thread(lambda: self._poll(writing=True))
            return
        self._loop.add_writer(self._descriptor, self._wake)
        try:
            await self._more()
        finally:
            if self._is_watched:
                self._loop.remove_writer(self._descriptor)

    def _unwatch(self) -> None:
        if self._is_watched:
            self._is_watched = False
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)

    async def abandon(self) -> None:
        self._unwatch()  # Rows that keep coming are not read.
        try:
            # A pooler forwards a cancel only while its client is connected, so this comes before closing.
            await self.interrupt()
        finally:
            self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._unwatch()
            self._disconnect()
            self._wake()
