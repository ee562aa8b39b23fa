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
from urllib.parse import quote, urlsplit

from tiebeam import sources
from tiebeam.cli.installing.clients import Client
from tiebeam.client.oauth.store import FOLDER_VARIABLES
from tiebeam.client.urls import parse_url
from tiebeam.config import document
from tiebeam.errors import DefinitionError
from tiebeam.fields import present
from tiebeam.protocol.wire import Json
from tiebeam.state.defaults import ENTRY_VARIABLE

START_SECONDS = 30
ON_STDIO = {"TIEBEAM_HTTP": "false", "TIEBEAM_WORKERS": "1"}
"""Makes a server that is set up for HTTP serve stdio."""
_TIME_AT_A_BREAKPOINT = "--timeout=3600"
_VAGUE_NAMES = ("server", "main", "app", "tiebeam", "__main__", "__init__")


def check_url(url: str) -> str:
    parse_url(url)
    if "@" in urlsplit(url).netloc:
        raise DefinitionError("Keep credentials out of the URL. Name a token's variable with --token-env.")
    return url


def _file(target: str | None) -> Path | None:
    if not (target and sources.is_file(target)):
        return None
    return Path(os.path.abspath(os.path.expanduser(sources.split(target)[0])))


def serve_command(target: str | None) -> list[str]:
    """Works from any folder. With -P, no file in that folder can pass for a module of ours."""
    if target and (file := _file(target)):
        target = ":".join(filter(None, (str(file), sources.split(target)[1])))
    # Not resolved: the link in a virtual environment is what selects its packages.
    return [os.path.abspath(sys.executable), "-P", "-m", "tiebeam", "serve", *([target] if target else [])]


def name_for(name: str | None, target: str | None, url: str | None) -> str:
    """The given name, or one made from the server's. Every client accepts it."""
    if name is not None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            raise DefinitionError(
                f"{name!r} is no name for a server. Use up to 64 of A-Z, a-z, 0-9, - and _."
            )
        return name
    if url := url or (target if sources.is_url(target or "") else None):
        name = urlsplit(check_url(url)).netloc.replace("127.0.0.1", "localhost")
    elif file := _file(target):
        name = file.parent.name if file.stem in _VAGUE_NAMES else file.stem
    else:
        name = re.split(r"[.:]", target or "")[0]
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:64] or "tiebeam"


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # It may be the secret itself, so don't repeat it.
        raise DefinitionError("Give the name of a variable, such as TIEBEAM_TOKEN, and not its value.")
    return name


def read_variable(name: str) -> str:
    if not (value := os.environ.get(_variable(name), "").strip()):
        raise DefinitionError("The variable that you named is not set.")
    return value


def _literal(client: Client, text: str) -> str:
    if client.expands and (match := re.search(client.expands, text)):
        raise DefinitionError(f"{client.title} would take {match[0]!r} in a path or value for a variable.")
    return text


def for_url(client: Client, url: str, token_env: str | None) -> Json:
    _literal(client, check_url(url))
    if not client.has_http:
        if token_env:
            _variable(token_env)
        # Tiebeam relays it, and has to find the login or token that is kept for the URL.
        folders = [f"{name}={os.environ[name]}" for name in FOLDER_VARIABLES if os.environ.get(name)]
        return for_target(client, url, folders)
    entry = present(type="http" if "http" in client.types else None, url=url)
    if token_env and client.reference:
        entry["headers"] = {
            "Authorization": f"Bearer {client.reference.replace('NAME', _variable(token_env))}"
        }
    elif token_env:
        entry["bearer_token_env_var"] = _variable(token_env)
    return entry


def for_target(client: Client, target: str | None, env: Sequence[str], cwd: Path | None = None) -> Json:
    """Each of `env` is NAME=VALUE, or a NAME whose value the client passes on."""
    command, *arguments = (_literal(client, word) for word in serve_command(target))
    values, names = _needed_by(target)
    for word in env:
        name, has_value, value = word.partition("=")
        if has_value:
            values[_variable(name)] = value
        else:
            names.append(_variable(name))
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
    file = _file(target)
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
