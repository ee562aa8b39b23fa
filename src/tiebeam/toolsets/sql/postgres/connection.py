"""One connection to PostgreSQL, in libpq's pipeline mode: a call is one write to the socket and one answer.

A direct connection keeps its settings and prepared statements. Behind a pooler such as PgBouncer, the next
transaction may run in another session, so each call brings its settings along and leaves nothing.
"""

import contextlib
import re
import socket
import sys
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from ..connection import CONNECT_TIMEOUT, Failure, WatchedConnection, in_thread
from ..rows import Page, Row, columns_named
from ..statement import QUERIES, Mode, Statement
from .errors import failure_of, is_outdated, state_of
from .guard import OVERSIZED, guarded
from .values import encode, encode_list

MAX_PREPARED = 256
_MAX_CHUNK_ROWS, _CHUNK_SIZE = 128, 1024 * 1024
"""libpq gathers a chunk before any of it can be measured, so a statement with large rows gets small chunks."""
_MAX_UNMEASURED = 4
"""How much libpq may buffer without yielding a row, as a multiple of a result's size limit."""
_BYTES_RECEIVED = slice(128, 136)
"""Where Linux's `tcp_info` has `tcpi_bytes_received`."""
_HAS_CHUNKS = psycopg.capabilities.has_stream_chunked()
_UNLOCK = b"SELECT pg_catalog.pg_advisory_unlock_all()"
_COMMANDS = {
    text: b"tiebeam_command%d" % at
    for at, text in enumerate((b"BEGIN", b"BEGIN READ ONLY", b"COMMIT", _UNLOCK))
}
"""Their prepared names on a direct connection. ROLLBACK is never prepared, so it works even after DEALLOCATE."""
_SYNC, _ERROR = int(ExecStatus.PIPELINE_SYNC), int(ExecStatus.FATAL_ERROR)
_ROWS = {int(each) for each in (ExecStatus.TUPLES_OK, ExecStatus.TUPLES_CHUNK, ExecStatus.SINGLE_TUPLE)}
_COPY = {ExecStatus.COPY_IN, ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH}


def prepare_commands(driver: psycopg.Connection[Any]) -> None:
    """Blocks. Only for a direct connection, not one through a pooler."""
    for text, name in _COMMANDS.items():
        if (result := driver.pgconn.prepare(name, text)).status == _ERROR:
            raise failure_of(result)


class _Query:
    """A statement on one connection. With a name it is prepared once and reused."""

    def __init__(self, statement: Statement, name: bytes, adapters: AdaptersMap) -> None:
        if "\0" in statement.text:  # libpq would end the statement there.
            raise Failure("SQL_ERROR", "A statement cannot hold the character U+0000.")
        self.name = name
        self.is_guarded = statement.mode == "free" and statement.verb in QUERIES
        self.is_prepared = False
        self._loader = Transformer(adapters)
        self.columns = columns_named(())
        self._has_columns = False

    def load(self, result: PGresult) -> list[Row]:
        loader = self._loader
        loader.set_pgresult(result, set_loaders=not self._has_columns)
        if not self._has_columns:
            names = [(result.fname(at) or b"").decode(errors="replace") for at in range(result.nfields)]
            self.columns, self._has_columns = columns_named(tuple(names)), True
        rows: list[Row] = loader.load_rows(0, result.ntuples, tuple)
        loader.set_pgresult(None, set_loaders=False)  # It would keep the rows until the next call.
        return rows


class PostgresConnection(WatchedConnection):
    def __init__(
        self, mode: Mode, driver: psycopg.Connection[Any], adapters: AdaptersMap, local_settings: bytes | None
    ) -> None:
        """`local_settings` is the statement that sets up each transaction, if there is a pooler."""
        self._driver, self._pg, self._adapters = driver, driver.pgconn, adapters
        self._is_encrypted = self._pg.ssl_in_use
        self._commands = _COMMANDS if local_settings is None else {}
        self._is_chunked = False
        self._prepares = local_settings is None and mode != "free"
        self._opening = [b"BEGIN" if mode == "write" else b"BEGIN READ ONLY", *filter(None, [local_settings])]
        self._closing = {"write": [b"COMMIT"], "read": [b"ROLLBACK"], "free": [_UNLOCK, b"ROLLBACK"]}[mode]
        self._prepared: dict[tuple[Any, ...], _Query] = {}
        self._inferred: dict[tuple[Any, ...], list[int]] = {}
        self._pg.enter_pipeline_mode()
        # libpq closes its descriptor as soon as it fails, when the loop may still be watching it.
        self._socket = socket.socket(fileno=socket.dup(self._pg.socket))
        self._socket.setblocking(False)  # The copy shares this mode with libpq's descriptor.
        self._counts_bytes = sys.platform == "linux" and self._socket.family != socket.AF_UNIX
        # Where bytes cannot be counted, rows that suddenly grow would pile up unseen in a chunk.
        self._may_chunk = _HAS_CHUNKS and self._counts_bytes and mode != "write"
        super().__init__(mode, self._socket.fileno())

    async def run(self, statement: Statement, values: Sequence[Any], page: Page) -> None:
        types, texts, has_list = [], [], False
        for value in values:
            if type(value) is list:
                value, has_list = None, True
            kind, text = encode(value)
            types.append(kind)
            texts.append(text)
        try:
            if self.mode == "write":
                self._check_alive()
            if has_list:
                inferred = await self._infer(statement, types)
                for at, value in enumerate(values):
                    if type(value) is list:
                        types[at], texts[at] = encode_list(value, inferred[at] if inferred else None)
            query = self._prepared.get(key := (statement.text, *types)) or self._new_query(statement, key)
            self.is_busy = True
            if query.is_prepared and statement.is_plain:
                # The session is read-only, so the transaction that a statement implies is enough.
                self._pg.send_query_prepared(query.name, texts)
                position = 0
            else:
                position = self._send(self._opening) + self._send_query(statement, query, types, texts)
                self._send(self._closing)
            failed_at, error = await self._exchange(position, statement, query, page)
            if error is not None:
                await self._fail(error, failed_at - position, query, page)
            query.is_prepared = bool(query.name)
        except psycopg.Error:
            self.close()
            raise Failure("lost") from None
        except UnicodeDecodeError:
            raise Failure("SQL_ERROR", "The statement changed the encoding of its own result.") from None
        if page.size > statement.row_size * page.count:
            statement.row_size = page.size // page.count + 1

    def _check_alive(self) -> None:
        """A write that is sent to a dead connection has an unknown outcome."""
        for _ in range(2):  # A closing server sends an error first, so the end shows only in a second read.
            self._readable()
            if not self.is_open:
                raise Failure("stale")

    async def _infer(self, statement: Statement, types: list[int]) -> list[int]:
        """Whether a list is an array or JSON depends on its place in the statement, which only the server knows."""
        if (inferred := self._inferred.get(key := (statement.text, *types))) is None:
            self.is_busy = True
            position = self._send(self._opening)
            self._pg.send_prepare(b"", statement.text.encode(), types)
            self._pg.send_describe_prepared(b"")
            self._send([b"ROLLBACK"])
            described = (await self._results())[position + 1 :][:1]
            await self._roll_back()
            # It fails for unnest(), which needs to be told the type.
            inferred = [each.param_type(at) for each in described for at in range(each.nparams)]
            if len(self._inferred) < MAX_PREPARED:
                self._inferred[key] = inferred
        return inferred

    def _new_query(self, statement: Statement, key: tuple[Any, ...]) -> _Query:
        if not self._prepares or len(self._prepared) == MAX_PREPARED:
            return _Query(statement, b"", self._adapters)
        query = self._prepared[key] = _Query(statement, b"tiebeam%d" % len(self._prepared), self._adapters)
        return query

    def _send(self, commands: Sequence[bytes]) -> int:
        for command in commands:
            if name := self._commands.get(command):
                self._pg.send_query_prepared(name, None)
            else:
                self._pg.send_query_params(command, None)
        return len(commands)

    def _send_query(
        self, statement: Statement, query: _Query, types: list[int], texts: list[bytes | None]
    ) -> int:
        """Returns how many commands went before the one that has the rows."""
        pg = self._pg
        if query.is_prepared:
            pg.send_query_prepared(query.name, texts)
            return 0
        if not (query.name or query.is_guarded):
            pg.send_query_params(statement.text.encode(), texts, types)
            return 0
        # A guarded query is first prepared unwrapped, so that an error refers to the caller's own text.
        pg.send_prepare(query.name, statement.text.encode(), types)
        if query.is_guarded:
            pg.send_query_params(guarded(statement), None)
        else:
            pg.send_query_prepared(query.name, texts)
        return 1

    async def _exchange(
        self, wanted: int, statement: Statement, query: _Query, page: Page
    ) -> tuple[int, PGresult | None]:
        """Send the pipeline, and take the rows of the command at `wanted`. Returns the first error, and its place."""
        pg, rows = self._pg, list[Row]()
        position, failed_at, error = 0, 0, None
        has_waited, mark = False, 0  # The mark is how many bytes had come when the last rows were taken.
        pg.pipeline_sync()
        while pg.flush():
            await self._writable()
        if wanted == 0:
            self._stream(statement)
        while True:
            if pg.is_busy() and (not self._is_encrypted or self._is_still_busy()):
                if rows:
                    page.add(query.columns, rows)
                    rows, mark = [], 0
                if has_waited and position == wanted and self.mode != "write":
                    mark = mark or self._bytes_received()
                    if self._bytes_received() - mark > _MAX_UNMEASURED * statement.max_size:
                        self._give_up(statement, page)
                    # A guarded query ends by itself after one surplus row, so it need not be stopped.
                    if page.is_full and not (query.is_guarded and page.seen > statement.max_rows):
                        return 0, None  # Still busy, so the pool stops the statement.
                has_waited = True
                await self._more()
            elif (result := pg.get_result()) is None:
                if not self.is_open:
                    raise Failure("lost")
                position += 1
                if position == wanted and error is None:
                    self._stream(statement)
            elif (status := result.status) == _SYNC:
                break
            elif status == _ERROR:
                if error is None:
                    failed_at, error = position, result
                    self._check_connection(error)
            elif position == wanted:
                if status in _ROWS:
                    rows += query.load(result) if result.ntuples else ()
                elif status in _COPY:
                    raise Failure("SQL_ERROR", "COPY cannot send its data to a tool, or take it from one.")
                elif self.mode == "write":
                    page.affected = result.command_tuples or 0
        if rows:
            page.add(query.columns, rows)
        if self.mode == "write" and page.affected is None:
            page.affected = page.seen
        self.is_busy = error is not None
        return failed_at, error

    def _bytes_received(self) -> int:
        """libpq does not say how much it holds. Only Linux does, and only for TCP."""
        if sys.platform == "linux" and self._counts_bytes:
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.stop)
            return int.from_bytes(info[_BYTES_RECEIVED], sys.byteorder)
        return 0

    def _give_up(self, statement: Statement, page: Page) -> None:
        """libpq has buffered far more than a result may hold, without yielding a row."""
        if self._is_chunked:  # The first rows of the chunk may fit, so start over with single rows.
            statement.row_size = _CHUNK_SIZE
            self.close()
            raise Failure("again")
        page.leave_out()

    def _stream(self, statement: Statement) -> None:
        self._is_chunked = self._may_chunk and 0 < statement.row_size < _CHUNK_SIZE
        if self._is_chunked:
            self._pg.set_chunked_rows_mode(min(_MAX_CHUNK_ROWS, _CHUNK_SIZE // statement.row_size))
        else:
            self._pg.set_single_row_mode()

    def _is_still_busy(self) -> bool:
        """OpenSSL may have buffered the rest of a record, and then the socket does not become readable."""
        self._pg.consume_input()
        return bool(self._pg.is_busy())

    def _check_connection(self, error: PGresult) -> None:
        if not state_of(error) or failure_of(error).fault == "lost":
            self.close()
            raise Failure("lost")

    async def _results(self) -> list[PGresult]:
        """Send a pipeline of commands whose results are small, and collect those."""
        pg, results = self._pg, list[PGresult]()
        pg.pipeline_sync()
        while pg.flush():
            await self._writable()
        while self.is_open:
            if pg.is_busy() and self._is_still_busy():
                await self._more()
            elif (result := pg.get_result()) is not None:
                if result.status == _SYNC:
                    return results
                if result.status == _ERROR:
                    self._check_connection(result)
                results.append(result)
        raise Failure("lost")

    async def _roll_back(self) -> None:
        if self._pg.transaction_status != TransactionStatus.IDLE:
            # AND CHAIN keeps a pooler from lending out the session before its locks are gone.
            self._send([b"ROLLBACK AND CHAIN", *self._closing] if self.mode == "free" else [b"ROLLBACK"])
            await self._results()
        self.is_busy = self._pg.transaction_status != TransactionStatus.IDLE

    async def _fail(self, error: PGresult, place: int, query: _Query, page: Page) -> None:
        """`place` is 0 if the statement itself failed, and below that if a command before it did."""
        state, failure = state_of(error), failure_of(error)
        if is_outdated(error, query.is_prepared):
            self.close()
            raise Failure("stale")
        query.is_prepared = bool(query.name) and (query.is_prepared or place >= 0)
        self._inferred.clear()
        with contextlib.suppress(Failure, psycopg.Error):  # It is rolled back either way.
            await self._roll_back()
        if query.is_guarded and place == 0:
            if OVERSIZED in failure.text:
                page.leave_out()
                return
            if state in ("0A000", "42601") and re.search("data-modifying|INTO", failure.text):
                raise Failure("READ_ONLY", "The statement would write.")
        raise failure

    def _receive(self) -> None:
        try:
            self._pg.consume_input()
        except psycopg.Error:
            raise ConnectionError from None

    async def interrupt(self) -> None:
        with contextlib.suppress(psycopg.Error):
            await in_thread(lambda: self._driver.cancel_safe(timeout=CONNECT_TIMEOUT))

    def _disconnect(self) -> None:
        self._driver.close()
        self._socket.close()
