"""A result that a later request fetches may repeat a secret from the arguments of the call that made it."""

import re
from typing import Any

from cachetools import LRUCache

from tiebeam.components.catalog import Catalog, Lister, extensions_of
from tiebeam.components.registry import Entry
from tiebeam.observe.masking import Masker, may_hold_secrets
from tiebeam.secrets import MASK
from tiebeam.settings import Settings

MAX_RESULTS = 10_000
MAX_SIZE = 16 * 1024 * 1024
ResultId = tuple[Lister, bytes]
"""The extension that keeps a result, and the result's id."""
_SAID_BY_THE_TOOL = {
    "text",
    "data",
    "blob",
    "resource",
    "uri",
    "name",
    "title",
    "description",
    "structuredContent",
    "statusMessage",
    "message",
    "inputRequests",
}


class LaterResults:
    """The secrets that go with each result's id. Only the wire log's own thread uses it."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self._catalog = catalog
        self._known: LRUCache[bytes, frozenset[str] | None] = LRUCache(MAX_SIZE, _size)
        """The secrets by result id. None if the result came from another one whose secrets are unknown."""

    def ids_in(self, data: bytes) -> set[ResultId]:
        keepers = (each for each in extensions_of(self._catalog.registry.family()) if each.result_id)
        return {(each, id) for each in keepers for id in re.findall(each.result_id, data)}

    def mask(
        self, asked: set[ResultId], called: list[Entry], masker: Masker, data: bytes, message: Any
    ) -> Any:
        """For a message to the client, given the ids that its request named and the tools that it may reach."""
        ids = asked | self.ids_in(data)
        new = ((keeper, id) for keeper, id in ids - asked if id not in self._known)
        issued = {id for keeper, id in new if any(map(keeper.keeps_result, called))}
        is_unknown = False
        for keeper, id in ids:
            if id not in issued:
                secrets = self._known.get(id)
                masker.hide(list(secrets or ()))
                # Work may move to another worker, and get a credential there.
                is_unknown |= bool(self._settings.accounts)
                is_unknown |= secrets is None and (id in self._known or self._takes_secrets(keeper))
        values = None if is_unknown or _size(masker.argument_secrets) > MAX_SIZE else masker.argument_secrets
        self._known.update(dict.fromkeys(issued, values))
        # Secrets are stored nowhere that another worker could read. So where they cannot be known, all that
        # the tool said is left out.
        return _blanked(message) if is_unknown else message

    def _takes_secrets(self, keeper: Lister) -> bool:
        tools = filter(keeper.keeps_result, list(self._catalog.registry.entries["tools"].values()))
        return any(may_hold_secrets(entry.component.inputs.bare_schema) for entry in tools)


def _size(values: frozenset[str] | None) -> int:
    return MAX_SIZE // MAX_RESULTS + sum(map(len, values or ()))


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: MASK if name in _SAID_BY_THE_TOOL else _blanked(member) for name, member in value.items()
        }
    return [_blanked(member) for member in value] if isinstance(value, list) else value
