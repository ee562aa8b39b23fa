"""What to use in place of the members that the SDK's and FastMCP's servers and contexts have, and ours lack."""

_NO_SESSION = (
    "Any worker may serve a client's next request, so nothing is kept for a session. Use ctx.state within one "
    "call; between calls, return a handle and take it as an argument."
)
_CONTEXT = {
    ("session_id", "get_state", "set_state", "delete_state"): _NO_SESSION,
    ("session",): "Use ctx.sample, ctx.elicit, ctx.roots, ctx.log or server.notify_resource_updated.",
    ("list_roots",): "Use ctx.roots().",
    ("client_id",): "Use ctx.caller.id.",
    ("elicit_url",): "Use ctx.elicit(message, url=...).",
    ("get_http_request",): "Take a parameter of Starlette's type Request, or read ctx.headers.",
    ("read_resource", "get_prompt"): "Call that function itself: decorators return it unchanged.",
    ("fastmcp", "mcp_server"): "Use the variable that holds your server.",
}
_SERVER = {
    ("add_middleware",): "Use @server.middleware on an async def that takes (ctx, call_next).",
    ("http_app", "streamable_http_app", "sse_app", "session_manager"): "Use server.asgi().",
    ("run_async", "run_stdio_async", "run_http_async", "run_sse_async", "run_streamable_http_async"): (
        "Call server.run() outside any event loop, and move async set-up into lifespan=."
    ),
    ("import_server",): "Use server.mount(other).",
    ("list_tools", "call_tool", "get_tools", "list_prompts", "list_resources"): "Use tiebeam.testing.Client.",
    ("get_context",): "Give the function a parameter of type Context.",
}


def missing_member(owner: object, name: str, *, is_context: bool) -> AttributeError:
    table = _CONTEXT if is_context else _SERVER
    advice = next((f". {text.rstrip('.')}" for names, text in table.items() if name in names), "")
    return AttributeError(
        f"{type(owner).__name__!r} object has no attribute {name!r}{advice}", name=name, obj=owner
    )
