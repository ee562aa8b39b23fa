"""How much memory a message will take once it is decoded, judged without decoding it."""

import os

from tiebeam.protocol import wire

SMALL = 16 * 1024
"""A message up to this size is not weighed. The bound on calls in flight is enough for those."""
COPIES = 3
"""The message, the arguments' own bytes, and their text as Python strings."""
_PER_VALUE, _PER_COLLECTION = 60, 160
_SAMPLE_SIZE = 128
_SAMPLE_PLACES = [int.from_bytes(os.urandom(4)) / 2**32 for _ in range(32)]
"""Secret, so that no message can keep its dense part out of the samples."""
_WORTH_COUNTING = 16 * 1024 * 1024
_FEW_STRINGS = 20_000


def count_values(data: bytes | memoryview) -> int:
    """Roughly. Commas inside strings count too."""
    sample = _sample(data)
    return sample.count(b",") * len(data) // len(sample)


def weigh(data: bytes) -> int:
    if len(data) <= SMALL:
        return 0
    sample = _sample(data)
    structure = _weigh_structure(sample) * len(data) // len(sample)
    if structure > _WORTH_COUNTING:  # An estimate this high could refuse a message, so it must be right.
        structure = _weigh_structure(_without_strings(data))
    return COPIES * len(data) + structure


def has_vast_envelope(data: bytes, weight: int) -> bool:
    """Whether it has over some 280,000 values outside its arguments. Those are decoded in one go, on the loop."""
    structure = weight - COPIES * len(data)
    if structure <= _WORTH_COUNTING or (arguments := wire.arguments_in(data)) is None:
        return False
    if len(data) - len(arguments) < _WORTH_COUNTING // _PER_COLLECTION:
        return False
    return structure - _weigh_structure(_without_strings(bytes(arguments))) > _WORTH_COUNTING


def _sample(data: bytes | memoryview) -> bytes:
    last = max(len(data) - _SAMPLE_SIZE, 0)
    return b"".join(data[(start := int(place * last)) : start + _SAMPLE_SIZE] for place in _SAMPLE_PLACES)


def _weigh_structure(data: bytes) -> int:
    return _PER_VALUE * data.count(b",") + _PER_COLLECTION * (data.count(b"{") + data.count(b"["))


def _without_strings(data: bytes) -> bytes:
    """So that a long CSV text is not taken for millions of values. With many strings, it is all structure."""
    parts = wire.without_escaped_quotes(data).split(b'"', 2 * _FEW_STRINGS)
    return b"".join(parts[::2])
