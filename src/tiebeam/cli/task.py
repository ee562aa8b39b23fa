import asyncio
import json
from typing import Any

import click

from tiebeam.cli.on_state import (
    json_option,
    need_a_server,
    print_json,
    print_table,
    run_on_state,
    state_options,
)
from tiebeam.cli.terminal import own_stdout, plain
from tiebeam.errors import DefinitionError, quoted
from tiebeam.extensions.tasks.records import AFTER_CANCEL, Task, heads
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.settings import Settings
from tiebeam.state import Store

_SHORTEST_ID = 8
"""As much of a task's id as the log shows."""
_READS_AT_ONCE = 20


@click.group("task")
def command() -> None:
    """See and cancel the tasks of every caller.

    Give the same --server and --state as to tiebeam serve.
    """


@command.command("list")
@click.option("--caller", metavar="ID", help="Only this caller's, such as token:ci.")
@click.option("--tool", metavar="NAME", help="Only this tool's.")
@click.option("--unfinished", is_flag=True, help="Only those that have not ended.")
@json_option
@state_options
def list_tasks(caller: str | None, tool: str | None, unfinished: bool, as_json: bool, **where: Any) -> None:
    """Show the tasks that the state still keeps, oldest first."""
    need_a_server(**where)

    async def summaries(store: Store, _: Settings) -> list[dict[str, Any]]:
        kept = (await heads(store)).items()
        ids = [id for id, head in kept if caller in (None, head.caller) and tool in (None, head.tool)]
        rows = []
        for start in range(0, len(ids), _READS_AT_ONCE):
            tasks = await asyncio.gather(
                *(Task.read(store, id) for id in ids[start : start + _READS_AT_ONCE])
            )
            rows += [_summary(task) for task in tasks if task and not (unfinished and task.ending)]
        return rows

    with own_stdout() as out:
        rows = run_on_state("Tasks", summaries, **where)
        if as_json:
            print_json(rows, out)
        else:
            headings = ("Id", "Caller", "Tool", "Status", "Created", "Detail")
            print_table(headings, map(_cells, rows), "There are no tasks.", out)


@command.command()
@click.argument("id")
@json_option
@state_options
def show(id: str, as_json: bool, **where: Any) -> None:
    """Show a task with its questions and result. The first 8 characters of its ID are enough."""
    with own_stdout() as out:
        task = run_on_state("Tasks", lambda store, _: _find(store, id), **where)
        whole = json.loads(wire.encode(task.to_wire()))
        more = present(
            questions=whole.get("inputRequests"), result=whole.get("result"), error=whole.get("error")
        )
        if as_json:
            print_json(_summary(task) | more, out)
            return
        for name, value in present(**_summary(task), **more).items():
            text = json.dumps(value, indent=2, ensure_ascii=False) if name in more else value
            click.echo(plain(f"{name.capitalize() + ':':<11}{text}"), out)


@command.command()
@click.argument("id")
@state_options
def cancel(id: str, **where: Any) -> None:
    """Cancel a task, as its caller could. The first 8 characters of its ID are enough."""

    async def cancel(store: Store, _: Settings) -> Task:
        task = await _find(store, id)
        await task.cancel(store)
        return await Task.read(store, task.id) or task

    task = run_on_state("Tasks", cancel, **where)
    if task.status == "cancelled":
        click.echo(f"Cancelled {task.id}. {AFTER_CANCEL}", err=True)
    elif task.ending:
        raise click.ClickException(f"{task.id} has already ended.")
    else:
        click.echo(f"Told {task.id} to stop. It is a keyed write, so it may still finish.", err=True)


async def _find(store: Store, typed: str) -> Task:
    if len(start := typed.strip().lower()) < _SHORTEST_ID or not start.isalnum():
        raise DefinitionError(f"Give at least the first {_SHORTEST_ID} characters of the task's id.")
    tasks = [task for id in await heads(store, start) if (task := await Task.read(store, id))]
    if len(tasks) > 1:
        raise DefinitionError(f"{len(tasks)} tasks have an id that starts with {start}. Give more of it.")
    if not tasks:
        raise DefinitionError(
            f"There is no task {quoted(typed)}. It may have expired. See tiebeam task list."
        )
    return tasks[0]


def _summary(task: Task) -> dict[str, Any]:
    return {
        "id": task.id,
        "caller": task.head.caller,
        "tool": task.head.tool or None,
        "status": task.status,
        "outcome": task.ending and task.ending.code,
        "message": None if task.status == "cancelled" else task.message,
        "created": task.head.created,
        "updated": (task.ending or task.live).time,
    }


def _cells(row: dict[str, Any]) -> list[str | None]:
    detail = str(row["outcome"] or row["message"] or "")[:80]
    return [row["id"], row["caller"], row["tool"], row["status"], f"{row['created'][:19]}Z", detail]
