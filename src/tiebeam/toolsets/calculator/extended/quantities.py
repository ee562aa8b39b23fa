"""Amounts with units, and arithmetic on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import prod

from ..algebra import Algebra
from ..errors import Mismatch, too_large
from ..functions import FUNCTIONS, Operation, floor_divide
from ..limits import Budget
from ..rationals import Number, Rational, ratio
from ..trigonometry import degrees, radians
from . import statistics
from .code import hypot, round_half_even
from .comparisons import order
from .machine import Machine, Value, described, is_number
from .unit_names import CURRENCY_CODES, MONTHS_IN, PARTS, SECONDS_IN, YEAR_SECONDS

_MAX_POWER = 12


@dataclass(frozen=True)
class Unit:
    label: str
    scale: Rational
    dimensions: tuple[tuple[str, int], ...]
    zero: Rational = 0
    """Where a temperature scale begins, in kelvin."""
    months: int = 0
    parts: "Units" = ()


Units = tuple[tuple[Unit, int], ...]  # With their exponents.


@dataclass(frozen=True)
class Quantity:
    amount: Number
    units: Units
    addends: "tuple[Quantity, ...]" = field(default=(), compare=False)
    """The terms of a sum such as 1 month 2 days, which a date takes one by one."""

    @property
    def kind(self) -> str:
        return spelt(self.units)

    @property
    def unit(self) -> Unit | None:
        """The unit, unless it is a compound."""
        return self.units[0][0] if len(self.units) == 1 and self.units[0][1] == 1 else None

    @property
    def zero(self) -> Rational:
        return self.unit.zero if self.unit else 0


@dataclass(frozen=True)
class Subtracted:
    """A term of a sum, after its minus sign."""

    value: Value

    @property
    def kind(self) -> str:
        return described(self.value)


TIME = (("second", 1),)
_LOCAL = {
    **{label: Unit(label, seconds, TIME) for label, seconds in SECONDS_IN.items()},
    **{
        f"{kind}_{name}": Unit(f"{kind}_{name}", seconds * months // 12, TIME, months=months)
        for kind, seconds in YEAR_SECONDS.items()
        for name, months in MONTHS_IN.items()
    },
    **{label: Unit(label, 1, ((label, 1),)) for label in (*CURRENCY_CODES, "workdays", "deg", "rad", "%")},
}
SECOND, HOUR, DAY, WORKDAYS, DEGREE, PERCENT = (
    _LOCAL[name] for name in ["s", "h", "day", "workdays", "deg", "%"]
)
RADIAN = _LOCAL["rad"]
_INVERSE_RATES = [
    {(("meter", 2),), (("meter", -2),)},
    {(("meter", 1), ("second", -1)), (("meter", -1), ("second", 1))},
]
_DERIVED = ("s", "m", "kg", "A", "V", "ohm", "W", "N", "Pa", "J")


def unit_named(label: str, budget: Budget) -> Unit:
    if label in _LOCAL:
        return _LOCAL[label]
    budget.load(f"{__package__}.unit_sizes")
    from .unit_sizes import SIZES

    scale, dimensions, zero = SIZES[label]
    parts = zip((unit_named(part, budget) for part in PARTS.get(label, "").split()), (1, -1), strict=False)
    return Unit(label, scale, tuple(sorted(dimensions.items())), zero, parts=tuple(parts))


def of(amount: Number, unit: Unit) -> Quantity:
    return Quantity(amount, ((unit, 1),))


def spelt(units: Units) -> str:
    def power(unit: Unit, n: int) -> str:
        return unit.label if n == 1 else f"{unit.label}^{n}"

    above = "*".join(power(unit, n) for unit, n in units if n > 0)
    if not above:
        return "*".join(power(unit, n) for unit, n in units)
    return "/".join([above, *(power(unit, -n) for unit, n in units if n < 0)])


def dimensions(units: Units) -> dict[str, int]:
    total: Counter[str] = Counter()
    for unit, n in units:
        total.update({name: n * count for name, count in unit.dimensions})
    return {name: count for name, count in total.items() if count}


def _scale(units: Units) -> Rational:
    return prod((Fraction(unit.scale) ** n for unit, n in units), start=Fraction(1))


def _mismatch(value: Value, units: Units) -> Mismatch:
    names = set(dimensions(units)) | set(dimensions(value.units) if isinstance(value, Quantity) else ())
    if len(names.intersection(CURRENCY_CODES)) > 1 or (is_number(value) and names <= set(CURRENCY_CODES)):
        hint = "Give both currencies and the rate: 1 USD = 0.92 EUR; 100 USD to EUR."
        return Mismatch("There is no exchange rate for these amounts.", hint)
    hint = "Give every term a unit of the same kind. An ounce is a weight; for a volume write US fl oz."
    return Mismatch(f"{spelt(units)} and {described(value)} do not measure the same thing.", hint)


def amount_in(machine: Machine, value: Value, units: Units, *, as_difference: bool = False) -> Number:
    if not isinstance(value, Quantity):
        raise _mismatch(value, units)
    if value.units == units:
        return value.amount
    amount = machine.multiply(value.amount, ratio(_scale(value.units), _scale(units)))
    if dimensions(value.units) != dimensions(units):
        amount = machine.multiply(amount, _exchange_rate(machine, value, units))
    zero = Quantity(0, units).zero
    if as_difference or value.zero == zero:
        return amount
    if any(unit.label.startswith("delta") for unit, _ in value.units + units):
        raise Mismatch("A temperature and a difference of temperatures do not convert into each other.")
    return machine.add(amount, ratio(value.zero - zero, _scale(units)))


def _exchange_rate(machine: Machine, value: Quantity, units: Units) -> Number:
    excess = dimensions(value.units + tuple((unit, -n) for unit, n in units))
    pair = tuple(sorted(excess, key=excess.__getitem__))
    if sorted(excess.values()) != [-1, 1] or pair not in machine.slots:
        raise _mismatch(value, units)
    rate: Number = machine.slots[pair]
    return rate


def set_rate(machine: Machine, left: Value, right: Value) -> Value:
    """Keep that two amounts of money are equal, as a price of each currency in the other."""
    codes = [side.kind if isinstance(side, Quantity) else "" for side in (left, right)]
    if codes[0] == codes[1] or not set(codes) <= set(CURRENCY_CODES):
        raise Mismatch("An exchange rate names two currencies, as in 1 USD = 0.92 EUR.")
    machine.slots[codes[1], codes[0]] = machine.divide(right.amount, left.amount)
    machine.slots[codes[0], codes[1]] = machine.divide(left.amount, right.amount)
    return machine.apply(Algebra.divide, right, left)


def convert(machine: Machine, value: Value, units: Units) -> Value:
    target = Quantity(1, units)
    if is_number(value) and target.unit in (DEGREE, PERCENT):
        return Quantity(
            degrees(machine, value) if target.unit is DEGREE else machine.multiply(value, 100), units
        )
    if is_number(value) and target.unit is RADIAN:
        return Quantity(value, units)
    if isinstance(value, Quantity):
        if target.unit and target.zero and value.kind.startswith("delta"):
            units = ((_difference_unit(machine, target.unit), 1),)
        if _is_inverse_rate(value.units, units):
            value = _power(machine, value, -1)
    return Quantity(amount_in(machine, value, units), units)


def _is_inverse_rate(*sides: Units) -> bool:
    """mpg and L/100km, or km/h and min/km."""
    kinds = {tuple(sorted(dimensions(side).items())) for side in sides}
    are_rates = all(side[1:] or side[0][0].parts for side in sides)
    return are_rates and kinds in _INVERSE_RATES


def _difference_unit(machine: Machine, unit: Unit) -> Unit:
    return unit_named(f"delta_deg{unit.label[-1]}", machine.budget)


def _sum(machine: Machine, values: Sequence[Value]) -> Quantity:
    signed = [(-1, value.value) if isinstance(value, Subtracted) else (1, value) for value in values]
    units = next(value.units for _, value in signed if isinstance(value, Quantity))
    if any(isinstance(value, Quantity) and value.zero for _, value in signed):
        return _temperature_sum(machine, signed)
    amounts, addends = [], list[Quantity]()
    for sign, value in signed:
        machine.budget.check()
        amounts.append(machine.multiply(sign, amount_in(machine, value, units)))
        if dimensions(units) == dict(TIME):
            addends += (_scaled(machine, part, sign) for part in value.addends or [value])
    return Quantity(machine.add(*amounts), units, tuple(map(machine.hold, addends)))


def _temperature_sum(machine: Machine, signed: list[tuple[int, Value]]) -> Quantity:
    total: Quantity = signed[0][1]
    for sign, value in signed[1:]:
        if not (isinstance(total, Quantity) and isinstance(value, Quantity)):
            raise Mismatch("A temperature and a plain number do not add up.", "Convert with: 72 °F to °C.")
        if sign < 0 and total.unit and total.zero and value.zero:
            machine.notes.add("one temperature minus another is a difference")
            amount = machine.subtract(total.amount, amount_in(machine, value, total.units))
            total = of(amount, _difference_unit(machine, total.unit))
        elif total.zero and (
            value.units == total.units or value.kind.startswith("delta") or (sign > 0 and not value.zero)
        ):
            change = amount_in(machine, value, total.units, as_difference=True)
            total = Quantity(machine.add(total.amount, machine.multiply(sign, change)), total.units)
        elif sign > 0 and total.kind.startswith("delta"):
            total = (
                _temperature_sum(machine, [(1, value), (1, total)])
                if value.zero
                else _sum(machine, [total, value])
            )
        else:
            hint = "Convert them to one unit first, or write a change as delta_degC or delta_degF."
            raise Mismatch("It is unclear which of these temperatures is a change.", hint)
    return total


def _scaled(machine: Machine, value: Quantity, factor: Number) -> Quantity:
    addends = tuple(machine.hold(_scaled(machine, part, factor)) for part in value.addends)
    return Quantity(machine.multiply(value.amount, factor), value.units, addends)


def _refuse_temperature(value: Quantity, other: Value = None) -> None:
    per_degree = isinstance(other, Quantity) and any(unit.zero and n < 0 for unit, n in other.units)
    if value.zero and not per_degree:
        hint = "Convert it to K first, or write a change as delta_degC or delta_degF."
        raise Mismatch(f"A temperature in {value.kind} cannot be multiplied or divided.", hint)


def _product(machine: Machine, x: Value, y: Value) -> Value:
    if is_number(x):
        x, y = y, x
    _refuse_temperature(x, y)
    if is_number(y):
        return _scaled(machine, x, y)
    _refuse_temperature(y, x)
    written: Counter[Unit] = Counter()
    for whole, count in x.units + y.units:
        written.update({unit: n * count for unit, n in whole.parts or [(whole, 1)]})
    merged: Counter[Unit] = Counter()  # Only what does not cancel as it is: mg/kg * kg stays in mg.
    for unit, n in written.items():
        if n:
            merged[next((other for other in merged if other.dimensions == unit.dimensions), unit)] += n
    units = tuple((unit, n) for unit, n in merged.items() if n)
    factor = ratio(_scale(x.units + y.units), _scale(units))
    return _simplified(machine, machine.multiply(machine.multiply(x.amount, y.amount), factor), units)


def _simplified(machine: Machine, amount: Number, units: Units) -> Value:
    if len(units) > _MAX_POWER or any(abs(n) > _MAX_POWER for _, n in units):
        raise too_large(f"A unit has more than {_MAX_POWER} parts, or a power above that.")
    value, kind = Quantity(amount, units), dimensions(units)
    if not kind:
        return machine.multiply(amount, _scale(units))
    if value.unit and value.zero:
        return of(amount, _difference_unit(machine, value.unit))
    labels = [unit.label for unit, _ in units]
    if len(units) > 1 and labels not in (["N", "m"], ["m", "N"]) and not set(labels) <= _LOCAL.keys():
        names = ("h",) if any(label.endswith(("Wh", "Ah")) for label in labels) else ()
        for unit in (unit_named(name, machine.budget) for name in (*names, *_DERIVED)):
            if dict(unit.dimensions) == kind and (len(kind) == 1 or unit.scale == _scale(units)):
                return convert(machine, value, ((unit, 1),))
    return value


def _power(machine: Machine, value: Quantity, exponent: Number) -> Value:
    _refuse_temperature(value)
    if isinstance(exponent, tuple) or any((n * exponent).denominator > 1 for _, n in value.units):
        raise Mismatch(
            f"This power or root of {value.kind} is no unit.", "Convert it to m^2 or the like first."
        )
    units = tuple((unit, int(n * exponent)) for unit, n in value.units if exponent)
    if any(abs(n) > _MAX_POWER for _, n in units):
        raise too_large(f"A unit has a power above {_MAX_POWER}.")
    amount = machine.power(value.amount, exponent)
    return Quantity(amount, units) if units else amount


def _named(*names: str) -> list[Operation]:
    return [FUNCTIONS[name].operation for name in names]


_ROOTS = dict(zip(_named("sqrt", "cbrt"), (Fraction(1, 2), Fraction(1, 3)), strict=True))
_ROUNDINGS = {*_named("abs", "floor", "ceil", "trunc", "round"), round_half_even}
_TRIGONOMETRIC = set(_named("sin", "cos", "tan", "cot", "sec", "csc"))
# Functions of values in one unit, and the power of that unit in the result.
_OF_LIKE_VALUES: dict[object, int] = {
    **dict.fromkeys((*_named("min", "max", "mean", "mod"), hypot, statistics.median), 1),
    **dict.fromkeys((statistics.stdev, statistics.pstdev), 1),
    **dict.fromkeys((statistics.variance, statistics.pvariance), 2),
    **dict.fromkeys((floor_divide, order), 0),
}


def arithmetic(machine: Machine, operation: Operation, values: Sequence[Value]) -> Value:
    if operation is Algebra.subtracted:
        return Subtracted(values[0])
    bare = [value.value if isinstance(value, Subtracted) else value for value in values]
    if not all(is_number(value) or isinstance(value, Quantity) for value in bare):
        return None
    if operation is Algebra.add:
        return _sum(machine, values)
    x, *rest = values
    if operation is Algebra.negate:
        return _scaled(machine, x, -1)
    if operation is Algebra.multiply:
        return _product(machine, x, rest[0])
    if operation is Algebra.divide:
        return machine.apply(Algebra.multiply, x, machine.apply(Algebra.power, rest[0], -1))
    if operation in _OF_LIKE_VALUES:
        return _of_like_values(machine, operation, values)
    if not all(map(is_number, rest)):
        return None
    if operation in (Algebra.power, FUNCTIONS["pow"].operation) and len(rest) == 1:
        return _power(machine, x, rest[0])
    if operation in _ROOTS:
        return _power(machine, x, _ROOTS[operation])
    if operation in _ROUNDINGS:
        return Quantity(operation(machine, x.amount, *rest), x.units)
    if operation in _TRIGONOMETRIC and x.unit in (DEGREE, RADIAN):
        return operation(machine, radians(machine, x.amount) if x.unit is DEGREE else x.amount)
    return None


def _of_like_values(machine: Machine, operation: Operation, values: Sequence[Value]) -> Value:
    first = next(value for value in values if isinstance(value, Quantity))
    amounts = []
    for value in values:
        machine.budget.check()
        is_zero = value == 0 and not first.zero  # A plain 0 fits any unit but a temperature.
        amounts.append(0 if is_zero else amount_in(machine, value, first.units))
    if (
        first.unit
        and first.zero
        and operation not in (*_named("min", "max", "mean"), statistics.median, order)
    ):
        first = of(first.amount, _difference_unit(machine, first.unit))
    amount, power = operation(machine, *amounts), _OF_LIKE_VALUES[operation]
    return Quantity(amount, tuple((unit, n * power) for unit, n in first.units)) if power else amount
