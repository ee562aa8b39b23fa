"""How lists, ranges and loops over them are written."""

import re
from collections.abc import Callable

from ..functions import CONSTANTS
from ..literals import Step
from ..parser import BRACKETS, CURRENCY_SIGNS
from ..readings import Doubt
from .grammar import Binding, Domain, Grammar, Level, Part, unwrapped
from .lists import each_result, held, inclusive_range, item
from .machine import General


def separated(grammar: Grammar, *, is_range: bool = False) -> bool:
    """Whether every comma in the next bracket separates: none has a space after it or a sign of grouping."""
    tokens = grammar.source.items
    lopsided = 0
    for index in grammar.source.level(grammar.index + 1):
        token, following = tokens[index : index + 2]
        if token == "," and grammar.source.gap_before(index + 1):
            return False
        if token[-1] == "," and re.match("0[0-9]", following):  # 1,000
            return False
        if token in CURRENCY_SIGNS and index > grammar.index + 1:  # $120,500,$98,250
            return False
        pair = re.match("([1-9][0-9]?),([0-9]{3})(?![0-9])", token + following) if token[-1] == "," else None
        # Items side by side are mostly alike in size, unlike the ends of range(1,101).
        if pair and not is_range and int(pair[2]) > 10 * int(pair[1]):
            lopsided += 1
            if lopsided > 1 or len(pair[1]) == 1 or tokens[index - 1] == "-":
                return False
    return True


def _list(grammar: Grammar) -> str | None:
    if (opener := grammar.peek(0)) not in BRACKETS or not _is_list(grammar):
        return None
    with grammar.inside_brackets(arguments=True, separate=separated(grammar)):
        grammar.index += 1
        if comprehension := items(grammar):
            grammar.expect(BRACKETS[opener])
            return grammar.place(comprehension)
        texts = []
        while grammar.peek(0) != BRACKETS[opener]:
            texts.append(unwrapped(grammar.expression()))
            if not grammar.take(","):
                break
        grammar.expect(BRACKETS[opener])
    return as_list(grammar, texts)


def as_list(grammar: Grammar, texts: list[str]) -> str:
    """Make a list of the values that were read last."""
    text = f"[{', '.join(texts)}{',' * (len(texts) == 1)}]"
    return grammar.emit(General(lambda machine, *values: held(machine, values)), len(texts), text)


def _is_list(grammar: Grammar) -> bool:
    """Whether the next bracket makes a list. In [2 + 3] * 4 it only groups, but [5] is a list."""
    inside = [grammar.source.items[index] for index in grammar.source.level(grammar.index + 1)]
    if "," in inside or "for" in inside:
        return True
    if grammar.peek(0) == "{":  # A spreadsheet's array, but LaTeX's {1,000} is a number.
        return (
            grammar.in_arguments
            and grammar.peek(-1) in ("(", ",")
            and separated(grammar)
            and any(token[-1] == "," for token in inside)
        )
    if grammar.peek(0) != "[" or ".." in inside:
        return False
    after = grammar.peek(grammar.source.closers.get(grammar.index, grammar.index) + 1 - grammar.index)
    is_argument = grammar.in_arguments and grammar.peek(-1) in ("(", ",") and after in (")", ",")
    is_lone = len(inside) - (inside[:1] == ["-"]) < 2
    if is_argument or is_lone or grammar.sees("]", "+", ahead=-2):
        return True
    if not any(token[-1] == "," for token in inside):
        return False
    has_operators = any(token in ("+", "-", "*", "/") for token in inside[1:])  # [1,500 + 200] / 2
    return not (has_operators and grammar.choose(Doubt.LIST))


def _series(grammar: Grammar) -> str | None:
    """1 + 2 + 3 + ... + 100, or the same with *."""
    sign = grammar.peek(1)
    if (
        "..." not in grammar.vocabulary
        or sign not in ("+", "*", "x")
        or grammar.peek(-1) not in ("", "(", "=", ";")
    ):
        return None
    words = grammar.rest()
    if "..." not in words:
        return None
    numbers, dots = words[::2], words.index("...") // 2
    terms = [int(word) for word in numbers if word.isdecimal() and len(word) < 20]
    if (
        len(terms) + 1 == len(numbers)
        and set(words[1::2]) == {sign}
        and len(words) % 2
        and 2 <= dots < len(terms)
    ):
        step = terms[1] - terms[0]
        whole = range(terms[0], terms[-1] + (1 if step > 0 else -1), step or 1)
        ends = [*whole[:dots], *whole[dots - len(terms) :]]
        if ends == terms and (dots > 2 or abs(step) == 1):
            grammar.index += len(words)
            return grammar.expand(
                f"{'sum' if sign == '+' else 'prod'}(range({whole.start}, {whole.stop}, {step}))"
            )
    raise grammar.error("An unclear series", "Write its term, as in sum(k^2 for k in 1..100).")


def items(grammar: Grammar) -> Part | None:
    """A term and what it runs over, if that fills the bracket: `k^2 for k in 1..9`, or `k^2, k, 1, 9`."""
    tokens, start = grammar.source.items, grammar.index
    end = next((index for index in grammar.source.level(start) if tokens[index] == "for"), None)
    if end is None and (end := _comma_before_loop_name(grammar)) is None:
        return None
    grammar.index = end + 1
    closer = BRACKETS.get(grammar.peek(0))
    grammar.index += bool(closer)
    names, lists = _loop(grammar)
    if closer:
        grammar.expect(closer)

    def body() -> str:
        with grammar.at(start):
            text = grammar.expression()
            grammar.expect("for" if tokens[end] == "for" else ",")
        return text

    return each(grammar, names, lists, body)


def _comma_before_loop_name(grammar: Grammar) -> int | None:
    tokens = grammar.source.items
    comma = next((index for index in grammar.source.level(grammar.index) if tokens[index][-1] == ","), None)
    if comma is None or not tokens[grammar.index - 2].endswith(("sum", "prod", "product", "summation")):
        return None
    place = comma + 1 + (tokens[comma + 1] in BRACKETS)
    if not (name := grammar.source.word(place)).isidentifier():
        return None
    is_free = name not in grammar.scope and tokens[place] not in CONSTANTS
    return comma if tokens[place + 1] == "=" or (is_free and tokens[place + 1] == ",") else None


def _loop(grammar: Grammar) -> tuple[list[str], list[Part]]:
    """The names of a loop, and a list for each."""
    names = [loop_name(grammar)]
    if grammar.peek(0) == "," and grammar.sees("in", "zip", "(", ahead=2):
        names.append(grammar.word(1))
        grammar.index += 5
        with grammar.inside_brackets(arguments=True):
            lists = [grammar.right()]
            grammar.expect(",")
            lists.append(grammar.right())
        grammar.expect(")")
        return names, lists
    if grammar.take("in"):
        return names, [grammar.right(Level.CONVERSION)]
    if not grammar.take("=", "from", ","):
        raise grammar.unexpected("'in'")
    first = grammar.right(Level.BIT_OR)
    if not grammar.take("..", "...", "to", ","):
        raise grammar.unexpected("the end of the range")
    return names, [between(first, grammar.right(Level.BIT_OR))]


def loop_name(grammar: Grammar) -> str:
    if not (name := grammar.word()).isidentifier():
        raise grammar.unexpected("a name")
    grammar.index += 1
    return name


def between(first: Part, last: Part) -> Part:
    dots = ".." if last.text.isalnum() else " .. "
    inclusive: Step = inclusive_range, 2
    return Part(f"({first.text}{dots}{last.text})", [*first.steps, *last.steps, inclusive])


def each(grammar: Grammar, names: list[str], lists: list[Part], read_body: Callable[[], str]) -> Part:
    """The list of a term for each item of the lists, with any `if` that follows."""
    outer = dict(grammar.scope)
    bindings = [grammar.bind(name, Binding(is_unknown=True)) for name in names]
    body = grammar.part(read_body)
    condition = grammar.right() if grammar.take("if") else Part("", [])
    grammar.scope = outer
    source = f"zip({', '.join(each.text for each in lists)})" if lists[1:] else unwrapped(lists[0].text)
    text = f"{unwrapped(body.text)} for {', '.join(names)} in {source}"
    text += f" if {unwrapped(condition.text)}" if condition.text else ""
    steps = [step for each in lists for step in each.steps]
    return Part(
        f"[{text}]", [*steps, (General(each_result, bindings, body.steps, condition.steps), len(lists))]
    )


def _up_to(grammar: Grammar, left: str) -> str:
    first = grammar.left(left)
    grammar.take("..")
    return grammar.place(between(first, grammar.right(Level.BIT_OR)))


def _to_number(grammar: Grammar, left: str) -> str | None:
    """As in "sum of 1 to 100"."""
    is_summed = not grammar.vocabulary.isdisjoint(("sum", "prod", "product", "mean"))
    return _up_to(grammar, left) if is_summed and grammar.peek(0).isdecimal() and left.isdecimal() else None


def _index(grammar: Grammar, text: str) -> str | None:
    if grammar.peek(0) != "[" or not grammar.is_tight() or not (text[-1] == "]" or text[0].isalpha()):
        return None
    if grammar.peek(-1) in ("pi", "e"):
        return None
    if any(grammar.tokens[index] == ":" for index in grammar.source.level(grammar.index + 1)):
        raise grammar.error("A slice", "Write [xs[k] for k in 1..3].")
    grammar.notes.add("the first item has the index 0")
    text = f"{grammar.atom(text)}[{grammar.group()}]"
    return grammar.emit(General(item), 2, text)


DOMAIN = Domain(
    operands=[_list, _series], suffixes=[_index], infixes={"..": (Level.RANGE, _up_to)}, targets=[_to_number]
)
