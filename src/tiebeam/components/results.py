"""A tool's return value as a result: whole in its text and in its structured form, and true to its schema."""

from __future__ import annotations

import contextlib
import inspect
import math
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Raw
from msgspec.structs import replace
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from tiebeam.components import schemas
from tiebeam.components.return_types import Traits, as_pydantic_reads, is_described, refuse_foreign, traits_of
from tiebeam.components.schemas import Path
from tiebeam.components.schemas.checker import Checker
from tiebeam.components.schemas.listing import as_listed
from tiebeam.components.schemas.typed_dicts import with_usable_typed_dicts
from tiebeam.components.signatures import parts_of
from tiebeam.components.values import as_bytes, is_from_data_library, plain, simplify
from tiebeam.content import Block, EmbeddedResource, File, RawResult, ToolResult, block_to_wire
from tiebeam.errors import DefinitionError, ToolError, Unsendable
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json


class Results:
    def __init__(
        self, annotation: Any, given: Mapping[str, Any] | None = None, *, is_structured: bool = True
    ) -> None:
        annotation = self._declared = as_pydantic_reads(with_usable_typed_dicts(annotation))
        self._is_structured = is_structured
        self.schema = None if given is None else dict(given)
        self._is_given = given is not None
        self._checker = None if given is None else Checker(given)
        self._is_typed = is_structured and is_described(annotation)
        self._annotation = annotation if self._is_typed else Any
        self._traits = Traits()
        self._wraps: bool | None = None
        if self._is_typed:
            own, self._traits = schemas.for_output(annotation), traits_of(annotation)
            if (
                given is None
                and own.keys() <= {"description"}
                and hasattr(annotation, "__pydantic_serializer__")
            ):
                # Its serializer may write anything.
                self._traits = replace(self._traits, needs_checking=False)
            elif given is None:
                self._wraps = own.get("type") != "object"
                self.schema = schemas.object_of({"result": own}, ["result"]) if self._wraps else own
        self._adapter = schemas.adapter(self._annotation)

    def may_hold_files(self, fn: Any) -> bool:
        """Whether its return type, its body or its module names `File`. Only then are downloads turned on."""
        if self._is_typed:
            return False
        fn = inspect.unwrap(fn)
        named = [*parts_of(self._declared), *getattr(fn, "__globals__", {}).values()]
        code = getattr(fn, "__code__", None)
        return any(each is File for each in named) or bool(code and "File" in code.co_names)

    def listed_schema(self) -> Json | None:
        return self.schema if self._is_given else as_listed(self.schema)

    def accepts(self, structured: Json) -> bool:
        return not self._is_given or self._checker is None or not self._checker.problems(structured)

    def convert(self, value: Any) -> Json:
        try:
            if isinstance(value, ToolResult):
                return self._spelled_out(value)
            if type(value) not in (int, str, dict):
                if type(value) is Raw:  # A JSON object that the tool has encoded itself. It is not checked.
                    return {
                        "content": [{"type": "text", "text": str(value, "utf-8")}],
                        "structuredContent": value,
                    }
                if isinstance(value, RawResult):
                    return dict(value.fields)
                for kind in set(map(type, value)) if isinstance(value, (list, tuple)) else [type(value)]:
                    refuse_foreign(kind)
                value = _unpacked(value)
            if not self._is_typed and self.schema is None and (blocks := self._as_blocks(value)) is not None:
                return {"content": blocks}
            text, structured = self._serialise(value)
        except ValidationError as error:
            first = error.errors(include_url=False)[0]
            raise Unsendable(f"{schemas.field_name(first['loc'])}: {first['msg']}") from None
        except (PydanticSerializationError, ValueError) as error:
            raise Unsendable(_reason(error)) from None
        if not self._is_structured:
            return {"content": [{"type": "text", "text": text}]}
        return {"content": [{"type": "text", "text": text}], "structuredContent": Raw(structured)}

    def _serialise(self, value: Any) -> tuple[str, bytes]:
        if self._traits.validates_twice:
            with contextlib.suppress(PydanticSerializationError, ToolError):
                return self._write(value)
        try:
            checked = (
                self._adapter.validator.validate_python(value, by_name=True) if self._is_typed else value
            )
        except ValidationError as error:
            checked = self._validate_leniently(value, error)
        try:
            return self._write(checked)
        except PydanticSerializationError:
            return self._write(plain(checked))

    def _validate_leniently(self, value: Any, refusal: ValidationError) -> Any:
        """It may hold numpy values, or an ORM's rows whose attributes fill the declared model."""
        validate = self._adapter.validator.validate_python
        try:
            checked = validate(plain(value, keeps_unknown=True), by_name=True, from_attributes=True)
        except ToolError:
            raise refusal from None
        # An object of another kind altogether would pass for a model whose fields all have defaults.
        pairs = (
            zip(value, checked, strict=True) if type(value) is type(checked) is list else [(value, checked)]
        )
        if any(
            not getattr(new, "model_fields_set", True) and type(old) not in (dict, type(new))
            for old, new in pairs
        ):
            raise refusal
        return checked

    def _write(self, value: Any) -> tuple[str, bytes]:
        serializer, traits = self._adapter.serializer, self._traits
        # A scalar cannot cause a warning, and asking for warnings costs more than writing it.
        data = serializer.to_json(
            value, by_alias=True, warnings=type(value) not in (int, str, bool) and "error", fallback=simplify
        )
        # Pydantic writes NaN as null or as a bare word, depending on the model.
        if traits.may_hold_nan and (b"null" in data or b"NaN" in data or b"Infinity" in data):
            _refuse_nan(
                serializer.to_python(value, by_alias=True, warnings=False, fallback=_simplify_or_skip)
            )
        wraps = data[0] != ord("{") if self._wraps is None else self._wraps
        structured = b'{"result":%s}' % data if wraps else data
        if self._is_given or traits.needs_checking:
            self._check(structured)
        return (value if type(value) is str else data.decode()), structured

    def _check(self, structured: bytes) -> None:
        self._checker = self._checker or Checker(self.schema or {})
        for path, problem in self._checker.problems(wire.decode(structured)):
            raise Unsendable(f"{schemas.field_name(path)}: {problem}")

    def _as_blocks(self, value: Any) -> list[Json] | None:
        """The blocks of a value that has no structured form."""
        if value is None:
            return []
        if isinstance(value, bytes):
            value = EmbeddedResource("tiebeam://result", value)
        if isinstance(value, str | Block):
            return [block_to_wire(value)]
        if isinstance(value, list | tuple) and any(isinstance(item, Block) for item in value):
            return [
                block_to_wire(item if isinstance(item, str | Block) else json_text(item)) for item in value
            ]
        return None

    def _spelled_out(self, result: ToolResult) -> Json:
        content = result.content if isinstance(result.content, list | tuple) else [result.content]
        blocks, structured = [block_to_wire(_as_content(item)) for item in content], None
        if result.structured_content is not None and not result.is_error:
            text, data = self._serialise(_unpacked(result.structured_content))
            blocks, structured = blocks or [block_to_wire(text)], Raw(data)
        elif self.schema is not None and not result.is_error:
            raise Unsendable("it has no structured content, which its outputSchema promises")
        meta = None if result.meta is None else dict(result.meta)
        return present(
            content=blocks, structuredContent=structured, isError=result.is_error or None, _meta=meta
        )


def _unpacked(value: Any) -> Any:
    """Convert what Pydantic would misread: it takes a table for its columns' names, and a file for its lines."""
    if is_from_data_library(value):
        with contextlib.suppress(ValueError):  # Writing it will name the fault.
            return simplify(value)
    value = as_bytes(value)
    return list(value) if isinstance(value, Iterator) else value


def _as_content(item: Any) -> Any:
    refuse_foreign(type(item))
    is_content = isinstance(item, str | Block) or (isinstance(item, Mapping) and "type" in item)
    return item if is_content else json_text(item)


def _simplify_or_skip(value: Any) -> Any:
    try:
        return simplify(value)
    except ValueError:
        return None


def json_text(value: Any) -> str:
    """Any value as JSON, for a resource or a chunk."""
    serializer, value = schemas.adapter(Any).serializer, _unpacked(value)
    try:
        data = serializer.to_json(value, by_alias=True, fallback=simplify)
    except PydanticSerializationError:
        data = serializer.to_json(value := plain(value), by_alias=True, fallback=simplify)
    if b"null" in data or b"NaN" in data or b"Infinity" in data:
        _refuse_nan(serializer.to_python(value, by_alias=True, fallback=_simplify_or_skip))
    return data.decode()


def _refuse_nan(value: Any) -> None:
    spelled = to_json(value, inf_nan_mode="constants", fallback=repr, bytes_mode="hex")
    if b"NaN" in spelled or b"Infinity" in spelled:
        for path, number in _non_finite(value, ()):
            raise Unsendable(
                f"{schemas.field_name(path) if path else 'result'} is {number}, which JSON cannot hold"
            )


def _non_finite(value: Any, path: Path) -> Iterator[tuple[Path, float]]:
    if isinstance(value, float) and not math.isfinite(value):
        yield path, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _non_finite(member, (*path, str(key)))
    elif isinstance(value, typing.Collection) and not isinstance(value, str | bytes):
        for index, member in enumerate(value):
            yield from _non_finite(member, (*path, index))


def _reason(error: Exception) -> str:
    """Pydantic's own text repeats the value, which may be a secret."""
    text = str(error)
    if field := re.search(r"field_name='([^']*)'", text):
        return f"{field[1]} does not have its declared type"
    is_plain = type(error) in (ValueError, DefinitionError)
    return text.rstrip(".") if is_plain else "part of it has no JSON form, or not its declared type"
