"""A connection for each caller: for a server that keeps state, or that gets each caller's own token."""

import asyncio
from collections.abc import Mapping
from time import monotonic

from tiebeam.client.http import Credentials
from tiebeam.toolkit import overloaded
from tiebeam.toolsets.mcp.options import Options
from tiebeam.toolsets.mcp.upstream import Upstream, Watchers


class CallersToken:
    """A caller's token. Each call sets it, because fetching or renewing one may need a question to the caller."""

    value: str | None = None

    async def token(self) -> str | None:
        return self.value

    async def renew(self, refused: str | None, status: int, challenge: Mapping[str, str]) -> bool:
        return self.value != refused


class PerCaller:
    def __init__(self, options: Options, shared: Credentials | None) -> None:
        self.open: dict[str, Upstream] = {}
        self.watchers: dict[str, Watchers] = {}
        self._tokens: dict[str, CallersToken] = {}
        self._options = options
        self._shared = shared
        self._closing: set[asyncio.Task[None]] = set()

    def of(self, caller: str, token: str | None = None) -> Upstream:
        if caller not in self.open:
            self._make_room()
            own = self._tokens.setdefault(caller, CallersToken()) if self._options.account else None
            watchers = self.watchers.setdefault(caller, {})
            self.open[caller] = Upstream(self._options, own or self._shared, watchers)
        if token:
            self._tokens[caller].value = token
        self.open[caller].recipients.last_used = monotonic()
        return self.open[caller]

    def _make_room(self) -> None:
        """At the limit, end the longest idle session. One that holds a caller's state is never ended for this."""
        if len(self.open) < self._options.max_callers:
            return
        idle = self._idle()
        spare = [
            caller for caller in idle if not self._options.per_caller or self.open[caller].state == "down"
        ]
        if not spare:
            name, limit = self._options.name, self._options.max_callers
            raise overloaded(f"The server behind {name} already runs for {limit} callers, its max_callers.")
        self._end(min(spare, key=idle.__getitem__))

    def _idle(self) -> dict[str, float]:
        """For each caller who has neither a call nor a subscription, when their connection was last used."""
        return {
            caller: upstream.recipients.last_used
            for caller, upstream in self.open.items()
            if not (upstream.recipients.in_flight or self.watchers[caller])
        }

    def _end(self, caller: str) -> None:
        self._closing.add(closing := asyncio.create_task(self.open.pop(caller).close()))
        closing.add_done_callback(self._closing.discard)
        self._tokens.pop(caller, None)
        self.forget(caller)

    def forget(self, caller: str) -> None:
        if caller not in self.open and not self.watchers.get(caller):
            self.watchers.pop(caller, None)

    async def end_idle_ones(self) -> None:
        limit = self._options.idle_timeout
        while True:
            await asyncio.sleep(min(limit / 4, 30))
            for caller, since in self._idle().items():
                if monotonic() - since > limit:
                    self._end(caller)

    async def close(self) -> None:
        for caller in list(self.open):
            self._end(caller)
        await asyncio.gather(*self._closing)
