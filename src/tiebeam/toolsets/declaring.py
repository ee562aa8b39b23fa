"""What toolsets share: declared parameters, those bound to the caller, and errors about another system."""

import base64
import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from tiebeam import Caller, DefinitionError, ToolError
from tiebeam.toolkit import (
    HOLD_ONE,
    HOLD_SEVERAL,
    conceal,
    did_you_mean,
    outcome_unknown,
)

Json = dict[str, Any]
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


class CallerParameters:
    """The parameters that say `caller = "id"`, `"email"` or `"claims.NAME"`. False if there are none."""

    def __init__(self, parameters: Parameters) -> None:
        self._bound = {name: _Binding(name, each) for name, each in parameters.items() if "caller" in each}

    def __bool__(self) -> bool:
        return bool(self._bound)

    def __contains__(self, name: str) -> bool:
        return name in self._bound

    def values(self, caller: Caller) -> Json:
        """Each one's value, never null or empty. A caller who lacks one is refused."""
        return {name: binding.value(caller) for name, binding in self._bound.items()}


class _Binding:
    def __init__(self, name: str, parameter: Mapping[str, Any]) -> None:
        source = parameter["caller"]
        if not isinstance(source, str) or not re.fullmatch(r"id|email|claims\..+", source):
            raise DefinitionError(f'parameters.{name}.caller must be "id", "email" or "claims.NAME".')
        for key in sorted(parameter.keys() - {"caller", "type", "items", "description", "in"}):
            raise DefinitionError(
                f"parameters.{name} comes from the caller, who must have it, so it takes no {key!r}."
            )
        self._claim = None if source == "id" else source.removeprefix("claims.")
        self._is_list = parameter.get("type") == "array"
        single = parameter.get("items", {}) if self._is_list else parameter
        self._type = single.get("type", "string") if isinstance(single, Mapping) else None
        if self._type not in ("string", "integer", "boolean"):
            raise DefinitionError(
                f"parameters.{name}.type must be string, integer, boolean or an array of one of them."
            )

    def value(self, caller: Caller) -> Any:
        if caller.is_anonymous:
            raise _forbidden("this call comes from nobody who is signed in")
        found = caller.id if self._claim is None else _claim(caller.claims, self._claim)
        what = "id" if self._claim is None else f"claim {self._claim!r}"
        if found is None or found in ("", [], ()):
            raise _forbidden(f"the caller has no {what}")
        # Some providers send the flag as text.
        if self._claim == "email" and caller.claims.get("email_verified", True) not in (True, "true"):
            raise _forbidden("the caller's email address is not verified")
        items = found if self._is_list and isinstance(found, list | tuple) else [found]
        values = [self._typed(item) for item in items]
        if None in values:
            raise _forbidden(f"the caller's {what} is not of the type {self._type}")
        return values if self._is_list else values[0]

    def _typed(self, value: Any) -> Any:
        """Strict, since MySQL finds the number 0 equal to nearly any text."""
        if self._type == "boolean":
            return value if isinstance(value, bool) else None
        text = str(value) if type(value) in (str, int) else ""
        if self._type == "integer":
            return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) else None
        return text or None


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A claim's own name may hold dots, as a URL does. If none has that name, dots lead into nested objects."""
    if name in claims:
        return claims[name]
    for key, inner in claims.items():
        if name.startswith(f"{key}.") and isinstance(inner, Mapping):
            return _claim(inner, name[len(key) + 1 :])
    return None


def _forbidden(reason: str) -> ToolError:
    return ToolError(f"This tool acts for its caller alone, and {reason}.", code="FORBIDDEN")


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


def brief(text: object, length: int = 2000) -> str:
    """Text from another system, shortened and with secrets hidden, so that an error can quote it."""
    shown = conceal(str(text)).strip()
    return shown if len(shown) <= length else f"{shown[:length]} [and {len(shown) - length} more characters]"


def lost(message: str, *, harmless: bool, **fields: Any) -> ToolError:
    """The error for a request that got no proper answer. `harmless` if it was never sent, or may be repeated."""
    if harmless:
        return ToolError(message, code="UNAVAILABLE", retryable=True, **fields)
    return outcome_unknown(message, **fields)
