"""The spelling of a schema in a list. Gemini refuses `const` and exclusive bounds, and with them every tool."""

import math
from typing import Any

from tiebeam.components.schemas import map_children
from tiebeam.protocol import wire

_BOUNDS: tuple[Any, ...] = (
    ("exclusiveMinimum", "minimum", max, lambda bound: math.floor(bound) + 1, "Greater than"),
    ("exclusiveMaximum", "maximum", min, lambda bound: math.ceil(bound) - 1, "Less than"),
)


def as_listed(schema: Any) -> Any:
    """The result admits the same values, and a float's exclusive bound too, which its description rules out."""
    text = wire.encode(schema)  # Most have nothing to change, which is quicker to see than to walk.
    return _respelled(schema) if b'"const"' in text or b'"exclusiveM' in text else schema


def _respelled(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    node = map_children(schema, _respelled)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for exclusive, inclusive, tighter, next_whole, words in _BOUNDS:
        if isinstance(bound := node.get(exclusive), int | float) and math.isfinite(bound):
            del node[exclusive]
            if node.get("type") == "integer":
                bound = next_whole(bound)
            else:
                text = node.get("description", "").rstrip()
                text += "." if text[-1:].isalnum() else ""
                node["description"] = f"{text} {words} {bound}.".strip()
            node[inclusive] = tighter(bound, node.get(inclusive, bound))
    return node
