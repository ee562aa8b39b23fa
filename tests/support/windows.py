"""What the tests do differently on Windows."""

import ctypes
import getpass
import stat
import sys
import tomllib
from fnmatch import fnmatchcase

import pytest

from tests.support.processes import ROOT, SLOWNESS

IS_WINE = sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


def skip_what_cannot_run(items):
    """As tests/windows.toml lists it."""
    if sys.platform != "win32":
        return
    listed = tomllib.loads((ROOT / "tests" / "windows.toml").read_text("utf-8"))
    for group in listed["windows"] + (listed["wine"] if IS_WINE else []):
        # A name stands for all its parameters, and a bracket is itself.
        patterns = [f"tests/{name}{end}".replace("[", "[[]") for name in group["tests"] for end in ("", "[*")]
        for item in items:
            if any(fnmatchcase(item.nodeid, pattern) for pattern in patterns):
                item.add_marker(pytest.mark.skip(reason=group["reason"]))


def stretch_timeouts(items):
    """A test's own timeout overrides the command line's."""
    for item in items if SLOWNESS > 1 else ():
        if own := item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(own.args[0] * SLOWNESS), append=False)


def way_to_end(process):
    """For a supervisor that is not ours. On Windows `terminate` would kill it alone, and leave its workers."""
    if sys.platform != "win32":
        return process.terminate
    from tiebeam.client.windows_job import Job

    return Job(process.pid).end


def has_private_mode(path):
    """Windows has no modes. There, such a file has its folder's rights."""
    return sys.platform == "win32" or is_private(path)


def is_private(path):
    """Whether only its user may open it, besides those who run the system."""
    if sys.platform != "win32":
        return stat.S_IMODE(path.stat().st_mode) == 0o600
    import win32security as security

    rights = security.GetFileSecurity(
        str(path), security.DACL_SECURITY_INFORMATION
    ).GetSecurityDescriptorDacl()
    allowed = {security.LookupAccountSid(None, rights.GetAce(n)[2])[0] for n in range(rights.GetAceCount())}
    return allowed - {"SYSTEM", "Administrators"} == {getpass.getuser()}
