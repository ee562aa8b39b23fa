"""Finding the secrets in a request, by its schema and its names, so that no log repeats them."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from tiebeam.components.schemas import follow
from tiebeam.protocol import wire
from tiebeam.protocol.wire import Json
from tiebeam.secrets import MASK, Secrets, is_secret_name, mask_secrets
from tiebeam.settings import Settings, split_list

if TYPE_CHECKING:
    from tiebeam.protocol.headers import Headers

_MAX_KNOWN, _MAX_HEADERS = 1000, 100
_MAX_CALLERS, _MAX_EACH = 10_000, 16
decode = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text.encode())).decode
"""Numbers keep their spelling: 1.10 stays 1.10."""


class HandedOut:
    """The tokens that `ctx.credential` has lately returned, by caller. The wire log's thread reads them."""

    def __init__(self) -> None:
        self._by_caller: dict[str, list[str]] = {}

    def add(self, caller_id: str, token: str) -> None:
        if token not in (known := self.of(caller_id)):
            if not known and len(self._by_caller) >= _MAX_CALLERS:
                del self._by_caller[next(iter(self._by_caller))]
            self._by_caller[caller_id] = [*known, token][-_MAX_EACH:]

    def of(self, caller_id: str | None) -> list[str]:
        return self._by_caller.get(caller_id or "", [])


class Masker:
    """Masks the messages of one request. A secret that it has seen is hidden wherever it comes back."""

    def __init__(self, settings: Settings, headers: Headers | None) -> None:
        self._known: set[str] = set()
        self._secrets = Secrets(stand_in=MASK, mixed_escapes=False)
        self.hide([settings.token, settings.oauth_client_secret, settings.sign_in_client_secret])
        self.hide([account.get("client_secret") for account in settings.accounts.values()])
        self.hide(split_list(settings.secret_key or ""))
        sent = {name.decode("latin-1"): value.decode("latin-1") for name, value in (headers or {}).items()}
        self._secrets.add_credentials(itertools.islice(sent.items(), _MAX_HEADERS))
        self.hide([sent.get(name, "").split()[-1:] for name in ("authorization", "x-api-key")])
        self._of_the_connection = frozenset(self._known)

    @property
    def argument_secrets(self) -> frozenset[str]:
        return frozenset(self._known - self._of_the_connection)

    def hide(self, value: Any) -> str:
        """From now on, mask each text and number in the value."""
        if isinstance(value, dict | list):
            for member in value.values() if isinstance(value, dict) else value:
                self.hide(member)
        elif value and not isinstance(value, bool) and len(self._known) < _MAX_KNOWN:
            text = value if isinstance(value, str) else wire.encode(value).decode()
            if text not in self._known:
                self._known.add(text)
                self._secrets.add(text)
                self.hide(_unpacked(text))
        return MASK

    def by_schema(self, value: Any, schema: Json, root: Json) -> Any:
        """Hide what the schema marks as secret, and whatever may be a misspelt or misshapen form of it."""
        if value is None or not any(map(_is_secret, _reachable(schema, root, set()))):
            return value
        forms = list(_reachable(schema, root, set(), ("anyOf", "oneOf", "allOf")))
        if any(map(_is_secret, forms)):
            return self.hide(value)
        if isinstance(value, list) and (items := [form["items"] for form in forms if form.get("items")]):
            items += [form.get("prefixItems") for form in forms]
            return [self.by_schema(item, {"anyOf": items}, root) for item in value]
        if not isinstance(value, dict):
            return self.hide(value)
        masked = {}
        for name, member in value.items():
            found = [form["properties"][name] for form in forms if name in form.get("properties", ())]
            masked[name] = self.by_schema(member, {"anyOf": found}, root) if found else self.hide(member)
        return masked

    def by_name(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                name: self.hide(member)
                if isinstance(member, str) and is_secret_name(name)
                else self.by_name(member)
                for name, member in value.items()
            }
        if isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value)):
            return [self.by_name(member) for member in value]
        return value

    def by_text(self, value: Any) -> Any:
        if isinstance(value, str):
            if value in self._known:  # Even one that is too short to be hidden inside a text.
                return MASK
            if inner := _unpacked(value):  # JSON inside a string stays JSON.
                with contextlib.suppress(RecursionError):
                    masked = self.by_text(self.by_name(inner))
                    return value if masked == inner else wire.encode(masked).decode()
            return mask_secrets(self._secrets.hide(value))
        if isinstance(value, dict):
            # A short key that equals a secret, such as "id", does so by chance.
            return {self.by_text(k) if len(k) >= 16 else k: self.by_text(v) for k, v in value.items()}
        return [self.by_text(member) for member in value] if isinstance(value, list) else value


def _unpacked(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return decode(text) if text.lstrip().startswith(("{", "[")) else None
    return None


def may_hold_secrets(schema: Json) -> bool:
    return any(
        _is_secret(part)
        or (isinstance(named := part.get("properties"), dict) and any(map(is_secret_name, named)))
        for part in _reachable(schema, schema, set())
    )


def _is_secret(schema: Json) -> bool:
    return schema.get("format") == "password" or schema.get("writeOnly") is True


def _reachable(node: Any, root: Json, seen: set[str], only: tuple[str, ...] = ()) -> Iterator[Json]:
    """Every part of a schema, through its references; or those under `only` these keywords."""
    if isinstance(node, list):
        for member in node:
            yield from _reachable(member, root, seen, only)
    elif isinstance(node, dict):
        yield node
        if isinstance(ref := node.get("$ref"), str) and ref not in seen:
            seen.add(ref)
            yield from _reachable(follow(root, ref), root, seen, only)
        yield from _reachable([node.get(name) for name in only or node.keys() - {"$defs"}], root, seen, only)
