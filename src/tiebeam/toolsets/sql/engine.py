"""What each kind of database must provide, and the little that is read of a statement's text."""

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, ClassVar, Literal

import msgspec

from tiebeam import DefinitionError, ToolError

Mode = Literal["read", "write", "free"]
"""A declared read, a declared write, or a statement that the caller wrote."""
Fault = Literal["READ_ONLY", "CONFLICT", "TIMEOUT", "SQL_ERROR", "busy", "lost"]
CONNECT_TIMEOUT = 10
_READING = ("SELECT", "WITH", "VALUES", "TABLE", "SHOW", "EXPLAIN", "DESCRIBE", "DESC")
# MySQL runs what is inside /*! */, and PostgreSQL nests comments, so neither is skipped as a comment.
_FIRST_WORD = re.compile(
    r"(?:[\s(]|(?:--|#)[^\r\n]*+\r?\n|/\*(?!M?!)(?:(?!/\*|\*/).)*+\*/)*+(\w+)", re.DOTALL
)


def first_word(statement: str) -> str:
    return match[1].upper() if (match := _FIRST_WORD.match(statement)) else ""


class Engine:
    title: ClassVar[str]
    errors: tuple[type[Exception], ...]
    quoted: ClassVar[str]
    """Matches strings and quoted names, inside which a colon is no parameter."""
    tables: ClassVar[str]
    """Selects the `name` and `type` of every table and view."""
    columns: ClassVar[str]
    """Selects what there is to know of each column of :table."""
    discovery: ClassVar[str]
    """Tells a model how to find the tables."""
    membership: ClassVar[str]
    """Tests whether `id` is in the array :name."""
    always_rolls_back: ClassVar[bool] = True
    numbers_placeholders: ClassVar[bool] = False

    def connect(self, mode: Mode, time_limit: float) -> Any:
        raise NotImplementedError

    def try_out(self, connection: Any) -> None:
        """Fail if the database is of no use, although it could be connected to."""

    def begin(self, connection: Any, mode: Mode, time_limit: float) -> None:
        raise NotImplementedError

    def run(self, cursor: Any, text: str, values: Sequence[Any] | None, mode: Mode) -> Generator[Any]:
        """The rows, fetched only as they are taken."""
        cursor.execute(text, *[values] if values is not None else ())
        yield from iter(cursor.fetchone, None) if cursor.description else ()

    def affected(self, cursor: Any, text: str) -> int:
        return max(int(cursor.rowcount), 0)

    def abandon(self, connection: Any, cursor: Any) -> None:
        """Drop the rows of a read that were not taken."""

    def interrupt(self, connection: Any) -> None:
        """Stop the running statement, from another thread."""
        raise NotImplementedError

    def close(self, connection: Any) -> None:
        connection.close()

    def powers(self, connection: Any) -> list[str]:
        """What the account can do beyond the reach of a read-only transaction."""
        return []

    def diagnose(self, error: Exception) -> tuple[Fault, str]:
        raise NotImplementedError

    def placeholder(self, position: int) -> str:
        raise NotImplementedError

    def escape(self, text: str) -> str:
        return text

    def bind(self, value: Any) -> Any:
        return msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value

    def prepare(self, statement: str) -> tuple[str, list[str], Callable[[Mapping[str, Any]], list[Any]]]:
        """The statement with the driver's placeholders for its :names, those names, and what binds them."""
        names: list[str] = []

        def replace(match: re.Match[str]) -> str:
            if not match["name"]:
                return match[0]
            if not self.numbers_placeholders or match["name"] not in names:
                names.append(match["name"])
            return self.placeholder(names.index(match["name"]) + 1)

        tokens = rf"{self.quoted}|--[^\n]*|/\*.*?\*/|::+|(?<![\w\]]):(?P<name>[A-Za-z_]\w*)"
        text = re.sub(tokens, replace, self.escape(statement), flags=re.DOTALL)
        return text, names, lambda values: [self.bind(values.get(name)) for name in names]

    def check_array(self, statement: str, name: str) -> None:
        """An array is bound as one value, so IN would silently compare with the whole of it."""
        code = re.sub(rf"{self.quoted}|--[^\n]*|/\*.*?\*/", " ", statement, flags=re.DOTALL)
        if re.search(rf"(?i:\bIN\s*(?:\((?!\s*SELECT\b)(?:[^()]*,)?\s*)?):{name}\b(?!\s*[\[:-])", code):
            right = self.membership.replace(":name", f":{name}")
            raise DefinitionError(f"IN (:{name}) does not look inside an array. Write it as in: {right}")

    def screen(self, statement: str) -> None:
        """A read-only transaction stops writes, but not a script or setting that first ends that transaction."""
        if first_word(statement) not in _READING:
            raise ToolError(
                f"Only one statement that reads can run here. It must start with {', '.join(_READING)}.",
                code="READ_ONLY",
            )
