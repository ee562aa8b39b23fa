import asyncio
import contextlib
import json
import sys
from typing import Any, TextIO

import click
import msgspec

from tiebeam import sources
from tiebeam.cli.options import server_option
from tiebeam.cli.terminal import ask_user, connect, header_option, own_stdout, plain, show
from tiebeam.client import CallResult, Client
from tiebeam.components.schemas.repair import Repairer
from tiebeam.errors import did_you_mean, quoted
from tiebeam.fields import present
from tiebeam.protocol.arguments import encode_exactly
from tiebeam.protocol.wire import Json
from tiebeam.runtime.progress import CHUNK_KEY


# An expression such as -3+5 is a value, not an option.
@click.command("call", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("tool")
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@server_option
@header_option
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
def command(
    tool: str, words: tuple[str, ...], target: str | None, headers: dict[str, str], as_json: bool
) -> None:
    """Call TOOL once, and exit with 1 if it fails.

    A lone value fills the only required argument. Write lists and objects as JSON.
    """
    with own_stdout() as out:
        display = _Display(None if as_json else out)
        try:
            result = asyncio.run(_call(target, headers, tool, words, display))
        finally:
            display.clear()
        if as_json:
            click.echo(json.dumps(present(**msgspec.to_builtins(result)), indent=2), out)
        elif result.is_error:
            _print_error(result.error)
        elif not display.has_streamed:
            _print_result(result, out)
        elif not display.at_line_start:
            click.echo(file=out)
    sys.exit(int(result.is_error))


async def _call(
    target: str | None, headers: dict[str, str], name: str, words: tuple[str, ...], display: "_Display"
) -> CallResult:
    def ask(question: Json) -> Json:
        display.clear()
        return ask_user(question)

    async with connect(target, headers, elicit=ask) as client:
        schemas, is_remote = await _schemas(client, name), sources.is_url(target or "")
        if name not in schemas and target is None:
            click.echo("Without --server, this is the calculator.", err=True)
        # An unlisted name may be a tool's former name. It has no schema here, so only KEY=VALUE can work.
        if name not in schemas and (is_remote or not all("=" in word for word in words)):
            raise click.ClickException(plain(f"Unknown tool {quoted(name)}.{did_you_mean(name, schemas)}"))
        arguments: Any = _arguments(words, schemas.get(name, {}))
        if is_remote:  # Few servers but Tiebeam read "2" as a number.
            repaired = Repairer(schemas[name]).repair_members(arguments, schemas[name])
            arguments = msgspec.Raw(encode_exactly(repaired))
        return await client.call_tool(name, arguments, on_progress=display.update)


async def _schemas(client: Client, wanted: str) -> dict[str, Json]:
    """The input schemas of the listed tools, and of those that a search finds if `wanted` is not listed."""
    tools = await client.list_tools()
    names = {tool.get("name") for tool in tools}
    if wanted not in names and {"search_tools", "call_read_tool"} <= names:
        found = (await client.call_tool("search_tools", {"query": wanted})).data
        tools = [*tools, *found.get("tools", ())] if isinstance(found, dict) else tools
    return {str(tool.get("name")): tool.get("inputSchema") or {} for tool in tools}


def _arguments(words: tuple[str, ...], schema: Json) -> Json:
    """Values stay strings unless untyped: the server reads each by its declared type."""
    known, arguments, lone = schema.get("properties", {}), {}, []
    for word in words:
        key, separator, value = word.partition("=")
        if not (separator and (key in known or (key.isascii() and key.isidentifier()))):
            lone.append(word)
        elif key in arguments:
            raise click.UsageError(f"{key} is given twice. Write a list as JSON: {key}='[1, 2]'.")
        else:
            arguments[key] = value
    unfilled = [name for name in schema.get("required", ()) if name not in arguments]
    if len(lone) == 1 == len(unfilled):
        arguments[unfilled[0]] = lone[0]
    elif lone:
        advice = "Put a value with spaces in quotes, and give" if len(unfilled) == 1 else "Give"
        names = ", ".join(known) or "none"
        raise click.UsageError(
            plain(f"{lone[-1]!r} fits no argument. {advice} each as KEY=VALUE. The tool takes: {names}.")
        )
    for key, value in arguments.items():
        if isinstance(known.get(key), dict) and not known[key].keys() & {"type", "anyOf", "oneOf", "$ref"}:
            with contextlib.suppress(ValueError):
                arguments[key] = msgspec.json.decode(value)
    return arguments


class _Display:
    """Chunks go to stdout as they arrive, and progress to stderr."""

    def __init__(self, out: TextIO | None) -> None:
        self._out = out
        self._bar: Any = None
        self.has_streamed = False
        self.at_line_start = True

    def update(self, progress: Json) -> None:
        if CHUNK_KEY not in (progress.get("_meta") or ()):
            self._show_progress(progress)
        elif self._out:
            self.clear()
            chunk = progress["_meta"][CHUNK_KEY]
            text = chunk if isinstance(chunk, str) else json.dumps(chunk, ensure_ascii=False) + "\n"
            show(text, self._out, nl=False)
            self.has_streamed, self.at_line_start = True, text.endswith("\n")

    def _show_progress(self, progress: Json) -> None:
        if not sys.stderr.isatty() or not self.at_line_start:
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        if self._bar is None:
            columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True)
            self._bar.add_task("", total=None)
            self._bar.start()
        message = plain(progress.get("message") or "")
        self._bar.update(
            0, completed=progress["progress"], total=progress.get("total"), description=message, refresh=True
        )

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def _print_result(result: CallResult, out: TextIO) -> None:
    if isinstance(result.data, dict | list):
        show(json.dumps(result.data, indent=2, ensure_ascii=False), out)
        return
    for block in result.content:
        source = block.get("resource", block)
        summary = " ".join(filter(None, (block["type"], source.get("mimeType"), source.get("uri"))))
        show(source.get("text", f"[{summary}; --json has it whole]"), out)


def _print_error(error: Json) -> None:
    lines = [f"{error.get('code')}: {error.get('message')}", error.get("hint")]
    shown = (
        "retryAfter",
        "retryWith",
        "reference",
        *(() if error.get("code") == "INVALID_ARGUMENTS" else ("details",)),
    )
    lines += [f"{key}: {json.dumps(error[key], ensure_ascii=False)}" for key in shown if key in error]
    show("\n".join(filter(None, lines)), sys.stderr)
