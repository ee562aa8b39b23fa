"""What the toolset's config says about the parameters of all operations."""

from collections.abc import Collection

from msgspec import Struct

from tiebeam.toolsets.declaring import Parameters
from tiebeam.toolsets.http.operation import Slashes
from tiebeam.toolsets.http.upstream import Upstream


class Policy(Struct):
    """Parameters are named as the API names them, not as the tool's arguments are."""

    upstream: Upstream
    slashes: Slashes
    bound: Parameters
    omit: Collection[str]
    header_arguments: Collection[str]
    seen: set[str] = set()
    """The parameter names in the operations read so far. A name in the config that is not among them is a typo."""

    def spelling(self, name: str, place: str) -> str:
        """The name as the config spells it, since case does not count in a header. This also adds it to `seen`."""
        named = (*self.bound, *self.omit, *self.header_arguments) if place == "header" else ()
        self.seen.add(found := next((each for each in named if each.lower() == name.lower()), name))
        return found
