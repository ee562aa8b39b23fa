"""Accepting connections on Windows, where the event loop's own way has two faults.

It ties the listening socket to one process, so that other workers get no connection. And it closes that socket for
good when a client resets a connection that has yet to be accepted. A selector loop has neither fault, but it watches
512 sockets at most and cannot run a tool's subprocesses.
"""

import asyncio
import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable

from tiebeam.serve.pacing import Pacer


class Acceptor:
    """As much of `asyncio.Server` as uvicorn uses, with a thread that accepts."""

    def __init__(self, listener: socket.socket, make_protocol: Callable[[], asyncio.Protocol]) -> None:
        self._listener = listener
        self._make_protocol = make_protocol
        self._loop = asyncio.get_running_loop()
        self._is_closed = False
        listener.setblocking(False)
        threading.Thread(target=self._accept, name="tiebeam-accept", daemon=True).start()

    def _accept(self) -> None:
        while not self._is_closed:
            try:
                if not select.select([self._listener], [], [], 0.5)[0]:
                    continue
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionError):  # Another worker was first, or the client has gone.
                continue
            except (OSError, ValueError):  # It was closed, or the system is short of sockets.
                time.sleep(0.1)
                continue
            # Waiting here leaves further connections to the other workers while this one's loop is busy.
            asyncio.run_coroutine_threadsafe(self._adopt(connection), self._loop).result()

    async def _adopt(self, connection: socket.socket) -> None:
        if not self._is_closed:
            with contextlib.suppress(OSError):
                await self._loop.connect_accepted_socket(lambda: Pacer(self._make_protocol()), connection)
                return
        connection.close()

    def close(self) -> None:
        self._is_closed = True

    async def wait_closed(self) -> None:
        """Nothing waits for the thread, which ends by itself."""
