"""SQLite. Opening it read-only still allows ATTACH and VACUUM INTO, so an authorizer decides as well."""

import contextlib
import re
import sqlite3
import threading
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any

from tiebeam import DefinitionError
from tiebeam.extension import Json

from ..connection import Connection, in_thread
from ..engine import Catalog, Engine, Fetch
from ..statement import Declared, Mode, Statement
from .driver import failure
from .quick import QuickReader
from .reader import Reader, start_reader
from .session import ERRORS, QUOTES_HINT, Session, describe, misspelt_name
from .writer import Writer


class _Catalog(Catalog):
    tables = """
        SELECT name, type, NULL AS comment FROM sqlite_master
        WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_' ORDER BY name"""
    # Asking for the columns of a broken view, or of a virtual table whose module is missing, would fail for all.
    words = """
        SELECT t.name, c.name AS "column", NULL AS comment
        FROM (SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage LIMIT -1) t,
            pragma_table_xinfo(t.name) c"""
    columns = """
        SELECT name, type, NOT ("notnull" OR pk) AS nullable, dflt_value AS "default", pk > 0 AS primary_key,
            (SELECT "table" FROM pragma_foreign_key_list(:table) WHERE "from" = c.name) AS "references"
        FROM pragma_table_xinfo(:table) c WHERE hidden != 1 ORDER BY cid"""
    referrers = """
        SELECT t.name, group_concat(k."from", ', ') AS columns
        FROM (SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage LIMIT -1) t,
            pragma_foreign_key_list(t.name) k
        WHERE k."table" = :table COLLATE NOCASE GROUP BY t.name, k.id"""

    async def all_words(self, fetch: Fetch) -> list[Json]:
        """With the comments in each table's text, and with the whole text of each view and virtual table."""
        found = await super().all_words(fetch)
        texts = "SELECT name, rootpage, sql FROM sqlite_master WHERE type IN ('table', 'view')"
        for table in await fetch(texts, ""):
            text = str(table["sql"]).removeprefix("CREATE VIEW").removeprefix("CREATE VIRTUAL TABLE")
            if table["rootpage"]:
                text = " ".join(re.findall(rf"(?s){Sqlite.quoted}|(--[^\n]*|/\*.*?\*/)", text))
            found.append({"name": table["name"], "column": None, "comment": text})
        return found

    async def definition(self, fetch: Fetch, table: str) -> str:
        """SQLite keeps each statement as its author wrote it, with the comments inside."""
        own = "SELECT sql FROM sqlite_master WHERE tbl_name = :table AND type != 'trigger' AND sql NOT NULL"
        return ";\n".join(str(row["sql"]) for row in await fetch(own, table))


class Sqlite(Engine):
    title = "SQLite"
    catalog = _Catalog()
    quoted = r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]"""
    discovery = "SELECT name, sql FROM sqlite_master"
    membership = "id IN (SELECT value FROM json_each(:name))"
    has_one_writer = True

    def __init__(self, path: Path) -> None:
        if not path.is_file():  # Other programs' options may follow the name.
            path = Path(str(path).partition("?")[0])
        if not path.is_file():
            raise DefinitionError(f"There is no SQLite database at {path}.")
        self._place = str(path.absolute()), path.absolute().as_uri()
        self._of_thread = threading.local()  # A server may run on several loops.

    async def connect(self, mode: Mode, time_limit: float) -> Connection:
        if mode == "write":
            return Writer(*self._place)
        return Reader(mode, await in_thread(start_reader, *self._place))

    async def check_at_start(self, mode: Mode, time_limit: float, declared: Declared) -> None:
        await in_thread(self._check, declared)

    def _check(self, declared: Declared) -> None:
        with contextlib.closing(Session(*self._place)) as session:
            connection = None
            try:
                connection = session.current()
                connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").close()  # Connecting reads nothing.
            except ERRORS as error:
                failed = failure(*describe(error))
                # A lock will pass, so it is no reason to refuse the database.
                if connection is None or failed.fault == "SQL_ERROR":
                    raise failed from None
            else:
                _check_quoted_names(connection, declared)

    def run_at_once(self, statement: Statement, values: Sequence[Any]) -> Awaitable[bytes | None]:
        try:
            reader: QuickReader = self._of_thread.reader
        except AttributeError:
            reader = self._of_thread.reader = QuickReader(*self._place)
        return reader.run(statement, values)

    def close(self) -> None:
        if reader := getattr(self._of_thread, "reader", None):
            reader.close()
            del self._of_thread.reader  # It belongs to a loop that may end now.

    def placeholder(self, use: re.Match[str], names: list[str], is_identity: bool) -> str:
        names.append(use["name"])
        return "?"

    def screen(self, statement: Statement) -> None:
        """Nothing to do: the authorizer checks every action of the statement."""


def _check_quoted_names(connection: sqlite3.Connection, declared: Declared) -> None:
    """SQLite takes an unknown "name" for text, so `WHERE "stauts" != 'open'` would match every row."""
    for tool, statement in declared.items():
        nulls = [None] * len(statement.names)
        if '"' in statement.text and (complaint := misspelt_name(connection, statement.text, nulls)):
            try:
                connection.execute(f"EXPLAIN {statement.text}", nulls).close()
            except ERRORS:
                continue  # It also fails as written, so a call reports that. A migration may yet fix it.
            raise DefinitionError(f"tools.{tool}: {complaint}. {QUOTES_HINT}")
