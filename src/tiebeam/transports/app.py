"""The ASGI app: start-up and shutdown, the guard, and which handler a request goes to."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from tiebeam.auth import gate, tokens
from tiebeam.auth.configuration import turns_auth_on
from tiebeam.auth.discovery import WELL_KNOWN, Discovery, challenge_as_result
from tiebeam.caller import ANONYMOUS, Caller
from tiebeam.errors import DefinitionError, ToolError
from tiebeam.observe.metrics import view_of
from tiebeam.observe.readiness import Readiness
from tiebeam.protocol import wire
from tiebeam.protocol.headers import ScopedHeaders
from tiebeam.protocol.wire import RpcError
from tiebeam.runtime.assembly import Runtime
from tiebeam.runtime.call import Call
from tiebeam.server import Server, create_runtime
from tiebeam.transports import http
from tiebeam.transports.exchange import Exchange, Shortcut, send_error, send_json
from tiebeam.transports.guard import Guard
from tiebeam.transports.intake import ClientGone, Intake
from tiebeam.transports.routes import Routes
from tiebeam.transports.signals import StopSignals
from tiebeam.transports.sse import SseTransport

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

    from tiebeam.settings import Settings

_OWN_PATHS = ("/mcp", "/sse", "/messages", "/metrics")
ANONYMOUS_OVER_HTTP = Caller(ANONYMOUS.id, frozenset())
_METRICS_TYPE = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")
_SINGLE_HEADERS = (b"mcp-", b"host", b"origin", b"authorization", b"x-api-key")


_SENDER = "tiebeam.sender"
"""Its key in the ASGI scope."""


class _Sender(Struct):
    """Who last sent a request with some head. It decides when the next is looked at, never what it may do."""

    caller_id: str = ""


class App:
    """Starts with its host's lifespan if it is given that, and otherwise on the first request."""

    def __init__(self, server: Server, settings: Settings) -> None:
        self._server = server
        self._settings = replace(settings, http=True)  # Also under `Server.asgi`.
        self._guard = Guard(settings)
        self._has_auth = turns_auth_on(settings)
        if self._guard.exposed and not self._has_auth:
            if not tokens.may_be_in_use(server.name, server.origin, settings):
                raise DefinitionError(
                    f"Anyone who can reach {self._guard.exposed} could call these tools, since auth is off. Set "
                    "TIEBEAM_TOKEN or --oauth-issuer, run tiebeam token create, or accept that with --no-auth."
                )
            self._has_auth = True
        self.runtime: Runtime | None = None
        self._has_lifespan = False
        self._signals: StopSignals | None = None
        self._starting: asyncio.Task[Runtime] | None = None
        self.serve_http: ASGIApp = self._route
        if self._guard.cors_origins:
            from starlette.middleware.cors import CORSMiddleware

            with_cors = CORSMiddleware(
                self._route,
                allow_origins=self._guard.cors_origins,
                allow_methods=["POST", "GET", "DELETE"],
                allow_headers=["*"],  # Tools name their own Mcp-Param headers.
                expose_headers=["Mcp-Session-Id", "MCP-Protocol-Version", "WWW-Authenticate", "Retry-After"],
            )

            async def serve_http(scope: Scope, receive: Receive, send: Send) -> None:
                # RFC 9700 forbids CORS at the authorization endpoint.
                app: ASGIApp = self._route if scope["path"].endswith("/oauth/authorize") else with_cors
                await app(scope, receive, send)

            self.serve_http = serve_http

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self.serve_http(scope, receive, send)
        elif scope["type"] == "lifespan":
            from starlette.routing import Router

            await Router(lifespan=self.lifespan)(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    @contextlib.asynccontextmanager
    async def lifespan(self, _: Any = None) -> AsyncIterator[None]:
        """Give this to the host app as its lifespan, to start early and to be sure of the clean-up."""
        runtime = await self._started()
        self._has_lifespan = True
        try:
            yield
        finally:
            self._has_lifespan = False
            await runtime.calls.finish(self._settings.drain_timeout)
            for task in self._upkeep:
                task.cancel()
            await asyncio.wait(self._upkeep)
            await runtime.stop()
            if self._signals:
                self._signals.restore()
            self.runtime = self._starting = None

    async def _started(self) -> Runtime:
        starting = self._starting
        is_usable = starting and starting.get_loop() is asyncio.get_running_loop()
        if (
            not starting
            or not is_usable
            or (starting.done() and (starting.cancelled() or starting.exception()))
        ):
            starting = self._starting = asyncio.create_task(self._start())
        return await asyncio.shield(starting)

    async def _start(self) -> Runtime:
        settings, runtime = self._settings, create_runtime(self._server, self._settings)
        dispatcher, subscriptions, cluster = runtime.dispatcher, runtime.subscriptions, runtime.cluster
        intake = Intake(settings, dispatcher, runtime.calls.memory, runtime.calls.turns)
        self._http = http.StreamableHttp(
            settings,
            intake,
            dispatcher,
            runtime.calls.memory,
            runtime.sessions,
            subscriptions,
            cluster,
            runtime.log.wire,
        )
        self._sse = SseTransport(settings, intake, dispatcher, runtime.calls, subscriptions, cluster)
        self._catalog, self._turns = runtime.catalog, runtime.calls.turns
        self._routes = Routes(runtime.worker, runtime.extensions)
        self._readiness = Readiness(runtime.catalog, runtime.log)
        await runtime.start(shared=True)
        self._gate = gate.Gate(runtime.worker, subscriptions, is_required=self._has_auth)
        await self._gate.start()
        self._upkeep = [
            asyncio.create_task(work) for work in (self._gate.watch(), runtime.log.metrics.share())
        ]
        if self._signals:
            self._signals.restore()
        self._signals = StopSignals(functools.partial(_drain, runtime))
        self.runtime = runtime
        return runtime

    def usual_headers(self, scope: Any) -> ScopedHeaders | None:
        """For a request whose head lets it be served at once. Requests with the same head share them."""
        if scope["path"] != "/mcp" or scope["method"] != "POST" or self._guard.cors_origins:
            return None
        headers = ScopedHeaders(scope["headers"])
        headers.scope = scope
        scope[_SENDER] = _Sender()
        return headers if len(headers) == len(scope["headers"]) else None

    def serve_at_once(self, headers: ScopedHeaders, shortcut: Shortcut) -> bool:
        """Begin the usual call without an ASGI task. False if anything about it is unusual, so that it needs one."""
        turns = self._turns
        if turns.is_shared and turns.is_flooding(sender := headers.scope[_SENDER].caller_id):
            # Finding out who calls takes long enough that a burst of hundreds would hold up everyone.
            turns.put_behind_flood(sender, shortcut.start_later(self.serve_http))
            return True
        if (caller := self._gate.recall(headers)) is None:
            return False
        try:
            self._guard.check(headers, self._gate.is_required is True)
        except RpcError:
            return False
        return self._http.post_at_once(headers, caller, shortcut, self._attend)

    async def _attend(
        self, exchange: Exchange, call: Call | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            await self._http.respond(exchange, call, receive, send)
        except http.Forbidden as refusal:
            await self._challenge(refusal, scope, send)

    async def _challenge(self, refusal: http.Forbidden, scope: Scope, send: Send) -> None:
        challenge = self._discovery(scope).challenge(refusal.error)
        if self._gate.provider and (result := challenge_as_result(refusal.call, challenge)):
            return await send_json(send, 200, result)
        return await send_json(send, 403, refusal.reply, challenge)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        runtime = self.runtime
        # Without a lifespan, a host's test client may bring a new loop for each request.
        if runtime is None or not (self._has_lifespan or runtime.loop is asyncio.get_running_loop()):
            runtime = await self._started()
        root, method = scope.get("root_path", ""), scope["method"]
        path = scope["path"].removeprefix(root).rstrip("/")
        headers = ScopedHeaders(scope["headers"])
        shortcut = scope.pop(http.SHORTCUT, None)  # Left there, it would form a cycle with its connection.
        try:
            if path in ("/healthz", "/readyz"):  # Probes come under any host name.
                return await self._probe(runtime, send, is_deep=path == "/readyz")
            if len(headers) != len(scope["headers"]):
                headers = _merge_repeated(scope["headers"])
            headers.scope = scope
            self._guard.check(headers, self._gate.is_required is True)
            if self._gate.is_required and path.startswith(WELL_KNOWN) and method in ("GET", "HEAD"):
                metadata = self._discovery(scope).metadata()
                return await send_json(send, 200, metadata)
            is_mcp = path == "/mcp" or (not path and root.endswith("/mcp"))
            if not is_mcp and path not in _OWN_PATHS and self._routes.is_public(scope):
                return await self._routes.app()({"user": ANONYMOUS_OVER_HTTP, **scope}, receive, send)
            if (caller := self._gate.recall(headers)) is None:
                headers = self._gate.with_scope(headers)
                caller = await self._gate.identify(headers)
            if is_mcp:
                if method == "POST":
                    if sender := scope.get(_SENDER):
                        sender.caller_id = caller.id
                    if self._guard.cors_origins:  # CORS adds its headers to what passes through ASGI.
                        shortcut = None
                    await self._http.post(headers, caller, receive, send, shortcut)
                elif method in ("GET", "DELETE"):
                    await (self._http.get if method == "GET" else self._http.delete)(
                        headers, caller, receive, send
                    )
                else:
                    raise wire.invalid_request("POST JSON-RPC here.", status=405)
            elif (method, path) == ("GET", "/sse"):
                await self._sse.stream(scope, headers, caller, receive, send)
            elif (method, path) == ("POST", "/messages"):
                await self._sse.post(scope, headers, caller, receive, send)
            elif path == "/metrics" and method in ("GET", "HEAD"):
                text = runtime.log.metrics.exposition(view_of(runtime.catalog, caller))
                await send_json(send, 200, text, kind=_METRICS_TYPE)
            else:
                user = scope.get("user", caller) if caller.is_anonymous else caller  # A host app may know.
                await self._routes.app()({**scope, "user": user}, receive, send)
        except ClientGone:
            return None
        except http.Forbidden as refusal:
            await self._challenge(refusal, scope, send)
        except ToolError as error:
            error.__traceback__ = None  # Its frames hold the body, and some hold the error in turn.
            if not isinstance(error, RpcError):
                error = wire.unavailable(error)
            peer, *_ = scope.get("client") or [None]
            facts = {"status": error.status, "cause": error.message, "peer": peer}
            runtime.log.event("warning", "Refused a request.", outcome=error.code, **facts)
            more = [(b"allow", b"GET, POST, DELETE")] if error.status == 405 else []
            if error.status in (401, 403) and error.code != "FORBIDDEN":
                more = self._discovery(scope).challenge(error)
            await send_error(send, error, more)
        return None

    def _discovery(self, scope: Scope) -> Discovery:
        return Discovery(self._settings, self._catalog.registry, self._gate.provider, scope)

    async def _probe(self, runtime: Runtime, send: Send, *, is_deep: bool) -> None:
        report: wire.Json = {"status": "draining" if runtime.calls.draining else "ok"}
        if is_deep and not runtime.calls.draining:
            checks = await self._readiness.check()
            has_state = runtime.cluster.healthy and self._gate.is_required is not None
            checks["state"] = has_state and checks.get("state", True)
            report["status"] = "ok" if all(checks.values()) else "unavailable"
            report["checks"] = {name: "ok" if has_passed else "failed" for name, has_passed in checks.items()}
            if details := runtime.extensions.status():
                report["details"] = details
        await send_json(send, 200 if report["status"] == "ok" else 503, wire.encode(report))


def _drain(runtime: Runtime) -> None:
    def begin() -> None:
        runtime.background.spawn(runtime.calls.finish(runtime.settings.drain_timeout))

    if not runtime.loop.is_closed() and not runtime.calls.draining:
        runtime.loop.call_soon_threadsafe(begin)


def _merge_repeated(pairs: list[tuple[bytes, bytes]]) -> ScopedHeaders:
    """A proxy may act on the first of two values and the server on the last, so some may come only once."""
    headers = ScopedHeaders()
    for name, value in pairs:
        if name in headers and name.startswith(_SINGLE_HEADERS):
            if value != headers[name]:
                raise wire.invalid_request(f"The {name.decode('latin-1')[:50]} header came twice.")
        else:
            headers[name] = b"%s, %s" % (headers[name], value) if name in headers else value
    return headers
