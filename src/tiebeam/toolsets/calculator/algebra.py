"""Exact real numbers.

A number is a rational, or a sum of rational multiples of products of powers of atoms, such as
3/2 * pi * 2^(1/2) + ln(5). Like terms cancel, so sqrt(2) * sqrt(8) and ln(8) / ln(2) come out rational.
Every rewrite is an identity, and what fits no rule, or grows too long, becomes a new atom. So a missed
simplification costs exactness, never correctness. Signs, floors and digits come from intervals.
"""

from collections.abc import Callable, Iterable
from math import log2
from typing import TYPE_CHECKING, TypeVar

from .decimals import square_root_text
from .errors import division_by_zero, too_large, undefined
from .limits import MAX_EXACT_BITS, MAX_PRECISION, Budget
from .notes import Note
from .rationals import (
    HALF,
    Atom,
    Monomial,
    Number,
    Rational,
    Real,
    Term,
    factors,
    ratio,
    size,
    terms,
    whole_root,
)

if TYPE_CHECKING:
    from .intervals import Enclosure, Enclosures

Answer = TypeVar("Answer")

_POSITIVE_ATOMS = {"pi", "e", "base", "exp", "power", "product", "erfc"}
_MAX_TERMS = 16
_MAX_EXPANDED_POWER = 10_000
_MAX_EXPONENT_BITS = 64
_FIRST_PRECISION = 128
_SHORT_BITS = 256


class Algebra:
    """The atoms, budget and notes of one evaluation, and arithmetic on its numbers."""

    max_precision = MAX_PRECISION

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.notes: set[str] = set()
        self.atoms: list[Atom] = []
        self._indexes: dict[Atom, int] = {}
        self._enclosures: dict[int, Enclosures] = {}

    def atom(self, operation: str, *arguments: Number, exponent: Rational = 1) -> Real:
        return ((((self._index(operation, *arguments), exponent),), 1),)

    def lone_atom(self, monomial: Monomial, operation: str) -> tuple[Number, ...] | None:
        """The arguments of the atom, if the monomial is just one atom of this operation."""
        if len(monomial) != 1 or monomial[0][1] != 1:
            return None
        found, arguments = self.atoms[monomial[0][0]]
        return arguments if found == operation else None

    def bounded(self, x: Rational) -> Number:
        """x as an int if it is whole, and as an atom if it is too long to keep exact."""
        if type(x) is int:
            bits = x.bit_length()
        else:
            above, below = x.as_integer_ratio()
            x, bits = above if below == 1 else x, (abs(above) | below).bit_length()
        return self.atom("value", x) if bits > MAX_EXACT_BITS else x

    def add(self, *addends: Number) -> Number:
        constant: Rational = 0
        rest: list[Term] = []
        for x in addends:
            if isinstance(x, tuple):
                rest += x
            elif type(x) is int:
                constant += x
            else:
                self.budget.check()
                constant = constant + x if constant else x
                if size(constant) > MAX_EXACT_BITS:
                    rest += self.atom("value", constant)
                    constant = 0
        return self._collect([*rest, ((), constant)]) if rest else self.bounded(constant)

    def negate(self, x: Number) -> Number:
        return tuple((monomial, -factor) for monomial, factor in x) if isinstance(x, tuple) else -x

    def subtracted(self, x: Number) -> Number:
        """The term after a minus sign. Only for dates and temperatures is it more than a negation."""
        return self.negate(x) if isinstance(x, tuple) else -x

    def subtract(self, x: Number, y: Number) -> Number:
        return self.add(x, self.negate(y))

    def multiply(self, x: Number, y: Number) -> Number:
        if not isinstance(x, tuple) and not isinstance(y, tuple):
            return self.bounded(x * y)
        left, right = terms(x), terms(y)
        if len(left) * len(right) > 4 * _MAX_TERMS:
            left, right = self.atom("value", x), self.atom("value", y)
        left, right = self._cancelling(left, right), self._cancelling(right, left)
        return self.add(*(self._term(a * b, m + n) for m, a in left for n, b in right))

    def divide(self, x: Number, y: Number) -> Number:
        if not isinstance(y, tuple):
            if not y:
                raise division_by_zero()
            return self.multiply(x, ratio(1, y)) if isinstance(x, tuple) else self.bounded(ratio(x, y))
        self.sign(y)  # Refuses a divisor that may be zero.
        if len(y) == 1:
            return self.multiply(x, self._term_power(y[0], -1))
        quotient = ratio(terms(x)[0][1], y[0][1])
        if self.multiply(y, quotient) == x:
            return self.bounded(quotient)
        if len(y) == 2:
            conjugate = self.subtract(y[:1], y[1:])
            norm = self.multiply(y, conjugate)
            if norm and not isinstance(norm, tuple):
                return self.divide(self.multiply(x, conjugate), norm)
        return self.multiply(x, self.atom("value", y, exponent=-1))

    def power(self, x: Number, y: Number) -> Number:
        self.budget.check()
        if x == 0:
            if y == 0:
                self.notes.add(Note.ZERO_POWER)
            if self.sign(y) < 0:
                raise division_by_zero()
            return int(y == 0)
        if y == 0 or x == 1:
            return 1
        if isinstance(x, tuple) and isinstance(y, int) and size(y) <= _MAX_EXPONENT_BITS:
            return self._whole_power(x, y) if y > 0 else self._whole_power(self.divide(1, x), -y)
        if self.sign(x) < 0:
            return self._negative_power(x, y)
        if isinstance(y, tuple):
            return self.exp(self.multiply(y, self.ln(x)))
        if size(y) > _MAX_EXPONENT_BITS:
            return self.atom("power", x, y)
        if not isinstance(x, tuple):
            return self._rational_power(x, y)
        if self._is_positive_product(x):
            return self._term_power(x[0], y)
        return self.atom("value", x, exponent=y)

    def exp(self, x: Number) -> Number:
        result: Number = 1
        rest: list[Term] = []
        for monomial, factor in terms(x):
            if not monomial:
                result = self.multiply(result, self.power(self.atom("e"), factor))
            elif argument := self.lone_atom(monomial, "ln"):
                result = self.multiply(result, self.power(argument[0], factor))
            else:
                rest.append((monomial, factor))
        return self.multiply(result, self.atom("exp", tuple(rest))) if rest else result

    def ln(self, x: Number) -> Number:
        if self.sign(x) <= 0:
            raise undefined("A logarithm needs a positive number.")
        if not isinstance(x, tuple):
            return self._collect((((self._index("ln", n), 1),), count) for n, count in factors(x).items())
        if not self._is_positive_product(x):
            return self.atom("ln", x)
        monomial, factor = x[0]
        return self.add(self.ln(factor), *(self.multiply(self._atom_ln(i), n) for i, n in monomial))

    def sign(self, x: Number) -> int:
        if not isinstance(x, tuple):
            return (x.numerator > 0) - (x.numerator < 0)
        if self._is_positive_product(x):
            return 1
        return self.decide(x, lambda bounds: bounds.sign(), "whether a value in it is zero")

    def floor(self, x: Number) -> int:
        if not isinstance(x, tuple):
            return x.numerator // x.denominator
        return self.decide(x, lambda bounds: bounds.floor(), "on which side of an integer a value in it lies")

    def rounded(self, x: Real, digits: int, *, in_degrees: bool) -> str:
        """The leading digits. If the input had an angle `in_degrees` and x still holds pi, a note says why."""
        if in_degrees and any(self.lone_atom(monomial, "pi") is not None for monomial, _ in x):
            self.notes.add(Note.DEGREE)
        if text := self._rounded_square_root(x, digits):
            return text
        return self.decide(x, lambda bounds: bounds.text(digits), "its digits", digits * 10 // 3 + 60)

    def _rounded_square_root(self, x: Real, digits: int) -> str | None:
        """A multiple of a square root is the commonest irrational, and its digits need no intervals."""
        (monomial, factor), radicand = x[0], 1
        for index, exponent in monomial:
            match self.atoms[index]:
                case "base", (int(base),) if exponent == HALF:
                    radicand *= base
                case _:
                    return None
        is_short = len(x) == 1 and max(size(factor), size(radicand)) <= _SHORT_BITS
        return square_root_text(factor, radicand, digits) if is_short else None

    def decide(
        self, x: Real, question: "Callable[[Enclosure], Answer | None]", subject: str, precision: int = 0
    ) -> Answer:
        """Narrow an interval around x until the question has one answer for all of it."""
        precision = max(precision, _FIRST_PRECISION)
        self.budget.load("mpmath")
        from .intervals import Enclosures

        while True:
            self.budget.check(costly=precision > 4 * _FIRST_PRECISION)
            if precision not in self._enclosures:
                self._enclosures[precision] = Enclosures(self.atoms, precision, self.budget)
            bounds = self._enclosures[precision].around(x)
            if bounds is not None and (answer := question(bounds)) is not None:
                return answer
            if precision >= self.max_precision:
                raise too_large(
                    f"The expression is undecided: {precision} bits of precision do not tell {subject}."
                    + (f" {bounds.describe()}" if bounds else ""),
                    "If parts of the expression cancel exactly, simplify them and call again.",
                )
            precision = min(4 * precision, self.max_precision)

    def _index(self, operation: str, *arguments: Number) -> int:
        index = self._indexes.setdefault((operation, arguments), len(self.atoms))
        if index == len(self.atoms):
            self.atoms.append((operation, arguments))
        return index

    def _collect(self, addends: Iterable[Term]) -> Number:
        sums: dict[Monomial, Rational] = {}
        apart: list[Term] = []
        for monomial, factor in addends:
            self.budget.check()
            if monomial in sums:
                factor += sums.pop(monomial)
            if size(factor) > MAX_EXACT_BITS or len(monomial) > _MAX_TERMS:
                apart.append((monomial, factor))
            elif factor:
                sums[monomial] = factor.numerator if factor.denominator == 1 else factor
        if apart or len(sums) > _MAX_TERMS:
            return self.atom("value", (*sums.items(), *apart))
        return tuple(sorted(sums.items())) if any(sums) else sums.get((), 0)

    def _term(self, factor: Rational, powers: Iterable[tuple[int, Rational]]) -> Number:
        """A product in normal form, where the exponent of an integer base lies between 0 and 1."""
        exponents: dict[int, Rational] = {}
        for index, exponent in powers:
            exponents[index] = exponents[index] + exponent if index in exponents else exponent
        monomial, wholes = [], []
        for index, exponent in sorted(exponents.items()):
            operation, arguments = self.atoms[index]
            if operation == "base" and (whole := self.floor(exponent)):
                wholes.append(self.power(arguments[0], whole))
                exponent -= whole
            if exponent:
                monomial.append((index, exponent))
        result = self._collect([(tuple(monomial), factor)])
        for whole_power in wholes:
            result = self.multiply(result, whole_power)
        return result

    def _cancelling(self, x: Real, other: Real) -> Real:
        """The sum x as one atom, if the other factor divides by that atom."""
        if len(x) > 1 and (self._indexes.get(("value", (x,))), -1) in other[0][0]:
            return self.atom("value", x)
        return x

    def _is_positive_product(self, x: Real) -> bool:
        monomial, factor = x[0]
        # Only what was shown to be positive gets a fractional exponent.
        positive = (self.atoms[i][0] in _POSITIVE_ATOMS or n.denominator > 1 for i, n in monomial)
        return len(x) == 1 and factor > 0 and all(positive)

    def _term_power(self, term: Term, y: Rational) -> Number:
        monomial, factor = term
        return self.multiply(self.power(factor, y), self._term(1, [(i, n * y) for i, n in monomial]))

    def _whole_power(self, x: Number, n: int) -> Number:
        if n == 1:
            return x
        if not isinstance(x, tuple):
            return self.power(x, n)
        if len(x) == 1:
            return self._term_power(x[0], n)
        if n > _MAX_EXPANDED_POWER:
            return self.atom("value", x, exponent=n)
        even = self._whole_power(self.multiply(x, x), n // 2)
        return self.multiply(even, x) if n % 2 else even

    def _negative_power(self, x: Number, y: Number) -> Number:
        if isinstance(y, tuple) or y.denominator % 2 == 0:
            raise undefined(
                "A negative number has no real square root or other even root. "
                "Its exponent must be an integer or a fraction with an odd denominator."
            )
        if y.denominator > 1:
            self.notes.add(Note.REAL_ROOT)
        result = self.power(self.negate(x), y)
        return self.negate(result) if y.numerator % 2 else result

    def _rational_power(self, x: Rational, y: Rational) -> Number:
        count, degree = y.as_integer_ratio()
        if degree == 1:
            if abs(count) * log2(max(x.as_integer_ratio())) > MAX_EXACT_BITS:
                return self.atom("power", x, count)
            return self.bounded(x**count if count > 0 else ratio(1, x) ** -count)
        if (above := whole_root(x.numerator, degree)) and (below := whole_root(x.denominator, degree)):
            return self.power(ratio(above, below), count)
        powers = [(self._index("base", base), y if n == 1 else y * n) for base, n in factors(x).items()]
        return self._term(1, powers)

    def _atom_ln(self, index: int) -> Number:
        match self.atoms[index]:
            case "e", _:
                return 1
            case "exp", (x,):
                return x
            case "base", (x,):
                return self.ln(x)
            case "power", (x, y) if not isinstance(x, tuple):
                return self.multiply(y, self.ln(x))
        return self.atom("ln", ((((index, 1),), 1),))
