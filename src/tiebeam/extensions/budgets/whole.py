"""A tool's result, taken apart so that what its two forms have in common is cut only once."""

from typing import Any, Literal

from msgspec import Raw, Struct

from tiebeam.extension import Json, encode_exactly, present
from tiebeam.extensions.budgets.hosts import Budget
from tiebeam.extensions.contents import json_in

MORE = "_more"
MARKS = ("_http", "_replay")
"""What other features say about a result. Every part repeats these."""


class Whole(Struct):
    data: Json | None = None
    """The structured content, or else the JSON in the text. What is no object is wrapped in `result`."""
    blocks: dict[str, Json] = {}
    """The content blocks that do not merely repeat `data`, by position."""
    is_structured: bool = False
    echo: Literal["object", "result"] | None = None
    """What a text block repeated: all of the data, or its `result`."""
    marks: Json = {}
    more: Any = None
    """The `_more` that it came with, from another server. It belongs to the last part."""

    def to_wire(self, data: Json | None, blocks: dict[str, Json], more: Any) -> Json:
        """A result in the forms that the whole had, with some of its data and blocks."""
        note = {MORE: more} if more else {}
        content = [block for block in blocks.values() if block.get("text") != ""]
        # A host that shows only text must not be left with nothing.
        echo = self.echo or ("object" if self.blocks and not content else None)
        if data is not None and echo == "result" and "result" in data:
            content.insert(0, _text(data["result"]))
        elif data is not None and echo:
            content.insert(0, _text(data | note))
            note = {}
        if note:
            content.append(_text(note))
        structured = {**(data or {}), **self.marks, **present(_more=more)} if self.is_structured else None
        return present(content=content, structuredContent=structured and Raw(encode_exactly(structured)))


def _text(value: Any) -> Json:
    return {"type": "text", "text": value if isinstance(value, str) else encode_exactly(value).decode()}


def is_media(block: Json) -> bool:
    """Media are never cut: hosts have separate limits for them, and half an image is of no use."""
    return block.get("type") in ("image", "audio") or "blob" in block.get("resource", ())


def fits(result: Json, budget: Budget) -> bool:
    """Hosts show one form or the other, so each may fill the budget. The result is in plain values."""
    blocks = [block for block in result.get("content") or () if not is_media(block)]
    structured = result.get("structuredContent")
    if structured is not None and budget.size(structured) > budget.limit:
        return False
    if structured is None and budget.quotes_text:
        return budget.size(blocks) <= budget.limit
    sizes = (
        budget.measure(each["text"].encode()) if "text" in each else budget.size(each) for each in blocks
    )
    return sum(sizes) + len(blocks) - 1 <= budget.limit


def take_apart(result: Json, budget: Budget) -> Whole:
    """The result is in plain values. Its media are left out."""
    blocks = [block for block in result.get("content") or () if not is_media(block)]
    structured = result.get("structuredContent")
    whole = Whole(is_structured=structured is not None)
    texts = [block for block in blocks if block.get("type") == "text"]
    longest = max(texts, key=lambda block: len(block["text"]), default=None)
    text = longest and longest["text"]
    parsed = json_in(text) if text else None
    if (value := parsed if structured is None else structured) is not None:
        whole.data = data = dict(value) if isinstance(value, dict) else {"result": value}
        whole.more = data.pop(MORE, None)
        marks = {name: data[name] for name in MARKS if name in data and whole.is_structured}
        bare = {name: each for name, each in data.items() if name not in marks}
        if budget.size(marks) < budget.limit // 4:
            whole.marks, whole.data = marks, bare
        if parsed is not None and parsed in (value, bare) and isinstance(parsed, dict):
            whole.echo = "object"
        elif text and bare.keys() == {"result"} and bare["result"] in (text, parsed or text):
            whole.echo = "result"
    others = (block for block in blocks if not (whole.echo and block is longest))
    whole.blocks = {str(position): block for position, block in enumerate(others)}
    return whole
