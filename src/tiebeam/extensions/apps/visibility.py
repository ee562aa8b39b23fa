"""Which tools a view may call, under which names, and which of them the model never sees."""

from collections import Counter
from collections.abc import Awaitable, Mapping
from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from tiebeam.extension import (
    Arguments,
    Call,
    Catalog,
    DefinitionError,
    Entry,
    Extension,
    Handler,
    Json,
    Stage,
    Step,
    Tool,
    ToolError,
    Worker,
    wire,
)
from tiebeam.protocol.extensions import APPS


def with_ui(item: Json, **fields: object) -> Json:
    meta = item.get("_meta", {})
    return {**item, "_meta": {**meta, "ui": {**meta.get("ui", {}), **fields}}}


def is_for_model(catalog: Catalog, entry: Entry) -> bool:
    if b'"visibility"' not in bytes(item := catalog.describe(entry)):
        return True
    match wire.decode(item):
        case {"_meta": {"ui": {"visibility": list(audience)}}}:
            return "model" in audience
    return True


class Visibility(Extension):
    tool_options = ("view_only",)
    client_extension = APPS

    def check_tool(self, tool: Tool) -> None:
        if tool.options["view_only"] is not True:
            raise DefinitionError("view_only must be True or False.")

    def describe(self, entry: Entry, item: Json) -> Json:
        return with_ui(item, visibility=["app"]) if entry.component.options.get("view_only") else item

    def tools_for_client(self, catalog: Catalog, entries: list[Entry], is_declared: bool) -> list[Entry]:
        if not is_declared:  # Such a host knows nothing of visibility, and would offer its model everything.
            return [entry for entry in entries if is_for_model(catalog, entry)]
        # A view knows its tools without the prefix of a mount, and hosts refuse a name that is not listed.
        taken = Counter(entry.component.key for entry in entries)
        return entries + [
            _for_views(catalog, entry, own)
            for entry in entries
            if taken[own := entry.component.key] == 1
            and own not in catalog.registry.entries["tools"]
            and catalog.under_another_name("tools", own) is entry
        ]

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        if entry.component.options.get("view_only"):
            return {"server_rate_limit": lambda proceed: partial(_from_a_view, proceed)}
        return {}


def _for_views(catalog: Catalog, entry: Entry, name: str) -> Entry:
    item = wire.decode(catalog.describe(entry)) | {"name": name, "_meta": {"ui": {"visibility": ["app"]}}}
    return replace(entry, name=name, described=Raw(wire.encode(item)))


def _from_a_view(proceed: Handler, call: Call, arguments: Arguments) -> Awaitable[Json]:
    """Only a host with Apps can tell its model's calls from a view's. Anywhere else, there is no view."""
    if not (call.resumed or call.request.declares(APPS)):
        raise ToolError("Only this server's views may call this tool.", code="FORBIDDEN")
    return proceed(call, arguments)


EXTENSION = Visibility()
