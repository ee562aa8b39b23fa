"""Schemas that stand for their children too, told apart by a discriminator."""

import functools
from typing import Any

from tiebeam.extension import Json
from tiebeam.toolkit import follow

from .document import as_object


class Inheritance:
    def __init__(self, document: Json) -> None:
        self._document = document
        self._home = "#/definitions/" if "swagger" in document else "#/components/schemas/"

    @functools.cached_property
    def _children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {}
        for name, schema in as_object(follow(self._document, self._home.rstrip("/"))).items():
            for parent in references(schema, "allOf"):
                children.setdefault(parent, []).append(
                    self._home + name.replace("~", "~0").replace("/", "~1")
                )
        return children

    def variants(self, reference: str) -> tuple[str, dict[str, list[str]]] | None:
        """For a parent: the discriminating property, and its values for the parent and for each descendant."""
        schema = follow(self._document, reference)
        if not isinstance(schema, dict) or "oneOf" in schema or "anyOf" in schema:
            return None
        if reference not in self._children and "discriminator" not in schema:
            return None
        if (discriminator := self._discriminator(reference, set())) is None:
            return None
        family = [reference]
        for member in family:
            family += [child for child in self._children.get(member, ()) if child not in family]
        if "discriminator" in schema:
            family += self._mapping(discriminator).values()
        values = {member: self.values(discriminator, member) for member in family}
        return (discriminator["propertyName"], values) if len(values) > 1 else None

    def values(self, discriminator: Json, reference: str) -> list[str]:
        """The values of the discriminating property that choose this schema."""
        mapped = [value for value, target in self._mapping(discriminator).items() if target == reference]
        own = as_object(follow(self._document, reference))
        named = own.get("x-discriminator-value") or own.get("x-ms-discriminator-value")
        return mapped or [str(named or reference.rpartition("/")[2])]

    def _mapping(self, discriminator: Json) -> dict[str, str]:
        targets = {value: str(target) for value, target in as_object(discriminator.get("mapping")).items()}
        return {value: target if "/" in target else self._home + target for value, target in targets.items()}

    def _discriminator(self, reference: str, seen: set[str]) -> Json | None:
        """Its own, or that of an ancestor."""
        seen.add(reference)
        schema = follow(self._document, reference)
        inherited = (
            self._discriminator(each, seen) for each in references(schema, "allOf") if each not in seen
        )
        return discriminator_of(schema) or next(filter(None, inherited), None)


def discriminator_of(schema: Any) -> Json | None:
    found = schema.get("discriminator") if isinstance(schema, dict) else None
    found = {"propertyName": found} if isinstance(found, str) else found  # As Swagger writes it.
    return found if isinstance(found, dict) and isinstance(found.get("propertyName"), str) else None


def references(schema: Any, keyword: str) -> list[str]:
    parts = schema.get(keyword) if isinstance(schema, dict) else None
    found = (part.get("$ref") for part in parts if isinstance(part, dict)) if isinstance(parts, list) else ()
    return [reference for reference in found if isinstance(reference, str)]
