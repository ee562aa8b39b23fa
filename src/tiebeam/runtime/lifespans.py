"""Setting up and cleaning up what servers and extensions depend on."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

Manager = Callable[[], AbstractAsyncContextManager[Any]]


class Lifespans:
    """Each group is entered and left by one asyncio task of its own, as anyio's task groups demand."""

    def __init__(self, on_loss: Callable[[BaseException | None], object]) -> None:
        """`on_loss` is called if a group ends before `leave`, since the tools have then lost what it set up."""
        self.values: dict[object, Any] = {}
        self._on_loss = on_loss
        self._groups: dict[object, tuple[asyncio.Task[None], asyncio.Event, list[object]]] = {}

    async def enter(self, group: object, members: Mapping[Any, Manager]) -> None:
        """Enter the members in order. What each yields is then in `values`."""
        entered, release = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def hold() -> None:
            async with AsyncExitStack() as stack:
                for member, manager in members.items():
                    self.values[member] = await stack.enter_async_context(manager())
                entered.set_result(None)
                try:
                    await release.wait()
                except asyncio.CancelledError:
                    return  # The host's loop is closing: clean up as at any other end.

        def report_loss(_: object) -> None:
            if not release.is_set():
                self._on_loss(None if holder.cancelled() else holder.exception())

        holder = asyncio.create_task(hold())
        await asyncio.wait([entered, holder], return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()
        self._groups[group] = (holder, release, list(members))
        holder.add_done_callback(report_loss)

    async def leave(self, group: object) -> None:
        if group in self._groups:
            holder, release, members = self._groups.pop(group)
            release.set()
            if not holder.done():
                await holder
            in_use = {member for _, _, others in self._groups.values() for member in others}
            for member in set(members) - in_use:
                self.values.pop(member, None)
