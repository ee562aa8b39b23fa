"""Options that several commands share."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_origin

import click

from tiebeam import settings

F = TypeVar("F", bound=Callable[..., Any])

server_option = click.option(
    "--server",
    "target",
    metavar="TARGET",
    help="file.py[:name], module:name or a .toml file. The calculator by default.",
)


def either(argument: str | None, option: str | None) -> str | None:
    """The target of a command that takes it with or without --server."""
    if argument and option:
        raise click.UsageError("Give the target once, with or without --server.")
    return argument or option


def setting_options(*only: str) -> Callable[[F], F]:
    """A flag for each of these settings, or for all. Pass what the command gets through `given`."""

    def decorate(command: F) -> F:
        defaults = settings.Settings()
        for name, (kind, help) in reversed(settings.declared().items()):
            default = getattr(defaults, name)
            shape: dict[str, Any] = {"metavar": "N" if isinstance(default, int | float) else "TEXT"}
            if kind is bool:
                shape = {"is_flag": True, "default": None}
            elif get_origin(kind) is tuple:
                shape["multiple"], help = True, f"{help} Repeatable."
            elif default is not None:
                help = f"{help}  [default: {default}]"
            if not only or name in only:
                command = click.option(f"--{name.replace('_', '-')}", name, help=help, **shape)(command)
        return command

    return decorate


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were typed. Like a variable, a repeatable one may list several values with commas."""
    typed = {name: value for name, value in flags.items() if value is not None and value != ()}
    return {
        name: settings.split_list(",".join(value)) if isinstance(value, tuple) else value
        for name, value in typed.items()
    }
