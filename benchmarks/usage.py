"""What a process uses, from Linux's /proc."""

import re
import subprocess
from pathlib import Path


def status(pid: int, name: str) -> int:
    """A count, or KiB."""
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def cpu_seconds(pid: int) -> float:
    """Of its living threads. Unlike the clock, it does not count waiting for a core."""
    return (
        sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def is_alive(pid: int) -> bool:
    return Path(f"/proc/{pid}/exe").exists()  # A zombie has none.


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def queued_bytes(port: int) -> int:
    """In the kernel's queues of the sockets at this port. A cgroup counts them, and resident memory does not."""
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = [fields[4] for fields in sockets if fields[1].endswith(f":{port:04X}")]
    return sum(int(size, 16) for both in queues for size in both.split(":"))


def workers(pid: int, command: str = "spawn_main") -> list[int]:
    """Its children whose command line has this in it. The default leaves out the resource tracker."""
    listed = subprocess.run(
        ["ps", "-ww", "-o", "pid=,args=", "--ppid", str(pid)], capture_output=True, text=True
    )
    return [int(line.split()[0]) for line in listed.stdout.splitlines() if command in line]
