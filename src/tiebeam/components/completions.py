"""Suggestions for an argument of a prompt or a resource template, while the user types it."""

from collections.abc import Callable, Iterable
from typing import Any

from tiebeam.components.base import Component, Conventions
from tiebeam.components.function import Function
from tiebeam.errors import DefinitionError
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json, TypedSoFar

MAX_VALUES = 100  # The specification's limit.
_OFFERED = ("value", "argument", "arguments", "ref")


class Completer:
    def __init__(
        self, fn: Callable[..., Any], ref: str | None, argument: str | None, conventions: Conventions
    ) -> None:
        self.function = Function(fn, conventions.suppliers)
        self.ref = ref
        self.argument = argument
        for name in self.function.parameters.keys() - _OFFERED:
            raise DefinitionError(
                f"Nothing fills {name!r}. A completion function may take {', '.join(_OFFERED)}."
            )


def completers_for(component: Component, argument: str, completers: Iterable[Completer]) -> list[Completer]:
    """Those that apply, the most specific first."""
    names = {None, argument, *(p.name for p in component.inputs.parameters if p.public_name == argument)}
    refs = (None, component.key, component.name)
    fitting = (each for each in completers if each.ref in refs and each.argument in names)
    return sorted(fitting, key=lambda each: (each.argument is None, each.ref is None))


def choices_from_schema(component: Component, typed: TypedSoFar) -> list[str]:
    choices = _choices(component.inputs.bare_schema.get("properties", {}).get(typed.name, {}))
    return [choice for choice in choices if choice.lower().startswith(typed.value.lower())]


def completion_result(values: list[str]) -> Json:
    shown = values[:MAX_VALUES]
    return {"completion": {"values": shown, "total": len(values), "hasMore": len(values) > len(shown)}}


def _choices(schema: Json) -> list[str]:
    own = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    own = own or ([True, False] if schema.get("type") == "boolean" else [])
    texts = [
        value if isinstance(value, str) else wire.encode(value).decode() for value in own if value is not None
    ]
    return texts + [choice for member in schema.get("anyOf", ()) for choice in _choices(member)]
