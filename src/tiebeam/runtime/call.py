"""A call: one request's life, from its arrival to its one reply and the end of its work.

The reply and the work are separate. A deadline or a cancel settles the reply at once, while the work holds
its slots until it really ends. Only this class assigns to a call's fields, and `started`, `stopped` and
`settled` never go back to False.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any, Protocol, TypeVar, get_args

from msgspec import Raw, Struct
from msgspec.structs import replace
from pydantic_core import to_json

from tiebeam.collector import Leftovers
from tiebeam.components.catalog import Catalog
from tiebeam.components.registry import Entry
from tiebeam.errors import ToolError, Unsendable, outcome_unknown, result_too_large
from tiebeam.observe.log import Log
from tiebeam.protocol import wire
from tiebeam.protocol.request import Request
from tiebeam.protocol.wire import Channel, Json, LogLevel, Outgoing, Reply, RequestMeta
from tiebeam.runtime.deadlines import Deadlines
from tiebeam.runtime.memory import Memory, no_room
from tiebeam.runtime.progress import Progress
from tiebeam.runtime.shares import Shares
from tiebeam.runtime.turns import Turns
from tiebeam.runtime.weights import SMALL
from tiebeam.settings import Settings

T = TypeVar("T")
LARGE = 64 * 1024
"""Bytes past which a reply counts against `max_memory`."""
_SEVERITY = {level: rank for rank, level in enumerate(get_args(LogLevel))}
_CANCELLED = (asyncio.CancelledError, concurrent.futures.CancelledError)


class Arguments(Struct, frozen=True):
    """What each step hands to the next. A step that learns more passes on a new one."""

    json: bytes | Raw = b"{}"
    """As sent; past validation, as repaired and without the idempotency key."""
    values: dict[str, Any] = {}
    """Past validation, the values for the function."""
    key: str | None = None
    """Past validation, the idempotency key."""
    answers: Any = None
    """What the `ask=` function returned."""


class Abandonment(Struct):
    """Attach this to a call to choose the error that the client gets if the call is abandoned."""

    error: Callable[[str, str], ToolError]
    """Takes the code and the message."""


Handler = Callable[["Call", Arguments], Awaitable[Json]]
"""A step together with all that comes after it. It returns the result in wire form."""
Callback = Callable[[], object]


class Owner(Protocol):
    """What a call needs of `Calls`, which keeps it."""

    settings: Settings
    log: Log
    catalog: Catalog
    loop: asyncio.AbstractEventLoop
    deadlines: Deadlines
    slots: Shares
    memory: Memory
    turns: Turns
    leftovers: Leftovers
    running: set[Call]
    before_replies: set[asyncio.Task[Any]]


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Call:
    _owner: Owner
    request: Request
    channel: Channel
    entry: Entry | None = None
    """The tool, prompt or resource, once it has been looked up."""
    started: bool = False
    """The author's function has begun, so something may have been written."""
    stopped: bool = False
    """Nobody waits for the work any more."""
    settled: bool = False
    """The reply has been given."""
    detached: bool = False
    """Its own request has been answered, and later requests carry and log the rest."""
    protected: bool = False
    """It is a keyed write, which runs on after a cancel so that its result can be stored."""
    durable_id: str | None = None
    """For work that outlives its request, the id that leads back to it."""
    resumed: bool = False
    """It continues work that was accepted earlier, and so skips the steps that only admit a call."""
    outcome: str = "ok"
    error: ToolError | None = None
    timeout: float = math.inf
    deadline: float = math.inf
    due: float = math.inf
    """The deadline as `Deadlines` sees it: infinite until the work has begun."""
    work: asyncio.Task[None] | None = None
    """Runs its steps."""

    # asyncio cannot cancel work cleanly before it has begun, so a call starts out shielded.
    _shields: int = 1
    _side_work: int = 0
    _reference: str | None = None
    """The id by which an operator finds a keyed write whose outcome is unknown."""
    _holds_memory: bool = False
    _progress: Progress | None = None
    _parts: dict[type, Any] | None = None
    _edited_arguments: bytes | None = None
    _on_stop: tuple[Callback, ...] = ()
    _on_settle: tuple[Callback, ...] = ()
    _on_idle: tuple[Callback, ...] = ()
    _on_postpone: tuple[Callable[[float], object], ...] = ()

    @property
    def is_repeatable(self) -> bool:
        """Whether the client can safely send it again if it fails now."""
        return not self.started or self.entry is None or self.entry.component.safe

    @property
    def is_shielded(self) -> bool:
        return self._shields > 0

    @property
    def is_idle(self) -> bool:
        """No side work runs."""
        return not self._side_work

    # Running

    def aim_at(self, entry: Entry) -> None:
        self.entry = entry

    def start(self, handler: Handler, arguments: Arguments, timeout: float = math.inf) -> None:
        """Run the handler and reply with its result. `Calls.admit` also takes a slot for it."""
        owner, request = self._owner, self.request
        self.timeout, self.deadline = timeout, request.arrived + timeout
        if len(request.data) > SMALL:
            self.hold_memory(owner.memory.weight_of(request.data))
        owner.running.add(self)
        self.work = owner.loop.create_task(self._run(handler, arguments))

    async def _run(self, handler: Handler, arguments: Arguments) -> None:
        owner = self._owner
        try:
            if not self.stopped:
                self._shields -= 1
                self.set_deadline(self.deadline)
                result = await handler(self, arguments)
                if owner.before_replies:
                    await asyncio.wait(owner.before_replies)
                self.reply(result)
        except BaseException as error:  # SystemExit and the like end the call, never the server.
            self.fail(error)
        finally:
            self._shields += 1
            # These point back at the call. Dropping them frees a large message now, without the collector.
            self.work = None
            if self._progress or self._parts or self._on_stop or self._on_settle or self._on_postpone:
                self._progress = self._parts = None
                self._on_stop = self._on_settle = self._on_postpone = ()
            if self._holds_memory:
                owner.memory.release(self)
            owner.slots.release(self)
            owner.running.discard(self)

    def hold_memory(self, more: int) -> None:
        """Count these bytes against the caller until the work ends. Raises `OVERLOADED` if they do not fit."""
        memory, caller_id = self._owner.memory, self.request.caller.id
        if not self.resumed and not memory.fits(caller_id, more):
            refusal = no_room()
            refusal.retryable = self.is_repeatable
            raise refusal
        self._holds_memory = True
        memory.add(self, caller_id, more)

    def mark_started(self) -> None:
        self.started = True

    def shield(self) -> None:
        """Until `unshield`, stopping the call does not interrupt its work."""
        self._shields += 1

    def unshield(self) -> None:
        self._shields -= 1

    def protect(self, grace: float, reference: str | None = None) -> None:
        """From now on the work is interrupted only if it still runs `grace` seconds after the call stopped."""

        def interrupt_later() -> None:
            if work := self.work:
                timer = self._owner.loop.call_later(grace, work.cancel)
                work.add_done_callback(lambda _: timer.cancel())

        self._reference = reference
        if not self.protected:
            self.protected = True
            self._shields += 1
            self.on_stop(interrupt_later)

    def begin_side_work(self) -> None:
        """A thread now runs for this call, and may outlast its function."""
        self._side_work += 1

    def end_side_work(self) -> None:
        self._side_work -= 1
        if not self._side_work:
            callbacks, self._on_idle = self._on_idle, ()
            for callback in callbacks:
                callback()

    def when_idle(self, callback: Callback) -> None:
        """Call it as soon as no side work runs, which is usually at once."""
        if self._side_work:
            self._on_idle += (callback,)
        else:
            callback()

    # What steps keep for the length of the call

    def part(self, kind: type[T]) -> T | None:
        return self._parts.get(kind) if self._parts else None

    def attach(self, kind: type[T], part: T) -> T:
        """Keep one object of each kind until the work ends."""
        self._parts = {**(self._parts or {}), kind: part}
        return part

    def note_edited_arguments(self, data: bytes) -> None:
        """Keep the arguments as middleware changed them, so that a crash log masks their secrets too."""
        self._edited_arguments = data

    # Time

    def set_deadline(self, deadline: float) -> None:
        self.deadline = self.due = deadline
        if deadline < self._owner.deadlines.next_check:
            self._owner.deadlines.check_at(deadline)

    def set_timeout(self, seconds: float) -> None:
        """Allow it this long from now, instead of the time that it had."""
        self.timeout = seconds
        self.set_deadline(monotonic() + seconds)

    def postpone(self, deadline: float, at_most: float) -> None:
        """Move the deadline around a question. From now the call may take `at_most` seconds in all."""
        self.set_deadline(deadline)
        for callback in self._on_postpone:
            callback(at_most)

    def on_postpone(self, callback: Callable[[float], object]) -> None:
        self._on_postpone += (callback,)

    # Stopping

    def time_out(self) -> None:
        self.abandon("TIMEOUT", f"The call did not finish within {self.timeout:g} s.")

    def abandon(self, code: str, message: str) -> None:
        """Give up on the work, and tell the client whether repeating it is safe."""
        if own := self.part(Abandonment):
            self.fail(own.error(code, message))
        elif self.is_repeatable:
            self.fail(ToolError(message, code=code, retryable=True))
        else:
            self.fail(outcome_unknown(message, reference=self._reference))
        self.stop()

    def cancel(self) -> None:
        """Give up on the work, without a reply."""
        if not self.settled:
            self.settle(None, 200, "cancelled")
            self.stop()

    def stop(self) -> None:
        """Tell the work to end, and interrupt it unless it is shielded."""
        if not self.stopped:
            self.stopped = True
            for callback in self._on_stop:
                callback()
            if self.work and not self._shields:
                self.work.cancel()

    def raise_if_stopped(self) -> None:
        """Call this before starting more work: a call that was stopped while shielded was not interrupted."""
        if self.stopped and not self.protected:
            raise asyncio.CancelledError

    def on_stop(self, callback: Callback) -> None:
        self._on_stop += (callback,)

    # Speaking to the client before the reply

    @property
    def progress(self) -> Progress:
        self._progress = self._progress or Progress(self)
        return self._progress

    @property
    def has_streamed(self) -> bool:
        return self._progress is not None and self._progress.has_streamed

    def wants_log(self, level: LogLevel) -> bool:
        wanted = self.request.log_level
        return wanted is not None and _SEVERITY[level] >= _SEVERITY[wanted] and not self.channel.congested

    def notify(self, method: str, params: Json) -> None:
        if not self.settled and self.channel.streams:
            self.channel.send(wire.encode(Outgoing(method, params)))

    def detach(self, channel: Channel, reply: bytes | None = None) -> None:
        """Go on speaking through another channel. A `reply` first answers the present one with questions."""
        if reply:
            if self._progress:
                self._progress.flush()
            self.channel.finish(reply)
            if not self.detached:
                self._owner.log.request(self.request, self.entry, "input_required", None)
        self.detached, self.channel = True, channel

    def follow_retry(self, meta: RequestMeta) -> None:
        """The request that brings the answers has a progress token and a log level of its own."""
        self.request = replace(self.request, meta=meta)

    # The reply

    def reply(self, result: Json) -> None:
        if self.settled:
            return
        try:
            data = self.encode_result(result)
        except (TypeError, ValueError, RecursionError) as error:
            raise Unsendable(f"it is not valid JSON ({type(error).__name__})") from error
        if (size := len(data)) > self._owner.settings.max_result_size:
            raise result_too_large(self._owner.settings.max_result_size)
        if size > LARGE and not self.durable_id:
            self._make_room_for_reply(size)
        self.settle(data, 200, "TOOL_ERROR" if result.get("isError") else "ok")

    def _make_room_for_reply(self, size: int) -> None:
        memory, turns = self._owner.memory, self._owner.turns
        if turns.is_shared:
            turns.note_reply(self.request.caller.id, self.entry, size)
        if self._holds_memory:
            memory.release(self)  # The request's bytes are about to be freed.
        if memory.fits(self.request.caller.id, size):
            return
        if self.is_repeatable or self.protected:
            raise no_room()
        raise Unsendable(
            "this caller has too many large replies unread for the server's max_memory", "OVERLOADED"
        )

    def fail(self, problem: BaseException) -> None:
        if self.stopped and isinstance(problem, _CANCELLED):
            problem.__traceback__ = None
            return
        error = problem if isinstance(problem, ToolError) else self.report_crash(problem)
        if self.settled:
            return
        if isinstance(error, Unsendable) and (self.entry is None or self.entry.component.read_only):
            error.for_reader()
        try:
            data, status = self.encode_error(error)
        except Exception as unencodable:
            error = self.report_crash(unencodable)
            data, status = self.encode_error(error)
        self.error = error
        error.__traceback__ = error.__cause__ = error.__context__ = None  # Their frames hold this call.
        self.settle(data, status, str(error.code))

    def report_crash(self, error: BaseException) -> ToolError:
        """Log the traceback, and return all that the caller may know of it."""
        log, edited = self._owner.log, self._edited_arguments
        crash = log.crash(error, self.request, self.entry, edited, reference=self._reference)
        if self.protected and self.started:
            crash.hint = outcome_unknown(crash.message).hint
        return crash

    def encode_result(self, result: Json) -> bytes:
        request = self.request
        return request.revision.result_reply(request.id, result, self._owner.catalog.registry.identity)

    def encode_error(self, error: ToolError) -> tuple[bytes, int]:
        """The reply and its HTTP status."""
        request = self.request
        revision = request.revision
        rpc = revision.as_rpc_error(error, from_tool=request.method == "tools/call", uri=request.params.uri)
        if rpc is None:
            return self.encode_result(error_result(error)), 200
        body = wire.decode(_lenient_json(rpc.to_rpc()))
        return wire.encode(Reply(request.id, error=body)), revision.http_status(rpc)

    def settle(self, reply: bytes | None, status: int, outcome: str) -> None:
        if self._progress and reply:
            self._progress.flush()
        self.settled = True
        self.outcome = outcome
        for callback in self._on_settle:
            callback()
        self.channel.finish(reply, status)
        if (self.work or self.error) and (size := len(self.request.data) + len(reply or b"")) > LARGE:
            self._owner.leftovers.expect_end_of(self, size)
        if not self.detached:
            self._owner.log.request(self.request, self.entry, outcome, self.error)

    def on_settle(self, callback: Callback) -> None:
        self._on_settle += (callback,)


def _lenient_json(value: Json) -> bytes:
    return to_json(value, inf_nan_mode="strings")


def error_result(error: ToolError) -> Json:
    """A failure as a tool's result."""
    return {"content": [{"type": "text", "text": _lenient_json(error.to_wire()).decode()}], "isError": True}
