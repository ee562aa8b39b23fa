"""A person's browser: the forms that it is shown, and its trips to another OAuth server and back.

What is pending travels in the form or in a cookie, encrypted. So a stranger can put nothing in the state, any
replica can take the next step, and only the browser that began a trip can end it.
"""

from __future__ import annotations

import asyncio
import hmac
import re
import secrets
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tiebeam.auth.login import pages
from tiebeam.auth.login.client import Client, Refused, Tokens
from tiebeam.auth.login.pages import Html, Problem, markup
from tiebeam.auth.login.vault import Vault
from tiebeam.errors import ToolError, overloaded, quoted

if TYPE_CHECKING:
    from tiebeam.observe.log import Log

T = TypeVar("T")
Endpoint = Callable[[Request], Awaitable[Response]]
PENDING_LIFETIME = 600
MAX_BODY = 32 * 1024
MAX_REDEEMING = 24
"""Codes redeemed at once. Anyone can send made-up ones, so some connections stay free for refreshes."""
MAX_COOKIE = 3900
"""Browsers drop a cookie of over 4,096 bytes, name included."""
_START_AGAIN = "Go back to your app and start again."


class Trip(Struct, array_like=True):
    """A browser's visit to another OAuth server, as its cookie holds it."""

    purpose: str
    payload: Any
    """What the sender needs back when the browser returns."""
    state: str
    verifier: str
    nonce: str


class Arrival(NamedTuple):
    """The end of a trip. Without tokens, the person or the other server declined."""

    trip: Trip
    tokens: Tokens | None
    id_token: str | None


async def read_body(request: Request) -> bytes:
    """Raises ValueError if it is too large or was cut off."""
    body = b""
    try:
        async for part in request.stream():
            if len(body := body + part) > MAX_BODY:
                raise ValueError(f"The request is over {MAX_BODY} bytes.")
    except ClientDisconnect:
        raise ValueError("The request was cut off.") from None
    return body


def parameters(encoded: bytes) -> dict[str, str]:
    """The parameters of a query or a form. Raises ValueError for one that comes twice, as OAuth demands."""
    found: dict[str, str] = {}
    for name, value in parse_qsl(encoded.decode("latin-1"), max_num_fields=100):
        if found.setdefault(name, value) != value:
            raise ValueError(f"The parameter {quoted(name)} came twice.")
    return found


class Browser:
    def __init__(self, vault: Vault, log: Log, base: str, name: str) -> None:
        url = urlsplit(base)
        self.base = base
        """The URL that the server's routes are under."""
        self.name = name
        self._vault = vault
        self._log = log
        self._redeeming = asyncio.Semaphore(MAX_REDEEMING)
        self._origin = f"{url.scheme}://{url.netloc}".removesuffix(":443")
        self._site = f"{name} · {url.netloc}"
        # Plain HTTP is allowed only on loopback, where not every browser keeps a secure cookie.
        self._is_secure = url.scheme == "https"
        self._prefix = "__Host-tiebeam-" if self._is_secure else "tiebeam-"

    def page(self, title: str, body: Html, status: int = 200) -> Response:
        return pages.page(self._site, title, body, status)

    def with_pages(self, endpoint: Endpoint) -> Endpoint:
        """The endpoint, with its failures shown as pages."""

        async def guarded(request: Request) -> Response:
            try:
                return await endpoint(request)
            except Problem as error:
                problem = error
            except ToolError as error:
                problem = Problem("Please try again in a moment", error.message, 503)
            self._log.event("warning", "A sign-in stopped.", status=problem.status, cause=problem.message)
            return self.page(problem.title, markup("<p>{}</p>", problem.message), problem.status)

        return guarded

    def query(self, request: Request) -> dict[str, str]:
        try:
            return parameters(request.scope["query_string"])
        except ValueError as error:
            raise Problem("This link is not valid", str(error)) from None

    def _set_cookie(self, response: Response, name: str, value: str, lifetime: int) -> None:
        response.set_cookie(self._prefix + name, value, lifetime, secure=self._is_secure, httponly=True)

    # Forms

    async def ask(self, request: Request, path: str, title: str, body: Html, payload: Any) -> Response:
        """A page with Cancel and Allow, which posts to `path`."""
        mark = request.cookies.get(f"{self._prefix}form", "")
        mark = mark if re.fullmatch(r"[\w-]{43}", mark) else secrets.token_urlsafe(32)
        form = markup(
            '{}<form method="post" action="{}"><input type="hidden" name="request" value="{}">'
            '<button name="decision" value="deny">Cancel</button>'
            '<button name="decision" value="allow">Allow</button></form>',
            body,
            self.base + path,
            await self._vault.pack(f"form {self.base}{path} {mark}", payload, PENDING_LIFETIME),
        )
        response = self.page(title, form)
        self._set_cookie(response, "form", mark, PENDING_LIFETIME)
        return response

    async def answer(self, request: Request, path: str, shape: type[T]) -> tuple[T, bool]:
        """The payload of a form that this same browser was shown, and whether the person allowed it."""
        try:
            form = parameters(await read_body(request))
        except ValueError as error:
            raise Problem("This form is not valid", str(error)) from None
        mark = request.cookies.get(f"{self._prefix}form")
        is_own_page = request.headers.get("origin", self._origin) == self._origin
        payload = await self._vault.unpack(f"form {self.base}{path} {mark}", form.get("request", ""), shape)
        if payload is None or not is_own_page:
            cause = "It is too old, or was opened in another browser, or this browser refuses cookies."
            raise Problem("This page has expired", f"{cause} {_START_AGAIN}", 403)
        return payload, form.get("decision") == "allow"

    # Trips

    async def send(
        self, client: Client, scopes: Collection[str], purpose: str, payload: Any, **more: str
    ) -> Response:
        """Send the person to the other server. Call it only once they have agreed."""
        trip = Trip(purpose, payload, *(secrets.token_urlsafe(32) for _ in range(3)))
        more |= {"nonce": trip.nonce} if "openid" in scopes else {}
        response = pages.redirect(
            await client.authorization_url(scopes, trip.verifier, state=trip.state, **more)
        )
        packed = await self._vault.pack(f"trip {client.redirect_uri}", trip, PENDING_LIFETIME)
        if len(packed) > MAX_COOKIE:
            raise Problem("This request is too large", "The app sent a longer state than a cookie can hold.")
        self._set_cookie(response, trip.state[:12], packed, PENDING_LIFETIME)  # One cookie for each trip.
        return response

    def callback(self, client: Client, arrive: Callable[[Request, Arrival], Awaitable[Response]]) -> Endpoint:
        """The endpoint at the client's redirect URI."""

        async def receive(request: Request) -> Response:
            query = self.query(request)
            state = query.get("state", "")
            packed = request.cookies.get(self._prefix + state[:12], "")
            trip = await self._vault.unpack(f"trip {client.redirect_uri}", packed, Trip)
            if trip is None or not hmac.compare_digest(trip.state.encode(), state.encode()):
                cause = "It is too old, has been used, or began in another browser."
                raise Problem("This sign-in has expired", f"{cause} {_START_AGAIN}", 403)

            async def finish(request: Request) -> Response:
                try:
                    return await arrive(request, await self._redeem(client, trip, query))
                except Refused as refusal:
                    self._log.event("warning", "The other server's answer was no good.", cause=str(refusal))
                    raise Problem(
                        "The sign-in failed", f"The server's log has the cause. {_START_AGAIN}"
                    ) from None

            response = await self.with_pages(finish)(request)
            self._set_cookie(response, state[:12], "", 0)  # However it ended, the trip is over.
            return response

        return self.with_pages(receive)

    async def _redeem(self, client: Client, trip: Trip, query: dict[str, str]) -> Arrival:
        metadata = await client.issuer.metadata()
        # RFC 9207. An account that is given by its two URLs has no issuer to compare.
        is_named = "iss" in query or metadata.authorization_response_iss_parameter_supported
        if is_named and metadata.issuer and not client.issuer.is_named(query.get("iss")):
            raise Refused("It names another issuer, or none.")
        if "error" in query or "code" not in query:
            cause = f"{query.get('error', '')} {query.get('error_description', '')}".strip()[:300]
            self._log.event("warning", "The other server declined a sign-in.", cause=cause)
            return Arrival(trip, None, None)
        if self._redeeming.locked():
            raise overloaded("Too many people are signing in.")
        async with self._redeeming:
            return Arrival(trip, *await client.redeem(query["code"], trip.verifier))


def payload_of(arrival: Arrival, shape: type[T]) -> T:
    return msgspec.convert(arrival.trip.payload, shape)
