"""Files and folders as resources. Nothing outside the root, and nothing hidden, is ever read."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tiebeam.extension import (
    Context,
    DefinitionError,
    EmbeddedResource,
    Extension,
    Host,
    ToolError,
    Worker,
    guess_type,
    quoted,
)

MAX_FILES = 10_000
MAX_FILE_SIZE = 32 * 1024 * 1024
POLL_INTERVAL = 1.0


class Files(Extension):
    """Each worker looks for changes itself, and tells its own clients."""

    def __init__(self, path: Path, uri: str | None, options: Mapping[str, Any]) -> None:
        if not path.exists():
            raise DefinitionError(f"{path} does not exist.")
        self._options = options
        self._path = path.resolve()
        self._is_folder = path.is_dir()
        self._uri = uri or f"files://{quote(self._path.name)}"
        if self._is_folder and not self._uri.endswith("/"):
            self._uri += "/"
        self._seen: dict[str, tuple[int, int]] = {}
        self._is_overfull = False

    def setup(self, server: Host) -> None:
        self._server = server
        found = self._scan()
        if len(found) > MAX_FILES:
            raise DefinitionError(f"{self._path} holds more than {MAX_FILES} files. Serve a smaller folder.")
        if self._is_folder:
            server.add_resource(
                self._uri + "{+path}", self._read, **{"name": self._path.name, **self._options}
            )
        self._apply(found)

    @contextlib.asynccontextmanager
    async def lifespan(self, worker: Worker) -> AsyncIterator[None]:
        async def poll() -> None:
            while True:
                await asyncio.sleep(POLL_INTERVAL)
                self._apply(await asyncio.to_thread(self._scan))

        polling = asyncio.create_task(poll())
        try:
            yield
        finally:
            polling.cancel()

    def _read(self, path: str, ctx: Context) -> EmbeddedResource:
        file = self._locate(path)
        try:
            # The real name counts too, since Windows and macOS open a file under several spellings.
            if file is None or any(map(self._is_switched_off, (Path(path), file.relative_to(self._path)))):
                raise FileNotFoundError
            with file.open("rb") as stream:
                data = stream.read(MAX_FILE_SIZE + 1)
        except OSError:
            raise ToolError(
                f"No readable file is at {quoted(ctx.name)}.", code="RESOURCE_NOT_FOUND"
            ) from None
        if len(data) > MAX_FILE_SIZE:
            raise ToolError(f"The file is over {MAX_FILE_SIZE} bytes.", code="RESULT_TOO_LARGE")
        content: str | bytes = data
        if b"\0" not in data:
            with contextlib.suppress(UnicodeDecodeError):
                content = data.decode("utf-8-sig")
        return EmbeddedResource(ctx.name, content, self._mime_type(path))

    def _is_switched_off(self, name: Path) -> bool:
        listed = self._server.component("resources", self._uri + quote(name.as_posix()))
        return listed is not None and not listed.enabled

    def _locate(self, name: str) -> Path | None:
        """The real, regular file behind a name, links followed."""
        try:
            if not self._is_folder:
                return self._path if self._path.is_file() and not self._path.is_symlink() else None
            if Path(name).anchor:  # On Windows, merely resolving a network path signs in to its host.
                return None
            file = (self._path / name).resolve()
            parts = (*Path(name).parts, *file.relative_to(self._path).parts)
            return file if file.is_file() and not any(part.startswith(".") for part in parts) else None
        except (OSError, ValueError, RuntimeError):
            return None

    def _names(self) -> Iterator[str]:
        if not self._is_folder:
            yield self._path.name
        for folder, folders, files in os.walk(self._path):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            prefix = (
                "" if folder == str(self._path) else Path(folder).relative_to(self._path).as_posix() + "/"
            )
            for name in sorted(files):
                is_link = os.path.islink(os.path.join(folder, name))
                if (
                    not name.startswith(".")
                    and name.isprintable()
                    and (not is_link or self._locate(prefix + name))
                ):
                    yield prefix + name

    def _scan(self) -> dict[str, tuple[int, int]]:
        found = {}
        for name in self._names():
            with contextlib.suppress(OSError):
                status = os.stat(os.path.join(self._path, name) if self._is_folder else self._path)
                found[name] = (status.st_mtime_ns, status.st_size)
            if len(found) > MAX_FILES:
                break
        return found

    def _apply(self, found: dict[str, tuple[int, int]]) -> None:
        if len(found) > MAX_FILES and not self._is_overfull:
            import logging

            logging.getLogger("tiebeam").warning(
                "%s has grown past %d files; later ones are not listed.", self._path, MAX_FILES
            )
        self._is_overfull = len(found) > MAX_FILES
        before, self._seen = self._seen, found
        for name in [name for name in before | found if before.get(name) != found.get(name)]:
            uri = self._uri + quote(name) if self._is_folder else self._uri
            is_listed = self._server.component("resources", uri) is not None
            if name not in found and is_listed:
                self._server.remove_resource(uri)
            elif name in found and name not in before and not is_listed:
                shared = ("scopes", "timeout", "annotations") if self._is_folder else self._options
                options = {key: value for key, value in self._options.items() if key in shared}
                options = {"name": name, "mime_type": self._mime_type(name), **options}
                self._server.add_resource(uri, self._reader(name), **options)
            self._server.notify_resource_updated(uri, everywhere=False)

    def _reader(self, name: str) -> Any:
        def read(ctx: Context) -> EmbeddedResource:
            return self._read(name, ctx)

        return read

    def _mime_type(self, name: str) -> str | None:
        return self._options.get("mime_type") or guess_type(name)
