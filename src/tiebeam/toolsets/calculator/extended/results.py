"""Values as the fields of a result."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from ..decimals import Calculation, rational_result, rounded_text
from ..errors import too_large
from ..limits import MAX_RESULT_LENGTH
from ..notes import with_notes
from ..rationals import Number
from .lists import is_list, listed
from .machine import Machine, Value, is_number
from .quantities import Quantity

_LONGEST_STEP = 60
_LONGEST_LIST_IN_STEP = 20


@dataclass(frozen=True)
class Solutions:
    ascending: list[Number]
    chosen: Number | None = None
    """The one to show as the value, if the list may be incomplete."""
    kind = "several solutions"


@dataclass(frozen=True)
class Mixed:
    """One quantity in several units, such as 5 ft 11 in."""

    is_negative: bool
    parts: list[Value]
    kind = "a quantity in several units"


def single(value: Value) -> Value:
    return value.ascending[0] if isinstance(value, Solutions) and len(value.ascending) == 1 else value


class _Writer:
    def __init__(self, machine: Machine, in_degrees: bool) -> None:
        self._machine = machine
        self._in_degrees = in_degrees
        self._length = 0

    def fields(self, value: Value) -> Calculation:
        machine = self._machine
        machine.budget.check()
        if isinstance(value, tuple):
            text = machine.rounded(value, machine.digits, in_degrees=self._in_degrees)
            return {"value": text, "exact": False, "reading": ""}
        if type(value) in (int, Fraction):
            return rational_result(value.numerator if value.denominator == 1 else value, "", machine.digits)
        if isinstance(value, Quantity):
            result = self.fields(value.amount)
            result["unit"] = value.kind
            return result
        if isinstance(value, Solutions):
            each = [self._counted(self.fields(root)) for root in value.ascending]
            one: Value = single(value) if value.chosen is None else value.chosen
            result = self._joined(value.ascending, ", ") if one is value else self.fields(one)
            result["solutions"] = [root["value"] for root in each]
            return result
        if isinstance(value, Mixed):
            return self._joined(value.parts, " ", "-({})" if value.is_negative else "{}")
        if is_list(value):
            return self._joined(listed(value), ", ", "[{}]")
        return {
            "value": str(value).lower() if isinstance(value, bool) else str(value),
            "exact": True,
            "reading": "",
        }

    def _counted(self, result: Calculation) -> Calculation:
        self._length += len(result["value"]) + 2
        if self._length > MAX_RESULT_LENGTH:
            raise too_large(
                f"The result is longer than {MAX_RESULT_LENGTH} characters.", "Ask for less of it."
            )
        return result

    def _joined(self, values: Iterable[Value], separator: str, frame: str = "{}") -> Calculation:
        each = [self._counted(self.fields(value)) for value in values]
        text = frame.format(separator.join(map(_with_unit, each)))
        return {"value": text, "exact": all(result["exact"] for result in each), "reading": ""}

    def step(self, label: str, value: Value) -> str:
        """An earlier statement and its value, kept short."""
        if is_list(value) and value[_LONGEST_LIST_IN_STEP:]:
            return f"{self.step(label, value[:_LONGEST_LIST_IN_STEP])[:-1]}, ...]"
        result = self.fields(value)
        amount: Value = value.amount if isinstance(value, Quantity) else value
        if (
            result["exact"]
            and is_number(amount)
            and len(result["value"]) > max(_LONGEST_STEP, self._machine.digits)
        ):
            result |= {"value": rounded_text(amount, self._machine.digits), "exact": False}
        return f"{label} {'=' if result['exact'] else '≈'} {_with_unit(self._counted(result))}"


def _with_unit(result: Calculation) -> str:
    return f"{result['value']} {result['unit']}" if "unit" in result else result["value"]


def as_calculation(machine: Machine, reading: str) -> Calculation:
    """The last statement is the value, and those before it are the steps."""
    writer = _Writer(machine, "°" in reading)
    *earlier, (_, value) = machine.shown
    result = writer.fields(value)
    if earlier:
        result["steps"] = [writer.step(*step) for step in earlier]
    result["reading"] = with_notes(reading, machine.notes)
    return result
