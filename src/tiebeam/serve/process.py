"""Running a server as the whole process."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tiebeam import settings as _settings
from tiebeam import sources
from tiebeam.collector import reuse_large_blocks
from tiebeam.errors import DefinitionError
from tiebeam.runtime.assembly import Runtime
from tiebeam.serve import targets
from tiebeam.server import Server, create_runtime
from tiebeam.settings import Settings
from tiebeam.transports import stdio
from tiebeam.transports.exiting import GRACE, exit_at

if TYPE_CHECKING:
    import socket

_commands: dict[str | None, Mapping[str, Any]] = {}
"""The flags of `tiebeam serve`, while it loads its target."""


def serve_target(target: str | None, flags: Mapping[str, Any]) -> NoReturn:
    """What `tiebeam serve` does."""
    if not _settings.resolve(_settings.from_environment(), flags).http:
        # Before the author's module can print. If the target turns out to want HTTP, nothing is lost.
        stdio.claim_streams()
    _commands[target] = flags
    server = targets.load(target)
    _commands.clear()
    _serve(server, _resolve(flags, server), target, flags)


def _resolve(flags: Mapping[str, Any], server: Server) -> Settings:
    return _settings.resolve(server.settings, _settings.from_environment(), flags)


def serve(server: Server, keywords: Mapping[str, Any]) -> NoReturn:
    """What `server.run()` does."""
    flags = _commands.pop(sources.loading[-1], None) if sources.loading else {}
    settings = _settings.resolve(server.settings, keywords, _settings.from_environment(), flags or {})
    if sources.loading and (flags is None or settings.reload or settings.workers > 1):
        raise DefinitionError(
            f'{sources.loading[-1]} calls run() as it is loaded. Put that under if __name__ == "__main__":'
        )
    main = sys.modules["__main__"]
    name = next((name for name, value in vars(main).items() if value is server), None)
    if settings.reload:
        raise DefinitionError("reload needs the command line: tiebeam serve FILE --reload.")
    if name is None and settings.workers > 1:
        raise DefinitionError(
            "Each worker must find the server. Make it a global of the script, or use tiebeam serve."
        )
    _serve(server, settings, f"__main__:{name}", {})


def _serve(server: Server, settings: Settings, target: str | None, flags: Mapping[str, Any]) -> NoReturn:
    if not settings.http:
        if settings.workers > 1:
            raise DefinitionError("workers applies to HTTP only. Add --http.")
        stdio.claim_streams()
        _run(_serve_stdio(server, settings, target, flags))
        sys.exit(0)

    from tiebeam.serve import http_server
    from tiebeam.transports.app import App

    App(server, settings)  # Refuse unsafe settings before the port opens.
    listener = http_server.listen(settings)
    if settings.workers > 1:
        from tiebeam.serve.supervisor import supervise

        sys.exit(supervise(settings, listener, partial(_serve_http, listener, settings, target, flags, None)))
    _serve_http(listener, settings, target, flags, server)
    sys.exit(0)


async def _serve_stdio(
    server: Server, settings: Settings, target: str | None, flags: Mapping[str, Any]
) -> None:
    await stdio.serve(create_runtime(server, settings), lambda runtime: _on_start(runtime, target, flags))


def _serve_http(
    listener: socket.socket,
    settings: Settings,
    target: str | None,
    flags: Mapping[str, Any],
    server: Server | None,
    on_serving: Callable[[], object] = lambda: None,
) -> None:
    from tiebeam.observe.outlet import unblock_printing
    from tiebeam.serve import http_server
    from tiebeam.transports.app import App

    def on_start(runtime: Runtime) -> None:
        host, port = listener.getsockname()[:2]
        runtime.log.event(
            "info", "Listening.", url=f"http://{f'[{host}]' if ':' in host else host}:{port}/mcp"
        )
        _on_start(runtime, target, flags)
        on_serving()

    unblock_printing()
    _run(http_server.serve(App(server or targets.load(target), settings), settings, listener, on_start))
    exit_at(time.monotonic() + GRACE)


def _on_start(runtime: Runtime, target: str | None, flags: Mapping[str, Any]) -> None:
    reuse_large_blocks()
    if runtime.settings.reload:
        from tiebeam.serve.reloading import Reloader

        runtime.background.spawn(Reloader(runtime, target, lambda server: _resolve(flags, server)).watch())
        return
    gc.freeze()  # What start-up built lives on, so the collector need not walk it again.


def _run(main: Coroutine[Any, Any, None]) -> None:
    """Unlike `asyncio.run`, this neither waits for stuck work at the end nor dies with a tool's own task."""
    if sys.platform == "win32":
        loop = asyncio.new_event_loop()
        with contextlib.suppress(ValueError):  # Only the main thread has signals.
            # A signal's byte only wakes this loop. If its socket is busy with another, that one does so too.
            signal.set_wakeup_fd(signal.set_wakeup_fd(-1), warn_on_full_buffer=False)
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(main)
    while not task.done():
        try:
            loop.run_until_complete(task)
        except (SystemExit, KeyboardInterrupt):
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                raise  # Serving has not begun, so this is no tool's doing.
    task.result()
