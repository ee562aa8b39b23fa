"""Resources that the other server serves without listing them: an App's views, and what results link to."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Raw

from tiebeam import Caller, DefinitionError, Server
from tiebeam.extension import Entry, Extension, Json, Kind, Worker
from tiebeam.toolkit import VIEW_TOOLS, quoted, wire
from tiebeam.toolsets.errors import brief
from tiebeam.toolsets.mcp.upstream import logger

MAX_SCHEMES = 100
_SCHEME = r"([A-Za-z][A-Za-z0-9+.-]{0,40}):"
_LINK = b'"resource_link"'


def view_of(tool: Json) -> str | None:
    meta = tool.get("_meta", {})
    uri = meta["ui"].get("resourceUri") if isinstance(meta.get("ui"), dict) else None
    uri = uri or meta.get("ui/resourceUri")
    return uri if isinstance(uri, str) else None


class Unlisted(Extension):
    """Each view gets a hidden resource. A hidden catch-all serves any other URI whose scheme the server uses."""

    def __init__(self, server: Server, read: Callable[..., Any]) -> None:
        self.topic = f"gateway-schemes:{server.name}"
        """The topic on which workers tell each other the URI schemes that they have seen in links."""
        self._server = server
        self._read = read
        self._hidden: set[str] = set()
        self._schemes: set[str] = set()
        self._any = f"unlisted:{os.urandom(8).hex()}"

    def follow(self, entries: Mapping[str, Mapping[str, Json]]) -> None:
        views = {view for tool in entries["tools"].values() if (view := view_of(tool))}
        if views:
            self._server.use(VIEW_TOOLS)
        for uri in self._hidden - views - {self._any}:
            self.make_way_for(uri)
        for uri in views - self._hidden - entries["resources"].keys():
            self._hide(uri)
        self.add_schemes_of([*entries["resources"], *entries["resourceTemplates"]])

    def make_way_for(self, uri: str) -> None:
        if uri in self._hidden:
            self._hidden.remove(uri)
            self._server.remove_resource(uri)

    def learn_from(self, content: Any, worker: Worker) -> None:
        if isinstance(content, Raw) and _LINK in (data := bytes(content)):
            links = (block for block in wire.decode(data) if isinstance(block, dict))
            schemes = self._schemes_of(
                [block.get("uri") for block in links if block.get("type") == "resource_link"]
            )
            if schemes - self._schemes and len(self._schemes) < MAX_SCHEMES:
                self.add_schemes(*schemes)
                worker.calls.hold_replies_for(
                    worker.background.spawn(worker.cluster.broadcast(self.topic, *schemes))
                )

    def add_schemes(self, *schemes: str) -> None:
        self._schemes.update(schemes[: MAX_SCHEMES - len(self._schemes)])
        if schemes and self._any not in self._hidden:
            self._hide(self._any)

    def add_schemes_of(self, uris: Sequence[Any]) -> None:
        self.add_schemes(*self._schemes_of(uris))

    def _schemes_of(self, uris: Sequence[Any]) -> set[str]:
        return {match[1] for uri in uris if (match := re.match(_SCHEME, str(uri)))}

    def _hide(self, uri: str) -> None:
        self._server.use(self)  # Not before it is needed, since a filter slows every list.
        try:
            self._server.add_resource(uri, self._read, name="unlisted", input_schema={"type": "object"})
            self._hidden.add(uri)
        except DefinitionError as error:
            logger.warning("%s leaves out the view %s. %s", self._server.name, quoted(uri), brief(error))

    def filter_list(self, kind: Kind, entries: list[Entry], caller: Caller) -> Sequence[Entry]:
        return (
            [entry for entry in entries if entry.name not in self._hidden] if kind == "resources" else entries
        )

    def resolve(self, kind: Kind, name: str) -> str | None:
        return self._any if kind == "resources" and name.partition(":")[0] in self._schemes else None
