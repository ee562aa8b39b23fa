"""From the bytes of a message to the method that handles it."""

from time import monotonic

from msgspec import UNSET

from tiebeam.caller import Caller
from tiebeam.observe.log import Log
from tiebeam.protocol import revisions, wire
from tiebeam.protocol.headers import Headers
from tiebeam.protocol.request import Request
from tiebeam.protocol.session import Session
from tiebeam.protocol.wire import Channel, Incoming, Params, RequestId, RequestMeta, RpcError, Unreadable
from tiebeam.runtime.batches import MAX_BATCH, Batch, batch_items
from tiebeam.runtime.call import Call
from tiebeam.runtime.calls import Calls
from tiebeam.runtime.cancels import Cancels
from tiebeam.runtime.methods import Methods, not_available
from tiebeam.runtime.questions.handshake import HandshakeDelivery
from tiebeam.runtime.weights import SMALL
from tiebeam.settings import Settings

_NO_PARAMS = Params()
_NO_META = RequestMeta()


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        log: Log,
        calls: Calls,
        methods: Methods,
        cancels: Cancels,
        handshake_questions: HandshakeDelivery,
    ) -> None:
        self._settings = settings
        self._log = log
        self._calls = calls
        self._methods = methods
        self._cancels = cancels
        self._handshake_questions = handshake_questions

    def parse(self, data: bytes, caller_id: str) -> Incoming | Unreadable:
        if len(data) > SMALL:
            try:
                self._calls.memory.check_message(caller_id, data)
            except RpcError as refusal:
                return Unreadable(refusal.with_traceback(None), wire.leading_id(data))
        return wire.parse(data)

    def receive(
        self,
        data: bytes,
        session: Session,
        caller: Caller,
        channel: Channel,
        headers: Headers | None = None,
        message: Incoming | Unreadable | None = None,
    ) -> Call | None:
        """Handle one message, parsed or not. `channel.finish` is called exactly once, now or later."""
        if message is None:
            message = self.parse(data, caller.id)
        if isinstance(message, Unreadable):
            return self._receive_unreadable(data, session, caller, channel, headers, message)

        id, method, log, carrier = message.id, message.method, self._log, channel
        if log.wire:
            channel = log.wire.receive(data, message, session, caller, channel, headers)
        if method is None or id is UNSET or id is None:
            self._receive_other(message, session, channel)
            return None

        params = message.params or _NO_PARAMS
        meta, revision = params.meta or _NO_META, session.revision
        # A client with a session may repeat its version in `_meta`. Any other version there means no session.
        if (meta.version is not None or method == "server/discover") and meta.version != revision.version:
            revision = revisions.LATEST
        request = Request(data, id, method, params, meta, session, caller, headers, revision, monotonic())
        call = Call(self._calls, request, channel)
        if log.spans:
            with log.spans.begin(request):
                self._serve(call, carrier)
        else:
            self._serve(call, carrier)
        return call

    def _serve(self, call: Call, carrier: Channel) -> None:
        request, methods = call.request, self._methods
        try:
            if request.revision.stateless:
                request.check_stateless()
                serve = methods.stateless.get(request.method)
            elif request.method == "initialize" and isinstance(carrier, Batch):
                raise not_available(request)
            else:
                serve = methods.with_handshake.get(request.method)
            if (result := (serve or methods.serve_other)(call)) is not None:
                call.reply(result)
        except Exception as error:
            call.fail(error)

    def refuse(
        self, session: Session, channel: Channel, error: RpcError, id: RequestId | None = None
    ) -> None:
        """Answer what never became a request."""
        self._log.event("warning", "Refused a message.", outcome=error.code)
        channel.finish(session.revision.error_reply(id, error), error.status)

    def _receive_unreadable(
        self,
        data: bytes,
        session: Session,
        caller: Caller,
        channel: Channel,
        headers: Headers | None,
        unreadable: Unreadable,
    ) -> Call | None:
        """It may still be a batch, or an extension's request, whose params have another shape."""
        foreign = wire.parse_foreign(data) if unreadable.error.number == wire.INVALID_PARAMS else None
        if foreign and not self._methods.is_core(foreign.method or ""):
            return self.receive(data, session, caller, channel, headers, foreign)
        may_be_batch = session.revision.batches and unreadable.error.code != "MESSAGE_TOO_LARGE"
        if may_be_batch and not isinstance(channel, Batch) and (items := batch_items(data)):
            if len(items) <= MAX_BATCH:
                batch = Batch(channel, len(items), self._settings.max_result_size)
                for item in items:
                    self.receive(bytes(item), session, caller, batch, headers)
                return None
            unreadable.error = wire.invalid_request(f"A batch may hold at most {MAX_BATCH} messages.")
        if self._log.wire:
            channel = self._log.wire.receive(data, None, session, caller, channel, headers)
        if unreadable.wants_reply:
            self.refuse(session, channel, unreadable.error, unreadable.id)
        else:
            channel.finish(None, 400)
        return None

    def _receive_other(self, message: Incoming, session: Session, channel: Channel) -> None:
        """An answer to a question, or a notification."""
        handover = None
        if message.method is None and (message.result is not None or message.error is not None):
            if isinstance(message.id, str):
                handover = self._handshake_questions.answer(session, message.id, message.result)
        elif message.method is None or message.id is None:
            error = wire.invalid_request("A request needs a method, and a string or integer id.")
            self.refuse(session, channel, error, None if message.id is UNSET else message.id)
            return
        elif message.method == "notifications/cancelled" and message.params:
            handover = self._cancels.cancel(session, message.params.request_id)
        if handover is None:
            channel.finish(None, 202)
            return

        def acknowledge(_: object) -> None:
            if failure := handover.result():
                self.refuse(session, channel, wire.unavailable(failure))
            else:
                channel.finish(None, 202)

        # A client never repeats what got 202, so the message is stored first, in case this worker dies.
        handover.add_done_callback(acknowledge)
