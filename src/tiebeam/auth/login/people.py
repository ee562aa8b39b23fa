"""The people who have signed in: who the provider says they are, and its tokens for asking again.

A person has one record, however many clients they use. Providers limit the tokens that one person may hold for
one app, and silently drop the oldest.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tiebeam.auth.callers import person_key
from tiebeam.auth.login.client import Refused, Tokens
from tiebeam.auth.login.providers import Identity, OpenId
from tiebeam.auth.login.vault import Vault
from tiebeam.errors import ToolError
from tiebeam.state import StateUnavailable, digest

if TYPE_CHECKING:
    from tiebeam.observe.log import Log

RECHECK_AFTER = 1800
"""Seconds after which the provider is asked again, when the person next calls."""
LONGEST_UNCHECKED = 3600
"""How long a sign-in lasts if the provider offers no way to ask again."""
LONGEST_OUTAGE = 86400
"""How long calls go on while the provider cannot be asked. After that they get 503, and nobody is signed out."""
LIFETIME = 31 * 86400
_PATIENCE, _RETRY_AFTER = 5, 60
_MAX_POSTPONED = 10_000


class Person(Struct):
    identity: Identity
    tokens: Tokens
    scopes: list[str]
    """What the provider was asked for."""
    client: str
    """A digest of the provider and our client there, so that no token is ever sent to another."""
    epoch: str
    """A random id that each grant repeats. After a sign-out it changes, so the old grants stay invalid."""
    checked: float
    can_check: bool = True
    failing_since: float | None = None

    @property
    def age(self) -> float:
        return abs(time.time() - self.checked)  # After the clock has stepped back, the check is due too.

    @property
    def has_lapsed(self) -> bool:
        return not self.can_check and self.age >= LONGEST_UNCHECKED


class People:
    def __init__(self, vault: Vault, provider: OpenId, log: Log) -> None:
        self._vault = vault
        self._provider = provider
        self._log = log
        self._client = digest(provider.issuer.url.rstrip("/"), provider.client.id)
        self._postponed: dict[str, float] = {}

    async def signed_in(self, identity: Identity, tokens: Tokens, scopes: list[str]) -> Person:
        def merge(before: Person | None) -> Person:
            if not before or before.client != self._client or before.has_lapsed:
                return Person(identity, tokens, scopes, self._client, secrets.token_hex(8), time.time())
            # Some providers give a refresh token only the first time.
            kept = replace(tokens, refresh=tokens.refresh or before.tokens.refresh)
            return Person(identity, kept, scopes, self._client, before.epoch, time.time())

        return await self._vault.update(person_key(identity.id), Person, merge, LIFETIME)

    async def current(self, id: str) -> Person | None:
        """The person, checked with the provider if that is due. None once their sign-in has ended."""
        held = await self._vault.get(person_key(id), Person)
        if not held or (person := held.value).client != self._client:
            return None
        if _needs_check(person) and time.monotonic() > self._postponed.get(id, 0):
            try:
                async with asyncio.timeout(_PATIENCE):
                    if (checked := await self._renewed(id, _needs_check)) is None:
                        return None
                    person = checked
            except StateUnavailable:
                raise
            except (ToolError, TimeoutError):
                pass
            if _needs_check(person):
                if len(self._postponed) >= _MAX_POSTPONED:
                    self._postponed.clear()
                self._postponed[id] = time.monotonic() + _RETRY_AFTER
        if person.failing_since and time.time() > person.failing_since + LONGEST_OUTAGE:
            raise self._provider.issuer.unavailable("A signed-in person could not be checked for a day.")
        return None if person.has_lapsed else person

    async def with_fresh_token(self, id: str, rejected: str | None) -> Person | None:
        """The person, with an access token of the provider's that is not `rejected` or about to expire."""

        def is_due(person: Person) -> bool:
            return bool(person.tokens.refresh) and (
                person.tokens.is_stale or person.tokens.access == rejected
            )

        person = await self._renewed(id, lambda person: person.client == self._client and is_due(person))
        if not person or person.client != self._client or person.has_lapsed:
            return None
        if person.failing_since and (person.tokens.has_expired or person.tokens.access == rejected):
            raise self._provider.issuer.unavailable("An access token could not be refreshed.")
        return person

    async def _renewed(self, id: str, is_due: Callable[[Person], bool]) -> Person | None:
        return await self._vault.renewed(person_key(id), Person, is_due, self._ask_provider, LIFETIME)

    async def _ask_provider(self, person: Person) -> Person | None:
        tokens, id_token = person.tokens, None
        try:
            if tokens.refresh:
                tokens, id_token = await self._provider.client.refresh(tokens)
            identity = await self._provider.identify_again(
                person.identity, tokens, id_token, bool(tokens.refresh)
            )
        except Refused as refusal:
            self._log.event(
                "info", "The provider ended a sign-in.", caller=person.identity.id, cause=str(refusal)
            )
            return None
        except ToolError:  # The refresh may have worked, and its new token must be kept.
            return replace(person, tokens=tokens, failing_since=person.failing_since or time.time())
        if identity is None:
            return replace(person, can_check=False, failing_since=None)
        return replace(person, identity=identity, tokens=tokens, checked=time.time(), failing_since=None)


def _needs_check(person: Person) -> bool:
    return person.can_check and person.age > RECHECK_AFTER
