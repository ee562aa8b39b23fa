"""Proxies and private authorities, all on loopback."""

import asyncio
import contextlib
import datetime
import os
import ssl
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import JSONResponse
from yarl import URL

from tests.support.apis import recording
from tests.support.processes import free_port
from tiebeam import DefinitionError, config
from tiebeam.testing import Client
from tiebeam.toolsets import http, openapi
from tiebeam.toolsets.http.network import Network

DOCUMENT = {"openapi": "3.1.0", "paths": {"/ping": {"get": {"operationId": "ping"}}}}


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A self-signed certificate with its key, which serves as authority, server and client."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName("api.test")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(hosts, False).sign(key, hashes.SHA256())
    form = serialization.Encoding.PEM
    secret = key.private_bytes(form, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path_factory.mktemp("tls") / "ca.pem").write_bytes(certificate.public_bytes(form) + secret)
    return path


@pytest.fixture(scope="module")
def secure(pem):
    with recording(lambda _: JSONResponse(DOCUMENT), ssl_certfile=pem) as (url, _):
        yield f"https://localhost:{URL(url).port}"


@contextlib.asynccontextmanager
async def proxy(to, status=b"200 OK"):
    """It sends everything to one URL, whatever host is asked for. Yields its own URL and the heads that it got."""
    heads = []

    async def pipe(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(to).port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 %s\r\n\r\n" % status)
        else:
            far_writer.write(head)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://user:open-sesame@127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def ping(url, **options):
    tools = {"ping": {"method": "POST", "path": "/ping"}}
    async with Client(http.create_server(url, tools=tools, **options)) as client:
        return await client.call_tool("ping")


async def test_a_private_authority(secure, pem):
    error = (await ping(secure)).error
    reason = "" if sys.platform == "win32" else "self"  # Windows has its own words, in the user's language.
    assert (f"certificate is not trusted: {reason}" in error["message"], "ca_file" in error["hint"]) == (
        True,
        True,
    )
    assert (error["code"], error["retryable"]) == ("UPSTREAM_ERROR", False)
    assert (await ping(secure, ca_file=pem)).data == DOCUMENT
    other_name = await ping(secure.replace("localhost", "127.0.0.1"), ca_file=pem)
    assert "mismatch" in other_name.error["message"]
    with pytest.raises(DefinitionError, match=r"certificate is not trusted.*ca_file"):
        openapi.create_server(f"{secure}/api.json", secure)
    (path := pem.with_name("t.toml")).write_text(f"""
        toolsets.api = {{ kind = "openapi", document = "{secure}/api", base_url = "{secure}", ca_file = "ca.pem" }}
    """)
    async with Client(config.load(path)) as client:
        assert (await client.call_tool("api_ping")).data == DOCUMENT
    for bad in (path, path.with_name("absent.pem")):
        with pytest.raises(DefinitionError, match="ca_file must be a PEM file"):
            await ping(secure, ca_file=bad)


async def test_the_systems_authorities_are_trusted(secure, pem, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert (await ping(secure)).data == DOCUMENT


async def test_a_client_certificate(pem):
    with recording(ssl_certfile=pem, ssl_ca_certs=str(pem), ssl_cert_reqs=ssl.CERT_REQUIRED) as (
        url,
        requests,
    ):
        url = f"https://localhost:{URL(url).port}"
        assert ((await ping(url, ca_file=pem)).is_error, requests) == (True, [])
        assert (await ping(url, ca_file=pem, client_cert=pem)).data == {}


async def test_a_companys_proxy(secure, pem, monkeypatch):
    async with proxy(secure) as (address, heads):
        monkeypatch.setenv("HTTPS_PROXY", address)
        assert ((await ping(secure, ca_file=pem)).data, heads) == (DOCUMENT, [])
        assert (await ping("https://api.test", ca_file=pem, headers={"X-Key": "private"})).data == DOCUMENT
    assert (heads[0].startswith(b"CONNECT api.test:443"), b"private" in heads[0]) == (True, False)
    assert b"Basic dXNlcjpvcGVuLXNlc2FtZQ==" in heads[0]
    with recording(lambda request: JSONResponse(dict(request.headers))) as (url, _):
        async with proxy(url) as (address, heads):
            echoed = (await ping("http://api.test", proxy=address)).data
    assert (echoed["host"], echoed["proxy-authorization"]) == ("api.test", "Basic HIDDEN")


async def test_a_failing_proxy_is_named(secure):
    async with proxy(secure, b"407 Who are you") as (address, _):
        refused = await ping("https://api.test", proxy=address)
    assert ("proxy answered 407" in refused.text, "sesame" in refused.text) == (True, False)
    error = (await ping("https://api.test", proxy=f"127.0.0.1:{free_port()}")).error
    assert (error["code"], "through the proxy" in error["message"]) == ("UNAVAILABLE", True)


def test_which_hosts_go_through_the_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".inside.test, 10.0.0.0/8,port.test:8443")
    direct = ["a.inside.test", "10.1.2.3", "port.test:8443", "localhost", "[::1]", "127.0.0.2"]
    for host in (*direct, "outside.test", "192.0.2.1", "port.test"):
        assert Network().proxy_for(URL(f"https://{host}")) == (
            None if host in direct else URL("http://proxy.test:3128")
        )
    assert Network(proxy="").proxy_for(URL("https://outside.test")) is None
    monkeypatch.setenv("https_proxy", "socks5://proxy.test")
    with pytest.raises(DefinitionError, match="HTTPS_PROXY must be like"):
        http.create_server("https://outside.test", tools={})
