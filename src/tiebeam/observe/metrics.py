"""Counts and timings. They are taken from the log's batches, so that a call does no work for them.

Workers add theirs up through files in the folder that prometheus-client uses for the same purpose.
"""

from __future__ import annotations

import asyncio
import contextlib
import glob
import os
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from msgspec import Struct

from tiebeam.busy_files import retry_while_busy
from tiebeam.caller import Caller
from tiebeam.components.base import Kind
from tiebeam.components.catalog import Catalog
from tiebeam.observe.records import FINE
from tiebeam.protocol import wire
from tiebeam.state import digest

SCOPE = "metrics"
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
MAX_SERIES = 2000
"""Combinations of method, name and outcome that a worker counts apart. Later ones count as `other`."""
RECENT_MINUTES = 15
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, float("inf"))
_SHARE_EVERY, _STALE_AFTER = 1, 5
_BUSY_WAIT = 0.25
_GAUGES = {
    "calls_in_flight": "Calls whose work has not ended.",
    "calls_suspended": "Calls that wait for an answer.",
    "open_streams": "Open streams of change notices.",
    "workers": "Running workers.",
}
_KINDS: dict[str, tuple[Kind, ...]] = {
    "tools": ("tools",),
    "prompts": ("prompts",),
    "resources": ("resources", "resourceTemplates"),
    "completion": ("prompts", "resourceTemplates"),
}
"""The kinds of component that a request may name, by the first part of its method."""
Labels = tuple[str, str, str]


class Snapshot(Struct):
    taken: float
    series: list[tuple[Labels, list[float]]]
    """For each, the count up to each bucket, then the sum of seconds."""
    refusals: dict[str, int]
    gauges: tuple[int, ...]
    errors: dict[int, list[tuple[Labels, int]]] = {}
    """The counts of failed requests in each recent minute."""


class View:
    """What one caller may learn: everything, or only of what they may list."""

    def __init__(self, names: Mapping[str, Collection[str]] | None = None) -> None:
        self._names = names

    def shows(self, labels: Labels) -> bool:
        method, name, _ = labels
        if self._names is None or not name or (method, name) == ("other", "other"):
            return True
        return any(name in self._names[kind] for kind in _KINDS.get(method.partition("/")[0], ()))


def view_of(catalog: Catalog, caller: Caller) -> View:
    if caller.may(frozenset([SCOPE])):
        return View()
    kinds = {kind for each in _KINDS.values() for kind in each}
    return View({kind: {entry.name for entry in catalog.visible(kind, caller)} for kind in kinds})


class Metrics:
    def __init__(
        self,
        server: str,
        worker: str,
        gauges: Callable[[], tuple[int, int, int]],
        is_known: Callable[[str], bool],
    ) -> None:
        """`gauges` gives the calls in flight, those suspended, and the streams. `is_known` takes a method."""
        self.started = time.monotonic()
        self.is_known = is_known
        self._server = server
        self._worker = worker
        self._gauges = gauges
        self._series: dict[Labels, list[float]] = {}
        self._refusals: dict[str, int] = {}
        self._recent: dict[int, Counter[Labels]] = {}
        self._files: str | None = None

    def count(self, lines: list[Any]) -> None:
        durations = defaultdict(list)
        for line in lines:
            if type(line) is not dict:
                name = line.tool or line.prompt or line.resource or ""
                durations[line.method, name, line.outcome].append(line.duration_ms)
            elif "outcome" in line:
                self._refusals[line["outcome"]] = self._refusals.get(line["outcome"], 0) + 1
        for (method, name, outcome), taken in durations.items():
            labels = (method if self.is_known(method) else "other", name, outcome[:64])
            if labels not in self._series and len(self._series) >= MAX_SERIES:
                labels = ("other", "other", outcome if outcome in FINE else "other")
            totals = self._series.setdefault(labels, [0] * (len(_BUCKETS) + 1))
            taken.sort()
            for index, bound in enumerate(_BUCKETS):
                totals[index] += bisect_right(taken, bound * 1000)
            totals[-1] += sum(taken) / 1000
            if outcome not in FINE:
                minute = int(time.time() // 60)
                self._recent = {
                    at: codes for at, codes in self._recent.items() if at >= minute - RECENT_MINUTES
                }
                self._recent.setdefault(minute, Counter())[labels] += len(taken)

    async def share(self) -> None:
        """Keep this worker's file up to date, if there are other workers to read it."""
        if folder := os.environ.get(SHARED_FOLDER):
            self._files = os.path.join(folder, f"tiebeam-{digest(self._server)}-")
            try:
                while True:
                    self._save()
                    await asyncio.sleep(_SHARE_EVERY)
            finally:
                self._save()

    def _save(self) -> Snapshot:
        gauges = (*self._gauges(), 1)
        errors = {minute: list(counts.items()) for minute, counts in self._recent.items()}
        snapshot = Snapshot(time.time(), list(self._series.items()), self._refusals, gauges, errors)
        if self._files:
            path = f"{self._files}{self._worker}"
            with contextlib.suppress(OSError):  # A full disk must not stop the server.
                os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
                with open(f"{path}.new", "wb") as file:
                    file.write(wire.encode(snapshot))
                retry_while_busy(lambda: os.replace(f"{path}.new", f"{path}.json"), _BUSY_WAIT)
        return snapshot

    def _snapshots(self) -> Iterator[Snapshot]:
        """Every worker's snapshot. A dead worker's stays, so that no counter ever falls."""
        yield self._save()
        for path in glob.glob(f"{glob.escape(self._files)}*.json") if self._files else ():
            if not path.endswith(f"{self._worker}.json"):
                yield wire.decode(retry_while_busy(Path(path).read_bytes, _BUSY_WAIT), type=Snapshot)

    def recent_errors(self, catalog: Catalog, caller: Caller) -> dict[str, int]:
        """Counts by error code, for the components that the caller may see."""
        view = view_of(catalog, caller)
        since, codes = time.time() // 60 - RECENT_MINUTES, Counter[str]()
        minutes = (errors for each in self._snapshots() for at, errors in each.errors.items() if at >= since)
        for labels, count in (error for errors in minutes for error in errors if view.shows(error[0])):
            codes[labels[2]] += count
        return dict(codes.most_common())

    def _collect(self, view: View) -> Iterator[Any]:
        from prometheus_client import core
        from prometheus_client.utils import floatToGoString

        snapshots = list(self._snapshots())
        counts: Counter[Labels] = Counter()
        timings: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
        for labels, totals in (
            series for snapshot in snapshots for series in snapshot.series if view.shows(series[0])
        ):
            counts[labels] += int(totals[-2])
            timings[labels[:2]].append(totals)
        names = ["method", "name", "outcome"]
        requests = core.CounterMetricFamily("tiebeam_requests", "Requests that have ended.", labels=names)
        for labels, count in counts.items():
            requests.add_metric(labels, count)
        seconds = core.HistogramMetricFamily(
            "tiebeam_request_duration_seconds", "From a request's arrival to its reply.", labels=names[:2]
        )
        for pair, parts in timings.items():
            *buckets, total = map(sum, zip(*parts, strict=True))
            seconds.add_metric(pair, list(zip(map(floatToGoString, _BUCKETS), buckets, strict=True)), total)
        refusals = core.CounterMetricFamily(
            "tiebeam_refusals", "What never became a request.", labels=["code"]
        )
        for code, count in sum((Counter(each.refusals) for each in snapshots), Counter[str]()).items():
            refusals.add_metric([code], count)
        yield from (requests, seconds, refusals)
        live = [each.gauges for each in snapshots if each.taken > time.time() - _STALE_AFTER]
        for index, (name, help) in enumerate(_GAUGES.items()):
            yield core.GaugeMetricFamily(f"tiebeam_{name}", help, sum(gauges[index] for gauges in live))

    def exposition(self, view: View) -> bytes:
        """These metrics, then those that the author keeps with prometheus-client."""
        from prometheus_client import REGISTRY, generate_latest
        from prometheus_client.multiprocess import MultiProcessCollector

        authors = MultiProcessCollector(None) if self._files else REGISTRY  # type: ignore[no-untyped-call]
        own: Any = SimpleNamespace(collect=lambda: self._collect(view))
        return generate_latest(own) + generate_latest(authors)
