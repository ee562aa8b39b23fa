"""A call's questions to its client. Asking suspends the call where it stands, in both eras."""

from __future__ import annotations

import abc
import asyncio
import math
from time import monotonic

from tiebeam.errors import MissingCapability, overloaded
from tiebeam.protocol.wire import CAPABILITY_FOR, Json
from tiebeam.runtime.call import Call
from tiebeam.runtime.calls import Calls
from tiebeam.runtime.shares import Shares
from tiebeam.runtime.threads import Threads
from tiebeam.settings import Settings

CONFIRMATION = "tiebeam-confirmation"
"""The key of a confirmation. A client cannot answer this one in advance."""


class Delivery(abc.ABC):
    """A way for questions to reach the client. Answers come back through `Questions.accept`, or `answered`."""

    @abc.abstractmethod
    def deliver(self, questions: Questions, question: Json, answered: asyncio.Future[Json]) -> None:
        """Send a question, which has a `method` and `params`. `answered` is cancelled if it is withdrawn."""

    def key_for(self, question: Json, key: str | None) -> str | None:
        """The key to ask it under, given the author's."""
        return key

    def read(self, answer: Json) -> Json:
        """The answer as the author gets it."""
        return answer


class WaitingRoom:
    """The calls that wait for an answer. Their deadlines are paused, and they hold no slot and no thread."""

    def __init__(self, settings: Settings, calls: Calls, threads: Threads) -> None:
        self._settings = settings
        self._calls = calls
        self._threads = threads
        self._places = Shares(settings.max_suspended)
        self._waiting: dict[Call, tuple[float, bool]] = {}
        """For each, the time that it has left, and whether it had a thread."""
        calls.on_drain(self._abandon_all)

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def patience(self) -> float:
        return self._settings.question_timeout

    def enter(self, call: Call) -> None:
        self._places.size = self._settings.max_suspended  # A reload may change it.
        if not self._places.take(call, call.request.caller.id):
            refusal = overloaded("Too many calls are waiting for an answer.")
            refusal.retryable = call.is_repeatable
            raise refusal
        time_left = call.deadline - monotonic()
        self._calls.slots.release(call)
        self._waiting[call] = (time_left, self._threads.release(call))
        call.postpone(math.inf, self.patience + time_left)

    def leave(self, call: Call) -> None:
        time_left, had_thread = self._waiting.pop(call)
        self._places.release(call)
        if call.work:
            self._calls.slots.take(call, call.request.caller.id, call.entry, force=True)
            if had_thread:
                self._threads.take_back(call)
        call.postpone(monotonic() + time_left, 0 if call.settled else time_left)

    def _abandon_all(self) -> None:
        for call in list(self._waiting):
            call.abandon("CALL_EXPIRED", "The server is shutting down.")


class Questions:
    """The questions of one call."""

    def __init__(self, call: Call, delivery: Delivery, room: WaitingRoom) -> None:
        self.call = call
        self.answers: dict[str, Json] = {}
        self._delivery = delivery
        self._room = room
        self._uses: dict[str, int] = {}
        self._open: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        call.on_settle(self.withdraw_all)

    def can_ask(self, method: str, mode: str | None = None) -> bool:
        request = self.call.request
        is_reachable = request.revision.stateless or self.call.channel.streams
        return is_reachable and request.revision.can_ask(request.capabilities, CAPABILITY_FOR[method], mode)

    async def ask(self, method: str, params: Json, key: str | None = None) -> Json:
        """Put a question in wire form, and return the answer in wire form."""
        question = {"method": method, "params": params}
        key = self._unique(self._delivery.key_for(question, key))
        if key in self.answers:
            return self._delivery.read(self.answers[key])
        if self.call.settled or self.call.stopped:
            raise asyncio.CancelledError
        if not self.can_ask(method, mode := params.get("mode")):
            feature = CAPABILITY_FOR[method]
            message = f"The client does not support {f'{mode} {feature}' if mode else feature}."
            raise MissingCapability(message, {feature: {mode: {}} if mode else {}})
        self.call.request.revision.check_question(params)
        return self._delivery.read(await self._wait_for_answer(key, question))

    async def _wait_for_answer(self, key: str, question: Json) -> Json:
        loop, patience = asyncio.get_running_loop(), self._room.patience
        if not self._open:
            self._room.enter(self.call)
        answered: asyncio.Future[Json] = loop.create_future()
        self._open[key] = (question, answered)
        expiry = loop.call_later(
            patience, self.call.abandon, "CALL_EXPIRED", f"No answer came in {patience:g} s."
        )
        try:
            self._delivery.deliver(self, question, answered)
            return await answered
        finally:
            expiry.cancel()
            answered.cancel()
            del self._open[key]
            if not self._open:
                self._room.leave(self.call)

    def unanswered(self) -> Json:
        return {key: question for key, (question, answered) in self._open.items() if not answered.done()}

    def accept(self, answers: dict[str, Json]) -> None:
        """Take answers by key, also to questions that have yet to be asked."""
        for key, answer in answers.items():
            if key in self._open and not self._open[key][1].done():
                self._open[key][1].set_result(answer)
            elif key == CONFIRMATION:
                continue
            self.answers.setdefault(key, answer)

    def withdraw_all(self) -> None:
        for _, answered in self._open.values():
            answered.cancel()

    def _unique(self, key: str | None) -> str:
        """A key that is asked again, as in a loop, is a new question."""
        key = key or f"question-{sum(self._uses.values()) + 1}"
        uses = self._uses[key] = self._uses.get(key, 0) + 1
        return key if uses == 1 else f"{key}#{uses}"


class Asking:
    """Gives each call its `Questions`, with the delivery that suits it."""

    def __init__(self, room: WaitingRoom, handshake: Delivery, rounds: Delivery) -> None:
        self._room = room
        self._handshake = handshake
        self._rounds = rounds

    def of(self, call: Call) -> Questions:
        if questions := call.part(Questions):
            return questions
        request = call.request
        if not request.revision.stateless:
            return self.deliver_by(call, self._handshake)
        questions = self.deliver_by(call, self._rounds)
        # Work that an ended call left running must not get the request's answers a second time.
        if request.params.input_responses and (call.work or not call.settled):
            questions.accept(request.params.input_responses)
        return questions

    def deliver_by(self, call: Call, delivery: Delivery) -> Questions:
        """From now on, the call's questions go this way."""
        return call.attach(Questions, Questions(call, delivery, self._room))
