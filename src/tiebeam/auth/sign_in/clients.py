"""The apps that people sign in from. No registration is stored: the client's id holds it, encrypted."""

from __future__ import annotations

import base64
import contextlib
import hmac
import re
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote_plus, urlsplit

import msgspec
from msgspec import Struct

from tiebeam.addresses import is_loopback
from tiebeam.auth import header_text
from tiebeam.auth.login.vault import Vault
from tiebeam.auth.oauth import PublishedKeys, unchecked_claims
from tiebeam.auth.remote import is_safe_url
from tiebeam.auth.tokens import hash_of
from tiebeam.errors import inert
from tiebeam.protocol.wire import Json

AUTH_METHODS = ("none", "client_secret_post", "client_secret_basic", "private_key_jwt")
MAX_NAME = 60
MAX_REDIRECT_SIZE = 512
MAX_REDIRECTS_SIZE = 2048
MAX_REGISTERED_KEYS_SIZE = 2048
"""Bytes. Registered keys become part of the client's id, which must fit in a URL."""
_JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_PLAIN_URL = r"https://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?/[!$-;=?-\[\]_a-z~]{1,400}"


class OAuthError(Exception):
    """A refusal in the words of RFC 6749."""

    def __init__(self, code: str, description: str, status: int = 400) -> None:
        super().__init__(description)
        self.code, self.status = code, status
        self.description = header_text(description)


class App(Struct, array_like=True):
    name: str
    redirect_uris: list[str]
    secret_hash: str | None = None
    keys: list[Json] | str | None = None
    """Its public keys or their URL, if it must sign its requests."""

    def redirect_uri(self, asked: str | None) -> str | None:
        """Where to send the person back to, or None if the app has not registered that URI."""
        if asked is None:
            return self.redirect_uris[0] if len(self.redirect_uris) == 1 else None
        is_known = _is_redirect_uri(asked) and _any_port(asked) in map(_any_port, self.redirect_uris)
        return asked if is_known else None


class ClientCredentials(NamedTuple):
    """The client that sent a form. Its secret has been checked, but its assertion has not."""

    id: str
    assertion: str | None


class Description(Struct):
    """What a client says of itself, in a registration or a metadata document."""

    redirect_uris: list[str] = []
    client_id: str | None = None
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    jwks: PublishedKeys | None = None
    jwks_uri: str | None = None

    @classmethod
    def parse(cls, data: bytes) -> Description:
        try:
            return msgspec.json.decode(data, type=cls)
        except (ValueError, RecursionError) as error:
            raise OAuthError(
                "invalid_client_metadata", f"The client's metadata is not valid. {error}."
            ) from None

    def app(self, *, must_sign: bool) -> App:
        # Some clients list a scheme of their own beside a usable address.
        usable = [uri for uri in dict.fromkeys(self.redirect_uris) if _is_redirect_uri(uri)]
        if not usable or sum(map(len, usable)) > MAX_REDIRECTS_SIZE:
            raise OAuthError(
                "invalid_redirect_uri",
                "redirect_uris must hold an https or loopback URL without a fragment, of at most "
                f"{MAX_REDIRECT_SIZE} characters each and {MAX_REDIRECTS_SIZE} in all.",
            )
        name = inert(" ".join((self.client_name or "").split()))[:MAX_NAME]
        return App(name or "An app without a name", usable, keys=self._keys() if must_sign else None)

    def _keys(self) -> list[Json] | str:
        if self.jwks and self.jwks.keys and not self.jwks_uri:
            return self.jwks.keys
        if self.jwks_uri and is_plain_url(self.jwks_uri) and not self.jwks:
            return self.jwks_uri
        raise OAuthError(
            "invalid_client_metadata", "private_key_jwt needs either jwks, or a plain https URL as jwks_uri."
        )


def is_plain_url(url: str) -> bool:
    """Whether the server may fetch it, as far as its spelling goes."""
    return bool(re.fullmatch(_PLAIN_URL, url)) and not re.search(r"(?i)/(\.|%2e){1,2}(/|\?|$)", url)


def is_local(uri: str) -> bool:
    return is_loopback(urlsplit(uri).hostname or "")


def _is_redirect_uri(uri: str) -> bool:
    # Browsers and Python read a backslash, and other odd characters of a host, in different ways.
    plain = r"https?://(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9_.-]+)(:[0-9]+)?([/?][!$-;=?-\[\]_a-z~]*)?"
    return len(uri) <= MAX_REDIRECT_SIZE and bool(re.fullmatch(plain, uri)) and is_safe_url(uri)


def _any_port(uri: str) -> str:
    """An app on the person's machine listens wherever it finds a free port (RFC 8252)."""
    if not (uri.startswith("http://") and is_local(uri)):
        return uri
    return re.sub(r"^(http://(?:\[.*?\]|[^:/?]+))(?::[0-9]+)?/?", r"\1/", uri)


def is_document(client_id: str) -> bool:
    return "://" in client_id


class Registrations:
    def __init__(self, vault: Vault, issuer: str, *, may_fetch: bool) -> None:
        self._may_fetch = may_fetch
        self._vault = vault
        self._purpose = f"client {issuer}"

    async def register(self, body: bytes) -> Json:
        """Dynamic registration (RFC 7591)."""
        description = Description.parse(body)
        method = description.token_endpoint_auth_method or "none"
        app = description.app(must_sign=method == "private_key_jwt")
        if method not in AUTH_METHODS:
            allowed = ", ".join(AUTH_METHODS)
            raise OAuthError(
                "invalid_client_metadata", f"token_endpoint_auth_method must be one of {allowed}."
            )
        answer: Json = {}
        if isinstance(app.keys, str):
            if not self._may_fetch:
                raise OAuthError("invalid_client_metadata", "This server fetches no jwks_uri. Send jwks.")
            answer = {"jwks_uri": app.keys}
        elif app.keys:
            if len(msgspec.json.encode(app.keys)) > MAX_REGISTERED_KEYS_SIZE:
                raise OAuthError("invalid_client_metadata", f"jwks is over {MAX_REGISTERED_KEYS_SIZE} bytes.")
            answer = {"jwks": {"keys": app.keys}}
        elif method != "none":
            answer = {"client_secret": secrets.token_urlsafe(32), "client_secret_expires_at": 0}
            app.secret_hash = hash_of(answer["client_secret"])
        return answer | {
            "client_id": await self._vault.pack(self._purpose, app),
            "client_id_issued_at": int(time.time()),
            "client_name": app.name,
            "redirect_uris": app.redirect_uris,
            "token_endpoint_auth_method": method,
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
        }

    async def find(self, client_id: str) -> App:
        if app := await self._vault.unpack(self._purpose, client_id, App):
            return app
        raise OAuthError("invalid_client", "The client is not registered here. Register it again.", 401)

    async def authenticate(self, form: Mapping[str, str], authorization: str) -> ClientCredentials:
        """This fetches no metadata document, so a refresh works while the document's host is down."""
        id, secret = form.get("client_id", ""), form.get("client_secret", "")
        assertion = form.get("client_assertion") if form.get("client_assertion_type") == _JWT_BEARER else None
        if assertion and not id:  # RFC 7521 lets the assertion alone name the client.
            id = str(unchecked_claims(assertion).get("sub"))
        if authorization.lower().startswith("basic "):
            with contextlib.suppress(ValueError):
                id, secret = map(unquote_plus, base64.b64decode(authorization[6:]).decode().split(":", 1))
        expected = None if is_document(id) else (await self.find(id)).secret_hash
        if expected and not hmac.compare_digest(expected, hash_of(secret)):
            raise OAuthError("invalid_client", "The client's secret is missing or wrong.", 401)
        return ClientCredentials(id, assertion)
