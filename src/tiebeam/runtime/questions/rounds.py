"""Questions on 2026-07-28, where they are a result and the answers come in a retry of the request.

This is the side of the suspended call, which stays on its worker. It is resumed once, however often the
retry comes, and each round's reply is stored, so that a repeated retry gets the same reply. `round_retries.py`
is the side of the retry.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from tiebeam.observe.log import Log
from tiebeam.protocol import wire
from tiebeam.protocol.arguments import decode_arguments
from tiebeam.protocol.request import Request
from tiebeam.protocol.wire import Json, RequestMeta
from tiebeam.runtime.background import Background
from tiebeam.runtime.call import Call
from tiebeam.runtime.questions.asking import Delivery, Questions
from tiebeam.settings import Settings
from tiebeam.state import StateUnavailable, Store, digest
from tiebeam.state.cluster import Cluster

if TYPE_CHECKING:
    from tiebeam.state.signing import Signer

SIGNING_PURPOSE = "request-state"
_GATHERING_TIME = 0.002
"""Seconds to wait for more questions, when a call asks several concurrently."""


class Round(Struct, array_like=True):
    """What `requestState` holds. It is signed, but the client can read it."""

    key: str
    worker: str
    request: str
    """A digest of the caller, method, name and arguments."""
    expires: float
    started: bool
    answers: dict[str, Json]
    """The answers of earlier rounds, if the call is one that may start again."""
    asked: list[str]

    @property
    def lifetime(self) -> float:
        """Seconds to keep the round's records. The margin covers clocks that differ between machines."""
        return max(self.expires - time.time(), 0) + 60

    async def decide(self, store: Store, verdict: bytes, caller_id: str) -> bool:
        """Record that the call was woken, or that it was written off as gone. False if the other came first."""
        earlier = await store.claim(f"{self.key}:verdict", verdict, self.lifetime, owner=caller_id)
        return earlier in (None, verdict)


class RoundReply(Struct, array_like=True):
    """What the retry is answered with. A stored format."""

    reply: str
    status: int
    outcome: str


def request_digest(request: Request) -> str:
    params = request.params
    return digest(
        request.caller.id, request.method, params.name, params.uri, decode_arguments(params.arguments)
    )


class RoundChannel:
    """The channel of a call whose own request has been answered. It reaches whoever sends the retry."""

    streams = True

    def __init__(
        self, rounds: RoundDelivery, questions: Questions, state: Round, *, is_restart: bool
    ) -> None:
        self._rounds = rounds
        self.questions = questions
        self.state = state
        self.is_restart = is_restart
        self.workers: set[str] = set()
        """The workers at which a retry waits for this round's reply."""

    @property
    def congested(self) -> bool:
        return self._rounds.is_congested(self.state.key)

    def send(self, message: bytes) -> None:
        self._rounds.tell(self, "message", message.decode())

    def finish(self, reply: bytes | None, status: int = 200) -> None:
        call = self.questions.call
        outcome = call.outcome if call.settled else "input_required"
        self._rounds.conclude(self, RoundReply(reply.decode(), status, outcome) if reply else None)


class RoundDelivery(Delivery):
    def __init__(self, settings: Settings, cluster: Cluster, log: Log, background: Background) -> None:
        self._settings = settings
        self._cluster = cluster
        self._log = log
        self._background = background
        self._loop = asyncio.get_running_loop()
        self.channels: dict[str, RoundChannel] = {}
        """By the key of their round."""
        self.retries: dict[str, dict[Call, asyncio.Future[Any]]] = {}
        """The retries that wait on this worker for each round's reply."""
        cluster.on("round-answers", self._take_answers)
        cluster.on("round-cancel", self._take_cancel)

    # Sending a round

    def deliver(self, questions: Questions, question: Json, answered: asyncio.Future[Json]) -> None:
        if asyncio.current_task() is questions.call.work:
            self._send_soon(questions)
        else:  # It is one of several that are gathered, which should go out in one round.
            self._loop.call_later(_GATHERING_TIME, self._send_soon, questions)

    def _send_soon(self, questions: Questions) -> None:
        """Answer the current request with every open question, unless a round is already with the client."""
        call = questions.call
        turn = call.part(_Turn) or call.attach(_Turn, _Turn())
        if not turn.is_with_client and not call.settled and questions.unanswered():
            turn.is_with_client = True
            if signer := self._cluster.signers.get(SIGNING_PURPOSE):
                self._loop.call_soon(self._send, questions, turn, signer)
            else:
                self._background.spawn(self._load_key_and_send(questions, turn))

    async def _load_key_and_send(self, questions: Questions, turn: _Turn) -> None:
        try:
            self._send(questions, turn, await self._cluster.signer(SIGNING_PURPOSE))
        except Exception as error:
            _give_up(questions.call, error)

    def _send(self, questions: Questions, turn: _Turn, signer: Signer) -> None:
        call, requests = questions.call, questions.unanswered()
        if call.settled or not requests:
            turn.is_with_client = False
            return
        try:
            state = Round(
                # Keys in order of time let a database write many to one page of its index.
                key=f"round:{time.time_ns():x}{os.urandom(8).hex()}",
                worker=self._cluster.id,
                request=request_digest(call.request),
                expires=time.time() + self._settings.question_timeout,
                started=call.started,
                answers=questions.answers if call.entry and call.entry.component.safe else {},
                asked=list(requests),
            )
            signed = signer.dumps(state)
            result = {"resultType": "input_required", "inputRequests": requests, "requestState": signed}
            reply = call.encode_result(result)
        except Exception as error:
            _give_up(call, error)
            return
        call.detach(self.open_channel(questions, state), reply)

    def open_channel(self, questions: Questions, state: Round, *, is_restart: bool = False) -> RoundChannel:
        channel = self.channels[state.key] = RoundChannel(self, questions, state, is_restart=is_restart)
        if is_restart:
            channel.workers.add(self._cluster.id)
        return channel

    # Taking the answers

    def _take_answers(
        self, key: str, worker: str, answers: dict[str, Json], meta: Json | RequestMeta
    ) -> None:
        channel = self.channels.get(key)
        if channel is None:
            self._cluster.post(worker, "round-event", key, "end", None)
            return
        questions, is_first = channel.questions, not channel.workers
        channel.workers.add(worker)

        def wake() -> None:
            call = questions.call
            if call.channel is channel and not call.settled:
                call.follow_retry(msgspec.convert(meta, RequestMeta))
                call.attach(_Turn, _Turn())
                questions.accept(answers)
                self._send_soon(questions)

        if is_first and questions.call.started:
            wake()
        elif is_first:
            self._background.spawn(self._decide_then(wake, questions.call, channel.state))

    async def _decide_then(self, wake: Callable[[], None], call: Call, state: Round) -> None:
        """Another worker may have told the client that the call is gone and safe to repeat."""
        try:
            if not await state.decide(self._cluster.store, b"woken", call.request.caller.id):
                call.cancel()
        except StateUnavailable as error:
            call.abandon(error.code, error.message)
        wake()

    def _take_cancel(self, key: str) -> None:
        if (channel := self.channels.get(key)) and channel.questions.call.channel is channel:
            channel.questions.call.cancel()

    # Speaking to the retry

    def is_congested(self, key: str) -> bool:
        return self._cluster.congested or any(call.channel.congested for call in self.retries.get(key, ()))

    def tell(self, channel: RoundChannel, event: str, value: Any) -> None:
        for worker in channel.workers:
            self._cluster.post(worker, "round-event", channel.state.key, event, value)

    def conclude(self, channel: RoundChannel, reply: RoundReply | None) -> None:
        self._background.spawn(self._store_and_tell(channel, reply))

    async def _store_and_tell(self, channel: RoundChannel, reply: RoundReply | None) -> None:
        state, record, store = channel.state, wire.encode(reply), self._cluster.store
        owner = channel.questions.call.request.caller.id
        # A round that was given up unanswered stores no reply, so that its retry can start again elsewhere.
        try:
            if reply and channel.is_restart:
                if earlier := await store.claim(state.key, record, state.lifetime, owner=owner):
                    reply = wire.decode(earlier, type=RoundReply)
            elif reply and (channel.workers or not channel.questions.call.stopped):
                # Nobody else writes this record, and losing it only makes a retry find the call gone.
                await store.put(state.key, record, state.lifetime, owner=owner)
        except StateUnavailable:
            self._log.event("warning", "A round's reply could not be stored.")
        if self.channels.get(state.key) is channel:
            del self.channels[state.key]
        self.tell(channel, "end", reply)
        del channel.questions  # The call holds its channel, so this would be a cycle.


class _Turn:
    is_with_client = False
    """A round of the call's questions is with the client, so further ones must wait."""


def _give_up(call: Call, error: Exception) -> None:
    known = error if isinstance(error, StateUnavailable) else call.report_crash(error)
    call.abandon(known.code, known.message)
