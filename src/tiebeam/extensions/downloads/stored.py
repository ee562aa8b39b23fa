"""Files in the state. Each is kept in pieces, so that a download holds little of it in memory."""

import os
import time
from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from tiebeam.extension import LONGEST_TIME, Caller, StateUnavailable, Store, Unsendable, digest

MIB = 1024 * 1024
MAX_SIZE = 48 * MIB
"""Bytes in one file. In base64, that is the default `max_result_size`."""
CALLERS_ROOM = (500, 256 * MIB)
"""The files and the bytes that one caller may have waiting."""
ALL_ROOM = (10_000, 2048 * MIB)
_PIECE = MIB
_GRACE = 300
"""Seconds that a file outlives its link, for a download that has begun."""
_FILES = "download:file:"


class StoredFile(Struct):
    id: str
    owner: str
    """A digest of the caller's id."""
    tool: str
    name: str
    mime_type: str
    size: int
    expires: float


async def put(
    store: Store, caller: Caller, tool: str, name: str, mime_type: str, data: bytes, lifetime: float
) -> StoredFile:
    if len(data) > MAX_SIZE:
        raise Unsendable(f"the file is over {MAX_SIZE} bytes", "RESULT_TOO_LARGE")
    lifetime = min(lifetime, LONGEST_TIME)
    file = StoredFile(
        os.urandom(16).hex(), digest(caller.id), tool, name, mime_type, len(data), time.time() + lifetime
    )
    key = f"{_FILES}{file.owner}:{file.id}"
    try:
        # Record the file before counting, so that racing calls cannot pass the bound together.
        await store.put(key, msgspec.json.encode(file), lifetime + _GRACE, owner=caller.id)
        everyones = [
            msgspec.json.decode(each, type=StoredFile) for each in (await store.scan(_FILES)).values()
        ]
        own = [each for each in everyones if each.owner == file.owner]
        for whose, files, (count, size) in (("caller", own, CALLERS_ROOM), ("server", everyones, ALL_ROOM)):
            if len(files) > count or sum(each.size for each in files) > size:
                await store.delete(key)
                waiting = (
                    f"this {whose} may have {count} files and {size} bytes waiting, until their links expire"
                )
                raise Unsendable(waiting, "OVERLOADED")
        for start in range(0, len(data), _PIECE):
            piece = data[start : start + _PIECE]
            await store.put(_piece_key(file, start), piece, lifetime + _GRACE, owner=caller.id)
    except StateUnavailable:  # That error would invite a repeat, though the function has run.
        raise Unsendable("the state database cannot take the file now", "UNAVAILABLE") from None
    return file


async def find(store: Store, owner: str, id: str) -> StoredFile | None:
    found = await store.get(f"{_FILES}{owner}:{id}")
    file = msgspec.json.decode(found, type=StoredFile) if found else None
    return file if file and file.expires > time.time() else None


async def pieces(store: Store, file: StoredFile) -> AsyncIterator[bytes]:
    for start in range(0, file.size, _PIECE):
        if (piece := await store.get(_piece_key(file, start))) is None:
            raise StateUnavailable("The file expired while it was being read.")
        yield piece


def _piece_key(file: StoredFile, start: int) -> str:
    return f"download:piece:{file.id}:{start}"
