"""Callers of every kind as an operator sees them: who has called, and who is shut out."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import Struct

from tiebeam.auth.tokens import Tokens
from tiebeam.caller import Caller
from tiebeam.errors import DefinitionError
from tiebeam.protocol import wire
from tiebeam.state import Store, digest

SEEN_LIFETIME = 90 * 86400
MAX_REVOKED = 10_000
_REVOKED = "revoked-callers"
"""The key of one record that lists them all, since every worker reads it every second."""
Revoked = dict[str, float]
"""When each was revoked, by caller id."""


def person_key(id: str) -> str:
    return f"person:{digest(id)}"


def grants_prefix(id: str) -> str:
    return f"grant:{digest(id)}:"


def accounts_prefix(id: str) -> str:
    return f"account:{digest(id)}:"


def label_of(caller: Caller) -> str | None:
    """A name that an operator would recognise. A provider's id for a person seldom is one."""
    names = (caller.claims.get(claim) for claim in ("email", "preferred_username", "login", "name"))
    return next((name[:200] for name in names if name and isinstance(name, str)), None)


class Known(Struct):
    id: str
    name: str | None = None
    roles: list[str] = []
    seen: float | None = None
    revoked: float | None = None
    sign_ins: int = 0
    accounts: list[str] = []


class Callers:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._last_read: tuple[bytes | None, Revoked] = (None, {})

    async def note(self, caller: Caller) -> None:
        known = Known(caller.id, label_of(caller), caller.roles, time.time())
        # These records have one owner, so they take one share of the state however many callers there are.
        await self.store.put(
            f"caller:{digest(caller.id)}", wire.encode(known), SEEN_LIFETIME, owner="callers"
        )

    async def revoked(self) -> Revoked:
        if (record := await self.store.get(_REVOKED)) != self._last_read[0]:
            self._last_read = (record, wire.decode(record or b"{}", type=Revoked))
        return self._last_read[1]

    async def all(self) -> list[Known]:
        seen = (wire.decode(record, type=Known) for record in (await self.store.scan("caller:")).values())
        known, revoked = {each.id: each for each in seen}, await self.revoked()
        for id in (*revoked, *(f"token:{token.name}" for token in await Tokens(self.store).all())):
            known.setdefault(id, Known(id)).revoked = revoked.get(id)
        sign_ins = Counter(key.split(":")[1] for key in await self.store.scan("grant:"))
        accounts = defaultdict(list)
        for _, who, name in (key.split(":", 2) for key in await self.store.scan("account:")):
            accounts[who].append(name)
        for each in known.values():
            each.sign_ins, each.accounts = sign_ins[digest(each.id)], sorted(accounts[digest(each.id)])
        return sorted(known.values(), key=lambda each: each.id)

    async def revoke(self, id: str) -> None:
        def add(revoked: Revoked) -> Revoked:
            if len(revoked) >= MAX_REVOKED and id not in revoked:
                raise DefinitionError(
                    f"{MAX_REVOKED:,} callers are revoked. Allow some whose accounts are gone."
                )
            return {id: time.time()} | revoked

        await self._change(add)

    async def allow(self, id: str) -> None:
        await self._change(lambda revoked: {other: when for other, when in revoked.items() if other != id})

    async def sign_out(self, id: str) -> None:
        """End their sign-ins, and forget their linked accounts."""
        await self.store.delete(person_key(id))
        for prefix in (grants_prefix(id), accounts_prefix(id)):
            for key in await self.store.scan(prefix):
                await self.store.delete(key)

    async def _change(self, change: Callable[[Revoked], Revoked]) -> None:
        while True:
            record = await self.store.claim(_REVOKED, b"{}", None) or b"{}"
            changed = wire.encode(change(wire.decode(record, type=Revoked)))
            if await self.store.swap(_REVOKED, record, changed, None):
                return
