"""What the stand-ins for both libraries share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from tiebeam.compat.adapter import Adapter, ToolAdapter
from tiebeam.server import Server

if TYPE_CHECKING:
    from starlette.applications import Starlette

F = TypeVar("F", bound=Callable[..., Any])


class MovedServer(Server):
    masks_errors: ClassVar[bool]
    tool_adapter: ClassVar[type[ToolAdapter]]
    uses_threads: ClassVar[bool]
    """False runs plain functions on the event loop, and so one at a time."""

    def __init__(
        self,
        name: str | None = None,
        instructions: str | None = None,
        *,
        tools: Sequence[Callable[..., Any]] | None = None,
        mask_error_details: bool | None = None,
        **keywords: Any,
    ) -> None:
        masks = self.masks_errors if mask_error_details is None else mask_error_details
        super().__init__(name or type(self).__name__, instructions, mask_error_details=masks, **keywords)
        for fn in tools or ():
            self.add_tool(fn)

    def add_tool(self, fn: Callable[..., Any], name: str | None = None, **options: Any) -> None:
        uses_threads = options.pop("run_in_thread", self.uses_threads)
        adapter = self.tool_adapter(fn, options.pop("exclude_args", None) or (), options)
        super().add_tool(adapter.function(uses_threads), name=name, **adapter.options)

    def add_prompt(self, fn: Callable[..., Any], /, **options: Any) -> None:
        super().add_prompt(Adapter(fn).function(self.uses_threads), **options)

    def add_resource(self, uri: str, fn: Callable[..., Any], /, **options: Any) -> None:
        adapter = Adapter(fn)
        if not options.get("mime_type") and adapter.returns is not bytes:
            options["mime_type"] = "text/plain"
        super().add_resource(uri, adapter.function(self.uses_threads), **options)

    def custom_route(
        self,
        path: str,
        methods: Sequence[str] = ("GET",),
        name: str | None = None,
        include_in_schema: bool = True,
        *,
        public: bool = False,
    ) -> Callable[[F], F]:
        return super().custom_route(path, methods, public=public)

    def http_app(
        self, path: str | None = None, middleware: Any = None, transport: str = "", **keywords: Any
    ) -> Starlette:
        """A Starlette app around `asgi()`, with MCP at `path`."""
        from starlette.applications import Starlette
        from starlette.routing import Mount, Route

        path = keywords.pop("streamable_http_path", path)
        inner = self.asgi(**keywords)
        moved = [Route(path, _AtMcp(inner))] if path and transport != "sse" else []
        app = Starlette(routes=[*moved, Mount("", inner)], middleware=middleware, lifespan=inner.lifespan)
        app.lifespan = inner.lifespan  # type: ignore[attr-defined]
        return app

    streamable_http_app = sse_app = http_app


class _AtMcp:
    """Rewrites a request's path to /mcp. A class, because Starlette would not treat a function as an ASGI app."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app({**scope, "path": scope.get("root_path", "") + "/mcp"}, receive, send)
