"""Asking the user before a tool runs."""

import string
from typing import Any

from pydantic_core import to_json

from tiebeam.components import schemas
from tiebeam.components.registry import Entry
from tiebeam.components.tools import Tool
from tiebeam.errors import MissingCapability, ToolError, inert
from tiebeam.protocol.wire import Json
from tiebeam.runtime.call import Arguments, Call, Handler
from tiebeam.runtime.questions import kinds
from tiebeam.runtime.questions.asking import CONFIRMATION, Asking
from tiebeam.settings import Settings


class _Template(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return inert(format(value, format_spec if value is not None else ""))


def confirm(settings: Settings, asking: Asking, entry: Entry, tool: Tool, proceed: Handler) -> Handler:
    if not (option := tool.safeguards.confirm):
        return proceed
    # With an explicit input_schema the function applies the defaults, so take them from that schema.
    schema_defaults = schemas.defaults((tool.options.get("input_schema") or {}).get("properties", {}))

    def question(arguments: Arguments) -> str:
        values = {**schema_defaults, **tool.inputs.defaults, **arguments.values}
        if isinstance(option, str):
            heading = _Template().vformat(option, (), {**dict.fromkeys(tool.inputs.python_names), **values})
        else:
            heading = f"Run {entry.name}?"
        lines = (inert(f"{name}: {to_json(value, fallback=str).decode()}") for name, value in values.items())
        return "\n".join((heading, "", *lines)).strip()

    async def confirmed(call: Call, arguments: Arguments) -> Json:
        questions = asking.of(call)
        if questions.can_ask("elicitation/create", "form"):
            answer = await kinds.elicit(questions, question(arguments), None, None, None, CONFIRMATION)
            if answer.action != "accept":
                # Some hosts decline every question unseen, and their answer is the same as a person's.
                raise ToolError(
                    "The user did not confirm, or the client may not have asked them. Nothing was done.",
                    code="DECLINED",
                    hint="Do not call it again unless the user asks. If they saw no question, this client "
                    "does not show confirmations, and they need one that does.",
                )
        elif not settings.trust_client_approval:
            raise MissingCapability(
                f"{entry.name} needs the user's confirmation and this client cannot ask, so nothing was "
                "done. The server's operator can set trust_client_approval.",
                {"elicitation": {"form": {}}},
                code="CONFIRMATION_UNAVAILABLE",
            )
        return await proceed(call, arguments)

    return confirmed
