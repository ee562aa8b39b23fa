"""Running one statement: on a pooled connection, in its own transaction, and for a bounded time."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Sequence
from time import monotonic
from typing import Any

from tiebeam import Context, DefinitionError, ToolError
from tiebeam.errors import overloaded
from tiebeam.toolsets.declaring import Json, brief, lost

from . import rows
from .engine import Engine, Mode, first_word

WATCH_INTERVAL = 0.2


class _Lease:
    """A connection in use. The lock keeps an interrupt from hitting the connection's next statement."""

    def __init__(self, connection: Any, ctx: Context, deadline: float) -> None:
        self.connection = connection
        self.ctx = ctx
        self.deadline = deadline
        self.lock = threading.Lock()
        self.interrupted = False

    @property
    def is_overdue(self) -> bool:
        # A keyed write goes on after a cancel, so that its result is stored.
        return monotonic() > self.deadline or (self.ctx.cancelled and not self.ctx.idempotency_key)


class Database:
    def __init__(self, engine: Engine, connections: int, time_limit: float) -> None:
        self._engine = engine
        self._time_limit = time_limit
        self._idle: dict[Mode, list[Any]] = {"read": [], "write": [], "free": []}
        self._leases: set[_Lease] = set()
        self._turns: queue.SimpleQueue[None] = queue.SimpleQueue()  # A semaphore, but written in C.
        for _ in range(connections):
            self._turns.put(None)

    @contextlib.asynccontextmanager
    async def open(self, name: str, mode: Mode) -> AsyncIterator[None]:
        """Check the URL and the account, and watch the statements for as long as the server runs."""
        try:
            await asyncio.to_thread(self._try_out, mode)
        except self._engine.errors as error:
            raise DefinitionError(
                f"Cannot open the database {name}: {brief(self._engine.diagnose(error)[1])}"
            ) from None
        except ToolError as error:
            raise DefinitionError(f"{name}: {error.message}") from None
        watchdog = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watchdog.cancel()
            await asyncio.gather(
                *(asyncio.to_thread(self._interrupt, lease) for lease in self._leases.copy())
            )
            for idle in self._idle.values():
                while idle:
                    self._close(idle.pop())

    def _try_out(self, mode: Mode) -> None:
        with contextlib.closing(self._connect(mode)) as connection:
            self._engine.try_out(connection)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            overdue = [lease for lease in self._leases.copy() if lease.is_overdue]
            await asyncio.gather(*(asyncio.to_thread(self._interrupt, lease) for lease in overdue))

    def _interrupt(self, lease: _Lease) -> None:
        with lease.lock, contextlib.suppress(*self._engine.errors):
            if lease in self._leases:
                lease.interrupted = True
                self._engine.interrupt(lease.connection)

    def _connect(self, mode: Mode) -> Any:
        connection = self._engine.connect(mode, self._time_limit)
        if mode == "free" and (powers := self._engine.powers(connection)):
            connection.close()
            raise ToolError(
                f"query = true needs an ordinary account, and this one is privileged ({', '.join(powers)}): a "
                "read-only transaction does not stop what it can do. Make an account that may only SELECT.",
                code="READ_ONLY",
            )
        return connection

    def _close(self, connection: Any) -> None:
        with contextlib.suppress(*self._engine.errors):
            self._engine.close(connection)

    def _begin(self, mode: Mode) -> Any:
        """A connection in a transaction. Starting one shows whether an idle connection is still alive."""
        while True:
            try:
                connection, is_new = self._idle[mode].pop(), False
            except IndexError:
                connection, is_new = self._connect(mode), True
            try:
                self._engine.begin(connection, mode, self._time_limit)
            except self._engine.errors as error:
                self._close(connection)
                if is_new or self._engine.diagnose(error)[0] != "lost":
                    raise
            else:
                return connection

    def run(self, ctx: Context, text: str, values: Sequence[Any] | None, mode: Mode, max_rows: int) -> Json:
        try:
            self._turns.get(timeout=self._time_limit)
        except queue.Empty:
            raise overloaded("All of the database's connections are busy.") from None
        try:
            try:
                lease = _Lease(self._begin(mode), ctx, monotonic() + self._time_limit)
            except self._engine.errors:  # The driver's words name the host and the account.
                raise lost("The database is unreachable or locked.", harmless=True, retry_after=1) from None
            return self._run(lease, text, values, mode, max_rows)
        finally:
            self._turns.put(None)

    def _run(self, lease: _Lease, text: str, values: Sequence[Any] | None, mode: Mode, max_rows: int) -> Json:
        engine, connection, is_reusable = self._engine, lease.connection, False
        may_stay = mode == "write" and not engine.always_rolls_back
        self._leases.add(lease)
        try:
            self._check_time(lease, may_stay=False)
            cursor = connection.cursor()
            with contextlib.closing(engine.run(cursor, text, values, mode)) as stream:
                result = rows.take(stream, cursor, max_rows)
                if mode == "write":
                    returned = len(result["rows"]) + result["truncated"] + sum(1 for _ in stream)
                    result["affected"] = returned if cursor.description else engine.affected(cursor, text)
                    if result["truncated"]:
                        result["note"] = (
                            "The write is complete, but not all its rows are shown. Do not repeat it."
                        )
            if result["truncated"] and mode != "write":
                engine.abandon(connection, cursor)
                return result
            self._check_time(lease, may_stay)  # MySQL's SLEEP() returns a value when it is interrupted.
            connection.commit() if mode == "write" else connection.rollback()
            # Whatever a caller's own statement did to its session ends with the connection.
            is_reusable = mode != "free"
        except engine.errors as error:
            raise self._failure(error, text, mode, may_stay) from None
        finally:
            with lease.lock:
                self._leases.discard(lease)
            if is_reusable and not lease.interrupted:
                self._idle[mode].append(connection)
            else:
                self._close(connection)
        return result

    def _check_time(self, lease: _Lease, may_stay: bool) -> None:
        if lease.is_overdue:
            raise self._timeout(may_stay)

    def _timeout(self, may_stay: bool) -> ToolError:
        if may_stay:
            return lost(
                f"The statement was stopped. Its time_limit is {self._time_limit:g} s.", harmless=False
            )
        message = f"The statement was stopped and rolled back. Its time_limit is {self._time_limit:g} s."
        return ToolError(message, code="TIMEOUT", hint="Make it read fewer rows.")

    def _failure(self, error: Exception, statement: str, mode: Mode, may_stay: bool) -> ToolError:
        fault, text = self._engine.diagnose(error)
        if fault == "TIMEOUT":
            return self._timeout(may_stay)
        if fault == "lost":
            return lost("The connection to the database was lost.", harmless=mode != "write")
        if fault == "busy" and may_stay and first_word(statement) == "CALL":
            return lost(f"The procedure was stopped: {brief(text)}", harmless=False)
        if fault == "busy":
            return lost(f"The statement was rolled back: {brief(text)}", harmless=True)
        hint = "This tool only reads." if fault == "READ_ONLY" else None
        return ToolError(brief(text), code=fault, hint=hint)
