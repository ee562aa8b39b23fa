"""A call's arguments: their schema, their validation and their repair."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, NotRequired, get_args, get_origin

from msgspec import Raw
from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python
from typing_extensions import TypedDict

from tiebeam.components import schemas
from tiebeam.components.crowding import CROWD_SIZE, refuse_crowded
from tiebeam.components.function import Function
from tiebeam.components.problems import (
    LISTED_PROBLEMS,
    Problem,
    against_schema,
    deserves_lax_mode,
    from_pydantic,
    refusal,
)
from tiebeam.components.schemas import Path
from tiebeam.components.schemas.checker import Checker
from tiebeam.components.schemas.listing import as_listed
from tiebeam.components.schemas.repair import Repairer, screening_test
from tiebeam.components.schemas.typed_dicts import with_usable_typed_dicts
from tiebeam.components.signatures import EMPTY, metadata_of, without_alias
from tiebeam.components.validation import BULK_VALUES, Validator
from tiebeam.errors import DefinitionError, ToolError
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.protocol.arguments import decode_arguments, encode_exactly, too_deep
from tiebeam.protocol.wire import Json

_SUGGESTION_SIZE = 8192


def to_camel(name: str) -> str:
    first, *rest = name.strip("_").split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


class Parameter:
    def __init__(self, name: str, annotation: Any, default: Any, camel_case: bool) -> None:
        self.name = name
        self.public_name = to_camel(name) if camel_case else name
        self.field = None
        self.default = default
        self.required = default is EMPTY
        self.other_names: list[str] = []
        """Its further aliases, which work and are not listed."""
        annotation, metadata = with_usable_typed_dicts(annotation), metadata_of(annotation)
        if not get_args(annotation) and any(isinstance(each, FieldInfo) for each in metadata):
            annotation = without_alias(annotation)  # A Field's default counts only outside a type alias.
        # As in Annotated[str, "The city"], or with typing_extensions' Doc.
        notes = (getattr(each, "documentation", each) for each in metadata)
        self._note = next((note for note in notes if isinstance(note, str)), None)
        if isinstance(default, FieldInfo) or get_origin(annotation) is Annotated:
            annotation = Annotated[annotation, default] if isinstance(default, FieldInfo) else annotation
            self.field = FieldInfo.from_annotation(annotation)
            if not self.field.is_required():
                if (
                    not isinstance(default, FieldInfo)
                    and default is not EMPTY
                    and default != self.field.default
                ):
                    raise DefinitionError(
                        f"{name!r} has one default in its Field and another after =. Remove one."
                    )
                self.required, self.default = False, EMPTY  # The validator supplies it.
            elif isinstance(default, FieldInfo):
                self.required, self.default = True, EMPTY
            alias = self.field.validation_alias
            names = [each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)]
            if alias is not None and not names:
                raise DefinitionError(f"{name!r} has an AliasPath, which no schema can show. Use a model.")
            self.public_name, self.other_names = (names[0], names[1:]) if names else (self.public_name, [])
        self.annotation = annotation
        try:
            self.schema = self._schema()
        except DefinitionError as error:
            cause = str(error).replace(f"<class '{__name__}.Holder'>", "It")
            raise DefinitionError(f"The type of {name!r} is unusable: {cause}") from None

    def _schema(self) -> Json:
        if self.field is None:
            return schemas.for_input(self.annotation)
        # Settings such as an alias or a default only work on a field, so it is given an object to live in.
        holder = schemas.for_input(TypedDict("Holder", {"field": self.annotation}))  # type: ignore[operator]
        (schema,) = holder["properties"].values()
        return {**schema, **present(**{"$defs": holder.get("$defs")})}

    def published(self, description: str | None) -> Json:
        schema = dict(self.schema if self.required else schemas.as_optional(self.schema))
        if (description := self._note or description) and not (self.field and self.field.description):
            schema["description"] = description
        if self.default is not EMPTY and self.default is not None:
            try:
                schema["default"] = wire.decode(wire.encode(to_jsonable_python(self.default)))
            except (PydanticSerializationError, ValueError):
                schema.pop("default", None)
        if schema.get("default", ...) is None and not self.required:  # It is NaN or infinite.
            del schema["default"]
        return schema


class Inputs:
    """Reads one function's arguments. The validator is built on the first call, to keep start-up short."""

    def __init__(self, function: Function, camel_case: bool, given: Mapping[str, Any] | None = None) -> None:
        if function.takes_kwargs and given is None:
            raise DefinitionError("**kwargs has no schema. Name each parameter, or pass input_schema=.")
        if function.takes_args and given is None:
            raise DefinitionError("Arguments are passed by name, so make *args an ordinary list parameter.")
        self._function = function
        self._given = None if given is None else dict(given)
        self._checker = None if given is None else Checker(given)
        self.parameters = [
            Parameter(name, annotation, default, camel_case and given is None)
            for name, (annotation, default) in function.parameters.items()
        ]
        self.defaults = {p.name: p.default for p in self.parameters if p.default is not EMPTY}
        self.bare_schema = self._given or self._build({})
        """The schema without the docstring's descriptions, which only a listing needs."""
        self.python_names = function.parameters.keys() | (self._given or {}).get("properties", {}).keys()

    def _build(self, described: Mapping[str, str]) -> Json:
        properties = {
            p.public_name: p.published(described.get(p.name) or described.get(p.public_name))
            for p in self.parameters
        }
        if len(properties) < len(self.parameters):
            raise DefinitionError("Two parameters are published under one name. Rename one.")
        return schemas.object_of(properties, (p.public_name for p in self.parameters if p.required))

    @functools.cached_property
    def documentation(self) -> tuple[str | None, dict[str, str]]:
        """The description, and that of each argument."""
        names = {name for p in self.parameters for name in (p.name, p.public_name)}
        if (
            self._given
        ):  # A given schema is not edited, so what it leaves undescribed stays in the description.
            members = self._given.get("properties", {}).items()
            names = {name for name, member in members if isinstance(member, dict) and "description" in member}
        return self._function.documentation(names)

    def schema(self) -> Json:
        return self._given or as_listed(self._build(self.documentation[1]))

    @functools.cached_property
    def _validator(self) -> Validator:
        fields = {}
        for p in self.parameters:
            annotation = p.annotation
            if p.public_name != p.name and not p.other_names:
                annotation = Annotated[annotation, Field(validation_alias=p.public_name)]
            fields[p.name] = annotation if p.required else NotRequired[annotation]
        names = [p.public_name for p in self.parameters]
        return Validator(fields, names, takes_kwargs=self._function.takes_kwargs)

    def read(self, data: bytes | Raw, ignored: Collection[str]) -> tuple[dict[str, Any], bytes | Raw]:
        """The values for the function, and the JSON that they were read from after any repair."""
        may_be_flat = len(data) > BULK_VALUES and not (self._checker or self._needs_screening)
        if may_be_flat and (values := self._validator.read_flat(data)):
            return values, data
        try:
            values, problems, data = self._attempt(bytes(data), strict=True)
            if problems:
                values, data = self._repair(data, problems, ignored)
        except RecursionError:
            raise too_deep() from None
        return values, data

    def _repair(self, data: bytes, problems: list[Problem], ignored: Collection[str]) -> tuple[Json, bytes]:
        given = decode_arguments(data, exactly=True)
        known = self.bare_schema.get("properties", ())
        arguments = {name: value for name, value in given.items() if name in known or name not in ignored}
        # A repair can reveal more to repair: the JSON inside a string, or a "null" that has become null.
        for _ in range(3):
            repairer = Repairer(self.bare_schema, {p.path[-1] for p in problems if p.is_null and p.path})
            faulty = {problem.path[0] for problem in problems if problem.path}
            repaired = repairer.repair_members(arguments, self.bare_schema, faulty)
            # With every JSON type right, lax mode only admits what the author's own validators convert.
            values, problems, data = self._attempt(encode_exactly(repaired), strict=repairer.has_wrong_type)
            if not problems or repaired == arguments:
                break
            arguments = repaired
        if problems and not self._checker and all(deserves_lax_mode(p, repaired) for p in problems):
            values, problems, data = self._attempt(data, strict=False)
        if problems:
            raise self._refusal(repaired, problems)
        return values, data

    @functools.cached_property
    def _needs_screening(self) -> Callable[[bytes], bool] | None:
        """The test for whether arguments need `Repairer.screen`, or None if no parameter's type ever does."""
        parts = (part for parameter in self.parameters for part in schemas.nodes(parameter.schema))
        is_at_risk = any(part.get("format") in ("decimal", "date", "date-time") for part in parts)
        return screening_test(self.bare_schema) if is_at_risk else None

    def _attempt(self, data: bytes, *, strict: bool) -> tuple[dict[str, Any], list[Problem], bytes]:
        if not (self._needs_screening and self._needs_screening(data)):
            return *self._validated(data, strict), data
        timestamps: list[Path] = []
        arguments, schema = decode_arguments(data, exactly=True), self.bare_schema
        data = encode_exactly(Repairer(schema).screen(arguments, [schema], (), timestamps))
        values, problems = self._validated(data, strict)
        advice = "Write dates as 2027-01-31, and times as 2027-01-31T09:30:00Z"
        return values, problems + [Problem(path, advice) for path in timestamps], data

    def _validated(self, data: bytes, strict: bool) -> tuple[dict[str, Any], list[Problem]]:
        if self._checker:
            arguments = decode_arguments(data)
            if problems := against_schema(self._checker, self.bare_schema, arguments):
                return {}, problems
            if not self.parameters and self._function.takes_kwargs:
                return arguments, []
        if len(data) > CROWD_SIZE and not self._function.takes_kwargs:
            refuse_crowded(data, self.bare_schema)
        try:
            return self._validator.validate(data, strict), []
        except ValidationError as error:
            if (count := error.error_count()) > schemas.MAX_PROBLEMS:
                text = f"The arguments hold {count} invalid values. Check this one against its schema"
                return {}, [Problem((name,), text) for name in list(decode_arguments(data))[:LISTED_PROBLEMS]]
            found = error.errors(include_url=False, include_context=False)
        if found[0]["type"] == "json_invalid" and not found[0]["loc"] and "recursion" in found[0]["msg"]:
            raise too_deep()
        return {}, list(map(from_pydantic, found))

    def _refusal(self, arguments: Json, problems: list[Problem]) -> ToolError:
        guide, suggestion = Repairer(self.bare_schema, guess=True), None
        if len(wire.encode(arguments)) <= _SUGGESTION_SIZE:
            guessed = guide.repair_members(arguments, self.bare_schema)
            if guessed != arguments and not self._attempt(encode_exactly(guessed), strict=True)[1]:
                suggestion = guessed
        return refusal(problems, guide, suggestion)
