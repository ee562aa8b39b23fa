"""The `read_result` tool."""

from functools import partial
from typing import Annotated, Any

import msgspec
from pydantic import Field

from tiebeam.extension import File, Invocation, RawResult, ToolError
from tiebeam.extensions.budgets import exporting, kept
from tiebeam.extensions.budgets.parts import Part
from tiebeam.extensions.budgets.queries import Query

Position = Annotated[int, Field(ge=0)]


async def read_result(
    invocation: Invocation,
    id: str,
    start: Position = 0,
    within: list[Position] | None = None,
    fields: list[str] | None = None,
    where: dict[str, Any] | None = None,
    search: str | None = None,
    sort: str | None = None,
    limit: Position | None = None,
    count: bool = False,
    group_by: str | None = None,
    path: str | None = None,
    file: exporting.Format | None = None,
) -> RawResult | list[File | str]:
    """Read more of a shortened result, without running its tool again. Pass its `_more.next` for the next part.

    Or pass only its id, with fields, where, search or count, to query all of it at once.

    Args:
        id: From `_more.next`.
        start: Items or lines to skip.
        within: Only from `_more.next`.
        fields: The fields to keep of each item, such as ["id", "user.name"].
        where: Such as {"status": "open", "total": {"gt": 100}}. Tests: eq, ne, gt, gte, lt, lte, in, contains.
        search: Keep the items or lines that contain this text.
        sort: A field, or -field for descending.
        limit: At most this many.
        count: Only count the matches.
        group_by: Count the matches for each value of this field.
        path: The list or text to query, if not the longest.
        file: Give the user all of it, or all matches, as a file to download.
    """
    found = await _find(invocation, id)
    query = Query(
        path, where or None, search or None, sort or None, limit, fields or None, count, group_by or None
    )
    if file:
        export = partial(exporting.as_file, found.whole, query, file, found.tools[0])
        content: list[File | str] = await invocation.worker.threads.run(invocation.call, export)
        return content
    asked = msgspec.to_builtins(query)
    if found.budget.quoted_size(asked) > found.budget.limit // 4:  # Each part repeats it in `next`.
        raise ToolError("The query is too long to leave room for an answer.", code="INVALID_ARGUMENTS")

    def cut() -> Part:
        whole = query.apply(found.whole) if asked else found.whole
        return Part(whole, found.budget, (start, *(within or ())), asked)

    part: Part = await invocation.worker.threads.run(invocation.call, cut)
    if start and start >= (units := part.count_units()):
        raise ToolError(f"start: There are only {units} items or lines.", code="INVALID_ARGUMENTS")
    return RawResult(part.as_last() if part.is_last else part.leading_to(invocation.entry.name, id))


async def _find(invocation: Invocation, id: str) -> kept.Kept:
    worker, caller = invocation.worker, invocation.call.request.caller
    try:
        return await kept.find(worker, caller, id, invocation.call)
    except ToolError as error:
        # A server behind the gateway keeps results of its own, and its notes name its reader without a prefix.
        tools = worker.catalog.visible("tools", caller) if error.code == "RESULT_NOT_FOUND" else ()
        if others := [entry.name for entry in tools if entry.name.endswith("_read_result")]:
            error.hint = (
                f"If its tool has the prefix of {' or '.join(others)}, call that instead. {error.hint}"
            )
            error.details = {"readers": others}
        raise
