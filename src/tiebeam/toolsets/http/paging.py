"""Telling the model that an answer is one page of a list, and how to ask for the next."""

import contextlib
import re
from typing import Any
from urllib.parse import parse_qs, unquote, urlencode, urljoin, urlsplit

from tiebeam.extension import Json
from tiebeam.toolkit import present

from .request import Template

HEADER = re.compile(
    r"(?i)link$|content-range$|(?!.*(time|duration|latency|speed|cache|limit-))"
    r"(.*-)?(total|totalcount|totalpages|pages?|paging|pagination|next|cursor|continuation|marker|more|truncated)(-|$)"
)
"""The names of the headers in which APIs say that there is more."""
_TOTAL = re.compile(r"(x-)?(wp-|pagination-)?total(-?(count|results|records|items|entries))?")
_NEXT = re.compile(r"(x-)?(pagination-)?next-(.+)")
_LINK = re.compile(r"""<([^<>]*)>((?:[^<"]|"[^"]*+")*+)""")
_RELATION = re.compile(r"""(?i);\s*rel\s*=\s*(?:"([^"]*)"|'?([\w.-]+))""")
_POSITION = re.compile(
    r"(?i)(?!.*(per|size|limit|len)(?![a-oq-z])).*"
    r"(page|cursor|offset|after|before|since|until|start|from|token|skip|marker|continu|(max|min|last)_?id)"
)
"""The names of parameters that say where a page starts, and not how large it is."""


class Pager:
    def __init__(self, template: Template, properties: Json, required: list[str]) -> None:
        self._template, self._properties, self._required = template, properties, required

    def describe(self, headers: dict[str, str], url: str, arguments: Json | None, body: Any) -> Json:
        """What the headers say about further pages. `arguments` is None if the call must not be repeated."""
        links, span = _links(headers.pop("link", "")), headers.get("content-range", "")
        link = links.get("next")
        counts = [text for name, text in headers.items() if _TOTAL.fullmatch(name)] + [span.partition("/")[2]]
        total = next((int(text) for text in counts if re.fullmatch(r"[0-9]{1,18}", text)), None)
        changes = {match[3]: text for name, text in headers.items() if (match := _NEXT.fullmatch(name))}
        following = note = None
        if link is not None or changes:
            if arguments is not None:
                with contextlib.suppress(ValueError):
                    target = self._changed(url, changes) if link is None else urljoin(url, link)
                    following = None if target is None else self._arguments(url, target, arguments)
            note = "This is one page, and there is more. " + (
                "For the next, call this tool again with the arguments in next."
                if following is not None
                else "If this tool has no argument for the next page, narrow the call, or say that the list is partial."
            )
        elif total is not None and links.keys() & {"prev", "first"}:
            note = "This is the last page."
        elif total is not None and isinstance(body, list) and len(body) < total:
            note = f"This holds {len(body)} of {total} items. Page through them, or say that the list is partial."
        return present(note=note, total=total, next=following, nextUrl=link)

    def _changed(self, url: str, changes: dict[str, str]) -> str | None:
        """The URL of the next page, where a header such as X-Next-Page names a query parameter."""
        names = {re.sub(r"[\W_]", "", slot.name).lower(): slot.name for slot in self._template.slots.values()}
        new = {names[key]: text for name, text in changes.items() if (key := name.replace("-", "")) in names}
        parts = urlsplit(url)
        query = urlencode({**parse_qs(parts.query, keep_blank_values=True), **new}, doseq=True)
        return parts._replace(query=query).geturl() if new else None

    def _arguments(self, url: str, target: str, arguments: Json) -> Json | None:
        """The tool's arguments that would request `target`, or None if none can say where the next page starts."""
        before, after = self._values(url), self._values(target)
        following, changed, lacking = dict(arguments), [], []
        slots: dict[tuple[str, str], str] = {
            (slot.place, slot.name): name for name, slot in self._template.slots.items()
        }
        for key in dict.fromkeys([*after, *before]):
            place, wire_name = key
            if before.get(key) == after.get(key) or (place == "query" and wire_name in self._template.fixed):
                continue
            name = slots.get(key)
            if name is None or name not in self._properties:
                lacking += [wire_name] if key in after else []
            elif key in after:
                following[name] = self._typed(name, after[key])
                changed.append(wire_name)
            elif place == "query" and name not in self._required:
                following.pop(name, None)
        # The tool may lack some of the link's parameters, since GitLab's links repeat every default.
        # It must not lack the cursor, or the next call would get this page again.
        is_enough = not lacking or (
            any(map(_POSITION.match, changed)) and not any(map(_POSITION.match, lacking))
        )
        return following if changed and is_enough else None

    def _values(self, url: str) -> dict[tuple[str, str], list[str]]:
        parts, pieces = urlsplit(url), self._template.pieces
        found = {
            ("query", name): texts for name, texts in parse_qs(parts.query, keep_blank_values=True).items()
        }
        # The path may be another one, as GitHub's /repositories/1/issues is for /repos/a/b/issues.
        pattern = "".join("([^/]+)" if at % 2 else re.escape(text) for at, text in enumerate(pieces))
        if match := re.fullmatch(
            re.escape(urlsplit(self._template.upstream.base).path) + pattern, parts.path
        ):
            for name, text in zip(pieces[1::2], match.groups(), strict=True):
                found["path", name] = [unquote(text)]
        return found

    def _typed(self, name: str, texts: list[str]) -> Any:
        schema = self._properties[name]
        if schema.get("type") != "array":
            return _scalar(texts[-1], schema)
        texts = texts if self._template.slots[name].explode else texts[-1].split(",")
        return [_scalar(text, schema.get("items")) for text in texts]


def _links(header: str) -> dict[str, str]:
    """The targets, by their relations."""
    links: dict[str, str] = {}
    for target, parameters in _LINK.findall(header):
        relation = _RELATION.search(parameters)
        # Sentry always links to a next page, and says whether it has results.
        if relation and 'results="false"' not in parameters:
            links = dict.fromkeys((relation[1] or relation[2] or "").lower().split(), target.strip()) | links
    return links


def _scalar(text: str, schema: Any) -> Any:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind in ("integer", "number") and re.fullmatch(r"-?[0-9]{1,30}", text):
        return int(text)
    return text == "true" if kind == "boolean" and text in ("true", "false") else text
