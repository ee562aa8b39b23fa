"""Ready servers. A kind of toolset is a function that returns one; its parameters are its config keys."""

import importlib
from collections.abc import Callable
from typing import cast

from tiebeam import DefinitionError, Server
from tiebeam.errors import did_you_mean

ENTRY_POINTS = "tiebeam.toolsets"
STAND_IN = "unavailable"
"""The name of the one tool that a toolset offers until it has been able to list its real ones."""
_BUILT_IN = ("calculator", "python", "sql", "http", "openapi", "mcp", "llm", "skills")


def kinds() -> list[str]:
    from importlib.metadata import entry_points

    return list(dict.fromkeys([*_BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names)]))


def factory(kind: str) -> Callable[..., Server]:
    if kind in _BUILT_IN:
        found = importlib.import_module(f"{__name__}.{kind}").create_server
    elif kind in (known := kinds()):
        from importlib.metadata import entry_points

        found = entry_points(group=ENTRY_POINTS)[kind].load()
    else:
        raise DefinitionError(
            f"There is no kind {kind!r}.{did_you_mean(kind, known)} The kinds are {', '.join(known)}."
        )
    return cast("Callable[..., Server]", found)
