"""The default of `max_memory`, which follows a container's limit."""

import contextlib
from pathlib import Path

from tiebeam.settings import MIB

_CONTAINER = 512 * MIB
_PART_OF_CONTAINER = 3 / 8
"""The rest is for Python, the author's code, and the copies that are made of one message at a time."""


def default_limit(workers: int) -> int:
    return int((_cgroup_limit() or _CONTAINER * workers) * _PART_OF_CONTAINER / workers)


def _cgroup_limit() -> int | None:
    """The lowest memory limit on this process's control group or any above it, on Linux."""
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            # In a container the group's own folder is mounted as the root, so each level is tried.
            for folder in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):  # No such level, or "max".
                    limits.append(int(Path("/sys/fs/cgroup", root, *folder.parts[1:], name).read_text()))
    return min((limit for limit in limits if limit < 2**60), default=None)
