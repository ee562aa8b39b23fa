"""The client that the command line and tests use: it returns decoded results."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import msgspec
from msgspec import Struct

from tiebeam.client import tools
from tiebeam.client.connection import Listener, Transport, decoded
from tiebeam.client.errors import ProtocolError, malformed
from tiebeam.client.session import LOG_LEVEL, RequestOptions, Session, checked_revision
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

Handler = Callable[[Json], Any]
_NOTES = {"_replay", "_http", "_more"}
"""Members that a Tiebeam server may add beside `result` in structured content."""


class CallResult(Struct, rename="camel"):
    content: list[Json] = []
    structured_content: Any = None
    is_error: bool = False
    meta: Json = msgspec.field(default_factory=dict, name="_meta")

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def data(self) -> Any:
        """The structured content, out of its `result` wrapper."""
        value = self.structured_content
        return value["result"] if isinstance(value, dict) and value.keys() - _NOTES == {"result"} else value

    @property
    def error(self) -> Json:
        """The error's `code`, `message` and other fields; empty if the call succeeded."""
        if not self.is_error:
            return {}
        plain = {"code": "TOOL_ERROR", "message": self.text, "retryable": False}
        try:
            error = wire.decode(self.text, type=Json)
        except ValueError:
            return plain
        return error if "message" in error else plain | error


class Client:
    """Use it as `async with Client(transport) as client`.

    Args:
        transport: The way to the server.
        protocol_version: The revision to speak. By default, the latest that the server knows.
        elicit: Answers a question's params with an ElicitResult, such as `{"action": "accept", "content": {}}`.
        sample: Answers a sampling request's params with the reply's text, or a CreateMessageResult.
        roots: The URIs of the client's roots.
        capabilities: More capabilities to declare.
        log_level: The lowest level of log messages to ask for.
        on_notification: Takes each notification's method and params.
    """

    session: Session

    def __init__(
        self,
        transport: Transport,
        *,
        protocol_version: str | None = None,
        elicit: Handler | None = None,
        sample: Handler | None = None,
        roots: Sequence[str] | None = None,
        capabilities: Mapping[str, Any] | None = None,
        log_level: str | None = None,
        on_notification: Callable[[str, Json], object] | None = None,
    ) -> None:
        self._transport = transport
        self._version = protocol_version and checked_revision(protocol_version).version
        self._handlers = present(**{"elicitation/create": elicit, "sampling/createMessage": sample})
        self._handlers["roots/list"] = lambda _: {"roots": [{"uri": uri} for uri in roots or ()]}
        self._capabilities = present(
            elicitation=elicit and {"form": {}, "url": {}},
            sampling=sample and {},
            roots=None if roots is None else {},
        ) | dict(capabilities or {})
        self._log_level = log_level
        self._on_notification = on_notification
        self._meta: Json = {}

    async def __aenter__(self) -> Self:
        self.session = Session(self._transport, self._listener(None), self._capabilities)
        try:
            await self.session.open(self._version)
            self._transport.listen()
            if self._log_level and self.session.revision.stateless:
                self._meta = {LOG_LEVEL: self._log_level}
            elif self._log_level:
                await self.request("logging/setLevel", {"level": self._log_level})
        except BaseException:
            await self.session.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    @property
    def introduction(self) -> Json:
        """The result of initialize or server/discover."""
        return self.session.introduction

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, on_progress: Handler | None = None
    ) -> CallResult:
        """Call a tool, answering its questions and waiting for its task. Cancelling this cancels either."""
        result = await tools.call_tool(
            self.session, name, _as_json(arguments or {}), self._options(on_progress)
        )
        try:
            return msgspec.convert(present(**decoded(result)), CallResult)
        except msgspec.ValidationError as error:
            raise malformed(str(error)) from None

    async def read_resource(self, uri: str) -> Json:
        return await self.request("resources/read", {"uri": uri})

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> Json:
        return await self.request("prompts/get", {"name": name, "arguments": arguments})

    async def list_tools(self) -> list[Json]:
        return await self._list("tools")

    async def list_prompts(self) -> list[Json]:
        return await self._list("prompts")

    async def list_resources(self) -> list[Json]:
        return await self._list("resources")

    async def list_resource_templates(self) -> list[Json]:
        return await self._list("resourceTemplates")

    async def _list(self, kind: str) -> list[Json]:
        if kind != "tools" and not self.session.declares_list(kind):
            return []
        try:
            return [entry for entry in await self.session.list_entries(kind) if isinstance(entry, dict)]
        except ProtocolError as error:
            if error.code != wire.METHOD_NOT_FOUND:
                raise
            return []

    async def request(
        self, method: str, params: Mapping[str, Any] | None = None, *, on_progress: Handler | None = None
    ) -> Json:
        """Any request. On 2026-07-28 it answers each round of questions and sends the request again."""
        return decoded(await self.session.request(method, *self._parts(params, on_progress)))

    async def request_once(
        self, method: str, params: Mapping[str, Any] | None = None, *, on_progress: Handler | None = None
    ) -> Json:
        """One request and its result, even if that is `input_required`."""
        return decoded(await self.session.request_once(method, *self._parts(params, on_progress)))

    def _parts(
        self, params: Mapping[str, Any] | None, on_progress: Handler | None
    ) -> tuple[Json, RequestOptions]:
        given = present(**(params or {}))
        if "arguments" in given:
            given["arguments"] = _as_json(given["arguments"])
        return given, self._options(on_progress, given.pop("_meta", None))

    def _options(self, on_progress: Handler | None, meta: Json | None = None) -> RequestOptions:
        return RequestOptions(self._listener(on_progress), self._meta | (meta or {}), bool(on_progress))

    def _listener(self, on_progress: Handler | None) -> Listener:
        return _Handlers(self._handlers, on_progress, self._on_notification)


def _as_json(arguments: Any) -> msgspec.Raw:
    """Arguments may hold models, dates and the like."""
    from pydantic_core import to_json

    return arguments if isinstance(arguments, msgspec.Raw) else msgspec.Raw(to_json(arguments))


class _Handlers(Listener):
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        on_progress: Handler | None,
        on_notification: Callable[[str, Json], object] | None,
    ) -> None:
        self._handlers = handlers
        self._on_progress = on_progress
        self._on_notification = on_notification

    def notified(self, method: str, params: Json) -> None:
        if self._on_notification:
            self._on_notification(method, params)
        if self._on_progress and method == "notifications/progress":
            self._on_progress(params)

    async def asked(self, method: str, params: Json) -> Json:
        if method not in self._handlers:
            return await super().asked(method, params)
        answer = self._handlers[method](params)
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, str):
            return {"role": "assistant", "model": "test", "content": {"type": "text", "text": answer}}
        return answer  # type: ignore[no-any-return]
