"""Running one statement: on a pooled connection, in its own transaction, and for a bounded time."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from time import monotonic
from typing import Any

from tiebeam import DefinitionError, ToolError
from tiebeam.toolsets.errors import brief, lost

from .connection import Connection, Failure
from .engine import Engine
from .pool import Pool
from .rows import Page
from .statement import Declared, Mode, Statement


@contextlib.asynccontextmanager
async def open_database(
    engine: Engine, name: str, mode: Mode, declared: Declared, connections: int, time_limit: float
) -> AsyncIterator["Database"]:
    """Check the URL and the account, and keep connections for as long as the server runs."""
    try:
        await engine.check_at_start(mode, time_limit, declared)
    except Failure as failure:
        raise DefinitionError(f"Cannot open the database {name}: {brief(failure.text)}") from None
    except ToolError as error:
        raise DefinitionError(f"{name}: {error.message}") from None
    pool = Pool(connections, time_limit)
    try:
        yield Database(engine, pool, time_limit)
    finally:
        engine.close()
        await pool.close()


class Database:
    def __init__(self, engine: Engine, pool: Pool, time_limit: float) -> None:
        self._engine, self._pool, self._time_limit = engine, pool, time_limit

    async def write(self, statement: Statement, values: Sequence[Any], caller: str) -> bytes:
        """Like `run`, but queues behind other writes if the engine allows one writer at a time."""
        if not self._engine.has_one_writer:
            return await self.run(statement, values, caller)
        writers = self._pool.writers
        if not writers.take(caller):
            await writers.wait(caller)
        try:
            return await self.run(statement, values, caller)
        finally:
            writers.give_back(caller)

    async def run(self, statement: Statement, values: Sequence[Any], caller: str) -> bytes:
        """The result, as JSON."""
        if statement.is_quick and (result := await self._engine.run_at_once(statement, values)):
            return result
        pool, mode = self._pool, statement.mode
        if not pool.slots.take(caller):
            await pool.slots.wait(caller)
        connection = pool.take_idle(mode, caller)
        try:
            while True:
                is_new = connection is None
                connection = connection or await self._connect(mode)
                pool.lend(connection, caller)
                page = Page(statement.max_rows, statement.max_size)
                try:
                    await connection.run(statement, values, page)
                    # MySQL's SLEEP() returns a value when it is interrupted.
                    if mode != "write" and monotonic() > connection.deadline:
                        raise Failure("TIMEOUT")
                    return page.finish()
                except Failure as failure:
                    if failure.fault == "READ_ONLY" and mode == "write":
                        connection.close()  # After a failover, a new connection may reach the new primary.
                    is_harmless = failure.fault == "stale" or (failure.fault == "lost" and mode != "write")
                    if is_harmless and connection.was_interrupted:
                        failure.fault = "TIMEOUT"
                    may_repeat = is_harmless and not (is_new or connection.was_interrupted)
                    if not (may_repeat or failure.fault == "again"):
                        raise self._error(failure, statement) from None
                # Usually the connection went bad while it was idle. Try once more, on a new one.
                pool.discard(connection)
                connection = None
        finally:
            pool.release(connection, caller)

    async def _connect(self, mode: Mode) -> Connection:
        try:
            return await self._engine.connect(mode, self._time_limit)
        except Failure:  # The driver's message would reveal the host and the account.
            raise _unreachable() from None

    def _error(self, failure: Failure, statement: Statement) -> ToolError:
        fault, text = failure.fault, brief(failure.text)
        may_have_written = statement.mode == "write" and not self._engine.always_rolls_back
        limit = f"Its time_limit is {self._time_limit:g} s."
        if fault == "TIMEOUT" and may_have_written:
            return lost(f"The statement was stopped. {limit}", harmless=False)
        if fault == "TIMEOUT":
            message = f"The statement was stopped and rolled back. {limit}"
            return ToolError(message, code="TIMEOUT", hint="Make it read fewer rows.")
        if fault in ("stale", "again"):
            return _unreachable()
        if fault == "lost":
            return lost("The connection to the database was lost.", harmless=statement.mode != "write")
        if fault == "busy" and may_have_written and statement.verb == "CALL":
            return lost(f"The procedure was stopped: {text}", harmless=False)
        if fault == "busy":
            return lost(f"The statement was rolled back: {text}", harmless=True)
        only_reads = fault == "READ_ONLY" and statement.mode != "write"
        return ToolError(text, code=fault, hint="This tool only reads." if only_reads else failure.hint)


def _unreachable() -> ToolError:
    return lost("The database is unreachable or locked.", harmless=True, retry_after=1)
