import asyncio
import contextlib
import sys
import threading
import webbrowser

import click

from tiebeam.cli import servers
from tiebeam.cli.terminal import plain, reporting_failures
from tiebeam.client import Client
from tiebeam.client.http import Http
from tiebeam.client.oauth import store
from tiebeam.client.oauth.browser import LoopbackBrowser
from tiebeam.client.oauth.issuers import OAuthClient, Tokens
from tiebeam.client.oauth.login import InteractiveLogin, log_out


@click.command("login")
@click.argument("url", required=False)
@click.option("--scope", "scopes", multiple=True, metavar="NAME", help="Ask for this scope. Repeatable.")
@click.option(
    "--client-id", metavar="ID", help="A client that you registered, or its metadata document's URL."
)
@click.option("--client-secret-env", metavar="NAME", help="The variable that holds that client's secret.")
@click.option("--issuer", metavar="URL", help="Where that client is registered, if not on the server's host.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Of http://127.0.0.1:PORT/callback.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option(
    "--token-env", metavar="NAME", help="Keep the bearer token in this variable, instead of signing in."
)
@click.option("--logout", is_flag=True, help="Revoke and forget the login.")
def command(
    url: str | None,
    scopes: tuple[str, ...],
    client_id: str | None,
    client_secret_env: str | None,
    issuer: str | None,
    port: int,
    no_browser: bool,
    token_env: str | None,
    logout: bool,
) -> None:
    """Sign in to the server at URL, for call, list, check, chat and the gateway. With no URL, list the logins."""
    if url is None:
        if logout or token_env or client_id or scopes:
            raise click.UsageError("Give the server's URL.")
        _list()
        return
    servers.check_url(url)
    if (client_secret_env or issuer) and not client_id:
        raise click.UsageError(f"{'--issuer' if issuer else '--client-secret-env'} needs --client-id.")
    with reporting_failures():
        if logout:
            click.echo("Logged out." if asyncio.run(log_out(url)) else "There is no login for that URL.")
        elif token_env:
            asyncio.run(_keep_token(url, servers.read_variable(token_env)))
            click.echo("The token works, and is kept.")
        else:
            secret = servers.read_variable(client_secret_env) if client_secret_env else None
            client = OAuthClient(client_id, secret) if client_id else None
            asyncio.run(_sign_in(url, " ".join(scopes).split(), client, issuer, port, not no_browser))
            click.echo("Signed in.")


def _list() -> None:
    lines = [
        f"{saved.url}  {saved.issuer.issuer if saved.issuer else 'a token'}  {saved.tokens.scope or ''}".rstrip()
        for saved in store.load_all()
    ]
    click.echo(plain("\n".join(sorted(lines))) or "There are no logins.")


async def _keep_token(url: str, token: str) -> None:
    async with Client(Http(url, {"Authorization": f"Bearer {token}"})) as client:
        await client.list_tools()
    store.save(store.Saved(url, Tokens(token)))


async def _sign_in(
    url: str, scopes: list[str], client: OAuthClient | None, issuer: str | None, port: int, opens: bool
) -> None:
    loop = asyncio.get_running_loop()

    def show(address: str) -> None:
        click.echo(f"Sign in at {plain(address)}", err=True)
        if opens:  # Opening may block until the browser closes.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        click.echo("If the browser is on another machine, paste the address at which it ends up.", err=True)
        threading.Thread(target=read_pasted, daemon=True).start()

    def read_pasted() -> None:
        # Unbuffered, since a thread that holds the lock of sys.stdin would abort the exit.
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            for line in open(sys.stdin.fileno(), "rb", buffering=0, closefd=False):  # noqa: SIM115
                loop.call_soon_threadsafe(browser.take, line.decode())

    async with LoopbackBrowser(show, port) as browser:
        login = InteractiveLogin(url, browser, client=client, issuer=issuer, scopes=scopes, afresh=True)
        async with Client(Http(url, credentials=login)) as session:
            await session.list_tools()
            if not login.has_signed_in:  # Some servers ask for a token only when a tool is called.
                click.echo("The server lists its tools without a sign-in.", err=True)
                await login.sign_in({})
