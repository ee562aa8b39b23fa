"""A process with all that it starts, on Windows. A job there does what a process group does elsewhere."""

import ctypes
import sys
from ctypes import wintypes

assert sys.platform == "win32"

_SET_QUOTA_AND_TERMINATE = 0x0101
"""The rights to a process that putting it in a job takes."""
_kernel = ctypes.WinDLL("kernel32")
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE


class Job:
    """If the system refuses any of this, the job stays empty, and ending it does nothing."""

    def __init__(self, pid: int) -> None:
        self._handle = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        process = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        _kernel.AssignProcessToJobObject(self._handle, process)
        _kernel.CloseHandle(process)

    def end(self) -> None:
        """End its processes at once, even those whose parent has gone."""
        if self._handle:
            _kernel.TerminateJobObject(self._handle, 1)
            _kernel.CloseHandle(self._handle)
            self._handle = wintypes.HANDLE()
