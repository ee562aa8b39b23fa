"""Several callers, several workers, and an upstream that hangs."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from urllib.parse import parse_qs

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from tests.auth.logins import Provider, replicas, signing_in
from tests.support.apis import running
from tests.support.library import until
from tests.support.processes import (
    HANDSHAKE,
    SERVERS,
    TIEBEAM,
    HttpClient,
    events,
    eventually,
    freeze,
    is_running,
    message,
    value_of,
)
from tests.toolsets.gateway import test_fidelity as fidelity
from tests.toolsets.gateway.test_fidelity import quirky, quirky_command, reply, upstream
from tiebeam import Caller, DefinitionError, Server
from tiebeam.client.oauth import store
from tiebeam.client.oauth.issuers import Tokens
from tiebeam.extension import Credentials, Extension
from tiebeam.testing import Client
from tiebeam.toolsets import mcp

ANN, BOB, EVE = Caller("ann"), Caller("bob"), Caller("eve")


async def call_as(client, caller, name, **arguments):
    client.caller = caller
    return await client.call_tool(name, arguments)


def config_for(tmp_path, *lines):
    command = [*TIEBEAM, "serve", str(SERVERS / "upstream.py"), "--state", "sqlite:///:memory:"]
    table = ["[toolsets.up]", "kind = 'mcp'", "required = true", f"command = {json.dumps(command)}", *lines]
    (path := tmp_path / "t.toml").write_text("\n".join(table))
    return path


async def test_each_caller_has_a_process_within_a_bound(tmp_path):
    async with Client(
        upstream(tmp_path, per_caller=True, max_callers=2), protocol_version=HANDSHAKE
    ) as client:
        client.caller = ANN
        await client.request("initialize", {"protocolVersion": HANDSHAKE, "capabilities": {}})
        await client.request("resources/subscribe", {"uri": "notes://all"})
        assert (await call_as(client, BOB, "note", text="b")).data == ["b"]
        assert (await call_as(client, BOB, "note", text="c")).data == ["b", "c"]
        assert not [each for each in client.notifications if "updated" in each["method"]]
        assert (await call_as(client, ANN, "note", text="a")).data == ["a"]
        await until(lambda: [each for each in client.notifications if "updated" in each["method"]])
        assert (await client.read_resource("notes://all"))["contents"][0]["text"] == '["a"]'
        assert (await call_as(client, EVE, "note", text="e")).error["code"] == "OVERLOADED"
        pids = [(await call_as(client, caller, "about")).data["pid"] for caller in (ANN, BOB)]
    assert not any(map(is_running, pids))


async def test_an_idle_callers_process_ends_and_a_busy_ones_does_not(tmp_path):
    async with Client(upstream(tmp_path, per_caller=True, max_callers=1, idle_timeout=0.2)) as client:
        pid = (await call_as(client, ANN, "block", seconds=0.8)).data
        await until(lambda: not is_running(pid))
        assert (await call_as(client, BOB, "note", text="b")).data == ["b"]


def test_per_caller_refuses_several_workers(tmp_path):
    command = [
        *TIEBEAM,
        "serve",
        config_for(tmp_path, "per_caller = true"),
        "--http",
        "--port",
        "0",
        "--workers",
        "2",
    ]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert run.returncode != 0
    assert "Use one worker" in run.stderr


async def test_a_log_line_that_may_be_anothers_reaches_nobody():
    line = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":"Secret."}}'
    async with Client(quirky(), log_level="info") as client:
        counts = []
        for caller in (ANN, ANN, BOB, BOB):
            await call_as(client, caller, "say", lines=[line, reply("{}")])
            counts.append(sum("message" in each["method"] for each in client.notifications))
    assert counts == [1, 2, 2, 2]


@pytest.mark.parametrize(
    ("name", "bounds", "length"),
    [
        ("idempotency_key", {}, 36),
        ("x-idempotency-key", {}, 36),
        ("IdempotencyToken", {"maxLength": 32}, 32),
        ("idempotency_key", {"minLength": 70}, 70),
        ("idempotency_key", {"anyOf": [{"maxLength": 20}, {"type": "null"}]}, 20),
    ],
)
async def test_a_key_of_any_spelling_is_the_callers_own(name, bounds, length):
    schema = {"type": "object", "properties": {name: bounds}}
    key = "order-7".ljust(bounds.get("minLength", 0), "7")
    async with Client(quirky(tools=[{"name": "pay", "inputSchema": schema}])) as client:
        for caller in (ANN, BOB, ANN):
            result = await call_as(client, caller, "pay", **{name: key})
            assert key in result.data["lines"][-1]
        lines = (await client.call_tool("heard")).data["lines"][-4:-1]
    first, second, third = (json.loads(line)["params"]["arguments"][name] for line in lines)
    assert (first == third != second, len(first)) == (True, length)


def test_a_hung_server_is_reported_and_restarted(serve, tmp_path):
    server = serve(config_for(tmp_path, "hang_timeout = 0.5"))
    client = HttpClient(server.url, HANDSHAKE)

    def ready():
        response = httpx2.get(f"{server.base}/readyz", trust_env=False)
        assert response.status_code == 200
        return response.text

    pid = value_of(client.call("up_block", seconds=2))  # As long as its call is awaited, it is only busy.
    eventually(lambda: '"up":"up"' in ready().replace(" ", ""))
    assert value_of(client.call("up_block", seconds=0)) == pid
    freeze(pid)
    eventually(lambda: "no-answer" in ready() or "not answering" in ready())
    eventually(lambda: not is_running(pid))
    assert value_of(client.call("up_block", seconds=0)) != pid
    assert "started anew" in server.log.read_text()


STUBBORN_LAUNCHER = """
import os, pathlib, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
pathlib.Path("pid").write_text(str(os.getpid()))
subprocess.run(sys.argv[1:])
time.sleep(600)
"""


@pytest.mark.parametrize("ending", ["stdin", "signal"])
def test_a_stubborn_server_ends_with_the_gateway(stdio, tmp_path, ending):
    command = [sys.executable, "-c", STUBBORN_LAUNCHER, *quirky_command()]
    gateway = stdio(fidelity.config_for(tmp_path, command))
    assert gateway.call("up_heard")["result"]
    gateway.process.stdin.close() if ending == "stdin" else gateway.process.terminate()
    gateway.process.wait(20)
    eventually(lambda: not is_running((tmp_path / "pid").read_text().strip()), 5)


def test_a_subscriber_hears_once_whichever_worker_it_asked(serve, tmp_path):
    behind = serve(SERVERS / "upstream.py", "--state", tmp_path / "up.db")
    (path := tmp_path / "t.toml").write_text(
        f"[toolsets.up]\nkind = 'mcp'\nrequired = true\nurl = '{behind.url}'"
    )
    first, second = serve(path), serve(path)
    client, direct = HttpClient(first.url, HANDSHAKE), HttpClient(behind.url, HANDSHAKE)
    with client.http.stream("GET", first.url) as stream:
        client.request("resources/subscribe", {"uri": "notes://all"}, url=second.url)
        client.call("up_note", text="a", url=first.url)
        direct.call("grow", name="fresh")
        heard = []
        for event in events(stream):
            heard.append(event["method"])
            if "tools" in event["method"] and "notifications/resources/updated" in heard:
                break
    assert heard.count("notifications/resources/updated") == 1


@pytest.fixture
def guarded(monkeypatch, tmp_path):
    """A server that knows its callers by their tokens, with an issuer beside it."""
    valid, issued = {}, []

    async def authenticate(request):
        name = valid.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        return name and Caller(name)

    def whoami(caller: Caller) -> list[str]:
        return [caller.id, *(token for token, name in valid.items() if name == caller.id)]

    async def metadata(request):
        return JSONResponse({"issuer": url, "token_endpoint": f"{url}/token"})

    async def token(request):
        if "outage" in issued:
            return JSONResponse({}, 503)
        issued.append((request.headers["authorization"], parse_qs((await request.body()).decode())))
        valid[value := f"issued-token-{len(issued)}"] = "robot"
        return JSONResponse({"access_token": value, "expires_in": 3600})

    server = Server("guarded", auth=authenticate, state=str(tmp_path / "guarded.db"))
    server.add_tool(whoami)
    server.add_resource("files://a-private-name", lambda: "", name="private")
    with monkeypatch.context() as environment:
        environment.delenv("TIEBEAM_STATE")
        app = server.asgi()
    routes = [
        Route("/.well-known/oauth-authorization-server", metadata),
        Route("/token", token, methods=["POST"]),
    ]
    with running(Starlette(routes=[*routes, Mount("/", app)])) as url:
        yield url, valid, issued


async def test_client_credentials_are_fetched_once_and_again_when_refused(guarded):
    url, valid, issued = guarded
    credentials = {"client_id": "robot", "client_secret": "s3cret", "oauth_scopes": ["a", "b"]}
    async with Client(mcp.create_server(url=f"{url}/mcp", required=True, **credentials)) as client:
        for count in (1, 2):
            results = await asyncio.gather(*(client.call_tool("whoami") for _ in range(5)))
            assert ([result.data for result in results], len(issued)) == ([["robot", "HIDDEN"]] * 5, count)
            valid.clear()
    form = {"grant_type": ["client_credentials"], "resource": [f"{url}/mcp"], "scope": ["a b"]}
    assert issued[0] == ("Basic cm9ib3Q6czNjcmV0", form)
    elsewhere = mcp.create_server(
        url=f"{url}/mcp", issuer="https://login.example.com", startup_wait=60, **credentials
    )
    async with Client(elsewhere) as client:
        assert ((await client.call_tool("unavailable")).error["code"], len(issued)) == (
            "UPSTREAM_UNAUTHORIZED",
            2,
        )


async def test_a_token_serves_to_its_end_while_its_issuer_is_down(guarded, monkeypatch):
    url, valid, issued = guarded
    gateway = mcp.create_server(url=f"{url}/mcp", required=True, client_id="robot", client_secret="s3cret")
    async with Client(gateway) as client:
        issued.append("outage")
        monkeypatch.setattr(Tokens, "is_due", True)
        assert (await client.call_tool("whoami")).data == ["robot", "HIDDEN"]
        valid.clear()
        assert (await client.call_tool("whoami")).error["code"] == "UNAVAILABLE"


async def test_a_login_is_lent_to_http_callers_only_on_demand(guarded, tmp_path, monkeypatch, caplog):
    url, valid, _ = guarded
    monkeypatch.setattr(store.platformdirs, "user_data_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(store.platformdirs, "user_config_path", lambda *_, **__: tmp_path)
    valid["the-operators-token"] = "operator"
    store.save(store.Saved(f"{url}/mcp", Tokens("the-operators-token")))

    async def tools(*, login, http):
        async with Client(
            mcp.create_server(url=f"{url}/mcp", login=login, startup_wait=60), http=http
        ) as client:
            return [tool["name"] for tool in await client.list_tools()]

    assert await tools(login=None, http=False) == await tools(login=True, http=True) == ["whoami"]
    assert await tools(login=None, http=True) == await tools(login=False, http=False) == ["unavailable"]
    assert "set login = true" in caplog.text
    with running(mcp.create_server(url=f"{url}/mcp", startup_wait=60).asgi()) as front:
        listed = HttpClient(f"{front}/mcp", HANDSHAKE).request("tools/list")["result"]["tools"]
    assert [tool["name"] for tool in listed] == ["unavailable"]


async def test_people_who_signed_in_reach_the_server_as_themselves(guarded, cleanup):
    url, valid, _ = guarded
    provider = cleanup.enter_context(contextlib.closing(Provider()))
    valid["the-gateways-token"] = "lister"

    def gateway():
        headers = {"Authorization": "Bearer the-gateways-token"}
        return mcp.create_server(url=f"{url}/mcp", required=True, account="crm", headers=headers)

    async with replicas(gateway, **signing_in(provider, accounts={"crm": {"source": "sign_in"}})) as visitor:
        people = {}
        for provider.user in ("teller", "clerk"):
            people[provider.user] = await visitor.other().sign_in()
        valid |= provider.access
        for name, tokens in people.items():
            assert await visitor.calls(4, tokens) == [[name, "HIDDEN"]] * 4
        listed = await visitor.post(
            "/mcp",
            json=message("resources/list"),
            headers={"authorization": f"Bearer {tokens['access_token']}"},
        )
        assert listed.json()["result"] == {"resources": []}
    with pytest.raises(DefinitionError, match="Add it to accounts"):
        await Client(gateway()).__aenter__()


@pytest.mark.parametrize("spoken", [None, HANDSHAKE])
async def test_with_an_account_each_caller_sends_their_own_token(guarded, spoken):
    url, valid, _ = guarded
    valid["the-gateways-token"], held = "lister", {}

    class Wallet(Extension, Credentials):
        def lifespan(self, worker):
            return contextlib.nullcontext(self)

        async def token(self, invocation, account, rejected):
            name = invocation.call.request.caller.id
            if held.get(name, rejected) == rejected:
                held[name] = f"{account}-{name}-{os.urandom(4).hex()}"
                valid[held[name]] = name
            return held[name]

    headers = {"Authorization": "Bearer the-gateways-token"}
    options = {"account": "crm", "headers": headers, "max_callers": 2, "protocol_version": spoken}
    server = mcp.create_server(url=f"{url}/mcp", required=True, **options)
    server.use(Wallet())
    async with Client(server) as client:
        for caller in (ANN, BOB, EVE, ANN, ANN, EVE):
            assert (await call_as(client, caller, "whoami")).data == [caller.id, "HIDDEN"]
            del valid[held[caller.id]]
