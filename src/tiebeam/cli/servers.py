"""The server that a command is about: its file or URL, its name, its token, and the command that starts it."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tiebeam import sources
from tiebeam.client.urls import parse_url
from tiebeam.errors import DefinitionError

START_SECONDS = 30
ON_STDIO = {"TIEBEAM_HTTP": "false", "TIEBEAM_WORKERS": "1"}
"""Makes a server that is set up for HTTP serve stdio."""
_VAGUE_NAMES = ("server", "main", "app", "tiebeam", "__main__", "__init__")


def check_url(url: str) -> str:
    parse_url(url)
    if "@" in urlsplit(url).netloc:
        raise DefinitionError("Keep credentials out of the URL. Name a token's variable with --token-env.")
    return url


def target_file(target: str | None) -> Path | None:
    if not (target and sources.is_file(target)):
        return None
    return Path(os.path.abspath(os.path.expanduser(sources.split(target)[0])))


def serve_command(target: str | None) -> list[str]:
    """Works from any folder. With -P, no file in that folder can pass for a module of ours."""
    if target and (file := target_file(target)):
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
    elif file := target_file(target):
        name = file.parent.name if file.stem in _VAGUE_NAMES else file.stem
    else:
        name = re.split(r"[.:]", target or "")[0]
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:64] or "tiebeam"


def check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # It may be the secret itself, so don't repeat it.
        raise DefinitionError("Give the name of a variable, such as TIEBEAM_TOKEN, and not its value.")
    return name


def read_variable(name: str) -> str:
    if not (value := os.environ.get(check_variable(name), "").strip()):
        raise DefinitionError("The variable that you named is not set.")
    return value
