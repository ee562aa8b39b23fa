"""Streamable HTTP, for both eras on one endpoint. This is the hot path, so it is bare ASGI."""

from __future__ import annotations

import types
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import TYPE_CHECKING

from tiebeam.errors import ToolError
from tiebeam.protocol import revisions, wire
from tiebeam.protocol.headers import Headers
from tiebeam.protocol.session import Session
from tiebeam.protocol.wire import Incoming, RpcError, Unreadable
from tiebeam.transports.exchange import WATCH_AFTER, Exchange, Header, Shortcut, send_json
from tiebeam.transports.unattended import Unattended

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

    from tiebeam.caller import Caller
    from tiebeam.observe.wirelog import WireLog
    from tiebeam.runtime.call import Call
    from tiebeam.runtime.dispatch import Dispatcher
    from tiebeam.runtime.memory import Memory
    from tiebeam.runtime.sessions import Sessions
    from tiebeam.runtime.subscriptions import Subscriptions
    from tiebeam.settings import Settings
    from tiebeam.state.cluster import Cluster
    from tiebeam.transports.intake import Intake

    Attend = Callable[[Exchange, Call | None, Scope, Receive, Send], Awaitable[None]]

SESSION = b"mcp-session-id"
SHORTCUT = "tiebeam.shortcut"
"""Its key in the ASGI scope."""
_VERSION = b"mcp-protocol-version"
_WITHOUT_SESSION = {version.encode(): Session(revision) for version, revision in revisions.REVISIONS.items()}
_WITHOUT_SESSION[b""] = Session(revisions.WITHOUT_HEADER)
_STATELESS = revisions.LATEST.version.encode()


class Forbidden(Exception):
    """A reply that must go out with a challenge."""

    def __init__(self, call: Call, error: ToolError, reply: bytes) -> None:
        self.call = call
        self.error = error
        self.reply = reply


@types.coroutine
def _one_turn() -> Generator[None, None, None]:
    """What `asyncio.sleep(0)` does, in half the time."""
    yield


class StreamableHttp:
    def __init__(
        self,
        settings: Settings,
        intake: Intake,
        dispatcher: Dispatcher,
        memory: Memory,
        sessions: Sessions,
        subscriptions: Subscriptions,
        cluster: Cluster,
        wire_log: WireLog | None,
    ) -> None:
        self._settings = settings
        self._intake = intake
        self._dispatcher = dispatcher
        self._memory = memory
        self._sessions = sessions
        self._subscriptions = subscriptions
        self._cluster = cluster
        self._wire_log = wire_log
        self._unattended = Unattended()

    def post_at_once(self, headers: Headers, caller: Caller, shortcut: Shortcut, attend: Attend) -> bool:
        """Begin the usual request without a task. False if it must wait for something, and go to `post`."""
        session = self._known_session(headers, caller)
        if not session or (body := self._intake.read_at_once(headers, caller.id, shortcut)) is None:
            return False
        message = wire.parse(body)
        if not isinstance(message, Incoming) or message.method == "initialize":
            return False
        exchange = Exchange(headers, self._memory, caller.id, shortcut)
        call = self._receive(body, message, session, caller, exchange)
        if not exchange.is_done:
            start = shortcut.start_later(partial(attend, exchange, call))
            if exchange.has_news:
                start()
            else:
                self._unattended.add(exchange, start)
        return True

    async def post(
        self,
        headers: Headers,
        caller: Caller,
        receive: Receive,
        send: Send,
        shortcut: Shortcut | None,
    ) -> None:
        if shortcut and (body := self._intake.read_at_once(headers, caller.id, shortcut)) is not None:
            message = wire.parse(body)
        else:
            body, message = await self._intake.read(headers, caller.id, receive, shortcut)
        is_initialize = isinstance(message, Incoming) and message.method == "initialize"
        if is_handshake := is_initialize and headers.get(_VERSION) != _STATELESS:
            session = Session()
        else:
            session = self._known_session(headers, caller) or await self._find_session(headers, caller, body)

        exchange = Exchange(headers, self._memory, caller.id, None if is_handshake else shortcut)
        call = self._receive(body, message, session, caller, exchange)
        more: tuple[Header, ...] = ()
        if is_handshake and call and call.outcome == "ok":
            more = ((SESSION, (await self._sessions.issue(session, caller)).encode()),)
        await self.respond(exchange, call, receive, send, more, is_young=True)

    def _known_session(self, headers: Headers, caller: Caller) -> Session | None:
        """For a request with a supported version, and with no session or one that this worker remembers."""
        version, id = headers.get(_VERSION, b""), headers.get(SESSION)
        session = _WITHOUT_SESSION.get(version)
        if session and id is not None and version != _STATELESS:
            return self._sessions.recall(id, caller)
        return session

    async def _find_session(self, headers: Headers, caller: Caller, body: bytes) -> Session:
        """For any other request: its session is looked up, or it is refused."""
        version, id = headers.get(_VERSION, b""), headers.get(SESSION)
        if id is not None:
            session = await self._verify(id, caller)
            if version in _WITHOUT_SESSION:
                return session
        elif b"/protocolVersion" in body:
            return _WITHOUT_SESSION[_STATELESS]  # Dispatch compares the two, and knows the request's id.
        raise revisions.unsupported(version.decode("latin-1"))

    def _receive(
        self,
        body: bytes,
        message: Incoming | Unreadable,
        session: Session,
        caller: Caller,
        exchange: Exchange,
    ) -> Call | None:
        call = self._dispatcher.receive(body, session, caller, exchange, exchange.headers, message)
        if not (call or exchange.finished) and isinstance(message, Incoming):
            exchange.streams = False  # An answer or a cancel gets a bare status, however long it takes.
        return call

    async def respond(
        self,
        exchange: Exchange,
        call: Call | None,
        receive: Receive,
        send: Send,
        more: tuple[Header, ...] = (),
        *,
        is_young: bool = False,
    ) -> None:
        try:
            if is_young and not exchange.finished:
                await _one_turn()  # A call that never waits is done after one turn of the loop.
                await exchange.wait(WATCH_AFTER)
            if exchange.status == 403 and exchange.reply and call and call.error:
                raise Forbidden(call, call.error, exchange.reply)
            if not exchange.is_done:
                await exchange.respond(receive, send, self._settings.keep_alive, more)
        finally:
            if not exchange.is_done:
                exchange.close()
            # Earlier revisions say that a dropped connection is no cancel.
            if not exchange.finished and call and call.request.revision.stateless:
                call.cancel()

    async def _verify(self, id: bytes | None, caller: Caller) -> Session:
        if id is None:
            raise wire.invalid_request(
                "POST JSON-RPC here. GET and DELETE need an Mcp-Session-Id.", status=405
            )
        if session := await self._sessions.verify(id, caller):
            return session
        message = "The session has ended or is not valid. Send initialize for a new one."
        raise RpcError(wire.INVALID_REQUEST, "SESSION_NOT_FOUND", message, status=404)

    async def get(self, headers: Headers, caller: Caller, receive: Receive, send: Send) -> None:
        session = await self._verify(headers.get(SESSION), caller)
        exchange = Exchange(headers, self._memory, caller.id)
        if not exchange.streams:
            raise wire.invalid_request("Send Accept: text/event-stream.", status=406)
        channel = self._wire_log.tap(exchange, caller) if self._wire_log else exchange
        listener = self._subscriptions.attach(session, caller, channel)
        self._cluster.post(None, "stream-opened", session.key)
        try:
            await exchange.respond(receive, send, self._settings.keep_alive, at_once=True)
        finally:
            self._subscriptions.detach(session.key, only=listener)

    async def delete(self, headers: Headers, caller: Caller, receive: Receive, send: Send) -> None:
        await self._sessions.change(await self._verify(headers.get(SESSION), caller), "ended", "yes")
        await send_json(send, 200, b"")
