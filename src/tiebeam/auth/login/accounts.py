"""Checking the `accounts` tables: each names a service, and where a caller's token for it comes from."""

from __future__ import annotations

import re
from typing import Literal

from tiebeam.auth.oauth import checked_issuer
from tiebeam.auth.remote import is_safe_url
from tiebeam.auth.tables import Account, checked_table
from tiebeam.caller import checked_scopes
from tiebeam.errors import DefinitionError, quoted
from tiebeam.settings import Settings

_KEYS = {
    "link": {"issuer", "authorize_url", "token_url", "client_id", "client_secret", "resource", "parameters"},
    "exchange": {"audience", "resource"},
    "sign_in": set(),
}
"""What each source takes beside `scopes`."""
_OWN_PARAMETERS = {
    "response_type", "response_mode", "client_id", "client_secret", "redirect_uri", "scope", "state", "nonce",
    "code_challenge", "code_challenge_method",
}  # fmt: skip


def read(settings: Settings) -> dict[str, Account]:
    accounts = {}
    for name, table in settings.accounts.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise DefinitionError(
                f"The account {quoted(name)} needs a name of ASCII letters, digits, '_' and '-'."
            )
        account = accounts[name] = checked_table(place := f"accounts.{name}", table, Account)
        checked_scopes(account.scopes)
        if account.source is None:
            account.source = _implied_source(account)
        if unused := sorted(table.keys() - _KEYS[account.source] - {"source", "scopes"}):
            raise DefinitionError(f"{place}.{unused[0]} does nothing where the source is {account.source}.")
        if problem := _CHECKS[account.source](account, settings, place):
            raise DefinitionError(f"{place} {problem}")
    return accounts


def _implied_source(account: Account) -> Literal["link", "exchange", "sign_in"]:
    if account.issuer or account.authorize_url or account.token_url:
        return "link"
    return "exchange" if account.audience or account.resource else "sign_in"


def _link_problem(account: Account, settings: Settings, place: str) -> str | None:
    urls = [url for url in (account.authorize_url, account.token_url) if url]
    if len(urls) != (0 if account.issuer else 2):
        return "needs either issuer, or both authorize_url and token_url."
    if account.issuer:
        checked_issuer(account.issuer, f"{place}.issuer")
    if not all(is_safe_url(url) and "#" not in url for url in urls):
        return "needs https URLs as authorize_url and token_url."
    if not account.client_id:
        return "needs client_id, the id of the app that you registered with that service."
    if taken := sorted(account.parameters.keys() & _OWN_PARAMETERS):
        return f"has {taken[0]} in its parameters, which Tiebeam sets itself."
    if not settings.public_url:
        return "needs the setting public_url, to which the user's browser returns."
    return None


def _exchange_problem(account: Account, settings: Settings, place: str) -> str | None:
    if not (settings.sign_in or settings.oauth_issuer or settings.entra_tenant):
        return "exchanges the caller's token at its issuer, so the server needs sign_in, oauth_issuer or entra_tenant."
    if not (settings.sign_in or settings.oauth_client_id):
        return "needs the settings oauth_client_id and oauth_client_secret, the server's own client at that issuer."
    if not (account.audience or account.resource or account.scopes):
        return "needs audience, resource or scopes."
    return None


def _sign_in_problem(account: Account, settings: Settings, place: str) -> str | None:
    if not settings.sign_in:
        return "needs the setting sign_in, or else an issuer at which users link it."
    return None


_CHECKS = {"link": _link_problem, "exchange": _exchange_problem, "sign_in": _sign_in_problem}
