"""Other libraries' exceptions whose text is meant for the caller."""

from typing import Any

from tiebeam.errors import ToolError
from tiebeam.peers import is_from_peer

_TEMPORARY = (429, 503)
_CODES = {413: "CONTENT_TOO_LARGE", 422: "UNPROCESSABLE_CONTENT", 429: "RATE_LIMITED", 503: "UNAVAILABLE"}
"""Python's own names for the first two depend on its version."""


def as_tool_error(kind: type, error: Any) -> ToolError | None:
    """`kind` is one of the error's classes. It is known by name, so that nothing need be imported."""
    if kind.__name__ in ("ToolError", "ResourceError", "PromptError") and is_from_peer(kind):
        return ToolError(str(error))
    if (kind.__module__, kind.__name__) != ("starlette.exceptions", "HTTPException"):
        return None
    from http import HTTPStatus

    status, detail = error.status_code, error.detail
    if status >= 500 and status not in _TEMPORARY:
        return None  # Its detail is often the text of another exception, and belongs in the log.
    known = next((each for each in HTTPStatus if each == status), HTTPStatus.BAD_REQUEST)
    wait = next((text for name, text in (error.headers or {}).items() if name.lower() == "retry-after"), "")
    return ToolError(
        detail if isinstance(detail, str) else known.phrase + ".",
        code=_CODES.get(status, known.name),
        retryable=status in _TEMPORARY,
        retry_after=int(wait) if str(wait).isdecimal() else None,
        details=None if isinstance(detail, str) else detail,
    )
