"""A declared statement as a tool."""

import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from tiebeam import DefinitionError, Server
from tiebeam.extension import Invocation, Json
from tiebeam.toolkit import decode_exactly, defaults, did_you_mean
from tiebeam.toolsets.caller_parameters import CallerParameters
from tiebeam.toolsets.declaring import Parameters, from_base64, input_schema

from .database import Database
from .engine import Engine
from .rows import as_result
from .statement import Statement

_WRITING = ("INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE")
_MAY_BE_ROUNDED = {float, list, dict}


def add_statement(server: Server, engine: Engine, options: Json) -> Statement:
    if not (text := options.pop("statement", None)):
        raise DefinitionError("Add the key 'statement'.")
    parameters, is_write = options.pop("parameters", {}), options.pop("write", False)
    if is_write and options.get("read_only"):
        raise DefinitionError("It cannot be both write and read_only. Remove one.")
    bound = CallerParameters(parameters)
    identities = {
        name for name in parameters if name in bound and parameters[name].get("type") in (None, "string")
    }
    statement = engine.declare(text, "write" if is_write else "read", options.pop("max_rows"), identities)
    _check(engine, text, statement, parameters)
    preset = {name: _typed(value, parameters[name]) for name, value in defaults(parameters).items()}
    names, is_bound = statement.names, bool(bound)
    blobs = [name for name, schema in parameters.items() if schema.get("contentEncoding") == "base64"]
    execute = Database.write if is_write else Database.run

    async def run(_invocation: Invocation, **arguments: Any) -> Json:
        if not _MAY_BE_ROUNDED.isdisjoint(map(type, arguments.values())):
            exact = decode_exactly(_invocation.arguments.json)
            arguments = {name: _typed(exact[name], parameters[name]) for name in arguments}
        caller = _invocation.call.request.caller
        if preset:
            arguments = preset | arguments
        if is_bound:
            arguments |= bound.values(caller)
        for name in blobs:
            arguments[name] = from_base64(name, arguments.get(name))
        values = list(map(arguments.get, names))
        database = _invocation.worker.lifespans[_invocation.entry.homes[-1]]
        return as_result(await execute(database, statement, values, caller.id))

    usual: Json = {"read_only": not is_write, "open_world": False, "input_schema": input_schema(parameters)}
    usual["ui"] = not is_write and "rows"
    server.add_tool(run, **usual | options)
    return statement


def _check(engine: Engine, text: str, statement: Statement, parameters: Parameters) -> None:
    for name in (name for name in statement.names if name not in parameters):
        advice = did_you_mean(name, parameters) or f' Add parameters.{name} = {{ type = "string" }}.'
        raise DefinitionError(f"The statement uses :{name}, which is no parameter.{advice}")
    for name in parameters.keys() - statement.names:
        raise DefinitionError(f"The statement does not use the parameter {name!r}. Write :{name} in it.")
    for name in (name for name, schema in parameters.items() if "array" in schema.get("type", ())):
        engine.check_array(text, name)
    if statement.mode == "read" and text.lstrip().upper().startswith(_WRITING):
        raise DefinitionError("The statement changes data. Allow that with write = true.")


def _typed(value: Any, schema: Any) -> Any:
    """JSON Schema takes 2.0 for an integer, and LIMIT or a comparison with text does not."""
    if isinstance(value, list) and isinstance(schema.get("items"), Mapping):
        return [_typed(item, schema["items"]) for item in value]
    if isinstance(value, Decimal) and abs(value.adjusted()) > sys.float_info.max_10_exp:
        value = float(value)  # Written out, it could have a billion digits.
    is_whole = (
        isinstance(value, float | Decimal) and value == int(value) and "integer" in schema.get("type", ())
    )
    return int(value) if is_whole else value
