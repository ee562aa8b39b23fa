"""JSON Schemas that every client accepts, made from the author's types."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import SchemaError

from tiebeam.errors import DefinitionError
from tiebeam.fields import present
from tiebeam.protocol.wire import Json

T = TypeVar("T")
Path = tuple[str | int, ...]
HOLD_ONE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
HOLD_SEVERAL = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "$defs")
MAX_PROBLEMS = 1000
"""Beyond this many, the problems of one value are not looked at one by one."""
_NULL = {"type": "null"}


def per_type(build: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache by annotation, since many tools share few types. The text tells Literal[1] from Literal[True]."""
    cached = functools.lru_cache(4096)(lambda annotation, _: build(annotation))

    def look_up(annotation: Any) -> T:
        try:
            hash(annotation)
        except TypeError:
            return build(annotation)
        text = repr(annotation)  # A long one is a list of choices, which may differ on every call.
        return cached(annotation, text) if len(text) < 1000 else build(annotation)

    return look_up


@per_type
def adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


@per_type
def for_input(annotation: Any) -> Json:
    return _generate(annotation, "validation")


@per_type
def for_output(annotation: Any) -> Json:
    return _generate(annotation, "serialization")


@functools.cache
def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012
        _wraps_model: Json | None = None

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def enum_schema(self, schema: Any) -> Json:
            generated = super().enum_schema(schema)
            if self.mode == "serialization" and issubclass(schema["cls"], enum.Flag):
                # Flags can be combined, into numbers that no member has.
                bits = ", ".join(f"{flag.value} ({flag.name})" for flag in schema["members"])
                return {
                    "type": "integer",
                    "description": f"{generated.get('description', '')} Flags: {bits}.".strip(),
                }
            return generated

        def ser_schema(self, schema: Any) -> Json | None:
            # Pydantic would show the declared type, though the author's function may write anything.
            is_one_field = schema.get("is_field_serializer") and schema["type"] == "function-plain"
            if _is_unannotated(schema) and not is_one_field and schema is not self._wraps_model:
                return {}
            return super().ser_schema(schema)

        def generate_inner(self, schema: Any) -> Json:
            if schema["type"] == "model" and schema.get("serialization", {}).get("type") == "function-wrap":
                self._wraps_model = schema["serialization"]
            return super().generate_inner(schema)

        def model_schema(self, schema: Any) -> Json:
            generated = super().model_schema(schema)
            if self.mode == "serialization" and _is_unannotated(schema.get("serialization", {})):
                # It starts from these fields, and may drop or change any. Only their meaning is known.
                generated.pop("required", None)
                for name, field in generated.get("properties", {}).items():
                    generated["properties"][name] = present(description=field.get("description"))
            return generated

        def decimal_schema(self, schema: Any) -> Json:
            generated = super().decimal_schema(schema)
            for choice in generated.get("anyOf", ()):
                if choice["type"] == "string":
                    choice.pop("pattern", None)  # Its look-aheads are more than several clients can compile.
                    choice["format"] = "decimal"
            return generated

    return Untitled


def _is_unannotated(serializer: Json) -> bool:
    """Whether it is an author's function without a return type."""
    module = getattr(serializer.get("function"), "__module__", "pydantic") or ""
    return "return_schema" not in serializer and not module.startswith("pydantic")


def _generate(annotation: Any, mode: Literal["validation", "serialization"]) -> Json:
    try:
        schema = adapter(annotation).json_schema(mode=mode, schema_generator=_generator())
    except PydanticUserError as error:
        advice = "Use a Pydantic model, a dataclass, a TypedDict, or types such as str, int, list and dict."
        if error.code in ("typed-dict-version", "class-not-fully-defined"):
            advice = error.message.splitlines()[0]
        raise DefinitionError(f"{annotation!r} has no JSON form. {advice}") from None
    except SchemaError as error:
        raise DefinitionError(
            f"Pydantic refuses it: {str(error).splitlines()[-1].removeprefix('error: ')}."
        ) from None
    definitions = schema.pop("$defs", {})
    for name, named in ((getattr(annotation, "__name__", ""), schema), *definitions.items()):
        if "properties" in named or "enum" in named or named.get("title") == name:
            named.pop("title", None)
    recursive = [name for name in definitions if name in _reachable(name, definitions)]

    def tidy(node: Any, is_root: bool = False) -> Any:
        if not isinstance(node, dict):
            return node
        if (name := _target(node)) in definitions and (is_root or name not in recursive):
            return tidy({**definitions[name], **_without(node, "$ref")})
        return _suit_clients(map_children(node, tidy), mode == "validation")

    kept = {name: tidy(definitions[name]) for name in recursive}
    return {**tidy(schema, is_root=True), **({"$defs": kept} if kept else {})}


def _target(node: Json) -> str:
    return str(node.get("$ref", "")).removeprefix("#/$defs/")


def _reachable(start: str, definitions: Json) -> set[str]:
    found: set[str] = set()
    unvisited = [start]
    while unvisited:
        fresh = {_target(node) for node in nodes(definitions[unvisited.pop()])} & definitions.keys() - found
        found |= fresh
        unvisited += fresh
    return found


def _without(node: Json, *keys: str) -> Json:
    return {key: value for key, value in node.items() if key not in keys}


def map_children(node: Json, change: Callable[[Any], Any]) -> Json:
    node = dict(node)
    for key, value in node.items():
        if key in HOLD_ONE:
            node[key] = change(value)
        elif key in HOLD_SEVERAL:
            node[key] = [change(child) for child in value]
        elif key in _NAMED:
            node[key] = {name: change(child) for name, child in value.items()}
    return node


def nodes(schema: Any) -> Iterator[Json]:
    """The schema and all that it holds."""
    if isinstance(schema, dict):
        yield schema
        children: list[Any] = []
        map_children(schema, children.append)
        for child in children:
            yield from nodes(child)


def core_nodes(core: Any) -> Iterator[Json]:
    """Every part of a Pydantic core schema."""
    if isinstance(core, dict):
        yield core
        core = [
            value for key, value in core.items() if key not in ("default", "metadata") or "type" not in core
        ]
    for child in core if isinstance(core, list | tuple) else ():
        yield from core_nodes(child)


def _suit_clients(node: Json, is_input: bool) -> Json:
    node.pop("discriminator", None)  # It names definitions that are now inlined.
    if node.get("type") == "array" and not (node.get("items") and "prefixItems" not in node):
        # Draft-07 applies `items` to the leading members too, so it must admit them all.
        members = [*node.get("prefixItems", ()), *([node["items"]] if node.get("items") else ())]
        kinds = [kind for index, kind in enumerate(members) if kind not in members[:index]]
        node["items"] = (
            {} if not kinds or True in kinds else kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
        )
    if not is_input and node.get("format") in ("date-time", "time", "duration"):
        del node["format"]  # Clients enforce RFC 3339, which has no times without a zone.
    if not is_input:  # Pydantic declares these constraints, but the JSON that it writes may break them.
        node.pop("uniqueItems", None)
        if node.get("additionalProperties") is False:
            del node["additionalProperties"]
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
    if isinstance(names := node.get("propertyNames"), dict) and names.get("type") in ("integer", "number"):
        # The keys of JSON are strings, also where the type's are numbers.
        node["propertyNames"] = {"enum": list(map(str, names["enum"]))} if "enum" in names else {}
    for keyword in ("required", "examples"):  # As in Field(required=True), which makes a schema invalid.
        if not isinstance(node.get(keyword, []), list):
            del node[keyword]
    if is_input and "properties" in node:
        required = node.get("required", ())
        node["properties"] = {
            name: child if name in required else as_optional(child)
            for name, child in node["properties"].items()
        }
    return node


def as_optional(node: Json) -> Json:
    """The schema of a field that may be left out, without its null, so that it shows one plain type."""
    if node.get("default", ...) is None:
        node = _without(node, "default")
    if _NULL in node.get("anyOf", ()):
        others = [choice for choice in node["anyOf"] if choice != _NULL]
        return {**(others[0] if len(others) == 1 else {"anyOf": others}), **_without(node, "anyOf")}
    return node


def defaults(properties: Mapping[str, Any]) -> Json:
    members = properties.items()
    return {
        name: member["default"]
        for name, member in members
        if isinstance(member, Mapping) and "default" in member
    }


def object_of(properties: Mapping[str, Json], required: Iterable[str]) -> Json:
    """An object schema. Recursive definitions move to its root, where references point."""
    schema: Json = {
        "type": "object",
        "properties": {name: _without(p, "$defs") for name, p in properties.items()},
    }
    if required := list(required):
        schema["required"] = required
    for member in properties.values():
        for name, definition in member.get("$defs", {}).items():
            if schema.setdefault("$defs", {}).setdefault(name, definition) != definition:
                raise DefinitionError(f"Two recursive types are both named {name}. Rename one.")
    return schema


def field_name(path: Iterable[str | int]) -> str:
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in path)
    return name.removeprefix(".") or "(top level)"


def follow(root: Any, reference: str) -> Any:
    """What a $ref within one document leads to, or None."""
    node = root
    try:
        for step in unquote(reference.partition("#")[2]).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return node
