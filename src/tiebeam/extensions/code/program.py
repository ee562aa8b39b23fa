"""One run of a program, in a process of pydantic-monty's sandbox."""

import asyncio
import contextlib
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

import pydantic_monty as monty
from msgspec import Raw

from tiebeam.extension import (
    Abandonment,
    Call,
    Entry,
    Json,
    ToolError,
    Worker,
    did_you_mean,
    encode_exactly,
    present,
    wire,
)
from tiebeam.extensions.code import source
from tiebeam.extensions.code.tool_calls import MAX_CALLS, ToolCalls
from tiebeam.extensions.code.values import to_json
from tiebeam.extensions.inner_calls import is_for_model

MAX_SECONDS = 10
"""Seconds of computing. Waiting for tools counts only against the call's timeout."""
MAX_MEMORY = 256 * 1024 * 1024
MAX_PRINTED = 100_000
"""Characters."""
_PRINTED_IN_ERRORS = 2000
_LONGEST_REASON = 1500
_MOST_FRAMES = 3

Function = Callable[..., Awaitable[Any]]


class Program:
    def __init__(self, worker: Worker, call: Call, code: str) -> None:
        self._worker, self._call, self._code = worker, call, source.unfenced(code)
        self._calls = ToolCalls(worker, call)
        self._printed: list[str] = []
        self._printed_size = 0

    async def run(self, pool: monty.AsyncMonty) -> Raw:
        calls = self._calls
        self._call.attach(Abandonment, Abandonment(self._abandoned))
        self._call.on_stop(calls.close)
        with contextlib.closing(calls):
            try:
                value = await self._evaluate(pool)
                await calls.wait_for_all()
                return await asyncio.to_thread(self._result, value)
            except (monty.MontyError, ToolError) as problem:
                calls.close(sparing_writes=True)  # So that the model hears how they ended.
                await calls.wait_for_all()
                error = problem if isinstance(problem, ToolError) else self._explain(problem)
                raise self._with_writes(error) from None
            except Exception as crash:
                raise self._with_writes(self._call.report_crash(crash)) from None

    async def _evaluate(self, pool: monty.AsyncMonty) -> Any:
        functions = self._functions()
        limits = monty.ResourceLimits(
            max_feed_duration_secs=MAX_SECONDS, max_memory=MAX_MEMORY, max_suspensions=10 * MAX_CALLS
        )
        # By default the sandbox would cut a longer sleep short silently.
        async with pool.checkout(limits=limits, os_policy={"sleep_system_max": math.inf}) as session:
            if not source.is_synchronous(self._code):
                return await session.feed_run(
                    self._code, external_lookup=functions, print_callback=self._print
                )
            state = await session.feed_start(
                self._code, external_lookup=functions, print_callback=self._print
            )
            return await _run_synchronously(state, functions | {"system.sleep": asyncio.sleep})

    # What it may call

    def _functions(self) -> dict[str, Function]:
        """A function for each tool that the program mentions. Only those, since there may be thousands of tools."""
        calls, mentioned = self._calls, source.names_in(self._code)

        async def call_tool(*given: Any, whole: bool = False, **named: Any) -> Any:
            name, *rest = given or [named.pop("name", None)]
            arguments = rest[0] if rest else named.get("arguments", named)
            return await calls.call(name, arguments or {}, whole=whole)

        def function_for(tool: str, name: str) -> Function:
            async def function(*given: Any, **named: Any) -> Any:
                if len(given) > 1 or not isinstance(arguments := given[0] if given else {}, dict):
                    raise TypeError(f"{name} takes its arguments by name, as in {name}(id=7).")
                return await calls.call(tool, arguments | named)

            function.__name__ = name
            return function

        tools = self._worker.catalog.registry.entries["tools"]
        meant: dict[str, list[str]] = {}
        for tool, entry in list(tools.items()):
            if (name := source.function_name(tool)) in mentioned and self._is_usable(entry):
                meant.setdefault(name, []).append(tool)
        functions = {
            name: function_for(name if name in candidates else candidates[0], name)
            for name, candidates in meant.items()
            if name in candidates or len(candidates) == 1
        }
        return functions | {"call_tool": call_tool, "call_read_tool": call_tool}

    def _is_usable(self, entry: Entry) -> bool:
        return self._worker.catalog.may_use(entry, self._call.request.caller) and is_for_model(
            self._worker, entry
        )

    # What it gives back

    def _print(self, stream: str, text: str) -> None:
        if (room := MAX_PRINTED - self._printed_size) > 0:
            self._printed.append(text[:room])
        self._printed_size += len(text)

    def _output(self) -> str:
        left_out = self._printed_size - MAX_PRINTED
        return "".join(self._printed) + (
            f"\n[{left_out} more characters were dropped.]" if left_out > 0 else ""
        )

    def _result(self, value: Any) -> Raw:
        try:
            result: Json = {"result": Raw(to_json(value))}
        except ValueError as error:
            raise ToolError(f"The program's value cannot be sent: {error}", code="PROGRAM_FAILED") from None
        # The program may have caught a write's failure, or never have waited for it.
        failed = [write for write in self._calls.writes() if write["outcome"] != "done"]
        result |= present(
            printed=self._output() or None, writes=failed or None, notes=self._calls.notes or None
        )
        data = encode_exactly(result)
        # The value is sent twice, as structured content and as escaped text.
        if len(data) > (limit := self._worker.settings.max_result_size) // 3:
            raise ToolError(
                f"The program's value is too large for max_result_size ({limit}).", code="RESULT_TOO_LARGE"
            )
        return Raw(data)

    def _explain(self, problem: monty.MontyError) -> ToolError:
        if isinstance(problem, monty.MontyCrashedError):
            return ToolError("The program ran out of time or memory, and was ended.", code="PROGRAM_LIMIT")
        cause, where = problem.exception(), _where(problem)
        if inner := self._calls.errors.get(str(cause)):
            message = f"{wire.decode(str(cause))['tool']} failed: {inner.message[:_LONGEST_REASON]}{where}"
            kept = ("retryable", "retry_after", "hint", "reference")
            return ToolError(message, code=inner.code, **{name: getattr(inner, name) for name in kept})
        text = f"{type(cause).__name__}: {str(cause)[:_LONGEST_REASON]}{where}"
        if isinstance(cause, TimeoutError | MemoryError) or "suspension" in str(cause):
            hint = f"A program may compute for {MAX_SECONDS} s, in {MAX_MEMORY >> 20} MiB, with {MAX_CALLS} calls."
            return ToolError(text, code="PROGRAM_LIMIT", hint=hint)
        return ToolError(text, code="PROGRAM_FAILED", hint=self._hint(cause))

    def _hint(self, cause: BaseException) -> str | None:
        if isinstance(cause, NameError) and (name := re.search(r"'(\w+)'", str(cause))):
            tools = self._worker.catalog.visible("tools", self._call.request.caller)
            known = (source.function_name(entry.name) for entry in tools if is_for_model(self._worker, entry))
            return did_you_mean(name[1], known).strip() or None
        if isinstance(cause, ImportError | PermissionError):
            return "The sandbox has no files, network or packages, and only part of the standard library."
        if "cannot suspend" in str(cause):
            return "Call tools in a loop or a comprehension, and not from within map, filter or a sort's key."
        return "Put `await` before each call to a tool." if "'coroutine'" in str(cause) else None

    def _with_writes(self, error: ToolError) -> ToolError:
        writes, printed = self._calls.writes(), self._output()[-_PRINTED_IN_ERRORS:]
        error.details = present(writes=writes, printed=printed or None)
        if writes:
            error.retryable, error.retry_after = False, None
            done = sum(write["outcome"] == "done" for write in writes)
            advice = f"Of the {len(writes)} writes in details.writes, {done} were done. Do not repeat those."
            error.hint = f"{advice} {error.hint or ''}".strip()
            if any(write["outcome"] == "unknown" for write in writes):
                error.code = "OUTCOME_UNKNOWN"
                error.hint += " Check whether those marked unknown took effect."
        return error

    def _abandoned(self, code: str, message: str) -> ToolError:
        """The error for a program that is cut off by its deadline, a shutdown or an unanswered question."""
        return self._with_writes(ToolError(message, code=code, retryable=True))


async def _run_synchronously(state: monty.AsyncSnapshot, functions: dict[str, Function]) -> Any:
    """The program stands still at each call, until its result is there."""
    while not isinstance(state, monty.MontyComplete):
        if isinstance(state, monty.AsyncFunctionSnapshot) and state.function_name in functions:
            try:
                value = await functions[state.function_name](*state.args, **state.kwargs)
            except (RuntimeError, TypeError) as error:
                state = await state.resume({"exception": error})
            else:
                state = await state.resume({"return_value": value})
        else:
            state = await state.resume_auto()
    return state.output


def _where(problem: monty.MontyError) -> str:
    frames = (
        problem.traceback() if isinstance(problem, monty.MontyRuntimeError | monty.MontySyntaxError) else []
    )
    return "".join(
        f"\nLine {frame.line}: {(frame.source_line or '').strip()[:200]}"
        for frame in frames[::-1][:_MOST_FRAMES]
    )
