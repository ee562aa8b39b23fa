"""The log: one JSON line for each request or event. It never holds arguments or results."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from tiebeam.caller import Caller
from tiebeam.components.catalog import Catalog
from tiebeam.components.registry import Entry
from tiebeam.errors import ToolError
from tiebeam.observe.lines import RequestLine, trace_context
from tiebeam.observe.masking import HandedOut, Masker, decode
from tiebeam.observe.metrics import Metrics
from tiebeam.observe.outlet import standard_error
from tiebeam.observe.records import render_log_line
from tiebeam.protocol import wire
from tiebeam.protocol.headers import Headers
from tiebeam.protocol.request import Request
from tiebeam.secrets import mask_secrets
from tiebeam.settings import Settings

if TYPE_CHECKING:
    from tiebeam.observe.outlet import Writer
    from tiebeam.observe.spans import Spans
    from tiebeam.observe.wirelog import WireLog

Sink = Callable[[bytes], object]
_FLUSH_AFTER = 0.05
_MADE_TOGETHER, _MOST_LINES = 32, 256
"""Lines that are built in one batch, and written in one. Larger batches would make a pause that calls notice."""
_WORTH_KEEPING = 4096
"""Bytes of a request that may stay in memory until its line is made."""
_TRACEPARENT = r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
_logger = logging.getLogger("tiebeam")


class _Warnings(logging.Handler):
    """Toolsets warn through `logging`, which would otherwise print bare text between the log's lines."""

    def __init__(self, log: Log) -> None:
        super().__init__(logging.WARNING)
        self._log, self._loop = log, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        level, message = record.levelname.lower(), mask_secrets(record.getMessage())
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._log.event, level, message)


class Log:
    """Lines are gathered for a moment and written together, off the path of the call."""

    wire: WireLog | None = None
    spans: Spans | None = None
    _file: Writer | None = None

    def __init__(self, settings: Settings, catalog: Catalog, metrics: Metrics, sink: Sink | None) -> None:
        self._settings = settings
        self.metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._sink = sink or standard_error().write
        self._lines: list[Any] = []
        self._ended: list[tuple[Request, Entry | None, str, ToolError | None, float]] = []
        """Requests whose lines have yet to be made."""
        self._timer: asyncio.TimerHandle | None = None
        self._flush_after = -math.inf
        self._handed_out = HandedOut()
        self._warnings = _Warnings(self)
        if not _logger.hasHandlers():  # A program that has set up logging gets them there.
            _logger.addHandler(self._warnings)
        style = settings.log_format
        self._is_text = not sink and (style == "text" or (style == "auto" and os.isatty(2)))
        if settings.log_file and settings.log_file != "-":
            from tiebeam.observe import files

            self._file = files.open_log(settings.log_file, settings.max_log_size)
        if settings.wire_log:
            from tiebeam.observe import wirelog

            self.wire = wirelog.WireLog(settings, catalog, settings.wire_log, self._handed_out)
        if settings.otel:
            from tiebeam.observe import spans

            self.spans = spans.Spans(catalog.registry.info["name"], metrics.is_known)

    def request(self, request: Request, entry: Entry | None, outcome: str, error: ToolError | None) -> None:
        ended = self._ended
        ended.append((request, entry, outcome, error, now := time.monotonic()))
        if len(ended) == _MADE_TOGETHER or len(request.data) > _WORTH_KEEPING or self.spans:
            self._make_lines()
        if now > self._flush_after:
            self._plan_flush(now)

    def _make_lines(self) -> None:
        """Building lines in a batch costs less than building each during its call."""
        ended, self._ended, clock = self._ended, [], time.time() - time.monotonic()
        self._lines += [self._line(clock, *each) for each in ended]
        if len(self._lines) >= _MOST_LINES:
            self.flush()

    def _line(
        self,
        clock: float,
        request: Request,
        entry: Entry | None,
        outcome: str,
        error: ToolError | None,
        end: float,
    ) -> RequestLine:
        moment, elapsed = datetime.fromtimestamp(clock + end, UTC), int((end - request.arrived) * 1e6) / 1000
        line = RequestLine(moment, request.method[:100], outcome, elapsed, request.caller.id)
        if entry:
            if (kind := entry.component.kind) == "tools":
                line.tool = entry.name
            else:
                setattr(line, "prompt" if kind == "prompts" else "resource", entry.name)
        if (client := request.meta.client or request.session.client) and client.name:
            line.client = client.name[:64]
        if self._settings.roles:
            line.roles = request.caller.roles or None
        if error:
            line.reference = error.reference
            if not entry:  # The method may be any text.
                line.method = Masker(self._settings, request.headers).by_text(request.method[:20_000])[:100]
        if request.meta.traceparent or (request.headers and b"traceparent" in request.headers):
            found = re.match(_TRACEPARENT, trace_context(request)["traceparent"])
            line.trace_id = found[1] if found else None
        if self.spans:
            self.spans.end(request, line)
        return line

    def keep_out(self, caller: Caller, token: str) -> None:
        """Mask a caller's credential wherever their results or a traceback repeat it."""
        self._handed_out.add(caller.id, token)

    def event(self, level: str, message: str, **fields: Any) -> None:
        masked = {
            name: mask_secrets(value) if isinstance(value, str) else value for name, value in fields.items()
        }
        self._make_lines()
        self._lines.append({"time": datetime.now(UTC), "level": level, "message": message, **masked})
        if (now := time.monotonic()) > self._flush_after:
            self._plan_flush(now)

    def crash(
        self,
        error: BaseException,
        request: Request | None = None,
        entry: Entry | None = None,
        edited_arguments: bytes | None = None,
        *,
        headers: Headers | None = None,
        reference: str | None = None,
    ) -> ToolError:
        """Log the traceback, and return all that the caller may know of it."""
        import traceback

        reference = reference or os.urandom(6).hex()
        masker = Masker(self._settings, request.headers if request else headers)
        masker.hide(self._handed_out.of(request.caller.id if request else None))
        if request and entry:
            schema = entry.component.inputs.bare_schema
            for arguments in (bytes(request.params.arguments), edited_arguments or b"{}"):
                with contextlib.suppress(ValueError, RecursionError):
                    masker.by_name(masker.by_schema(decode(arguments), schema, schema))
        text = masker.by_text("".join(traceback.format_exception(error)))
        text = text if len(text) < 32_000 else f"{text[:16_000]}\n[...]\n{text[-16_000:]}"
        where = {"name": entry.name} if entry else {}
        text = text.encode(errors="replace").decode()
        self.event("error", "Crashed.", reference=reference, **where, traceback=text)
        if self.wire and self.wire.is_file:
            self.wire.crash(reference, text)
        message = "The server hit an unexpected error. Its log has the details, under this reference."
        return ToolError(message, code="INTERNAL_ERROR", reference=reference)

    def _plan_flush(self, now: float) -> None:
        if self._timer is None:
            self._flush_after = now + _FLUSH_AFTER
            self._timer = self._loop.call_later(2 * _FLUSH_AFTER, self.flush)
        else:
            # Flush just after a reply: the loop is awake anyway, and a request is least likely to be waiting.
            self._flush_after = math.inf
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        if self._ended:
            self._make_lines()
        if self._timer:
            self._timer.cancel()
        lines, self._lines, self._timer, self._flush_after = self._lines, [], None, -math.inf
        self.metrics.count(lines)
        if self._file and lines:
            whole = wire.encode_lines(lines)
            self._file.add(len(whole), lambda: whole, len(lines))
        if self._file or (self._is_text and self.wire and not self.wire.is_file):
            lines = [line for line in lines if type(line) is dict]  # The requests are shown elsewhere.
        if self._is_text:
            fields = (line if type(line) is dict else msgspec.structs.asdict(line) for line in lines)
            data = "".join(f"{render_log_line(each)}\n" for each in fields).encode()
        else:
            data = wire.encode_lines(lines)
        if data:
            self._sink(data)

    def finish(self) -> None:
        """Return once all is written."""
        _logger.removeHandler(self._warnings)
        self.flush()
        if self._file:
            self._file.flush(2)
        if self.wire:
            self.wire.writer.flush(2)
        if self.spans:
            self.spans.flush()
