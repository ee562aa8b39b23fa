"""Where logins are kept: a private file for each URL, encrypted with a key from another folder."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from time import monotonic
from typing import Any

import platformdirs
from msgspec import Struct

from tiebeam.busy_files import retry_while_busy
from tiebeam.client.atomic_files import draft_of
from tiebeam.client.errors import ConnectionFailed
from tiebeam.client.oauth.issuers import Issuer, OAuthClient, Tokens
from tiebeam.client.urls import parse_url
from tiebeam.errors import DefinitionError, needs_extra
from tiebeam.protocol import wire

FOLDER_VARIABLES = ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA")
"""A process needs these, where they are set, to find the logins."""
LOCK_WAIT = 60
_BUSY_WAIT = 2


class Saved(Struct):
    """A stored format: fields may be added with defaults, but never changed. A plain token has no issuer."""

    url: str
    tokens: Tokens
    resource: str | None = None
    issuer: Issuer | None = None
    client: OAuthClient | None = None


def _folder() -> Path:
    return platformdirs.user_data_path("tiebeam", appauthor=False) / "logins"


def _path(url: str) -> Path:
    origin, _, target = parse_url(url)
    return _folder() / hashlib.sha256(wire.encode([*origin, target.rstrip("/")])).hexdigest()[:32]


def _write(path: Path, data: bytes, *, replace: bool) -> None:
    """All or nothing, and readable by its owner alone from the first byte."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with draft_of(path, data) as draft, contextlib.suppress(FileExistsError):
        retry_while_busy(lambda: (os.replace if replace else os.link)(draft, path), _BUSY_WAIT)


def require_libraries() -> Any:
    with needs_extra("oauth"):
        from cryptography import fernet
    return fernet


def _cipher() -> Any:
    fernet = require_libraries()
    path = platformdirs.user_config_path("tiebeam", appauthor=False) / "logins.key"
    if not path.exists():
        _write(path, fernet.Fernet.generate_key(), replace=False)
    return fernet.Fernet(path.read_bytes())


def _read(path: Path) -> Saved | None:
    """An unreadable login counts as none, since signing in again replaces it."""
    if not os.path.isfile(path):
        return None
    invalid = require_libraries().InvalidToken
    try:
        return wire.decode(_cipher().decrypt(retry_while_busy(path.read_bytes, _BUSY_WAIT)), type=Saved)
    except (OSError, ValueError, invalid):
        return None


def load(url: str) -> Saved | None:
    return _read(_path(url))


def load_all() -> list[Saved]:
    return [saved for path in sorted(_folder().glob("[0-9a-f]" * 32)) if (saved := _read(path))]


def save(saved: Saved) -> None:
    try:
        _write(_path(saved.url), _cipher().encrypt(wire.encode(saved)), replace=True)
    except OSError as error:
        raise DefinitionError(f"Cannot keep the login in {_folder()}: {error.strerror}.") from None


def forget(url: str) -> None:
    _path(url).unlink(missing_ok=True)


@contextlib.asynccontextmanager
async def locked(url: str) -> AsyncIterator[None]:
    """A refresh token may work only once, so of all processes only one may use it."""
    import sqlite3  # Its lock works on every system, and ends with the process that holds it.

    path, ends = _path(url).with_suffix(".lock"), monotonic() + LOCK_WAIT
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
            while not lock.in_transaction:
                try:
                    lock.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or monotonic() > ends:
                        raise
                    await asyncio.sleep(0.05)
            yield
    except (OSError, sqlite3.Error) as error:
        problem = "Its login cannot be locked to refresh it."
        raise ConnectionFailed("cannot-connect", problem, was_sent=False, detail=f"{error}.") from None
