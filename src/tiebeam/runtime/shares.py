"""The one rule by which callers share anything bounded: calls, threads, bytes, streams, questions, tasks.

A caller may take more only while it holds less than remains free. So one caller gets at most half, and
however many callers flood the server, the next finds room. The same rule divides a caller's room among its
tools. The anonymous caller stands for everyone, so it has no share and may take all.
"""

from tiebeam.caller import ANONYMOUS

_EVERYONE = ANONYMOUS.id


class Shares:
    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._holders: dict[object, tuple[str, object, int]] = {}
        self._by_caller: dict[str, int] = {}
        self._by_tool: dict[object, int] = {}
        """By caller id and tool."""

    def held_by(self, caller_id: str) -> int:
        return self._by_caller.get(caller_id, 0)

    def room_for(self, caller_id: str) -> int:
        """How much more the caller may take."""
        free = self.size - self.used
        return free if caller_id == _EVERYONE else free - self._by_caller.get(caller_id, 0)

    def take(self, holder: object, caller_id: str, tool: object = None, *, force: bool = False) -> bool:
        """Take one, for a holder that has none."""
        by_caller, room = self._by_caller.get(caller_id, 0), self.size - self.used
        if caller_id != _EVERYONE:
            room -= by_caller
            tool = tool and (caller_id, tool)
        by_tool = self._by_tool.get(tool, 0)
        if by_tool >= room and not force:
            return False
        self._holders[holder] = (caller_id, tool, 1)
        self._by_caller[caller_id] = by_caller + 1
        if tool is not None:
            self._by_tool[tool] = by_tool + 1
        self.used += 1
        return True

    def resize(self, holder: object, caller_id: str, amount: int) -> None:
        """Let a holder have this much, whether or not there is room."""
        self.release(holder)
        if amount:
            self._holders[holder] = (caller_id, None, amount)
            self._by_caller[caller_id] = self._by_caller.get(caller_id, 0) + amount
            self.used += amount

    def amount_of(self, holder: object) -> int:
        return self._holders[holder][2] if holder in self._holders else 0

    def release(self, holder: object) -> bool:
        """False if it held nothing."""
        if (found := self._holders.pop(holder, None)) is None:
            return False
        caller_id, tool, amount = found
        self.used -= amount
        if left := self._by_caller.pop(caller_id) - amount:
            self._by_caller[caller_id] = left
        if tool is not None and (left := self._by_tool.pop(tool) - 1):
            self._by_tool[tool] = left
        return True
