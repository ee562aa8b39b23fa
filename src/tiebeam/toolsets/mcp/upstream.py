"""One connection to the other server: opening it, noticing that it has died or hangs, and opening it again."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Protocol

from tiebeam.client import (
    APPS,
    LIST_CAPABILITIES,
    VIEW_TYPE,
    ConnectionFailed,
    Listener,
    ProtocolError,
    Session,
    Subscriptions,
)
from tiebeam.client.http import Credentials
from tiebeam.extension import Json
from tiebeam.toolsets.errors import brief
from tiebeam.toolsets.mcp.options import Options
from tiebeam.toolsets.mcp.recipients import Recipients

CONNECT_TIMEOUT = 120
"""Seconds to start and list. A first `npx` or `uvx` has to download the server."""
WAIT_FOR_RESTART = 10
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30
logger = logging.getLogger("tiebeam")
Watchers = dict[str, list[Callable[[], None]]]
"""For each URI, what to call when it changes."""


class ListFollower(Protocol):
    async def follow(self, session: Session) -> None:
        """Read a new session's lists, and keep reading them. It returns once calls can be made."""

    def changed(self, capability: str) -> None: ...


class Upstream(Listener):
    """The shared connection has `lists`, and always reconnects. A caller's own reconnects only for a call."""

    def __init__(
        self,
        options: Options,
        credentials: Credentials | None,
        watchers: Watchers,
        lists: ListFollower | None = None,
    ) -> None:
        self.session: Session | None = None
        """Set while calls can be made."""
        self.subscriptions: Subscriptions | None = None
        self.recipients = Recipients()
        self.serial_lock = asyncio.Lock() if options.serial else None
        self.log_level: str | None = None
        """The level last sent with logging/setLevel."""
        self.secrets = options.secrets
        self.state = "starting"
        self.problem = ConnectionFailed("no-answer", "It is still starting.")
        self.attempted = asyncio.Event()
        """Set when an attempt to connect has ended, either way."""
        self._options = options
        self._credentials = credentials
        self._token: str | None = None
        self._watchers = watchers
        self._lists = lists
        self._reconnect_now = asyncio.Event()
        self._has_ended = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep_connected(), context=contextvars.Context())

    async def close(self) -> None:
        self._keeper.cancel()
        await asyncio.wait([self._keeper])

    async def connected(self) -> Session:
        """A call that finds the server down makes it start at once, and waits a little."""
        if self.session is None:
            self.attempted.clear()
            self._reconnect_now.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.attempted.wait(), WAIT_FOR_RESTART if self._lists else None)
        if self.session is None:
            raise self.problem.copy(was_sent=False)
        return self.session

    # The transport gets its tokens through these methods, so that we learn which token to hide in results

    async def token(self) -> str | None:
        token = await self._credentials.token() if self._credentials else None
        if token and token != self._token:
            self.secrets = self._options.secrets.including(token, self._token or "")
            self._token = token
        return token

    async def renew(self, refused: str | None, status: int, challenge: Mapping[str, str]) -> bool:
        return self._credentials is not None and await self._credentials.renew(refused, status, challenge)

    # Staying connected

    async def _keep_connected(self) -> None:
        pause, is_first = FIRST_PAUSE, True
        while True:
            began = monotonic()
            was_up = await self._run_connection()
            stops_start_up = is_first and not was_up and self._options.required and self._lists
            if not stops_start_up:  # A failed start-up reports the cause itself.
                logger.warning("%s is not available. %s", self._options.name, self.explanation())
            is_first = False
            if not was_up:
                self._reconnect_now.clear()
                self.attempted.set()
            was_stable = was_up and monotonic() - began > LONGEST_PAUSE
            pause = FIRST_PAUSE if was_stable else min(pause * 2, LONGEST_PAUSE)
            await asyncio.sleep(FIRST_PAUSE)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    self._reconnect_now.wait(), pause - FIRST_PAUSE if self._lists else None
                )

    def explanation(self) -> str:
        """Why it is down, with details that only the operator may see."""
        text = brief(self.secrets.hide(str(self.problem)), 500)
        if self.problem.status == 401 and not self._credentials:
            text += " To lend a login to HTTP callers, set login = true on the toolset."
        return text

    async def _run_connection(self) -> bool:
        """Returns when the connection is gone, and says whether it ever worked."""
        options, was_up = self._options, False
        capabilities: Json = {name: {} for name in sorted(options.questions)}
        capabilities["elicitation"] = {"form": {}, "url": {}}
        capabilities["extensions"] = {APPS: {"mimeTypes": [VIEW_TYPE]}}
        as_caller = bool(options.account) and not self._lists
        session = Session(options.connect(self if self._credentials else None, as_caller), self, capabilities)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await session.open(options.protocol_version)
                self.subscriptions = Subscriptions(session, self._watchers, lists=self._lists is not None)
                if self._lists:
                    await self._lists.follow(session)
                else:
                    with contextlib.suppress(ProtocolError):  # The list says how to call each tool.
                        await session.list_entries("tools")
            self._has_ended.clear()
            if not session.connection.failure:
                self.session, self.state, self.log_level, was_up = session, "up", None, True
                self.recipients.clear_history()
                self._reconnect_now.clear()
                self.attempted.set()
                session.connection.spawn(self._watch_for_hangs(session))
                await self._has_ended.wait()
            self.problem = session.connection.failure or self.problem
        except ConnectionFailed as failure:
            self.problem = failure
        except ProtocolError as error:
            self.problem = ConnectionFailed(
                "refused", f"It refused to start: {brief(self.secrets.hide(str(error)), 300)}"
            )
        except TimeoutError:
            self.problem = ConnectionFailed("no-answer", f"It did not answer within {CONNECT_TIMEOUT} s.")
        except Exception as error:
            self.problem = ConnectionFailed(
                "refused", "It cannot be used.", detail=f"{type(error).__name__}: {error}"
            )
        finally:
            self.session = self.subscriptions = None
            self.state = "down"
            await session.close()
        if was_up:  # Subscribers cannot know what changes while it is away.
            self._tell_all_watchers()
        return was_up

    async def _watch_for_hangs(self, session: Session) -> None:
        """End a silent connection, but only after its calls have ended: a busy server may not answer pings either."""
        connection, limit = session.connection, self._options.hang_timeout
        while True:
            received = connection.messages_received
            await asyncio.sleep(limit / 2)
            if connection.messages_received != received or not (self._lists or self.recipients.awaits_answer):
                continue
            earlier_calls = set(self.recipients.in_flight)
            probe = connection.spawn(self._probe(session))
            await asyncio.wait([probe], timeout=limit / 2)
            while connection.messages_received == received and not (probe.done() and probe.result() is None):
                if self.state == "up":
                    logger.warning("%s does not answer.", self._options.name)
                self.state = "not answering"
                if earlier_calls.isdisjoint(self.recipients.in_flight):
                    silence = ConnectionFailed(
                        "no-answer", f"It did not answer for {limit:g} s, so it is started anew."
                    )
                    connection.end((probe.done() and probe.result()) or silence)
                    return
                await asyncio.sleep(min(limit / 4, 1))
            probe.cancel()
            self.state = "up"

    async def _probe(self, session: Session) -> ConnectionFailed | None:
        """Any answer will do, even a refusal. Some servers ignore pings, but none ignores tools/list."""
        try:
            try:
                async with asyncio.timeout(self._options.hang_timeout / 4):
                    await session.request_once(
                        "server/discover" if session.revision.stateless else "ping", {}
                    )
            except TimeoutError:
                await session.request_once("tools/list", {})
        except ProtocolError:
            pass
        except ConnectionFailed as failure:
            return None if 0 < failure.status < 500 and failure.status != 401 else failure
        return None

    # As the connection's listener, for what belongs to no known request

    def ended(self, reason: ConnectionFailed) -> None:
        self.session = None
        self._has_ended.set()

    def renewed(self) -> None:
        self.log_level = None
        if self.subscriptions:
            self.subscriptions.renew()
        if self._lists:
            for capability in LIST_CAPABILITIES:
                self._lists.changed(capability)
        self._tell_all_watchers()

    def notified(self, method: str, params: Json) -> None:
        if method.endswith("/list_changed") and self._lists:
            self._lists.changed(method.split("/")[1])
        elif method == "notifications/resources/updated":
            for changed in self._watchers.get(str(params.get("uri")), ()):
                changed()
        elif method != "notifications/progress" and (relayed := self.recipients.for_log_message()):
            relayed.notified(method, params)

    async def asked(self, method: str, params: Json) -> Json:
        if method == "roots/list" and "roots" in self._options.questions and not self.recipients.in_flight:
            return {"roots": []}  # Servers ask as they start, before anyone has called.
        return await self.recipients.for_question().asked(method, params)

    def stray(self, data: bytes) -> None:
        logger.debug("%s wrote %d bytes that are no message.", self._options.name, len(data))

    def _tell_all_watchers(self) -> None:
        for uri in self._watchers:
            self.notified("notifications/resources/updated", {"uri": uri})
