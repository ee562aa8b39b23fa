"""Who may have a token, and what it is worth: the rules that the endpoints and the gate share."""

from __future__ import annotations

import re
from collections.abc import Collection
from urllib.parse import urlsplit

from tiebeam.auth import Provider, Verdict, forbidden, invalid_token
from tiebeam.auth.callers import Callers
from tiebeam.auth.login.providers import Identity
from tiebeam.auth.login.service import Login
from tiebeam.auth.roles import Roles
from tiebeam.auth.sign_in.assertions import Assertions
from tiebeam.auth.sign_in.clients import App, OAuthError, Registrations, is_document
from tiebeam.auth.sign_in.documents import Documents
from tiebeam.auth.sign_in.grants import ACCESS_LIFETIME, Grant, Grants
from tiebeam.auth.tokens import RECHECK_AFTER
from tiebeam.caller import Caller
from tiebeam.settings import Settings

NO_ROLE = "No role of this server names this account."


class Authority(Provider):
    def __init__(self, settings: Settings, login: Login) -> None:
        assert login.provider
        assert login.people
        vault, self.login = login.vault, login
        self.resource = login.site.endpoint
        """The server's endpoint, which is all that its tokens are good for."""
        self.provider = login.provider
        self.people = login.people
        self.browser = login.browser
        self.log = login.log
        self.roles = Roles(settings.roles)
        self.scopes = self.roles.scopes
        self.callers = Callers(vault.store)
        self.grants = Grants(vault, self.resource)
        self.documents = None if settings.sign_in_no_documents else Documents(self.log)
        self.registrations = Registrations(vault, self.issuer, may_fetch=bool(self.documents))
        self.assertions = Assertions(self.issuer, vault.store, self.find_app, self.documents)
        self._required = frozenset(settings.required_scopes)

    @property
    def issuer(self) -> str:
        return self.browser.base

    def scopes_to_request(self, scopes: Collection[str]) -> list[str]:
        return sorted(scopes)

    async def find_app(self, client_id: str) -> App:
        source = self.documents if self.documents and is_document(client_id) else self.registrations
        return await source.find(client_id)

    def check_resource(self, asked: str | None) -> None:
        """RFC 8707. A client names the server as its user typed it, or as the metadata at the root does."""
        own = urlsplit(self.resource)
        origin = re.escape(f"{own.scheme}://{own.netloc}".removesuffix(":443"))
        paths = "|".join(map(re.escape, (own.path, re.sub("/mcp$", "/sse", own.path), "")))
        if asked is not None and not re.fullmatch(f"(?i:{origin})(:443)?({paths})/?", asked):
            raise OAuthError("invalid_target", f"Tokens from here are only for the resource {self.resource}.")

    def narrowed(self, offered: Collection[str], asked: str | None) -> list[str]:
        """The offered scopes that a client asks for. If it asks for none of them, such as only openid, all."""
        named = set((asked or "").split()).intersection(offered)
        return sorted(named | self._required.intersection(offered) if named else offered)

    def caller(self, identity: Identity) -> Caller:
        """The person as a caller, with every scope that their roles give."""
        return self.roles.caller(identity.id, identity.claims, self.provider.memberships(identity))

    async def refusal(self, caller: Caller) -> str | None:
        """Why this person gets no token, or None if they may have one."""
        if not caller.roles:
            return NO_ROLE
        return "This account has been revoked." if caller.id in await self.callers.revoked() else None

    async def holder(self, grant: Grant) -> Caller | None:
        """The grant's person as the provider now has them, unless they have been signed out."""
        person = await self.people.current(grant.caller)
        return self.caller(person.identity) if person and person.epoch == grant.epoch else None

    async def verify(self, token: str) -> Verdict:
        found = await self.grants.find(token)
        if not found or not (access := found.access()) or not (caller := await self.holder(found.grant)):
            raise invalid_token("The token is unknown, has expired or has been revoked.")
        if not caller.roles:
            raise forbidden(NO_ROLE)
        scopes = frozenset(access.scopes).intersection(caller.scopes or ())
        return Verdict(
            Caller(caller.id, scopes, caller.claims), RECHECK_AFTER, access.issued + ACCESS_LIFETIME
        )
