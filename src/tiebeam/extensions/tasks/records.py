"""What any worker can know of a task. These are stored formats: fields may be added, but never changed."""

from __future__ import annotations

import contextlib
import re
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from tiebeam.extension import Json, Store, ToolError, notice, present, wire

POLL_INTERVAL = 1.0
AFTER_CANCEL = (
    "What it had done stays done, and work that was under way may still take effect. "
    "If it writes, check before you try again."
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Head(Struct):
    """The task exists for as long as this record does, by the database's clock."""

    caller: str
    scopes: frozenset[str]
    created: str
    lifetime: float
    keyed: bool
    tool: str = ""
    on_request: bool = False
    """It began on stdio, where the next server may have other variables, so it resumes only when asked for."""


class Live(Struct):
    time: str
    progress: Json = {}
    questions: Json = {}
    asked: set[str] = set()
    """The key of every question so far. An answer counts even while a resumed task has yet to ask again."""


class Ending(Struct):
    """How a task ended. If two workers store one, the first wins."""

    time: str
    status: Literal["completed", "failed", "cancelled"]
    result: dict[str, Raw] | None = None
    error: Json | None = None

    @property
    def code(self) -> str | None:
        """How it ended, in the words of the request log."""
        if self.error:
            return str(self.error.get("data", {}).get("code", "INTERNAL_ERROR"))
        if self.result is None:
            return None
        if not (result := self.outcome()).get("isError"):
            return "ok"
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return str(wire.decode(result["content"][0]["text"])["code"])
        return "TOOL_ERROR"

    def outcome(self) -> Json:
        """What an ordinary call would have returned or raised."""
        if self.result is not None:
            return {
                k: raw if k == "structuredContent" else wire.decode(raw) for k, raw in self.result.items()
            }
        if self.error:
            data = self.error["data"]
            raise ToolError(data["message"], code=data["code"], reference=data.get("reference"))
        raise ToolError("The task was cancelled.", code="CANCELLED", hint=AFTER_CANCEL)


class Job(Struct):
    """What DBOS keeps to start a task again. The request's headers and `_meta` may hold credentials, so stay out."""

    id: str
    tool: str
    arguments: str
    answers: str
    """What `ask=` returned, as JSON."""
    caller: str
    scopes: frozenset[str] | None
    claims: Json
    revision: str
    capabilities: Json
    safe: bool
    key: str | None

    def stored(self) -> Job:
        """The job to give DBOS. Its inputs are left out unless it can be resumed."""
        return self if self.safe else replace(self, arguments="", claims={}, key=None)


def encode_ending(status: str, **fields: Any) -> bytes:
    return wire.encode({"time": now(), "status": status, **fields})


def address(id: str, part: str) -> str:
    return f"task:{id}:{part}"


class Task(Struct):
    """A task's records, as of one moment."""

    id: str
    head: Head
    live: Live
    ending: Ending | None = None
    answers: dict[str, Json] = {}
    is_cancelling: bool = False

    @classmethod
    async def read(cls, store: Store, id: str) -> Task | None:
        prefix = address(id, "")
        found = await store.scan(prefix) if re.fullmatch(r"[0-9a-f]{32}", id) else {}
        parts = {key.removeprefix(prefix): value for key, value in found.items()}
        if not parts.get("head"):
            return None
        head = wire.decode(parts["head"], type=Head)
        return cls(
            id,
            head,
            wire.decode(parts["live"], type=Live) if "live" in parts else Live(head.created),
            wire.decode(parts["ending"], type=Ending) if "ending" in parts else None,
            dict(wire.decode(value) for part, value in parts.items() if part.startswith("answer:")),
            "cancel" in parts,
        )

    async def add(self, store: Store, part: str, value: bytes) -> bytes | None:
        """Add a record that cannot be taken back. Returns the one that was there, if any."""
        return await store.claim(address(self.id, part), value, self.head.lifetime, owner=self.head.caller)

    async def cancel(self, store: Store) -> None:
        """Record the cancel. The task's worker, or the one that would resume it, acts on it within seconds."""
        if self.ending is None:
            # A keyed write is only told, and still ends with its own result.
            await self.add(
                store, *(("cancel", b"") if self.head.keyed else ("ending", encode_ending("cancelled")))
            )
            await store.publish([notice("task", self.id)])

    @property
    def questions(self) -> Json:
        asked = {} if self.ending or self.is_cancelling else self.live.questions
        return {key: question for key, question in asked.items() if key not in self.answers}

    @property
    def status(self) -> str:
        return self.ending.status if self.ending else "input_required" if self.questions else "working"

    @property
    def message(self) -> str | None:
        if self.status == "cancelled":
            return AFTER_CANCEL
        if self.ending:
            return self.ending.error["message"] if self.ending.error else None
        if self.is_cancelling:
            return "It has been told to stop, and may still finish."
        done, total, text = map(self.live.progress.get, ("progress", "total", "message"))
        amount = None if done is None else f"{done:.12g}" if total is None else f"{done:.12g}/{total:.12g}"
        return f"{text} ({amount})" if text and amount else text or amount

    def to_wire(self) -> Json:
        result = self.ending and self.ending.result
        return present(
            taskId=self.id,
            status=self.status,
            statusMessage=self.message,
            createdAt=self.head.created,
            lastUpdatedAt=max(self.head.created, (self.ending or self.live).time),  # Clocks differ.
            ttlMs=int(self.head.lifetime * 1000),
            pollIntervalMs=int(POLL_INTERVAL * 1000),
            inputRequests=self.questions or None,
            result=result and {**result, "resultType": "complete"},
            error=self.ending and self.ending.error,
        )


async def heads(store: Store, start: str = "") -> dict[str, Head]:
    """The head of every kept task whose id has this start, by id, oldest first."""
    found = (await store.scan(f"task:{start}", ending=":head")).items()
    decoded = {key.split(":")[1]: wire.decode(value, type=Head) for key, value in found if value}
    return dict(sorted(decoded.items(), key=lambda item: item[1].created))


async def cancel_tasks_of(store: Store, caller_id: str) -> int:
    """Returns how many of the caller's tasks had not ended."""
    cancelled = 0
    for id, head in (await heads(store)).items():
        task = await Task.read(store, id) if head.caller == caller_id else None
        if task and task.ending is None and not task.is_cancelling:
            await task.cancel(store)
            cancelled += 1
    return cancelled
