"""The keys that credentials are encrypted with.

They are random, and are kept in the state, encrypted in turn with `secret_key`, which is not. A new
`secret_key` therefore rewrites one record, and nothing that clients hold changes. It also adds a key, so that
whoever has the old `secret_key` and an old backup can read nothing that is written afterwards.
"""

from __future__ import annotations

import contextlib
import os
import secrets
from pathlib import Path

import msgspec
from msgspec import Struct

from tiebeam.auth.login.private_file import create_private
from tiebeam.errors import DefinitionError, needs_extra
from tiebeam.settings import split_list
from tiebeam.state import Store, sqlite_path

with needs_extra("oauth"):
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

RECORD = "secret-keys"
LOST = "lost"
"""Stands in the setting for an earlier key that is gone."""
ID_SIZE = 4
_SHORTEST = 32
_NONCE_SIZE = 12
Keys = dict[bytes, bytes]
"""Each key by its id, the newest first."""


class _Stored(Struct):
    fingerprint: str
    """Identifies the `secret_key` that decrypts `keys`."""
    keys: bytes


def encrypt(key: bytes, data: bytes, purpose: str) -> bytes:
    nonce = os.urandom(_NONCE_SIZE)
    return nonce + AESGCM(key).encrypt(nonce, data, purpose.encode())


def decrypt(key: bytes, data: bytes, purpose: str) -> bytes | None:
    """None unless it was encrypted with this key for this purpose."""
    with contextlib.suppress(InvalidTag, ValueError):
        return AESGCM(key).decrypt(data[:_NONCE_SIZE], data[_NONCE_SIZE:], purpose.encode())
    return None


def checked_secrets(setting: str | None) -> list[str]:
    given = split_list(setting or "")
    if any(len(secret) < _SHORTEST and (secret != LOST or not index) for index, secret in enumerate(given)):
        raise DefinitionError(
            f"secret_key must have at least {_SHORTEST} characters. Make one with: openssl rand -hex 32"
        )
    return given


class KeyRing:
    def __init__(self, store: Store, setting: str | None) -> None:
        self._store = store
        self._given = checked_secrets(setting)
        self._current = self._given[0] if self._given else None

    async def load(self, *, may_rotate: bool) -> Keys:
        """Only a starting worker may rotate. Otherwise replicas with different settings would undo each other."""
        while True:
            record = await self._store.get(RECORD)
            if record is None:
                if keys := await self._create():
                    return keys
                continue
            stored = msgspec.msgpack.decode(record, type=_Stored)
            secret = self._find(stored.fingerprint)
            plain = secret and decrypt(_derive(secret, "keys"), stored.keys, RECORD)
            if not plain and not (may_rotate and LOST in self._given):
                raise self._mismatch(stored.fingerprint)
            keys = msgspec.msgpack.decode(plain, type=Keys) if plain else {}
            if not may_rotate or self._current in (None, secret):
                return keys
            keys = _new_key() | keys
            if await self._store.swap(RECORD, record, _locked(keys, self._given[0]), None):
                return keys

    async def _create(self) -> Keys | None:
        """None if another worker was first."""
        keys, secret = _new_key(), self._current or secrets.token_hex(32)
        path = self._file(_fingerprint(secret))
        if not self._current:
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(create_private(path), "w") as file:
                    print(secret, file=file, flush=True)
                    os.fsync(file.fileno())
            except OSError as error:
                raise DefinitionError(f"Cannot write {path}: {error.strerror}. Set secret_key.") from None
        if await self._store.claim(RECORD, _locked(keys, secret), None) is None:
            return keys
        if not self._current:
            path.unlink()
        return None

    def _find(self, fingerprint: str) -> str | None:
        known = list(self._given)
        with contextlib.suppress(OSError, UnicodeError):
            known += self._file(fingerprint).read_text("utf-8-sig").split()
        return next((secret for secret in known if _fingerprint(secret) == fingerprint), None)

    def _file(self, fingerprint: str) -> Path:
        import platformdirs

        state = sqlite_path(self._store.location) if self._store.location.startswith("sqlite:") else None
        is_file = state not in (None, ":memory:")
        folder = (
            Path(state or "").parent if is_file else platformdirs.user_state_path("tiebeam", appauthor=False)
        )
        return folder / f"tiebeam-{fingerprint}.key"

    def _mismatch(self, fingerprint: str) -> DefinitionError:
        return DefinitionError(
            "This state's credentials are encrypted with another secret_key. Give every replica the same "
            f"TIEBEAM_SECRET_KEY; a key that was made by default is in the file {self._file(fingerprint).name}. "
            f"To change keys, set it to NEW,OLD. If the old one is gone, set it to NEW,{LOST}, and everyone "
            "signs in again."
        )


def _derive(secret: str, purpose: str) -> bytes:
    return HKDF(SHA256(), 32, None, f"tiebeam {purpose}".encode()).derive(secret.encode())


def _fingerprint(secret: str) -> str:
    return _derive(secret, "fingerprint")[:8].hex()


def _new_key() -> Keys:
    return {os.urandom(ID_SIZE): AESGCM.generate_key(256)}


def _locked(keys: Keys, secret: str) -> bytes:
    locked = encrypt(_derive(secret, "keys"), msgspec.msgpack.encode(keys), RECORD)
    return msgspec.msgpack.encode(_Stored(_fingerprint(secret), locked))
