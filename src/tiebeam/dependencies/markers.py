"""What marks a parameter as a dependency: our `Depends`, and FastAPI's markers."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tiebeam.components.signatures import metadata_of
from tiebeam.errors import DefinitionError


@dataclass(frozen=True)
class Dependency:
    dependency: Callable[..., Any] | None
    use_cache: bool
    make: Callable[..., Any] | None = None
    """How to call the dependency, if not with `making.make`."""


def Depends(dependency: Callable[..., Any] | None = None, *, use_cache: bool = True) -> Any:
    """Fill a parameter by calling `dependency`, as in `db: Annotated[Session, Depends(get_db)]`.

    Args:
        dependency: Any callable, plain or async; the parameter's own class by default. A generator yields
            the value, and goes on once the call's work has ended. Its parameters may be dependencies too.
        use_cache: False calls it again even if this call has its value already.
    """
    if dependency is not None and not callable(dependency):
        raise DefinitionError("Depends takes the function itself, as in Depends(get_db), not its result.")
    return Dependency(dependency, use_cache)


def marker_of(name: str, annotation: Any, default: Any) -> Any:
    """The parameter's marker, or None. Of several in its annotation the last counts, as in FastAPI."""
    # Nothing can be one of FastAPI's markers unless the author has imported FastAPI.
    params = sys.modules.get("fastapi.params")
    kinds = (Dependency, params.Depends, params.Header, params.Cookie) if params else Dependency
    marker = next((each for each in reversed(metadata_of(annotation)) if isinstance(each, kinds)), None)
    if not isinstance(default, kinds):
        return marker
    if marker is not None:
        raise DefinitionError(f"{name!r} is marked both in its type and after =. Remove one.")
    return default
