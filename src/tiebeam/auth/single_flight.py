"""Letting requests that need the same slow answer share one piece of work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


class SingleFlight(Generic[K, T]):
    def __init__(self) -> None:
        self.running: dict[K, asyncio.Task[T | Exception]] = {}

    async def run(self, key: K, work: Callable[[], Awaitable[T]]) -> T:
        """Start the work, or join it if it is under way for this key. Cancelling a waiter does not stop it."""
        if key not in self.running:
            self.running[key] = asyncio.create_task(_outcome_of(work))
            self.running[key].add_done_callback(lambda _: self.running.pop(key))
        outcome = await asyncio.shield(self.running[key])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


async def _outcome_of(work: Callable[[], Awaitable[T]]) -> T | Exception:
    """A failure is returned, since asyncio would log a raised one if every waiter had left."""
    try:
        return await work()
    except Exception as error:
        return error
