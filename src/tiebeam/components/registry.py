"""What a server offers, with all that is mounted in it.

A change is pushed to every server above at once, so that a lookup is one step however deep the mounts go.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from fnmatch import fnmatchcase
from typing import Any, get_args

from msgspec import Raw, Struct

from tiebeam.caller import checked_scopes
from tiebeam.components.base import Component, Kind, check_name
from tiebeam.components.completions import Completer
from tiebeam.components.tools import expand_annotations
from tiebeam.components.uris import spellings
from tiebeam.errors import DefinitionError, ToolError, did_you_mean
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

Sampler = Callable[[Json], Awaitable[Json]]
Watcher = Callable[[str, Any, bool], None]
"""Takes an event's name, its value, and whether every worker must hear of it."""
_versions = itertools.count()


class Entry(Struct, eq=False):
    """A component as one server publishes it."""

    name: str
    component: Component
    homes: tuple[Registry, ...]
    """The chain of mounts, from the server that publishes it down to the one that registered it."""
    timeout: float | None
    own_timeout: float | None
    """The timeout that was set for this very tool, and not for all of a server or a mount."""
    source: Entry | None = None
    copies: list[Entry] = []
    """What it became in the servers that mount this one."""
    described: Raw | None = None
    """Its item in a list, once encoded."""

    former_names: tuple[str, ...] = ()
    """With the namespaces of its mounts, as `name` is."""

    def upwards(self) -> Iterator[Entry]:
        """This entry, and its copies in all the servers above."""
        yield self
        for copy in self.copies:
            yield from copy.upwards()


class Mount(Struct):
    parent: Registry
    namespace: str | None
    include: Sequence[str]
    exclude: Sequence[str]
    options: Mapping[str, Mapping[str, Any]]

    def adopt(self, entry: Entry) -> Entry | None:
        """What an entry of the mounted server becomes in the parent."""
        component, name = entry.component, entry.name
        if not component.is_mountable:
            return None
        shared, own_timeout = self.options.get("*", {}), entry.own_timeout
        options = {option: shared[option] for option in ("scopes", "timeout") if option in shared}
        if component.kind == "tools":
            matches = functools.partial(fnmatchcase, name)
            if not any(map(matches, self.include)) or any(map(matches, self.exclude)):
                return None
            for pattern in filter(matches, self.options):
                given = expand_annotations(self.options[pattern])
                scopes = checked_scopes(given.get("scopes") or ()).union(options.get("scopes") or ())
                options |= {**given, "scopes": sorted(scopes)}
                if pattern != "*":
                    own_timeout = given.get("timeout", own_timeout)
        if options:
            try:
                component = component.with_options(options)
            except DefinitionError as error:
                raise DefinitionError(f"Cannot put those options on {name!r}. {error}") from None
        name = options.get("name") or name
        # URIs stay as they are, because results link to them.
        if self.namespace and component.kind in ("tools", "prompts"):
            name = check_name(f"{self.namespace}_{name}")
        timeout = options.get("timeout") or entry.timeout or entry.homes[0].timeout
        former = (*entry.former_names, *(options.get("former_names") or ()))
        former = tuple(f"{self.namespace}_{each}" if self.namespace else each for each in former)
        homes = (self.parent, *entry.homes)
        return Entry(name, component, homes, timeout, own_timeout, entry, former_names=former)


class Registry:
    def __init__(
        self, info: Json, instructions: str | None, timeout: float | None, vet: Callable[[Entry], None]
    ) -> None:
        """`vet` sees each entry before it is added, and may refuse it."""
        self.info = info
        self.identity = {wire.PREFIX + "serverInfo": {key: info[key] for key in ("name", "version")}}
        self.instructions = instructions
        self.entries: dict[Kind, dict[str, Entry]] = {kind: {} for kind in get_args(Kind)}
        self.renamed: dict[tuple[Kind, str], Entry] = {}
        """Entries by their former names."""
        self.scopes: frozenset[str] = frozenset()
        """Every scope that something here has asked for."""
        self.version = next(_versions)
        """Changes whenever anything here or below does, so that what was derived from it can be dropped."""
        # The runtime gives these three their types and their meaning. The registry only keeps them.
        self.middleware: list[Any] = []
        self.extensions: list[Any] = []
        self.routes: list[Any] = []
        self.completers: list[Completer] = []
        self.error_map: dict[type, Callable[[BaseException], ToolError]] = {}
        self.overrides: dict[Callable[..., Any], Callable[..., Any]] = {}
        """For a dependency, the one to use instead."""
        self.lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None
        self.checks: list[Callable[[], Any]] = []
        self.sampler: Sampler | None = None
        self.watchers: list[Watcher] = []
        self.timeout = timeout
        self._children: list[Registry] = []
        self._mounts: list[Mount] = []
        """Where this one is mounted."""
        self._vet = vet

    def family(self) -> list[Registry]:
        """This one and all below it, each once."""
        return list(dict.fromkeys([self, *(member for child in self._children for member in child.family())]))

    def sampling_fallback(self) -> Sampler | None:
        return next((member.sampler for member in self.family() if member.sampler), None)

    # Changing

    def add(self, component: Component) -> None:
        timeout, former = component.timeout, component.former_names
        self._insert([Entry(component.key, component, (self,), timeout, timeout, former_names=former)])

    def extended(self) -> None:
        """Call this after adding middleware, an extension or a route."""
        for registry in self._ancestry():
            registry.version = next(_versions)
            registry._tell("extended", None, everywhere=False)

    def use(self, extension: Any) -> None:
        self.extensions.append(extension)
        for entry in [entry for entries in self.entries.values() for entry in list(entries.values())]:
            for copy in entry.upwards():
                copy.described = None  # The extension may describe it differently.
        self.extended()

    def mount(self, child: Registry, mount: Mount) -> None:
        members = child.family()
        if self in members:
            raise DefinitionError("A server cannot be mounted in itself.")
        is_running = any(above.watchers for above in self._ancestry())
        if is_running and any(member.lifespan for member in members):
            raise DefinitionError("A server with a lifespan must be mounted before start-up.")
        below = [entry for entries in child.entries.values() for entry in entries.values()]
        self._insert([adopted for entry in below if (adopted := mount.adopt(entry))])
        self._children.append(child)
        child._mounts.append(mount)
        self.extended()

    def _ancestry(self) -> list[Registry]:
        return [self, *(above for mount in self._mounts for above in mount.parent._ancestry())]

    def _insert(self, entries: list[Entry]) -> None:
        """Add the entries here and in every server above, or add none if one is refused."""
        added: set[tuple[Registry, Kind, str]] = set()
        for (
            entry
        ) in entries:  # The loop appends each entry's copies in the servers above, and visits them too.
            registry, kind = entry.homes[0], entry.component.kind
            for name in (entry.name, *entry.former_names):
                if (registry, kind, name) in added:
                    raise _taken(entry, name)
                added.add((registry, kind, name))
            entries += [adopted for mount in registry._mounts if (adopted := mount.adopt(entry))]
        brought: list[tuple[dict[str, Entry], str]] = []
        for entry in entries:  # Vetting may bring in an extension, with tools of its own.
            count = len(tools := entry.homes[0].entries["tools"])
            entry.homes[0]._vet(entry)
            brought += [(tools, name) for name in list(tools)[count:]] if len(tools) > count else []
        for entry in entries:
            registry, kind = entry.homes[0], entry.component.kind
            for name in (entry.name, *entry.former_names):
                if name in registry.entries[kind] or (kind, name) in registry.renamed:
                    raise _taken(entry, name)
        for entry in entries:
            registry, component = entry.homes[0], entry.component
            registry.entries[component.kind][entry.name] = entry
            registry.renamed |= {(component.kind, name): entry for name in entry.former_names}
            registry.scopes |= component.scopes
            registry._changed(component.kind)
            if entry.source:
                entry.source.copies.append(entry)
        for tools, name in brought:  # List an extension's tools after the tool that needs them.
            tools[name] = tools.pop(name)
        for registry in {entry.homes[0] for entry in entries} if brought else ():
            registry._changed("tools")

    def remove(self, kind: Kind, name: str) -> bool:
        entry = self.entries[kind].get(name)
        for copy in entry.upwards() if entry else ():
            if copy.homes[0].entries[kind].get(copy.name) is copy:
                del copy.homes[0].entries[kind][copy.name]
                for former in copy.former_names:
                    del copy.homes[0].renamed[kind, former]
                copy.homes[0]._changed(kind)
        return entry is not None

    def unknown(self, name: str, *kinds: Kind) -> DefinitionError:
        known = [known for kind in kinds or self.entries for known in self.entries[kind]]
        return DefinitionError(
            f"{self.info['name']!r} has nothing named {name!r}.{did_you_mean(name, known)}"
        )

    def switch(self, name: str, enabled: bool) -> None:
        """Enable or disable all that has this name, on every worker."""
        found = [entries[name] for entries in self.entries.values() if name in entries]
        if not found:
            raise self.unknown(name)
        for entry in found:
            for copy in self.set_enabled(entry, enabled):
                copy.homes[0]._tell("switched", (entry.component.kind, copy.name, enabled), everywhere=True)

    def set_enabled(self, entry: Entry, enabled: bool) -> list[Entry]:
        """Switch it in this process, and return each place where it is published."""
        while entry.source:
            entry = entry.source
        copies = list(entry.upwards())
        for copy in copies:
            copy.component.enabled = enabled
            copy.homes[0].version = next(_versions)
        return copies

    def _changed(self, kind: Kind) -> None:
        self.version = next(_versions)
        self._tell("listed", kind, everywhere=False)

    def emit(self, event: str, value: Any, *, everywhere: bool) -> None:
        for registry in self._ancestry():
            registry._tell(event, value, everywhere=everywhere)

    def _tell(self, event: str, value: Any, *, everywhere: bool) -> None:
        for watcher in self.watchers:
            watcher(event, value, everywhere)

    # Reading

    def match(self, uri: str) -> tuple[Entry, dict[str, Any]] | None:
        """The resource at a URI, with the values of its template's variables."""
        fixed = self.entries["resources"]
        if entry := fixed.get(uri) or next(filter(None, map(fixed.get, spellings(uri))), None):
            return (entry, {}) if entry.component.enabled else None
        for entry in list(self.entries["resourceTemplates"].values()):
            variables = entry.component.template.match(uri)  # type: ignore[attr-defined]
            if variables is not None:
                return (entry, variables) if entry.component.enabled else None
        return None


def _taken(entry: Entry, name: str) -> DefinitionError:
    home, kind = entry.homes[0], entry.component.kind
    return DefinitionError(
        f"{name!r} is already {'a former name of ' * ((kind, name) in home.renamed)}one of the {kind} of "
        f"{home.info['name']!r}. "
        "Give it another name or URI, or mount it under a namespace."
    )
