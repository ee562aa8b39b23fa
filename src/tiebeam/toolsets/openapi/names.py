"""Names of tools and arguments that every client accepts, and that still tell things apart."""

import hashlib
import re
from collections.abc import Collection

from tiebeam.toolkit import needs_extra

MAX_ARGUMENT_NAME = 64
_COMPARISONS = {"<=": "_lte_", ">=": "_gte_", "!=": "_ne_", "<": "_lt_", ">": "_gt_"}


def safe_name(label: str, taken: Collection[str], length: int = MAX_ARGUMENT_NAME) -> str:
    """An ASCII name that is not taken. A name that is cut short ends in a digest, so that it stays unique."""
    name, length = _in_ascii(label), max(length, 16)
    # Twilio has DateSent, DateSent< and DateSent> side by side.
    name = re.sub(r"(<=|>=|!=|<|>)\Z", lambda match: _COMPARISONS[match[0]], name)
    name = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "value"
    # Different words can have one Latin spelling. Unlike a counter, a digest does not depend on their order.
    if len(name) > length or (name in taken and not label.isascii()):
        name = f"{name[: length - 7]}_{hashlib.sha256(label.encode()).hexdigest()[:6]}"
    candidates = (
        name if count == 1 else f"{name[: length - 4]}_{count}" for count in range(1, len(taken) + 2)
    )
    return next(candidate for candidate in candidates if candidate not in taken)


def _in_ascii(label: str) -> str:
    if label.isascii():
        return label
    with needs_extra("http"):
        from anyascii import anyascii
    return anyascii(label)
