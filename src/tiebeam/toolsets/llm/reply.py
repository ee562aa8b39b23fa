"""A model's reply, put together from the events of a chat completion."""

from typing import Any

import msgspec

from tiebeam import ToolError
from tiebeam.extension import Json
from tiebeam.toolkit import Secrets
from tiebeam.toolsets.errors import brief


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _ToolCall(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function = msgspec.field(default_factory=_Function)


class _Delta(msgspec.Struct):
    content: str | list[Json] | None = None
    """Mistral gives a list of parts."""
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    """The model's thoughts. Ollama and vLLM use the first name, and llama.cpp this one."""
    tool_calls: list[_ToolCall] | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    model: str | None = None
    error: Any = None


class Reply:
    """What the model has said so far."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.tool_calls: list[Json] = []
        self.finish_reason: str | None = None
        self.model = ""
        self.has_thought = False
        self._by_index: dict[int | None, Json] = {}

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def take(self, data: bytes, secrets: Secrets) -> str:
        """Add one event, and return its text."""
        try:
            event = msgspec.json.decode(data, type=_Event)
        except ValueError:
            raise ToolError("The endpoint's answer is no chat completion.", code="UPSTREAM_ERROR") from None
        if event.error:
            raise ToolError(f"The model failed: {brief(secrets.hide_in(event.error))}", code="UPSTREAM_ERROR")
        choice = event.choices[0] if event.choices else _Choice()
        delta = choice.delta or choice.message or _Delta()
        self.model, self.finish_reason = event.model or self.model, choice.finish_reason or self.finish_reason
        for piece in delta.tool_calls or ():
            call = self._by_index.get(piece.index)
            # Some endpoints give every call the same index, or none.
            if call is None or (piece.function.name and call["function"]["name"] and piece.id != call["id"]):
                id = piece.id or f"call_{len(self.tool_calls)}"
                call = {"id": id, "type": "function", "function": {"name": "", "arguments": ""}}
                self._by_index[piece.index] = call
                self.tool_calls.append(call)
            arguments = piece.function.arguments or ""
            call["function"]["name"] = piece.function.name or call["function"]["name"]
            call["function"]["arguments"] += (
                arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
            )
        content = delta.content or delta.refusal or ""
        if isinstance(content, list):
            content = "".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
        self.has_thought |= bool(delta.reasoning or delta.reasoning_content)
        self.parts.append(content)
        return content

    def check_answered(self, max_tokens: int | None) -> None:
        """Raise if the reply is empty, or the caller would take that for the model's real answer."""
        if self.tool_calls or self.text.strip():
            return
        message, hint = f"The model gave no answer (finish_reason: {brief(self.finish_reason)}).", None
        if self.finish_reason == "length":
            limit = f"its limit of {max_tokens} tokens" if max_tokens else "the endpoint's token limit"
            message = f"The model spent {limit}{' on thinking,' * self.has_thought} and gave no answer."
            key = "max_tokens" if max_tokens else "the endpoint's context size"
            message += f' Raise {key}, or set reasoning_effort = "none" or "low" for a thinking model.'
            hint = "Asking again will not help. Tell the user."
        raise ToolError(message, code="UPSTREAM_ERROR", hint=hint)
