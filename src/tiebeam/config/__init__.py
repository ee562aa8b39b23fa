"""A server from a TOML file: settings at the top, and a table for each toolset."""

import inspect
import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tiebeam import Server, settings, sources, toolsets
from tiebeam.components.base import check_name
from tiebeam.config import patterns, shapes
from tiebeam.config.document import Document, Key, existing
from tiebeam.config.shapes import json_schema
from tiebeam.errors import did_you_mean
from tiebeam.state import sqlite_path

__all__ = ["json_schema", "load"]
_PATHS = ("state", "log_file", "wire_log")
_NO_FILTER = (
    "This would mark writes as safe to repeat, and hide none. To offer only reads, choose them with include, "
    'or with methods = ["GET"] for OpenAPI. To mark one tool, use tools.NAME.read_only.'
)


def load(path: str | os.PathLike[str]) -> Server:
    """The server that a config file describes. A mistake in it raises a `DefinitionError`."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    sources.watch_file(path)
    document, declared = Document(path), dict.fromkeys([*settings.declared(), *settings.TABLES])
    given = {name: value for name, value in document.values.items() if name in declared}
    rest = {name: value for name, value in document.values.items() if name not in declared}
    own = _checked(document, (), shapes.table(shapes.top(), declared), rest)
    for name, value in given.items():
        with document.blaming(name):
            settings.resolve({name: value})
            place = name in _PATHS and (sqlite_path(value) if name == "state" else value)
            if place and place not in (":memory:", "-"):
                given[name] = str(path.parent / os.path.expanduser(place))
    if (model := given.get("search_model")) and (folder := path.parent / os.path.expanduser(model)).is_dir():
        given["search_model"] = str(folder)  # Anything else is a name on the hub.
    tables = own.pop("toolsets", None)
    if not tables:
        raise document.error(
            ["toolsets"], 'There are none. Add one, as in [toolsets.math] kind = "calculator".'
        )
    defaults: dict[str, Any] = {"name": path.stem, "server_info": True, "result_budget": "auto"}
    with document.blaming("name"):
        server = Server(**defaults | own | given)
    server.origin = str(path)
    for name, table in tables.items():
        _mount(server, document, name, table)
    return server


def _checked(document: Document, key: Key, shape: Any, values: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(TypeAdapter(shape).validate_python(values))
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False)
    # A key that takes several types gets an error for each. Report the one that got deepest into the value.
    problem = max(found, key=lambda each: (each["type"] == "unknown_key", len(existing(values, each["loc"]))))
    place = existing(values, problem["loc"])
    if problem["type"] == "unknown_key":
        raise document.error([*key, *place, problem["ctx"]["key"]], problem["msg"])
    if problem["type"] == "missing":
        raise document.error([*key, *place], f"Add the key {problem['loc'][-1]!r}.")
    wanted = [
        each["msg"].removeprefix("Input should be ")
        for each in found
        if existing(values, each["loc"]) == place
    ]
    lead = "It should be " if problem["msg"].startswith("Input should be ") else ""
    choices = " or ".join(dict.fromkeys(text.partition(", unable")[0] for text in wanted))
    raise document.error([*key, *place], f"{lead}{choices.replace('dictionary', 'table')}.")


def _mount(server: Server, document: Document, name: str, table: dict[str, Any]) -> None:
    key = ("toolsets", name)
    if "kind" not in table:
        for near in (written for written in table if did_you_mean(written, ["kind"])):
            raise document.error([*key, near], "Unknown key. Did you mean 'kind'?")
        raise document.error(key, f"Add the key 'kind', one of {', '.join(toolsets.kinds())}.")
    with document.blaming(*key, "kind"):
        factory = toolsets.factory(str(table["kind"]))
    table = _checked(document, key, shapes.toolset(factory), table)
    del table["kind"]
    prefix, tools = table.pop("prefix", name), table.pop("tools", {})
    include, exclude = table.pop("include", None), table.pop("exclude", [])
    arguments = {own: table.pop(own) for own in shapes.own_keys(factory) if own in table}
    for place, values in (key, table), ((*key, "tools", "*"), tools.get("*", {})):
        if values.get("read_only"):
            raise document.error([*place, "read_only"], _NO_FILTER)
    options = _options_by_pattern(table, tools)
    for pattern, chosen in options.items():
        matching = (
            each for wider, each in options.items() if wider == pattern or fnmatchcase(pattern, wider)
        )
        merged = {option: value for each in matching for option, value in each.items()}
        if chosen.get("read_only") is False and not (merged.get("retry") or merged.get("idempotent")):
            chosen["retry"] = False  # Some kinds retry reads by default, and this tool is no read.
        if tools.get(pattern, {}).keys() - shapes.tool_options().keys():  # It declares a tool of the kind.
            hint = {"read_only": merged["read_only"]} if "read_only" in merged else {}
            arguments.setdefault("tools", {})[pattern] = tools[pattern] | hint | {"name": pattern}
    with document.blaming(*key):
        check_name(name)
        toolset = _create(factory, arguments, name=name, folder=document.path.parent)
        offered = ["*"] if include is None else [*include, toolsets.STAND_IN]
        server.mount(toolset, prefix or None, include=offered, exclude=exclude, options=options)  # type: ignore[arg-type]

    written: list[tuple[Key, str]] = [((*key, "tools", pattern), pattern) for pattern in tools]
    written += [((*key, "include"), pattern) for pattern in include or ()]
    written += [((*key, "exclude"), pattern) for pattern in exclude]
    patterns.check(server, toolset, document, written)


def _options_by_pattern(
    shared: dict[str, Any], tools: dict[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """The tool options for `Server.mount`, where later ones win: the toolset's, patterns', then whole names'."""
    options, known = {"*": shared}, shapes.tool_options()
    for pattern in sorted(tools, key=lambda pattern: not {*"*?["} & {*pattern}):
        chosen = {option: value for option, value in tools[pattern].items() if option in known}
        earlier = options.get(pattern, {})
        options[pattern] = earlier | chosen
        if "scopes" in earlier and "scopes" in chosen:
            options[pattern]["scopes"] = [*earlier["scopes"], *chosen["scopes"]]
    return options


def _create(factory: Callable[..., Server], arguments: dict[str, Any], **supplied: Any) -> Server:
    for name, value in arguments.items():
        if isinstance(value, Path):
            arguments[name] = supplied["folder"] / value.expanduser()
    wanted = inspect.signature(factory).parameters
    return factory(**arguments, **{name: value for name, value in supplied.items() if name in wanted})
