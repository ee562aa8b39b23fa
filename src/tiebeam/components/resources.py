"""Resources, at a fixed URI or behind a template."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from tiebeam.components.arguments import Inputs
from tiebeam.components.base import CommonOptions, Component, Conventions
from tiebeam.components.results import json_text
from tiebeam.components.templates import Template
from tiebeam.components.values import as_bytes
from tiebeam.content import EmbeddedResource, RawResult
from tiebeam.errors import DefinitionError, Unsendable
from tiebeam.fields import present
from tiebeam.peers.options import as_json
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json


class ResourceOptions(CommonOptions, total=False):
    mime_type: str | None
    """The type of its contents. By default text, bytes or JSON, as the function returns."""
    annotations: Mapping[str, Any] | None
    """Hints to the client, such as `audience` and `priority`."""
    cache_for: float | None
    """Seconds for which a caller gets the same contents without the function running again."""
    input_schema: Mapping[str, Any] | None
    """JSON Schema of a template's variables, instead of the one made from the signature."""
    listed: bool
    """False leaves it out of lists. It can still be read."""


class _Located(ResourceOptions):
    uri: str


class Resource(Component):
    known_options = _Located

    def __init__(self, fn: Callable[..., Any], options: Mapping[str, Any], conventions: Conventions) -> None:
        super().__init__(fn, options, conventions)
        uri = options["uri"]
        if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:\S+\Z", uri):
            raise DefinitionError("A URI has a scheme and no spaces, such as orders://{order_id}.")
        self.key = uri
        self.is_listed = options.get("listed", True)
        self.inputs = Inputs(self.function, False, options.get("input_schema"))
        members = self.inputs.bare_schema.get("properties", {}).items()
        single = {name for name, member in members if not _may_be_list(member)}
        template = Template(uri, single) if "{" in uri or "}" in uri else None
        self.template = template
        self.kind = "resourceTemplates" if template else "resources"
        variables = set(template.variables if template else ())
        if not self.function.takes_kwargs and (
            extra := variables - {p.public_name for p in self.inputs.parameters}
        ):
            raise DefinitionError(f"The function has no parameter for {{{min(extra)}}}. Add one.")
        if unfilled := {p.public_name for p in self.inputs.parameters if p.required} - variables:
            raise DefinitionError(
                f"Nothing fills the parameter {min(unfilled)!r}. Put {{{min(unfilled)}}} in the URI."
            )

    def encode_contents(self, uri: str, value: Any) -> bytes | RawResult:
        if isinstance(value, RawResult):
            return value
        value = as_bytes(value)
        parts = value if isinstance(value, list) else [value]
        try:
            if not parts or not all(isinstance(part, EmbeddedResource) for part in parts):
                is_raw = isinstance(value, str | bytes)
                mime_type = self.options.get("mime_type") or (None if is_raw else "application/json")
                parts = [EmbeddedResource(uri, value if is_raw else json_text(value), mime_type)]
            return wire.encode([part.contents() for part in parts])
        except ValueError:
            raise Unsendable("it is not text, bytes or a value with a JSON form") from None

    def describe(self, key: str) -> Json:
        return {
            "uriTemplate" if self.template else "uri": key,
            **super().describe(self.name),
            **present(
                mimeType=self.options.get("mime_type"), annotations=as_json(self.options.get("annotations"))
            ),
        }


def _may_be_list(schema: Any) -> bool:
    kinds = (
        (choice.get("type") for choice in schema.get("anyOf", [schema]))
        if isinstance(schema, dict)
        else [None]
    )
    return any(kind is None or "array" in kind for kind in kinds)
