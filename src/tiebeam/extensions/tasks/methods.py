"""The methods of the protocol's tasks extension, for clients that declare it."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from tiebeam.extension import Call, Json, Listening, Method, StateUnavailable, Worker, wire
from tiebeam.extensions.tasks.following import require_extension
from tiebeam.extensions.tasks.records import POLL_INTERVAL
from tiebeam.extensions.tasks.service import Tasks

MAX_WATCHED = 100
_WATCH_INTERVAL = 5.0


class _Params(Struct, rename="camel"):
    task_id: str | None = None
    input_responses: dict[str, Json] | None = None


class _Filter(Struct, rename="camel"):
    task_ids: list[str] | None = None


class _ListenParams(Struct):
    notifications: _Filter


def declare(tasks_of: Callable[[Worker], Tasks]) -> list[Method]:
    async def serve(worker: Worker, call: Call, params: _Params) -> Json:
        tasks, method = tasks_of(worker), call.request.method
        require_extension(call.request, method)
        if params.task_id is None:
            raise wire.invalid_params("params.taskId is required.")
        task = await tasks.find(call, params.task_id)
        if method == "tasks/get":
            return task.to_wire()
        if method == "tasks/update":
            await tasks.answer(task, params.input_responses or {})
        else:
            await tasks.cancel(task)
        return {}

    names = ("tasks/get", "tasks/update", "tasks/cancel")
    return [Method(name, _Params, serve, named_by="task_id", stateless_only=True) for name in names]


async def listen(tasks: Tasks, call: Call) -> Listening | None:
    request = call.request
    if (ids := request.params_as(_ListenParams).notifications.task_ids) is None:
        return None
    require_extension(request, "Listening to tasks")
    if len(ids) > MAX_WATCHED:
        raise wire.invalid_params(f"A stream may listen to at most {MAX_WATCHED} tasks.")
    visible = [id for id in dict.fromkeys(ids) if await tasks.visible(request.caller, id)]
    return Listening({"taskIds": visible}, partial(_report_all, tasks, call, visible))


async def _report_all(tasks: Tasks, call: Call, ids: list[str], tag: Json) -> None:
    async with asyncio.TaskGroup() as group:
        for id in ids:
            group.create_task(_report(tasks, call, id, tag))


async def _report(tasks: Tasks, call: Call, id: str, tag: Json) -> None:
    """Notify a stream of each change to a task, until it has ended."""
    sent: Json = {}
    with tasks.changes.watching(id) as changed:
        while sent.get("status", "working") in ("working", "input_required"):
            if sent or call.channel.congested:
                await changed(_WATCH_INTERVAL)
            try:
                if (task := await tasks.visible(call.request.caller, id)) is None:
                    return
            except StateUnavailable:
                await asyncio.sleep(POLL_INTERVAL)
                continue
            if (latest := task.to_wire()) != sent and not call.channel.congested:
                call.notify("notifications/tasks", {**tag, **(sent := latest)})
