"""An operation of an API, and the request that some arguments make of it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from tiebeam import DefinitionError
from tiebeam.extension import Json
from tiebeam.toolkit import encode_exactly
from tiebeam.toolsets.declaring import from_base64

from .bodies import essence, is_json
from .styles import FORM, JSON, Slot, as_string, encoded, header_value, invalid, multipart, pairs, segment
from .upstream import Upstream

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
Fields = list[tuple[Slot, Any]]


class Template:
    """Makes requests. What the config or the caller's identity sets, no argument can set again.

    Args:
        slots: Where each argument goes, by its name, in the order that the API lists them.
        bound: The names of the slots whose values come from the caller's identity.
        reserved: Further names that identify the caller to this API. No argument may send them.
        media_type: That of the body.
        needs_body: Send a body even if no argument goes there.
    """

    def __init__(
        self,
        upstream: Upstream,
        method: str,
        path: str,
        slots: Mapping[str, Slot],
        *,
        bound: Iterable[str] = (),
        reserved: Iterable[str] = (),
        media_type: str | None = None,
        needs_body: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not path.startswith("/"):
            raise DefinitionError("The path must start with /.")
        self.upstream, self.method, self.slots, self.bound = upstream, method, slots, frozenset(bound)
        self._media_type, self._needs_body = media_type or JSON, needs_body
        self._headers = dict(headers or {})
        path, _, written = path.partition("#")[0].partition("?")
        self.pieces = PLACEHOLDER.split(path)
        """The path's encoded text, with the name of a parameter at each odd index."""
        self.pieces[::2] = [quote(text, safe="/%:@!$&'()*+,;=[]") for text in self.pieces[::2]]
        if unfilled := {*self.pieces[1::2]} - {slot.name for slot in slots.values() if slot.place == "path"}:
            raise DefinitionError(f"The path holds {{{min(unfilled)}}}, which is no parameter.")
        self._written = quote(written, safe="/%:@!$&'()*+,;=[]?")
        self.fixed = {
            *upstream.query,
            *(unquote(pair.partition("=")[0]) for pair in written.split("&") if pair),
        }
        """The names of the query parameters that the config sets."""
        self._reserved = {*map(_folded, (*reserved, *(slots[name].name for name in self.bound)))}
        self._order = {slot.name: at for at, slot in enumerate(slots.values()) if slot.place == "field"}

    def fill(self, arguments: Json) -> tuple[str, Any, dict[str, str]]:
        """The path with its query, the body and the headers."""
        segments: dict[str, str] = {}
        query: list[str] = []
        fields: Fields = []
        filenames: Json = {}
        headers = self._headers.copy()
        body: Any = ...
        for name, value in arguments.items():
            slot = self.slots[name]
            value = from_base64(name, value) if slot.binary else value
            if self._reserved and name not in self.bound:
                self._refuse_bound_names(slot, value)
            if slot.place == "path":
                segments[slot.name] = segment(name, slot, value)
            elif slot.place in ("query", "querystring"):
                query += self._query(slot, value)
            elif slot.place == "header":
                headers |= {} if value is None else {slot.name.lower(): header_value(name, slot, value)}
            elif slot.place == "field":
                fields.append((slot, value))
            elif slot.place == "filename":
                filenames[slot.name] = value
            elif isinstance(value, dict) and not self._is_json:
                fields += _members(slot, value)
                body = None
            else:
                body = value
        path = "".join([segments[text] if at % 2 else text for at, text in enumerate(self.pieces)])
        if segments and "/." in path and {".", ".."} & {*path.split("/")}:
            raise invalid("A path argument cannot be . or ..")
        joined = "&".join(filter(None, (self._written, *query, self.upstream.encoded_query)))
        target = f"{path}?{joined}" if joined else path
        if body is ... and not fields and not self._needs_body:
            return target, None, headers
        fields.sort(key=lambda field: self._order.get(field[0].name, len(self.slots)))
        data, media_type = self._body(body, fields, filenames)
        return target, data, {"content-type": media_type, **headers}

    def _query(self, slot: Slot, value: Any) -> list[str]:
        if slot.place == "query":
            found = [*pairs(slot, value)]
        elif slot.media_type == FORM and isinstance(value, dict):
            found = [pair for field in _members(slot, value) for pair in pairs(*field)]
        else:
            return [encoded(encode_exactly(value) if is_json(slot.media_type or "") else value)]
        if self.fixed and (clash := self.fixed.intersection(unquote(name) for name, _ in found)):
            raise invalid(f"The query parameter {min(clash)} is set by the server.")
        return [*map("=".join, found)]

    def _refuse_bound_names(self, slot: Slot, value: Any) -> None:
        """An object's members become names in the query or the body, so one could override a bound parameter."""
        is_spread = slot.explode and slot.style == "form" and not (slot.place == "field" and self._is_json)
        if isinstance(value, dict) and (is_spread or slot.place in ("body", "querystring")):
            for key in (key for key in value if _folded(key) in self._reserved):
                raise invalid(f"{key[:100]} is set by the server, from who the caller is. Leave it out.")

    @property
    def _is_json(self) -> bool:
        return is_json(essence(self._media_type))

    def _body(self, body: Any, fields: Fields, filenames: Json) -> tuple[Any, str]:
        kind = essence(self._media_type)
        if is_json(kind):
            members = {slot.name: value for slot, value in fields}
            if members and body is not ... and not isinstance(body, dict):
                raise invalid("body: It must be an object.")
            whole = members if body is ... else body | members if members else body
            return encode_exactly(whole), self._media_type
        if kind == FORM:
            return "&".join("=".join(pair) for field in fields for pair in pairs(*field)).encode(), FORM
        if kind.startswith("multipart/"):
            return multipart(fields, filenames, kind)
        text = "" if body is ... else body
        return text if isinstance(text, bytes) else as_string(text).encode(), self._media_type


def _members(slot: Slot, value: Json) -> Fields:
    """The fields of a form that is one argument: the known ones in their order, then the others."""
    others = {key: Slot(key, "field", "content") for key in value if key not in slot.members}
    return [
        (field, from_base64(key, value[key]) if field.binary else value[key])
        for key, field in (slot.members | others).items()
        if key in value
    ]


def _folded(name: str) -> str:
    """The name without what some server ignores: Go ignores case, and PHP reads user.id and user_id[] alike."""
    return re.sub(r"[\W_]", "", name.lstrip("[").partition("[")[0].partition("\0")[0]).casefold()
