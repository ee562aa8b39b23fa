from pathlib import Path

import click

from tiebeam.cli import servers
from tiebeam.cli.install import entry_options
from tiebeam.cli.installing import installer
from tiebeam.cli.installing.clients import CLIENTS


@click.command("uninstall", epilog=f"CLIENT is one of: {', '.join(CLIENTS)}.")
@entry_options
def command(
    client_name: str,
    target: str | None,
    url: str | None,
    name: str | None,
    scope: str | None,
    file: Path | None,
) -> None:
    """Remove a server from CLIENT's config. Give its --name, or what you gave to install."""
    client = CLIENTS[client_name]
    path = file or client.file(scope, Path.cwd())
    served = None if name else url or servers.serve_command(target)[-1]
    name = name or servers.name_for(None, target, url)
    installer.uninstall(client, path, name, served)
    click.echo(f"Removed {name!r} from {path}.")
