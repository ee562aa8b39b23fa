"""Logins at a real OAuth provider, and what then uses them."""

import contextlib
import html
import json
import os
import re
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.auth.logins import CLIENT_SECRET, Provider
from tests.support.processes import ROOT, SERVERS, TIEBEAM, free_port, require, value_of
from tiebeam.client.oauth import store
from tiebeam.client.oauth.issuers import Tokens

TOKEN = "a-shared-secret-0123456789abcdef0123"


@pytest.fixture
def bank(serve, cleanup):
    """The URL of a server that wants tokens from the provider."""
    require("conformance")
    port, own_port = free_port(), free_port()
    command = [require("node"), ROOT / "tests" / "node" / "provider.js", str(port), "jwt"]
    provider = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(provider.kill)
    assert "listening\n" in provider.stdout
    url = f"http://127.0.0.1:{own_port}/mcp"
    flags = ("--oauth-issuer", f"http://127.0.0.1:{port}", "--public-url", url, "--oauth-scopes", "bank:read")
    serve(SERVERS / "bank.py", *flags, port=own_port)
    return url


def log_in(url, *flags, pastes=False):
    """Run the command, and do what the person does in the browser."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        subprocess.Popen([*TIEBEAM, "login", url, "--no-browser", *flags], text=True, **pipes) as command,
        httpx2.Client(trust_env=False) as browser,
    ):
        line = command.stderr.readline()
        assert line.startswith("Sign in at "), line + command.stderr.read()
        page = browser.get(line.split()[-1])
        redirect_uri = page.url.params["redirect_uri"]
        typed = {"login": "ann", "password": "any", "decision": "allow"}
        while not page.headers.get("location", "").startswith(redirect_uri):
            if page.is_redirect:
                page = browser.send(page.next_request)
            else:
                hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text)
                action = page.url.join(html.unescape(re.search(r' action="([^"]+)"', page.text)[1]))
                page = browser.post(
                    action, data=typed | {name: html.unescape(value) for name, value in hidden}
                )
        callback = page.headers["location"]
        assert browser.get(re.sub("state=", "state=other", callback)).status_code == 404
        if pastes:
            print(callback, file=command.stdin, flush=True)
        else:
            assert "close this page" in browser.get(callback).text
        assert (command.wait(30), command.stdout.read()) == (0, "Signed in.\n"), command.stderr.read()


def test_a_login_serves_every_command_until_the_logout(bank, tiebeam, home, stdio):
    assert "tiebeam login" in tiebeam("list", bank, code=1)
    assert "tiebeam login" in tiebeam("install", "claude-desktop", "--url", bank, code=1)
    log_in(bank)
    assert "bank://ledger" in tiebeam("list", bank)
    assert "listing    passed" in tiebeam("check", bank)
    assert "bank:read" in tiebeam("login")

    tokens = store.load(bank).tokens
    for file in (
        path
        for path in home.rglob("*")
        if path.is_file() and "logins" in str(path) and path.suffix != ".lock"
    ):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert tokens.refresh_token.encode() not in file.read_bytes()

    log_in(bank, "--scope", "bank:write", pastes=True)
    assert {"bank:read", "bank:write"} <= set(store.load(bank).tokens.scope.split())
    assert "#ann" in tiebeam("call", "freeze", "--server", bank)

    assert "works" in tiebeam("install", "claude-desktop", "--url", bank)
    [entry] = json.loads(next(home.rglob("claude_desktop_config.json")).read_text())["mcpServers"].values()
    assert "#ann" in value_of(stdio(command=[entry["command"], *entry["args"]]).call("freeze"))

    assert "Logged out" in tiebeam("login", bank, "--logout")
    assert "status 401" in tiebeam("list", bank, code=1)


def test_a_login_at_tiebeams_own_sign_in(serve, tiebeam, cleanup, tmp_path):
    provider, port = cleanup.enter_context(contextlib.closing(Provider())), free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    (config := tmp_path / "t.toml").write_text(f"""
        public_url = "{url}"
        sign_in = "{provider.issuer}"
        sign_in_client_id = "bank"
        sign_in_client_secret = "{CLIENT_SECRET}"
        roles.staff = {{ members = ["domain:example.com"], scopes = ["math"] }}
        toolsets.math = {{ kind = "calculator", scopes = ["math"] }}
    """)
    serve(config, port=port)
    log_in(url)
    assert '"42"' in tiebeam("call", "math_calculate", "6*7", "--server", url)


def test_processes_that_refresh_at_once_keep_the_login(bank, tiebeam):
    log_in(bank)
    for spoil in ({"renew_at": 1}, {"access_token": "refused"}):
        saved = store.load(bank)
        for name, value in spoil.items():
            setattr(saved.tokens, name, value)
        store.save(saved)
        with ThreadPoolExecutor(4) as pool:
            assert all(
                "bank://ledger" in text for text in pool.map(lambda _: tiebeam("list", bank), range(4))
            )
        assert store.load(bank).tokens.refresh_token not in (None, saved.tokens.refresh_token)

    saved.tokens.access_token = "refused"  # With a refresh token that has been used up.
    store.save(saved)
    assert "tiebeam login" in tiebeam("list", bank, code=1)


def test_claude_desktop_gets_a_token_that_its_file_does_not_hold(serve, tiebeam, home, monkeypatch, stdio):
    url = serve(None, env={"TIEBEAM_TOKEN": TOKEN}).url
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("T", "wrong")
    assert "401" in tiebeam("install", "claude-desktop", "--url", url, "--token-env", "T", code=1)
    assert "no logins" in tiebeam("login")
    monkeypatch.setenv("T", TOKEN)
    assert "works" in tiebeam("install", "claude-desktop", "--url", url, "--token-env", "T")
    assert not any(TOKEN.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())

    [entry] = json.loads(next(home.rglob("claude_desktop_config.json")).read_text())["mcpServers"].values()
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.delenv("T")
    monkeypatch.setenv("TIEBEAM_STATE", str(home / "relay.db"))
    relay = stdio(command=[entry["command"], *entry["args"]], env=entry["env"])
    assert relay.call("calculate", expression="6*7")["result"]["structuredContent"]["value"] == "42"


def test_a_login_is_replaced_while_it_is_read():
    url = "https://shop.example/mcp"
    store.save(store.Saved(url, Tokens("0")))

    def renew():
        for number in range(100):
            store.save(store.Saved(url, Tokens(str(number))))

    with ThreadPoolExecutor(1) as pool:
        renewing = pool.submit(renew)
        while not renewing.done():
            assert store.load(url)
        renewing.result()
    assert store.load(url).tokens.access_token == "99"


def test_a_kept_token_goes_to_its_own_url_alone(serve, tiebeam, website, monkeypatch):
    url = serve(None, env={"TIEBEAM_TOKEN": TOKEN}).url
    monkeypatch.setenv("T", TOKEN)
    tiebeam("login", url, "--token-env", "T")
    assert "calculate" in tiebeam("list", url + "/")
    assert "401" in tiebeam("list", url, "--header", "Authorization: Bearer another", code=1)
    other, seen = website({"/mcp": (401, {}, b"")})
    tiebeam("list", f"{other}/mcp", code=1)
    assert "Authorization" not in seen[0]
    assert os.environ["T"] not in tiebeam("login")
