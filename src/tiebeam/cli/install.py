from pathlib import Path

import click

from tiebeam.cli import servers
from tiebeam.cli.installing import entries, installer
from tiebeam.cli.installing.clients import CLIENTS, Client
from tiebeam.cli.installing.configs import Config
from tiebeam.cli.options import F, server_option
from tiebeam.cli.terminal import plain
from tiebeam.protocol.wire import Json


def entry_options(command: F) -> F:
    """The options that choose a client's file and an entry in it."""
    for option in (
        click.option(
            "--file", type=click.Path(dir_okay=False, path_type=Path), help="Edit this config file."
        ),
        click.option(
            "--scope",
            type=click.Choice(["workspace", "user"]),
            help="By default the workspace, which is the current folder, if the client has such a scope.",
        ),
        click.option("--name", metavar="NAME", help="The entry's name. By default it follows the server."),
        click.option("--url", metavar="URL", help="A server that runs already."),
        server_option,
        click.argument("client_name", metavar="CLIENT", type=click.Choice(list(CLIENTS))),
    ):
        command = option(command)
    return command


@click.command("install", epilog=f"CLIENT is one of: {', '.join(CLIENTS)}.")
@entry_options
@click.option(
    "--env", multiple=True, metavar="NAME[=VALUE]", help="Pass a variable on, or set it. Repeatable."
)
@click.option("--token-env", metavar="NAME", help="The variable that holds a bearer token for --url.")
@click.option("--dev", is_flag=True, help="VS Code: restart on changes, and attach the debugger.")
@click.option("--print", "prints", is_flag=True, help="Only show the entry.")
@click.option("--link", is_flag=True, help="VS Code: only show the install link and command line.")
@click.option("--force", is_flag=True, help="Replace another entry of the same name.")
@click.option("--no-check", is_flag=True, help="Write the entry without trying the server.")
def command(
    client_name: str,
    target: str | None,
    url: str | None,
    name: str | None,
    scope: str | None,
    file: Path | None,
    env: tuple[str, ...],
    token_env: str | None,
    dev: bool,
    prints: bool,
    link: bool,
    force: bool,
    no_check: bool,
) -> None:
    """Add a server to CLIENT's config, after starting it once to see that it works."""
    client, here = CLIENTS[client_name], Path.cwd()
    for is_wrong, problem in (
        (url and (target or env or dev), "--url goes with none of --server, --env and --dev."),
        (token_env and not url, "--token-env needs --url."),
        ((dev or link) and client_name != "vscode", "--dev and --link are for vscode."),
        (
            dev and (scope == "user" or link),
            "VS Code watches only a workspace's servers, so --dev needs that.",
        ),
    ):
        if is_wrong:
            raise click.UsageError(problem)
    name = servers.name_for(name, target, url)
    path = file or client.file(scope, here)
    workspace = here if path == here / (client.workspace_file or "") and not link else None
    if url:
        entry = entries.for_url(client, url, token_env)
    else:
        entry = entries.for_target(client, target, env, cwd=None if workspace else here)
        entry = entries.with_own_state(entry, name, path)
    if dev:
        entry = entries.debugged(entries.watched(entry))
    if prints:
        click.echo(Config(client, None).text_with(name, entry), nl=False)
    if link:
        click.echo("\n".join(entries.vscode_links(name, entry)))
    if not (prints or link):
        if token_env and not no_check:
            servers.read_variable(token_env)
        if url and not client.has_http:
            installer.merged(client, path, name, entry, force)  # Refuse a taken name before a token is kept.
            installer.prepare_relay(client, url, token_env, check=not no_check)
        install(client, path, name, entry, workspace, force=force, check=not no_check)
        click.echo(client.next_step)


def install(
    client: Client, path: Path, name: str, entry: Json, workspace: Path | None, *, force: bool, check: bool
) -> None:
    whole = installer.merged(client, path, name, entry, force)
    if check:
        # Try `entry`, not `whole`: a stranger may have written the file, and its variables can run code.
        report = installer.prove(client, entry, workspace)
        if (verdict := installer.verdict(report, entry)) is None:
            raise click.ClickException(
                f"The server does not work as {client.title} would run it, so nothing was written. If it needs "
                f"a variable, add --env NAME; to write the entry anyway, --no-check.\n\n{plain(report.text())}"
            )
        click.echo(verdict)
    Config(client, path).save(name, whole)  # Read anew, since the client may have written meanwhile.
    click.echo(f"Wrote {name!r} to {path}{'' if whole == entry else ', keeping what else its entry held'}.")
