"""The headers that repeat parts of a request from 2026-07-28 on. `protocol.headers` is the server's side."""

import base64
import logging
from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from tiebeam.errors import DefinitionError, quoted
from tiebeam.protocol import wire
from tiebeam.protocol.headers import Mirrored, mirrored_arguments
from tiebeam.protocol.wire import Json


def request_headers(method: str, params: Json, mirrored: Mapping[str, Mirrored]) -> dict[str, str]:
    found = {"Mcp-Method": method}
    if isinstance(name := params.get("name") or params.get("uri") or params.get("taskId"), str):
        found["Mcp-Name"] = _encoded(name)
        if method == "tools/call" and name in mirrored:
            arguments = params.get("arguments")
            arguments = wire.decode(arguments) if isinstance(arguments, Raw) else arguments
            for header, path in mirrored[name].items():
                value: Any = arguments
                for key in path:
                    value = value.get(key) if isinstance(value, dict) else None
                if value is not None:
                    found[header] = _encoded(value if isinstance(value, str) else wire.encode(value).decode())
    return found


def _encoded(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def read_header_marks(tools: list[Any]) -> tuple[list[Any], dict[str, Mirrored]]:
    """The tools whose `x-mcp-header` marks are valid, and for each the arguments that it marks."""
    kept, marks = [], {}
    for tool in tools:
        try:
            if isinstance(tool, dict) and (mirrored := mirrored_arguments(tool.get("inputSchema") or {})):
                marks[str(tool.get("name"))] = mirrored
            kept.append(tool)
        except DefinitionError as error:
            logging.getLogger("tiebeam").warning(
                "The tool %s is left out: %s", quoted(tool.get("name")), error
            )
    return kept, marks
