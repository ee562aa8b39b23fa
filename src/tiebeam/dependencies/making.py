"""Calling one dependency, on the loop or in the call's thread, and arranging for its clean-up."""

import contextlib
import inspect
from typing import Any

from tiebeam.components.function import Function
from tiebeam.runtime.cleanup import Cleanup


async def make(function: Function, values: dict[str, Any], cleanup: Cleanup) -> Any:
    if function.streams and function.is_async:
        return await _enter_async(_as_manager(function.call(**values)), cleanup)
    if function.streams:
        return await _enter_in_thread(function, values, cleanup)
    if function.is_async:
        return await function.call(**values)
    value = await cleanup.thread.run(lambda: function.call(**values))
    # Only a coroutine is awaited: pools and clients are often awaitable too, and are the value themselves.
    return await value if inspect.iscoroutine(value) else value


async def make_as_fastmcp(function: Function, values: dict[str, Any], cleanup: Cleanup) -> Any:
    """FastMCP calls even a plain dependency on the loop, and enters any context manager that it returns."""
    await cleanup.thread.step_aside()
    made = function.call(**values)
    made = _as_manager(made) if function.streams else made
    if isinstance(made, contextlib.AbstractAsyncContextManager):
        return await _enter_async(made, cleanup)
    if isinstance(made, contextlib.AbstractContextManager):
        value = made.__enter__()

        def leave(*exception: Any) -> None:
            made.__exit__(*exception)

        cleanup.push(leave)
        return value
    return await made if inspect.isawaitable(made) else made


def _as_manager(made: Any) -> Any:
    """A generator as a context manager. With `@contextmanager` it is one already."""
    if inspect.isasyncgen(made):
        return contextlib.asynccontextmanager(lambda: made)()
    return contextlib.contextmanager(lambda: made)() if inspect.isgenerator(made) else made


# A dependency cannot swallow the function's exception: the call has still failed, and the dependencies
# around it must still roll back. So each `leave` returns nothing.


async def _enter_async(manager: Any, cleanup: Cleanup) -> Any:
    value = await manager.__aenter__()

    async def leave(*exception: Any) -> None:
        await manager.__aexit__(*exception)

    cleanup.push_async_exit(leave)
    return value


async def _enter_in_thread(function: Function, values: dict[str, Any], cleanup: Cleanup) -> Any:
    entered: list[Any] = []

    def enter() -> Any:
        manager = _as_manager(function.call(**values))
        value = manager.__enter__()
        entered.append(manager)
        return value

    async def leave(*exception: Any) -> None:
        if entered:
            await cleanup.thread.close(lambda: entered[0].__exit__(*exception))

    cleanup.push_async_exit(leave)  # Before entering, since the thread enters even if the wait is cancelled.
    return await cleanup.thread.open(enter)
