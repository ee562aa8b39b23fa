"""The conventions that a reading names when the value depends on them."""

from collections.abc import Collection
from enum import StrEnum

_MARK = "  # "


class Note(StrEnum):
    RADIANS = "angles are in radians"
    INVERSE_RADIANS = "asin, acos and atan give radians"
    DEGREE = "1° is pi/180"
    MODULO = "mod takes the sign of the divisor"
    FLOOR_DIVISION = "// rounds down"
    HALVES = "halves round away from zero"
    REAL_ROOT = "an odd root of a negative number is negative"
    ZERO_POWER = "0^0 is 1"
    PLAIN_PERCENT = "a percentage added to 1 or to a fraction is a plain number"


def with_notes(reading: str, notes: Collection[str]) -> str:
    return reading + _MARK + "; ".join(sorted(notes)) if notes else reading


def without_notes(expression: str) -> str:
    """A reading without the notes that `with_notes` added, so that it can be sent back. Other comments stay."""
    reading, mark, notes = expression.partition(_MARK)
    return reading if mark and set(notes.split("; ")) <= set(Note) else expression
