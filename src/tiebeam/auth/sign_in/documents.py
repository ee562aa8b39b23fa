"""What clients publish about themselves: client id metadata documents, and their keys."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import msgspec
from cachetools import LRUCache

from tiebeam.auth.oauth import KeySet, PublishedKeys
from tiebeam.auth.sign_in import fetching
from tiebeam.auth.sign_in.clients import App, Description, OAuthError, is_plain_url
from tiebeam.auth.sign_in.fetching import Fetcher
from tiebeam.auth.single_flight import SingleFlight
from tiebeam.errors import overloaded

if TYPE_CHECKING:
    from tiebeam.observe.log import Log

T = TypeVar("T")
Reader = Callable[[str, bytes], T]
Wanted = tuple[str, Reader[Any]]
MAX_REMEMBERED = 1000
MAX_FETCHES, MAX_FETCHES_FROM_ONE_HOST = 32, 4
_USUAL_LIFETIME, _LONGEST_LIFETIME = 300, 86400


class Unreachable(OAuthError):
    """One answer for all causes, or it would tell a stranger which names exist inside the network."""

    def __init__(self) -> None:
        super().__init__("invalid_client", "The client's metadata document or keys could not be fetched.")


class _Remembered(NamedTuple):
    value: Any
    fetched: float
    lifetime: float


class _Slots:
    """Room for a bounded number of fetches, with threads of its own for looking up their hosts."""

    def __init__(self) -> None:
        self.fetcher = Fetcher()
        self._fetches: SingleFlight[Wanted, Any] = SingleFlight()

    async def run(self, wanted: Wanted, load: Callable[[], Awaitable[Any]]) -> Any:
        if wanted not in self._fetches.running:
            busy = [_host_of(url) for url, _ in self._fetches.running]
            if len(busy) >= MAX_FETCHES or busy.count(_host_of(wanted[0])) >= MAX_FETCHES_FROM_ONE_HOST:
                raise overloaded("Too many apps are being looked up.")
        return await self._fetches.run(wanted, load)


class Documents:
    """Anyone can make the server fetch a slow document, and strangers have no id to give a share to.

    So the slots are divided by what is fetched: clients that people have signed in with, the well-known hosts,
    and all others. Filling one group's slots holds up no other group.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._remembered: LRUCache[Wanted, _Remembered] = LRUCache(MAX_REMEMBERED)
        self._in_use: LRUCache[str, None] = LRUCache(MAX_REMEMBERED)
        self._for_clients_in_use, self._for_known_hosts, self._for_others = _Slots(), _Slots(), _Slots()

    def close(self) -> None:
        for slots in (self._for_clients_in_use, self._for_known_hosts, self._for_others):
            slots.fetcher.close()

    def note_in_use(self, url: str) -> None:
        """The client with this document has shown a genuine code or token."""
        self._in_use[url] = None

    async def find(self, url: str) -> App:
        if not is_plain_url(url):
            raise OAuthError(
                "invalid_client", "A client_id that is a URL must be a plain https one, with a path."
            )
        if url in self._in_use:
            slots = self._for_clients_in_use
        else:
            slots = self._for_known_hosts if _host_of(url) in fetching.KNOWN_HOSTS else self._for_others
        return await self._get(slots, url, _app, math.inf)

    async def keys(self, url: str, max_age: float = math.inf) -> KeySet:
        """Only a client with a genuine code or token has its keys fetched."""
        return await self._get(self._for_clients_in_use, url, _keys, max_age)

    async def _get(self, slots: _Slots, url: str, read: Reader[T], max_age: float) -> T:
        known = self._remembered.get(wanted := (url, read))
        if known and time.monotonic() - known.fetched < min(known.lifetime, max_age):
            return cast("T", known.value)
        return cast("T", await slots.run(wanted, lambda: self._load(slots.fetcher, url, read)))

    async def _load(self, fetcher: Fetcher, url: str, read: Reader[T]) -> T:
        try:
            body, cache_control = await fetcher.fetch(url)
            value = read(url, body)
        except (*Fetcher.FAILURES, RecursionError) as error:
            cause = f"{type(error).__name__} {error}"[:300]
            self._log.event("warning", "A client's document could not be fetched.", document=url, cause=cause)
            raise Unreachable from None
        self._remembered[url, read] = _Remembered(value, time.monotonic(), _lifetime(cache_control))
        return value


def _host_of(url: str) -> str:
    """Without its port. The URL has passed `is_plain_url`."""
    return re.sub(r":[0-9]+$", "", url.split("/")[2].lower())


def _app(url: str, body: bytes) -> App:
    description = Description.parse(body)
    if description.client_id != url or not description.client_name:
        raise OAuthError(
            "invalid_client", "The metadata document lacks client_name, or its client_id is not its URL."
        )
    methods = {
        description.token_endpoint_auth_method or "none",
        *(description.token_endpoint_auth_methods_supported or ()),
    }
    if not methods & {"none", "private_key_jwt"}:
        raise OAuthError(
            "invalid_client",
            "The metadata document must allow the token_endpoint_auth_method none or private_key_jwt.",
        )
    # If it also allows none, as ChatGPT's does, checking a signature is useless: a thief would send none.
    return description.app(must_sign="none" not in methods)


def _keys(url: str, body: bytes) -> KeySet:
    return KeySet(msgspec.json.decode(body, type=PublishedKeys).keys)


def _lifetime(cache_control: str) -> float:
    if re.search("(?i)no-store|no-cache", cache_control):
        return 0
    age = re.search(r"(?i)\bmax-age=([0-9]{1,9})", cache_control)
    return min(int(age[1]), _LONGEST_LIFETIME) if age else _USUAL_LIFETIME
