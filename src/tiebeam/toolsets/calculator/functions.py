"""The named functions and constants."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from . import trigonometry
from .algebra import Algebra
from .errors import too_large, undefined
from .limits import MAX_EXACT_BITS, MAX_LENGTH, too_many_digits
from .notes import Note
from .rationals import HALF, Number, Term, logarithm, ratio, size

Operation = Callable[..., Number]  # Takes the algebra, then the arguments.

_MAX_MODULAR = 2**1_024


class Function(NamedTuple):
    operation: Operation
    fewest: int = 1
    most: int = 1


def absolute(algebra: Algebra, x: Number) -> Number:
    return algebra.negate(x) if algebra.sign(x) < 0 else x


def ceil(algebra: Algebra, x: Number) -> Number:
    return -algebra.floor(algebra.negate(x))


def trunc(algebra: Algebra, x: Number) -> Number:
    return algebra.sign(x) * algebra.floor(absolute(algebra, x))


def round_half_away(algebra: Algebra, x: Number, places: Number = 0) -> Number:
    scale = algebra.power(10, integer(algebra, places, "The second argument of round"))
    scaled = algebra.multiply(x, scale)
    if isinstance(scaled, Fraction) and scaled.denominator == 2:
        algebra.notes.add(Note.HALVES)
        return algebra.divide(algebra.add(scaled, algebra.sign(scaled) * HALF), scale)
    return algebra.divide(algebra.floor(algebra.add(scaled, HALF)), scale)


def floor_divide(algebra: Algebra, x: Number, y: Number) -> Number:
    quotient = algebra.divide(x, y)
    result = algebra.floor(quotient)
    if result < 0 and result != quotient:
        algebra.notes.add(Note.FLOOR_DIVISION)
    return result


def modulo(algebra: Algebra, x: Number, y: Number) -> Number:
    if isinstance(x, tuple) and isinstance(y, int) and 0 < abs(y) < _MAX_MODULAR:
        x = algebra.add(*(_reduced(algebra, term, abs(y)) for term in x))
    whole = algebra.floor(algebra.divide(x, y))
    if whole < 0:
        algebra.notes.add(Note.MODULO)
    return algebra.subtract(x, algebra.multiply(y, whole))


def remainder(algebra: Algebra, x: Number, y: Number) -> Number:
    """Unlike modulo, with the sign of the dividend."""
    return algebra.subtract(x, algebra.multiply(y, trunc(algebra, algebra.divide(x, y))))


def _reduced(algebra: Algebra, term: Term, modulus: int) -> Number:
    """A power too long to write out still has an exact remainder."""
    algebra.budget.check()
    match algebra.lone_atom(term[0], "power"), term[1]:
        case (int(base), int(n)), int(factor) if 0 < n < _MAX_MODULAR:
            return factor * pow(base, n, modulus)
    return (term,)


def power(algebra: Algebra, x: Number, y: Number, modulus: Number | None = None) -> Number:
    if modulus is None:
        return algebra.power(x, y)
    x, y, modulus = (integer(algebra, n, "An argument of pow with a modulus") for n in (x, y, modulus))
    if max(abs(y), abs(modulus)) >= _MAX_MODULAR:
        raise too_large("The exponent and modulus of pow must be below 2^1024.")
    algebra.budget.check(costly=size(y) > 256)
    try:
        return pow(x, y, modulus)
    except ValueError:
        raise undefined("The modulus is 0, or the base has no inverse for it.") from None


def root(algebra: Algebra, x: Number, degree: Number) -> Number:
    return algebra.power(x, algebra.divide(1, degree))


def log(algebra: Algebra, x: Number, base: Number) -> Number:
    if base == 1:
        raise undefined("A logarithm cannot have the base 1.")
    above, below = algebra.ln(x), algebra.ln(base)
    # Long numbers are not factored, so try the likely exponent.
    if not isinstance(x, tuple) and not isinstance(base, tuple) and abs(step := logarithm(base)) > 1e-6:
        guess = round(logarithm(x) / step)
        if algebra.power(base, guess) == x:
            return guess
    return algebra.divide(above, below)


def permutations(algebra: Algebra, n: Number, k: Number) -> Number:
    n, k = _count(algebra, n), _count(algebra, k)
    if k > n:
        return 0
    # The product has at least this many bits, and at most three times as many.
    if k * max(n.bit_length() - 3, 1) > MAX_EXACT_BITS:
        return algebra.atom("product", n - k + 1, n)
    return algebra.bounded(math.perm(n, k))


def factorial(algebra: Algebra, n: Number) -> Number:
    return permutations(algebra, n, n)


def combinations(algebra: Algebra, n: Number, k: Number) -> Number:
    n, k = _count(algebra, n), _count(algebra, k)
    if k > n:
        return 0
    k = min(k, n - k)
    if k > MAX_EXACT_BITS or k * (n // max(k, 1)).bit_length() > MAX_EXACT_BITS:
        return algebra.divide(permutations(algebra, n, k), factorial(algebra, k))
    result = 1
    for done in range(0, k, 64):  # In steps, as one math.comb would hold the GIL for too long.
        algebra.budget.check()
        step = min(64, k - done)
        result = result * math.perm(n - done, step) // math.perm(done + step, step)
    return algebra.bounded(result)


def integer(algebra: Algebra, x: Number, role: str) -> int:
    if isinstance(x, int):
        return x
    algebra.floor(x)  # Raises TOO_LARGE if x is too long, or too close to an integer to tell.
    raise undefined(f"{role} must be an exact integer.")


def _count(algebra: Algebra, x: Number) -> int:
    n = integer(algebra, x, "An argument of factorial, comb or perm")
    if n < 0:
        raise undefined("An argument of factorial, comb or perm must not be negative.")
    return n


def _folding(step: Callable[[Algebra, Number, Number], Number]) -> Function:
    def fold(algebra: Algebra, *values: Number) -> Number:
        def checked(x: Number, y: Number) -> Number:
            algebra.budget.check()
            return step(algebra, x, y)

        return reduce(checked, values)

    return Function(fold, 2, MAX_LENGTH)


def _on_integers(function: Callable[[int, int], int]) -> Function:
    def step(algebra: Algebra, *pair: Number) -> Number:
        result = function(*(integer(algebra, x, "An argument of gcd or lcm") for x in pair))
        if size(result) > MAX_EXACT_BITS:
            raise too_many_digits("The result")
        return result

    return _folding(step)


def _hyperbolic(algebra: Algebra, x: Number, sign: int) -> Number:
    falling = algebra.multiply(sign, algebra.exp(algebra.negate(x)))
    return algebra.divide(algebra.add(algebra.exp(x), falling), 2)


def _tanh(algebra: Algebra, x: Number) -> Number:
    sign = algebra.sign(x)
    small = algebra.exp(algebra.multiply(x, -2 * sign))  # Unlike sinh and cosh, this cannot overflow.
    return algebra.multiply(sign, algebra.divide(algebra.subtract(1, small), algebra.add(1, small)))


CONSTANTS: dict[str, Operation] = {"pi": lambda a: a.atom("pi"), "e": lambda a: a.atom("e")}

FUNCTIONS = {
    "sqrt": Function(lambda a, x: a.power(x, HALF)),
    "cbrt": Function(lambda a, x: a.power(x, ratio(1, 3))),
    "root": Function(root, 2, 2),
    "pow": Function(power, 2, 3),
    "mod": Function(modulo, 2, 2),
    "abs": Function(absolute),
    "floor": Function(Algebra.floor),
    "ceil": Function(ceil),
    "trunc": Function(trunc),
    "round": Function(round_half_away, 1, 2),
    # These need two arguments, so that max(1,500) cannot be read as max(1500).
    "min": _folding(lambda a, x, y: y if a.sign(a.subtract(x, y)) > 0 else x),
    "max": _folding(lambda a, x, y: y if a.sign(a.subtract(x, y)) < 0 else x),
    "sum": Function(Algebra.add, 2, MAX_LENGTH),
    "mean": Function(lambda a, *values: a.divide(a.add(*values), len(values)), 2, MAX_LENGTH),
    "gcd": _on_integers(math.gcd),
    "lcm": _on_integers(math.lcm),
    "factorial": Function(factorial),
    "comb": Function(combinations, 2, 2),
    "perm": Function(permutations, 2, 2),
    "exp": Function(Algebra.exp),
    "ln": Function(Algebra.ln),
    "log": Function(log, 1, 2),  # The parser settles the base of a lone argument.
    "log10": Function(lambda a, x: log(a, x, 10)),
    "log2": Function(lambda a, x: log(a, x, 2)),
    "sin": Function(trigonometry.sin),
    "cos": Function(trigonometry.cos),
    "tan": Function(trigonometry.tan),
    "cot": Function(trigonometry.cot),
    "sec": Function(trigonometry.sec),
    "csc": Function(trigonometry.csc),
    "asin": Function(trigonometry.asin),
    "acos": Function(trigonometry.acos),
    "atan": Function(trigonometry.atan),
    "degrees": Function(trigonometry.degrees),
    "radians": Function(trigonometry.radians),
    "sinh": Function(lambda a, x: _hyperbolic(a, x, -1)),
    "cosh": Function(lambda a, x: _hyperbolic(a, x, 1)),
    "tanh": Function(_tanh),
}
