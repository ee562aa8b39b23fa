"""The step that shortens a result."""

import asyncio
from collections.abc import Awaitable, Mapping
from functools import partial

from tiebeam.extension import (
    NARROW_THE_CALL,
    Arguments,
    Call,
    DefinitionError,
    Entry,
    Extension,
    Handler,
    Host,
    Json,
    Stage,
    Step,
    ToolError,
    Worker,
    decode_exactly,
    error_result,
    wire,
)
from tiebeam.extensions.budgets import hosts, kept, schemas
from tiebeam.extensions.budgets.hosts import Budget
from tiebeam.extensions.budgets.parts import Part
from tiebeam.extensions.budgets.reading import read_result
from tiebeam.extensions.budgets.whole import MORE, Whole, fits, is_media, take_apart
from tiebeam.extensions.inner_calls import InnerClient, Sources

_NAMES = ("read_result", "read_kept_result")
"""The second is for a server whose author has taken the first."""
_WORTH_A_THREAD = 256 * 1024


class Budgets(Extension):
    result_id = rb"\b([0-9]{2}[0-9a-f]{24})\b"

    def setup(self, server: Host) -> None:
        if (name := next((name for name in _NAMES if not server.component("tools", name)), None)) is None:
            raise DefinitionError(f"result_budget needs the tool name {_NAMES[0]!r}. Give yours another.")
        server.add_tool(read_result, name=name, read_only=True, open_world=False, mountable=False)

    def describe(self, entry: Entry, item: Json) -> Json:
        if isinstance(schema := item.get("outputSchema"), dict):
            return {**item, "outputSchema": schemas.admitting_more(schema)}
        return item

    def keeps_result(self, entry: Entry) -> bool:
        return entry.component.kind == "tools" and entry.component.function.fn is not read_result

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        if not self.keeps_result(entry):
            return {}
        # Outside every transform, so that what is kept has passed them all.
        return {"transform": lambda proceed: partial(_within_budget, worker, entry, proceed)}


def _within_budget(
    worker: Worker, entry: Entry, proceed: Handler, call: Call, arguments: Arguments
) -> Awaitable[Json]:
    """A plain function, so that a client without a budget pays for no coroutine."""
    setting, client = worker.settings.result_budget, call.request.client
    budget = hosts.choose(setting, client.name if client else None)
    if budget is None or type(client) is InnerClient:
        return proceed(call, arguments)
    return _Shortening(worker, entry, call, budget).around(proceed, arguments)


class _Shortening:
    def __init__(self, worker: Worker, entry: Entry, call: Call, budget: Budget) -> None:
        self._worker, self._entry, self._call = worker, entry, call
        self._budget = budget.for_tool(entry.component.options.get("meta") or {})

    async def around(self, proceed: Handler, arguments: Arguments) -> Json:
        try:
            result = await proceed(self._call, arguments)
        except ToolError as error:
            if type(error) is ToolError:
                await self._shorten_error(error)
            raise
        if len(data := wire.encode(result)) <= self._budget.limit:
            return result
        is_large = len(data) > _WORTH_A_THREAD
        try:
            cut = await asyncio.to_thread(self._cut, data) if is_large else self._cut(data)
        except (ValueError, RecursionError, TypeError, AttributeError, KeyError):
            return result  # Another server's result may be malformed. That is for the client to judge.
        return result | await self._first_part(*cut) if cut else result

    def _cut(self, data: bytes) -> tuple[Whole, Part, Json] | None:
        result = decode_exactly(data)
        if fits(result, self._budget):
            return None
        whole = take_apart(result, self._budget)
        return whole, Part(whole, self._budget), result

    async def _first_part(self, whole: Whole, part: Part, result: Json) -> Json:
        id = None if part.is_last else await self._keep(whole)
        if part.is_last:  # Written compactly, the whole result fits.
            first = part.as_last()
        else:
            first = part.leading_to(self._reader, id) if id else part.without_rest(self._is_read)
        schema = wire.decode(self._worker.catalog.describe(self._entry)).get("outputSchema")
        if not (result.get("isError") or schemas.is_valid(first, schema)):
            raise self._unshortenable(id)
        first["content"] += [block for block in result.get("content") or () if is_media(block)]
        return first

    def _unshortenable(self, id: str | None) -> ToolError:
        """No shorter result fits the output schema, so the answer is an error, which need not fit it."""
        message = (
            "The call succeeded, but its result is too long to show, and its schema allows no shorter one."
        )
        if id is None:
            hint = NARROW_THE_CALL if self._is_read else "It took effect, so do not repeat it."
            return ToolError(message, code="RESULT_TOO_LARGE", hint=hint)
        hint = f"Do not repeat it. Call {self._reader} with `next` to read the result."
        return ToolError(message, code="RESULT_TOO_LARGE", hint=hint, details={MORE: {"next": {"id": id}}})

    async def _shorten_error(self, error: ToolError) -> None:
        """Shorten an error in place. Its code stays, and all of it is kept for `read_result`."""
        budget, result = self._budget, error_result(error)
        if fits(result, budget):
            return
        id = await self._keep(take_apart(result, budget))
        more: Json = {"note": "Shortened."}
        if id:
            more = {"next": {"id": id}, "note": f"Shortened. Call {self._reader} with `next` for all of it."}
        error.details, error.retry_with = {MORE: more}, None
        message, hint, length = error.message, error.hint, budget.limit
        while length and not fits(error_result(error), budget):
            length = length * 3 // 4
            error.message, error.hint = message[:length], hint and hint[:length]

    async def _keep(self, whole: Whole) -> str | None:
        worker, call, caller = self._worker, self._call, self._call.request.caller
        record = kept.Kept(whole, self._budget, [self._entry.name])
        if sources := call.part(Sources):
            record.tools += sorted(sources)
        elif not self._entry.component.is_mountable:
            # A built-in tool such as get_task hands on another tool's result.
            offered = worker.catalog.registry.scopes
            record.scopes = sorted(offered if caller.scopes is None else offered & caller.scopes)
        # A task's result may be fetched long after it was made.
        lifetime = kept.LIFETIME + (worker.settings.task_lifetime + call.timeout if call.durable_id else 0)
        return await kept.keep(worker, caller, record, lifetime)

    @property
    def _is_read(self) -> bool:
        return self._entry.component.read_only

    @property
    def _reader(self) -> str:
        tools = self._worker.catalog.registry.entries["tools"]
        own = (name for name in _NAMES if name in tools and tools[name].component.function.fn is read_result)
        return next(own, _NAMES[0])


EXTENSION = Budgets()
