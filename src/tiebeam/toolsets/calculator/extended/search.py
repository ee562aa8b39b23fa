"""Solutions of an equation that is no polynomial. Floating point finds candidates, and intervals prove them."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice, pairwise

from tiebeam import ToolError

from ..algebra import Algebra
from ..errors import Mismatch, undefined
from ..literals import Step
from ..rationals import Number, Rational, terms
from .machine import Machine, Value
from .quantities import Quantity
from .results import Solutions
from .roots import enclosed, estimate, narrowed

_POINTS = [
    *(n / 8 for n in range(1, 16)),
    *(n / 2 for n in range(4, 24)),
    *range(12, 32, 2),
    *(2 ** (n / 2) for n in range(10, 24)),
    *(2.0**n for n in (*range(-10, -3), *range(12, 24), 28, 34, 42, 52, 70, 100, 300, -14, -20, -40, -100)),
]
_GRID = sorted(Fraction(sign * x) for x in {0, *_POINTS} for sign in ((1, -1) if x else (1,)))
_MAX_FOUND = 4
_MAX_TRIED = 8
_ROUGH_BITS = 44
_FLOATS: dict[str, Callable[..., float]] = {
    "pi": lambda: math.pi,
    "e": lambda: math.e,
    "power": math.pow,
    "value": float,
    **{name: getattr(math, name) for name in ("exp", "sin", "cos", "atan", "erfc")},
}


class _Rough(Machine):
    """Runs a program in floating point. Its numbers are still fractions, so every function takes them."""

    def __init__(self, exact: Machine) -> None:
        super().__init__(exact.budget, 1, exact.handlers)
        self.slots = dict(exact.slots)
        self._exact = exact

    def apply(self, operation: Callable[..., Value], *values: Value) -> Value:
        result = super().apply(_Rough.ln if operation is Algebra.ln else operation, *values)
        return estimate(self._exact, result) if isinstance(result, tuple) else result  # The value of a name.

    def atom(self, operation: str, *arguments: Number, exponent: Rational = 1) -> Value:
        return Fraction(_FLOATS[operation](*arguments) ** exponent)

    def ln(self, x: Value) -> Number:
        return Fraction(math.log(x))

    def _rational_power(self, x: Rational, y: Rational) -> Number:
        return Fraction(math.pow(x, y))


class _Equation:
    def __init__(self, machine: Machine, unknown: object, difference: list[Step]) -> None:
        self._machine, self._rough = machine, _Rough(machine)
        self._unknown, self._difference = unknown, difference
        self.mismatch: Mismatch | None = None

    def _at(self, machine: Machine, x: Number) -> Number:
        machine.slots[self._unknown] = x
        value = machine.run(self._difference)
        return machine.number(value.amount if isinstance(value, Quantity) else value)

    def roughly(self, x: Fraction) -> Fraction:
        value = self._at(self._rough, self._rough.bounded(x))
        if isinstance(value, tuple):
            raise ValueError(value)
        return Fraction(value)

    def sampled(self, x: Fraction) -> Fraction | None:
        """None outside the domain."""
        try:
            return self.roughly(x)
        except Mismatch as error:
            self.mismatch = error
        except (ToolError, ArithmeticError, ValueError, LookupError, TypeError):
            self._machine.budget.check()
        return None

    def candidates(self) -> list[tuple[Fraction, Fraction]]:
        """Points where the difference seems to be zero, and intervals over which it changes sign."""
        samples = {x: self.sampled(x) for x in _GRID}
        edges = [pair for pair in pairwise(_GRID) if (samples[pair[0]] is None) != (samples[pair[1]] is None)]
        for a, b in sorted(edges, key=lambda pair: abs(pair[0]))[:_MAX_FOUND]:  # A root may lie near an edge.
            inside, outside = (b, a) if samples[a] is None else (a, b)
            for _ in range(30):
                middle = (inside + outside) / 2
                samples[middle] = self.sampled(middle)
                inside, outside = (inside, middle) if samples[middle] is None else (middle, outside)
        points = sorted(samples.items())
        found = [(x, x) for x, y in points if y == 0]
        found += [
            (a, b) for (a, at_a), (b, at_b) in pairwise(points) if at_a and at_b and (at_a < 0) != (at_b < 0)
        ]
        return sorted(found, key=lambda pair: (abs(pair[0] + pair[1]), pair[0] < 0))

    def proven(self, low: Fraction, high: Fraction) -> Number | None:
        machine = self._machine
        if low < high:
            low, high = narrowed(machine, self.roughly, low, high, _ROUGH_BITS)
        margin = abs(low) / 2**30
        simple = low.limit_denominator(10_000)
        with suppress(ToolError):
            if abs(simple - low) <= margin and self._at(machine, machine.bounded(simple)) == 0:
                return machine.bounded(simple)
        low, high = low - margin, high + margin
        # Running it on the whole interval fails if that holds a jump or a pole, which would pass for a root.
        machine.decide(terms(self._at(machine, machine.atom("between", low, high))), lambda _: True, "")

        def value(x: Fraction) -> Fraction:
            return estimate(machine, self._at(machine, machine.atom("between", x, x)))

        return enclosed(machine, *narrowed(machine, value, low, high, machine.bits))

    def roots(self) -> Iterator[tuple[Fraction, Number]]:
        for low, high in self.candidates()[:_MAX_TRIED]:
            try:
                if (root := self.proven(low, high)) is not None:
                    yield low, root
            except (ToolError, ArithmeticError, ValueError):
                self._machine.budget.check()


def search(
    machine: Machine, unknown: object, difference: list[Step], is_wanted: Callable[[Number], bool]
) -> Solutions:
    machine.budget.load("mpmath")
    machine.budget.check(costly=True)
    equation = _Equation(machine, unknown, difference)
    usual, machine.max_precision = machine.max_precision, 2 * machine.bits + 256
    try:
        found = dict(
            islice(((root, place) for place, root in equation.roots() if is_wanted(root)), _MAX_FOUND)
        )
    finally:
        machine.max_precision = usual
    if not found:
        raise equation.mismatch or undefined("No real solution was found, though one may exist.")
    machine.notes.add("the solutions come from a search outward from 0, so others may exist")
    ascending = sorted(found, key=found.__getitem__)
    return Solutions(ascending, next((root for root in ascending if machine.sign(root) > 0), ascending[-1]))
