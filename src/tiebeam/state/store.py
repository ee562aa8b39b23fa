"""What a state database offers: records that expire, messages between workers, and locks that show who lives."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from tiebeam.errors import ToolError

T = TypeVar("T")
MESSAGE_LIFETIME = 60
LONGEST_TIME = 10 * 365 * 86400
"""Seconds that stand for an infinite timeout in a record, since JSON has no infinity."""
TIMEOUT = 5
"""Seconds that an operation waits for the database."""
LAST_CHARACTER = "\U0010ffff"
"""A prefix followed by this is above every key with that prefix."""
Envelope = tuple[str | None, bytes]
"""The worker that a message is for, or None for all, and the message."""
_WAITS_PER_SECOND = 2


class StateUnavailable(ToolError):
    """The database cannot be used now. What needs it fails closed."""

    def __init__(
        self, message: str = "The server's state database is unavailable.", *, was_sent: bool = True
    ) -> None:
        super().__init__(message, code="UNAVAILABLE", retryable=True, retry_after=1)
        self.was_sent = was_sent
        """Whether a write may have happened all the same."""


class StateFull(StateUnavailable):
    """There is no room for a new record."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, was_sent=False)
        self.code = code


class StateRefused(StateUnavailable):
    """The database works, but this server must not use it. Callers are not told the `reason`, which names paths."""

    def __init__(self, reason: str) -> None:
        super().__init__("The server may not use its state database. Its log says why.", was_sent=False)
        self.reason = reason


class Expiry(NamedTuple):
    at: float
    """By the database's clock, which may differ from this machine's."""
    seconds_left: float


class Store(Protocol):
    """Each operation is atomic across workers, and raises `StateUnavailable` on failure.

    A lifetime is in seconds; None means for ever. An expired record is as good as absent. `owner` is the id of
    the caller whose share a record counts against. A new record with no room raises `StateFull`.
    """

    location: str
    """Where it is, without any credential."""

    async def get(self, key: str) -> bytes | None: ...

    async def scan(self, prefix: str, *, ending: str = "", opening: bytes = b"") -> dict[str, bytes]:
        """The records whose keys have this prefix and ending, and whose values start with `opening`."""

    async def expiries(self, prefix: str, *, owner: str | None = None, most: int = 1000) -> dict[str, Expiry]:
        """When the records with this prefix expire, the earliest first."""

    async def put(
        self, key: str, value: bytes, lifetime: float | None, *, owner: str | None = None
    ) -> None: ...

    async def claim(
        self, key: str, value: bytes, lifetime: float | None, *, owner: str | None = None
    ) -> bytes | None:
        """Store the value if the key is free, safe from power loss; otherwise return the value that it has."""

    async def swap(
        self, key: str, old: bytes, new: bytes, lifetime: float | None, *, owner: str | None = None
    ) -> bool:
        """Replace the record only if it exists and holds `old`. Safe from power loss, like `claim`."""

    async def delete(self, key: str, only_if: bytes | None = None) -> None:
        """Safe from power loss, like `claim`."""

    async def count(self, key: str, window: float, by: int = 1) -> tuple[int, float]:
        """Add to a counter that ends `window` after its first use. Returns its count and time left.

        The time left is never above `window`, even after the clock has stepped back.
        """

    async def publish(self, envelopes: Sequence[Envelope]) -> None: ...

    async def receive(self, worker: str) -> list[bytes]:
        """Wait a little for this worker's messages, in order. The first call only marks where they begin."""

    async def lock_holders(self) -> set[str]:
        """The workers that hold their locks. The system frees a worker's lock when its process ends."""

    def beat(self, key: str, value: bytes, lifetime: float) -> bool:
        """Write a heartbeat, and say whether a keyed write would succeed now. It blocks, and needs no loop."""

    def unlock(self) -> None:
        """Give up this worker's lock. It needs no loop."""

    async def sweep(self) -> None:
        """Remove what has expired, a little at a time."""

    async def close(self) -> None: ...


async def patiently(work: asyncio.Future[T], seconds: float) -> T:
    """Like `asyncio.wait_for`, but time in which this loop could not run does not count against the work."""
    try:
        for _ in range(int(seconds * _WAITS_PER_SECOND)):
            await asyncio.wait([work], timeout=1 / _WAITS_PER_SECOND)
            if work.done():
                return work.result()
        raise TimeoutError
    finally:
        work.cancel()


def notice(topic: str, *values: Any) -> Envelope:
    """A message to every worker, from a process that is no worker, such as a command."""
    return None, msgspec.json.encode(["", 0, topic, values])


def digest(*parts: Any) -> str:
    """A short name for JSON values, whatever the order of their keys. Stored keys depend on it."""
    import hashlib

    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]
