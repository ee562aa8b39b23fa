"""How a date or a time is read: literals, their zones, `today` and `now`."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from ..errors import NO_DATE_HINT
from ..readings import Doubt
from . import dates
from .date_forms import MONTHS, WEEKDAYS
from .dates import Clock, Moment
from .grammar import Domain, Grammar, Part
from .machine import constant
from .scanner import CLOCK, DATE, ZONE
from .unit_names import MONTHS_IN, SECONDS_IN, label_of

RELATIVE_DAYS = {"today": 0, "tomorrow": 1, "yesterday": -1}
_TODAY = {"date.today": "today", "datetime.date.today": "today", "datetime.today": "now"}
_TODAY |= {"datetime.now": "now", "datetime.datetime.now": "now"}
_LATEST_SHORT_YEAR = 68  # As in POSIX.


def _now(grammar: Grammar, zone: tzinfo | None) -> datetime:
    if zone is None:
        grammar.notes.add("today and now are by the server's clock and zone")
    now: datetime = grammar.memos["now"]
    return now.astimezone(zone)


def _written_date(grammar: Grammar) -> date:
    text = grammar.source.plain(grammar.index)
    numbers = re.findall("[0-9]+", text)
    words = [word[:3] for word in re.findall("[a-z]{3,}", text)]
    if month := next((str(MONTHS.index(word) + 1) for word in words if word in MONTHS), None):
        numbers = [*numbers[1:], month, numbers[0]]
    elif len(numbers) == 3 and len(numbers[0]) < 3:
        first, second, year = numbers
        is_clear = first == second or max(int(first), int(second)) > 12
        day_first = int(first) > 12 if is_clear else grammar.choose(Doubt.DAY_FIRST)
        numbers = [year, second, first] if day_first else [year, first, second]
    if len(numbers) == 2 and grammar.peek(-1) == "until" and (month or "月" in text):
        today = _now(grammar, None)
        numbers.insert(0, str(today.year + (tuple(map(int, numbers)) < (today.month, today.day))))
    if len(numbers) < 3 or len(numbers[0]) not in (2, 4):
        raise grammar.error("A date needs its year, month and day", "Write it like 2027-03-01.")
    year_number, month_number, day_number = map(int, numbers)
    if len(numbers[0]) == 2:
        year_number += 2000 if year_number <= _LATEST_SHORT_YEAR else 1900
    try:
        day = date(year_number, month_number, day_number)
    except ValueError:
        raise grammar.error(f"There is no date {grammar.found()}", NO_DATE_HINT) from None
    if words[1:] and words[0] != (weekday := WEEKDAYS[day.weekday()])[:3].lower():
        raise grammar.error(f"{day} is a {weekday}")
    grammar.index += 1
    return day


def _written_time(grammar: Grammar) -> tuple[time, bool]:
    """The time, and whether it may be a duration instead, as 1:30:15 may."""
    text = grammar.source.plain(grammar.index)
    text = {"noon": "12:00", "midnight": "00:00"}.get(text, text)
    match = re.fullmatch(r"t?([0-9]+)([0-9:.]*?)( ?[ap]\.?m\.?)? ?(z|[+-].*)?", text)
    assert match  # The scanner has matched it.
    hour, rest, half, zone = int(match[1]), match[2] or ":00", match[3], match[4] or ""
    try:
        if half and not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * ("p" in half) if half else hour
        at = time.fromisoformat(f"{hour:02}{rest}{zone.upper()}")
    except ValueError:
        raise grammar.error(
            f"There is no time {grammar.found()}", "Write a duration like 25 h 30 min."
        ) from None
    grammar.index += 1
    return at, rest.count(":") == 2 and not half


def read_zone(grammar: Grammar, ahead: int = 0) -> tzinfo | None:
    """Read a zone, if one starts `ahead` tokens from here."""
    token = grammar.peek(ahead)
    if (token != ZONE and not (token.isascii() and token[:1].isalpha())) or token in ("to", "in", "and"):
        return None
    grammar.budget.load(f"{__package__}.zones")
    from .zones import offset, zones_called

    words = [grammar.word(ahead + n).lower() for n in range(3)]
    length = next((n for n in (3, 2, 1) if zones_called("_".join(words[:n]))), 0)
    if not length:
        if token == ZONE:
            raise grammar.source.error(
                grammar.index + ahead,
                f"Unknown time zone {grammar.word(ahead)!r}",
                "Use an IANA name, such as America/New_York.",
            )
        return None
    zones = zones_called("_".join(words[:length]))
    grammar.index += ahead + length
    grammar.take("time")
    if (
        token in ("utc", "gmt")
        and grammar.peek(0) in ("+", "-")
        and label_of(grammar.word(2)) not in (*SECONDS_IN, *MONTHS_IN)
    ):
        zone = offset(grammar.peek(0) + grammar.word(1))
        if zone is None or not grammar.is_tight():
            raise grammar.error(
                "An unclear offset from UTC", "Write UTC+8 or UTC-05:30, or give the amount a unit."
            )
        grammar.index += 2
        return zone
    return zones[min(grammar.choose(Doubt.ZONE), len(zones) - 1)] if zones[1:] else zones[0]


def _zone_of_time(grammar: Grammar) -> tzinfo | None:
    return read_zone(grammar, grammar.peek(0) in ("in", "from"))


def _literal(grammar: Grammar, value: Moment) -> str:
    text, zone = str(value), value.at.tzinfo
    if zone and "/" in str(zone):
        is_repeated = dates.is_repeated(value.at)
        text = (
            f"({text} to {zone})" if is_repeated else f"({value.at.replace(tzinfo=None).isoformat()} {zone})"
        )
    if not 1900 <= value.at.year <= 2099 and not value.has_time:  # It could look like a subtraction.
        text = f"date({value.at.year}, {value.at.month}, {value.at.day})"
    grammar.last_unit = grammar.index - 1
    return grammar.place(Part(text, [constant(value)]))


def _is_converted_next(grammar: Grammar) -> bool:
    return any(grammar.tokens[index] in ("to", "in") for index in grammar.source.level(grammar.index + 1))


def _moment(grammar: Grammar) -> str | None:
    """A day, a time and a zone, of which any may be missing, with the time before or after the day."""
    token = _TODAY.get(grammar.peek(0), grammar.peek(0))
    if token == "now":
        _skip_word(grammar)
        return _literal(grammar, Moment(_now(grammar, _zone_of_time(grammar)), True))
    if token not in (DATE, CLOCK, *RELATIVE_DAYS):
        return None
    if token == CLOCK:
        return _clock_with_unit(grammar) or _time_first(grammar)
    day = _day(grammar, token)
    joined = grammar.peek(0) == "at" or (grammar.peek(0) == "," and not grammar.in_arguments)
    if grammar.peek(joined) == CLOCK:
        grammar.index += joined
        at, _ = _written_time(grammar)
        return _timed(grammar, day, at, at.tzinfo or _zone_of_time(grammar))
    if isinstance(day, date) and (zone := read_zone(grammar)):
        return _timed(grammar, day, time(), zone)
    if isinstance(day, timedelta):
        day = _now(grammar, _zone_of_time(grammar)).date() + day
    return _literal(grammar, Moment(datetime.combine(day, time())))


def _skip_word(grammar: Grammar) -> None:
    grammar.index += 3 if grammar.sees("(", ")", ahead=1) else 1


def _day(grammar: Grammar, token: str) -> date | timedelta:
    """A date, or how far one is from today."""
    if token == DATE:
        return _written_date(grammar)
    _skip_word(grammar)
    return timedelta(RELATIVE_DAYS[token])


def _time_first(grammar: Grammar) -> str:
    at, may_be_duration = _written_time(grammar)
    # "9am in London to Tokyo" gives the zone, but in "9am in Tokyo" it could be the target.
    zone = at.tzinfo or read_zone(grammar, grammar.peek(0) == "in" and _is_converted_next(grammar))
    grammar.index += grammar.peek(0) == "on" and grammar.peek(1) == DATE
    if grammar.peek(0) in (DATE, *RELATIVE_DAYS):
        day = _day(grammar, grammar.peek(0))
        return _timed(grammar, day, at, zone or _zone_of_time(grammar))
    if zone:
        grammar.notes.add("a time without a date is today's")
        return _timed(grammar, timedelta(), at, zone)
    clock = Clock(at.hour * 3_600 + at.minute * 60 + at.second, may_be_duration)
    return grammar.place(Part(f"T{clock}", [constant(clock)]))


def _timed(grammar: Grammar, day: date | timedelta, at: time, zone: tzinfo | None) -> str:
    day = _now(grammar, zone).date() + day if isinstance(day, timedelta) else day
    when = dates.existing_time(datetime.combine(day, at, zone))
    if dates.is_repeated(when):
        when = when.replace(fold=grammar.choose(Doubt.REPEATED_TIME))
    return _literal(grammar, Moment(when, True))


def _clock_with_unit(grammar: Grammar) -> str | None:
    """5:30 min/km and 1:30 hours, where the unit says what the parts are."""
    match = re.fullmatch("([0-9]+):([0-9]+)", grammar.word())
    if not match or label_of(grammar.word(1)) not in ("h", "min"):
        return None
    grammar.index += 1
    return grammar.expand(f"{int(match[1])} + {int(match[2])} / 60")


DOMAIN = Domain(operands=[_moment], handlers=[dates.arithmetic])
