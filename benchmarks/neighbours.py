"""A polite caller beside a greedy one, which does its worst with each bounded thing in turn. Linux only.

It exits with 1 if the polite caller loses over 0.1% of its calls, its p99 passes 5x its quiet one, or the
server's peak resident memory and its sockets' queues pass 512 MiB. Run it with the Python that has Tiebeam
and its tasks extra.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from contenders import LOAD_CORE, SERVER_CORE, pin
from http_client import HOST, free_port
from usage import queued_bytes, status

CAP_MIB, KEPT, SLOWDOWN, RATE = 512, 0.999, 5, 200
POOL = 32
"""Connections that the polite caller keeps open. It opens more if it must."""
LARGE = 15_000_000
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {
        "elicitation": {},
        "extensions": {"io.modelcontextprotocol/tasks": {}},
    },
}


def post(who: str, method: str, params: dict) -> bytes:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": META}})
    accept = "text/event-stream" if method == "subscriptions/listen" else "application/json"
    return (
        f"POST /mcp HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {who}\r\nAccept: {accept}\r\n"
        f"Content-Type: application/json\r\nMCP-Protocol-Version: 2026-07-28\r\nMcp-Method: {method}\r\n"
        f"Mcp-Name: {params.get('name', '')}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def call(name: str, **arguments) -> Callable[[str], bytes]:
    return lambda who: post(who, "tools/call", {"name": name, "arguments": arguments})


def keyed(who: str) -> bytes:
    return call("write", idempotencyKey=uuid.uuid4().hex)(who)


def listen(who: str) -> bytes:
    return post(who, "subscriptions/listen", {"notifications": {"toolsListChanged": True}})


@dataclass
class Scenario:
    greedy: Callable[[str], bytes]
    connections: int
    polite: Callable[[str], bytes]
    """The polite caller's own use of the same thing, twice a second."""
    expected: bytes
    reads: bool = True
    """Whether the greedy caller reads each reply and asks again."""


UPLOAD, UPLOADED = call("hold", seconds=0, text="x" * 200_000), b'"result":200000'
ZERO = b'"result":0'
SCENARIOS = {
    "flood": Scenario(call("add", a=1, b=2), 500, call("hold", seconds=0), ZERO),
    "calls": Scenario(call("hold", seconds=50), 2500, call("hold", seconds=0), ZERO),
    "threads": Scenario(call("hold_thread", seconds=50), 300, call("hold_thread", seconds=0), ZERO),
    "arguments": Scenario(lambda who: call("hold", seconds=50, text="x" * LARGE)(who), 60, UPLOAD, UPLOADED),
    "uploads": Scenario(lambda who: call("hold", text="x" * LARGE)(who)[:-10], 60, UPLOAD, UPLOADED),
    "replies": Scenario(call("give", size=LARGE), 60, call("give", size=200_000), b"x" * 1000, reads=False),
    "invalid": Scenario(lambda who: call("count_numbers", numbers=[""] * 500_000)(who), 8, UPLOAD, UPLOADED),
    "values": Scenario(
        lambda who: call("count_boxes", boxes=[{"width": 1, "height": "2"}] * 100_000)(who),
        8,
        UPLOAD,
        UPLOADED,
    ),
    "streams": Scenario(listen, 10_000, listen, b"acknowledged", reads=False),
    "questions": Scenario(call("ask"), 50, call("ask"), b"input_required"),
    "tasks": Scenario(call("job", seconds=3000), 20, call("job", seconds=0), b'"taskId"'),
    "records": Scenario(keyed, 50, keyed, ZERO),
}


async def exchange(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes) -> bytes:
    """The body of the response, or the first event of a stream."""
    writer.write(request)
    length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
    return await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"\n\n"))


def be_greedy(port: int, name: str, seconds: float) -> None:
    scenario = SCENARIOS[name]
    request = scenario.greedy("greedy")
    # It shares a core with the polite caller, whose clock it must not hold up.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

    async def connection() -> None:
        while True:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                reader, writer = await asyncio.open_connection(HOST, port)
                with contextlib.closing(writer):
                    while scenario.reads:
                        await exchange(
                            reader, writer, keyed("greedy") if scenario.greedy is keyed else request
                        )
                    writer.transport.pause_reading()
                    writer.write(request)
                    await asyncio.Event().wait()
            await asyncio.sleep(0.1)

    async def all_connections() -> None:
        running = []
        for number in range(scenario.connections):
            running.append(asyncio.create_task(connection()))
            if number % 20 == 0:
                await asyncio.sleep(0)
        await asyncio.sleep(seconds)
        os._exit(0)

    asyncio.run(all_connections())


async def be_polite(port: int, scenario: Scenario, seconds: float) -> tuple[float, int, int]:
    """Its p99 in seconds, its calls, and how many of them were answered rightly."""
    idle, times, right = deque([await asyncio.open_connection(HOST, port) for _ in range(POOL)]), [], []
    add = call("add", a=1, b=2)("polite")

    async def ask(request: bytes, expected: bytes) -> None:
        began = time.perf_counter()
        try:
            link = idle.popleft() if idle else await asyncio.open_connection(HOST, port)
            right.append(expected in await asyncio.wait_for(exchange(*link, request), 10))
        except (OSError, asyncio.IncompleteReadError):
            right.append(False)
            return
        if request is add:
            times.append(time.perf_counter() - began)
        if expected == b"acknowledged":
            link[1].close()
        else:
            idle.append(link)

    await asyncio.sleep(0.1)  # The server accepts them off the clock.
    start = time.perf_counter()
    async with asyncio.TaskGroup() as group:  # A call never waits for the one before it.
        for number in range(round(seconds * RATE)):
            await asyncio.sleep(start + number / RATE - time.perf_counter())
            is_own_use = number % (RATE // 2) == 0
            group.create_task(
                ask(scenario.polite("polite"), scenario.expected) if is_own_use else ask(add, b'"result":3')
            )
    for _, writer in idle:
        writer.close()
    return sorted(times)[int(len(times) * 0.99)], len(right), sum(right)


@contextlib.contextmanager
def serving():
    port, target = free_port(), Path(__file__).with_name("servers") / "neighbours.py"
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "wb") as log:
        command = ["tiebeam", "serve", target, "--http", "--port", port, "--state", Path(folder, "state.db")]
        pin(SERVER_CORE)
        server = subprocess.Popen([sys.executable, "-m", *map(str, command)], stderr=log)
        pin(LOAD_CORE)
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
                    break
                time.sleep(0.05)
            time.sleep(3)  # The engine for tasks starts in the background.
            yield server, port
        finally:
            server.kill()
            server.wait()


def measure(name: str, seconds: float) -> bool:
    scenario = SCENARIOS[name]
    with serving() as (server, port):
        asyncio.run(be_polite(port, scenario, 1))
        quiet, *_ = asyncio.run(be_polite(port, scenario, seconds / 4))
        greedy = multiprocessing.Process(target=be_greedy, args=(port, name, seconds + 1))
        greedy.start()
        p99, calls, right = asyncio.run(be_polite(port, scenario, seconds))
        peak, queued = status(server.pid, "VmHWM") / 1024, queued_bytes(port) / 2**20
        greedy.kill()
        greedy.join()
    holds = right >= KEPT * calls and p99 <= SLOWDOWN * quiet and peak + queued <= CAP_MIB
    figures = f"{right} of {calls} | {quiet * 1000:.2f} | {p99 * 1000:.2f} | {p99 / quiet:.1f}x | {peak:.0f}"
    print(f"| {name} | {figures} | {queued:.0f} | {'holds' if holds else 'MISSED'} |", flush=True)
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"Any of {', '.join(SCENARIOS)}; all by default.")
    parser.add_argument("--seconds", type=float, default=30, help="Of greed, in each scenario.")
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print("| Greed | Right answers | Quiet p99, ms | p99, ms | Ratio | Peak MiB | In sockets, MiB | |")
    print("|---" * 8 + "|")
    verdicts = [measure(name, options.seconds) for name in options.scenarios or SCENARIOS]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
