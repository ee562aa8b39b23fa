"""Connections to a PostgreSQL state: reading its URL, refusing a pooler that shares sessions, and threads."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tiebeam.errors import DefinitionError, needs_extra
from tiebeam.state.store import TIMEOUT, StateRefused, patiently

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

T = TypeVar("T")
Connection = psycopg.Connection[Any]
_DEFAULTS = {
    "connect_timeout": TIMEOUT - 1,
    "fallback_application_name": "tiebeam",
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 20_000,
}


class ConnectionPool:
    """Threads and their connections. Work that times out has its connection cut, which frees its thread."""

    def __init__(self, size: int, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._threads = ThreadPoolExecutor(size, "tiebeam-state")
        self._idle: list[Connection] = []
        self._busy: dict[object, Connection] = {}
        self._handing_over = threading.Lock()
        self._is_closed = False

    async def run(self, work: Callable[[Connection, bool], T]) -> T:
        is_late = False

        def in_thread() -> T:
            try:
                db, is_new = self._idle.pop(), False
            except IndexError:
                db, is_new = self._connect(), True
            self._busy[work] = db
            is_usable = False
            try:
                if is_late or self._is_closed:
                    raise TimeoutError
                result = work(db, is_new)
                is_usable = True
                return result
            finally:
                with self._handing_over:
                    if self._busy.pop(work, None) and is_usable and not self._is_closed:
                        self._idle.append(db)
                    else:
                        db.close()

        try:
            return await patiently(asyncio.wrap_future(self._threads.submit(in_thread)), TIMEOUT)
        finally:
            is_late = True
            self._cut(work)

    def _cut(self, work: object) -> None:
        with self._handing_over:
            if db := self._busy.pop(work, None):
                cut(db)

    def drop_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.drop_idle()
        for work in list(self._busy):
            self._cut(work)


def cut(db: Connection) -> None:
    """End a connection that another thread may be waiting on."""
    with contextlib.suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(db.fileno())) as end:
        end.shutdown(socket.SHUT_RDWR)


def refuse_shared_sessions(db: Connection, connect: Callable[[], Connection], location: str) -> None:
    """Refuse a pooler that shares sessions, since locks, LISTEN and settings belong to one. It sets nothing."""

    def session_of(each: Connection) -> Any:
        return each.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0]

    if (first := session_of(db)) == db.info.backend_pid:  # A pooler would report a made-up process id.
        return
    # A sharing pool either gives both connections one session, or rotates the session behind ours.
    with contextlib.closing(connect()) as other:
        is_shared = any(
            session_of(db) != first or session_of(other) == first or session_of(db) != first for _ in range(3)
        )
    if is_shared:
        raise StateRefused(
            f"{location} is behind a pooler in transaction or statement mode, such as PgBouncer. The state needs "
            "sessions of its own. Give --state the database's direct URL, or a pool with pool_mode = session."
        )


def one(db: Connection, query: str, *parameters: Any) -> Any:
    row = db.execute(query, parameters, binary=True).fetchone()
    return row[0] if row else None


def parse_url(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and a misread password would be logged as a host's name."""
    with contextlib.suppress(psycopg.Error, UnicodeError):
        parameters = conninfo_to_dict(url)
        host, port, database = (str(parameters.get(name, "")) for name in ("host", "port", "dbname"))
        if "@" not in host + database and not port.strip("0123456789,"):
            return {**_DEFAULTS, **parameters}
    raise DefinitionError(
        "state is not a valid PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and "
        "percent-encode any @, /, % or space in the password."
    )
