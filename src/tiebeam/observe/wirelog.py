"""The wire log: every message in both directions, one JSON line each, with its secrets masked."""

from __future__ import annotations

import functools
import itertools
import os
import re
import time
from datetime import UTC, datetime
from typing import Any

from tiebeam.caller import Caller
from tiebeam.components.catalog import Catalog, extensions_of
from tiebeam.components.registry import Entry
from tiebeam.errors import nearest
from tiebeam.observe.files import open_log
from tiebeam.observe.later_results import LaterResults, ResultId
from tiebeam.observe.masking import HandedOut, Masker, decode, may_hold_secrets
from tiebeam.observe.outlet import standard_error
from tiebeam.observe.records import Record, error_of, render
from tiebeam.protocol import wire
from tiebeam.protocol.headers import Headers
from tiebeam.protocol.session import Session
from tiebeam.protocol.wire import Channel, Incoming, Json
from tiebeam.settings import Settings

MAX_MESSAGE = 1024 * 1024
"""Bytes of one message that are kept."""


class WireLog:
    def __init__(self, settings: Settings, catalog: Catalog, path: str, handed_out: HandedOut) -> None:
        self.handed_out = handed_out
        self.later_results = LaterResults(settings, catalog)
        self.settings = settings
        self.catalog = catalog
        self.is_file = path != "-"
        self.writer = open_log(path, settings.max_log_size) if self.is_file else standard_error().outlet
        prefix = os.urandom(4).hex()
        self.numbers = (f"{prefix}-{number}" for number in itertools.count(1))

    def tap(self, channel: Channel, caller: Caller | None = None, headers: Headers | None = None) -> Tap:
        """A channel that records what is sent on it."""
        return Tap(self, channel.inner if isinstance(channel, Tap) else channel, caller, headers)

    def receive(
        self,
        data: bytes,
        message: Incoming | None,
        session: Session,
        caller: Caller,
        channel: Channel,
        headers: Headers | None,
    ) -> Tap:
        """Record a message, and return the channel for its replies."""
        if session.pipe and not isinstance(session.pipe, Tap):
            session.pipe = self.tap(session.pipe, caller)  # Notices go straight to it.
        tap = self.tap(channel, caller, headers)
        if message:
            tap.method, tap.name = message.method, (message.params and message.params.name) or None
        tap.has_unread_request = True
        tap.record("in", data)
        return tap

    def crash(self, reference: str, traceback: str) -> None:
        record = Record(
            datetime.now(UTC), "crash", next(self.numbers), reference=reference, message=traceback
        )
        self.writer.add(len(traceback), lambda: wire.encode(record) + b"\n")


class Tap:
    method: str | None = None
    name: str | None = None
    has_unread_request = False
    """True until the request's line is made. If that line is dropped, the reply's secrets are unknown."""

    def __init__(self, log: WireLog, inner: Channel, caller: Caller | None, headers: Headers | None) -> None:
        self.inner = inner
        self.streams = inner.streams
        self.headers: Headers = getattr(inner, "headers", {})
        self._log = log
        self._exchange = next(log.numbers)
        self._caller = caller.id if caller else None
        self._roles = (caller and caller.roles) or None
        self._began = time.monotonic()
        self._sent_headers = headers or self.headers
        self._result_ids: set[ResultId] = set()
        """The ids of kept results that the request names."""
        self._called: list[Entry] = []
        """The tools that the request may reach."""

    @functools.cached_property
    def _masker(self) -> Masker:
        return Masker(self._log.settings, self._sent_headers)

    @property
    def congested(self) -> bool:
        return self.inner.congested

    def send(self, message: bytes) -> None:
        self.record("out", message)
        self.inner.send(message)

    def finish(self, reply: bytes | None, status: int = 200) -> None:
        if reply or (status == 200 and self.method):
            self.record("out", reply or b"null", round((time.monotonic() - self._began) * 1000, 3))
        self.inner.finish(reply, status)

    def record(self, direction: str, data: bytes, duration: float | None = None) -> None:
        record = Record(
            datetime.now(UTC),
            direction,
            self._exchange,
            self._caller,
            duration_ms=duration,
            roles=self._roles,
        )
        self._log.writer.add(len(data) + 512, lambda: self._line(record, data))

    def _line(self, record: Record, data: bytes) -> bytes:
        masker = self._masker
        masker.hide(self._log.handed_out.of(self._caller))
        try:
            if record.direction == "in":
                self.has_unread_request = False
            elif self.has_unread_request:
                raise ValueError
            message = decode(data)
            if record.direction == "in" and self.name:
                self._mask_arguments(message["params"], self.name)
            elif record.direction == "in" and self.method is None and not _is_answer(message):
                raise ValueError
            if record.duration_ms is not None:
                record.outcome, record.reference = _outcome(message)
            message, later = masker.by_name(message), self._log.later_results
            if record.direction == "in":
                self._result_ids = later.ids_in(data)
            else:
                message = later.mask(self._result_ids, self._called, masker, data, message)
            record.message = masker.by_text(message)
        except (ValueError, RecursionError):
            # Without its structure nobody can tell which value is a secret, so only the keys are kept.
            text = data[:MAX_MESSAGE].decode(errors="replace")
            blanked = re.sub(r'"(?:[^"\\]|\\.)*+"?(\s*:)?', lambda m: m[0] if m[1] else '"***"', text)
            record.message = masker.by_text(blanked)
        if len(whole := wire.encode(record.message)) > MAX_MESSAGE:
            record.message, record.cut_from = whole[:MAX_MESSAGE].decode(errors="ignore"), len(whole)
        record.method, record.name = (
            masker.by_text(text and text[:200]) for text in (self.method, self.name)
        )
        return wire.encode(record) + b"\n" if self._log.is_file else f"{render(record)}\n".encode()

    def _mask_arguments(self, params: Json, name: str) -> None:
        registry = self._log.catalog.registry
        entries = registry.entries["prompts" if self.method == "prompts/get" else "tools"].copy()
        for meant in [name] if name in entries else nearest(name, entries):
            self._called = [entries[meant]]
            if "arguments" in params:
                self._mask_passed_on(entries[meant], params["arguments"], entries)
                schema = entries[meant].component.inputs.bare_schema
                params["arguments"] = self._masker.by_schema(params["arguments"], schema, schema)

    def _mask_passed_on(self, entry: Entry, arguments: Any, entries: dict[str, Entry]) -> None:
        """Each part is masked by the schema of the tool that it is meant for."""
        for lister in extensions_of(entry.homes) if isinstance(arguments, dict) else ():
            for name, part in lister.passed_on(entry, arguments):
                for meant in [name] if name in entries else nearest(name, entries):
                    self._called.append(entries[meant])
                    schema = entries[meant].component.inputs.bare_schema
                    if isinstance(part, dict) and isinstance(
                        masked := self._masker.by_schema(part, schema, schema), dict
                    ):
                        part.update(masked)
                    elif may_hold_secrets(schema):
                        self._masker.hide(part)


def _is_answer(message: Any) -> bool:
    return isinstance(message, dict) and "params" not in message


def _outcome(reply: Json | None) -> tuple[str, str | None]:
    if reply is None:
        return "cancelled", None
    if error := error_of(reply):
        return str(error.get("code"))[:100], str(error.get("reference") or "")[:100] or None
    return "input_required" if reply["result"].get("resultType") == "input_required" else "ok", None
