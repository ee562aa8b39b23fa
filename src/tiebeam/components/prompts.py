"""Prompts."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec import Raw

from tiebeam.components.arguments import to_camel
from tiebeam.components.base import Component, Conventions, NamedOptions, check_name
from tiebeam.content import RawResult, messages_to_wire
from tiebeam.errors import Unsendable
from tiebeam.fields import present
from tiebeam.protocol.arguments import decode_arguments, encode_exactly
from tiebeam.protocol.wire import Json


class PromptOptions(NamedOptions, total=False):
    input_schema: Mapping[str, Any] | None
    """JSON Schema of the arguments, instead of the one made from the signature."""


class Prompt(Component):
    kind = "prompts"
    known_options = PromptOptions

    def __init__(self, fn: Callable[..., Any], options: Mapping[str, Any], conventions: Conventions) -> None:
        super().__init__(fn, options, conventions)
        camel_case = conventions.camel_case
        self.key = check_name(to_camel(self.name) if camel_case and not options.get("name") else self.name)
        self.read_inputs(camel_case=camel_case)

    def read_arguments(self, data: bytes | Raw, ignored: Collection[str]) -> tuple[dict[str, Any], bytes]:
        # A form sends an empty string for a box that was left blank.
        required = self.inputs.bare_schema.get("required", ())
        given = decode_arguments(data, exactly=True).items()
        filled = {name: value for name, value in given if value != "" or name in required}
        return self.inputs.read(encode_exactly(filled), ignored)

    def result(self, value: Any) -> Json:
        if isinstance(value, RawResult):
            return dict(value.fields)
        try:
            messages = messages_to_wire(value)
        except ValueError as error:
            raise Unsendable(str(error)) from None
        return present(messages=messages, description=super().describe("").get("description"))

    def describe(self, key: str) -> Json:
        schema = self.inputs.schema()
        arguments = [
            present(
                name=name,
                title=member.get("title"),
                description=member.get("description"),
                required=name in schema.get("required", ()),
            )
            for name, member in schema.get("properties", {}).items()
        ]
        return {**super().describe(key), "arguments": arguments}
