"""Tools that a config file declares: their parameters as an input schema, and mistakes in them."""

import base64
import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from tiebeam import DefinitionError, ToolError
from tiebeam.extension import Json
from tiebeam.toolkit import HOLD_ONE, HOLD_SEVERAL, did_you_mean

Count = Annotated[int, Field(gt=0)]
Parameters = Mapping[str, Mapping[str, Any]]
_KEYWORDS = {
    "type", "description", "default", "enum", "const", "format", "pattern", "minLength", "maxLength", "minimum",
    "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems", "uniqueItems",
    "minProperties", "maxProperties", "required", "deprecated", "writeOnly", "contentEncoding", "contentMediaType",
    "title", "examples", "properties", "patternProperties", *HOLD_ONE, *HOLD_SEVERAL,
}  # fmt: skip


@contextlib.contextmanager
def blaming(tool: str) -> Iterator[None]:
    """Put the tool's config key before any mistake that is found in its definition."""
    try:
        yield
    except DefinitionError as error:
        raise DefinitionError(f"tools.{tool}: {error}") from None


def input_schema(parameters: Parameters) -> Json:
    """Each parameter is a JSON Schema. It is required unless it has a default or says `required = false`.

    One that is bound to the caller is left out, so the model can neither see nor set it.
    """
    properties, required = {}, []
    for name, parameter in parameters.items():
        if "caller" in parameter:
            continue
        # JSON Schema ignores what it does not know, so a misspelt limit would silently be no limit.
        for keyword in (word for word in parameter if word not in _KEYWORDS and word[:2] != "x-"):
            raise DefinitionError(
                f"parameters.{name} has the unknown key {keyword!r}."
                + did_you_mean(keyword, {*_KEYWORDS, "caller"})
            )
        properties[name] = schema = dict(parameter)
        if schema.pop("required") if isinstance(schema.get("required"), bool) else "default" not in schema:
            required.append(name)
        if schema.get("type") == "array":
            schema.setdefault("items", {})
    return closed_object(properties, required)


def closed_object(properties: Json, required: list[str]) -> Json:
    needed = {"required": required} if required else {}
    return {"type": "object", "properties": properties, **needed, "additionalProperties": False}


def from_base64(name: str, value: Any) -> Any:
    """An argument in base64, or a list of such."""
    if isinstance(value, list):
        return [from_base64(name, item) for item in value]
    try:
        return None if value is None else base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise ToolError(f"{name}: It is not base64.", code="INVALID_ARGUMENTS") from None
