"""A model behind an OpenAI-compatible endpoint, such as llama.cpp, Ollama or vLLM."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tiebeam import Server
from tiebeam.extension import Json
from tiebeam.toolsets.declaring import Count
from tiebeam.toolsets.http.network import Network

from .model import Model, system_messages
from .reply import Reply

__all__ = ["Model", "Reply", "create_server"]
_ENDINGS = {
    "length": "\n[The answer was cut off at the token limit.]",
    "content_filter": "\n[The answer was cut off by the endpoint's content filter.]",
}


def create_server(
    base_url: str,
    *,
    model: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    system_prompt: str | None = None,
    max_tokens: Count = 1024,
    temperature: Annotated[float, Field(ge=0)] | None = None,
    reasoning_effort: str | None = None,
    extra_body: Mapping[str, Any] | None = None,
    sampling: bool = False,
    proxy: str | None = None,
    ca_file: Path | None = None,
    name: str = "llm",
) -> Server:
    """A model as a server, with one streaming tool, `ask`.

    Args:
        base_url: Such as http://127.0.0.1:11434/v1 for Ollama.
        model: Its name there. llama.cpp needs none.
        api_key: Sent as a bearer token.
        headers: Sent with every request.
        system_prompt: What comes before each prompt of the tool.
        max_tokens: The most that an answer may have.
        temperature: The endpoint's own by default.
        reasoning_effort: How long a thinking model thinks, such as none, low or high. That counts in max_tokens.
        extra_body: More fields for every request, such as llama.cpp's chat_template_kwargs.
        sampling: Let it answer ctx.sample, in any toolset, where the client cannot.
        proxy: The URL of an HTTP proxy, or "" for none. By default, HTTPS_PROXY and NO_PROXY decide.
        ca_file: Certificates in PEM to trust, besides the system's.
        name: The server's name.
    """
    fields = {"reasoning_effort": reasoning_effort, **(extra_body or {})}
    endpoint = Model(base_url, model, api_key, headers, fields=fields, network=Network(proxy, ca_file))
    server = Server(name, lifespan=endpoint.open)

    @server.tool(read_only=True, open_world=False, timeout=300)
    async def ask(prompt: str) -> AsyncIterator[str]:
        """Ask a language model. It sees this prompt alone, so include all that it needs.

        Args:
            prompt: The question or task, with its context.
        """
        reply, messages = Reply(), [*system_messages(system_prompt), {"role": "user", "content": prompt}]
        stream = endpoint.stream(reply, messages=messages, max_tokens=max_tokens, temperature=temperature)
        async with contextlib.aclosing(stream):
            async for text in stream:
                yield text
        if reply.finish_reason in _ENDINGS:
            yield _ENDINGS[reply.finish_reason]

    async def sample(params: Json) -> Json:
        return await endpoint.sample(
            {"temperature": temperature, **params, "maxTokens": min(params["maxTokens"], max_tokens)}
        )

    if sampling:
        server.sampling_fallback(sample)
    return server
