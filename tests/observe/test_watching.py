import asyncio
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.bank import BANK, SECRET, bearer, post, request, run, who
from tests.support.processes import HANDSHAKE, KILL, MODERN, TIEBEAM, HttpClient, eventually, hello, message
from tests.support.windows import has_private_mode
from tiebeam import Server, ToolError
from tiebeam.testing import Client

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *(v for _, v in sorted(s.labels.items()))): s.value for f in families for s in f.samples}


def scrape(server):
    return samples(request("GET", f"{server.base}/metrics").text)


def test_the_request_log_is_an_audit_trail(serve):
    server = serve(BANK, env={"TIEBEAM_TOKEN": SECRET})
    client = HttpClient(server.url, HANDSHAKE, headers=bearer(SECRET))
    client.request("tools/call", {"name": "whoami", "_meta": {"traceparent": TRACEPARENT}})
    client.request("tools/call", {"name": "whoami"}, headers={"traceparent": TRACEPARENT})
    for odd in (f"00-{'0' * 32}-{PARENT}-01", "nonsense", {"not": "text"}):
        client.request("tools/call", {"name": "whoami", "_meta": {"traceparent": odd}})
    post(server, "wrong")
    server.close()
    calls = [
        (line["caller"], line["client"], line.get("trace_id")) for line in server.lines() if "tool" in line
    ]
    assert calls == [("shared", "t", TRACE)] * 2 + [("shared", "t", None)] * 3
    assert [(line["outcome"], line["peer"]) for line in server.lines() if "peer" in line] == [
        ("INVALID_TOKEN", "127.0.0.1")
    ]


def test_the_log_is_readable_and_inert_at_a_terminal():
    pty = pytest.importorskip("pty")

    screen, terminal = pty.openpty()
    greeting = message("initialize", hello() | {"clientInfo": {"name": "\x1b[2J\nforged"}})
    subprocess.run(
        [*TIEBEAM, "serve"], input=json.dumps(greeting).encode(), stdout=subprocess.PIPE, stderr=terminal
    )
    (line,) = os.read(screen, 10_000).decode().splitlines()
    os.close(screen)
    os.close(terminal)
    assert line.split()[1:3] == ["initialize", "ok"]
    assert line.endswith(r"client=\x1b[2J\nforged")


def test_workers_share_rotated_files_and_lose_no_line(serve, tmp_path):
    log, wire = tmp_path / "logs" / "requests.log", tmp_path / "wire.log"
    wire.touch(0o644)
    server = serve(BANK, "--workers", 2, "--log-file", log, "--wire-log", wire, "--max-log-size", 30_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: post(server, name="echo", text=f"number {n}"), range(200)))
    server.close()
    for path, count in ((log, 200), (wire, 400)):
        parts = list(path.parent.glob(f"{path.name}*"))
        assert len(parts) > (path is wire)
        assert all(map(has_private_mode, parts))
        lines = [json.loads(line) for part in parts for line in part.read_text().splitlines()]
        assert sum("method" in line for line in lines) == count
    assert not any("tool" in line for line in server.lines())
    assert len(run("trace", wire, "--tool", "echo").stdout.splitlines()) == 400


def test_a_log_that_cannot_be_written_is_explained(tmp_path):
    for flags in ([], ["--http", "--port", 0]):
        done = run("serve", "--wire-log", tmp_path, *flags, input="")
        assert (done.returncode, done.stderr) == (
            1,
            f"Error: Cannot log to {tmp_path}: It is not a regular file.\n",
        )


def test_readiness_names_the_failing_check_but_not_the_cause(serve):
    server, jam = serve(BANK, "--require-auth"), Path(os.environ["TIEBEAM_STATE"] + ".jammed")
    url = f"{server.base}/readyz"
    assert request("GET", url).json() == {"status": "ok", "checks": {"vault": "ok", "state": "ok"}}
    jam.touch()
    eventually(lambda: request("GET", url).status_code == 503)
    assert request("GET", url).json() == {
        "status": "unavailable",
        "checks": {"vault": "failed", "state": "ok"},
    }
    assert request("GET", f"{server.base}/healthz").status_code == 200
    jam.unlink()
    eventually(lambda: request("GET", url).status_code == 200)
    assert [line["cause"] for line in server.lines() if "check" in line] == ["OSError: jammed, password=***"]


async def test_a_stuck_check_fails_and_is_not_piled_up():
    server, inner, release, runs = Server("outer"), Server("inner"), threading.Event(), []

    @inner.health_check
    def stuck():
        runs.append(1)
        release.wait(20)

    @server.health_check
    async def declines():
        return False

    server.mount(inner)
    app = server.asgi()
    async with app.lifespan(), httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        for _ in range(2):
            answers = await asyncio.gather(*(http.get("http://localhost/readyz") for _ in range(5)))
        release.set()
    assert answers[0].json()["checks"] == {"declines": "failed", "inner.stuck": "failed", "state": "ok"}
    assert runs == [1]


def test_metrics_add_up_across_workers_and_survive_one(serve):
    server, pids, calls = serve(BANK, "--workers", 2, "--server-info"), set(), 0
    with ThreadPoolExecutor(4) as pool:
        while len(pids) < 2:
            pids |= set(pool.map(lambda _: who(server, name="pid"), range(20)))
            calls += 20
            assert calls < 5000
        list(
            pool.map(lambda _: post(server, name="echo", text="no", code="REFUSED", seconds=0.06), range(12))
        )
        list(pool.map(lambda _: post(server), range(12)))
    request("PUT", server.url)
    expected = {
        ("tiebeam_requests_total", "tools/call", "pid", "ok"): calls,
        ("tiebeam_requests_total", "tools/call", "echo", "REFUSED"): 12,
        ("tiebeam_requests_total", "tools/call", "whoami", "ok"): 12,
        ("tiebeam_request_duration_seconds_bucket", "0.025", "tools/call", "echo"): 0,
        ("tiebeam_request_duration_seconds_count", "tools/call", "echo"): 12,
        ("tiebeam_refusals_total", "INVALID_REQUEST"): 1,
        ("bank_greetings_total",): 12,
    }
    eventually(lambda: all(expected.items() <= scrape(server).items() for _ in range(20)))
    assert post(server, name="get_server_info").json()["result"]["structuredContent"]["recent_errors"] == {
        "REFUSED": 12
    }
    os.kill(pids.pop(), KILL)
    eventually(lambda: sum("url" in line for line in server.lines()) == 3)
    eventually(lambda: scrape(server)["tiebeam_workers",] == 2)
    assert all(expected.items() <= scrape(server).items() for _ in range(10))


async def test_labels_are_bounded(monkeypatch):
    monkeypatch.setattr("tiebeam.observe.metrics.MAX_SERIES", 10)
    server = Server("x")

    @server.tool
    async def fail(code: str) -> None:
        raise ToolError("No.", code=code)

    app = server.asgi()
    async with (
        app.lifespan(),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http,
    ):
        for n in range(30):
            await http.post("/mcp", json=message(f"invented/{n}"))
            await http.post("/mcp", json=message("tools/call", {"name": f"invented{n}"}))
            await http.post(
                "/mcp", json=message("tools/call", {"name": "fail", "arguments": {"code": f'"\n{n}'}})
            )
        text = (await http.get("/metrics")).text
    counts = [value for key, value in samples(text).items() if key[0] == "tiebeam_requests_total"]
    assert (len(counts), sum(counts), "invented" in text) == (11, 90, False)


def test_spans_continue_the_clients_trace(serve, cleanup):
    exported = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            exported.extend(batch.resource_spans)
            self.send_response(200)
            self.end_headers()

    collector = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Collector))
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    cleanup.callback(collector.shutdown)
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "NO_PROXY": "127.0.0.1",
    }
    server = serve(BANK, "--otel", env=env)
    client = HttpClient(server.url, MODERN)
    client.request(
        "tools/call", {"name": "traced", "_meta": {"traceparent": TRACEPARENT, "tracestate": "a=b"}}
    )
    client.call("echo", text="private words", code="REFUSED")
    client.request("invented", headers={"mcp-method": "another"})
    client.request("invented")
    server.close()
    spans = {span.name: span for each in exported for scope in each.scope_spans for span in scope.spans}
    assert "invented" not in spans
    outer, inner, failed = spans["tools/call traced"], spans["inside"], spans["tools/call echo"]
    assert (outer.trace_id.hex(), outer.parent_span_id.hex(), outer.trace_state) == (TRACE, PARENT, "a=b")
    assert (inner.trace_id, inner.parent_span_id) == (outer.trace_id, outer.span_id)
    assert (failed.status.code, failed.parent_span_id) == (failed.status.STATUS_CODE_ERROR, b"")
    assert server.lines()[-3]["trace_id"] == failed.trace_id.hex()
    assert '"bank"' in str(exported[0].resource)
    assert "REFUSED" in str(failed) and "private words" not in str(exported)


async def test_server_info():
    server = Server("orders", version="3.2")
    async with Client(server) as client:
        assert await client.list_tools() == []
    server.add_tool(lambda n: n, name="echo")
    async with Client(server, server_info=True) as client:
        await client.call_tool("echo")
        info = (await client.call_tool("get_server_info")).data
        assert (info["version"], info["tool_count"], info["recent_errors"]) == (
            "3.2",
            2,
            {"INVALID_ARGUMENTS": 1},
        )
        assert (await client.read_resource("tiebeam://version"))["contents"][0]["text"] == "3.2"
