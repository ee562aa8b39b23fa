"""Statements: a value, a name for one, a function, an exchange rate, or an equation."""

import re
from functools import partial

from ..errors import too_large
from ..limits import MAX_STATEMENTS
from ..literals import ADD, ATOM, NUMBER_STARTS, PERCENT, SUBTRACTED
from ..tokens import END
from .comparisons import holds
from .equations import solve
from .grammar import Binding, Grammar, Level, Part, unwrapped
from .machine import General, Machine, Value
from .quantities import set_rate
from .results import single
from .scanner import NAME
from .unit_names import CURRENCY_CODES
from .unknowns import unknowns_in

_FILLERS = ("what is", "the", "let", "const", "return", "is", "please", "=", "given", "then")
_CLAUSES = ("where", "when", "with", "given", "for", "at", "if")
_UPDATES = ("+", "-", "*", "/")
# Nobody calculates just to name a number. More likely this is an equation: x2 = 16, sinx = 1/2.
_RUN_TOGETHER = re.compile(r"\w{2,} = -?[0-9.]+|(?:sin|cos|tan|ln|log|sqrt|exp)[xyθ] = .*")
_LONGEST_LABEL = 60
_MAX_UNPACKED = 9


def program(grammar: Grammar) -> str:
    texts = _statement(grammar)
    while grammar.take(";") or _comma_ends_statement(grammar):
        if len(texts) >= MAX_STATEMENTS:
            raise too_large(f"There are more than {MAX_STATEMENTS} statements.")
        texts += _statement(grammar)
    if grammar.peek(0) != END:
        raise grammar.unexpected("an operator")
    times_x = re.fullmatch(r"(\w{1,2})x = -?[0-9.]+", texts[-1])  # a = 2; ax = 12
    is_product = times_x is not None and grammar.scope.keys() >= set(times_x[1])
    if is_product or (_RUN_TOGETHER.fullmatch(texts[-1]) and not texts[1:]):
        raise grammar.source.error(
            0, "An unclear name before =", "For an equation, write sin(x), x^2 or x*y."
        )
    return "; ".join(texts)


def _comma_ends_statement(grammar: Grammar) -> bool:
    """As in `a = 3, b = 4, a * b`. In `a = 1, 2, 3` the commas would make a list."""
    if grammar.peek(0) not in (",", "and") or not grammar.scope:
        return False
    rest = range(grammar.index + 1, _end(grammar))
    return any(grammar.tokens[index] in (NAME, "=") for index in rest) and grammar.take(",", "and")


def _end(grammar: Grammar) -> int:
    """The index just past the statement."""
    last = max(grammar.source.level(grammar.index), default=grammar.index - 1)
    return grammar.source.closers.get(last, last) + 1 if last >= grammar.index else grammar.index


def _is_assignment(grammar: Grammar, index: int) -> bool:
    return (
        grammar.source.word(index).isidentifier()
        and grammar.tokens[index + 1] == "="
        and grammar.tokens[index][:1] not in NUMBER_STARTS
    )


def _statement(grammar: Grammar) -> list[str]:
    """The readings of one statement, after those of any `where x = 3` that ends it."""
    while _is_filler(grammar):
        grammar.index += 2 if grammar.peek(1) == ":" else 1
    level = list(grammar.source.level(grammar.index))
    if _is_label(grammar, level):
        grammar.tokens[grammar.index + 1] = "="
    clause = next(
        (i for i in level[1:-1] if grammar.tokens[i] in _CLAUSES and _is_assignment(grammar, i + 1)), None
    )
    if clause is None:
        return _unpacked(grammar, level) or [_simple_statement(grammar)]
    start, grammar.index = grammar.index, clause + 1
    texts = [_assignment(grammar, Level.COMPARISON)]
    while grammar.take(",") | grammar.take("and") and len(texts) < MAX_STATEMENTS:
        if not _is_assignment(grammar, grammar.index):
            raise grammar.unexpected("a name and its value")
        texts.append(_assignment(grammar, Level.COMPARISON))
    clause -= grammar.tokens[clause - 1] == ","
    grammar.tokens[clause] = grammar.source.items[clause] = ";"
    with grammar.at(start):
        texts.append(_simple_statement(grammar))
        if grammar.index != clause:
            raise grammar.unexpected("an operator")
    return texts


def _is_filler(grammar: Grammar) -> bool:
    if grammar.peek(0) in ("var", "if"):
        return grammar.peek(2) == "="
    if grammar.word().lower() == "convert" and grammar.peek(1) == "(":
        return all(grammar.tokens[index] != "," for index in grammar.source.level(grammar.index + 2))
    return grammar.peek(0) in _FILLERS and grammar.peek(1) != "="


def _is_label(grammar: Grammar, level: list[int]) -> bool:
    """As in "Rent: 1200", where the colon is no ratio."""
    is_new = grammar.word().isidentifier() and grammar.word() not in grammar.scope and len(grammar.word()) > 2
    has_colon = grammar.peek(1) == ":" and grammar.is_tight(1) and not grammar.is_tight(2)
    return (
        is_new and has_colon and grammar.peek(0) != "solve" and all(grammar.tokens[i] != "=" for i in level)
    )


def _unpacked(grammar: Grammar, level: list[int]) -> list[str] | None:
    """a, b = 3, 4, or slope, intercept = linreg(xs, ys)."""
    equals = next((index for index in level if grammar.tokens[index] == "="), grammar.index)
    names = [grammar.source.word(index) for index in range(grammar.index, equals, 2)]
    if set(grammar.tokens[grammar.index + 1 : equals : 2]) != {","} or not all(map(str.isidentifier, names)):
        return None
    start, grammar.index = grammar.index, equals + 1
    with grammar.setting(in_arguments=True):
        parts = [grammar.right()]
        while grammar.take(","):
            parts.append(grammar.right())
    if len(parts) == 1 and len(names) <= _MAX_UNPACKED:
        parts = [grammar.part(partial(grammar.expand, f"x[{n}]", x=parts[0])) for n in range(len(names))]
    # The reading assigns one name after the other, so it could not swap two as a, b = b, a does.
    uses_earlier = (set(re.findall(r"\w+", part.text)) & set(names[:n]) for n, part in enumerate(parts))
    if len(parts) != len(names) or len(names) > _MAX_UNPACKED or any(uses_earlier):
        raise grammar.source.error(
            start, "The names and values do not pair up", "Give each its own statement."
        )
    return [
        _named(grammar, name, grammar.place(part), start) for name, part in zip(names, parts, strict=True)
    ]


def _simple_statement(grammar: Grammar) -> str:
    if grammar.peek(0) in ("solve", "sympy.solve", "sp.solve") and grammar.peek(1) != "=":
        return _solve(grammar)
    level = list(grammar.source.level(grammar.index))
    equals = next((index for index in level if grammar.tokens[index] in ("=", "==")), None)
    if equals is None:
        return _shown(grammar, unwrapped(grammar.expression()))
    name, end = grammar.word(), _end(grammar)
    if _is_assignment(grammar, grammar.index) and grammar.peek(2) == "lambda":
        colon = next((index for index in level if grammar.tokens[index] == ":"), equals)
        if parameters := _parameters(grammar, equals + 2, colon):
            return _definition(grammar, parameters, colon + 1)
    if _is_assignment(grammar, grammar.index):
        end = next((index for index in level if grammar.tokens[index] in (",", "and")), end)
        if unknowns_in(grammar, equals + 1, end, besides_units=True) != [name] or name in grammar.scope:
            has_next = any(grammar.tokens[i] == "and" and _is_assignment(grammar, i + 1) for i in level)
            return _assignment(grammar, Level.COMPARISON if has_next else Level.OR)
    if grammar.peek(0) == NAME and grammar.peek(1) in _UPDATES and grammar.peek(2) == "=":
        return _update(grammar)
    if _defines_function(grammar, equals):
        return _definition(grammar, _parameters(grammar, grammar.index + 2, equals - 1), equals + 1)
    words = {grammar.source.word(index) for index in range(grammar.index, end)}
    solved = [word for word, binding in grammar.scope.items() if binding.is_solved and word in words]
    if unknowns := unknowns_in(grammar, grammar.index, end) or solved * (grammar.tokens[equals] == "="):
        return _equation(grammar, unknowns)
    left = grammar.expression()
    if not grammar.take("="):
        return _shown(grammar, unwrapped(left))
    right = grammar.expression()
    codes = {side.rstrip(")").rpartition(" ")[2] for side in (left, right)}
    if len(codes) == 2 and codes <= set(CURRENCY_CODES):
        return _shown(grammar, grammar.emit(General(set_rate), 2, f"{left} = {right}"), "rate")
    return _shown(grammar, grammar.emit(General(holds, ["=="]), 2, f"{left} == {right}"))


def _shown(grammar: Grammar, text: str, label: str = "", binding: Binding | None = None) -> str:
    """End a statement: its value goes into the steps, and under its name if it has one."""
    label = label or (text if len(text) <= _LONGEST_LABEL else f"{text[:_LONGEST_LABEL]}...")

    def keep(machine: Machine, value: Value) -> Value:
        machine.slots[binding] = single(value)
        machine.shown.append((label, value))
        return value

    return grammar.emit(General(keep), 1, text)


def _assignment(grammar: Grammar, level: int = Level.OR) -> str:
    name, start = grammar.word(), grammar.index
    grammar.index += 2
    return _named(grammar, name, grammar.expression(level), start)


def _named(grammar: Grammar, name: str, text: str, start: int) -> str:
    binding = Binding(PERCENT if grammar.shape is PERCENT else ATOM, has_units=grammar.last_unit >= start)
    return _shown(grammar, f"{name} = {unwrapped(text)}", name, grammar.bind(name, binding))


def _update(grammar: Grammar) -> str:
    name, sign, start = grammar.word(), grammar.peek(1), grammar.index
    old = grammar.part(grammar.primary)
    grammar.index += 2
    return _named(grammar, name, grammar.expand(f"a {sign} b", a=old, b=grammar.right()), start)


def _defines_function(grammar: Grammar, equals: int) -> bool:
    """f(x) = x^2, but not sqrt(x) = 2, x(x) = 4 or f(x) = 0 for a known f."""
    start, tokens = grammar.index, grammar.tokens
    if tokens[equals] != "=" or grammar.peek(1) != "(" or grammar.source.closers.get(start + 1) != equals - 1:
        return False
    name, parameters = grammar.word(), _parameters(grammar, start + 2, equals - 1)
    is_known = name in grammar.scope or (len(name) > 1 and grammar.is_function(tokens[start]))
    if is_known or tokens[start].startswith(("log", "\\")) or not name.isidentifier():
        return False
    return bool(parameters) and name not in parameters


def _parameters(grammar: Grammar, start: int, end: int) -> list[str]:
    """Distinct names with commas between, or nothing if the tokens are anything else."""
    names = [grammar.source.word(index) for index in range(start, end, 2)]
    has_commas = all(token == "," for token in grammar.tokens[start + 1 : end : 2])
    return names if has_commas and all(map(str.isidentifier, names)) and len(set(names)) == len(names) else []


def _definition(grammar: Grammar, parameters: list[str], body_start: int) -> str:
    name = grammar.word()
    outer = dict(grammar.scope)
    bindings = [grammar.bind(parameter, Binding(is_unknown=True)) for parameter in parameters]
    grammar.index = body_start
    body = grammar.right()
    grammar.scope = outer
    if grammar.peek(0) == END:
        raise grammar.error(f"{name} is defined but not used", f"Add a statement such as {name}(2).")
    grammar.bind(
        name, Binding(has_units=grammar.last_unit >= body_start, parameters=bindings, body=body.steps)
    )
    return f"{name}({', '.join(parameters)}) = {unwrapped(body.text)}"


def _equation(grammar: Grammar, unknowns: list[str]) -> str:
    if len(unknowns) != 1:
        problem = f"An equation needs one unknown but has {', '.join(unknowns[:5]) or 'none'}"
        raise grammar.error(problem, "Give the other names values first, as in a = 2; a * x = 6.")
    name = unknowns[0]
    unknown = grammar.bind(name, Binding(is_unknown=True))
    is_pair = grammar.peek(0) in ("eq", "sympy.eq", "sp.eq") and grammar.peek(1) == "("
    grammar.index += 2 * is_pair
    left = grammar.right(Level.CONVERSION)
    has_right = grammar.take(",") if is_pair else grammar.take("=", "==")
    right = grammar.right(Level.CONVERSION) if has_right else Part("0", [0])
    if is_pair:
        grammar.expect(")")
    condition = _condition(grammar, name)
    while grammar.peek(0) in (",", "solve", "for", "what is", ";") and (tail := _asks_for(grammar, name)):
        grammar.index += tail
    unknown.is_unknown, unknown.is_solved = False, True
    difference = [*left.steps, *right.steps, SUBTRACTED, ADD]
    only_if = f" if {unwrapped(condition.text)}" if condition.text else ""
    text = f"solve({unwrapped(left.text)} = {unwrapped(right.text)}{only_if}, {name})"
    solutions = General(solve, unknown, difference, condition.steps)
    return _shown(grammar, grammar.emit(solutions, 0, text), name, unknown)


def _condition(grammar: Grammar, name: str) -> Part:
    """What narrows the solutions, as in x^2 = 4, x > 0."""
    words = {grammar.source.word(index) for index in range(grammar.index, _end(grammar))}
    narrows = name in words and not {"<", "<=", ">", ">=", "!="}.isdisjoint(grammar.rest())
    if not (narrows and grammar.take(",", "and", *_CLAUSES)):
        return Part("", [])
    grammar.take(*_CLAUSES)
    return grammar.right()


def _asks_for(grammar: Grammar, name: str) -> int:
    """The length in tokens of a tail such as ", solve for x", which adds nothing. 0 if there is none."""
    length = 0
    while grammar.peek(length) in (",", "solve", "for", "what is") or (not length and grammar.peek(0) == ";"):
        length += 1
    is_step = length == 1 and grammar.peek(0) == ";"
    return (
        length + 1
        if grammar.word(length) == name and grammar.peek(length + 1) in (END, ";", ")") and not is_step
        else 0
    )


def _solve(grammar: Grammar) -> str:
    grammar.index += 1
    end, name = _end(grammar), None
    is_call = grammar.source.closers.get(grammar.index) == end - 1
    if grammar.take("for"):
        name = grammar.word()
        grammar.index += 1
        grammar.take(":", ",", "in")
    grammar.take(":")
    last = end - 1 - is_call
    if name is None and last > grammar.index and grammar.tokens[last - 1] in (",", "for"):
        name = grammar.source.word(last)
    if name is not None and not name.isidentifier():
        raise grammar.source.error(last, "Expected the name of the unknown")
    grammar.index += is_call
    text = _equation(grammar, [name] if name else unknowns_in(grammar, grammar.index, end))
    if is_call:
        grammar.expect(")")
    return text
