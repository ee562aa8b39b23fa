"""Optional fields of messages."""

from typing import Any


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are not None. Several clients misread null, so an absent field is left out."""
    return {name: value for name, value in fields.items() if value is not None}
