"""All real roots of a polynomial with rational coefficients. The constant coefficient comes first."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import accumulate, pairwise
from math import gcd, lcm

from ..algebra import Algebra
from ..errors import too_large
from ..limits import MAX_EXACT_BITS, Budget, too_many_digits
from ..rationals import HALF, Number, Rational
from .machine import Machine
from .roots import enclosed, narrowed

Whole = list[int]

_PRIME = 2**61 - 1


def whole(budget: Budget, coefficients: Sequence[Rational]) -> Whole:
    """The multiple with the smallest integer coefficients."""
    scale = 1
    for x in coefficients:
        budget.check()
        scale = lcm(scale, x.denominator)
        if max(scale, abs(x.numerator)).bit_length() > MAX_EXACT_BITS:
            raise too_many_digits("A coefficient")
    scaled, divisor = [], 0
    for x in coefficients:
        budget.check()
        scaled.append(x.numerator * (scale // x.denominator))
        divisor = gcd(divisor, scaled[-1])
    return _trimmed([n // (divisor or 1) for n in scaled])


def _trimmed(p: Whole) -> Whole:
    while p and not p[-1]:
        p.pop()
    return p


def _divided(budget: Budget, p: Whole, q: Whole) -> tuple[Whole, Whole]:
    """The quotient and the remainder, each up to a constant factor."""
    rest, quotient = list(map(Fraction, p)), list[Fraction]()
    while len(rest) >= len(q):
        quotient.append(factor := rest.pop() / q[-1])
        for place, n in enumerate(q[:-1], len(rest) - len(q) + 1):
            budget.check()
            rest[place] -= factor * n
    return whole(budget, quotient[::-1]), whole(budget, rest)


def _surely_coprime(budget: Budget, p: Whole, q: Whole) -> bool:
    """Euclid modulo a prime, where coefficients cannot grow."""
    if not p[-1] % _PRIME:
        return False
    p, q = (_trimmed([n % _PRIME for n in each]) for each in (p, q))
    while q:
        inverse = pow(q[-1], -1, _PRIME)
        while len(p) >= len(q):
            budget.check()
            factor, shift = p[-1] * inverse, len(p) - len(q)
            p[shift:] = [(a - factor * b) % _PRIME for a, b in zip(p[shift:], q, strict=True)]
            _trimmed(p)
        p, q = q, p
    return len(p) == 1


def without_roots_of(budget: Budget, p: Whole, q: Whole) -> Whole:
    """p over its greatest common divisor with q."""
    if _surely_coprime(budget, p, q):
        return p
    common = p
    while q:
        common, q = q, _divided(budget, common, q)[1]
    return _divided(budget, p, common)[0]


def square_free(budget: Budget, p: Whole) -> Whole:
    return without_roots_of(budget, p, [place * n for place, n in enumerate(p)][1:])


def sign_changes(p: Whole) -> int:
    """By Descartes' rule, at least the count of positive roots, and exactly that if it is 0 or 1."""
    return sum((a < 0) != (b < 0) for a, b in pairwise(filter(None, p)))


def _shifted(budget: Budget, p: Whole) -> Whole:
    """p(x + 1)."""
    falling, shifted = p[::-1], []
    while falling:
        budget.check()
        falling = list(accumulate(falling))
        shifted.append(falling.pop())
    return shifted


def _isolated(budget: Budget, p: Whole) -> Iterator[tuple[Fraction, Fraction]]:
    """An open interval, or a point, for each positive root of a polynomial without repeated ones."""
    degree, leading = len(p) - 1, p[-1].bit_length()
    # Fujiwara's bound, as a power of two.
    reach = max(
        0, *((n.bit_length() - leading + 1) // (degree - place) + 2 for place, n in enumerate(p[:-1]))
    )
    if sign_changes(p) < 2:
        yield from [(Fraction(0), Fraction(2**reach))] * sign_changes(p)
        return
    if reach * degree > 4 * MAX_EXACT_BITS:
        raise too_large("The coefficients differ too much in size.")
    pending = [([n << reach * place for place, n in enumerate(p)], Fraction(0), Fraction(2**reach))]
    while pending:
        q, low, high = pending.pop()  # The roots of q from 0 to 1 are those of p from low to high.
        count = sign_changes(unit := _shifted(budget, q[::-1]))
        if count == 1 and unit[0] and unit[-1]:
            yield low, high
        elif count:
            left, middle = [n << degree - place for place, n in enumerate(q)], (low + high) / 2
            right = _shifted(budget, left)
            if not right[0]:
                yield middle, middle
            pending += (right, middle, high), (left, low, middle)


def _scaled_value(budget: Budget, p: Whole, x: Fraction) -> int:
    """p(x) times the denominator of x to the degree."""
    total, scale = 0, 1
    for n in reversed(p):
        budget.check()
        total, scale = total * x.numerator + n * scale, scale * x.denominator
    return total


def _value(machine: Machine, p: Whole, x: Fraction) -> Fraction:
    """The leading bits of p(x), where the denominator of x is a power of two."""
    twos, total = x.denominator.bit_length() - 1, 0
    for place, n in enumerate(reversed(p)):
        machine.budget.check()
        total = total * x.numerator + (n << twos * place)
    dropped = max(total.bit_length() - machine.bits, 0)
    return (total >> dropped) * Fraction(2) ** (dropped - twos * (len(p) - 1))


def positive_roots(machine: Machine, p: Whole) -> list[Number]:
    """Ascending, and exact where they are rational. The polynomial has no repeated positive root."""
    p = p[next(place for place, n in enumerate(p) if n) :]
    roots: list[Number] = []
    for low, high in sorted(_isolated(machine.budget, p)) if p[1:] else ():
        if low < high:
            low, high = narrowed(machine, partial(_value, machine, p), low, high, machine.bits)
            guess = low.limit_denominator(2 ** (machine.bits // 3))
            if (
                low <= guess <= high
                and not p[-1] % guess.denominator
                and not _scaled_value(machine.budget, p, guess)
            ):
                low = high = guess
        roots.append(enclosed(machine, low, high))
    return roots


def real_roots(machine: Machine, p: Whole) -> list[Number]:
    """Ascending, for a polynomial without repeated roots."""
    if len(p) <= 3:
        return by_formula(machine, p)
    mirrored = positive_roots(machine, [-n if place % 2 else n for place, n in enumerate(p)])
    return [*map(machine.negate, reversed(mirrored)), *[0] * (not p[0]), *positive_roots(machine, p)]


def by_formula(algebra: Algebra, p: Sequence[Number]) -> list[Number]:
    """The roots up to degree two, ascending. Here the coefficients may be irrational."""
    if len(p) < 3:
        return [algebra.negate(algebra.divide(p[0], p[1]))] if p[1:] else []
    middle = algebra.divide(p[1], algebra.multiply(p[2], -2))
    square = algebra.subtract(algebra.multiply(middle, middle), algebra.divide(p[0], p[2]))
    if algebra.sign(square) <= 0:
        return [middle] * (square == 0)
    offset = algebra.power(square, HALF)
    return [algebra.subtract(middle, offset), algebra.add(middle, offset)]
