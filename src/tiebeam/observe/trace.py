"""Reading the wire log or the request log back: who called what, and what came of it?"""

from __future__ import annotations

import contextlib
import os
import re
import statistics
import time
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from typing import BinaryIO

import msgspec
from msgspec import Struct

from tiebeam.errors import DefinitionError
from tiebeam.observe.files import generations, open_to_read
from tiebeam.observe.lines import RequestLine
from tiebeam.observe.records import FINE, Record, error_of

MAX_OPEN = 10_000
"""Requests that may await their reply while a log is read. Past that the oldest is shown as unanswered."""
Exchange = list[Record]


class _Event(Struct):
    time: datetime
    level: str
    reference: str | None = None
    traceback: str | None = None


def _read_line(line: bytes) -> Record | None:
    """None for an event that belongs to no request."""
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.json.decode(line, type=Record)
    try:
        request = msgspec.json.decode(line, type=RequestLine)
    except msgspec.ValidationError:
        event = msgspec.json.decode(line, type=_Event)
        if event.traceback is None:
            return None
        return Record(
            event.time.astimezone(), "crash", "", reference=event.reference, message=event.traceback
        )
    name = request.tool or request.prompt or request.resource
    return Record(
        request.time.astimezone(), "out", "", request.caller, request.method, name,
        request.duration_ms, request.outcome, request.reference, roles=request.roles,
    )  # fmt: skip


class LogReader:
    def __init__(self, path: str) -> None:
        self.read = self.skipped = 0
        self._path = path
        if not any(map(os.path.isfile, generations(path))):
            raise DefinitionError(
                f"There is no file {path}. Record one with: tiebeam serve --wire-log FILE, or --log-file FILE"
            )

    def records(self, follow: bool) -> Iterator[Record]:
        for line in self._lines(follow):
            try:
                record = _read_line(line.removeprefix(BOM_UTF8))
            except (ValueError, RecursionError):
                self.skipped += bool(line.strip())
                continue
            self.read += 1
            if record:
                yield record

    def _lines(self, follow: bool) -> Iterator[bytes]:
        """The lines of the log and its rotated files, oldest first. All are opened at once: rotation renames them."""
        with contextlib.ExitStack() as stack:
            files = self._newer_than(None, stack)
            while files:
                file = files.pop(0)
                yield from _whole_lines(file)
                while follow and not files:
                    time.sleep(0.1)
                    files = self._newer_than(file, stack)
                    yield from _whole_lines(file)
                yield file.read()
                file.close()

    def _newer_than(self, current: BinaryIO | None, stack: contextlib.ExitStack) -> list[BinaryIO]:
        found: list[BinaryIO] = []
        for name in generations(os.path.realpath(self._path)):
            try:
                if current and os.path.samestat(os.stat(name), os.fstat(current.fileno())):
                    break
                if not any(os.path.samestat(os.stat(name), os.fstat(file.fileno())) for file in found):
                    found.insert(0, stack.enter_context(open_to_read(name)))
            except FileNotFoundError:
                continue
            except OSError as error:
                raise DefinitionError(f"Cannot read {name}: {error.strerror}.") from None
        return found


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    while (line := file.readline()).endswith(b"\n"):
        yield line
    file.seek(-len(line), os.SEEK_CUR)  # The rest of it is still being written.


def exchanges(records: Iterable[Record]) -> Iterator[Exchange]:
    """Each request with all that was sent for it, once its reply has come. Anything else stands alone."""
    waiting: dict[str, Exchange] = {}
    crashes: dict[str | None, Record] = {}
    for record in records:
        is_notice = isinstance(record.message, dict) and "id" not in record.message
        if record.direction == "crash":
            crashes[record.reference] = record
        elif record.direction == "in" and not (is_notice or _is_answer(record)):
            waiting[record.exchange] = [record]
        elif record.outcome:
            crash = crashes.pop(record.reference, None)
            yield [*waiting.pop(record.exchange, ()), *([crash] if crash else ()), record]
        elif record.exchange in waiting:
            waiting[record.exchange].append(record)
        else:
            yield [record]
        if len(waiting) > MAX_OPEN:
            yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()
    yield from ([crash] for crash in crashes.values())


def _is_answer(record: Record) -> bool:
    return record.method is None and isinstance(record.message, dict)


def has_failed(exchange: Exchange) -> bool:
    return exchange[-1].outcome not in (None, *FINE) or exchange[-1].direction == "crash"


class Filter(Struct):
    tool: str | None
    method: str | None
    caller: str | None
    outcome: str | None
    reference: str | None
    since: datetime | None
    errors: bool

    def admits(self, exchange: Exchange) -> bool:
        first, last = exchange[0], exchange[-1]
        patterns = (self.tool, self.method, self.caller, self.outcome, self.reference)
        values = (first.name, first.method, first.caller, last.outcome, last.reference)
        return (
            all(not p or p == v or fnmatchcase(v or "", p) for p, v in zip(patterns, values, strict=True))
            and (self.since is None or first.time >= self.since)
            and (not self.errors or has_failed(exchange))
        )


class Summary:
    """For each tool or method: how it went, how long it took, and the argument mistakes made with it."""

    def __init__(self) -> None:
        self.durations: dict[str, list[float]] = defaultdict(list)
        self.errors: dict[str, Counter[str]] = defaultdict(Counter)
        self.mistakes: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, exchange: Exchange) -> None:
        reply = exchange[-1]
        if reply.outcome is None:
            return
        name = reply.name or reply.method or "(unreadable)"
        self.durations[name].append(reply.duration_ms or 0)
        if has_failed(exchange):
            self.errors[name][reply.outcome] += 1
        details = error_of(reply.message).get("details") if reply.outcome == "INVALID_ARGUMENTS" else None
        for detail in details if isinstance(details, list) else ():
            if isinstance(detail, dict):
                field = re.sub(r"\[\d+\]", "[]", str(detail.get("field")))  # One mistake, wherever in a list.
                self.mistakes[name][f"{field}: {detail.get('problem')}"] += 1

    def rows(self) -> Iterator[tuple[str, int, int, float, float]]:
        """Name, requests, errors, and the median and 95th percentile in milliseconds; the busiest first."""
        for name, taken in sorted(self.durations.items(), key=lambda item: -len(item[1])):
            slow = statistics.quantiles(taken, n=20, method="inclusive")[-1] if taken[1:] else taken[0]
            yield name, len(taken), self.errors[name].total(), statistics.median(taken), slow

    def common_mistakes(self) -> Iterator[tuple[str, int, str]]:
        for name, mistakes in sorted(self.mistakes.items(), key=lambda item: -item[1].total()):
            yield from ((name, count, mistake) for mistake, count in mistakes.most_common(10))
