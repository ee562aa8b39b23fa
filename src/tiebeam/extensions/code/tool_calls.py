"""A program's calls to tools, and the account of what they changed."""

import asyncio
import contextlib
from typing import Any

from tiebeam.extension import (
    Call,
    Entry,
    Json,
    ToolError,
    Worker,
    decode_exactly,
    may_hold_secrets,
    present,
    quoted,
    wire,
)
from tiebeam.extensions.code.values import to_json
from tiebeam.extensions.contents import json_in
from tiebeam.extensions.inner_calls import InnerCall, Sources, find_tool
from tiebeam.protocol.extensions import TASK_KEY

MAX_CALLS = 500
MAX_AT_ONCE = 16
"""Further calls wait for their turn."""
_LONGEST_ARGUMENTS = 200
_IN_DOUBT = ("cancelled", "OUTCOME_UNKNOWN", "INTERNAL_ERROR", "TIMEOUT")
_AFTER_THE_WRITE = ("INVALID_RESULT", "RESULT_TOO_LARGE")


class _Attempt:
    """One call that the program makes. For a task, it lasts until `get_task` gives the result."""

    outcome: str | None = None

    def __init__(self, call: InnerCall) -> None:
        self.call = call

    @property
    def may_have_written(self) -> bool:
        call = self.call
        # A task's function starts in a call of its own, before this one hears of it.
        is_starting_task = self.outcome is None and bool(call.entry.component.options.get("task"))
        return not call.entry.component.read_only and (
            call.started or is_starting_task or self.outcome == "ok"
        )

    def describe(self) -> Json:
        call, outcome = self.call, self.outcome
        if outcome == "ok" or outcome in _AFTER_THE_WRITE:
            outcome = "done"
        else:
            outcome = "unknown" if outcome is None or outcome in _IN_DOUBT else f"failed: {outcome}"
        arguments: Any = str(call.request.params.arguments, "utf-8")
        if may_hold_secrets(call.entry.component.inputs.bare_schema):
            arguments = None
        elif len(arguments) > _LONGEST_ARGUMENTS:
            arguments = f"{arguments[:_LONGEST_ARGUMENTS]}..."
        else:
            arguments = wire.decode(arguments)
        return present(tool=call.entry.name, arguments=arguments, outcome=outcome)


class ToolCalls:
    def __init__(self, worker: Worker, outer: Call) -> None:
        self._worker, self._outer = worker, outer
        self._sources = outer.attach(Sources, Sources())
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)
        self._count = 0
        self._attempts: list[_Attempt] = []
        self._running: dict[asyncio.Task[Any], _Attempt | None] = {}
        self._is_closed = False
        self.errors: dict[str, ToolError] = {}
        """The errors of failed calls, by the text of the RuntimeError that the program got."""
        self.notes: dict[str, Any] = {}
        """Each tool's latest note that its result was incomplete. A program may well overlook one."""

    def writes(self) -> list[Json]:
        return [attempt.describe() for attempt in self._attempts if attempt.may_have_written]

    async def call(self, name: Any, arguments: Any, *, whole: bool = False) -> Any:
        """A failure is raised with the error's JSON as its text, for the program to catch."""
        if self._is_closed:
            raise asyncio.CancelledError
        if not (isinstance(name, str) and isinstance(arguments, dict)):
            raise TypeError("call_tool takes a tool's name and a dict of its arguments.")
        work = self._worker.calls.loop.create_task(self._call(name, arguments, whole))
        self._running[work] = None
        work.add_done_callback(self._forget)
        try:
            return await asyncio.shield(work)  # Only `close` decides which calls are cut off.
        except ToolError as error:
            text = to_json({"tool": name[:128], **error.to_wire()}).decode()
            self.errors[text] = error
            raise RuntimeError(text) from None

    def _forget(self, work: asyncio.Task[Any]) -> None:
        del self._running[work]
        if not work.cancelled():
            work.exception()  # Or asyncio would log it, if the program has already ended.

    async def wait_for_all(self) -> None:
        await asyncio.sleep(0)  # The sandbox starts a call that is not awaited in a task of its own.
        while self._running:
            await asyncio.wait(self._running)

    def close(self, *, sparing_writes: bool = False) -> None:
        """Stop the calls. The sandbox would let them run on."""
        self._is_closed = True
        for work, attempt in self._running.items():
            if not (sparing_writes and attempt and attempt.may_have_written and attempt.call.started):
                if attempt:
                    attempt.call.cancel()
                work.cancel()

    async def _call(self, name: str, arguments: Json, whole: bool) -> Any:
        self._count += 1
        if self._count > MAX_CALLS:
            hint = "Ask for more in each call, or split the work among several programs."
            raise ToolError(f"A program may make at most {MAX_CALLS} calls.", code="PROGRAM_LIMIT", hint=hint)
        entry = find_tool(self._worker, name, self._outer.request.caller)
        try:
            data = to_json(arguments)
        except ValueError as error:
            raise ToolError(f"The arguments are not JSON: {error}", code="INVALID_ARGUMENTS") from None
        if len(data) > (limit := self._worker.settings.max_message_size):
            message = f"The arguments are over {limit} bytes, the server's max_message_size."
            raise ToolError(message, code="INVALID_ARGUMENTS")
        async with self._turns:
            attempt = _Attempt(self._inner(entry, data))
            self._running[asyncio.current_task()] = attempt  # type: ignore[index]
            if not entry.component.read_only:
                self._attempts.append(attempt)
            self._sources.add(entry.name)
            try:
                value = self._value(entry, await self._to_the_end(attempt), whole)
            except ToolError as error:
                attempt.outcome = str(error.code)
                raise
            attempt.outcome = "ok"
            return value

    def _inner(self, entry: Entry, arguments: bytes) -> InnerCall:
        return InnerCall(self._worker, self._outer, entry, arguments, for_program=True)

    async def _to_the_end(self, attempt: _Attempt) -> Json:
        result = await attempt.call.run()
        is_task = bool(attempt.call.entry.component.options.get("task"))
        while is_task and (id := result.get("taskId") or result.get("_meta", {}).get(TASK_KEY)):
            try:
                result = await self._about_task("get_task", id).run()
            except asyncio.CancelledError:
                self._worker.background.spawn(_quietly(self._about_task("cancel_task", id)))
                raise
            except ToolError as error:
                if not error.retryable:
                    raise
                # The task runs on and must not be started again, so only the poll is repeated.
                await asyncio.sleep(error.retry_after or 1)
        return result

    def _about_task(self, tool: str, id: str) -> InnerCall:
        return self._inner(self._worker.catalog.registry.entries["tools"][tool], wire.encode({"taskId": id}))

    def _value(self, entry: Entry, result: Json, whole: bool) -> Any:
        """The structured content, out of its `result` wrapper; or else the text, parsed if it is JSON."""
        structured = None if result.get("isError") else result.get("structuredContent")
        value = None if structured is None else decode_exactly(wire.encode(structured))
        if value is None:
            value = _from_blocks(decode_exactly(wire.encode(result.get("content") or [])))
        if result.get("isError"):
            raise _as_error(value)
        if not isinstance(value, dict) or whole:
            return value
        if value.get("truncated") is True:
            self.notes[entry.name] = value.get("note") or "Its result was truncated."
        elif note := value.get("_more") or value.get("_http"):
            self.notes[entry.name] = note
        is_wrapped = structured is not None and value.keys() - {"_http", "_replay", "_more"} == {"result"}
        return value["result"] if is_wrapped else value


async def _quietly(call: InnerCall) -> None:
    with contextlib.suppress(ToolError):  # The inner call has logged its own failure.
        await call.run()


def _from_blocks(blocks: list[Json]) -> Any:
    if not all(block.get("type") == "text" for block in blocks):
        return blocks
    text = "\n".join(block["text"] for block in blocks)
    if (parsed := json_in(text)) is not None:
        return parsed
    return text if blocks else None


def _as_error(said: Any) -> ToolError:
    """From a result with `isError`, which may be another server's."""
    match said:
        case {"code": str(code), "message": str(message)}:
            hint = said.get("hint") if isinstance(said.get("hint"), str) else None
            retryable = said.get("retryable") is True
            return ToolError(message, code=code, retryable=retryable, hint=hint, details=said.get("details"))
    return ToolError(said if isinstance(said, str) else quoted(said))
