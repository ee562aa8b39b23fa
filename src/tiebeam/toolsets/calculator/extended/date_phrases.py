"""Dates in words, such as "days between" and "3 weeks after", and conversion to a zone."""

import re

from ..readings import Doubt
from . import dates
from .date_syntax import RELATIVE_DAYS, read_zone
from .dates import moment
from .grammar import Domain, Grammar, Level, Part, question
from .machine import General
from .scanner import CLOCK, DATE, NAME
from .unit_names import MONTHS_IN, SECONDS_IN, label_of

_WITHIN_A_DAY = ("s", "min", "h")


def _crosses_midnight(start: Part, end: Part) -> bool:
    """As in 10pm to 6am."""
    return all(re.fullmatch("T[0-9:]+", each.text) for each in (start, end)) and end.text < start.text


def _from_to(grammar: Grammar, start: Part, end: Part) -> str:
    """A template for the time from `a` to `b`."""
    if not _crosses_midnight(start, end):
        return "b - a"
    grammar.notes.add("the end is on the next day")
    return "24 h - (a - b)"


def _to_zone(grammar: Grammar, left: str) -> str | None:
    if grammar.take("unix", "timestamp", "epoch"):
        grammar.take("time", "timestamp")
        return grammar.expand("unixtime(x)", x=grammar.left(left))
    if len(left) == 10 and left.isdecimal() and grammar.take("date", "datetime"):
        return grammar.expand("fromunixtime(x)", x=grammar.left(left))
    if grammar.peek(0) in (DATE, CLOCK, "now", *RELATIVE_DAYS) and grammar.peek(-1) == "to":  # 9am to 5pm
        a, b = grammar.left(left), grammar.right(Level.SUM)
        return grammar.expand(_from_to(grammar, a, b), a=a, b=b)
    is_unit = label_of(grammar.word()) and not (grammar.peek(0) in ("pt", "ct") and ":" in left)
    if is_unit or (zone := read_zone(grammar)) is None:
        return None
    return grammar.emit(
        General(lambda _, value: dates.in_zone(moment(value), zone)), 1, f"({left} to {zone})"
    )


def _count(grammar: Grammar) -> str | None:
    """ "days between A and B", "weeks from A to B", "days until A", "years since A"."""
    link = grammar.peek(1)
    if link not in ("between", "from", "until", "since") or grammar.peek(0) == NAME:
        return None
    unit = "workdays" if grammar.peek(0) == "workdays" else label_of(grammar.word())
    if unit not in (*SECONDS_IN, *MONTHS_IN, "workdays") and grammar.peek(0) not in ("difference", "time"):
        return None
    grammar.index += 2
    a = grammar.right(Level.SUM)
    is_through = grammar.peek(0) == "through" and unit not in (None, *_WITHIN_A_DAY)
    if link in ("until", "since"):
        b = grammar.part(lambda: grammar.expand("now" if unit in _WITHIN_A_DAY else "today"))
        a, b = (b, a) if link == "until" else (a, b)
    elif grammar.take("and", "to", "until", "through"):
        b = grammar.right(Level.SUM)
    else:
        raise grammar.unexpected("'and' or 'to'")
    if grammar.take("inclusive") or is_through:
        grammar.notes.add("both ends are counted")
        span = "max(a, b) + 1 day - min(a, b)"
    elif link == "between" and not (_crosses_midnight(a, b) and grammar.choose(Doubt.OVERNIGHT)):
        span = "abs(b - a)"
    else:
        span = _from_to(grammar, a, b)
    grammar.last_unit = grammar.index - 1
    return grammar.expand(
        "workdays(a, b)" if unit == "workdays" else f"{span} to {unit}" if unit else span, a=a, b=b
    )


def _relative(grammar: Grammar, left: str) -> str | None:
    """ "3 days after A", "2 weeks before A", "90 days from today", "5 years ago"."""
    word = grammar.peek(0)
    if grammar.last_unit != grammar.index - 1:
        return None
    span = grammar.left(left)
    grammar.index += 1
    sign = "-" if word in ("before", "ago") else "+"
    if word in ("ago", "later"):
        start = "now" if re.search(r" (h|min|s)\)", left) else "today"
        return grammar.expand(f"{start} {sign} span", span=span)
    start_part = grammar.right(Level.SUM)
    return grammar.expand(f"start {sign} span", start=start_part, span=span)


DOMAIN = Domain(
    operands=[_count],
    infixes={
        **dict.fromkeys(("after", "before", "from", "ago", "later"), (Level.PHRASE, _relative)),
        "is weekday": question("weekday"),
        "is leap": question("isleap"),
    },
    targets=[_to_zone],
)
