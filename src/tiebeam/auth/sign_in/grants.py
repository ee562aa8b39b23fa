"""One client's permission to act for one person: its code, its access tokens and its chain of refresh tokens.

A grant is one record, changed only by compare-and-swap, and holds only hashes of tokens. Each refresh token's
successor is derived from it with the grant's own key. So replicas that race over one refresh all arrive at the
same answer, and none has to store it.
"""

from __future__ import annotations

import hmac
import re
import secrets
import time
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tiebeam.auth.callers import grants_prefix
from tiebeam.auth.login.client import challenge_of
from tiebeam.auth.login.vault import Held, Vault, to_text
from tiebeam.auth.sign_in.clients import OAuthError
from tiebeam.auth.tokens import hash_of

CODE_LIFETIME = 120
ACCESS_LIFETIME = 3600
IDLE_LIFETIME = 30 * 86400
"""A grant that is not refreshed for this long ends."""
GRACE = 30
"""Seconds for which a spent refresh token still gets its successor."""
MAX_GRANTS = 50
"""For one person. A further sign-in ends the grant that they have not used for longest."""
MAX_ACCESS_TOKENS = 32
_SHAPE = re.compile(r"tiebeam_(at|rt|code)_([0-9a-f]{32})([0-9a-f]{16})_([\w-]{43})([\w-]{22})", re.ASCII)


class Access(Struct, array_like=True):
    hash: str
    issued: float
    scopes: list[str]


class Code(Struct):
    challenge: str
    redirect_uri: str


class Grant(Struct):
    caller: str
    epoch: str
    client: str
    """A hash of the client's id."""
    client_name: str
    resource: str
    scopes: list[str]
    """What the person allowed. Their roles decide how much of it they have."""
    code: Code
    must_sign: bool = False
    """Whether the client must send an assertion with each code and token."""
    key: bytes = b""
    used: float = 0
    next: str = ""
    """The hash of the code or refresh token that is to be used next."""
    access: list[Access] = []
    """The newest last."""


class FoundToken(NamedTuple):
    """A token that this server made, and its grant. The token may be spent or expired."""

    token: str
    kind: str
    address: str
    held: Held[Grant]

    @property
    def grant(self) -> Grant:
        return self.held.value

    def access(self) -> Access | None:
        wanted = hash_of(self.token)
        return next((each for each in self.grant.access if hmac.compare_digest(each.hash, wanted)), None)


class Issued(NamedTuple):
    access_token: str
    refresh_token: str
    access: Access


def invalid_grant(description: str) -> OAuthError:
    return OAuthError("invalid_grant", description)


class Grants:
    def __init__(self, vault: Vault, resource: str) -> None:
        self._vault = vault
        self._resource = resource

    async def create(self, grant: Grant, state: str) -> str | None:
        """The authorization code, or None if the sign-in with this OAuth `state` has already had one."""
        prefix, key = grants_prefix(grant.caller), secrets.token_bytes(32)
        address = prefix + hash_of(state)[:16]
        code = _token("code", address, key, secrets.token_urlsafe(32))
        grant = replace(grant, key=key, used=time.time(), next=hash_of(code))
        if not await self._vault.add(address, grant, CODE_LIFETIME):
            return None
        await self._make_room(prefix, address)
        return code

    async def _make_room(self, prefix: str, newest: str) -> None:
        records = await self._vault.store.scan(prefix)
        if len(records) > MAX_GRANTS:
            ranks = {}
            for address, stored in records.items():
                held = await self._vault.read(address, stored, Grant)
                ranks[address] = (
                    address == newest,
                    bool(held and held.value.access),
                    held.value.used if held else 0,
                )
            for address in sorted(ranks, key=ranks.__getitem__)[:-MAX_GRANTS]:
                await self._vault.store.delete(address)

    async def find(self, token: str) -> FoundToken | None:
        if not (match := _SHAPE.fullmatch(token)):
            return None
        kind, who, id, secret, _ = match.groups()
        held = await self._vault.get(address := f"grant:{who}:{id}", Grant)
        if not held or held.value.resource != self._resource:
            return None
        is_genuine = hmac.compare_digest(token, _token(kind, address, held.value.key, secret))
        return FoundToken(token, kind, address, held) if is_genuine else None

    async def end(self, found: FoundToken) -> None:
        await self._vault.store.delete(found.address)

    async def redeem(self, found: FoundToken, verifier: str, redirect_uri: str | None) -> Issued:
        code = found.grant.code
        is_verifier = re.fullmatch(r"[A-Za-z0-9._~-]{43,128}", verifier)
        if not is_verifier or not hmac.compare_digest(challenge_of(verifier), code.challenge):
            raise invalid_grant("The code_verifier is missing, or does not match the code_challenge.")
        if redirect_uri not in (None, code.redirect_uri):
            raise invalid_grant("The redirect_uri is not the one that the code was sent to.")
        if found.grant.next == hash_of(found.token):
            if abs(time.time() - found.grant.used) > CODE_LIFETIME:
                raise invalid_grant("The code has expired.")
            if issued := await self._advance(found, found.grant.scopes):
                return issued
        await self.end(found)
        raise invalid_grant("The code was used before, so the sign-in has ended.")

    async def refresh(self, found: FoundToken, scopes: list[str]) -> Issued:
        if found.grant.next == hash_of(found.token):
            if issued := await self._advance(found, scopes):
                return issued
            if not (again := await self.find(found.token)):  # Another request was first.
                raise invalid_grant("The sign-in has ended.")
            found = again
        if issued := _repeated(found):
            return issued
        await self.end(found)
        raise invalid_grant("The refresh token was used before, so the sign-in has ended.")

    async def _advance(self, found: FoundToken, scopes: list[str]) -> Issued | None:
        """None if the record has changed since it was read."""
        now, (access_token, refresh_token) = time.time(), _successors(found, found.token)
        live = [each for each in found.grant.access if each.issued + ACCESS_LIFETIME > now]
        access = [*live, Access(hash_of(access_token), now, scopes)][-MAX_ACCESS_TOKENS:]
        grant = replace(found.grant, next=hash_of(refresh_token), access=access, used=now)
        is_stored = await self._vault.swap(found.address, found.held, grant, IDLE_LIFETIME)
        return Issued(access_token, refresh_token, access[-1]) if is_stored else None


def _repeated(found: FoundToken) -> Issued | None:
    """The newest tokens, for a refresh token that was spent within GRACE. Its direct successor may be spent too,
    and a client that got that one would end its own grant at its next refresh."""
    access_token, refresh_token = _successors(found, found.token)
    first = found._replace(token=access_token).access()
    if not first or abs(time.time() - first.issued) > GRACE:
        return None
    for _ in found.grant.access[found.grant.access.index(first) + 1 :]:
        access_token, refresh_token = _successors(found, refresh_token)
    return Issued(access_token, refresh_token, found.grant.access[-1])


def _successors(found: FoundToken, spent: str) -> tuple[str, str]:
    key = found.grant.key
    access, refresh = (
        _token(kind, found.address, key, _mac(key, f"{kind} after {spent}")) for kind in ("at", "rt")
    )
    return access, refresh


def _token(kind: str, address: str, key: bytes, secret: str) -> str:
    """A token ends in a MAC, so a spent one can be told from a guess after its hash has been dropped."""
    body = f"tiebeam_{kind}_{address.removeprefix('grant:').replace(':', '')}_{secret}"
    return body + _mac(key, body)[:22]


def _mac(key: bytes, text: str) -> str:
    return to_text(hmac.digest(key, text.encode(), "sha256"))
