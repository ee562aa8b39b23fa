import os
import shutil
import sys

import click
import msgspec

from tiebeam import sources
from tiebeam.cli import servers
from tiebeam.cli.checking import walk
from tiebeam.cli.options import server_option
from tiebeam.cli.terminal import header_option, plain
from tiebeam.client import Transport
from tiebeam.client.http import Http
from tiebeam.client.oauth.login import Login
from tiebeam.client.stdio import Stdio


@click.command("check")
@click.argument("words", nargs=-1, metavar="[FILE | URL | -- COMMAND...]")
@server_option
@click.option("--url", metavar="URL", help="A running server.")
@click.option("--token-env", metavar="NAME", help="The variable that holds a bearer token for the URL.")
@header_option
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=servers.START_SECONDS,
    show_default=True,
    metavar="N",
    help="Seconds for each stage.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def command(
    words: tuple[str, ...],
    target: str | None,
    url: str | None,
    token_env: str | None,
    headers: dict[str, str],
    timeout: float,
    as_json: bool,
) -> None:
    """Find out why a server does not work in a client, and exit with 1 on any error.

    It takes a Tiebeam target, or any MCP server by URL or command. It calls no tool.
    """
    if sum(map(bool, (words, target, url))) > 1:
        raise click.UsageError("Give one of --server, a URL and a command.")
    named = words[0] if len(words) == 1 else target or ""
    is_program = sys.platform != "win32" and shutil.which(named)  # Windows cannot start a .py file.
    if sources.is_url(named):
        url = named
    elif sources.is_config(named) or (sources.is_python_file(named) and not is_program):
        target, words = named, ()
    transport: Transport
    if url:
        if token_env:
            headers["Authorization"] = f"Bearer {servers.read_variable(token_env)}"
        transport = Http(servers.check_url(url), headers, Login(url))
    elif headers or token_env:
        raise click.UsageError("--header and --token-env need a URL.")
    elif words:
        transport = Stdio(words, os.environ, keeps_stderr=True)
    else:
        transport = Stdio(
            servers.serve_command(target), {**os.environ, **servers.ON_STDIO}, keeps_stderr=True
        )
    report = walk.check(transport, timeout)
    click.echo(msgspec.json.format(msgspec.json.encode(report)) if as_json else plain(report.text()))
    sys.exit(int(not report.ok))
