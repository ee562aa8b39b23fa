"""Agreeing on a revision, and giving each request what that revision asks for."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from msgspec import Raw, Struct

from tiebeam import __version__
from tiebeam.client.connection import Connection, Fields, Listener, Transport, decoded, field
from tiebeam.client.errors import ConnectionFailed, ProtocolError, malformed
from tiebeam.client.headers import read_header_marks, request_headers
from tiebeam.errors import DefinitionError, quoted
from tiebeam.protocol import revisions, wire
from tiebeam.protocol.headers import Mirrored
from tiebeam.protocol.revisions import REVISIONS, Revision
from tiebeam.protocol.wire import PREFIX, Json

STDIO_PROBE_WAIT = 1
"""Seconds after which a command that says nothing to server/discover is offered the handshake too."""
MAX_ROUNDS = 1000
MAX_ENTRIES, MAX_PAGES = 10_000, 1000
CAPABILITIES = PREFIX + "clientCapabilities"
LOG_LEVEL = PREFIX + "logLevel"
_INPUT_REQUIRED = Raw(b'"input_required"')
_EMPTY_ROUND_PAUSE = 0.1
_NOT_ABOUT_THE_REVISION = {
    "cannot-start",
    "cannot-connect",
    "unauthorized",
    "sign-in",
    "forbidden",
    "redirect",
}
_NO_HANDSHAKE = (wire.METHOD_NOT_FOUND, wire.UNSUPPORTED_VERSION, wire.HEADER_MISMATCH)
"""How a server that speaks only 2026-07-28 refuses initialize."""


class Listing(NamedTuple):
    method: str
    capability: str


LISTS = {
    "tools": Listing("tools/list", "tools"),
    "resources": Listing("resources/list", "resources"),
    "resourceTemplates": Listing("resources/templates/list", "resources"),
    "prompts": Listing("prompts/list", "prompts"),
}
"""By the field of the result that holds the entries."""
LIST_CAPABILITIES = ("tools", "prompts", "resources")


class RequestOptions(Struct, frozen=True, gc=False):
    listener: Listener | None = None
    """Hears the request's progress, log messages and questions. By default, the connection's does."""
    meta: Json | None = None
    wants_progress: bool = False


NO_OPTIONS = RequestOptions()


def checked_revision(version: str) -> Revision:
    if version not in REVISIONS:
        raise DefinitionError(f"protocol_version must be one of {', '.join(REVISIONS)}.")
    return REVISIONS[version]


class Session:
    def __init__(
        self, transport: Transport, listener: Listener, capabilities: Json, info: Json | None = None
    ) -> None:
        self.connection = Connection(transport, listener)
        self.capabilities = capabilities
        self.revision = revisions.LATEST
        self.introduction: Json = {}
        """The result of initialize or server/discover."""
        self.tools: dict[str, Json] = {}
        """As last listed."""
        self.has_get_task = False
        """Set it for a Tiebeam server. Its `get_task` tool waits for a task, which is better than polling tasks/get."""
        self._info = info or {"name": "tiebeam", "version": __version__}
        own = {"protocolVersion": self.revision.version, "clientInfo": self._info}
        self._own_meta = {PREFIX + name: Raw(wire.encode(value)) for name, value in own.items()}
        self._own_meta[CAPABILITIES] = Raw(wire.encode(capabilities))
        self._mirrored: dict[str, Mirrored] = {}
        self._handshakes = 0
        self._renewal = asyncio.Lock()

    @property
    def offers(self) -> Json:
        """The server's capabilities."""
        declared = self.introduction.get("capabilities")
        return declared if isinstance(declared, dict) else {}

    def declares_list(self, kind: str) -> bool:
        return self.offers.get(LISTS[kind].capability) is not None

    # Opening

    async def open(self, version: str | None = None) -> None:
        """Speak this revision, or else the latest that the server knows."""
        await self.connection.transport.open(self.connection)
        if version is None:
            await self._negotiate()
        elif (revision := checked_revision(version)).stateless:
            await self.discover()
        else:
            await self.initialize(revision)

    async def close(self) -> None:
        await self.connection.close()

    async def discover(self) -> None:
        self._use_revision(revisions.LATEST)
        self.introduction = await self._probe()

    async def initialize(self, offered: Revision = revisions.LATEST_HANDSHAKE) -> None:
        await self.finish_handshake(await self.start_handshake(offered))

    async def start_handshake(self, offered: Revision) -> Json:
        connection = self.connection
        hello = {
            "protocolVersion": offered.version,
            "capabilities": self.capabilities,
            "clientInfo": self._info,
        }
        return decoded(await connection.request(connection.new_id(), "initialize", hello))

    async def finish_handshake(self, introduction: Json) -> None:
        version = introduction.get("protocolVersion")
        if not isinstance(version, str) or version not in REVISIONS:
            raise ConnectionFailed("unknown-version", f"It chose the unknown revision {quoted(version)}.")
        self.introduction = introduction
        self._use_revision(revisions.negotiate(version))
        if delivery := self.connection.notify("notifications/initialized", {}):
            await delivery
        self._handshakes += 1

    def _use_revision(self, revision: Revision) -> None:
        self.revision = self.connection.transport.revision = revision

    async def _ask_statelessly(self, method: str) -> Fields:
        params = {"_meta": self._own_meta}
        headers = request_headers(method, params, {})
        return await self.connection.request(self.connection.new_id(), method, params, None, headers)

    async def _probe_url(self) -> Json:
        """server/discover crashes a sessionless server on an old SDK, and we cannot restart one at a URL.

        So tools/list goes first, which every revision knows. An answer without `resultType` shows an old server.
        """
        try:
            is_old = "resultType" not in await self._ask_statelessly("tools/list")
        except ProtocolError as error:
            is_old = error.code == wire.METHOD_NOT_FOUND  # It has no tools. A handshake is the safe try.
        except ConnectionFailed as failure:
            if failure.code != "http-status":
                raise
            is_old = False
        if is_old:
            raise malformed("its result has no resultType")
        return await self._probe()

    async def _probe(self) -> Json:
        try:
            result = decoded(await self._ask_statelessly("server/discover"))
        except ProtocolError as error:
            if revisions.LATEST.version not in _supported(error):
                raise
            # It refuses a revision that it says it supports: its replicas differ during an upgrade.
            result = decoded(await self._ask_statelessly("server/discover"))
        versions = result.get("supportedVersions", [revisions.LATEST.version])
        if not (
            "capabilities" in result and isinstance(versions, list) and revisions.LATEST.version in versions
        ):
            raise malformed(f"server/discover does not offer {revisions.LATEST.version}")
        return result

    async def _negotiate(self) -> None:
        transport = self.connection.transport
        self._use_revision(revisions.LATEST)
        probe = self.connection.spawn(self._probe_url() if transport.is_http else self._probe())
        probe.add_done_callback(lambda _: probe.cancelled() or probe.exception())
        try:
            # Over HTTP every request gets some answer, but it may wait for a person to sign in.
            await asyncio.wait([probe], timeout=None if transport.is_http else STDIO_PROBE_WAIT)
            if probe.done():
                await self._open_after(probe)
            else:
                await self._open_without_waiting_for(probe)
        except ConnectionFailed as failure:
            if failure.code != "exited":
                raise
            # Servers on old SDKs crash on an unknown method, so restart it and use the handshake.
            await self.connection.close()
            self.connection = Connection(transport, self.connection.listener)
            await transport.open(self.connection)
            await self.initialize()
        finally:
            probe.cancel()

    async def _open_after(self, probe: asyncio.Task[Json]) -> None:
        """The probe has ended. If it failed, the handshake is next."""
        try:
            self.introduction = probe.result()
        except ProtocolError as error:
            shared = (each for each in REVISIONS.values() if each.version in _supported(error))
            await self.initialize(
                next((each for each in shared if not each.stateless), revisions.LATEST_HANDSHAKE)
            )
        except ConnectionFailed as failure:
            if failure.code in _NOT_ABOUT_THE_REVISION or self.connection.failure:
                raise
            try:
                await self.initialize()
            except ProtocolError as refusal:
                if refusal.code not in _NO_HANDSHAKE:
                    raise
                await self.discover()

    async def _open_without_waiting_for(self, probe: asyncio.Task[Json]) -> None:
        """The server is slow to start, or ignores what it does not know."""
        try:
            introduction = await self.start_handshake(revisions.LATEST_HANDSHAKE)
        except ProtocolError:
            if not probe.done() or probe.exception():
                raise
            self._use_revision(revisions.LATEST)
            self.introduction = probe.result()
            return
        if probe.done() and not probe.exception():
            # Both worked. Some servers speak the revision of whichever came last, so discover again.
            with contextlib.suppress(ProtocolError):
                await self.discover()
                return
        await self.finish_handshake(introduction)

    # Requests

    async def request_once(self, method: str, params: Json, options: RequestOptions = NO_OPTIONS) -> Fields:
        """One request and its result, even if that is `input_required`. This sets `_meta` in `params`."""
        if self._renewal.locked():  # A new session takes no request before its handshake has ended.
            async with self._renewal:
                pass
        connection, headers, handshakes = self.connection, None, self._handshakes
        id, listener, meta = connection.new_id(), options.listener, options.meta
        if options.wants_progress:
            meta = {"progressToken": id, **(meta or {})}
        if self.revision.stateless:
            params["_meta"] = self._own_meta | meta if meta else self._own_meta
            if connection.transport.is_http:
                headers = request_headers(method, params, self._mirrored)
        elif meta:
            params["_meta"] = meta
        try:
            return await connection.request(id, method, params, listener, headers)
        except ConnectionFailed as failure:
            if failure.code != "session-lost":
                raise
        await self._renew(handshakes)  # The server refused the request unread, so it can be sent again.
        return await connection.request(id, method, params, listener, headers)

    async def _renew(self, handshakes: int) -> None:
        """Open a new session, unless another request already has. `handshakes` is the count before the failure."""
        async with self._renewal:
            if handshakes == self._handshakes:
                try:
                    await self.initialize(self.revision)
                except ProtocolError as error:
                    problem = f"It lost the session and refuses a new one, with error {error.code}."
                    raise ConnectionFailed("refused", problem, was_sent=False) from None
                except ConnectionFailed as failure:
                    raise failure.copy(was_sent=False) from None
                self.connection.listener.renewed()

    async def request(self, method: str, params: Json, options: RequestOptions = NO_OPTIONS) -> Fields:
        """A request's final result. On 2026-07-28 this answers each round of questions and sends it again."""
        result, rounds = await self.request_once(method, params, options), 0
        while result.get("resultType") == _INPUT_REQUIRED:
            if (rounds := rounds + 1) > MAX_ROUNDS:
                raise malformed(f"it asks for more than {MAX_ROUNDS} rounds")
            again = dict(params)
            if questions := field(result, "inputRequests", dict[str, Json]):
                again["inputResponses"] = await self.answer(questions, options.listener)
            else:
                await asyncio.sleep(_EMPTY_ROUND_PAUSE)
            if field(result, "requestState") is not None:
                again["requestState"] = result["requestState"]
            try:
                result = await self.request_once(method, again, options)
            except ConnectionFailed as failure:
                raise failure.copy(was_sent=True) from None  # The first round did reach the server.
        return result

    async def answer(self, questions: Mapping[str, Json], listener: Listener | None) -> Json:
        asked = (listener or self.connection.listener).asked
        return {
            key: await asked(str(each.get("method")), each.get("params") or {})
            for key, each in questions.items()
        }

    async def pages(self, kind: str) -> AsyncIterator[tuple[list[Any], Fields]]:
        """Each page of one list, with its entries as the server gave them."""
        method, params, cursors, count = LISTS[kind].method, Json(), set[str](), 0
        while len(cursors) < MAX_PAGES:
            page = await self.request(method, params)
            if not isinstance(entries := field(page, kind), list):
                raise malformed(f"the result of {method} has no list named {kind!r}")
            if (count := count + len(entries)) > MAX_ENTRIES:
                raise ConnectionFailed("too-large", f"It lists over {MAX_ENTRIES} {kind}.")
            yield entries, page
            if (cursor := field(page, "nextCursor")) in (None, ""):
                return
            if repr(cursor) in cursors:
                break
            cursors.add(repr(cursor))
            params = {"cursor": cursor}
        raise ConnectionFailed(
            "endless-list", f"{method} repeats a cursor or has more than {MAX_PAGES} pages."
        )

    async def list_entries(self, kind: str) -> list[Any]:
        entries = [entry async for listed, _ in self.pages(kind) for entry in listed]
        if kind == "tools":
            if self.connection.transport.is_http and self.revision.stateless:
                entries, self._mirrored = read_header_marks(entries)
            self.tools = {str(tool.get("name")): tool for tool in entries if isinstance(tool, dict)}
        return entries


def _supported(error: ProtocolError) -> list[Any]:
    supported = error.data.get("supported")
    return supported if error.code == wire.UNSUPPORTED_VERSION and isinstance(supported, list) else []
