"""Making the idempotency keys in a call's arguments unique to the caller, and restoring them in the result."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from tiebeam.extension import Invocation, Json
from tiebeam.toolkit import wire
from tiebeam.toolsets.idempotency import as_uuid, key_digest

_UUID_LENGTH = 36


def key_arguments(schema: Json) -> dict[str, int]:
    """The arguments that are named like a key, each with the length that its replacement must have."""
    return {
        name: _fitting_length(member)
        for name, member in schema.get("properties", {}).items()
        if re.fullmatch(r"(?i)idempotency[-_]?(?:key|token)", name)
    }


def _fitting_length(schema: Any) -> int:
    if not isinstance(schema, dict):
        return _UUID_LENGTH
    length = _UUID_LENGTH
    branches = schema.get("anyOf")  # An optional key has its bounds inside anyOf.
    for part in (schema, *(branches if isinstance(branches, list) else ())):
        for bound, fit in (("minLength", max), ("maxLength", min)):
            if isinstance(part, dict) and isinstance(part.get(bound), int):
                length = fit(length, part[bound])
    return length


def _derived_key(caller: str, key: str, length: int) -> str:
    digest = key_digest(caller, key)
    return as_uuid(digest) if length == _UUID_LENGTH else digest.hex().ljust(length, "0")[:length]


def with_callers_keys(invocation: Invocation, lengths: Mapping[str, int]) -> tuple[Raw, dict[str, str]]:
    """The arguments to send, and for each key in them the one that the caller gave."""
    caller, given = invocation.call.request.caller, {}
    if caller.is_anonymous:
        return Raw(invocation.arguments.json), {}
    arguments: Json = wire.decode(invocation.arguments.json, type=dict[str, Raw])
    for name, length in lengths.items():
        if isinstance(key := invocation.arguments.values.get(name), str) and key:
            arguments[name] = sent = _derived_key(caller.id, key, length)
            given[sent] = key
    return Raw(wire.encode(arguments)), given


def restore(result: Json, given: Mapping[str, str]) -> None:
    """Where a result repeats a key, as `retryWith` does, it must be the one that the caller knows."""
    for sent, key in given.items():
        if not key.isprintable() or '"' in key or "\\" in key:
            continue  # It would need escaping, once for each JSON text that it is nested in.
        for name in result.keys() & {"content", "structuredContent"}:
            if sent.encode() in (data := wire.encode(result[name])):
                result[name] = Raw(data.replace(sent.encode(), key.encode()))
