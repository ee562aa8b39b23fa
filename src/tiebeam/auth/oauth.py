"""An OAuth server as it publishes itself: its metadata, and the keys that its JWTs are checked against."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from tiebeam.auth import invalid_token
from tiebeam.auth.remote import Remote, is_safe_url
from tiebeam.errors import DefinitionError, ToolError, needs_extra
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

with needs_extra("oauth"):
    import cryptography  # noqa: F401  PyJWT imports without it, and then knows no usable algorithm.
    import jwt

KEYS_LIFETIME = 300
FETCH_INTERVAL = 3
"""The least seconds between two fetches of the keys, however many unknown ones are presented."""
CLOCK_SKEW = 60
GUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Public-key algorithms only: with a shared one, whoever knows the public key could sign.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")


class Metadata(Struct):
    issuer: str
    jwks_uri: str | None = None
    introspection_endpoint: str | None = None
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class PublishedKeys(Struct):
    keys: list[Json]


class KeySet:
    def __init__(self, keys: list[Json]) -> None:
        self._keys = [(described, key) for described in keys if (key := _public_key(described))]

    def named(self, header: Json) -> list[tuple[Json, Any]]:
        """The keys that a JWT with this header may have been signed with."""
        return [each for each in self._keys if header.get("kid") in (None, each[0].get("kid"))]

    def claims_of(self, token: str) -> Json | None:
        """None unless one of these keys signed it."""
        header = header_of(token) or {}
        if (algorithm := header.get("alg")) in ALGORITHMS:
            for described, key in self.named(header):
                if described.get("alg", algorithm) == algorithm:
                    with contextlib.suppress(jwt.PyJWTError, TypeError, ValueError, RecursionError):
                        return wire.decode(jwt.PyJWS().decode(token, key, [algorithm]), type=Json)
        return None


def checked_issuer(url: str, setting: str) -> str:
    if not is_safe_url(url) or "/.well-known/" in url or set("?# ") & set(url):
        raise DefinitionError(
            f"{setting} must be the provider's issuer: an https URL with no query, password or "
            "/.well-known part, such as https://login.example.com/realms/staff."
        )
    return url


def header_of(token: str) -> Json | None:
    """A JWT's header, or None for any other token."""
    with contextlib.suppress(jwt.InvalidTokenError, RecursionError):
        return jwt.get_unverified_header(token)
    return None


def unchecked_claims(token: str) -> Json:
    """A JWT's claims, without checking its signature. Trust them only if it came straight from the provider."""
    with contextlib.suppress(jwt.InvalidTokenError, RecursionError):
        return jwt.decode(token, options={"verify_signature": False})
    return {}


class Issuer(Remote):
    _refreshing: asyncio.Task[None] | None = None
    _failure: ToolError | None = None
    _fetched = _tried = -math.inf

    def __init__(
        self, url: str, setting: str, title: str = "The identity provider", known: Metadata | None = None
    ) -> None:
        """`setting` is where the URL came from. With `known` metadata, none is fetched."""
        super().__init__(url if known else checked_issuer(url, setting), title)
        self.other_names: set[str] = set()
        self._setting = setting
        self._metadata = known
        self._is_fixed = known is not None
        self._keys = KeySet([])

    async def metadata(self) -> Metadata:
        if self._metadata is None:
            await self._refresh()
        elif time.monotonic() > self._fetched + KEYS_LIFETIME:
            self.refresh_soon()  # Nobody waits, so the old keys serve while the provider is down.
        assert self._metadata
        return self._metadata

    def is_named(self, name: object) -> bool:
        return isinstance(name, str) and (name == self.url or name in self.other_names)

    async def decode(self, token: str) -> Json:
        """The claims of a JWT that this issuer signed."""
        header = header_of(token) or {}
        if header.get("alg") not in ALGORITHMS:
            raise invalid_token("The token is not signed with a public-key algorithm.")
        if not self._keys.named(header):
            await self._refresh()
        if (claims := self._keys.claims_of(token)) is None:
            raise invalid_token("The token is not signed by the identity provider.")
        if "exp" not in claims or not self.is_named(claims.get("iss")):
            raise invalid_token("The token is from another issuer, or has no expiry.")
        return claims

    def refresh_soon(self) -> None:
        if not self._is_fixed and (self._refreshing is None or self._refreshing.done()):
            self._refreshing = asyncio.create_task(self._load())

    async def _refresh(self) -> None:
        """Fetch the keys again, once FETCH_INTERVAL has passed. Not waiting would refuse a key that is new."""
        if not self._failure or time.monotonic() > self._tried + FETCH_INTERVAL:
            self.refresh_soon()
            if self._refreshing:
                await asyncio.shield(self._refreshing)
        if self._failure:
            raise self._failure.with_traceback(None)

    async def _load(self) -> None:
        await asyncio.sleep(max(self._tried + FETCH_INTERVAL - time.monotonic(), 0))
        try:
            metadata = await self._discover()
            if metadata.jwks_uri:
                self._keys = KeySet(self.read(await self.fetch(metadata.jwks_uri), PublishedKeys).keys)
            self._metadata, self._failure, self._fetched = metadata, None, time.monotonic()
            self.url = metadata.issuer
        except ToolError as failure:
            self._failure = failure
        self._tried = time.monotonic()

    async def _discover(self) -> Metadata:
        url = urlsplit(self.url.rstrip("/"))
        origin = f"{url.scheme}://{url.netloc}"
        places = (
            f"{origin}{url.path}/.well-known/openid-configuration",
            f"{origin}/.well-known/oauth-authorization-server{url.path}",
            f"{origin}/.well-known/openid-configuration{url.path}",
        )
        for place in dict.fromkeys(places):
            response = await self.fetch(place)
            if response.status_code == 200 and response.content.lstrip().startswith(b"{"):
                metadata = self.read(response, Metadata)
                if metadata.issuer.rstrip("/") != self.url.rstrip("/"):
                    raise self.unavailable(
                        f"{self._setting} differs from its own name, {metadata.issuer[:200]}."
                    )
                return metadata
        raise self.unavailable(f"There is no metadata at {places[0]}. Check {self._setting}.")

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
        await super().close()


def _public_key(described: Json) -> Any:
    """None for a key of another use or an unknown kind, and for a private one, with which anyone could sign."""
    with contextlib.suppress(jwt.PyJWTError, TypeError, ValueError, LookupError):
        if described.get("use", "sig") == "sig" and described.get("kty") != "oct" and "d" not in described:
            return jwt.PyJWK(described).key
    return None
