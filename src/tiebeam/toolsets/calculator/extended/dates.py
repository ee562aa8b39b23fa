"""Dates, moments and times of day, and arithmetic on them."""

import calendar
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from fractions import Fraction
from functools import partial, reduce

from ..algebra import Algebra
from ..errors import NO_DATE_HINT, Mismatch, undefined
from ..functions import FUNCTIONS, Operation, absolute, integer
from ..rationals import Number, Rational, ratio
from .comparisons import order
from .lists import listed
from .machine import Machine, Value, expect, is_number
from .quantities import DAY, HOUR, SECOND, WORKDAYS, Quantity, Subtracted, Unit, amount_in, of
from .unit_names import SECONDS_IN

_MICROSECOND = timedelta(microseconds=1)
_DAY_SECONDS = SECONDS_IN["day"]
_DAYS_NOTE = "beside a plain number, dates count in days"
WORKDAYS_NOTE = "working days are Monday to Friday, with no holidays unless listed"
BOTH_ENDS_NOTE = f"{WORKDAYS_NOTE}; both ends are counted"


@dataclass(frozen=True)
class Moment:
    """A date, with or without a time of day and a zone."""

    at: datetime
    has_time: bool = False
    kind = "a date"

    def __str__(self) -> str:
        return (self.at if self.has_time else self.at.date()).isoformat()


@dataclass(frozen=True)
class Clock:
    """A time of day. One written as 1:30:15 may be a duration instead."""

    seconds: int
    may_be_duration: bool = False
    kind = "a time of day"

    def __str__(self) -> str:
        minutes, seconds = divmod(self.seconds, 60)
        return f"{minutes // 60:02}:{minutes % 60:02}" + f":{seconds:02}" * bool(
            seconds or self.may_be_duration
        )

    def duration(self) -> Quantity:
        if not self.may_be_duration:
            raise Mismatch(f"{self} is a time of day.", "Write a duration like 1 h 30 min, or 1:30:00.")
        return of(self.seconds, SECOND)


@dataclass(frozen=True)
class Span(Quantity):
    """A difference of dates. It keeps its ends, by which its months and years are counted."""

    ends: tuple[Moment, ...] = field(default=(), compare=False)
    months_taken: int = 0

    def without(self, machine: Machine, part: Quantity) -> Value:
        if not (part.unit and part.unit.months):
            return machine.apply(Algebra.add, self, Subtracted(part))
        months = self.months_taken + part.unit.months * integer(machine, part.amount, "A count of months")
        reached = replace(self.ends[0], at=_months_later(self.ends[0].at, months))
        return replace(difference(self.ends[1], reached), ends=self.ends, months_taken=months)


@contextmanager
def in_calendar() -> Iterator[None]:
    try:
        yield
    except (OverflowError, ValueError):
        raise undefined("There is no such date. Years run from 1 to 9999.") from None


def moment(value: Value) -> Moment:
    found: Moment = expect(value, Moment, "a date such as 2027-03-01")
    return found


def _months_later(at: datetime, months: int) -> datetime:
    year, month = divmod(at.year * 12 + at.month - 1 + months, 12)
    with in_calendar():
        return at.replace(year, month + 1, min(at.day, calendar.monthrange(year, month + 1)[1]))


def _seconds(span: timedelta) -> Rational:
    return ratio(span // _MICROSECOND, 10**6)


def _comparable(x: Moment, y: Moment) -> tuple[datetime, datetime]:
    """Both in UTC, or both without a zone. A bare date takes the zone of the other."""
    zone = x.at.tzinfo or y.at.tzinfo
    if zone is None:
        return x.at, y.at
    if any(each.has_time and each.at.tzinfo is None for each in (x, y)):
        raise Mismatch("One time has a zone and the other has none.", "Give both a zone, such as UTC.")
    with in_calendar():
        first, second = (each.at.replace(tzinfo=each.at.tzinfo or zone).astimezone(UTC) for each in (x, y))
    return first, second


def difference(end: Moment, start: Moment) -> Span:
    later, earlier = _comparable(end, start)
    unit = HOUR if end.has_time and start.has_time else DAY
    return Span(ratio(_seconds(later - earlier), unit.scale), ((unit, 1),), ends=(start, end))


def in_calendar_units(machine: Machine, span: Span, unit: Unit) -> Quantity:
    """Whole months or years by the calendar, and the part of the next one that has passed."""
    machine.notes.add("months and years between dates are counted by the calendar")
    start, end = span.ends
    if start.at.tzinfo and end.at.tzinfo:
        end = in_zone(end, start.at.tzinfo)
    first, last = (each.at.replace(tzinfo=None) for each in (start, end))
    sign, (first, last) = (1 if first <= last else -1), sorted((first, last))
    count = ((last.year - first.year) * 12 + last.month - first.month - span.months_taken) // unit.months

    def reached(count: int) -> datetime:
        return _months_later(first, span.months_taken + count * unit.months)

    count -= reached(count) > last
    rest = ratio(_seconds(last - reached(count)), _seconds(reached(count + 1) - reached(count)))
    return of(machine.bounded(sign * (count + rest)), unit)


def in_zone(value: Moment, zone: tzinfo) -> Moment:
    if value.at.tzinfo is None:
        raise Mismatch("The time has no zone to convert from.", "Write 2027-07-01 09:00 UTC to Asia/Tokyo.")
    with in_calendar():
        return Moment(value.at.astimezone(zone), True)


def existing_time(at: datetime) -> datetime:
    """The same time, unless the clocks skip it when summer time begins."""
    with in_calendar():
        if at.tzinfo and at.astimezone(UTC).astimezone(at.tzinfo).time() != at.time():
            raise undefined(
                f"{at:%H:%M} does not exist on {at.date()} in {at.tzinfo}: the clocks go forward."
            )
    return at


def is_repeated(at: datetime) -> bool:
    return at.replace(fold=0).utcoffset() != at.replace(fold=1).utcoffset()


def _rational(amount: Number) -> Rational:
    if isinstance(amount, tuple):
        raise undefined("Only a rational amount of time can be added to a date.")
    return amount


def _shifted(machine: Machine, start: Moment, parts: list[Quantity]) -> Moment:
    """Months first, then days on the calendar, then hours and less as time that passes."""
    months = days = seconds = Fraction(0)
    for part in parts:
        if part.unit is WORKDAYS:
            if len(parts) > 1:
                raise Mismatch("Working days cannot be mixed with other units.")
            return workday(machine, start, part.amount)
        if part.unit and part.unit.months:
            months += _rational(part.amount) * part.unit.months
        elif part.unit and part.unit.scale >= _DAY_SECONDS:
            days += _rational(amount_in(machine, part, ((DAY, 1),)))
        else:
            seconds += _rational(amount_in(machine, part, ((SECOND, 1),)))
    if months.denominator > 1:
        raise undefined("Only whole months can be added to a date. Give the rest in days.")
    seconds += (days - int(days)) * _DAY_SECONDS
    if (seconds * 10**6).denominator > 1:
        raise undefined("A time is kept to the microsecond. Round the amount first.")
    at = _months_later(start.at, int(months))
    if at.day != start.at.day:
        machine.notes.add("the day is clamped to the end of the month")
    with in_calendar():
        if months or int(days):
            at = existing_time(at + timedelta(int(days)))
            if is_repeated(at):
                machine.notes.add("of a time that comes twice, the first is taken")
        passed = int(seconds * 10**6) * _MICROSECOND
        at = (at.astimezone(UTC) + passed).astimezone(at.tzinfo) if at.tzinfo else at + passed
    return Moment(at, start.has_time or at.time() != time())


def _plus(machine: Machine, total: Value, term: Value) -> Value:
    machine.budget.check()
    sign, value = (-1, term.value) if isinstance(term, Subtracted) else (1, term)
    if not isinstance(total, Moment | Clock):
        if not isinstance(value, Moment | Clock):
            return machine.apply(Algebra.add, total, term)
        if sign < 0:
            raise Mismatch("A date or time can be subtracted only from another.")
        total, value = value, total
    if isinstance(total, Clock):
        return _clock_plus(machine, total, sign, value)
    if sign < 0 and isinstance(value, Moment):
        return difference(total, value)
    if is_number(value) and not total.has_time:  # After a time it may as well be minutes or hours.
        machine.notes.add(_DAYS_NOTE)
        value = of(value, DAY)
    return _shifted(machine, total, _parts(machine, sign, value))


def _parts(machine: Machine, sign: int, value: Value) -> list[Quantity]:
    value = (
        value.duration() if isinstance(value, Clock) else expect(value, Quantity, "a duration such as 3 days")
    )
    value = value if sign > 0 else machine.apply(Algebra.negate, value)
    return list(value.addends or [value])


def _clock_plus(machine: Machine, clock: Clock, sign: int, value: Value) -> Value:
    if sign < 0 and isinstance(value, Clock):
        if clock.seconds < value.seconds:
            machine.notes.add("both times are on the same day")
        return of(ratio(clock.seconds - value.seconds, HOUR.scale), HOUR)
    parts = _parts(machine, sign, value)
    if not clock.may_be_duration and any(part.unit is SECOND for part in parts):
        raise Mismatch(f"{clock} may be hours and minutes, or minutes and seconds.", "Write h:mm:ss.")
    seconds = machine.add(clock.seconds, *(amount_in(machine, part, ((SECOND, 1),)) for part in parts))
    days, rest = divmod(integer(machine, seconds, "The count of seconds"), _DAY_SECONDS)
    if days and isinstance(value, Clock):  # Two durations, which do not start again at midnight.
        return of(machine.divide(seconds, HOUR.scale), HOUR)
    if days:
        machine.notes.add(f"the time is on another day, {days:+}")
    return Clock(rest, clock.may_be_duration)


def _order(x: Value, y: Value) -> int:
    if isinstance(x, Clock) and isinstance(y, Clock):
        return (x.seconds > y.seconds) - (x.seconds < y.seconds)
    first, second = _comparable(moment(x), moment(y))
    return (first > second) - (first < second)


def _is_in_days(value: Value) -> bool:
    return isinstance(value, Span) and value.unit is DAY


def _as_days(machine: Machine, value: Value) -> Value:
    if isinstance(value, Subtracted):
        return machine.negate(_as_days(machine, value.value))
    return value.amount if isinstance(value, Span) else value


def arithmetic(machine: Machine, operation: Operation, values: Sequence[Value]) -> Value:
    bare = [value.value if isinstance(value, Subtracted) else value for value in values]
    if operation is absolute and isinstance(span := values[0], Span):
        return span if machine.sign(span.amount) >= 0 else difference(*span.ends)
    is_timed = any(isinstance(value, Moment | Clock) for value in bare)
    if operation is Algebra.add and is_timed:
        return reduce(partial(_plus, machine), values)
    if any(map(is_number, bare)) and all(is_number(value) or _is_in_days(value) for value in bare):
        machine.notes.add(_DAYS_NOTE)
        return operation(machine, *(_as_days(machine, value) for value in values))
    if not is_timed or operation is Algebra.subtracted:
        return None
    if operation is order and type(values[0]) is type(values[1]):
        return _order(*values)
    for name, side in ("min", -1), ("max", 1):
        if operation is FUNCTIONS[name].operation:
            return reduce(lambda best, value: value if _order(value, best) == side else best, values)
    if any(isinstance(value, Moment) for value in values):
        problem = "A date can only be compared, subtracted from another, or moved by a duration."
        raise Mismatch(problem, NO_DATE_HINT)
    return machine.apply(
        operation, *(value.duration() if isinstance(value, Clock) else value for value in values)
    )


def _weekdays_before(day: date) -> int:
    weeks, rest = divmod(day.toordinal() - 1, 7)  # The first day of the calendar is a Monday.
    return 5 * weeks + min(rest, 5)


def _holidays(days: Value) -> set[date]:
    dates = (moment(day).at.date() for day in ([days] if isinstance(days, Moment) else listed(days)))
    return {day for day in dates if day.weekday() < 5}


def workdays(machine: Machine, start: Value, end: Value, holidays: Value = range(0)) -> int:
    first, last = moment(start).at.date(), moment(end).at.date()
    sign, (first, last) = (1 if first <= last else -1), sorted((first, last))
    count = _weekdays_before(last) - _weekdays_before(first) + (last.weekday() < 5)
    return sign * (count - sum(first <= day <= last for day in _holidays(holidays)))


def workday(machine: Machine, start: Value, count: Value, holidays: Value = range(0)) -> Moment:
    machine.notes.add(WORKDAYS_NOTE)
    left = integer(machine, machine.number(count), "The count of working days")
    at, free, step = moment(start).at, _holidays(holidays), 1 if left > 0 else -1
    with in_calendar():
        while left:
            machine.budget.check()
            at += timedelta(step)
            left -= step * (at.weekday() < 5 and at.date() not in free)
    return Moment(existing_time(at), start.has_time)
