"""Ranking tables by the words in their names, comments and columns."""

import functools
import math
import re
from collections.abc import Iterable, Sequence

from tiebeam.extension import Json
from tiebeam.toolkit import nearest

MAX_WORDS = 20
_FILLERS = {"a", "all", "an", "and", "by", "for", "in", "of", "on", "or", "the", "to", "with"}
_ENDING = re.compile(r"(?:(?<=...)(?:ies|y|(?<!s)s)|(?<=....)es?|(?<=x)es)$")


def _stems(text: str) -> list[str]:
    """The words of prose, snake_case or CamelCase, each cut to what its singular and plural share."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", text).casefold())
    return [_ENDING.sub("", word) for word in words]


def _has(text: str, stem: str) -> bool:
    """A short ASCII stem must start a word, so "vat" is not in "private". Other scripts may have no spaces."""
    if stem not in text.casefold():
        return False
    return len(stem) > 3 or not stem.isascii() or any(each.startswith(stem) for each in _stems(text))


class _Table:
    def __init__(self, table: Json) -> None:
        self.name: str = table["name"]
        self.is_view = table["type"] == "view"
        self.comment = str(table["comment"] or "")
        self.columns: list[tuple[str | None, str]] = []

    @functools.cached_property
    def _all_columns(self) -> str:
        return " ".join(text for _, text in self.columns)

    def weight(self, stem: str) -> float:
        if _has(self.name, stem):
            own = _stems(self.name.rpartition(".")[2])
            return 4 + 4 / len(own) if stem in own else 2.5
        return 2 if _has(self.comment, stem) else 1 if _has(self._all_columns, stem) else 0


def rank(words: str, tables: Iterable[Json], columns: Iterable[Json]) -> list[tuple[str, list[str]]]:
    """The name of each table that has any of the words, best first, with its columns that have one."""
    known = {each["name"]: _Table(each) for each in tables}
    for each in columns:
        if table := known.get(each["name"]):
            table.columns.append((each["column"], f"{each['column'] or ''} {each['comment'] or ''}"))
    asked = list(dict.fromkeys(_stems(words)))
    stems = ([stem for stem in asked if stem not in _FILLERS] or asked)[:MAX_WORDS]
    scores: dict[_Table, float] = {}
    for position, stem in enumerate(stems):
        found = _weights(stem, known.values())
        if not found and (near := nearest(stem, {word for name in known for word in _stems(name)})):
            stems[position] = near[0]
            found = _weights(near[0], known.values())
        for table, weight in found.items():  # A word counts for more, the fewer tables have it.
            scores[table] = scores.get(table, 0) + weight * math.log(1 + len(known) / len(found))
    best = sorted(scores, key=lambda table: (-scores[table], table.is_view, len(table.name), table.name))
    return [(table.name, _matching(table, stems)) for table in best]


def _weights(stem: str, tables: Iterable[_Table]) -> dict[_Table, float]:
    return {table: weight for table in tables if (weight := table.weight(stem))}


def _matching(table: _Table, stems: Sequence[str]) -> list[str]:
    return [name for name, text in table.columns if name and any(_has(text, stem) for stem in stems)]
