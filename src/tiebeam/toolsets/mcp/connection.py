"""Staying connected to another server, through the official client."""

import asyncio
import contextlib
import contextvars
import logging
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from time import monotonic
from typing import Any, Self

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from tiebeam import __version__
from tiebeam.toolsets.declaring import brief, lost

CONNECT_TIMEOUT = 120
"""Seconds to start and list. A first `npx` or `uvx` has to download the server."""
WAIT_FOR_RESTART = 10
RELISTEN_AFTER = 2
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30
_ADVICE = {
    401: " It needs a valid token, in a header such as 'Authorization: Bearer ...'.",
    404: " Check the URL's path, which is usually /mcp.",
}
Transport = Callable[[], AbstractAsyncContextManager[Any]]
_statuses = contextvars.ContextVar[deque[int]]("statuses")
_LIST_CHANGES = (
    types.ToolListChangedNotification
    | types.PromptListChangedNotification
    | types.ResourceListChangedNotification
)


def by_command(command: list[str], env: Mapping[str, str], folder: Path) -> Transport:
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=dict(env), cwd=folder)
    return lambda: stdio_client(parameters, sys.__stderr__ or sys.stderr)


def note_statuses() -> deque[int]:
    """The last two HTTP statuses of what this task sends from now on, which the client's errors leave out."""
    _statuses.set(noted := deque[int](maxlen=2))
    return noted


async def _on_response(response: httpx2.Response) -> None:
    _statuses.get(deque()).append(response.status_code)
    # Many servers refuse a session that they have lost with 400, where the specification says 404.
    is_suspect = response.status_code == 400 and "mcp-session-id" in response.request.headers
    if is_suspect and b"session" in (await response.aread()).lower():
        response.status_code = 404


def by_url(url: str, headers: Mapping[str, str]) -> Transport:
    @contextlib.asynccontextmanager
    async def connect() -> AsyncIterator[Any]:
        timeout = httpx2.Timeout(None, connect=10)  # The call's deadline bounds the rest.
        async with (
            httpx2.AsyncClient(
                headers=dict(headers),
                timeout=timeout,
                trust_env=False,
                event_hooks={"response": [_on_response]},
                limits=httpx2.Limits(max_connections=None),
            ) as http,
            streamable_http_client(
                url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=64 << 20
            ) as streams,
        ):
            yield streams

    return connect


class _Watched:
    """A stream of messages that reports its end, which the client itself does not."""

    def __init__(self, stream: Any, on_end: Callable[[], object]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        await self._stream.aclose()

    def __aiter__(self) -> Any:
        return self._stream.__aiter__()


class Connection:
    """One task owns the client: it connects, lists, waits for changes, and starts over when the link ends."""

    def __init__(
        self,
        name: str,
        transport: Transport,
        refresh: Callable[[Client], Awaitable[None]],
        on_updated: Callable[[str], object],
        callbacks: Mapping[str, Any],
    ) -> None:
        self._name = name
        self._transport = transport
        self._refresh = refresh
        self._on_updated = on_updated
        self._callbacks = callbacks
        self._client: Client | None = None
        self._news = asyncio.Event()
        self._hurry = asyncio.Event()
        self.attempted = asyncio.Event()
        self.problem = "It is still starting."

    @property
    def is_up(self) -> bool:
        return self._client is not None

    async def client(self) -> Client:
        """A call that finds the server down makes it start at once, and waits a little."""
        if self._client is None:
            self.attempted.clear()
            self._hurry.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.attempted.wait(), WAIT_FOR_RESTART)
        if self._client is None:
            raise lost(
                f"The server behind {self._name} is not available. {self.problem}",
                harmless=True,
                retry_after=5,
            )
        return self._client

    def drop(self, client: Client | None) -> None:
        if client is self._client:
            self._client = None
            self._news.set()

    async def keep(self, *, quiet: bool) -> None:
        """With `quiet`, a failure of the first attempt is for the caller to report."""
        pause = FIRST_PAUSE
        while True:
            began, was_connected, statuses = monotonic(), False, note_statuses()
            try:
                await self._serve()
                self.problem, was_connected = "Its connection ended.", True
            except Exception as error:
                self.problem = self._explain(error, statuses[-1] if statuses else 0)
            self._client = None
            if was_connected or not quiet:
                logging.getLogger("tiebeam").warning("%s is not available. %s", self._name, self.problem)
            quiet = False
            if not was_connected:
                self._hurry.clear()
                self.attempted.set()
            pause = (
                FIRST_PAUSE
                if monotonic() - began > LONGEST_PAUSE and was_connected
                else min(pause * 2, LONGEST_PAUSE)
            )
            await asyncio.sleep(FIRST_PAUSE)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), pause - FIRST_PAUSE)

    def _explain(self, error: BaseException, status: int) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, OSError) and error.strerror:
            return f"Its command cannot be run: {error.strerror}."
        if isinstance(error, TimeoutError):
            return f"It did not answer within {CONNECT_TIMEOUT} s."
        if status >= 300:
            return f"It answered with HTTP status {status}.{_ADVICE.get(status, '')}"
        # Other errors may quote the URL.
        return (
            f"{brief(error.message, 300).rstrip('.')}."
            if isinstance(error, MCPError)
            else f"{type(error).__name__}."
        )

    async def _serve(self) -> None:
        ended = False

        def on_end() -> None:
            nonlocal ended
            ended = True
            self.drop(client)

        @contextlib.asynccontextmanager
        async def watched() -> AsyncIterator[Any]:
            async with self._transport() as (incoming, outgoing):
                yield _Watched(incoming, on_end), outgoing

        client = Client(
            watched(),
            client_info=types.Implementation(name="tiebeam", version=__version__),
            message_handler=self._on_message,
            validate_tool_results=False,
            cache=None,
            **self._callbacks,
        )
        async with asyncio.timeout(CONNECT_TIMEOUT) as starting, client, asyncio.TaskGroup() as group:
            listening = asyncio.Event()
            listener = group.create_task(self._listen(client, listening))
            await listening.wait()
            self._news.clear()
            await self._refresh(client)
            starting.reschedule(None)
            self._client = None if ended else client
            self._hurry.clear()
            self.attempted.set()
            while self._client is client:
                await self._news.wait()
                self._news.clear()
                if self._client is client:
                    # A list that fails once must not end the calls in flight.
                    with contextlib.suppress(MCPError, TimeoutError):
                        await asyncio.wait_for(self._refresh(client), CONNECT_TIMEOUT)
            listener.cancel()

    async def _listen(self, client: Client, listening: asyncio.Event) -> None:
        """From 2026-07-28 on, changes come only on a stream that the client asks for."""
        wanted = dict.fromkeys(("tools_list_changed", "prompts_list_changed", "resources_list_changed"), True)
        has_listened = False
        while has_listened or not listening.is_set():  # Unless the first attempt is refused.
            with contextlib.suppress(MCPError, RuntimeError):
                async with client.listen(**wanted) as changes:  # type: ignore[arg-type]
                    if has_listened:
                        self._news.set()  # Anything may have changed during the gap.
                    has_listened = True
                    listening.set()
                    async for _ in changes:
                        self._news.set()
            listening.set()
            await asyncio.sleep(RELISTEN_AFTER)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, _LIST_CHANGES):
            self._news.set()
        elif isinstance(message, types.ResourceUpdatedNotification):
            self._on_updated(message.params.uri)
