"""What a tool's return annotation says: whether it has a schema, and which checks its values need."""

from __future__ import annotations

import contextlib
import inspect
import io
import re
import types
import typing
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from msgspec import Struct
from pydantic import PydanticUserError, create_model

from tiebeam.components import schemas
from tiebeam.components.signatures import Unresolved, parts_of, without_alias
from tiebeam.components.values import DATA_LIBRARIES
from tiebeam.content import Block, RawResult, ToolResult
from tiebeam.errors import DefinitionError
from tiebeam.peers import is_from_peer

_UNDESCRIBED = re.compile(rf"\b(?:{'|'.join(DATA_LIBRARIES)}|sqlite3|sqlalchemy\.engine)\.")
"""The libraries whose types Pydantic has no schema for, and whose values `simplify` can write."""
_COUNTERPARTS = {
    "CallToolResult": "ToolResult", "TextContent": "Text", "ImageContent": "Image", "AudioContent": "Audio",
    **{name: name for name in ("ToolResult", "Image", "Audio", "File", "ResourceLink", "EmbeddedResource")},
}  # fmt: skip


def refuse_foreign(kind: type) -> None:
    """Written out as plain data, another library's result would lose its images, and pass an error as a success."""
    if kind.__name__ in _COUNTERPARTS and is_from_peer(kind):
        ours = _COUNTERPARTS[kind.__name__]
        raise DefinitionError(
            f"{kind.__name__} is another library's type. Return tiebeam.{ours} instead, or take the server's "
            "class from tiebeam.compat."
        )


def _holds_content(annotation: Any, aliases: tuple[Any, ...] = ()) -> bool:
    """Whether the annotation is content, or a list or union with some."""
    if (meant := without_alias(annotation)) is not annotation:  # An alias may refer to itself.
        return annotation not in aliases and _holds_content(meant, (*aliases, annotation))
    origin = typing.get_origin(annotation)
    if origin is None:
        if not isinstance(annotation, type):
            return False
        refuse_foreign(annotation)
        return issubclass(
            annotation, Block | ToolResult | RawResult | bytes | bytearray | memoryview | io.BytesIO
        )
    members = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _holds_content(members[0], aliases)
    is_mapping = isinstance(origin, type) and issubclass(origin, Mapping)
    is_union = origin in (typing.Union, types.UnionType)
    return not is_mapping and any(_holds_content(m, aliases) for m in members if is_union or m is not bytes)


def as_pydantic_reads(annotation: Any) -> Any:
    """An iterator is sent as a list, and a plain class by the attributes that it declares."""
    if typing.get_origin(annotation) in (Iterator, Generator) and typing.get_args(annotation):
        return types.GenericAlias(list, typing.get_args(annotation)[:1])
    is_plain = type(annotation) is type and not hasattr(annotation, "__attrs_attrs__")
    if not is_plain or not inspect.get_annotations(annotation):
        return annotation
    with contextlib.suppress(DefinitionError):
        schemas.for_output(annotation)
        return annotation
    try:
        hints = typing.get_type_hints(annotation, include_extras=True).items()
        fields: Any = {name: (hint, getattr(annotation, name, ...)) for name, hint in hints if name[0] != "_"}
        return create_model(annotation.__name__, __doc__=annotation.__doc__, **fields)
    except (NameError, PydanticUserError):
        return annotation


def is_described(annotation: Any) -> bool:
    """False for a return type that has no schema, though its values can be sent."""
    if annotation in (Any, None, type(None)) or _holds_content(annotation):
        return False
    if any(isinstance(part, Unresolved) for part in parts_of(annotation)):
        return False
    try:
        schemas.for_output(annotation)
    except DefinitionError as error:
        records = (
            hasattr(part, "__struct_fields__") or hasattr(part, "__attrs_attrs__")
            for part in parts_of(annotation)
        )
        if any(records) or _UNDESCRIBED.search(str(error.__context__)):
            return False
        raise DefinitionError(f"Its return type is unusable: {error}") from None
    return True


class Traits(Struct):
    """Which checks a type needs beyond Pydantic's. Each costs a pass over the result."""

    may_hold_nan: bool = True
    needs_checking: bool = False
    """Pydantic takes an instance as it is, though it may have been changed, or made without validation."""
    validates_twice: bool = False
    """Validating an instance would run its model validators again, which may change it."""


@schemas.per_type
def traits_of(annotation: Any) -> Traits:
    parts = list(schemas.nodes(schemas.for_output(annotation)))
    core = list(schemas.core_nodes(schemas.adapter(annotation).core_schema))
    may_hold_nan = any(
        part.get("type") == "number"
        or not part.keys() & {"type", "anyOf", "oneOf", "$ref"}
        or part.get("additionalProperties") is True
        for part in parts
    )
    models = [node["cls"] for node in core if node.get("type") == "model"]
    if models and all(model.model_config.get("ser_json_inf_nan") in ("null", "strings") for model in models):
        may_hold_nan = False  # The author has said how to write it.
    has_objects = any(node.get("type") in ("model", "dataclass") for node in core)
    wrapped = (
        node["schema"]
        for node in core
        # A serializer's node has the same type, but a bare function.
        if node.get("type") in ("function-after", "function-wrap") and isinstance(node["function"], dict)
    )
    validates_twice = any(inner["type"] in ("model", "dataclass") for inner in wrapped)
    is_custom = any("serialization" in node for node in core)
    return Traits(may_hold_nan, has_objects or is_custom, validates_twice)
