"""Passing one request to the other server. Its arguments and its result stay in their sender's bytes."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from tiebeam import Context
from tiebeam.client import (
    APPS,
    CAPABILITIES,
    LOG_LEVEL,
    ConnectionFailed,
    Fields,
    ProtocolError,
    RequestOptions,
    Session,
)
from tiebeam.extension import Invocation, Json, Request, Worker
from tiebeam.toolkit import wire
from tiebeam.toolsets.mcp import results
from tiebeam.toolsets.mcp.options import Options
from tiebeam.toolsets.mcp.per_caller import PerCaller
from tiebeam.toolsets.mcp.recipients import LOG_LEVELS, RelayedRequest, without_hop_keys
from tiebeam.toolsets.mcp.upstream import ListFollower, Upstream, Watchers

PREPARATION_WAIT = 2
"""Seconds that a call waits for a log level or a subscription to take effect."""
Send = Callable[[Session, str, Any, RequestOptions], Awaitable[Fields]]
"""`client.call_tool`, or `Session.request`."""


class _Params(Struct, gc=False):
    meta: dict[str, Raw] | None = field(default=None, name="_meta")


class _Message(Struct, gc=False):
    params: _Params | None = None


_decode_message = msgspec.json.Decoder(_Message).decode


class Relay:
    """One worker's connections to the other server."""

    def __init__(self, worker: Worker, options: Options, lists: ListFollower) -> None:
        self._worker = worker
        self._options = options
        self._watchers: Watchers = {}
        credentials = options.credentials(worker.settings.http)
        self.shared = Upstream(options, credentials, self._watchers, lists)
        """The connection that reads the lists. It also takes the calls, unless each caller has their own."""
        self.per_caller = PerCaller(options, credentials) if options.per_caller or options.account else None
        self._last_capabilities: tuple[Json | None, Raw] = (None, Raw())

    async def close(self) -> None:
        await asyncio.gather(self.shared.close(), *([self.per_caller.close()] if self.per_caller else []))

    async def send(self, invocation: Invocation, send: Send, subject: str, payload: Any) -> Json:
        """The result in wire form. Cancelling this cancels the request upstream.

        `subject` and `payload` are a tool's name and arguments, or a method and its params.
        """
        upstream = await self._callers_own(invocation) if self.per_caller else self.shared
        try:
            try:
                result = await self._send_over(upstream, invocation, send, subject, payload)
            except ConnectionFailed as failure:
                if failure.status != 401 or failure.was_sent or not self._options.account:
                    raise
                upstream = await self._callers_own(invocation, rejected=await upstream.token())
                result = await self._send_over(upstream, invocation, send, subject, payload)
            return results.as_result(result, invocation, upstream.secrets, is_shared=not self.per_caller)
        except (ConnectionFailed, ProtocolError) as error:
            raise results.as_error(error, invocation, upstream.secrets, self._options.name) from None

    async def _callers_own(self, invocation: Invocation, rejected: str | None = None) -> Upstream:
        assert self.per_caller
        account = self._options.account
        token = await Context(invocation).credential(account, rejected=rejected) if account else None
        return self.per_caller.of(invocation.call.request.caller.id, token)

    async def _send_over(
        self, upstream: Upstream, invocation: Invocation, send: Send, subject: str, payload: Any
    ) -> Fields:
        request, recipients, serial_lock = invocation.call.request, upstream.recipients, upstream.serial_lock
        if serial_lock:
            await serial_lock.acquire()
        relayed, is_abandoned = RelayedRequest(invocation, self._options.questions, upstream.secrets), False
        recipients.in_flight[relayed] = None
        try:
            session = upstream.session or await upstream.connected()
            params = _decode_message(request.data or b"{}").params
            meta = without_hop_keys(params.meta) if params and params.meta else {}
            level = request.log_level
            if session.revision.stateless:
                meta[CAPABILITIES] = self._capabilities(request)
                if level:
                    meta[LOG_LEVEL] = level
            elif level and level != upstream.log_level:
                await _lower_log_level(upstream, session, level)
            if upstream.subscriptions and (updating := upstream.subscriptions.updating):
                await asyncio.wait([updating], timeout=PREPARATION_WAIT)
            options = RequestOptions(relayed, meta, request.meta.progress_token is not None)
            try:
                return await send(session, subject, payload, options)
            except asyncio.CancelledError:
                is_abandoned = True
                raise
        finally:
            recipients.leave(relayed, is_abandoned=is_abandoned)
            if serial_lock:
                serial_lock.release()

    def _capabilities(self, request: Request) -> Raw:
        """The caller's capabilities that the gateway can relay. Cached, since most requests declare the same."""
        declared = request.capabilities
        if declared != self._last_capabilities[0]:
            passed = {
                name: declared[name]
                for name in self._options.questions
                if isinstance(declared.get(name), dict)
            }
            if "sampling" in self._options.questions and self._worker.catalog.registry.sampling_fallback():
                passed.setdefault("sampling", {})
            if request.declares(APPS):
                passed["extensions"] = {APPS: declared["extensions"][APPS]}
            self._last_capabilities = (declared, Raw(wire.encode(passed)))
        return self._last_capabilities[1]

    def watch(self, uri: str, caller: str, changed: Callable[[], None]) -> Callable[[], None]:
        callers = self.per_caller
        watchers = callers.watchers.setdefault(caller, {}) if callers else self._watchers

        def update() -> None:
            upstream = callers.open.get(caller) if callers else self.shared
            if upstream and upstream.subscriptions:
                upstream.subscriptions.update()

        def stop() -> None:
            watchers[uri].remove(changed)
            if not watchers[uri]:
                del watchers[uri]
                update()
            if callers:
                callers.forget(caller)

        watchers.setdefault(uri, []).append(changed)
        update()
        return stop


async def _lower_log_level(upstream: Upstream, session: Session, level: str) -> None:
    """With a handshake the level holds for the whole connection, so it is the lowest that anyone wants."""
    if upstream.log_level is None or LOG_LEVELS.index(level) < LOG_LEVELS.index(upstream.log_level):
        upstream.log_level = level
        if session.offers.get("logging") is not None:
            with contextlib.suppress(ProtocolError, ConnectionFailed, TimeoutError):
                async with asyncio.timeout(PREPARATION_WAIT):
                    await session.request("logging/setLevel", {"level": level})
