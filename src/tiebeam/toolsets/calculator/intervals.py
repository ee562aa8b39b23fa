"""Intervals that surely hold a number, on mpmath's functions that take their precision as an argument."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, isqrt, log2, log10, prod
from threading import Lock
from typing import Any

from mpmath import libmp
from mpmath.libmp import fnone, fone, from_int, from_man_exp, fzero, libmpi, mpf_gt, mpf_lt, mpf_sign

from tiebeam import ToolError

from .decimals import rounded_text
from .errors import too_large
from .limits import MAX_EXPONENT, MAX_PRECISION, Budget
from .rationals import HALF, Atom, Number, Rational, size, terms

Float = tuple[int, int, int, int]  # mpmath's sign, mantissa, exponent, and bits of the mantissa.
Interval = tuple[Float, Float]

_MAX_MAGNITUDE = ceil(MAX_EXPONENT * log2(10))
_TINY, _MINUS_TINY = from_man_exp(1, -_MAX_MAGNITUDE), from_man_exp(-1, -_MAX_MAGNITUDE)
_MAX_EXP_ARGUMENT, _MIN_EXP_ARGUMENT = from_int(_MAX_MAGNITUDE), from_int(-_MAX_MAGNITUDE)
_MAX_ERFC_ARGUMENT = from_int(isqrt(_MAX_MAGNITUDE))
_ERFC_TAIL_BITS = 1_200
_GUARD_BITS = 20
_PRODUCT_CHUNK_BITS = 4_096
# mpmath keeps pi and ln(2) in memos that two threads can corrupt.
_MEMO_LOCK = Lock()


class _TooWide(Exception):
    """At this precision an interval reaches outside the domain of a function."""


def _overflow() -> ToolError:
    return too_large(
        f"A value in the expression is beyond 10^{MAX_EXPONENT} or below 10^-{MAX_EXPONENT} in size.",
        "Work with its logarithm instead: log10(a^b) is b * log10(a).",
    )


def _magnitude(x: Float) -> int:
    return x[2] + x[3]


def _slack(bits: int) -> Interval:
    return from_man_exp(2**bits - 1, -bits), from_man_exp(2**bits + 1, -bits)


def _holds_zero(x: Interval) -> bool:
    return bool(mpf_sign(x[0]) <= 0 <= mpf_sign(x[1]))


@dataclass
class Enclosure:
    """An interval around a number. A method returns None if the interval is too wide to give one answer."""

    low: Float
    high: Float
    precision: int

    def sign(self) -> int | None:
        return None if _holds_zero((self.low, self.high)) else mpf_sign(self.low)

    def estimate(self) -> Fraction | None:
        """A number of the same sign and nearly the same size."""
        return Fraction(*map(int, libmp.to_rational(self.low))) if self.sign() else None

    def floor(self) -> int | None:
        if max(_magnitude(self.low), _magnitude(self.high)) > self.precision:
            return None
        low, high = (int(libmp.to_int(end, "f")) for end in (self.low, self.high))
        return low if low == high else None

    def text(self, digits: int) -> str | None:
        if not self.sign():
            if self._radius() == _TINY:
                raise _overflow()
            return None
        if abs(_magnitude(self.low) - _magnitude(self.high)) > 1:
            return None
        exponent = int(_magnitude(self.low) * log10(2))
        scale = libmpi.mpi_pow_int((from_int(10),) * 2, -exponent, self.precision)
        ends = libmpi.mpi_mul((self.low, self.high), scale, self.precision)
        low, high = (Fraction(*map(int, libmp.to_rational(end))) for end in ends)
        # A value that stays on the boundary between two roundings is settled by one more digit.
        for shown in (digits, digits + 1) if self.precision == MAX_PRECISION else (digits,):
            if (text := rounded_text(low, shown, exponent)) == rounded_text(high, shown, exponent):
                return text
        return None

    def describe(self) -> str:
        if self.sign():
            return f"That value is about {text}." if (text := self.text(20)) else ""
        exponent = ceil(_magnitude(self._radius()) * log10(2))
        return f"That value is within 1e{exponent} of zero." if exponent < 0 else ""

    def _radius(self) -> Any:
        return libmpi.mpi_abs((self.low, self.high))[1]


class Enclosures:
    """Intervals at one precision. Each atom is worked out once."""

    def __init__(self, atoms: list[Atom], precision: int, budget: Budget) -> None:
        self._atoms = atoms
        self._precision = precision
        self._budget = budget
        self._values: dict[int, Interval] = {}
        self._powers: dict[tuple[int, int, int], Interval] = {}
        self._slack = _slack(precision)

    def around(self, x: Number) -> Enclosure | None:
        try:
            # An atom's arguments hold only earlier atoms, so this order needs no recursion.
            for index in sorted(self._missing_atoms(x)):
                self._values[index] = self._in_range(self._atom(self._atoms[index]))
            return Enclosure(*self._number(x), self._precision)
        except _TooWide:
            return None

    def _missing_atoms(self, x: Number) -> set[int]:
        missing: set[int] = set()
        pending = [x]
        while pending:
            self._budget.check()
            for index in _atoms_in(pending.pop()):
                if index not in missing and index not in self._values:
                    missing.add(index)
                    pending += self._atoms[index][1]
        return missing

    def _atom(self, atom: Atom) -> Any:
        match atom:
            case "pi", ():
                return self._transcendental(libmpi.mpi_pi)
            case "e", ():
                return self._exp((fone, fone))
            case "product", (int(first), int(last)):
                return self._product(first, last)
            case "power", (x, y):
                return self._real_power(self._number(x), self._number(y))
            case "exp", (x,):
                return self._exp(self._number(x))
            case "ln", (x,):
                return self._ln(self._number(x))
            case "sin", (x,):
                return self._periodic(libmpi.mpi_sin, self._number(x))
            case "cos", (x,):
                return self._periodic(libmpi.mpi_cos, self._number(x))
            case "atan", (x,):
                return self._transcendental(libmpi.mpi_atan, self._number(x))
            case "erfc", (x,):
                return self._erfc(self._number(x))
            case "between", (low, high):
                return self._number(low)[0], self._number(high)[1]
        return self._number(atom[1][0])  # "value" and "base" stand for their argument.

    def _number(self, x: Number) -> Interval:
        total = fzero, fzero
        for monomial, factor in terms(x):
            self._budget.check()
            product = None if monomial and factor == 1 else self._rational(factor)
            for index, exponent in monomial:
                key = index, *exponent.as_integer_ratio()
                if key not in self._powers:
                    self._powers[key] = self._power(self._values[index], exponent)
                power = self._powers[key]
                product = libmpi.mpi_mul(product, power, self._precision) if product else power
            total = libmpi.mpi_add(total, product, self._precision)
        return self._in_range(total)

    def _rational(self, x: Rational) -> Any:
        above, below = x.as_integer_ratio()
        if below == 1:
            return from_int(above, self._precision, "f"), from_int(above, self._precision, "c")
        return libmpi.mpi_div(self._rational(above), self._rational(below), self._precision)

    def _power(self, x: Interval, y: Rational) -> Any:
        self._budget.check()
        if y.denominator == 1:
            if size(y) > 128:
                raise _overflow()
            if y < 0 and _holds_zero(x):
                raise _TooWide
            return libmpi.mpi_pow_int(x, y.numerator, self._precision)
        if y == HALF and mpf_sign(x[0]) >= 0:
            return libmpi.mpi_sqrt(x, self._precision)
        return self._real_power(x, self._rational(y))

    def _real_power(self, x: Interval, y: Interval) -> Any:
        return self._exp(libmpi.mpi_mul(self._ln(x), y, self._precision))

    def _exp(self, x: Interval) -> Any:
        if mpf_gt(x[1], _MAX_EXP_ARGUMENT):
            raise _overflow() if mpf_gt(x[0], _MAX_EXP_ARGUMENT) else _TooWide
        low, high = (_MIN_EXP_ARGUMENT if mpf_lt(end, _MIN_EXP_ARGUMENT) else end for end in x)
        result = self._transcendental(libmpi.mpi_exp, (low, high))
        return result if low == x[0] else (fzero, result[1])

    def _ln(self, x: Interval) -> Any:
        if mpf_sign(x[0]) <= 0:
            raise _TooWide
        return self._transcendental(libmpi.mpi_log, x)

    def _erfc(self, x: Interval) -> Any:
        def falling(x: Interval, precision: int) -> Interval:
            # mpmath's series cannot be interrupted, and far from 0 it is slow. Fewer bits widen the result.
            bits = min(precision, _ERFC_TAIL_BITS) if _magnitude(x[1]) > 4 else precision
            ends = libmp.mpf_erfc(x[1], bits, "f"), libmp.mpf_erfc(x[0], bits, "c")
            widened: Interval = libmpi.mpi_mul(ends, _slack(bits - _GUARD_BITS // 2), precision)
            return widened

        if mpf_gt(x[1], _MAX_ERFC_ARGUMENT):
            return (fzero, _TINY) if mpf_gt(x[0], _MAX_ERFC_ARGUMENT) else (fzero, from_int(2))
        return self._transcendental(falling, x)

    def _periodic(self, function: Callable[..., Interval], x: Interval) -> Any:
        if max(map(_magnitude, x)) > self._precision:
            return fnone, fone
        return self._transcendental(function, x)

    def _transcendental(self, function: Callable[..., Interval], *arguments: Interval) -> Any:
        """mpmath rounds outward from an approximation, so take extra bits and then widen."""
        self._budget.check()
        with _MEMO_LOCK:
            result = function(*arguments, self._precision + _GUARD_BITS)
        return libmpi.mpi_mul(result, self._slack, self._precision)

    def _product(self, first: int, last: int) -> Interval:
        if last - first > _MAX_MAGNITUDE:
            raise _overflow()
        result: Interval = fone, fone
        step = _PRODUCT_CHUNK_BITS // last.bit_length() + 1
        for start in range(first, last + 1, step):
            self._budget.check()
            chunk = self._rational(prod(range(start, min(start + step, last + 1))))
            result = self._in_range(libmpi.mpi_mul(result, chunk, self._precision))
        return result

    def _in_range(self, x: Interval) -> Interval:
        """Refuse what is too large, and widen what is too small, so that exponents stay bounded."""
        low, high = x
        huge = _magnitude(low) > _MAX_MAGNITUDE, _magnitude(high) > _MAX_MAGNITUDE
        if any(huge):
            raise _overflow() if all(huge) and not _holds_zero(x) else _TooWide
        if _magnitude(low) < -_MAX_MAGNITUDE:
            low = fzero if mpf_sign(low) > 0 else _MINUS_TINY
        if _magnitude(high) < -_MAX_MAGNITUDE:
            high = _TINY if mpf_sign(high) > 0 else fzero
        return low, high


def _atoms_in(x: Number) -> Iterator[int]:
    return (index for monomial, _ in terms(x) for index, _ in monomial)
