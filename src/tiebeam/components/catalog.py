"""What a running server offers to each caller: look-ups and lists, over a registry that a reload may replace."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cachetools import FIFOCache
from msgspec import Raw

from tiebeam.caller import Caller
from tiebeam.components.base import Kind
from tiebeam.components.registry import Entry, Registry
from tiebeam.content import encode_base64
from tiebeam.errors import ToolError, did_you_mean, nearest, quoted, suggesting
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

_CACHED_PAGES = 256


class Lister:
    """The part of `Extension` that decides what callers see. By default it changes nothing."""

    client_extension: str | None = None
    """The protocol extension, if any, on which `tools_for_client` depends."""
    result_id: bytes | None = None
    """If it keeps results for later requests, a pattern whose group finds a result's id in a message.

    The wire log then masks a call's secrets in each message that names the id.
    """

    def allows(self, entry: Entry, caller: Caller) -> bool:
        """False hides the entry from this caller and refuses it, as if it did not exist."""
        return True

    def filter_list(self, kind: Kind, entries: list[Entry], caller: Caller) -> Sequence[Entry]:
        """The entries to list, out of those that the caller may use. The others can still be called."""
        return entries

    def tools_for_client(self, catalog: "Catalog", entries: list[Entry], is_declared: bool) -> list[Entry]:
        """The tools to list on a client that does, or does not, declare `client_extension`. The answer is kept."""
        return entries

    def describe(self, entry: Entry, item: Json) -> Json:
        """An entry's item in a list. It is kept, so it must be the same for every caller."""
        return item

    def resolve(self, kind: Kind, name: str) -> str | None:
        """For a name that nothing has, the name in the extension's own server that it stands for."""
        return None

    def passed_on(self, entry: Entry, arguments: Json) -> Iterable[tuple[str, Any]]:
        """For a tool that calls others: the name of each, with the part of the arguments that may reach it.

        The wire log masks the secrets in that part. If it is no object, any value in it may be one.
        """
        return ()

    def keeps_result(self, entry: Entry) -> bool:
        """Whether a call to this tool may be answered with a `result_id`."""
        return False


def extensions_of(homes: Sequence[Registry]) -> list[Any]:
    """The extensions that these servers use, each once and in the order of the servers."""
    return list(dict.fromkeys(extension for home in homes for extension in home.extensions))


class Catalog:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._version = -1
        self._listers: list[Lister] = []
        self._is_filtered = False
        self._adapting: dict[Lister, str] = {}
        self._pages: FIFOCache[Any, Json] = FIFOCache(_CACHED_PAGES)

    def replace(self, registry: Registry) -> None:
        self.registry = registry

    def _refresh(self) -> None:
        self._version = self.registry.version
        self._listers = extensions_of(self.registry.family())
        self._is_filtered = any(
            (type(each).allows, type(each).filter_list) != (Lister.allows, Lister.filter_list)
            for each in self._listers
        )
        self._adapting = {each: each.client_extension for each in self._listers if each.client_extension}
        self._pages.clear()

    # Looking up

    def find(self, kind: Kind, name: str, caller: Caller) -> Entry:
        """Raises what the client should be told, if there is none or the caller lacks a scope."""
        entry = self.registry.entries[kind].get(name) or self.under_another_name(kind, name)
        if entry is None or not self._is_offered(entry, caller):
            noun = "template" if kind == "resourceTemplates" else kind[:-1]
            near = nearest(name, (entry.name for entry in self.visible(kind, caller)))
            message, details = f"Unknown {noun} {quoted(name)}.{suggesting(near)}", {"nearest": near}
            raise wire.invalid_params(message, f"UNKNOWN_{noun.upper()}", status=200, details=details)
        return _permitted(entry, caller) if entry.component.scopes else entry

    def find_resource(self, uri: str, caller: Caller) -> tuple[Entry, dict[str, Any]]:
        """The resource at a URI, with the values of its template's variables."""
        found = self.match(uri)
        if found is None or not self._is_offered(found[0], caller):
            near = did_you_mean(uri, (entry.name for entry in self.visible("resources", caller)))
            raise ToolError(f"No resource is at {quoted(uri)}.{near}", code="RESOURCE_NOT_FOUND")
        return _permitted(found[0], caller), found[1]

    def match(self, uri: str) -> tuple[Entry, dict[str, Any]] | None:
        """Like `find_resource`, with no check of the caller. An extension may resolve a URI that nothing matches."""
        if found := self.registry.match(uri):
            return found
        entry = (
            None if uri in self.registry.entries["resources"] else self.under_another_name("resources", uri)
        )
        return (entry, {}) if entry else None

    def may_use(self, entry: Entry, caller: Caller) -> bool:
        return caller.may(entry.component.scopes) and self._is_offered(entry, caller)

    def _is_offered(self, entry: Entry, caller: Caller) -> bool:
        if self._version != self.registry.version:
            self._refresh()
        return entry.component.enabled and (
            not self._is_filtered or all(each.allows(entry, caller) for each in extensions_of(entry.homes))
        )

    def under_another_name(self, kind: Kind, name: str) -> Entry | None:
        """The entry that has this former name, or that an extension resolves it to. None if there are two."""
        if entry := self.registry.renamed.get((kind, name)):
            return entry
        found = {
            copy
            for home in self.registry.family()
            for lister in home.extensions
            if (own := home.entries[kind].get(lister.resolve(kind, name)))
            for copy in own.upwards()
            if self.registry.entries[kind].get(copy.name) is copy
        }
        return found.pop() if len(found) == 1 else None

    # Listing

    def visible(self, kind: Kind, caller: Caller) -> list[Entry]:
        """All that the caller may use, listed or not."""
        entries = list(self.registry.entries[kind].values())  # A tool's thread may be adding one.
        return [entry for entry in entries if self.may_use(entry, caller)]

    def listed(self, kind: Kind, caller: Caller) -> list[Entry]:
        entries = [entry for entry in self.visible(kind, caller) if entry.component.is_listed]
        for lister in self._listers:
            entries = list(lister.filter_list(kind, entries, caller))
        return entries

    def describe(self, entry: Entry) -> Raw:
        """Its item in a list, encoded."""
        if entry.described is None:
            item = entry.component.describe(entry.name)
            for lister in reversed(extensions_of(entry.homes)):
                item = lister.describe(entry, item)
            entry.described = Raw(wire.encode(item))
        return entry.described

    def is_personal(self, caller: Caller) -> bool:
        """Whether another caller might get other lists."""
        return not caller.is_anonymous or bool(self.registry.scopes or self._adapting)

    def page(
        self,
        kind: Kind,
        caller: Caller,
        cursor: str | None,
        size: int | None,
        declares: Callable[[str], bool],
    ) -> Json:
        """One page of a list, kept encoded until something changes."""
        if self._version != self.registry.version:
            self._refresh()
        # An extension may look at anything about the caller, so its filter runs before the cache is asked.
        if self._is_filtered:
            view: Any = tuple(self.listed(kind, caller))
        else:
            view = None if caller.scopes is None else caller.scopes & self.registry.scopes
        declared = tuple(map(declares, self._adapting.values()))
        key = (kind, view, cursor, size, declared)
        if (page := self._pages.get(key)) is None:
            entries = list(view) if self._is_filtered else self.listed(kind, caller)
            for lister, is_declared in zip(self._adapting, declared, strict=True) if kind == "tools" else ():
                entries = lister.tools_for_client(self, entries, is_declared)
            page = self._pages[key] = self._encode_page(kind, entries, cursor, size)
        return page

    def _encode_page(
        self, kind: Kind, entries: Sequence[Entry], cursor: str | None, size: int | None
    ) -> Json:
        start = (
            next((i for i, entry in enumerate(entries) if _cursor(entry) == cursor), None) if cursor else 0
        )
        if start is None:
            raise wire.invalid_params(
                "The cursor is not valid, or the list has changed. Start again without it."
            )
        end = start + (size or len(entries))
        page: Json = {kind: Raw(wire.encode([self.describe(entry) for entry in entries[start:end]]))}
        if end < len(entries):
            page["nextCursor"] = _cursor(entries[end])
        return page


def _permitted(entry: Entry, caller: Caller) -> Entry:
    scopes = entry.component.scopes
    if scopes and not caller.may(scopes):
        raise wire.insufficient_scope("This", scopes)
    return entry


def _cursor(entry: Entry) -> str:
    return encode_base64(entry.name.encode())
