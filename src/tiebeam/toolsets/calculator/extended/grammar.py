"""The parser for the whole language. It knows names, calls and precedence; each `Domain` adds its forms.

A form reads on from `index`, adds its steps and returns its reading, or returns None and touches nothing.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from tiebeam import ToolError

from ..errors import too_large
from ..functions import CONSTANTS, FUNCTIONS
from ..limits import MAX_DEPTH, MAX_LENGTH, Budget
from ..literals import ATOM, NUMBER_STARTS, PERCENT, Shape, Step
from ..parser import BRACKETS, CURRENCY_SIGNS, Parser
from ..readings import Choices, Doubt
from ..tokens import END
from .machine import General, Handler, Machine, Value
from .scanner import NAME, RADIX, Scanner

MAX_NESTING = MAX_DEPTH // 3  # A bracket takes three levels here, for the deeper recursion.


class Level(IntEnum):
    """How tightly an operator binds. Sums and products bind tighter than all of these."""

    OR = 1
    AND = 2
    COMPARISON = 3
    CONVERSION = 4
    PHRASE = 5
    RANGE = 6
    BIT_OR = 7
    BIT_XOR = 8
    BIT_AND = 9
    SHIFT = 10
    SUM = 11


class Part(NamedTuple):
    """Something parsed and set aside."""

    text: str
    steps: list[Step]
    shape: Shape = ATOM


class Function(NamedTuple):
    operation: Callable[..., Value]
    parameters: str = "x"
    """Such as "rate nper pv fv=0". With "*" it takes any number."""
    note: str = ""


class Alias(NamedTuple):
    """Another program's function, as a template in this language. Its reading is the template's."""

    parameters: str
    template: "str | Callable[[Grammar, dict[str, Part]], str]"


@dataclass(eq=False)
class Binding:
    """One meaning of a name. The machine keeps its value under this object."""

    shape: Shape = ATOM
    has_units: bool = False
    is_unknown: bool = False
    """The unknown of an equation, a parameter or a loop's name, which is never read as a unit."""
    is_solved: bool = False
    stands_for: Part | None = None
    """In a template, what is put in the name's place."""
    parameters: "list[Binding] | None" = None
    """Those of a function, which has a body too."""
    body: list[Step] = field(default_factory=list)


Form = Callable[["Grammar"], str | None]
Continuation = Callable[["Grammar", str], str | None]  # Also takes the reading of what it follows.


@dataclass
class Domain:
    functions: Mapping[str, Function | Alias] = field(default_factory=dict)
    operands: Sequence[Form] = ()
    """Tried before anything else where an operand starts."""
    factors: Sequence[str] = ()
    """Tokens that multiply when they follow an operand."""
    suffixes: Sequence[Continuation] = ()
    infixes: Mapping[str, tuple[Level, Continuation]] = field(default_factory=dict)
    targets: Sequence[Continuation] = ()
    """What may follow `to` or `in`."""
    handlers: Sequence[Handler] = ()

    def __or__(self, other: "Domain") -> "Domain":
        def joined(mine: Any, theirs: Any) -> Any:
            return {**mine, **theirs} if isinstance(mine, Mapping) else (*mine, *theirs)

        return Domain(*map(joined, vars(self).values(), vars(other).values()))


def aliases(names: str, parameters: str, template: str) -> dict[str, Alias]:
    """One alias under several names, which spaces separate."""
    return dict.fromkeys(names.split(), Alias(parameters, template))


def question(function: str) -> tuple[Level, Continuation]:
    """Words after a value that call a function on it, as in "97 is prime"."""

    def read(grammar: "Grammar", left: str) -> str:
        grammar.index += 1
        return grammar.expand(f"{function}(x)", x=grammar.left(left))

    return Level.PHRASE, read


def unwrapped(text: str) -> str:
    """A reading without brackets around the whole of it."""
    if text[:1] != "(" or text[-1] != ")":
        return text
    depth = 0
    for bracket in re.finditer("[()]", text):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return text[1:-1] if bracket.end() == len(text) else text
    return text


class Grammar(Parser):
    source: Scanner

    def __init__(self, source: Scanner, choices: Choices, budget: Budget, language: Domain) -> None:
        super().__init__(source, choices, budget)
        self.choices = choices
        self.settled: dict[Doubt, int] = {}
        """Answers that the wording has given to the next doubt of a kind, as "tax" does in 80 + 8% tax."""
        settled = self.settled  # A closure over self would keep every token until a full collection.
        self.choose = lambda doubt, place=0: settled.pop(doubt, None) or choices.choose(doubt, place)
        self.language = language
        # The plain parser's short cut for a number must not take the start of 3/4 cup or 1 + 2 + ... + 9.
        self.ends_number = frozenset() if "..." in source.items else self.ends_number - {"/"}
        self.scope: dict[str, Binding] = {}
        self.names: set[str] = set()
        """Every name so far, those out of scope too."""
        self.notes: set[str] = set()
        self.memos: dict[str, Any] = {}
        """What a domain works out once for the whole expression."""
        self.names_sizes = False
        """Whether the reading says which size of a unit it took."""
        self.last_unit = -1
        """The latest token that gave a value a unit."""
        self.detached_unit = -1
        """The token of a unit that applies to the whole quotient before it, as in 10/4 hours."""
        self.in_exponent = False
        self.in_bars = False
        self.commas_separate = False
        self._operand_starts: list[int] = []
        self._left_start = 0

    # The cursor.

    def take(self, *tokens: str) -> bool:
        """Step over the next token if it is one of these."""
        found = self.peek(0) in tokens
        self.index += found
        return found

    def sees(self, *tokens: str, ahead: int = 0) -> bool:
        """Whether these tokens come next, in this order."""
        return all(self.peek(place) == token for place, token in enumerate(tokens, ahead))

    def rest(self) -> list[str]:
        """The tokens up to the end of the bracket or statement, without those in inner brackets."""
        return [self.tokens[index] for index in self.source.level(self.index)]

    def word(self, ahead: int = 0) -> str:
        return self.source.word(min(self.index + ahead, len(self.tokens) - 1))

    def is_tight(self, ahead: int = 0) -> bool:
        return self.index + ahead < len(self.tokens) and not self.source.gap_before(self.index + ahead)

    def follows_number(self) -> bool:
        return self.peek(-1)[:1] in NUMBER_STARTS

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset(self.source.items)

    @contextmanager
    def setting(self, **flags: bool) -> Iterator[None]:
        before = {name: getattr(self, name) for name in flags}
        vars(self).update(flags)
        yield
        vars(self).update(before)

    @contextmanager
    def at(self, index: int) -> Iterator[None]:
        """Read elsewhere, and come back."""
        before, self.index = self.index, index
        yield
        self.index = before

    def inside_brackets(
        self, *, arguments: bool = False, separate: bool = False
    ) -> AbstractContextManager[None]:
        return self.setting(
            in_arguments=arguments, commas_separate=separate, in_exponent=False, in_bars=False
        )

    # Building.

    def emit(self, operation: Callable[..., Value], count: int, text: str) -> str:
        """Add a step whose reading needs no further brackets."""
        self.program.append((operation, count))
        self.shape = ATOM
        return text

    def part(self, read: Callable[[], str]) -> Part:
        start = len(self.program)
        return self.last_part(read(), start)

    def right(self, level: int = Level.OR) -> Part:
        """Read on for as long as operators bind this tightly, and set that aside."""
        return self.part(lambda: self.expression(level))

    def last_part(self, text: str, start: int) -> Part:
        steps = self.program[start:]
        del self.program[start:]
        return Part(self.atom(text), steps, PERCENT if self.shape is PERCENT else ATOM)

    def place(self, part: Part) -> str:
        self.program += part.steps
        self.shape = part.shape
        if max(len(self.program), len(part.text)) > 2 * MAX_LENGTH:
            raise too_large("The expression is too long once its functions are written out.")
        return part.text

    def expand(self, template: str, **parts: Part) -> str:
        """Read a template, in which names stand for the parts."""
        inner = Grammar(
            Scanner(template, self.choices, self.budget), self.choices, self.budget, self.language
        )
        inner.program, inner.notes, inner.memos = self.program, self.notes, self.memos
        inner.names_sizes = self.names_sizes
        for name, part in parts.items():
            inner.bind(name, Binding(stands_for=part))
        inner.names |= self.names
        text = inner.atom(inner.expression())
        assert inner.peek(0) == END, template
        self.shape = ATOM
        return text

    def bind(self, name: str, binding: Binding) -> Binding:
        """Make the word a name. It hides a constant, unit or operator, and a function unless that is called."""
        self.scope[name] = binding
        if name not in self.names or binding.parameters is not None:
            self.names.add(name)
            for index in self.source.places.get(name, ()):
                if binding.parameters is not None or not self._is_call(index):
                    self.tokens[index] = NAME
        return binding

    def is_function(self, token: str) -> bool:
        return token in FUNCTIONS or token in self.language.functions

    def _is_call(self, index: int) -> bool:
        if not self.is_function(self.source.items[index]) or self.tokens[index + 1] != "(":
            return False
        if len(self.source.word(index)) > 1:
            return True
        return any(self.source.items[i][-1] == "," for i in self.source.level(index + 2))  # P(1 + r), P(5, 2)

    # Reading.

    def expression(self, level: int = Level.OR) -> str:
        self.depth += 1
        start = len(self.program)
        text = self._sum()
        while (infix := self.language.infixes.get(self.peek(0))) and infix[0] >= level:
            self.budget.check()
            self._left_start = start
            if (longer := infix[1](self, text)) is None:
                break
            text = longer
        self.depth -= 1
        return text

    def left(self, text: str) -> Part:
        """Set aside the operand before an infix or suffix. Call it before reading any further."""
        return self.last_part(text, self._left_start)

    def closing_operand(self) -> Part:
        """The operand that ends a phrase. Arithmetic after it could be part of the phrase, or apply to it."""
        operand = self.part(self.operand)
        if self.peek(0) in ("+", "-", "*", "/"):
            raise self.error(
                "It is unclear where the phrase ends", "Put brackets around it or its last value."
            )
        return operand

    def primary(self) -> str:
        """An operand without its suffixes."""
        return self._primary(self.peek(0))

    def group(self) -> str:
        """What the next bracket holds."""
        if self.peek(0) not in BRACKETS:
            raise self.unexpected("a bracket")
        return self._enclosed(BRACKETS[self.peek(0)])

    def bare_argument(self) -> str:
        return self.group() if self.peek(0) in BRACKETS else self._bare_argument()

    def _expression(self) -> str:
        return self.expression()

    def _enclosed(self, closer: str) -> str:
        with self.inside_brackets():
            self.in_bars = closer == "|"
            return super()._enclosed(closer)

    def _arguments(self, most: int) -> list[str]:
        if self.peek(1) not in BRACKETS:
            return super()._arguments(most)
        with self.inside_brackets():
            return list(map(unwrapped, super()._arguments(most)))

    def _comma_groups(self, first: str) -> bool:
        if self.commas_separate:
            return False
        if re.fullmatch("[1-9][0-9]{0,2},", first) and self.peek(0)[:-1].isdecimal():
            hundreds = "[0-9]" if self.peek(-1) in CURRENCY_SIGNS else "0"  # $1,250 and 1,050 are one number.
            if re.match(hundreds + "[0-9]{2}(?![0-9])", self.peek(1)):
                return True
        return super()._comma_groups(first)

    def operand(self) -> str:
        self.budget.check()
        self._operand_starts.append(len(self.program))
        text = super().operand()
        self._operand_starts.pop()
        return text

    def _primary(self, token: str) -> str:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise too_large(f"The expression is nested more than {MAX_NESTING} deep.")
        for form in self.language.operands:
            if (text := form(self)) is not None:
                break
        else:
            text = self._name() if token == NAME else super()._primary(token)
        self.depth -= 1
        return text

    def _suffixed(self, text: str) -> str | None:
        for suffix in self.language.suffixes:
            self._left_start = self._operand_starts[-1]
            if (longer := suffix(self, text)) is not None:
                return longer
        return super()._suffixed(text)

    def _power(self, base: str) -> str:
        with self.setting(in_exponent=True):
            return super()._power(base)

    def _name(self) -> str:
        name = self.word()
        binding = self.scope.get(name)
        if binding is None or binding.parameters is not None:
            raise self.unexpected("a number")
        if binding.has_units:
            self.last_unit = self.index
        self.index += 1
        if binding.stands_for:
            return self.place(binding.stands_for)
        self.emit(General(_load, binding), 0, name)
        self.shape = binding.shape
        return name

    def _is_symbol(self, token: str) -> bool:
        return token == NAME or token in CONSTANTS

    def starts_operand(self, token: str) -> bool:
        return token == RADIX or super().starts_operand(token)

    def _starts_factor(self, token: str) -> bool:
        if token == NAME or token in self.language.factors:
            return True
        if token in self.language.functions and token not in FUNCTIONS:
            return token in self.called
        return super()._starts_factor(token)

    @cached_property
    def called(self) -> frozenset[str]:
        items = self.source.items
        return frozenset(token for token, following in pairwise(items) if following == "(")

    def _is_juxtaposed(self) -> bool:
        if self.index == self.detached_unit or self.peek(0) == "..":
            return self.peek(0) != ".."
        if self.peek(0) == NAME and not self.is_tight() and len(self.word()) > 1:
            typed = self.source.typed(self.index)  # Words side by side are prose, unlike x_1 and \alpha.
            return typed[0] == "\\" or typed[1] == "_"
        if self.peek(0) in self.language.factors or (self.peek(-1), self.peek(1)) == ("!", "!"):  # 2! 3!
            return True
        if self.peek(0) in self.language.functions and self.peek(0) not in FUNCTIONS:
            return self.peek(1) == "(" and self.peek(0) not in self.language.infixes
        return super()._is_juxtaposed()

    def _with_juxtaposed(self, text: str) -> str:
        return text if self.index == self.detached_unit else super()._with_juxtaposed(text)

    def _is_percent(self) -> bool:
        if self.peek(1) == NAME and self.is_tight() and self.follows_number():  # 20%x
            return not self.is_tight(1) or bool(self.choose(Doubt.PERCENT_SIGN))
        return super()._is_percent()

    def unexpected(self, wanted: str) -> ToolError:
        token, word = self.peek(0), self.word()
        if token in _ADVICE:
            return self.error(f"Expected {wanted} but found {self.found()}", _ADVICE[token])
        is_known = self.is_function(token) or token in self.language.infixes
        if (token == NAME or token[:1].isalpha()) and word not in self.scope and not (is_known and word[1:]):
            return self.error(f"Unknown name {self.found()}", _UNKNOWN_NAME)
        return super().unexpected(wanted)


_UNKNOWN_NAME = (
    "Leave out words that are no unit or function, and give each name a value first, as in a = 2; a + 1. "
    "See calculator://syntax."
)
_ADVICE = {
    "±": "Send the sum and the difference as two statements.",
    r"\pm": "Send the sum and the difference as two statements.",
    "=": "A statement is name = value, or an equation with one = and one unknown.",
}


def _load(binding: Binding, machine: Machine) -> Value:
    return machine.slots[binding]
