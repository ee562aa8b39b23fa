"""Sending requests to an API. Callers share its connections and nothing else: no cookie is kept."""

import base64
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import urlencode

from tiebeam import DefinitionError, Server, __version__
from tiebeam.toolkit import Secrets, checked_headers, needs_extra
from tiebeam.toolsets.account import NeedsAccount
from tiebeam.toolsets.idempotency import is_idempotency_key

from .failures import broken, refusal
from .network import Network

with needs_extra("http"):
    import aiohttp
    from yarl import URL

MAX_RESPONSE_SIZE = 8 * 1024 * 1024
MAX_REDIRECTS = 5
MAX_HEADER_SIZE = 64 * 1024
"""aiohttp's own 8,190 bytes are fewer than some Link and Content-Security-Policy headers have."""
CONNECT_TIMEOUT = 10
IDLE_TIMEOUT = 4
"""Node.js and uvicorn close an idle connection after 5 s, and a write sent just then has an unknown outcome."""


class Upstream:
    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        max_size: int = MAX_RESPONSE_SIZE,
        connections: int = 100,
        network: Network | None = None,
        account: str | None = None,
    ) -> None:
        self.account = account
        try:
            url = URL(base_url.strip())
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host or url.query_string or url.fragment:
            raise DefinitionError("base_url must be like https://api.example.com/v1, with no query.")
        self.base = str(url.with_user(None)).rstrip("/")
        self.secrets = Secrets()
        """What no answer may repeat."""
        usual = {"user-agent": f"tiebeam/{__version__}", **_login("authorization", url)}
        self.headers = self.own_headers({**usual, **(headers or {})})
        self.query = dict(query or {})
        self.encoded_query = urlencode(self.query)
        self.secrets.add_credentials(query=self.query)
        self.max_size = max_size
        self.network = network or Network()
        self._proxy = self.network.proxy_for(url)
        if self._proxy:
            self.secrets.add_credentials(_login("proxy-authorization", self._proxy))
        needs_tls = "https" in (url.scheme, self._proxy and self._proxy.scheme)
        self._tls = self.network.tls() if needs_tls or self.network.ca_file else None
        self._connections = connections
        self._session: aiohttp.ClientSession | None = None

    def own_headers(self, headers: Mapping[str, str] | None) -> dict[str, str]:
        """Configured headers, checked. The credentials among them are hidden in every endpoint's answers."""
        checked = checked_headers(headers)
        for name in [*filter(is_idempotency_key, checked)]:
            del checked[name]
            logging.getLogger("tiebeam").warning(
                "The header %s is not sent: with one fixed key, every call would get the first call's result. "
                "Set idempotency_key = true instead.",
                name,
            )
        if self.account and "authorization" in checked:
            raise DefinitionError(
                "With account, each caller's own token is the Authorization header. Remove one."
            )
        self.secrets.add_credentials(checked)
        return checked

    def new_server(self, name: str) -> Server:
        server = Server(name, lifespan=self.open)
        if self.account:
            server.use(NeedsAccount(self.account))
        return server

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=self._connections, ssl=self._tls or True, keepalive_timeout=IDLE_TIMEOUT
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
            # The call's deadline bounds all but connecting.
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            max_line_size=MAX_HEADER_SIZE,
            max_field_size=MAX_HEADER_SIZE,
        ) as self._session:
            yield

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        target: str,
        body: Any,
        headers: Mapping[str, str],
        *,
        repeatable: bool,
        secrets: Secrets | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The successful answer to a request for `target`, an encoded path and query under the base URL."""
        if self._session is None:
            raise RuntimeError("The server has not started.")
        url, is_get = URL(self.base + target, encoded=True), method in ("GET", "HEAD")
        try:
            for redirects in range(MAX_REDIRECTS + 1):
                async with self._session.request(
                    method,
                    url,
                    data=body,
                    headers={**self.headers, **headers},
                    # aiohttp would call an absent body application/octet-stream, which Fastify refuses.
                    skip_auto_headers=None if is_get else ("content-type",),
                    allow_redirects=False,
                    middlewares=() if repeatable else (self._send_once,),
                ) as response:
                    # After a write, 303 See Other means that it succeeded.
                    if response.status < 300 or (response.status == 303 and not is_get):
                        yield response
                        return
                    following = self._redirection(response) if is_get and redirects < MAX_REDIRECTS else None
                    if following is None:
                        raise await refusal(response, repeatable, secrets or self.secrets)
                    url = following
        except (aiohttp.ClientError, OSError) as error:
            raise broken(error, repeatable, bool(self._proxy)) from None

    async def _send_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp would repeat a PUT or DELETE whose connection dropped."""
        try:
            return await send(request)
        except (aiohttp.ClientError, OSError) as error:
            raise broken(error, False, bool(self._proxy)) from None

    def _redirection(self, response: aiohttp.ClientResponse) -> URL | None:
        """Where a redirect leads, if that is under the base URL."""
        if response.status > 399 or "location" not in response.headers:
            return None
        try:
            url, base = response.url.join(URL(response.headers["location"])), URL(self.base)
        except ValueError:
            return None
        is_under = f"{url.raw_path}/".startswith(base.raw_path.rstrip("/") + "/")
        if (url.scheme, url.host, url.port) != (base.scheme, base.host, base.port) or not is_under:
            return None
        return url.with_user(None).update_query(self.query)


def _login(header: str, url: URL) -> dict[str, str]:
    """The user and password in a URL, as a header."""
    if url.user is None and url.password is None:
        return {}
    return {header: "Basic " + base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()}
