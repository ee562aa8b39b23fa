"""The keys of the `roles` and `accounts` tables. They need no extra, since the config's schema shows them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from tiebeam.errors import DefinitionError, did_you_mean, quoted

S = TypeVar("S", bound=Struct)


def _help(text: str) -> Meta:
    return Meta(description=text)


class Role(Struct, forbid_unknown_fields=True):
    """Some people, and the scopes that they get."""

    members: Annotated[list[str], _help("group:NAME, email:ADDRESS, domain:NAME, org:NAME, id:ID or *.")]
    scopes: Annotated[list[str], _help("The scopes that its members get.")] = []


class Account(Struct, forbid_unknown_fields=True):
    """Another service, and where a caller's token for it comes from."""

    source: Annotated[
        Literal["link", "sign_in", "exchange"] | None, _help("By default, the other keys decide.")
    ] = None
    issuer: Annotated[str | None, _help("The OAuth server at which each user links their account.")] = None
    authorize_url: Annotated[str | None, _help("With token_url, for a server without metadata.")] = None
    token_url: Annotated[str | None, _help("With authorize_url, for a server without metadata.")] = None
    client_id: Annotated[str | None, _help("The app that you registered with that service.")] = None
    client_secret: Annotated[str | None, _help("That app's secret. Prefer a ${VARIABLE}.")] = None
    scopes: Annotated[list[str], _help("The scopes that the token is to have.")] = []
    audience: Annotated[str | None, _help("The service's name in a token exchange.")] = None
    resource: Annotated[str | None, _help("The service's URL, sent as RFC 8707 says.")] = None
    parameters: Annotated[dict[str, str], _help("More parameters for the authorization URL.")] = {}


def checked_table(place: str, table: Any, shape: type[S]) -> S:
    """One entry of `roles` or `accounts`."""
    known = shape.__struct_fields__
    if isinstance(table, Mapping) and (unknown := [key for key in table if key not in known]):
        key = unknown[0]
        advice = did_you_mean(str(key), known) or f" It takes {', '.join(known)}."
        raise DefinitionError(f"{place} has the unknown key {quoted(key)}.{advice}")
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        raise DefinitionError(f"{place}: {str(error).replace('`$.', '`')}.") from None
