"""The methods by which a client subscribes to notifications, and sets its log level."""

import asyncio

from msgspec import to_builtins

from tiebeam.protocol import wire
from tiebeam.protocol.request import checked_uri, required
from tiebeam.protocol.wire import Json
from tiebeam.runtime.call import Arguments, Call
from tiebeam.runtime.extensions import Extensions
from tiebeam.runtime.sessions import Sessions
from tiebeam.runtime.subscriptions import LISTS, MAX_SUBSCRIPTIONS, Listener, Subscriptions
from tiebeam.runtime.worker import Worker


class ListeningMethods:
    def __init__(
        self, worker: Worker, sessions: Sessions, subscriptions: Subscriptions, extensions: Extensions
    ) -> None:
        self._worker = worker
        self._sessions = sessions
        self._subscriptions = subscriptions
        self._extensions = extensions

    # With a handshake, the session remembers it

    def set_level(self, call: Call) -> None:
        self._remember(call, "level", required(call.request.params.level, "level"))

    def subscribe(self, call: Call) -> None:
        uri = checked_uri(call.request.params.uri)
        _check_count(len(call.request.session.subscriptions | {uri}))
        self._remember(call, f"uri:{uri}", uri)

    def unsubscribe(self, call: Call) -> None:
        self._remember(call, f"uri:{checked_uri(call.request.params.uri)}", None)

    def _remember(self, call: Call, name: str, value: str | None) -> None:
        request = call.request
        if not request.session.key:
            raise wire.invalid_request(f"{request.method} needs the Mcp-Session-Id that initialize returned.")

        async def remember(call: Call, _: Arguments) -> Json:
            await self._sessions.change(request.session, name, value)
            self._subscriptions.follow_session(request.session.key)
            return {}

        call.start(remember, Arguments())

    # Without one, a request stays open

    def listen(self, call: Call) -> None:
        request = call.request
        wanted = required(request.params.notifications, "notifications")
        _check_count(len(wanted.resource_subscriptions or ()))
        uris = {checked_uri(uri) for uri in wanted.resource_subscriptions or ()}
        if not call.channel.streams:
            raise wire.invalid_request("subscriptions/listen needs Accept: text/event-stream.", status=406)
        lists = {name for name in LISTS if getattr(wanted, f"{name}_list_changed")}
        tag = {"_meta": {wire.PREFIX + "subscriptionId": request.id}}

        async def hold_open(call: Call, _: Arguments) -> Json:
            asked = [await extension.listen(self._worker, call) for extension in self._extensions.running()]
            parts, acknowledged = [part for part in asked if part], to_builtins(wanted)
            for part in parts:
                acknowledged |= part.acknowledged
            ended = asyncio.Event()
            listener = Listener(call.channel, request.caller, lists, uris, ended.set, tag)
            # Nothing is awaited between these two, since no notice may come before the acknowledgement.
            self._subscriptions.add(listener)
            try:
                call.notify(
                    "notifications/subscriptions/acknowledged", {**tag, "notifications": acknowledged}
                )
                async with asyncio.TaskGroup() as group:
                    reports = [group.create_task(part.report(tag)) for part in parts]
                    await ended.wait()
                    for report in reports:
                        report.cancel()
            finally:
                self._subscriptions.remove(listener)
            return dict(tag)

        call.start(hold_open, Arguments())


def _check_count(count: int) -> None:
    if count > MAX_SUBSCRIPTIONS:
        raise wire.invalid_params(f"A client may subscribe to at most {MAX_SUBSCRIPTIONS} resources.")
