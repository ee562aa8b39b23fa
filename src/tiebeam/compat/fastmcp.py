"""In place of the `fastmcp` package."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from tiebeam import dependencies
from tiebeam.compat.context import FastMcpContext as Context
from tiebeam.compat.fastmcp_adapter import FastMcpAdapter
from tiebeam.compat.server import MovedServer
from tiebeam.content import Audio, Icon, Image, Message, ToolResult
from tiebeam.dependencies.making import make_as_fastmcp
from tiebeam.errors import DefinitionError, ToolError
from tiebeam.server import Server

__all__ = [
    "Audio", "Context", "CurrentContext", "Depends", "FastMCP", "Icon", "Image", "Message", "PromptError",
    "ResourceError", "ToolError", "ToolResult",
]  # fmt: skip
PromptError = ResourceError = ToolError
_OFF = ("", "0", "false", "f", "no", "n", "off")
_MASK_VARIABLE = "FASTMCP_MASK_ERROR_DETAILS"


class FastMCP(MovedServer):
    """It shows the model each exception's text, unless `mask_error_details=True`."""

    tool_adapter = FastMcpAdapter
    uses_threads = True

    @property
    def masks_errors(self) -> bool:  # type: ignore[override]
        value = os.environ.get(_MASK_VARIABLE)
        return _env_file_masks_errors() if value is None else value.lower() not in _OFF

    def mount(
        self, other: Server, namespace: str | None = None, *, prefix: str | None = None, **options: Any
    ) -> None:
        namespace, entries = namespace or prefix, other._registry.entries
        for uri in (*entries["resources"], *entries["resourceTemplates"]) if namespace else ():
            if "://" in uri and f"/{namespace}/" not in uri:
                raise DefinitionError(
                    f"FastMCP served {uri} as {uri.replace('://', f'://{namespace}/', 1)}, but a mount here "
                    "leaves URIs as they are. Register it under the URI that clients know."
                )
        super().mount(other, namespace, **options)

    def run(self, transport: str | None = None, show_banner: bool | None = None, **keywords: Any) -> NoReturn:
        for name in ("host", "port"):
            given = keywords.pop(name, None)
            if (value := os.environ.get(f"FASTMCP_{name.upper()}") if given is None else given) is not None:
                keywords[name] = value
        super().run(transport or os.environ.get("FASTMCP_TRANSPORT"), **keywords)


def _env_file_masks_errors() -> bool:
    """FastMCP also reads its settings from `.env`, and losing this one would show crashes to the model.

    Only a plain "off" counts as off, so a value in syntax that this does not know masks them.
    """
    path = os.environ.get("FASTMCP_ENV_FILE", ".env")
    if not os.path.isfile(path):
        return False
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return True
    values = re.findall(rf"(?im)^[ \t]*(?:export +)?'?{_MASK_VARIABLE}'?[ \t]*=([^#\n]*)", text)
    return bool(values) and values[-1].strip(" \t'\"").lower() not in _OFF


def Depends(dependency: Callable[..., Any]) -> Any:
    return dataclasses.replace(dependencies.Depends(dependency), make=make_as_fastmcp)


def CurrentContext() -> Any:
    return Depends(_context)


async def _context(ctx: Context) -> Context:
    return ctx
