"""The three ways to a caller's token for another service."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from tiebeam.auth.callers import accounts_prefix
from tiebeam.auth.login.client import Client, Refused, Tokens
from tiebeam.auth.login.people import People, Person
from tiebeam.auth.login.vault import Vault
from tiebeam.auth.oauth import Issuer, Metadata
from tiebeam.auth.single_flight import SingleFlight
from tiebeam.auth.tables import Account
from tiebeam.caller import Caller
from tiebeam.errors import ToolError
from tiebeam.fields import present
from tiebeam.state import digest

EXCHANGED_LIFETIME = 3600
"""The longest that an exchanged token is kept, so that a change of rights at the provider takes effect."""
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"


class Source(Protocol):
    async def token(self, caller: Caller, rejected: str | None) -> str | None:
        """None if the caller must first link the account."""


class Credential(Struct):
    tokens: Tokens
    account: str
    """A digest of the account's settings. Once they change, the token is no longer used."""


def _sign_in_again(name: str, cause: str) -> ToolError:
    hint = "Tell the user to sign out of this server in their app, and to sign in again."
    return ToolError(f"There is no token for {name}: {cause}.", code="SIGN_IN_REQUIRED", hint=hint)


class _Stored:
    def __init__(self, name: str, account: Account, client: Client, vault: Vault) -> None:
        self.name, self.account, self.client, self._vault = name, account, client, vault
        server = (client.issuer.url.rstrip("/"), client.id)
        self._digest = digest(
            account.source, server, sorted(account.scopes), account.audience, account.resource
        )

    def _key(self, caller_id: str) -> str:
        return accounts_prefix(caller_id) + self.name

    async def keep(self, caller_id: str, tokens: Tokens, lifetime: float | None = None) -> None:
        await self._vault.update(
            self._key(caller_id), Credential, lambda _: Credential(tokens, self._digest), lifetime
        )


class Linked(_Stored):
    """An account that each user links once, in the browser."""

    def __init__(self, name: str, account: Account, vault: Vault, redirect_uri: str) -> None:
        known = None if account.issuer else Metadata("", None, None, account.authorize_url, account.token_url)
        url = account.issuer or account.token_url or ""
        issuer = Issuer(url, f"accounts.{name}.issuer", f"The OAuth server of {name}", known)
        parameters = account.parameters | present(resource=account.resource)
        client = Client(issuer, account.client_id or "", account.client_secret, redirect_uri, parameters)
        super().__init__(name, account, client, vault)

    async def token(self, caller: Caller, rejected: str | None) -> str | None:
        def is_due(held: Credential) -> bool:
            is_old = held.tokens.is_stale if held.tokens.refresh else held.tokens.has_expired
            return held.account == self._digest and (is_old or held.tokens.access == rejected)

        key = self._key(caller.id)
        try:
            found = await self._vault.renewed(key, Credential, is_due, self._refresh, None)
        except ToolError:  # A token that is about to expire still serves through an outage.
            held = await self._vault.get(key, Credential)
            if not held or (found := held.value).tokens.has_expired or found.tokens.access == rejected:
                raise
        return found.tokens.access if found and found.account == self._digest else None

    async def _refresh(self, held: Credential) -> Credential | None:
        if not held.tokens.refresh:
            return None
        try:
            tokens, _ = await self.client.refresh(held.tokens)
        except Refused as refusal:
            self.client.issuer.log.event(
                "info", "A linked account has ended.", account=self.name, cause=str(refusal)
            )
            return None
        return Credential(tokens, held.account)


class FromSignIn:
    """The sign-in provider's own token."""

    def __init__(self, name: str, scopes: list[str], people: People) -> None:
        self._name, self._scopes, self._people = name, set(scopes), people

    async def person(self, caller: Caller, rejected: str | None = None) -> Person:
        person = await self._people.with_fresh_token(caller.id, rejected)
        if person is None:
            raise _sign_in_again(self._name, "this caller is not signed in at the identity provider")
        if not self._scopes <= set(person.scopes):
            raise _sign_in_again(self._name, "the user signed in before its scopes were added")
        if person.tokens.has_expired or (person.tokens.access == rejected and not person.tokens.refresh):
            raise _sign_in_again(self._name, "the provider's token has ended, and cannot be refreshed")
        return person

    async def token(self, caller: Caller, rejected: str | None) -> str | None:
        return (await self.person(caller, rejected)).tokens.access


class Exchanged(_Stored):
    """A token that the caller's own issuer gives for theirs: RFC 8693, or Entra's on-behalf-of flow."""

    def __init__(
        self,
        name: str,
        account: Account,
        client: Client,
        vault: Vault,
        subject: FromSignIn | Callable[[Caller], str | None],
        *,
        is_entra: bool,
    ) -> None:
        super().__init__(name, account, client, vault)
        self._subject, self._is_entra = subject, is_entra
        self._exchanges: SingleFlight[str, Tokens] = SingleFlight()

    async def token(self, caller: Caller, rejected: str | None) -> str | None:
        held = await self._vault.get(self._key(caller.id), Credential)
        tokens = held.value.tokens if held and held.value.account == self._digest else None
        if tokens and not tokens.is_stale and tokens.access != rejected:
            return tokens.access
        # Unlike a refresh, an exchange uses no token up, so several workers may each make one at once.
        return (await self._exchanges.run(caller.id, lambda: self._renew(caller))).access

    async def _renew(self, caller: Caller) -> Tokens:
        try:
            tokens = await self._exchange(caller)
            tokens.refresh = None
            await self.keep(caller.id, tokens, EXCHANGED_LIFETIME)
        except Refused as refusal:
            facts = {"account": self.name, "caller": caller.id, "cause": str(refusal)}
            self.client.issuer.log.event("warning", "A token exchange was refused.", **facts)
            message = (
                f"The identity provider gives this user no token for {self.name}. The server's log says why."
            )
            raise ToolError(message, code="FORBIDDEN") from None
        return tokens

    async def _exchange(self, caller: Caller) -> Tokens:
        account, request = self.account, self.client.request
        scope = " ".join(account.scopes) or None
        if self._is_entra and (api := account.audience or account.resource):
            scope = " ".join(
                name if "://" in name else f"{api}/{name}" for name in account.scopes or [".default"]
            )
        if isinstance(self._subject, FromSignIn):
            own = (await self._subject.person(caller)).tokens
            if self._is_entra:  # Entra's refresh token works for any API, and again and again.
                return (await request("refresh_token", refresh_token=own.refresh, scope=scope))[0]
            subject: str | None = own.access
        elif not (subject := self._subject(caller)):
            message = (
                f"A token for {self.name} needs a current access token of this caller's, and there is none."
            )
            raise ToolError(
                message, code="SIGN_IN_REQUIRED", hint="Call again as a user of the identity provider."
            )
        if self._is_entra:
            grant, fields = "jwt-bearer", {"assertion": subject, "requested_token_use": "on_behalf_of"}
        else:
            grant, fields = "token-exchange", {"audience": account.audience, "resource": account.resource}
            fields |= {"subject_token": subject, "subject_token_type": _ACCESS_TOKEN}
            fields["requested_token_type"] = _ACCESS_TOKEN
        return (await request(f"urn:ietf:params:oauth:grant-type:{grant}", scope=scope, **fields))[0]
