"""What the commands that work on a server's state have in common."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TextIO, TypeVar

import click

from tiebeam import settings, state
from tiebeam.cli.on_state.own_state import refuse_own_state
from tiebeam.cli.options import F, given, server_option, setting_options
from tiebeam.errors import inert
from tiebeam.serve import targets
from tiebeam.settings import Settings
from tiebeam.state import StateUnavailable, Store

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def state_options(command: F) -> F:
    """--server and --state. The command passes their values on to `run_on_state`."""
    return server_option(setting_options("state")(command))


def need_a_server(target: str | None, **flags: Any) -> None:
    """Refuse the default target: the calculator's empty list could be mistaken for that of the user's server."""
    if target is None and "state" not in settings.from_environment() | given(flags):
        raise click.UsageError("Say whose: give the --server or --state that tiebeam serve has.")


def run_on_state(
    subject: str, action: Callable[[Store, Settings], Awaitable[T]], target: str | None, **flags: Any
) -> T:
    """Run the action on the state that `tiebeam serve` would use, and say on stderr which that is."""
    server = targets.load(target)
    outside = settings.from_environment() | given(flags)
    if "state" not in outside:
        refuse_own_state(server)
    resolved = settings.resolve(server.settings, outside)

    async def run() -> T:
        async with state.opened(server.name, server.origin, resolved) as store:
            # A state that is given alone may be any server's.
            whose = "" if target is None and resolved.state else f" of {server.name!r},"
            click.echo(f"{subject}{whose} in {store.location}", err=True)
            return await action(store, resolved)

    try:
        return asyncio.run(run())
    except StateUnavailable as error:
        raise click.ClickException(error.message) from None


def print_json(value: Any, out: TextIO) -> None:
    click.echo(json.dumps(value, indent=2), out)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str | None]], if_empty: str, out: TextIO
) -> None:
    """No cell is ever cut short, since an id must be copied whole."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(each, overflow="fold") for each in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(inert(cell or "-") for cell in row))
    console = Console(file=out, markup=False, emoji=False, width=None if out.isatty() else 10_000)
    console.print(table if table.row_count else if_empty)


def date(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
