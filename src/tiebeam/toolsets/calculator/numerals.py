"""The value of one written number."""

import re
from decimal import Decimal

from .decimals import CONVERTIBLE_DIGITS
from .limits import MAX_EXACT_DIGITS, too_many_digits
from .rationals import Rational, ratio

# Tried in order, so that 1,234 is 1234 and not 1.234. Compiled on use.
_FORMS = (
    r"([0-9]+(?:_[0-9]+)*)(?:\.([0-9]+(?:_[0-9]+)*))?",
    r"([1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.([0-9]*))?",
    r"([1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.([0-9]*))?",  # Lakhs and crores.
    r"([1-9][0-9]{0,2}(?:[' ][0-9]{3})+)(?:[.,]([0-9]+(?: [0-9]{3})*))?",
    r"([1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,([0-9]+))?",
    r"([0-9]+),([0-9]+)",
    r"([0-9]+)\.([0-9]{3}(?: [0-9]{3})+)",
)


def read_decimal(text: str) -> tuple[Rational, str]:
    """The value of digits with any grouping and decimal mark, and their plain spelling.

    Raises:
        ValueError: No convention writes a number this way.
    """
    if text.isdecimal() and len(text) < CONVERTIBLE_DIGITS and text[0] != "0":
        return int(text), text
    whole, _, places = text.partition(".")
    if not (whole + places).isdecimal():
        whole, places = _ungrouped(text)
    digits = whole + places
    if len(digits) > MAX_EXACT_DIGITS:
        raise too_many_digits("A number")
    value = int(digits) if len(digits) < CONVERTIBLE_DIGITS else int(Decimal(digits))
    whole = whole.lstrip("0") or "0"
    return (ratio(value, 10 ** len(places)), f"{whole}.{places}") if places else (value, whole)


def _ungrouped(text: str) -> tuple[str, str]:
    for form in _FORMS:
        if match := re.fullmatch(form, text):
            whole, places = (re.sub("[^0-9]", "", part) for part in match.groups(""))
            return whole, places
    raise ValueError(text)
