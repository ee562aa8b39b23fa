"""How much a server was used: by caller, by role, by tool and by day."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from tiebeam.observe.trace import Exchange, has_failed

HEADINGS = ("Calls", "Failed", "Seconds", "Callers", "Last call")
Row = tuple[str, int, int, str, int, str]


class _Tally(Struct):
    calls: int = 0
    failed: int = 0
    seconds: float = 0
    callers: set[str] = set()
    last: str = ""


class Usage:
    """It counts calls of tools, prompts and resources. A round of questions is part of its call."""

    def __init__(self) -> None:
        self._tallies = {by: defaultdict[str, _Tally](_Tally) for by in ("Caller", "Role", "Tool", "Day")}

    def add(self, exchange: Exchange) -> None:
        reply = exchange[-1]
        name = reply.name or ("(a resource)" if reply.method == "resources/read" else None)
        if name is None or reply.outcome in (None, "input_required"):
            return
        caller, moment = reply.caller or "", reply.time.astimezone().strftime("%Y-%m-%d %H:%M")
        groups = {"Caller": [caller], "Role": reply.roles or (), "Tool": [name], "Day": [moment[:10]]}
        for by, keys in groups.items():
            for key in keys:
                tally = self._tallies[by][key]
                tally.calls += 1
                tally.failed += has_failed(exchange)
                tally.seconds += (reply.duration_ms or 0) / 1000
                tally.callers.add(caller)
                tally.last = max(tally.last, moment)

    def tables(self) -> Iterator[tuple[str, list[Row]]]:
        """The tables that have rows. Days come in order, and otherwise the busiest first."""
        for by, tallies in self._tallies.items():
            rows = [
                (key, each.calls, each.failed, f"{each.seconds:.1f}", len(each.callers), each.last)
                for key, each in sorted(tallies.items())
            ]
            if rows:
                yield by, rows if by == "Day" else sorted(rows, key=lambda row: -row[1])
