"""One connection to MySQL or MariaDB. A read is one round trip, and no call takes a thread."""

import contextlib
import socket
import ssl
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import pymysql
from pymysql.constants import SERVER_STATUS

from ..connection import Failure, Fault, WatchedConnection, in_thread
from ..engine import with_json_text
from ..rows import Page
from ..statement import Mode, Statement
from . import packets
from .packets import END, ERROR, OK, OVERSIZED

_QUERY, _QUIT, _RESET = b"\x03", b"\x01", b"\x1f"
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_FAULTS: dict[int, Fault] = {
    1792: "READ_ONLY", 1290: "READ_ONLY", 1317: "TIMEOUT", 1969: "TIMEOUT", 3024: "TIMEOUT", 1205: "busy",
    1213: "busy", 3572: "busy", 1053: "lost", 1927: "lost", 4031: "lost",
    # A CHECK, a view's CHECK OPTION and a required column without a value. Other constraints have SQLSTATE 23000.
    3819: "CONFLICT", 1369: "CONFLICT", 1364: "CONFLICT",
    1052: "SQL_ERROR",  # An ambiguous name has that state too.
}  # fmt: skip


class MysqlConnection(WatchedConnection):
    def __init__(self, mode: Mode, driver: Any, setup: Sequence[str], kill: Callable[[int], None]) -> None:
        """`setup` has been run, and is run again after a reset."""
        self._driver, self._setup, self._kill = driver, setup, kill
        self._cursor = driver.cursor()
        self._socket: socket.socket = driver._sock
        self._socket.setblocking(False)
        self._splitter = packets.Splitter()
        self._packets = self._splitter.packets
        self._row_limit = 0
        super().__init__(mode, self._socket.fileno())

    async def run(self, statement: Statement, values: Sequence[Any], page: Page) -> None:
        text = statement.text
        if self.mode != "free":
            text = self._cursor.mogrify(text, with_json_text(values))
        elif self._row_limit != statement.max_rows + 1:  # So that surplus rows need no KILL.
            await self._execute(f"SET sql_select_limit = {statement.max_rows + 1}")
            self._row_limit = statement.max_rows + 1
        if self.mode == "write":
            await self._write(text, page)
            return
        try:
            await self._execute(text, page)
        except Failure:
            await self._undo_read(statement)
            raise
        if not statement.is_plain:
            await self._undo_read(statement)

    async def _write(self, text: str, page: Page) -> None:
        self._readable()  # A write that is sent to a dead connection has an unknown outcome.
        if not self.is_open:
            raise Failure("stale")
        try:
            await self._execute(text, page)
            if monotonic() > self.deadline:  # SLEEP() returns a value when it is interrupted.
                raise Failure("TIMEOUT")
            await self._execute("COMMIT")
        except Failure:
            await self._clean_up("ROLLBACK")
            raise

    async def _undo_read(self, statement: Statement) -> None:
        """Clear any state that a read left in the session."""
        if self.is_busy or statement.is_plain:
            return
        if self.mode == "free":
            self._row_limit = 0
            await self._clean_up(None, *self._setup)
        elif self._driver.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS:
            await self._clean_up("ROLLBACK")

    async def _clean_up(self, *statements: str | None) -> None:
        """Run clean-up statements. If one fails, close the connection, which cleans up too."""
        try:
            for text in statements:
                await self._execute(text)
        except Failure:
            self.close()

    async def _execute(self, text: str | None, page: Page | None = None) -> None:
        """Run a statement or, with none, reset the session."""
        self.is_busy = True
        unsent = packets.command(_RESET if text is None else _QUERY + text.encode(errors="surrogateescape"))
        while unsent := self._send(unsent):
            await self._writable()
        queue, has_rows = self._packets, False
        while True:
            while not queue:
                await self._more()
            if (first := queue.popleft())[0] == ERROR:
                raise self._failure(first)
            if first[0] == OK:
                affected, status = packets.read_ok(first)
            else:
                page = page or Page(0, 0)
                if has_rows:
                    page.start_next_result()
                if (ended := await self._read_rows(packets.number_at(first, 0)[0], page)) is None:
                    return  # Still busy, so the pool stops the statement.
                affected, status, has_rows = page.seen, ended, True
            self._driver.server_status = status  # It tells the driver how to quote.
            if not status & SERVER_STATUS.SERVER_MORE_RESULTS_EXISTS:
                break
        if page and self.mode == "write":
            page.affected = affected
        self.is_busy = False

    async def _read_rows(self, width: int, page: Page) -> int | None:
        """Returns the server's status after the last row, or None if the page filled up before that."""
        queue = self._packets
        while len(queue) <= width:
            if queue and queue[-1][0] == ERROR:
                raise self._failure(queue.pop())
            await self._more()
        layout = packets.row_format(tuple([queue.popleft() for _ in range(width)]))
        queue.popleft()
        while True:
            rows, last = [], None
            while queue:
                packet = queue.popleft()
                if packet[0] >= END:  # No row that fits in one packet starts with these bytes.
                    last = packet
                    break
                rows.append(packet)
            if page.is_full:
                page.leave_out(len(rows))
            elif rows:
                page.add(layout.columns, layout.read(rows))
            if last is OVERSIZED:
                page.leave_out()
            elif last is not None:
                if last[0] == ERROR:
                    raise self._failure(last)
                return last[3] | last[4] << 8
            elif page.is_full and self.mode != "write" and page.seen != self._row_limit:
                return None
            else:
                await self._more()

    def _failure(self, packet: bytes) -> Failure:
        number, state, text = packets.read_error(packet)
        fault = _FAULTS.get(number) or ("CONFLICT" if state.startswith("23") else "SQL_ERROR")
        self.is_busy = False
        self._packets.clear()
        if fault == "lost" or state.startswith("08"):  # The server closes after these.
            self.close()
        return Failure(fault, text)

    def _send(self, data: bytes) -> bytes:
        try:
            return data[self._socket.send(data) :]
        except _WOULD_BLOCK:
            return data
        except OSError:
            self.close()
            raise Failure("lost") from None

    def _receive(self) -> None:
        try:
            data = self._socket.recv(65536)
        except _WOULD_BLOCK:
            return
        if not (data and self.is_busy):  # A server sends unasked data only before it closes.
            raise ConnectionError
        self._splitter.feed(data)

    async def interrupt(self) -> None:
        with contextlib.suppress(pymysql.MySQLError):
            await in_thread(self._kill, self._driver.thread_id())

    def _disconnect(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.send(packets.command(_QUIT))
            self._socket.shutdown(socket.SHUT_RDWR)  # So that the driver's own goodbye cannot block.
        self._driver.close()
        _clear_tls_errors()


def _clear_tls_errors() -> None:
    """Python can leave a socket's error queued in OpenSSL, and raise it again for the thread's other connections.

    It has no call to empty that queue, but does so when it refuses a list of ciphers.
    """
    with contextlib.suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")
