"""A dependency and all that it needs: read once at registration, and made anew for each call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from pydantic.fields import FieldInfo

from tiebeam.components.function import Function, Supplier, Supply
from tiebeam.components.signatures import (
    EMPTY,
    Unresolved,
    metadata_of,
    name_of,
    split_annotation,
    unresolved,
)
from tiebeam.dependencies import fastapi_parameters
from tiebeam.dependencies.making import make
from tiebeam.dependencies.markers import Dependency, marker_of
from tiebeam.dependencies.requests import reader_of_request, reading_request
from tiebeam.errors import DefinitionError
from tiebeam.runtime.http_request import asgi_scope
from tiebeam.runtime.invocation import Invocation, with_supplies


class Branch(Struct, frozen=True):
    """The way from a tool down to one of its dependencies."""

    suppliers: Sequence[Supplier]
    """What fills the parameters that are not dependencies."""
    above: tuple[Callable[..., Any], ...] = ()
    scopes: tuple[str, ...] = ()
    """What FastAPI's `Security` has asked for on the way."""
    overridden: tuple[Callable[..., Any], ...] = ()
    """The dependencies that were overridden on the way. An override may depend on the one that it replaces."""

    def supplier(self, name: str, annotation: Any, default: Any) -> Supply | None:
        marker = marker_of(name, annotation, default)
        if marker is None:
            return fastapi_parameters.supply_security_scopes(annotation, self.scopes)
        if isinstance(marker, FieldInfo):
            return fastapi_parameters.supply_header(name, annotation, default)
        fastapi_parameters.check_marker(name, marker)
        source = split_annotation(annotation)[0] if marker.dependency is None else marker.dependency
        if source is EMPTY or source is Any:
            raise DefinitionError(f"{name!r} has Depends() with neither a function nor a class to call.")
        branch = replace(self, scopes=(*self.scopes, *(getattr(marker, "scopes", None) or ())))
        return _Node(branch, source, marker).as_supply()

    def read(self, source: Callable[..., Any], *, is_fastapi: bool) -> Function:
        if isinstance(source, Unresolved):
            raise unresolved(source)
        label = name_of(source)
        if source in self.above:
            raise DefinitionError(f"The dependency {label} depends on itself.")
        below = replace(self, above=(*self.above, source))
        try:
            function = Function(source, [below.supplier, *self.suppliers])
            for name, (annotation, default) in function.parameters.items():
                is_field = any(isinstance(each, FieldInfo) for each in (default, *metadata_of(annotation)))
                if is_fastapi or is_field or default is EMPTY:
                    raise _unfilled(name, is_fastapi)
        except DefinitionError as error:
            raise DefinitionError(f"In the dependency {label}: {error}") from None
        return function


def _unfilled(name: str, is_fastapi: bool) -> DefinitionError:
    cause = (
        "is part of a route's path, query, body or response, which a call lacks"
        if is_fastapi
        else "has no value"
    )
    return DefinitionError(
        f"{name!r} {cause}. A dependency can take other dependencies, the Caller, the Context, the Request and "
        "its headers. What the model chooses must be a parameter of the tool."
    )


class _Node:
    def __init__(self, branch: Branch, source: Callable[..., Any], marker: Any) -> None:
        self._branch = branch
        self._source = source
        self._use_cache: bool = marker.use_cache
        self._make = getattr(marker, "make", None) or make
        self._function = branch.read(source, is_fastapi=not isinstance(marker, Dependency))
        self._identity: Hashable = source if isinstance(source, Hashable) else id(source)
        # The value of a dependency that reads `SecurityScopes` is cached apart for each set of scopes.
        self._reads_scopes = any(hasattr(each, "reads_scopes") for each in self._function.supplied.values())

    def as_supply(self) -> Supply:
        async def supply(invocation: Invocation) -> Any:
            return await self._value(invocation)

        if self._reads_scopes:
            fastapi_parameters.reading_scopes(supply)
        return reading_request(supply) if reader_of_request(self._function) else supply

    async def _value(self, invocation: Invocation) -> Any:
        cleanup, function = invocation.cleanup, self._function
        assert cleanup is not None
        override = self._override(invocation)
        scopes = frozenset(self._branch.scopes if self._reads_scopes else ())
        key = (self._identity, scopes, override is None)
        if self._use_cache and key in cleanup.made:
            return cleanup.made[key]
        if override is not None:
            branch = replace(self._branch, above=(), overridden=(*self._branch.overridden, self._source))
            function = branch.read(override, is_fastapi=False)
        value = await self._make(function, await with_supplies(invocation, function, {}), cleanup)
        cleanup.made.setdefault(key, value)
        return value

    def _override(self, invocation: Invocation) -> Callable[..., Any] | None:
        """The outermost server's comes first, and that of a FastAPI app around it last."""
        app = (asgi_scope(invocation.call) or {}).get("app")
        tables = [home.overrides for home in invocation.entry.homes]
        for table in (*tables, getattr(app, "dependency_overrides", None)):
            if table and self._identity in table and self._source not in self._branch.overridden:
                return table[self._source]
        return None
