"""The tables, as tools, as resources and as suggestions. Nothing is cached, so a migration shows at once."""

import contextlib
import functools
import re
from collections.abc import Collection, Container
from typing import Annotated

import msgspec
from pydantic import Field

from tiebeam import Context, Server, ToolError
from tiebeam.extension import Json
from tiebeam.toolkit import did_you_mean, nearest, present, quoted

from .connection import in_thread
from .database import Database
from .engine import Engine
from .search import rank

MAX_ROWS, MAX_SIZE = 1_000_000, 128 * 1024 * 1024
"""Of one answer from the catalog, which has a row for each column of each table."""
MAX_DESCRIBED = 20
FOUND, LISTED = 20, 200
"""Tables in an answer with words, and without."""
_COMMENT_SHOWN, _COLUMNS_SHOWN, _REFERRERS_SHOWN = 160, 8, 100
_UNKNOWN_TABLE = re.compile(
    r"""no such table: (.+)|relation "(.+?)" does not exist|Table '(.+)' doesn't exist"""
)
_UNKNOWN_COLUMN = re.compile(
    r"""no such column: (\S+)|column (.+?) does not exist|Unknown column '(.+)' in"""
)


def _bare(name: str) -> str:
    """Without its schema, quotes and case."""
    return name.rpartition(".")[2].strip("\"`[]' ").casefold()


def _near(name: str, known: Collection[str]) -> list[str]:
    """The nearest of names that may have a schema or a table in front."""
    bare = {each: _bare(each) for each in known}
    return [
        each for near in nearest(_bare(name), set(bare.values())) for each in known if bare[each] == near
    ][:5]


def _suggestion(near: list[str]) -> str:
    return f"Did you mean {' or '.join(map(repr, near))}?" if near else ""


def _resolve(name: str, known: Collection[str]) -> str | None:
    """The table's own name, if `name` can be read in only one way."""
    if name in known:
        return name
    unquoted = re.sub(r'["`\[\]]', "", name).casefold()
    for wanted in (unquoted, re.sub(r"^(?:public|main)\.", "", unquoted)):
        if same := [each for each in known if each.replace('"', "").casefold() == wanted]:
            break
    else:
        same = [each for each in known if _bare(each) == unquoted]
    return same[0] if len(same) == 1 else None


class Schema:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._catalog = engine, engine.catalog
        self._statement = functools.lru_cache(64)(
            lambda text: engine.declare(text, "read", MAX_ROWS, max_size=MAX_SIZE)
        )

    async def _fetch(self, ctx: Context, text: str, table: str = "") -> list[Json]:
        database: Database = ctx.lifespan_context
        statement = self._statement(text)
        found = msgspec.json.decode(
            await database.run(statement, [table] * len(statement.names), ctx.caller.id)
        )
        if found["truncated"]:
            message = "The schema is too large to list. Use an account that sees fewer tables."
            raise ToolError(message, code="SQL_ERROR")
        rows: list[Json] = found["rows"]
        return rows

    async def _tables(self, ctx: Context) -> dict[str, Json]:
        return {table["name"]: table for table in await self._fetch(ctx, self._catalog.tables)}

    async def _columns(self, ctx: Context, table: str) -> list[Json]:
        flags = ("nullable", "primary_key")
        return [
            {
                key: bool(value) if key in flags else value
                for key, value in column.items()
                if value is not None
            }
            for column in await self._fetch(ctx, self._catalog.columns, table)
        ]

    def add_to(self, server: Server, taken: Container[str]) -> None:
        """A declared tool keeps its name, if it has one of these."""
        what = f"{self._engine.title} database {server.name}"
        for function, description in (
            (
                self.find_tables,
                f"Find tables and views of the {what}, by words in their names, columns or comments.",
            ),
            (
                self.describe_tables,
                f"Get the columns, types, keys, relations and comments of tables of the {what}.",
            ),
        ):
            if function.__name__ not in taken:
                server.add_tool(function, description=description, read_only=True, open_world=False)
        uri, name, json = f"sql://{server.name}/tables", server.name, "application/json"
        server.add_resource(
            uri, self.list_tables, name=f"{name}_tables", title="Database Tables", mime_type=json
        )
        server.add_resource(
            f"{uri}/{{table}}", self.read_table, name=f"{name}_table", title="Database Table", mime_type=json
        )
        server.completion(f"{uri}/{{table}}", "table")(self.complete)

    async def find_tables(
        self,
        ctx: Context,
        words: Annotated[str, Field(description="A few keywords. Without any, all tables are listed.")] = "",
        offset: Annotated[int, Field(ge=0, description="How many to skip.")] = 0,
    ) -> Json:
        tables = await self._tables(ctx)
        if not re.search(r"[^\W_]", words):
            total, shown = len(tables), list(tables)[offset : offset + LISTED]
            result: Json = {"tables": shown, "total": total}
        else:
            columns = await self._catalog.all_words(functools.partial(self._fetch, ctx))
            found = await in_thread(rank, words[:1000], tables.values(), columns)
            total, shown = len(found), [name for name, _ in found[offset : offset + FOUND]]
            matching = dict(found)
            result = {"tables": [_summary(tables[name], matching[name]) for name in shown], "total": total}
        if offset + len(shown) < total:
            result["note"] = f"More exist. Give more exact words, or offset {offset + len(shown)}."
        elif tables and not total:
            result["note"] = f"None of the {len(tables)} tables has these words. Try others, or none."
        return result

    async def describe_tables(
        self,
        ctx: Context,
        tables: Annotated[
            list[str], Field(min_length=1, max_length=MAX_DESCRIBED, description="Their names.")
        ],
    ) -> Json:
        known, described, missing = await self._tables(ctx), {}, []
        for asked in tables:
            if (name := _resolve(asked, known)) is None:
                missing.append(
                    f"There is no table {quoted(asked)}. {_suggestion(_near(asked, known))}".strip()
                )
            elif name not in described:
                described[name] = await self._describe(ctx, name, known[name]["type"] == "view")
        if not described:
            raise ToolError(" ".join(missing), code="NOT_FOUND", hint="Search with the find_tables tool.")
        return present(tables=list(described.values()), note=" ".join(missing) or None)

    async def _describe(self, ctx: Context, name: str, is_view: bool) -> Json:
        found: Json = {"name": name}
        try:
            if definition := await self._catalog.definition(functools.partial(self._fetch, ctx), name):
                found["definition"] = definition
            if not definition or (is_view and not self._catalog.lists_columns_of_views):
                found["columns"] = [_column_line(column) for column in await self._columns(ctx, name)]
            referrers = [] if is_view else await self._fetch(ctx, self._catalog.referrers, name)
        except ToolError as error:  # A broken view, say, which must not take the other tables with it.
            if error.code != "SQL_ERROR":
                raise
            return found | {"error": error.message}
        if referrers:
            found["referenced_by"] = [
                f"{each['name']}({each['columns']})" for each in referrers[:_REFERRERS_SHOWN]
            ]
        if len(referrers) > _REFERRERS_SHOWN:
            found["referenced_by"].append(f"and {len(referrers) - _REFERRERS_SHOWN} more")
        return found

    async def suggest(self, ctx: Context, sql: str, complaint: str) -> str:
        """The names that a statement may have meant, if the engine complains of an unknown one."""
        with contextlib.suppress(ToolError):
            if match := _UNKNOWN_TABLE.match(complaint):
                return _suggestion(_near(match[match.lastindex or 0], await self._tables(ctx)))
            if match := _UNKNOWN_COLUMN.match(complaint):
                return await self._suggest_column(ctx, sql, match[match.lastindex or 0])
        return ""

    async def _suggest_column(self, ctx: Context, sql: str, name: str) -> str:
        folded = sql.casefold()
        words = set(re.findall(r"\w+", folded))
        named = [
            table
            for table in await self._tables(ctx)
            if (bare := _bare(table)) in words or (not bare.isidentifier() and bare in folded)
        ]
        columns = {
            table: [column["name"] for column in await self._columns(ctx, table)]
            for table in named[:MAX_DESCRIBED]
        }
        if near := _near(name, [f"{table}.{each}" for table, names in columns.items() for each in names]):
            return _suggestion(near)
        listed = " ".join(f"{table} has {', '.join(names)}." for table, names in columns.items())
        return listed if len(listed) <= 1000 else ""

    async def list_tables(self, ctx: Context) -> Json:
        """The database's tables and views."""
        return {
            "tables": [present(**table) for table in (await self._tables(ctx)).values()],
            "truncated": False,
        }

    async def read_table(self, table: str, ctx: Context) -> Json:
        """The columns of a table or view."""
        if table not in (known := await self._tables(ctx)):
            message = f"There is no table {quoted(table)}.{did_you_mean(table, known)}"
            raise ToolError(message, code="RESOURCE_NOT_FOUND")
        return present(name=table, comment=known[table]["comment"], columns=await self._columns(ctx, table))

    async def complete(self, ctx: Context, value: str = "") -> list[str]:
        known = [name for name in await self._tables(ctx) if value.lower() in name.lower()]
        return sorted(known, key=lambda name: not name.lower().startswith(value.lower()))


def _summary(table: Json, columns: list[str]) -> Json:
    comment = table["comment"]
    return present(
        name=table["name"],
        type="view" if table["type"] == "view" else None,
        comment=f"{comment[:_COMMENT_SHOWN]}..." if comment and len(comment) > _COMMENT_SHOWN else comment,
        matching_columns=columns[:_COLUMNS_SHOWN] or None,
    )


def _column_line(column: Json) -> str:
    line = f"{column['name']} {column['type']}".strip()
    return f"{line} -- {column['comment']}" if "comment" in column else line
