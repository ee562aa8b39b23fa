"""Runs a program whose values may be more than numbers: lists, quantities, dates, truths and text."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from types import UnionType
from typing import Any

from ..algebra import Algebra
from ..errors import Mismatch, too_large
from ..functions import Operation
from ..limits import MAX_CALL_DEPTH, MAX_HELD_BYTES, Budget
from ..literals import Step
from ..rationals import Number, size, terms

Value = Any  # A number, bool, str, list or range, or a class of one of the domains.
Handler = Callable[["Machine", Operation, Sequence[Value]], Value]  # Gives None for what is not its own.

_NUMBERS = frozenset((int, Fraction, tuple))
_ITEM_BYTES = 64


class General(partial[Any]):
    """Marks an operation that takes values of any kind. Any other takes numbers, or is passed to the handlers."""


def is_number(value: Value) -> bool:
    return type(value) in _NUMBERS


def described(value: Value) -> str:
    if is_number(value):
        return "a plain number"
    if isinstance(value, list | range):
        return "a list"
    kinds: dict[type, str] = {bool: "true or false", str: "text"}
    return kinds.get(type(value)) or str(value.kind)


def expect(value: Value, kind: type | UnionType, wanted: str) -> Value:
    if not isinstance(value, kind):
        raise Mismatch(f"Expected {wanted} but found {described(value)}.")
    return value


def constant(value: Value) -> Step:
    return General(lambda _: value), 0


class Machine(Algebra):
    """The algebra of one evaluation, with the values of its names."""

    def __init__(self, budget: Budget, digits: int, handlers: Sequence[Handler]) -> None:
        super().__init__(budget)
        self.digits = digits
        self.handlers = handlers
        self.slots: dict[object, Value] = {}
        self.shown: list[tuple[str, Value]] = []
        """What each statement is called, and its value."""
        self._held_bytes = 0
        self._depth = 0

    @property
    def bits(self) -> int:
        """How finely to enclose a root: enough for the digits asked for, and for some cancellation later."""
        return self.digits * 10 // 3 + 100

    def run(self, program: Sequence[Step]) -> Value:
        if self._depth > MAX_CALL_DEPTH:
            raise too_large(f"Functions and sums are nested more than {MAX_CALL_DEPTH} deep.")
        self._depth += 1
        stack: list[Value] = []
        try:
            for step in program:
                if isinstance(step, tuple):
                    start = len(stack) - step[1]
                    stack[start:] = [self.apply(step[0], *stack[start:])]
                else:
                    stack.append(step)
        finally:
            self._depth -= 1
        return stack[-1]

    def apply(self, operation: Callable[..., Value], *values: Value) -> Value:
        self.budget.check()
        if type(operation) is General or _NUMBERS.issuperset(map(type, values)):
            return operation(self, *values)
        for handler in self.handlers:
            if (result := handler(self, operation, values)) is not None:
                return result
        kinds = " and ".join(dict.fromkeys(map(described, values)))
        raise Mismatch(f"The operation is not defined for {kinds}.")

    def number(self, value: Value) -> Number:
        if not is_number(value):
            raise Mismatch(f"Expected a plain number but found {described(value)}.")
        number: Number = value
        return number

    def hold(self, value: Value) -> Value:
        """Count a value that stays in memory."""
        self.budget.check()
        self._held_bytes += _ITEM_BYTES
        number: Value = getattr(value, "amount", value)
        if type(number) is int:
            self._held_bytes += number.bit_length() // 8
        elif isinstance(number, str):
            self._held_bytes += len(number)
        elif is_number(number):
            self._held_bytes += sum(size(factor) // 4 for _, factor in terms(number))
        if self._held_bytes > MAX_HELD_BYTES:
            raise too_large(f"The values take more than {MAX_HELD_BYTES >> 20} MiB.")
        return value

    def _index(self, operation: str, *arguments: Number) -> int:
        known = len(self.atoms)
        index = super()._index(operation, *arguments)
        for argument in arguments if index == known else ():
            self.hold(argument)
        return index
