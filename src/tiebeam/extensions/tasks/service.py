"""The tasks of one worker: creating them, storing how they end, and taking over those of a dead worker."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any

from tiebeam.extension import (
    HEARTBEAT,
    LONGEST_TIME,
    TIMEOUT,
    Call,
    Caller,
    Component,
    DefinitionError,
    Json,
    Shares,
    StateUnavailable,
    ToolError,
    Worker,
    digest,
    error_result,
    outcome_unknown,
    overloaded,
    quoted,
    reference_for,
    wire,
)
from tiebeam.extensions.tasks.changes import Changes
from tiebeam.extensions.tasks.orphans import Orphans
from tiebeam.extensions.tasks.records import Ending, Head, Job, Live, Task, address, encode_ending, now
from tiebeam.extensions.tasks.run import Run

if TYPE_CHECKING:
    from tiebeam.extensions.tasks.engine import Engine, Journal

MAX_RESUMES = 10
"""Resumes without a new step in between. A task that kills its worker must not go on killing them for ever."""
_RETRY_AFTER = 0.5
_LATE_START = 3600


class Tasks:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.changes = Changes(worker)
        self._cluster = worker.cluster
        self._orphans = Orphans(worker)
        self._engine: Engine | None = None
        self._runs: dict[str, Run] = {}
        self._shares = Shares(worker.settings.max_tasks)
        self._opening: dict[str, asyncio.Future[Journal]] = {}
        self._supervisors: set[asyncio.Task[Any]] = set()
        self._is_closed = False
        self._upkeep: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._upkeep = self._upkeep or self.worker.background.spawn(self._keep_up())

    # What clients ask

    async def visible(self, caller: Caller, id: str) -> Task | None:
        task = await Task.read(self._cluster.store, id)
        if not (task and task.head.caller == caller.id and caller.may(task.head.scopes)):
            return None
        if id not in self._runs:
            self._orphans.ask_for(task)
        return task

    async def find(self, call: Call, id: str) -> Task:
        """Another caller's task gets the same error as one that does not exist."""
        if task := await self.visible(call.request.caller, id):
            return task
        message = f"There is no task {quoted(id)}. It may have expired."
        if call.entry:
            raise ToolError(
                message, code="TASK_NOT_FOUND", hint="If it was a write, check whether it took effect."
            )
        raise wire.invalid_params(message, "TASK_NOT_FOUND")

    async def answer(self, task: Task, answers: dict[str, Json]) -> None:
        for key in (answers.keys() & task.live.asked) - task.answers.keys() if task.ending is None else ():
            await self.tell(task, f"answer:{digest(key)}", wire.encode([key, answers[key]]))

    async def tell(self, task: Task, part: str, value: bytes) -> bytes | None:
        earlier = await task.add(self._cluster.store, part, value)
        self.changes.wake(task.id, everywhere=True)
        return earlier

    async def cancel(self, task: Task) -> None:
        await task.cancel(self._cluster.store)
        self.changes.wake(task.id)

    # A task's life

    async def _launched(self) -> Engine | None:
        """None where state is in memory, and so nothing could be resumed."""
        if self._cluster.store.location.endswith("/:memory:"):
            return None
        await self._cluster.announce()
        if self._engine is None:
            module = await asyncio.to_thread(importlib.import_module, "tiebeam.extensions.tasks.engine")
            self._engine = self._engine or module.Engine(self.worker, self._take)
        await self._engine.launched()
        return self._engine

    async def create(self, run: Run) -> None:
        """Returns once the task would survive a crash. If this fails, its function never starts."""
        id, settings, journal = run.job.id, self.worker.settings, None
        if not self._shares.take(run, run.job.caller):
            raise overloaded("The server is running as many of your tasks as max_tasks allows.")
        self._runs[id] = run
        try:
            engine = await self._launched()
            lifetime = min(run.timeout + settings.task_lifetime, LONGEST_TIME)
            head = Head(
                run.job.caller, run.entry.component.scopes, now(), lifetime, bool(run.job.key), run.job.tool,
                on_request=not self._cluster.shared,
            )  # fmt: skip
            if engine:
                opening = self._opening[id] = self.worker.calls.loop.create_future()
                await engine.start(id, wire.encode(run.job.stored()).decode())
                await asyncio.wait([opening], timeout=TIMEOUT)
                if not opening.done():
                    raise StateUnavailable
                journal = opening.result()
            # The head comes last: after a crash, only a task's workflow can bring it to an end.
            task = Task(id, head, Live(head.created))
            if await task.add(self._cluster.store, "head", wire.encode(head)) is not None:
                raise StateUnavailable("The server stalled, and gave the task up before it began.")
            if run.stopped:  # A keyed write is not interrupted on its way here.
                raise asyncio.CancelledError
        except BaseException:
            del self._runs[id]
            self._shares.release(run)
            if id in self._opening:
                self._call_off(id)
            raise
        self._opening.pop(id, None)
        run.become(task, journal)
        self._spawn(self._supervise(run, task))

    def _call_off(self, id: str) -> None:
        """Undo a failed `create`. DBOS may have started the workflow, or may start it later."""
        if self._opening[id].cancel():
            self.worker.calls.loop.call_later(_LATE_START, self._opening.pop, id, None)
        else:
            self._opening.pop(id).result().close(finished=True)
        self.worker.background.spawn(self._cluster.store.delete(address(id, "head")))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._supervisors.add(supervisor := self.worker.background.spawn(work))
        supervisor.add_done_callback(self._supervisors.discard)

    async def _supervise(self, run: Run, task: Task) -> None:
        try:
            await run.obey()
            if not run.is_released:
                await self._insist(lambda: self._end(run, task))
                seconds = round(monotonic() - run.request.arrived, 3)
                self._log("A task ended.", run.job, outcome=run.outcome, seconds=seconds)
            if run.journal:
                run.journal.close(finished=not run.is_released)
        finally:
            self._shares.release(run)
            if self._runs.get(task.id) is run:
                del self._runs[task.id]

    async def _end(self, run: Run, task: Task) -> None:
        ending = run.ending or b""
        if (earlier := await self.tell(task, "ending", ending)) is None or run.job.safe:
            return
        # Unless it was cancelled, another worker took this one for dead and stored OUTCOME_UNKNOWN.
        if all(wire.decode(each, type=Ending).status != "cancelled" for each in (earlier, ending)):
            await self._cluster.store.swap(address(task.id, "ending"), earlier, ending, task.head.lifetime)
            self.changes.wake(task.id, everywhere=True)

    def _log(self, message: str, job: Job, **fields: Any) -> None:
        # Without auth, the whole id is all that it takes to read the result.
        self.worker.log.event("info", message, tool=job.tool, task=job.id[:8], **fields)

    async def _insist(self, work: Callable[[], Awaitable[Any]]) -> Any:
        while True:
            with contextlib.suppress(StateUnavailable):
                return await work()
            await asyncio.sleep(_RETRY_AFTER)

    # After a crash

    def _take(self, stored: str, journal: Journal) -> None:
        """DBOS has given this worker a job: one that it is creating, or one whose worker was presumed dead."""
        job = wire.decode(stored, type=Job)
        opening, run = self._opening.get(job.id), self._runs.get(job.id)
        if opening and opening.cancelled():
            del self._opening[job.id]
            journal.close(finished=True)
        elif opening and not opening.done():
            opening.set_result(journal)
        elif run and run.journal and not run.is_released:  # This worker was presumed dead, but runs on.
            run.journal.close(finished=False)
            run.hold(journal)
        else:
            self._spawn(self._resume(job, journal))

    async def _resume(self, job: Job, journal: Journal) -> None:
        worker, store = self.worker, self._cluster.store
        resumes = address(job.id, f"resumes:{len(journal.steps)}")
        attempt, _ = await self._insist(lambda: store.count(resumes, worker.settings.task_lifetime))
        # Its creator may only have stalled. An empty head tells it that nobody keeps this job any more.
        await self._insist(lambda: store.claim(address(job.id, "head"), b"", _LATE_START))
        task: Task | None = await self._insist(lambda: Task.read(store, job.id))
        if task is None or task.ending or self._is_closed:
            journal.close(finished=task is None or task.ending is not None)
            return
        entry, reason = (
            worker.catalog.registry.entries["tools"].get(job.tool),
            "The task's server stopped midway",
        )
        ending = None
        if not job.safe:
            unknown = outcome_unknown(f"{reason}. It will not run again.", reference=reference_for(job.id))
            ending = _ending_with(unknown)
        elif task.is_cancelling:
            ending = encode_ending("cancelled")
        elif attempt > MAX_RESUMES:
            ending = _ending_with(ToolError(f"{reason} {attempt} times.", code="UNAVAILABLE"))
        elif entry is None or not _can_resume(entry.component, job):
            message = f"{reason}, and {job.tool} has been changed or removed since."
            ending = _ending_with(ToolError(message, code="UNAVAILABLE"))
        else:
            self._log("Resuming a task.", job, steps=len(journal.steps))
            run = self._runs[job.id] = Run(worker, self.changes, job, entry)
            self._shares.take(run, job.caller, force=True)
            run.become(task, journal)
            run.begin(worker.chain(entry))
            await self._supervise(run, task)
        if ending:
            await self._insist(functools.partial(self.tell, task, "ending", ending))
            self._log("A task could not be resumed.", job, reference=reference_for(job.id))
            journal.close(finished=True)

    async def _keep_up(self) -> None:
        while not self.worker.calls.draining:
            await asyncio.sleep(HEARTBEAT)
            try:
                if (engine := await self._launched()) is None:
                    return
                if (room := self.worker.settings.max_tasks - len(self._runs)) > 0:
                    await self._orphans.look(engine, room)
                else:
                    await engine.clean_up()
            except StateUnavailable:
                pass
            except DefinitionError as error:
                self.worker.log.event("error", str(error))
                return

    async def close(self) -> None:
        self._is_closed = True
        for run in list(self._runs.values()):  # It may have been resumed just now.
            run.abandon("UNAVAILABLE", "The server shut down before the task finished.")
        if self._upkeep:
            self._upkeep.cancel()
        if self._supervisors:
            await asyncio.wait(self._supervisors, timeout=TIMEOUT)
        if self._engine:
            await self._engine.stop()


def _can_resume(tool: Component, job: Job) -> bool:
    is_task = bool(tool.options.get("task"))
    return tool.enabled and tool.safe and is_task and Caller(job.caller, job.scopes).may(tool.scopes)


def _ending_with(error: ToolError) -> bytes:
    return encode_ending("completed", result=error_result(error))
