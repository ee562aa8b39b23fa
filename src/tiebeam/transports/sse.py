"""The HTTP+SSE transport of 2024-11-05: one stream carries every reply, and requests are posted beside it."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote, urlsplit

from tiebeam.caller import Caller
from tiebeam.errors import outcome_unknown
from tiebeam.protocol import wire
from tiebeam.protocol.headers import Headers
from tiebeam.protocol.session import Session
from tiebeam.protocol.wire import RpcError
from tiebeam.runtime.subscriptions import Listener
from tiebeam.state import digest
from tiebeam.transports.exchange import Exchange, send_json
from tiebeam.transports.stdio import MAX_BACKLOG

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

    from tiebeam.runtime.calls import Calls
    from tiebeam.runtime.dispatch import Dispatcher
    from tiebeam.runtime.subscriptions import Subscriptions
    from tiebeam.settings import Settings
    from tiebeam.state.cluster import Cluster
    from tiebeam.transports.intake import Intake


class _Pipe:
    """Like stdio's: a reply is one more message, and the stream stays open."""

    streams = True

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.send = exchange.send
        self.headers = exchange.headers

    @property
    def congested(self) -> bool:
        return self.exchange.congested

    def finish(self, reply: bytes | None, status: int = 200) -> None:
        if self.exchange.unread > MAX_BACKLOG:
            self.exchange.finish(None)
        elif reply and not self.exchange.finished:
            self.send(reply)


class SseTransport:
    def __init__(
        self,
        settings: Settings,
        intake: Intake,
        dispatcher: Dispatcher,
        calls: Calls,
        subscriptions: Subscriptions,
        cluster: Cluster,
    ) -> None:
        self._settings = settings
        self._intake = intake
        self._dispatcher = dispatcher
        self._calls = calls
        self._subscriptions = subscriptions
        self._cluster = cluster
        self._sessions: dict[str, Session] = {}
        self._signed: dict[str, list[str]] = {}
        """What the id of each open stream says, which spares its posts the check of a signature."""
        self._cluster.on("sse-message", self._take)

    async def stream(
        self, scope: Scope, headers: Headers, caller: Caller, receive: Receive, send: Send
    ) -> None:
        headers[b"accept"] = b"text/event-stream"
        exchange = Exchange(headers, self._calls.memory, caller.id)
        session = Session(pipe=_Pipe(exchange))
        session.opened_by = headers
        record = [self._cluster.id, session.key, digest(caller.id)]
        id = (await self._cluster.signer("sse")).dumps(record)
        public = self._settings.public_url
        base = (
            urlsplit(public).path.rstrip("/").removesuffix("/mcp")
            if public
            else quote(scope.get("root_path", ""))
        )
        # This listener wants no notices. It makes the stream count against max_streams, and end at shutdown.
        place = Listener(exchange, caller, (), (), lambda: self._end(session, exchange))
        self._subscriptions.add(place)
        exchange.send(f"{base}/messages?session_id={id}".encode(), event=b"endpoint")
        self._sessions[session.key], self._signed[id] = session, record
        try:
            await exchange.respond(receive, send, self._settings.keep_alive, at_once=True)
        finally:
            del self._sessions[session.key], self._signed[id]
            self._subscriptions.remove(place)
            self._subscriptions.detach(session.key)

    def _end(self, session: Session, exchange: Exchange) -> None:
        """Running calls have no other way to reply, so the stream outlasts them."""
        if not any(call.request.session is session and not call.settled for call in self._calls.running):
            exchange.finish(None)

    async def post(
        self, scope: Scope, headers: Headers, caller: Caller, receive: Receive, send: Send
    ) -> None:
        cluster = self._cluster
        body, _ = await self._intake.read(headers, caller.id, receive)
        id = parse_qs(scope["query_string"].decode("latin-1")).get("session_id", [""])[0]
        record = self._signed.get(id) or (await cluster.signer("sse")).loads(id, list)
        worker, key, owner = record or ("", "", "")
        is_open = key in self._sessions if worker == cluster.id else await cluster.is_alive(worker)
        if owner != digest(caller.id) or not is_open:
            raise RpcError(
                wire.INVALID_REQUEST,
                "SESSION_NOT_FOUND",
                "The stream has closed. Open /sse again.",
                status=404,
            )
        scopes = None if caller.scopes is None else sorted(caller.scopes)
        values = (key, body.decode("latin-1"), caller.id, scopes, caller.claims)
        handover = cluster.hand_over(worker, "sse-message", *values)
        if handover and (failure := await handover):
            raise outcome_unknown(failure.message) if failure.was_sent else failure
        await send_json(send, 202, b"")

    def _take(self, key: str, body: str, id: str, scopes: list[str] | None, claims: wire.Json) -> None:
        session = self._sessions.get(key)
        if session and session.pipe:
            caller = Caller(id, None if scopes is None else frozenset(scopes), claims)
            call = self._dispatcher.receive(body.encode("latin-1"), session, caller, session.pipe)
            if call and call.request.method == "initialize":
                session.trim()
