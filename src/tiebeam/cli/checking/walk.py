"""The stages that a client goes through before it can show a tool."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from tiebeam import __version__
from tiebeam.cli.checking import lint, views
from tiebeam.cli.checking.report import STAGES, Broken, Finding, Report
from tiebeam.client import ConnectionFailed, Listener, ProtocolError, Session, Transport
from tiebeam.client.connection import decoded
from tiebeam.client.http import Http
from tiebeam.client.session import LISTS
from tiebeam.client.stdio import Stdio
from tiebeam.errors import quoted
from tiebeam.protocol import revisions, wire
from tiebeam.protocol.wire import PREFIX, Json
from tiebeam.secrets import mask_secrets

MAX_STRAY_LINES = 3
_INFO = {"name": "tiebeam-check", "version": __version__}
_BEFORE_ANY_ANSWER = ("cannot-start", "cannot-connect", "exited")


class _Refused(Broken):
    def __init__(self, method: str, error: ProtocolError) -> None:
        self.number = error.error.get("code")
        super().__init__("refused", f"{method} got error {quoted(self.number)}: {quoted(str(error))}.")


def check(transport: Transport, timeout: float) -> Report:
    """Walk the stages, each within `timeout` seconds, and lint what the server lists. No tool is called."""
    return asyncio.run(_Walk(transport, timeout).run())


class _Walk(Listener):
    """Connects as a client does, but reports the faults that an ordinary client tolerates."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self._transport, self._timeout = transport, timeout
        self._report = Report(stages=dict.fromkeys(STAGES, "skipped"))
        self._url = transport.url if isinstance(transport, Http) else None
        self._stage = "handshake"
        self._stray: list[str] = []
        self._stray_stage = ""

    async def run(self) -> Report:
        report = self._report
        self._session = session = Session(self._transport, self, views.CAPABILITIES, _INFO)
        try:
            for stage, step in zip(STAGES, (self._start, self._shake_hands, self._list_all), strict=True):
                self._deadline = asyncio.get_running_loop().time() + self._timeout
                # Stray output at start-up counts against the handshake, which is where a client meets it.
                self._stage = self._stage if stage == "start" else stage
                report.stages[stage] = "passed"
                try:
                    await step()
                except Broken as error:
                    report.stages[stage] = "skipped"
                    self._stage = error.stage or stage
                    report.add(Finding("error", error.code, self._stage, str(error)))
                    break
        finally:
            await session.close()
        self._add_asides()
        report.findings.sort(key=lambda finding: finding.level != "error")
        if "failed" in report.stages.values() and isinstance(self._transport, Stdio):
            report.stderr = mask_secrets("\n".join(self._transport.stderr.copy()))
        return report

    def _add_asides(self) -> None:
        if self._stray:
            problem = (
                f"The server wrote to stdout, which is for protocol messages only: "
                f"{', '.join(quoted(mask_secrets(line)) for line in self._stray)}. Write it to stderr."
            )
            self._report.add(Finding("error", "stray-stdout", self._stray_stage, problem))
        if isinstance(http := self._transport, Http) and http.url != self._url:
            advice = f"It redirects to {quoted(http.url)}. Use that URL."
            self._report.add(Finding("advice", "redirect", "start", advice))
        if isinstance(http, Http) and http.is_legacy_sse:
            advice = "This URL speaks the deprecated HTTP+SSE."
            self._report.add(Finding("advice", "old-transport", "start", advice))

    def stray(self, data: bytes) -> None:
        text = data[:800].decode(errors="replace").strip()
        fault: Exception
        if (message := _as_message(data)) and "error" in message and message.get("id") is None:
            fault = ProtocolError(message["error"])
        elif message:
            fault = Broken("malformed", f"{quoted(text)} is no proper answer to the request.")
        elif self._transport.is_http:
            fault = Broken("not-mcp", f"An answer is not JSON-RPC: {quoted(text)}.")
        elif b'"jsonrpc"' in data:
            advice = "Each must be one line of UTF-8 JSON with nothing else on it. Write all else to stderr."
            fault = Broken("stray-stdout", f"A message on stdout is unreadable: {quoted(text)}. {advice}")
        else:
            self._stray = [*self._stray, text][:MAX_STRAY_LINES]
            self._stray_stage = self._stray_stage or self._stage
            return
        for id in self._session.connection.pending:
            self._session.connection.fail(id, fault)

    @contextlib.asynccontextmanager
    async def _asking(self, method: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(self._deadline):
                yield
        except ProtocolError as error:
            raise _Refused(method, error) from None
        except ConnectionFailed as failure:
            is_start = failure.code in _BEFORE_ANY_ANSWER and not self._session.connection.messages_received
            code = "http-status" if failure.code == "forbidden" else failure.code
            advice = " --token-env names the variable that holds one." if failure.status == 401 else ""
            raise Broken(code, mask_secrets(f"{failure}{advice}"), "start" if is_start else None) from None
        except TimeoutError:
            raise Broken(
                "no-answer",
                f"No answer to {method} within {self._timeout:g} s. A command must serve stdio, end each message "
                "with a newline and flush it. If the server is only slow, raise --timeout.",
            ) from None

    async def _start(self) -> None:
        async with self._asking("the start"):
            await self._transport.open(self._session.connection)

    async def _shake_hands(self) -> None:
        """VS Code's opening comes first, since a server that fails it is of no use there."""
        try:
            async with self._asking("initialize"):
                result = await self._session.start_handshake(revisions.LATEST_HANDSHAKE)
        except Broken as error:
            if error.code not in ("refused", "http-status") or not await self._discover():
                raise
            return
        lint.require_introduction(result)
        self._report.server, self._report.protocol_version = result["serverInfo"], result["protocolVersion"]
        async with self._asking("notifications/initialized"):
            await self._session.finish_handshake(result)

    async def _discover(self) -> bool:
        version = revisions.LATEST.version
        try:
            async with self._asking("server/discover"):
                await self._session.discover()
            result = self._session.introduction
            info = result.get("_meta", {}).get(f"{PREFIX}serverInfo", {"name": "", "version": ""})
            lint.require_introduction({**result, "protocolVersion": version, "serverInfo": info})
        except (Broken, AttributeError):
            return False
        self._report.server, self._report.protocol_version = info, version
        problem = f"It speaks only {version}. VS Code opens with initialize, so it cannot connect."
        self._report.add(Finding("error", "no-handshake", "server", problem))
        return True

    async def _list_all(self) -> None:
        lists = {}
        for kind in LISTS:
            if self._session.declares_list(kind):
                try:
                    lists[kind] = await self._list(kind)
                except _Refused as error:
                    if kind != "resourceTemplates" or error.number != wire.METHOD_NOT_FOUND:
                        raise
        if "tools" not in lists:
            with contextlib.suppress(Broken):
                if await self._list("tools"):
                    problem = "It has tools but does not declare the tools capability, so clients show none."
                    self._report.add(Finding("error", "undeclared-tools", "server", problem))
        instructions = self._session.introduction.get("instructions") or ""
        self._report.counts = {kind: len(entries) for kind, entries in lists.items()}
        self._report.tokens = lint.estimate_tokens(instructions, lists.get("tools", []))
        self._report.add(*lint.findings(self._report, instructions, lists))
        for uri, tools in views.named_by(lists.get("tools", [])).items():
            self._report.add(*views.findings(uri, tools, await self._read(uri)))

    async def _read(self, uri: str) -> Json | str:
        """The result, or else why the server refused."""
        try:
            async with self._asking("resources/read"):
                return decoded(await self._session.request("resources/read", {"uri": uri}))
        except _Refused as error:
            return str(error)

    async def _list(self, kind: str) -> list[Any]:
        method, entries = LISTS[kind].method, []
        async with self._asking(method):
            async for listed, page in self._session.pages(kind):
                entries += listed
                if decoded(page).get("nextCursor", "") is None:
                    problem = (
                        f'{method} says "nextCursor": null, so VS Code asks again for ever. Leave it out.'
                    )
                    self._report.add(Finding("error", "null-cursor", "listing", problem))
        return entries


def _as_message(data: bytes) -> Json | None:
    try:
        message = wire.decode(data, type=Json)
    except (ValueError, RecursionError):
        return None
    return message if message.get("jsonrpc") == "2.0" else None
