"""Rows as JSON that loses nothing, up to limits that the result names.

Rows are checked and encoded a batch at a time, in C. Python looks only at columns with a value that needs converting.
"""

import base64
import functools
import math
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import starmap
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from tiebeam.extension import Json

MAX_SIZE = 8 * 1024 * 1024
"""Bytes of rows in a result."""
_EXACT_IN_JAVASCRIPT = 2**53
_WHOLE = b'{"rows":[%b],"truncated":false}'

Row = Sequence[Any]
_encode = msgspec.json.Encoder().encode
_Integer = Annotated[int, Meta(gt=-_EXACT_IN_JAVASCRIPT, lt=_EXACT_IN_JAVASCRIPT)]
_Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class _Ordinary(msgspec.Struct, array_like=True):
    """Values that JSON holds as they are. A struct, because msgspec compiles the check of a struct only once."""

    rows: list[tuple[_Integer | _Finite | str | bool | None, ...]]


def _are_ordinary(rows: Sequence[Row]) -> bool:
    try:
        msgspec.convert((rows,), _Ordinary)
    except msgspec.ValidationError:
        return False
    return True


def _as_json(value: Any) -> Any:
    if isinstance(value, int):
        return value if abs(value) < _EXACT_IN_JAVASCRIPT else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, list | tuple):
        return [_as_json(member) for member in value]
    return value


def text_or_bytes(data: bytes) -> str | bytes:
    """Text that is not UTF-8 is shown as a blob, which loses nothing."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


class Columns:
    def __init__(self, names: Sequence[str]) -> None:
        labels = _distinct(names)
        fields = [f"c{position}" for position in range(len(labels))]
        self._object: Callable[..., object]
        try:
            self._object = msgspec.defstruct(
                "Row", fields, rename=dict(zip(fields, labels, strict=True)), gc=False
            )
        except ValueError:  # A struct takes no name that JSON must escape.
            self._object = lambda *row: dict(zip(labels, row, strict=True))

    def encode(self, rows: Sequence[Row]) -> bytes:
        """The rows as JSON objects, with commas between them."""
        if not _are_ordinary(rows):
            columns = zip(*rows, strict=True)
            converted = (each if _are_ordinary([each]) else map(_as_json, each) for each in columns)
            rows = list(zip(*converted, strict=True))
        return _encode(list(starmap(self._object, rows)))[1:-1]


columns_named = functools.lru_cache(256)(Columns)


def _distinct(names: Sequence[str]) -> list[str]:
    """A join often has two columns of one name."""
    taken, counts, labels = set(names), dict.fromkeys(names, 0), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}_{counts[name]}" in taken:
            counts[name] += 1
        labels.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
    return labels


def as_result(encoded: bytes) -> Json:
    """The server sends this as it is. A tool still declares `Json`, which gives it its output schema."""
    return msgspec.Raw(encoded)  # type: ignore[return-value]


def whole_result(columns: Columns, rows: Sequence[Row], max_rows: int, max_size: int) -> bytes:
    """For rows that come all at once. Usually they fit, and need no `Page`."""
    if len(rows) <= max_rows and len(data := columns.encode(rows)) <= max_size:
        return _WHOLE % data
    page = Page(max_rows, max_size)
    page.add(columns, rows)
    return page.finish()


class Page:
    """Collects the result of one call."""

    __slots__ = ("_later", "_max_rows", "_max_size", "_parts", "affected", "count", "is_full", "seen", "size")

    def __init__(self, max_rows: int, max_size: int) -> None:
        self._max_rows, self._max_size = max_rows, max_size
        self._parts: list[bytes] = []
        self._later: list[list[bytes]] = []
        self.count = self.size = 0
        self.seen = 0
        """Rows that arrived, shown or not."""
        self.is_full = False
        """A row was left out, and so all further ones will be."""
        self.affected: int | None = None

    def add(self, columns: Columns, rows: Sequence[Row]) -> None:
        self.seen += len(rows)
        if self.is_full:
            return
        if overflows := self.seen > self._max_rows:
            rows = rows[: self._max_rows - self.count]
        if rows and not self._keep(columns.encode(rows), len(rows)):
            overflows = not all(self._keep(columns.encode([row]), 1) for row in rows) or overflows
        self.is_full = overflows

    def _keep(self, data: bytes, count: int) -> bool:
        if self.size + len(data) > self._max_size:
            return False
        (self._later[-1] if self._later else self._parts).append(data)
        self.size += len(data)
        self.count += count
        return True

    def leave_out(self, count: int = 1) -> None:
        """Rows exist that were too many or too large to fetch."""
        self.seen += count
        self.is_full = True

    def start_next_result(self) -> None:
        """A procedure may return several sets of rows."""
        if not self.is_full:
            self._later.append([])
            self.size += len(b'{"rows":[]},')
            self.is_full = self.size > self._max_size

    def finish(self) -> bytes:
        rows = b",".join(self._parts)
        if not (self.is_full or self._later) and self.affected is None:
            return _WHOLE % rows
        result: dict[str, Any] = {"rows": msgspec.Raw(b"[%b]" % rows), "truncated": self.is_full}
        if self._later:
            result["more_results"] = [
                {"rows": msgspec.Raw(b"[%b]" % b",".join(each))} for each in self._later
            ]
        if self.is_full:
            result["note"] = self._note()
        if self.affected is not None:
            result["affected"] = self.affected
        return _encode(result)

    def _note(self) -> str:
        if self.affected is not None:
            return "The write is complete, but not all its rows are shown. Do not repeat it."
        if self.count:
            return (
                f"More rows exist. These are the first {self.count}: filter, aggregate or page for the rest."
            )
        return f"The first row is over {self._max_size} bytes. Select fewer columns, or a part of each."
