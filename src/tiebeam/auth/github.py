"""GitHub accounts. Their tokens name no audience, but GitHub says which app each was given to."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct

from tiebeam.auth import Provider, Verdict, forbidden, invalid_token
from tiebeam.auth.oauth import checked_issuer
from tiebeam.auth.remote import Remote
from tiebeam.auth.roles import Roles, memberships
from tiebeam.caller import Caller
from tiebeam.errors import DefinitionError, quoted
from tiebeam.fields import present
from tiebeam.observe.log import Log
from tiebeam.protocol.wire import Json
from tiebeam.settings import Settings
from tiebeam.state import Store

if TYPE_CHECKING:
    import httpx2

RECHECK_AFTER = 60
ISSUER = "https://github.com/login/oauth"
PERSONAL = "personal"
"""Stands for the client of a personal access token."""
USUAL_CLIENTS = (PERSONAL, "01ab8ac9400c4e429b23", "178c6fc778ccc68e1d6a")
"""The others are VS Code and GitHub's command line. Their tokens stay with the user, unlike a web site's."""
_NAME = r"[A-Za-z0-9_-]{1,100}"


class _User(Struct):
    id: int
    login: str
    name: str | None = None


class _Membership(Struct):
    state: str


class _Email(Struct):
    email: str
    verified: bool
    primary: bool = False


class GitHubApi:
    """Who a token's user is, in the claims of an OpenID Connect provider, as far as the roles need them."""

    def __init__(self, remote: Remote, roles: Roles) -> None:
        site = remote.url.removesuffix("/login/oauth")
        self._remote = remote
        self._api = "https://api.github.com" if remote.url == ISSUER else f"{site}/api/v3"
        self.kind = "github" if remote.url == ISSUER else f"github:{site}"
        self._orgs, self._teams = roles.named("org"), roles.named("group")
        self._wants_emails = bool(roles.named("email") or roles.named("domain"))
        for kind, pattern, form in (("org", _NAME, "NAME"), ("group", f"{_NAME}/{_NAME}", "ORG/TEAM")):
            for name in roles.named(kind):
                if not re.fullmatch(pattern, name):
                    raise DefinitionError(f"A role has {quoted(name)}. On GitHub, write {kind}:{form}.")
        for name in roles.named("id"):
            if not name.removeprefix(f"{self.kind}:").isdigit():
                raise DefinitionError(
                    f"A role has id:{name}, but a login can pass to someone else. Give the account's number, "
                    f"which is at {self._api}/users/{name}."
                )
        self.scopes = ["read:org"] * bool(self._orgs or self._teams) + ["user:email"] * self._wants_emails

    async def describe(self, token: str) -> Json:
        response = await self._get("/user", token)
        if response.status_code == 403:
            raise forbidden("GitHub does not say whose token this is.")
        user = self._remote.read(response, _User)
        is_personal = token.startswith(("ghp_", "github_pat_"))
        client = PERSONAL if is_personal else response.headers.get("x-oauth-client-id")
        claims = present(id=user.id, login=user.login, name=user.name, client_id=client)
        if self._orgs:
            claims["organization"] = [org for org in self._orgs if await self.is_member(org, token)]
        if self._teams:
            paths = {
                team: f"/orgs/{team.replace('/', '/teams/')}/memberships/{user.login}" for team in self._teams
            }
            claims["groups"] = [team for team, path in paths.items() if await self._is_active(path, token)]
        if self._wants_emails:
            claims |= await self._email_claims(token)
        return claims

    async def _email_claims(self, token: str) -> Json:
        response = await self._get("/user/emails", token)
        if response.status_code in (403, 404):
            return {}
        emails = [each for each in self._remote.read(response, list[_Email]) if each.verified]
        primary = next(({"email": each.email, "email_verified": True} for each in emails if each.primary), {})
        return {"verified_emails": [each.email for each in emails], **primary}

    async def is_member(self, org: str, token: str) -> bool:
        return await self._is_active(f"/user/memberships/orgs/{org}", token)

    async def _is_active(self, path: str, token: str) -> bool:
        response = await self._get(path, token)
        return (
            response.status_code not in (403, 404)
            and self._remote.read(response, _Membership).state == "active"
        )

    async def _get(self, path: str, token: str) -> httpx2.Response:
        headers = {"authorization": f"Bearer {token}", "accept": "application/vnd.github+json"}
        response = await self._remote.fetch(self._api + path, headers=headers)
        if response.status_code == 401:
            raise invalid_token("GitHub does not know the token, or it has expired.")
        if response.status_code == 403 and b"rate limit" in response.content.lower():
            raise self._remote.unavailable("GitHub's rate limit is spent.")
        return response


class GitHub(Provider):
    def __init__(self, settings: Settings) -> None:
        self.remote = Remote(checked_issuer((settings.oauth_issuer or ISSUER).rstrip("/"), "oauth_issuer"))
        self._numbers: dict[str, bytes] = {}
        self._users = {name.lower().removeprefix("@") for name in settings.github_users}
        self._orgs = [name.removeprefix("@") for name in settings.github_orgs]
        self._scopes = frozenset(settings.github_scopes)
        self._clients = settings.oauth_clients or USUAL_CLIENTS
        if not (self._users or self._orgs):
            raise DefinitionError("Set github_users or github_orgs, or every GitHub account could call.")
        for name in (*(re.sub(r"^id:(?=\d+$)", "", user) for user in self._users), *self._orgs):
            if not re.fullmatch(_NAME, name):
                raise DefinitionError(f"{quoted(name)} is not the name of a GitHub user or organisation.")
        if settings.entra_tenant or settings.oauth_audience or not self.issuer.endswith("/login/oauth"):
            raise DefinitionError(
                "A server has one identity provider. With github_users or github_orgs, leave out entra_tenant "
                "and oauth_audience; oauth_issuer may only be GitHub Enterprise Server's https://HOST/login/oauth."
            )
        self._roles = Roles(settings.roles)
        self._api = GitHubApi(self.remote, self._roles)

    def start(self, log: Log, store: Store) -> None:
        self.remote.open(log)
        self._store = store

    @property
    def issuer(self) -> str:
        return self.remote.url

    def scopes_to_request(self, scopes: Collection[str]) -> list[str]:
        return sorted({"read:org" if self._orgs else "read:user", *self._api.scopes})

    async def verify(self, token: str) -> Verdict:
        # A mistyped secret of another kind must not travel to GitHub.
        if not re.fullmatch(r"(gh[opu]|github_pat)_[\w.-]+", token):
            raise invalid_token("The token is not a GitHub user's.")
        claims = await self._api.describe(token)
        if (client := claims.get("client_id")) not in self._clients:
            # Otherwise any site that offers "Sign in with GitHub" could call as its users.
            whose = f"the app {quoted(client)}" if client else "an app that GitHub does not name"
            raise invalid_token(f"The token was given to {whose}, which is not in oauth_clients.")
        number, login = str(claims["id"]), claims["login"]
        if not (await self._is_listed(login.lower(), number) or await self._is_member(token)):
            advice = " For an organisation, the token needs read:org and its approval." if self._orgs else ""
            raise forbidden(f"The GitHub account {quoted(login)} is not allowed here.{advice}")
        id = f"{self._api.kind}:{number}"
        if not self._roles:
            return Verdict(Caller(id, self._scopes, claims), RECHECK_AFTER)
        caller = self._roles.caller(id, claims, memberships(id, number, claims))
        return Verdict(Caller(id, self._scopes.union(caller.scopes or ()), caller.claims), RECHECK_AFTER)

    async def _is_listed(self, login: str, number: str) -> bool:
        """A login can be given up and taken by someone else, so it stays with the account that first used it."""
        if f"id:{number}" in self._users:
            return True
        if login not in self._users:
            return False
        if login not in self._numbers:
            earlier = await self._store.claim(f"github-login:{self._api.kind}:{login}", number.encode(), None)
            self._numbers[login] = earlier or number.encode()
        return self._numbers[login] == number.encode()

    async def _is_member(self, token: str) -> bool:
        for org in self._orgs:
            if await self._api.is_member(org, token):
                return True
        return False
