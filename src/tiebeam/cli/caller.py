import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click
import msgspec

from tiebeam.auth.callers import Callers, Known
from tiebeam.caller import ANONYMOUS
from tiebeam.cli.on_state import date, json_option, print_json, print_table, run_on_state, state_options
from tiebeam.cli.terminal import own_stdout
from tiebeam.errors import DefinitionError, did_you_mean, inert, quoted
from tiebeam.extensions.tasks.records import cancel_tasks_of

T = TypeVar("T")
_UNTIL_ALL_KNOW = 2.0
"""Seconds after which every worker has read a revocation."""


@click.group("caller")
def command() -> None:
    """See who calls over HTTP, and shut a caller out.

    Give the same --server and --state as to tiebeam serve.
    """


@command.command("list")
@json_option
@state_options
def list_callers(as_json: bool, **where: Any) -> None:
    """Show the callers of the last 90 days, those with a stored token, and those who are revoked."""
    with own_stdout() as out:
        rows = [
            msgspec.structs.asdict(each) | {"seen": date(each.seen), "revoked": date(each.revoked)}
            for each in _run(Callers.all, **where)
        ]
        if as_json:
            print_json(rows, out)
            return
        cells = (
            [" ".join(cell) if isinstance(cell, list) else str(cell or "") for cell in row.values()]
            for row in rows
        )
        headings = ("Caller", "Name", "Roles", "Last seen", "Revoked", "Sign-ins", "Accounts")
        print_table(headings, cells, "There are no callers.", out)


@command.command()
@click.argument("caller")
@click.option("--unseen", is_flag=True, help="Take CALLER as an id, though nobody has called under it.")
@state_options
def revoke(caller: str, unseen: bool, **where: Any) -> None:
    """Refuse CALLER on every replica, end their sign-ins, linked accounts and streams, and cancel their tasks.

    CALLER is an id or a name, as the list shows them.
    """

    async def shut_out(callers: Callers) -> str:
        if caller == ANONYMOUS.id:
            raise DefinitionError(
                "That is everyone while auth is off. Turn auth on, as with tiebeam token create."
            )
        id = (
            caller
            if unseen
            else _meant(caller, await callers.all(), " To revoke that id in advance, add --unseen.")
        )
        await callers.revoke(id)
        await callers.sign_out(id)
        cancelled = await cancel_tasks_of(callers.store, id)
        # Again, for whatever they began on a worker that had not heard yet.
        await asyncio.sleep(_UNTIL_ALL_KNOW)
        await callers.sign_out(id)
        cancelled += await cancel_tasks_of(callers.store, id)
        return f"Revoked {inert(id)}, and cancelled {cancelled} task{'s' * (cancelled != 1)}."

    click.echo(_run(shut_out, **where), err=True)


@command.command()
@click.argument("caller")
@state_options
def allow(caller: str, **where: Any) -> None:
    """Let a revoked CALLER in again. They sign in and link their accounts anew."""

    async def let_in(callers: Callers) -> str:
        id = _meant(caller, await callers.all())
        if id not in await callers.revoked():
            return f"{inert(id)} was not revoked."
        await callers.allow(id)
        return f"Allowed {inert(id)}."

    click.echo(_run(let_in, **where), err=True)


def _meant(text: str, known: list[Known], advice: str = "") -> str:
    """The id of the caller with this id or name. A typo, or a name that two callers share, is refused."""
    found = [each.id for each in known if each.id == text]
    found = found or [each.id for each in known if text.lower() == (each.name or "").lower()]
    if len(found) > 1:
        raise DefinitionError(
            f"Several callers have that name. Give one of these ids: {inert(', '.join(found))}"
        )
    if not found:
        names = [name for each in known for name in (each.id, each.name) if name]
        raise DefinitionError(f"There is no caller {quoted(text)}.{did_you_mean(text, names)}{advice}")
    return found[0]


def _run(action: Callable[[Callers], Awaitable[T]], **where: Any) -> T:
    return run_on_state("Callers", lambda store, _: action(Callers(store)), **where)
