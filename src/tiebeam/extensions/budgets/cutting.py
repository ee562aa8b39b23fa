"""Cutting a JSON value into pieces of a given size, each with the shape of the whole.

A value is a frame, which every piece repeats, around a few long runs. A run is a list of items, a text of
lines, or an object with very many members. Pieces share out the runs, in order and between their units. A unit
that fits in no piece is itself cut in the same way, down to the characters of one line.
"""

import bisect
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

Path = tuple[str, ...]
Place = tuple[int, ...]
"""Where a piece begins: at a unit, counted through all the runs, then at a place within that unit."""
Size = Callable[[Any], int]

_MOST_RUNS = 16
"""An object with more long members than this is one run itself."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Extent(Struct):
    """How much of one run a piece holds."""

    path: Path
    noun: str
    first: int
    shown: int
    total: int
    is_within_unit: bool = False
    """Its last unit goes on in the next piece."""
    later: Sequence[Path] = ()
    """The runs that have yet to begin."""


class Piece(Struct):
    value: Any
    next: Place = ()
    """Empty for the last piece."""
    extent: Extent | None = None
    """How much this piece holds of the run in which the next piece begins."""


def member(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def with_member(value: Any, path: Path, new: Any) -> Any:
    """A copy, which shares all that is not on the path."""
    return {**value, path[0]: with_member(value[path[0]], path[1:], new)} if path else new


def units_of(run: Any) -> list[Any]:
    """A list's items, a text's lines, or an object's members, each as an object of its own."""
    if isinstance(run, str):
        return _LINE.findall(run)
    return [{key: value} for key, value in run.items()] if isinstance(run, dict) else run


def joined(units: list[Any], like: Any) -> Any:
    if isinstance(like, str):
        return "".join(units)
    return {key: value for unit in units for key, value in unit.items()} if isinstance(like, dict) else units


class Cutter:
    def __init__(self, size: Size) -> None:
        self._size = size

    def runs(self, value: Any, room: int) -> list[Path]:
        """The runs to cut. The frame may take a quarter of the room, or three if that keeps all objects whole."""
        if self._size(value) <= room:
            return []
        tight = self._runs_outside(value, room // 4, ())
        if any(isinstance(member(value, path), dict) for path in tight):
            loose = self._runs_outside(value, room * 3 // 4, ())
            if not any(isinstance(member(value, path), dict) for path in loose):
                return loose
        return tight

    def _runs_outside(self, value: Any, frame: int, path: Path) -> list[Path]:
        """The runs without which the value is no larger than `frame`."""
        if (rest := self._size(value)) <= frame or not isinstance(value, str | list | dict):
            return []
        if not isinstance(value, dict):
            return [path]
        sizes = {key: self._size(each) for key, each in value.items() if isinstance(each, str | list | dict)}
        long: set[str] = set()
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_RUNS]:
            long.add(key)
            rest -= sizes[key]
            if (share := (frame - rest) // len(long)) >= 2:
                return [
                    run
                    for key in value
                    if key in long
                    for run in self._runs_outside(value[key], share, (*path, key))
                ]
        return [path]

    def cut(self, value: Any, place: Place, room: int, runs: Sequence[Path] | None = None) -> Piece:
        """The piece that begins at a place. A place means the same only for the same value and room."""
        start, within = (place[0], place[1:]) if place else (0, ())
        runs = self.runs(value, room) if runs is None else runs
        piece = value
        for path in runs:
            piece = with_member(piece, path, joined([], member(value, path)))
        free = left = room - self._size(piece)
        passed = 0
        for position, path in enumerate(runs):
            run, later = member(value, path), runs[position + 1 :]
            units, first = units_of(run), max(start - passed, 0)
            end, inner = first, Piece(None)
            while end < len(units) and not within and (cost := self._cost(units[end], run)) <= left:
                end, left = end + 1, left - cost
            taken = units[first:end]
            # This unit is too large even for an empty piece, so it is cut too.
            if end < len(units) and left == free:
                inner = self._cut_unit(units[end], run, within, free)
                taken, end, left, within = [inner.value], end + (not inner.next), 0, ()
            piece = with_member(piece, path, joined(taken, run))
            if end < len(units):
                noun = "lines" if isinstance(run, str) else "members" if isinstance(run, dict) else "items"
                extent = Extent(path, noun, first, len(taken), len(units), bool(inner.next), later)
                if len(units) == 1 and inner.extent:  # "1 of 1" would say nothing.
                    extent = inner.extent
                    extent.path, extent.later = (*path, *extent.path), later
                return Piece(piece, (passed + end, *inner.next), extent)
            passed += len(units)
        return Piece(piece)

    def _cost(self, unit: Any, run: Any) -> int:
        """What a unit adds to its run: with a comma, but without quotes or braces of its own."""
        return self._size(unit) + (1 if isinstance(run, list) else -1 if isinstance(run, dict) else -2)

    def _cut_unit(self, unit: Any, run: Any, place: Place, room: int) -> Piece:
        if isinstance(run, str):
            return self._cut_line(unit, place[0] if place else 0, room)
        if isinstance(run, list):
            return self.cut(unit, place, room)
        [(key, value)] = unit.items()
        piece = self.cut(value, place, room - self._size(key) - 1)
        piece.value = {key: piece.value}
        return piece

    def _cut_line(self, line: str, first: int, room: int) -> Piece:
        rest = line[first : first + max(room, 1)]
        count = bisect.bisect(range(1, len(rest) + 1), room + 2, key=lambda end: self._size(rest[:end])) or 1
        if first + count >= len(line):
            return Piece(rest)
        return Piece(rest[:count], (first + count,), Extent((), "characters", first, count, len(line)))
