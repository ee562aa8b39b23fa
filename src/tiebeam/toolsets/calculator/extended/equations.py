"""Equations in one unknown.

The program runs once with the unknown as a polynomial. If it stays a quotient of polynomials, all real
solutions follow. Otherwise `search` looks for some.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest

from ..algebra import Algebra
from ..errors import Mismatch, division_by_zero, undefined
from ..functions import FUNCTIONS, Operation
from ..limits import MAX_DEGREE
from ..literals import Step
from ..rationals import Number, Rational
from . import polynomials
from .grammar import Domain
from .machine import Machine, Value, expect, is_number
from .results import Solutions
from .search import search

Polynomial = tuple[Number, ...]  # The constant first, and no zero last.


@dataclass(frozen=True)
class _Quotient:
    above: Polynomial
    below: Polynomial = (1,)
    divisors: frozenset[Polynomial] = frozenset()
    """Every divisor met on the way. A number that makes one of them zero is no solution."""
    kind = "an unknown"


def _plus(algebra: Algebra, p: Polynomial, q: Polynomial) -> Polynomial:
    total = [algebra.add(a, b) for a, b in zip_longest(p, q, fillvalue=0)]
    while total and total[-1] == 0:
        total.pop()
    return tuple(total)


def _times(algebra: Algebra, p: Polynomial, q: Polynomial) -> Polynomial:
    if len(p) + len(q) - 2 > MAX_DEGREE:
        raise Mismatch("The degree is too high.")
    total: list[Number] = [0] * (len(p) + len(q) - 1) if p and q else []
    for i, a in enumerate(p):
        for j, b in enumerate(q if a != 0 else ()):
            algebra.budget.check()
            total[i + j] = algebra.add(total[i + j], algebra.multiply(a, b))
    return tuple(total)


def _sum(algebra: Algebra, x: _Quotient, y: _Quotient) -> _Quotient:
    if x.below == y.below:
        return _Quotient(_plus(algebra, x.above, y.above), x.below, x.divisors | y.divisors)
    above = _plus(algebra, _times(algebra, x.above, y.below), _times(algebra, y.above, x.below))
    return _Quotient(above, _times(algebra, x.below, y.below), x.divisors | y.divisors)


def _product(algebra: Algebra, x: _Quotient, y: _Quotient) -> _Quotient:
    return _Quotient(
        _times(algebra, x.above, y.above), _times(algebra, x.below, y.below), x.divisors | y.divisors
    )


def _inverse(algebra: Algebra, x: _Quotient) -> _Quotient:
    if not x.above:
        raise division_by_zero()
    if len(x.above) == 1:
        return _Quotient(_times(algebra, x.below, (algebra.divide(1, x.above[0]),)), (1,), x.divisors)
    return _Quotient(x.below, x.above, x.divisors | {x.above})


def _quotient(value: Value) -> _Quotient:
    return value if isinstance(value, _Quotient) else _Quotient((value,) if value != 0 else ())


def _arithmetic(machine: Machine, operation: Operation, values: Sequence[Value]) -> Value:
    if not any(isinstance(value, _Quotient) for value in values):
        return None
    if all(is_number(value) or isinstance(value, _Quotient) for value in values):
        x, *rest = map(_quotient, values)
        if operation in (Algebra.add, FUNCTIONS["mean"].operation):
            total = reduce(lambda total, y: _sum(machine, total, y), rest, x)
            return total if operation is Algebra.add else machine.apply(Algebra.divide, total, len(values))
        if operation in (Algebra.negate, Algebra.subtracted):
            return _product(machine, x, _Quotient((-1,)))
        if operation in (Algebra.multiply, Algebra.divide):
            return _product(
                machine, x, rest[0] if operation is Algebra.multiply else _inverse(machine, rest[0])
            )
        is_power = operation in (Algebra.power, FUNCTIONS["pow"].operation) and len(values) == 2
        if is_power and type(n := values[1]) is int and abs(n) <= MAX_DEGREE:
            factors = [x if n > 0 else _inverse(machine, x)] * abs(n) if n else []
            return reduce(
                lambda total, y: _product(machine, total, y), factors, _Quotient((1,), (1,), x.divisors)
            )
    raise Mismatch("The equation is no polynomial.")


def _rational(p: Polynomial) -> list[Rational] | None:
    rationals = [x for x in p if not isinstance(x, tuple)]
    return rationals if len(rationals) == len(p) else None


def _all_roots(machine: Machine, x: _Quotient) -> list[Number] | None:
    if not x.above:
        raise undefined("Every number for which both sides are defined solves the equation.")
    known = [p for each in (x.above, *x.divisors) if (p := _rational(each)) is not None]
    if len(known) > len(x.divisors):
        budget = machine.budget
        above, *divisors = (polynomials.whole(budget, p) for p in known)
        above = polynomials.square_free(budget, above)
        for divisor in divisors:
            above = polynomials.without_roots_of(budget, above, divisor)
        return polynomials.real_roots(machine, above)
    if len(x.above) > 3:
        return None

    def is_defined(root: Number) -> bool:
        at_root = (
            reduce(lambda total, n: machine.add(machine.multiply(total, root), n), p[::-1])
            for p in x.divisors
        )
        return all(map(machine.sign, at_root))

    return list(filter(is_defined, polynomials.by_formula(machine, x.above)))


def solve(unknown: object, difference: list[Step], condition: list[Step], machine: Machine) -> Solutions:
    """Where the difference of the two sides is zero, and the condition holds if there is one."""

    def is_wanted(root: Number) -> bool:
        machine.slots[unknown] = root
        return not condition or bool(expect(machine.run(condition), bool, "a comparison"))

    machine.slots[unknown] = _Quotient((0, 1))
    try:
        value = machine.run(difference)
        roots = (
            _all_roots(machine, _quotient(value))
            if is_number(value) or isinstance(value, _Quotient)
            else None
        )
    except Mismatch:
        roots = None
    if roots is None:
        return search(machine, unknown, difference, is_wanted)
    if not (roots := list(filter(is_wanted, roots))):
        raise undefined(f"The equation has no real solution{' that meets the condition' * bool(condition)}.")
    return Solutions(roots)


DOMAIN = Domain(handlers=[_arithmetic])
