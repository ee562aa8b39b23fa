"""Real database servers on loopback, each in a folder of its own."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.processes import eventually, free_port, freeze, require, thaw
from tests.support.wine import on_linux


def _program(name):
    installed = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"))  # Debian keeps it off the path.
    return installed[-1] if installed else require(name)


def _is_ready(port):
    ready = [_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "postgres"]
    return subprocess.run(ready).returncode == 0


@on_linux
@contextlib.contextmanager
def _exit_code(program, *arguments):
    yield subprocess.run([require(program), *arguments]).returncode


def run_tool(program, *arguments):
    """One of PostgreSQL's own, on the system where its server runs."""
    with _exit_code(program, *map(str, arguments)) as code:
        assert code == 0


class Postgres:
    """`url` is its superuser's. It can be stopped and started again on the same port."""

    def __init__(self, folder):
        initdb = _program("initdb")
        self._folder, self.port = folder, free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._as_user = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            self._as_user["user"] = "nobody"
        command = [initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._as_user)

    def start(self):
        command = [_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_user)
        eventually(lambda: _is_ready(self.port), 60)

    def add_file(self, name, data):
        """In its data folder, and for its eyes only."""
        path = Path(self._folder, "data", name)
        path.write_bytes(data)
        path.chmod(0o600)
        shutil.chown(path, path.parent.owner())

    def freeze_backend(self, pid):
        freeze(pid)

    def thaw_backend(self, pid):
        thaw(pid)

    def stop(self, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait(30)


@on_linux
@contextlib.contextmanager
def pgbouncer(server, users, pool_size=2):
    """A pooler in transaction mode before `server`. Yields its port."""
    with tempfile.TemporaryDirectory() as folder:
        port, as_user = free_port(), {"user": "nobody"} if os.geteuid() == 0 else {}
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text("".join(f'"{user}" ""\n' for user in users))
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        )
        process = subprocess.Popen([require("pgbouncer"), "-q", "ini"], cwd=folder, **as_user)
        try:
            eventually(lambda: _is_ready(port), 60)
            yield port
        finally:
            process.kill()
            process.wait(30)


@on_linux
@contextlib.contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
