"""Tables, arrays, rows and bytes as values that Pydantic can write. None of their libraries is imported."""

from __future__ import annotations

import array
import copy
import dataclasses
import io
import math
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
from pydantic_core import PydanticSerializationError, to_json

from tiebeam.components.schemas import Path, field_name
from tiebeam.content import Block, encode_base64
from tiebeam.errors import Unsendable
from tiebeam.protocol.wire import MAX_NESTING

DATA_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")
_BINARY = (bytes, bytearray, memoryview)


def is_from_data_library(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in DATA_LIBRARIES


def is_record(value: object) -> bool:
    """Whether it is an instance of a Pydantic model or of a dataclass."""
    return hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(type(value))


def as_bytes(value: Any) -> Any:
    """Bytes in any of their containers. Anything else comes back as it is."""
    if isinstance(value, io.BytesIO | io.StringIO):
        return value.getvalue()
    return bytes(value) if isinstance(value, _BINARY) else value


def simplify(value: Any) -> Any:
    """One step towards JSON, for a value that Pydantic cannot write. Raises ValueError if there is none."""
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if library in DATA_LIBRARIES and (found := _FROM_LIBRARY[library](value, kind)) is not value:
        return found
    if isinstance(value, Block):
        raise ValueError(f"a {kind} belongs in the list that the function returns, not inside a value")
    if isinstance(value, memoryview):
        return bytes(value)
    if library == "sqlalchemy" and hasattr(value, "_mapping"):  # A row, which is also a sequence.
        return dict(value._mapping)
    if hasattr(type(value), "keys") and hasattr(type(value), "__getitem__"):  # Mappings, and drivers' rows.
        return _unique(list(value.keys()), lambda names: {name: value[name] for name in names})
    if isinstance(value, msgspec.Struct):
        return dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if hasattr(type(value), "__attrs_attrs__"):
        return {each.name: getattr(value, each.name) for each in value.__attrs_attrs__}
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if isinstance(value, Collection | array.array):
        return list(value)
    raise ValueError(f"the type {kind} has no JSON form")


def _unique(names: list[Any], build: Callable[[list[Any]], Any]) -> Any:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named {twice!r}, and an object can hold only one")
    return build(names)


def _from_numpy(value: Any, kind: str) -> Any:
    if not hasattr(value, "tolist"):
        return str(value) if kind.endswith("DType") else value
    dtype = value.dtype
    if dtype.names:
        rows = [simplify(row) for row in value] if value.ndim else None
        return rows if value.ndim else {name: value[name] for name in dtype.names}
    if dtype.kind in "Mm" and dtype.str.endswith(("ns]", "ps]", "fs]", "as]")):  # tolist would give a count.
        return value.astype(f"{dtype.kind}8[us]").tolist()
    if dtype.kind == "f" and dtype.itemsize != 8:  # Through text, or float32's 0.1 would be 0.10000000149.
        return value.astype(str).astype(float).tolist()
    return value.tolist()


def _from_pandas(value: Any, kind: str) -> Any:
    if kind in ("NAType", "NaTType"):
        return None
    if kind in ("Period", "Interval") or kind.endswith("Dtype"):
        return str(value)
    if hasattr(value, "columns"):
        if _has_labels(value):
            value = value.reset_index(allow_duplicates=True)
        columns = [_cells(column) for _, column in value.items()]
        names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else n for n in value.columns]
        return _unique(
            names, lambda _: [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        )
    if kind == "Series" and _has_labels(value):
        is_unique = value.index.is_unique and value.index.nlevels == 1 and not value.index.hasnans
        labelled = zip(value.index.tolist(), _cells(value), strict=True)
        return dict(labelled) if is_unique else value.to_frame("value" if value.name is None else value.name)
    return _cells(value) if hasattr(value, "isna") and kind != "MultiIndex" else value


def _has_labels(table: Any) -> bool:
    """Row numbers say nothing, but the index of a groupby or a time series is part of the data."""
    return any(name is not None for name in table.index.names) or (
        len(table.index) > 0 and table.index.dtype.kind not in "iu"
    )


def _cells(column: Any) -> list[Any]:
    cells = simplify(column.to_numpy()) if column.dtype == "float32" else column.tolist()
    return [None if is_missing else cell for cell, is_missing in zip(cells, column.isna(), strict=True)]


def _from_arrow(value: Any, kind: str) -> Any:
    """Polars' tables and series, and PyArrow's."""
    if hasattr(value, "column_names"):
        _unique(value.column_names, list)
    for method in ("to_dicts", "to_list", "to_pylist", "as_py"):
        if hasattr(type(value), method):
            return _without_nan(getattr(value, method)())
    return value


def _without_nan(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    if isinstance(value, dict):
        return {name: _without_nan(member) for name, member in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


_FROM_LIBRARY = {"numpy": _from_numpy, "pandas": _from_pandas, "polars": _from_arrow, "pyarrow": _from_arrow}


def plain(value: Any, path: Path = (), *, keeps_unknown: bool = False) -> Any:
    """A copy that Pydantic can write, with binary bytes in base64. What cannot be mended is named by its place.

    This is the slow way, for a value that has been tried once as it is. `keeps_unknown` leaves records and
    other objects for a validator to read.
    """

    def below(member: Any, *place: str | int) -> Any:
        return plain(member, (*path, *place), keeps_unknown=keeps_unknown)

    if value is None or type(value) in (int, float, bool) or (type(value) is str and value.isascii()):
        return value
    try:
        if len(path) > MAX_NESTING:
            raise Unsendable(f"{field_name(path[:3])}: it holds itself, or is nested too deeply")
        if isinstance(value, dict):
            return {below(name): below(member, str(name)) for name, member in value.items()}
        if isinstance(value, list | tuple | set | frozenset | deque):
            items = [below(item, index) for index, item in enumerate(value)]
            return type(value)(items) if type(value) in (tuple, set, frozenset, deque) else items
        if isinstance(value, _BINARY):
            return bytes(value) if _is_writable(bytes(value)) else encode_base64(bytes(value)).encode()
        if isinstance(value, Iterator):
            raise ValueError("the first try has used this iterator up; make it a list")
        if is_from_data_library(value) and hasattr(value, "dtype"):
            return below(simplify(value))
        if _is_writable(value) or (keeps_unknown and not _is_container(value)):
            return value
        if isinstance(value, str):
            raise ValueError("it is not valid Unicode, as a file name in another encoding can be")
        if is_record(value):
            return _plain_record(value, path)
        return below(simplify(value))
    except ValueError as error:
        raise Unsendable(f"{field_name(path)}: {error}") from None


def _is_container(value: Any) -> bool:
    is_whole = hasattr(type(value), "__pydantic_fields__") or isinstance(value, str)
    return is_from_data_library(value) or (isinstance(value, Collection) and not is_whole)


def _is_writable(value: Any, **options: Any) -> bool:
    try:
        to_json(value, **options)
    except (PydanticSerializationError, ValueError):
        return False
    return True


def _plain_record(record: Any, path: Path) -> Any:
    """Only the fields that fail are changed, since the others may have serializers of their own."""
    is_model = hasattr(record, "__pydantic_extra__")
    fields = (
        dict(vars(record))
        if is_model
        else {f.name: getattr(record, f.name) for f in dataclasses.fields(record)}
    )
    fields |= getattr(record, "__pydantic_extra__", None) or {}
    mended = {
        name: plain(member, (*path, name))
        for name, member in fields.items()
        if not _is_writable(record, include={name}, fallback=simplify)
    }
    if is_model:
        return record.model_copy(update=mended)
    record = copy.copy(record)
    for name, member in mended.items():
        object.__setattr__(record, name, member)  # It may be frozen.
    return record
