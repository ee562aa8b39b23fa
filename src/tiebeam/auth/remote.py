"""The connection to an identity provider, and the way that it fails."""

from __future__ import annotations

import asyncio
import functools
import math
import time
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from tiebeam import __version__
from tiebeam.addresses import is_loopback
from tiebeam.errors import ToolError, needs_extra

with needs_extra("oauth"):
    import httpx2

if TYPE_CHECKING:
    from tiebeam.observe.log import Log

T = TypeVar("T")
TIMEOUT = 5
MAX_CONNECTIONS = 32
MAX_ANSWER_SIZE = 1024 * 1024
HEADERS = {"accept": "application/json", "user-agent": f"tiebeam/{__version__}"}


def is_safe_url(text: str) -> bool:
    """Tokens and keys travel over TLS, except within this machine."""
    try:
        url = urlsplit(text)
        is_private = url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or ""))
        return bool(is_private and url.hostname and url.port != 0 and "@" not in url.netloc)
    except ValueError:
        return False


class Remote:
    def __init__(self, url: str, title: str = "The identity provider") -> None:
        self.url = url
        self._title = title
        self._last_report = -math.inf

    def open(self, log: Log) -> None:
        self.log = log

    @functools.cached_property
    def _http(self) -> httpx2.AsyncClient:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        return httpx2.AsyncClient(
            headers=HEADERS,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # Users must not share cookies.
            limits=httpx2.Limits(max_connections=MAX_CONNECTIONS),
            timeout=None,
            trust_env=not is_loopback(urlsplit(self.url).hostname or ""),
        )

    async def close(self) -> None:
        if http := self.__dict__.pop("_http", None):
            await http.aclose()

    def unavailable(self, cause: str) -> ToolError:
        """A 503, since a 401 would send users through a sign-in that cannot help."""
        if time.monotonic() > self._last_report + 10:
            self._last_report = time.monotonic()
            self.log.event("error", f"{self._title} failed.", cause=cause)
        message = f"{self._title} is unavailable. The server's log has the cause."
        return ToolError(message, code="UNAVAILABLE", retryable=True, retry_after=5)

    async def fetch(
        self, url: str, method: str = "GET", timeout: float = TIMEOUT, **request: Any
    ) -> httpx2.Response:
        """Redirects are not followed: they could lead a token anywhere."""
        if not is_safe_url(url):
            raise self.unavailable(f"{url[:200]} is not an https URL.")
        try:
            async with asyncio.timeout(timeout), self._http.stream(method, url, **request) as response:
                body = bytearray()
                async for part in response.aiter_bytes():
                    body += part
                    if len(body) > MAX_ANSWER_SIZE:
                        raise self.unavailable(f"{url} sent over {MAX_ANSWER_SIZE} bytes.")
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise self.unavailable(f"{url}: {type(error).__name__} {error}") from None
        # The body has been decompressed, so the Content-* headers no longer describe it.
        kept = [pair for pair in response.headers.raw if not pair[0].lower().startswith(b"content-")]
        return httpx2.Response(
            response.status_code, headers=kept, content=bytes(body), request=response.request
        )

    def read(self, response: httpx2.Response, shape: type[T]) -> T:
        if response.status_code != 200:
            raise self.unavailable(f"{response.url} answered {response.status_code}.")
        try:
            return msgspec.json.decode(response.content, type=shape)
        except (ValueError, RecursionError) as error:
            raise self.unavailable(f"{response.url} sent an unusable answer. {error}.") from None
