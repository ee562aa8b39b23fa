"""Tying tools to their views. A view changes only a tool's listing, so it adds no step to a call."""

from tiebeam.extension import (
    DefinitionError,
    Entry,
    Extension,
    Host,
    Json,
    Revision,
    Tool,
    Worker,
    did_you_mean,
)
from tiebeam.extensions.apps import rows
from tiebeam.extensions.apps.visibility import with_ui
from tiebeam.protocol.extensions import APPS, VIEW_TYPE

ROWS = "rows"


class Apps(Extension):
    tool_options = ("ui",)

    def setup(self, server: Host) -> None:
        # Each server above a tool with a view uses this extension too, so the outermost has a copy of its own.
        if not server.component("resources", uri := rows.uri(server.name)):
            server.add_resource(uri, rows.read, name=ROWS, mime_type=VIEW_TYPE, listed=False, mountable=False)

    def check_tool(self, tool: Tool) -> None:
        ui = tool.options["ui"]
        if ui != ROWS and not (isinstance(ui, str) and ui.startswith("ui://")):
            raise DefinitionError(
                f'ui must be "{ROWS}" or the ui:// URI of a view. To use a file, give it a URI with add_view.'
            )

    async def ready(self, worker: Worker) -> None:
        """Check that each tool's view exists. It may have been added after the tool, or by another mount."""
        entries = worker.catalog.registry.entries
        for name, entry in list(entries["tools"].items()):
            uri = entry.component.options.get("ui")
            if uri and uri != ROWS and uri not in entries["resources"] and not worker.catalog.match(uri):
                advice = did_you_mean(uri, entries["resources"]) or " Add it with add_view or @server.view."
                raise DefinitionError(
                    f"The tool {name!r} names the view {uri!r}, which nothing serves.{advice}"
                )

    def capabilities(self, worker: Worker, revision: Revision) -> Json:
        return {APPS: {"mimeTypes": [VIEW_TYPE]}}

    def describe(self, entry: Entry, item: Json) -> Json:
        if not (uri := entry.component.options.get("ui")):
            return item
        return with_ui(item, resourceUri=rows.uri(entry.homes[0].info["name"]) if uri == ROWS else uri)


EXTENSION = Apps()
