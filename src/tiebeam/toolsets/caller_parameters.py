"""Declared parameters whose values come from the caller's identity, and never from the model."""

import re
from collections.abc import Mapping
from typing import Any

from tiebeam import Caller, DefinitionError, ToolError
from tiebeam.extension import Json
from tiebeam.toolsets.declaring import Parameters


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
