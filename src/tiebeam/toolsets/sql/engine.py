"""What each kind of database must provide."""

import re
from collections.abc import Awaitable, Callable, Container, Sequence
from typing import Any, ClassVar

from tiebeam import DefinitionError, ToolError
from tiebeam.extension import Json
from tiebeam.toolkit import encode_exactly

from .connection import Connection
from .rows import MAX_SIZE
from .statement import QUERIES, Declared, Mode, Statement

Fetch = Callable[[str, str], Awaitable[list[Json]]]
"""Runs a statement of the catalog, with a value for :table."""
_COMMENT = r"--[^\n]*|/\*.*?\*/"
_READING = (*QUERIES, "SHOW", "EXPLAIN", "DESCRIBE", "DESC")


class Catalog:
    """How to ask an engine about its tables."""

    tables: ClassVar[str]
    """Selects the `name`, `type` and `comment` of every table and view."""
    words: ClassVar[str]
    """Selects the `name` of a table, a `column` of it and its `comment`, for all tables."""
    columns: ClassVar[str]
    """Selects what there is to know of each column of :table."""
    referrers: ClassVar[str]
    """Selects the `name` and `columns` of each table that has a foreign key to :table."""
    lists_columns_of_views: ClassVar[bool] = False
    """Whether the definition of a view has its columns and their types."""

    async def all_words(self, fetch: Fetch) -> list[Json]:
        return await fetch(self.words, "")

    async def definition(self, fetch: Fetch, table: str) -> str | None:
        """The table as SQL, with its comments. None if the account may not see that."""
        raise NotImplementedError


class Engine:
    title: ClassVar[str]
    catalog: ClassVar[Catalog]
    quoted: ClassVar[str]
    """Matches strings and quoted names, inside which a colon is no parameter."""
    discovery: ClassVar[str]
    """Tells a model how to find the tables, where no tool does."""
    membership: ClassVar[str]
    """Tests whether `id` is in the array :name."""
    always_rolls_back: ClassVar[bool] = True
    has_one_writer: ClassVar[bool] = False

    async def connect(self, mode: Mode, time_limit: float) -> Connection:
        """Raises Failure, or ToolError for an account that is too powerful for the free query."""
        raise NotImplementedError

    async def check_at_start(self, mode: Mode, time_limit: float, declared: Declared) -> None:
        """Fail at start-up if the database cannot be used, or would misread a declared statement."""
        (await self.connect(mode, time_limit)).close()

    def run_at_once(self, statement: Statement, values: Sequence[Any]) -> Awaitable[bytes | None]:
        """For an engine that marks a statement `is_quick`: its result, if that needs no connection of the pool."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of what `run_at_once` holds."""

    def declare(
        self, text: str, mode: Mode, max_rows: int, identities: Container[str] = (), max_size: int = MAX_SIZE
    ) -> Statement:
        """A statement with :names. `identities` are those that must be compared letter for letter."""
        names: list[str] = []

        def replace(match: re.Match[str]) -> str:
            return self.placeholder(match, names, match["name"] in identities) if match["name"] else match[0]

        tokens = rf"{self.quoted}|{_COMMENT}|::+|(?<![\w\]]):(?P<name>[A-Za-z_]\w*)"
        text = re.sub(tokens, replace, self.escape(text), flags=re.DOTALL)
        return Statement(text, mode, max_rows, names, max_size)

    def placeholder(self, use: re.Match[str], names: list[str], is_identity: bool) -> str:
        """What stands for one use of a parameter. Adds to `names` the value that it needs."""
        raise NotImplementedError

    def escape(self, text: str) -> str:
        return text

    def check_array(self, text: str, name: str) -> None:
        """An array is bound as one value, so IN would silently compare with the whole of it."""
        code = re.sub(rf"{self.quoted}|{_COMMENT}", " ", text, flags=re.DOTALL)
        if re.search(rf"(?i:\bIN\s*(?:\((?!\s*SELECT\b)(?:[^()]*,)?\s*)?):{name}\b(?!\s*[\[:-])", code):
            right = self.membership.replace(":name", f":{name}")
            raise DefinitionError(f"IN (:{name}) does not look inside an array. Write it as in: {right}")

    def screen(self, statement: Statement) -> None:
        """A read-only transaction stops writes, but not a script or setting that first ends that transaction."""
        if statement.verb not in _READING:
            raise ToolError(
                f"Only one statement that reads can run here. It must start with {', '.join(_READING)}.",
                code="READ_ONLY",
            )


def with_json_text(values: Sequence[Any]) -> list[Any]:
    return [encode_exactly(each).decode() if type(each) in (dict, list) else each for each in values]


def refuse_privileged(privileges: Sequence[str]) -> None:
    """Refuse an account with privileges that a read-only transaction does not restrain."""
    if privileges:
        raise ToolError(
            f"query = true needs an ordinary account, and this one is privileged ({', '.join(privileges)}): a "
            "read-only transaction does not stop what it can do. Make an account that may only SELECT.",
            code="READ_ONLY",
        )
