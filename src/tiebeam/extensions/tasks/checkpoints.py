"""`ctx.step`: parts of a task whose results are kept, so that a resumed or retried task skips them."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import itertools
import threading
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from tiebeam.extension import Call, Checkpoint, Checkpoints, DefinitionError
from tiebeam.extensions.tasks.values import from_stored, to_stored

MAX_STEPS = 100_000
current_step = ContextVar("step", default="")
"""The path of the step that is running."""
Uses = dict[str, tuple[object, Iterator[int]]]
"""For each name under a parent: the asyncio task or thread that uses it, and its count."""
_attempt_uses = ContextVar[Uses]("uses")


class StoredCheckpoints(Checkpoints):
    def __init__(self, record: Callable[[str, str], Awaitable[None]], max_size: int) -> None:
        self.done: dict[str, str] = {}
        self.record = record
        self.max_size = max_size
        self._uses: Uses = {}

    def open(self, call: Call, name: str, fn: Callable[..., Any]) -> Checkpoint:
        return _StoredCheckpoint(self, call, name, fn)

    def begin_attempt(self) -> None:
        """Count step names afresh. Work that an earlier attempt left running keeps the old counts."""
        self._uses = {}
        _attempt_uses.set(self._uses)

    def next_path(self, name: str) -> str:
        """A step's stored name. Repeats are counted within the parent, so that skipping one shifts no other."""
        path = f"{current_step.get()}/{name!r}"
        user = (asyncio._get_running_loop() and asyncio.current_task()) or threading.current_thread()
        owner, count = _attempt_uses.get(self._uses).setdefault(path, (user, itertools.count(1)))
        if owner is not user:  # On a resume their order could differ, and swap their results.
            raise DefinitionError(
                f"The step name {name!r} is used by more than one asyncio task or thread. Put the item in "
                f'the name, as in ctx.step(f"{name} {{item}}", ...).'
            )
        return f"{path}{next(count)}"


class _StoredCheckpoint(Checkpoint):
    def __init__(self, kept: StoredCheckpoints, call: Call, name: str, fn: Callable[..., Any]) -> None:
        super().__init__(call, fn)
        self._kept, self._name = kept, name
        self._type, self._path = _result_type(fn), kept.next_path(name)
        self.is_done = self._path in kept.done
        if not self.is_done and len(kept.done) >= MAX_STEPS:
            raise DefinitionError(f"A task may have {MAX_STEPS} steps. Do more in each.")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with super().running():
            token = current_step.set(self._path)
            try:
                yield
            finally:
                current_step.reset(token)

    def load(self) -> Any:
        return from_stored(self._type, self._kept.done[self._path])

    async def keep(self, value: Any) -> Any:
        """The value as it will be read back, so that a first run and a resumed one cannot differ."""
        stored = to_stored(self._type, value, f"The step {self._name!r}")
        if len(stored) > (limit := self._kept.max_size):
            raise DefinitionError(
                f"The step {self._name!r} returned over {limit} bytes, the max_result_size."
            )
        await self._kept.record(self._path, stored)
        self._kept.done[self._path] = stored
        return self.load()


def _result_type(fn: Any) -> Any:
    """Only the return annotation is read. Without a usable one, the result's own types are stored with it."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    try:
        only = SimpleNamespace(__annotations__={"return": fn.__annotations__["return"]})
        declared = typing.get_type_hints(only, inspect.unwrap(fn).__globals__)["return"]
    except (AttributeError, KeyError, NameError, TypeError):
        return Any
    return (
        typing.get_args(declared)[-1] if typing.get_origin(declared) in (Awaitable, Coroutine) else declared
    )
