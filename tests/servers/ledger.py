"""A write whose every run can be counted from outside."""

import asyncio
import os

from tiebeam import Server

server = Server("ledger")


def append(line):
    """To a file for each process, since two that append to one on Windows may overwrite each other's lines."""
    with open(f"{os.environ['LEDGER']}.{os.getpid()}", "a") as file:
        file.write(f"{line}\n")


@server.tool(idempotency_key=True)
async def write(entry: int) -> int:
    """Append a number, with time to die before and after."""
    await asyncio.sleep(0.002)
    append(entry)
    await asyncio.sleep(0.002)
    return entry


@server.tool(read_only=True)
async def hold(seconds: float) -> float:
    """Take up a slot."""
    await asyncio.sleep(seconds)
    return seconds


@server.tool(read_only=True)
def pid() -> int:
    """Say which process this is."""
    return os.getpid()
