"""The keywords of the SDK's and FastMCP's servers and decorators. One is ignored only if no client would notice."""

from collections.abc import Mapping, Sequence
from typing import Any

from tiebeam.errors import DefinitionError, did_you_mean
from tiebeam.keywords import SettingKeywords
from tiebeam.settings import Settings


class ServerKeywords(SettingKeywords, total=False):
    """The settings, and the keywords that those libraries take in their place."""

    stateless_http: bool | None
    stateless: bool | None
    json_response: bool | None
    log_level: str | None
    debug: bool | None
    show_banner: bool | None
    dependencies: Sequence[str] | None
    on_duplicate: str | None
    on_duplicate_tools: str | None
    on_duplicate_prompts: str | None
    on_duplicate_resources: str | None
    warn_on_duplicate_tools: bool
    warn_on_duplicate_prompts: bool
    warn_on_duplicate_resources: bool
    strict_input_validation: bool | None
    dereference_schemas: bool
    list_page_size: int | None
    max_request_body_size: int | None
    path: str | None
    streamable_http_path: str
    sse_path: str
    message_path: str
    mount_path: str | None


LABELS = {"tags", "version"}
"""Options with which FastMCP filters components. Nothing filters by them here, so they are ignored."""
_RENAMED = {"list_page_size": "page_size", "max_request_body_size": "max_message_size"}
_PATHS = {
    "path": ("/mcp", "/sse"), "streamable_http_path": ("/mcp",), "sse_path": ("/sse",),
    "message_path": ("/messages",), "mount_path": ("",),
}  # fmt: skip
_THEIRS = ServerKeywords.__annotations__.keys() - SettingKeywords.__annotations__.keys()
_INSTEAD = {
    "auth_server_provider": "Set sign_in, or oauth_issuer.",
    "token_verifier": "Set oauth_issuer, or give auth= a function from the request to a Caller.",
    "transport_security": "Set allowed_hosts and allowed_origins.",
    "middleware": "Use @server.middleware, or wrap server.asgi() in ASGI middleware.",
    "include_tags": "Use mount(include=...), disable or scopes.",
    "exclude_tags": "Use mount(exclude=...), disable or scopes.",
    "uvicorn_config": "Run server.asgi() with uvicorn yourself.",
    "event_store": "Streams are not resumed. Make a long call a task, with task=True.",
}
"""Refused with this advice. Ignoring one would leave a server open, or without something that it relies on."""


def as_settings(keywords: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    for name, value in keywords.items():
        if name in _INSTEAD:
            if value:
                raise DefinitionError(f"Tiebeam has no {name}. {_INSTEAD[name]}")
        elif name not in _THEIRS:
            settings[name] = value
        elif value is not None and name in _RENAMED:
            settings[_RENAMED[name]] = value
        elif value is not None and name in _PATHS and value.rstrip("/") not in _PATHS[name]:
            raise DefinitionError(
                f"{name} cannot be {value!r}: Tiebeam serves /mcp and /sse. To move them, mount server.asgi() "
                "in another app."
            )
    return settings


class ServerSettings(dict[str, Any]):
    """A server's own settings. The official SDK's `server.settings.port = 9000` works on them too."""

    def __setattr__(self, name: str, value: Any) -> None:
        self.update(as_settings({name: value}))
        if name in _THEIRS or name in _INSTEAD:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name not in Settings.__struct_fields__:
            raise AttributeError(
                f"There is no setting {name!r}.{did_you_mean(name, Settings.__struct_fields__)}"
            )
        return self.get(name, getattr(Settings(), name))


def as_json(value: Any) -> Any:
    """Their Pydantic models, such as an icon or annotations, as JSON values. It also takes a list of them."""
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    dump = getattr(value, "model_dump", None)
    return dump(mode="json", by_alias=True, exclude_none=True) if dump else value
