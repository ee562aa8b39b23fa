"""Tools."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from msgspec import Raw

from tiebeam.components.arguments import to_camel
from tiebeam.components.base import Component, Conventions, NamedOptions, check_name
from tiebeam.components.function import Function, Supply
from tiebeam.components.results import Results
from tiebeam.components.safeguards import CircuitBreaker, Counters, Retry, Safeguards
from tiebeam.errors import DefinitionError, ToolError, did_you_mean
from tiebeam.fields import present
from tiebeam.protocol import wire
from tiebeam.protocol.arguments import decode_arguments, encode_exactly
from tiebeam.protocol.headers import mirrored_arguments
from tiebeam.protocol.wire import Json

ANSWERS = "answers"
"""The parameter that gets what the `ask=` function returned."""
KEY_ARGUMENT = "idempotencyKey"
REPLAY_FIELD = "_replay"
_KEY_SCHEMA = {
    "type": "string",
    "minLength": 16,
    "maxLength": 256,
    "description": "A new random string, such as a UUID, for each new operation. To retry an operation, send "
    "the same key and arguments: it will not happen twice.",
}
_REPLAY_SCHEMA = {
    "type": "object",
    "description": "Present when this is the stored result of an earlier call with the same key.",
    "properties": {"originalTime": {"type": "string"}},
}
_ANNOTATIONS = {
    "title": "title", "readOnlyHint": "read_only", "destructiveHint": "destructive",
    "idempotentHint": "idempotent", "openWorldHint": "open_world",
}  # fmt: skip
"""The option behind each annotation on the wire."""


class CoreToolOptions(NamedOptions, total=False):
    input_schema: Mapping[str, Any] | None
    """JSON Schema of the arguments, sent untouched and enforced. With it the function may take `**kwargs`."""
    output_schema: Mapping[str, Any] | None
    """JSON Schema of the structured result, sent untouched and enforced."""
    structured_output: bool | None
    """False sends its result as text alone, without an `outputSchema`."""
    read_only: bool | None
    """It changes nothing. Clients may run it without asking, and Tiebeam may run it again."""
    destructive: bool | None
    """A hint to the client that it may delete or overwrite."""
    idempotent: bool | None
    """Running it twice does no more than running it once, so Tiebeam may run it again."""
    open_world: bool | None
    """A hint to the client that it reaches outside systems, such as the web."""
    confirm: bool | str | None
    """Ask the user before it runs: True, or a question with `{argument}` fields."""
    idempotency_key: bool | None
    """Add a required `idempotencyKey`. A repeat with the same key gets the stored result."""
    retry: bool | int | Retry | None
    """Run it again after a passing failure: True, a number of attempts or a `Retry`."""
    circuit_breaker: bool | CircuitBreaker | None
    """Refuse calls for a while once it keeps failing: True, or a `CircuitBreaker` that tools may share."""
    rate_limit: str | None
    """Calls that each caller may make to it, such as `"10/minute"`."""
    total_rate_limit: str | None
    """Calls that all callers together may make to it."""
    concurrency: int | None
    """Calls that may run at once on one worker."""
    ask: Callable[..., Any] | None
    """A function that asks questions before the tool starts. Its result fills the parameter `answers`."""
    annotations: object
    """`title` and the four hints as other libraries spell them, such as `{"readOnlyHint": True}`."""


class Tool(Component):
    kind = "tools"
    known_options = CoreToolOptions

    def __init__(self, fn: Callable[..., Any], options: Mapping[str, Any], conventions: Conventions) -> None:
        options = expand_annotations(options)
        self.answers_type: Any = Any
        super().__init__(fn, options, conventions, *([self._supply_answers] if options.get("ask") else ()))
        self.key = check_name(self.name)
        self.read_only = bool(options.get("read_only"))
        self.safe = self.read_only or bool(options.get("idempotent"))
        self.keyed = bool(options.get("idempotency_key"))
        if self.read_only and options.get("destructive"):
            raise DefinitionError("It cannot be both read_only and destructive. Remove one.")
        for option in ("input_schema", "output_schema"):
            if options.get(option) is not None and options[option].get("type") != "object":
                raise DefinitionError(f'{option} must have "type": "object" at its root.')
        self.ask = self._read_ask(options["ask"]) if options.get("ask") else None
        self.read_inputs(camel_case=conventions.camel_case)
        if self.keyed and KEY_ARGUMENT in self.inputs.bare_schema.get("properties", ()):
            raise DefinitionError(
                f"idempotency_key=True adds {KEY_ARGUMENT}. Read ctx.idempotency_key instead."
            )
        if b"x-mcp-header" in wire.encode(self.inputs.bare_schema):
            self.mirrored = mirrored_arguments(self.inputs.bare_schema)

        returns = self.function.returns
        if self.function.streams:
            self._chunk_type = next(iter(typing.get_args(returns)), Any)
            returns = self._chunk_type if self._chunk_type in (str, Any) else list[self._chunk_type]  # type: ignore[name-defined]
        is_structured = options.get("structured_output") is not False
        if not is_structured and options.get("output_schema") is not None:
            raise DefinitionError(
                "It cannot have both output_schema and structured_output=False. Remove one."
            )
        self.results = Results(returns, options.get("output_schema"), is_structured=is_structured)
        self.returns_files = self.results.may_hold_files(self.function.fn)
        self.safeguards = Safeguards(options, self.inputs.python_names, is_safe=self.safe)
        self.counters = Counters()

    def with_options(self, options: Mapping[str, Any]) -> Self:
        copy = super().with_options(options)
        copy.counters = self.counters
        return copy

    def _supply_answers(self, name: str, annotation: Any, default: Any) -> Supply | None:
        if name != ANSWERS:
            return None
        self.answers_type = annotation
        return lambda invocation: invocation.arguments.answers

    def _read_ask(self, fn: Callable[..., Any]) -> Function:
        ask = Function(fn, self._conventions.suppliers)
        if ANSWERS not in self.function.supplied:
            raise DefinitionError(f"ask= passes its result in a parameter named {ANSWERS}. Add one.")
        if self.answers_type in (Any, inspect.Parameter.empty):
            self.answers_type = ask.returns
        for name in ask.parameters.keys() - self.function.parameters.keys():
            near = did_you_mean(name, self.function.parameters)
            raise DefinitionError(
                f"The ask= function takes {name!r}, which is no argument of the tool.{near}"
            )
        return ask

    def streamed_result(self, chunks: list[Any]) -> Json:
        is_text = self._chunk_type is str or (self._chunk_type is Any and chunks)
        is_text = is_text and all(isinstance(chunk, str) for chunk in chunks)
        return self.results.convert("".join(chunks) if is_text else chunks)

    def read_keyed_arguments(
        self, data: bytes | Raw, ignored: Collection[str]
    ) -> tuple[dict[str, Any], bytes, str]:
        """The values, their JSON without the idempotency key, and that key."""
        arguments = decode_arguments(data, exactly=True)
        key = arguments.pop(KEY_ARGUMENT, None)
        refusal = None
        try:
            values, data = self.inputs.read(encode_exactly(arguments), ignored)
        except ToolError as error:
            if error.code != "INVALID_ARGUMENTS":
                raise
            refusal = error
        if not (isinstance(key, str) and 16 <= len(key) <= 256):
            problem = "It must be a random string of 16 to 256 characters, such as a UUID."
            refusal = refusal or ToolError("", code="INVALID_ARGUMENTS", details=[])
            message = f"{KEY_ARGUMENT}: {problem} {refusal.message}".strip()
            detail = {"field": KEY_ARGUMENT, "problem": problem, "expected": _KEY_SCHEMA}
            raise ToolError(message, code=refusal.code, details=[detail, *(refusal.details or ())])
        if refusal:
            refusal.retry_with = refusal.retry_with and {**refusal.retry_with, KEY_ARGUMENT: key}
            raise refusal
        return values, bytes(data), key

    def describe(self, key: str) -> Json:
        inputs, outputs, options = self.inputs.schema(), self.results.listed_schema(), self.options
        if self.keyed:
            inputs = _with_property(inputs, KEY_ARGUMENT, _KEY_SCHEMA)
            inputs["required"] = [*inputs.get("required", ()), KEY_ARGUMENT]
            if outputs and options.get("output_schema") is None:
                outputs = _with_property(outputs, REPLAY_FIELD, _REPLAY_SCHEMA)
            options = {**options, "idempotent": True}
        hints = present(**{hint: options.get(option) for hint, option in _ANNOTATIONS.items()})
        return {
            **super().describe(key),
            **present(inputSchema=inputs, outputSchema=outputs, annotations=hints or None),
        }


def expand_annotations(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options with `annotations`, other libraries' spelling of five of them, replaced by those five."""
    if "annotations" not in options:
        return options
    expanded = dict(options)
    try:
        given = present(**dict(expanded.pop("annotations") or {}))
    except (TypeError, ValueError):
        raise DefinitionError('annotations must be a mapping, such as {"readOnlyHint": True}.') from None
    for name, value in given.items():
        if not (option := _ANNOTATIONS.get(to_camel(name))):
            raise DefinitionError(f"There is no annotation {name!r}.{did_you_mean(name, _ANNOTATIONS)}")
        expanded.setdefault(option, value)
    return expanded


def _with_property(schema: Json, name: str, member: Json) -> Json:
    return {**schema, "properties": {**schema.get("properties", {}), name: member}}
