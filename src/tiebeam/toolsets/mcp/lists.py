"""Reading the other server's lists. Each is read by itself, so that one that fails or hangs costs no other."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from tiebeam.client import LISTS, ConnectionFailed, ProtocolError, Session
from tiebeam.toolkit import wire
from tiebeam.toolsets.errors import brief
from tiebeam.toolsets.mcp.upstream import CONNECT_TIMEOUT, logger

STRAGGLER_WAIT = 1
"""Seconds that the first calls wait for the other lists, once one has come."""
SHORTEST_PAUSE = 0.05
FIRST_RETRY, LONGEST_RETRY = 2, 300


class ListReader:
    def __init__(self, name: str, take: Callable[[str, list[Any]], None]) -> None:
        self.tools_tried = asyncio.Event()
        self.tools_problem: str | None = "It has not listed its tools yet."
        self._name = name
        self._take = take
        self._due = {kind: asyncio.Event() for kind in LISTS}

    def changed(self, capability: str) -> None:
        for kind, listing in LISTS.items():
            if listing.capability == capability:
                self._due[kind].set()

    async def follow(self, session: Session) -> None:
        tried = {kind: asyncio.get_running_loop().create_future() for kind in LISTS}
        for kind in LISTS:
            session.connection.spawn(self._keep_reading(session, kind, tried[kind]))
        declared = [tried[kind] for kind in LISTS if session.declares_list(kind)]
        await asyncio.wait(declared or tried.values(), return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(tried.values(), timeout=STRAGGLER_WAIT)

    async def _keep_reading(self, session: Session, kind: str, tried: asyncio.Future[None]) -> None:
        due, retry = self._due[kind], FIRST_RETRY
        while True:
            due.clear()
            problem = await self._read(session, kind)
            if kind == "tools":
                self.tools_problem = problem
                self.tools_tried.set()
            if not tried.done():
                tried.set_result(None)
            if problem and not session.connection.failure:
                logger.warning("%s: %s failed. %s", self._name, LISTS[kind].method, problem)
            await asyncio.sleep(SHORTEST_PAUSE)  # So that a burst of changes causes only one read.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(due.wait(), retry if problem else None)
            retry = min(retry * 2, LONGEST_RETRY) if problem else FIRST_RETRY

    async def _read(self, session: Session, kind: str) -> str | None:
        """What went wrong, if anything. Some servers have tools without saying so."""
        is_declared, entries = session.declares_list(kind), []
        try:
            if is_declared or kind == "tools":
                async with asyncio.timeout(CONNECT_TIMEOUT if is_declared else STRAGGLER_WAIT):
                    entries = await session.list_entries(kind)
        except ProtocolError as error:
            if is_declared and error.code != wire.METHOD_NOT_FOUND:
                return f"It answered with error {error.code}: {brief(error, 300)}"
        except ConnectionFailed as failure:
            return failure.message
        except TimeoutError:
            if is_declared:
                return f"It did not answer within {CONNECT_TIMEOUT} s."
        self._take(kind, entries)
        return None
