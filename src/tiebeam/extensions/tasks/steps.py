"""What `task=` adds to a tool's steps."""

import asyncio
import os
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from tiebeam.extension import Arguments, Call, Entry, Handler, Json, Stage, Step, Tool, ToolError
from tiebeam.extensions.tasks import following
from tiebeam.extensions.tasks.records import Job, Live, Task
from tiebeam.extensions.tasks.run import Run
from tiebeam.extensions.tasks.service import Tasks
from tiebeam.extensions.tasks.values import from_stored, to_stored


def for_tool(tasks: Tasks, entry: Entry, tool: Tool) -> Mapping[Stage, Step]:
    return {
        "transform": lambda proceed: partial(_start_run, tasks, entry, proceed),
        "concurrency": lambda proceed: partial(_wait_for_room, proceed),
        "retry": lambda proceed: partial(_become_task, tasks, tool, proceed),
        "function": lambda proceed: partial(_begin_attempt, proceed),
    }


async def _start_run(tasks: Tasks, entry: Entry, proceed: Handler, call: Call, arguments: Arguments) -> Json:
    """Start a second call, which does the rest and outlives this one."""
    if isinstance(call, Run):  # It is being resumed.
        return await proceed(call, arguments)
    worker, request, caller = tasks.worker, call.request, call.request.caller
    if entry.component.options["task"] == "required":
        following.require_extension(request, entry.name)
    call.set_timeout(worker.settings.timeout)  # The tool's own timeout is the task's.
    job = Job(
        os.urandom(16).hex(), entry.name, str(arguments.json, "utf-8"), "null",
        caller.id, caller.scopes, to_jsonable_python(dict(caller.claims), fallback=str),
        request.revision.version, request.capabilities, entry.component.safe, None,
    )  # fmt: skip
    run, task = Run(worker, tasks.changes, job, entry, call), None
    run.begin(proceed)
    try:
        await run.decided.wait()
        if run.head:
            task = Task(job.id, run.head, Live(run.head.created))
        elif run.key_holder.durable_id:  # Its idempotency key belongs to an earlier task.
            task = await tasks.visible(caller, run.key_holder.durable_id)
        if task is None:
            return run.outcome_for_request()
        call.mark_started()
        if following.has_extension(request):
            return {"resultType": "task", **Task(task.id, task.head, task.live).to_wire()}
        seconds = worker.settings.task_wait
        return await following.follow(tasks, call, task, seconds, has_progress=run.head is not None)
    except BaseException:
        # The client never got the task's id, so only an idempotency key could lead it back there.
        if not run.head or not (run.protected or worker.calls.draining):
            run.cancel()
        raise
    finally:
        run.leave_request()


async def _wait_for_room(proceed: Handler, call: Call, arguments: Arguments) -> Json:
    """A task that was accepted once is not refused when it is resumed."""
    if isinstance(call, Run) and call.resumed:
        arguments = replace(arguments, key=call.job.key)
    while True:
        try:
            return await proceed(call, arguments)
        except ToolError as error:
            if call.started or not (call.resumed and error.retryable):
                raise
        await asyncio.sleep(1)


async def _become_task(tasks: Tasks, tool: Tool, proceed: Handler, run: Call, arguments: Arguments) -> Json:
    assert isinstance(run, Run)
    if run.resumed and tool.ask:
        arguments = replace(arguments, answers=from_stored(tool.answers_type, run.job.answers))
    elif not run.head:  # Middleware may call the rest of the chain again.
        run.job.key = arguments.key
        if tool.ask and tool.safe:
            run.job.answers = to_stored(tool.answers_type, arguments.answers, "The ask= function")
        await tasks.create(run)
    return await proceed(run, arguments)


async def _begin_attempt(proceed: Handler, run: Call, arguments: Arguments) -> Json:
    """Reset the counts of step names, so that a retry finds the steps of the attempt before it."""
    if isinstance(run, Run) and run.checkpoints:
        run.checkpoints.begin_attempt()
    return await proceed(run, arguments)
