"""Writing to a socket in pieces on Windows.

The event loop there gives the system all that was written at once, and hears nothing until the last byte has gone.
A slow reader of a large reply would thus look like one that has stopped, and be cut off.
"""

import asyncio
from collections import deque
from typing import Any

_PIECE = 256 * 1024


class Pacer(asyncio.Protocol, asyncio.Transport):
    """Stands between a socket's transport and its protocol. Its write buffer shrinks as the peer reads."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._protocol = protocol
        self._held: deque[memoryview] = deque()
        """What the transport has yet to be given. Nothing is held unless the transport is full."""
        self._is_full = self._is_paused = self._is_closing = False

    # What the transport calls

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self._protocol.connection_made(self)

    def data_received(self, data: bytes) -> None:
        if not self._is_closing:
            self._protocol.data_received(data)

    def eof_received(self) -> bool:
        if not self._protocol.eof_received():
            self.close()
        return True  # Or the transport would close without what is held.

    def connection_lost(self, exc: Exception | None) -> None:
        self._held.clear()
        self._protocol.connection_lost(exc)
        self._protocol = asyncio.Protocol()  # The two point at each other.

    def pause_writing(self) -> None:
        self._is_full = True
        if not self._is_paused:
            self._is_paused = True
            self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._is_full = False
        self._pass_on()
        if not self._is_full:
            self._is_paused = False
            self._protocol.resume_writing()

    # What the protocol calls

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self.is_closing():
            self._held.append(memoryview(bytes(data)))
            self._pass_on()

    def get_write_buffer_size(self) -> int:
        return sum(map(len, self._held)) + self._transport.get_write_buffer_size()

    def close(self) -> None:
        self._is_closing = True
        self._pass_on()

    def is_closing(self) -> bool:
        return self._is_closing or self._transport.is_closing()

    def abort(self) -> None:
        self._transport.abort()

    def pause_reading(self) -> None:
        self._transport.pause_reading()

    def resume_reading(self) -> None:
        self._transport.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._transport.get_extra_info(name, default)

    def _pass_on(self) -> None:
        while self._held and not (self._is_full or self._transport.is_closing()):
            data = self._held.popleft()
            if len(data) > _PIECE:
                self._held.appendleft(data[_PIECE:])
            self._transport.write(data[:_PIECE])
        if self._is_closing and not self._held:
            self._transport.close()
