"""An HTTP API, from endpoints that are declared one by one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from tiebeam import DefinitionError, Server
from tiebeam.extension import Json
from tiebeam.toolkit import defaults
from tiebeam.toolsets.caller_parameters import CallerParameters
from tiebeam.toolsets.declaring import Count, Parameters, blaming, input_schema

from .network import Network
from .operation import Operation, Slashes, check_used, header_slot
from .request import PLACEHOLDER, Template
from .styles import FORM, JSON, Slot
from .upstream import MAX_RESPONSE_SIZE, Upstream


class Endpoint(TypedDict, total=False):
    """A declared tool. It takes any tool option as well.

    Attributes:
        method: GET by default.
        path: Under the base URL, with {name} where a parameter goes.
        parameters: The JSON Schema of each. `in` may say query, body or header; the method decides by default.
            With `caller`, its value is the caller's id, email or a claim.
        body: How the body is encoded; json by default.
        headers: More headers for this endpoint.
    """

    method: Literal["GET", "HEAD", "OPTIONS", "QUERY", "POST", "PUT", "PATCH", "DELETE"]
    path: str
    parameters: Parameters
    body: Literal["json", "form"]
    headers: Mapping[str, str]


def create_server(
    base_url: str,
    *,
    tools: Mapping[str, Endpoint],
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, str] | None = None,
    account: str | None = None,
    allow_slashes: Sequence[str] = (),
    encode_slashes: Sequence[str] = (),
    response_headers: Sequence[str] = (),
    proxy: str | None = None,
    ca_file: Path | None = None,
    client_cert: Path | None = None,
    max_response_size: Count = MAX_RESPONSE_SIZE,
    connections: Count = 100,
    name: str = "http",
) -> Server:
    """An API as a server.

    Args:
        base_url: What every request's URL starts with.
        tools: The endpoints, by the names of their tools.
        headers: Sent with every request, such as Authorization.
        query: Query parameters of every request, such as a key.
        account: Send each caller's own token for this entry of `accounts`.
        allow_slashes: Path parameters that may span several segments.
        encode_slashes: Path parameters whose slashes are sent as %2F, as GitLab wants them.
        response_headers: More headers of an answer to show, such as ETag.
        proxy: The URL of an HTTP proxy, or "" for none. By default, HTTPS_PROXY and NO_PROXY decide.
        ca_file: Certificates in PEM to trust, besides the system's.
        client_cert: A certificate and its key in PEM, to show to the API.
        max_response_size: Bytes in an answer, after decompression.
        connections: Open connections, in each worker.
        name: The server's name.
    """
    network = Network(proxy, ca_file, client_cert)
    upstream = Upstream(base_url, headers, query, max_response_size, connections, network, account)
    server, slashes = upstream.new_server(name), Slashes(allow_slashes, encode_slashes)
    for tool, endpoint in tools.items():
        with blaming(tool):
            _add(server, upstream, {"name": tool, **endpoint}, slashes, response_headers)
    paths = " ".join(endpoint["path"] for endpoint in tools.values())
    check_used("encode_slashes", encode_slashes, PLACEHOLDER.findall(paths))
    return server


def _add(server: Server, upstream: Upstream, options: Json, slashes: Slashes, shown: Sequence[str]) -> None:
    if "path" not in options:
        raise DefinitionError("Add the key 'path'.")
    method, path = options.pop("method", "GET"), options.pop("path")
    if "{" in path.partition("?")[2]:
        raise DefinitionError(
            "Leave arguments out of the path's query: other parameters go there by themselves."
        )
    parameters = {name: dict(schema) for name, schema in options.pop("parameters", {}).items()}
    bound, headers = CallerParameters(parameters), upstream.own_headers(options.pop("headers", None))
    has_body, slots = method in ("POST", "PUT", "PATCH", "QUERY"), {}
    for name, schema in parameters.items():
        place = schema.pop("in", "body" if has_body else "query")
        if name in PLACEHOLDER.findall(path):
            schema["required"] = "default" not in schema
            slots[name] = slashes.slot(name)
        elif place == "header":
            slots[name] = header_slot(name, upstream.headers | headers)
        elif place in ("query", "body"):
            slots[name] = Slot(name, "query" if place == "query" else "field")
        else:
            raise DefinitionError(
                f"parameters.{name}.in must be query, body or header, or the path must hold {{{name}}}."
            )
    template = Template(
        upstream,
        method,
        path,
        slots,
        bound=[name for name in slots if name in bound],
        media_type=FORM if options.pop("body", "json") == "form" else JSON,
        needs_body=any(slot.place == "field" for slot in slots.values()),
        headers=headers,
    )
    operation = Operation(template, bound, defaults(parameters), shown_headers=shown)
    operation.add_to(server, {"input_schema": input_schema(parameters), **options})
