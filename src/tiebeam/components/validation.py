"""Pydantic's reading of a function's arguments, kept quick and bounded however long they are."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from types import GenericAlias
from typing import Any, Literal

import msgspec
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator
from pydantic_core.core_schema import no_info_after_validator_function
from typing_extensions import TypedDict

from tiebeam.components import schemas

_LONG_WORK = 1_000_000
"""Bytes from which validation may take so long that it must let other threads run."""
BULK_VALUES = 50_000
"""Past this many values, a list is read only up to its first fault. Each fault takes some 400 bytes."""
_SCALARS = {"str": str, "int": int, "float": float, "bool": bool}
"""The types that Pydantic's strict mode treats alike in JSON and as Python values."""
_RECORDS = ("model", "dataclass", "typed-dict", "definition-ref", "union", "tagged-union")


class Validator:
    def __init__(self, fields: Mapping[str, Any], public_names: Sequence[str], *, takes_kwargs: bool) -> None:
        self._public_names = tuple(public_names)
        holder = TypedDict("Arguments", fields)  # type: ignore[misc]
        config = ConfigDict(extra="allow" if takes_kwargs else "forbid", allow_inf_nan=False)
        holder.__pydantic_config__ = config  # type: ignore[attr-defined]
        adapter: TypeAdapter[Any] = TypeAdapter(holder)
        self._core: Any = adapter.core_schema
        self._complete: Any = adapter.validator
        # A misspelt field of a nested model is refused too, unless the author has chosen otherwise.
        self._extra: Any = None if _tolerates_extras(self._core) else "forbid"

    def validate(self, data: bytes, strict: bool) -> Any:
        if len(data) > BULK_VALUES:
            try:
                validator = self._yielding if len(data) > _LONG_WORK else self._fail_fast
                return validator.validate_json(data, strict=strict, extra=self._extra)
            except ValidationError:
                if data.count(b",") > BULK_VALUES:
                    raise
        return self._complete.validate_json(data, strict=strict, extra=self._extra)

    @functools.cached_property
    def _fail_fast(self) -> Any:
        # Without _use_prebuilt=False, a nested model would keep its own validator, which does not fail fast.
        return SchemaValidator(_failing_fast(self._core), _use_prebuilt=False)

    @functools.cached_property
    def _yielding(self) -> Any:
        """Pydantic holds the GIL until it is done, unless it calls Python, as this one does for each record."""
        core = _failing_fast(self._core)
        for node in list(schemas.core_nodes(core)):
            for name in ("items_schema", "values_schema"):
                inner = node.get(name)
                if node.get("type") in ("list", "dict") and inner and inner["type"] in _RECORDS:
                    node[name] = no_info_after_validator_function(lambda value: value, inner)
        return SchemaValidator(core, _use_prebuilt=False)

    def read_flat(self, data: bytes | msgspec.Raw) -> Any:
        """A quicker way for arguments that are scalars, or lists of one scalar type. None means: use `validate`."""
        if self._flat:
            parser, validator = self._flat
            with contextlib.suppress(msgspec.DecodeError, ValidationError):
                return validator.validate_python(parser.decode(data), strict=True, extra=self._extra)
        return None

    @functools.cached_property
    def _flat(self) -> tuple[msgspec.json.Decoder[Any], SchemaValidator] | None:
        core = _failing_fast(self._core)
        fields = [_required_part(field["schema"]) for field in core.get("fields", {}).values()]
        scalars = [field.get("items_schema", field) if field["type"] == "list" else field for field in fields]
        if not (self._extra and fields and all(map(_is_scalar, scalars))):
            return None
        lists = [field for field in fields if field["type"] == "list"]
        item_type, *others = {_SCALARS.get(field["items_schema"]["type"], str) for field in lists} or {str}
        if others:
            return None
        for field in lists:
            if field.keys() == {"type", "items_schema", "fail_fast"} and len(field["items_schema"]) == 1:
                field.clear()  # The parser has checked its items, and Pydantic would only copy them.
                field |= {"type": "is-instance", "cls": list}
        member: Any = str | int | float | bool | GenericAlias(list, item_type) | None
        name: Any = Literal[self._public_names]  # The parser then stops at the first unknown name.
        return msgspec.json.Decoder(dict[name, member]), SchemaValidator(core)


def _required_part(core: Any) -> Any:
    while core["type"] in ("nullable", "default") and not core.get("validate_default"):
        core = core["schema"]
    return core


def _is_scalar(core: Any) -> bool:
    if core["type"] == "literal":
        return all(type(choice) is str for choice in core["expected"])
    return core["type"] in _SCALARS


def _tolerates_extras(core: Any) -> bool:
    choices = (
        node.get(key)
        for node in schemas.core_nodes(core)
        for key in ("extra_behavior", "extra_fields_behavior")
    )
    return any(choice in ("allow", "ignore") for choice in choices)


def _failing_fast(part: Any) -> Any:
    """A copy of a Pydantic core schema whose collections each stop at their first fault."""
    if type(part) in (list, tuple):
        return type(part)(map(_failing_fast, part))
    if type(part) is not dict:
        return part
    is_schema = isinstance(kind := part.get("type"), str)  # A model's field may be called "type".
    own = {
        key: value if is_schema and key == "default" else _failing_fast(value) for key, value in part.items()
    }
    return own | {"fail_fast": True} if kind in ("list", "tuple", "set", "frozenset", "dict") else own
