"""Taking tools out of the list, and `search_tools`."""

import contextlib
import importlib.util
import itertools
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from cachetools import LRUCache
from msgspec import Raw
from msgspec.structs import replace
from pydantic import Field

from tiebeam.extension import (
    Caller,
    DefinitionError,
    Entry,
    Extension,
    Host,
    Invocation,
    Json,
    Kind,
    Stage,
    Step,
    Tool,
    Worker,
    needs_extra,
    present,
    wire,
)
from tiebeam.extensions.inner_calls import is_for_model
from tiebeam.extensions.search import calling
from tiebeam.extensions.search.finder import Finder
from tiebeam.extensions.search.overview import overview
from tiebeam.extensions.tool_names import check_names_are_free

_CALLING = (calling.call_read_tool, calling.call_tool)
_REMEMBERED_LISTS = 32


async def search_tools(
    invocation: Invocation,
    query: Annotated[str, Field(max_length=10_000)],
    limit: Annotated[int, Field(ge=1, le=100)] = 5,
) -> Any:
    """Find tools that are not listed, then call them with call_read_tool or call_tool.

    Args:
        query: What you want to do, in a few words, or a tool's name.
        limit: The most tools to return.
    """
    worker, call = invocation.worker, invocation.call
    ranked = await EXTENSION.finder(worker).rank(call, query)
    found = itertools.islice(_usable(worker, call.request.caller, ranked), limit)
    tools = [_definition(worker, entry) for entry in found]
    note = None if tools else "No tool matches. Try other words for it, or an empty query to see some."
    return Raw(wire.encode(present(tools=tools, note=note)))


def _definition(worker: Worker, entry: Entry) -> Json:
    item = wire.decode(worker.catalog.describe(entry), type=dict[str, Raw])
    # Only a program needs to know the shape of a result in advance.
    for name in ("icons", "_meta", *(() if worker.settings.run_code else ("outputSchema",))):
        item.pop(name, None)
    return {"name": entry.name, "description": "", **item}


def _usable(worker: Worker, caller: Caller, entries: Iterable[Entry]) -> Iterator[Entry]:
    """The entries that the caller's model would see, if they were listed."""
    others = [
        each for home in worker.catalog.registry.family() for each in home.extensions if each is not EXTENSION
    ]
    filters = [each for each in dict.fromkeys(others) if type(each).filter_list is not Extension.filter_list]
    for entry in entries:
        is_allowed = worker.catalog.may_use(entry, caller) and is_for_model(worker, entry)
        if is_allowed and all(each.filter_list("tools", [entry], caller) for each in filters):
            yield entry


def is_unlisted(entry: Entry) -> bool:
    options = entry.component.options
    # A host shows a view only for a tool that it has listed. "rows" does not count: every SQL tool has it.
    has_own_view = options.get("ui") not in (None, False, "rows") or "ui" in (options.get("meta") or ())
    if has_own_view or options.get("view_only"):
        return False
    if (chosen := options.get("tool_search")) is not None:
        return bool(chosen)
    # The built-in tools that belong to one server stay, since other tools' results name them.
    return entry.component.is_mountable and EVERYTHING in entry.homes[0].extensions


class Search(Extension):
    tool_options = ("tool_search",)

    def __init__(self) -> None:
        self._listings: LRUCache[tuple[Entry, ...], Entry] = LRUCache(_REMEMBERED_LISTS)

    def setup(self, server: Host) -> None:
        check_names_are_free(server, "tool_search", "search_tools", "call_read_tool", "call_tool")
        server.add_tool(search_tools, read_only=True, open_world=False, mountable=False)
        server.add_tool(calling.call_read_tool, read_only=True, mountable=False)
        server.add_tool(calling.call_tool, mountable=False)

    def check_tool(self, tool: Tool) -> None:
        if tool.options["tool_search"] is not True:
            raise DefinitionError("tool_search must be True or False.")

    @contextlib.asynccontextmanager
    async def lifespan(self, worker: Worker) -> AsyncIterator[Finder]:
        if worker.settings.search_model:
            _check_model(worker.settings.search_model)
        with contextlib.closing(Finder(worker, is_unlisted)) as finder:
            yield finder

    async def ready(self, worker: Worker) -> None:
        self.finder(worker).start()

    def finder(self, worker: Worker) -> Finder:
        finder: Finder = worker.lifespans[self]
        return finder

    def status(self, worker: Worker) -> Mapping[str, str]:
        return {"tool_search": self.finder(worker).status}

    def filter_list(self, kind: Kind, entries: list[Entry], caller: Caller) -> Sequence[Entry]:
        if kind != "tools":
            return entries
        listed: list[Entry] = []
        unlisted: list[Entry] = []
        for entry in entries:
            (unlisted if is_unlisted(entry) else listed).append(entry)
        return [
            self._with_overview(entry, unlisted) if entry.component.function.fn is search_tools else entry
            for entry in listed
        ]

    def _with_overview(self, entry: Entry, unlisted: list[Entry]) -> Entry:
        """A copy of `search_tools` whose description says what this caller can find."""
        if (copy := self._listings.get(key := (entry, *unlisted))) is None:
            item = entry.component.describe(entry.name)
            item["description"] += f" Tools to find: {overview(unlisted) or 'none'}."
            copy = self._listings[key] = replace(entry, described=Raw(wire.encode(item)))
        return copy

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        return calling.steps(worker, entry) if entry.component.function.fn in _CALLING else {}

    def passed_on(self, entry: Entry, arguments: Json) -> Iterable[tuple[str, Any]]:
        if entry.component.function.fn in _CALLING and isinstance(name := arguments.get("name"), str):
            yield name, arguments.get("arguments")
            yield name, {key: each for key, each in arguments.items() if key not in ("name", "arguments")}


def _check_model(name: str) -> None:
    """Check `search_model` without loading it, since importing its packages would delay the start."""
    with needs_extra("search"):
        for package in ("onnxruntime", "tokenizers", "huggingface_hub"):
            if not importlib.util.find_spec(package):
                raise ModuleNotFoundError(name=package)
    if not (Path(name).expanduser().is_dir() or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)):
        raise DefinitionError(
            f"search_model: {name!r} is no folder, and no hub name such as Xenova/all-MiniLM-L6-v2."
        )


EXTENSION = Search()
EVERYTHING = Extension()
"""Marks a server that has the `tool_search` setting. Its tools are unlisted unless they opt out."""
