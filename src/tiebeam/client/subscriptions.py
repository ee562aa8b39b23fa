"""Hearing of changes to a server's lists and resources, in either era."""

import asyncio
import contextlib
from collections.abc import Collection

from tiebeam.client.connection import Listener
from tiebeam.client.errors import ConnectionFailed, ProtocolError
from tiebeam.client.session import LIST_CAPABILITIES, RequestOptions, Session
from tiebeam.protocol.wire import Json

URIS_PER_STREAM = 1000
ACKNOWLEDGE_WAIT = 5
FIRST_PAUSE, LONGEST_PAUSE = 1, 30


class Subscriptions:
    """Keeps the subscriptions at the server equal to `uris`. Notifications go to the connection's listener."""

    def __init__(self, session: Session, uris: Collection[str], *, lists: bool) -> None:
        self.updating: asyncio.Task[None] | None = None
        """Set while the server is being told."""
        self._session = session
        self._uris = uris
        self._told: set[str] = set()
        self._streams: list[asyncio.Task[None]] = []
        changing = [kind for kind in LIST_CAPABILITIES if lists and self._offers(kind, "listChanged")]
        if session.revision.stateless and changing:
            wanted = {f"{kind}ListChanged": True for kind in changing}
            session.connection.spawn(_Stream(session, wanted).keep_open())
        self.renew()

    def renew(self) -> None:
        """Subscribe to everything again, since a new session has no subscriptions."""
        self._told = set()
        self._session.connection.transport.listen()
        self.update()

    def update(self) -> None:
        """Call this when `uris` has changed."""
        if not self.updating and self._offers("resources", "subscribe"):
            self.updating = self._session.connection.spawn(self._catch_up())

    def _offers(self, kind: str, feature: str) -> bool:
        declared = self._session.offers.get(kind)
        return isinstance(declared, dict) and bool(declared.get(feature))

    async def _catch_up(self) -> None:
        try:
            while (wanted := set(self._uris)) != self._told:
                told, self._told = self._told, wanted
                if self._session.revision.stateless:
                    await self._listen_to(sorted(wanted))
                    continue
                for uri in wanted ^ told:
                    method = "resources/subscribe" if uri in wanted else "resources/unsubscribe"
                    with contextlib.suppress(ProtocolError, ConnectionFailed, TimeoutError):
                        async with asyncio.timeout(ACKNOWLEDGE_WAIT):
                            await self._session.request(method, {"uri": uri})
        finally:
            self.updating = None

    async def _listen_to(self, uris: list[str]) -> None:
        """The new streams open before the old ones end, so that no change is missed."""
        parts = [uris[start : start + URIS_PER_STREAM] for start in range(0, len(uris), URIS_PER_STREAM)]
        streams = [_Stream(self._session, {"resourceSubscriptions": part}) for part in parts]
        old = self._streams
        self._streams = [self._session.connection.spawn(each.keep_open()) for each in streams]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ACKNOWLEDGE_WAIT):
                for stream in streams:
                    await stream.is_settled.wait()
        for task in old:
            task.cancel()


class _Stream(Listener):
    def __init__(self, session: Session, wanted: Json) -> None:
        self.is_settled = asyncio.Event()
        """Set once the first attempt was acknowledged or has failed."""
        self._session = session
        self._wanted = wanted
        self._pause = FIRST_PAUSE

    async def keep_open(self) -> None:
        while not self._session.connection.failure:
            with contextlib.suppress(ProtocolError, ConnectionFailed):
                await self._session.request_once(
                    "subscriptions/listen", {"notifications": self._wanted}, RequestOptions(self)
                )
            self.is_settled.set()
            await asyncio.sleep(self._pause)
            self._pause = min(self._pause * 2, LONGEST_PAUSE)

    def notified(self, method: str, params: Json) -> None:
        notify = self._session.connection.listener.notified
        if method != "notifications/subscriptions/acknowledged":
            notify(method, params)
            return
        # Anything may have changed while no stream was open.
        for kind in LIST_CAPABILITIES:
            if f"{kind}ListChanged" in self._wanted:
                notify(f"notifications/{kind}/list_changed", {})
        if self.is_settled.is_set():  # So this stream replaces one that broke.
            for uri in self._wanted.get("resourceSubscriptions", ()):
                notify("notifications/resources/updated", {"uri": uri})
        self.is_settled.set()
        self._pause = FIRST_PAUSE
