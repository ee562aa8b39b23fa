"""Clients that prove who they are with a signed JWT: the method private_key_jwt, of RFC 7523."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

from tiebeam.auth import strings
from tiebeam.auth.oauth import CLOCK_SKEW, FETCH_INTERVAL, KeySet
from tiebeam.auth.sign_in.clients import App, ClientCredentials, OAuthError
from tiebeam.auth.sign_in.documents import Documents, Unreachable
from tiebeam.auth.sign_in.grants import FoundToken
from tiebeam.auth.tokens import hash_of
from tiebeam.protocol.wire import Json
from tiebeam.state import Store, digest

LONGEST_LIFETIME = 3600


def _refusal(problem: str) -> OAuthError:
    return OAuthError("invalid_client", f"The client_assertion {problem}.", 401)


class Assertions:
    def __init__(
        self,
        issuer: str,
        store: Store,
        find_app: Callable[[str], Awaitable[App]],
        documents: Documents | None,
    ) -> None:
        self._audiences = {issuer, f"{issuer}/oauth/token", f"{issuer}/oauth/revoke"}
        self._store = store
        self._find_app = find_app
        self._documents = documents

    async def check(self, client: ClientCredentials, found: FoundToken) -> None:
        """Call it only for a genuine code or token, so that a stranger cannot make it fetch or store anything."""
        if not client.assertion:
            raise _refusal("is missing, though this client's method is private_key_jwt")
        try:
            claims = await self._signed_claims(client.id, client.assertion)
        except Unreachable as failure:  # On invalid_client, a client would drop its tokens.
            raise OAuthError("temporarily_unavailable", failure.description, 503) from None
        if claims is None:
            raise _refusal("is not signed with one of the client's keys")
        if (claims.get("iss"), claims.get("sub")) != (client.id, client.id):
            raise _refusal("must have the client's id as iss and sub")
        # If it named another server too, that server could replay it here.
        if not (audiences := strings(claims.get("aud"))) or not audiences <= self._audiences:
            raise _refusal("must have only this server as aud")
        now, starts, expires = time.time(), claims.get("nbf", 0), claims.get("exp")
        if not (
            isinstance(starts, int | float)
            and isinstance(expires, int | float)
            and starts - CLOCK_SKEW < now < expires + CLOCK_SKEW
            and expires < now + LONGEST_LIFETIME + CLOCK_SKEW
        ):
            raise _refusal("must be valid now, and expire within an hour")
        if not isinstance(id := claims.get("jti"), str):
            raise _refusal("has no jti")
        # An assertion is tied to one token, not to one use, so that a client can retry the same request.
        key, use = f"assertion:{digest(client.id, id)}", hash_of(found.token).encode()
        lifetime = expires + CLOCK_SKEW - now
        if await self._store.claim(key, use, lifetime, owner=found.grant.caller) not in (None, use):
            raise _refusal("was used before")

    async def _signed_claims(self, client_id: str, assertion: str) -> Json | None:
        keys = (await self._find_app(client_id)).keys
        if isinstance(keys, list):
            return KeySet(keys).claims_of(assertion)
        if not keys or not self._documents:
            return None
        if claims := (await self._documents.keys(keys)).claims_of(assertion):
            return claims
        return (await self._documents.keys(keys, FETCH_INTERVAL)).claims_of(assertion)  # The key may be new.
