"""Deriving the idempotency key that another system is sent.

That system sees all callers as one account, so equal keys of two callers would fetch each other's results.
A retry must get the same derived key after an upgrade, so the derivation must never change.
"""

import hashlib
import uuid

import msgspec


def key_digest(*parts: str) -> bytes:
    return hashlib.sha256(msgspec.json.encode(parts)).digest()


def as_uuid(digest: bytes) -> str:
    """Some systems accept only a UUID as a key."""
    return str(uuid.UUID(bytes=digest[:16], version=4))
