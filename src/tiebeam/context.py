"""What an author's function sees of its call."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Self, TypeVar, overload

from msgspec import Struct, field
from pydantic_core import to_json

from tiebeam.caller import Caller
from tiebeam.components.registry import Registry
from tiebeam.components.tools import KEY_ARGUMENT
from tiebeam.content import Content, Message
from tiebeam.errors import DefinitionError
from tiebeam.fields import present
from tiebeam.peers.advice import missing_member
from tiebeam.protocol import wire
from tiebeam.protocol.arguments import arguments_for_editing, encode_edited
from tiebeam.protocol.wire import Json, LogLevel, RequestId
from tiebeam.runtime.call import Arguments
from tiebeam.runtime.checkpoints import Checkpoints
from tiebeam.runtime.credentials import Credentials
from tiebeam.runtime.http_request import asgi_scope, http_request
from tiebeam.runtime.invocation import Invocation
from tiebeam.runtime.questions import kinds
from tiebeam.runtime.questions.asking import Questions

if TYPE_CHECKING:
    from starlette.requests import Request

    from tiebeam.runtime.questions.answers import Accepted, NotAccepted, Roots, Sampled

T = TypeVar("T")


class _Pause(Coroutine[Any, Any, None]):
    """Awaiting it lets the loop send what was queued, and deliver a cancel. Not awaiting it is harmless."""

    def __await__(self) -> Generator[None, None, None]:
        yield

    # `create_task` accepts only a coroutine, so these make it act as one that has finished.
    def send(self, value: Any) -> None:
        raise StopIteration

    def throw(self, error: Any, *_: Any) -> None:
        raise error

    def close(self) -> None:
        pass


_PAUSE = _Pause()
_KEEPS_NOTHING = Checkpoints()


class _State(dict[str, Any]):
    """`ctx.state`. It has a type of its own because a call finds its parts by their types."""


class _WithMeta(Struct):
    meta: Json | None = field(default=None, name="_meta")


class Context:
    """Ask for it with a parameter of this type.

    In an `async def`, await its methods. In a plain `def`, call them without `await`.
    """

    def __init__(self, invocation: Invocation, home: Registry | None = None) -> None:
        self._invocation = invocation
        self._call = invocation.call
        self._home = home

    if not TYPE_CHECKING:  # A type checker must still report a member that does not exist.

        def __class_getitem__(cls, _):  # The official SDK's is generic.
            return cls

        def __getattr__(self, name):
            raise missing_member(self, name, is_context=True)

    @property
    def request_context(self) -> Self:
        """Where the official SDK keeps `lifespan_context`, `meta`, `request` and `request_id`."""
        return self

    @property
    def request(self) -> Request | None:
        """Starlette's request, if the call came over HTTP."""
        return http_request(self._call) if asgi_scope(self._call) else None

    @property
    def method(self) -> str:
        return self._call.request.method

    @property
    def name(self) -> str:
        """The name of the tool or prompt, or the URI of the resource, as the client sent it."""
        request = self._call.request
        return (request.method == "resources/read" and request.params.uri) or self._invocation.entry.name

    @property
    def arguments(self) -> Json:
        """A copy of the arguments as JSON values. Middleware may assign new ones."""
        return arguments_for_editing(self._invocation.arguments.json)

    @arguments.setter
    def arguments(self, arguments: Mapping[str, Any]) -> None:
        self._invocation.arguments = Arguments(data := encode_edited(dict(arguments)))
        self._call.note_edited_arguments(data)

    @property
    def state(self) -> dict[str, Any]:
        """A place for middleware to leave things for the function. Each call starts with an empty one."""
        state = self._call.part(_State)
        return self._call.attach(_State, _State()) if state is None else state

    @property
    def request_id(self) -> RequestId:
        return self._call.request.id

    @property
    def meta(self) -> Json:
        """The request's `_meta`."""
        return self._call.request.params_as(_WithMeta).meta or {}

    @property
    def caller(self) -> Caller:
        return self._call.request.caller

    @property
    def headers(self) -> Mapping[str, str]:
        """The headers of the HTTP request, by names in any case. On stdio there are none."""
        return http_request(self._call).headers

    @property
    def client_capabilities(self) -> Json:
        return self._call.request.capabilities

    @property
    def protocol_version(self) -> str:
        return self._call.request.revision.version

    @property
    def idempotency_key(self) -> str | None:
        """The call's key, to pass on to an upstream service."""
        invocation = self._invocation
        if invocation.arguments.key or not invocation.entry.component.options.get("idempotency_key"):
            return invocation.arguments.key
        key = self.arguments.get(KEY_ARGUMENT)  # Middleware comes before validation.
        return key if isinstance(key, str) else None

    @property
    def cancelled(self) -> bool:
        """Whether the client has cancelled or the deadline has passed. Long plain functions should check."""
        return self._call.stopped

    @property
    def repeatable(self) -> bool:
        """Whether running this again does no harm: it is read_only or idempotent, here or by a mount's options."""
        return self._invocation.entry.component.safe

    @property
    def lifespan_context(self) -> Any:
        """What the lifespan of the server that registered this function yielded."""
        return self._invocation.worker.lifespans.get(self._home or self._invocation.entry.homes[-1])

    def report_progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> Awaitable[None]:
        """Tell the client how far the call is. A value that is not above the last one is dropped."""
        if self._call.request.meta.progress_token is not None:
            self._soon(lambda: self._call.progress.report(progress, total, message))
        return _PAUSE

    def log(self, level: LogLevel, data: Any, *, logger: str | None = None) -> Awaitable[None]:
        """Send the client a log message, if it wants this level."""
        call = self._call
        if call.wants_log(level):
            encoded = wire.decode(to_json(data, fallback=str, inf_nan_mode="strings"))
            params = {"data": encoded, **present(level=level, logger=logger)}
            self._soon(lambda: call.notify("notifications/message", params))
        return _PAUSE

    def debug(self, data: Any) -> Awaitable[None]:
        return self.log("debug", data)

    def info(self, data: Any) -> Awaitable[None]:
        return self.log("info", data)

    def warning(self, data: Any) -> Awaitable[None]:
        return self.log("warning", data)

    def error(self, data: Any) -> Awaitable[None]:
        return self.log("error", data)

    @overload
    def elicit(
        self, message: str, response_type: type[T], *, key: str | None = None
    ) -> Accepted[T] | NotAccepted[T]: ...

    @overload
    def elicit(
        self,
        message: str,
        response_type: Any = None,
        *,
        schema: Mapping[str, Any] | None = None,
        url: str | None = None,
        key: str | None = None,
    ) -> Accepted[Any] | NotAccepted[Any]: ...

    def elicit(
        self,
        message: str,
        response_type: Any = None,
        *,
        schema: Mapping[str, Any] | None = None,
        url: str | None = None,
        key: str | None = None,
    ) -> Any:
        """Ask the user.

        Args:
            message: The question.
            response_type: A flat model, a scalar type or a list of choices. With none, it is a yes or no.
            schema: The form as JSON Schema, instead of a type.
            url: A page for the user to visit, for what must not pass through the client.
            key: The question's name on 2026-07-28; its position by default.
        """
        if isinstance(schema, type):  # The official SDK's name for the response's type.
            response_type, schema = schema, None
        return self._ask(kinds.elicit, message, response_type, schema, url, key)

    def sample(
        self,
        messages: Content | Message | Sequence[Content | Message],
        *,
        max_tokens: int,
        system_prompt: str | None = None,
        temperature: float | None = None,
        stop_sequences: Sequence[str] | None = None,
        model_preferences: str | Sequence[str] | Mapping[str, Any] | None = None,
        result_type: type[T] | None = None,
        key: str | None = None,
    ) -> Sampled[T]:
        """Ask the client's model. With `result_type`, the reply is read as JSON of that type."""
        sampled: Sampled[T] = self._ask(
            kinds.sample,
            self._invocation.worker.catalog.registry.sampling_fallback(),
            messages,
            result_type,
            key,
            maxTokens=max_tokens,
            systemPrompt=system_prompt,
            temperature=temperature,
            stopSequences=stop_sequences,
            modelPreferences=kinds.model_preferences(model_preferences),
        )
        return sampled

    def roots(self, *, key: str | None = None) -> Roots:
        """Ask which folders the client has open."""
        roots: Roots = self._ask(kinds.roots, key)
        return roots

    def _ask(
        self, kind: Callable[Concatenate[Questions, ...], Awaitable[Any]], *args: Any, **kwargs: Any
    ) -> Any:
        async def ask() -> Any:
            return await kind(self._invocation.worker.asking.of(self._call), *args, **kwargs)

        return self._bridge(ask())

    def credential(self, account: str, *, rejected: str | None = None) -> Awaitable[str]:
        """The caller's own token for another service, which `accounts` names.

        Args:
            account: The account's name.
            rejected: A token that the service has just refused, to get a fresh one instead.
        """
        for source in list(self._invocation.worker.lifespans.values()):
            if isinstance(source, Credentials):
                return self._bridge(source.token(self._invocation, account, rejected))
        raise DefinitionError(f"There is no account {account!r}. Add it to the server's accounts.")

    @overload
    def step(
        self, name: str, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> Awaitable[T]: ...

    @overload
    def step(self, name: str, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any: ...

    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn`. In a task its result is stored, and a resumed or retried task gets that instead.

        The result must come back from JSON unchanged. Steps that run side by side need names of their own.
        """
        if not isinstance(name, str) or not callable(fn):
            raise DefinitionError('A step takes a name and a function, as in ctx.step("fetch", fetch, url).')
        step = (self._call.part(Checkpoints) or _KEEPS_NOTHING).open(self._call, name, fn)
        if asyncio._get_running_loop():
            return self._bridge(step.run(self._invocation.worker.threads, lambda: fn(*args, **kwargs)))
        if step.is_done:
            return step.load()
        with step.running():  # In the tool's own thread, to which its connections may be bound.
            value = self.wait(fn(*args, **kwargs))
        return self.wait(step.keep(value))

    def wait(self, work: Awaitable[T]) -> T:
        """In a plain `def`, run a coroutine on the server's loop and return its result."""
        if asyncio._get_running_loop():
            raise RuntimeError("ctx.wait is for plain functions. Use await here.")
        return self._bridge(work) if inspect.isawaitable(work) else work  # type: ignore[return-value]

    def _soon(self, action: Callable[[], None]) -> None:
        loop = self._invocation.worker.calls.loop
        if asyncio._get_running_loop() is loop:
            action()
        elif not self._call.settled:
            loop.call_soon_threadsafe(action)

    def _bridge(self, work: Awaitable[T]) -> Awaitable[T]:
        """The awaitable itself on the server's loop; in a plain thread, its result."""
        loop, running = self._invocation.worker.calls.loop, asyncio._get_running_loop()
        if running is loop:
            return work

        async def on_loop() -> Any:
            return await work

        future = asyncio.run_coroutine_threadsafe(on_loop(), loop)
        return asyncio.wrap_future(future) if running else future.result()
