"""Whether a request needs a token, and whose it is. A token that has passed is remembered for a while."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import re
import time
from collections.abc import Collection
from time import monotonic
from typing import TYPE_CHECKING

from cachetools import FIFOCache

from tiebeam.auth import Exchanger, Provider, Verdict, forbidden, invalid_token, tokens, unauthenticated
from tiebeam.auth.callers import Callers
from tiebeam.auth.configuration import anonymous_caller, outside_provider
from tiebeam.auth.single_flight import SingleFlight
from tiebeam.caller import Caller
from tiebeam.errors import ToolError
from tiebeam.protocol import wire
from tiebeam.protocol.headers import Headers, ScopedHeaders
from tiebeam.state import StateUnavailable

if TYPE_CHECKING:
    from tiebeam.auth.function import AuthFunction
    from tiebeam.extension import Worker
    from tiebeam.runtime.subscriptions import Listener, Subscriptions

MAX_TOKEN_SIZE = 16 * 1024
MAX_REMEMBERED = 10_000
NOTE_EVERY = 3600
"""Seconds between two notes in the state that a caller has been seen."""
RECHECK_STREAMS = 30
"""Seconds between two calls of the author's function for one open stream."""
_WATCH_EVERY = 1.0
_STREAMS_AT_ONCE = 8
"""Open streams that are checked in one turn of the loop, so that many streams do not stall calls."""
Sent = tuple[bytes, bytes]
"""The Authorization and X-API-Key headers."""


class FunctionHeaders(ScopedHeaders):
    """A request's headers and ASGI scope, kept so that the `auth` function can check an open stream again."""

    until = 0.0
    """When to call the function again. It is 0 until the function has accepted the request."""


class Gate:
    def __init__(self, worker: Worker, subscriptions: Subscriptions, *, is_required: bool) -> None:
        self._settings = settings = worker.settings
        self.is_required: bool | None = is_required or (False if settings.no_auth else None)
        """None until the state has said whether tokens are in use. Once true, it stays so."""
        self.anonymous = anonymous_caller(settings)
        self._outside = outside_provider(settings)
        running = (each for each in worker.lifespans.values() if isinstance(each, Provider))
        self.provider: Provider | None = self._outside or next(running, None)
        self._worker = worker
        self._log = worker.log
        self._subscriptions = subscriptions
        self._tokens = tokens.Tokens(worker.cluster.store)
        self._callers = Callers(worker.cluster.store)
        self._needed = frozenset(settings.required_scopes)
        self._function: AuthFunction | None = None
        self._revoked: Collection[str] | None = None
        # A plain dict, since every request reads it. Its times are monotonic: the wall clock may step back.
        self._passed: dict[Sent, tuple[Caller, float]] = {}
        self._checks: SingleFlight[Sent, Caller] = SingleFlight()
        self._streams_in_check: set[int] = set()
        self._noted: FIFOCache[str, float] = FIFOCache(MAX_REMEMBERED)

    # Starting and watching

    async def start(self) -> None:
        if outside := self._outside:
            outside.start(self._log, self._worker.cluster.store)
            for each in self._worker.lifespans.values():
                if isinstance(each, Exchanger):
                    each.access_token_of = self._access_token_of
        if self._worker.cluster.healthy:
            await self._read_state()
        if self.is_required is False:
            await self._say_that_auth_is_off()

    async def _say_that_auth_is_off(self) -> None:
        if not self._settings.no_auth:
            self._log.event("info", "Auth is off, since the state holds no tokens. require_auth keeps it on.")
        elif self._worker.cluster.healthy:
            with contextlib.suppress(StateUnavailable):
                if await self._tokens.are_in_use():
                    self._log.event("warning", "This server has tokens, but no_auth lets anyone call.")
        entries = (
            entry for kind in self._worker.catalog.registry.entries.values() for entry in kind.values()
        )
        if closed := [entry for entry in entries if not self.anonymous.may(entry.component.scopes)]:
            self._log.event(
                "warning",
                "Without auth, callers hold no scope, so these are neither listed nor run. Turn auth on, or "
                "give everyone their scopes with anonymous_scopes.",
                closed=" ".join(entry.name for entry in closed[:20]) + " ..." * (len(closed) > 20),
                scopes=" ".join(sorted({scope for entry in closed for scope in entry.component.scopes})),
            )

    async def watch(self) -> None:
        """Notice the first token and revoked callers, and end the streams of those who would be refused."""
        try:
            while not self._settings.no_auth:
                await asyncio.sleep(_WATCH_EVERY)
                await self._read_state()
                if self.is_required:
                    await self._end_stale_streams()
        finally:
            if self._outside:
                await self._outside.remote.close()

    async def _read_state(self) -> None:
        with contextlib.suppress(StateUnavailable):
            if not self.is_required and not self._settings.no_auth:
                self.is_required = await self._tokens.are_in_use()
                if self.is_required:
                    self._log.event("info", "Auth is on, since tokens were created for this server.")
            if self.is_required:
                await self._read_revoked()

    async def _read_revoked(self) -> Collection[str]:
        if (revoked := await self._callers.revoked()) is not self._revoked:
            self._revoked = revoked
            self._passed = {
                sent: passed for sent, passed in self._passed.items() if passed[0].id not in revoked
            }
        return revoked

    async def _end_stale_streams(self) -> None:
        """End the streams of callers who would now be refused. Calls run on, so no write loses its result."""

        async def end_if_refused(stream: Listener, headers: Headers) -> None:
            try:
                if not _is_same(await self.identify(headers), stream.caller):
                    stream.end()
            except ToolError:
                stream.end()
            finally:
                self._streams_in_check.remove(id(stream))

        def is_fresh(stream: Listener, headers: Headers) -> bool:
            if isinstance(headers, FunctionHeaders) and headers.until:
                return headers.until > monotonic() and stream.caller.id not in (self._revoked or ())
            return _is_same(self.recall(headers), stream.caller)

        for number, stream in enumerate(list(self._subscriptions.listeners)):
            if number % _STREAMS_AT_ONCE == 0:
                await asyncio.sleep(0)
            headers = getattr(stream.channel, "headers", {})
            if not is_fresh(stream, headers) and id(stream) not in self._streams_in_check:
                # Each check is a task of its own, so that a slow one holds up no other.
                self._streams_in_check.add(id(stream))
                self._worker.background.spawn(end_if_refused(stream, headers))

    # Who is calling

    def recall(self, headers: Headers) -> Caller | None:
        """The caller, if its token has passed lately or auth is off. This is all that an ordinary request pays."""
        if self.is_required is False:
            return self.anonymous
        passed = self._passed.get((headers.get(b"authorization", b""), headers.get(b"x-api-key", b"")))
        return passed[0] if passed and passed[1] > monotonic() else None

    def with_scope(self, headers: ScopedHeaders) -> ScopedHeaders:
        """The headers to give to `identify`, and then to the transport."""
        if self._settings.auth is None:
            return headers
        copy = FunctionHeaders(headers)
        copy.scope = headers.scope
        return copy

    async def identify(self, headers: Headers) -> Caller:
        if self.is_required is None:
            raise StateUnavailable("The state database is unavailable, and it says whether auth is on.")
        sent = (headers.get(b"authorization", b""), headers.get(b"x-api-key", b""))
        if isinstance(headers, FunctionHeaders) and not self._is_own(_token_in(sent)):
            if caller := await self._ask_function(headers):
                return caller
            if not self.provider:
                raise unauthenticated("This server needs a caller who is signed in.")
        return await self._checks.run(sent, lambda: self._check(sent))

    def _is_own(self, token: bytes) -> bool:
        return token.startswith(tokens.PREFIX.encode()) or self._is_shared(token)

    def _is_shared(self, token: bytes) -> bool:
        return bool(self._settings.token) and hmac.compare_digest(token, str(self._settings.token).encode())

    async def _ask_function(self, headers: FunctionHeaders) -> Caller | None:
        if not self._function or self._function.function is not self._settings.auth:  # A reload changes it.
            from tiebeam.auth.function import AuthFunction

            self._function = AuthFunction(self._settings)
        try:
            caller = await self._function.identify(headers.scope)
        except ToolError:
            raise
        except (Exception, SystemExit) as error:
            raise self._log.crash(error, headers=headers) from None
        if caller:
            await self._admit(caller)
            headers.until = monotonic() + RECHECK_STREAMS
        return caller

    async def _check(self, sent: Sent) -> Caller:
        self._passed.pop(sent, None)
        began = monotonic()
        try:
            verdict = await self._verify(sent)
            if verdict.expires <= time.time():
                raise invalid_token("The token has expired.")
            await self._admit(verdict.caller)
        except ToolError:
            raise
        except Exception as error:
            raise self._log.crash(error, headers={b"authorization": sent[0], b"x-api-key": sent[1]}) from None
        if len(self._passed) >= MAX_REMEMBERED:
            del self._passed[next(iter(self._passed))]
        until = min(began + verdict.recheck_after, monotonic() + verdict.expires - time.time())
        self._passed[sent] = (verdict.caller, until)
        return verdict.caller

    async def _verify(self, sent: Sent) -> Verdict:
        if not (found := _token_in(sent)):
            raise unauthenticated(
                "This server needs a token. Send it in the Authorization header, after the word Bearer."
            )
        if sum(map(len, sent)) > MAX_TOKEN_SIZE or not re.fullmatch(rb"[!-~]+", found):
            raise invalid_token(f"A token is at most {MAX_TOKEN_SIZE} ASCII characters, without spaces.")
        if self._is_shared(found):
            return Verdict(Caller("shared"), 3600)
        token = found.decode()
        if token.startswith(tokens.PREFIX) and (self._outside or not token.startswith(tokens.SIGN_IN_PREFIX)):
            return await self._tokens.verify(token)  # It is never shown to an identity provider.
        if self.provider and _bearer_in(sent):
            return await self.provider.verify(token)
        raise invalid_token("The token is not one of this server's.")

    async def _admit(self, caller: Caller) -> None:
        """The checks for callers of every source: revocation and `required_scopes`."""
        if caller.id in (await self._read_revoked() if self._revoked is None else self._revoked):
            raise forbidden("This caller has been revoked.")
        if not caller.may(self._needed):
            raise wire.insufficient_scope("This server", self._needed)
        if self._noted.get(caller.id, 0) < monotonic():
            self._noted[caller.id] = monotonic() + NOTE_EVERY
            self._worker.background.spawn(self._callers.note(caller))

    def _access_token_of(self, caller: Caller) -> str | None:
        """The newest token of the provider's that this caller has sent to this worker."""
        for sent, (known, _) in reversed(self._passed.items()):
            if known.id == caller.id and not self._is_own(token := _token_in(sent)):
                return token.decode()
        return None


def _is_same(now: Caller | None, before: Caller) -> bool:
    """A stream goes by the scopes that it was opened with, so it must end if they change."""
    return now is not None and (now.id, now.scopes) == (before.id, before.scopes)


def _bearer_in(sent: Sent) -> bytes:
    scheme, _, token = sent[0].strip().partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def _token_in(sent: Sent) -> bytes:
    return _bearer_in(sent) or sent[1].strip()
