"""A kept result as a file for the user."""

import re
from typing import Any, Literal

from tiebeam.extension import File, ToolError, encode_exactly
from tiebeam.extensions.budgets.queries import Query
from tiebeam.extensions.budgets.whole import Whole

Format = Literal["csv", "json"]
MAX_CELLS = 5_000_000
"""Records with different keys make a table that is far larger than they are."""
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_FORMULA = re.compile(r"\s*[-=+@－＝＋＠]|[\t\r\n]")


def as_file(whole: Whole, query: Query, format: Format, name: str) -> list[File | str]:
    """The file, and a warning if the tool's own result was incomplete."""
    narrowed = query.apply(whole) if query != Query() else whole
    if format == "json":
        data = narrowed.data if narrowed.data is not None else {"content": [*narrowed.blocks.values()]}
        content = encode_exactly(data)
    elif query.count and not query.group_by:
        content = _csv([narrowed.data])
    elif isinstance(items := query.run_of(whole, narrowed), list):
        content = _csv(items)
    else:
        raise ToolError(
            'file: This result has no list to make rows of. Ask for "json".', code="INVALID_ARGUMENTS"
        )
    is_partial = whole.more or (whole.data or {}).get("truncated") is True
    warning = (
        ["The tool returned only part of what exists, and so the file has only that."] if is_partial else []
    )
    return [File(content, name=f"{name}.{format}"), *warning]


def _csv(items: list[Any]) -> bytes:
    records = [_as_record(item) for item in items]
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) * len(records) > MAX_CELLS:
        raise ToolError(
            f'The table has over {MAX_CELLS} cells. Choose fields, or "json".', code="RESULT_TOO_LARGE"
        )
    lines = [names, *([record.get(name) for name in names] for record in records)]
    # The byte order mark tells Excel that this is UTF-8.
    return "".join(f"{','.join(map(_cell, line))}\r\n" for line in lines).encode("utf-8-sig")


def _as_record(item: Any) -> dict[Any, Any]:
    if isinstance(item, dict):
        return item
    return dict(enumerate(item)) if isinstance(item, list) else {"value": item}


def _cell(value: Any) -> str:
    """As the rows view writes it. An apostrophe keeps a spreadsheet from running text as a formula."""
    text = "" if value is None else value if isinstance(value, str) else encode_exactly(value).decode()
    if value is None or _NUMBER.fullmatch(text):
        return text
    return '"' + ("'" if _FORMULA.match(text) else "") + text.replace('"', '""') + '"'
