"""The body of an answer: reading it within a bound, and turning it into text."""

import json
from collections.abc import Callable

from tiebeam.toolkit import needs_extra

with needs_extra("http"):
    import aiohttp

_SMALL = 64 * 1024
_TEXTS = ("xml", "yaml", "ndjson", "jsonl", "jsonlines", "json-seq", "csv", "graphql", "javascript", "sql")


def is_json(media_type: str) -> bool:
    """Whether it is one JSON value, which application/x-ndjson is not."""
    return media_type.endswith(("/json", "+json", "/x-json"))


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(_TEXTS) or is_json(media_type)


def essence(media_type: str) -> str:
    """The media type without its parameters, such as the charset."""
    return media_type.partition(";")[0].strip().lower()


async def read(
    response: aiohttp.ClientResponse, limit: int, hold: Callable[[int], None] | None = None
) -> bytes:
    """The decompressed body, cut just past the limit. `hold` counts a large body against the memory bound."""
    chunks, size = [], 0
    while size <= limit and (chunk := await response.content.readany()):
        chunks.append(chunk)
        size += len(chunk)
        if hold and size > _SMALL:
            hold(len(chunk))
    return b"".join(chunks)


def as_text(data: bytes, kind: str, charset: str | None) -> tuple[str | None, str | None]:
    """The text, or None for binary data, and a note for the model if the decoding may be wrong."""
    is_utf8 = not charset or charset.lower() == "utf-8"
    encoding = (json.detect_encoding(data) if is_text(kind) else "utf-8-sig") if is_utf8 else str(charset)
    try:
        return data.decode(encoding), None
    except UnicodeError:
        if not is_text(kind):
            return None, None
    except LookupError:
        return None, None
    if charset or is_json(kind):
        return data.decode(encoding, "replace"), "Bytes that are invalid in its charset are shown as \ufffd."
    try:
        return data.decode("cp1252"), "It names no charset and is not UTF-8, so it was read as Windows-1252."
    except UnicodeError:
        return None, None
