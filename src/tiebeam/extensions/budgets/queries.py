"""Narrowing a kept result, so that the model need not page through it: filter, sort, pick and count."""

import contextlib
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tiebeam.extension import Json, ToolError, decode_exactly, did_you_mean, encode_exactly, quoted
from tiebeam.extensions.budgets.cutting import Path, joined, member, units_of, with_member
from tiebeam.extensions.budgets.whole import Whole

_ABSENT: Any = object()
_CAVEATS = ("truncated", "note")
"""The members that mark a SQL result as incomplete. A count of its rows must repeat them."""
_LARGEST_BYSTANDER = 1000
"""Bytes. A longer list or text beside the one that is queried is left out of the answer."""


class Query(Struct, omit_defaults=True):
    path: str | None = None
    where: Json | None = None
    search: str | None = None
    sort: str | None = None
    limit: int | None = None
    fields: list[str] | None = None
    count: bool = False
    group_by: str | None = None

    def apply(self, whole: Whole) -> Whole:
        document = {"data": whole.data, "blocks": whole.blocks}
        runs = _sizes(document)
        path = self._choose(whole, runs)
        run = member(document, path)
        units = units_of(run)
        items = self._select(units, run)
        if self.count or self.group_by:
            caveats = {name: each for name, each in (whole.data or {}).items() if name in _CAVEATS}
            data = self._counts(items, units, run) | (caveats if caveats.get("truncated") else {})
            return replace(whole, data=data, blocks={}, echo="object")
        items = items[: self.limit]
        if self.fields:
            readers = {name: _reader(name, units, run, "fields") for name in self.fields}
            items = [_pick(item, readers, run) for item in items]
        for other, size in runs.items():
            is_apart = other[: len(path)] != path and path[: len(other)] != other
            if size > _LARGEST_BYSTANDER and is_apart and not isinstance(member(document, other), dict):
                document = _without(document, other[:2] if other[0] == "blocks" else other)
        document = with_member(document, path, joined(items, run))
        return replace(whole, data=document["data"], blocks=document["blocks"])

    def run_of(self, whole: Whole, narrowed: Whole) -> Any:
        """What `apply` has left of the list or text that it chose."""
        if self.group_by:
            return member(narrowed.data, ("groups",))
        document = {"data": whole.data, "blocks": whole.blocks}
        path = self._choose(whole, _sizes(document))
        return member({"data": narrowed.data, "blocks": narrowed.blocks}, path)

    def _choose(self, whole: Whole, runs: dict[Path, int]) -> Path:
        """By default, the longest list or text, or the object that holds the bulk in many small members."""
        if self.path is not None:
            named = {".".join(path[1:]): path for path in runs if path[0] == "data"}
            if self.path not in named:
                raise _invalid(
                    "path", f"The result has no {quoted(self.path)}.{did_you_mean(self.path, named)}"
                )
            return named[self.path]
        path: Path = max((run for run in runs if len(run) == 1), key=runs.__getitem__)
        while inner := [run for run in runs if run[:-1] == path]:
            if runs[longest := max(inner, key=runs.__getitem__)] < runs[path] / 16:
                break
            path = longest
        return path

    def _select(self, units: list[Any], run: Any) -> list[Any]:
        items = units
        for name, wanted in (self.where or {}).items():
            read = _reader(name, units, run, "where")
            for test in _tests(wanted):
                items = [item for item in items if test(None if (found := read(item)) is _ABSENT else found)]
        if self.search:
            items = [item for item in items if _contains(item, self.search)]
        if self.sort:
            read = _reader(self.sort.removeprefix("-"), units, run, "sort")
            blank = [item for item in items if read(item) in (None, _ABSENT)]
            known = (item for item in items if read(item) not in (None, _ABSENT))
            items = sorted(known, key=lambda item: _rank(read(item)), reverse=self.sort[0] == "-") + blank
        return items

    def _counts(self, items: list[Any], units: list[Any], run: Any) -> Json:
        counts: Json = {"count": len(items), "of": len(units)}
        if self.group_by:
            values = map(_reader(self.group_by, units, run, "group_by"), items)
            groups = Counter(encode_exactly(None if each is _ABSENT else each) for each in values)
            counts["groups"] = [
                {"value": decode_exactly(value), "count": count}
                for value, count in groups.most_common(self.limit)
            ]
        return counts


def _sizes(document: Json) -> dict[Path, int]:
    return {path: len(encode_exactly(member(document, path))) for path in _runs(document, ())}


def _runs(value: Any, path: Path) -> Iterator[Path]:
    """The path of every list, text and object, except inside lists and inside objects of very many members."""
    if path and isinstance(value, str | list | dict):
        yield path
    if isinstance(value, dict) and len(value) <= 256:
        for key, each in value.items():
            yield from _runs(each, (*path, key))


def _without(value: Json, path: Path) -> Json:
    parent = member(value, path[:-1])
    return with_member(value, path[:-1], {key: each for key, each in parent.items() if key != path[-1]})  # type: ignore[no-any-return]


def _invalid(argument: str, problem: str) -> ToolError:
    details = [{"field": argument, "problem": problem}]
    return ToolError(f"{argument}: {problem}", code="INVALID_ARGUMENTS", details=details)


# Fields


def _field(item: Any, name: str) -> Any:
    """A name may hold dots, or lead through them into nested objects and lists."""
    if isinstance(item, dict) and name in item:
        return item[name]
    if isinstance(item, list):
        if name.isascii() and name.isdigit():
            return item[int(name)] if len(name) < 10 and int(name) < len(item) else _ABSENT
        if not name.partition(".")[0].isdigit():
            return [found for each in item if (found := _field(each, name)) is not _ABSENT] or _ABSENT
    head, dot, rest = name.partition(".")
    return _field(_field(item, head), rest) if dot and isinstance(item, dict | list) else _ABSENT


def _reader(name: str, units: list[Any], run: Any, argument: str) -> Callable[[Any], Any]:
    """A field that no item has is refused, since it would silently match nothing."""

    def record(unit: Any) -> Any:
        return next(iter(unit.values())) if isinstance(run, dict) else unit

    def read(unit: Any) -> Any:
        found = _field(value := record(unit), name)
        return value if found is _ABSENT and name == "value" and not isinstance(value, dict) else found

    if units and all(read(unit) is _ABSENT for unit in units):
        known = dict.fromkeys(
            key for each in map(record, units[:100]) if isinstance(each, dict) for key in each
        )
        listed = f" They have {quoted(', '.join(known))}." if known else ' Use "value" for the item itself.'
        raise _invalid(
            argument, f"No item has the field {quoted(name)}.{did_you_mean(name, known) or listed}"
        )
    return read


def _pick(unit: Any, readers: dict[str, Callable[[Any], Any]], run: Any) -> Any:
    picked = {name: found for name, read in readers.items() if (found := read(unit)) is not _ABSENT}
    return unit if isinstance(run, str) else {next(iter(unit)): picked} if isinstance(run, dict) else picked


# Comparing


def _number(value: Any) -> Decimal | None:
    """Text counts too, since SQL results spell decimals and very large integers that way."""
    if isinstance(value, int | float | Decimal | str) and not isinstance(value, bool):
        with contextlib.suppress(ArithmeticError, ValueError):
            return number if (number := Decimal(str(value))).is_finite() else None
    return None


def _rank(value: Any) -> tuple[int, Any]:
    if (number := _number(value)) is not None:
        return 0, number
    return (1, value) if isinstance(value, str) else (2, encode_exactly(value))


def _equals(found: Any, wanted: Any) -> bool:
    if isinstance(found, list) and not isinstance(wanted, list):
        return any(_equals(each, wanted) for each in found)
    if isinstance(found, str) and isinstance(wanted, str):  # "007" is not "7".
        return found == wanted
    return _rank(found) == _rank(wanted)


def _ordered(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def holds(found: Any, wanted: Any) -> bool:
        if isinstance(found, str) and isinstance(wanted, str) and None in (_number(found), _number(wanted)):
            return compare(found, wanted)  # A date comes after "2026", though that looks like a number.
        left, right = _number(found), _number(wanted)
        return left is not None and right is not None and compare(left, right)

    return holds


def _contains(found: Any, wanted: Any) -> bool:
    if isinstance(found, dict | list):
        return any(_contains(each, wanted) for each in (found.values() if isinstance(found, dict) else found))
    return found is not None and str(wanted).casefold() in str(found).casefold()


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": _equals,
    "ne": lambda found, wanted: not _equals(found, wanted),
    "in": lambda found, wanted: any(_equals(found, each) for each in wanted),
    "contains": _contains,
    "gt": _ordered(operator.gt),
    "gte": _ordered(operator.ge),
    "lt": _ordered(operator.lt),
    "lte": _ordered(operator.le),
}


def _tests(condition: Any) -> Iterator[Callable[[Any], bool]]:
    if not isinstance(condition, dict):
        condition = {"in" if isinstance(condition, list) else "eq": condition}
    for name, wanted in condition.items():
        if (holds := _OPERATORS.get(name.removeprefix("$"))) is None:
            raise _invalid("where", f"There is no test {quoted(name)}. Use one of {', '.join(_OPERATORS)}.")
        if holds is _OPERATORS["in"] and not isinstance(wanted, list):
            raise _invalid("where", '"in" takes a list.')
        yield lambda found, holds=holds, wanted=wanted: holds(found, wanted)  # type: ignore[misc]
