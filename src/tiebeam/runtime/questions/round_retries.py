"""The request that brings a round's answers. It passes them to the suspended call's worker, and waits."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct

from tiebeam.components.registry import Entry
from tiebeam.errors import ToolError, outcome_unknown
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json, Reply
from tiebeam.runtime.call import Arguments, Call
from tiebeam.runtime.calls import Calls
from tiebeam.runtime.questions.asking import Asking
from tiebeam.runtime.questions.rounds import SIGNING_PURPOSE, Round, RoundDelivery, RoundReply, request_digest
from tiebeam.state import StateUnavailable
from tiebeam.state.cluster import Cluster

_LIVENESS_INTERVAL = 0.5
_GONE = "The call that asked this question is gone."


class _Undecoded(Struct):
    """A reply whose content goes on exactly as it was written, under the retry's id."""

    result: Raw = Raw()
    error: Raw = Raw()


_read_reply = msgspec.json.Decoder(_Undecoded).decode


class RoundRetries:
    def __init__(
        self,
        cluster: Cluster,
        calls: Calls,
        asking: Asking,
        rounds: RoundDelivery,
        begin: Callable[[Call, Entry, Arguments], None],
    ) -> None:
        self._cluster = cluster
        self._calls = calls
        self._asking = asking
        self._rounds = rounds
        self._begin = begin
        cluster.on("round-event", self._take_event)

    async def resume(self, entry: Entry, retry: Call, arguments: Arguments) -> Json:
        retry.mark_started()  # The suspended call may have begun its work, even if this request fails.
        try:
            found = await self._find_reply(entry, retry, arguments)
        except StateUnavailable as error:
            error.hint = "Repeat this request with the same requestState; a new call may run the work twice."
            raise wire.unavailable(error) from None
        parts = _read_reply(found.reply)
        reply = Reply(retry.request.id, parts.result or UNSET, parts.error or UNSET)
        retry.settle(wire.encode(reply), found.status, found.outcome)
        return {}

    async def _find_reply(self, entry: Entry, retry: Call, arguments: Arguments) -> RoundReply:
        is_safe = entry.component.safe
        state = await self._verify(retry, is_safe)
        reply = None if state.key in self._rounds.channels else await self._stored(state)
        if reply is None and (state.worker == self._cluster.id or self._cluster.shared):
            reply = await self._pass_on(retry, state, state.worker) or await self._stored(state)
        if reply is None and is_safe:
            self._start_again(entry, retry, arguments, state)
            reply = await self._pass_on(retry, state, self._cluster.id)
        if reply:
            return reply
        if is_safe or (
            not state.started
            and await state.decide(self._cluster.store, b"written off", retry.request.caller.id)
        ):
            raise _expired(_GONE)
        raise outcome_unknown(_GONE)

    async def _verify(self, retry: Call, is_safe: bool) -> Round:
        signer = await self._cluster.signer(SIGNING_PURPOSE)
        state = signer.loads(retry.request.params.request_state or "", Round)
        if state is None or state.request != request_digest(retry.request):
            message = "requestState was not issued for this request. Repeat the request unchanged."
            raise wire.invalid_params(message, "INVALID_REQUEST_STATE")
        if state.expires < time.time():
            # Its records have expired with it, so nothing says whether a write ran.
            message = "requestState has expired."
            error = _expired(message) if is_safe else outcome_unknown(message)
            raise wire.invalid_params(message, error.code, data=error.to_wire())
        return state

    async def _stored(self, state: Round) -> RoundReply | None:
        record = await self._cluster.store.get(state.key)
        return wire.decode(record, type=RoundReply) if record else None

    async def _pass_on(self, retry: Call, state: Round, worker: str) -> RoundReply | None:
        """Send the answers to a worker and wait for the reply. None means that the call is gone."""
        cluster, request = self._cluster, retry.request
        ended: asyncio.Future[Any] = self._calls.loop.create_future()
        waiting = self._rounds.retries.setdefault(state.key, {})
        waiting[retry] = ended
        try:
            while not ended.done() and await cluster.is_alive(worker):
                # Sent again each time, since a message can be lost while the database is down.
                answers = request.params.input_responses or {}
                cluster.post(worker, "round-answers", state.key, cluster.id, answers, request.meta)
                await (ended if worker == cluster.id else asyncio.wait([ended], timeout=_LIVENESS_INTERVAL))
            return msgspec.convert(ended.result(), RoundReply | None) if ended.done() else None
        finally:
            del waiting[retry]
            if not waiting:
                del self._rounds.retries[state.key]
                if retry.stopped:
                    cluster.post(worker, "round-cancel", state.key)

    def _take_event(self, key: str, event: str, value: Any) -> None:
        for retry, ended in self._rounds.retries.get(key, {}).items():
            if ended.done() or retry.settled:
                continue
            if event == "end":
                ended.set_result(value)
            elif retry.channel.streams and not retry.channel.congested:
                retry.channel.send(value.encode())

    def _start_again(self, entry: Entry, retry: Call, arguments: Arguments, state: Round) -> None:
        """Run a repeatable call anew, with the answers that it has had so far."""
        if state.key in self._rounds.channels:
            return
        request = msgspec.structs.replace(retry.request, arrived=time.monotonic())
        call, given = Call(self._calls, request, retry.channel), request.params.input_responses or {}
        questions = self._asking.of(call)
        questions.answers.update({key: given[key] for key in state.asked if key in given} | state.answers)
        self._begin(call, entry, arguments)
        call.detach(self._rounds.open_channel(questions, state, is_restart=True))


def _expired(message: str) -> ToolError:
    return ToolError(message, code="CALL_EXPIRED", retryable=True, hint="Call again, without requestState.")
