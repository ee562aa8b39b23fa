"""Running statements on one SQLite connection. As a script, this is the process that reads for the server.

Nothing but ending its process stops SQLite inside one function call, and its memory limit is per process. The script
imports only the standard library, so that it starts quickly and stays small.
"""

import contextlib
import marshal
import os
import re
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

BUSY_TIMEOUT = 5
MAX_VALUE_SIZE = 64 * 1024 * 1024
MAX_MEMORY = 192 * 1024 * 1024
"""Bytes that SQLite may use in a reading process. A large sort goes to temporary files, and needs little."""
HEADER = 8
"""Bytes before each message, which hold its length."""
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_ASKING_PRAGMAS = {
    "table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list",
    "foreign_key_check", "integrity_check", "quick_check",
}  # fmt: skip
_SETTING_PRAGMAS = {
    "application_id", "auto_vacuum", "automatic_index", "busy_timeout", "cache_size", "collation_list",
    "compile_options", "data_version", "defer_foreign_keys", "encoding", "foreign_keys", "freelist_count",
    "function_list", "journal_mode", "journal_size_limit", "locking_mode", "max_page_count", "mmap_size",
    "module_list", "page_count", "page_size", "pragma_list", "query_only", "recursive_triggers", "schema_version",
    "secure_delete", "synchronous", "temp_store", "trusted_schema", "user_version", "wal_autocheckpoint",
}  # fmt: skip
"""These only read, as long as they are given no value."""
_TOKEN = r"""(?s)'[^']*'?|`[^`]*`?|\[[^\]]*\]?|--[^\n]*|/\*.*?(?:\*/|\Z)|((?:"[^"]*+")++)"""
QUOTES_HINT = "Double quotes are for names. Put text in single quotes."
ERRORS = (sqlite3.Error, OverflowError, ValueError, MemoryError)


def _authorize(action: int, subject: str | None, value: str | None, *_: object) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        name = str(subject).lower()
        is_allowed = name in _ASKING_PRAGMAS or (name in _SETTING_PRAGMAS and value is None)
    else:
        # Virtual tables, such as json_each and full-text indexes, prepare writes as they open. mode=ro stops any.
        writes = (sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_INSERT, sqlite3.SQLITE_DELETE)
        is_allowed = action in _READS or action in writes
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _any_text(data: bytes) -> str | bytes:
    """A copy of `rows.text_or_bytes`, which this script cannot import."""
    with contextlib.suppress(UnicodeDecodeError):
        return data.decode()
    return data


class Session:
    def __init__(self, path: str, uri: str, *, writes: bool = False) -> None:
        self._path, self._uri, self._writes = path, uri, writes
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def current(self) -> sqlite3.Connection:
        """The connection. It is opened again when another file has taken the database's place."""
        try:
            inode = os.stat(self._path).st_ino
        except OSError:
            inode = -1  # Opening it will say what is wrong.
        if self._connection is None or inode != self._inode:
            self.close()
            self._connection, self._inode = self._open(), inode
        return self._connection

    def _open(self) -> sqlite3.Connection:
        uri = f"{self._uri}?mode={'rw' if self._writes else 'ro'}"
        connection = sqlite3.connect(
            uri, BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_SIZE)
        self._configure(connection)
        if self._writes:
            connection.text_factory = _any_text  # A write cannot be run again after invalid UTF-8.
            connection.execute("PRAGMA foreign_keys = ON")
        else:
            connection.execute("PRAGMA query_only = ON")  # Temporary tables are outside mode=ro.
            connection.set_authorizer(_authorize)
        return connection

    def _configure(self, connection: sqlite3.Connection) -> None:
        pass

    def interrupt(self) -> None:
        if connection := self._connection:
            with contextlib.suppress(sqlite3.ProgrammingError):  # It was closed meanwhile.
                connection.interrupt()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def take(cursor: Iterator[Any], max_rows: int, max_size: int) -> tuple[list[Any], bool]:
    """The rows that may fit a result, and whether one more was read."""
    rows: list[Any] = []
    for row in cursor:
        max_size -= len(marshal.dumps(row))
        if max_size < 0 or len(rows) == max_rows:
            return rows, True
        rows.append(row)
    return rows, False


def names_of(cursor: sqlite3.Cursor) -> tuple[str, ...]:
    return tuple([column[0] for column in cursor.description or ()])


def describe(error: BaseException) -> tuple[int, str]:
    """SQLite's code for an error, and its words."""
    if isinstance(error, MemoryError):
        return sqlite3.SQLITE_NOMEM, f"The statement needs more than {MAX_MEMORY} bytes of memory."
    return getattr(error, "sqlite_errorcode", 0) & 0xFF, str(error)


def framed(message: Any) -> bytes:
    data = marshal.dumps(message)
    return len(data).to_bytes(HEADER) + data


class _Reader(Session):
    def _configure(self, connection: sqlite3.Connection) -> None:
        connection.execute(f"PRAGMA hard_heap_limit = {MAX_MEMORY}")

    def answer(self, text: str, values: Sequence[Any], max_rows: int, max_size: int, is_strict: bool) -> Any:
        connection = self.current()
        if is_strict and (complaint := misspelt_name(connection, text, values)):
            return None, sqlite3.SQLITE_ERROR, complaint, QUOTES_HINT
        for connection.text_factory in (str, _any_text):
            try:
                start = time.perf_counter()
                with contextlib.closing(connection.execute(text, values)) as cursor:
                    return names_of(cursor), *take(cursor, max_rows, max_size), time.perf_counter() - start
            except sqlite3.OperationalError as error:
                if connection.text_factory is not str or not str(error).startswith("Could not decode"):
                    raise
        raise AssertionError


def misspelt_name(connection: sqlite3.Connection, text: str, values: Sequence[Any]) -> str | None:
    """SQLite takes an unknown "name" for text but refuses an unknown `name`, so compile it with backticks."""

    def in_backticks(token: re.Match[str]) -> str:
        name = token[0][1:-1].replace('""', '"').replace("`", "``")
        return f"`{name}`" if token[1] else token[0]

    try:
        connection.execute(f"EXPLAIN {re.sub(_TOKEN, in_backticks, text)}", values).close()
    except sqlite3.Error as error:  # Other errors show when the statement itself runs.
        if str(error).startswith("no such column"):
            return str(error)
    return None


def _serve(path: str, uri: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the server, which lets running calls finish.
    reader, deadline = _Reader(path, uri), float("inf")

    def exit_after_deadline() -> None:  # In case the server was killed, and so cannot end this process.
        while time.monotonic() < deadline:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=exit_after_deadline, daemon=True).start()
    while header := sys.stdin.buffer.read(HEADER):
        seconds, *request = marshal.loads(sys.stdin.buffer.read(int.from_bytes(header)))
        deadline = time.monotonic() + seconds + 1
        try:
            reply = framed(reader.answer(*request))
        except ERRORS as error:
            reply = framed((None, *describe(error), None))
        deadline = float("inf")
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
