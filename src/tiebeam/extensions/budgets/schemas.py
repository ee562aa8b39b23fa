"""Keeping a shortened result valid under its tool's output schema, which clients enforce."""

from tiebeam.extension import Checker, DefinitionError, Json, wire
from tiebeam.extensions.budgets.whole import MORE

_MORE_SCHEMA = {"type": "object", "description": "Present if the result was shortened."}


def admitting_more(schema: Json) -> Json:
    """Most schemas admit any further member already, and stay as they are."""
    if all(
        schema.get(rule, True) in (True, {}) for rule in ("additionalProperties", "unevaluatedProperties")
    ):
        return schema
    return {**schema, "properties": {**schema.get("properties", {}), MORE: _MORE_SCHEMA}}


def is_valid(result: Json, schema: Json | None) -> bool:
    if schema is None or "structuredContent" not in result:
        return True
    try:
        return not Checker(schema).problems(wire.decode(result["structuredContent"]))
    except (DefinitionError, ValueError):  # No client can enforce such a schema either.
        return True
