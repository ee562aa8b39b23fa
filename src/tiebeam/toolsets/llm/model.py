"""Requests to an OpenAI-compatible chat endpoint."""

import contextlib
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from tiebeam import ToolError
from tiebeam.extension import Json
from tiebeam.toolkit import encode_exactly, present
from tiebeam.toolsets.errors import lost
from tiebeam.toolsets.http.bodies import read
from tiebeam.toolsets.http.network import Network
from tiebeam.toolsets.http.upstream import Upstream

from .reply import Reply

_STOP_REASONS = {"stop": "endTurn", "length": "maxTokens"}


class Model:
    """`fields` go in the body of every request."""

    def __init__(
        self,
        base_url: str,
        model: str | None,
        api_key: str | None,
        headers: Mapping[str, str] | None = None,
        *,
        fields: Mapping[str, Any] | None = None,
        network: Network | None = None,
    ) -> None:
        key = {"authorization": f"Bearer {api_key}"} if api_key else {}
        self._upstream = Upstream(base_url, {**key, **(headers or {})}, network=network)
        self._fields = {"model": model, **(fields or {})}
        self.open = self._upstream.open

    async def stream(self, reply: Reply, **request: Any) -> AsyncGenerator[str]:
        """The text as it comes. Leaving early closes the connection, which stops the model."""
        body = encode_exactly(present(**self._fields) | present(**request) | {"stream": True})
        async with contextlib.aclosing(self._events(body)) as events:
            async for event in events:
                if event is None:
                    reply.finish_reason = reply.finish_reason or "stop"
                elif text := reply.take(event, self._upstream.secrets):
                    yield text
        if reply.finish_reason is None:
            raise lost("The model's answer broke off.", harmless=True)
        reply.check_answered(request.get("max_tokens"))

    async def _events(self, body: bytes) -> AsyncGenerator[bytes | None]:
        """The JSON of each event, and then None if the endpoint says that it has finished."""
        upstream, headers = self._upstream, {"content-type": "application/json"}
        async with upstream.request("POST", "/chat/completions", body, headers, repeatable=True) as response:
            if response.content_type != "text/event-stream":
                yield await read(response, upstream.max_size)
                yield None
                return
            pending, size = b"", 0
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                # Older llama.cpp reports a failure in a field called error.
                for field, _, data in (line.partition(b":") for line in lines):
                    if field == b"data" and data.strip() == b"[DONE]":
                        yield None
                        return
                    if field in (b"data", b"error") and data.strip():
                        yield data if field == b"data" else b'{"error":%s}' % data
                if (size := size + len(chunk)) > 8 * upstream.max_size:  # Most of an event is not its text.
                    raise ToolError("The model's answer does not end.", code="RESULT_TOO_LARGE")

    async def sample(self, params: Json) -> Json:
        """Answer a sampling request."""
        reply = Reply()
        async for _ in self.stream(
            reply,
            messages=[*system_messages(params.get("systemPrompt")), *map(_message, params["messages"])],
            max_tokens=params["maxTokens"],
            temperature=params.get("temperature"),
            stop=params.get("stopSequences"),
        ):
            pass
        content = {"type": "text", "text": reply.text}
        reason = _STOP_REASONS.get(reply.finish_reason or "stop", reply.finish_reason)
        return {"role": "assistant", "content": content, "model": reply.model, "stopReason": reason}


def system_messages(prompt: str | None) -> list[Json]:
    return [{"role": "system", "content": prompt}] if prompt else []


def _message(message: Json) -> Json:
    content = message["content"]
    if isinstance(content, dict) and content["type"] == "text":
        return {"role": message["role"], "content": content["text"]}
    return {
        "role": message["role"],
        "content": [*map(_part, content if isinstance(content, list) else [content])],
    }


def _part(block: Json) -> Json:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] != "image":
        raise ToolError(f"The stand-in model takes text and images, not {block['type']}.", code="BAD_REQUEST")
    return {"type": "image_url", "image_url": {"url": f"data:{block['mimeType']};base64,{block['data']}"}}
