"""SQLite. Opening it read-only still allows ATTACH and VACUUM INTO, so an authorizer decides as well."""

import re
import sqlite3
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from tiebeam import DefinitionError, ToolError
from tiebeam.toolsets.declaring import brief

from .engine import Engine, Fault, Mode, first_word

BUSY_TIMEOUT = 5
MAX_VALUE_SIZE = 64 * 1024 * 1024
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_READING_PRAGMAS = {
    "table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list",
    "data_version",
}  # fmt: skip
_TOKEN = re.compile(
    r"""'[^']*'?|`[^`]*`?|\[[^\]]*\]?|--[^\n]*|/\*.*?(?:\*/|\Z)|((?:"[^"]*+")++)""", re.DOTALL
)
_FAULTS: dict[int, Fault] = {
    sqlite3.SQLITE_AUTH: "READ_ONLY",
    sqlite3.SQLITE_READONLY: "READ_ONLY",
    sqlite3.SQLITE_CONSTRAINT: "CONFLICT",
    sqlite3.SQLITE_INTERRUPT: "TIMEOUT",
    sqlite3.SQLITE_BUSY: "busy",
    sqlite3.SQLITE_LOCKED: "busy",
    sqlite3.SQLITE_CANTOPEN: "busy",
    sqlite3.SQLITE_IOERR: "lost",
}


def _check_quoted_names(cursor: sqlite3.Cursor, text: str) -> None:
    """SQLite takes a misspelt "name" for a string, which gives a plausible wrong answer. Not so a `name`."""

    def in_backticks(token: re.Match[str]) -> str:
        name = token[0][1:-1].replace('""', '"').replace("`", "``")
        return f"`{name}`" if token[1] else token[0]

    try:
        cursor.execute(f"EXPLAIN {_TOKEN.sub(in_backticks, text)}")
    except sqlite3.Error as error:  # Any other shows when the statement itself runs.
        if str(error).startswith("no such column"):
            hint = "Double quotes are for names. Put text in single quotes."
            raise ToolError(brief(error), code="SQL_ERROR", hint=hint) from None


def _authorize(action: int, subject: str | None, *_: object) -> int:
    is_allowed = (
        action in _READS
        or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _READING_PRAGMAS)
        # Virtual tables, such as json_each and full-text indexes, prepare writes as they open. mode=ro stops any.
        or (action in (sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_INSERT, sqlite3.SQLITE_DELETE))
    )
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


class Sqlite(Engine):
    title = "SQLite"
    errors = (sqlite3.Error, OverflowError, ValueError)
    quoted = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]"""
    tables = (
        "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') "
        "AND substr(name, 1, 7) != 'sqlite_' ORDER BY name"
    )
    columns = """
        SELECT name, type, NOT ("notnull" OR pk) AS nullable, dflt_value AS "default", pk > 0 AS primary_key,
            (SELECT "table" FROM pragma_foreign_key_list(:table) WHERE "from" = c.name) AS "references"
        FROM pragma_table_xinfo(:table) c WHERE hidden != 1 ORDER BY cid"""
    discovery = "SELECT name, sql FROM sqlite_master"
    membership = "id IN (SELECT value FROM json_each(:name))"

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise DefinitionError(f"There is no SQLite database at {path}.")
        self._uri = path.resolve().as_uri()

    def connect(self, mode: Mode, time_limit: float) -> Any:
        uri = f"{self._uri}?mode={'rw' if mode == 'write' else 'ro'}"
        connection = sqlite3.connect(
            uri, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_SIZE)
        if mode == "write":
            connection.execute("PRAGMA foreign_keys = ON")
        else:
            connection.execute("PRAGMA query_only = ON")  # Temporary tables are outside mode=ro.
            connection.set_authorizer(_authorize)
        return connection

    def try_out(self, connection: Any) -> None:
        try:
            connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").close()  # Connecting reads nothing.
        except sqlite3.Error as error:
            if self.diagnose(error)[0] == "SQL_ERROR":  # As opposed to a lock, which will pass.
                raise

    def begin(self, connection: Any, mode: Mode, time_limit: float) -> None:
        if mode == "write":
            connection.execute("BEGIN IMMEDIATE")

    def run(self, cursor: Any, text: str, values: Sequence[Any] | None, mode: Mode) -> Generator[Any]:
        if mode == "free" and '"' in text and first_word(text) in ("SELECT", "WITH", "VALUES"):
            _check_quoted_names(cursor, text)
        return super().run(cursor, text, values, mode)

    def affected(self, cursor: Any, text: str) -> int:
        if first_word(text) == "WITH":  # The driver counts only for a statement that starts with its verb.
            return int(cursor.execute("SELECT changes()").fetchone()[0])
        return super().affected(cursor, text)

    def abandon(self, connection: Any, cursor: Any) -> None:
        cursor.close()

    def interrupt(self, connection: Any) -> None:
        connection.interrupt()

    def close(self, connection: Any) -> None:
        connection.rollback()  # While any cursor lives on, closing alone would keep the write lock.
        connection.close()

    def diagnose(self, error: Exception) -> tuple[Fault, str]:
        return _FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "SQL_ERROR"), str(error)

    def placeholder(self, position: int) -> str:
        return "?"

    def screen(self, statement: str) -> None:
        """The authorizer sees all."""
