"""JSON-RPC messages as structs, and the errors that know their wire form.

A message is decoded once. A tool's arguments stay as bytes until its own validator reads them.
"""

from typing import Any, Literal, Protocol

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType, field

from tiebeam.errors import ToolError

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

PREFIX = "io.modelcontextprotocol/"
CAPABILITY_FOR = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
"""What a client must declare before a server may send it each of these requests."""
MAX_NESTING = 200  # Pydantic's parser stops here.

Json = dict[str, Any]
RequestId = int | str
LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]

_encoder = msgspec.json.Encoder()
encode, encode_lines = _encoder.encode, _encoder.encode_lines
decode = msgspec.json.decode


class Channel(Protocol):
    """A transport's way back to the client, for one request."""

    @property
    def congested(self) -> bool:
        """Whether the client has so much unread that optional messages should be dropped."""

    @property
    def streams(self) -> bool:
        """Whether messages can reach the client ahead of the reply."""

    def send(self, message: bytes) -> None: ...

    def finish(self, reply: bytes | None, status: int = 200) -> None:
        """Called once. No reply is due for a notification or a cancelled request."""


class RpcError(ToolError):
    """A failure that is always a JSON-RPC error, never a tool's outcome."""

    def __init__(
        self,
        number: int,
        code: str,
        message: str,
        *,
        status: int = 400,
        data: Json | None = None,
        **more: Any,
    ) -> None:
        super().__init__(message, code=code, **more)
        self.number = number
        self.status = status
        self.data = data or {}

    def to_rpc(self) -> Json:
        return {"code": self.number, "message": self.message, "data": {**self.to_wire(), **self.data}}


def invalid_request(message: str, status: int = 400) -> RpcError:
    return RpcError(INVALID_REQUEST, "INVALID_REQUEST", message, status=status)


def method_not_found(message: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, "METHOD_NOT_FOUND", message, status=404)


def invalid_params(message: str, code: str = "INVALID_PARAMS", **more: Any) -> RpcError:
    return RpcError(INVALID_PARAMS, code, message, **more)


def insufficient_scope(subject: str, scopes: frozenset[str]) -> RpcError:
    message = f"{subject} needs the scopes {' '.join(sorted(scopes))}."
    return RpcError(
        INVALID_REQUEST, "INSUFFICIENT_SCOPE", message, status=403, details={"scopes": sorted(scopes)}
    )


def unavailable(error: ToolError) -> RpcError:
    """The error as JSON-RPC with status 503, for a request that could not be served at all."""
    fields = {name: getattr(error, name) for name in ("retryable", "retry_after", "reference", "hint")}
    return RpcError(INTERNAL_ERROR, error.code, error.message, status=503, **fields)


def too_large(limit: int) -> RpcError:
    message = f"The message is over {limit} bytes, the server's max_message_size."
    return RpcError(INVALID_REQUEST, "MESSAGE_TOO_LARGE", message, status=413)


class ClientInfo(Struct, gc=False):
    name: str | None = None
    version: str | None = None


class RequestMeta(Struct, gc=False):
    progress_token: RequestId | None = field(default=None, name="progressToken")
    version: str | None = field(default=None, name=PREFIX + "protocolVersion")
    capabilities: Json | None = field(default=None, name=PREFIX + "clientCapabilities")
    client: ClientInfo | None = field(default=None, name=PREFIX + "clientInfo")
    log_level: LogLevel | None = field(default=None, name=PREFIX + "logLevel")
    traceparent: Any = None
    tracestate: Any = None


class Reference(Struct):
    type: Literal["ref/prompt", "ref/resource"]
    name: str | None = None
    uri: str | None = None


class TypedSoFar(Struct):
    name: str
    value: str = ""


class CompletionContext(Struct):
    arguments: dict[str, str] | None = None


class NoticeFilter(Struct, rename="camel", omit_defaults=True):
    tools_list_changed: bool | None = None
    prompts_list_changed: bool | None = None
    resources_list_changed: bool | None = None
    resource_subscriptions: list[str] | None = None


class Params(Struct, rename="camel", gc=False):
    """The parameters of every method of the core. Null means absent."""

    meta: RequestMeta | None = field(default=None, name="_meta")
    name: str | None = None
    arguments: Raw = Raw(b"{}")
    uri: str | None = None
    cursor: str | None = None
    input_responses: dict[str, Json] | None = None
    request_state: str | None = None
    protocol_version: str | None = None
    capabilities: Json | None = None
    client_info: ClientInfo | None = None
    request_id: RequestId | None = None
    level: LogLevel | None = None
    ref: Reference | None = None
    argument: TypedSoFar | None = None
    context: CompletionContext | None = None
    notifications: NoticeFilter | None = None


class Incoming(Struct, gc=False):
    """A request, a notification, or the answer to a question."""

    jsonrpc: Literal["2.0"]
    id: RequestId | UnsetType | None = UNSET
    method: str | None = None
    params: Params | None = None
    result: Json | None = None
    error: Json | None = None


class Reply(Struct, tag_field="jsonrpc", tag="2.0", gc=False):
    id: RequestId | UnsetType | None = UNSET
    result: Any = UNSET
    error: Any = UNSET


class Outgoing(Struct, tag_field="jsonrpc", tag="2.0", gc=False):
    method: str
    params: Json
    id: str | UnsetType = UNSET


class Unreadable(Struct):
    """Bytes that are no valid message, with what could be made out of them."""

    error: RpcError
    id: RequestId | None = None
    wants_reply: bool = True


class _MetaOnly(Struct):
    meta: RequestMeta | None = field(default=None, name="_meta")


class _Foreign(Struct):
    id: RequestId
    method: str
    params: _MetaOnly


class _ArgumentsOnly(Struct):
    arguments: Raw = Raw(b"{}")


class _Outline(Struct):
    params: _ArgumentsOnly | None = None


_decode_message = msgspec.json.Decoder(Incoming).decode


def parse(data: bytes) -> Incoming | Unreadable:
    try:
        if not data.isascii():
            data.decode()  # msgspec does not check the parts that it leaves raw.
        return _decode_message(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as problem:
        return _diagnose(data, problem)


def arguments_in(data: bytes) -> Raw | None:
    """Finds them without decoding anything else. None for what is no single message."""
    try:
        return (decode(data, type=_Outline).params or _ArgumentsOnly()).arguments
    except (ValueError, RecursionError):
        return None


def without_escaped_quotes(data: bytes) -> bytes:
    """For measuring JSON without decoding it. Each quote that is left begins or ends a string."""
    return data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data


def parse_foreign(data: bytes) -> Incoming | None:
    """A request of an extension, whose params may reuse the names in `Params` with other types."""
    try:
        request = decode(data, type=_Foreign)
    except (ValueError, RecursionError):
        return None
    return Incoming("2.0", request.id, request.method, Params(request.params.meta))


def _diagnose(data: bytes, problem: Exception) -> Unreadable:
    import json

    if isinstance(problem, RecursionError):
        error = invalid_request(f"The message is nested more than {MAX_NESTING} levels deep.")
        return Unreadable(error, leading_id(data))
    cause = "The message is not UTF-8" if isinstance(problem, UnicodeDecodeError) else str(problem)
    not_json = RpcError(PARSE_ERROR, "PARSE_ERROR", f"{cause}.")
    try:
        loose = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return Unreadable(not_json)
    fields = loose if isinstance(loose, dict) else {}
    id = fields.get("id")
    if type(id) is not int and not (isinstance(id, str) and id.isprintable()):
        id = None
    if not isinstance(problem, msgspec.ValidationError):
        return Unreadable(not_json, id)
    if "`$.params" in cause and isinstance(fields.get("method"), str):
        return Unreadable(invalid_params(f"{cause[-300:]}."), id, wants_reply="id" in fields)
    is_answer = "method" not in fields and ("result" in fields or "error" in fields)
    return Unreadable(invalid_request(f"Not a JSON-RPC 2.0 message: {cause[-300:]}."), id, not is_answer)


def leading_id(data: bytes) -> RequestId | None:
    """The id of a message too large or deep to parse, where it stands first or last as clients put it."""
    import re

    plain, id = (
        rb'"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*',
        rb'"id"\s*:\s*(-?[1-9]\d{0,18}|0|"[ !#-\[\]-~]*")\s*',
    )
    first = re.match(rb"\s*\{\s*(?:%s,\s*)*%s," % (plain, id), data[:512])
    found = first or re.search(rb",\s*%s(?:,\s*%s)*\}\s*\Z" % (id, plain), data[-512:])
    return decode(found[1]) if found else None
