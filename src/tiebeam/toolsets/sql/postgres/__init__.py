"""PostgreSQL. The extended protocol takes only one statement, so none can end its read-only transaction."""

import re
from pathlib import Path
from typing import Any

from tiebeam.toolkit import needs_extra

from ..connection import Connection, Failure, in_thread
from ..engine import Engine, refuse_privileged
from ..statement import Mode
from .catalog import PostgresCatalog
from .guard import QUOTED

with needs_extra("postgres"):
    import psycopg
    from psycopg import sql
    from psycopg.adapt import AdaptersMap

    from .connection import PostgresConnection, prepare_commands
    from .url import Address
    from .values import loaders

_PRIVILEGES = """
    SELECT CASE WHEN rolsuper THEN 'superuser' ELSE rolname::text END FROM pg_roles
    WHERE pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolreplication OR rolname IN
        ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend'))
    ORDER BY rolsuper DESC LIMIT 1"""
# Without this, an array of an enum or a domain would come as one string.
_SESSION = """
    SELECT pg_backend_pid(), current_setting('server_encoding') = 'SQL_ASCII',
        ARRAY(SELECT ARRAY[typarray, typbasetype] FROM pg_type
            WHERE typtype IN ('e', 'd', 'b') AND typarray >= 16384 AND typdelim = ',' ORDER BY 1)"""
_NULL_TEST = re.compile(r"(?i)\s+IS\s+(?:NOT\s+)?NULL\b")
_CONDITION_START = re.compile(r"(?i)(?:\(|\b(?:WHERE|AND|OR|NOT|WHEN|ON|HAVING))\s*\Z")


class Postgres(Engine):
    title = "PostgreSQL"
    catalog = PostgresCatalog()
    quoted = QUOTED
    discovery = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'"
    membership = "id = ANY(:name), or id <> ALL(:name) for NOT IN"

    def __init__(self, url: str, folder: Path) -> None:
        self._address = Address(url, folder)

    async def connect(self, mode: Mode, time_limit: float) -> Connection:
        try:
            return PostgresConnection(mode, *await in_thread(self._connect, mode, time_limit))
        except psycopg.Error as error:
            raise Failure("lost", str(error)) from None

    def _connect(
        self, mode: Mode, time_limit: float
    ) -> tuple[psycopg.Connection[Any], AdaptersMap, bytes | None]:
        driver = psycopg.connect(autocommit=True, prepare_threshold=None, **self._address.options)
        try:
            if mode == "free":
                refuse_privileged([name for (name,) in driver.execute(_PRIVILEGES)])
            [(process, is_unchecked, arrays)] = driver.execute(_SESSION)
            # A pooler reports a made-up process id at login, so a mismatch reveals one.
            is_pooled = self._address.is_pooled or process != driver.info.backend_pid
            settings = {
                "statement_timeout": str(min(max(round(time_limit * 1000), 1), 2**31 - 1)),
                "datestyle": "ISO",
                "extra_float_digits": "3",
                "search_path": self._address.search_path,
                "default_transaction_read_only": None if is_pooled or mode == "write" else "on",
                # The server would refuse to send any text that is not UTF-8.
                "client_encoding": "SQL_ASCII" if is_unchecked else None,
            }
            calls = [
                sql.SQL("pg_catalog.set_config({}, {}, {})").format(name, value, is_pooled)
                for name, value in settings.items()
                if value is not None
            ]
            setting = (sql.SQL("SELECT ") + sql.SQL(", ").join(calls)).as_bytes(driver)
            if not is_pooled:
                driver.execute(setting)
                prepare_commands(driver)
        except BaseException:
            driver.close()
            raise
        return driver, loaders(is_unchecked, tuple(map(tuple, arrays))), setting if is_pooled else None

    def placeholder(self, use: re.Match[str], names: list[str], is_identity: bool) -> str:
        name, text = use["name"], use.string
        # The server takes a parameter's type from its first use, and a test for NULL gives it none.
        if _NULL_TEST.match(text, use.end()) and _CONDITION_START.search(text, 0, use.start()):
            names.append(_NullTested(name))
            return f"${len(names)}::text"
        own = [at for at, each in enumerate(names) if each == name and type(each) is str]
        if not own:
            names.append(name)
        return f"${own[0] + 1 if own else len(names)}"


class _NullTested(str):
    """The name of a parameter whose placeholder is only tested for NULL."""
