"""Database servers for tests that run under Wine. They are Linux's, and this module, run on Linux, starts them.

A server lives as long as the connection that asked for it.
"""

import contextlib
import functools
import importlib
import os
import re
import secrets
import sys
import threading
from multiprocessing.connection import Client, Listener
from types import SimpleNamespace

LAUNCHER = os.environ.get("TEST_LINUX_LAUNCHER")
"""Its port and key."""


def on_linux(start):
    """For a context manager that yields a plain value, or a server with a `port` and a `url`."""
    if not LAUNCHER:
        return start

    @contextlib.contextmanager
    def ask(*arguments):
        port, key = LAUNCHER.split()
        with Client(("127.0.0.1", int(port)), authkey=key.encode()) as connection:
            answer = _exchange(connection, start.__module__, start.__name__, arguments)
            yield _Server(connection, *answer) if isinstance(answer, tuple) else answer

    return ask


def _exchange(connection, *request):
    connection.send(request)
    return connection.recv()


class _Server:
    def __init__(self, connection, port, url):
        self._connection, self.port, self.url = connection, port, url

    def __getattr__(self, method):
        return lambda *arguments, **options: _exchange(self._connection, method, arguments, options)

    def __reduce__(self):
        return functools.partial(SimpleNamespace, port=self.port), ()


def _with_linux_path(argument):
    def translate(path):
        return f"{os.environ['WINEPREFIX']}/dosdevices/{path[1].lower()}{path[2]}".replace("\\", "/")

    return re.sub(r"([A-Z]:)(\\.*)", translate, argument) if isinstance(argument, str) else argument


def _keep_server(connection):
    with connection, contextlib.suppress(EOFError, ConnectionError):
        module, name, arguments = connection.recv()
        with getattr(importlib.import_module(module), name)(*map(_with_linux_path, arguments)) as server:
            connection.send((server.port, server.url) if hasattr(server, "url") else server)
            while True:
                method, arguments, options = connection.recv()
                connection.send(getattr(server, method)(*arguments, **options))


def _accept(listener):
    while True:
        threading.Thread(target=_keep_server, args=(listener.accept(),), daemon=False).start()


if __name__ == "__main__":
    key = secrets.token_hex()
    listener = Listener(("127.0.0.1", 0), authkey=key.encode())
    threading.Thread(target=_accept, args=(listener,), daemon=True).start()
    print(listener.address[1], key, flush=True)
    sys.stdin.read()
