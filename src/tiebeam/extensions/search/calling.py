"""`call_tool` and `call_read_tool`. They are two, so that a host can let reads pass without asking its user."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct

from tiebeam.extension import (
    Arguments,
    Call,
    Entry,
    Handler,
    Invocation,
    Json,
    RawResult,
    Stage,
    Step,
    ToolError,
    Worker,
    wire,
)
from tiebeam.extensions.inner_calls import InnerCall, find_tool


class _Undecoded(Struct):
    """The inner arguments stay raw JSON, so that numbers reach the tool with all their digits."""

    arguments: Raw = Raw(b"null")


async def call_read_tool(
    invocation: Invocation, name: str, arguments: dict[str, Any] | None = None
) -> RawResult:
    """Call a tool that search_tools found, if its readOnlyHint is true.

    Args:
        name: The tool's name.
        arguments: As its inputSchema describes them.
    """
    entry = find_tool(invocation.worker, name, invocation.call.request.caller)
    if not entry.component.read_only:
        message = f"{entry.name} may change something, so it was not called."
        raise ToolError(message, code="NOT_READ_ONLY", hint="Call it with call_tool.")
    return await _pass_on(invocation, entry)


async def call_tool(invocation: Invocation, name: str, arguments: dict[str, Any] | None = None) -> RawResult:
    """Call any tool that search_tools found. For one that only reads, prefer call_read_tool.

    Args:
        name: The tool's name.
        arguments: As its inputSchema describes them.
    """
    return await _pass_on(invocation, find_tool(invocation.worker, name, invocation.call.request.caller))


async def _pass_on(invocation: Invocation, entry: Entry) -> RawResult:
    arguments = bytes(wire.decode(invocation.arguments.json, type=_Undecoded).arguments)
    invocation.call.set_deadline(math.inf)  # The inner call enforces the tool's own deadline.
    inner = InnerCall(invocation.worker, invocation.call, entry, b"{}" if arguments == b"null" else arguments)
    return RawResult(await inner.run())


def steps(worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
    """Only the inner call passes the rate limit and the middleware, so that it counts once, as a direct one does."""
    from_validation: list[Handler] = []

    def remember(proceed: Handler) -> Handler:
        from_validation.append(proceed)
        return proceed

    async def run(call: Call, arguments: Arguments) -> Json:
        # The core's step would mark this call as started, but a repeat is safe until the inner one starts.
        passed: RawResult = await entry.component.function.fn(
            Invocation(worker, call, entry, arguments), **arguments.values
        )
        return passed.fields

    # A chain is built from its end, so `remember` has run by the time the first step skips ahead to it.
    return {
        "function": lambda _: run,
        "validate": remember,
        "server_rate_limit": lambda _: from_validation[-1],
    }
