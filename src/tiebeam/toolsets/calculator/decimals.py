"""A result, and rationals as its decimal text.

Long integers go through `Decimal`, which is free of the interpreter's limit on int-to-str digits.
"""

from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from math import isqrt, log
from typing import NotRequired

from typing_extensions import TypedDict

from .rationals import Rational, size

CONVERTIBLE_DIGITS = 640  # Python converts this many between int and str, however its limit is set.
_MAX_PLACES = 1_000
_GUARD_DIGITS = 5
_SHORT_FRACTION_DIGITS, _SHORT_FRACTION_BITS = 100, 333
_MAX_FRACTION_BITS = 6_644  # 2,000 digits.


class Calculation(TypedDict):
    """The value, whether that is exact, and how the expression was read."""

    value: str
    exact: bool
    reading: str
    fraction: NotRequired[str]
    unit: NotRequired[str]
    solutions: NotRequired[list[str]]
    steps: NotRequired[list[str]]


def rational_result(x: Rational, reading: str, digits: int) -> Calculation:
    if type(x) is int:
        return {"value": whole_text(x), "exact": True, "reading": reading}
    places = decimal_places(x)
    if places is not None and places <= _MAX_PLACES:
        return {"value": exact_text(x, places), "exact": True, "reading": reading}
    result: Calculation = {"value": rounded_text(x, digits), "exact": False, "reading": reading}
    if places is not None and abs(x.numerator) * 10**places < x.denominator * 10**digits:
        result["exact"] = True  # Such as 1e-2000: many places, but few digits.
    elif size(x) <= (_MAX_FRACTION_BITS if digits > _SHORT_FRACTION_DIGITS else _SHORT_FRACTION_BITS):
        result["fraction"] = f"{whole_text(x.numerator)}/{whole_text(x.denominator)}"
    return result


def whole_text(n: int) -> str:
    return str(n if n.bit_length() < 3 * CONVERTIBLE_DIGITS else Decimal(n))


def decimal_places(x: Rational) -> int | None:
    """How many decimal places x has, or None if they never end."""
    denominator = x.denominator
    twos = (denominator & -denominator).bit_length() - 1
    odd = denominator >> twos
    if odd % 5 and odd > 1:
        return None
    fives = round(log(odd, 5))
    return max(twos, fives) if 5**fives == odd else None


def exact_text(x: Rational, places: int) -> str:
    if not places:
        return whole_text(x.numerator)
    digits = whole_text(abs(x.numerator) * 10**places // x.denominator).zfill(places + 1)
    return f"{'-' if x.numerator < 0 else ''}{digits[:-places]}.{digits[-places:]}"


def rounded_text(x: Rational, digits: int, exponent: int = 0) -> str:
    """x * 10**exponent, for a non-zero x, rounded to so many significant digits."""
    context = _context(digits)
    rounded = context.divide(x.numerator, x.denominator)
    if exponent:
        rounded = context.scaleb(rounded, exponent)
    magnitude = rounded.adjusted()
    # Plain notation past the last significant digit would need zeros that are not true digits.
    return format(rounded, f".{digits - 1 - magnitude}f" if -7 < magnitude < digits else f".{digits - 1}e")


def square_root_text(factor: Rational, radicand: int, digits: int) -> str | None:
    """factor * sqrt(radicand), rounded. None if it is too close to halfway between two roundings to tell."""
    places = digits + _GUARD_DIGITS
    below = isqrt(radicand * 100**places)
    text = rounded_text(factor * below, digits, -places)
    return text if text == rounded_text(factor * (below + 1), digits, -places) else None


@lru_cache(maxsize=8)
def _context(digits: int) -> Context:
    return Context(digits, ROUND_HALF_UP, MIN_EMIN, MAX_EMAX, clamp=0, traps=[])
