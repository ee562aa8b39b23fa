"""An author's function: what its signature and docstring say."""

from __future__ import annotations

import copy
import enum
import functools
import inspect
import typing
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from inspect import Parameter
from typing import Any

from tiebeam.components.docstrings import read_docstring
from tiebeam.components.signatures import (
    EMPTY,
    Unresolved,
    bound_keywords,
    layers,
    name_of,
    parts_of,
    read_signature,
    unresolved,
)
from tiebeam.components.values import is_record
from tiebeam.errors import DefinitionError
from tiebeam.peers import is_from_peer

Supply = Callable[[Any], Any]
"""Makes a parameter's value from the `Invocation`, once for each call. It may be an `async def`."""
Supplier = Callable[[str, Any, Any], Supply | None]
"""Given a parameter's name, annotation and default, its `Supply`; or None to leave it to the model.

A missing annotation or default is `inspect.Parameter.empty`.
"""
_MARKERS = ("Depends", "Dependency", "Dependant", "Header", "Cookie", "Resolve", "Provide", "FromComponent")
"""The classes by which libraries mark a parameter that they fill."""
_MARKING_FUNCTIONS = ("Depends", "Security", "Header", "Cookie")
_PLAIN = frozenset({str, int, float, bool, type(None)})


class Function:
    def __init__(self, fn: Callable[..., Any], suppliers: Iterable[Supplier]) -> None:
        if isinstance(fn, classmethod):
            raise _unbound(fn.__func__.__qualname__)
        if not callable(fn):
            raise DefinitionError(f"{fn!r} is not a function.")
        self.fn = fn
        self._layers = layers(fn)
        self.name = name_of(fn)
        # The outermost function decides whether to await. A plain wrapper may still return an inner generator.
        functions = [layer for layer in self._layers if inspect.isfunction(layer)]
        awaits = any(map(inspect.iscoroutinefunction, (fn, *functions[:1])))
        yields_async = any(map(inspect.isasyncgenfunction, functions))
        self.streams = not awaits and (yields_async or any(map(inspect.isgeneratorfunction, functions)))
        self.is_async = awaits or yields_async

        signature = read_signature(fn)
        self.returns: Any = _awaited(signature.return_annotation)
        self.parameters: dict[str, tuple[Any, Any]] = {}
        """The annotation and default of each parameter that the model fills."""
        self.supplied: dict[str, Supply] = {}
        """The other parameters, which are never in a schema."""
        self.takes_kwargs = False
        self.takes_args = False
        for position, (name, parameter) in enumerate(signature.parameters.items()):
            hint, default = parameter.annotation, parameter.default
            if position == 0 and name in ("self", "cls") and _is_in_class(self._layers[-1]):
                raise _unbound(self._layers[-1].__qualname__)
            if parameter.kind is parameter.VAR_POSITIONAL:
                self.takes_args = True
            elif parameter.kind is parameter.VAR_KEYWORD:
                self.takes_kwargs = True
            elif supply := next(filter(None, (each(name, hint, default) for each in suppliers)), None):
                self.supplied[name] = supply
            else:
                _refuse_marker(name, hint, default)
                self.parameters[name] = (Any if hint is EMPTY else hint, default)
        self.call = _by_keyword(fn, signature)
        """The function, taking every parameter by name."""
        self.awaits_supplies = any(map(inspect.iscoroutinefunction, self.supplied.values()))
        self.mutable_defaults = {
            name: default
            for name, (_, default) in self.parameters.items()
            if default is not EMPTY and _is_mutable_data(default)
        }

    @functools.cached_property
    def docstring(self) -> str:
        for layer in self._layers:
            text = inspect.getdoc(layer) if inspect.ismethod(layer) else layer.__doc__
            if text and text != functools.partial.__doc__:  # A partial has the docstring of its class.
                return str(text)
        return ""

    def documentation(self, arguments: Collection[str]) -> tuple[str | None, dict[str, str]]:
        """The description, and that of each of these arguments."""
        return read_docstring(self.docstring, arguments, [*self.supplied, *bound_keywords(self._layers)])

    def fresh_defaults(self) -> dict[str, Any]:
        """Python shares a default between calls, so one caller would see what another had put into it."""
        return copy.deepcopy(self.mutable_defaults)


def _is_mutable_data(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable_data, value))
    if not is_record(value) and not isinstance(value, MutableSequence | MutableMapping | MutableSet):
        return False
    try:
        copy.deepcopy(value)
    except (TypeError, copy.Error):  # It holds a lock or a connection, so it is meant to be shared.
        return False
    return True


def _awaited(annotation: Any) -> Any:
    """A plain function that hands back a coroutine is annotated with that coroutine."""
    if typing.get_origin(annotation) in (Awaitable, Coroutine) and typing.get_args(annotation):
        return typing.get_args(annotation)[-1]
    return Any if annotation is EMPTY else annotation


def _by_keyword(fn: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    # A wrapper of `*args` alone takes no keywords, and neither does singledispatch for its first parameter.
    flags = getattr(getattr(fn, "__code__", None), "co_flags", 0)
    is_bare = flags & inspect.CO_VARARGS and not flags & inspect.CO_VARKEYWORDS
    is_dispatcher = inspect.isfunction(fn) and hasattr(fn, "dispatch")
    last = Parameter.POSITIONAL_OR_KEYWORD if is_bare or is_dispatcher else Parameter.POSITIONAL_ONLY
    leading = [each for each in signature.parameters.values() if each.kind <= last]
    if not leading:
        return fn
    return lambda **values: fn(*[values.pop(each.name, each.default) for each in leading], **values)


def _is_in_class(fn: Any) -> bool:
    owner = getattr(fn, "__qualname__", "").rpartition(".")[0]
    return inspect.isfunction(fn) and bool(owner) and not owner.endswith("<locals>")


def _unbound(qualified_name: str) -> DefinitionError:
    owner, name = ["Owner", *qualified_name.split(".")][-2:]
    return DefinitionError(
        f"It is a method, and the model cannot fill self. Register it bound to an instance, after the class, "
        f"as in server.add_tool({owner}().{name})."
    )


def _refuse_marker(name: str, hint: Any, default: Any) -> None:
    """Refuse a marker that Tiebeam cannot fill, or the model would choose a value such as the current user."""
    for part in (default, *parts_of(hint)):
        if part is EMPTY or type(part) in _PLAIN:
            continue
        if isinstance(part, Unresolved):
            raise unresolved(part)
        if isinstance(part, type):
            if part.__name__ == "Context" and is_from_peer(part):
                raise DefinitionError(f"{name!r} is another library's Context. Import Context from tiebeam.")
        elif inspect.isfunction(part) and part.__name__ in _MARKING_FUNCTIONS:
            raise DefinitionError(f"{name!r} has {part.__name__} without its parentheses. Call it.")
        elif (library := _library_of_marker(part)) == "tiebeam":
            raise DefinitionError(f"{name!r} has Depends inside its type. Mark the parameter as a whole.")
        elif library:
            raise DefinitionError(
                f"{name!r} uses {library}'s {type(part).__name__}, which Tiebeam cannot fill. Use "
                "tiebeam.Depends, or take a Context, a Caller or a Request."
            )


def _library_of_marker(value: Any) -> str | None:
    """None if it is no marker. An author's enum or model may be called Header too."""
    if isinstance(value, enum.Enum) or hasattr(type(value), "__pydantic_fields__"):
        return None
    kinds = (kind for kind in type(value).__mro__ if kind.__name__.lstrip("_") in _MARKERS)
    return next((kind.__module__.partition(".")[0] for kind in kinds), None)
