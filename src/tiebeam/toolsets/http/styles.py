"""Values as the text of a path, a query, a header or a form, as OpenAPI's styles define it."""

import mimetypes
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal
from urllib.parse import quote, unquote

from msgspec import Struct

from tiebeam import ToolError
from tiebeam.toolkit import encode_exactly, guess_type, needs_extra

with needs_extra("http"):
    import aiohttp

JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
BYTES = "application/octet-stream"
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}
# Many servers decode %2F before they route, and some decode twice, so encoding a slash is not enough.
_LEAVES_SEGMENT = re.compile(r"(?i)%(25)*(2F|5C|00)|(^|/)(\.|%(25)+2E){1,2}(/|%3B|$)")
_SIGNATURES = {
    b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"%PDF": "application/pdf",
}  # fmt: skip


class Slot(Struct):
    """Where one argument goes."""

    name: str
    """What the API calls it."""
    place: Literal["path", "query", "querystring", "header", "field", "filename", "body"]
    """A "field" is a member of the body. A "filename" names the file in the field that has the same `name`."""
    style: str = "form"
    """One of OpenAPI's, or "json", or "content": JSON for an object and the form style for the rest."""
    explode: bool = True
    slashes: Literal["refuse", "allow", "encode"] = "refuse"
    binary: bool = False
    """The argument is base64, and the API wants the bytes."""
    media_type: str | None = None
    """The media type of its part in a multipart body, or of a whole query string."""
    members: "dict[str, Slot]" = {}
    """The known fields of a form that is one argument, in the document's order."""


def invalid(message: str) -> ToolError:
    return ToolError(message, code="INVALID_ARGUMENTS")


def as_string(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # JSON Schema takes 7.0 for an integer, and few APIs do.
    return value if isinstance(value, str) else encode_exactly(value).decode()


def encoded(value: Any) -> str:
    return quote(value if isinstance(value, bytes) else as_string(value), safe="")


def _flat(value: Any, joiner: str = ",") -> list[str]:
    if isinstance(value, dict):
        return [f"{encoded(name)}{joiner}{encoded(member)}" for name, member in value.items()]
    return [*map(encoded, value)] if isinstance(value, list) else [encoded(value)]


def segment(name: str, slot: Slot, value: Any) -> str:
    """An argument as part of a path."""
    if type(value) is int and slot.style == "simple":
        return str(value)
    if slot.slashes == "encode" and isinstance(value, str) and "%2f" in value.lower():
        value = unquote(value)  # The API's manual asks for group%2Fapp, so a model may write that.
    parts = _flat(as_string(value) if slot.style == "json" else value, "=" if slot.explode else ",")
    if slot.style == "matrix":
        lead = "" if slot.explode and isinstance(value, dict) else f"{encoded(slot.name)}="
        text = "".join(f";{lead}{part}" for part in (parts if slot.explode else [",".join(parts)]))
    else:
        text = "." + ("." if slot.explode else ",").join(parts) if slot.style == "label" else ",".join(parts)
    routed = text if slot.slashes == "refuse" else text.replace("%2F", "/")
    if value is None or "" in routed.split("/") or _LEAVES_SEGMENT.search(routed):
        if slot.slashes != "refuse":
            raise invalid(f"{name}: It is part of the path, so it cannot have an empty, . or .. segment.")
        error = invalid(f"{name}: It is part of the path, so it cannot be empty, . or .., or hold a slash.")
        if "2F" in text.upper():
            error.hint = (
                f"If the API takes a slash here, tell the user: the toolset must list {slot.name} in "
                "encode_slashes (sent as %2F) or allow_slashes (sent as it is)."
            )
        raise error
    return routed if slot.slashes == "allow" else text


def header_value(name: str, slot: Slot, value: Any) -> str:
    text = (
        as_string(value)
        if slot.style == "json"
        else unquote(",".join(_flat(value, "=" if slot.explode else ",")))
    )
    if not text.isprintable() or text != text.strip():
        raise invalid(f"{name}: It is sent as a header, so it cannot hold a line break or end in a space.")
    return text


def pairs(slot: Slot, value: Any) -> Iterator[tuple[str, str]]:
    """An argument as the encoded names and values of a query or a form."""
    name = encoded(slot.name)
    if slot.style == "json" and value is not None:
        yield name, quote(encode_exactly(value), safe="")
    elif value is None or value == []:
        return
    elif slot.style == "deepObject" and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pairs(Slot(f"{slot.name}[{key}]", slot.place, slot.style), member)
    elif not slot.explode:
        delimiter = _DELIMITERS.get(slot.style, ",")
        yield name, delimiter.join(_flat(value, delimiter))
    elif slot.style == "content" and isinstance(value, dict):
        yield name, encoded(value)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from pairs(Slot(key, slot.place, "content"), member)
    else:
        yield from ((name, part) for part in _flat(value))


def multipart(
    fields: list[tuple[Slot, Any]], filenames: Mapping[str, Any], media_type: str
) -> tuple[Any, str]:
    """A body and its content type. `filenames` has a name, or a list of them, for some of the files."""
    writer = aiohttp.MultipartWriter(media_type.partition("/")[2])
    for slot, value in fields:
        items = [(slot.name, item) for item in (value if isinstance(value, list) else [value])]
        if slot.style not in ("content", "json") and not slot.binary:
            items = [(unquote(name), unquote(text)) for name, text in pairs(slot, value)]
        given = filenames.get(slot.name) or []
        names = iter(given if isinstance(given, list) else [given])
        for name, item in items:
            if item is None:
                continue
            disposition = {"name": name}
            if isinstance(item, bytes):
                disposition["filename"], kind = _file(slot, item, next(names, None))
            else:
                kind = slot.media_type or (
                    JSON if isinstance(item, dict | list) else "text/plain; charset=utf-8"
                )
                item = as_string(item).encode()
            if not all(text.isprintable() for text in disposition.values()):
                raise invalid(
                    "The name of a field or a file cannot hold a line break or a control character."
                )
            part = writer.append(item, {"Content-Type": kind})
            # Few servers decode a percent-encoded name, and browsers send it as it is.
            part.set_content_disposition("form-data", quote_fields=False, _charset="utf-8", **disposition)
    return writer, writer.content_type


def _file(slot: Slot, data: bytes, name: str | None) -> tuple[str, str]:
    """Its name and media type. Many APIs judge a file by its extension."""
    declared = slot.media_type if slot.media_type != BYTES else None
    evident = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    kind = declared or evident or guess_type(name or "", asks_system=True) or BYTES
    extension = "" if kind == BYTES else mimetypes.guess_extension(kind.partition(";")[0]) or ""
    return name or slot.name.removesuffix("[]") + extension, kind
