"""Turning each `File` in a result into a link: to a resource, and over HTTP to a download."""

import re
import time
from collections.abc import Iterable, Mapping
from functools import partial
from urllib.parse import quote

from tiebeam.extension import (
    Arguments,
    Call,
    EmbeddedResource,
    Entry,
    Extension,
    FileBlock,
    Handler,
    Host,
    Invocation,
    Json,
    Route,
    Stage,
    Step,
    Tool,
    ToolError,
    Worker,
    digest,
    endpoint_url,
    wire,
)
from tiebeam.extensions.contents import VS_CODE_NAMES, as_text, authority
from tiebeam.extensions.downloads import links, stored

LINK_LIFETIME = 900
"""Seconds for which a link works."""
LIFETIME = 3600
"""Seconds for which the caller can read a file as a resource."""


def _prefix(server_name: str) -> str:
    return f"download://{authority(server_name)}/"


class Downloads(Extension):
    result_id = rb"download://[a-z0-9-]+/([0-9a-f]{32})"

    def keeps_result(self, entry: Entry) -> bool:
        return isinstance(entry.component, Tool) and entry.component.returns_files

    def setup(self, server: Host) -> None:
        # Each server above a tool with files uses this extension too, so the outermost has its own template.
        uri = _prefix(server.name) + "{id}/{name}"
        server.add_resource(uri, _read, name="download", listed=False, mountable=False)

    def routes(self, worker: Worker) -> Iterable[Route]:
        # Below the endpoint, which every proxy passes on. A host app may have taken /mcp off the path.
        serve = partial(links.serve, worker)
        return [Route(prefix + links.PATH, serve, public=True) for prefix in ("/mcp", "")]

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        if not self.keeps_result(entry):
            return {}
        # The link is made outside the replay, so that a stored result gets a fresh one.
        return {
            "replay": lambda proceed: partial(_link, worker, entry, proceed),
            "function": lambda proceed: partial(_store, worker, entry, proceed),
        }


async def _store(worker: Worker, entry: Entry, proceed: Handler, call: Call, arguments: Arguments) -> Json:
    result = await proceed(call, arguments)
    if not isinstance(content := result.get("content"), list):
        return result
    # A file must last as long as a result that names it can still be fetched.
    settings, lifetime = worker.settings, float(LIFETIME)
    lifetime += settings.idempotency_lifetime if arguments.key else 0
    lifetime += settings.task_lifetime + call.timeout if call.durable_id else 0

    async def as_link(block: FileBlock) -> Json:
        store, caller = worker.cluster.store, call.request.caller
        file = await stored.put(store, caller, entry.name, block.name, block.mime_type, block.data, lifetime)
        uri = f"{_prefix(entry.homes[0].info['name'])}{file.id}/{quote(file.name, safe='')}"
        link = {
            "type": "resource_link",
            "uri": uri,
            "name": file.name,
            "mimeType": file.mime_type,
            "size": file.size,
        }
        return link | ({"annotations": block["annotations"]} if "annotations" in block else {})

    return result | {
        "content": [await as_link(each) if isinstance(each, FileBlock) else each for each in content]
    }


async def _link(worker: Worker, entry: Entry, proceed: Handler, call: Call, arguments: Arguments) -> Json:
    result = await proceed(call, arguments)
    prefix = _prefix(entry.homes[0].info["name"])
    if prefix.encode() not in (encoded := wire.encode(result.get("content"))):
        return result
    endpoint, owner, content = endpoint_url(worker.settings, call), digest(call.request.caller.id), []
    client = call.request.client
    for block in wire.decode(encoded):
        content.append(block)
        found = re.match(f"{re.escape(prefix)}([0-9a-f]{{32}})/", block.get("uri", ""))
        if not found or block.get("type") != "resource_link":
            continue
        # Hosts that show no links still give the model this text.
        text = f"The file {block['name']} ({block.get('size')} bytes) is the resource {block['uri']}"
        if endpoint:
            # A task's result is fetched later, without passing here again.
            lifetime = LINK_LIFETIME + (worker.settings.task_lifetime if call.durable_id else 0)
            url = await links.sign(worker, endpoint, owner, found[1], block["name"], time.time() + lifetime)
            text = f"Give the user this link, which works for {lifetime / 60:.0f} minutes: {url}"
            # VS Code opens a resource link itself, and would try to read a URL as a web page.
            if not (client and client.name and client.name.lower().startswith(VS_CODE_NAMES)):
                block["uri"] = url
        content.append({"type": "text", "text": text})
    return result | {"content": content}


async def _read(invocation: Invocation, id: str, name: str) -> EmbeddedResource:
    worker, request = invocation.worker, invocation.call.request
    is_id = re.fullmatch("[0-9a-f]{32}", id)
    file = await stored.find(worker.cluster.store, digest(request.caller.id), id) if is_id else None
    tool = worker.catalog.registry.entries["tools"].get(file.tool) if file else None
    if not (file and tool and worker.catalog.may_use(tool, request.caller)):
        raise ToolError(
            "No such file is kept for this caller. It may have expired.", code="RESOURCE_NOT_FOUND"
        )
    invocation.call.hold_memory(2 * file.size)
    data = b"".join([piece async for piece in stored.pieces(worker.cluster.store, file)])
    is_text = file.mime_type.startswith(("text/", "application/json"))
    return EmbeddedResource(request.params.uri or "", as_text(data) if is_text else data, file.mime_type)


EXTENSION = Downloads()
