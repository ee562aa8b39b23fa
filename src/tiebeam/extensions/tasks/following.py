"""A task for a client without the tasks extension: it waits a while for the result, or else gets a handle."""

import asyncio
import contextlib
import math
from time import monotonic

from tiebeam.extension import (
    Call,
    Json,
    MissingCapability,
    Request,
    StateUnavailable,
    Tool,
    ToolError,
    error_result,
    present,
)
from tiebeam.extensions.tasks.records import POLL_INTERVAL, Task
from tiebeam.extensions.tasks.service import Tasks
from tiebeam.protocol.extensions import TASK_KEY, TASKS

HANDLE_FIELD = "_task"
_PATIENCE_WHILE_DRAINING = 2.0
_PATIENCE_AFTER_ANSWER = 10.0
_HANDLE_SCHEMA = {
    "type": "object",
    "description": "Sent instead of the result while the task is still running.",
    "properties": {
        HANDLE_FIELD: {
            "type": "object",
            "properties": {
                name: {"type": "string"} for name in ("taskId", "status", "statusMessage", "next")
            },
            "required": ["taskId", "status", "next"],
        }
    },
    "required": [HANDLE_FIELD],
}


def or_handle(schema: Json) -> Json:
    """An output schema that admits a handle too. References start from the root, so their targets stay there."""
    own = dict(schema)
    shared = {"$defs": own.pop("$defs")} if "$defs" in own else {}
    return {"type": "object", "anyOf": [own, _HANDLE_SCHEMA], **shared}


def has_extension(request: Request) -> bool:
    return request.revision.stateless and request.declares(TASKS)


def require_extension(request: Request, subject: str) -> None:
    if not has_extension(request):
        message = f"{subject} needs a client that declares the {TASKS} extension, on 2026-07-28 or later."
        raise MissingCapability(message, {"extensions": {TASKS: {}}})


async def follow(tasks: Tasks, call: Call, task: Task, seconds: float, *, has_progress: bool = False) -> Json:
    """The task's result if it comes in time, with its progress and questions meanwhile; otherwise a handle."""
    worker, asking = tasks.worker, set[asyncio.Task[None]]()
    ends, asked = monotonic() + seconds, set[str]()
    call.set_deadline(math.inf)

    async def relay(key: str, question: Json) -> None:
        nonlocal ends
        try:
            answer = await worker.asking.of(call).ask(question["method"], question["params"], key)
        except ToolError as error:
            if error.code != "QUESTION_REFUSED":
                return  # The question stays open, for a later request that can ask it.
            answer = {}  # The task reads an empty answer as a refusal.
        ends = max(ends, monotonic() + min(seconds, _PATIENCE_AFTER_ANSWER))
        while not call.settled:
            with contextlib.suppress(StateUnavailable):
                await tasks.answer(task, {key: answer})
                return
            await asyncio.sleep(POLL_INTERVAL)

    try:
        with tasks.changes.watching(task.id) as changed:
            while True:
                # The task exists, so an outage must not tell the client to call again.
                with contextlib.suppress(StateUnavailable):
                    task = await tasks.find(call, task.id)
                if task.ending:
                    return task.ending.outcome()
                if not has_progress and (progress := task.live.progress):
                    call.progress.report(progress["progress"], *map(progress.get, ("total", "message")))
                for key in task.questions.keys() - asked:
                    asked.add(key)
                    asking.add(worker.background.spawn(relay(key, task.questions[key])))
                if worker.calls.draining:
                    ends = min(ends, monotonic() + _PATIENCE_WHILE_DRAINING)
                if monotonic() >= ends and not (task.questions and not all(each.done() for each in asking)):
                    return _handle(call, task)
                await changed(min(POLL_INTERVAL, left) if (left := ends - monotonic()) > 0 else POLL_INTERVAL)
    finally:
        for each in asking:
            each.cancel()


def _handle(call: Call, task: Task) -> Json:
    state = (
        "is waiting for an answer that this request cannot ask for" if task.questions else "is still running"
    )
    advice = (
        f'Call get_task with taskId "{task.id}" to wait for its result, or cancel_task to stop it. '
        "Do not start it again."
    )
    text = f"The task {state}{f': {task.message}' if task.message else ''}."
    handle = present(taskId=task.id, status=task.status, statusMessage=task.message, next=advice)
    meta, tool = {"_meta": {TASK_KEY: task.id}}, call.entry and call.entry.component
    if isinstance(tool, Tool) and not tool.results.accepts({HANDLE_FIELD: handle}):
        # The author's own outputSchema does not admit a handle, and only an error is exempt from it.
        return error_result(ToolError(text, code="TASK_RUNNING", hint=advice, details=handle)) | meta
    content = [{"type": "text", "text": f"{text} {advice}"}]
    return {"content": content, "structuredContent": {HANDLE_FIELD: handle}, **meta}
