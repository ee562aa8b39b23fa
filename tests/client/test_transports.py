"""The client against our server and the official SDK's, and against servers that misbehave."""

import asyncio
import contextlib
import json
import os
import random
import ssl
import subprocess
import sys
from types import SimpleNamespace

import pytest
from mcp.server.mcpserver import Context, MCPServer
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.apis import running
from tests.support.library import accept
from tests.support.processes import SERVERS, TIEBEAM, HttpServer, require
from tiebeam.client import Client, ConnectionFailed, pool, stdio
from tiebeam.client.http import Http
from tiebeam.client.stdio import Stdio
from tiebeam.protocol.revisions import REVISIONS

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "s", "version": "1"},
}


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workshop")
    env = {"TIEBEAM_STATE": str(folder / "state.db")}
    with contextlib.closing(HttpServer(SERVERS / "workshop.py", log=folder / "log", env=env)) as server:
        yield server


@pytest.mark.parametrize("version", [None, *REVISIONS])
@pytest.mark.parametrize("way", ["stdio", "/mcp", "/sse"])
async def test_each_revision_over_each_transport(workshop, way, version):
    if way == "/sse" and version == "2026-07-28":
        with pytest.raises(ConnectionFailed, match="404"):
            await Client(Http(workshop.base + way), protocol_version=version).__aenter__()
        return
    command = [*TIEBEAM, "serve", str(SERVERS / "workshop.py")]
    transport = Stdio(command, os.environ) if way == "stdio" else Http(workshop.base + way)
    async with Client(transport, protocol_version=version, elicit=accept({"value": "x"})) as client:
        assert client.session.revision.version == (
            version or ("2025-11-25" if way == "/sse" else "2026-07-28")
        )
        assert "echo" in [tool["name"] for tool in await client.list_tools()]
        texts = [f"é\n{number}" * 20_000 for number in range(8)]
        results = await asyncio.gather(*(client.call_tool("echo", {"text": text}) for text in texts))
        assert [result.text for result in results] == texts
        steps = []
        assert (await client.call_tool("count", {"to": 3}, on_progress=steps.append)).text == "1 2 3 "
        assert steps
        if client.session.revision.elicitation:
            assert (await client.call_tool("survey")).text == "x x"


@pytest.mark.parametrize(("app", "path"), [("streamable_http_app", "/mcp"), ("sse_app", "/sse")])
@pytest.mark.parametrize("version", [None, "2025-06-18"])
async def test_the_official_server(app, path, version):
    server = MCPServer("official")

    @server.tool()
    async def halve(number: int, ctx: Context) -> float:
        await ctx.report_progress(1, 2)
        return number / 2

    with running(getattr(server, app)()) as url:
        async with Client(Http(url + path), protocol_version=version) as client:
            steps = []
            assert (await client.call_tool("halve", {"number": 5}, on_progress=steps.append)).data == 2.5
            assert [step["progress"] for step in steps] == [1]


def scripted(on_discover, on_call="reply(dict(content=[dict(type='text', text='ok')]))"):
    script = f"""if True:
        import json, sys, time
        def reply(result): print(json.dumps(dict(jsonrpc="2.0", id=request["id"], result=result)), flush=True)
        for line in sys.stdin:
            request = json.loads(line)
            if request["method"] == "server/discover": {on_discover}
            if request["method"] == "initialize": reply({HELLO})
            if request["method"] == "tools/call": {on_call}
    """
    return Stdio([sys.executable, "-uc", script], os.environ)


@pytest.mark.parametrize(
    "reaction", ["sys.exit(1)", "pass", "reply({})", "input(); sys.exit(1)", "print('What?')"]
)
async def test_whatever_an_old_server_makes_of_the_probe(reaction):
    async with Client(scripted(reaction)) as client:
        assert (client.session.revision.version, (await client.call_tool("any")).text) == ("2025-06-18", "ok")


async def test_an_old_server_at_a_url_is_sent_no_method_that_would_kill_it():
    methods = []

    async def endpoint(request):
        methods.append((message := await request.json())["method"])
        result = {"initialize": HELLO, "tools/list": {"tools": []}}.get(message["method"], {})
        return JSONResponse({"jsonrpc": "2.0", "id": message.get("id"), "result": result})

    with running(Starlette(routes=[Route("/mcp", endpoint, methods=["POST"])])) as url:
        async with Client(Http(f"{url}/mcp")):
            assert methods == ["tools/list", "initialize", "notifications/initialized"]


async def test_calls_that_meet_a_lost_session_all_run_once_on_one_new_session():
    sessions, ran = {}, []

    async def endpoint(request):
        message, session = await request.json(), request.headers.get("mcp-session-id")
        await asyncio.sleep(0.01)
        if message["method"] == "initialize":
            sessions[session := os.urandom(8).hex()] = False
        elif session not in sessions:
            return JSONResponse({}, 404 if session else 400)
        elif message["method"] == "notifications/initialized":
            sessions[session] = True
        elif sessions[session]:
            ran.append(message["params"]["name"])
        reply = {"jsonrpc": "2.0", "id": message.get("id"), "result": HELLO}
        return JSONResponse(reply, headers={"mcp-session-id": session})

    async def call(number):
        await asyncio.sleep(number / 500)
        await client.call_tool(f"{number:02}")

    with running(Starlette(routes=[Route("/mcp", endpoint, methods=["POST"])])) as url:
        async with Client(Http(f"{url}/mcp")) as client:
            sessions.clear()
            await asyncio.gather(*map(call, range(40)))
    assert (sorted(ran), len(sessions)) == ([f"{number:02}" for number in range(40)], 1)


async def test_a_slow_start_does_not_cost_the_latest_revision(monkeypatch):
    monkeypatch.setattr("tiebeam.client.session.STDIO_PROBE_WAIT", 0)
    async with Client(Stdio([*TIEBEAM, "serve"], os.environ)) as client:
        assert client.session.revision.stateless
        assert (await client.call_tool("calculate", {"expression": "6*7"})).data["value"] == "42"


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ("print('Working', end=''); reply(dict(content=[]))", None),
        ("print(json.dumps([dict(jsonrpc='2.0', id=request['id'], result={})]))", None),
        ("reply(dict(structuredContent=dict(x=float('nan'))))", "malformed"),
        (
            """sys.stdout.buffer.write(b'{"jsonrpc":"2.0","id":%d,"result":{"x":"\\xe9"}}\\n' % request['id'])""",
            "malformed",
        ),
        ("reply([])", "malformed"),
        ("reply(None)", "malformed"),
        ("sys.exit(3)", "exited"),
        ("print('x' * 3_000_000, end='')", "too-large"),
    ],
)
async def test_an_odd_answer_is_read_or_fails_at_once(answer, code, monkeypatch):
    monkeypatch.setattr(stdio, "MAX_MESSAGE_SIZE", 1 << 20)
    async with Client(scripted("reply({})", answer)) as client:
        with pytest.raises(ConnectionFailed) if code else contextlib.nullcontext() as caught:
            await client.call_tool("any")
    assert not code or (caught.value.code, caught.value.was_sent) == (code, True)


async def test_pipes_by_threads_as_on_windows(monkeypatch):
    monkeypatch.setattr(stdio, "sys", type("System", (), {"platform": "win32"}))
    if sys.platform != "win32":
        monkeypatch.setattr(stdio, "Job", lambda pid: SimpleNamespace(end=lambda: None), raising=False)
    async with Client(Stdio([*TIEBEAM, "serve", str(SERVERS / "workshop.py")], os.environ)) as client:
        assert (await client.call_tool("echo", {"text": "x" * 500_000})).text == "x" * 500_000


@contextlib.asynccontextmanager
async def listening(serve, **options):
    async with await asyncio.start_server(serve, "127.0.0.1", 0, **options) as server:
        yield server.sockets[0].getsockname()[1]


async def read_message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    return json.loads(await reader.readexactly(int(head.split(b"Content-Length: ")[1].split()[0])))


async def test_a_kept_connection_that_closes_under_a_request_repeats_all_but_a_call():
    answered, dropped = [], []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError, IndexError):
            answered.append((request := await read_message(reader))["method"])
            body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": HELLO | {"tools": []}})
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body.encode()))
            dropped.append((await read_message(reader))["method"])

    class Unlistening(Http):
        def listen(self):
            """Its GET would compete for the kept connection."""

    async with listening(serve) as port, Client(Unlistening(f"http://127.0.0.1:{port}")) as client:
        assert await client.list_tools() == []
        with pytest.raises(ConnectionFailed, match="broke") as caught:
            await client.call_tool("pay")
    repeated = ["initialize", "notifications/initialized", "tools/list"]
    assert (answered[1:], dropped, caught.value.was_sent) == (repeated, [*repeated, "tools/call"], True)


async def test_events_are_read_however_they_are_laid_out_and_cut():
    chance = random.Random(7)

    async def serve(reader, writer):
        with contextlib.closing(writer):
            request = await read_message(reader)
            result = HELLO if request["method"] == "initialize" else request["params"]
            message = json.dumps(
                {"jsonrpc": "2.0", "id": request.get("id"), "result": result}, indent=1, ensure_ascii=False
            )
            lines = [": hello", "event: other", "data: x", "", "id: 1", "data:", ""]
            lines += [f"data:{chance.choice(('', ' '))}{line}" for line in message.split("\n")]
            body = chance.choice(("\n", "\r", "\r\n")).join([*lines, "", ""]).encode()
            is_chunked = chance.random() < 0.5
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n")
            writer.write(
                b"Transfer-Encoding: chunked\r\n" * is_chunked + b"Content-Type: text/event-stream\r\n\r\n"
            )
            while body and not writer.is_closing():
                part, body = body[: (size := chance.randint(1, 12))], body[size:]
                writer.write(b"%x\r\n%s\r\n" % (len(part), part) if is_chunked else part)
                for _ in range(3):
                    await asyncio.sleep(0)

    async with (
        listening(serve) as port,
        Client(Http(f"http://127.0.0.1:{port}"), protocol_version="2025-06-18") as client,
    ):
        for number in range(60):
            params = {"text": f"日本\u2028: {number}\r\n", "list": [number, {}]}
            assert await client.request("echo", params) == params


async def test_tls_and_a_proxy(workshop, tmp_path, monkeypatch):
    key, certificate, asked = tmp_path / "key.pem", tmp_path / "certificate.pem", []
    subject = ["-subj", "/CN=tools.test", "-addext", "subjectAltName=DNS:tools.test,IP:127.0.0.1"]
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", *subject]
    subprocess.run(
        [require("openssl"), *request, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    async def pass_on(reader, writer, port=workshop.port):
        async def copy(source, sink):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data.replace(b"Host: tools.test", b"Host: localhost"))

        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await pass_on(reader, writer, secure)

    async def add(url):
        pool._tls.cache_clear()
        async with Client(Http(url)) as client:
            return (await client.call_tool("add", {"a": 1, "b": 2})).data

    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    async with listening(pass_on, ssl=tls) as secure, listening(tunnel) as proxy:
        monkeypatch.setenv("https_proxy", f"http://ann:p%40ss@127.0.0.1:{proxy}")
        with pytest.raises(ConnectionFailed, match="certificate is not trusted") as caught:
            await add(f"https://127.0.0.1:{secure}/mcp")
        assert not caught.value.was_sent
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (await add(f"https://127.0.0.1:{secure}/mcp"), asked) == (3, [])
        assert await add("https://tools.test/mcp") == 3
    pool._tls.cache_clear()
    assert asked[0].startswith(b"CONNECT tools.test:443 ")
    assert b"Proxy-Authorization: Basic YW5uOnBAc3M=" in asked[0]


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [("192.0.2.1", True), ("app.localhost", True), ("0.0.0.0", True), ("198.51.100.1", False)],
)
async def test_which_hosts_go_through_the_proxy(monkeypatch, host, is_direct):
    tried = set()

    async def refuse(_protocol, host, _port, **_):
        tried.add(host)
        raise ConnectionRefusedError

    monkeypatch.setattr(asyncio.get_running_loop(), "create_connection", refuse)
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", "192.0.2.0/24")
    with pytest.raises(ConnectionFailed):
        async with Client(Http(f"http://{host}/mcp")):
            pass
    assert tried == {host if is_direct else "proxy.test"}
