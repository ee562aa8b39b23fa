"""The entry that makes a client run or reach a server."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from tiebeam import sources
from tiebeam.cli.installing.clients import Client
from tiebeam.cli.servers import ON_STDIO, check_url, check_variable, serve_command, target_file
from tiebeam.client.oauth.store import FOLDER_VARIABLES
from tiebeam.config import document
from tiebeam.errors import DefinitionError
from tiebeam.fields import present
from tiebeam.protocol.wire import Json
from tiebeam.state.defaults import ENTRY_VARIABLE

_TIME_AT_A_BREAKPOINT = "--timeout=3600"


def _literal(client: Client, text: str) -> str:
    if client.expands and (match := re.search(client.expands, text)):
        raise DefinitionError(f"{client.title} would take {match[0]!r} in a path or value for a variable.")
    return text


def for_url(client: Client, url: str, token_env: str | None) -> Json:
    _literal(client, check_url(url))
    if not client.has_http:
        if token_env:
            check_variable(token_env)
        # Tiebeam relays it, and has to find the login or token that is kept for the URL.
        folders = [f"{name}={os.environ[name]}" for name in FOLDER_VARIABLES if os.environ.get(name)]
        return for_target(client, url, folders)
    entry = present(type="http" if "http" in client.types else None, url=url)
    if token_env and client.reference:
        entry["headers"] = {
            "Authorization": f"Bearer {client.reference.replace('NAME', check_variable(token_env))}"
        }
    elif token_env:
        entry["bearer_token_env_var"] = check_variable(token_env)
    return entry


def for_target(client: Client, target: str | None, env: Sequence[str], cwd: Path | None = None) -> Json:
    """Each of `env` is NAME=VALUE, or a NAME whose value the client passes on."""
    command, *arguments = (_literal(client, word) for word in serve_command(target))
    values, names = _needed_by(target)
    for word in env:
        name, has_value, value = word.partition("=")
        if has_value:
            values[check_variable(name)] = value
        else:
            names.append(check_variable(name))
    values = {name: _literal(client, value) for name, value in values.items()}
    names = [name for name in dict.fromkeys(names) if name not in values]
    if client.reference:
        values |= {name: client.reference.replace("NAME", name) for name in names}
    elif names and not client.is_toml:
        raise DefinitionError(
            f"{client.title} cannot refer to variables. To write the value into its file, "
            f"add --env {names[0]}=VALUE."
        )
    return present(
        type="stdio" if "stdio" in client.types else None,
        command=command,
        args=arguments,
        cwd=_literal(client, str(cwd)) if cwd and target and client.has_cwd else None,
        env=values or None,
        env_vars=names if names and client.is_toml else None,
    )


def _needed_by(target: str | None) -> tuple[dict[str, str], list[str]]:
    """What a target gets from this shell and would not from a client: values, and names to pass on."""
    file = target_file(target)
    if file and not file.is_file():
        raise DefinitionError(f"There is no file at {file}.")
    if target and not file and not sources.is_url(target):
        package = re.split(r"[.:]", target)[0]
        is_here = Path(package).is_dir() or Path(f"{package}.py").is_file()
        return {"PYTHONPATH": os.getcwd()} if is_here else {}, []
    if not file or not sources.is_config(file.name):
        return {}, []
    _, config = document.read(file)
    names = [
        name for name, has_default in document.variables(config) if not has_default or name in os.environ
    ]
    return dict(ON_STDIO) if config.get("http") else {}, names


def with_own_state(entry: Json, name: str, path: Path) -> Json:
    """Variables may point one server at staging or at production, whose keys and tasks must stay apart."""
    env = entry.get("env", {})
    names = {*env, *entry.get("env_vars", ())} - {"PYTHONPATH", *ON_STDIO, *FOLDER_VARIABLES}
    if not names or names & {"TIEBEAM_STATE", ENTRY_VARIABLE}:
        return entry
    place = hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()[:8]
    return entry | {"env": env | {ENTRY_VARIABLE: f"{name}-{place}"}}


def watched(entry: Json) -> Json:
    """VS Code restarts it when its source changes."""
    kinds = ["**/*.py", *(["**/*.toml"] if sources.is_config(entry["args"][-1]) else [])]
    return {**entry, "dev": {"watch": [*kinds, "!**/.venv/**"]}}


def debugged(entry: Json) -> Json:
    """VS Code wants a command that ends in python, and puts debugpy before the arguments."""
    command = entry["command"].removesuffix(".exe")
    if not re.search(r"python[0-9.]*$", command):
        raise DefinitionError(f"VS Code debugs only a command that is named python, which {command} is not.")
    return entry | {
        "command": command,
        "args": [*plain_arguments(entry["args"]), _TIME_AT_A_BREAKPOINT],
        "dev": {**entry.get("dev", {}), "debug": {"type": "debugpy"}},
    }


def plain_arguments(arguments: list[str]) -> list[str]:
    """The arguments without those that --dev adds or removes."""
    return [word for word in arguments if word not in ("-P", _TIME_AT_A_BREAKPOINT)]


def vscode_links(name: str, entry: Mapping[str, object]) -> list[str]:
    """The install URL, and the command line for this system's shell."""
    flat = json.dumps({"name": name, **entry}, separators=(",", ":"))
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return [f"vscode:mcp/install?{quote(flat, safe='')}", join(["code", "--add-mcp", flat])]
