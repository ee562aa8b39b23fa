"""Following a tool call to its result, in whichever of three ways the server makes a task of it."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from tiebeam.client.connection import Fields, field
from tiebeam.client.errors import ConnectionFailed, ProtocolError, malformed
from tiebeam.client.session import CAPABILITIES, NO_OPTIONS, RequestOptions, Session
from tiebeam.protocol import wire
from tiebeam.protocol.extensions import TASK_KEY, TASKS
from tiebeam.protocol.wire import Json

CANCEL_WAIT = 2
SHORTEST_POLL, LONGEST_POLL = 0.05, 30
HANDLE_PAUSE = 0.05
_TASK = Raw(b'"task"')
_HANDLE_MARK = wire.encode(TASK_KEY)


def requires_task(tool: Json | None) -> bool:
    """Whether its listing demands a task, in the form of revision 2025-11-25."""
    execution = tool and tool.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


async def call_tool(
    session: Session, name: str, arguments: Any, options: RequestOptions = NO_OPTIONS
) -> Fields:
    """Cancelling this cancels the call, or its task."""
    params = {"name": name, "arguments": arguments}
    if not session.revision.stateless and requires_task(session.tools.get(name)):
        return await _call_as_task(session, params, options)
    try:
        result = await session.request("tools/call", params, options)
    except ProtocolError as error:
        # Both refusals come before the tool runs. We declare tasks only on demand, since they need polling.
        if _demands_tasks(error):
            options = _declaring_tasks(session, options)
        elif error.code == wire.HEADER_MISMATCH and session.revision.stateless:
            await session.list_entries("tools")
        else:
            raise
        result = await session.request("tools/call", params, options)
    task = None
    if result.get("resultType") == _TASK:
        task = field(result, "taskId", str)
        if not session.has_get_task:
            options = replace(_declaring_tasks(session, options), wants_progress=False)
            polling = _poll_task(session, {"taskId": task}, result, options)
            return await _follow(session, polling, "tasks/cancel", {"taskId": task}, options.meta)
    elif "_meta" in result and (name != "get_task" or session.has_get_task):
        task = _handle_of(result)
    if not task:
        return result
    cancel = {"name": "cancel_task", "arguments": {"taskId": task}}
    return await _follow(session, _poll_handle(session, task, options), "tools/call", cancel, options.meta)


async def _follow(
    session: Session, waiting: Coroutine[Any, Any, Fields], cancel: str, params: Json, meta: Json | None
) -> Fields:
    """Wait for a task. If the wait is given up, send the request `cancel` with these params."""
    try:
        return await waiting
    except ConnectionFailed as failure:
        raise failure.copy(was_sent=True) from None  # Whatever became of this request, the task has started.
    except ProtocolError:
        raise
    except BaseException:
        with contextlib.suppress(ProtocolError, ConnectionFailed, TimeoutError):
            async with asyncio.timeout(CANCEL_WAIT):
                await session.request_once(cancel, params, RequestOptions(meta=meta))
        raise


async def _ask_about_task(session: Session, method: str, params: Json, options: RequestOptions) -> Fields:
    """A refusal here says nothing of the call itself, which may still be running."""
    try:
        return await session.request(method, params, options)
    except ProtocolError as error:
        raise ConnectionFailed("refused", f"It lost track of the task, with error {error.code}.") from None


# The extension, from 2026-07-28 on


def _demands_tasks(error: ProtocolError) -> bool:
    required = error.data.get("requiredCapabilities")
    extensions = required.get("extensions") if isinstance(required, dict) else None
    return error.code == wire.MISSING_CAPABILITY and isinstance(extensions, dict) and TASKS in extensions


def _declaring_tasks(session: Session, options: RequestOptions) -> RequestOptions:
    meta = options.meta or {}
    declared = wire.decode(wire.encode(meta.get(CAPABILITIES, session.capabilities)))  # It may be raw.
    declared["extensions"] = {**declared.get("extensions", {}), TASKS: {}}
    return replace(options, meta={**meta, CAPABILITIES: declared})


async def _poll_task(session: Session, about: Json, task: Fields, options: RequestOptions) -> Fields:
    listener, answered, last_message, steps = options.listener, set[str](), None, 0
    while True:
        interval = field(task, "pollIntervalMs", float)
        # A new task does not hold its result even if it has ended, so the first look comes at once.
        task = await _ask_about_task(session, "tasks/get", dict(about), options)
        status = field(task, "status")
        if status == "completed":
            return dict(field(task, "result", Fields) or {})
        if status == "failed":
            raise ProtocolError(field(task, "error") or field(task, "statusMessage"))
        if status == "cancelled":
            raise ConnectionFailed("cancelled", "The task was cancelled there.")
        if status not in ("working", "input_required"):
            raise malformed("a task has an unknown status")
        if listener and (message := field(task, "statusMessage", str)) not in (None, last_message):
            last_message, steps = message, steps + 1
            listener.notified("notifications/progress", {"progress": steps, "message": message})
        questions = field(task, "inputRequests", dict[str, Json]) or {}
        if fresh := {key: question for key, question in questions.items() if key not in answered}:
            answered |= fresh.keys()
            answers = {**about, "inputResponses": await session.answer(fresh, listener)}
            await _ask_about_task(session, "tasks/update", answers, options)
        else:
            await asyncio.sleep(min(max((interval or 1000) / 1000, SHORTEST_POLL), LONGEST_POLL))


# Revision 2025-11-25


async def _call_as_task(session: Session, params: Json, options: RequestOptions) -> Fields:
    # The progress token has to outlast the request that starts the task.
    listeners, keys = session.connection.listeners, [token := session.connection.new_id()]
    listeners[token] = listener = options.listener or session.connection.listener
    try:
        meta = {**(options.meta or {}), "progressToken": token} if options.wants_progress else options.meta
        result = await session.request("tools/call", {**params, "task": {}}, RequestOptions(listener, meta))
        if not isinstance(id := (field(result, "task", Json) or {}).get("taskId"), str):
            return result
        listeners[id] = listener
        keys.append(id)  # type: ignore[arg-type]
        waiting = session.request("tasks/result", {"taskId": id}, RequestOptions(listener))
        return await _follow(session, waiting, "tasks/cancel", {"taskId": id}, None)
    finally:
        for key in keys:
            listeners.pop(key, None)


# A Tiebeam server's handle, for clients that know no tasks


def _handle_of(result: Fields) -> Any:
    if _HANDLE_MARK not in bytes(result.get("_meta", b"")):
        return None
    return field(result, "_meta", Json).get(TASK_KEY)


async def _poll_handle(session: Session, task: str, options: RequestOptions) -> Fields:
    while True:
        params = {"name": "get_task", "arguments": {"taskId": task}}
        result = await _ask_about_task(session, "tools/call", params, options)
        if not _handle_of(result):
            return result
        await asyncio.sleep(HANDLE_PAUSE)
