"""Which of its media types a request body is sent in, and whether it is a file."""

from tiebeam.extension import Json
from tiebeam.toolsets.http.bodies import is_json
from tiebeam.toolsets.http.styles import BYTES, FORM, JSON, MULTIPART

from .document import as_object

_MERGE_PATCH, JSON_PATCH = "application/merge-patch+json", "application/json-patch+json"
PATCH_STEP = {
    "type": "object",
    "properties": {
        "op": {"enum": ["add", "remove", "replace", "move", "copy", "test"]},
        "path": {"type": "string", "description": "A JSON Pointer."},
        "from": {"type": "string"},
        "value": {},
    },
    "required": ["op", "path"],
}


def is_file(schema: Json) -> bool:
    return schema.get("format") == "binary" or (
        "contentMediaType" in schema and "contentEncoding" not in schema
    )


def is_base64(schema: Json) -> bool:
    """Whether the API itself wants base64. OpenAPI 3.0 says so with `format`, and 3.1 with `contentEncoding`."""
    return schema.get("format") in ("byte", "base64") or schema.get("contentEncoding") == "base64"


def preference(kind: str, media: Json) -> tuple[bool, ...]:
    """A sort key that puts the easiest for a model first: JSON, then forms, then a JSON Patch."""
    if kind in (FORM, MULTIPART) and as_object(media.get("schema")).get("type") == "array":
        return (True,) * 7  # A form cannot hold a bare list.
    is_whole = is_json(kind) and kind != JSON_PATCH
    return (
        kind != JSON,
        kind != _MERGE_PATCH,
        not is_whole,
        kind != FORM,
        kind != MULTIPART,
        kind != JSON_PATCH,
    )


def concrete_type(wildcard: str, schema: Json) -> str:
    if wildcard.startswith("text/"):
        return "text/plain"
    return BYTES if is_file(schema) or wildcard.startswith(("image/", "audio/", "video/")) else JSON
