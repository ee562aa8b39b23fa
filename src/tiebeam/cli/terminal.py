"""A client at the terminal: the server's output stays text, and its questions are put to the user."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, TextIO

import click

from tiebeam import settings, sources
from tiebeam.client import Client, ConnectionFailed, ProtocolError
from tiebeam.errors import inert
from tiebeam.protocol.wire import Json

CONNECT_WAIT = 60


def _read_headers(_context: object, _option: object, lines: tuple[str, ...]) -> dict[str, str]:
    if not all(":" in line for line in lines):
        raise click.BadParameter("Write it as 'Name: value'.")
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


header_option = click.option(
    "--header",
    "headers",
    multiple=True,
    callback=_read_headers,
    metavar="'NAME: VALUE'",
    help="For a server at a URL. Repeatable.",
)


def plain(text: str) -> str:
    """Without the control characters that would drive the terminal."""
    return inert(text, keep="\n\t")


def show(text: str, file: TextIO | None = None, *, nl: bool = True) -> None:
    """Write a server's text: inert at a terminal, and untouched into a file or pipe."""
    file = file or sys.stdout
    click.echo(plain(text) if file.isatty() else text, file, nl=nl, color=True)


@contextlib.contextmanager
def own_stdout() -> Iterator[TextIO]:
    """The real stdout, for the command's result. What the server prints goes to stderr from now on."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8") as result:
        os.dup2(2, 1)
        yield result


@contextlib.contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise click.ClickException(plain(str(error))) from None
    except ConnectionFailed as failure:
        raise click.ClickException(plain(f"Cannot use the server. {failure}")) from None


@contextlib.asynccontextmanager
async def connect(
    target: str | None, headers: Mapping[str, str] | None = None, **options: Any
) -> AsyncIterator[Client]:
    """A client of a URL, or of a target that runs in this process and keeps its state where `serve` would."""
    client: Any
    if target and sources.is_url(target):
        from tiebeam.client.http import Http
        from tiebeam.client.oauth.login import Login

        client, patience = Client(Http(target, headers, Login(target)), **options), CONNECT_WAIT
    elif headers:
        raise click.UsageError("--header needs --server URL.")
    else:
        from tiebeam import testing
        from tiebeam.serve import targets

        server = targets.load(target)
        values = {"state": server.settings.get("state"), **settings.from_environment(), **options}
        client, patience = testing.Client(server, **values), None
    with reporting_failures():
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(patience) as waiting:
                    await stack.enter_async_context(client)
            except TimeoutError:
                if not waiting.expired():
                    raise
                raise click.ClickException(f"No answer from the server within {patience} s.") from None
            yield client


def ask_user(question: Json) -> Json:
    """Put an elicitation to the person at the terminal. With no input left, the answer is cancel."""
    try:
        return _ask(question)
    except click.Abort:
        click.echo(err=True)
        return {"action": "cancel"}


def _ask(question: Json) -> Json:
    click.echo(plain(str(question.get("message", ""))), err=True)
    if "url" in question:
        click.echo(f"Open {plain(question['url'])}", err=True)
    form = question.get("requestedSchema", {})
    if not form.get("properties"):
        return {"action": "accept" if click.confirm("Go ahead?", err=True) else "decline"}
    answers = {
        name: _ask_field(name, field, name in form.get("required", ()))
        for name, field in form["properties"].items()
    }
    return {
        "action": "accept",
        "content": {name: value for name, value in answers.items() if value is not None},
    }


def _ask_field(name: str, field: Json, is_required: bool) -> Any:
    is_list = field.get("type") == "array"
    source = field["items"] if is_list else field
    choices = source.get("enum") or [
        choice["const"] for choice in source.get("oneOf") or source.get("anyOf") or ()
    ]
    kinds: dict[str, click.ParamType[Any]] = {
        "integer": click.INT,
        "number": click.FLOAT,
        "boolean": click.BOOL,
    }
    kind = click.Choice(choices) if choices else kinds.get(field.get("type", ""), click.STRING)
    label = field.get("title") or name
    label += f" ({field['description']})" if "description" in field else ""
    label += f" [{', '.join(map(str, choices))}]" if choices else " [y/n]" if kind is click.BOOL else ""
    label += f" (default {field['default']})" if "default" in field else ""

    may_be_blank = "default" in field or not is_required

    def convert(text: str) -> Any:
        if not text and may_be_blank:
            return field.get("default")
        return [kind(part.strip()) for part in text.split(",") if part.strip()] if is_list else kind(text)

    return click.prompt(
        plain(label), "" if may_be_blank else None, value_proc=convert, show_default=False, err=True
    )
