"""Clients' metadata documents and keys. Every name here resolves to this test's own server on loopback."""

import asyncio
import contextlib
import json
import os
import secrets
import socket
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import jwt
import pytest

from tests.auth.logins import RETURN, SITE, replicas, signing_in
from tests.support.identity import new_key
from tests.support.processes import require
from tiebeam.auth.sign_in import documents, fetching

SIGNS = {"token_endpoint_auth_method": "private_key_jwt"}


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "app.pem"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=app.example"
    more = ["-addext", "subjectAltName=DNS:app.example", "-keyout", path, "-out", path]
    subprocess.run([require("openssl"), *command.split(), *more], check=True, capture_output=True)
    return path


@pytest.fixture
def host(pem, cleanup, monkeypatch):
    host = SimpleNamespace(answers={}, asked=[], connections=0, look_ups=[], go_on=threading.Event())
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "unused.example")  # With no variable, the system's proxy would count.
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.asked.append((self.headers["host"], self.path))
            if self.path.startswith("/slow"):
                host.go_on.wait()
            status, headers, body = host.answers.get(self.path, (404, {}, ""))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    class Host(ThreadingHTTPServer):
        def get_request(self):
            connection, address = super().get_request()
            host.connections += 1
            return tls.wrap_socket(connection, server_side=True), address

    server = cleanup.enter_context(Host(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    cleanup.callback(server.shutdown)
    cleanup.callback(host.go_on.set)
    host.port, resolve = server.server_port, socket.getaddrinfo

    def to_loopback(name, *rest, **options):
        host.look_ups.append(name)
        return resolve("127.0.0.1", *rest, **options)

    def publish(path, status=200, headers=None, **changes):
        url = f"https://app.example:{host.port}{path}"
        body = {"client_id": url, "client_name": "Described app", "redirect_uris": [RETURN]} | changes
        host.answers[path] = (status, headers or {}, json.dumps(body))
        return url

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    host.publish = publish
    return host


@pytest.fixture
async def app(provider):
    async with replicas(count=1, **signing_in(provider)) as visitor:
        yield visitor


@pytest.fixture
def loopback_counts_as_public(monkeypatch):
    monkeypatch.setattr(fetching, "is_public", lambda address: address == "127.0.0.1")


def test_which_addresses_are_public():
    private = """127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
        168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fd00:ec2::254 ff02::1
        fec0::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1"""
    assert [address for address in private.split() if fetching.is_public(address)] == []
    assert all(map(fetching.is_public, ["93.184.216.34", "172.32.0.1", "2606:4700::1", "64:ff9b::5db8:d822"]))


async def test_a_private_address_is_never_connected_to(app, host):
    host.publish("/client.json")
    for name in ("app.example", "localhost", "127.0.0.1", "127.1", "2130706433", "[::ffff:127.0.0.1]"):
        page = await app.authorize(client_id=f"https://{name}:{host.port}/client.json")
        assert (page.status_code, "could not be fetched" in page.text) == (400, True)
    assert host.connections == 0


async def test_a_client_signs_in_by_its_document(app, host, loopback_counts_as_public):
    both = {
        "token_endpoint_auth_method": "private_key_jwt",
        "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
        "jwks_uri": f"https://app.example:{host.port}/keys",
    }  # As in ChatGPT's.
    app.client_id = host.publish("/client.json", redirect_uris=[RETURN, "http://localhost/callback"], **both)
    page = await app.authorize(redirect_uri="http://localhost:4321/callback")
    assert "Described by app.example" in page.text
    assert (await app.authorize(redirect_uri="https://other.example/")).status_code == 400
    tokens = await app.sign_in()
    assert host.asked == [(f"app.example:{host.port}", "/client.json")]
    assert host.look_ups.count("app.example") == 1  # So the name cannot change its address in between.
    host.answers.clear()
    tokens = (await app.refresh(tokens, client_id="", **signed(app, new_key("EC")))).json()
    assert await app.call((await app.refresh(tokens)).json(), "balance") == 7


async def test_what_a_document_must_be(app, host, loopback_counts_as_public):
    good = host.publish("/good")
    for client_id, text in [
        (host.publish("/copied", client_id=good), "is not its URL"),
        (host.publish("/nameless", client_name=None), "lacks client_name"),
        (host.publish("/secret", token_endpoint_auth_method="client_secret_basic"), "must allow"),
        (host.publish("/keyless", token_endpoint_auth_method="private_key_jwt"), "needs either jwks"),
        (host.publish("/shape", redirect_uris="x"), "not valid"),
        (host.publish("/moved", 302, {"location": good}), "could not be fetched"),
        (host.publish("/large", padding="x" * 20_000), "could not be fetched"),
        (good.replace("app.example", "another.example"), "could not be fetched"),  # The certificate's name.
        *(
            (url, "plain https")
            for url in (good.replace("s:", ":"), good[:-5], f"{good}#a", f"{good}/../good")
        ),
        (good.replace("//", "//a:b@"), "plain https"),
    ]:
        page = await app.authorize(client_id=client_id)
        assert (page.status_code, text in page.text) == (400, True), client_id
    assert "/good" not in [path for _, path in host.asked]


async def test_the_cache_is_bounded_and_follows_the_headers(
    provider, host, loopback_counts_as_public, monkeypatch
):
    urls = {name: host.publish(f"/{name}") for name in "abc"}
    urls["n"] = host.publish("/n", headers={"cache-control": "no-store"})
    monkeypatch.setattr(documents, "MAX_REMEMBERED", 2)
    async with replicas(count=1, **signing_in(provider)) as app:
        for name in "aabcann":
            assert (await app.authorize(client_id=urls[name])).status_code == 200
    assert "".join(path[1] for _, path in host.asked) == "abcann"


async def test_documents_can_be_turned_off(provider, host, loopback_counts_as_public):
    async with replicas(count=1, **signing_in(provider, sign_in_no_documents=True)) as app:
        metadata = (await app.get("/.well-known/oauth-authorization-server")).json()
        assert metadata["client_id_metadata_document_supported"] is False
        assert (await app.authorize(client_id=host.publish("/a"))).status_code == 400
        assert "Send jwks" in (await app.register(**SIGNS, jwks_uri=host.publish("/keys"))).text
    assert host.connections == 0


@pytest.fixture
async def tunnels(host, monkeypatch):
    """What a proxy is asked to connect to. Whatever that is, it connects to this test's own server."""

    async def copy(source, sink):
        with contextlib.closing(sink), contextlib.suppress(ConnectionError):
            while data := await source.read(65536):
                sink.write(data)

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", host.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    asked = []
    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        yield asked


async def test_a_proxy_is_asked_only_for_a_checked_address_or_a_known_host(app, host, tunnels, monkeypatch):
    async def status(path):
        return (await app.authorize(client_id=host.publish(path))).status_code

    assert (await status("/private"), tunnels) == (400, [])
    monkeypatch.setattr(fetching, "is_public", lambda address: address == "127.0.0.1")
    assert (await status("/public"), tunnels) == (200, [f"127.0.0.1:{host.port}"])

    monkeypatch.setattr(fetching, "KNOWN_HOSTS", {"app.example"})
    host.look_ups.clear()
    assert (await status("/known"), tunnels[1:]) == (200, [f"app.example:{host.port}"])
    assert "app.example" not in host.look_ups

    monkeypatch.setenv("no_proxy", "app.example")
    assert (await status("/direct"), len(tunnels)) == (200, 2)
    monkeypatch.setattr(fetching, "is_public", lambda address: False)
    assert await status("/known-but-private") == 400


def public(key, kid="first"):
    return {"keys": [{**jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True), "kid": kid}]}


def signed(app, key, kid="first", algorithm="ES256", **changes):
    claims = {"iss": app.client_id, "sub": app.client_id, "aud": f"{SITE}/oauth/token"}
    claims |= {"exp": time.time() + 60, "jti": secrets.token_hex(8)} | changes
    return {
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": jwt.encode(
            {name: value for name, value in claims.items() if value is not None}, key, algorithm, {"kid": kid}
        ),
    }


@pytest.mark.parametrize("described_by", ["document", "registration"])
async def test_a_client_that_offers_only_private_key_jwt_must_sign(
    app, host, loopback_counts_as_public, described_by
):
    key = new_key("EC")
    if described_by == "document":
        app.client_id = host.publish("/client.json", **SIGNS, jwks_uri=host.publish("/keys", **public(key)))
    else:
        app.client_id = (await app.register(**SIGNS, jwks=public(key))).json()["client_id"]
    code, now = (await app.answer())["code"], time.time()
    wrong = [
        *({name: None} for name in ("iss", "sub", "aud", "exp", "jti")),
        *({name: "other"} for name in ("iss", "sub", "aud", "exp", "nbf")),
        {"aud": [SITE, "https://other.example"]},
        {"exp": now - 120},
        {"exp": now + 86400},
        {"nbf": now + 600},
    ]
    for form in (
        {},
        signed(app, new_key("EC")),
        signed(app, None, algorithm="none"),
        signed(app, "k" * 32, algorithm="HS256"),
        signed(app, key) | {"client_assertion_type": "other"},
        *(signed(app, key, **changes) for changes in wrong),
    ):
        refusal = await app.redeem(code, **form)
        assert (refusal.status_code, refusal.json()["error"]) == (401, "invalid_client"), form
    tokens = (await app.redeem(code, client_id="", **(used := signed(app, key)))).json()
    assert [(await app.refresh(tokens, **form)).status_code for form in ({}, used)] == [401, 401]
    form = signed(app, key, aud=SITE)
    first, again = [(await app.refresh(tokens, **form)).json() for _ in range(2)]
    assert first["refresh_token"] == again["refresh_token"]
    revoke = {"token": first["refresh_token"], "client_id": app.client_id}
    assert (await app.post("/oauth/revoke", data=revoke)).status_code == 401
    assert (await app.post("/oauth/revoke", data=revoke | signed(app, key))).status_code == 200
    assert await app.call(first) == 401


async def test_strangers_slow_documents_hold_up_no_client_that_is_in_use(
    app, host, loopback_counts_as_public, monkeypatch
):
    key, uncached = new_key("EC"), {"headers": {"cache-control": "no-store"}}
    keys = host.publish("/keys", **uncached, **public(key))
    app.client_id = host.publish("/client.json", **uncached, **SIGNS, jwks_uri=keys)
    tokens = (await app.redeem((await app.answer())["code"], **signed(app, key))).json()

    paths = [f"/slow/{number}" for number in range(documents.MAX_FETCHES_FROM_ONE_HOST)]
    slow = asyncio.gather(*(app.authorize(client_id=host.publish(path)) for path in paths))
    async with asyncio.timeout(10):
        while not {path for _, path in host.asked}.issuperset(paths):
            await asyncio.sleep(0.01)
    assert (await app.authorize(client_id=host.publish("/new"))).status_code == 503
    assert (await app.authorize()).status_code == 200
    assert (await app.refresh(tokens, **signed(app, key))).status_code == 200
    monkeypatch.setattr(fetching, "KNOWN_HOSTS", {"app.example"})
    assert (await app.authorize(client_id=host.publish("/new"))).status_code == 200
    host.go_on.set()
    await slow


async def test_a_clients_keys_rotate_and_their_outage_signs_nobody_out(app, host, monkeypatch):
    old, new = new_key("EC"), new_key("EC")
    registered = await app.register(**SIGNS, jwks_uri=host.publish("/keys", **public(old)))
    app.client_id = registered.json()["client_id"]
    code = (await app.answer())["code"]
    assert ((await app.redeem(code, **signed(app, old))).status_code, host.connections) == (503, 0)

    monkeypatch.setattr(fetching, "is_public", lambda address: address == "127.0.0.1")
    await app.redeem(code[:-4] + "aaaa", **signed(app, old))
    assert host.connections == 0  # Only a genuine code or token leads to a fetch.
    tokens = (await app.redeem(code, **signed(app, old))).json()

    monkeypatch.setattr("tiebeam.auth.sign_in.assertions.FETCH_INTERVAL", 0)
    host.answers.clear()
    failure = await app.refresh(tokens, **signed(app, new, "second"))
    assert (failure.json()["error"], failure.headers["retry-after"]) == ("temporarily_unavailable", "5")
    host.publish("/keys", **public(new, "second"))
    tokens = (await app.refresh(tokens, **signed(app, new, "second"))).json()
    assert (await app.refresh(tokens, **signed(app, old))).status_code == 401
    assert await app.call(tokens, "balance") == 7
