"""Serving HTTP in one worker, on a socket that others may share."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from tiebeam.collector import search_seldom
from tiebeam.errors import DefinitionError
from tiebeam.state.deployment import launch
from tiebeam.transports.signals import STOP_SIGNALS

if TYPE_CHECKING:
    from tiebeam.settings import Settings
    from tiebeam.transports.app import App

_BACKLOG = 4096
_SWITCH_INTERVAL = 0.0003
"""Seconds. While a thread computes, the loop waits this long for the GIL several times in each call."""


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        # create_server adds the address to the system's words. os.strerror knows none of Windows' socket errors.
        cause = str(error.strerror or error).partition(" (while attempting")[0].rstrip(".")
        raise DefinitionError(
            f"Cannot listen on {settings.host}:{settings.port}: {cause}. Try another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform != "win32":
        import resource

        # Each open stream is a descriptor, and the usual soft limit is far below max_streams.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = max(soft, _descriptors_needed(settings))
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    return listener


def _descriptors_needed(settings: Settings) -> int:
    return 2 * settings.max_streams + settings.max_calls


def _grow_descriptor_table(listener: socket.socket, size: int) -> None:
    """Once a process has threads, Linux stops it for some 15 ms each time that the table doubles."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            os.close(fcntl.fcntl(listener, fcntl.F_DUPFD_CLOEXEC, min(size, os.sysconf("SC_OPEN_MAX") - 1)))


async def serve(
    app: App, settings: Settings, listener: socket.socket, on_start: Callable[[Any], object]
) -> None:
    import uvicorn

    from tiebeam.transports.connection import Connection

    class Quiet(uvicorn.Server):
        @contextlib.contextmanager
        def capture_signals(self) -> Iterator[None]:
            # uvicorn's own would raise the signal again afterwards, and a clean drain should exit with 0.
            yield

        if sys.platform == "win32":

            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                from tiebeam.serve.accepting import Acceptor

                await super().startup([])
                make = partial(make_connection, config=config, server_state=self.server_state, app_state={})
                acceptor: Any = Acceptor(listener, make)
                self.servers.append(acceptor)

    make_connection = partial(Connection, app)
    config = uvicorn.Config(
        app.serve_http,
        interface="asgi3",
        http=make_connection,  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=settings.idle_timeout,  # type: ignore[arg-type]
        timeout_graceful_shutdown=int(settings.drain_timeout) + 2,
    )
    server, launch.address = Quiet(config), str(listener.getsockname()[:2])
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            signal.signal(number, server.handle_exit)
    _grow_descriptor_table(listener, _descriptors_needed(settings))
    async with app.lifespan():
        on_start(app.runtime)
        sys.setswitchinterval(_SWITCH_INTERVAL)
        collecting = asyncio.create_task(search_seldom(server.server_state.connections))
        await server.serve([listener])
        collecting.cancel()
        if app.runtime and server.force_exit:
            await app.runtime.calls.finish(0)
