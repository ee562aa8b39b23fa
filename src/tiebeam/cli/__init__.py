"""The `tiebeam` command. Each subcommand is the module of its name, imported only when it is used."""

import os
from typing import Any

import click

from tiebeam import __version__
from tiebeam.collector import import_for_good
from tiebeam.errors import DefinitionError

_PLUMBING = ("options", "terminal")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        names = [
            name.removesuffix(".py") for name in os.listdir(os.path.dirname(__file__)) if name.endswith(".py")
        ]
        return sorted(name for name in names if not name.startswith("_") and name not in _PLUMBING)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_for_good(f"tiebeam.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DefinitionError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="tiebeam")
def main() -> None:
    """Build and run Model Context Protocol servers."""
