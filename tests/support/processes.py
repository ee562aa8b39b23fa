"""Real servers, over real pipes and sockets."""

import contextlib
import ctypes
import itertools
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
import pytest

ROOT = Path(__file__).parents[2]
SERVERS = ROOT / "tests" / "servers"
NODE_BIN = ROOT / "tests" / "node" / "node_modules" / ".bin"
TIEBEAM = [sys.executable, "-m", "tiebeam"]
MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
CAN_ASK = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
SLOWNESS = 4 if sys.platform == "win32" else 1
"""Processes start slowly on Windows, and more so under Wine."""
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
"""On Windows, `os.kill` ends a process at once whatever the signal."""


def require(program):
    """The path of a program. Without it a test is skipped, except in CI, where it fails."""
    found = shutil.which(program, path=os.pathsep.join([str(NODE_BIN), os.environ["PATH"], "/usr/sbin"]))
    if not found:
        pytest.skip(f"{program} is not installed")
    return found


def node_environment():
    """With the Node.js that tests/node pins first on the path."""
    return {**os.environ, "PATH": os.pathsep.join([str(NODE_BIN), os.environ["PATH"]])}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(check, seconds=20):
    """The first truthy value of `check`."""
    deadline = time.monotonic() + seconds * SLOWNESS
    while not (value := check()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return value


class Process(subprocess.Popen):
    """Windows has no SIGTERM. There, `terminate` presses Ctrl+C for this process alone."""

    if sys.platform == "win32":

        def terminate(self):
            # This is how a console delivers the key. `send_signal` would reach every process of the console.
            handler, kernel = ctypes.WinDLL("kernelbase").CtrlRoutine, ctypes.WinDLL("kernel32")
            if self.poll() is None:
                process, key = ctypes.c_void_p(self._handle), signal.CTRL_C_EVENT
                kernel.CloseHandle(kernel.CreateRemoteThread(process, None, None, handler, key, 0, None))


def is_running(pid):
    if sys.platform == "win32":
        import win32process

        return int(pid) in win32process.EnumProcesses()
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return status.strip()[:1] not in (b"", b"Z")


def freeze(pid):
    """Stop all its threads, until `thaw`."""
    _call_on_process("NtSuspendProcess", pid) if sys.platform == "win32" else os.kill(pid, signal.SIGSTOP)


def thaw(pid):
    _call_on_process("NtResumeProcess", pid) if sys.platform == "win32" else os.kill(pid, signal.SIGCONT)


def _call_on_process(function, pid):
    import win32api
    import win32con

    process = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, pid)
    assert getattr(ctypes.WinDLL("ntdll"), function)(ctypes.c_void_p(int(process))) == 0


def resident_mib(pid, *, peak=False):
    if sys.platform == "win32":
        import win32api
        import win32con
        import win32process

        process = win32api.OpenProcess(win32con.PROCESS_QUERY_INFORMATION, False, pid)
        return (
            win32process.GetProcessMemoryInfo(process)["PeakWorkingSetSize" if peak else "WorkingSetSize"]
            / 2**20
        )
    if peak:
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def message(method, params=None, *, id=1, era=HANDSHAKE, capabilities=CAN_ASK):
    params = dict(params or {})
    if era == MODERN:
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": capabilities,
            **params.get("_meta", {}),
        }
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def hello(version=HANDSHAKE, capabilities=CAN_ASK):
    return {
        "protocolVersion": version,
        "capabilities": capabilities,
        "clientInfo": {"name": "t", "version": "1"},
    }


def error_of(reply):
    """The JSON object in a tool's error result."""
    assert reply["result"]["isError"] is True
    assert "structuredContent" not in reply["result"]
    return json.loads(reply["result"]["content"][0]["text"])


def value_of(reply):
    return reply["result"]["structuredContent"]["result"]


class StdioServer:
    def __init__(self, command, log, *, env=None, reads=True):
        self.log = log
        with open(log, "wb") if log else contextlib.nullcontext(subprocess.PIPE) as stderr:
            self.process = Process(
                [str(word) for word in command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, **(env or {})},
            )
        self._lines = queue.Queue()
        self._ids = itertools.count(1000)
        if reads:
            self.start_reading()

    def start_reading(self):
        def read():
            for line in self.process.stdout:
                self._lines.put(line)
            self._lines.put(None)

        threading.Thread(target=read, daemon=True).start()

    def send(self, data):
        self.process.stdin.write(data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        """The next message, or None at the end. A line that is not one fails the test."""
        line = self._lines.get(timeout=30 * SLOWNESS)
        return line and json.loads(line.decode("utf-8"))

    def request(self, method, params=None, **options):
        self.send(message(method, params, id=(id := next(self._ids)), **options))
        reply = self.receive()
        assert reply.get("id") == id, reply
        return reply

    def call(self, name, /, **arguments):
        return self.request("tools/call", {"name": name, "arguments": arguments})

    def finish(self):
        """Close its input, and return all that it still wrote."""
        self.process.stdin.close()
        rest = list(iter(self.receive, None))
        assert self.process.wait(10) == 0
        return rest

    def close(self):
        self.process.kill()
        self.process.wait()


class HttpServer:
    def __init__(self, target, *flags, log, env=None, port=0):
        self.log = log
        command = [*TIEBEAM, "serve", *([target] if target else []), "--http", "--port", port, *flags]
        with open(log, "wb") as stderr:
            self.process = Process(list(map(str, command)), stderr=stderr, env={**os.environ, **(env or {})})
        workers = int(flags[flags.index("--workers") + 1]) if "--workers" in flags else 1

        def urls():
            assert self.process.poll() is None, log.read_text()
            found = [line["url"] for line in self.lines() if "url" in line]
            return len(found) >= workers and found

        try:
            self.url = eventually(urls, 60)[0]
        except BaseException:
            self.process.kill()
            raise
        self.base = self.url.removesuffix("/mcp")
        self.port = int(self.base.rpartition(":")[2])

    def lines(self):
        whole = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole if line.startswith("{")]

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(10 * SLOWNESS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def events(response):
    """The messages of a response, whether it is JSON or a stream."""
    if response.headers.get("content-type") == "application/json":
        yield json.loads(response.read())
        return
    for line in response.iter_lines():
        if line.startswith("data:"):
            yield json.loads(line.removeprefix("data:"))


class HttpClient:
    """A bare client of either era. `url=` sends one request to another worker."""

    def __init__(self, url, era, *, capabilities=CAN_ASK, headers=None):
        self.url, self.era, self.capabilities = url, era, capabilities
        headers = {"accept": "application/json, text/event-stream", **(headers or {})}
        self.http = httpx2.Client(headers=headers, timeout=30, trust_env=False, verify=False)
        self._ids = itertools.count(1)
        if era != MODERN:
            response = self.http.post(url, json=message("initialize", hello(era, capabilities)))
            self.http.headers["mcp-session-id"] = response.headers["mcp-session-id"]

    def stream(self, method, params=None, *, url=None, id=None, headers=None):
        body = message(method, params, id=id or next(self._ids), era=self.era, capabilities=self.capabilities)
        mirrored = {"mcp-protocol-version": MODERN, "mcp-method": method}
        if name := next(filter(None, map(body["params"].get, ("name", "uri", "taskId"))), None):
            mirrored["mcp-name"] = name
        headers = {**(mirrored if self.era == MODERN else {}), **(headers or {})}
        return self.http.stream("POST", url or self.url, json=body, headers=headers)

    def request(self, method, params=None, **options):
        with self.stream(method, params, **options) as response:
            return list(events(response))[-1]

    def call(self, name, /, *, url=None, **arguments):
        return self.request("tools/call", {"name": name, "arguments": arguments}, url=url)

    def post(self, url=None, **fields):
        """A notification or an answer."""
        return self.http.post(url or self.url, json={"jsonrpc": "2.0", **fields})


@contextlib.contextmanager
def nginx(folder, http_block):
    """A real nginx with this inside `http {}`. PORT in it becomes the port that is yielded."""
    port, program = free_port(), require("nginx")
    paths = "".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = folder / "nginx.conf"
    config.write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; error_log {folder}/nginx.log; events {{}}"
        f"http {{ access_log off; {paths} {http_block.replace('PORT', str(port))} }}"
    )
    process = subprocess.Popen([program, "-c", config, "-e", folder / "nginx.log"])
    try:
        eventually(lambda: (folder / "nginx.pid").exists() or process.poll())
        assert process.poll() is None, (folder / "nginx.log").read_text()
        yield port
    finally:
        process.terminate()
        process.wait()
