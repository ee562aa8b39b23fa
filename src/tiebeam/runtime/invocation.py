"""Calling an author's function: its supplied parameters, its place to run, and what its exceptions become."""

from __future__ import annotations

from collections.abc import Callable
from types import CoroutineType
from typing import Any, TypeVar, cast

from msgspec import Struct

from tiebeam.components.function import Function
from tiebeam.components.registry import Entry
from tiebeam.errors import ToolError, outcome_unknown
from tiebeam.runtime.call import Arguments, Call
from tiebeam.runtime.cleanup import Cleanup
from tiebeam.runtime.foreign_errors import as_tool_error
from tiebeam.runtime.worker import Worker

T = TypeVar("T")


class Invocation(Struct):
    """One run of one function. Supplied parameters, such as `Context`, are made from this."""

    worker: Worker
    call: Call
    entry: Entry
    arguments: Arguments
    cleanup: Cleanup | None = None
    """For an async `Supply`: what is entered here is left when the work ends, and sees its exception."""


async def invoke(
    invocation: Invocation,
    function: Function,
    values: dict[str, Any],
    *,
    is_start: bool = True,
    consume: Callable[[Any], Any] | None = None,
    convert: Callable[[Any], Any] | None = None,
) -> Any:
    """Call the function on the loop or in a thread.

    Args:
        invocation: What its supplied parameters are made from.
        function: The function.
        values: Its other parameters.
        is_start: False if it only prepares the call, which therefore stays safe to repeat.
        consume: Drains the generator that it returns, in the same place.
        convert: For `invoke_and_convert`.
    """
    try:
        if function.awaits_supplies:
            return await _with_cleanup(invocation, function, values, convert or _same, is_start, consume)
        if function.mutable_defaults:
            values = function.fresh_defaults() | values
        if function.supplied:
            values = values | {name: supply(invocation) for name, supply in function.supplied.items()}
        fn = function.call
        if function.is_async:
            if is_start:
                invocation.call.mark_started()
            return await (consume(fn(**values)) if consume else fn(**values))
        result = await invocation.worker.threads.run(
            invocation.call, lambda: consume(fn(**values)) if consume else fn(**values), is_start=is_start
        )
        # A plain decorator around an async function hands back its coroutine.
        return await result if hasattr(type(result), "__await__") else result
    except ToolError:
        raise
    except Exception as error:
        if (mapped := _as_tool_error(invocation, error)) is None:
            raise
        raise mapped from error


async def invoke_and_convert(
    invocation: Invocation, function: Function, values: dict[str, Any], convert: Callable[[Any], T]
) -> T:
    """`invoke`, where `convert` reads the value before any clean-up, since a row may need its session."""
    if function.awaits_supplies:
        return cast(T, await invoke(invocation, function, values, convert=convert))
    return convert(await invoke(invocation, function, values))


async def _with_cleanup(
    outer: Invocation,
    function: Function,
    values: dict[str, Any],
    convert: Callable[[Any], Any],
    is_start: bool,
    consume: Callable[[Any], Any] | None,
) -> Any:
    call, cleanup = outer.call, Cleanup(outer.call, outer.worker.threads)
    invocation = Invocation(outer.worker, call, outer.entry, outer.arguments, cleanup)

    def run() -> Any:
        return consume(function.call(**values)) if consume else function.call(**values)

    def run_and_convert() -> tuple[Any, bool]:
        value = run()
        return (value, False) if hasattr(type(value), "__await__") else (convert(value), True)

    async with cleanup:
        values = await with_supplies(invocation, function, values)
        if function.is_async:
            await cleanup.thread.step_aside()
            call.raise_if_stopped()
            if is_start:
                call.mark_started()
            return convert(await run())
        value, is_converted = await cleanup.thread.run(run_and_convert, is_start=is_start, is_last=True)
        if is_converted:
            return value
        await cleanup.thread.step_aside()
        return convert(await value)
    raise RuntimeError("A supplied parameter swallowed the function's exception, so the call has no result.")


async def with_supplies(invocation: Invocation, function: Function, values: dict[str, Any]) -> dict[str, Any]:
    """The values, with fresh defaults and with the supplied parameters made in order."""
    values = function.fresh_defaults() | values if function.mutable_defaults else dict(values)
    for name, supply in function.supplied.items():
        value = supply(invocation)
        values[name] = await value if isinstance(value, CoroutineType) else value
    return values


def _same(value: T) -> T:
    return value


def _as_tool_error(invocation: Invocation, error: BaseException) -> ToolError | None:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, ToolError):
        return error
    entry = invocation.entry
    for kind in type(error).__mro__:
        own = next((home.error_map[kind] for home in reversed(entry.homes) if kind in home.error_map), None)
        if mapped := own(error) if own else as_tool_error(kind, error):
            may_have_written = invocation.call.started and (
                invocation.arguments.key or not entry.component.safe
            )
            # An error map covers the whole server, so it cannot know whether this write is safe to repeat.
            return outcome_unknown(mapped.message) if mapped.retryable and may_have_written else mapped
    return None
