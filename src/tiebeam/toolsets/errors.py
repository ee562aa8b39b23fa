"""Errors about another system, such as a database, an API or an upstream server."""

from typing import Any

from tiebeam import ToolError
from tiebeam.toolkit import conceal, outcome_unknown


def brief(text: object, length: int = 2000) -> str:
    """Text from another system, shortened and with secrets hidden, so that an error can quote it."""
    shown = conceal(str(text)).strip()
    return shown if len(shown) <= length else f"{shown[:length]} [and {len(shown) - length} more characters]"


def lost(message: str, *, harmless: bool, **fields: Any) -> ToolError:
    """The error for a request that got no proper answer. `harmless` if it was never sent, or may be repeated."""
    if harmless:
        return ToolError(message, code="UNAVAILABLE", retryable=True, **fields)
    return outcome_unknown(message, **fields)
