"""Reads a unit from tokens: km, square feet, kg*m/s^2."""

import re
from dataclasses import replace
from typing import NamedTuple

from ..literals import NUMBER_STARTS
from ..readings import Doubt
from ..tokens import SUPERSCRIPTS
from .grammar import Grammar
from .quantities import Unit, Units, spelt, unit_named
from .scanner import DATE, NAME
from .unit_names import AMBIGUOUS_UNITS, CURRENCY_CODES, FIRST_WORDS, LONG_NAMES, POWERS, label_of

CODE_OF_SIGN = {"$": "USD", "€": "EUR", "£": "GBP", "₹": "INR"}
ANGLES = ("deg", "rad")  # The plain parser reads these as angles.
MAX_FACTORS = 8
_PREFIX_POWERS = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}
_SMALL_POWERS = {"²": 2, "³": 3, "⁴": 4, "⁻¹": -1, "⁻²": -2, "⁻³": -3}
_MULTIPLIED_BY_SPACE = {"N": "m", "kg": "m", "kW": "h", "W": "h", "Pa": "s", "J": "s", "mA": "h", "lbf": "ft"}
_LONGEST_SPELLING = 4


class Found(NamedTuple):
    label: str
    length: int
    power: int = 1


def unit_at(grammar: Grammar, ahead: int = 0) -> Found | None:
    """The unit whose spelling starts here, if any."""
    word = grammar.word(ahead)
    if grammar.peek(ahead) == "of":
        return None
    if power := _PREFIX_POWERS.get(word.lower()):
        ahead += (skipped := 1 + (grammar.peek(ahead + 1) == "."))
        found = None if grammar.word(ahead).lower() in _PREFIX_POWERS else unit_at(grammar, ahead)
        return found and Found(found.label, found.length + skipped, power)
    word = "°" if grammar.peek(ahead) == "°" and word.startswith("^") else word
    if word.lower() in FIRST_WORDS:
        for length in range(_LONGEST_SPELLING, 1, -1):
            words = [word, *(grammar.word(ahead + n) for n in range(1, length))]
            label = all(words) and label_of(" ".join(words).lower())
            if label and not (label == "L/100km" and grammar.peek(ahead + length) in ("/", "^", "²")):
                return Found(label, length)
    if word.lower() in POWERS:
        return Found(POWERS[word.lower()][0], 1, POWERS[word.lower()][1])
    label = label_of(word) or ("workdays" if grammar.peek(ahead) == "workdays" else None)
    if label is None and re.fullmatch("[a-z]{1,2}[23]", word) and (label := label_of(word[:-1])):
        return Found(label, 1, int(word[-1]))
    is_call = grammar.peek(ahead + 1) == "(" and grammar.is_function(grammar.peek(ahead))
    return Found(label, 1) if label and not (is_call and grammar.is_tight(ahead + 1)) else None


def is_inch(grammar: Grammar) -> bool:
    """Whether the word `in` is the unit, and not the start of a conversion."""
    following = grammar.peek(1)
    if following == "in":
        return grammar.word(2).isalpha() and grammar.peek(2) not in ("to", "and")
    return following in ("to", "x", "and", "of", "/", "*", "how many") or not (
        grammar.word(1)[:1].isalpha() or following in ("%", "°", *CODE_OF_SIGN)
    )


def is_meant(grammar: Grammar, ahead: int, *, after_number: bool) -> bool:
    """Whether a word that spells a unit is one here, although it may be a name too."""
    word = grammar.word(ahead)
    if (binding := grammar.scope.get(word)) is None:
        return word != "y" or not grammar.vocabulary.isdisjoint((DATE, "today", "now"))  # 2y is algebra.
    if binding.is_unknown or word in ("t", "d", "y", "c", "f", "v", "w"):
        return False
    if after_number and (word[1:] or (binding.has_units and not grammar.is_tight())):
        return grammar.peek(-1) != NAME or bool(word[1:])
    if after_number and NAME in (grammar.peek(-1), grammar.peek(1)):  # m g, 0.5 g t^2
        return False
    if not after_number and not (grammar.is_tight(ahead) and grammar.is_tight(ahead - 1)):
        return False
    is_whole = grammar.peek(-2) in ("=", ";") and grammar.peek(1) in (";", "", ",")  # m = 2; h = 10m
    has_units = grammar.last_unit >= 0 or not grammar.vocabulary.isdisjoint(("to", "in"))
    if after_number and grammar.is_tight() and not (is_whole or has_units):
        return False  # Algebra, as in g = 9.8; v^2 / (2g).
    return bool(grammar.choose(Doubt.UNIT_OR_NAME))


def sized_unit(grammar: Grammar, label: str) -> Unit:
    if label in ("kB", "MB", "GB", "TB"):
        grammar.notes.add("kB, MB, GB and TB are powers of 1000, and KiB, MiB, GiB and TiB of 1024")
    if label == "hp":
        grammar.notes.add("hp is the mechanical horsepower, and PS the metric one")
    if label == "bps" and (grammar.currency or "%" in grammar.vocabulary):
        raise grammar.error("bps may be basis points or bits per second", "Write 0.25% or 25 bit/s.")
    if label == "rad":
        raise grammar.error("Radians inside a unit", "An angle in radians is a plain number: leave rad out.")
    if label not in AMBIGUOUS_UNITS:
        return unit_named(label, grammar.budget)
    doubt, labels = AMBIGUOUS_UNITS[label]
    if (chosen := labels[grammar.choose(doubt)]) is None:
        raise grammar.error(f"There is no metric {label}")
    unit = unit_named(chosen, grammar.budget)
    if grammar.names_sizes:
        return unit
    # Readings agree only if their results have the same unit, so every size keeps the name that was typed.
    parts = tuple((replace(part, label="gal") if n < 0 else part, n) for part, n in unit.parts)
    return replace(unit, label=label, parts=parts)


def read_factor(grammar: Grammar, found: Found) -> tuple[Unit, int]:
    unit = sized_unit(grammar, found.label)
    grammar.index += found.length
    power = found.power * _exponent(grammar, unit)
    if grammar.peek(0) == "^" or grammar.peek(0)[:1] in tuple(SUPERSCRIPTS):
        raise grammar.error("An unclear power of a unit", "Put brackets around the quantity.")
    return unit, power


def _exponent(grammar: Grammar, unit: Unit) -> int:
    if grammar.take(*_SMALL_POWERS):
        return _SMALL_POWERS[grammar.peek(-1)]
    if grammar.peek(0) == "^":
        for length in range(2, 6):
            if match := re.fullmatch(
                r"\^(-?[1-9][0-9]?)|\^[({](-?[1-9])[)}]", "".join(map(grammar.peek, range(length)))
            ):
                grammar.index += length
                return int(match[1] or match[2])
    is_digit = grammar.peek(0) in ("2", "3") and grammar.is_tight() and dict(unit.dimensions) == {"meter": 1}
    if not is_digit or (unit_at(grammar, 1) and not (grammar.peek(1) == "in" and unit_at(grammar, 2))):
        return 1  # 50m2 is an area, but 5ft2in a height.
    if unit.label == "ft" and grammar.choose(Doubt.SQUARE_FEET):
        return 1
    grammar.index += 1
    return int(grammar.peek(-1))


def read_units(grammar: Grammar, found: Found, *, is_target: bool = False) -> Units:
    """A unit with all that is joined to it, such as kg*m/s^2."""
    units = [read_factor(grammar, found)]
    while len(units) < MAX_FACTORS:
        sign = grammar.peek(0)
        if sign == "/" and grammar.peek(1) == "(" and (inner := _bracketed_units(grammar)):
            units += inner
            continue
        if (following := _joined(grammar, units[-1][0], is_target)) is None:
            break
        if sign == "*" and units[-1][1] < 0 and grammar.is_tight():
            raise grammar.error("An unclear product after / in a unit", "Write J/(kg*K), or J/kg/K.")
        grammar.take("*", "/")
        unit, power = read_factor(grammar, following)
        units.append((unit, -power if sign == "/" else power))
    grammar.last_unit = grammar.index - 1
    return tuple(units)


def _joined(grammar: Grammar, last: Unit, is_target: bool) -> Found | None:
    """The next factor of a unit: after * or /, or after a space in N m and m s^-1."""
    ahead = int(grammar.peek(0) in ("*", "/"))
    found = unit_at(grammar, ahead)
    if found is None or found.label == "deg":
        return None
    if found.label in CURRENCY_CODES and grammar.peek(ahead + 1)[:1] in NUMBER_STARTS:  # * $5
        return None
    if ahead:
        is_gravity = found.label == "g" and grammar.peek(0) == "*" and not grammar.is_tight()
        is_joined = not is_gravity
    else:
        exponent = "".join(map(grammar.peek, range(1, 4)))
        is_joined = (
            exponent.startswith(("⁻", "^-", "^{-")) or _MULTIPLIED_BY_SPACE.get(last.label) == found.label
        )
    return found if is_joined and (is_target or is_meant(grammar, ahead, after_number=False)) else None


def _bracketed_units(grammar: Grammar) -> Units:
    """The divisor of J/(kg*K)."""
    inside = [index - grammar.index for index in grammar.source.level(grammar.index + 2)]
    words = [ahead for ahead in inside if grammar.word(ahead)[0].isalpha()]
    if (
        not unit_at(grammar, 2)
        or not all(unit_at(grammar, ahead) for ahead in words)
        or "/" in map(grammar.peek, inside)
    ):
        return ()
    has_names = any(grammar.word(ahead) in grammar.scope for ahead in words)
    if has_names and not (grammar.is_tight() and grammar.choose(Doubt.UNIT_OR_NAME)):
        return ()
    grammar.index += 2
    units: list[tuple[Unit, int]] = []
    while len(units) < MAX_FACTORS and (found := unit_at(grammar)):
        units.append(read_factor(grammar, found))
        grammar.take("*")
    grammar.expect(")")
    return tuple((unit, -n) for unit, n in units)


def spelt_in_reading(grammar: Grammar, units: Units) -> str:
    """The units in a reading, by their long names where the short ones are taken."""
    labels = {
        unit: LONG_NAMES.get(unit.label, unit.label) for unit, _ in units if unit.label in grammar.names
    }
    return spelt(tuple((replace(unit, label=labels.get(unit, unit.label)), n) for unit, n in units))
