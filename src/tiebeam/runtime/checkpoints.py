"""What `ctx.step` runs through. By itself it keeps nothing; an extension that resumes work attaches its own."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from tiebeam.runtime.call import Call
from tiebeam.runtime.threads import Threads


class Checkpoint:
    """One use of `ctx.step`."""

    is_done = False
    """It has run before, and `load` gives its result."""

    def __init__(self, call: Call, fn: Callable[..., Any]) -> None:
        self._call = call
        self._fn = fn

    def load(self) -> Any:
        raise LookupError("Nothing was kept.")

    async def keep(self, value: Any) -> Any:
        """Returns the value as the author gets it."""
        return value

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # This is where a thread, which cannot be interrupted, learns that its call has stopped.
        self._call.raise_if_stopped()
        yield

    async def run(self, threads: Threads, work: Callable[[], Any]) -> Any:
        if self.is_done:
            return self.load()
        with self.running():
            is_async = inspect.iscoroutinefunction(self._fn)
            value = work() if is_async else await threads.run(self._call, work, beside=True)
            value = await value if inspect.isawaitable(value) else value
        return await self.keep(value)


class Checkpoints:
    """Attach a subclass to a call, under this type, to keep the results of its `ctx.step`s."""

    def open(self, call: Call, name: str, fn: Callable[..., Any]) -> Checkpoint:
        return Checkpoint(call, fn)
