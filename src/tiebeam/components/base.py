"""What tools, resources and prompts have in common. A component describes a function; the runtime runs it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, TypedDict

from msgspec import Struct

from tiebeam.caller import checked_scopes
from tiebeam.components.arguments import Inputs
from tiebeam.components.former_names import FormerArguments
from tiebeam.components.function import Function, Supplier
from tiebeam.content import Icon
from tiebeam.errors import DefinitionError
from tiebeam.fields import present
from tiebeam.peers.options import LABELS, as_json
from tiebeam.protocol import wire
from tiebeam.protocol.headers import Mirrored
from tiebeam.protocol.wire import Json

Kind = Literal["tools", "prompts", "resources", "resourceTemplates"]


class CommonOptions(TypedDict, total=False):
    name: str | None
    """What clients call it. The function's name by default."""
    title: str | None
    """The words that people see."""
    description: str | None
    """What the model reads. The function's docstring by default."""
    icons: Sequence[Icon] | None
    """Icons for clients to show beside it."""
    meta: Mapping[str, Any] | None
    """Its `_meta` in a list."""
    scopes: Sequence[str] | None
    """Scopes that a caller needs, all of them, to see it or use it."""
    timeout: float | None
    """Seconds that a call may run; `math.inf` for no limit. The server's `timeout` by default."""
    enabled: bool
    """False registers it switched off, until `enable`."""
    mountable: bool
    """False keeps it out of any server that mounts this one."""


class NamedOptions(CommonOptions, total=False):
    former_names: Sequence[str] | None
    """Names that it used to have. They still work, and are not listed."""
    former_arguments: Mapping[str, str] | None
    """For each name that an argument used to have, its present one. The old names work, and are not listed."""


class Conventions(Struct):
    """How one server reads the signatures of its functions."""

    camel_case: bool
    suppliers: list[Supplier]


class Component:
    kind: Kind
    known_options: ClassVar[type] = CommonOptions
    key: str
    """What a client asks for it by: a name or a URI."""
    inputs: Inputs
    is_listed = True
    read_only = True
    safe = True
    """Whether running it again does no harm."""
    mirrored: Mirrored | None = None
    former_arguments: FormerArguments | None = None

    def __init__(
        self,
        fn: Callable[..., Any],
        options: Mapping[str, Any],
        conventions: Conventions,
        *more_suppliers: Supplier,
    ) -> None:
        self._conventions = conventions
        self.options = options
        self.extra_options = options.keys() - self.known_options.__annotations__.keys() - LABELS
        """The options that are not the core's, so an extension must know them."""
        self.function = Function(fn, [*more_suppliers, *conventions.suppliers])
        self.is_mountable = options.get("mountable", True)
        self.name: str = self.function.name if options.get("name") is None else options["name"]
        self.enabled = options.get("enabled") is not False
        if isinstance(former := options.get("former_names") or (), str):
            raise DefinitionError(f"former_names is a list, such as [{former!r}].")
        self.former_names = tuple(map(check_name, former))
        self.scopes = checked_scopes(options.get("scopes") or ())
        self.timeout: float | None = options.get("timeout")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise DefinitionError("timeout must be a number of seconds above zero.")
        self._shown = present(
            title=options.get("title"), icons=as_json(options.get("icons")), _meta=options.get("meta")
        )
        try:
            wire.encode(self._shown)
        except TypeError as error:
            raise DefinitionError(f"title, icons and meta must be JSON values: {error}.") from None

    def read_inputs(self, *, camel_case: bool) -> None:
        self.inputs = Inputs(self.function, camel_case, self.options.get("input_schema"))
        # An argument's further aliases behave as former names do: they work, and are not listed.
        aliases = {name: p.public_name for p in self.inputs.parameters for name in p.other_names}
        if (renamed := self.options.get("former_arguments") or {}) or aliases:
            self.former_arguments = FormerArguments(
                renamed, aliases, self.inputs.bare_schema.get("properties", ())
            )

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """A copy with more options. Scopes add up, so that no mount can loosen them."""
        merged = {**self.options, **options}
        copy = type(self)(self.function.fn, merged, self._conventions)
        copy.scopes |= self.scopes
        copy.enabled = self.enabled and options.get("enabled") is not False
        return copy

    def describe(self, key: str) -> Json:
        """Its entry in a list, under the key that mounting has given it."""
        description = self.options.get("description") or self.inputs.documentation[0]
        return present(name=key, description=description, **self._shown)


def check_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", name):
        raise DefinitionError(
            f"The name {name!r} is not valid: use 1 to 128 ASCII letters, digits, '_', '-' and '.'. "
            "Pass name= to set it, and title= for the words that people see."
        )
    return name
