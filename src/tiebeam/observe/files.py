"""Log files: private, rotated, shared by any number of workers, and written off the path of the call."""

import logging
import os
import sys
from pathlib import Path
from typing import BinaryIO

from concurrent_log_handler import ConcurrentRotatingFileHandler

from tiebeam.errors import DefinitionError
from tiebeam.observe.outlet import Writer, standard_error

KEPT_FILES = 5
MAX_BACKLOG = 64 * 1024 * 1024


def generations(path: str | Path) -> list[str]:
    """The names that a log's lines pass through, newest first."""
    return [str(path), *(f"{path}.{number}" for number in range(1, KEPT_FILES + 1))]


def open_to_read(path: str) -> BinaryIO:
    """On Windows, a file that is opened as usual cannot be renamed, so a reader would stop the rotation."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
        create_file.restype = ctypes.c_ssize_t
        to_read, share_all, if_it_exists = ctypes.c_uint32(0x8000_0000), 0x7, 3
        if (handle := create_file(path, to_read, share_all, None, if_it_exists, 0, None)) == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb")
    return open(path, "rb")


def open_log(path: str, max_size: int) -> Writer:
    path = os.path.realpath(os.path.expanduser(path))
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(0, "It is not a regular file")
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600))
        os.chmod(path, 0o600)
    except OSError as error:
        raise DefinitionError(f"Cannot log to {path}: {error.strerror}.") from None
    return Writer(_RotatedFile(path, max_size).write, MAX_BACKLOG)


class _RotatedFile(ConcurrentRotatingFileHandler):
    def __init__(self, path: str, max_size: int) -> None:
        super().__init__(
            path,
            maxBytes=max_size,
            backupCount=KEPT_FILES,
            encoding="utf-8",
            chmod=0o600,
            newline="",
        )
        self._failures = 0

    def write(self, lines: bytes) -> None:
        before = self._failures
        self.handle(logging.makeLogRecord({"msg": lines.decode().removesuffix("\n")}))
        if self._failures == before:
            self._failures = 0

    def handleError(self, record: logging.LogRecord) -> None:
        """Say it once, and not again until a write has succeeded."""
        self._failures += 1
        if self._failures == 1:
            notice = (
                b'{"level":"error","message":"A log cannot be written, and is losing lines.","errno":%d}\n'
            )
            standard_error().write(notice % (getattr(sys.exception(), "errno", 0) or 0))
