"""Tiebeam as the client of another OAuth server."""

from __future__ import annotations

import contextlib
import hashlib
import re
import time
from collections.abc import Collection, Mapping
from urllib.parse import quote_plus, urlencode

import msgspec
from msgspec import Struct

from tiebeam.auth.login.vault import to_text
from tiebeam.auth.oauth import Issuer
from tiebeam.auth.remote import is_safe_url
from tiebeam.fields import present
from tiebeam.secrets import Secrets

TOKEN_TIMEOUT = 20
"""Seconds. It is long, since giving up on a refresh that then succeeds loses the new refresh token."""
RENEW_EARLY = 60
_NOT_THE_USERS_FAULT = {
    "invalid_client", "unauthorized_client", "incorrect_client_credentials", "redirect_uri_mismatch",
    "unsupported_grant_type", "server_error", "slow_down", "forbidden",
}  # fmt: skip
_PASSING_TROUBLE = "unavailable|rate_?limit|too_many|internal|timeout"


class Tokens(Struct, omit_defaults=True):
    access: str
    refresh: str | None = None
    expires: float | None = None
    stale: float | None = None
    """When to renew it: early enough that a call which gets it has time to use it."""

    def __repr__(self) -> str:
        return "Tokens(...)"

    @property
    def is_stale(self) -> bool:
        return self.stale is not None and time.time() >= self.stale

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and time.time() >= self.expires


class Refused(Exception):
    """The server says that the code or token is no good. Any other failure is an outage."""


class _Answer(Struct):
    access_token: str | None = None
    refresh_token: str | None = None
    id_token: str | None = None
    expires_in: float | None = None
    error: str | None = None
    error_description: str | None = None

    def is_refusal(self, status: int) -> bool:
        """A refusal signs someone out, so an outage must not count as one. GitHub refuses with a 200."""
        error = self.error or ""
        if status == 401:
            return error == "invalid_grant"
        # The reply of a firewall or a web framework may have an "error" too, such as "Bad Request".
        is_oauth = status in (200, 400, 403) and bool(re.fullmatch("[a-z0-9_]+", error))
        return is_oauth and error not in _NOT_THE_USERS_FAULT and not re.search(_PASSING_TROUBLE, error)


def challenge_of(verifier: str) -> str:
    return to_text(hashlib.sha256(verifier.encode()).digest())


def with_query(url: str, query: Mapping[str, str]) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"


class Client:
    def __init__(
        self,
        issuer: Issuer,
        id: str,
        secret: str | None,
        redirect_uri: str = "",
        parameters: Mapping[str, str] | None = None,
    ) -> None:
        self.issuer = issuer
        self.id = id.strip()
        self.redirect_uri = redirect_uri
        self._secret = secret and secret.strip()  # One from a file often ends in a line break.
        self._parameters = dict(parameters or {})
        self._uses_basic: bool | None = None

    async def authorization_url(self, scopes: Collection[str], verifier: str, **more: str) -> str:
        endpoint = (await self.issuer.metadata()).authorization_endpoint
        if not endpoint or not is_safe_url(endpoint):
            raise self.issuer.unavailable("Its metadata has no https authorization_endpoint.")
        query = present(
            response_type="code",
            client_id=self.id,
            redirect_uri=self.redirect_uri,
            scope=" ".join(scopes) or None,
            code_challenge=challenge_of(verifier),
            code_challenge_method="S256",
        )
        return with_query(endpoint, self._parameters | query | more)

    async def redeem(self, code: str, verifier: str) -> tuple[Tokens, str | None]:
        form = {"code": code, "code_verifier": verifier, "redirect_uri": self.redirect_uri}
        return await self.request("authorization_code", resource=self._parameters.get("resource"), **form)

    async def refresh(self, old: Tokens) -> tuple[Tokens, str | None]:
        resource = self._parameters.get("resource")
        tokens, id_token = await self.request("refresh_token", refresh_token=old.refresh, resource=resource)
        tokens.refresh = tokens.refresh or old.refresh
        return tokens, id_token

    async def request(self, grant_type: str, **fields: str | None) -> tuple[Tokens, str | None]:
        """The tokens, and the ID token if there is one."""
        metadata, form = await self.issuer.metadata(), present(grant_type=grant_type, **fields)
        if not metadata.token_endpoint:
            raise self.issuer.unavailable("Its metadata has no token_endpoint.")
        uses_basic = self._uses_basic
        if uses_basic is None:
            uses_basic = "client_secret_basic" in (metadata.token_endpoint_auth_methods_supported or ())
        began = time.time()
        status, answer = await self._post(metadata.token_endpoint, form, uses_basic)
        # A client is registered for one of the two ways to send its secret, and nothing says which.
        may_be_wrong_way = status == 401 or answer.error in ("invalid_client", "unauthorized_client")
        if may_be_wrong_way and self._secret and self._uses_basic is None and not answer.is_refusal(status):
            uses_basic = not uses_basic
            status, answer = await self._post(metadata.token_endpoint, form, uses_basic)
        if status == 200 and re.fullmatch(r"[!-~]+", answer.access_token or ""):
            self._uses_basic, tokens = uses_basic, Tokens(answer.access_token or "", answer.refresh_token)
            if lifetime := answer.expires_in:
                tokens.expires = began + lifetime
                tokens.stale = tokens.expires - min(RENEW_EARLY, lifetime / 2)
            return tokens, answer.id_token
        sent = Secrets(
            self._secret or "", *(v for k, v in form.items() if re.search("code|token$|assertion", k))
        )
        cause = sent.hide(f"{answer.error or ''} {answer.error_description or ''}").strip()[:300]
        if answer.is_refusal(status):
            raise Refused(cause)
        raise self.issuer.unavailable(f"{metadata.token_endpoint} answered {status}. {cause}".strip())

    async def _post(self, endpoint: str, form: dict[str, str], uses_basic: bool) -> tuple[int, _Answer]:
        basic = (quote_plus(self.id), quote_plus(self._secret)) if uses_basic and self._secret else None
        form = form if basic else form | present(client_id=self.id, client_secret=self._secret)
        response = await self.issuer.fetch(endpoint, "POST", TOKEN_TIMEOUT, data=form, auth=basic)
        with contextlib.suppress(ValueError, RecursionError):
            return response.status_code, msgspec.json.decode(response.content, type=_Answer, strict=False)
        return response.status_code, _Answer()
