"""Reading a request's body, within its caller's share of the worker's memory and time."""

from __future__ import annotations

from codecs import BOM_UTF8
from io import BytesIO
from typing import TYPE_CHECKING

from tiebeam.protocol import wire
from tiebeam.protocol.headers import Headers
from tiebeam.protocol.wire import Incoming, Unreadable
from tiebeam.runtime.dispatch import Dispatcher
from tiebeam.runtime.memory import PER_CONNECTION, Memory
from tiebeam.runtime.turns import Stage, Turns
from tiebeam.runtime.weights import COPIES, SMALL
from tiebeam.settings import Settings
from tiebeam.transports.exchange import Shortcut

if TYPE_CHECKING:
    from starlette.types import Receive

_HEAVY = 256 * 1024
"""Bytes from which parsing a message may take long enough to be noticed."""


class ClientGone(Exception):
    pass


class Intake:
    def __init__(self, settings: Settings, dispatcher: Dispatcher, memory: Memory, turns: Turns) -> None:
        self._settings = settings
        self._dispatcher = dispatcher
        self._memory = memory
        self._turns = turns
        self._small_body = min(SMALL, settings.max_message_size)

    def read_at_once(self, headers: Headers, caller_id: str, shortcut: Shortcut) -> bytes | None:
        """The body of the usual request: small, whole, and with nothing to wait for."""
        if headers.get(b"content-type") != b"application/json":
            return None
        body, turns = shortcut.whole_body(self._small_body), self._turns
        if body is None or (turns.is_shared and not turns.start_now(caller_id)):
            return None
        return body.removeprefix(BOM_UTF8)

    async def read(
        self, headers: Headers, caller_id: str, receive: Receive, shortcut: Shortcut | None = None
    ) -> tuple[bytes, Incoming | Unreadable]:
        """The body, and the message that it holds."""
        # A page can post other types to any address without asking first.
        if not headers.get(b"content-type", b"").lower().startswith(b"application/json"):
            raise wire.invalid_request("Send Content-Type: application/json.", status=415)
        turns = self._turns
        holder = object()
        try:
            # A small body that is here already needs no room, so a caller whose share is full can still cancel.
            body = shortcut.whole_body(self._small_body) if shortcut else None
            if body is None:
                body = await self._receive(holder, caller_id, headers, receive)
            body = body.removeprefix(BOM_UTF8)
            if turns.is_shared:
                await turns.start_in_turn(caller_id)
            if len(body) < _HEAVY:
                return body, self._dispatcher.parse(body, caller_id)
            async with turns.heavy_work(caller_id, Stage.READING):
                return body, self._dispatcher.parse(body, caller_id)
        finally:
            self._memory.release(holder)

    async def _receive(self, holder: object, caller_id: str, headers: Headers, receive: Receive) -> bytes:
        declared, limit = headers.get(b"content-length", b"").strip(), self._settings.max_message_size
        expected = int(declared[:100]) if declared.isdigit() else 0
        if expected > limit:
            raise wire.too_large(limit)
        if expected > SMALL:
            await self._memory.wait_to_hold(holder, caller_id, PER_CONNECTION + COPIES * expected)
        else:
            self._memory.grow(holder, caller_id, PER_CONNECTION + expected)
        if expected >= _HEAVY:
            await self._turns.rest(caller_id)  # Reading it only to refuse it would take time too.
        # Filled part by part, since joining the parts of a large body at the end would hold the loop.
        body = BytesIO(bytes(expected))
        while (event := await receive())["type"] == "http.request":
            body.write(part := event.get("body", b""))
            if (size := body.tell()) > limit:
                raise wire.too_large(limit)
            if size > expected:  # It comes in chunks, without a length.
                self._memory.grow(holder, caller_id, COPIES * len(part))
            if not event.get("more_body"):
                body.truncate()
                return body.getvalue()
            if max(size, expected) >= _HEAVY:
                await self._turns.pace_upload(caller_id, len(part))
        raise ClientGone
