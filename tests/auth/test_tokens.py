import json
import os
import time
from pathlib import Path

import httpx2
import pytest

from tests.auth.commands import new_token, run
from tests.support import bank
from tests.support.bank import BANK, SECRET, bearer, post, request, who
from tests.support.processes import HANDSHAKE, MODERN, HttpClient, events, eventually, freeze, thaw, value_of
from tests.support.state import new_database
from tiebeam import Caller, DefinitionError, Server
from tiebeam.testing import Client


def test_a_shared_secret_in_either_header(serve):
    server = serve(BANK, env={"TIEBEAM_TOKEN": SECRET + "\r\n"})
    assert who(server, SECRET, name="freeze") == "frozen by shared"
    for headers in (
        {"x-api-key": SECRET},
        {"authorization": f"bearer  {SECRET}"},
        {"authorization": "Basic cHJveHk6cHc=", "x-api-key": SECRET},
    ):
        assert who(server, headers=headers) == "shared"
    for headers in (
        {},
        bearer(SECRET[:-1]),
        {"authorization": SECRET},
        {"x-api-key": b"\xff"},
        bearer("x" * 20000),
    ):
        assert who(server, headers=headers) == 401
    assert request("POST", f"{server.url}?access_token={SECRET}", json={}).status_code == 401
    assert post(server).headers["www-authenticate"] == 'Bearer realm="mcp"'
    assert request("GET", f"{server.base}/.well-known/oauth-protected-resource").status_code == 404


async def test_what_a_signed_in_caller_gets_is_never_marked_public():
    server = Server("x")
    server.add_resource("notes://today", lambda: "text", name="today")
    for caller, expected in (({}, "public"), ({"caller": Caller("shared")}, "private")):
        async with Client(server, **caller) as client:
            results = [await client.request("tools/list"), await client.read_resource("notes://today")]
        assert [result["cacheScope"] for result in results] == [expected] * 2


def test_tokens_take_effect_on_every_worker_and_auth_stays_on(serve):
    server = serve(BANK, "--workers", 2)
    assert who(server) == "anonymous"
    token = bank.new_token("ci", "--scope", "bank:read,bank:write")
    eventually(lambda: server.log.read_text().count("Auth is on") == 2)
    assert {(who(server), who(server, token)) for _ in range(10)} == {(401, "token:ci")}
    assert who(server, token[:-1] + "x") == 401
    assert run("token", "revoke", "ci").returncode == 0
    time.sleep(2.1)  # The documented bound.
    assert {(who(server), who(server, token)) for _ in range(10)} == {(401, 401)}
    assert who(serve(BANK)) == 401
    open_anyway = serve(BANK, "--no-auth")
    assert who(open_anyway) == "anonymous"
    assert "no_auth lets anyone call" in open_anyway.log.read_text()


def test_the_command_finds_the_default_state_of_the_same_target(serve, monkeypatch, tmp_path):
    monkeypatch.delenv("TIEBEAM_STATE")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    token = bank.new_token("ci", "--server", os.path.relpath(BANK))
    public = serve(BANK, "--public-url", "https://bank.example")
    assert (who(public, token), who(public)) == ("token:ci", 401)
    assert (
        "tiebeam token create" in bank.run("serve", "--http", "--public-url", "https://other.example").stderr
    )


@pytest.mark.parametrize("flags", [[], ["--public-url", "https://bank.example"]])
def test_unreadable_state_never_opens_the_server(serve, flags):
    token, state = new_token("ci"), Path(os.environ["TIEBEAM_STATE"])
    kept = state.rename(state.with_name("kept"))
    state.mkdir()
    server = serve(BANK, *flags)
    assert who(server) == (401 if flags else 503)
    assert post(server, token).headers["retry-after"] == "1"
    assert request("GET", f"{server.base}/readyz").json()["checks"]["state"] == "failed"
    assert "unable to open" in run("token", "list").stderr
    freeze(server.process.pid)  # So that it cannot make a new database in the gap.
    state.rmdir()
    kept.rename(state)
    thaw(server.process.pid)
    eventually(lambda: who(server, token) == "token:ci")
    assert who(server) == 401
    eventually(lambda: request("GET", f"{server.base}/readyz").status_code == 200)


def test_tokens_in_postgresql_fail_closed_through_an_outage(serve, postgres_server, tmp_path, monkeypatch):
    monkeypatch.delenv("TIEBEAM_STATE")
    config = tmp_path / "tiebeam.toml"
    url = new_database(postgres_server).replace("postgres@", "postgres:planted@")
    config.write_text(f'state = "{url}"\n[toolsets.math]\nkind = "calculator"\n')
    created = bank.run("token", "create", "ci", "--server", config)
    server, token = serve(config), created.stdout.strip()

    def statuses():
        sent = [("/metrics", token), ("/metrics", None), ("/readyz", None)]
        return [request("GET", server.base + path, headers=bearer(each)).status_code for path, each in sent]

    assert statuses() == [200, 401, 200]
    postgres_server.stop()
    try:
        eventually(lambda: statuses() == [503, 401, 503], 60)
        failed = bank.run("token", "list", "--server", config)
    finally:
        postgres_server.start()
    eventually(lambda: statuses() == [200, 401, 200], 60)
    assert "unavailable" in failed.stderr
    assert "planted" not in created.stderr + failed.stderr + server.log.read_text()


def test_scopes_limit_what_is_listed_and_used(serve, era):
    tokens = [
        new_token("none"),
        new_token("reader", "--scope", "bank:read"),
        new_token("all", "--all-scopes"),
    ]
    server = serve(BANK)
    for token, may_read, may_write in zip(tokens, (False, True, True), (False, False, True), strict=True):
        client = HttpClient(server.url, era, headers=bearer(token))
        tools = client.request("tools/list")["result"]
        assert ("freeze" in [tool["name"] for tool in tools["tools"]]) == may_write
        assert era != MODERN or tools["cacheScope"] == "private"
        assert [len(client.request(f"{kind}/list")["result"][kind]) for kind in ("resources", "prompts")] == [
            may_read
        ] * 2
        for method, params, scope, may in [
            ("tools/call", {"name": "freeze"}, "bank:write", may_write),
            ("resources/read", {"uri": "bank://ledger"}, "bank:read", may_read),
            ("prompts/get", {"name": "audit"}, "bank:read", may_read),
        ]:
            with client.stream(method, params) as response:
                assert response.status_code == (200 if may else 403)
                assert may or f'"insufficient_scope", scope="{scope}"' in response.headers["www-authenticate"]


def test_revoking_ends_streams_but_not_a_running_call(serve, cleanup, bank_with):
    token, other = new_token("gone"), new_token("stays")
    target = bank_with({"tokens.RECHECK_AFTER": 0.1, "gate._WATCH_EVERY": 0.1})
    server = serve(target, "--keep-alive", 0.2, "--wire-log", os.environ["TIEBEAM_STATE"] + ".wire")
    old, new = (HttpClient(server.url, era, headers=bearer(token)) for era in (HANDSHAKE, MODERN))
    listen = ("subscriptions/listen", {"notifications": {}})
    opened = (
        old.http.stream("GET", server.url),
        old.http.stream("GET", f"{server.base}/sse"),
        new.stream(*listen),
    )
    streams = list(map(cleanup.enter_context, opened))
    assert [stream.status_code for stream in streams] == [200] * 3
    kept = cleanup.enter_context(HttpClient(server.url, MODERN, headers=bearer(other)).stream(*listen))
    with new.stream("tools/call", {"name": "echo", "arguments": {"text": "done", "seconds": 1.5}}) as running:
        assert run("token", "revoke", token).stderr.endswith("Revoked gone.\n")
        for stream in streams:
            stream.read()
        assert value_of(list(events(running))[-1]) == "done"
    assert "tiebeam_open_streams 1.0" in httpx2.get(f"{server.base}/metrics", headers=bearer(other)).text
    assert not kept.is_closed


def test_listing_expiry_and_mistakes(serve):
    token = new_token("short", "--expires", "1s", "--scope", "[bold]")
    new_token("long", "--expires", "2099-01-01T00:00Z")
    server = serve(BANK)
    eventually(lambda: "expired" in post(server, token).text)
    listed = json.loads(run("token", "list", "--json").stdout)
    assert [(t["name"], t["scopes"], t["expired"]) for t in listed] == [
        ("long", [], False),
        ("short", ["[bold]"], True),
    ]
    table = run("token", "list").stdout
    assert "[bold]" in table and "2099-01-01T00:00:00Z" in table
    for arguments, text in [
        (["create", "long"], "already a token"),
        (["create", "two words"], "ASCII letters"),
        (["create", "x", "--expires", "6M"], "such as 30m"),
        (["create", "x", "--expires", "30"], "such as 30m"),
        (["create", "x", "--expires", "2001-01-01"], "in the past"),
        (["create", "x", "--scope", 'a"b'], "is no scope"),
        (["revoke", "lnog"], "Did you mean 'long'"),
        (["revoke", token + "0"], "no such token"),
    ]:
        done = run("token", *arguments)
        assert (done.returncode > 0, done.stdout, text in done.stderr, token in done.stderr) == (
            True,
            "",
            True,
            False,
        )


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"token": "hunter2"}, "16 to 1,024"),
        ({"token": ""}, "16 to 1,024"),
        ({"token": SECRET, "no_auth": True}, "contradicts"),
        ({"oauth_audience": ["x"]}, "does nothing without"),
        ({"oauth_issuer": "https://id.example"}, "Set oauth_audience"),
        ({"oauth_issuer": "http://id.example", "oauth_audience": ["x"]}, "https URL"),
        ({"oauth_issuer": "https://me:hunter2@id.example", "oauth_audience": ["x"]}, "https URL"),
        (
            {"oauth_issuer": "https://id.example", "oauth_audience": ["x"], "oauth_client_secret": "hunter2"},
            "together",
        ),
        ({"oauth_issuer": "https://github.com/login/oauth"}, "every GitHub account"),
        ({"github_orgs": ["../user"]}, "not the name"),
        ({"github_users": ["a"], "oauth_issuer": "https://id.example"}, "one identity provider"),
        ({"github_users": ["a"], "oauth_introspect": True}, "does nothing for GitHub"),
        ({"entra_tenant": "common"}, "GUID"),
        ({"entra_tenant": "11111111-2222-3333-4444-555555555555"}, "Application \\(client\\) ID"),
    ],
)
def test_unsafe_or_half_made_settings_are_refused(settings, text):
    with pytest.raises(DefinitionError, match=text) as refusal:
        Server("x").asgi(**settings)
    assert "hunter2" not in str(refusal.value)


def test_a_stream_ends_when_its_callers_scopes_change(serve, provider, bank_with):
    provider.opaque["opaque"] = provider.claims(active=True, scope="bank:read")
    target = bank_with({"access_tokens.RECHECK_OPAQUE": 0, "gate._WATCH_EVERY": 0.1})
    server = serve(
        target, *provider.flags, "--oauth-client-id", "bank", "--oauth-client-secret", "s3cr+t/:value"
    )
    client = HttpClient(server.url, MODERN, headers=bearer("opaque"))
    with client.stream("subscriptions/listen", {"notifications": {}}) as stream:
        assert stream.status_code == 200
        provider.opaque["opaque"]["scope"] = ""
        stream.read()
    assert who(server, "opaque").endswith("#first-user")
