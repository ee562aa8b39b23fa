"""What a search knows about one tool."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tiebeam.extension import Json
from tiebeam.extensions.search.words import terms, without_links, words

_LONGEST_TEXT = 4000
_MOST_ARGUMENTS = 200
_MOST_CHOICES = 30


class Document(Struct):
    fields: tuple[Counter[str], ...]
    """The terms of its name and title, its description, its arguments' names and choices, and their descriptions."""
    summary: str
    """The text that `search_model` embeds."""


def read(item: Json) -> Document:
    """From a tool's item in a list."""
    name, title = item["name"], _text(item.get("title") or item.get("annotations", {}).get("title"))
    description = without_links(_text(item.get("description")))
    names, notes = [], []
    for argument, schema in _arguments(item.get("inputSchema")):
        choices = schema.get("enum")
        names += [argument, *map(_text, choices[:_MOST_CHOICES] if isinstance(choices, list) else ())]
        notes.append(without_links(_text(schema.get("description"))))
    texts = (f"{name} {title}", description, " ".join(names), " ".join(notes)[: 2 * _LONGEST_TEXT])
    heading = title or " ".join(words(name, joined=False))
    return Document(tuple(Counter(terms(text)) for text in texts), f"{heading}: {description}")


def _text(value: Any) -> str:
    return value[:_LONGEST_TEXT] if isinstance(value, str) else ""


def _arguments(schema: Any) -> Iterator[tuple[str, Json]]:
    """Each argument's name and schema, nested ones too, the outermost first."""
    unread, count = [schema], 0
    for node in unread:
        if not isinstance(node, dict):
            continue
        named = node.get("properties")
        for name, member in named.items() if isinstance(named, dict) else ():
            if (count := count + 1) > _MOST_ARGUMENTS:
                return
            yield name, member if isinstance(member, dict) else {}
            unread.append(member)
        unread.append(node.get("items"))
        for keyword in ("anyOf", "oneOf", "allOf", "$defs"):
            if isinstance(members := node.get(keyword), list | dict):
                unread += members.values() if isinstance(members, dict) else members
