"""The calculator's refusals."""

from tiebeam import ToolError

ARGUMENTS_HINT = "Separate arguments with a comma and a space."
NO_DATE_HINT = "If it is no date, put spaces around each - and /."


class Mismatch(ToolError):
    """Values of kinds that do not go together. A reading that fails with it is dropped if another one works."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, code="UNDEFINED", hint=hint)


def invalid(problem: str, offset: int, hint: str | None = None) -> ToolError:
    return ToolError(
        f"{problem} at character {offset + 1}.",
        code="INVALID_EXPRESSION",
        hint=hint or "Send a calculation without prose, such as (12.5 * 4 + 3) / 7. See calculator://syntax.",
        details={"position": offset + 1},
    )


def division_by_zero() -> ToolError:
    return ToolError("The expression divides by zero.", code="DIVISION_BY_ZERO")


def undefined(message: str) -> ToolError:
    return ToolError(message, code="UNDEFINED")


def too_large(message: str, hint: str = "Use smaller numbers, or work in several steps.") -> ToolError:
    return ToolError(message, code="TOO_LARGE", hint=hint)
