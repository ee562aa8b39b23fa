"""The HTTP headers that mirror a request's body from 2026-07-28 on, so that proxies can route by them."""

import binascii
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tiebeam.errors import DefinitionError, quoted
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json, Params, RpcError

Headers = dict[bytes, bytes]
Mirrored = dict[str, tuple[str, ...]]
"""For each header, the path of the argument that it mirrors."""


class ScopedHeaders(dict[bytes, bytes]):
    """A request's headers with its ASGI scope, for a function that takes the request."""

    __slots__ = ("agrees_with", "scope")
    scope: Any
    agrees_with: tuple[str | None, ...]
    """The last body values that passed `check_standard`. Requests that repeat a head can skip that check."""


_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def check_standard(headers: Headers, version: str, method: str, params: Params) -> None:
    said = (version, method, params.name, params.uri)
    if getattr(headers, "agrees_with", None) == said:
        return
    if headers.get(b"mcp-protocol-version") != version.encode():
        _check(headers, "MCP-Protocol-Version", version)
    if headers.get(b"mcp-method") != method.encode():
        _check(headers, "Mcp-Method", method, encodable=False)
    if method in _NAMED_BY:
        check_name(headers, getattr(params, _NAMED_BY[method]))
    if isinstance(headers, ScopedHeaders):
        headers.agrees_with = said


def check_name(headers: Headers, name: str | None) -> None:
    if name is not None and (headers.get(b"mcp-name") != name.encode() or name.startswith("=?")):
        _check(headers, "Mcp-Name", name)


def check_arguments(headers: Headers, mirrored: Mirrored, arguments: Any) -> None:
    for header, path in mirrored.items():
        value = arguments
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        _check(headers, header, value)


def _check(headers: Headers, name: str, value: Any, *, encodable: bool = True) -> None:
    raw = headers.get(name.lower().encode())
    if raw is None and value is None:
        return
    problem = "is missing" if raw is None else "is malformed"
    if raw is not None and (text := _text(raw.strip(b" \t"), encodable)) is not None:
        if isinstance(value, bool):
            value = str(value).lower()
        elif isinstance(value, int | float) and (whole := re.fullmatch(r"(-?\d{1,20})(\.0+)?", text)):
            text = int(whole[1])  # type: ignore[assignment]
        if text == value:
            return
        problem = f"says {quoted(text)}"
    message = f"The {name} header {problem}, while the body says {quoted(value)}."
    raise RpcError(wire.HEADER_MISMATCH, "HEADER_MISMATCH", message)


def _text(raw: bytes, encodable: bool) -> str | None:
    try:
        if encodable and raw.startswith(b"=?base64?") and raw.endswith(b"?="):
            return binascii.a2b_base64(raw[9:-2], strict_mode=True).decode()
        return raw.decode("ascii")
    except ValueError:
        return None


def is_header_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII))


def checked_headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Headers to send, under lower-case names."""
    # A secret that was read from a file often ends in a line break.
    checked = {name.lower(): value.strip() for name, value in (headers or {}).items()}
    for name, value in checked.items():
        if not is_header_name(name) or not value.isprintable():
            raise DefinitionError(f"The header {name!r} holds a character that HTTP does not allow.")
    return checked


def mirrored_arguments(schema: Json) -> Mirrored:
    """The arguments that an input schema marks with x-mcp-header. Clients drop a tool that marks wrongly."""
    found: Mirrored = {}
    for path, node in _marked(schema, ()):
        name = node["x-mcp-header"]
        if not path or node.get("type") not in ("string", "integer", "boolean"):
            rule = "may only mark a string, integer or boolean outside any list, union or reference"
        elif not isinstance(name, str) or not is_header_name(name):
            rule = "must be a valid header name, such as 'Region'"
        elif f"mcp-param-{name}".lower() in map(str.lower, found):
            rule = "is used twice; give each argument its own"
        else:
            found[f"Mcp-Param-{name}"] = path
            continue
        raise DefinitionError(f"x-mcp-header {name!r} {rule}.")
    return found


def _marked(node: Any, path: tuple[str, ...] | None) -> Iterator[tuple[tuple[str, ...] | None, Json]]:
    """Each marked schema, with its path if only `properties` lead there."""
    if isinstance(node, list):
        for item in node:
            yield from _marked(item, None)
    elif isinstance(node, dict):
        for keyword, value in node.items():
            if keyword == "x-mcp-header":
                yield path, node
            elif keyword == "properties" and isinstance(value, dict):
                for name, child in value.items():
                    yield from _marked(child, None if path is None else (*path, name))
            elif isinstance(value, dict | list) and keyword not in ("default", "const", "enum", "examples"):
                yield from _marked(value, None)
