"""The errors that authors raise and callers read."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tiebeam.fields import present


class DefinitionError(ValueError):
    """A mistake in how a server or one of its parts is set up. The message says how to fix it."""


class ToolError(Exception):
    """A failure that the model should read and act on.

    Args:
        message: What went wrong, in words that are safe to show the caller.
        code: A stable name for this kind of failure, such as ORDER_NOT_FOUND.
        retryable: True only where the same call is safe to repeat and may then succeed.
        hint: What to do instead.
        retry_after: Seconds to wait before repeating the call.
        retry_with: Corrected arguments to call again with.
        details: Any JSON value that helps the model.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str = "TOOL_ERROR",
        retryable: bool = False,
        hint: str | None = None,
        retry_after: float | None = None,
        retry_with: Mapping[str, Any] | None = None,
        details: Any = None,
        reference: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.code = code
        self.retryable = retryable
        self.hint = hint
        self.retry_after = retry_after
        self.retry_with = retry_with
        self.details = details
        self.reference = reference

    def to_wire(self) -> dict[str, Any]:
        return present(
            code=self.code,
            message=self.message,
            retryable=self.retryable,
            hint=self.hint,
            retryAfter=self.retry_after,
            retryWith=self.retry_with,
            details=self.details,
            reference=self.reference,
        )


class MissingCapability(ToolError):
    """The client did not declare that it can answer this kind of question."""

    def __init__(self, message: str, required: Mapping[str, Any], code: str = "CAPABILITY_MISSING") -> None:
        super().__init__(message, code=code)
        self.required = required


class Unsendable(ToolError):
    """The function finished, but what it returned cannot be sent."""

    def __init__(self, reason: str, code: str = "INVALID_RESULT") -> None:
        hint = "Whatever it changed stays changed, so do not repeat a write."
        super().__init__(f"The call finished, but its result cannot be sent: {reason}.", code=code, hint=hint)

    def for_reader(self) -> None:
        """Drop the hint about writes, which would mislead the caller of a read-only function."""
        self.hint = NARROW_THE_CALL if self.code == "RESULT_TOO_LARGE" else None


NARROW_THE_CALL = "Narrow the call: ask for fewer items or fields, or for one part at a time."


def result_too_large(limit: int) -> Unsendable:
    return Unsendable(f"it is over {limit} bytes, the server's max_result_size", "RESULT_TOO_LARGE")


def overloaded(message: str) -> ToolError:
    return ToolError(message, code="OVERLOADED", retryable=True, retry_after=1)


def outcome_unknown(message: str, **fields: Any) -> ToolError:
    hint = "It may or may not have taken effect. Check before you try again."
    return ToolError(message, code="OUTCOME_UNKNOWN", hint=hint, **fields)


extras_in_use: set[str] = set()
"""The extras that this process has needed. `tiebeam pack` makes a bundle depend on them."""


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra's packages, so that a missing one names the command that installs it."""
    extras_in_use.add(extra)
    try:
        yield
    except ImportError as error:
        advice = f"From Tiebeam's folder, run: pip install '.[{extra}]'"
        raise DefinitionError(
            f"This needs Tiebeam's {extra} extra ({error.name} is missing). {advice}"
        ) from None


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """The known names that `name` may be a misspelling of, best first."""
    import difflib

    def fold(text: str) -> str:
        return text[:128].lower().replace("_", "").replace("-", "")

    by_folded = {fold(candidate): candidate for candidate in known}
    return [by_folded[match] for match in difflib.get_close_matches(fold(name), by_folded)]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no name is near."""
    return suggesting(nearest(name, known))


def suggesting(near: Sequence[str]) -> str:
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def inert(text: str, keep: str = "") -> str:
    """With its unprintable characters spelt out, so that it can forge no line and drive no terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def quoted(text: object) -> str:
    """A caller's text, made short and inert enough to repeat in a message."""
    shown = repr(text[:200] if isinstance(text, str) else text)
    return shown if len(shown) <= 120 else shown[:117] + "..."
