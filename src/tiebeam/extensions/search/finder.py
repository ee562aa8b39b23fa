"""One worker's indexes. They follow the catalogue, and are built in the background."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from tiebeam.extension import Call, DefinitionError, Entry, Worker, wire
from tiebeam.extensions.search import documents
from tiebeam.extensions.search.documents import Document
from tiebeam.extensions.search.lexical import WordIndex

if TYPE_CHECKING:
    from tiebeam.extensions.search.meaning import MeaningIndex, Model, Vector

T = TypeVar("T")
_SLICE = 0.005
"""Seconds for which indexing may hold the loop."""
_BATCH = 32
_WATCH_INTERVAL = 5
_PAUSE_AFTER_FAILURE = 60
"""Seconds before a search tries again to load the model."""


class _Index:
    """The indexes of one version of the set of tools."""

    meaning: MeaningIndex | None = None

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.by_name = {entry.name.lower(): position for position, entry in enumerate(entries)}
        self.documents: dict[Entry, Document] = {}
        self.words = WordIndex()


class Finder:
    def __init__(self, worker: Worker, is_indexed: Callable[[Entry], bool]) -> None:
        self._worker = worker
        self._is_indexed = is_indexed
        self._version = -1
        self._index = _Index([])
        self._indexing: asyncio.Task[None] | None = None
        self._embedding: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None
        self._model: Model | None = None
        self._vectors: dict[str, Vector] = {}
        self._failed_at: float | None = None

    @property
    def status(self) -> str:
        if self._version < 0:
            return "indexing"
        if not self._worker.settings.search_model or self._index.meaning or not self._index.entries:
            return "ready"
        return "by words alone: " + ("indexing meaning" if self._failed_at is None else "search_model failed")

    @property
    def _is_stale(self) -> bool:
        return self._version != self._worker.catalog.registry.version

    def start(self) -> None:
        self.refresh()
        if self._worker.settings.search_model:
            self._watching = self._worker.background.spawn(self._watch())

    async def _watch(self) -> None:
        """Meaning is slow to index, so tools that arrive later should not wait for a search."""
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            if self._is_stale:
                self.refresh()

    def refresh(self) -> asyncio.Task[None]:
        if self._indexing is None or self._indexing.done():
            self._indexing = self._worker.background.spawn(self._follow_catalog())
        return self._indexing

    def close(self) -> None:
        for work in filter(None, (self._indexing, self._embedding, self._watching)):
            work.cancel()

    async def rank(self, call: Call, query: str) -> Iterator[Entry]:
        """The tools that match, the best first, whoever may use them. Without a query, all in their order."""
        for _ in range(2):  # The indexing under way may have begun before the last change.
            if self._is_stale:
                await asyncio.shield(self.refresh())
        if self._failed_at is not None and monotonic() > self._failed_at + _PAUSE_AFTER_FAILURE:
            self._start_embedding()
        index = self._index
        if not (query := query.strip()):
            return iter(index.entries)
        order, scores = index.words.search(query)
        if meaning := index.meaning:
            order = await self._worker.threads.run(call, lambda: meaning.rank(query, scores))
        else:
            order.sort(key=scores.__getitem__, reverse=True)
        if (named := index.by_name.get(query.lower())) is not None:
            order = [named, *(position for position in order if position != named)]
        return map(index.entries.__getitem__, order)

    # Words

    async def _follow_catalog(self) -> None:
        registry = self._worker.catalog.registry
        version, entries = (
            registry.version,
            list(filter(self._is_indexed, [*registry.entries["tools"].values()])),
        )
        if entries != self._index.entries:
            index = _Index(entries)
            await _in_slices(self._read(index))
            await _in_slices(index.words.fill(list(index.documents.values())))
            self._index = index
            self._start_embedding()
        self._version = version

    def _read(self, index: _Index) -> Iterator[None]:
        known, describe = self._index.documents, self._worker.catalog.describe
        for entry in index.entries:
            index.documents[entry] = known.get(entry) or documents.read(wire.decode(describe(entry)))
            yield

    # Meaning

    def _start_embedding(self) -> None:
        name = self._worker.settings.search_model
        if name and (self._embedding is None or self._embedding.done()):
            self._failed_at = None
            self._embedding = self._worker.background.spawn(self._embed_or_report(name))

    async def _embed_or_report(self, name: str) -> None:
        try:
            while self._index.entries and not self._index.meaning:  # The tools may change meanwhile.
                await self._embed(self._index, name)
        except Exception as error:
            self._failed_at = monotonic()
            reason = str(error) if isinstance(error, DefinitionError) else f"{type(error).__name__}: {error}"
            self._worker.log.event(
                "error", "search_model failed, so searches go by words alone.", reason=reason[:500]
            )

    async def _embed(self, index: _Index, name: str) -> None:
        model = self._model = self._model or await _in_daemon_thread(lambda: _load(name))
        summaries = [document.summary for document in index.documents.values()]
        self._vectors = vectors = {text: self._vectors[text] for text in summaries if text in self._vectors}
        missing = [text for text in dict.fromkeys(summaries) if text not in vectors]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            vectors.update(
                zip(batch, await asyncio.to_thread(list, map(model.embed_tool, batch)), strict=True)
            )
        index.meaning = model.index([vectors[text] for text in summaries])
        self._worker.log.event("info", "Indexed the tools by meaning.", tools=len(summaries))


def _load(name: str) -> Model:
    from tiebeam.extensions.search.meaning import Model

    return Model(name)


async def _in_slices(work: Iterable[None]) -> None:
    pause_at = monotonic() + _SLICE
    for _ in work:
        if monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = monotonic() + _SLICE


def _in_daemon_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """A download can take minutes, and must not hold up the end of the process."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, name="tiebeam-search-model", daemon=True).start()
    return asyncio.wrap_future(outcome)
