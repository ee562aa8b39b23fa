"""An HTTP API, with a tool for each operation of its OpenAPI document."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from tiebeam import DefinitionError, Server
from tiebeam.toolkit import SAFE_NAME
from tiebeam.toolsets.caller_parameters import CallerParameters
from tiebeam.toolsets.declaring import Count, Parameters
from tiebeam.toolsets.errors import brief
from tiebeam.toolsets.http.network import Network
from tiebeam.toolsets.http.operation import Slashes, check_used
from tiebeam.toolsets.http.upstream import MAX_RESPONSE_SIZE, Upstream

from .document import load
from .names import safe_name
from .operations import METHODS, Operations
from .policy import Policy

_log = logging.getLogger("tiebeam")


def create_server(
    document: str,
    base_url: str,
    *,
    headers: Mapping[str, str] | None = None,
    query: Mapping[str, str] | None = None,
    account: str | None = None,
    methods: Sequence[str] | None = None,
    tags: Sequence[str] | None = None,
    parameters: Parameters | None = None,
    omit: Sequence[str] = (),
    header_arguments: Sequence[str] = (),
    allow_slashes: Sequence[str] = (),
    encode_slashes: Sequence[str] = (),
    response_headers: Sequence[str] = (),
    proxy: str | None = None,
    ca_file: Path | None = None,
    client_cert: Path | None = None,
    max_response_size: Count = MAX_RESPONSE_SIZE,
    connections: Count = 100,
    name: str = "api",
    folder: Path = Path(),
) -> Server:
    """An API as a server.

    Args:
        document: The path or URL of its OpenAPI 3 or Swagger 2.0 document, in JSON or YAML.
        base_url: What every request's URL starts with. The document's own servers are never used.
        headers: Sent with every request, such as Authorization.
        query: Query parameters of every request, such as a key.
        account: Send each caller's own token for this entry of `accounts`.
        methods: Offer only operations with these methods, such as GET.
        tags: Offer only operations with one of these tags.
        parameters: Those that come from the caller, such as {"user_id": {"caller": "id"}}.
        omit: Parameters that are neither offered nor sent, even where the document requires them.
        header_arguments: Header parameters that the model sets, such as If-Match.
        allow_slashes: Path parameters that may span several segments.
        encode_slashes: Path parameters whose slashes are sent as %2F, as GitLab wants them.
        response_headers: More headers of an answer to show, such as ETag.
        proxy: The URL of an HTTP proxy, or "" for none. By default, HTTPS_PROXY and NO_PROXY decide.
        ca_file: Certificates in PEM to trust, besides the system's.
        client_cert: A certificate and its key in PEM, to show to the API.
        max_response_size: Bytes in an answer, after decompression.
        connections: Open connections, in each worker.
        name: The server's name.
        folder: Where a relative path starts.
    """
    network = Network(proxy, ca_file, client_cert)
    upstream = Upstream(base_url, headers, query, max_response_size, connections, network, account)
    policy = Policy(
        upstream, Slashes(allow_slashes, encode_slashes), _bound(parameters), omit, header_arguments
    )
    operations = Operations(load(document, folder, upstream), policy, response_headers)
    chosen = None if methods is None else {*map(str.upper, methods)}
    known = dict.fromkeys([*METHODS, *(each.method for each in operations.listed)])
    if unknown := (chosen or set()) - known.keys():
        raise DefinitionError(f"methods holds {min(unknown)!r}. Choose from {', '.join(known)}.")
    server, taken, skipped = upstream.new_server(name), set[str](), [*operations.unreadable]
    loosened: dict[str, None] = {}
    for each in operations.listed:
        if (chosen is not None and each.method not in chosen) or (
            tags is not None and not each.tags & {*tags}
        ):
            continue
        tool = safe_name(each.label, taken, SAFE_NAME - len(name) - 1)
        try:
            loosened |= operations.add_to(server, tool, each)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reason = error if isinstance(error, DefinitionError) else f"It is malformed ({error!r})."
            skipped.append(f"{each.method} {each.path}: {reason}")
        else:
            taken.add(tool)
    if not taken:
        raise DefinitionError(brief(f"The document has no operation to offer. {' '.join(skipped[:3])}"))
    check_used("parameters", policy.bound, policy.seen)
    if chosen is None and tags is None:  # Otherwise they may be meant for an operation that is not offered.
        for key, names in (
            ("omit", omit),
            ("header_arguments", header_arguments),
            ("encode_slashes", encode_slashes),
        ):
            check_used(key, names, policy.seen)
    for problem in skipped:
        _log.warning("%s leaves out %s", name, brief(problem))
    for problem in loosened:
        _log.warning("%s cannot read all of its document: %s", name, brief(problem))
    return server


def _bound(parameters: Parameters | None) -> Parameters:
    for name, parameter in (parameters or {}).items():
        if "caller" not in parameter or parameter.get("in", "header") != "header":
            raise DefinitionError(
                f'parameters.{name} must be like {{ caller = "email" }}. The document says where it goes, '
                'unless in = "header" sends it with every request.'
            )
    CallerParameters(parameters or {})  # A mistake in one stops the start, rather than each operation.
    return parameters or {}
