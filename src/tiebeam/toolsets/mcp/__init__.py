"""Another MCP server, by command or URL, behind this one's auth, limits and logs.

`upstream` keeps one connection alive, `per_caller` one for each caller. `mirror` offers what the server lists, and
`relay` passes each request on. `gateway` ties them to a worker.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from tiebeam import DefinitionError, Server
from tiebeam.client import Transport, checked_revision
from tiebeam.client.http import Credentials, Http
from tiebeam.client.stdio import Stdio, basic_environment
from tiebeam.toolkit import Secrets, checked_headers, is_secret_name
from tiebeam.toolsets.mcp.gateway import Gateway
from tiebeam.toolsets.mcp.options import Options

_Seconds = Annotated[float, Field(gt=0)]
_Connect = Callable[[Credentials | None, bool], Transport]
_OwnCredentials = Callable[[bool], Credentials | None]
_SHORTEST_SECRET = 8


def create_server(
    *,
    command: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    login: bool | None = None,
    client_id: str | None = None,
    client_secret: str | None = None,
    private_key: str | None = None,
    issuer: str | None = None,
    oauth_scopes: Sequence[str] = (),
    account: str | None = None,
    protocol_version: str | None = None,
    required: bool = False,
    startup_wait: Annotated[float, Field(ge=0)] = 5,
    hang_timeout: _Seconds = 30,
    per_caller: bool = False,
    max_callers: Annotated[int, Field(gt=0)] | None = None,
    idle_timeout: _Seconds = 1800,
    serial: bool = False,
    sampling: bool = True,
    roots: bool = False,
    instructions: bool | None = None,
    name: str = "upstream",
    folder: Path = Path(),
) -> Server:
    """Another server's tools, resources and prompts, which appear once this one has started.

    Args:
        command: The program and its arguments, for a server on stdio.
        env: Its environment, beyond PATH, HOME and the like. It inherits nothing else.
        cwd: Where it runs. The config file's folder by default.
        url: Instead, a Streamable HTTP or HTTP+SSE endpoint.
        headers: Sent with every request to the URL, such as Authorization.
        login: Use the login that `tiebeam login` made for the URL. By default it is not lent to HTTP callers.
        client_id: Get tokens for the URL by OAuth's client credentials grant, as this client.
        client_secret: That client's secret.
        private_key: Instead of a secret, its private key in PEM form.
        issuer: The only authorization server that may see the secret. Needed unless it is on the URL's host.
        oauth_scopes: The scopes to ask for. By default, those that the URL names.
        account: Send each caller's own token for this entry of `accounts`.
        protocol_version: Speak this revision, without trying the latest first.
        required: Refuse to start without it.
        startup_wait: Seconds that start-up waits for it, unless it is required.
        hang_timeout: Seconds of silence after which it counts as hung.
        per_caller: Give each caller a process or session of their own, for a server that keeps state.
        max_callers: How many may have one at a time: 50 for a command, 1,000 for a URL.
        idle_timeout: Seconds without a call after which a caller's own is ended.
        serial: Send it one request at a time, so that a question always has one possible caller.
        sampling: Let it ask the caller's model.
        roots: Let it ask for the caller's roots. Allow this only with `per_caller`, or for one caller.
        instructions: Pass its instructions on. By default, unless all of its tools need a scope.
        name: The server's name.
        folder: What `cwd` is relative to.
    """
    if bool(command) == bool(url) or isinstance(command, str):
        raise DefinitionError('Give either a url, or a command such as ["npx", "-y", "some-server"].')
    if url and (env or cwd):
        raise DefinitionError("env and cwd go with command.")
    if command and (headers or login or client_id or account):
        raise DefinitionError("headers, login, client_id and account go with url.")
    has_one_proof = bool(client_secret) != bool(private_key)
    if not (client_id and has_one_proof) and (
        client_id or client_secret or private_key or issuer or oauth_scopes
    ):
        raise DefinitionError(
            "Client credentials are a client_id, and either a client_secret or a private_key."
        )
    secrets, sent = Secrets(), checked_headers(headers)
    if sum(map(bool, (login, client_id, "authorization" in sent))) > 1:
        raise DefinitionError("Give only one of login, client credentials and an Authorization header.")
    secrets.add_credentials(sent)
    for variable, value in (env or {}).items():
        if is_secret_name(variable) and len(value) >= _SHORTEST_SECRET:
            secrets.add(value)
    connect = _by_url(url, sent) if url else _by_command(command or (), env or {}, folder / (cwd or ""))
    if url and client_id:
        credentials = _client_credentials(url, client_id, client_secret, private_key, oauth_scopes, issuer)
    else:
        # With an account the login only reads the lists, so no caller acts under it.
        credentials = _login(url, True if account and login is None else login)
    questions = {"elicitation": True, "sampling": sampling, "roots": roots}
    options = Options(
        name=name,
        connect=connect,
        credentials=credentials,
        secrets=secrets,
        account=account,
        protocol_version=protocol_version and checked_revision(protocol_version).version,
        required=required,
        startup_wait=startup_wait,
        hang_timeout=hang_timeout,
        per_caller=per_caller,
        max_callers=max_callers or (1000 if url else 50),
        idle_timeout=idle_timeout,
        serial=serial,
        questions=frozenset(name for name, is_allowed in questions.items() if is_allowed),
        instructions=instructions,
    )
    server = Server(name)
    server.use(Gateway(server, options))
    return server


def _by_command(command: Sequence[str], env: Mapping[str, str], cwd: Path) -> _Connect:
    return lambda *_: Stdio(list(command), basic_environment() | dict(env), cwd)


def _by_url(url: str, headers: dict[str, str]) -> _Connect:
    if not url.lower().startswith(("http://", "https://")):
        raise DefinitionError("url must start with http:// or https://.")
    Http(url, headers)  # A mistake must stop start-up, and not only each attempt to connect.
    return lambda credentials, as_caller: Http(url, headers, credentials, credentials_win=as_caller)


def _login(url: str | None, is_wanted: bool | None) -> _OwnCredentials:
    """A login is one person's, who may have made it for the command line. Only `login = true` lends it to others."""

    def credentials(serves_http: bool) -> Credentials | None:
        if not url or is_wanted is False or (serves_http and not is_wanted):
            return None
        from tiebeam.client.oauth.login import Login

        return Login(url)

    return credentials


def _client_credentials(
    url: str, id: str, secret: str | None, key: str | None, scopes: Sequence[str], issuer: str | None
) -> _OwnCredentials:
    from tiebeam.client.oauth.credentials import ClientCredentials, checked_client

    client = checked_client(id, secret, key)
    return lambda _: ClientCredentials(url, client, scopes, issuer)
