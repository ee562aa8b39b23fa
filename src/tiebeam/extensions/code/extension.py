"""The `run_code` tool, and each worker's pool of sandboxes."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Any

from pydantic import Field

from tiebeam.extension import (
    Entry,
    Extension,
    Host,
    Invocation,
    Json,
    Shares,
    Worker,
    needs_extra,
    overloaded,
)
from tiebeam.extensions.code import source
from tiebeam.extensions.tool_names import check_names_are_free

with needs_extra("code"):
    import pydantic_monty as monty

    from tiebeam.extensions.code.program import Program

MAX_PROGRAMS = 16
"""Programs that run at once on one worker. Each has a process."""
MAX_CODE = 100_000
"""Characters."""


async def run_code(invocation: Invocation, code: Annotated[str, Field(max_length=MAX_CODE)]) -> Any:
    """Run a short Python program that calls this server's tools, to chain, join, filter or total their results
    without reading them all. You get only the value of its last line, and what it prints.

    Each tool is an async function with keyword arguments, which returns the whole result as dicts and lists:

    orders = await list_orders(status="open")
    sum(order["total"] for order in orders)

    `await call_tool("name", {...})` works for any name, and `asyncio.gather` runs calls at once. A failed call
    raises RuntimeError with the error's JSON. If unsure of a result's shape, return a sample first. You can import
    json, re, math, datetime, decimal, statistics, collections, itertools and csv. There are no files, network,
    other packages or `yield`, and nothing is kept between runs.

    Args:
        code: The program.
    """
    worker, call = invocation.worker, invocation.call
    pool, places = worker.lifespans[EXTENSION]
    if not places.take(call, call.request.caller.id):
        raise overloaded("Too many programs are running.")
    try:
        return await Program(worker, call, code).run(pool)
    finally:
        places.release(call)


class Code(Extension):
    def setup(self, server: Host) -> None:
        check_names_are_free(server, "run_code", "run_code")
        server.add_tool(run_code, mountable=False)

    @contextlib.asynccontextmanager
    async def lifespan(self, worker: Worker) -> AsyncIterator[tuple[monty.AsyncMonty, Shares]]:
        # A process serves one program, so that nothing of one caller's stays behind for the next.
        async with monty.AsyncMonty(
            min_processes=0, max_processes=MAX_PROGRAMS, max_checkouts_per_worker=1
        ) as pool:
            yield pool, Shares(MAX_PROGRAMS)

    def passed_on(self, entry: Entry, arguments: Json) -> Iterable[tuple[str, Any]]:
        if entry.component.function.fn is run_code and isinstance(code := arguments.get("code"), str):
            values = source.values_in(code)
            mentioned = source.names_in(code) | source.names_in(source.function_name(code))
            for tool in list(entry.homes[0].entries["tools"]):
                if source.function_name(tool) in mentioned:
                    yield tool, values


EXTENSION = Code()
