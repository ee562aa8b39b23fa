"""The keywords of one schema, as JSON Schema has them today.

Published documents have many mistakes. One with a clear meaning is fixed, and any other is dropped: the API still
checks what it is sent, whereas a client refuses a whole tool for one invalid keyword.
"""

import contextlib
import functools
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import msgspec

from tiebeam.extension import Json

_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("str", "text", "file", "date", "datetime", "date-time", "uuid"), "string"),
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "hash": "object",
    "map": "object",
}
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_RANGES = [(f"min{what}", f"max{what}") for what in ("imum", "Length", "Items", "Properties")]
# Python and Rust take these, but JavaScript refuses them or reads them another way.
_FOREIGN_PATTERN = re.compile(r"\\[AZzhGQ]|\(\?[A-Za-z>#-]|\[\[:|[+*?}]\+")


def _types(value: Any) -> Any:
    kinds = [_TYPES.get(str(kind).lower() if kind else "null") for kind in _listed(value)]
    return None if None in kinds or not kinds else _single([*dict.fromkeys(kinds)])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _single(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _number(value: Any) -> int | float | None:
    value = _parsed(value) if isinstance(value, str) else value
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


def _count(value: Any) -> int | None:
    number = _number(value)
    return int(number) if number is not None and 0 <= number < 2**53 else None


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return msgspec.json.decode(text)
    return text


def _only(kind: type) -> Callable[[Any], Any]:
    return lambda value: value if isinstance(value, kind) else None


@functools.lru_cache(maxsize=4096)
def portable_pattern(pattern: str) -> str | None:
    """None for one in a dialect that some client, or the check of arguments, cannot read."""
    import jsonschema_rs

    if literal := re.fullmatch(r"/(\^.*|.*\$)/[gu]*", pattern):  # As it is written in JavaScript's source.
        pattern = literal[1]
    if _FOREIGN_PATTERN.search(re.sub(r"\\[^A-Za-z]", "_", pattern)) or re.fullmatch(
        r"/\^.*/[a-z]+", pattern
    ):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
        jsonschema_rs.validator_for({"pattern": pattern})
    except (ValueError, re.error, OverflowError):
        return None
    return pattern


READERS: dict[str, Callable[[Any], Any]] = {
    "type": _types,
    "enum": lambda value: (isinstance(value, list) and value) or None,
    "pattern": lambda value: portable_pattern(value) if isinstance(value, str) else None,
    "multipleOf": lambda value: number if (number := _number(value)) and number > 0 else None,
    "required": lambda value: [*dict.fromkeys(map(str, value))] if isinstance(value, list) else None,
    "default": lambda value: value,
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _number),
    **{keyword: _count for pair in _RANGES[1:] for keyword in pair},
    **dict.fromkeys(("description", "format", "contentEncoding", "contentMediaType"), _only(str)),
    **dict.fromkeys(("uniqueItems", "deprecated", "writeOnly"), _only(bool)),
}
"""For each keyword that holds no schema: its value as JSON Schema wants it, or None to drop it."""


def reconcile(schema: Json, original: Json) -> None:
    """Rewrite OpenAPI 3.0's and Swagger's own keywords, and those that contradict each other."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if original.get(exclusive) is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    for least, most in _RANGES:
        if least in schema and most in schema and schema[least] > schema[most]:
            del schema[least], schema[most]
    if original.get("type") == "file":
        schema["format"] = "binary"
    if schema.get("format") == "int-or-string" and schema.get("type") == "string":
        schema["type"] = ["string", "integer"]  # To Kubernetes, port 80 is a number and port "80" a name.
    if "array" in _listed(schema.get("type")):
        schema.setdefault("items", {})  # VS Code fails a whole chat without it.
    if "enum" in schema:
        _reconcile_enum(schema)
    if "default" in schema:
        schema["default"] = default = _as_type(schema["default"], schema)
        if not _fits(default, schema) or default not in schema.get("enum", [default]):
            del schema["default"]  # A model would copy it, and be refused.


def _reconcile_enum(schema: Json) -> None:
    choices = schema.pop("enum")
    if schema.get("type") == "array" and not any(isinstance(choice, list) for choice in choices):
        if "enum" not in schema["items"]:  # They are meant for its items.
            schema["items"] = schema["items"] | {"enum": choices}
            _reconcile_enum(schema["items"])
        return
    typed = (_as_type(choice, schema) for choice in choices)
    distinct = [*{repr(choice): choice for choice in typed}.values()]
    schema["enum"] = distinct
    if not any(_fits(choice, schema) for choice in distinct):
        del schema["type"]


def _fits(value: Any, schema: Json) -> bool:
    if "type" not in schema:
        return True
    kind, kinds = _TYPE_OF.get(type(value), "null"), _listed(schema["type"])
    is_whole = kind == "integer" or (kind == "number" and value.is_integer())
    return kind in kinds or (is_whole and ("number" in kinds or "integer" in kinds))


def _as_type(value: Any, schema: Json) -> Any:
    """Convert a value that is written in the wrong type, such as "1" for an integer or 1.5 for a string."""
    if value is None or _fits(value, schema) or isinstance(value, list | dict):
        return value
    other = _parsed(value) if isinstance(value, str) else msgspec.json.encode(value).decode()
    return other if _fits(other, schema) else value


def with_null(schema: Json) -> Json:
    if "$ref" in schema or "allOf" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    schema = dict(schema)
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema and {"type": "null"} not in schema["anyOf"]:
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    if "type" in schema:
        schema["type"] = _single([*dict.fromkeys([*_listed(schema["type"]), "null"])])
    return schema


def without_null(schema: Json) -> Json:
    """The schema without null. A URL cannot hold one, so the model leaves the argument out instead."""
    schema = dict(schema)
    if "null" in (kinds := _listed(schema.get("type"))) and len(kinds) > 1:
        schema["type"] = _single([kind for kind in kinds if kind != "null"])
        if "enum" in schema:
            schema["enum"] = [choice for choice in schema["enum"] if choice is not None] or [None]
    if len(rest := [choice for choice in schema.get("anyOf", ()) if choice != {"type": "null"}]) == 1:
        beside = {key: value for key, value in schema.items() if key != "anyOf"}
        schema = merged([rest[0], beside])
    return schema


def merged(parts: list[Json]) -> Json:
    """An allOf as one schema, where its parts only add to each other."""
    whole: Json = {}
    parts = [part for part in parts if part]
    if any("$ref" in part for part in parts):
        notes = [part for part in parts if part.keys() <= {"description", "default", "deprecated"}]
        if len(parts) > len(notes) + 1:
            return {"allOf": parts}
    for part in parts:
        for key, value in part.items():
            known: Any = whole.get(key, value)
            if known == value or key in ("description", "default", "format", "deprecated", "writeOnly"):
                whole[key] = value
            elif key == "required":
                whole[key] = [*dict.fromkeys([*known, *value])]
            elif key == "properties":
                both = {name: merged([known[name], value[name]]) for name in known.keys() & value.keys()}
                whole[key] = known | value | both
            elif key == "items":
                whole[key] = merged([known, value])
            elif key in ("type", "enum"):
                # Where nothing would be left, the later part means to override, as a subclass does.
                common = [each for each in _listed(value) if each in _listed(known)] or _listed(value)
                whole[key] = _single(common) if key == "type" else common
            elif key == "additionalProperties" and isinstance(value, bool) and isinstance(known, bool):
                whole[key] = value
            else:
                return {"allOf": parts}
    return whole
