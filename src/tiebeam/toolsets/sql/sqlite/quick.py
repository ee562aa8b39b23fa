"""Reading on the event loop, for declared statements that have proved quick."""

import asyncio
import contextlib
import functools
import math
import sqlite3
from collections import deque
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

from ..rows import Columns, columns_named, whole_result
from ..statement import Statement
from .driver import bindable
from .session import ERRORS, Session

QUICK = 0.002
"""Seconds. A declared read that took less is tried on the event loop, and is stopped there after twice as long."""
_MAX_QUICK_VALUE = 16 * 1024
"""Bytes. The clock is read only between function calls, and some take time quadratic in a value's length."""


def _refuse(*_: object) -> None:
    raise OverflowError


class QuickReader(Session):
    """A lookup takes less time than handing it to a thread would."""

    def __init__(self, path: str, uri: str) -> None:
        super().__init__(path, uri)
        self._loop = asyncio.get_running_loop()
        self._give_up = math.inf
        self._waiting: deque[tuple[Statement, Sequence[Any], asyncio.Future[bytes | None]]] = deque()
        self._slow_once: set[Statement] = set()

    def _configure(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA busy_timeout = 0")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_QUICK_VALUE)
        for name in ("printf", "format"):  # Past that limit they would give NULL, and no error.
            connection.create_function(name, -1, _refuse, deterministic=True)
        connection.set_progress_handler(lambda: perf_counter() > self._give_up, 100)

    def run(self, statement: Statement, values: Sequence[Any]) -> asyncio.Future[bytes | None]:
        """None after any trouble, such as a lock or a large value. A reading process then starts over."""
        if not self._waiting:
            self._loop.call_soon(self._run_waiting)
        self._waiting.append((statement, values, result := self._loop.create_future()))
        return result

    def _run_waiting(self) -> None:
        """Reads that wait together share a transaction, since taking its lock costs more than a lookup.

        It begins after all of them have arrived and ends before any other code runs, so the sharing is invisible.
        """
        waiting, pause = self._waiting, perf_counter() + QUICK
        with self._transaction(is_shared=len(waiting) > 1) as cursor:
            while waiting:
                statement, values, result = waiting.popleft()
                if not result.done():
                    try:
                        result.set_result(self._read(cursor, statement, values) if cursor else None)
                    except Exception as error:
                        result.set_exception(error)
                if waiting and perf_counter() > pause:
                    self._loop.call_soon(self._run_waiting)
                    break

    @contextlib.contextmanager
    def _transaction(self, *, is_shared: bool) -> Iterator[sqlite3.Cursor | None]:
        """The authorizer refuses BEGIN, but a transaction also lasts while any statement has rows left."""
        self._give_up, cursors = math.inf, []
        with contextlib.suppress(*ERRORS):
            connection = self.current()
            cursors = [connection.execute("SELECT 1 FROM sqlite_master")] if is_shared else []
            cursors.append(connection.cursor())
        try:
            yield cursors[-1] if cursors else None
        finally:
            for cursor in cursors:
                cursor.close()

    def _read(self, cursor: sqlite3.Cursor, statement: Statement, values: Sequence[Any]) -> bytes | None:
        self._give_up = perf_counter() + 2 * QUICK
        try:
            rows = cursor.execute(statement.text, bindable(values)).fetchmany(statement.max_rows + 1)
        except ERRORS:
            self._note_slow_run(statement)
            return None
        if perf_counter() > self._give_up:
            self._note_slow_run(statement)
        elif self._slow_once:
            self._slow_once.discard(statement)
        columns = _columns_described(cursor.description or ())
        return whole_result(columns, rows, statement.max_rows, statement.max_size)

    def _note_slow_run(self, statement: Statement) -> None:
        """One slow run may be a busy machine. After two in a row it leaves the loop, until it proves quick again."""
        statement.is_quick = statement not in self._slow_once
        self._slow_once ^= {statement}


@functools.lru_cache(256)
def _columns_described(description: tuple[tuple[Any, ...], ...]) -> Columns:
    return columns_named(tuple(column[0] for column in description))
