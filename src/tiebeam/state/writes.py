"""The records of keyed writes, and how an operator settles one whose outcome is unknown."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tiebeam.errors import DefinitionError, quoted
from tiebeam.state.liveness import condition
from tiebeam.state.store import Store

PREFIX = "key:"
ALREADY_DONE = "ALREADY_DONE"


class KeyRecord(Struct):
    """A stored format: fields may be added with defaults, but never changed. `status` stays the first."""

    status: Literal["running", "done", "failed", "unknown"]
    arguments: str
    time: float
    due: float
    worker: str
    attempt: str
    value: Any = None
    durable_id: str | None = field(default=None, name="task")
    caller: str | None = None
    tool: str | None = None

    @property
    def reference(self) -> str:
        return reference_for(self.durable_id or self.attempt)

    async def is_running(self, store: Store, is_alive: Callable[[str], Awaitable[bool]]) -> bool:
        """Whether it is still within its deadline, on a worker that lives."""
        if self.status != "running":
            return False
        has_time = time.time() < self.due or await store.get(f"postponed:{self.attempt}") is not None
        return has_time and await is_alive(self.worker)


def reference_for(id: str) -> str:
    """A short form for logs and operators. A task's whole id may be all that guards its result."""
    return id[:12]


class Unsettled(Struct):
    key: str
    stored: bytes
    record: KeyRecord
    may_yet_finish: bool
    """It has missed its deadline, but its worker is still at it."""


async def unsettled(store: Store) -> list[Unsettled]:
    """The keyed writes whose repeats get OUTCOME_UNKNOWN, oldest first."""
    alive: dict[str, bool] = {}

    async def is_alive(worker: str) -> bool:
        if worker not in alive:
            alive[worker] = await condition(store, worker) != "gone"
        return alive[worker]

    found = {}
    for status in (b"running", b"unknown"):
        for key, stored in (await store.scan(PREFIX, opening=b'{"status":"%s"' % status)).items():
            record = msgspec.json.decode(stored, type=KeyRecord)
            if not await record.is_running(store, is_alive):
                may_yet_finish = record.status == "running" and await is_alive(record.worker)
                found[key] = Unsettled(key, stored, record, may_yet_finish)
    return sorted(found.values(), key=lambda write: write.record.time)


async def resolve(store: Store, reference: str, *, is_done: bool, lifetime: float) -> KeyRecord:
    """Afterwards a repeat is told that it was done, or else runs."""
    matches = [write for write in await unsettled(store) if write.record.reference == reference]
    if len(matches) != 1:
        raise DefinitionError(
            f"No write with an unknown outcome has the reference {quoted(reference)}. It may have finished, been "
            "resolved or expired. See tiebeam write list."
        )
    [write] = matches
    if is_done:
        # Stored as a failure, since a result would have to fit the tool's output schema.
        error = {
            "code": ALREADY_DONE,
            "message": "An operator has confirmed that this operation took effect. Its result was not recorded.",
            "hint": "Do not repeat it.",
            "reference": reference,
        }
        done = msgspec.json.encode(replace(write.record, status="failed", value=error))
        has_changed = await store.swap(write.key, write.stored, done, lifetime, owner=write.record.caller)
    elif write.may_yet_finish:
        raise DefinitionError(
            f"The write {reference} is still running, so a repeat could make it happen twice. Wait until it "
            "ends, or stop its worker."
        )
    else:
        await store.delete(write.key, only_if=write.stored)
        now = await store.get(write.key)
        has_changed = now is None or msgspec.json.decode(now, type=KeyRecord).attempt != write.record.attempt
    if not has_changed:
        raise DefinitionError(f"The write {reference} was settled just now, and has been left as it is.")
    return write.record
