"""HTTP/1.1 requests over kept connections.

This is built on httptools, which the server already needs. A general HTTP client costs several times as much as the
rest of a relayed call, and `tiebeam check` would need an extra to be installed.
"""

import asyncio
import functools
import os
import ssl
from collections.abc import Mapping
from time import monotonic
from typing import Any

import httptools

from tiebeam import __version__
from tiebeam.client.errors import MAX_MESSAGE_SIZE, ConnectionFailed, os_reason, too_large
from tiebeam.client.urls import Origin, basic_credentials, parse_url
from tiebeam.errors import DefinitionError
from tiebeam.proxies import environment_proxy

CONNECT_TIMEOUT = 10
KEEP_IDLE = 4
"""Seconds. Many servers close an idle connection after 5, and a write sent just then has an unknown outcome."""
MAX_IDLE = 256
MAX_HEADER_SIZE = 256 << 10
_DRAIN_WAIT = 1


@functools.cache
def _tls() -> ssl.SSLContext:
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Response:
    """Leave its `with` block to give the connection back, or to abort an unfinished body."""

    def __init__(self, socket: "_Socket") -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.is_complete = False
        self.should_drain = False
        """Set it when the body is about to end. Waiting for that end lets the connection be used again."""
        self._socket = socket
        self._parts: list[bytes] = []
        self._failure: ConnectionFailed | None = None
        self._waiter: asyncio.Future[None] | None = None

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        if self.should_drain and not self.is_complete:
            asyncio.get_running_loop().call_later(_DRAIN_WAIT, self.abort)
        else:
            self.abort()

    def abort(self) -> None:
        if not self.is_complete:
            self._socket.transport.abort()

    @property
    def is_stream(self) -> bool:
        return self.headers.get("content-type", "").lower().startswith("text/event-stream")

    async def chunk(self) -> bytes:
        """What has come of the body since the last call; nothing at its end."""
        while not (self._parts or self.is_complete):
            await self._wait_for_more()
        parts, self._parts = self._parts, []
        return b"".join(parts)

    async def read(self, limit: int = MAX_MESSAGE_SIZE) -> bytes:
        parts, size = [await self.chunk()], 0
        while not self.is_complete or self._parts:
            if (size := size + len(parts[-1])) > limit:
                raise too_large()
            parts.append(await self.chunk())
        return b"".join(parts)

    def unread(self, body: bytes) -> None:
        """Put back what `read` returned."""
        self._parts.append(body)

    async def _wait_for_more(self) -> None:
        if self._failure:
            raise self._failure
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Socket(asyncio.Protocol):
    """One connection. httptools calls the `on_` methods as it parses."""

    transport: asyncio.Transport

    def __init__(self, idle: list["_Socket"]) -> None:
        self.idle = idle
        self.idle_since = 0.0
        self.proxy_headers: dict[str, str] | None = None
        """Set if plain HTTP goes through a proxy, which needs the whole URL in each request."""
        self._response: Response | None = None

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    async def exchange(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Response:
        self._parser = httptools.HttpResponseParser(self)
        self._response = response = Response(self)
        self._header_size = 0
        if self.proxy_headers is not None:
            target, headers = f"http://{headers['host']}{target}", {**headers, **self.proxy_headers}
        lines = "".join([f"{name.title()}: {value}\r\n" for name, value in headers.items()])
        self.transport.write(f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        try:
            while not response.status:
                await response._wait_for_more()
        except BaseException:
            response.abort()
            raise
        return response

    def data_received(self, data: bytes) -> None:
        if (response := self._response) is None:  # Unasked data, such as a 408 before the server closes.
            self.transport.abort()
            return
        try:
            self._parser.feed_data(data)
            self._header_size += 0 if response.status else len(data)
            if self._header_size > MAX_HEADER_SIZE:
                raise httptools.HttpParserError
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            response._failure = ConnectionFailed("not-mcp", "Its answer is not HTTP.")
            self.transport.abort()
        response._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._response
        headers, key, text = self._response.headers, name.decode("latin-1").lower(), value.decode("latin-1")
        headers[key] = f"{headers[key]}, {text}" if key in headers else text

    def on_headers_complete(self) -> None:
        assert self._response
        if (status := self._parser.get_status_code()) >= 200:
            self._response.status = status
        else:
            self._response.headers.clear()

    def on_body(self, data: bytes) -> None:
        assert self._response
        self._response._parts.append(data)

    def on_message_complete(self) -> None:
        if self._response and self._response.status:
            self._response.is_complete, self._response = True, None
            if self._parser.should_keep_alive() and len(self.idle) < MAX_IDLE:
                self.idle_since = monotonic()
                self.idle.append(self)
            else:
                self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        if self in self.idle:
            self.idle.remove(self)
        if (response := self._response) is None:
            return
        has_length = response.headers.keys() & {"content-length", "transfer-encoding"}
        if response.status and not (has_length or error or response._failure):
            response.is_complete = True
        else:
            response._failure = response._failure or ConnectionFailed(
                "connection-lost", "The connection broke."
            )
        response._wake()


class Pool:
    """It follows no redirect and keeps no cookie. It heeds the proxy variables, except for this machine."""

    def __init__(self) -> None:
        self._idle: dict[Origin, list[_Socket]] = {}

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        may_repeat: bool = False,
    ) -> Response:
        """The response, as soon as its headers have come.

        A server may close a kept connection just as a request leaves on it. With `may_repeat`, such a request is
        sent again on a new one.
        """
        origin, authority, target = parse_url(url)
        own = {"host": authority, "user-agent": f"tiebeam/{__version__}", "accept-encoding": "identity"}
        fields = {**own, **headers}
        if method == "POST":
            fields["content-length"] = str(len(body))
        idle = self._idle.setdefault(origin, [])
        if socket := _take_usable(idle):
            try:
                return await socket.exchange(method, target, fields, body)
            except ConnectionFailed as failure:
                if not (may_repeat and failure.code == "connection-lost"):
                    raise
        return await (await _connect(origin, idle)).exchange(method, target, fields, body)

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().transport.abort()


def _take_usable(idle: list[_Socket]) -> _Socket | None:
    """The most recently used connection, so that spare ones expire."""
    while idle and idle[0].idle_since < monotonic() - KEEP_IDLE:
        idle.pop(0).transport.close()
    while idle and idle[-1].transport.is_closing():
        idle.pop()
    return idle.pop() if idle else None


def _proxy_for(origin: Origin) -> str | None:
    if not (named := environment_proxy(*origin)):
        return None
    _, proxy = named
    return proxy if "://" in proxy else f"http://{proxy}"


async def _connect(origin: Origin, idle: list[_Socket]) -> _Socket:
    loop, proxy = asyncio.get_running_loop(), _proxy_for(origin)
    try:
        first = parse_url(proxy).origin if proxy else origin
        async with asyncio.timeout(CONNECT_TIMEOUT):
            tls = _tls() if first.scheme == "https" else None
            _, socket = await loop.create_connection(lambda: _Socket([]), first.host, first.port, ssl=tls)
            if proxy:
                await _go_through(proxy, socket, origin)
    except (OSError, DefinitionError, ConnectionFailed) as error:
        raise ConnectionFailed(
            "cannot-connect",
            f"It cannot be reached{' through the proxy' if proxy else ''}: {_reason(error)}.",
            was_sent=False,
            detail=f"Is the server at {origin.host}:{origin.port} running?",
        ) from None
    socket.idle = idle
    return socket


async def _go_through(proxy: str, socket: _Socket, origin: Origin) -> None:
    credentials = basic_credentials(proxy)
    headers = {"proxy-authorization": credentials} if credentials else {}
    if origin.scheme == "http":
        socket.proxy_headers = headers
        return
    authority = f"[{origin.host}]:{origin.port}" if ":" in origin.host else f"{origin.host}:{origin.port}"
    status = (await socket.exchange("CONNECT", authority, {"host": authority, **headers}, b"")).status
    if status >= 300:
        socket.transport.abort()
        raise OSError(f"it answered {status}")
    loop = asyncio.get_running_loop()
    socket.connection_made(
        await loop.start_tls(socket.transport, socket, _tls(), server_hostname=origin.host)
    )


def _reason(error: Exception) -> str:
    """Why connecting failed. Most of these errors quote the address, which a gateway's callers must not see."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted for this name (SSL_CERT_FILE can name a private CA)"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(error, TimeoutError):
        return f"no connection within {CONNECT_TIMEOUT} s"
    if isinstance(error, DefinitionError):
        return "the proxy's URL must start with http:// or https://"
    if isinstance(error, OSError) and error.errno:
        return os_reason(error)
    return "no address took the connection" if "Multiple exceptions" in str(error) else str(error).rstrip(".")
