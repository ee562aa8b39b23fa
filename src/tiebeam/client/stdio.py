"""A server that is a child process."""

import asyncio
import contextlib
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from tiebeam.client.connection import Connection, Transport
from tiebeam.client.errors import MAX_MESSAGE_SIZE, ConnectionFailed, too_large
from tiebeam.errors import quoted

if sys.platform == "win32":
    from tiebeam.client.windows_job import Job

EXIT_WAIT = 2
"""Seconds that a server gets to end by itself, and again after it was told to."""
MAX_STDERR_LINES = 20
_CHUNK = 256 << 10
_MESSAGES_AT_ONCE = 8
"""A batch is written once it has this many messages, so that the server can work while we prepare more."""
_INHERITED = (
    *("HOME", "PATH", "LANG", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR"),
    *("APPDATA", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE"),
)


def basic_environment() -> dict[str, str]:
    """The few variables that a server inherits. The strictest MCP clients pass about the same."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


class Stdio(Transport):
    """With `keeps_stderr`, the end of what the server writes there is kept instead of passed through."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None = None,
        *,
        keeps_stderr: bool = False,
    ) -> None:
        self.stderr: deque[str] = deque(maxlen=MAX_STDERR_LINES)
        self._command, self._env, self._cwd = command, env, cwd
        self._keeps_stderr = keeps_stderr
        self._process: Any = None
        self._reader: Any = None
        self._writer: Any = None
        self._outbox: list[bytes] = []

    async def open(self, connection: Connection) -> None:
        program, *arguments = self._command
        # Windows would not look in `cwd` for a relative path, nor find npx as npx.cmd.
        sought = Path(self._cwd or "", program).absolute() if os.path.dirname(program) else program
        program = shutil.which(str(sought), path=self._env.get("PATH")) or program
        try:
            process: Any = subprocess.Popen(
                [program, *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if self._keeps_stderr else None,
                env=self._env,
                cwd=self._cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            advice = " Give the command as separate words." if " " in program else ""
            raise ConnectionFailed(
                "cannot-start",
                f"Its command cannot be run: {getattr(error, 'strerror', None) or error}.",
                was_sent=False,
                detail=f"See {quoted(str(getattr(error, 'filename', None) or program))}.{advice}",
            ) from None
        self._process = process
        if sys.platform == "win32":
            self._job = Job(process.pid)
        self._loop = loop = asyncio.get_running_loop()
        self._lines = lines = _Lines(connection, lambda: connection.spawn(_report_end(connection, process)))
        self._stderr_reader = _in_thread(self._read_stderr, process.stderr) if self._keeps_stderr else None
        if sys.platform == "win32":  # Not every loop there can watch a pipe.
            self._writer = _ThreadWriter(process.stdin)
            _in_thread(_read_in_thread, process.stdout, loop, lines)
        else:
            self._reader, _ = await loop.connect_read_pipe(lambda: lines, process.stdout)
            self._writer, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)

    def request(self, id: int, method: str, data: bytes, headers: Mapping[str, str] | None) -> None:
        if self._writer.is_closing():
            raise ConnectionFailed("exited", "The server has closed its stdin.", was_sent=False)
        if self._writer.get_write_buffer_size() > MAX_MESSAGE_SIZE:
            raise ConnectionFailed("no-answer", "The server has stopped reading.", was_sent=False)
        self.tell(data)

    def tell(self, data: bytes) -> None:
        # Each write wakes the server, which is costly, so the messages of one turn of the loop share a write.
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(data)
        if len(self._outbox) == _MESSAGES_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        messages, self._outbox = self._outbox, []
        if messages and not self._writer.is_closing():
            self._writer.write(b"\n".join([*messages, b""]))

    async def close(self) -> None:
        """Close stdin before any signal, since the server may have work to save and output to flush."""
        process, self._process = self._process, None
        if process is None:
            return
        try:
            if self._writer:
                self._flush()
                self._writer.close()
            await _until(lambda: process.poll() is not None)
            self._signal(process, is_final=False)
            await _until(lambda: process.poll() is not None and self._has_closed_its_pipes())
        finally:
            self._signal(process, is_final=True)
            if self._reader:
                self._reader.close()
        await _until(lambda: process.poll() is not None)

    def _signal(self, process: subprocess.Popen[bytes], *, is_final: bool) -> None:
        """Signal its children too, since launchers such as npx run the real server as a child."""
        with contextlib.suppress(OSError):
            if sys.platform == "win32":  # There is no gentler way to tell it.
                self._job.end()
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL if is_final else signal.SIGTERM)

    def _has_closed_its_pipes(self) -> bool:
        return self._lines.has_ended and not (self._stderr_reader and self._stderr_reader.is_alive())

    def _read_stderr(self, stderr: IO[bytes]) -> None:
        with stderr, open(stderr.fileno(), "rb", closefd=False) as buffered:
            for line in iter(lambda: buffered.readline(2000), b""):
                self.stderr.append(line.decode(errors="replace").rstrip())


class _Lines(asyncio.Protocol):
    def __init__(self, connection: Connection, on_end: Callable[[], object]) -> None:
        self.has_ended = False
        self._connection = connection
        self._on_end = on_end
        self._parts: list[bytes] = []
        self._size = 0

    def data_received(self, data: bytes) -> None:
        start, receive = 0, self._connection.receive
        while (end := data.find(b"\n", start)) >= 0:  # Several times faster than split on long lines.
            line, start = data[start:end], end + 1
            if self._parts:
                line, self._parts, self._size = b"".join([*self._parts, line]), [], 0
            if line and not line.isspace():
                receive(line)
        if start < len(data):
            self._parts.append(data[start:])
            self._size += len(data) - start
            if self._size > MAX_MESSAGE_SIZE:
                self._parts, self._size = [], 0
                self._connection.end(too_large())

    def connection_lost(self, error: Exception | None) -> None:
        self.data_received(b"\n")
        self.has_ended = True
        if not self._connection.failure:
            self._on_end()


async def _report_end(connection: Connection, process: subprocess.Popen[bytes]) -> None:
    await _until(lambda: process.poll() is not None, seconds=0.5)
    ending = "closed its stdout" if process.returncode is None else f"exited with code {process.returncode}"
    connection.end(ConnectionFailed("exited", f"The server {ending}."))


async def _until(condition: Callable[[], bool], seconds: float = EXIT_WAIT) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.01)


def _in_thread(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _read_in_thread(stdout: IO[bytes], loop: asyncio.AbstractEventLoop, lines: _Lines) -> None:
    with contextlib.suppress(RuntimeError), stdout:  # The loop may have closed.
        with contextlib.suppress(OSError):
            for data in iter(lambda: stdout.read(_CHUNK), b""):
                loop.call_soon_threadsafe(lines.data_received, data)
        loop.call_soon_threadsafe(lines.connection_lost, None)


class _ThreadWriter:
    """As much of asyncio's write transport as `Stdio` uses."""

    def __init__(self, stdin: IO[bytes]) -> None:
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._queued = self._written = 0
        self._thread = _in_thread(self._drain, stdin)

    def _drain(self, stdin: IO[bytes]) -> None:
        with contextlib.suppress(OSError), stdin, open(stdin.fileno(), "wb", closefd=False) as buffered:
            for data in iter(self._outbox.get, None):
                buffered.write(data)
                buffered.flush()
                self._written += len(data)

    def write(self, data: bytes) -> None:
        self._queued += len(data)
        self._outbox.put(data)

    def get_write_buffer_size(self) -> int:
        return self._queued - self._written

    def is_closing(self) -> bool:
        return not self._thread.is_alive()

    def close(self) -> None:
        self._outbox.put(None)
