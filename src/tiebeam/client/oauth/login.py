"""A person's login: made once in the browser, then kept and refreshed."""

import asyncio
import base64
import contextlib
import hashlib
import secrets
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Protocol
from urllib.parse import urlencode

import msgspec

from tiebeam.client.errors import ConnectionFailed
from tiebeam.client.oauth import issuers, store
from tiebeam.client.oauth.issuers import Issuer, OAuthClient, Refused, Resource, cannot_sign_in
from tiebeam.client.oauth.store import Saved
from tiebeam.errors import quoted
from tiebeam.fields import present
from tiebeam.protocol import wire

REREAD_AFTER = 5
"""Seconds after which a running gateway notices a new login, or a logout."""


class Login:
    """The stored login for a URL, if there is one. It never opens a browser."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._saved: Saved | None = None
        self._reread_at = 0.0
        self._refreshing: asyncio.Task[None] | None = None

    async def token(self) -> str | None:
        if monotonic() > self._reread_at:
            self._reread()
        if self._saved and self._saved.tokens.is_due and self._saved.tokens.refresh_token:
            with contextlib.suppress(ConnectionFailed):  # The old token has a little time left.
                await self._refresh(self._saved.tokens.access_token)
        return self._saved.tokens.access_token if self._saved else None

    async def renew(self, refused: str | None, status: int, challenge: Mapping[str, str]) -> bool:
        self._reread()
        if self._saved and status == 401:
            await self._refresh(refused)
        return self._saved is not None and self._saved.tokens.access_token != refused

    def _reread(self) -> None:
        self._saved, self._reread_at = store.load(self._url), monotonic() + REREAD_AFTER

    async def _refresh(self, old: str | None) -> None:
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._replace(old))
            self._refreshing.add_done_callback(lambda task: task.cancelled() or task.exception())
        # A cancel between the issuer's answer and the write would lose the only valid refresh token.
        await asyncio.shield(self._refreshing)

    async def _replace(self, old: str | None) -> None:
        async with store.locked(self._url):
            self._reread()
            saved = self._saved
            if not (
                saved and saved.issuer and saved.client and (refresh_token := saved.tokens.refresh_token)
            ):
                return
            if saved.tokens.access_token != old:  # Another process has done it.
                return
            try:
                tokens = await issuers.request_tokens(
                    saved.issuer,
                    saved.client,
                    grant_type="refresh_token",
                    refresh_token=refresh_token,
                    resource=saved.resource,
                )
            except Refused as refusal:
                if refusal.error not in ("invalid_grant", "invalid_client", "unauthorized_client"):
                    raise
                saved.tokens.refresh_token = None
            else:
                tokens.refresh_token = tokens.refresh_token or refresh_token
                tokens.scope = tokens.scope or saved.tokens.scope
                saved.tokens = tokens
            store.save(saved)


class Browser(Protocol):
    redirect_uri: str

    async def visit(self, url: str, state: str, redirect_uri: str) -> Mapping[str, str]:
        """Let the person sign in at the URL, and return the query of the redirect that has this state.

        It must have come to `redirect_uri`, which is the browser's own or a path below that.
        """


class InteractiveLogin(Login):
    """Where the server wants a new login, or more scopes, this one gets them through the browser.

    Args:
        url: The server.
        browser: The way to the person.
        client: A client that was registered by hand. By default one is registered now.
        issuer: Where `client` is registered, if not on the server's own host.
        client_metadata_url: A client ID metadata document, for issuers that take one.
        scopes: What to ask for, instead of what the server names.
        afresh: Ignore the stored login.
    """

    def __init__(
        self,
        url: str,
        browser: Browser,
        *,
        client: OAuthClient | None = None,
        issuer: str | None = None,
        client_metadata_url: str | None = None,
        scopes: Sequence[str] = (),
        afresh: bool = False,
    ) -> None:
        super().__init__(url)
        self.has_signed_in = False
        self._browser = browser
        self._client = client
        self._pinned = issuer
        self._client_metadata_url = client_metadata_url
        self._scopes = list(scopes)
        self._afresh = afresh
        self._registered: dict[str, OAuthClient] = {}
        self._first_issuer: str | None = None
        self._lock = asyncio.Lock()

    async def token(self) -> str | None:
        return None if self._afresh and not self.has_signed_in else await super().token()

    async def renew(self, refused: str | None, status: int, challenge: Mapping[str, str]) -> bool:
        async with self._lock:
            if (self.has_signed_in or not self._afresh) and await super().renew(refused, status, challenge):
                return True
            if status == 403 and challenge.get("error") != "insufficient_scope":
                return False
            if status == 401 and self.has_signed_in and self._saved and self._saved.issuer:
                _, issuer = await issuers.discover(self._url, challenge, self._saved.issuer.issuer)
                if issuer.issuer == self._saved.issuer.issuer:
                    return False  # Another sign-in would only give a token that is refused too.
            await self.sign_in(challenge)
            return True

    async def sign_in(self, challenge: Mapping[str, str]) -> None:
        store.require_libraries()  # Before the person goes to any trouble.
        resource, issuer = await issuers.discover(self._url, challenge, self._pinned)
        if not issuer.authorization_endpoint or "S256" not in (issuer.code_challenge_methods_supported or ()):
            raise cannot_sign_in(f"{quoted(issuer.issuer)} offers no sign-in with PKCE (S256).")
        client, redirect_uri = await self._client_at(issuer)
        scopes = self._scopes_to_ask_for(challenge, resource, issuer)
        is_lasting = bool(scopes) and "offline_access" in (issuer.scopes_supported or ())
        scope = " ".join(dict.fromkeys([*scopes, "offline_access"] if is_lasting else scopes)) or None

        verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe()
        common = {"redirect_uri": redirect_uri, "resource": resource.resource}
        query = present(
            response_type="code",
            client_id=client.client_id,
            state=state,
            code_challenge=_code_challenge(verifier),
            code_challenge_method="S256",
            scope=scope,
            prompt="consent" if is_lasting else None,  # OpenID Connect ignores offline_access without it.
            **common,
        )
        endpoint = issuers.require_https(issuer.authorization_endpoint)
        answer = await self._browser.visit(
            f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}", state, redirect_uri
        )
        tokens = await issuers.request_tokens(
            issuer,
            client,
            grant_type="authorization_code",
            code=_code(answer, issuer),
            code_verifier=verifier,
            **common,
        )
        tokens.scope = tokens.scope or scope
        store.save(Saved(self._url, tokens, resource.resource, issuer, client))
        self.has_signed_in = True
        self._reread()

    def _scopes_to_ask_for(
        self, challenge: Mapping[str, str], resource: Resource, issuer: Issuer
    ) -> list[str]:
        demanded = challenge.get("scope", "").split()
        if not self._scopes:
            wanted = demanded or resource.scopes_supported or []
        else:  # The server's demands are added only after it has refused the person's own choice.
            wanted = [*self._scopes, *demanded] if self.has_signed_in else self._scopes
        earlier, asks_for_more = store.load(self._url), self._scopes or "error" in challenge
        if asks_for_more and earlier and earlier.issuer and earlier.issuer.issuer == issuer.issuer:
            return [*(earlier.tokens.scope or "").split(), *wanted]  # Or the new token would lose those.
        return wanted

    async def _client_at(self, issuer: Issuer) -> tuple[OAuthClient, str]:
        """The client and its redirect URI. A client and its secret belong to one issuer."""
        redirect_uri = self._browser.redirect_uri
        self._first_issuer = self._first_issuer or issuer.issuer
        if self._client and issuer.issuer == self._first_issuer:
            issuers.check_trusted(self._url, issuer, self._pinned, "--issuer")
            return self._client, redirect_uri
        if self._client_metadata_url and issuer.client_id_metadata_document_supported:
            return OAuthClient(self._client_metadata_url), redirect_uri
        if not issuer.authorization_response_iss_parameter_supported:
            # A redirect URI for each issuer keeps one from getting another's code (mix-up, RFC 9700, 4.4).
            redirect_uri += f"/{hashlib.sha256(issuer.issuer.encode()).hexdigest()[:32]}"
        if issuer.issuer not in self._registered:
            self._registered[issuer.issuer] = await _register(issuer, redirect_uri)
        return self._registered[issuer.issuer], redirect_uri


async def _register(issuer: Issuer, redirect_uri: str) -> OAuthClient:
    advice = "Register a client there yourself, and give its --client-id."
    if not issuer.registration_endpoint:
        raise cannot_sign_in(f"{quoted(issuer.issuer)} registers no clients by itself. {advice}")
    offered = issuer.token_endpoint_auth_methods_supported or ["none"]
    method = next(
        (each for each in ("none", "client_secret_basic", "client_secret_post") if each in offered), "none"
    )
    metadata = {
        "client_name": "Tiebeam",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    headers = {"content-type": "application/json"}
    status, answer = await issuers.fetch(issuer.registration_endpoint, headers, wire.encode(metadata))
    if status < 300:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert({**answer, "private_key": None}, OAuthClient)
    raise cannot_sign_in(f"{Refused('to register a client', status, answer)} {advice}")


def _code_challenge(verifier: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


def _code(answer: Mapping[str, str], issuer: Issuer) -> str:
    """By RFC 9207, nothing in an answer from another issuer may be used or shown."""
    named = answer.get("iss")
    if named != issuer.issuer and (
        named is not None or issuer.authorization_response_iss_parameter_supported
    ):
        raise cannot_sign_in(f"The answer did not come from {quoted(issuer.issuer)}.")
    if "code" not in answer:
        raise Refused("the sign-in", 400, dict(answer))
    return answer["code"]


async def log_out(url: str) -> bool:
    """Whether there was a login. Its issuer is asked to revoke it, where it offers that."""
    saved = store.load(url)
    store.forget(url)
    if saved and saved.issuer and saved.client and saved.issuer.revocation_endpoint:
        form = {"token": saved.tokens.refresh_token or saved.tokens.access_token}
        with contextlib.suppress(ConnectionFailed):
            await issuers.post_form(saved.issuer, saved.client, saved.issuer.revocation_endpoint, form)
    return saved is not None
