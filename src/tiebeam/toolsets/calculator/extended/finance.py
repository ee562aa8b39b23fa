"""Loans and cash flows, with a spreadsheet's arguments and signs."""

from collections.abc import Callable, Sequence
from fractions import Fraction

from ..algebra import Algebra
from ..errors import Mismatch, too_large, undefined
from ..functions import Operation, integer
from ..limits import MAX_PERIODS
from ..rationals import Number, Rational
from . import polynomials
from .grammar import Alias, Domain, Function
from .lists import is_list, listed
from .machine import General, Machine, Value
from .results import Solutions
from .roots import estimate

_SIGNS = "money paid out is negative, and the rate is per period"
_GUESS = Fraction(1, 10)


def _is_due_first(kind: Number) -> int:
    if kind not in (0, 1):
        raise undefined("type is 0 for payments at the end of each period, or 1 for the beginning.")
    return int(kind == 1)


def _timing(algebra: Algebra, rate: Number, kind: Number) -> Number:
    """A payment at the beginning of a period earns one period's interest more."""
    return algebra.add(1, algebra.multiply(rate, _is_due_first(kind)))


def _growth(algebra: Algebra, rate: Number, periods: Number, kind: Number) -> tuple[Number, Number]:
    """The future values g of 1 paid now, and a of 1 paid in each period. Then pv * g + pmt * a + fv = 0."""
    timing = _timing(algebra, rate, kind)
    if rate == 0:
        return 1, periods
    growth = algebra.power(algebra.add(1, rate), periods)
    return growth, algebra.multiply(algebra.subtract(growth, 1), algebra.divide(timing, rate))


def _fv(
    algebra: Algebra, rate: Number, periods: Number, pmt: Number, pv: Number = 0, kind: Number = 0
) -> Number:
    growth, annuity = _growth(algebra, rate, periods, kind)
    return algebra.negate(algebra.add(algebra.multiply(pv, growth), algebra.multiply(pmt, annuity)))


def _pv(
    algebra: Algebra, rate: Number, periods: Number, pmt: Number, fv: Number = 0, kind: Number = 0
) -> Number:
    growth, annuity = _growth(algebra, rate, periods, kind)
    return algebra.negate(algebra.divide(algebra.add(fv, algebra.multiply(pmt, annuity)), growth))


def _pmt(
    algebra: Algebra, rate: Number, periods: Number, pv: Number, fv: Number = 0, kind: Number = 0
) -> Number:
    growth, annuity = _growth(algebra, rate, periods, kind)
    return algebra.negate(algebra.divide(algebra.add(fv, algebra.multiply(pv, growth)), annuity))


def _ipmt(
    algebra: Algebra,
    rate: Number,
    period: Number,
    periods: Number,
    pv: Number,
    fv: Number = 0,
    kind: Number = 0,
) -> Number:
    count = integer(algebra, period, "The period")
    if count < 1 or algebra.sign(algebra.subtract(count, periods)) > 0:
        raise undefined("The period must be from 1 to nper.")
    if _is_due_first(kind) and count == 1:
        return 0
    owed = _fv(algebra, rate, count - 1, _pmt(algebra, rate, periods, pv, fv, kind), pv, kind)
    return algebra.divide(algebra.multiply(owed, rate), _timing(algebra, rate, kind))


def _nper(
    algebra: Algebra, rate: Number, pmt: Number, pv: Number, fv: Number = 0, kind: Number = 0
) -> Number:
    timing = _timing(algebra, rate, kind)
    if rate == 0:
        return algebra.negate(algebra.divide(algebra.add(pv, fv), pmt))
    steady = algebra.divide(algebra.multiply(pmt, timing), rate)
    above, below = algebra.subtract(steady, fv), algebra.add(steady, pv)
    if algebra.sign(above) * algebra.sign(below) <= 0:
        raise undefined(
            "No number of periods fits: the payments do not cover the interest, or a sign is wrong."
        )
    return algebra.divide(algebra.ln(algebra.divide(above, below)), algebra.ln(algebra.add(1, rate)))


def _npv(machine: Machine, rate: Value, *arguments: Value) -> Number:
    flows = [flow for each in arguments for flow in (listed(each) if is_list(each) else [each])]
    if not flows:
        raise Mismatch("npv takes a rate and cash flows.")
    growth = machine.add(1, machine.number(rate))
    total: Number = 0
    for flow in reversed(flows):
        machine.budget.check()
        total = machine.divide(machine.add(total, machine.number(flow)), growth)
    return total


class _Rates(Solutions):
    """Several rates, which in arithmetic stand for the chosen one."""


def _chosen_rate(machine: Machine, operation: Operation, values: Sequence[Value]) -> Value:
    if not any(isinstance(value, _Rates) for value in values):
        return None
    return machine.apply(
        operation, *(value.chosen if isinstance(value, _Rates) else value for value in values)
    )


def _rates(machine: Machine, flows: list[Number], guess: Number) -> Value:
    """Every rate above -100% at which the flows are worth nothing."""
    rationals: list[Rational] = [flow for flow in flows if not isinstance(flow, tuple)]
    if len(rationals) < len(flows):
        raise undefined("Cash flows must be rational. Round them first.")
    p = polynomials.whole(machine.budget, rationals[::-1])
    if (changes := polynomials.sign_changes(p)) > 1:
        p = polynomials.square_free(machine.budget, p)
    rates = [machine.subtract(root, 1) for root in polynomials.positive_roots(machine, p)] if changes else []
    if not rates:
        raise undefined("No rate fits. Money paid out must be negative, and money received positive.")
    if not rates[1:]:
        return rates[0]
    machine.notes.add("several rates fit, and the one nearest to the guess (10% unless given) is taken")
    return _Rates(rates, min(rates, key=lambda rate: abs(estimate(machine, rate) - estimate(machine, guess))))


def _bounded(periods: int) -> int:
    if periods > MAX_PERIODS:
        raise too_large(f"There are more than {MAX_PERIODS} periods.")
    return periods


def _irr(machine: Machine, *arguments: Value) -> Value:
    is_listed = is_list(arguments[0]) and len(arguments) < 3
    flows = listed(arguments[0]) if is_listed else arguments
    if len(flows) < 2:
        raise Mismatch("irr takes a list of 2 or more cash flows.")
    _bounded(len(flows) - 1)
    guess = machine.number(arguments[1]) if is_listed and arguments[1:] else _GUESS
    return _rates(machine, [machine.number(flow) for flow in flows], guess)


def _rate(
    machine: Machine,
    periods: Number,
    pmt: Number,
    pv: Number,
    fv: Number = 0,
    kind: Number = 0,
    guess: Number = _GUESS,
) -> Value:
    count = _bounded(integer(machine, periods, "The number of periods"))
    if count < 1:
        raise undefined("The number of periods must be positive.")
    first = _is_due_first(kind)
    ends = machine.add(pv, pmt if first else 0), machine.add(fv, 0 if first else pmt)
    return _rates(machine, [ends[0], *[pmt] * (count - 1), ends[1]], guess)


def _function(operation: Callable[..., Value], name: str, parameters: str) -> dict[str, Function]:
    usage = ", ".join(parameter.partition("=")[0] for parameter in parameters.split())
    return {name: Function(operation, parameters, f"{name}({usage}) as in a spreadsheet: {_SIGNS}")}


DOMAIN = Domain(
    functions={
        **_function(_pmt, "pmt", "rate nper pv fv=0 type=0"),
        **_function(_pv, "pv", "rate nper pmt fv=0 type=0"),
        **_function(_fv, "fv", "rate nper pmt pv=0 type=0"),
        **_function(_ipmt, "ipmt", "rate per nper pv fv=0 type=0"),
        **_function(_nper, "nper", "rate pmt pv fv=0 type=0"),
        **_function(_rate, "rate", "nper pmt pv fv=0 type=0 guess="),
        "npv": Function(
            General(_npv),
            "*",
            f"npv(rate, flows) as in a spreadsheet: the first flow is one period away, {_SIGNS}",
        ),
        "irr": Function(General(_irr), "*", f"irr(flows) as in a spreadsheet: {_SIGNS}"),
        "ppmt": Alias(
            "rate k nper pv fv=0 type=0", "pmt(rate, nper, pv, fv, type) - ipmt(rate, k, nper, pv, fv, type)"
        ),
        # NumPy's first flow is now.
        **dict.fromkeys(("npf.npv", "np.npv"), Alias("rate values", "npv(rate, values) * (1 + rate)")),
        "effect": Alias("rate n", "(1 + rate / n)**n - 1"),
        "nominal": Alias("rate n", "n * ((1 + rate)**(1 / n) - 1)"),
    },
    handlers=[_chosen_rate],
)
