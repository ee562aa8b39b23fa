"""`Server`, on which an author registers tools, resources and prompts."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, Unpack, overload

from tiebeam import settings as _settings
from tiebeam.components.base import Component, Conventions, Kind
from tiebeam.components.catalog import extensions_of
from tiebeam.components.completions import Completer
from tiebeam.components.prompts import Prompt, PromptOptions
from tiebeam.components.registry import Entry, Mount, Registry, Sampler
from tiebeam.components.resources import Resource, ResourceOptions
from tiebeam.components.tools import Tool
from tiebeam.components.uris import spellings
from tiebeam.content import Icon
from tiebeam.dependencies.requests import check_use_of_request
from tiebeam.errors import DefinitionError, ToolError, did_you_mean
from tiebeam.extension import Extension, Route
from tiebeam.extensions import builtin
from tiebeam.extensions.builtin import ToolOptions
from tiebeam.fields import present
from tiebeam.middleware import Middleware, run_middleware
from tiebeam.observe.log import Sink
from tiebeam.peers.advice import missing_member
from tiebeam.peers.options import ServerKeywords, ServerSettings, as_json, as_settings
from tiebeam.runtime.assembly import Runtime
from tiebeam.secrets import mask_secrets
from tiebeam.settings import Settings
from tiebeam.suppliers import default_suppliers

if TYPE_CHECKING:
    from tiebeam.extensions.apps.views import ViewOptions
    from tiebeam.transports.app import App

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=Middleware)
E = TypeVar("E", bound=Extension)

_GUARDING = (
    "token",
    "require",
    "oauth_",
    "entra_",
    "github_",
    "sign_in",
    "auth",
    "roles",
    "accounts",
    "rate_limit",
)
"""Prefixes of the settings that protect a server. A mounted server's are not applied, so `mount` refuses them."""


class Server:
    """An MCP server.

    Args:
        name: What clients call it.
        version: The server's own version.
        instructions: Advice to the model on using its tools.
        lifespan: An async context manager, or async generator, that sets up and cleans up. It may take the
            server, and what it yields becomes `ctx.lifespan_context`.
        camel_case: Publish the names of arguments and prompts in camelCase.
        mask_error_details: False shows the model the text of every exception, which may hold secrets.
        keywords: Any of the settings, such as `timeout=20`.
    """

    def __init__(
        self,
        name: str,
        instructions: str | None = None,
        *,
        version: str | None = "0",
        title: str | None = None,
        description: str | None = None,
        icons: Sequence[Icon] | None = None,
        website_url: str | None = None,
        lifespan: Callable[..., Any] | None = None,
        camel_case: bool = False,
        mask_error_details: bool | None = True,
        **keywords: Unpack[ServerKeywords],
    ) -> None:
        if not isinstance(name, str) or not name:
            raise DefinitionError('A server needs a name, as in Server("orders").')
        checked = _settings.resolve(settings := as_settings(keywords))
        self.name = name
        self.version = str(version or 0)
        self.settings = ServerSettings(settings)
        self._conventions = Conventions(camel_case, default_suppliers())
        self.origin: str = _defining_file()
        """The file that defines it, which tells its default state apart from that of a namesake."""
        info = present(
            name=name, version=self.version, title=title, description=description, icons=as_json(icons),
            websiteUrl=website_url,
        )  # fmt: skip
        timeout = checked.timeout if "timeout" in settings else None
        self._registry = Registry(info, instructions, timeout, self._vet)
        if lifespan:
            manager = (
                contextlib.asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
            )
            arguments = (self,) if inspect.signature(lifespan).parameters else ()
            self._registry.lifespan = lambda: manager(*arguments)
        if mask_error_details is False:
            self.map_error(Exception, "TOOL_ERROR", lambda error: mask_secrets(str(error) or repr(error)))

    if not TYPE_CHECKING:  # A type checker must still report a member that does not exist.

        def __getattr__(self, name):
            raise missing_member(self, name, is_context=False)

    @property
    def instructions(self) -> str | None:
        return self._registry.instructions

    @instructions.setter
    def instructions(self, instructions: str | None) -> None:
        self._registry.instructions = instructions

    @overload
    def tool(self, fn: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, name: str | None = None, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, fn: Any = None, /, **options: Any) -> Any:
        """Offer a function as a tool."""
        return _decorator(self.add_tool, fn, options)

    def add_tool(self, fn: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> None:
        """Offer a function as a tool, as `@server.tool` does."""
        with _blaming("tool", options.get("name") or fn):
            self._registry.add(Tool(fn, options, self._conventions))

    @overload
    def prompt(self, fn: F, /, **options: Unpack[PromptOptions]) -> F: ...
    @overload
    def prompt(self, name: str | None = None, /, **options: Unpack[PromptOptions]) -> Callable[[F], F]: ...
    def prompt(self, fn: Any = None, /, **options: Any) -> Any:
        """Offer a function as a prompt. It returns text, content or a `Message`, or a list of them."""
        return _decorator(self.add_prompt, fn, options)

    def add_prompt(self, fn: Callable[..., Any], /, **options: Unpack[PromptOptions]) -> None:
        with _blaming("prompt", options.get("name") or fn):
            self._registry.add(Prompt(fn, options, self._conventions))

    def resource(self, uri: str, **options: Unpack[ResourceOptions]) -> Callable[[F], F]:
        """Offer a function's result at a URI, or at all that match an RFC 6570 template."""
        if not isinstance(uri, str):
            raise DefinitionError('A resource needs its URI, as in @server.resource("orders://{order_id}").')
        return _decorator(lambda fn: self.add_resource(uri, fn, **options), None, {})  # type: ignore[no-any-return]

    def add_resource(self, uri: str, fn: Callable[..., Any], /, **options: Unpack[ResourceOptions]) -> None:
        with _blaming("resource", uri):
            self._registry.add(Resource(fn, {**options, "uri": uri}, self._conventions))

    def add_files(
        self, path: str | os.PathLike[str], uri: str | None = None, **options: Unpack[ResourceOptions]
    ) -> None:
        """Offer a file, or the files in a folder, as resources, and tell clients when they change."""
        from pathlib import Path

        from tiebeam.extensions.files import Files

        self.use(Files(Path(path), uri, options))

    def add_skills(self, folder: str | os.PathLike[str], *, scopes: Sequence[str] | None = None) -> None:
        """Offer the Agent Skills in a folder, to callers with these scopes, and follow changes to them."""
        from tiebeam.extensions.skills.extension import Skills

        self.use(Skills(folder, scopes))

    def view(self, uri: str, **options: Unpack[ViewOptions]) -> Callable[[F], F]:
        """Offer the HTML that a function returns as a view, for tools to name with `ui=`."""
        if not isinstance(uri, str):
            raise DefinitionError('A view needs its URI, as in @server.view("ui://orders/map").')
        return _decorator(lambda fn: self.add_view(uri, fn, **options), None, {})  # type: ignore[no-any-return]

    def add_view(
        self, uri: str, source: str | os.PathLike[str] | Callable[..., Any], /, **options: Unpack[ViewOptions]
    ) -> None:
        """Offer an HTML file, or what a function returns, as a view."""
        from tiebeam.extensions.apps import extension, views, visibility

        views.add(self, uri, source, options)
        for part in (extension, views, visibility):
            self.use(part.EXTENSION)

    def completion(self, ref: Any = None, argument: str | None = None) -> Any:
        """Suggest values for an argument, of the prompt or template `ref` or else of any.

        The function takes any of `value`, `argument`, `arguments` and `ref`, and returns strings.
        """

        def add(fn: Callable[..., Any]) -> None:
            with _blaming("completion", fn):
                self._registry.completers.append(
                    Completer(fn, None if ref is fn else ref, argument, self._conventions)
                )

        return _decorator(add, ref if callable(ref) else None, {})

    @overload
    def middleware(self, fn: M, /) -> M: ...
    @overload
    def middleware(self, /) -> Callable[[M], M]: ...
    def middleware(self, fn: Any = None, /) -> Any:
        """Run `async def fn(ctx, call_next)` around each tool call, resource read and prompt."""

        def add(fn: Middleware) -> None:
            if not (inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)):
                raise DefinitionError("Middleware must be an async def that takes (ctx, call_next).")
            self._registry.middleware.append(functools.partial(run_middleware, fn, self._registry))
            self._registry.extended()

        return _decorator(add, fn, {})

    def map_error(
        self,
        kind: type[Exception],
        code: str,
        message: str | Callable[[Any], str] | None = None,
        *,
        retryable: bool = False,
        hint: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        """Report an exception type as a `ToolError`. Its own text stays hidden, unless `message=str`."""

        def convert(error: BaseException) -> ToolError:
            text = (
                message(error) if callable(message) else message or code.replace("_", " ").capitalize() + "."
            )
            return ToolError(text, code=code, retryable=retryable, hint=hint, retry_after=retry_after)

        self._registry.error_map[kind] = convert

    @property
    def dependency_overrides(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        """For tests: each dependency that is a key here is replaced by its value, in mounted servers too."""
        return self._registry.overrides

    @dependency_overrides.setter
    def dependency_overrides(self, overrides: dict[Callable[..., Any], Callable[..., Any]]) -> None:
        self._registry.overrides = overrides

    def sampling_fallback(self, fn: Sampler) -> Sampler:
        """Answer `ctx.sample` where the client cannot: an async function from the request's params to a result."""
        self._registry.sampler = fn
        return fn

    def custom_route(
        self, path: str, methods: Sequence[str] = ("GET",), *, public: bool = False
    ) -> Callable[[F], F]:
        """Serve a Starlette endpoint beside /mcp. It needs a token like /mcp does, unless it is `public`."""

        def add(fn: F) -> F:
            self._registry.routes.append(Route(path, fn, methods, public))
            self._registry.extended()
            return fn

        return add

    def health_check(self, fn: F) -> F:
        """Have /readyz call this function, which raises or returns False while the server cannot serve."""
        self._registry.checks.append(fn)
        return fn

    def use(self, extension: E) -> E:
        """Add an extension. Do so before registering what needs its options or its supplied parameters."""
        if not isinstance(extension, Extension):
            raise DefinitionError("use takes an instance of a subclass of Extension, as in use(Audit()).")
        if extension not in self._registry.extensions:
            self._conventions.suppliers.append(extension.supplier)
            extension.setup(self)
            self._registry.use(extension)
        return extension

    def _vet(self, entry: Entry) -> None:
        """Each option beyond the core's needs an extension that knows it. A built-in one is added here."""
        component = entry.component
        tool = component if isinstance(component, Tool) else None
        check_use_of_request(component)
        if tool and tool.returns_files:
            self.use(builtin.for_files())
        for option in component.extra_options:
            extensions = extensions_of(entry.homes) if tool else []
            known = [*(ToolOptions if tool else component.known_options).__annotations__]
            known += [name for extension in extensions for name in extension.tool_options]
            if option not in known:
                raise DefinitionError(f"There is no option {option!r}.{did_you_mean(option, known)}")
            if tool and tool.options[option] not in (None, False):
                own = builtin.for_option(option)
                for extension in [own] if own else extensions:
                    if option in extension.tool_options:
                        extension.check_tool(tool)
                if own:
                    self.use(own)

    def component(self, kind: Kind, name: str) -> Component | None:
        """The tool, prompt or resource that this server offers under a name or URI."""
        entry = self._registry.entries[kind].get(name)
        return entry.component if entry else None

    def mount(
        self,
        other: Server,
        namespace: str | None = None,
        *,
        include: Sequence[str] = ("*",),
        exclude: Sequence[str] = (),
        options: Mapping[str, ToolOptions] | None = None,
    ) -> None:
        """Offer all that another server does, now and later. Its tools and prompts become `namespace_name`.

        Args:
            other: The server to mount.
            namespace: The prefix of its tools and prompts. URIs stay as they are.
            include: Patterns, such as `get_*`, of the tools to offer, by their own names.
            exclude: Patterns of tools to leave out.
            options: For a pattern, options to put on the tools that match; later ones win. Under `*`,
                `scopes` and `timeout` also apply to prompts and resources.
        """
        for name, value in other.settings.items():
            if value and name.startswith(_GUARDING) and value != self.settings.get(name):
                raise DefinitionError(
                    f"{other.name!r} sets {name}, which counts only on the outermost server. Set it there."
                )
        if isinstance(include, str) or isinstance(exclude, str):
            raise DefinitionError("include and exclude are lists of patterns, such as ['get_*'].")
        self._registry.mount(
            other._registry, Mount(self._registry, namespace, include, exclude, options or {})
        )

    def remove_tool(self, name: str) -> None:
        self._remove(name, "tools")

    def remove_prompt(self, name: str) -> None:
        self._remove(name, "prompts")

    def remove_resource(self, uri: str) -> None:
        self._remove(uri, "resources", "resourceTemplates")

    def _remove(self, name: str, *kinds: Kind) -> None:
        if not any(self._registry.remove(kind, name) for kind in kinds):
            raise self._registry.unknown(name, *kinds)

    def enable(self, name: str) -> None:
        """Switch a tool, prompt or resource back on, on every worker."""
        self._registry.switch(name, True)

    def disable(self, name: str) -> None:
        """Hide a tool, prompt or resource and refuse calls to it, on every worker."""
        self._registry.switch(name, False)

    def notify_resource_updated(self, uri: str, *, everywhere: bool = True) -> None:
        """Tell subscribers that a resource has changed, and drop it from the cache.

        Pass `everywhere=False` if each worker notices the change, and so tells only its own clients.
        """
        for spelling in spellings(uri):
            self._registry.emit("updated", spelling, everywhere=everywhere)

    def run(self, transport: str | None = None, **keywords: Unpack[ServerKeywords]) -> NoReturn:
        """Serve stdio, or HTTP with `http=True`, and end the process afterwards.

        `transport` says the same as other libraries do: `stdio`, or any of `http`, `streamable-http` and `sse`.
        """
        from tiebeam.serve.process import serve

        if transport not in (None, "stdio", "http", "streamable-http", "sse"):
            raise DefinitionError(f"There is no transport {transport!r}. Use 'stdio' or 'http'.")
        settings = as_settings(keywords)
        if transport:
            settings["http"] = transport != "stdio"
        serve(self, settings)

    def asgi(self, **keywords: Unpack[ServerKeywords]) -> App:
        """An ASGI app that serves /mcp, to run or to mount in FastAPI or Starlette."""
        from tiebeam.transports.app import App

        return App(
            self, _settings.resolve(self.settings, as_settings(keywords), _settings.from_environment())
        )

    def _registry_for(self, settings: Settings) -> Registry:
        for extension in builtin.for_settings(settings):
            self.use(extension)
        return self._registry


def create_runtime(server: Server, settings: Settings, sink: Sink | None = None) -> Runtime:
    """The server in this process, ready to be started. The log goes to `sink`, or else to stderr."""
    return Runtime(server._registry_for(settings), settings, server.origin, sink)


def _defining_file() -> str:
    """The file whose code makes the server, past any class of ours that derives from it."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tiebeam.compat"):
        frame = frame.f_back
    return str(frame.f_globals.get("__file__", ""))


def _decorator(add: Callable[..., None], first: Any, options: dict[str, Any]) -> Any:
    """Lets a decorator be used bare, or called with a name and options. The function comes back unchanged."""

    def decorate(fn: F) -> F:
        add(fn, **options)
        return fn

    if isinstance(first, str):
        options["name"] = first
    return decorate if first is None or isinstance(first, str) else decorate(first)


@contextlib.contextmanager
def _blaming(noun: str, subject: Any) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        raise DefinitionError(
            f"Cannot add the {noun} {getattr(subject, '__name__', subject)!r}. {error}"
        ) from None
