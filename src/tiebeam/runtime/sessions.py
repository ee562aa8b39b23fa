"""Session ids over HTTP. A signed id carries what the handshake agreed, so that no worker owns a client."""

import asyncio
import os
import time
from weakref import WeakKeyDictionary, WeakValueDictionary

from cachetools import FIFOCache

from tiebeam.caller import Caller
from tiebeam.protocol import wire
from tiebeam.protocol.revisions import REVISIONS
from tiebeam.protocol.session import Session
from tiebeam.protocol.wire import ClientInfo
from tiebeam.runtime.calls import Calls
from tiebeam.runtime.subscriptions import Subscriptions
from tiebeam.settings import Settings
from tiebeam.state import StateFull, digest
from tiebeam.state.cluster import Cluster

_CACHED_SESSIONS = 4096
_MARGIN = 60
"""Seconds by which a session's records outlast it, for clocks that differ."""
_MOST_CLEARED = 1000
_DELETES_AT_ONCE = 100


class Sessions:
    """Issues and reads session ids. Only what changes after the handshake is stored."""

    def __init__(
        self, settings: Settings, cluster: Cluster, calls: Calls, subscriptions: Subscriptions
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._calls = calls
        self._subscriptions = subscriptions
        self._verified: FIFOCache[bytes, tuple[Session, str]] = FIFOCache(_CACHED_SESSIONS)
        self._by_key: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._owners: WeakKeyDictionary[Session, str] = WeakKeyDictionary()
        self._making_room = asyncio.Lock()
        self._cluster.on("session", self._take_change)
        self._cluster.on("sessions-ended", self._take_cutoff)
        self._cluster.on("rejoined", self._verified.clear)

    async def issue(self, session: Session, caller: Caller) -> str:
        names = session.trim()
        expires = time.time() + self._settings.session_lifetime
        record = [
            os.urandom(16).hex(),
            digest(caller.id),
            expires,
            session.revision.version,
            session.capabilities,
            names,
        ]
        return (await self._cluster.signer("session")).dumps(record)

    def recall(self, id: bytes, caller: Caller) -> Session | None:
        """A live session that this worker has already verified for this caller."""
        try:
            session, caller_id = self._verified[id]
        except KeyError:
            return None
        return (
            session
            if caller_id == caller.id and not session.ended and session.expires > time.time()
            else None
        )

    async def verify(self, id: bytes, caller: Caller) -> Session | None:
        if not (record := (await self._cluster.signer("session")).loads(id, list)):
            return None
        key, owner, expires, version, capabilities, names = record
        if owner != digest(caller.id) or expires < time.time():
            return None
        # It is registered before its records are read, so that a change made meanwhile is not missed.
        session = self._by_key.setdefault(key, Session(key=key))
        session.agree(REVISIONS[version], capabilities, ClientInfo(*names))
        session.expires = expires
        self._owners[session] = caller.id
        store = self._cluster.store
        for value in (await store.scan(f"session:{key}:")).values():
            session.apply(*wire.decode(value))
        if any(expires <= float(each) for each in (await store.scan(_cutoffs_of(caller.id))).values()):
            session.apply("ended", "yes")
        self._verified[id] = (session, caller.id)
        return None if session.ended else session

    async def change(self, session: Session, name: str, value: str | None) -> None:
        """Returns once every worker has the change."""
        if session.pipe:
            session.apply(name, value)
            return
        prefix, store = f"session:{session.key}:", self._cluster.store
        if value is None:
            await store.delete(prefix + digest(name))
        else:
            if name == "ended":  # Of an ended session, only the record that it ended is kept.
                await self._delete([key for key in await store.scan(prefix) if not _is_end_mark(key)])
            await self._keep(session, prefix + digest(name), wire.encode([name, value]))
        await self._cluster.broadcast("session", session.key, name, value)

    async def _keep(self, session: Session, address: str, record: bytes) -> None:
        owner = self._owners[session]

        async def put() -> None:
            await self._cluster.store.put(
                address, record, session.expires - time.time() + _MARGIN, owner=owner
            )

        try:
            await put()
        except StateFull:
            async with self._making_room:
                try:
                    await put()
                except StateFull:
                    if not await self._end_oldest(owner):
                        raise
                    await put()

    async def _end_oldest(self, owner: str) -> bool:
        """Replace the records of a caller's oldest ended sessions with one cutoff, which ends all that are as old.

        Otherwise a client that opens a session for each call would fill its share of records for a week.
        """
        store, most = self._cluster.store, min(self._settings.max_records // 32 + 2, _MOST_CLEARED)
        oldest = await store.expiries("session:", owner=owner, most=most)
        if not (marks := [expiry.seconds_left for key, expiry in oldest.items() if _is_end_mark(key)]):
            return False
        cutoff, prefix = time.time() + max(marks) - _MARGIN, _cutoffs_of(owner)
        await store.claim(f"{prefix}{cutoff}", b"%r" % cutoff, max(marks))
        await self._cluster.broadcast("sessions-ended", digest(owner), cutoff)
        await self._delete([key for key, each in (await store.scan(prefix)).items() if float(each) < cutoff])
        await self._delete([key for key, expiry in oldest.items() if expiry.seconds_left <= max(marks)])
        return True

    async def _delete(self, keys: list[str]) -> None:
        for start in range(0, len(keys), _DELETES_AT_ONCE):
            await asyncio.gather(*map(self._cluster.store.delete, keys[start : start + _DELETES_AT_ONCE]))

    def _take_cutoff(self, owner: str, cutoff: float) -> None:
        for session, caller_id in list(self._owners.items()):
            if session.expires <= cutoff and not session.ended and digest(caller_id) == owner:
                self._take_change(session.key, "ended", "yes")

    def _take_change(self, key: str, name: str, value: str | None) -> None:
        if session := self._by_key.get(key):
            session.apply(name, value)
            if session.ended:
                self._subscriptions.detach(key)
                for call in [call for call in self._calls.running if call.request.session is session]:
                    call.cancel()


def _cutoffs_of(owner: str) -> str:
    return f"sessions-ended:{digest(owner)}:"


def _is_end_mark(key: str) -> bool:
    return key.endswith(digest("ended"))
