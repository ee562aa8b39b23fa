"""One account of the bytes that a worker holds for its callers: bodies, calls, replies and streams."""

import asyncio
import random
from collections.abc import Callable

from tiebeam.errors import ToolError, overloaded
from tiebeam.protocol import wire
from tiebeam.runtime.memory_limit import default_limit
from tiebeam.runtime.shares import Shares
from tiebeam.runtime.turns import Turns
from tiebeam.runtime.weights import has_vast_envelope, weigh
from tiebeam.settings import MIB, Settings

PER_CONNECTION = 16 * 1024
"""What a request or a stream holds while it stays open, besides its messages."""
MAX_WAITING = 128
"""Uploads that wait for room. Each has some 300 KiB in its connection's buffers."""
_UPLOAD_WAIT = (7.0, 10.0)
"""Seconds that an upload waits. They vary, since refusing a crowd at once would hold the loop."""
_ALWAYS_FITS = MIB
"""A caller may hold this much however full the account is, so that small calls are never crowded out."""


class Memory:
    def __init__(self, settings: Settings, turns: Turns) -> None:
        self._settings = settings
        self._turns = turns
        self._account: Shares | None = None
        self._waiting = Shares(MAX_WAITING)
        self._freed = asyncio.Event()
        self._last_weighed: tuple[object, int] = (None, 0)
        self.unread_output: Callable[[], int] = lambda: 0
        """For a transport that queues the replies of all its calls in one place, the bytes in that queue."""

    @property
    def _shares(self) -> Shares:
        # The limit is looked up on first use, which a server with only small calls over stdio never reaches.
        if self._account is None:
            self._account = Shares(self._settings.max_memory or default_limit(self._settings.workers))
        return self._account

    def fits(self, caller_id: str, amount: int) -> bool:
        """Whether the caller has room for this much more."""
        shares, unread = self._shares, self.unread_output()
        held = shares.held_by(caller_id) + unread
        if held + amount <= _ALWAYS_FITS:
            return True
        if amount > shares.size // 2:  # It would leave little for others, so there must be none.
            return shares.used + unread <= shares.size // 2 and self._turns.is_alone(caller_id)
        return amount + unread <= shares.room_for(caller_id)

    def weight_of(self, message: bytes) -> int:
        # A message is asked about as it is parsed, and again as its call starts.
        if self._last_weighed[0] != (identity := (id(message), len(message))):
            self._last_weighed = (identity, weigh(message))
        return self._last_weighed[1]

    def check_message(self, caller_id: str, message: bytes) -> None:
        """Refuse a message that is too heavy even to be decoded."""
        self._last_weighed = (None, 0)
        size, weight = self._shares.size, self.weight_of(message)
        if weight > 2 * size or (weight > size // 2 and not self._turns.is_alone(caller_id)):
            raise _too_large(
                f"Decoding the message would take about {weight // MIB} MiB, more than the server's max_memory "
                "leaves to one caller. Send fewer values at a time."
            )
        if has_vast_envelope(message, weight):
            raise _too_large("The message holds too many values outside params.arguments. Send fewer.")

    def hold(self, holder: object, caller_id: str, amount: int) -> None:
        """Set what a holder has. That is not checked, since the bytes are often there already."""
        is_less = amount < self._shares.amount_of(holder)
        self._shares.resize(holder, caller_id, amount)
        if is_less and self._waiting.used:
            self._freed.set()

    def grow(self, holder: object, caller_id: str, more: int) -> None:
        if not self.fits(caller_id, more):
            raise no_room()
        self.add(holder, caller_id, more)

    def add(self, holder: object, caller_id: str, more: int) -> None:
        self.hold(holder, caller_id, self._shares.amount_of(holder) + more)

    def release(self, holder: object) -> None:
        self.hold(holder, "", 0)

    async def wait_to_hold(self, holder: object, caller_id: str, amount: int) -> None:
        """For bytes that have yet to be read, and can wait in their sender."""
        if not self.fits(caller_id, amount):
            if not self._waiting.take(holder, caller_id):
                raise no_room()
            try:
                async with asyncio.timeout(random.uniform(*_UPLOAD_WAIT)):
                    while not self.fits(caller_id, amount):
                        self._freed.clear()
                        await self._freed.wait()
            except TimeoutError:
                raise no_room() from None
            finally:
                self._waiting.release(holder)
        self.hold(holder, caller_id, amount)


def _too_large(message: str) -> wire.RpcError:
    return wire.RpcError(wire.INVALID_REQUEST, "MESSAGE_TOO_LARGE", message, status=413)


def no_room() -> ToolError:
    return overloaded("The server holds as many bytes for this caller as its max_memory allows.")
