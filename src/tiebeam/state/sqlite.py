"""State in one SQLite file, for the workers of one machine.

One thread does all of a worker's queries. Those that come while it is busy are then done together, in one
transaction, so that they share one wait for the disk. None is answered before that has committed.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from tiebeam.state.deployment import DEPLOYMENT_KEY, ID_KEY, StateLost, Tenant, admit, identify
from tiebeam.state.room import RECORD_SIZE, Room, kind_of, stored_owner, weight
from tiebeam.state.sqlite_file import StateFile, use_wal
from tiebeam.state.sqlite_schema import census, holding_of, migrate
from tiebeam.state.store import (
    LAST_CHARACTER,
    MESSAGE_LIFETIME,
    TIMEOUT,
    Envelope,
    Expiry,
    StateRefused,
    StateUnavailable,
)

T = TypeVar("T")
_QUIET_POLL, _LIVELY_POLL = 0.025, 0.002
_SWEEP_BATCH = 2000
_READ, _WRITE, _DURABLE = range(3)
"""Every write survives a crash of the process. A durable one waits for the disk, and survives power loss."""
_HANDED_OUT_AT_ONCE = 2


class _Operation(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    kind: int
    done: asyncio.Future[Any]


class SqliteStore:
    def __init__(self, path: str, max_records: int, report: Callable[[str], None], tenant: Tenant) -> None:
        self.path = path if path == ":memory:" else os.path.abspath(os.path.expanduser(path))
        self.location = f"sqlite:///{self.path}"
        self._file = None if path == ":memory:" else StateFile(self.path)
        self._tenant = tenant
        self._id = 0
        self._room = Room(max_records, self._fail)
        self._has_write_failed = False
        self._report = report
        self._thread = ThreadPoolExecutor(1, "tiebeam-state")
        self._connection: sqlite3.Connection | None = None
        self._waiting: list[_Operation] = []
        self._is_busy = False
        self._watcher: sqlite3.Connection | None = None
        self._last_message: int | None = None
        self._lively_until = 0.0

    async def _run(self, work: Callable[[sqlite3.Connection], T], kind: int = _READ) -> T:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Operation(work, kind, done))
        if not self._is_busy:
            self._start_batch(done.get_loop())
        try:
            return await done
        except (sqlite3.Error, OSError, RuntimeError) as error:
            self._fail(error)
            raise StateUnavailable(was_sent=not isinstance(error, StateLost)) from error

    def _fail(self, cause: object) -> None:
        self._report(f"{self.path}: {cause}")

    def _start_batch(self, loop: asyncio.AbstractEventLoop) -> None:
        batch: list[_Operation] = []
        waiting, self._waiting = self._waiting, []
        for operation in waiting:
            # Reads go apart from writes, so that a full disk does not fail them too.
            fits = not batch or (operation.kind == _READ) == (batch[0].kind == _READ)
            if not operation.done.cancelled():
                (batch if fits else self._waiting).append(operation)

        def in_thread() -> None:
            outcomes = self._perform([each.work for each in batch], max(each.kind for each in batch))
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(conclude, outcomes)

        def conclude(outcomes: list[Any]) -> None:
            self._start_batch(loop)
            _hand_out(loop, deque(zip(batch, outcomes, strict=True)))

        self._is_busy = bool(batch)
        if batch:
            try:
                self._thread.submit(in_thread)
            except RuntimeError as error:  # It has been closed.
                conclude([error] * len(batch))

    def _perform(self, batch: Sequence[Callable[[sqlite3.Connection], Any]], kind: int) -> list[Any]:
        """The value of each operation, or its exception."""
        outcomes = []
        try:
            db = self._connection = self._connection or self._connect()
            if self._file:
                self._file.check(self._id)
            with _transaction(db, kind):
                if _value(db, ID_KEY) != b"%d" % self._id:
                    raise StateLost
                for work in batch:
                    try:
                        outcomes.append(work(db))
                    except (StateUnavailable, ValueError) as refusal:  # It has written nothing.
                        outcomes.append(refusal)
        except Exception as error:
            self._has_write_failed |= kind != _READ
            return [error] * len(batch)
        return outcomes

    async def _query(self, sql: str, *parameters: Any) -> list[Any]:
        return await self._run(lambda db: db.execute(sql, parameters).fetchall())

    def connect(self) -> sqlite3.Connection:
        """One more connection to a state that is open. Connecting to a lost file would discard its WAL."""
        if self._file:
            self._file.check(self._id)
        # A statement with a list of ids differs each time, and each one that is kept takes tens of kilobytes.
        return sqlite3.connect(self.path, timeout=TIMEOUT, check_same_thread=False, cached_statements=24)

    def _connect(self) -> sqlite3.Connection:
        file, tenant = self._file, self._tenant
        if file:
            file.prepare(may_create=not tenant.state_id.value)
        db = sqlite3.connect(self.path, timeout=TIMEOUT, isolation_level=None)
        try:
            use_wal(db)
            with _transaction(db, _DURABLE):
                migrate(db)
                known = [holder.state_id for holder in file.holders()] if file else []
                self._id = identify(stored := _value(db, ID_KEY), tenant, known)
                if stored is None:
                    _replace(db, ID_KEY, b"%d" % self._id, None)
            if file:
                file.stamp(db, self._id)
                with _transaction(db, _DURABLE):
                    self._enter(db, file)
        except BaseException:
            self.unlock()
            db.close()
            raise
        tenant.state_id.value = self._id
        return db

    def _enter(self, db: sqlite3.Connection, file: StateFile) -> None:
        alive, stored = [holder.worker for holder in file.holders()], _value(db, DEPLOYMENT_KEY)
        try:
            record = admit(stored, self._tenant, alive, self.path)
        except StateRefused as refusal:
            self._report(refusal.reason)
            raise
        if record != stored:
            _replace(db, DEPLOYMENT_KEY, record, None)
        if self._tenant.worker:
            file.lock(self._tenant.worker, self._id)

    async def get(self, key: str) -> bytes | None:
        return await self._run(lambda db: _value(db, key))

    async def scan(self, prefix: str, *, ending: str = "", opening: bytes = b"") -> dict[str, bytes]:
        sql = """
            SELECT key, value FROM records WHERE key >= ?1 AND key < ?2 AND +expires > ?3
            AND (?4 = '' OR substr(key, -length(?4)) = ?4) AND (?5 = x'' OR substr(value, 1, length(?5)) = ?5)
        """
        return dict(await self._query(sql, prefix, prefix + LAST_CHARACTER, time.time(), ending, opening))

    async def expiries(self, prefix: str, *, owner: str | None = None, most: int = 1000) -> dict[str, Expiry]:
        def expiries(db: sqlite3.Connection) -> dict[str, Expiry]:
            now = time.time()
            sql = """
                SELECT key, expires FROM records WHERE key >= ?1 AND key < ?2 AND +expires > ?3
                AND (?4 IS NULL OR ?4 = (SELECT owner FROM owners WHERE owners.key = records.key))
                ORDER BY +expires LIMIT ?5
            """
            rows = db.execute(sql, (prefix, prefix + LAST_CHARACTER, now, stored_owner(owner), most))
            return {key: Expiry(expires, expires - now) for key, expires in rows}

        return await self._run(expiries)

    async def put(self, key: str, value: bytes, lifetime: float | None, *, owner: str | None = None) -> None:
        def put(db: sqlite3.Connection) -> None:
            sql = "UPDATE records SET value = ?, expires = ? WHERE key = ?"
            if db.execute(sql, (value, _expiry(lifetime), key)).rowcount:
                self._attribute(db, key, value, owner)
            else:
                self._insert(db, key, value, lifetime, owner)

        await self._run(put, _WRITE)

    async def claim(
        self, key: str, value: bytes, lifetime: float | None, *, owner: str | None = None
    ) -> bytes | None:
        def claim(db: sqlite3.Connection) -> bytes | None:
            if (earlier := _value(db, key)) is None:
                self._insert(db, key, value, lifetime, owner)
            return earlier

        return await self._run(claim, _DURABLE)

    async def swap(
        self, key: str, old: bytes, new: bytes, lifetime: float | None, *, owner: str | None = None
    ) -> bool:
        def swap(db: sqlite3.Connection) -> bool:
            sql = "UPDATE records SET value = ?, expires = ? WHERE key = ? AND value = ? AND expires > ?"
            if has_swapped := bool(db.execute(sql, (new, _expiry(lifetime), key, old, time.time())).rowcount):
                self._attribute(db, key, new, owner)
            return has_swapped

        return await self._run(swap, _DURABLE)

    def _insert(
        self, db: sqlite3.Connection, key: str, value: bytes, lifetime: float | None, owner: str | None
    ) -> None:
        if refusal := self._room.check(key, owner, lambda: census(db)):
            raise self._room.refuse(refusal, owner)
        _replace(db, key, value, lifetime)
        self._room.add(key, None, 1)
        self._attribute(db, key, value, owner)

    def _attribute(self, db: sqlite3.Connection, key: str, value: bytes, owner: str | None) -> None:
        """A small record without an owner needs no row in `owners`. A record keeps its owner unless given one."""
        if owner is None and len(value) < RECORD_SIZE:
            return
        earlier = holding_of(db, key)
        holding = (stored_owner(owner) or (earlier[0] if earlier else ""), weight(len(value)))
        if holding != earlier:
            if earlier:
                db.execute("DELETE FROM owners WHERE key = ?", (key,))
            db.execute("INSERT INTO owners VALUES (?, ?, ?, ?)", (key, kind_of(key), *holding))
            self._release(key, earlier)
            self._room.add(key, *holding)

    def _release(self, key: str, holding: tuple[str, int] | None) -> None:
        owner, amount = holding or (None, 1)
        self._room.add(key, owner, -amount)

    async def delete(self, key: str, only_if: bytes | None = None) -> None:
        def delete(db: sqlite3.Connection) -> None:
            holding = holding_of(db, key)
            sql = "DELETE FROM records WHERE key = ? AND value = coalesce(?, value)"
            if db.execute(sql, (key, only_if)).rowcount:
                self._release(key, holding)

        await self._run(delete, _DURABLE)

    async def count(self, key: str, window: float, by: int = 1) -> tuple[int, float]:
        def count(db: sqlite3.Connection) -> tuple[int, float]:
            now = time.time()
            sql = """
                INSERT INTO records VALUES (:key, :by, :ends) ON CONFLICT (key) DO UPDATE SET
                    value = iif(expires > :now, value + :by, :by),
                    expires = iif(expires > :now, min(expires, :ends), :ends)
                RETURNING value, expires
            """
            [(used, ends)] = db.execute(
                sql, {"key": key, "by": by, "now": now, "ends": now + window}
            ).fetchall()
            return used, min(ends - now, window)

        return await self._run(count, _WRITE)

    async def lock_holders(self) -> set[str]:
        file = self._file
        return await self._run(lambda _: {holder.worker for holder in file.holders()} if file else set())

    def beat(self, key: str, value: bytes, lifetime: float) -> bool:
        def beat(db: sqlite3.Connection) -> None:
            _replace(db, key, value, lifetime)

        def try_larger(db: sqlite3.Connection) -> None:
            # A heartbeat may still fit where a real record no longer does.
            _replace(db, f"probe:{key}", bytes(4 * RECORD_SIZE), 0)
            self._has_write_failed = False

        def has_room(db: sqlite3.Connection) -> bool:
            if self._file:
                self._file.check_space()
            return not self._room.is_full(lambda: census(db))

        def perform(work: Callable[[sqlite3.Connection], Any], kind: int) -> Any:
            [outcome] = self._thread.submit(self._perform, [work], kind).result()
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        try:
            perform(beat, _WRITE)
            if self._has_write_failed:
                perform(try_larger, _WRITE)
            return bool(perform(has_room, _READ))
        except (sqlite3.Error, OSError, RuntimeError) as error:
            self._fail(error)
            raise StateUnavailable from error

    def unlock(self) -> None:
        if self._file:
            self._file.unlock()

    async def publish(self, envelopes: Sequence[Envelope]) -> None:
        def publish(db: sqlite3.Connection) -> None:
            rows = [(worker, body, time.time()) for worker, body in envelopes]
            db.executemany("INSERT INTO messages (worker, body, sent) VALUES (?, ?, ?)", rows)

        self._lively_until = time.monotonic() + 1
        await self._run(publish, _WRITE)

    async def receive(self, worker: str) -> list[bytes]:
        if self._last_message is None:
            [(self._last_message,)] = await self._query("SELECT coalesce(max(id), 0) FROM messages")
            return []
        await asyncio.sleep(_LIVELY_POLL if time.monotonic() < self._lively_until else _QUIET_POLL)
        if not self._may_have_messages():
            return []
        sql = (
            "SELECT id, iif(worker IS NULL OR worker = ?, body, NULL) FROM messages WHERE id > ? ORDER BY id"
        )
        if rows := await self._query(sql, worker, self._last_message):
            self._last_message, self._lively_until = rows[-1][0], time.monotonic() + 1
        return [body for _, body in rows if body]

    def _may_have_messages(self) -> bool:
        """Runs on the loop. The query never waits for a lock, and costs far less than waking the thread."""
        if self.path == ":memory:":
            return False
        try:
            self._watcher = self._watcher or self._watch()
            sql = "SELECT 1 FROM messages WHERE id > ? LIMIT 1"
            return bool(self._watcher.execute(sql, (self._last_message,)).fetchall())
        except (sqlite3.Error, OSError, StateLost):
            return True

    def _watch(self) -> sqlite3.Connection:
        db = self.connect()
        db.execute("PRAGMA busy_timeout = 0")
        return db

    async def sweep(self) -> None:
        ended = {"records": ("expires", 0), "messages": ("sent", MESSAGE_LIFETIME)}
        for table, (column, kept_for) in ended.items():
            rows = f"SELECT rowid FROM {table} WHERE {column} <= ? LIMIT {_SWEEP_BATCH}"
            sql, removed = f"DELETE FROM {table} WHERE rowid IN ({rows})", _SWEEP_BATCH
            while removed == _SWEEP_BATCH:
                began = time.monotonic()
                removed = await self._write(sql, time.time() - kept_for)
                if removed == _SWEEP_BATCH:  # Other workers poll for the write lock, so they need a gap.
                    await asyncio.sleep(2 * (time.monotonic() - began))
        await self._write("DELETE FROM holdings WHERE records = 0")
        self._room.note_sweep()

    async def _write(self, sql: str, *parameters: Any) -> int:
        return await self._run(lambda db: db.execute(sql, parameters).rowcount, _WRITE)

    async def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        if self._waiting:
            await asyncio.wait([operation.done for operation in self._waiting])
        if self._connection:
            await asyncio.wrap_future(self._thread.submit(self._connection.close))
        self.unlock()
        self._thread.shutdown(wait=False)


def _replace(db: sqlite3.Connection, key: str, value: bytes, lifetime: float | None) -> None:
    db.execute("REPLACE INTO records VALUES (?, ?, ?)", (key, value, _expiry(lifetime)))


def _expiry(lifetime: float | None) -> float:
    return math.inf if lifetime is None else time.time() + lifetime


def _value(db: sqlite3.Connection, key: str) -> bytes | None:
    rows = db.execute(
        "SELECT value FROM records WHERE key = ? AND expires > ?", (key, time.time())
    ).fetchall()
    return rows[0][0] if rows else None


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection, kind: int) -> Iterator[None]:
    if kind == _DURABLE:
        db.execute("PRAGMA synchronous = FULL")
    try:
        if kind != _READ:
            db.execute("BEGIN IMMEDIATE")
        with db:
            yield
    finally:
        if kind == _DURABLE:
            db.execute("PRAGMA synchronous = NORMAL")


def _hand_out(loop: asyncio.AbstractEventLoop, finished: deque[tuple[_Operation, Any]]) -> None:
    """Deliver a few results in each turn of the loop, so that one caller's many writes hold up nobody else's call."""
    for _ in range(min(_HANDED_OUT_AT_ONCE, len(finished))):
        (_, _, done), outcome = finished.popleft()
        if not done.done():
            (done.set_exception if isinstance(outcome, Exception) else done.set_result)(outcome)
    if finished:
        loop.call_soon(_hand_out, loop, finished)
