"""JSON values that a client carries for the server: it can read them, but not change them."""

import hashlib
import hmac
from typing import Any, TypeVar

import itsdangerous
import msgspec

from tiebeam.protocol import wire

T = TypeVar("T")


class Signer:
    """Several times as fast as itsdangerous's serializers, which compress and derive a key on each use."""

    def __init__(self, key: bytes, purpose: str) -> None:
        own_key = hmac.digest(key, purpose.encode(), "sha256")
        self._signer = itsdangerous.Signer(own_key, key_derivation="none", digest_method=hashlib.sha256)

    def dumps(self, value: Any) -> str:
        return self._signer.sign(itsdangerous.base64_encode(wire.encode(value))).decode()

    def loads(self, signed: str | bytes, shape: type[T]) -> T | None:
        """None unless this key signed it for this purpose."""
        try:
            return wire.decode(itsdangerous.base64_decode(self._signer.unsign(signed)), type=shape)
        except (itsdangerous.BadData, msgspec.ValidationError):
            return None
