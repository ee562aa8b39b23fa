"""State in PostgreSQL 13 or later, for replicas on any number of machines.

Every time is the database's, so the replicas' clocks need not agree. Queries run in threads: psycopg's async
connections do not work on Windows' event loop, and cannot be cancelled while the server hangs.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tiebeam.errors import needs_extra
from tiebeam.state.deployment import DEPLOYMENT_KEY, ID_KEY, StateLost, Tenant, admit, identify
from tiebeam.state.postgres_connections import (
    Connection,
    ConnectionPool,
    cut,
    one,
    parse_url,
    refuse_shared_sessions,
)
from tiebeam.state.postgres_schema import NOW, census, migrate
from tiebeam.state.room import RECORD_SIZE, Room, stored_owner, weight
from tiebeam.state.store import (
    LAST_CHARACTER,
    MESSAGE_LIFETIME,
    TIMEOUT,
    Envelope,
    Expiry,
    StateFull,
    StateRefused,
    StateUnavailable,
)

with needs_extra("postgres"):
    import psycopg

T = TypeVar("T")
CONNECTIONS = 4
"""For queries. One more listens, and one holds the worker's lock and writes its heartbeat."""
_POLL = 0.5
_SWEEP_BATCH = 20_000
_ID_LOCK = 0x74696562
"""Each worker holds the advisory lock (this, the state's id), which outlasts the tables if they are emptied."""

_NO_DISK_WAIT = "set_config('synchronous_commit', 'off', true)"
_GET = f"SELECT value FROM tiebeam.records WHERE key = %s AND expires > {NOW}"
_PUT = f"""
    INSERT INTO tiebeam.records AS old (key, value, expires, owner) VALUES (%s, %s, {NOW} + %s, %s)
    ON CONFLICT (key) DO UPDATE
    SET value = excluded.value, expires = excluded.expires, owner = coalesce(excluded.owner, old.owner)
"""
_ID = f"(SELECT value FROM tiebeam.records WHERE key = '{ID_KEY}')"
_LOCKS = """
    SELECT objsubid, classid::bigint, objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_SETTINGS = f"""
    SET statement_timeout = '{TIMEOUT}s'; SET idle_in_transaction_session_timeout = '{TIMEOUT}s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
# The lock of a worker whose machine has vanished lasts until the database gives its connection up.
_NOTICE_LOSS = """
    SET tcp_keepalives_idle = 3; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 4;
    SET tcp_user_timeout = 7000
"""
_COUNT = f"""
    INSERT INTO tiebeam.records AS old VALUES (%s, '', {NOW} + %s, %s) ON CONFLICT (key) DO UPDATE SET
        uses = excluded.uses + CASE WHEN old.expires > {NOW} THEN old.uses ELSE 0 END,
        expires = CASE WHEN old.expires > {NOW} THEN least(old.expires, excluded.expires)
            ELSE excluded.expires END
    RETURNING uses, expires - {NOW}, {_NO_DISK_WAIT}
"""
_PUBLISH = f"""
    INSERT INTO tiebeam.messages (worker, body, sent)
    SELECT *, {NOW} FROM unnest(%s::text[], %b::bytea[])
    RETURNING pg_notify('tiebeam ' || coalesce(worker, ''), ''), {_NO_DISK_WAIT}
"""
# Ids are drawn in one order and committed in another, so "after the last id" would skip messages.
# What is new is what the last read's snapshot could not see.
_RECEIVE = """
    SELECT pg_current_snapshot()::text, date_part('epoch', clock_timestamp()), array(
        SELECT body FROM tiebeam.messages
        WHERE (worker IS NULL OR worker = %(worker)s) AND (
            writer >= pg_snapshot_xmin(%(seen)s::pg_snapshot)
            AND NOT pg_visible_in_snapshot(writer, %(seen)s::pg_snapshot) {}
        )
        ORDER BY id
    )
"""
# After a crash or a failover, the ids of lost transactions are given out again.
_RECEIVE_NEXT, _RECEIVE_ANEW = _RECEIVE.format(""), _RECEIVE.format("OR sent > %(seen_at)s")


class PostgresStore:
    def __init__(self, url: str, max_records: int, report: Callable[[str], None], tenant: Tenant) -> None:
        self._parameters = parse_url(url)
        host, port, database = (self._parameters.get(name, "") for name in ("host", "port", "dbname"))
        self.location = f"postgresql://{host}{port and f':{port}'}/{database}"
        self._report = report
        self._tenant = tenant
        self._room = Room(max_records, self._fail)
        self._queries = ConnectionPool(CONNECTIONS, self._connect)
        self._listener = ConnectionPool(1, self._connect)
        self._listening: Connection | None = None
        self._lock_session: Connection | None = None
        """The session that holds this worker's locks."""
        self._entering = threading.RLock()
        self._id = 0
        self._has_entered = self._has_write_failed = self._is_unlocked = False
        self._seen: str | None = None
        self._seen_at = math.inf

    def connect(self) -> Connection:
        return psycopg.connect(**self._parameters)

    def _connect(self) -> Connection:
        db = self.connect()
        db.autocommit = True
        return db

    async def _run(self, work: Callable[[Connection], T], pool: ConnectionPool | None = None) -> T:
        was_sent = False

        def prepared(db: Connection, is_new: bool) -> T | StateFull:
            nonlocal was_sent
            if is_new:
                self._prepare(db)
            if not self._has_entered:
                self._enter(db)
            was_sent = True
            try:
                return work(db)
            except StateFull as refusal:  # If it were raised here, the connection would be closed.
                return refusal

        try:
            outcome = await (pool or self._queries).run(prepared)
        except StateRefused as refusal:
            self._report(refusal.reason)
            raise
        except (psycopg.Error, OSError, RuntimeError) as error:
            self._has_write_failed |= isinstance(error, psycopg.errors.DiskFull)
            self._fail(f"No answer in {TIMEOUT} s." if isinstance(error, TimeoutError) else error)
            self._queries.drop_idle()  # After a restart each would fail one more call.
            raise StateUnavailable(was_sent=was_sent) from None
        if isinstance(outcome, StateFull):
            raise outcome
        return outcome

    def _fail(self, cause: object) -> None:
        self._report(f"{self.location}: {cause}")

    async def _query(self, sql: str, *parameters: Any) -> list[Any]:
        return await self._run(lambda db: db.execute(sql, parameters, binary=True).fetchall())

    def _prepare(self, db: Connection) -> None:
        if not self._id:
            refuse_shared_sessions(db, self._connect, self.location)
        db.execute(_SETTINGS)

    def _enter(self, db: Connection) -> None:
        """Take this worker's locks, bring the schema up to date, and join the deployment."""
        tenant = self._tenant
        with self._entering:
            if self._has_entered:
                return
            if tenant.worker:
                self._hold_locks()
            with db.transaction():
                db.execute("SELECT pg_advisory_xact_lock(hashtext('tiebeam'))")
                migrate(db)
                workers, ids = _lock_holders(db)
                id = identify(stored := one(db, _GET, ID_KEY), tenant, ids)
                if stored is None:
                    one(db, f"{_PUT} RETURNING 1", ID_KEY, b"%d" % id, math.inf, None)
                record = admit(stored := one(db, _GET, DEPLOYMENT_KEY), tenant, workers, self.location)
                if record != stored:
                    one(db, f"{_PUT} RETURNING 1", DEPLOYMENT_KEY, record, math.inf, None)
            self._id = tenant.state_id.value = id
            if tenant.worker:
                self._hold_locks()
            self._has_entered = True

    def _hold_locks(self) -> Connection:
        """The locks are shared, so that this worker's old, broken session cannot keep it from taking them."""
        if self._is_unlocked:
            raise RuntimeError("The server has stopped.")
        if self._lock_session is None or self._lock_session.closed:
            self._lock_session = self._connect()
            self._lock_session.execute(f"{_SETTINGS}; {_NOTICE_LOSS}")
        worker = int.from_bytes(bytes.fromhex(self._tenant.worker), signed=True)
        one(self._lock_session, "SELECT pg_try_advisory_lock_shared(%s::bigint)", worker)
        if self._id:
            one(
                self._lock_session, "SELECT pg_try_advisory_lock_shared(%s::int, %s::int)", _ID_LOCK, self._id
            )
        return self._lock_session

    def _check(self, id: bytes | None) -> None:
        if id != b"%d" % self._id:
            self._has_entered = False
            raise StateLost

    async def lock_holders(self) -> set[str]:
        return (await self._run(_lock_holders))[0]

    def beat(self, key: str, value: bytes, lifetime: float) -> bool:
        try:
            with self._entering:
                if (db := self._lock_session) is None or db.closed or not self._has_entered:
                    db, self._has_entered = self._hold_locks(), False
                    self._enter(db)
            self._check(one(db, f"{_PUT} RETURNING {_ID}", key, value, lifetime, None))
            if self._has_write_failed:  # A heartbeat may still fit where a real record no longer does.
                one(db, f"{_PUT} RETURNING 1", f"probe:{key}", os.urandom(4 * RECORD_SIZE), 0.0, None)
                self._has_write_failed = False
            return not self._room.is_full(lambda: census(db))
        except StateRefused as refusal:
            self._report(refusal.reason)
            raise
        except (psycopg.Error, OSError, RuntimeError) as error:
            if isinstance(error, psycopg.errors.UndefinedTable):
                self._has_entered = False
            if not self._is_unlocked:
                self._fail(error)
            raise StateUnavailable from None

    def unlock(self) -> None:
        self._is_unlocked = True
        if self._lock_session and not self._lock_session.closed:
            cut(self._lock_session)
            with self._lock_session.lock:  # A beat that was under way has now failed.
                self._lock_session.close()

    async def get(self, key: str) -> bytes | None:
        rows = await self._query(_GET, key)
        return rows[0][0] if rows else None

    async def scan(self, prefix: str, *, ending: str = "", opening: bytes = b"") -> dict[str, bytes]:
        sql = f"""
            SELECT key, value FROM tiebeam.records WHERE key >= %s AND key < %s AND expires + 0 > {NOW}
            AND right(key, %s::int) = %s AND substring(value FROM 1 FOR %s::int) = %s
        """
        filters = (len(ending), ending, len(opening), opening)
        return dict(await self._query(sql, prefix, prefix + LAST_CHARACTER, *filters))

    async def expiries(self, prefix: str, *, owner: str | None = None, most: int = 1000) -> dict[str, Expiry]:
        sql = f"""
            SELECT key, expires, expires - {NOW} AS remaining FROM tiebeam.records
            WHERE key >= %s AND key < %s AND expires + 0 > {NOW} AND (%s OR owner = %s)
            ORDER BY remaining LIMIT %s
        """
        rows = await self._query(
            sql, prefix, prefix + LAST_CHARACTER, owner is None, stored_owner(owner), most
        )
        return {key: Expiry(*expiry) for key, *expiry in rows}

    async def put(self, key: str, value: bytes, lifetime: float | None, *, owner: str | None = None) -> None:
        await self._run(lambda db: self._write(db, "", key, value, lifetime, owner))

    async def claim(
        self, key: str, value: bytes, lifetime: float | None, *, owner: str | None = None
    ) -> bytes | None:
        def claim(db: Connection) -> bytes | None:
            while not self._write(db, f"WHERE old.expires <= {NOW}", key, value, lifetime, owner):
                if (earlier := one(db, _GET, key)) is not None:  # Otherwise it has just been freed.
                    return bytes(earlier)
            return None

        return await self._run(claim)

    async def swap(
        self, key: str, old: bytes, new: bytes, lifetime: float | None, *, owner: str | None = None
    ) -> bool:
        sql = f"""
            UPDATE tiebeam.records SET value = %s, expires = {NOW} + %s, owner = coalesce(%s, owner)
            WHERE key = %s AND value = %s AND expires > {NOW} RETURNING owner
        """
        for (holder,) in (
            rows := await self._query(sql, new, _seconds(lifetime), stored_owner(owner), key, old)
        ):
            self._room.add(key, holder, weight(len(new)) - weight(len(old)))
        return bool(rows)

    def _write(
        self,
        db: Connection,
        condition: str,
        key: str,
        value: bytes,
        lifetime: float | None,
        owner: str | None,
    ) -> bool:
        if (refusal := self._room.check(key, owner, lambda: census(db))) and one(db, _GET, key) is None:
            raise self._room.refuse(refusal, owner)
        sql = f"{_PUT} {condition} RETURNING xmax = 0, owner, {_ID}"
        row = db.execute(sql, (key, value, _seconds(lifetime), stored_owner(owner)), binary=True).fetchone()
        if row:
            is_new, holder, id = row
            self._check(id)  # In a state that was emptied, every key would look free.
            self._room.add(key, holder, weight(len(value)) - (not is_new))
        return row is not None

    async def delete(self, key: str, only_if: bytes | None = None) -> None:
        sql = """
            DELETE FROM tiebeam.records WHERE key = %s AND value = coalesce(%s, value)
            RETURNING owner, length(value)
        """
        for holder, size in await self._query(sql, key, only_if):
            self._room.add(key, holder, -weight(size))

    async def count(self, key: str, window: float, by: int = 1) -> tuple[int, float]:
        [(used, left, _)] = await self._query(_COUNT, key, float(window), by)
        return used, min(left, window)

    async def publish(self, envelopes: Sequence[Envelope]) -> None:
        await self._query(_PUBLISH, [worker for worker, _ in envelopes], [body for _, body in envelopes])

    async def receive(self, worker: str) -> list[bytes]:
        def receive(db: Connection) -> Any:
            if db is not self._listening:
                for channel in ("tiebeam ", f"tiebeam {worker}"):
                    db.execute(psycopg.sql.SQL("LISTEN {}").format(psycopg.sql.Identifier(channel)))
                self._listening, sql = db, _RECEIVE_ANEW
            else:
                sql = _RECEIVE_NEXT
                list(db.notifies(timeout=_POLL, stop_after=1))  # Only a wake-up: it may be lost.
            last = {"seen": self._seen, "seen_at": self._seen_at, "worker": worker}
            return db.execute(sql, last, binary=True).fetchone()

        self._seen, self._seen_at, messages = await self._run(receive, self._listener)
        return list(messages)

    async def sweep(self) -> None:
        ended = {"records": f"expires <= {NOW}", "messages": f"sent < {NOW} - {MESSAGE_LIFETIME}"}
        for table, condition in ended.items():
            rows = f"SELECT ctid FROM tiebeam.{table} WHERE {condition} LIMIT {_SWEEP_BATCH}"
            sql = f"DELETE FROM tiebeam.{table} WHERE ctid = ANY(array({rows} FOR UPDATE SKIP LOCKED))"
            while await self._run(functools.partial(_rows_changed, sql)) == _SWEEP_BATCH:
                pass
        self._room.note_sweep()

    async def close(self) -> None:
        self._queries.close()
        self._listener.close()
        self.unlock()


def _lock_holders(db: Connection) -> tuple[set[str], set[int]]:
    """The workers that hold their locks, and the ids of the states that they have been using."""
    locks = db.execute(_LOCKS).fetchall()
    workers = {f"{high:08x}{low:08x}" for parts, high, low in locks if parts == 1}
    return workers, {id for parts, space, id in locks if (parts, space) == (2, _ID_LOCK)}


def _rows_changed(sql: str, db: Connection) -> int:
    return db.execute(sql).rowcount


def _seconds(lifetime: float | None) -> float:
    return math.inf if lifetime is None else float(lifetime)
