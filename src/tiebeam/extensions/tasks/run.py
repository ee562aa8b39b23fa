"""The call that does a task's work.

It passes the middleware and the steps like any other, and speaks through its request until the task is
created. From then on its progress, its questions and its reply become the task's records.
"""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, cast

from msgspec import Raw

from tiebeam.extension import (
    CHUNK_KEY,
    REVISIONS,
    Arguments,
    Call,
    Caller,
    Checkpoints,
    Delivery,
    Entry,
    Handler,
    Json,
    KeyHolder,
    Questions,
    Request,
    Session,
    StateUnavailable,
    ToolError,
    Worker,
    digest,
    error_result,
    present,
    wire,
)
from tiebeam.extensions.tasks.changes import Changes
from tiebeam.extensions.tasks.checkpoints import StoredCheckpoints, current_step
from tiebeam.extensions.tasks.records import Ending, Head, Job, Live, Task, address, encode_ending, now

if TYPE_CHECKING:
    from tiebeam.extensions.tasks.engine import Journal

_STATUS_INTERVAL = 0.5
_STATUS_LENGTH = 1000
_CHECK_INTERVAL = 5.0
"""Seconds between reads of the task's records, in case the message about an answer or a cancel is lost."""


def _request_for(job: Job, original: Request | None) -> Request:
    """A task asks for all progress and log messages, whatever the request that started it wanted."""
    session = Session(REVISIONS[job.revision])
    session.capabilities, session.log_level = job.capabilities, "debug"
    meta = wire.RequestMeta(job.id, capabilities=job.capabilities, log_level="debug")
    data, id, caller = b'{"params":{}}', cast("int | str", job.id), Caller(job.caller, job.scopes, job.claims)
    headers = None
    if original:
        data, id, caller, headers = original.data, original.id, original.caller, original.headers
        meta.traceparent, meta.tracestate = original.meta.traceparent, original.meta.tracestate
        meta.client, session.opened_by = original.client, original.session.opened_by
    params = wire.Params(arguments=Raw(job.arguments.encode()))
    return Request(
        data, id, "tools/call", params, meta, session, caller, headers, session.revision, monotonic()
    )


class Run(Call):
    """It also acts as its own `Channel`, which turns messages into the task's records."""

    streams = True
    entry: Entry
    head: Head | None = None
    """Set once the task exists."""
    journal: Journal | None = None
    checkpoints: StoredCheckpoints | None = None
    ending: bytes | None = None
    is_released = False
    """It was left for another worker to resume."""

    def __init__(
        self, worker: Worker, changes: Changes, job: Job, entry: Entry, starter: Call | None = None
    ) -> None:
        """`starter` is the call whose request starts it. Without one, it is being resumed."""
        super().__init__(
            worker.calls, _request_for(job, starter.request if starter else None), weakref.proxy(self)
        )
        self.job, self.entry, self.durable_id, self.resumed = job, entry, job.id, starter is None
        self.detached = True
        self._worker, self._changes, self._starter = worker, changes, starter
        # The timeout of a whole server or mount is meant for ordinary calls.
        self.timeout = entry.own_timeout or worker.settings.task_timeout
        self.key_holder = self.attach(KeyHolder, KeyHolder(""))
        self.decided = asyncio.Event()
        """Set once it is a task, or has ended without becoming one."""
        self._status: Json = {}
        self._asked: set[str] = set()
        self._is_stale = self._is_publishing = False
        self._hurry = asyncio.Event()
        if job.safe or entry.component.options.get("retry"):  # Only such a task can reach a step twice.
            self.checkpoints = StoredCheckpoints(self._record, worker.settings.max_result_size)
            self.attach(Checkpoints, self.checkpoints)
        if starter:  # Until it is a task, its questions are its request's.
            self.attach(Questions, worker.asking.of(starter))

    def begin(self, handler: Handler) -> None:
        self.start(handler, Arguments(self.request.params.arguments), self.timeout)

    def leave_request(self) -> None:
        self._starter = None

    @property
    def _questions(self) -> Questions:
        return self._worker.asking.of(self)

    def become(self, task: Task, journal: Journal | None) -> None:
        """Go on as this task."""
        self.head = task.head
        self._worker.asking.deliver_by(self, TaskDelivery(self.publish)).accept(task.answers)
        self._asked |= task.live.asked
        self.hold(journal)
        self.set_timeout(self.timeout)
        if self.resumed:
            self.publish()  # The questions of the last attempt are no longer open.
        self.decided.set()

    def hold(self, journal: Journal | None) -> None:
        def on_loss(lost: asyncio.Future[bool]) -> None:
            if lost.result() and self.journal is journal and self.job.safe:
                self.release()

        self.journal = journal
        if journal:
            if self.checkpoints:
                self.checkpoints.done.update(journal.steps)
            asyncio.wrap_future(journal.lost).add_done_callback(on_loss)

    async def _record(self, name: str, value: str) -> None:
        if self.journal and self.job.safe:  # Only a safe task is ever resumed.
            await self.journal.record(name, value)

    def set_deadline(self, deadline: float) -> None:
        if self.head:  # Until the task exists, the deadline of its request applies.
            super().set_deadline(deadline)

    def release(self) -> None:
        self.is_released = self.is_released or not self.settled
        self.cancel()

    def abandon(self, code: str, message: str) -> None:
        if self._worker.calls.draining and self.journal and self.job.safe and code != "TIMEOUT":
            self.release()
        else:
            super().abandon(code, message)

    def interrupt(self) -> None:
        """The client's cancel. A keyed write only sees it, and still ends with its own result."""
        if not (self.protected and self.work):
            self.cancel()
        elif not self.stopped:
            self.work.add_done_callback(lambda _: self.cancel())
            self.stop()
            self._questions.withdraw_all()

    # Its reply

    def encode_result(self, result: Json) -> bytes:
        return encode_ending("completed", result=result)

    def encode_error(self, error: ToolError) -> tuple[bytes, int]:
        if error.code != "INTERNAL_ERROR" and not isinstance(error, wire.RpcError):
            return self.encode_result(error_result(error)), 200
        failure = {"code": wire.INTERNAL_ERROR, "message": error.message, "data": error.to_wire()}
        return encode_ending(
            "failed", error=error.to_rpc() if isinstance(error, wire.RpcError) else failure
        ), 200

    def finish(self, reply: bytes | None, status: int = 200) -> None:
        if questions := self.part(Questions):  # They may still be its request's.
            questions.withdraw_all()
        self.checkpoints = None  # They refer back to this call, which would make a cycle.
        self.ending = reply or encode_ending("cancelled")
        self.decided.set()
        self._changes.wake(self.job.id)

    def outcome_for_request(self) -> Json:
        """How it ended without becoming a task."""
        if self.error:
            raise self.error
        return wire.decode(self.ending or b"", type=Ending).outcome()

    # Its progress and questions

    @property
    def congested(self) -> bool:
        return self._starter is not None and not self._starter.settled and self._starter.channel.congested

    def send(self, message: bytes) -> None:
        notification, starter = wire.decode(message), self._starter
        method, params = notification["method"], notification["params"]
        if method != "notifications/progress":
            if starter and starter.wants_log(params["level"]):
                starter.notify(method, params)
            return
        if starter and starter.request.meta.progress_token is not None:
            starter.notify(method, {**params, "progressToken": starter.request.meta.progress_token})
        if CHUNK_KEY not in params.get("_meta", ()):
            text = params.get("message", "")[:_STATUS_LENGTH] or None
            self._status = present(progress=params["progress"], total=params.get("total"), message=text)
            self.publish()

    def publish(self, *, urgent: bool = False) -> None:
        self._is_stale = True
        if urgent:
            self._hurry.set()
        if not self._is_publishing:
            self._is_publishing = True
            self._worker.background.spawn(self._publish())

    async def _publish(self) -> None:
        """Only the latest state is written, and progress only twice a second."""
        try:
            while self._is_stale and self.head and not self.settled:
                self._is_stale = False
                self._hurry.clear()
                questions = self._questions.unanswered()
                self._asked |= questions.keys()
                live = Live(now(), self._status, questions, self._asked)
                try:
                    store, key = self._worker.cluster.store, address(self.job.id, "live")
                    await store.put(key, wire.encode(live), self.head.lifetime, owner=self.head.caller)
                    if questions:
                        self._changes.wake(self.job.id, everywhere=True)
                except StateUnavailable:
                    self._is_stale = True
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), _STATUS_INTERVAL)
        finally:
            self._is_publishing = False

    async def obey(self) -> None:
        """Take answers and cancels from the records until it has ended."""
        interval = _CHECK_INTERVAL if self._worker.cluster.shared else 1
        with self._changes.watching(self.job.id) as changed:
            while not self.settled:
                await changed(interval)
                with contextlib.suppress(StateUnavailable):
                    if not self.settled:
                        self._act_on(await Task.read(self._worker.cluster.store, self.job.id))

    def _act_on(self, task: Task | None) -> None:
        # A write goes on if another worker has given it up for dead: nobody else will ever finish it.
        if task is None or (task.ending and (self.job.safe or task.ending.status == "cancelled")):
            self.cancel()
        elif task.is_cancelling:
            self.interrupt()
        elif self.work:
            self._questions.accept(task.answers)


class TaskDelivery(Delivery):
    """A question becomes part of the task's records, and so does its answer."""

    def __init__(self, publish: Callable[..., None]) -> None:
        self._publish = publish

    def key_for(self, question: Json, key: str | None) -> str:
        # A resumed task skips questions along with their steps, so a key by position could get another's answer.
        return f"{key or 'question'}-{digest(current_step.get(), question['method'], question['params'])[:8]}"

    def deliver(self, questions: Questions, question: Json, answered: asyncio.Future[Json]) -> None:
        def withdraw(_: object) -> None:
            if answered.cancelled():
                self._publish()

        answered.add_done_callback(withdraw)
        self._publish(urgent=True)

    def read(self, answer: Json) -> Json:
        if not answer:
            raise ToolError("The client refused the question.", code="QUESTION_REFUSED")
        return answer
