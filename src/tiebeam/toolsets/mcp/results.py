"""The other server's result or failure, as this server's own."""

import functools
from typing import Any

from msgspec import Raw

from tiebeam import MissingCapability, ToolError
from tiebeam.client import ConnectionFailed, Fields, ProtocolError, field, malformed
from tiebeam.extension import Invocation, Json
from tiebeam.toolkit import Secrets, conceal, decode_exactly, encode_exactly, wire
from tiebeam.toolsets.errors import brief, lost
from tiebeam.toolsets.mcp.recipients import without_hop_keys

_URL_REQUIRED = -32042
_NOT_FOUND = -32002
_TURNED_AWAY = {401: "UPSTREAM_UNAUTHORIZED", 403: "UPSTREAM_FORBIDDEN", 429: "RATE_LIMITED"}
_REFUSALS = {
    wire.INVALID_PARAMS: "INVALID_ARGUMENTS",
    wire.METHOD_NOT_FOUND: "UPSTREAM_ERROR",
    _NOT_FOUND: "RESOURCE_NOT_FOUND",
}
_LIST_IN = {"prompts/get": "messages", "resources/read": "contents"}
_NO_CONTENT = Raw(b"[]")
_SHORT_META = 256


def as_result(fields: Fields, invocation: Invocation, secrets: Secrets, *, is_shared: bool) -> Json:
    """Only the few small fields that the gateway must know of are decoded."""
    request = invocation.call.request
    result: Json = fields
    result.pop("resultType", None)
    if secrets:
        result = {name: _hidden(value, secrets) for name, value in result.items()}
    if (raw := result.pop("_meta", None)) is not None and (
        len(raw) > _SHORT_META or _says_anything(bytes(raw))
    ):
        result["_meta"] = _meta_of(raw)
    if request.method == "completion/complete":
        return result
    name = _LIST_IN.get(request.method, "content")
    if not _starts_with(result.setdefault(name, _NO_CONTENT), b"["):
        if name != "content" or field(result, name) is not None:
            raise malformed(f"{name} is no list")
        result[name] = _NO_CONTENT
    if "isError" in result:
        result["isError"] = field(result, "isError") is True
        if result["isError"]:
            result[name] = [_concealed(block) for block in field(result, name)]
    if not request.revision.stateless:
        _fit_handshake(result)
    elif "cacheScope" in result and not (is_shared and request.caller.is_anonymous):
        result["cacheScope"] = "private"
    return result


@functools.lru_cache(64)
def _says_anything(meta: bytes) -> bool:
    """Whether `_meta` has a key to relay. Cached: on 2026-07-28 most results repeat one that only names the server."""
    return bool(_meta_of(Raw(meta)))


def _meta_of(raw: Raw) -> Json:
    meta = field({"_meta": raw}, "_meta")
    return without_hop_keys(meta) if isinstance(meta, dict) else {}


def _starts_with(value: Raw, bracket: bytes) -> bool:
    return memoryview(value)[0] == bracket[0]


def _hidden(value: Raw, secrets: Secrets) -> Raw:
    data = bytes(value)
    if secrets.hide(data) == data:
        return value
    # Replacing in the bytes could leave a number or an escape broken.
    return Raw(encode_exactly(secrets.hide_in(decode_exactly(data))))


def _concealed(block: Any) -> Any:
    is_text = isinstance(block, dict) and isinstance(block.get("text"), str)
    return block | {"text": conceal(block["text"])} if is_text else block


def _fit_handshake(result: Json) -> None:
    """Before 2026-07-28 there are no cache hints, and structured content is an object."""
    result.pop("ttlMs", None)
    result.pop("cacheScope", None)
    if "structuredContent" in result and not _starts_with(value := result["structuredContent"], b"{"):
        if bytes(value) == b"null":
            del result["structuredContent"]
        else:
            result["structuredContent"] = Raw(b'{"result":%s}' % bytes(value))


def as_error(
    error: ConnectionFailed | ProtocolError, invocation: Invocation, secrets: Secrets, name: str
) -> ToolError:
    is_safe = invocation.entry.component.safe
    if isinstance(error, ProtocolError):
        return _refusal(ProtocolError(secrets.hide_in(error.error)), invocation.call.request.method, is_safe)
    message = brief(secrets.hide(error.message))
    if not error.was_sent and (code := _TURNED_AWAY.get(error.status)):
        return ToolError(
            f"The server behind {name} refused. {message}", code=code, retryable=error.status == 429
        )
    if not error.was_sent:
        return lost(f"The server behind {name} is not available. {message}", harmless=True, retry_after=5)
    if is_safe and error.code in ("malformed", "too-large", "not-mcp", "cancelled"):
        return ToolError(f"The server behind {name} gave no result. {message}", code="UPSTREAM_ERROR")
    return lost(f"The server behind {name} gave no result. {message}", harmless=is_safe)


def _refusal(error: ProtocolError, method: str, is_safe: bool) -> ToolError:
    message, data = brief(error), error.data
    if error.code == wire.MISSING_CAPABILITY and isinstance(data.get("requiredCapabilities"), dict):
        return MissingCapability(message, data["requiredCapabilities"])
    if error.code == _URL_REQUIRED:  # The client opens the pages that it names, and calls again.
        return wire.RpcError(error.code, "URL_REQUIRED", message, status=200, data=data)
    if isinstance(data.get("code"), str) and "retryable" in data:  # Tiebeam's own form.
        hint, wait = data.get("hint"), data.get("retryAfter")
        return ToolError(
            message, code=data["code"], retryable=data["retryable"] is True, hint=hint, retry_after=wait
        )
    details = error.error.get("data")
    if error.code == wire.INVALID_PARAMS and method == "resources/read":
        return ToolError(message, code="RESOURCE_NOT_FOUND", details=details)
    if error.code in _REFUSALS or is_safe:
        return ToolError(message, code=_REFUSALS.get(error.code, "UPSTREAM_ERROR"), details=details)
    return lost(f"The server behind this one failed: {message}", harmless=False, details=details)
