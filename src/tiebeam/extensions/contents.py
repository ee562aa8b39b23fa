"""Helpers for the extensions that read results or send contents to a host."""

import contextlib
import re
from typing import Any

from tiebeam.extension import decode_exactly

VS_CODE_NAMES = ("visual studio code", "code - oss", "code-server", "vscodium")
"""How `clientInfo.name` starts in the builds of VS Code, in lower case."""


def authority(server_name: str) -> str:
    """A server's name as the first part of a URI. It keeps the URIs of servers behind one gateway apart."""
    return re.sub(r"[^a-z0-9]+", "-", server_name.lower()).strip("-") or "server"


def json_in(text: str) -> Any:
    """The object or list that a text spells, or else None. Many servers send JSON as text alone."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return decode_exactly(text)
    return None


def as_text(data: bytes) -> str | bytes:
    """The bytes as text if they are UTF-8 without a NUL, and otherwise unchanged."""
    try:
        return data if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return data
