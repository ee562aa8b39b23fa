"""Converting the content and result types of the official SDK and FastMCP to Tiebeam's."""

from typing import Any

from msgspec.structs import replace
from pydantic_core import to_json

from tiebeam.components.signatures import parts_of
from tiebeam.content import Block, Message, RawResult, ToolResult
from tiebeam.peers import is_from_peer
from tiebeam.peers.options import as_json

_BLOCKS = ("TextContent", "ImageContent", "AudioContent", "ResourceLink", "EmbeddedResource")
_HELPERS = {"Image": "to_image_content", "Audio": "to_audio_content", "File": "to_resource_content"}
_WHOLE = ("CallToolResult", "GetPromptResult", "ReadResourceResult")


class _WireBlock(Block):
    fields: dict[str, Any]

    def to_wire(self) -> dict[str, Any]:
        return self.fields


def mentions_their_types(annotation: Any) -> bool:
    names = (*_BLOCKS, *_HELPERS, *_WHOLE, "ToolResult")
    return any(
        isinstance(part, type) and part.__name__ in names and is_from_peer(part)
        for part in parts_of(annotation)
    )


def as_text(value: Any) -> str:
    """Without an output schema, both libraries write a value that has no JSON form as its `str`."""
    return to_json(value, fallback=str).decode()


def as_ours(value: Any) -> Any:
    """A value of any other type is returned unchanged."""
    if isinstance(value, list | tuple) and any(map(is_from_peer, set(map(type, value)))):
        return [as_ours(item) for item in value]
    if type(value) in (ToolResult, Message):
        return replace(value, content=as_ours(value.content))
    if not is_from_peer(type(value)):
        return value
    name = type(value).__name__
    if name in _BLOCKS:
        return _WireBlock(as_json(value))
    if name in _HELPERS:
        return as_ours(getattr(value, _HELPERS[name])())
    if name in _WHOLE:
        return RawResult({key: field for key, field in as_json(value).items() if key != "resultType"})
    if name == "ToolResult":
        return ToolResult(
            as_ours(value.content), value.structured_content, value.meta, getattr(value, "is_error", False)
        )
    if name.endswith("Message") and hasattr(value, "role"):
        return Message(as_ours(value.content), value.role)
    return value
