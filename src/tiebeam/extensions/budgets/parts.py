"""One part of a result, with the `_more` that says what is missing and how to get it."""

from tiebeam.extension import NARROW_THE_CALL, Json, present
from tiebeam.extensions.budgets.cutting import Cutter, Extent, Path, Place, member, units_of
from tiebeam.extensions.budgets.hosts import Budget
from tiebeam.extensions.budgets.whole import Whole

_NOTE_ROOM = 370
"""Room reserved for `_more`, not counting the query that its `next` repeats."""
_LONGEST_NAME = 40
_MOST_REPEATED_BLOCKS = 3


class Part:
    """The part of a whole that begins at a place. `query` holds the arguments that narrowed the whole."""

    def __init__(self, whole: Whole, budget: Budget, place: Place = (), query: Json | None = None) -> None:
        self._whole, self._query = whole, query or {}
        size = budget.size if whole.is_structured or whole.data is None else budget.quoted_size
        room = budget.limit - _NOTE_ROOM - size(whole.marks) - size(self._query)
        self._document = document = {"data": whole.data, "blocks": whole.blocks}
        cutter = Cutter(size)
        self._runs = cutter.runs(document, room)
        if len(whole.blocks) > _MOST_REPEATED_BLOCKS and size(whole.blocks) > room // 8:
            # So many blocks are paged through like a list, instead of being repeated in every part.
            self._runs = [*cutter.runs({"data": whole.data}, room // 2), ("blocks",)]
        self._piece = cutter.cut(document, place, room, self._runs)

    @property
    def is_last(self) -> bool:
        return not self._piece.next

    def count_units(self) -> int:
        return sum(len(units_of(member(self._document, run))) for run in self._runs)

    def as_last(self) -> Json:
        return self._to_wire(self._whole.more)

    def leading_to(self, reader: str, id: str) -> Json:
        start, *within = self._piece.next
        following = present(id=id, **self._query, start=start, within=within or None)
        advice = f"Call {reader} with `next` for more" + ("." if self._query else ", or to filter or count.")
        return self._to_wire(self._more(following, advice))

    def without_rest(self, is_read: bool) -> Json:
        advice = NARROW_THE_CALL if is_read else "The call took effect, so do not repeat it."
        return self._to_wire(self._more(None, f"The rest could not be kept. {advice}"))

    def _more(self, following: Json | None, advice: str) -> Json:
        extent = self._piece.extent
        assert extent
        note = f"{_describe(extent)} {advice}"
        return present(shown=extent.shown, total=extent.total, next=following, note=note)

    def _to_wire(self, more: Json | None) -> Json:
        data, blocks = self._piece.value.get("data"), self._piece.value.get("blocks", {})
        if (
            data
            and not self.is_last
            and data.get("truncated") is False
            and "rows" in (self._whole.data or ())
        ):
            data = {**data, "truncated": True}  # In a SQL result, it says whether more rows exist.
        return self._whole.to_wire(data, blocks, more)


def _describe(extent: Extent) -> str:
    last = extent.first + extent.shown
    span = f"{extent.first + 1} to {last} of" if extent.shown else "none of the"
    text = f"Shortened: {_name(extent.path)} has {span} {extent.total} {extent.noun}"
    if extent.is_within_unit:
        text += ", cut short"
    if extent.later:
        others = f" and {len(extent.later) - 1} more" if len(extent.later) > 1 else ""
        text += f"; {_name(extent.later[0])}{others} left empty"
    return f"{text}."


def _name(path: Path) -> str:
    if path[:1] != ("data",) or len(path) == 1:
        return "the text" if path[-1:] == ("text",) else "the result"
    name = ".".join(path[1:])
    return f"`{name}`" if name.isascii() and name.isprintable() and len(name) <= _LONGEST_NAME else "a member"
