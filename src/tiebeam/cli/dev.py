import sys
from typing import Any

import click

from tiebeam import settings
from tiebeam.cli.options import given, setting_options
from tiebeam.serve.process import serve_target


@click.command("dev")
@click.argument("target", required=False)
@setting_options()
def command(target: str | None, **flags: Any) -> None:
    """Serve TARGET, apply each change to it without dropping clients, and show every message on stderr.

    At a terminal it serves HTTP, since no client holds its input there. Started by a client, it serves stdio.
    While auth is off, callers hold every scope.
    """
    defaults: dict[str, Any] = {"wire_log": "-", "workers": 1, "anonymous_scopes": ["*"]}
    if sys.stdin.isatty():
        defaults["http"] = True
    serve_target(target, defaults | settings.from_environment() | given(flags) | {"reload": True})
