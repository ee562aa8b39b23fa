"""What the settings say about auth. Half-made or contradictory ones are refused, never taken for off."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tiebeam.auth.roles import Roles
from tiebeam.caller import ANONYMOUS, Caller, checked_scopes
from tiebeam.errors import DefinitionError
from tiebeam.settings import Settings

if TYPE_CHECKING:
    from tiebeam.auth.access_tokens import AccessTokens
    from tiebeam.auth.github import GitHub

_OAUTH = (
    "oauth_audience",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_clients",
    "oauth_introspect",
    "oauth_id_tokens",
)
_GITHUB = ("github_users", "github_orgs", "github_scopes")
_SIGN_IN = ("sign_in_client_id", "sign_in_client_secret", "sign_in_scopes", "sign_in_no_documents")


def outside_provider(settings: Settings) -> AccessTokens | GitHub | None:
    """The provider whose own tokens callers send, if there is one."""
    if settings.sign_in:
        return None
    if settings.github_users or settings.github_orgs or "github.com/login" in (settings.oauth_issuer or ""):
        from tiebeam.auth.github import GitHub

        return GitHub(settings)
    if settings.entra_tenant or settings.oauth_issuer:
        from tiebeam.auth.access_tokens import AccessTokens, Entra

        return Entra(settings) if settings.entra_tenant else AccessTokens(settings)
    return None


def anonymous_caller(settings: Settings) -> Caller:
    """The caller of every HTTP request while auth is off."""
    scopes = checked_scopes(settings.anonymous_scopes)
    return Caller(ANONYMOUS.id, None if "*" in scopes else scopes)


def turns_auth_on(settings: Settings) -> bool:
    """Whether the settings require auth. Raises if they are incomplete or contradict each other."""
    if settings.token is not None and not re.fullmatch(r"[!-~]{16,1024}", settings.token):
        raise DefinitionError(
            "token must be 16 to 1,024 ASCII characters without spaces. Make one with: openssl rand -hex 32"
        )
    checked_scopes([*settings.required_scopes, *settings.oauth_scopes, *settings.github_scopes])
    anonymous_caller(settings)
    if settings.sign_in:
        _check_sign_in(settings)
    else:
        _refuse(settings, _SIGN_IN, "does nothing without sign_in")
    if not (settings.github_users or settings.github_orgs):
        _refuse(settings, ["github_scopes"], "does nothing without github_users or github_orgs")
    else:
        _refuse(settings, ["oauth_introspect", "oauth_id_tokens"], "does nothing for GitHub's tokens")
    if not (has_provider := bool(settings.sign_in or outside_provider(settings))):
        _refuse(settings, [*_OAUTH, "oauth_scopes"], "does nothing without oauth_issuer or entra_tenant")
        _refuse(settings, ["roles"], "does nothing without sign_in, oauth_issuer or entra_tenant")
    if settings.sign_in or settings.accounts:
        from tiebeam.auth.login.site import Site

        Site(settings)
    if settings.auth is not None:
        from tiebeam.auth.function import AuthFunction

        AuthFunction(settings)
    is_on = has_provider or settings.auth is not None
    is_on = is_on or bool(settings.token or settings.require_auth or settings.required_scopes)
    if is_on and settings.no_auth:
        raise DefinitionError(
            "no_auth contradicts the settings that turn auth on, such as token. Remove one."
        )
    return is_on


def _check_sign_in(settings: Settings) -> None:
    unused = [*_OAUTH, *_GITHUB]
    if "://" in (settings.sign_in or ""):  # Beside a preset such as "github", it overrides the address.
        unused.append("oauth_issuer")
    if (settings.sign_in or "").lower() != "entra":
        unused.append("entra_tenant")
    _refuse(
        settings, unused, "a server has one identity provider, and that is sign_in. Let roles say who gets in"
    )
    if not settings.public_url:
        raise DefinitionError(
            "sign_in needs public_url: the URL that clients use, and that people return to."
        )
    if not settings.sign_in_client_id:
        raise DefinitionError(
            "sign_in needs sign_in_client_id, the client that you registered at the provider."
        )
    if not Roles(settings.roles):
        raise DefinitionError(
            "With sign_in, nobody gets in unless a role names them. Add one, such as [roles.staff] with "
            'members = ["domain:example.com"], or roles={"staff": {"members": ["domain:example.com"]}}.'
        )


def _refuse(settings: Settings, names: list[str] | tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(settings, name):
            raise DefinitionError(f"{name} is set, but {reason}.")
