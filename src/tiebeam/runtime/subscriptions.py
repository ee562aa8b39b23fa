"""Telling clients that a list or a resource has changed, whichever worker they listen on."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from msgspec import Struct

from tiebeam.caller import Caller
from tiebeam.components.base import Kind
from tiebeam.components.catalog import extensions_of
from tiebeam.components.registry import Entry
from tiebeam.errors import overloaded
from tiebeam.protocol import wire
from tiebeam.protocol.session import Session
from tiebeam.protocol.wire import Channel, Json, Outgoing
from tiebeam.runtime.shares import Shares
from tiebeam.runtime.steps.resource_cache import ResourceCache
from tiebeam.runtime.worker import Worker
from tiebeam.state import digest

MAX_SUBSCRIPTIONS = 1000
LISTS = ("tools", "prompts", "resources")


class Listener(Struct, eq=False):
    channel: Channel
    caller: Caller
    lists: Collection[str]
    uris: Collection[str]
    end: Callable[[], object]
    tag: Json = {}
    watches: dict[str, tuple[Entry, list[Callable[[], object]]]] = {}
    """For each URI that extensions watch on its behalf, the resource and how to stop them."""


class Subscriptions:
    def __init__(self, worker: Worker, resource_cache: ResourceCache) -> None:
        self._worker = worker
        self._settings = worker.settings
        self._catalog = worker.catalog
        self._calls = worker.calls
        self._cluster = worker.cluster
        self._background = worker.background
        self._resource_cache = resource_cache
        self._loop = asyncio.get_running_loop()
        self.listeners: set[Listener] = set()
        self._places = Shares(self._settings.max_streams)
        self._of_session: dict[str, Listener] = {}
        self._due: dict[tuple[str, str | None, Listener | None], None] = {}
        self._in_order = asyncio.Lock()
        self._calls.on_drain(self._end_all)
        self._cluster.on("switched", self._take_switch)
        self._cluster.on("listed", self._take_listed)
        self._cluster.on("updated", self._take_updated)
        self._cluster.on("stream-opened", self.detach)
        self._cluster.on("rejoined", lambda: self._background.spawn(self._catch_up()))
        # Deferred, so that `Sessions` applies the change first.
        self._cluster.on("session", lambda key, *_: self._loop.call_soon(self.follow_session, key))

    def add(self, listener: Listener) -> None:
        self._places.size = self._settings.max_streams  # A reload may change it.
        if self._calls.draining or not self._places.take(listener, listener.caller.id):
            raise overloaded("The server cannot open another stream.")
        self.listeners.add(listener)
        self._watch(listener)

    def remove(self, listener: Listener) -> None:
        self.listeners.discard(listener)
        self._places.release(listener)
        self._watch(listener)

    def follow_session(self, session_key: str) -> None:
        """Call this when a session's subscriptions have changed."""
        if listener := self._of_session.get(session_key):
            self._watch(listener, only_new=True)

    def _watch(self, listener: Listener, *, only_new: bool = False) -> None:
        """Have extensions watch exactly what the listener is subscribed to now."""
        watches, uris = listener.watches, listener.uris if listener in self.listeners else ()
        for uri in {*uris, *watches}:
            if only_new and uri in watches and uri in uris:
                continue
            found = self._catalog.match(uri) if uri in uris else None
            entry = found[0] if found and self._catalog.may_use(found[0], listener.caller) else None
            if uri in watches and watches[uri][0] is entry:
                continue
            _, earlier = watches.pop(uri, (None, []))
            if entry:
                changed = partial(self._tell_one, listener, uri)
                running = (each for each in extensions_of(entry.homes) if each in self._worker.lifespans)
                stops = (each.watch(self._worker, entry, uri, listener.caller, changed) for each in running)
                watches[uri] = (entry, list(filter(None, stops)))
            for stop in earlier:
                stop()

    def _tell_one(self, listener: Listener, uri: str) -> None:
        self._queue("resources", uri, listener)

    def attach(self, session: Session, caller: Caller, channel: Channel) -> Listener:
        """Make this the one stream on which a handshake-era session hears of changes."""
        self.detach(session.key)
        listener = Listener(channel, caller, LISTS, session.subscriptions, lambda: channel.finish(None))
        self.add(listener)
        self._of_session[session.key] = listener
        return listener

    def detach(self, session_key: str, only: Listener | None = None) -> None:
        listener = self._of_session.get(session_key)
        if listener and only in (None, listener):
            del self._of_session[session_key]
            self.remove(listener)
            listener.end()

    def _end_all(self) -> None:
        for listener in list(self.listeners):
            listener.end()

    def on_change(self, event: str, value: Any, everywhere: bool) -> None:
        """Hears of each change to the registry."""
        if everywhere and self._cluster.shared:
            if event == "updated":
                self._resource_cache.forget(value)
            self._calls.hold_replies_for(self._background.spawn(self._spread(event, value)))
        elif event == "updated":
            self._take_updated(value)
        else:
            self._take_listed(value[0] if event == "switched" else value)

    async def _spread(self, event: str, value: Any) -> None:
        if event == "updated":
            await self._cluster.broadcast(event, value)
            return
        # Clients list again when told, so every worker switches before any tells them.
        async with self._in_order:
            try:
                await self._cluster.store.put(f"switch:{digest(*value[:2])}", wire.encode(value), None)
                await self._cluster.broadcast(event, *value, here_too=False)
            finally:
                await self._cluster.broadcast("listed", value[0])

    async def restore_switches(self, is_first_worker: bool) -> None:
        """Components stay enabled or disabled while any worker runs. A fresh start resets them."""
        store = self._cluster.store
        for address, value in (await store.scan("switch:")).items():
            if is_first_worker:
                await store.delete(address)
            else:
                self._take_switch(*wire.decode(value))

    async def _catch_up(self) -> None:
        await self.restore_switches(is_first_worker=False)
        self.renew()

    def renew(self) -> None:
        """Drop cached resources, and tell clients that every list may have changed."""
        self._resource_cache.forget(None)
        for name in LISTS:
            self._take_listed(name)

    def _take_switch(self, kind: Kind, name: str, enabled: bool) -> None:
        registry = self._catalog.registry
        if entry := registry.entries[kind].get(name):
            registry.set_enabled(entry, enabled)

    def _take_listed(self, kind: str) -> None:
        self._queue("resources" if kind == "resourceTemplates" else kind, None)

    def _take_updated(self, uri: str) -> None:
        self._resource_cache.forget(uri)
        self._queue("resources", uri)

    def _queue(self, kind: str, uri: str | None, only: Listener | None = None) -> None:
        # Many changes at once make one notice.
        if not self._due:
            self._loop.call_soon(self._deliver)
        self._due[kind, uri, only] = None

    def _readers_of(self, uri: str, among: Collection[Listener]) -> list[Listener]:
        registry = self._catalog.registry
        subscribed = [each for each in among if uri in each.uris]
        if found := self._catalog.match(uri):
            return [each for each in subscribed if self._catalog.may_use(found[0], each.caller)]
        # It is gone, and its scopes with it, so only a caller with every scope may hear of it.
        return [each for each in subscribed if each.caller.may(registry.scopes)]

    def _deliver(self) -> None:
        due, self._due = self._due, {}
        for kind, uri, only in due:
            if uri is None and kind == "resources":  # A URI may now belong to another resource.
                for listener in self.listeners:
                    self._watch(listener)
            if uri is None:
                method, params = f"notifications/{kind}/list_changed", {}
                audience = [listener for listener in self.listeners if kind in listener.lists]
            else:
                method, params = "notifications/resources/updated", {"uri": uri}
                audience = self._readers_of(uri, self.listeners & {only} if only else self.listeners)
            for listener in audience:
                if listener.channel.congested:
                    listener.end()  # It will open a new stream and catch up.
                else:
                    listener.channel.send(wire.encode(Outgoing(method, {**params, **listener.tag})))
