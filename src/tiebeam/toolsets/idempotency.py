"""Which arguments and headers are idempotency keys, and what another system is sent in their place.

That system sees all callers as one account, so equal keys of two callers would fetch each other's results.
A retry must get the same derived key after an upgrade, so the derivation must never change.
"""

import hashlib
import uuid
from typing import Any

import msgspec

_UUID_LENGTH = 36
_NAMES = {"idempotencykey", "idempotencytoken", "xidempotencykey", "xidempotencytoken"}


def is_idempotency_key(name: str) -> bool:
    return name.lower().replace("-", "").replace("_", "") in _NAMES


def key_digest(*parts: str) -> bytes:
    return hashlib.sha256(msgspec.json.encode(parts)).digest()


def as_uuid(digest: bytes) -> str:
    """Some systems accept only a UUID as a key."""
    return str(uuid.UUID(bytes=digest[:16], version=4))


def key_length(schema: Any) -> int:
    """The length nearest to a UUID's that the key's JSON Schema allows."""
    if not isinstance(schema, dict):
        return _UUID_LENGTH
    length = _UUID_LENGTH
    branches = schema.get("anyOf")  # An optional key has its bounds inside anyOf.
    for part in (schema, *(branches if isinstance(branches, list) else ())):
        for bound, fit in (("minLength", max), ("maxLength", min)):
            if isinstance(part, dict) and isinstance(part.get(bound), int):
                length = fit(length, part[bound])
    return length


def callers_key(caller: str, key: str, length: int) -> str:
    """What is sent in place of a key that the caller chose."""
    digest = key_digest(caller, key)
    return as_uuid(digest) if length == _UUID_LENGTH else digest.hex().ljust(length, "0")[:length]
