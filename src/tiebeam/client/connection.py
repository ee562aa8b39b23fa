"""JSON-RPC over any transport: each request gets its reply, and what else arrives goes to a listener."""

import abc
import asyncio
import contextvars
import json
import re
from collections.abc import Coroutine, Mapping
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from tiebeam.client.errors import ConnectionFailed, ProtocolError, malformed
from tiebeam.protocol import wire
from tiebeam.protocol.revisions import Revision
from tiebeam.protocol.wire import PREFIX, Json

MAX_QUESTIONS = 1000
"""How many of its own requests one server may have waiting for our answer."""
Fields = dict[str, Raw]
"""A result, with each field still in the server's own bytes."""


class _Incoming(Struct, gc=False):
    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str | None = None
    params: Json | None = None
    result: Fields | None = None
    error: Any = None


class _Outgoing(Struct, tag_field="jsonrpc", tag="2.0", gc=False):
    id: int | UnsetType
    method: str
    params: Json


_decode = msgspec.json.Decoder(_Incoming).decode


def field(result: Mapping[str, Raw], name: str, kind: Any = Any) -> Any:
    """One field's value, or None if it is absent or null."""
    try:
        return wire.decode(result[name], type=kind | None) if name in result else None
    except (ValueError, RecursionError) as error:
        raise malformed(f"{name}: {error}") from None


def decoded(result: Fields) -> Json:
    return {name: field(result, name) for name in result}


class Listener:
    """Receives all that a server sends besides results. A request may have its own; the connection's gets the rest."""

    __slots__ = ()

    def notified(self, method: str, params: Json) -> None:
        """A notification has come."""

    async def asked(self, method: str, params: Json) -> Json:
        """The answer to a question. A `ProtocolError` refuses it."""
        raise ProtocolError({"code": wire.METHOD_NOT_FOUND, "message": "Method not found."})

    def stray(self, data: bytes) -> None:
        """Something has come that is no message, or answers no request."""

    def ended(self, reason: ConnectionFailed) -> None:
        """The connection is gone."""

    def renewed(self) -> None:
        """The server had lost the session, and with it all subscriptions. There is a new one."""


class Transport(abc.ABC):
    """Carries messages, each of which is JSON on one line."""

    is_http = False
    revision: Revision | None = None
    """Set by the session."""

    @abc.abstractmethod
    async def open(self, connection: "Connection") -> None:
        """From now on, hand the connection whatever arrives. It may be opened again after `close`."""

    @abc.abstractmethod
    def request(self, id: int, method: str, data: bytes, headers: Mapping[str, str] | None) -> None: ...

    @abc.abstractmethod
    def tell(self, data: bytes) -> "asyncio.Future[None] | None":
        """Send a notification or an answer. HTTP may reorder messages, so it returns a future for the delivery."""

    def abandon(self, id: int) -> bool:
        """Stop waiting for this reply. True if the server still needs a `notifications/cancelled`."""
        return True

    def listen(self) -> None:  # noqa: B027
        """Before 2026-07-28: open the stream for messages that belong to no request."""

    @abc.abstractmethod
    async def close(self) -> None: ...


class Connection:
    def __init__(self, transport: Transport, listener: Listener) -> None:
        self.transport = transport
        self.listener = listener
        self.pending: dict[int, asyncio.Future[Fields]] = {}
        self.listeners: dict[Any, Listener] = {}
        """By a request's id, which is also its progress token, or by a task's id."""
        self.messages_received = 0
        self.failure: ConnectionFailed | None = None
        self._last_id = 0
        self._loop = asyncio.get_running_loop()
        self._questions: dict[int | str, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run something for at most as long as the connection lasts, outside any caller's context."""
        task = self._loop.create_task(work, context=contextvars.Context())
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def close(self) -> None:
        self.end(ConnectionFailed("connection-lost", "The connection was closed."))
        try:
            await self.transport.close()
        finally:
            for task in self._background:
                task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    # Sending

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    async def request(
        self,
        id: int,
        method: str,
        params: Json,
        listener: Listener | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Fields:
        """Cancelling this cancels the request."""
        if self.failure:
            raise self.failure.copy(was_sent=False)
        data = wire.encode(_Outgoing(id, method, params))
        reply: asyncio.Future[Fields] = self._loop.create_future()
        self.pending[id] = reply
        if listener:
            self.listeners[id] = listener
        try:
            self.transport.request(id, method, _one_line(data), headers)
            return await reply
        except asyncio.CancelledError:
            # A server that is still starting up may take a cancel for a broken handshake.
            if self.transport.abandon(id) and method not in ("initialize", "server/discover"):
                self.notify("notifications/cancelled", {"requestId": id})
            raise
        finally:
            del self.pending[id]
            self.listeners.pop(id, None)

    def notify(self, method: str, params: Json) -> asyncio.Future[None] | None:
        return None if self.failure else self.transport.tell(wire.encode(_Outgoing(UNSET, method, params)))

    # What the transport calls

    def receive(self, data: bytes, origin: int | None = None) -> None:
        """`origin` is the id of the request whose HTTP response carried the message."""
        try:
            if not data.isascii():
                data.decode()  # msgspec does not check the parts that it leaves raw.
            message = _decode(_one_line(data))
        except (ValueError, RecursionError):
            self._receive_unreadable(data, origin)
            return
        self.messages_received += 1
        if message.method is not None:
            self._receive_call(message.id, message.method, message.params or {}, origin)
            return
        # A server that refuses a request unread does not know its id.
        id = origin if origin and message.error is not None and message.id not in self.pending else message.id
        reply = self.pending.get(id)  # type: ignore[arg-type]
        if reply is None:
            if not (isinstance(id, int) and 0 < id <= self._last_id):  # An id of ours is just a late reply.
                self.listener.stray(data)
        elif reply.done():
            pass
        elif message.error is not None:
            reply.set_exception(ProtocolError(message.error))
        elif message.result is None:
            reply.set_exception(malformed("it has neither a result nor an error"))
        else:
            reply.set_result(message.result)

    def fail(self, id: int, error: Exception) -> None:
        if (reply := self.pending.get(id)) and not reply.done():
            reply.set_exception(error)

    def is_waiting(self, id: int) -> bool:
        return id in self.pending and not self.pending[id].done()

    def end(self, reason: ConnectionFailed) -> None:
        if self.failure is None:
            self.failure = reason
            for id in self.pending:
                self.fail(id, reason.copy(was_sent=True))
            for task in self._questions.values():
                task.cancel()
            self.listener.ended(reason)

    def _receive_unreadable(self, data: bytes, origin: int | None) -> None:
        """Repair the message if possible. If not, fail the request that it answers now, not at its deadline."""
        start = data.find(b'{"')
        try:
            if data.lstrip()[:1] == b"[" and not data[1:start].strip():
                for item in wire.decode(data, type=list[Raw]):  # A batch, as 2025-03-26 allows.
                    self.receive(bytes(item), origin)
                return
        except (ValueError, RecursionError):
            pass
        if (whole := _without_lone_surrogates(data)) != data:
            self.receive(whole, origin)
            return
        self.listener.stray(data)
        if b'"jsonrpc"' not in data:
            return
        if start > 0 and b"{" not in data[:start]:  # The server printed text without a line break.
            self.receive(data[start:], origin)
            return
        try:
            loose = json.loads(data.decode(errors="replace"))
            id = None if "method" in loose else loose.get("id")
        except (ValueError, RecursionError, TypeError, AttributeError):
            id = wire.leading_id(data) if b'"method"' not in data[:512] else None
        if isinstance(id, int):
            self.fail(id, malformed("it is not valid JSON in UTF-8, or its result is no object"))

    def _receive_call(self, id: int | str | None, method: str, params: Json, origin: int | None) -> None:
        listener = self._listener_of(method, params, origin)
        if id is not None:
            if len(self._questions) < MAX_QUESTIONS and id not in self._questions:
                self._questions[id] = task = self.spawn(self._answer(id, method, params, listener))
                task.add_done_callback(lambda _: self._questions.pop(id))
            else:
                self._reply(
                    id, error={"code": wire.INVALID_REQUEST, "message": "Too many questions are open."}
                )
        elif method == "notifications/cancelled" and isinstance(about := params.get("requestId"), int | str):
            if about in self._questions:
                self._questions[about].cancel()
            listener.notified(method, params)
        else:
            listener.notified(method, params)

    def _listener_of(self, method: str, params: Json, origin: int | None) -> Listener:
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        task = meta.get(PREFIX + "related-task")
        keys = (
            params.get("progressToken") if method == "notifications/progress" else None,
            meta.get(PREFIX + "subscriptionId"),
            task.get("taskId") if isinstance(task, dict) else None,
            origin,
        )
        known = (self.listeners.get(key) for key in keys if isinstance(key, int | str))
        return next(filter(None, known), self.listener)

    async def _answer(self, id: int | str, method: str, params: Json, listener: Listener) -> None:
        try:
            self._reply(id, result={} if method == "ping" else await listener.asked(method, params))
        except ProtocolError as refusal:
            self._reply(id, error=refusal.error)
        except Exception as error:
            self._reply(id, error={"code": wire.INTERNAL_ERROR, "message": "The client failed to answer."})
            self._loop.call_exception_handler({"message": f"Cannot answer {method}.", "exception": error})

    def _reply(self, id: int | str, **outcome: Any) -> None:
        if not self.failure:
            self.transport.tell(_one_line(wire.encode(wire.Reply(id, **outcome))))


def _without_lone_surrogates(data: bytes) -> bytes:
    """JavaScript that cuts a text inside an emoji leaves half of it, which no Unicode text can hold."""
    escapes = rb"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\."
    return re.sub(escapes, lambda match: rb"\ufffd" if match[1] else match[0], data)


def _one_line(data: bytes) -> bytes:
    """Undecoded parts may hold their sender's line breaks, which on stdio would end the message early."""
    return data.replace(b"\n", b" ").replace(b"\r", b" ")
