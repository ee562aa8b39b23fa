"""Access tokens of an OAuth provider: JWTs are checked against its keys, and others are looked up there."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection
from urllib.parse import quote_plus

from tiebeam.auth import Provider, Verdict, forbidden, invalid_token, strings
from tiebeam.auth.oauth import CLOCK_SKEW, GUID, Issuer, header_of
from tiebeam.auth.roles import Roles, memberships
from tiebeam.caller import ROLES_CLAIM, Caller
from tiebeam.errors import DefinitionError
from tiebeam.observe.log import Log
from tiebeam.protocol.wire import Json
from tiebeam.runtime.http_request import public_endpoint
from tiebeam.settings import Settings
from tiebeam.state import Store

RECHECK_JWT, RECHECK_OPAQUE = 60, 15
_OPENID_SCOPES = {"openid", "profile", "email", "offline_access"}


class AccessTokens(Provider):
    def __init__(self, settings: Settings, issuer: str = "") -> None:
        self.remote = Issuer(settings.oauth_issuer or issuer, "oauth_issuer")
        self._settings = settings
        self._roles = Roles(settings.roles)
        self._audiences = set(settings.oauth_audience)
        if not self._audiences and (url := public_endpoint(settings)):
            self._audiences = {url, f"{url}/", re.sub("/mcp$", "/sse", url)}
        if not self._audiences and not settings.oauth_clients:
            raise DefinitionError(
                "Set oauth_audience or public_url. Otherwise tokens that are meant for any other service of "
                "the same provider would work here."
            )
        if bool(settings.oauth_client_id) != bool(settings.oauth_client_secret):
            raise DefinitionError("oauth_client_id and oauth_client_secret go together. Set both or neither.")
        client = (settings.oauth_client_id, settings.oauth_client_secret)
        self._client = tuple(quote_plus(part) for part in client if part)  # As RFC 6749 2.3.1 says.
        if settings.oauth_introspect and not self._client:
            raise DefinitionError("oauth_introspect needs oauth_client_id and oauth_client_secret.")

    def start(self, log: Log, store: Store) -> None:
        self.remote.open(log)
        # Fetch the metadata now, so that a wrong issuer is logged at once and clients get its exact spelling.
        if self._settings.oauth_issuer:
            self.remote.refresh_soon()

    @property
    def issuer(self) -> str:
        return self.remote.url

    def scopes_to_request(self, scopes: Collection[str]) -> list[str]:
        # With roles, scopes come from this server, and the provider may know none of them.
        return sorted(self._settings.oauth_scopes if self._roles else scopes)

    async def verify(self, token: str) -> Verdict:
        header = header_of(token)
        if header is None and not self._client:
            raise invalid_token("The token is no JWT, and the server has no oauth_client_id to look it up.")
        metadata = await self.remote.metadata()
        if header is not None and metadata.jwks_uri and not self._settings.oauth_introspect:
            claims, recheck = await self.remote.decode(token), RECHECK_JWT
        else:
            claims, recheck = await self._introspect(token, metadata.introspection_endpoint), RECHECK_OPAQUE
        expires, starts = claims.get("exp", math.inf), claims.get("nbf", 0)
        if not all(isinstance(moment, int | float) for moment in (expires, starts)):
            raise invalid_token("The token's times are not numbers.")
        if starts > time.time() + CLOCK_SKEW:
            raise invalid_token("The token is not valid yet.")
        self._check_audience(claims)
        self._check_kind(claims, header)
        claims = {name: value for name, value in claims.items() if value != token and name != ROLES_CLAIM}
        id, subject, scopes = self._who(claims)
        flag_email(claims)
        if not self._roles:
            return Verdict(Caller(id, scopes, claims), recheck, expires)
        belongs = memberships(id, subject, claims, {*self._audiences, *self._settings.oauth_clients})
        return Verdict(self._roles.caller(id, claims, belongs), recheck, expires)

    def _check_audience(self, claims: Json) -> None:
        if clients := self._settings.oauth_clients:
            client = next(filter(None, map(claims.get, ("client_id", "cid", "azp", "appid"))), None)
            if client not in clients:
                raise invalid_token("The token is for a client that is not in oauth_clients.")
            if "aud" not in claims or strings(claims["aud"]) == {client}:
                return
        if not self._audiences & strings(claims.get("aud")):
            raise invalid_token("The token is meant for another audience than this server.")

    def _check_kind(self, claims: Json, header: Json | None) -> None:
        """A provider signs ID, logout and refresh tokens with the same keys, and often for the same audience."""
        # Where the standard, Cognito and Keycloak each name a token's kind.
        names = ((header or {}).get("typ"), claims.get("token_use"), claims.get("typ"))
        kinds = {str(name).lower().removeprefix("application/") for name in names if name} - {"jwt", "jose"}
        is_marked = bool(kinds & {"at+jwt", "access", "bearer"})
        is_other = bool(kinds & {"id", "refresh", "offline", "logout"}) or "events" in claims
        if is_other or "cnf" in claims or any(kind.endswith("+jwt") for kind in kinds - {"at+jwt"}):
            raise invalid_token(
                "The token is of another kind, or is bound to a key. Send a plain access token."
            )
        if is_marked or header is None or self._settings.oauth_id_tokens:
            return
        audiences = strings(claims.get("aud"))
        # An ID token is addressed to a client, and a URL that names this server is no client's id.
        is_for_server = any("://" in name for name in audiences & self._audiences)
        names_client = claims.keys() & {"client_id", "cid", "appid", "azpacr"} and "auth_time" not in claims
        has_signs = claims.keys() & {"scope", "scp"} or names_client or strings(claims.get("azp")) - audiences
        if claims.keys() & {"at_hash", "c_hash", "nonce"} or not (is_for_server or has_signs):
            raise invalid_token(
                "The token looks like an ID token. Send an access token. If the provider's access tokens "
                "look like this, as Dex's do, the server needs oauth_id_tokens."
            )

    def _who(self, claims: Json) -> tuple[str, str, frozenset[str]]:
        """The caller's id, the provider's own id for it, and the token's scopes."""
        for kind, claim in (("oauth", "sub"), ("oauth-client", "client_id"), ("oauth-client", "azp")):
            if isinstance(name := claims.get(claim), str) and name:
                return f"{kind}:{self.issuer}#{name}", name, _scopes(claims, "scope", "scp")
        raise invalid_token("The token names neither a user nor a client.")

    async def _introspect(self, token: str, endpoint: str | None) -> Json:
        if not endpoint or not self._client:
            raise invalid_token("The token is no JWT of the provider's, and cannot be looked up there.")
        form = {"token": token, "token_type_hint": "access_token"}
        claims = self.remote.read(
            await self.remote.fetch(endpoint, "POST", data=form, auth=self._client), Json
        )
        if claims.get("active") is not True or not self.remote.is_named(claims.get("iss", self.issuer)):
            raise invalid_token("The identity provider does not know the token, or it has expired.")
        if re.search("(?i)refresh|id_token", f"{claims.get('token_type')} {claims.get('token_use')}"):
            raise invalid_token("The token is a refresh token or an ID token. Send an access token.")
        return claims


def flag_email(claims: Json) -> None:
    """Default `email_verified` to false, since users may type in any address. Entra verifies with xms_edov."""
    if "email" in claims:
        is_entra = claims.keys() >= {"tid", "oid"}
        claims.setdefault("email_verified", is_entra and claims.get("xms_edov") in (True, "true"))


def entra_issuer(tenant: str | None) -> str:
    if not re.fullmatch(GUID, (tenant or "").lower()):
        raise DefinitionError("entra_tenant must be the Directory (tenant) ID, which is a GUID.")
    return f"https://login.microsoftonline.com/{tenant}/v2.0".lower()


class Entra(AccessTokens):
    """One tenant of Microsoft Entra. An app gets tokens of version 1 or 2, as its manifest says."""

    def __init__(self, settings: Settings) -> None:
        issuer, self._tenant = entra_issuer(settings.entra_tenant), (settings.entra_tenant or "").lower()
        bare = (name.lower().removeprefix("api://") for name in settings.oauth_audience)
        app = next((name for name in bare if re.fullmatch(GUID, name)), None)
        if not app:
            raise DefinitionError(
                "With entra_tenant, set oauth_audience to the app's Application (client) ID."
            )
        super().__init__(settings, issuer)
        # Entra refuses scopes that belong to another URI than the `resource`, for which clients send our URL.
        uris = [name for name in (*settings.oauth_audience, public_endpoint(settings) or "") if "://" in name]
        self._uri = next((uri for uri in uris if not uri.startswith("http://")), f"api://{app}")
        self._audiences |= {app, f"api://{app}", self._uri}
        self.remote.other_names = {f"https://sts.windows.net/{self._tenant}/"}

    def scopes_to_request(self, scopes: Collection[str]) -> list[str]:
        # What oauth_scopes leaves out is an app role, which is assigned and cannot be asked for.
        delegated = set(self._settings.oauth_scopes)
        wanted = set(super().scopes_to_request(scopes))
        own = (wanted & delegated or delegated if delegated else wanted) - _OPENID_SCOPES
        # Entra takes a bare name for one of Microsoft Graph's.
        named = [name if "://" in name else f"{self._uri}/{name}" for name in sorted(own) or [".default"]]
        return [*named, *sorted(wanted & _OPENID_SCOPES)]

    def _who(self, claims: Json) -> tuple[str, str, frozenset[str]]:
        who, scopes = claims.get("oid") or claims.get("sub"), _scopes(claims, "scp", "roles")
        if not who or not (claims.get("azp") or claims.get("appid")):
            raise invalid_token("The token is no access token: it names no client app.")
        if not scopes:  # Any app of the tenant can get such a token, without anyone's consent.
            raise forbidden("The token has no scope or app role of this server's app.")
        return f"entra:{self._tenant}:{who}", str(who), scopes


def _scopes(claims: Json, *names: str) -> frozenset[str]:
    return frozenset(scope for name in names for text in strings(claims.get(name)) for scope in text.split())
