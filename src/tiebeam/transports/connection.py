"""uvicorn's HTTP connection, with the bounds that it lacks, and a way round ASGI for a quick call.

The bounds apply before any token is checked. uvicorn still does all that is not the plainest case.
"""

from __future__ import annotations

from asyncio import Event
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakSet

import httptools
from msgspec import Struct
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from tiebeam.protocol.headers import ScopedHeaders
from tiebeam.transports.app import App
from tiebeam.transports.http import SHORTCUT

MAX_HEAD = 64 * 1024
"""Bytes in a row that are no body: a request line with its headers, or trailers."""
MAX_PIPELINED = 100
_MAX_KNOWN_HEADS, _MAX_REPEATED = 8, 4096
"""Heads that a connection remembers, and the bytes of a request whose head it may remember."""
_DISCARD_RATE = 80_000_000
"""Bytes of refused bodies that are read in a second, over all connections."""
_SHORTEST_PAUSE = 0.002
_PATIENCE_WITH_READERS = 10
"""Times the idle timeout. The kernel hides a slow reader's progress for megabytes at a time."""
_REASON = b"The request's headers must be under %d bytes.\n" % MAX_HEAD
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-type: text/plain\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_REASON), _REASON)
)
_JSON_HEAD = b"HTTP/1.1 200 OK\r\ndate: %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
# Named outright, since `super()` would be looked up anew on each request.
_begin_message = HttpToolsProtocol.on_message_begin
_take_body = HttpToolsProtocol.on_body


class _KnownHead(Struct):
    body_length: int
    headers: ScopedHeaders | None
    """If its requests may be served at once."""
    cycle_fields: dict[str, Any]


class Connection(HttpToolsProtocol):
    _next_discard = 0.0

    def __init__(self, app: App, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._own_app = app
        self._unstarted: RequestResponseCycle | None = None
        """A request whose head is among the bytes being parsed. Its body may be among them too."""
        self._is_parsing = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._room, self._last_progress = MAX_HEAD, monotonic()
        self._last_cycle, self._unsent = self.cycle, 0
        """As of the last idle check."""
        self._overtaken: WeakSet[RequestResponseCycle] | None = None
        """Once the client pipelines, the requests that are no longer the latest."""
        self._known_heads: dict[bytes, _KnownHead] = {}
        self._idle_check = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_check.cancel()
        self._known_heads.clear()  # They point back at this connection.
        if self.cycle:
            self.cycle.on_response = lambda: None  # So does this, where no ASGI task has reset it.
        for cycle in self._overtaken or ():  # uvicorn tells only the latest.
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def retire(self, within: float) -> None:
        self._known_heads.clear()  # They would keep the connection alive.
        super().retire(within)

    def data_received(self, data: Any) -> None:
        cycle = self.cycle
        is_idle = cycle and cycle.response_complete and not cycle.more_body and cycle.scope is self.scope
        may_repeat = (is_idle or not self.scope) and len(data) <= _MAX_REPEATED and type(data) is bytes
        head, _, body = data.partition(b"\r\n\r\n") if may_repeat else (b"", b"", b"")
        if (known := self._known_heads.get(head)) and known.body_length == len(body):
            self._repeat(known, body)
            return
        self._is_parsing = True
        self._parse(data)
        self._is_parsing = False
        if self.cycle and self.cycle.response_complete and self.cycle.more_body:
            self._discard_slowly(len(data))
        if unstarted := self._unstarted:
            self._unstarted = None
            headers = self._own_app.usual_headers(unstarted.scope) if unstarted is self.cycle else None
            if may_repeat:
                self._remember(head, body, headers)
            self._start(unstarted, headers)

    def _discard_slowly(self, size: int) -> None:
        """The body of a refused request must still be read, but need not keep the loop from other callers."""
        now = monotonic()
        Connection._next_discard = max(Connection._next_discard, now) + size / _DISCARD_RATE
        if (pause := Connection._next_discard - now) > _SHORTEST_PAUSE:
            self.flow.pause_reading()
            self.loop.call_later(pause, self._read_on)

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if self._is_parsing:
            self._unstarted = cycle
        else:
            self._run(cycle, app)

    def _start(self, cycle: RequestResponseCycle, headers: ScopedHeaders | None) -> None:
        if headers is None or not self._own_app.serve_at_once(headers, self):
            self._run(cycle, self.app)

    def _run(self, cycle: RequestResponseCycle, app: Any) -> None:
        """Requests with one head share their scope and their event, until a task may change those."""
        scope: Any = {**cycle.scope, "headers": [*cycle.scope["headers"]], "state": self.app_state.copy()}
        if app is self.app:
            scope[SHORTCUT] = self
        if self.scope is cycle.scope:
            self.scope = scope
        cycle.scope, cycle.message_event = scope, Event()
        cycle.message_event.set()
        super()._start_asgi_task(cycle, app)

    def _remember(self, head: bytes, body: bytes, headers: ScopedHeaders | None) -> None:
        """If the parser has read these as one whole and plain request. A client's heads differ little."""
        cycle = self.cycle
        is_whole = cycle.scope is self.scope and not (cycle.more_body or self.pipeline) and cycle.body == body
        if is_whole and body and cycle.keep_alive and not cycle.waiting_for_100_continue:
            if len(self._known_heads) == _MAX_KNOWN_HEADS:
                self._known_heads.clear()
            self._known_heads[head] = _KnownHead(len(body), headers, {**vars(cycle), "body": None})

    def _repeat(self, known: _KnownHead, body: bytes) -> None:
        """Start a request whose head has been parsed before. Parsing takes a sixth of a quick call's time."""
        self._last_progress = monotonic()
        self.cycle = cycle = RequestResponseCycle.__new__(RequestResponseCycle)
        cycle.__dict__ = known.cycle_fields.copy()
        self.scope = cycle.scope
        cycle.body = body  # type: ignore[assignment]
        cycle.default_headers = self.server_state.default_headers
        self._start(cycle, known.headers)

    def _parse(self, data: Any) -> None:
        if len(data) > (room := self._room) > 0 and not self._awaits_body():
            self._parse(data[:room])  # The head must end within this part.
            if self.transport.is_closing():
                return
            data = memoryview(data)[room:]
        self._room -= len(data)
        self._feed(data)
        if self._room <= 0 or len(self.pipeline) > MAX_PIPELINED:
            if not self.transport.is_closing() and (not self.cycle or self.cycle.response_complete):
                self.transport.write(_TOO_LARGE)
            self.transport.close()

    def _awaits_body(self) -> bool:
        return bool(self.cycle and self.cycle.more_body and not self.cycle.response_complete)

    def _feed(self, data: Any) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request.")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])

    def _should_upgrade(self) -> bool:
        return True  # So that uvicorn leaves such a request alone, rather than serve it without its body.

    def _decline_upgrade(self, rest: Any) -> None:
        """Java's client offers h2c on every request. It is read again without the offer."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT" or self.pipeline:
            self.send_400_response("Invalid HTTP request.")
            return
        fields = b"".join(b"%s: %s\r\n" % field for field in self.headers if field[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self._feed(b"%s %s HTTP/%s\r\n%s\r\n%s" % (method, self.url, version, fields, rest))

    def on_message_begin(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            self._overtaken = self._overtaken or WeakSet()
            self._overtaken.add(self.cycle)
        _begin_message(self)

    def on_body(self, body: bytes) -> None:
        self._room, self._last_progress = MAX_HEAD, monotonic()
        cycle: Any = self.cycle
        if cycle and not cycle.body:
            cycle.body = b""  # Adding to this copies nothing, and most parts are taken before the next comes.
        elif cycle and type(cycle.body) is bytes:
            cycle.body = bytearray(cycle.body)
        _take_body(self, body)

    def on_response_complete(self) -> None:
        self._room, self._last_progress = MAX_HEAD, monotonic()
        if self.cycle.response_complete and self.cycle.body:
            self.cycle.body = bytearray()  # A refused request's body would stay until the next request.
        if self.pipeline:
            super().on_response_complete()
        elif self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()

    def _close_if_idle(self) -> None:
        """uvicorn's own timer stops at a request's first byte, and never starts for a silent client."""
        cycle, unsent, now = self.cycle, self.transport.get_write_buffer_size(), monotonic()
        is_open = cycle and not cycle.response_complete
        is_our_turn = is_open and (not cycle.more_body or self.flow.read_paused or self.pipeline)
        has_new_head = is_open and cycle is not self._last_cycle
        if unsent != self._unsent or has_new_head or (is_our_turn and not unsent):
            self._last_progress = now
        self._last_cycle, self._unsent, patience = cycle, unsent, self.timeout_keep_alive
        if (left := self._last_progress + patience * (_PATIENCE_WITH_READERS if unsent else 1) - now) > 0:
            self._idle_check = self.loop.call_later(min(left, patience) + 0.001, self._close_if_idle)
        else:
            self.transport.abort()

    # The shortcut

    def whole_body(self, limit: int) -> bytes | None:
        cycle = self.cycle
        if cycle.more_body or len(cycle.body) > limit or cycle.disconnected or self._overtaken is not None:
            return None
        return bytes(cycle.body)

    def start_later(self, app: Any) -> Callable[[], None]:
        # It may be called from the tool's task, whose context variables must not reach a pipelined request.
        return partial(copy_context().run, self._run, self.cycle, app)

    def send_reply(self, reply: bytes) -> bool:
        cycle = self.cycle
        is_plain = cycle.keep_alive and cycle.default_headers and self._overtaken is None
        if not is_plain or cycle.disconnected or self.flow.write_paused:
            return False
        [(_, date)] = cycle.default_headers
        cycle.response_started = cycle.response_complete = True
        cycle.body = b""  # type: ignore[assignment]
        self.transport.writelines((_JSON_HEAD % (date, len(reply)), reply))
        self.on_response_complete()
        return True

    def unsent(self) -> int:
        return self.transport.get_write_buffer_size()

    async def drained(self) -> None:
        if self.flow.write_paused and not self.transport.is_closing():
            await self.flow.drain()
