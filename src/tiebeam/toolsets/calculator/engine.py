"""An expression to its result: parse each reading, run it, and answer only if all agree.

Plain arithmetic is settled here. Anything else goes to `extended`, which is loaded on use.
"""

from functools import partial

from tiebeam import ToolError

from .algebra import Algebra
from .decimals import Calculation, rational_result
from .errors import too_large
from .limits import DEFAULT_DIGITS, MAX_DIGITS, MAX_LENGTH, Budget
from .literals import Step
from .notes import Note, with_notes, without_notes
from .parser import Parser
from .rationals import Number
from .readings import Choices, Reading, agreed
from .tokens import Tokens, only_looks_plain


def evaluate(expression: str, digits: int = DEFAULT_DIGITS) -> Calculation:
    """Work out an expression: arithmetic, units, dates, statistics, money, an equation, or several steps.

    Args:
        expression: Such as `(12.5 * 4 + 3) / sqrt(7)` or `5 ft 11 in to cm`.
        digits: Significant digits of a value that cannot be written exactly, from 1 to 1,000.

    Raises:
        ToolError: INVALID_EXPRESSION, AMBIGUOUS_EXPRESSION, DIVISION_BY_ZERO, UNDEFINED or TOO_LARGE.
    """
    return evaluate_within(Budget(), expression, digits)


def evaluate_within(budget: Budget, expression: str, digits: int) -> Calculation:
    if not 1 <= digits <= MAX_DIGITS:
        raise ToolError(f"digits must be from 1 to {MAX_DIGITS}.", code="INVALID_ARGUMENTS")
    if len(expression) > MAX_LENGTH:
        raise too_large(f"The expression is longer than {MAX_LENGTH} characters.")
    if "#" in expression and (bare := without_notes(expression)) != expression:
        result = evaluate_within(budget, bare, digits)
        if Note.PLAIN_PERCENT in expression and without_notes(result["reading"]) == bare:
            result["reading"] = expression  # Keep the note: the reading has no % left, so it gives none.
        return result
    tokens = Tokens(expression, budget)
    if not only_looks_plain(expression, tokens.text):
        try:
            choices = Choices()
            parser = Parser(tokens, choices, budget)
            try:
                reading = parser.parse()
            except ToolError:
                if not choices.made:
                    raise
            if choices.made:
                return agreed(partial(_read, tokens, digits, budget), budget)
            return _run(parser.program, reading, digits, budget)
        except ToolError as error:
            # The commas of a list, as in mean([100,200,300]), may be clear to the wider grammar.
            is_list = error.code == "AMBIGUOUS_EXPRESSION" and "([" in expression
            if error.code != "INVALID_EXPRESSION" and not is_list:
                raise
    budget.load(f"{__package__}.extended")
    from .extended import evaluate_extended

    return evaluate_extended(expression, digits, budget)


def _read(tokens: Tokens, digits: int, budget: Budget, choices: Choices) -> Reading:
    parser = Parser(tokens, choices, budget)
    reading = parser.parse()
    return reading, partial(_run, parser.program, reading, digits, budget)


def _run(program: list[Step], reading: str, digits: int, budget: Budget) -> Calculation:
    algebra = Algebra(budget)
    stack: list[Number] = []
    for step in program:
        if isinstance(step, tuple):
            budget.check()
            operation, count = step
            if count == 2:  # The usual case, without the cost of slices.
                right = stack.pop()
                stack[-1] = operation(algebra, stack[-1], right)
            else:
                start = len(stack) - count
                stack[start:] = [operation(algebra, *stack[start:])]
        else:
            stack.append(step)
    value = stack[0]
    if isinstance(value, tuple):
        text = algebra.rounded(value, digits, in_degrees="°" in reading)
        return {"value": text, "exact": False, "reading": with_notes(reading, algebra.notes)}
    return rational_result(value, with_notes(reading, algebra.notes), digits)
