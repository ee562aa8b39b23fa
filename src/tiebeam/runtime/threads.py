"""The threads in which plain functions run. All bookkeeping happens on the event loop."""

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from msgspec import Struct

from tiebeam.errors import overloaded
from tiebeam.runtime.call import Call
from tiebeam.runtime.shares import Shares

Outcome = tuple[Any, BaseException | None]
"""A function's value, or what it raised."""


class _Job(Struct, eq=False):
    call: Call
    holder: object
    """What holds its slot: the call itself, unless the call runs several jobs at once."""
    function: Callable[[], Any]
    context: contextvars.Context
    done: asyncio.Future[Outcome]
    is_start: bool


def _group(call: Call) -> tuple[str, object]:
    return call.request.caller.id, call.entry


class Threads:
    """The threads are daemons, so that a stuck one cannot keep the process alive."""

    def __init__(self, size: int) -> None:
        self._slots = Shares(size)
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._idle = 0
        self._waiting: dict[tuple[str, object], dict[object, _Job]] = {}
        """For each caller and tool, their jobs by holder, in order of arrival."""

    async def run(
        self,
        call: Call,
        function: Callable[[], Any],
        *,
        is_start: bool = False,
        beside: bool = False,
        shields: bool = True,
    ) -> Any:
        """Run a function for a call, once a thread is free.

        Args:
            call: The call whose share of the threads it uses.
            function: What to run.
            is_start: It is the author's function, so the call counts as started once it has a thread.
            beside: The call may run several of these at once, and may be cancelled while they run on.
            shields: False if the function spends time waiting, and its owner shields the call for the rest.
        """
        shields = shields and not beside
        job = _Job(
            call, object() if beside else call, function, contextvars.copy_context(),
            self._loop.create_future(), is_start,
        )  # fmt: skip
        if self._slots.take(job.holder, *_group(call)):
            self._submit(job)
        else:
            self._waiting.setdefault(_group(call), {})[job.holder] = job
            if not beside:
                call.on_stop(functools.partial(self._drop, call))
        if shields:
            call.shield()  # A thread cannot be interrupted, so the call's limits stay taken until it ends.
        try:
            value, error = await job.done
        finally:
            if shields:
                call.unshield()
            if self._waiting:
                self._withdraw(call, job.holder)
        if error is None:
            return value
        try:
            raise error
        finally:
            del job, error  # The error's traceback holds this frame, so these would form a cycle.

    def release(self, holder: object) -> bool:
        """Free a slot for whichever job waits. False if the holder had none."""
        released = self._slots.release(holder)
        if self._waiting:
            for group, queue in list(self._waiting.items()):
                job = next(iter(queue.values()))
                if self._slots.take(job.holder, *group):
                    self._withdraw(job.call, job.holder)
                    self._submit(job)
        return released

    def take_back(self, call: Call) -> None:
        """For a call that released its slot while its thread waited for an answer."""
        self._slots.take(call, *_group(call), force=True)

    def close(self) -> None:
        for _ in range(self._idle + self._slots.used):
            self._jobs.put(None)

    def _drop(self, call: Call) -> None:
        if job := self._withdraw(call, call):
            job.done.cancel()

    def _withdraw(self, call: Call, holder: object) -> _Job | None:
        queue = self._waiting.get(_group(call), {})
        job = queue.pop(holder, None)
        if job and not queue:
            del self._waiting[_group(call)]
        return job

    def _submit(self, job: _Job) -> None:
        if self._idle:
            self._idle -= 1
        else:
            try:
                threading.Thread(target=self._work, name="tiebeam-tool", daemon=True).start()
            except RuntimeError:  # The system's limit on threads or on memory.
                self._slots.release(job.holder)
                job.done.set_result((None, overloaded("The server cannot start another thread now.")))
                return
        if job.is_start:
            job.call.mark_started()
        if job.holder is not job.call:
            job.call.begin_side_work()
        self._jobs.put(job)

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                outcome: Outcome = (job.context.run(job.function), None)
            except BaseException as error:
                outcome = (None, error)
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._finish, job, outcome)
            del job, outcome

    def _finish(self, job: _Job, outcome: Outcome) -> None:
        if self._idle < self._slots.size:
            self._idle += 1
        else:
            self._jobs.put(None)
        self.release(job.holder)
        if job.holder is not job.call:
            job.call.end_side_work()
        if not job.done.done():
            job.done.set_result(outcome)
