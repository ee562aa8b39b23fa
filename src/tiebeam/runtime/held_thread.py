"""One thread for all the synchronous code of a call with dependencies.

A connection that is bound to its thread thus works from its opening to its closing. And a call that holds a
pooled connection never queues for a thread behind calls that are waiting for that pool.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from tiebeam.runtime.call import Call
from tiebeam.runtime.threads import Outcome, Threads


class HeldThread:
    """The thread is taken on first use."""

    _open = 0
    """How many things were opened in it, and must be closed in it."""
    _holding: asyncio.Task[None] | None = None
    _latest: asyncio.Future[Outcome] | None = None

    def __init__(self, call: Call, threads: Threads) -> None:
        self._call = call
        self._threads = threads

    async def run(self, function: Callable[[], Any], *, is_start: bool = False, is_last: bool = False) -> Any:
        """`is_last` says that only closing may follow."""
        self._call.raise_if_stopped()
        if self._holding is None:
            self._take(is_start)
        elif is_start:
            self._call.mark_started()
        return await self._run(function, is_last)

    async def open(self, function: Callable[[], Any]) -> Any:
        self._open += 1
        return await self.run(function)

    async def close(self, function: Callable[[], Any]) -> None:
        """For what `open` opened. It runs even if the call has been stopped."""
        self._open -= 1
        await self._run(function, is_last=True)

    async def _run(self, function: Callable[[], Any], is_last: bool) -> Any:
        done = self._latest = asyncio.get_running_loop().create_future()
        self._jobs.put((function, contextvars.copy_context(), done))
        if is_last and not self._open:
            self._jobs.put(None)  # Queuing the stop now saves waking the thread once more.
        self._call.shield()  # A thread cannot be interrupted.
        try:
            value, error = await asyncio.shield(done)
        finally:
            self._call.unshield()
        self._latest = None
        _adopt(self._context)
        if error is None:
            return value
        try:
            raise error
        finally:
            del done, error  # The error's traceback holds this frame, so these would form a cycle.

    async def step_aside(self) -> None:
        """Async code runs next and may take long, so give the thread's slot to other calls."""
        if not self._open:
            await self.end()
        elif self._holding:
            self._threads.release(self._call)

    async def until_quiet(self) -> None:
        if self._latest:
            await asyncio.shield(self._latest)

    async def end(self) -> None:
        if holding := self._holding:
            self._holding = None
            self._jobs.put(None)
            if not holding.done() and (not self._latest or self._latest.done()):
                await asyncio.wait([holding])

    def _take(self, is_start: bool) -> None:
        loop, jobs = asyncio.get_running_loop(), SimpleQueue[Any]()
        self._jobs, self._context = jobs, contextvars.Context()
        own = self._context

        def serve() -> None:
            while job := jobs.get():
                function, context, done = job
                try:
                    own.run(_adopt, context)
                    outcome: Outcome = (own.run(function), None)
                except BaseException as error:
                    outcome = (None, error)
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(_settle, done, outcome)
                del job, function, context, done, outcome

        async def hold() -> None:
            try:
                self._call.raise_if_stopped()
                await self._threads.run(self._call, serve, is_start=is_start, shields=False)
            except BaseException as error:  # It never got a thread.
                if self._latest:
                    _settle(self._latest, (None, error))

        self._holding = loop.create_task(hold())


def _settle(done: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not done.done():
        done.set_result(outcome)


def _adopt(context: contextvars.Context) -> None:
    """Carries context variables, such as a tenant that a dependency sets, between the loop and the thread."""
    for variable, value in context.items():
        if variable.get(context) is not value:
            variable.set(value)
