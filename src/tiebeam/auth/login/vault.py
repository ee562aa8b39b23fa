"""Encrypted values: records in the state, and texts that a browser or a client carries for the server."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from tiebeam.auth.login.keys import ID_SIZE, KeyRing, Keys, decrypt, encrypt
from tiebeam.errors import DefinitionError, ToolError
from tiebeam.state import StateUnavailable
from tiebeam.state.cluster import Cluster

T = TypeVar("T")
LEASE = 60
"""Seconds for which one worker alone may renew a record, unless it dies."""
WAIT_FOR_RENEWAL = 25
_POLL = 0.05
_SAVE_ATTEMPTS = 30


class Held(NamedTuple, Generic[T]):
    """A record's value, and the bytes that it must still have for a change to apply."""

    value: T
    stored: bytes


def to_text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Vault:
    """A value is encrypted for one purpose, or for one record's key, and decrypts for no other."""

    def __init__(self, cluster: Cluster, secret_key: str | None) -> None:
        self.store = cluster.store
        self._cluster = cluster
        self._ring = KeyRing(self.store, secret_key)
        self._keys: Keys = {}
        self._renewals: dict[str, asyncio.Task[Any]] = {}

    async def start(self) -> None:
        """A wrong secret_key stops the start. A state that is down does not, and is read on first use."""
        with contextlib.suppress(StateUnavailable):
            self._keys = await self._ring.load(may_rotate=True)

    async def stop(self) -> None:
        """Wait for running renewals, since the provider may already have replaced their refresh tokens."""
        if self._renewals:
            await asyncio.wait(self._renewals.values(), timeout=WAIT_FOR_RENEWAL)

    async def _reload(self) -> None:
        try:
            self._keys = await self._ring.load(may_rotate=not self._keys)
        except DefinitionError:  # Another replica has rotated the key. That must sign nobody out.
            raise StateUnavailable("This replica's secret_key is no longer the state's.") from None

    async def _seal(self, purpose: str, value: Any) -> bytes:
        if not self._keys:
            await self._reload()
        id, key = next(iter(self._keys.items()))
        return id + encrypt(key, msgspec.json.encode(value), purpose)

    async def _open(self, purpose: str, data: bytes) -> bytes | None:
        id = data[:ID_SIZE]
        if id not in self._keys:
            await self._reload()
        return decrypt(self._keys[id], data[ID_SIZE:], purpose) if id in self._keys else None

    # Texts that a browser or a client carries

    async def pack(self, purpose: str, value: Any, lifetime: float | None = None) -> str:
        expires = None if lifetime is None else int(time.time() + lifetime)
        return to_text(await self._seal(f"carried {purpose}", (expires, value)))

    async def unpack(self, purpose: str, text: str, shape: type[T]) -> T | None:
        """None unless this server packed it for this purpose, and it has not expired."""
        with contextlib.suppress(ValueError):
            data = base64.urlsafe_b64decode(text + "==")
            if text and to_text(data) == text and (plain := await self._open(f"carried {purpose}", data)):
                expires, value = msgspec.json.decode(plain)
                return msgspec.convert(value, shape) if time.time() < (expires or math.inf) else None
        return None

    # Records

    async def get(self, key: str, shape: type[T]) -> Held[T] | None:
        stored = await self.store.get(key)
        return await self.read(key, stored, shape) if stored else None

    async def read(self, key: str, stored: bytes, shape: type[T]) -> Held[T] | None:
        plain = await self._open(key, stored)
        return Held(msgspec.json.decode(plain, type=shape), stored) if plain else None

    async def add(self, key: str, value: Any, lifetime: float | None) -> bool:
        """Whether the key was free."""
        return await self.store.claim(key, await self._seal(key, value), lifetime) is None

    async def swap(self, key: str, held: Held[Any], value: Any, lifetime: float | None) -> bool:
        """Whether the record was still as it had been read."""
        return await self.store.swap(key, held.stored, await self._seal(key, value), lifetime)

    async def update(
        self, key: str, shape: type[T], change: Callable[[T | None], T], lifetime: float | None
    ) -> T:
        """Store what `change` makes of the present value, without losing another worker's change."""
        while True:
            stored = await self.store.get(key)
            held = await self.read(key, stored, shape) if stored else None
            sealed = await self._seal(key, value := change(held.value if held else None))
            if stored is None:
                if await self.store.claim(key, sealed, lifetime) is None:
                    return value
            elif await self.store.swap(key, stored, sealed, lifetime):
                return value

    async def renewed(
        self,
        key: str,
        shape: type[T],
        is_due: Callable[[T], bool],
        renew: Callable[[T], Awaitable[T | None]],
        lifetime: float | None,
    ) -> T | None:
        """The record, after `renew` if that is due. One worker does it while the others wait, since a refresh
        token may work only once. If `renew` returns None, the record is deleted."""

        async def as_the_only_one(lease: bytes) -> T | None:
            try:
                held = await self.get(key, shape)
                if held and is_due(held.value):
                    return await self._save(key, held, await renew(held.value), lifetime)
                return held.value if held else None
            finally:
                with contextlib.suppress(StateUnavailable):
                    await self.store.delete(f"refreshing:{key}", only_if=lease)

        async def take_turn() -> T | None:
            cluster, give_up = self._cluster, time.monotonic() + WAIT_FOR_RENEWAL
            await cluster.announce()
            lease = f"{cluster.id} {os.urandom(8).hex()}".encode()
            while (other := await self.store.claim(f"refreshing:{key}", lease, LEASE)) is not None:
                # Only one task here renews a record, so a lease in this worker's name is left from an outage.
                holder = other.decode().partition(" ")[0]
                if holder == cluster.id or not await cluster.is_alive(holder):
                    await self.store.delete(f"refreshing:{key}", only_if=other)
                await asyncio.sleep(_POLL)
                held = await self.get(key, shape)
                if not held or not is_due(held.value):
                    return held.value if held else None
                if time.monotonic() > give_up:
                    message = "Another worker is still renewing this credential."
                    raise ToolError(message, code="UNAVAILABLE", retryable=True, retry_after=5)
            return await as_the_only_one(lease)

        def forget(task: asyncio.Task[Any]) -> None:
            del self._renewals[key]
            if not task.cancelled():
                task.exception()  # Or asyncio would log it, if every waiter has left.

        while (held := await self.get(key, shape)) and is_due(held.value):
            # Shielded, since a cancelled call must not lose a token that the provider has already replaced.
            if running := self._renewals.get(key):
                await asyncio.shield(running)
            else:
                task = self._renewals[key] = asyncio.create_task(take_turn())
                task.add_done_callback(forget)
                renewed: T | None = await asyncio.shield(task)
                return renewed
        return held.value if held else None

    async def _save(self, key: str, held: Held[T], value: T | None, lifetime: float | None) -> T | None:
        """Retries through an outage, since the new value may hold the only refresh token that still works."""
        for attempts_left in reversed(range(_SAVE_ATTEMPTS)):
            try:
                if value is None:
                    await self.store.delete(key, only_if=held.stored)
                elif await self.swap(key, held, value, lifetime):
                    return value
                break
            except StateUnavailable:
                if not attempts_left:
                    raise
                await asyncio.sleep(1)
        newer = await self.get(key, type(held.value))  # A new sign-in or a revocation wins.
        return newer.value if newer else None
