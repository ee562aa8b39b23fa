"""Calls that a tool makes on its caller's behalf.

An inner call passes every step and is logged like a request of its own. It speaks through the outer call:
its questions and messages go to that one's client, and its reply is caught for the tool that made it.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import weakref
from time import monotonic
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from tiebeam.extension import (
    Arguments,
    Call,
    Caller,
    Delivery,
    Entry,
    Json,
    Questions,
    Request,
    ToolError,
    Worker,
    present,
    quoted,
    wire,
)
from tiebeam.extensions.apps import visibility

DELEGATING = ("call_tool", "call_read_tool", "run_code")
"""The tools that make inner calls."""


class InnerClient(wire.ClientInfo):
    """The client of a call whose result a program reads. No budget applies to it."""


class Sources(set[str]):
    """Attached to an outer call: the names of the tools that it has called."""


class _WithMeta(Struct):
    meta: Raw = field(default=Raw(b"null"), name="_meta")


def is_for_model(worker: Worker, entry: Entry) -> bool:
    """Hosts hide view-only tools from the model, but cannot see inner calls, so the server must check."""
    return visibility.is_for_model(worker.catalog, entry)


def find_tool(worker: Worker, name: str, caller: Caller) -> Entry:
    """The name is an argument here, so a wrong one is a tool's error, which the model gets to read."""
    try:
        entry = worker.catalog.find("tools", name, caller)
    except wire.RpcError as error:
        if error.code != "UNKNOWN_TOOL":
            raise
        raise ToolError(error.message, code=error.code, details=error.details) from None
    if not is_for_model(worker, entry):
        raise ToolError(f"Unknown tool {quoted(name)}.", code="UNKNOWN_TOOL")
    if entry.name in DELEGATING and not entry.component.is_mountable:
        raise ToolError(
            f"{entry.name} cannot be called by another tool. Call it directly.", code="INVALID_ARGUMENTS"
        )
    return entry


class InnerCall(Call):
    """It also acts as its own `Channel`. `for_program` means that its result and its progress are not for the model."""

    entry: Entry
    _result: Json | None = None

    def __init__(
        self, worker: Worker, outer: Call, entry: Entry, arguments: bytes, *, for_program: bool = False
    ) -> None:
        super().__init__(
            worker.calls, _request(outer.request, entry, arguments, for_program), weakref.proxy(self)
        )
        self.entry = entry
        self._worker, self._outer = worker, outer
        self._ended = asyncio.Event()
        # A program asks the same question many times, and no answer may be taken for that of another call.
        suffix = f"-{os.urandom(8).hex()}" if for_program else ""
        self._delivery = _ThroughOuter(worker, outer, suffix)

    async def run(self) -> Json:
        """Its result in wire form. Raises its error. Cancelling this cancels the call."""
        worker = self._worker
        worker.asking.deliver_by(self, self._delivery)
        with worker.log.spans.begin(self.request) if worker.log.spans else contextlib.nullcontext():
            try:
                worker.begin(self, self.entry, Arguments(self.request.params.arguments))
            except ToolError as refusal:
                self.fail(refusal)
        try:
            await self._ended.wait()
        finally:
            self.cancel()
        if self.error:
            raise self.error
        if self._result is None:
            raise asyncio.CancelledError
        return self._result

    def mark_started(self) -> None:
        super().mark_started()
        if not self.entry.component.safe:
            self._outer.mark_started()

    # Its reply

    def encode_result(self, result: Json) -> bytes:
        self._result = result
        return wire.encode(result)

    def finish(self, reply: bytes | None, status: int = 200) -> None:
        self._ended.set()

    # Its messages

    @property
    def streams(self) -> bool:
        return self._outer.channel.streams

    @property
    def congested(self) -> bool:
        return not self._outer.settled and self._outer.channel.congested

    def wants_log(self, level: wire.LogLevel) -> bool:
        return self._outer.wants_log(level)

    def notify(self, method: str, params: Json) -> None:
        if self.settled:
            return
        if method != "notifications/progress":
            self._outer.notify(method, params)
        elif (token := self._outer.request.meta.progress_token) is not None:  # Each round has its own.
            self._outer.notify(method, {**params, "progressToken": token})


def _request(outer: Request, entry: Entry, arguments: bytes, for_program: bool) -> Request:
    meta = outer.meta
    if for_program:
        client = outer.client or wire.ClientInfo()
        meta = replace(meta, progress_token=None, client=InnerClient(client.name, client.version))
    params = wire.Params(meta, entry.name, Raw(arguments))
    sent = present(name=entry.name, arguments=params.arguments, _meta=outer.params_as(_WithMeta).meta)
    return replace(outer, data=wire.encode({"params": sent}), params=params, meta=meta, arrived=monotonic())


class _ThroughOuter(Delivery):
    """Both calls wait for the answer, so both their clocks stand still."""

    def __init__(self, worker: Worker, outer: Call, suffix: str) -> None:
        self._worker, self._outer, self._suffix = worker, outer, suffix

    def deliver(self, questions: Questions, question: Json, answered: asyncio.Future[Json]) -> None:
        key = next(key for key, each in questions.unanswered().items() if each is question)
        asking = self._worker.background.spawn(self._ask(question, key + self._suffix, answered))
        answered.add_done_callback(lambda _: asking.cancel())

    async def _ask(self, question: Json, key: str, answered: asyncio.Future[Any]) -> None:
        try:
            answer = await self._worker.asking.of(self._outer).ask(
                question["method"], question["params"], key
            )
        except Exception as error:
            if not answered.done():
                answered.set_exception(error)
        else:
            if not answered.done():
                answered.set_result(answer)
