"""Keyed writes: under one key a tool's function starts at most once, unless its work is resumed.

The key is claimed durably before the function starts. From then on it is freed only where nothing can have
happened: the function never started, or it raised a `ToolError` that its author marked retryable.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct
from pydantic_core import to_jsonable_python

from tiebeam.components.registry import Entry
from tiebeam.components.tools import KEY_ARGUMENT, REPLAY_FIELD, Tool
from tiebeam.errors import ToolError, outcome_unknown
from tiebeam.protocol import wire
from tiebeam.protocol.arguments import decode_arguments
from tiebeam.protocol.wire import Json
from tiebeam.runtime.background import Background
from tiebeam.runtime.call import Arguments, Call, Handler
from tiebeam.settings import Settings
from tiebeam.state import LONGEST_TIME, StateUnavailable, digest
from tiebeam.state.cluster import Cluster
from tiebeam.state.writes import ALREADY_DONE, PREFIX, KeyRecord

LATE_FINISH = 300
"""Seconds that a write may go on once nobody waits for it, beyond its deadline."""
UNSETTLED_LIFETIMES = 30
"""A key whose write has no known outcome is kept this many times as long, so that an operator can settle it."""


class KeyHolder(Struct):
    """Attached to a repeat whose key belongs to unfinished work that outlives its request."""

    durable_id: str


class Keys:
    def __init__(self, settings: Settings, cluster: Cluster, background: Background) -> None:
        self._settings = settings
        self._cluster = cluster
        self._background = background

    def replay(self, entry: Entry, tool: Tool, proceed: Handler) -> Handler:
        """A repeat is answered before the user is asked again, and whatever the tool's limits say."""
        guards = tool.safeguards
        if not tool.keyed or not (guards.confirm or tool.ask or guards.concurrency or guards.circuit_breaker):
            return proceed  # The claim follows at once, and finds a repeat by itself.

        async def replayed(call: Call, arguments: Arguments) -> Json:
            stored = await self._cluster.store.get(_address(call, entry, arguments))
            return await (self._repeat(tool, call, arguments, stored) if stored else proceed(call, arguments))

        return replayed

    def claim(self, entry: Entry, tool: Tool, proceed: Handler) -> Handler:
        if not tool.keyed:
            return proceed

        async def claimed(call: Call, arguments: Arguments) -> Json:
            lifetime, address = self._settings.idempotency_lifetime, _address(call, entry, arguments)
            claim = _Claim(self._cluster, self._background, call, address, _digest_of(arguments), lifetime)
            if earlier := await claim.take():
                return await self._repeat(tool, call, arguments, earlier)
            try:
                if call.stopped:
                    raise asyncio.CancelledError
                result = await proceed(call, arguments)
                wire.encode(result)
            except BaseException as error:
                if not call.started or (isinstance(error, ToolError) and error.retryable):
                    await claim.free()
                elif isinstance(error, ToolError) and error.code != "OUTCOME_UNKNOWN":
                    await claim.keep("failed", _storable(error))
                else:
                    if isinstance(error, ToolError):
                        error.reference = claim.reference
                    await claim.keep("unknown")
                    facts = {
                        "reference": claim.reference,
                        "caller": call.request.caller.id,
                        "tool": entry.name,
                    }
                    self._cluster.log.event("warning", "A write's outcome is unknown.", **facts)
                raise
            await claim.keep("done", dict(result))
            return result

        return claimed

    async def _repeat(self, tool: Tool, call: Call, arguments: Arguments, stored: bytes) -> Json:
        record = wire.decode(stored, type=KeyRecord)
        if record.arguments != _digest_of(arguments):
            hint = f"Use a new {KEY_ARGUMENT} for a new operation, or the original arguments to retry the old one."
            raise ToolError(
                f"This {KEY_ARGUMENT} was used with other arguments.", code="KEY_REUSED", hint=hint
            )
        when = datetime.fromtimestamp(record.time, UTC).isoformat(timespec="seconds")
        if record.status == "done":
            return _as_replay(tool, record.value, when)
        if record.status == "failed":
            raise _replayed_failure(record.value, when)
        if record.durable_id:
            holder = call.part(KeyHolder) or call.attach(KeyHolder, KeyHolder(""))
            holder.durable_id = record.durable_id
        if await record.is_running(self._cluster.store, self._cluster.is_alive):
            hint = "Repeat this call with the same key to get its result."
            raise ToolError(
                "The first call is still running.",
                code="IN_PROGRESS",
                retryable=True,
                retry_after=1,
                hint=hint,
            )
        raise outcome_unknown(
            f"The call with this key began at {when} and did not report back. It will not run again.",
            reference=record.reference,
        )


class _Claim:
    """One call's hold on a key."""

    def __init__(
        self,
        cluster: Cluster,
        background: Background,
        call: Call,
        address: str,
        arguments: str,
        lifetime: float,
    ) -> None:
        self._cluster = cluster
        self._store = cluster.store
        self._background = background
        self._call = call
        self._address = address
        self._lifetime, self._unsettled_lifetime = lifetime, UNSETTLED_LIFETIMES * lifetime
        self._allowed = min(call.deadline - time.monotonic(), LONGEST_TIME)
        now, attempt = time.time(), os.urandom(8).hex()
        self._owner, tool = call.request.caller.id, call.entry.name if call.entry else None
        self._record = KeyRecord(
            "running", arguments, now, now + self._allowed, cluster.id, attempt,
            durable_id=call.durable_id, caller=self._owner, tool=tool,
        )  # fmt: skip
        self.reference = self._record.reference
        self._as_claimed = wire.encode(self._record)
        self._writing = asyncio.Lock()
        self._is_held = False

    async def take(self) -> bytes | None:
        """None if the key is now this call's; otherwise the record that it already has."""
        call, held_for = self._call, self._unsettled_lifetime + self._allowed + LATE_FINISH
        call.on_postpone(lambda seconds: self._background.spawn(self._prolong(min(seconds, LONGEST_TIME))))
        # A cancel does not interrupt a write, but one that hangs must not hold its slot for ever.
        call.protect(min(self._allowed, self._lifetime) + LATE_FINISH, self.reference)
        try:
            await self._cluster.announce()
            earlier = await self._store.claim(self._address, self._as_claimed, held_for, owner=self._owner)
            if earlier and call.resumed and self._is_own_unsettled(earlier):
                await self._store.put(self._address, self._as_claimed, held_for)
                earlier = None
        except StateUnavailable as error:
            # The claim may have been written although the answer was lost.
            if error.was_sent and not call.resumed:
                self._background.spawn(self.free())
            raise
        self._is_held = not earlier
        return earlier

    def _is_own_unsettled(self, stored: bytes) -> bool:
        record = wire.decode(stored, type=KeyRecord)
        return record.durable_id == self._call.durable_id and record.status in ("running", "unknown")

    async def _prolong(self, seconds: float) -> None:
        async with self._writing:
            if self._is_held:
                held_for = self._unsettled_lifetime + seconds + LATE_FINISH
                await self._store.put(self._address, self._as_claimed, held_for)
                await self._store.put(f"postponed:{self._record.attempt}", b"", seconds)

    async def keep(self, status: Literal["done", "failed", "unknown"], value: Any = None) -> None:
        self._record.status, self._record.value = status, value
        stored = wire.encode(self._record)
        lifetime = self._unsettled_lifetime if status == "unknown" else self._lifetime
        await self._settle(lambda: self._store.put(self._address, stored, lifetime, owner=self._owner))

    async def free(self) -> None:
        await self._settle(lambda: self._store.delete(self._address, only_if=self._as_claimed))

    async def _settle(self, write: Callable[[], Awaitable[None]]) -> None:
        """The caller gets the outcome even while the database is down; the record follows when it is back."""
        self._is_held = False
        async with self._writing:  # Waits for a `_prolong` under way, which would overwrite the outcome.
            try:
                await write()
            except StateUnavailable:
                if not self._background.has_stopped:  # A write may outlast its server.
                    self._background.spawn(_keep_trying(write))


async def _keep_trying(write: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(1)
        with contextlib.suppress(StateUnavailable):
            return await write()


def _address(call: Call, entry: Entry, arguments: Arguments) -> str:
    return PREFIX + digest(call.request.caller.id, entry.name, arguments.key)


def _digest_of(arguments: Arguments) -> str:
    return digest(decode_arguments(arguments.json))


def _storable(error: ToolError) -> Json:
    fields = ("message", "code", "hint", "retry_with", "details", "reference")
    return dict(to_jsonable_python({name: getattr(error, name) for name in fields}, fallback=str))


def _replayed_failure(stored: Json, when: str) -> ToolError:
    error = ToolError(**stored)
    if error.code == ALREADY_DONE:
        return error
    replay = f"This is a replay of the failure at {when}."
    if error.code not in ("INVALID_RESULT", "RESULT_TOO_LARGE"):  # After these, the write did happen.
        replay += f" A new attempt needs a new {KEY_ARGUMENT}."
    error.hint = f"{error.hint} {replay}" if error.hint else replay
    return error


def _as_replay(tool: Tool, result: Json, when: str) -> Json:
    """Clients show the model either the text or the structured form, so both say that it is a replay."""
    mark = {"originalTime": when}
    note = f"This is a replay: the operation already ran at {when} and was not repeated."
    result.setdefault("content", []).append({"type": "text", "text": note})
    result["_meta"] = {**result.get("_meta", {}), "tiebeam/replay": mark}
    structured = result.get("structuredContent")
    if isinstance(structured, dict) and tool.results.accepts(marked := {**structured, REPLAY_FIELD: mark}):
        result["structuredContent"] = marked
    return result
