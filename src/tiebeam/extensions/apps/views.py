"""An author's own views: HTML from a file or a function, with what the host must allow it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict

from tiebeam.extension import (
    Arguments,
    Call,
    DefinitionError,
    Entry,
    Extension,
    Handler,
    Host,
    Json,
    Kind,
    Stage,
    Step,
    Worker,
    did_you_mean,
    present,
    wire,
)
from tiebeam.protocol.extensions import VIEW_TYPE

_POLICY = {
    "connect_domains": "connectDomains", "resource_domains": "resourceDomains",
    "frame_domains": "frameDomains", "base_uri_domains": "baseUriDomains",
}  # fmt: skip
_PERMISSIONS = {
    "camera": "camera", "microphone": "microphone", "geolocation": "geolocation",
    "clipboard_write": "clipboardWrite",
}  # fmt: skip
_ORIGIN = re.compile(r"(https?|wss?)://((\*\.)?[a-z0-9.-]+|\[[0-9a-f:]+\])(:(\d+|\*))?/?", re.IGNORECASE)
_OF_ANY_RESOURCE = ("name", "title", "description", "scopes")


class ViewOptions(TypedDict, total=False):
    connect_domains: Sequence[str]
    """Origins that it may reach with fetch or a WebSocket. None by default."""
    resource_domains: Sequence[str]
    """Origins that it may load scripts, styles, images, fonts and media from."""
    frame_domains: Sequence[str]
    """Origins that it may show in a frame."""
    base_uri_domains: Sequence[str]
    """Origins that its `<base>` may name."""
    permissions: Sequence[Literal["camera", "microphone", "geolocation", "clipboard_write"]]
    """What it asks of the browser. A host may refuse."""
    domain: str
    """A fixed origin for it, in the form that the host prescribes."""
    border: bool
    """Whether the host should draw a border and a background. The host decides by default."""
    name: str
    title: str
    description: str
    scopes: Sequence[str]
    """Scopes that a caller needs to load it."""


def add(
    server: Host, uri: str, source: str | os.PathLike[str] | Callable[..., Any], options: Mapping[str, Any]
) -> None:
    try:
        if not uri.startswith("ui://"):
            raise DefinitionError("Its URI must start with ui://.")
        known = ViewOptions.__annotations__.keys()
        for option in options:
            if option not in known:
                raise DefinitionError(f"There is no option {option!r}.{did_you_mean(option, known)}")
        read, meta = source if callable(source) else _reader(Path(source)), {"ui": _policy(options)}
    except DefinitionError as error:
        raise DefinitionError(f"Cannot add the view {uri!r}. {error}") from None
    shared = {option: options[option] for option in _OF_ANY_RESOURCE if option in options}
    server.add_resource(uri, read, mime_type=VIEW_TYPE, meta=meta, listed=False, **shared)


def _reader(path: Path) -> Callable[[], str]:
    """The file is read each time, so that an edit shows in the next call."""
    path = path.absolute()

    def view() -> str:
        return path.read_text("utf-8-sig")

    try:
        view()
    except OSError as error:
        raise DefinitionError(f"Cannot read {str(path)[:300]}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DefinitionError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    return view


def _policy(options: Mapping[str, Any]) -> Json:
    for option in (*_POLICY, "permissions"):
        if isinstance(options.get(option), str):
            raise DefinitionError(f"{option} is a list, such as [{options[option]!r}].")
    for option in _POLICY:
        if wrong := [origin for origin in options.get(option, ()) if not _ORIGIN.fullmatch(str(origin))]:
            raise DefinitionError(
                f"{option} holds {wrong[0]!r}. Give origins, such as https://api.example.com."
            )
    asked = options.get("permissions", ())
    if wrong := [name for name in asked if name not in _PERMISSIONS]:
        raise DefinitionError(f"There is no permission {wrong[0]!r}. There are {', '.join(_PERMISSIONS)}.")
    return present(
        csp={key: [*options[option]] for option, key in _POLICY.items() if options.get(option)} or None,
        permissions={_PERMISSIONS[name]: {} for name in asked} or None,
        domain=options.get("domain"),
        prefersBorder=options.get("border"),
    )


class Views(Extension):
    """For a server that has views of its own."""

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        options = entry.component.options
        if options.get("mime_type") == VIEW_TYPE and (ui := (options.get("meta") or {}).get("ui")):
            return {"function": lambda proceed: partial(_with_policy, ui, proceed)}
        return {}

    def resolve(self, kind: Kind, name: str) -> str | None:
        """A view calls tools by the names that its author gave them, without the prefix of a mount."""
        return name if kind == "tools" else None


async def _with_policy(ui: Json, proceed: Handler, call: Call, arguments: Arguments) -> Json:
    """Hosts read the policy from the contents."""
    result = await proceed(call, arguments)
    contents = wire.decode(wire.encode(result["contents"]))
    return result | {"contents": [each | {"_meta": {"ui": ui} | each.get("_meta", {})} for each in contents]}


EXTENSION = Views()
