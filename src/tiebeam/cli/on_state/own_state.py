"""A `state=` that a script passes to `run()` or `asgi()`. Loading the script does not show it."""

import ast
import os
import sys
from pathlib import Path

from tiebeam.errors import DefinitionError
from tiebeam.server import Server


def refuse_own_state(server: Server) -> None:
    """That state is used under `python` or uvicorn, but not under `tiebeam serve`, and we cannot tell how the
    script is run. Guessing is unsafe: a token in the wrong state would leave the server open."""
    if not server.origin.lower().endswith(".py") or not os.path.isfile(server.origin):
        return
    names = {"server", *_names_of(server)}
    for node in ast.walk(ast.parse(Path(server.origin).read_bytes())):
        match node:
            case ast.Call(ast.Attribute(owner, "run" | "asgi" as method), keywords=keywords):
                # Other libraries have a run(), too.
                is_ours = method == "asgi" or ast.unparse(owner) in names
                if is_ours and any(keyword.arg == "state" for keyword in keywords):
                    raise DefinitionError(
                        f"{server.origin}, line {node.lineno}, passes state= to {method}(). Give the same as "
                        "--state, or move it to Server(...), where every command finds it."
                    )


def _names_of(server: Server) -> list[str]:
    for module in list(sys.modules.values()):
        members = getattr(module, "__dict__", {})
        if os.path.realpath(members.get("__file__") or "") == os.path.realpath(server.origin):
            return [name for name, value in members.items() if value is server]
    return []
