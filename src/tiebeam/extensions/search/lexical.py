"""Ranking by shared words: BM25F, with each term's part in each score worked out in advance."""

import itertools
import math
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tiebeam.extensions.search.documents import Document
from tiebeam.extensions.search.words import FILLERS, terms

_FIELD_WEIGHTS = (2.0, 1.0, 0.5, 0.3)
_SATURATION = 1.2
_LENGTH_PENALTY = 0.6
_FILLER_WEIGHT = 0.1
"""The weight of words such as "on": small, but enough to tell turn_on from turn_off."""
_MOST_TERMS = 256
"""The terms of a query that count."""
UNIT = 100_000
"""The most that one word can add to a score, which is for a word that no other tool has."""
_COMMON = 1 / 25
"""A term that more than this share of the tools have goes into `_common`."""


class WordIndex:
    def __init__(self) -> None:
        self._size = 0
        self._rare: dict[str, tuple[array[int], array[int]]] = {}
        """The positions of the documents that have the term, and its part in their scores."""
        self._common: dict[str, int] = {}
        """Its part in every score, 32 bits each, as one integer. One addition then does the work of a loop."""

    def fill(self, documents: Sequence[Document]) -> Iterator[None]:
        """It yields often, so that the loop can serve calls meanwhile."""
        self._size = size = len(documents)
        lengths = [[field.total() for field in document.fields] for document in documents]
        averages = [max(sum(column) / size, 1) for column in zip(*lengths, strict=True)]
        strengths: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
        for position, document in enumerate(documents):
            for field, weight, length, average in zip(
                document.fields, _FIELD_WEIGHTS, lengths[position], averages, strict=True
            ):
                each = weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * length / average)
                for term, count in field.items():
                    strengths[term][position] += count * each
            yield
        while strengths:
            self._add(*strengths.popitem())
            yield

    def _add(self, term: str, strengths: dict[int, float]) -> None:
        weight = (
            UNIT * self._rarity(len(strengths)) / self._rarity(1) * (_FILLER_WEIGHT if term in FILLERS else 1)
        )
        parts = array("I", (math.ceil(weight * each / (each + _SATURATION)) for each in strengths.values()))
        if len(strengths) <= self._size * _COMMON:
            self._rare[term] = (array("I", strengths), parts)
            return
        lanes = array("I", bytes(4 * self._size))
        for position, part in zip(strengths, parts, strict=True):
            lanes[position] = part
        self._common[term] = int.from_bytes(lanes, sys.byteorder)

    def _rarity(self, count: int) -> float:
        return math.log(1 + (self._size - count + 0.5) / (count + 0.5))

    def search(self, query: str) -> tuple[list[int], Sequence[int]]:
        """The positions of the documents that share a telling word with the query, and every document's score."""
        wanted = list(dict.fromkeys(terms(query)))[:_MOST_TERMS]
        telling = [term for term in wanted if term not in FILLERS] or wanted
        scores = self._added(array("I", bytes(4 * self._size)), telling)
        matches = list(itertools.compress(range(self._size), scores))
        return matches, self._added(scores, set(wanted).difference(telling))

    def _added(self, scores: "array[int]", wanted: Iterable[str]) -> "array[int]":
        packed = 0
        for term in wanted:
            packed += self._common.get(term, 0)
            for position, part in zip(*self._rare.get(term, ()), strict=True):
                scores[position] += part
        packed += int.from_bytes(scores, sys.byteorder)
        return array("I", packed.to_bytes(4 * self._size, sys.byteorder))
