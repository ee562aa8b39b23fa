"""OpenAPI's schemas as the JSON Schema of one tool."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tiebeam import DefinitionError
from tiebeam.extension import Json
from tiebeam.toolkit import HOLD_ONE, HOLD_SEVERAL

from .document import find, resolved
from .inheritance import Inheritance, discriminator_of, references
from .keywords import READERS, merged, portable_pattern, reconcile, with_null

INLINE_PARTS = 500
"""Past this many parts of a tool's schema, shared ones are referred to rather than repeated."""
INLINE_DEPTH = 24
MAX_PARTS = 50_000
MAX_DEPTH = 48
"""Past either of these, a part takes any value."""
_CONDITIONS = ("not", "if", "then", "else")
_CHOICES = ("oneOf", "anyOf")


class _Use(NamedTuple):
    """A named schema in one role: with its children ("any"), alone ("itself"), or inside a child ("base")."""

    reference: str
    role: Literal["any", "itself", "base"] = "any"


class Converter:
    """Whatever it is given, it returns a valid schema. `problems` says what could not be read."""

    def __init__(self, document: Json, inheritance: Inheritance) -> None:
        self._document = document
        self._inheritance = inheritance
        self._names: dict[_Use, str] = {}
        self._definitions: Json = {}
        self._parts = self._losses = 0
        self.problems: dict[str, None] = {}

    def definitions(self) -> Json:
        """What the schemas so far refer to."""
        while waiting := [use for use, name in self._names.items() if name not in self._definitions]:
            for use in waiting:
                self._definitions[self._names[use]] = self._named(use, (), 0)
        return self._definitions

    def alternatives(self, schema: Json, seen: tuple[str, ...] = ()) -> Iterator[Json]:
        """A converted schema, and each part of it that describes the same value."""
        yield schema
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in seen:
            yield from self.alternatives(self.definitions()[name], (*seen, name))
        for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            yield from self.alternatives(part, seen)

    def discriminating_property(self, node: Any) -> str | None:
        """If the schema is a parent, which `convert` turns into a choice of its children."""
        node = node["allOf"][0] if _is_wrapper(node) else node
        reference = node.get("$ref") if isinstance(node, dict) else None
        variants = self._inheritance.variants(reference) if isinstance(reference, str) else None
        return variants[0] if variants else None

    def convert(self, node: Any, within: tuple[_Use, ...] = (), depth: int = 0) -> Json:
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        self._parts += 1
        if self._parts > MAX_PARTS or depth > MAX_DEPTH:
            return self._unknown(f"A tool has over {MAX_PARTS} parts or {MAX_DEPTH} levels.")
        if isinstance(node.get("$ref"), str):
            schema = self._referred(_Use(node["$ref"]), within, depth)
            if len(node) == 1:
                return schema
            schema = merged([schema, self._plain(node, within, depth, is_named=False)])
        else:
            schema = self._plain(node, within, depth, is_named=False)
        return with_null(schema) if _is_nullable(node) else schema

    def _unknown(self, problem: str) -> Json:
        self._losses += 1
        self.problems[f"{problem} That part of a schema takes any value."] = None
        return {}

    def _referred(self, use: _Use, within: tuple[_Use, ...], depth: int) -> Json:
        try:
            resolved(self._document, {"$ref": use.reference})
        except DefinitionError as error:
            return self._unknown(str(error))
        if use.role == "any" and not self._inheritance.variants(use.reference):
            use = _Use(use.reference, "itself")
        # A base is inlined at any size, since its parts must merge with its child's.
        is_large = self._parts > INLINE_PARTS and use.role != "base"
        if use in within or is_large or depth > INLINE_DEPTH:
            return {"$ref": f"#/$defs/{self._name(use)}"}
        return self._named(use, within, depth)

    def _named(self, use: _Use, within: tuple[_Use, ...], depth: int) -> Json:
        node, within = find(self._document, use.reference), (*within, use)
        if use.role == "any" and (variants := self._inheritance.variants(use.reference)):
            return self._family(use.reference, *variants, within, depth)
        if not isinstance(node, dict) or "$ref" in node:
            return self.convert(node, within, depth + 1)
        self._parts += 1
        if use.role == "base" and self._lists_its_children(use.reference, node):
            node = {key: value for key, value in node.items() if key not in _CHOICES}
        schema = self._plain(node, within, depth, is_named=True)
        return with_null(schema) if _is_nullable(node) else schema

    def _lists_its_children(self, reference: str, node: Json) -> bool:
        """Whether its choices are schemas that inherit from it. Expanding both would never end."""
        choices = (choice for keyword in _CHOICES for choice in references(node, keyword))
        return any(reference in references(self._peek({"$ref": choice}), "allOf") for choice in choices)

    def _family(
        self, parent: str, name: str, values: dict[str, list[str]], within: tuple[_Use, ...], depth: int
    ) -> Json:
        choices = {member: self._referred(_Use(member, "itself"), within, depth + 2) for member in values}
        taken = {value for member in values if member != parent for value in values[member]}
        listed = choices[parent].get("properties", {}).get(name, {}).get("enum")
        # Values that choose no child leave the parent as it is.
        own = [value for value in listed or values[parent] if value not in taken]
        tagged = [_tagged(choices[member], name, values[member]) for member in values if member != parent]
        tagged += [_tagged(choices[parent], name, own)] if own else []
        return {"anyOf": tagged}

    def _plain(self, node: Json, within: tuple[_Use, ...], depth: int, *, is_named: bool) -> Json:
        """A schema's own keywords, with its allOf merged in."""
        schema: Json = {}
        for key, value in node.items():
            if read := READERS.get(key):
                if (kept := read(value)) is not None:
                    schema[key] = kept
                else:
                    self._losses += 1
            elif key == "const" or (key == "additionalProperties" and isinstance(value, bool)):
                schema[key] = value
            elif key == "items" and not isinstance(value, dict):  # Draft 4's tuple, or a boolean.
                schema[key] = {}
            elif key in HOLD_ONE and key not in _CONDITIONS:
                schema[key] = self.convert(value, within, depth + 1)
            elif key in HOLD_SEVERAL and key != "allOf" and isinstance(value, list) and value:
                schema[key] = [self._choice(member, node, within, depth + 2) for member in value]
            elif key in ("properties", "patternProperties") and isinstance(value, dict):
                schema[key] = {
                    name: self.convert(member, within, depth + 2)
                    for name, member in value.items()
                    if not self._is_read_only(member)
                }
        self._add_conditions(schema, node, within, depth)
        _tidy_members(schema, node)
        reconcile(schema, node)
        if isinstance(parts := node.get("allOf"), list):
            is_wrapper = not is_named and _is_wrapper(node)
            convert = self.convert if is_wrapper else self._base
            schema = merged([*(convert(part, within, depth + 2) for part in parts), schema])
        if "required" in schema or "allOf" in schema or "anyOf" in schema:
            read_only = self._read_only_members(node, set())
            if schema.get("properties", {}).keys() == {"type"}:
                # Keep required readOnly members if only `type` would remain: PagerDuty's references need `id`.
                needed = [name for name in schema.get("required", ()) if name in read_only and name != "type"]
                schema["properties"] = schema["properties"] | {
                    name: self.convert(read_only[name], within, depth + 2) for name in needed
                }
            schema = _excused(schema, read_only.keys() | _impossible_members(schema))
        return schema

    def _base(self, node: Any, within: tuple[_Use, ...], depth: int) -> Json:
        if isinstance(node, dict) and isinstance(node.get("$ref"), str):
            use = _Use(node["$ref"], "base")
            # A schema that is its own base adds nothing, unless a property lies between.
            is_circle = use in within and use.reference in self._ancestors(use.reference, set())
            return {} if is_circle else self._referred(use, within, depth)
        return self.convert(node, within, depth)

    def _ancestors(self, reference: str, found: set[str]) -> set[str]:
        for parent in references(self._peek({"$ref": reference}), "allOf"):
            if parent not in found:
                found.add(parent)
                self._ancestors(parent, found)
        return found

    def _choice(self, node: Any, holder: Json, within: tuple[_Use, ...], depth: int) -> Json:
        """One of a oneOf, with the discriminator's values for it where it does not state them itself."""
        schema, discriminator = self.convert(node, within, depth), discriminator_of(holder)
        if not discriminator or not isinstance(node, dict) or not isinstance(node.get("$ref"), str):
            return schema
        name = discriminator["propertyName"]
        stated = (part.get("properties", {}).get(name, {}) for part in (schema, *schema.get("allOf", ())))
        if schema.keys() & {"$ref", "anyOf"} or any(
            each.keys() & {"const", "enum", "$ref"} for each in stated
        ):
            return schema
        values = self._inheritance.values(discriminator, node["$ref"])
        if "mapping" not in discriminator:  # Then it is the schema's name, which many APIs do not really use.
            return merged([{"properties": {name: {"description": f"Probably {values[0]}."}}}, schema])
        return _tagged(schema, name, values, is_required="defaultMapping" not in discriminator)

    def _add_conditions(self, schema: Json, node: Json, within: tuple[_Use, ...], depth: int) -> None:
        """A condition that lost a keyword could refuse valid values, so it is kept whole or not at all."""
        for keywords in (("not",), ("if", "then", "else")):
            if keywords[0] in node:
                losses = self._losses
                found = {key: self.convert(node[key], within, depth + 1) for key in keywords if key in node}
                if self._losses == losses and (found[keywords[0]] or not node[keywords[0]]):
                    schema |= found

    def _peek(self, node: Any) -> Json:
        """The schema that a reference leads to. Empty if there is none."""
        if isinstance(node, dict) and "$ref" in node:
            with contextlib.suppress(DefinitionError):
                node = resolved(self._document, node)
        return node if isinstance(node, dict) else {}

    def _is_read_only(self, member: Any) -> bool:
        """OpenAPI 3.0 can say so of a $ref only in an allOf beside it."""
        parts = (schema := self._peek(member)).get("allOf")
        inline = [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []
        return any(each.get("readOnly") is True for each in (schema, *inline))

    def _read_only_members(self, node: Any, seen: set[int]) -> Json:
        """One part of an allOf may require what another marks readOnly."""
        if id(node) in seen:
            return {}
        seen.add(id(node))
        node = self._peek(node)
        members, parts = node.get("properties"), node.get("allOf")
        own = members.items() if isinstance(members, dict) else ()
        found = {name: member for name, member in own if self._is_read_only(member)}
        for part in parts if isinstance(parts, list) else ():
            found |= self._read_only_members(part, seen)
        return found

    def _name(self, use: _Use) -> str:
        name = re.sub(r"[^\w.-]", "_", use.reference.rpartition("/")[2], flags=re.ASCII)
        while use not in self._names and (not name or name in self._names.values()):
            name += "_"
        return self._names.setdefault(use, name)


def _is_nullable(node: Json) -> bool:
    return node.get("nullable") is True or node.get("x-nullable") is True


def _is_wrapper(node: Any) -> bool:
    """An allOf of one part is how OpenAPI 3.0 puts a description beside a $ref."""
    parts = node.get("allOf") if isinstance(node, dict) else None
    return isinstance(parts, list) and len(parts) == 1 and "properties" not in node


def _tagged(schema: Json, name: str, values: list[str], *, is_required: bool = True) -> Json:
    """The schema, for these values of its discriminating property."""
    own = schema.get("properties", {}).get(name, {})
    stated = [own["const"]] if "const" in own else own.get("enum", ())
    # Values that the schema states for the property win over those derived from its name.
    contradicts = stated and not any(value in stated for value in values)
    is_stated = contradicts or own.get("type", "string") != "string"
    tag = {"properties": {name: {} if is_stated else {"enum": values}}}
    return merged([schema, tag | ({"required": [name]} if is_required else {})])


def _tidy_members(schema: Json, node: Json) -> None:
    if "oneOf" in schema:
        # Documents often list choices that overlap, and leave it to the API to tell them apart.
        choices = schema.pop("oneOf")
        if len(choices) > 1 and all(choice.keys() == {"required"} for choice in choices):
            groups = "; ".join(" with ".join(choice["required"]) for choice in choices)
            schema["description"] = f"{schema.get('description', '')} Give only one of: {groups}.".strip()
        schema |= {"allOf": [{"anyOf": choices}]} if "anyOf" in schema else {"anyOf": choices}
    if "prefixItems" in schema:  # Draft 7 applies `items` to the leading members too.
        rest = schema.get("items")
        schema["items"] = {"anyOf": [*schema["prefixItems"], rest]} if rest else {}
    if any(portable_pattern(pattern) != pattern for pattern in schema.get("patternProperties", ())):
        del schema["patternProperties"]
        schema.pop("additionalProperties", None)
    # Draft 3 said this on the property, and so do many documents.
    marked = [name for name in schema.get("properties", ()) if _says_required(node["properties"][name])]
    if required := [*dict.fromkeys([*schema.pop("required", ()), *marked])]:
        schema["required"] = required


def _says_required(member: Any) -> bool:
    return isinstance(member, dict) and member.get("required") is True


def _impossible_members(schema: Json) -> set[str]:
    """Those that it both requires and forbids, as Jira's does where a member was renamed."""
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return {*schema.get("required", ())} - schema.get("properties", {}).keys() if is_closed else set()


def _excused(schema: Json, names: set[str]) -> Json:
    """The schema without a demand for these members."""
    if not names:
        return schema
    schema = dict(schema)
    if required := [name for name in schema.pop("required", ()) if name not in names]:
        schema["required"] = required
    for keyword in schema.keys() & {"allOf", "anyOf"}:
        schema[keyword] = [_excused(part, names) for part in schema[keyword]]
    return schema
