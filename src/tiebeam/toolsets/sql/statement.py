"""A statement that is ready to run, and the little that is read of its text."""

import functools
import re
from collections.abc import Sequence
from typing import Literal

from .rows import MAX_SIZE

Mode = Literal["read", "write", "free"]
"""A declared read, a declared write, or a statement that the caller wrote."""
QUERIES = ("SELECT", "WITH", "VALUES", "TABLE")
# MySQL runs what is inside /*! */, and PostgreSQL nests comments, so neither is skipped as a comment.
_FIRST_WORD = re.compile(
    r"(?:[\s(]|(?:--|#)[^\r\n]*+\r?\n|/\*(?!M?!)(?:(?!/\*|\*/).)*+\*/)*+(\w+)", re.DOTALL
)
_NAME_BEFORE_BRACKET = re.compile(r"""(?<![^\s(),=<>+*/-])([^\s(),=<>+*/-]++)\s*+\(""")
_WITHOUT_EFFECTS = {
    "SELECT", "FROM", "JOIN", "ON", "USING", "WHERE", "AND", "OR", "NOT", "IN", "ANY", "ALL", "EXISTS", "AS", "BY",
    "OVER", "FILTER", "VALUES", "UNION", "WHEN", "THEN", "ELSE", "CAST", "COALESCE", "NULLIF", "COUNT", "SUM", "AVG",
    "MIN", "MAX", "LOWER", "UPPER", "ROUND", "LENGTH", "CONCAT",
}  # fmt: skip


def _first_word(text: str) -> str:
    return match[1].upper() if (match := _FIRST_WORD.match(text)) else ""


class Statement:
    def __init__(
        self, text: str, mode: Mode, max_rows: int, names: Sequence[str] = (), max_size: int = MAX_SIZE
    ) -> None:
        self.text = text
        """With the engine's own placeholders."""
        self.names = names
        """The parameter of each placeholder."""
        self.mode = mode
        self.max_rows = max_rows
        self.max_size = max_size
        self.verb = _first_word(text)
        self.is_quick = False
        """Its last run took so little time that the next may run on the event loop."""
        self.row_size = 0
        """The largest mean size of a row that any run has had, in bytes."""

    @functools.cached_property
    def is_plain(self) -> bool:
        """It names no function or variable that could change the session, so nothing needs undoing after it.

        When in doubt it is False: a bracket in a string, or any comment, is enough for that.
        """
        if self.mode == "write" or self.verb not in QUERIES or re.search(r"[@#]|--|/\*", self.text):
            return False
        return all(name.upper() in _WITHOUT_EFFECTS for name in _NAME_BEFORE_BRACKET.findall(self.text))


Declared = dict[str, Statement]
"""The declared statements, by the names of their tools."""
