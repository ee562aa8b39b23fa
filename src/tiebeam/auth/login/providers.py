"""Asking an identity provider who a person is: any OpenID Connect one, Google, Entra and GitHub."""

from __future__ import annotations

import hmac
import re
import time
from collections.abc import Collection
from urllib.parse import urlsplit

from msgspec import Struct

from tiebeam.auth import github, strings
from tiebeam.auth.access_tokens import entra_issuer, flag_email
from tiebeam.auth.login.client import Client, Refused, Tokens
from tiebeam.auth.oauth import CLOCK_SKEW, GUID, Issuer, Metadata, checked_issuer, unchecked_claims
from tiebeam.auth.roles import Roles, memberships
from tiebeam.errors import DefinitionError, did_you_mean
from tiebeam.protocol.wire import Json, RpcError
from tiebeam.settings import Settings

GOOGLE = "https://accounts.google.com"
_ABOUT_THE_TOKEN = {"aud", "azp", "exp", "iat", "nbf", "jti", "nonce", "at_hash", "c_hash", "sid", "typ"}


class Identity(Struct):
    id: str
    """The caller's id, which is the same as with this provider's own access tokens."""
    subject: str
    claims: Json
    from_userinfo: list[str] = []


class OpenId:
    title = ""

    def __init__(self, client: Client, roles: Roles, scopes: Collection[str]) -> None:
        self.client = client
        self.issuer = client.issuer
        self.title = self.title or urlsplit(self.issuer.url).netloc
        self.extra_scopes = sorted(scopes)
        """Scopes beyond those that only identify the person."""
        self._roles = roles

    async def request(self) -> tuple[list[str], dict[str, str]]:
        """The scopes and parameters of a sign-in that brings a refresh token."""
        offered = (await self.issuer.metadata()).scopes_supported
        wanted = ["email", "profile", "offline_access", *(["groups"] if self._roles.named("group") else [])]
        scopes = ["openid", *(name for name in wanted if name in (offered or wanted[:2])), *self.extra_scopes]
        # OpenID Connect grants offline access only with this prompt.
        return list(dict.fromkeys(scopes)), {"prompt": "consent"} if "offline_access" in scopes else {}

    def memberships(self, identity: Identity) -> set[str]:
        return memberships(identity.id, identity.subject, identity.claims, [self.client.id])

    async def identify(self, tokens: Tokens, id_token: str | None, nonce: str) -> Identity:
        claims = await self._checked(id_token or "")
        if not hmac.compare_digest(str(claims.get("nonce")).encode(errors="replace"), nonce.encode()):
            raise Refused("The ID token is not this sign-in's.")
        return self._identity(claims, await self._userinfo(tokens) or {}, tokens)

    async def identify_again(
        self, before: Identity, tokens: Tokens, id_token: str | None, was_refreshed: bool
    ) -> Identity | None:
        """None if the provider offers no way to ask."""
        profile = await self._userinfo(tokens, has_answered="sub" in before.from_userinfo)
        if profile is None and not was_refreshed:
            return None
        claims = before.claims
        if id_token:
            try:
                claims = await self._checked(id_token)
            except Refused as problem:  # The refresh worked, so the fault is the provider's.
                raise self.issuer.unavailable(str(problem)) from None
        elif profile is not None:  # Forget the old userinfo: it omits `groups` once there are none.
            claims = {name: value for name, value in claims.items() if name not in before.from_userinfo}
        identity = self._identity({"sub": before.claims["sub"], **claims}, profile or {}, tokens)
        if identity.id != before.id:
            raise Refused("The provider now names another person.")
        return identity

    async def _checked(self, id_token: str) -> Json:
        try:
            claims = await self.issuer.decode(id_token)
        except RpcError as error:
            raise Refused(f"The ID token is missing or not valid. {error.message}") from None
        is_ours = self.client.id in strings(claims.get("aud")) and claims.get("azp") in (None, self.client.id)
        is_fresh = isinstance(claims["exp"], int | float) and claims["exp"] > time.time() - CLOCK_SKEW
        if not (is_ours and is_fresh and isinstance(claims.get("sub"), str) and claims["sub"]):
            raise Refused("The ID token is for another client, has expired or names nobody.")
        return claims

    async def _userinfo(self, tokens: Tokens, has_answered: bool = False) -> Json | None:
        """None if it cannot be used. With `has_answered` a refusal raises, or the person would lose groups."""
        if not (endpoint := (await self.issuer.metadata()).userinfo_endpoint) or tokens.has_expired:
            return None
        response = await self.issuer.fetch(endpoint, headers={"authorization": f"Bearer {tokens.access}"})
        if response.status_code in (401, 403) and not has_answered:
            return None  # A token for some API's audience is no good there.
        # A 403 without a challenge may be a firewall's.
        if response.status_code == 401 or (
            response.status_code == 403 and "www-authenticate" in response.headers
        ):
            raise Refused("The provider no longer accepts the access token.")
        return self.issuer.read(response, Json)

    def _identity(self, claims: Json, profile: Json, tokens: Tokens) -> Identity:
        if profile and profile.get("sub") != claims["sub"]:
            raise Refused("The provider's userinfo is another person's.")
        if "email" in profile and profile["email"] != claims.get("email"):
            claims = {**claims, "email_verified": False}  # The ID token verified another address.
        # Keycloak puts roles only in the access token, unless it is told otherwise.
        access = unchecked_claims(tokens.access)
        profile = {
            name: access[name] for name in ("realm_access", "resource_access") if name in access
        } | profile
        merged = {name: value for name, value in (claims | profile).items() if name not in _ABOUT_THE_TOKEN}
        flag_email(merged)
        subject = self._subject(merged)
        return Identity(self.id_prefix + subject, subject, merged, list(profile))

    @property
    def id_prefix(self) -> str:
        return f"oauth:{self.issuer.url}#"

    def _subject(self, claims: Json) -> str:
        return str(claims["sub"])


class Google(OpenId):
    title = "Google"

    def __init__(self, client: Client, roles: Roles, scopes: Collection[str]) -> None:
        super().__init__(client, roles, scopes)
        self.issuer.other_names = {self.issuer.url.partition("://")[2]}

    async def request(self) -> tuple[list[str], dict[str, str]]:
        scopes = ["openid", "email", "profile", *self.extra_scopes]
        return list(dict.fromkeys(scopes)), {"access_type": "offline", "prompt": "consent"}

    def memberships(self, identity: Identity) -> set[str]:
        # Anyone can make a private Google account with a work address, and keep it after leaving.
        found = {name for name in super().memberships(identity) if not name.startswith("domain:")}
        return found | {f"domain:{name.lower()}" for name in strings(identity.claims.get("hd"))}


class Entra(OpenId):
    title = "Microsoft"

    async def request(self) -> tuple[list[str], dict[str, str]]:
        # A prompt for consent would stop each user who may not consent for themselves.
        return list(dict.fromkeys(["openid", "email", "profile", "offline_access", *self.extra_scopes])), {}

    async def _userinfo(self, tokens: Tokens, has_answered: bool = False) -> Json | None:
        return None  # Entra's userinfo adds nothing to the ID token.

    @property
    def id_prefix(self) -> str:
        return f"entra:{re.findall(GUID, self.issuer.url.lower())[-1]}:"

    def _subject(self, claims: Json) -> str:
        if "_claim_names" in claims and self._roles.named("group"):
            advice = "Have the app emit only the groups that are assigned to it, or use app roles."
            self.issuer.log.event("warning", f"Entra left out a user's groups, which are too many. {advice}")
        return str(claims.get("oid") or claims["sub"])


class GitHub(OpenId):
    """GitHub has no OpenID Connect for users, so its API says who they are."""

    title = "GitHub"

    def __init__(self, client: Client, roles: Roles, scopes: Collection[str]) -> None:
        super().__init__(client, roles, scopes)
        self._api = github.GitHubApi(self.issuer, roles)

    async def request(self) -> tuple[list[str], dict[str, str]]:
        return sorted({*self._api.scopes, *self.extra_scopes}), {}

    async def identify(self, tokens: Tokens, id_token: str | None, nonce: str) -> Identity:
        try:
            claims = await self._api.describe(tokens.access)
        except RpcError as error:
            raise Refused(error.message) from None
        return Identity(f"{self.id_prefix}{claims['id']}", str(claims["id"]), claims)

    @property
    def id_prefix(self) -> str:
        return f"{self._api.kind}:"

    async def identify_again(
        self, before: Identity, tokens: Tokens, id_token: str | None, was_refreshed: bool
    ) -> Identity | None:
        return await self.identify(tokens, None, "")


_PRESETS = {"google": Google, "github": GitHub, "entra": Entra}


def provider_for(settings: Settings, redirect_uri: str, scopes: Collection[str]) -> OpenId | None:
    """The provider at which this server has a client of its own, if it has one."""
    if settings.sign_in:
        id, secret = settings.sign_in_client_id, settings.sign_in_client_secret
    else:
        id, secret = settings.oauth_client_id, settings.oauth_client_secret
    if not id:
        return None
    kind, url, setting = _chosen(settings)
    known = None
    if kind is GitHub:
        url = checked_issuer(url.rstrip("/"), setting)
        known = Metadata(url, authorization_endpoint=f"{url}/authorize", token_endpoint=f"{url}/access_token")
    client = Client(Issuer(url, setting, known=known), id, secret, redirect_uri)
    return kind(client, Roles(settings.roles), scopes)


def _chosen(settings: Settings) -> tuple[type[OpenId], str, str]:
    """The kind of provider, its issuer, and the setting that gave that."""
    name = settings.sign_in or _outside_provider_name(settings)
    if kind := _PRESETS.get(name.lower()):
        return kind, _preset_issuer(kind, settings), "oauth_issuer"
    if "://" not in name:
        raise DefinitionError(
            f"sign_in must be an issuer's URL, or one of {', '.join(_PRESETS)}.{did_you_mean(name, _PRESETS)}"
        )
    url = name.rstrip("/").lower()
    if re.search(r"/(common|organizations|consumers)/v2\.0$", url):
        raise DefinitionError("sign_in must name one Entra tenant, by its Directory (tenant) ID.")
    is_entra = settings.sign_in and re.search(rf"/{GUID}/v2\.0$", url)
    kind = (
        Google if url == GOOGLE else GitHub if url.endswith("/login/oauth") else Entra if is_entra else OpenId
    )
    return kind, name, "sign_in" if settings.sign_in else "oauth_issuer"


def _outside_provider_name(settings: Settings) -> str:
    """A preset's name or an issuer's URL, for a server that takes the provider's own tokens."""
    if settings.entra_tenant:
        return "entra"
    return "github" if settings.github_users or settings.github_orgs else settings.oauth_issuer or ""


def _preset_issuer(kind: type[OpenId], settings: Settings) -> str:
    if kind is not Entra:
        return settings.oauth_issuer or (GOOGLE if kind is Google else github.ISSUER)
    usual = entra_issuer(settings.entra_tenant)
    if str(settings.entra_tenant).lower() not in (settings.oauth_issuer or usual).lower():
        raise DefinitionError("oauth_issuer must be the issuer of the tenant in entra_tenant.")
    return settings.oauth_issuer or usual
