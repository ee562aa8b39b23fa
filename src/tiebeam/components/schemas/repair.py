"""Repairs to arguments, made only where the declared type leaves one reading."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

import msgspec

from tiebeam.components.schemas import Path, follow, nodes
from tiebeam.errors import nearest
from tiebeam.protocol.arguments import decode_exactly
from tiebeam.protocol.wire import Json

_TYPE_NAMES = {
    bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object",
    type(None): "null", Decimal: "number",
}  # fmt: skip
_ANYTHING: Json = {}
_NULLS = ("null", "None")
_STRICT_FORMATS = ("date", "date-time", "time", "duration", "uuid", "uuid4", "decimal", "uri", "email")
_LONG_NUMBER = 16
"""Characters from which a number may not fit a float."""
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.000")
"""In much of the world 1.000 is a thousand."""


class Repairer:
    """Walks a value beside its schema.

    With `guess`, it also makes the likely corrections that are only ever suggested, never applied.
    """

    def __init__(self, schema: Json, refused_nulls: Collection[object] = (), *, guess: bool = False) -> None:
        self._root = schema
        # The published schema hides which optional fields take null, and there null may mean "clear this".
        self._refused_nulls = refused_nulls
        self._guess = guess
        self._fits: dict[tuple[int, type], list[Json]] = {}
        self.has_wrong_type = False

    def _fitting(self, schema: Any, value: Any) -> list[Json]:
        """The choices of a union that admit the value's type. Cached, since each item of a list asks the same."""
        if (found := self._fits.get(key := (id(schema), type(value)))) is None:
            found = self._fits[key] = [choice for choice in self._choices(schema) if _admits(choice, value)]
        return found

    def repair(self, value: Any, schema: Any) -> Any:
        if not (fitting := self._fitting(schema, value)):
            reading = _other_reading(value)
            fitting = [] if reading is None else self._fitting(schema, reading)
            if not fitting and self._guess:
                reading = str(value) if type(value) is int else None
                reading = reading if self._fitting(schema, reading) else [value]
                fitting = self._fitting(schema, reading) if reading else []
            if not fitting:
                self.has_wrong_type |= value is not None
                return value
            value = reading
        if not (self._guess or isinstance(value, (dict, list))):
            return value
        if len(fitting) > 1 and isinstance(value, dict):
            fitting = [choice for choice in fitting if _has_tags(choice, value)]
        if len(fitting) != 1:
            self.has_wrong_type |= isinstance(value, dict | list)  # Not looked into, so assume the worst.
            return value
        schema = fitting[0]
        if isinstance(value, dict):
            return self.repair_members(value, schema)
        if isinstance(value, list):
            return [self.repair(item, _member(schema, index)) for index, item in enumerate(value)]
        if self._guess and isinstance(value, str) and value not in (allowed := schema.get("enum", [value])):
            near = nearest(value, [option for option in allowed if isinstance(option, str)])
            same = [option for option in near if option.lower() == value.lower()]
            return (same or near)[0] if len(same or near) == 1 else value
        return value

    def repair_members(self, members: Json, schema: Json, only: set[Any] | None = None) -> Json:
        known, required = schema.get("properties", {}), schema.get("required", ())
        repaired: Json = {}
        for position, (name, value) in enumerate(members.items()):
            if (
                self._guess
                and name not in known
                and not schema.get("additionalProperties")
                and position < 100
            ):
                name = next(iter(nearest(name, known.keys() - members.keys() - repaired.keys())), name)
            if only is not None and name not in only:
                repaired[name] = value
            elif name not in required and name in known and self._is_blank(value, known[name]):
                continue
            elif value in _NULLS and self._rules_out(value, _member(schema, name)):
                repaired[name] = None
            elif value is not None or name in required or name not in self._refused_nulls:
                repaired[name] = self.repair(value, _member(schema, name))
        return repaired

    def _is_blank(self, value: Any, schema: Any) -> bool:
        """Hosts built on forms send an empty string for what was left out."""
        return isinstance(value, str) and not value.strip() and self._rules_out(value, schema)

    def _rules_out(self, text: str, schema: Any) -> bool:
        """Whether a word such as "null" cannot be meant as text here."""
        return all(
            text not in choice.get("enum", [choice.get("const", text)])
            or choice.get("format") in _STRICT_FORMATS
            for choice in self._fitting(schema, text)
        )

    def screen(self, value: Any, choices: list[Json], path: Path, timestamps: list[Path]) -> Any:
        """Head off two misreadings by Pydantic: a long number as a float, and "20270102" as seconds since 1970."""
        if not isinstance(value, str | Decimal | dict | list):
            return value
        choices = list(
            {id(choice): choice for schema in choices for choice in self._choices(schema)}.values()
        )
        formats = {choice.get("format") for choice in choices if choice.get("type") == "string"}
        if isinstance(value, Decimal) and "decimal" in formats:
            return str(value)
        if isinstance(value, str) and formats and formats <= {"date", "date-time"}:
            if re.fullmatch(r"[-+\d.eE]+", value) and not re.search(r"\d-", value):
                timestamps.append(path)
        elif isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            for key, member in members:
                value[key] = self.screen(member, [_member(c, key) for c in choices], (*path, key), timestamps)
        return value

    def is_closed(self, path: Path) -> bool:
        """Whether an object at this path can only have fields that are named in advance."""
        choices = self._choices(self._root)
        for part in path:
            holders = [c for c in choices if _admits(c, {} if isinstance(part, str) else [])]
            choices = list(
                {id(c): c for holder in holders for c in self._choices(_member(holder, part))}.values()
            )
        objects = [choice for choice in choices if _admits(choice, {})]
        return all("properties" in choice and not choice.get("additionalProperties") for choice in objects)

    def schema_at(self, path: Path) -> Json | None:
        """The schema of the field at a path, unless a union on the way leaves several."""
        schema: Any = self._root
        for part in path:
            choices = [choice for choice in self._choices(schema) if choice.get("type") != "null"]
            if len(choices) != 1:
                return None
            schema = _member(choices[0], part)
        return schema if schema and isinstance(schema, dict) else None

    def _choices(self, schema: Any, depth: int = 0) -> list[Json]:
        if not isinstance(schema, dict) or depth > 8:
            return [_ANYTHING]
        if (reference := schema.get("$ref", "")).startswith("#"):
            return self._choices(follow(self._root, reference), depth + 1)
        union = None if "type" in schema else schema.get("anyOf") or schema.get("oneOf")
        return (
            [choice for member in union for choice in self._choices(member, depth + 1)] if union else [schema]
        )


def screening_test(schema: Json) -> Callable[[bytes], bool]:
    """A quick look at JSON for anything that `screen` might act on. That walk costs six times the validation."""
    parts = list(nodes(schema))
    has_decimals = any(part.get("format") == "decimal" for part in parts)
    dates = [part for part in parts if part.get("format") in ("date", "date-time")]
    names = [
        name
        for part in parts
        for name, field in part.get("properties", {}).items()
        if isinstance(field, dict) and re.fullmatch(r"\w+", name, re.ASCII)
        for choice in (field, *field.get("anyOf", ()))
        if choice in dates
    ]
    # Where every date is a plain field, digits under other names are of no concern.
    key = rf'"(?:{"|".join(set(names))})"\s*:\s*' if len(names) == len(dates) else ""
    timestamp = re.compile(rf'{key}"(?:[-+.eE]|\d(?!-))++"'.encode())
    as_zeros = bytes.maketrans(b"123456789+-.eE", b"0" * 14)

    def is_suspect(data: bytes) -> bool:
        if has_decimals and b"0" * _LONG_NUMBER in data.translate(as_zeros):
            return True
        # An escape could hide a digit or a name.
        return bool(dates and (timestamp.search(data) or re.search(rb"\\u00[2-7]", data)))

    return is_suspect


def _member(schema: Json, key: str | int) -> Any:
    if isinstance(key, str):
        return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    leading = schema.get("prefixItems", ())
    return leading[key] if key < len(leading) else schema.get("items")


def _admits(schema: Json, value: Any) -> bool:
    declared, actual = schema.get("type"), _TYPE_NAMES[type(value)]
    kinds = [declared] if isinstance(declared, str) else declared
    return not kinds or actual in kinds or (actual == "integer" and "number" in kinds)


def _has_tags(schema: Json, value: Json) -> bool:
    fields = schema.get("properties", {}).items()
    return all(
        value.get(name) == field["const"]
        for name, field in fields
        if isinstance(field, dict) and "const" in field
    )


def _other_reading(value: Any) -> Any:
    """JSON that came inside a string, or a whole number written with a point. None if there is no such thing."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else None
    if not isinstance(value, str) or _THOUSANDS.fullmatch(text := value.strip()):
        return None
    try:
        reading = decode_exactly(text.lower() if text in ("True", "False") else text)
    except (msgspec.DecodeError, RecursionError):
        return None
    if isinstance(reading, float):
        return reading if (whole := _other_reading(reading)) is None else whole
    return None if isinstance(reading, str) else reading
