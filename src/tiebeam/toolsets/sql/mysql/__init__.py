"""MySQL and MariaDB. The whole session is read-only, since a read-only transaction still allows TRUNCATE."""

import re
from pathlib import Path
from typing import Any

from tiebeam import ToolError
from tiebeam.toolkit import needs_extra

from ..connection import Connection, Failure, in_thread
from ..engine import Catalog, Engine, Fetch, refuse_privileged
from ..statement import Mode
from .url import options_for

with needs_extra("mysql"):
    import pymysql
    from pymysql.constants import CLIENT

    from .connection import MysqlConnection

_PRIVILEGES = r"\b(?:ALL PRIVILEGES|SUPER|FILE|SYSTEM_VARIABLES_ADMIN)\b"
_STORAGE_DETAILS = re.compile(
    r"(?m)(?<=^\)) ENGINE=InnoDB(?: AUTO_INCREMENT=\d+)?(?: DEFAULT CHARSET=\w+)?"
    r"|(?<=^CREATE) ALGORITHM=\w+ DEFINER=.+? SQL SECURITY \w+|(?<=^  )CONSTRAINT `[^`]+` |(?<=\n)  "
)


class _Catalog(Catalog):
    tables = """
        SELECT table_name AS name, IF(table_type = 'VIEW', 'view', 'table') AS type,
            IF(table_type = 'VIEW', NULL, NULLIF(table_comment, '')) AS comment
        FROM information_schema.tables WHERE table_schema = DATABASE() ORDER BY 1"""
    words = """
        SELECT table_name AS name, column_name AS `column`, column_comment AS comment
        FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY ordinal_position"""
    columns = """
        SELECT column_name AS name, column_type AS type, is_nullable = 'YES' AS nullable,
            column_default AS `default`, NULLIF(column_comment, '') AS comment, column_key = 'PRI' AS primary_key,
            (SELECT MIN(referenced_table_name) FROM information_schema.key_column_usage k
                WHERE k.table_schema = DATABASE() AND k.table_name = :table AND k.column_name = c.column_name)
                AS `references`
        FROM information_schema.columns c WHERE table_schema = DATABASE() AND table_name = :table
        ORDER BY ordinal_position"""
    referrers = """
        SELECT table_name AS name, GROUP_CONCAT(column_name ORDER BY ordinal_position SEPARATOR ', ') AS `columns`
        FROM information_schema.key_column_usage
        WHERE table_schema = DATABASE() AND referenced_table_schema = DATABASE() AND referenced_table_name = :table
        GROUP BY table_name, constraint_name ORDER BY 1, 2"""

    async def definition(self, fetch: Fetch, table: str) -> str | None:
        try:
            [shown] = await fetch(f"SHOW CREATE TABLE `{table.replace('`', '``')}`", table)
        except ToolError as error:
            # SHOW CREATE is refused to an account that may only select from the view, or from some columns.
            if error.code != "SQL_ERROR":
                raise
            return None
        return _STORAGE_DETAILS.sub("", str(shown.get("Create Table") or shown.get("Create View", "")))


class Mysql(Engine):
    title = "MySQL"
    catalog = _Catalog()
    quoted = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|\#[^\n]*"""
    discovery = "SHOW TABLES, then DESCRIBE a table"
    membership = "id IN (SELECT v FROM JSON_TABLE(:name, '$[*]' COLUMNS (v BIGINT PATH '$')) AS t)"
    always_rolls_back = False  # A procedure may commit, and MyISAM has no transactions.

    def __init__(self, url: str, folder: Path) -> None:
        # With FOUND_ROWS an UPDATE counts the rows that it matched, as on the other engines.
        self._options: dict[str, Any] = options_for(url, folder) | {
            "client_flag": CLIENT.FOUND_ROWS,
            "autocommit": None,
        }

    async def connect(self, mode: Mode, time_limit: float) -> Connection:
        try:
            return MysqlConnection(mode, *await in_thread(self._connect, mode, time_limit), self._kill)
        except (pymysql.MySQLError, RuntimeError) as error:
            # PyMySQL raises RuntimeError if the authentication method needs a package that is missing.
            raise Failure("lost", str(error.args[-1])) from None

    def _connect(self, mode: Mode, time_limit: float) -> tuple[Any, list[str]]:
        driver: Any = pymysql.connect(**self._options)
        try:
            # Both limits are needed. An optimizer hint can lift this one, and the pool's watchdog cannot kill
            # a procedure that runs as another account.
            if "mariadb" in driver.get_server_info().lower():
                limit = f"max_statement_time = {time_limit}"
            else:
                limit = f"max_execution_time = {max(round(time_limit * 1000), 1)}"
            setup = [f"SET NAMES utf8mb4, autocommit = {int(mode != 'write')}, {limit}"]
            setup += [] if mode == "write" else ["SET SESSION TRANSACTION READ ONLY"]
            with driver.cursor() as cursor:
                if mode == "free":
                    cursor.execute("SHOW GRANTS")
                    grants = [re.match(r"GRANT (.*?) ON \*\.\* TO ", grant) for (grant,) in cursor]
                    refuse_privileged(
                        [name for grant in grants if grant for name in re.findall(_PRIVILEGES, grant[1])]
                    )
                for statement in setup:
                    cursor.execute(statement)
        except BaseException:
            if driver.open:
                driver.close()
            raise
        return driver, setup

    def _kill(self, thread: int) -> None:
        with pymysql.connect(**self._options) as other:
            other.query(f"KILL QUERY {thread:d}")

    def placeholder(self, use: re.Match[str], names: list[str], is_identity: bool) -> str:
        names.append(use["name"])
        # The usual collations find "Ann" equal to "ann", and "josé" to "jose".
        return "%s COLLATE utf8mb4_bin" if is_identity else "%s"

    def escape(self, text: str) -> str:
        return text.replace("%", "%%")
