"""A server at a URL: Streamable HTTP, or the old HTTP+SSE where that is all it speaks."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import urljoin

from tiebeam.client.connection import Connection, Transport
from tiebeam.client.errors import ConnectionFailed, excerpt
from tiebeam.client.events import Events
from tiebeam.client.pool import Pool, Response
from tiebeam.client.urls import basic_credentials, parse_url
from tiebeam.errors import quoted
from tiebeam.protocol.headers import checked_headers

MAX_TOKENS_TRIED = 3
MAX_FRUITLESS_RESUMES = 3
DELIVERY_WAIT = 10
CLOSE_WAIT = 2
LONGEST_PAUSE = 30
_ACCEPT = {"accept": "application/json, text/event-stream"}
_POST = _ACCEPT | {"content-type": "application/json"}
_STREAM = {"accept": "text/event-stream"}
_REFUSED_UNREAD = (307, 308, 401, 403, 404, 405, 406, 407, 411, 413, 415, 421, 429, 431)
"""Statuses which show that the server did not act on the request."""
_CHECK_THE_PATH = "Check the URL's path, which is usually /mcp."
_MAY_WRITE = ("tools/call", "tasks/update")
"""Never sent twice. Repeating any other message does no harm."""


class Credentials(Protocol):
    async def token(self) -> str | None:
        """The bearer token to send now."""

    async def renew(self, refused: str | None, status: int, challenge: Mapping[str, str]) -> bool:
        """After a 401 or 403: whether there is now another token to try."""


def read_challenge(response: Response) -> dict[str, str]:
    """The parameters of WWW-Authenticate."""
    pairs = re.findall(
        r'([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))', response.headers.get("www-authenticate", "")
    )
    return {name.lower(): re.sub(r"\\(.)", r"\1", text) or word for name, text, word in reversed(pairs)}


class Http(Transport):
    """Headers and tokens never leave the URL's origin.

    An Authorization header is sent instead of the credentials' tokens, unless `credentials_win`.
    """

    is_http = True

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str] | None = None,
        credentials: Credentials | None = None,
        *,
        credentials_win: bool = False,
    ) -> None:
        self.url = url
        """Where requests go, which a redirect may change."""
        self._origin = parse_url(url).origin
        self._headers = checked_headers(headers)
        if basic := basic_credentials(url):
            self._headers.setdefault("authorization", basic)
        if credentials_win:
            self._headers.pop("authorization", None)
        self._credentials = None if "authorization" in self._headers else credentials
        self._pool = Pool()
        self._session: str | None = None
        self._sse_endpoint: str | None = None
        """Where an HTTP+SSE server takes messages."""
        self._exchanges: dict[int, asyncio.Task[None]] = {}
        self._deliveries: set[asyncio.Task[None]] = set()
        self._listening: asyncio.Task[None] | None = None

    @property
    def is_legacy_sse(self) -> bool:
        """Whether it turned out to speak HTTP+SSE."""
        return self._sse_endpoint is not None

    async def open(self, connection: Connection) -> None:
        self._connection = connection

    def request(self, id: int, method: str, data: bytes, headers: Mapping[str, str] | None) -> None:
        self._exchanges[id] = self._connection.spawn(self._exchange(id, method, data, headers))

    def abandon(self, id: int) -> bool:
        if exchange := self._exchanges.pop(id, None):
            exchange.cancel()
        return not (self.revision and self.revision.stateless)  # From 2026-07-28 on, closing cancels.

    def tell(self, data: bytes) -> asyncio.Future[None]:
        self._deliveries.add(delivery := self._connection.spawn(self._deliver(data)))
        delivery.add_done_callback(self._deliveries.discard)
        return delivery

    def listen(self) -> None:
        if self.revision and not self.revision.stateless and not self.is_legacy_sse:
            if self._listening:
                self._listening.cancel()
            self._listening = self._connection.spawn(self._keep_listening())

    async def close(self) -> None:
        with contextlib.suppress(ConnectionFailed, TimeoutError):
            async with asyncio.timeout(CLOSE_WAIT):
                await asyncio.gather(*self._deliveries)
                if self._session:
                    (await self._send("DELETE", _ACCEPT)).abort()
        self._session = None
        self._pool.close()

    # Any request

    async def _send(
        self, verb: str, own: Mapping[str, str], body: bytes = b"", method: str | None = None
    ) -> Response:
        """Adds the session and the token, and follows one redirect. `method` is that of the MCP request, if any."""
        url, headers = self._sse_endpoint or self.url, {**own, **self._headers}
        if self.revision and method != "initialize":
            headers["mcp-protocol-version"] = self.revision.version
            if self._session and not self.revision.stateless:
                headers["mcp-session-id"] = self._session
        has_moved, tokens_tried = False, 0
        while True:
            if token := self._credentials and await self._credentials.token():
                headers["authorization"] = f"Bearer {token}"
            response = await self._pool.send(verb, url, headers, body, may_repeat=method not in _MAY_WRITE)
            if response.status < 300:
                return response
            if response.status in (307, 308) and not has_moved and url == self.url:
                response.abort()
                self.url = url = self._within_origin(response.headers.get("location", ""))
                has_moved = True
            elif response.status in (401, 403) and self._credentials and verb != "DELETE":
                response.abort()
                tokens_tried += 1
                challenge = read_challenge(response)
                may_renew = tokens_tried < MAX_TOKENS_TRIED
                if not (
                    may_renew and await self._credentials.renew(token or None, response.status, challenge)
                ):
                    raise _refusal(response, b"")
            else:
                if "mcp-session-id" in headers and response.status in (400, 404):
                    await _check_session(response)
                return response

    def _within_origin(self, location: str) -> str:
        with contextlib.suppress(ValueError):
            if parse_url(url := urljoin(self.url, location)).origin == self._origin:
                return url
        detail = f"Use {quoted(location)} if you trust it."
        raise ConnectionFailed(
            "redirect", "It sends clients to another origin.", was_sent=False, detail=detail
        )

    async def _deliver(self, data: bytes) -> None:
        # A failure is not reported, since the next request will meet it too.
        with contextlib.suppress(ConnectionFailed, TimeoutError):
            async with asyncio.timeout(DELIVERY_WAIT):
                with await self._send("POST", _POST, data) as response:
                    response.should_drain = True

    async def _exchange(self, id: int, method: str, data: bytes, headers: Mapping[str, str] | None) -> None:
        try:
            await self._post(id, method, data, _POST | dict(headers) if headers else _POST)
        except Exception as error:
            self._connection.fail(id, error)
        finally:
            self._exchanges.pop(id, None)

    async def _post(self, id: int, method: str, data: bytes, headers: Mapping[str, str]) -> None:
        connection, is_handshake = self._connection, method == "initialize"
        with await self._send("POST", headers, data, method) as response:
            if is_handshake and response.status < 300:
                self._session = response.headers.get("mcp-session-id")
            if response.status < 300 and self.is_legacy_sse:  # The reply comes on the shared stream.
                response.should_drain = True
                return
            if response.status < 300 and response.is_stream:
                await self._read_reply(id, response)
                return
            body = await response.read()
        # These statuses say more than an error in the body would.
        is_turned_away = response.status in (401, 403, 429) or (
            is_handshake and response.status in (404, 405)
        )
        if not is_turned_away and b'"jsonrpc"' in body:
            connection.receive(body, id)
        if not connection.is_waiting(id):
            return
        may_be_legacy = is_handshake and response.status in (400, 404, 405) and not self.is_legacy_sse
        if may_be_legacy and await self._open_legacy_sse():
            await self._post(id, method, data, headers)
            return
        raise _refusal(response, body)

    # Streams

    async def _read_reply(self, id: int, response: Response) -> None:
        """Before 2026-07-28, a stream that ends early is resumed from its last event."""
        events, fruitless = Events(), 0
        if await self._read_events(events, response, id):
            return
        can_resume = self.revision and not self.revision.stateless
        while can_resume and events.last_id and fruitless < MAX_FRUITLESS_RESUMES:
            before = events.last_id
            await asyncio.sleep(min(events.retry_after, LONGEST_PAUSE))
            with contextlib.suppress(ConnectionFailed), await self._resume(events) as response:
                if (
                    response.status == 200
                    and response.is_stream
                    and await self._read_events(events, response, id)
                ):
                    return
            fruitless = fruitless + 1 if events.last_id == before else 0
        raise ConnectionFailed("connection-lost", "The event stream ended before the answer came.")

    async def _resume(self, events: Events) -> Response:
        headers = _STREAM | {"last-event-id": events.last_id} if events.last_id else _STREAM
        return await self._send("GET", headers)

    async def _read_events(self, events: Events, response: Response, id: int | None) -> bool:
        """Whether the reply to `id` came."""
        try:
            async with contextlib.aclosing(events.read(response)) as stream:  # type: ignore[type-var]
                async for kind, data in stream:
                    if kind == b"message":
                        self._connection.receive(data, id)
                    if id and not self._connection.is_waiting(id):
                        response.should_drain = True
                        return True
        except ConnectionFailed as failure:
            if failure.code != "connection-lost":
                raise
        return False

    async def _keep_listening(self) -> None:
        events, pause = Events(), 0.0
        while True:
            try:
                with await self._resume(events) as response:
                    if response.status == 200 and response.is_stream:
                        await self._read_events(events, response, None)
                        pause = 0
                    elif response.status < 500 and response.status not in (409, 429):
                        return  # It offers no such stream.
            except ConnectionFailed as failure:
                if failure.code == "session-lost":
                    return  # The next request opens a new one.
            pause = min(max(events.retry_after, pause * 2, 0.1), LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _open_legacy_sse(self) -> bool:
        """In HTTP+SSE, one stream names where to post and carries every reply."""
        found: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

        async def read() -> None:
            failure = ConnectionFailed("connection-lost", "Its event stream ended.")
            try:
                with await self._send("GET", _STREAM, method="initialize") as response:
                    if response.status in (401, 403):
                        raise _refusal(response, b"")
                    if response.status == 200 and response.is_stream:
                        async for kind, data in Events().read(response):
                            if kind == b"endpoint" and not found.done():
                                found.set_result(self._within_origin(data.decode(errors="replace").strip()))
                            elif kind == b"message":
                                self._connection.receive(data)
            except ConnectionFailed as error:
                failure = error
            if found.done():
                self._connection.end(failure)
            elif failure.code == "connection-lost":
                found.set_result(None)
            else:
                found.set_exception(failure)

        self._connection.spawn(read())
        self._sse_endpoint = await found
        return self.is_legacy_sse


async def _check_session(response: Response) -> None:
    """Many servers refuse a session that they have lost with 400, where the specification says 404."""
    with response:
        body = await response.read()
    # Some answer an unknown method with 404 too, and some a bad argument with 400.
    is_about_the_request = re.search(rb'"code"\s*:\s*-3260[12]\b', body)
    if not is_about_the_request and (response.status == 404 or b"session" in body.lower()):
        raise ConnectionFailed(
            "session-lost", "It has lost the session.", was_sent=False, status=response.status
        )
    response.unread(body)


def _refusal(response: Response, body: bytes) -> ConnectionFailed:
    status, challenge = response.status, read_challenge(response)
    code, message = "http-status", f"It answered with HTTP status {status}."
    detail = f"Its answer was {excerpt(body)}." if body.strip() else ""
    if status == 401:
        code = "sign-in" if "resource_metadata" in challenge else "unauthorized"
        detail = "Sign in with tiebeam login URL, or send a valid token in an Authorization header."
    elif status == 403:
        code = "forbidden"
        if scope := challenge.get("scope"):
            detail = f"To ask for more, run tiebeam login URL --scope {quoted(scope)}."
    elif 300 <= status < 400:
        code = "redirect"
        detail = f"It redirects to {quoted(response.headers.get('location'))}. Use that URL."
    elif status < 300:
        code, message = "not-mcp", f"{message} That is no MCP answer. {_CHECK_THE_PATH}"
    elif status in (404, 405):
        message += f" {_CHECK_THE_PATH}"
    was_sent = status not in _REFUSED_UNREAD
    return ConnectionFailed(code, message, was_sent=was_sent, status=status, detail=detail)
