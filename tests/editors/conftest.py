import http.server
import os
import subprocess
import sys
import threading

import pytest

from tests.support.processes import TIEBEAM


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A throwaway home, so that no test reads or writes a real client's config."""
    for name in list(os.environ):
        if name.startswith(("XDG_", "VSCODE_", "CODEX_", "GEMINI_", "CLAUDE_")) or name.endswith("APPDATA"):
            monkeypatch.delenv(name)
    folder = tmp_path / "home"
    folder.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    if sys.platform == "win32":  # There, platformdirs asks the system for the profile.
        monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(folder / "AppData" / "Local"))
    return folder


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    folder = tmp_path / "my shöp"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def tiebeam(workspace):
    """Run the command in the workspace, and return all that it printed."""

    def run(*words, code=0):
        command = [*TIEBEAM, *map(str, words)]
        done = subprocess.run(command, input="", capture_output=True, text=True, timeout=100)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def website(cleanup):
    """Answers each path with a status, headers and a body, and keeps the headers that it got."""

    def start(pages):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                seen.append(dict(self.headers))
                status, headers, body = pages[self.path]
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST

        seen, server = [], cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever).start()
        cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}", seen

    return start
