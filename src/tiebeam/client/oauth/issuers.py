"""Finding a server's authorization server, and asking that for tokens."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec
from msgspec import Struct

from tiebeam.addresses import is_loopback, reaches_this_machine
from tiebeam.client.errors import ConnectionFailed
from tiebeam.client.pool import Pool
from tiebeam.client.urls import basic_authorization, parse_url
from tiebeam.errors import DefinitionError, needs_extra, quoted
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json

TIMEOUT = 30
MAX_DOCUMENT_SIZE = 1 << 20
RENEW_EARLY = 60
"""A token is renewed this many seconds before it expires, but not in the first half of its life."""


class Issuer(Struct):
    """The metadata of RFC 8414, as far as it is used."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    client_id_metadata_document_supported: bool | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class Resource(Struct):
    """What a server says of itself by RFC 9728."""

    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None = None


class OAuthClient(Struct):
    """Our registration at an issuer."""

    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None
    private_key: str | None = None


class Tokens(Struct):
    access_token: str
    refresh_token: str | None = None
    scope: str | None = None
    renew_at: float | None = None

    @property
    def is_due(self) -> bool:
        return self.renew_at is not None and time.time() > self.renew_at


class Refused(ConnectionFailed):
    """The issuer said no, as opposed to being out of reach."""

    def __init__(self, subject: str, status: int, answer: Json) -> None:
        self.error = str(answer.get("error") or f"status {status}")
        detail = f"It says {quoted(answer['error_description'])}." if "error_description" in answer else ""
        message = f"Its authorization server refused {subject} with {quoted(self.error)}."
        super().__init__("sign-in", message, was_sent=False, status=401, detail=detail)


def cannot_sign_in(problem: str) -> ConnectionFailed:
    return ConnectionFailed(
        "sign-in", "The sign-in cannot go on.", was_sent=False, status=401, detail=problem
    )


def require_https(url: str) -> str:
    """Codes, secrets and tokens travel only encrypted, or within this machine."""
    with contextlib.suppress(DefinitionError):
        origin = parse_url(url).origin
        if origin.scheme == "https" or is_loopback(origin.host):
            return url
    raise cannot_sign_in(f"{quoted(url)} is not an https URL.")


async def fetch(
    url: str, headers: Mapping[str, str] | None = None, body: bytes | None = None
) -> tuple[int, Json]:
    """The status, and the answer if that is a JSON object."""
    pool, headers = Pool(), {"accept": "application/json", **(headers or {})}
    method = "GET" if body is None else "POST"
    try:
        async with asyncio.timeout(TIMEOUT):
            with await pool.send(method, require_https(url), headers, body or b"") as response:
                data = await response.read(MAX_DOCUMENT_SIZE)
    except TimeoutError:
        problem = f"Its authorization server did not answer within {TIMEOUT} s."
        raise ConnectionFailed("cannot-connect", problem, was_sent=False) from None
    except ConnectionFailed as failure:
        message = failure.message.replace("It cannot", "Its authorization server cannot")
        raise ConnectionFailed(failure.code, message, was_sent=False, detail=failure.detail) from None
    finally:
        pool.close()
    if response.status >= 500 or response.status == 429:
        problem = f"Its authorization server answered with HTTP status {response.status}."
        raise ConnectionFailed("cannot-connect", problem, was_sent=False)
    try:
        return response.status, wire.decode(data, type=Json)
    except (ValueError, RecursionError):
        return response.status, {}


async def _first_document(urls: list[str], kind: Any) -> Any:
    for url in dict.fromkeys(urls):
        status, document = await fetch(url)
        if status == 200 and document:
            try:
                return msgspec.convert(document, kind)
            except msgspec.ValidationError as error:
                raise cannot_sign_in(f"The metadata at {quoted(url)} is unusable: {error}.") from None
    return None


def _split(url: str) -> tuple[str, str]:
    return f"{urlsplit(url).scheme}://{parse_url(url).authority}", urlsplit(url).path.rstrip("/")


async def discover(
    url: str, challenge: Mapping[str, str], prefer: str | None = None
) -> tuple[Resource, Issuer]:
    """`prefer` is the issuer to take, should the server name several."""
    base, path = _split(require_https(url))
    well_known = f"{base}/.well-known/oauth-protected-resource"
    named = challenge.get("resource_metadata")
    _refuse_local(url, named)
    resource: Resource | None = await _first_document(
        [named] if named else [well_known + path, well_known], Resource
    )
    if resource is None or not resource.authorization_servers:
        return Resource(base + path, [base]), await _own_issuer(base)
    # If this server could name another as the resource, it would get a token that works at that other server.
    claimed = require_https(resource.resource)
    covers_path = f"{path}/".startswith(f"{_split(claimed)[1]}/")
    if parse_url(claimed).origin != parse_url(url).origin or not covers_path:
        raise cannot_sign_in(f"The server's metadata is for another server, {quoted(claimed)}.")
    name = prefer if prefer in resource.authorization_servers else resource.authorization_servers[0]
    _refuse_local(url, name)
    if (issuer := await find_issuer(str(name))) is None:
        raise cannot_sign_in(f"{quoted(name)} publishes no OAuth metadata.")
    return resource, issuer


def _refuse_local(source: str, *urls: str | None) -> None:
    """Metadata from a remote host must not point our requests at services on this machine."""
    if reaches_this_machine(parse_url(source).origin.host):
        return
    for url in filter(None, urls):
        if reaches_this_machine(parse_url(require_https(url)).origin.host):
            raise cannot_sign_in(f"{quoted(source)} points to this machine, at {quoted(url)}.")


async def find_issuer(name: str) -> Issuer | None:
    issuer = await _metadata(name)
    # Entra's endpoints for many tenants have a placeholder for the first part of the path.
    for_any_tenant = re.sub(r"^(https?://[^/]+/)[^/]+", r"\1{tenantid}", name.rstrip("/"))
    if issuer and issuer.issuer.rstrip("/") not in (name.rstrip("/"), for_any_tenant):
        raise cannot_sign_in(f"The metadata of {quoted(name)} is that of {quoted(issuer.issuer)}.")
    return issuer


async def _metadata(name: str) -> Issuer | None:
    base, path = _split(require_https(name))
    urls = [
        f"{base}/.well-known/oauth-authorization-server{path}",
        f"{base}/.well-known/openid-configuration{path}",
        f"{base}{path}/.well-known/openid-configuration",
    ]
    issuer: Issuer | None = await _first_document(urls, Issuer)
    if issuer:
        _refuse_local(
            name,
            issuer.issuer,
            issuer.token_endpoint,
            issuer.registration_endpoint,
            issuer.revocation_endpoint,
        )
    return issuer


async def _own_issuer(base: str) -> Issuer:
    """In revision 2025-03-26 a server is its own authorization server, with default paths."""
    issuer = await _metadata(base)
    if issuer and parse_url(require_https(issuer.issuer)).origin != parse_url(base).origin:
        # Such servers often copy their provider's metadata. Trust only what the provider itself publishes.
        issuer = await find_issuer(issuer.issuer)
    return issuer or Issuer(
        base,
        f"{base}/token",
        f"{base}/authorize",
        f"{base}/register",
        code_challenge_methods_supported=["S256"],
    )


async def post_form(issuer: Issuer, client: OAuthClient, url: str, form: Json) -> tuple[int, Json]:
    """Post a form with the client's credentials, by a method that the issuer supports."""
    headers, form = {"content-type": "application/x-www-form-urlencoded"}, present(**form)
    offered = issuer.token_endpoint_auth_methods_supported or ["client_secret_basic"]
    method = client.token_endpoint_auth_method or next(
        (each for each in ("client_secret_basic", "client_secret_post", "none") if each in offered), None
    )
    if client.private_key:
        form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        form |= {"client_id": client.client_id, "client_assertion": assertion(client, issuer.issuer)}
    elif not client.client_secret or method == "none":
        form["client_id"] = client.client_id
    elif method == "client_secret_post":
        form |= {"client_id": client.client_id, "client_secret": client.client_secret}
    else:
        headers["authorization"] = basic_authorization(
            quote_plus(client.client_id), quote_plus(client.client_secret)
        )
    return await fetch(url, headers, urlencode(form).encode())


def assertion(client: OAuthClient, audience: str) -> str:
    """The JWT of RFC 7523, signed as the kind of key suggests."""
    with needs_extra("oauth"):
        import jwt
        from cryptography.hazmat.primitives.asymmetric import ec, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
    try:
        key: Any = load_pem_private_key((client.private_key or "").encode(), None)
    except (ValueError, TypeError):
        raise DefinitionError("private_key must be a key in PEM form, without a password.") from None
    algorithm = "RS256" if isinstance(key, rsa.RSAPrivateKey) else "EdDSA"
    if isinstance(key, ec.EllipticCurvePrivateKey):
        algorithm = f"ES{min(key.curve.key_size, 512)}"
    now = int(time.time())
    claims = {"iss": client.client_id, "sub": client.client_id, "aud": audience, "iat": now, "exp": now + 300}
    return jwt.encode(claims | {"jti": secrets.token_urlsafe()}, key, algorithm)


async def request_tokens(issuer: Issuer, client: OAuthClient, **form: Any) -> Tokens:
    status, answer = await post_form(issuer, client, issuer.token_endpoint, form)
    token = answer.get("access_token")
    if status != 200 or not isinstance(token, str) or not (token.isascii() and token.isprintable()):
        raise Refused("to give a token", status, answer)
    texts = {name: value for name, value in answer.items() if isinstance(value, str)}
    tokens = Tokens(token, texts.get("refresh_token"), texts.get("scope"))
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if (life := float(answer["expires_in"])) > 0:
            tokens.renew_at = time.time() + max(life - RENEW_EARLY, life / 2)
    return tokens


def check_trusted(url: str, issuer: Issuer, pinned: str | None, option: str) -> None:
    """Call this before using a client that the user registered, or the server could direct its secret anywhere."""
    hosts = {parse_url(require_https(each)).origin.host for each in (url, issuer.token_endpoint)}
    if not (issuer.issuer.rstrip("/") == pinned.rstrip("/") if pinned else len(hosts) == 1):
        advice = f"If the client is registered there, set {option} to that."
        raise cannot_sign_in(f"The server names the issuer {quoted(issuer.issuer)}. {advice}")
