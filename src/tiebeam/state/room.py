"""Who may add a record: how `max_records` is divided among kinds of records, and among callers.

Sessions may fill a quarter of it, and all other passing records together another quarter. Keys, tasks and sign-ins
have the rest to themselves. Within each pool, a caller may add a record only while it holds fewer than remain free.
"""

from __future__ import annotations

import functools
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from tiebeam.caller import ANONYMOUS
from tiebeam.state.store import StateFull, digest

RECORD_SIZE = 16 * 1024
"""A record counts once more for each time that it holds this many bytes."""
_LASTING, _SESSIONS, _PASSING = "keys and tasks", "sessions", "questions and other passing records"
"""The pools, in the words of a refusal."""

# Key prefixes are a stored format. Those of extensions are listed here, and not by each extension, because every
# process must count a state alike: a command, or a worker without tasks or sign-in, shares it with the others.
POOLS = {"session": _SESSIONS, **dict.fromkeys(("key", "task", "grant", "person", "account"), _LASTING)}
"""The pool of each kind of record, which is its key up to the first colon. Any other kind is passing."""
_NEVER_REFUSED = (
    "worker:",  # Heartbeats.
    "task:", "postponed:", "refreshing:", "sessions-ended:",  # These finish what has begun, or free room.
    "token", "revoked-callers", "switch:", "signing-key", "secret-keys",  # The operator's and the server's own.
)  # fmt: skip
_NEW_TASK = ":head"
"""The ending of the one record of a task that needs room. Refusing it refuses the task before it starts."""
_LONGEST_BETWEEN_COUNTS = 30


class Census(NamedTuple):
    """A count of all the records in the database."""

    holdings: Iterable[tuple[str, str | None, int]]
    """A kind of key, the stored form of an owner, and the weight of their records."""
    expired: int = 0
    """How many of those have expired, and only wait to be swept."""


def weight(size: int) -> int:
    return 1 + size // RECORD_SIZE


def kind_of(key: str) -> str:
    return key.partition(":")[0]


def _pool_of(key: str) -> str:
    return POOLS.get(kind_of(key), _PASSING)


@functools.lru_cache(1024)
def stored_owner(owner: str | None) -> str | None:
    return None if owner is None else digest(owner)[:16]


class Room:
    """The last census of the database, plus what this worker has changed since."""

    def __init__(self, max_records: int, report: Callable[[str], None]) -> None:
        self._max_records = max_records
        self._report = report
        self._pools: Counter[str] = Counter()
        self._holdings: Counter[tuple[str, str | None]] = Counter()
        self._expired = self._added = 0
        self._counted_at, self._counting_takes = -math.inf, 0.0
        self._has_swept = False
        self._counting = threading.Lock()

    def check(self, key: str, owner: str | None, census: Callable[[], Census]) -> StateFull | None:
        """Why a new record with this key cannot be added, if it cannot."""
        if key.startswith(_NEVER_REFUSED) and not key.endswith(_NEW_TASK):
            return None
        # Other workers add records too, so count again after adding 1% of max_records.
        if self._counted_at == -math.inf or self._added > self._max_records // 100:
            self._count(census)
        refusal = self._refusal(key, owner)
        if refusal and (self._has_swept or self._is_older_than(20 * self._counting_takes)):
            self._count(census)
            return self._refusal(key, owner)
        return refusal

    def refuse(self, refusal: StateFull, owner: str | None) -> StateFull:
        whose = (
            f"The caller {owner!r} holds its share of" if refusal.code == "OVERLOADED" else "It has reached"
        )
        self._report(f"{whose} max_records ({self._max_records}).")
        return refusal

    def is_full(self, census: Callable[[], Census]) -> bool:
        if self._is_older_than(min(200 * self._counting_takes, _LONGEST_BETWEEN_COUNTS)):
            self._count(census)
        if is_full := self._free(_LASTING) <= 0:
            self._report(f"It has reached max_records ({self._max_records}).")
        return is_full

    def add(self, key: str, stored: str | None, amount: int) -> None:
        pool = _pool_of(key)
        self._pools[pool] += amount
        self._holdings[pool, stored] += amount
        self._added += amount

    def note_sweep(self) -> None:
        self._has_swept = True

    def _is_older_than(self, seconds: float) -> bool:
        return monotonic() - self._counted_at > seconds

    def _count(self, census: Callable[[], Census]) -> None:
        asked = monotonic()
        with self._counting:
            if self._counted_at > asked:  # Another thread has just done it.
                return
            began, found = monotonic(), census()
            pools, holdings = Counter[str](), Counter[tuple[str, str | None]]()
            for kind, owner, amount in found.holdings:
                pools[pool := POOLS.get(kind, _PASSING)] += amount
                holdings[pool, owner] += amount
            self._pools, self._holdings, self._expired, self._added = pools, holdings, found.expired, 0
            self._counted_at, self._has_swept = monotonic(), False
            self._counting_takes = self._counted_at - began

    def _free(self, pool: str) -> int:
        free = self._max_records - sum(list(self._pools.values()))
        if pool != _LASTING:
            free = min(free, math.ceil(self._max_records / 4) - self._pools[pool])
        return free + self._expired

    def _refusal(self, key: str, owner: str | None) -> StateFull | None:
        pool = _pool_of(key)
        if (free := self._free(pool)) <= 0:
            message = f"The server's state database is full: max_records leaves no room for more {pool}."
            return StateFull(message, "UNAVAILABLE")
        # Without auth everyone is one caller, who has nobody to leave room for.
        if owner not in (None, ANONYMOUS.id) and self._holdings[pool, stored_owner(owner)] >= free:
            message = (
                f"You hold your share of the server's max_records for {pool}, until some of them expire."
            )
            return StateFull(message, "OVERLOADED")
        return None
