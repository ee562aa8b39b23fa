"""Telling a client where to sign in: the resource metadata of RFC 9728, and the challenges that point to it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from tiebeam.auth import header_text
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.runtime.call import Call, error_result
from tiebeam.runtime.http_request import local_endpoint, public_endpoint

if TYPE_CHECKING:
    from starlette.types import Scope

    from tiebeam.auth import Provider
    from tiebeam.components.registry import Registry
    from tiebeam.errors import ToolError
    from tiebeam.settings import Settings

WELL_KNOWN = "/.well-known/oauth-protected-resource"


class Discovery:
    """Made for each request, since a client checks that `resource` is exactly the URL that it used."""

    def __init__(
        self, settings: Settings, registry: Registry, provider: Provider | None, scope: Scope
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._provider = provider
        self._path: str = scope["path"]
        url = urlsplit(public_endpoint(settings) or local_endpoint(scope))
        self._origin, self._endpoint = f"{url.scheme}://{url.netloc}", url.path

    def _first_scopes(self, provider: Provider) -> list[str]:
        # All of them by default: a tool that is not listed can never prompt the client to ask for more.
        settings = self._settings
        wanted = settings.oauth_scopes or self._registry.scopes | provider.scopes
        return provider.scopes_to_request({*wanted, *settings.required_scopes})

    def metadata(self) -> bytes:
        resource = self._path.partition(WELL_KNOWN)[2]
        is_ours = resource.rstrip("/") in ("", self._endpoint) or re.search("/(mcp|sse)/?$", resource)
        if not self._provider or not is_ours:
            raise wire.invalid_request("There is no OAuth metadata here.", status=404)
        fields = present(
            resource=self._origin + quote(resource if resource != "/" else ""),
            resource_name=self._registry.info["name"],
            authorization_servers=[self._provider.issuer],
            scopes_supported=self._first_scopes(self._provider) or None,
            bearer_methods_supported=["header"],
        )
        return wire.encode(fields)

    def _metadata_url(self) -> str:
        """It lies under the server's own prefix, so the host app and the proxy need no extra route for it."""
        if not self._endpoint.endswith("/mcp"):
            return f"{self._origin}{WELL_KNOWN}{self._endpoint}"
        prefix, used = self._endpoint.removesuffix("/mcp"), re.search("/(mcp|sse)/?$", self._path)
        return f"{self._origin}{prefix}{WELL_KNOWN}{prefix}{used[0] if used else '/mcp'}"

    def challenge(self, error: ToolError) -> list[tuple[bytes, bytes]]:
        provider, fields = self._provider, {"realm": "mcp"}
        if error.code != "UNAUTHENTICATED":  # RFC 6750 wants no error where there was no token.
            fields |= {"error": error.code.lower(), "error_description": error.message}
        if error.code == "INSUFFICIENT_SCOPE":
            needed = {*(error.details or {}).get("scopes", ()), *self._settings.required_scopes}
            fields["scope"] = " ".join(provider.scopes_to_request(needed) if provider else sorted(needed))
        elif provider:
            fields["scope"] = " ".join(self._first_scopes(provider))
        if provider:
            fields["resource_metadata"] = self._metadata_url()
        # Clients search the whole header for `scope=`, so the free text comes last.
        ordered = sorted(fields.items(), key=lambda field: field[0] == "error_description")
        pairs = (f'{name}="{header_text(value)}"' for name, value in ordered if value)
        return [(b"www-authenticate", f"Bearer {', '.join(pairs)}".encode())]


def challenge_as_result(call: Call, challenge: list[tuple[bytes, bytes]]) -> bytes | None:
    """The reply for ChatGPT and Codex, which look for a demand for more scope in a tool's result, not in a 403."""
    request, error = call.request, call.error
    names = f"{request.client and request.client.name} {(request.headers or {}).get(b'user-agent')!r}"
    if not error or request.method != "tools/call" or not re.search("(?i)openai-mcp|codex-mcp-client", names):
        return None
    meta = {"mcp/www_authenticate": [value.decode() for _, value in challenge]}
    return call.encode_result(error_result(error) | {"_meta": meta})
