"""A trace as one HTML page. It has no script, loads nothing, and escapes all that was logged."""

from __future__ import annotations

import html
import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib import resources
from string import Template

import msgspec

from tiebeam.errors import inert
from tiebeam.observe.records import Record, gist
from tiebeam.observe.trace import Exchange, Summary, has_failed
from tiebeam.observe.usage import HEADINGS, Usage
from tiebeam.protocol import wire

MAX_LISTED = 2000
MAX_ROWS = 100
MAX_SHOWN = 20_000
"""Characters of one message."""
_COLUMNS = 60


class Markup(str):
    """HTML, as opposed to text."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """An element, with its text and attributes escaped. All markup is made here."""
    inside = "".join(each if isinstance(each, Markup) else html.escape(str(each)) for each in children)
    pairs = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>{inside}</{name}>")


def write(title: str, exchanges: Iterable[Exchange]) -> str:
    summary, usage, latest = Summary(), Usage(), deque[Exchange](maxlen=MAX_LISTED)
    requests: list[tuple[float, bool]] = []
    for exchange in exchanges:
        summary.add(exchange)
        usage.add(exchange)
        latest.append(exchange)
        if exchange[-1].outcome:
            requests.append((exchange[0].time.timestamp(), has_failed(exchange)))
    rows, codes = list(summary.rows()), sum(summary.errors.values(), Counter[str]())
    slowest, commonest = max((row[4] for row in rows), default=0), max(codes.values(), default=0)
    latency = [
        (name, count, errors, f"{median:.1f}", f"{slow:.1f}", _bar(slowest, (slow, "light"), (median, "ok")))
        for name, count, errors, median, slow in rows[:50]
    ]
    failures = [(code, count, _bar(commonest, (count, "bad"))) for code, count in codes.most_common(50)]
    listed = sorted(latest, key=lambda exchange: exchange[0].time)
    body = [
        tag("h1", inert(title)),
        tag("p", f"{len(requests):,} requests, of which {codes.total():,} failed.", class_="quiet"),
        tag("h2", "Requests over time"),
        _traffic(requests),
        *(
            tag(
                "section",
                tag("h2", f"Use by {by.lower()}"),
                _table((by, *HEADINGS), shown[-MAX_ROWS:] if by == "Day" else shown[:MAX_ROWS]),
                class_="usage",
            )
            for by, shown in usage.tables()
        ),
        tag("h2", "Latency"),
        _table(("Tool or method", "Requests", "Errors", "Median, ms", "95%, ms", ""), latency),
        tag("h2", "Errors"),
        _table(("Code", "Count", ""), failures),
        tag("h2", "Argument mistakes"),
        _table(("Tool", "Count", "Mistake"), list(summary.common_mistakes())),
        tag("h2", "Timeline" if len(latest) < MAX_LISTED else f"Timeline of the last {MAX_LISTED:,}"),
        tag("div", *(_entry(exchange, listed[0][0].time, listed[-1][-1].time) for exchange in listed)),
    ]
    frame = Template(resources.files("tiebeam.observe").joinpath("page.html").read_text("utf-8"))
    return frame.substitute(title=tag("title", f"Trace of {inert(title)}"), body="\n".join(body))


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> Markup:
    def cell(value: object) -> Markup:
        return tag("td", value if isinstance(value, Markup) else inert(str(value)))

    head = tag("tr", *(tag("th", heading) for heading in headings))
    body = (tag("tr", *map(cell, row)) for row in rows)
    return tag("table", head, *body) if rows else tag("p", "None.", class_="quiet")


def _bar(whole: float, *parts: tuple[float, str], start: float = 0) -> Markup:
    def share(value: float) -> str:
        return f"{min(100 * value / (whole or 1), 100):.2f}%"

    pieces = (tag("i", class_=kind, style=f"left:{share(start)};width:{share(size)}") for size, kind in parts)
    return tag("span", *pieces, class_="bar")


def _traffic(requests: list[tuple[float, bool]]) -> Markup:
    if not requests:
        return tag("p", "None.", class_="quiet")
    first, last = min(requests)[0], max(requests)[0]
    step = (last - first) / _COLUMNS or 1
    counts = Counter((min(math.floor((at - first) / step), _COLUMNS - 1), failed) for at, failed in requests)
    totals = [(counts[column, False], counts[column, True]) for column in range(_COLUMNS)]
    most = max(map(sum, totals))
    columns = (
        tag(
            "div",
            tag("i", class_="bad", style=f"height:{100 * failed / most:.1f}%"),
            tag("i", class_="ok", style=f"height:{100 * fine / most:.1f}%"),
            title=f"{_when(first + column * step)}: {fine + failed} requests, {failed} failed",
        )
        for column, (fine, failed) in enumerate(totals)
    )
    scale = f"The tallest column is {most:,} in {step:.3g} s. Failures are orange."
    axis = tag("p", *(tag("span", text) for text in (_when(first), scale, _when(last))), class_="axis quiet")
    return tag("div", tag("div", *columns, class_="columns"), axis)


def _when(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _entry(exchange: Exchange, begins: datetime, ends: datetime) -> Markup:
    first, last, kind = exchange[0], exchange[-1], "bad" if has_failed(exchange) else "ok"
    start, whole = (first.time - begins).total_seconds(), (ends - begins).total_seconds()
    if not first.exchange:  # The request log has only the time of the reply.
        start = max(start - (last.duration_ms or 0) / 1000, 0)
    line = (
        tag("span", first.time.astimezone().strftime("%H:%M:%S"), class_="quiet"),
        tag("b", inert(first.name or first.method or last.name or "message")),
        tag("code", inert((gist(first) if first.exchange else exchange[-1].caller or "")[:200])),
        tag("span", inert(last.outcome or ""), class_=f"{kind}-text"),
        tag("span", "" if last.duration_ms is None else f"{last.duration_ms:.1f} ms", class_="quiet"),
        _bar(whole, ((last.duration_ms or 0) / 1000, kind), start=start),
    )
    return tag("details", tag("summary", *line), *map(_message, exchange))


def _message(record: Record) -> Markup:
    if record.message is None and not record.exchange:  # The request log keeps no messages.
        facts = (
            f"By {record.caller}",
            *(record.roles or ()),
            record.reference and f"reference {record.reference}",
        )
        return tag("div", tag("p", inert(", ".join(filter(None, facts))), class_="quiet"))
    text = record.message
    text = text if isinstance(text, str) else msgspec.json.format(wire.encode(text)).decode()
    if len(text) > MAX_SHOWN:
        text = f"{text[:MAX_SHOWN]}\n[{len(text) - MAX_SHOWN:,} more characters]"
    heading = {"in": f"From {record.caller}", "out": "To the client"}.get(record.direction, "Traceback")
    shown = "\n".join(map(inert, text.split("\n")))
    return tag("div", tag("p", inert(heading), class_="quiet"), tag("pre", shown))
