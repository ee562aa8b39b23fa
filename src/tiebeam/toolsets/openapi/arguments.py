"""An operation's parameters and body as one object of arguments."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tiebeam import DefinitionError
from tiebeam.extension import Json
from tiebeam.toolkit import HOLD_ONE, HOLD_SEVERAL, quoted
from tiebeam.toolsets.declaring import closed_object
from tiebeam.toolsets.http.bodies import essence, is_json, is_text
from tiebeam.toolsets.http.operation import Requirement, header_slot
from tiebeam.toolsets.http.styles import FORM, MULTIPART, Slot
from tiebeam.toolsets.idempotency import is_idempotency_key

from .document import as_object
from .flattening import FLAT_KEYWORDS, flattened, tag_values
from .keywords import without_null
from .media_types import JSON_PATCH, PATCH_STEP, concrete_type, is_base64, is_file, preference
from .names import safe_name
from .policy import Policy
from .schemas import Converter
from .swagger import is_true

_IMPLIED_HEADERS = ("accept", "content-type", "content-length", "authorization", "host", "user-agent")
"""Header parameters that need no value even if required. OpenAPI 3 ignores some, and the HTTP client sets the rest."""


class Arguments:
    def __init__(self, converter: Converter, policy: Policy) -> None:
        self._converter = converter
        self._policy = policy
        self._properties: Json = {}
        self._required: list[str] = []
        self.slots: dict[str, Slot] = {}
        self.bound: Json = {}
        """The parameters that come from the caller, by the names of their slots."""
        self.requirements: list[Requirement] = []
        self.key_header: str | None = None

    def schema(self) -> Json:
        definitions = self._converter.definitions()
        schema = closed_object(self._properties, self._required) | (
            {"$defs": definitions} if definitions else {}
        )
        self._refuse_bound_names(*self._properties.values(), *definitions.values())
        return schema

    def _refuse_bound_names(self, *schemas: Json) -> None:
        """Refuse a bound name nested in an argument: the model could set it there, and act as another caller."""
        bound = self._policy.bound
        for name in (name for schema in schemas if bound for name in _names(schema) if name in bound):
            self._policy.seen.add(name)
            raise DefinitionError(
                f"It has {name} inside an argument, where it cannot be bound to the caller."
            )

    def _add(self, slot: Slot, schema: Json, is_required: object, description: object = None) -> str | None:
        """Returns the argument's name, or None where the model does not set it."""
        key = (
            slot.name if slot.place in ("body", "filename") else self._policy.spelling(slot.name, slot.place)
        )
        if slot.place not in ("body", "filename") and key in self._policy.bound:
            name = f"{slot.place} {slot.name}"  # No argument can have this name.
            self.slots[name], self.bound[name] = slot, self._policy.bound[key]
            return None
        if slot.place not in ("body", "filename", "path") and key in self._policy.omit:
            return None
        label = f"{slot.name.removesuffix('[]')}_filename" if slot.place == "filename" else slot.name
        name = safe_name(label, self.slots)
        notes = [description if isinstance(description, str) and description else schema.get("description")]
        if slot.place != "filename" and (not label.isascii() or name != safe_name(label, ())):
            notes.append(f"This is the {'body' if slot.place == 'field' else slot.place}'s {slot.name}.")
        if slot.binary and slot.place == "field":
            notes.append("The file's bytes, in base64.")
        text = " ".join(filter(None, notes))
        self.slots[name], self._properties[name] = slot, schema | ({"description": text} if text else {})
        if is_required:
            self._required.append(name)
        return name

    def add_parameter(self, parameter: Json) -> None:
        name, place, policy = parameter["name"], parameter["in"], self._policy
        is_required = is_true(parameter.get("required")) or place == "path"
        kind, media = next(iter(as_object(parameter.get("content")).items()), ("", parameter))
        style = "json" if kind and is_json(essence(kind)) else parameter.get("style")
        explode = is_true(parameter.get("explode", place == "query" and style in (None, "form")))
        if place == "path":
            slot = policy.slashes.slot(name, str(style or "simple"), explode)
        elif place == "query":
            if name in policy.upstream.query:
                return
            slot = Slot(name, "query", str(style or "form"), explode)
        elif place == "querystring":
            slot = Slot(name, "querystring", media_type=essence(kind) or FORM)
        elif place == "header" and policy.spelling(name, place) in (*policy.bound, *policy.header_arguments):
            slot = header_slot(name, policy.upstream.headers, str(style or "simple"), explode)
        else:
            self._pass_over(name, place, is_required)
            return
        schema = without_null(self._converter.convert(as_object(media).get("schema")))
        # GitLab types a project's id as an integer, but also takes a path such as group/app.
        if slot.slashes == "encode" and schema.get("type") == "integer":
            schema["type"] = ["integer", "string"]
        if slot.media_type == FORM:
            slot.members = self._form_fields(schema, as_object(media))
        self._add(slot, schema, is_required, parameter.get("description"))

    def _pass_over(self, name: str, place: str, is_required: bool) -> None:
        """A parameter that is no argument. The operation is of no use if it is required and nothing sets it."""
        if self._policy.spelling(name, place) in self._policy.omit:
            return
        if place not in ("header", "cookie"):
            problem = f"The parameter {name} is in {quoted(place)}, which OpenAPI does not have."
            if is_required:
                raise DefinitionError(problem)
            self._converter.problems[f"{problem} It is left out."] = None
        if not is_required:
            return
        if place == "header" and is_idempotency_key(name):
            self.key_header = name.lower()
        elif (name.lower() if place == "header" else "cookie") not in (
            *_IMPLIED_HEADERS,
            *self._policy.upstream.headers,
        ):
            others = "headers, header_arguments or omit" if place == "header" else "headers or omit"
            raise DefinitionError(f"It needs the {place} {name}, which is no argument. Put it in {others}.")

    def add_body(self, body: Json, content: Mapping[str, Json]) -> str:
        """Returns the media type to send."""
        written = min(content, key=lambda kind: preference(essence(kind), content[kind]))
        media, is_required = content[written], is_true(body.get("required"))
        schema, kind = self._converter.convert(media.get("schema")), essence(written)
        if "*" in kind or not re.fullmatch(r"[\w.+-]+/[\w.+-]+(\s*;[ -~]*)?", written.strip(), re.ASCII):
            written = kind = concrete_type(kind, schema)
        if kind == MULTIPART and "properties" not in schema and self._is_binary(schema):
            # A form's fields need names. Jira's document gives none, and its manual says "file".
            schema = {"type": "object", "properties": {"file": schema}, "required": ["file"]}
        if kind == JSON_PATCH and schema.get("type") != "array" and "anyOf" not in schema:
            schema = {"type": "array", "items": PATCH_STEP, "description": "A JSON Patch."}
        is_form = kind in (FORM, MULTIPART) or (kind.startswith("multipart/") and "properties" in schema)
        texts = (body.get("description"), schema.get("description"))
        description = " ".join(dict.fromkeys(text for text in texts if text and isinstance(text, str)))
        if is_form or is_json(kind):
            tag = self._converter.discriminating_property(media.get("schema"))
            flat, variants = flattened(without_null(schema), tag)
            if self._can_spread(flat, is_required, is_form):
                self._spread(flat, is_required, media if is_form else None, kind, tag, variants)
            else:
                self._add_whole(schema, is_required, media if is_form else None, kind, description)
        else:
            self._refuse_bound_names(schema)
            stays_base64 = any(map(is_base64, self._converter.alternatives(schema)))
            is_binary = self._is_binary(schema) or not (stays_base64 or is_text(kind))
            note = f"{kind}{', in base64' * (is_binary or stays_base64)}. {description}".strip()
            self._add(Slot("body", "body", binary=is_binary), {"type": "string"}, is_required, note)
        # Keep the media type's parameters, which may choose the API's version. Text is always sent in UTF-8.
        return kind if is_form else re.sub(r"(?i)(charset=)[^;]*", r"\1utf-8", written.strip())

    def _can_spread(self, schema: Json, is_required: bool, is_form: bool) -> bool:
        """Whether the body's members can stand beside the parameters, which models find easier."""
        members, needed = schema.get("properties", {}), {*schema.get("required", ())}
        if is_form:
            return bool(members) and all(name in members for name, _ in self._members(schema))
        is_plain = schema.keys() <= FLAT_KEYWORDS and not schema.get("additionalProperties")
        is_apart = not any(self.slots[name].name in members for name in self._properties)
        return bool(
            members and is_plain and is_apart and needed <= members.keys() and (is_required or not needed)
        )

    def _spread(
        self,
        schema: Json,
        is_required: bool,
        form: Json | None,
        kind: str,
        tag: str | None,
        variants: list[Json],
    ) -> None:
        names: dict[str, str] = {}
        undescribed = [member for member in schema.get("required", ()) if member not in schema["properties"]]
        for member, shape in (schema["properties"] | {member: {} for member in undescribed}).items():
            slot = Slot(member, "field") if form is None else self._field(member, shape, form)
            is_needed = member in schema.get("required", ())
            note = "Required with any other field of the body." if is_needed and not is_required else ""
            text = f"{shape.get('description', '')} {note}".strip()
            if name := self._add(
                slot, shape if form is None else without_null(shape), is_needed and is_required, text
            ):
                names[member] = name
                self._add_filename(slot, shape, kind)

        def arguments(members: Collection[str]) -> list[str]:
            return [names[member] for member in members if member in names]

        if not is_required and (needed := arguments(schema.get("required", ()))):
            self.requirements.append(Requirement(needed, [*names.values()]))
        for variant in variants:
            values = tag_values(variant, str(tag))
            self.requirements.append(
                Requirement(arguments(variant["required"]), arguments([str(tag)]), values)
            )

    def _add_whole(
        self, schema: Json, is_required: bool, form: Json | None, kind: str, description: str
    ) -> None:
        fields = {} if form is None else self._form_fields(schema, form)
        shapes = dict(self._members(schema))
        self._policy.seen.update(shapes)
        withheld = [name for name in shapes if name in self._policy.bound or name in self._policy.omit]
        for name in withheld:
            self._add(fields.pop(name, Slot(name, "field")), {}, False)
        files = [name for name, slot in fields.items() if slot.binary]
        note = f"{description} Give the bytes of {', '.join(files)} in base64." if files else description
        self._add(Slot("body", "body", members=fields), _without(schema, withheld), is_required, note.strip())
        for name in files:
            self._add_filename(fields[name], shapes[name], kind)

    def _add_filename(self, field: Slot, schema: Json, kind: str) -> None:
        if field.binary and kind != FORM:
            name: Json = {"type": "string", "minLength": 1, "maxLength": 255}
            is_list = without_null(schema).get("type") == "array"
            note = f"The name of {'each' if is_list else 'the'} file in {field.name}, with its extension."
            self._add(
                Slot(field.name, "filename"),
                {"type": "array", "items": name} if is_list else name,
                False,
                note,
            )

    def _members(self, schema: Json) -> Iterator[tuple[str, Json]]:
        """The properties of an object, in all of its choices."""
        for part in self._converter.alternatives(schema):
            yield from part.get("properties", {}).items()

    def _form_fields(self, schema: Json, media: Json) -> dict[str, Slot]:
        fields: dict[str, Slot] = {}
        for name, member in self._members(schema):
            slot = self._field(name, member, media)
            # A field that is a file in any of the schema's alternatives is sent as a file.
            if member and (name not in fields or slot.binary):
                fields[name] = slot
        return fields

    def _field(self, name: str, schema: Json, media: Json) -> Slot:
        encoding = as_object(as_object(media.get("encoding")).get(name))
        kind = str(encoding.get("contentType", "")).strip()
        usual = "form" if "explode" in encoding else "json" if is_json(essence(kind)) else "content"
        style = str(encoding.get("style", usual))
        slot = Slot(name, "field", style, is_true(encoding.get("explode", style in ("form", "content"))))
        slot.binary = self._is_binary(schema)
        # A list or a wildcard does not say which type this value has.
        slot.media_type = kind if re.fullmatch(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", kind, re.ASCII) else None
        return slot

    def _is_binary(self, schema: Json) -> bool:
        """Whether it is a file, or a list of files."""
        parts = [*self._converter.alternatives(schema)]
        items = (inner for part in parts for inner in self._converter.alternatives(part.get("items", {})))
        return any(map(is_file, parts)) or any(map(is_file, items))


def _without(schema: Json, names: Collection[str]) -> Json:
    """An object's schema without these members, in all of its choices."""
    schema = dict(schema)
    for key in schema.keys() & {"properties", "required", "anyOf", "allOf"} if names else ():
        if key == "properties":
            schema[key] = {name: member for name, member in schema[key].items() if name not in names}
        elif key == "required":
            schema[key] = [name for name in schema[key] if name not in names]
        else:
            schema[key] = [_without(part, names) for part in schema[key]]
    return schema


def _names(schema: Any) -> Iterator[str]:
    """The names of its properties, at any depth."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "properties":
            yield from value
        holds_named = key in ("properties", "patternProperties")
        parts = (
            value.values() if holds_named else value if key in HOLD_SEVERAL else [value] * (key in HOLD_ONE)
        )
        for part in parts:
            yield from _names(part)
