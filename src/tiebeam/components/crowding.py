"""Refusing an object with very many names before Pydantic sees it.

Pydantic cannot stop at an object's first unknown name, and a million errors take a gigabyte.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from tiebeam.components.schemas import MAX_PROBLEMS, Path, field_name
from tiebeam.components.schemas.repair import Repairer
from tiebeam.errors import ToolError
from tiebeam.protocol.arguments import decode_arguments
from tiebeam.protocol.wire import Json, without_escaped_quotes

_CROWD = 200_000
"""Arguments with more names than this are searched for an object with too many."""
CROWD_SIZE = _CROWD * len('"":0,')
_OPENING_SIZE = 100_000
_LEVELS = 4


def refuse_crowded(data: bytes, schema: Json) -> None:
    # One long list or text often has no colon past its start, which is quicker to see than to count.
    if data.find(b":", 1000) > 0 and data.count(b":") > _CROWD:
        # Decoding it all holds the GIL for long, so two quicker looks come first.
        _check(_decode_opening(data), schema)
        if _names_outside_small_objects(data) > MAX_PROBLEMS:
            _check(decode_arguments(data), schema)


def _check(arguments: Json, schema: Json) -> None:
    guide = Repairer(schema)
    for path in _crowded(arguments, ()):
        if guide.is_closed(path):
            message = f"{field_name(path)}: It has over {MAX_PROBLEMS} names, most of them unknown."
            raise ToolError(message, code="INVALID_ARGUMENTS")


def _decode_opening(data: bytes) -> Json:
    """The arguments as far as their first bytes go."""
    with contextlib.suppress(ValueError):
        if isinstance(opening := from_json(data[:_OPENING_SIZE], allow_partial=True), dict):
            return opening
    return {}


def _names_outside_small_objects(data: bytes) -> int:
    """Reduces the JSON to its braces and colons, and strikes out small objects from the inside."""
    marks = without_escaped_quotes(data).translate(None, bytes(set(range(256)) - set(b'{}:"')))
    marks = re.sub(rb'"[^"]*"', b"", marks.replace(b'""', b""))
    for _ in range(_LEVELS):
        marks = re.sub(rb"\{:{0,%d}\}" % MAX_PROBLEMS, b"", marks)
    return marks.count(b":")


def _crowded(value: Any, path: Path) -> Iterator[Path]:
    """Where the objects with too many names are."""
    if isinstance(value, dict) and len(value) > MAX_PROBLEMS:
        yield path
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(member, dict | list):
            yield from _crowded(member, (*path, key))
