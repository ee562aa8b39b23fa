"""The tool that runs any one statement that reads."""

from typing import Annotated

from pydantic import Field

from tiebeam import Context, Server, ToolError
from tiebeam.extension import Json

from .database import Database
from .engine import Engine
from .rows import as_result
from .schema import Schema
from .statement import Statement

MAX_LENGTH = 1_000_000
"""Characters in a statement."""


def add_free_query(
    server: Server, engine: Engine, schema: Schema, has_schema_tools: bool, options: Json
) -> None:
    max_rows = options.pop("max_rows")

    async def run_query(sql: Annotated[str, Field(description="One statement.")], ctx: Context) -> Json:
        if len(sql) > MAX_LENGTH:
            raise ToolError(f"sql: It is over {MAX_LENGTH} characters long.", code="INVALID_ARGUMENTS")
        engine.screen(statement := Statement(sql, "free", max_rows))
        database: Database = ctx.lifespan_context
        try:
            return as_result(await database.run(statement, (), ctx.caller.id))
        except ToolError as error:
            if error.code == "SQL_ERROR" and (near := await schema.suggest(ctx, sql, error.message)):
                error.hint = f"{near} {error.hint or ''}".strip()
            raise

    discovery = "use the find_tables and describe_tables tools" if has_schema_tools else engine.discovery
    description = (
        f"Run one read-only {engine.title} statement, and get up to {max_rows} rows. Decimals and very "
        f"large integers come as strings. To find the tables: {discovery}."
    )
    usual: Json = {"name": "query", "description": description, "read_only": True, "open_world": False}
    usual["ui"] = "rows"
    server.add_tool(run_query, **usual | options)
