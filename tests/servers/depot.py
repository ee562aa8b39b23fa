"""A server whose variables say which deployment it is. Release 0.1.0 can serve it too."""

import asyncio
import ctypes
import os
import sys
import time
from pathlib import Path

from tiebeam import Context, Server

server = Server("depot")
FOLDER = Path(os.environ.get("DEPOT", "."))
STAGE = os.environ.get("STAGE", "production")

if os.environ.get("HAS_CLOCK_FILE"):  # The file says by how many seconds the wall clock is off.
    real_time = time.time
    time.time = lambda: real_time() + float((FOLDER / "clock").read_text())
if (FOLDER / "broken").exists():
    raise RuntimeError("The database is down.")


def note(line):
    with open(FOLDER / "ledger", "a") as file:
        file.write(f"{line}\n")


async def gate():
    while not (FOLDER / "gate").exists():
        await asyncio.sleep(0.02)


@server.tool(idempotency_key=True, timeout=float(os.environ.get("REFUND_TIME", 600)))
async def refund(order: str, wait: bool = False, crash: bool = False) -> str:
    note(f"refund {order}")
    if wait:
        await gate()
    if crash and not (FOLDER / "gate").exists():
        raise RuntimeError("The bank hung up.")
    return f"{order} by {STAGE}"


async def count_stock(part: str) -> str:
    note(f"{STAGE} counts {part}")
    if part == "back":
        await gate()
    return STAGE


async def stocktake(ctx: Context) -> list[str]:
    return [await ctx.step(part, count_stock, part) for part in ("front", "back")]


async def ship(order: str) -> int:
    """Five parcels, and fifteen more once the gate is open."""
    for parcel in range(20):
        note(f"ship {order}")
        await (gate() if parcel == 4 else asyncio.sleep(0.01))
    return 20


if not os.environ.get("WITHOUT_TASKS"):  # Starting DBOS takes longer than most tests.
    server.add_tool(stocktake, task=True, idempotent=True)
    server.add_tool(ship, task=True)
    server.add_tool(ship, name="ship_once", task=True, idempotency_key=True)


@server.tool(read_only=True)
async def block(seconds: int, every_thread: bool = False) -> None:
    note("block")
    if every_thread:
        sleep_holding_the_gil(seconds)
    else:
        time.sleep(seconds)


@server.tool(read_only=True, rate_limit="1/2s")
async def scarce() -> str:
    return "ok"


@server.tool(read_only=True)
async def whoami(ctx: Context) -> str:
    return ctx.caller.id


@server.tool(read_only=True)
async def pid() -> int:
    return os.getpid()


@server.tool
async def die() -> None:
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)._exit(1)


def sleep_holding_the_gil(seconds):
    if sys.platform == "win32":
        ctypes.PyDLL("kernel32").Sleep(seconds * 1000)
    else:
        ctypes.PyDLL(None).sleep(seconds)
