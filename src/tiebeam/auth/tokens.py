"""Tokens that Tiebeam makes itself. Only their hashes are stored."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import hmac
import math
import re
import secrets
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from tiebeam.auth import Verdict, invalid_token
from tiebeam.caller import Caller, checked_scopes
from tiebeam.errors import DefinitionError, did_you_mean
from tiebeam.protocol import wire
from tiebeam.settings import Settings
from tiebeam.state import StateUnavailable, Store, digest, opened

PREFIX = "tiebeam_"
SIGN_IN_PREFIX = "tiebeam_at_"
"""Marks sign-in's access tokens. No stored token matches, since hex digits follow its prefix."""
RECHECK_AFTER = 2.0
_IN_USE = "tokens-in-use"
"""Written with the first token and never removed, so that revoking the last one does not turn auth off."""


class StoredToken(Struct):
    name: str
    hash: str
    scopes: list[str] | None
    created: float
    expires: float | None


class Tokens:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def are_in_use(self) -> bool:
        return await self.store.get(_IN_USE) is not None

    async def create(self, name: str, scopes: Collection[str] | None, expires: float | None) -> str:
        """`scopes=None` grants every scope."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}", name) or name.startswith(PREFIX):
            raise DefinitionError(
                f"A token's name is 1 to 64 ASCII letters, digits, '_', '-', '.' and '@', and not {PREFIX}..."
            )
        granted = None if scopes is None else sorted(checked_scopes(scopes))
        token = f"{PREFIX}{digest(name)[:16]}_{secrets.token_hex(32)}"
        record = wire.encode(StoredToken(name, hash_of(token), granted, time.time(), expires))
        await self.store.claim(_IN_USE, b"yes", None)
        if await self.store.claim(_address(token), record, None) is not None:
            raise DefinitionError(f"There is already a token named {name!r}. Revoke it, or use another name.")
        return token

    async def all(self) -> list[StoredToken]:
        records = (await self.store.scan("token:")).values()
        return sorted(
            (wire.decode(record, type=StoredToken) for record in records), key=lambda each: each.name
        )

    async def revoke(self, name_or_token: str) -> str:
        known = await self.all()
        for stored in known:
            if name_or_token == stored.name or hash_of(name_or_token) == stored.hash:
                await self.store.delete(f"token:{digest(stored.name)[:16]}")
                return stored.name
        raise DefinitionError(
            f"There is no such token.{did_you_mean(name_or_token, (t.name for t in known))}"
        )

    async def verify(self, token: str) -> Verdict:
        record = await self.store.get(_address(token))
        stored = wire.decode(record, type=StoredToken) if record else None
        if stored is None or not hmac.compare_digest(stored.hash, hash_of(token)):
            raise invalid_token("The token is unknown, or has been revoked.")
        scopes = None if stored.scopes is None else frozenset(stored.scopes)
        return Verdict(Caller(f"token:{stored.name}", scopes), RECHECK_AFTER, stored.expires or math.inf)


def _address(token: str) -> str:
    return f"token:{token.removeprefix(PREFIX)[:16]}"


def hash_of(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def may_be_in_use(name: str, origin: str, settings: Settings) -> bool:
    """Whether the state has tokens, asked before start-up. An unreadable state counts as yes, so auth stays on."""

    async def look() -> bool:
        with contextlib.suppress(StateUnavailable):
            async with opened(name, origin, settings) as store:
                return await Tokens(store).are_in_use()
        return True

    with ThreadPoolExecutor(1) as thread:  # This thread may already run the host app's loop.
        return thread.submit(asyncio.run, look()).result()
