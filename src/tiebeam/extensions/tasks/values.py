"""An author's value as JSON that reads back unchanged: by its declared type, or else with its types named."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import pkgutil
from typing import Any

from tiebeam.extension import Answer, DefinitionError, Root, Sample, adapter

_MARK = "$typed"
_STORED_NAMES: dict[type, str] = {
    kind: f"tiebeam.calls.prompting:{kind.__name__}" for kind in (Answer, Root, Sample)
}
"""Journals hold these names, whichever module the classes are in."""
_BY_STORED_NAME = {name: kind for kind, name in _STORED_NAMES.items()}


def to_stored(declared: Any, value: Any, subject: str) -> str:
    for dump in (lambda: _dump(declared, value), lambda: json.dumps({_MARK: _pack(value)})):
        with contextlib.suppress(Exception):  # The type and its validators are the author's.
            if from_stored(declared, stored := dump()) == value:  # type: ignore[no-untyped-call]
                return stored
    raise DefinitionError(
        f"{subject} returned a {type(value).__name__} that would not come back from JSON unchanged. Return "
        "JSON values, or types that pydantic supports and that are defined at the top level of a module."
    )


def from_stored(declared: Any, stored: str) -> Any:
    if stored.startswith(f'{{"{_MARK}":'):
        return _unpack(json.loads(stored)[_MARK])
    return adapter(declared).validate_json(stored)


def _dump(kind: Any, value: Any) -> str:
    return adapter(kind).dump_json(value, by_alias=True, round_trip=True, warnings=False).decode()


def _pack(value: Any) -> Any:
    """A JSON scalar, or the name of a type and the value's parts."""
    kind: type = type(value)
    parts: Any
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (dict, list, tuple, set, frozenset):
        parts = [_pack(each) for each in (value.items() if kind is dict else value)]
    elif dataclasses.is_dataclass(kind):  # Its fields may be generic, as an Answer's are.
        parts = {
            each.name: _pack(getattr(value, each.name)) for each in dataclasses.fields(kind) if each.init
        }
    else:
        parts = _dump(kind, value)
    return [_STORED_NAMES.get(kind) or f"{kind.__module__}:{kind.__qualname__}", parts]


def _unpack(packed: Any) -> Any:
    if not isinstance(packed, list):
        return packed
    kind, parts = _BY_STORED_NAME.get(packed[0]) or pkgutil.resolve_name(packed[0]), packed[1]
    if not isinstance(kind, type):
        raise TypeError(f"{packed[0]} is not a type.")
    if kind in (dict, list, tuple, set, frozenset):
        return kind(map(_unpack, parts))
    if dataclasses.is_dataclass(kind):
        return kind(**{name: _unpack(part) for name, part in parts.items()})
    return adapter(kind).validate_json(parts)
