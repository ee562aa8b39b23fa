"""Values to and from PostgreSQL. All but numbers, booleans, blobs, JSON and arrays stay the server's own text."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.string import TextLoader

from tiebeam.toolkit import encode_exactly, exact_number

from ..connection import Failure
from ..rows import text_or_bytes

MAX_JSON_DEPTH = 64
"""Deeper JSON comes as text, since clients refuse to read it."""
_TYPES = psycopg.adapters.types
_UNKNOWN = 0
"""As for a literal in quotes, the server takes the type from the statement."""
_BOOL, _BYTEA, _INT4, _INT8, _FLOAT8, _NUMERIC, _TEXT = (
    _TYPES[name].oid for name in ("bool", "bytea", "int4", "int8", "float8", "numeric", "text")
)
_JSON = {_TYPES[name].oid for name in ("json", "jsonb")}
_INTEGERS = {_TYPES[name].oid for name in ("int2", "int4", "int8")}
_ELEMENTS = {each.array_oid: each.oid for each in _TYPES if each.array_oid}
_LOADED = ("bool", "bytea", "int2", "int4", "int8", "oid", "float4", "float8", "record")
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_STRING_OR_NUMBER = re.compile(_STRING + rb"|-?\d[\d.eE+-]*+")
_LONG_NUMBER = re.compile(rb"[\d.]{16}|\d[eE][+-]?\d{3}")


class _AnyTextLoader(Loader):
    def load(self, data: Buffer) -> Any:
        return text_or_bytes(bytes(data))


class _JsonLoader(Loader):
    """Passes JSON on without building it. What clients could not read as JSON comes as its text."""

    def load(self, data: Buffer) -> Any:
        if isinstance(text := text_or_bytes(bytes(data)), bytes):
            return text
        try:
            compact = msgspec.json.format(bytes(data), indent=-1)
            if _LONG_NUMBER.search(compact):
                compact = _STRING_OR_NUMBER.sub(_exactly, compact)
        except (ValueError, RecursionError):
            return text
        return text if _is_too_deep(compact) else msgspec.Raw(compact)


def _exactly(token: re.Match[bytes]) -> bytes:
    """A number that a float would round becomes a string."""
    if (text := token[0]).startswith(b'"'):
        return text
    if text.lstrip(b"-").isdigit():
        is_exact = len(text) < 20 and abs(int(text)) < 2**53
    else:
        is_exact = isinstance(exact_number(text.decode()), float)
    return text if is_exact else b'"%b"' % text


def _is_too_deep(json: bytes) -> bool:
    if json.count(b"[") + json.count(b"{") <= MAX_JSON_DEPTH:
        return False
    brackets = re.sub(_STRING + rb'|[^][{}"]++', b"", json)
    return (
        max(itertools.accumulate(1 if each in b"[{" else -1 for each in brackets), default=0) > MAX_JSON_DEPTH
    )


@functools.lru_cache(16)
def loaders(is_unchecked: bool, own_arrays: tuple[tuple[int, int], ...]) -> AdaptersMap:
    """`is_unchecked` if the database holds text in no one encoding. `own_arrays` pairs array and element types."""
    adapters = AdaptersMap(psycopg.adapters)
    text = _AnyTextLoader if is_unchecked else TextLoader
    adapters.register_loader(_UNKNOWN, text)
    for each in _TYPES:
        if each.name not in _LOADED or (is_unchecked and each.name == "record"):
            adapters.register_loader(each.oid, _JsonLoader if each.oid in _JSON else text)
    for array, element in own_arrays:
        register_array(TypeInfo("own", element, array), adapters)
    return adapters


def encode(value: Any) -> tuple[int, bytes | None]:
    """The type and text of a parameter. An object is JSON."""
    kind = type(value)
    if kind is int:  # Typed as a literal would be. The smallest type that fits would overflow in 200 * 200.
        oid = _INT4 if -(2**31) <= value < 2**31 else _INT8 if -(2**63) <= value < 2**63 else _NUMERIC
        return oid, b"%d" % value
    if kind is str:
        if "\0" in value:  # libpq would end the value there.
            raise Failure("SQL_ERROR", "PostgreSQL's text cannot hold the character U+0000.")
        return _UNKNOWN, value.encode()
    if value is None:
        return _UNKNOWN, None
    if kind is bool:
        return _BOOL, b"true" if value else b"false"
    if kind in (float, Decimal):
        return _FLOAT8 if kind is float else _NUMERIC, str(value).encode()
    if kind is bytes:
        return _BYTEA, b"\\x" + value.hex().encode()
    return _UNKNOWN, encode_exactly(value)


def encode_list(value: list[Any], wanted: int | None) -> tuple[int, bytes | None]:
    """`wanted` is the type that the server infers for the parameter, if it can."""
    element = _ELEMENTS.get(wanted or 0)
    if wanted and element in _JSON:
        return wanted, _array([None if item is None else encode_exactly(item).decode() for item in value])
    leaves = list(_leaves(value))
    if wanted in _JSON or any(isinstance(leaf, dict) for leaf in leaves):
        return wanted if wanted in _JSON else _UNKNOWN, encode_exactly(value)
    kinds = {encode(leaf)[0] for leaf in leaves if leaf is not None}
    # The statement's own type suits best, unless it has none, or one that cannot hold the values.
    if wanted and wanted != _TEXT and not (element in _INTEGERS and kinds & {_FLOAT8, _NUMERIC}):
        return wanted, _array(value)
    return _TYPES[_common_type(kinds)].array_oid, _array(value)


def _common_type(kinds: set[int]) -> int:
    if kinds and kinds <= {_INT4, _INT8, _FLOAT8, _NUMERIC}:
        return kinds.pop() if len(kinds) == 1 else _INT8 if kinds <= _INTEGERS else _NUMERIC
    return kinds.pop() if kinds in ({_BOOL}, {_BYTEA}) else _TEXT


def _leaves(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield from _leaves(item) if isinstance(item, list) else (item,)


def _array(items: Sequence[Any]) -> bytes:
    def member(item: Any) -> bytes:
        if isinstance(item, list):
            return _array(item)
        text = encode(item)[1]
        return b"NULL" if text is None else b'"%b"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')

    return b"{%b}" % b",".join(map(member, items))
