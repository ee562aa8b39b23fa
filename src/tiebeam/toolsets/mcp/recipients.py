"""Finding the caller that a message is for.

On stdio, a question or log line does not name its request, and it must never reach the wrong caller.
"""

import asyncio
import contextlib
import math
from time import monotonic
from typing import get_args

from tiebeam import ToolError
from tiebeam.client import Listener, ProtocolError
from tiebeam.extension import CHUNK_KEY, Invocation, Json
from tiebeam.toolkit import Secrets, wire

LINGER = 300
"""Seconds for which the other server may still be working on a request that has ended here."""
LOG_LEVELS = get_args(wire.LogLevel)
_HOP_KEYS = {
    "progressToken",
    *(wire.PREFIX + name for name in ("protocolVersion", "clientInfo", "clientCapabilities", "logLevel")),
    *(wire.PREFIX + name for name in ("serverInfo", "subscriptionId", "related-task")),
}


class RelayedRequest(Listener):
    """One request on its way, which passes progress, log messages and questions back to its caller."""

    __slots__ = ("_allowed", "caller", "invocation", "secrets")

    def __init__(self, invocation: Invocation, allowed: frozenset[str], secrets: Secrets) -> None:
        """`allowed` names the kinds of question that the server may ask."""
        self.invocation = invocation
        self.caller = invocation.call.request.caller
        self.secrets = secrets
        self._allowed = allowed

    def notified(self, method: str, params: Json) -> None:
        call, params = self.invocation.call, self._for_the_caller(params)
        if method == "notifications/progress" and call.request.meta.progress_token is not None:
            if CHUNK_KEY in params.get("_meta", ()):
                call.progress.send_chunk(params["_meta"][CHUNK_KEY])
            else:
                call.progress.report(
                    params.get("progress", math.nan), *map(params.get, ("total", "message", "_meta"))
                )
        elif method == "notifications/message":
            if params.get("level") in LOG_LEVELS and call.wants_log(params["level"]):
                call.notify(method, params)
        elif method == "notifications/elicitation/complete" and not call.request.revision.stateless:
            call.notify(method, params)

    async def asked(self, method: str, params: Json) -> Json:
        if wire.CAPABILITY_FOR.get(method) not in self._allowed:
            return await super().asked(method, params)
        worker, params = self.invocation.worker, self._for_the_caller(params)
        params.pop("task", None)
        questions = worker.asking.of(self.invocation.call)
        stand_in = method == "sampling/createMessage" and worker.catalog.registry.sampling_fallback()
        try:
            if stand_in and not questions.can_ask(method):
                return await stand_in(params)
            return await questions.ask(method, params)
        except ToolError as error:
            raise _refusal(error.message, error.to_wire()) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise _refusal("The call has ended.") from None

    def _for_the_caller(self, params: Json) -> Json:
        params = dict(self.secrets.hide_in(params) if self.secrets else params)
        if isinstance(meta := params.pop("_meta", None), dict) and (meta := without_hop_keys(meta)):
            params["_meta"] = meta
        return params


def without_hop_keys(meta: Json) -> Json:
    """`_meta` without the keys that describe one connection, and so must not be relayed."""
    if _HOP_KEYS.issuperset(meta):  # As for most requests.
        return {}
    return {key: value for key, value in meta.items() if key not in _HOP_KEYS}


class Recipients:
    """The requests in flight on one connection, and which callers have used it recently."""

    def __init__(self) -> None:
        self.in_flight: dict[RelayedRequest, None] = {}
        """A set that keeps their order."""
        self.last_used = monotonic()
        self.clear_history()

    def clear_history(self) -> None:
        self._abandoned: dict[str, float] = {}
        """When each caller last gave up on a request."""
        self._last_caller: str | None = None
        self._shared_until = 0.0
        """Until this time, a log line may still be about an earlier caller's request."""

    @property
    def awaits_answer(self) -> bool:
        return bool(self.in_flight or self._lingering())

    def leave(self, relayed: RelayedRequest, *, is_abandoned: bool) -> None:
        del self.in_flight[relayed]
        self.last_used = now = monotonic()
        if relayed.caller.id != self._last_caller:
            self._shared_until = now + LINGER if self._last_caller else 0
            self._last_caller = relayed.caller.id
        if is_abandoned:
            self._abandoned = self._lingering() | {relayed.caller.id: now}

    def _lingering(self) -> dict[str, float]:
        return {caller: when for caller, when in self._abandoned.items() if monotonic() - when < LINGER}

    def for_question(self) -> RelayedRequest:
        callers = {relayed.caller.id: relayed.caller for relayed in self.in_flight}
        known = {id for id, caller in callers.items() if not caller.is_anonymous}
        if not callers:
            raise _refusal("There is no call in progress, so nobody can be asked.")
        if self._lingering().keys() - known:
            raise _refusal("A cancelled call may still be running, so it is unclear whom to ask. Try later.")
        if len(self.in_flight) == 1 or len(callers) == len(known) == 1:
            return next(reversed(self.in_flight))
        raise _refusal(
            "Several calls are in progress, so it is unclear whom to ask. Try again, or set serial."
        )

    def for_log_message(self) -> RelayedRequest | None:
        """A log line may be about a finished call, so it is passed on only if nobody else has called recently."""
        with contextlib.suppress(ProtocolError):
            relayed = self.for_question()
            if self._last_caller in (None, relayed.caller.id) and monotonic() > self._shared_until:
                return relayed
        return None


def _refusal(message: str, data: Json | None = None) -> ProtocolError:
    return ProtocolError(
        {"code": wire.INVALID_REQUEST, "message": message} | ({"data": data} if data else {})
    )
