"""An API's answer as a tool's result: its body, and what its status and headers add."""

import contextlib
import functools
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from tiebeam import Audio, EmbeddedResource, Image, ToolError, ToolResult
from tiebeam.extension import Json
from tiebeam.toolkit import Secrets, exact_number, needs_extra, present

from . import paging
from .bodies import as_text, is_json
from .failures import header

with needs_extra("http"):
    import aiohttp

MEMBER = "_http"
"""Holds what the status and headers say. VS Code shows the model only the structured content, so it goes there."""
_POINTERS = {"location", "operation-location", "azure-asyncoperation", "retry-after"}
_DESCRIPTIONS = {"content-type", "content-length", "last-modified", "etag", "allow"}
_STATUS_NOTES = {
    202: "The API has accepted the request, and may not have carried it out yet.",
    206: "This is only a part of the whole.",
    207: "Each part has its own status, and some may have failed.",
}


def _exact(text: str) -> float | str:
    return number if isinstance(number := exact_number(text), float) else text


_decode = msgspec.json.Decoder(float_hook=_exact).decode
"""Reads JSON. A number that a float would round stays whole, as a string."""


def too_large(limit: int, is_read: bool) -> ToolError:
    what = "The API's answer" if is_read else "The API did what was asked, but its answer"
    hint = "Ask for less, with a filter or a smaller page." if is_read else "Do not repeat the call."
    message = f"{what} is over {limit} bytes, the max_response_size."
    return ToolError(message, code="RESULT_TOO_LARGE", hint=hint)


def result(
    response: aiohttp.ClientResponse,
    data: bytes,
    secrets: Secrets,
    shown: Collection[str],
    describe_pages: Callable[[dict[str, str], Any], Json],
) -> ToolResult:
    """`shown` names further headers to pass on."""
    status, is_empty = response.status, not data or response.status == 303
    content, value, doubt = (None, None, None) if is_empty else _content(response, data, secrets)
    wanted = {*shown, *_DESCRIPTIONS} if response.method in ("HEAD", "OPTIONS") else shown
    names = [name for name in map(str.lower, response.headers) if _is_always_shown(name) or name in wanted]
    if not (names or doubt or is_empty or status in _STATUS_NOTES):
        return ToolResult(content or "", value)

    headers = {name: secrets.hide(text) for name in names if (text := header(response, name))}
    location, pages = headers.pop("location", None), describe_pages(headers, value)
    notes = " ".join(filter(None, (pages.pop("note", None), _STATUS_NOTES.get(status), doubt)))
    about = present(location=location, note=notes or None, **pages, headers=headers or None)
    if is_empty:
        return ToolResult(structured_content={"status": status, **about})
    if not about:
        return ToolResult(content or "", value)
    extra = {MEMBER: {"status": status, **about}}
    if value is not None:
        value = (value if isinstance(value, dict) and MEMBER not in value else {"result": value}) | extra
    return ToolResult([content or "", msgspec.json.encode(extra).decode()], value)


@functools.lru_cache(maxsize=1024)
def _is_always_shown(name: str) -> bool:
    return name in _POINTERS or bool(paging.HEADER.match(name))


def _content(response: aiohttp.ClientResponse, data: bytes, secrets: Secrets) -> tuple[Any, Any, str | None]:
    """The content block, the JSON value if there is one, and a note where the text is in doubt."""
    kind = response.content_type if "content-type" in response.headers else ""
    if kind.startswith(("image/", "audio/")) and not kind.endswith("+xml"):
        return (Image if kind.startswith("image/") else Audio)(secrets.hide(data), kind), None, None
    text, doubt = as_text(data, kind, response.charset)
    if doubt:  # Hide secrets in the bytes, since decoding with a wrong charset would disguise them.
        text, doubt = as_text(secrets.hide(data), kind, response.charset)
    if text is None:
        return EmbeddedResource("tiebeam://result", secrets.hide(data), kind or None), None, None
    text = secrets.hide(text)
    if is_json(kind):
        with contextlib.suppress(ValueError, RecursionError):
            return text, _decode(text), doubt
    return text, None, doubt
