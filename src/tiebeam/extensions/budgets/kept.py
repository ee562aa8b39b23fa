"""Shortened results in the state, where any worker finds them for the caller that they belong to."""

import asyncio
import os
import re
import zlib

import msgspec
from msgspec import Struct

from tiebeam.extension import (
    LONGEST_TIME,
    Call,
    Caller,
    StateUnavailable,
    ToolError,
    Worker,
    digest,
    encode_exactly,
    exact_number,
    wire,
)
from tiebeam.extensions.budgets.hosts import Budget
from tiebeam.extensions.budgets.whole import Whole

LIFETIME = 3600
"""Seconds."""
MAX_KEPT = 100
"""Results for each caller. A further one replaces the oldest."""
MAX_SIZE = 32 * 1024 * 1024
"""Bytes of JSON in one."""
_ID = re.compile(r"([0-9]{2})[0-9a-f]{24}")
"""A slot among the caller's results, then random digits, so that anonymous callers cannot guess ids."""


class Kept(Struct):
    whole: Whole
    budget: Budget
    """Every part is cut to this, so that a place means the same to whichever client reads on."""
    tools: list[str]
    """The tools that it came from. Only a caller that may still use them all can read it."""
    scopes: list[str] = []
    """Further scopes that a reader needs, if those tools only passed another tool's result on."""


_decode = msgspec.json.Decoder(Kept, float_hook=exact_number).decode


async def keep(worker: Worker, caller: Caller, kept: Kept, lifetime: float = LIFETIME) -> str | None:
    """Its id, or None if it is too large or the state has no room."""
    if len(data := encode_exactly(kept)) > MAX_SIZE:
        return None
    packed, store = await asyncio.to_thread(zlib.compress, data, 1), worker.cluster.store
    try:
        count, _ = await store.count(_key(caller, "count"), LONGEST_TIME)
        id = f"{count % MAX_KEPT:02}{os.urandom(12).hex()}"
        await store.put(
            _key(caller, id[:2]), id.encode() + packed, min(lifetime, LONGEST_TIME), owner=caller.id
        )
    except StateUnavailable:
        return None
    return id


async def find(worker: Worker, caller: Caller, id: str, call: Call | None = None) -> Kept:
    """Raises what the model should be told, if the caller has no such result or may no longer read it.

    The memory that it takes is counted against the call.
    """
    parsed = _ID.fullmatch(id)
    stored = await worker.cluster.store.get(_key(caller, parsed[1])) if parsed else None
    if not (stored and stored.startswith(id.encode())):
        raise _not_found()
    data = await asyncio.to_thread(zlib.decompress, stored[len(id) :])
    if call:
        call.hold_memory(2 * len(data))
    kept = _decode(data)
    entries = [worker.catalog.registry.entries["tools"].get(name) for name in kept.tools]
    needed = frozenset(kept.scopes).union(*(entry.component.scopes for entry in entries if entry))
    if not caller.may(needed):
        raise wire.insufficient_scope("This result", needed)
    if not all(entry and worker.catalog.may_use(entry, caller) for entry in entries):
        raise _not_found()
    return kept


def _key(caller: Caller, name: str) -> str:
    return f"result:{digest(caller.id)}:{name}"


def _not_found() -> ToolError:
    return ToolError(
        "No result is kept under this id. It may have expired, or newer ones may have replaced it.",
        code="RESULT_NOT_FOUND",
        hint="If the call that gave it only reads, make it again. Do not repeat a write.",
    )
