"""Everything beyond plain arithmetic: steps, units, dates, statistics, money, code, LaTeX and equations."""

from datetime import UTC, datetime
from functools import partial, reduce
from operator import or_

from tiebeam import ToolError

from ..decimals import Calculation
from ..limits import Budget
from ..readings import Choices, Doubt, Reading, agreed
from . import (
    calls,
    code,
    comparisons,
    conversions,
    date_functions,
    date_phrases,
    date_syntax,
    distributions,
    equations,
    finance,
    integers,
    latex,
    list_syntax,
    lists,
    percentages,
    statements,
    statistics,
    unit_syntax,
)
from .grammar import Grammar
from .machine import Machine
from .results import as_calculation
from .scanner import Scanner

# Where two domains could take the same text or values, the earlier does.
_DOMAINS = (
    *(latex, integers, percentages, list_syntax, lists, statistics, equations),
    *(date_phrases, date_syntax, date_functions, code),
    *(finance, conversions, unit_syntax, calls, comparisons, distributions),
)
LANGUAGE = reduce(or_, (each.DOMAIN for each in _DOMAINS))
_SIZES = {Doubt.SIZE, Doubt.YEAR, Doubt.CALORIE, Doubt.BYTE}


class _Reader:
    """Reads one expression, once for each way to settle its doubts."""

    def __init__(self, expression: str, digits: int, budget: Budget) -> None:
        self._expression, self._digits, self._budget = expression, digits, budget
        self._now = datetime.now(UTC).replace(microsecond=0)
        self._has_european_number = False
        self.doubts: set[Doubt] = set()

    def read(self, choices: Choices, *, names_sizes: bool) -> Reading:
        source = Scanner(self._expression, choices, self._budget)
        source.has_european_number = self._has_european_number
        grammar = Grammar(source, choices, self._budget, LANGUAGE)
        grammar.names_sizes = names_sizes
        grammar.memos["now"] = self._now  # One moment for every reading, or they could disagree.
        integers.prepare(grammar)
        code.prepare(grammar)
        unit_syntax.prepare(grammar)
        try:
            reading = integers.without_doubtful_powers(statements.program(grammar))
        finally:
            self._has_european_number = source.has_european_number
            self.doubts.update(doubt for doubt, _ in choices.made)
        return reading, partial(self._run, grammar, reading)

    def _run(self, grammar: Grammar, reading: str) -> Calculation:
        machine = Machine(self._budget, self._digits, LANGUAGE.handlers)
        machine.notes |= grammar.notes
        machine.run(grammar.program)
        return as_calculation(machine, reading)


def evaluate_extended(expression: str, digits: int, budget: Budget) -> Calculation:
    reader = _Reader(expression, digits, budget)
    try:
        return agreed(partial(reader.read, names_sizes=False), budget)
    except ToolError as error:
        if error.code != "AMBIGUOUS_EXPRESSION" or reader.doubts.isdisjoint(_SIZES):
            raise
    # The readings on offer must each name their size.
    return agreed(partial(reader.read, names_sizes=True), budget)
