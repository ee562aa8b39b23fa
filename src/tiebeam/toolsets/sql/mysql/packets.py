"""The answers of MySQL's text protocol, without any I/O.

PyMySQL logs in. Its reader would need a thread for each call, buffer a huge row whole, and fail on invalid UTF-8.
"""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from pymysql.constants import FIELD_TYPE, FLAG

from ..rows import Columns, Row, columns_named, text_or_bytes

MAX_PAYLOAD = 0xFFFFFF
"""A longer message goes on in further packets."""
OK, END, ERROR = 0x00, 0xFE, 0xFF
OVERSIZED = b"\xfe oversized"
"""Stands in for a row that spans several packets. Such a row is dropped as it arrives."""
_NULL, _BINARY_CHARSET = 0xFB, 63
_WIDTHS = {0xFC: 2, 0xFD: 3, 0xFE: 8}
_NUMBERS: dict[int, Callable[[bytes], Any]] = {
    FIELD_TYPE.TINY: int, FIELD_TYPE.SHORT: int, FIELD_TYPE.INT24: int, FIELD_TYPE.LONG: int, FIELD_TYPE.LONGLONG: int,
    FIELD_TYPE.YEAR: int, FIELD_TYPE.FLOAT: float, FIELD_TYPE.DOUBLE: float,
}  # fmt: skip
_TEXTS = {
    FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.DATE, FIELD_TYPE.NEWDATE, FIELD_TYPE.TIME,
    FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP, FIELD_TYPE.JSON,
}  # fmt: skip


def command(payload: bytes) -> bytes:
    pieces = (payload[at : at + MAX_PAYLOAD] for at in range(0, len(payload) + 1, MAX_PAYLOAD))
    return b"".join(
        [len(each).to_bytes(3, "little") + bytes([n % 256]) + each for n, each in enumerate(pieces)]
    )


class Splitter:
    """Cuts the stream into packets."""

    def __init__(self) -> None:
        self.packets: deque[bytes] = deque()
        self._rest = bytearray()
        self._needed = self._skipping = 0
        self._is_continued = False

    def feed(self, data: bytes) -> None:
        if self._rest:
            self._rest += data
            if len(self._rest) < self._needed:
                return
            data = bytes(self._rest)
        at, size, keep = self._skipping, len(data), self.packets.append
        self._needed = 4
        while at + 4 <= size:
            length = data[at] | data[at + 1] << 8 | data[at + 2] << 16
            end = at + 4 + length
            if length == MAX_PAYLOAD or self._is_continued:
                if not self._is_continued:
                    keep(OVERSIZED)
                self._is_continued = length == MAX_PAYLOAD
            elif end > size:
                self._needed = 4 + length
                break
            else:
                keep(data[at + 4 : end])
            at = end
        self._skipping = max(at - size, 0)
        self._rest[:] = data[at:]


def number_at(packet: bytes, at: int) -> tuple[int, int]:
    """A number of variable width, and where it ends."""
    if (first := packet[at]) < _NULL:
        return first, at + 1
    end = at + 1 + _WIDTHS[first]
    return int.from_bytes(packet[at + 1 : end], "little"), end


def read_ok(packet: bytes) -> tuple[int, int]:
    """The rows affected, and the server's status."""
    affected, at = number_at(packet, 1)
    _, at = number_at(packet, at)
    return affected, packet[at] | packet[at + 1] << 8


def read_error(packet: bytes) -> tuple[int, str, str]:
    """Its number, SQLSTATE and text."""
    state, text = (packet[4:9], packet[9:]) if packet[3:4] == b"#" else (b"", packet[3:])
    return packet[1] | packet[2] << 8, state.decode(errors="replace"), text.decode(errors="replace")


class RowFormat:
    def __init__(self, definitions: tuple[bytes, ...]) -> None:
        names, self._readers = zip(*map(_read_column, definitions), strict=True)
        self.columns: Columns = columns_named(names)

    def read(self, packets: Sequence[bytes]) -> list[Row]:
        try:
            return _read_rows(packets, self._readers)
        except UnicodeDecodeError:
            return _read_rows(
                packets, [text_or_bytes if each is bytes.decode else each for each in self._readers]
            )


row_format = functools.lru_cache(256)(RowFormat)


def _read_column(packet: bytes) -> tuple[str, Callable[[bytes], Any]]:
    names, at = [], 0
    for _ in range(6):  # The catalog, the schema, then the table and the column as named here and as stored.
        length, at = number_at(packet, at)
        names.append(packet[at : (at := at + length)])
    charset, kind, flags = packet[at + 1] | packet[at + 2] << 8, packet[at + 7], packet[at + 8]
    reader: Callable[[bytes], Any] = (
        bytes if charset == _BINARY_CHARSET and kind not in _TEXTS else bytes.decode
    )
    if kind == FIELD_TYPE.BIT:
        width = int.from_bytes(packet[at + 3 : at + 7], "little")
        reader = functools.partial(_read_bits, width, bool(flags & FLAG.BINARY))
    return names[4].decode(errors="replace"), _NUMBERS.get(kind, reader)


def _read_bits(width: int, is_expression: bool, data: bytes) -> int:
    """A BIT column arrives as raw bits, but some expressions over it as digits. Only MariaDB flags those."""
    bits = int.from_bytes(data)
    can_be_bits = not is_expression and len(data) == (width + 7) // 8 and bits >> width == 0
    return int(data) if data.isdigit() and not can_be_bits else bits


def _read_rows(packets: Sequence[bytes], readers: Sequence[Callable[[bytes], Any]]) -> list[Row]:
    rows: list[Row] = []
    for packet in packets:
        row: list[Any] = []
        at = 0
        for read in readers:
            if (length := packet[at]) < _NULL:
                at += 1
            elif length == _NULL:
                row.append(None)
                at += 1
                continue
            else:
                length, at = number_at(packet, at)
            row.append(read(packet[at : (at := at + length)]))
        rows.append(row)
    return rows
