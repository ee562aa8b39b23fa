"""Serving a target anew whenever a file that it was made from changes."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from tiebeam import sources
from tiebeam.errors import DefinitionError
from tiebeam.serve import targets

if TYPE_CHECKING:
    from tiebeam.runtime.assembly import Runtime
    from tiebeam.server import Server
    from tiebeam.settings import Settings

INTERVAL = 0.15
LIVE_SETTINGS = frozenset({
    "timeout", "question_timeout", "ignore_arguments", "rate_limit", "idempotency_lifetime",
    "trust_client_approval", "page_size", "list_cache_for", "max_result_size", "max_streams", "max_suspended",
    "auth",
})  # fmt: skip
"""The settings that each call reads afresh. A change to any other needs a restart."""
Stamps = dict[str, tuple[int, int, int] | None]


class Reloader:
    def __init__(self, runtime: Runtime, target: str | None, resolve: Callable[[Server], Settings]) -> None:
        self._runtime = runtime
        self._target = target
        self._resolve = resolve
        self._modules_seen = 0
        self._stamps: Stamps = {}
        self._failed_files: set[str] = set()
        """The files of a failed import. They must be watched although sys.modules lacks them."""
        self._discover()

    async def watch(self) -> None:
        last = None
        while not self._runtime.calls.draining:
            self._discover()
            now = _stamps(self._stamps)
            if now != self._stamps and now == last:  # An editor has finished writing.
                self._stamps = now
                await self._reload()
            last = now
            await asyncio.sleep(INTERVAL)

    def _discover(self) -> None:
        """Tools may import more modules at any time."""
        if self._modules_seen != len(sys.modules):
            self._modules_seen = len(sys.modules)
            found = sources.files | self._failed_files | {*filter(None, _own_modules().values())}
            self._stamps |= _stamps(found - self._stamps.keys())

    async def _reload(self) -> None:
        log, old = self._runtime.log, {name: sys.modules.pop(name) for name in _own_modules()}
        for path in self._stamps:
            # Bytecode counts as fresh if the source has the same size and was saved in the same second.
            if path.endswith(".py"):
                with contextlib.suppress(OSError):
                    os.remove(importlib.util.cache_from_source(path))
        importlib.invalidate_caches()
        self._stamps = {path: stamp for path, stamp in self._stamps.items() if path not in sources.folders}
        self._failed_files = set()
        try:
            # On the loop's thread, as at start-up: what a module opens may be bound to its thread.
            await self._replace(targets.load(self._target))
        except (Exception, SystemExit) as error:
            self._failed_files = _involved(error) | {*filter(None, _own_modules().values())}
            for name in _own_modules():
                del sys.modules[name]
            sys.modules.update(old)
            problem = str(error) if isinstance(error, DefinitionError) else traceback.format_exc()
            log.event("error", "Could not reload, so the old version is still served.", problem=problem)
        else:
            log.event("info", "Reloaded.")
        self._modules_seen = 0
        self._discover()

    async def _replace(self, server: Server) -> None:
        runtime, settings = self._runtime, self._resolve(server)
        if server._registry is runtime.catalog.registry:
            raise DefinitionError(
                "The server is defined outside the target's folder, so it cannot be reloaded."
            )
        if (settings.auth is None) != (runtime.settings.auth is None):
            raise DefinitionError("Restart the server to add or remove auth.")
        changed = {
            name
            for name in settings.__struct_fields__
            if getattr(settings, name) != getattr(runtime.settings, name)
        }
        if fixed := changed - LIVE_SETTINGS:
            # Taking the rest alone could serve new tools without the auth that came with them.
            raise DefinitionError(f"Restart the server to change {', '.join(sorted(fixed))}.")
        started = runtime.loop.create_future()

        async def replace() -> None:
            try:
                await runtime.replace(server._registry_for(settings), settings)
            except Exception as error:
                if runtime.catalog.registry is server._registry:
                    raise
                started.set_exception(error)

        # The old server's calls may take long to finish, and the next change need not wait for them.
        runtime.background.spawn(replace())
        while runtime.catalog.registry is not server._registry:
            await asyncio.wait([started], timeout=0.005)
            if started.done():
                started.result()


def _stamps(paths: Iterable[str]) -> Stamps:
    def stamp(path: str) -> tuple[int, int, int] | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino

    return {path: stamp(path) for path in paths}


def _is_own(path: str) -> bool:
    """Whether it is in a target's folder, and no part of an environment or of Tiebeam that lies there too."""
    foreign = (os.path.dirname(sources.__file__), os.path.dirname(os.__file__))
    return path in sources.files or (
        not path.startswith(tuple(folder + os.sep for folder in foreign))
        and any(
            path.startswith(folder + os.sep) and "-packages" + os.sep not in path.removeprefix(folder)
            for folder in sources.folders
        )
    )


def _own_modules() -> dict[str, str | None]:
    """Their files, by name. A namespace package has none, but holds on to its modules."""
    found: dict[str, str | None] = {}
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        file = attributes.get("__file__")
        if name in ("__main__", "__mp_main__") or attributes.get("__spec__") is None:
            continue
        if file and file.endswith(".py") and _is_own(file):
            found[name] = file
        elif not file and any(map(_is_own, attributes["__spec__"].submodule_search_locations or ())):
            found[name] = None
    return found


def _involved(error: BaseException) -> set[str]:
    paths = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
    if isinstance(error, SyntaxError) and error.filename:
        paths.add(error.filename)
    # A folder changes when the missing module is created in it.
    return {*filter(_is_own, paths), *(sources.folders if isinstance(error, ImportError) else ())}
