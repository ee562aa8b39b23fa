"""Seeded comparisons with independent oracles: `fractions`, and python-flint's ball arithmetic."""

import math
import operator
import random
from decimal import Decimal
from fractions import Fraction

import pytest
from flint import arb, ctx, fmpq

from tests.toolsets.calculator.checks import is_answered
from tiebeam import ToolError
from tiebeam.toolsets.calculator import evaluate

SEEDS = range(4)

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
RATIONAL_OPERATORS = ARITHMETIC | {"//": lambda x, y: Fraction(x // y), " mod ": operator.mod}
RATIONAL_FUNCTIONS = {
    "({})": lambda x: x,
    "-({})": operator.neg,
    "({})^3": lambda x: x**3,
    "({})**-2": lambda x: x**-2,
    "abs({})": abs,
    "floor({})": lambda x: Fraction(math.floor(x)),
    "ceil({})": lambda x: Fraction(math.ceil(x)),
    "round({}, 1)": lambda x: Fraction(math.floor(abs(x) * 10 + Fraction(1, 2)), 10 if x > 0 else -10),
    "max({}, 2)": lambda x: max(x, Fraction(2)),
    "mean({}, 1, 2)": lambda x: (x + 3) / 3,
    "sqrt(({})^2)": abs,
}
REAL_OPERATORS = ARITHMETIC | {"^": lambda x, y: (x.log() * y).exp()}
REAL_FUNCTIONS = {
    **{f"{name}({{}})": getattr(arb, name) for name in ("sqrt", "exp", "sin", "cos", "tan", "cot", "sec")},
    **{f"{name}({{}})": getattr(arb, name) for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh")},
    "ln({})": arb.log,
    "log2({})": lambda x: x.log() / arb(2).log(),
    "cbrt({})": lambda x: x.sgn() * abs(x).root(3),
    "abs({})": abs,
    "floor({})": arb.floor,
    "-({})": operator.neg,
    "({})^2": lambda x: x * x,
    "({})^-3": lambda x: 1 / (x * x * x),
    "sin(({})°)": lambda x: (x / 180).sin_pi(),
    "cos(3 * ({})°)": lambda x: (x / 60).cos_pi(),
}


def literal(rng):
    text = rng.choice([f"{rng.randint(0, 20)}", f"{rng.randint(0, 9999) / 100}", f"{rng.randint(1, 99)}e-2"])
    return text, Fraction(text)


def rational_expression(rng, depth):
    """A chain without brackets, so that precedence is tested too."""
    pieces, addends = [], []
    for symbol in ["+", *rng.choices(list(RATIONAL_OPERATORS), k=rng.randint(0, 3))]:
        text, value = literal(rng)
        if depth and rng.random() < 0.4:
            template, function = rng.choice(list(RATIONAL_FUNCTIONS.items()))
            text, value = rational_expression(rng, depth - 1)
            text, value = template.format(text), function(value)
        pieces += symbol, text
        if symbol in "+-":
            addends.append((symbol, value))
        else:
            addends[-1] = addends[-1][0], RATIONAL_OPERATORS[symbol](addends[-1][1], value)
    return rng.choice(["", " "]).join(pieces), sum(x if sign == "+" else -x for sign, x in addends)


def ball(x):
    return arb(fmpq(*Fraction(x).as_integer_ratio()))


def real_expression(rng, depth):
    if not depth:
        text, value = literal(rng)
        n = rng.randint(2, 12)
        roots_and_logs = (f"sqrt({n})", arb(n).sqrt()), (f"ln({n})", arb(n).log())
        return rng.choice([(text, ball(value)), ("pi", arb.pi()), ("e", arb(1).exp()), *roots_and_logs])
    text, value = real_expression(rng, depth - 1)
    if rng.random() < 0.5:
        template, function = rng.choice(list(REAL_FUNCTIONS.items()))
        text, value = template.format(text), function(value)
    else:
        symbol, function = rng.choice(list(REAL_OPERATORS.items()))
        other_text, other = real_expression(rng, rng.randrange(depth))
        text, value = f"({text}) {symbol} ({other_text})", function(value, other)
    # Outside a domain, or too near its edge for the oracle to tell, the ball is not finite.
    return (
        (text, value) if abs(value) < 10**40 and value.rad() < arb(10) ** -1100 else real_expression(rng, 0)
    )


def half_of_the_last_digit(text):
    return Fraction(10) ** Decimal(text).as_tuple().exponent / 2


@pytest.mark.parametrize("seed", SEEDS)
def test_rational_expressions_agree_with_fractions(seed):
    rng = random.Random(seed)
    compared = 0
    while compared < 1000:
        try:
            expression, expected = rational_expression(rng, 2)
        except ZeroDivisionError:
            continue
        result = evaluate(expression)
        assert Fraction(result.get("fraction", result["value"])) == expected, expression
        assert result["exact"] == (Fraction(result["value"]) == expected), expression
        assert abs(Fraction(result["value"]) - expected) <= half_of_the_last_digit(result["value"])
        assert evaluate(result["reading"]) == result, expression
        compared += 1


@pytest.mark.parametrize("seed", SEEDS)
def test_every_printed_digit_agrees_with_flint(seed):
    rng = random.Random(seed)
    answered = 0
    with ctx.workprec(5000):
        for _ in range(300):
            expression, expected = real_expression(rng, rng.randint(1, 4))
            digits = rng.choices([1, 5, 20, 60, 1000], [5, 5, 20, 5, 1])[0]
            try:
                result = evaluate(expression, digits)
            except ToolError as error:
                assert "undecided" in error.message, expression
                continue
            answered += 1
            assert evaluate(result["reading"], digits) == result, expression
            if result["exact"] or "fraction" in result:
                assert expected.overlaps(ball(result.get("fraction", result["value"]))), expression
            else:
                value = Decimal(result["value"])
                assert len(value.as_tuple().digits) in (digits, digits + 1), expression
                assert not abs(expected - ball(value)) > ball(half_of_the_last_digit(value)), expression
    assert answered > 290


def test_square_roots_are_rounded_correctly():
    rng = random.Random(0)
    cases = [
        (
            Fraction(rng.randint(-999, 999) or 1, rng.randint(1, 999)),
            rng.randint(2, 10**9),
            rng.randint(1, 60),
        )
        for _ in range(500)
    ]
    # These lie just above and just below 2.5e20, halfway between two roundings.
    cases += [(Fraction(1), 625 * 10**38 + offset, 1) for offset in (1, -1)]
    with ctx.workprec(1000):
        for factor, radicand, digits in cases:
            value = Decimal(evaluate(f"({factor}) * sqrt({radicand})", digits)["value"])
            assert len(value.as_tuple().digits) == digits
            error = abs(ball(factor) * arb(radicand).sqrt() - ball(value))
            assert error < ball(half_of_the_last_digit(value)), (factor, radicand, digits)


@pytest.mark.parametrize("seed", SEEDS)
def test_counting_agrees_with_math(seed):
    rng = random.Random(seed)
    for _ in range(50):
        n, k, degree = rng.randint(0, 900), rng.randint(0, 500), rng.randint(2, 40)
        base = rng.getrandbits(rng.randint(1, 300)) + 1
        assert evaluate(f"comb({n}, {k})")["value"] == str(math.comb(n, k))
        assert evaluate(f"perm({n}, {k})")["value"] == str(math.perm(n, k))
        assert evaluate(f"root({base}^{degree}, {degree})")["value"] == str(base)
        assert not evaluate(f"root({base}^{degree} + 1, {degree})")["exact"]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_text_gives_a_stable_reading_or_a_known_error(seed):
    rng = random.Random(seed)
    words = "sqrt( max( round( log( sin ln pi mod of million 000 100 12 1/2 ** // 分之 次方 的平方 30"
    pieces = [*words.split(), *"01235" * 3, *"+-*/^()" * 2, *"  ,,..%%!°:|[]=$½²⁻√ex_'一二十百万点除的\0#"]
    texts = ("".join(rng.choices(pieces, k=rng.randint(1, 8))) for _ in range(8000))
    assert sum(map(is_answered, texts)) > 500
