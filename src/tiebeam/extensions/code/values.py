"""A value from the sandbox as JSON."""

import math
from decimal import Decimal
from typing import Any

from tiebeam.extension import encode_exactly, wire

MAX_VALUES = 2_000_000
"""A list that repeats another list is small in the sandbox, but can be vast as JSON."""
MAX_TEXT = 64 * 1024 * 1024


def to_json(value: Any) -> bytes:
    """Raises ValueError, with a reason that the model can act on."""
    values = text = 0

    def plain(each: Any, depth: int) -> Any:
        nonlocal values, text
        values += 1
        text += len(each) if isinstance(each, str | bytes) else 0
        if values > MAX_VALUES or text > MAX_TEXT:
            raise ValueError(f"it has over {MAX_VALUES} values or {MAX_TEXT} characters.")
        if depth > wire.MAX_NESTING:
            raise ValueError(f"it is nested more than {wire.MAX_NESTING} levels deep.")
        if isinstance(each, str):
            if each.startswith("<coroutine "):
                raise ValueError("it holds a call that was not awaited. Put `await` before each call.")
            return each
        if isinstance(each, dict):
            return {_key(plain(key, depth + 1)): plain(member, depth + 1) for key, member in each.items()}
        if isinstance(each, list | tuple | set | frozenset):
            return [plain(member, depth + 1) for member in each]
        if (isinstance(each, float) and not math.isfinite(each)) or (
            isinstance(each, Decimal) and not each.is_finite()
        ):
            raise ValueError(f"it holds {each}, which JSON cannot.")
        attributes = getattr(each, "attributes", None)  # An instance of one of the program's classes.
        return plain(attributes, depth) if isinstance(attributes, dict) else each

    try:
        return encode_exactly(plain(value, 0))
    except TypeError as error:
        raise ValueError(f"{error}.") from None


def _key(key: Any) -> str:
    if not isinstance(key, str):
        key = encode_exactly(key).decode()
        return str(wire.decode(key)) if key.startswith('"') else key
    return key
