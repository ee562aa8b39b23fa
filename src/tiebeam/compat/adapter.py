"""Wrapping a function that was written for the official SDK or FastMCP.

The wrapper returns Tiebeam's types, and runs the function in a thread or on the loop, as its library did.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tiebeam.compat.results import as_ours, mentions_their_types
from tiebeam.components import schemas
from tiebeam.components.return_types import as_pydantic_reads, is_described
from tiebeam.components.schemas.typed_dicts import with_usable_typed_dicts
from tiebeam.components.signatures import EMPTY, layers, name_of, read_signature
from tiebeam.content import RawResult
from tiebeam.errors import DefinitionError


class Adapter:
    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise DefinitionError(f"{fn!r} is not a function. Register the function itself.")
        self._fn, inside = fn, layers(fn)
        self._is_async = any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in inside)
        self._yields = any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in inside)
        self.signature = read_signature(fn)
        returns = self.signature.return_annotation
        self.returns = Any if returns is EMPTY or self._yields or mentions_their_types(returns) else returns

    def arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        return values

    def result(self, value: Any) -> Any:
        return as_ours(value)

    def function(self, uses_threads: bool) -> Callable[..., Any]:
        fn = self._fn

        async def finish(value: Any) -> Any:
            if inspect.isasyncgen(value):
                value = [item async for item in value]
            return self.result(await value if inspect.isawaitable(value) else value)

        async def on_loop(*args: Any, **values: Any) -> Any:
            return await finish(fn(*args, **self.arguments(values)))

        def in_thread(*args: Any, **values: Any) -> Any:
            value = fn(*args, **self.arguments(values))
            is_pending = inspect.isawaitable(value) or inspect.isasyncgen(value)
            return finish(value) if is_pending else self.result(value)

        adapted: Any = functools.wraps(fn)(in_thread if uses_threads and not self._is_async else on_loop)
        adapted.__name__ = name_of(fn)
        adapted.__signature__ = self.signature.replace(return_annotation=self.returns)
        if self._yields:  # Tiebeam would find the generator and stream it, but both libraries send a list.
            adapted.__doc__ = layers(fn)[-1].__doc__
            del adapted.__wrapped__
        return adapted  # type: ignore[no-any-return]


class ToolAdapter(Adapter):
    def __init__(self, fn: Callable[..., Any], hidden: Sequence[str], options: Mapping[str, Any]) -> None:
        """`hidden` are parameters that keep their defaults."""
        super().__init__(_without(fn, hidden) if hidden else fn)
        self.options = dict(options)
        # To FastMCP, an output_schema of None means none at all.
        is_off = options.get("output_schema", ...) is None or options.get("structured_output") is False
        self.returns = self._declared = Any if is_off else self.described(self.returns)
        self._has_own_schema = bool(options.get("output_schema"))
        self.has_schema = self._has_own_schema or self.returns is not Any

    def described(self, annotation: Any) -> Any:
        """The return type, or `Any` if it has no schema: neither library refuses a tool for that."""
        annotation = as_pydantic_reads(with_usable_typed_dicts(annotation))
        try:
            return annotation if is_described(annotation) else Any
        except DefinitionError:
            return Any

    def without_text(self, empty: list[Any] | None) -> Any:
        """An empty result with no text block, since a client may read each block as an item of a list."""
        if not self.has_schema:
            return RawResult({"content": []})
        if self._has_own_schema or not schemas.adapter(self._declared).validator.isinstance_python(empty):
            return empty  # The usual check against the output schema decides.
        return RawResult({"content": [], "structuredContent": {"result": empty}})


def _without(fn: Callable[..., Any], hidden: Sequence[str]) -> Callable[..., Any]:
    parameters = read_signature(fn).parameters
    for name in hidden:
        if name not in parameters or parameters[name].default is EMPTY:
            raise DefinitionError(f"exclude_args names {name!r}, which is no parameter with a default.")
    return functools.partial(fn, **{name: parameters[name].default for name in hidden})
