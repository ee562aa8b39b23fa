"""SQLite, PostgreSQL and MySQL: declared statements, an optional free query, and the schema."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypedDict

from pydantic import Field

from tiebeam import DefinitionError, Server
from tiebeam.extension import Json
from tiebeam.toolsets.caller_parameters import CallerParameters
from tiebeam.toolsets.declaring import Count, Parameters, blaming

from .database import open_database
from .declared import add_statement
from .engine import Engine
from .free import add_free_query
from .schema import Schema
from .statement import Declared, Mode


class Statement(TypedDict, total=False):
    """A declared tool. It takes any tool option as well.

    Attributes:
        statement: One SQL statement, with :name where a parameter goes.
        parameters: The JSON Schema of each parameter. With caller = "id", "email" or "claims.NAME", the caller
            is its source, and the model cannot set it.
        write: Let the statement change data.
        max_rows: Rows in a result, if not the toolset's.
    """

    statement: str
    parameters: Parameters
    write: bool
    max_rows: Count


def create_server(
    url: str,
    *,
    tools: Mapping[str, Statement] | None = None,
    query: bool = False,
    schema: bool | None = None,
    max_rows: Count = 1000,
    time_limit: Annotated[float, Field(gt=0)] = 30,
    connections: Count = 10,
    name: str = "db",
    folder: Path = Path(),
) -> Server:
    """A database as a server.

    Args:
        url: sqlite:///file.db, postgresql://user:password@host/db or mysql://user:password@host/db.
        tools: The declared statements, by the names of their tools.
        query: Offer a tool that runs any statement that only reads.
        schema: Offer the tables and their columns, as tools and as resources. By default, only with query.
        max_rows: Rows in a result.
        time_limit: Seconds that a statement may run.
        connections: Statements that may run at once, in each worker.
        name: Tells this database's resources from another's.
        folder: Where a relative path in the URL starts.
    """
    if not (tools or query or schema):
        raise DefinitionError("It offers nothing. Set query = true, or declare a tool with a statement.")
    engine = _engine(url, folder)
    mode: Mode = "free" if query else "read"
    statements: Declared = {}
    server = Server(
        name, lifespan=lambda: open_database(engine, name, mode, statements, connections, time_limit)
    )
    tools = dict(tools or {})
    free: Json = {**tools.pop("query")} if query and "query" in tools else {}
    if free.keys() & {"statement", "parameters", "write"}:
        raise DefinitionError("tools.query: query = true already offers this tool. Give yours another name.")
    for tool, declared in tools.items():
        with blaming(tool):
            if query and CallerParameters(declared.get("parameters", {})):
                raise DefinitionError(
                    "It keeps each caller to their own rows, and query = true would show them everyone's. Put the "
                    "free query in a second toolset, with scopes or with an account that cannot read those rows."
                )
            statements[tool] = add_statement(server, engine, {"name": tool, "max_rows": max_rows, **declared})
    tables, offers_schema = Schema(engine), query if schema is None else schema
    if query:
        add_free_query(server, engine, tables, offers_schema, {"max_rows": max_rows} | free)
    if offers_schema:
        tables.add_to(server, taken=tools)
    return server


def _engine(url: str, folder: Path) -> Engine:
    url = url.strip().removeprefix("jdbc:")
    scheme, _, rest = url.partition(":")
    kind = scheme.lower().partition("+")[0]  # SQLAlchemy's URLs also name a driver.
    if (kind == "sqlite" and rest.startswith("///")) or kind == "file":  # Prisma writes file:./dev.db.
        from .sqlite import Sqlite

        return Sqlite(folder / Path(rest[3:] if kind == "sqlite" else rest.removeprefix("//")).expanduser())
    if kind in ("postgresql", "postgres") and rest.startswith("//"):
        from .postgres import Postgres

        return Postgres(f"postgresql:{rest}", folder)
    if kind in ("mysql", "mysql2", "mariadb") and rest.startswith("//"):
        from .mysql import Mysql

        return Mysql(url, folder)
    raise DefinitionError("url must start with sqlite:///, postgresql:// or mysql://.")
