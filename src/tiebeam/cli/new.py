from pathlib import Path

import click

from tiebeam.cli import scaffold, servers
from tiebeam.cli.install import install
from tiebeam.cli.installing import entries
from tiebeam.cli.installing.clients import CLIENTS


@click.command("new")
@click.argument("folder", metavar="NAME", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--client",
    "client_name",
    type=click.Choice([name for name, client in CLIENTS.items() if client.workspace_file]),
    default="vscode",
    show_default=True,
    help="Whose config to write.",
)
def command(folder: Path, client_name: str) -> None:
    """Start a project in the folder NAME: a tool, a resource, a prompt, tests, a package and the editor's config."""
    client, target = CLIENTS[client_name], str(folder / "server.py")
    name = servers.name_for(None, target, None)
    scaffold.create(folder, name=name, client=client_name, config=str(client.workspace_file))
    click.echo(f"Made {folder}. Its README.md says how to run and test it.")
    entry = entries.for_target(client, target, ())
    entry = entries.watched(entry) if client_name == "vscode" else entry
    install(client, client.file("workspace", folder), name, entry, folder, force=False, check=True)
    click.echo(f"Open that folder. {client.next_step}")
