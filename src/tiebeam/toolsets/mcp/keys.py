"""Making the idempotency keys in a call's arguments unique to the caller, and restoring them in the result."""

from collections.abc import Mapping

from msgspec import Raw

from tiebeam.extension import Invocation, Json
from tiebeam.toolkit import wire
from tiebeam.toolsets.idempotency import callers_key, is_idempotency_key, key_length


def key_arguments(schema: Json) -> dict[str, int]:
    """The arguments that are named like a key, each with the length that its replacement must have."""
    return {
        name: key_length(member)
        for name, member in schema.get("properties", {}).items()
        if is_idempotency_key(name)
    }


def with_callers_keys(invocation: Invocation, lengths: Mapping[str, int]) -> tuple[Raw, dict[str, str]]:
    """The arguments to send, and for each key in them the one that the caller gave."""
    caller, given = invocation.call.request.caller, {}
    if caller.is_anonymous:
        return Raw(invocation.arguments.json), {}
    arguments: Json = wire.decode(invocation.arguments.json, type=dict[str, Raw])
    for name, length in lengths.items():
        if isinstance(key := invocation.arguments.values.get(name), str) and key:
            arguments[name] = sent = callers_key(caller.id, key, length)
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
