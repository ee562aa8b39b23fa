"""Tools whose caller decides how near they come to a bound."""

import asyncio
import threading
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel

from tiebeam import CircuitBreaker, Context, Server, ToolError

server = Server("bounded")
gate = threading.Event()


class Box(BaseModel):
    width: int
    height: int
    depth: int


class Load(BaseModel):
    boxes: list[Box]


@server.tool
async def ship(load: Load) -> int:
    """Add up a load's depth."""
    return sum(box.depth for box in load.boxes)


@server.tool
async def take(value: Any) -> int:
    """Measure a value."""
    return len(value)


def end(value: str, how: str) -> None:
    """Return, refuse or crash."""
    if how != "ok":
        raise ToolError("No.") if how == "TOOL_ERROR" else RuntimeError("No.")


async def end_async(value: str, how: str) -> None:
    """The same, on the loop."""
    end(value, how)


server.add_tool(end, circuit_breaker=CircuitBreaker(failures=100))
server.add_tool(end, name="end_keyed", idempotency_key=True)
server.add_tool(end_async)


@server.tool
async def give(size: int):
    """Return that many letters, as text alone."""
    return "x" * size


@server.tool
async def shout(lines: int) -> None:
    """Print lines of 1 KiB."""
    for _ in range(lines):
        print("x" * 1023)


@server.tool
async def wait() -> None:
    """Stay in flight."""
    await asyncio.Event().wait()


@server.tool
def hold_thread(ctx: Context) -> None:
    """Say that it has a thread, and keep that until the gate opens."""
    ctx.report_progress(1)
    gate.wait()


@server.tool
async def open_gate() -> int:
    """Count the tools' threads, and let them go."""
    count = sum(thread.name == "tiebeam-tool" for thread in threading.enumerate())
    gate.set()
    return count


@server.tool
async def ask(ctx: Context) -> None:
    """Wait for an answer."""
    await ctx.elicit("Ready?")


@server.tool
async def ask_about(value: str, ctx: Context) -> None:
    """Wait for an answer, with something large in hand."""
    await ctx.elicit("Ready?")


@server.tool
async def ask_then_stream(count: int, size: int, ctx: Context) -> AsyncIterator[str]:
    """Wait for an answer, and then stream letters."""
    await ctx.elicit("Ready?")
    for _ in range(count):
        yield "x" * size


@server.tool
async def keep_error(value: str, ctx: Context) -> str:
    """End in a reference cycle, as any function does that keeps an exception."""
    try:
        raise LookupError
    except LookupError as error:
        kept = error
    return repr(kept)


@server.tool
async def capabilities(ctx: Context) -> list[str]:
    """Name what the client has declared."""
    return sorted(ctx.client_capabilities)
