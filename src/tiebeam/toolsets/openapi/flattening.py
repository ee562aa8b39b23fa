"""A choice between the children of a discriminated schema as one object, which models fill in more easily."""

from typing import Any

from tiebeam.extension import Json

FLAT_KEYWORDS = {"type", "properties", "required", "description", "additionalProperties", "default"}
"""An object with only these keywords loses nothing when its members are moved into another object."""


def tag_values(variant: Json, tag: str) -> list[Any]:
    """The values of the discriminating property that choose this child."""
    shape = variant["properties"][tag]
    return [shape["const"]] if "const" in shape else [*shape.get("enum", ())]


def flattened(schema: Json, tag: str | None) -> tuple[Json, list[Json]]:
    """One object with the fields of all children, and those children. `tag` is the discriminating property."""
    variants = schema.get("anyOf", [])
    is_simple = all(
        each.keys() <= FLAT_KEYWORDS and not each.get("additionalProperties") for each in variants
    )
    if not (tag and variants and is_simple and all(tag_values(each, tag) for each in variants)):
        return schema, []
    properties: Json = {}
    for name in dict.fromkeys(name for each in variants for name in each["properties"]):
        having = [each for each in variants if name in each["properties"]]
        shapes = [*{repr(each["properties"][name]): each["properties"][name] for each in having}.values()]
        shape = shapes[0] if len(shapes) == 1 else {"anyOf": shapes}
        notes: list[Any] = [shape.get("description")]
        needing = [each for each in having if name in each["required"]]
        for lead, some in (("Only", having), ("Required", needing)):
            if 0 < len(some) < len(variants):
                notes.append(
                    f"{lead} when {tag} is {' or '.join(str(v) for each in some for v in tag_values(each, tag))}."
                )
        properties[name] = shape | ({"description": text} if (text := " ".join(filter(None, notes))) else {})
    every = {"enum": [*dict.fromkeys(value for each in variants for value in tag_values(each, tag))]}
    properties[tag] = {
        key: value for key, value in variants[-1]["properties"][tag].items() if key != "const"
    } | every
    required = [
        name for name in variants[0]["required"] if all(name in each["required"] for each in variants)
    ]
    return {"type": "object", "properties": properties, "required": required}, variants
