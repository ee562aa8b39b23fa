"""A SQLite state as a file: whether it is still the same one, and the lock files of the workers that use it.

The file itself is only ever opened through SQLite. Closing any other descriptor of it would drop the locks of all
this process's connections.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sqlite3
import stat
import time
from pathlib import Path
from typing import NamedTuple

from tiebeam.state.deployment import StateLost
from tiebeam.state.store import TIMEOUT

_CREATION_TIME = 2.0
"""Seconds for which a file of 0 bytes may be one that another worker is creating."""
_LEAST_FREE_SPACE = 1024 * 1024


class Holder(NamedTuple):
    """A lock file's name says who holds it, and which file that worker opened."""

    worker: str
    state_id: int
    header: int
    device: int
    inode: int


def connect_read_only(path: str, *, timeout: float = TIMEOUT, more: str = "") -> sqlite3.Connection:
    return sqlite3.connect(f"{Path(path).as_uri()}?mode=ro{more}", uri=True, timeout=timeout)


class StateFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._opened: os.stat_result | None = None
        self._header = 0
        self._last_checked = (0, 0)
        self._lock: tuple[sqlite3.Connection, str] | None = None

    def prepare(self, *, may_create: bool) -> None:
        """Create it if it is new. Raises if opening it would hide a loss, or mix it with another file's WAL."""
        holders = self.holders()
        if not os.path.exists(self._path):
            if holders or not may_create:
                raise StateLost("deleted")
            Path(self._path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
                self._fill()
        for _ in range(int(_CREATION_TIME / 0.02)):
            if (status := os.stat(self._path)).st_size or abs(time.time() - status.st_mtime) > _CREATION_TIME:
                break
            time.sleep(0.02)
        if not status.st_size and os.path.isfile(self._path):  # On Windows a folder's size is 0 too.
            raise sqlite3.DatabaseError(
                "It is empty (0 bytes), so tokens and keys may have been lost. Restore it, or delete it to start "
                "afresh."
            )
        for holder in holders:
            is_another_file = holder.device == status.st_dev and holder.inode != status.st_ino
            if is_another_file or holder.header not in (0, self._read_header()):
                raise StateLost
        self._opened = status

    def _fill(self) -> None:
        try:
            with contextlib.closing(sqlite3.connect(self._path, timeout=TIMEOUT)) as db:
                use_wal(db)
        except sqlite3.Error:
            if not os.path.getsize(self._path):
                os.remove(self._path)  # A file of 0 bytes would look like an emptied state.
            raise

    def stamp(self, db: sqlite3.Connection, state_id: int) -> None:
        """Put the id in the file's header, where it shows if another database is copied over this one."""
        if self._read_header() != state_id:
            db.execute(f"PRAGMA application_id = {state_id}")
            db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        # A reader may have delayed the checkpoint. `check` then ignores the header until the id is there.
        self._header = state_id if self._read_header() == state_id else 0

    def _read_header(self) -> int:
        """The id in the file itself. An ordinary connection would answer from its cache or from the WAL."""
        with contextlib.closing(connect_read_only(self._path, more="&immutable=1")) as db:
            db.execute("PRAGMA writable_schema = ON")  # Mid-checkpoint, the file would look corrupt.
            return int(db.execute("PRAGMA application_id").fetchone()[0])

    def check(self, state_id: int) -> None:
        """SQLite would go on with a file that has been deleted or overwritten, and notice nothing."""
        if self._opened is None:
            return
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            raise StateLost("deleted") from None
        if not os.path.samestat(status, self._opened) or not status.st_size:
            raise StateLost
        if (version := (status.st_mtime_ns, status.st_size)) != self._last_checked:
            if (header := self._read_header()) == state_id:
                self._header = header
            elif self._header:
                raise StateLost
            self._last_checked = version

    def check_space(self) -> None:
        usage = shutil.disk_usage(os.path.dirname(self._path))
        if usage.total and usage.free < _LEAST_FREE_SPACE:
            raise OSError("Its disk is full.")

    # The locks are SQLite's own, on files of 0 bytes. They work wherever the state does, and unlike those of
    # flock() they are not inherited by a process that a tool forks.

    def lock(self, worker: str, state_id: int) -> None:
        """Call it in a write transaction, so that no other worker clears the file away before it is locked."""
        assert self._opened
        for path, _ in self._lock_files():
            if not _is_held(path):
                with contextlib.suppress(OSError):
                    os.remove(path)
        holder = Holder(worker, state_id, self._header, self._opened.st_dev, self._opened.st_ino)
        path = f"{os.path.realpath(self._path)}-worker-{'-'.join(map(str, holder))}"
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, stat.S_IMODE(self._opened.st_mode)))
        db = sqlite3.connect(path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False)
        self._lock = (db, path)
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("BEGIN EXCLUSIVE")

    def unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock[0].close()
            with contextlib.suppress(OSError):
                os.remove(lock[1])

    def holders(self) -> list[Holder]:
        return [holder for path, holder in self._lock_files() if _is_held(path)]

    def _lock_files(self) -> list[tuple[str, Holder]]:
        folder, name = os.path.split(os.path.realpath(self._path))
        pattern = re.compile(re.escape(name) + r"-worker-(\w+)-(\d+)-(\d+)-(\d+)-(\d+)")
        try:
            found = filter(None, map(pattern.fullmatch, os.listdir(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [
            (os.path.join(folder, each[0]), Holder(each[1], *map(int, each.groups()[1:]))) for each in found
        ]


def _is_held(path: str) -> bool:
    try:
        with contextlib.closing(connect_read_only(path, timeout=0)) as db:
            db.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorname == "SQLITE_BUSY"
    return False


def use_wal(db: sqlite3.Connection) -> None:
    for attempts_left in reversed(range(100)):
        try:
            db.execute("PRAGMA journal_mode = WAL")  # This ignores the busy timeout when workers race.
            return
        except sqlite3.OperationalError as error:
            if not attempts_left or error.sqlite_errorname != "SQLITE_BUSY":
                raise
            time.sleep(0.02)
