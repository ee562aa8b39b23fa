"""How quantities are written: 5 km, 5 ft 11 in, 3/4 cup, USD 100."""

import re
from itertools import pairwise

from ..errors import Mismatch
from ..literals import ADD, NUMBER_STARTS
from ..parser import CLOSERS, CURRENCY_SIGNS
from ..readings import Doubt
from ..tokens import VULGAR_FRACTIONS
from . import quantities
from .grammar import Domain, Grammar
from .lists import Array, is_list, listed
from .machine import General, Machine, Value, described, is_number
from .quantities import Quantity, Unit, Units, spelt
from .scanner import NAME
from .unit_names import CURRENCY_CODES, label_of
from .unit_reading import (
    ANGLES,
    CODE_OF_SIGN,
    Found,
    is_inch,
    is_meant,
    read_factor,
    read_units,
    sized_unit,
    spelt_in_reading,
    unit_at,
)

_INCH_MARKS = ('"', "″", "”")


def _with_units(units: Units, machine: Machine, amount: Value) -> Value:
    if is_list(amount):
        return Array(machine.hold(_with_units(units, machine, each)) for each in listed(amount))
    if not is_number(amount):
        raise Mismatch(f"{spelt(units)} follows {described(amount)}.", "To convert, write 'to' between them.")
    return Quantity(amount, units)


def attach(grammar: Grammar, amount: str, units: Units) -> str:
    if amount[0].isalpha() and amount[-1] == ")":  # sqrt(2) °C would look like an angle.
        amount = f"({amount})"
    return grammar.emit(General(_with_units, units), 1, f"({amount} {spelt_in_reading(grammar, units)})")


def _suffix(grammar: Grammar, text: str) -> str | None:
    if grammar.in_exponent or grammar.index == grammar.detached_unit:
        return None
    if grammar.follows_number() and grammar.peek(0) in ("'", "′", *_INCH_MARKS):
        return _feet_and_inches(grammar, text)
    if grammar.sees("个", "半") and unit_at(grammar, 2):  # 1个半小时
        grammar.index += 2
        return grammar.expand("n + 1 / 2", n=grammar.left(text))
    found = unit_at(grammar)
    if found is None or found.label in ANGLES or not is_meant(grammar, 0, after_number=True):
        return None
    if (grammar.peek(0) == "in" and not is_inch(grammar)) or (
        grammar.peek(0) in CODE_OF_SIGN and not _names_money(grammar)
    ):
        return None
    if grammar.peek(0) in ("comb", "perm") and grammar.peek(1)[:1] in NUMBER_STARTS:
        return None
    if _may_belong_to_quotient(grammar) and grammar.choose(Doubt.DIVISOR_UNIT):
        grammar.detached_unit = grammar.index
        return None
    if grammar.word() == "m" and grammar.peek(1)[:1] in NUMBER_STARTS and grammar.word(2) == "s":  # 2m30s
        found = Found("min", 1)
    amount = grammar.atom(text)
    units = read_units(grammar, found)
    return _compound(grammar, attach(grammar, amount, units), units)


def _may_belong_to_quotient(grammar: Grammar) -> bool:
    """As in 10/4 hours. In 150 km / 2 hours and $90 / 2 hours the unit is the divisor's."""
    slash = grammar.index - 2
    if slash < 1 or grammar.peek(-2) != "/" or grammar.source.plain(slash) == "per":
        return False
    is_bare_fraction = (
        grammar.peek(-3).isdecimal() and grammar.peek(-4) in ("*", "x", "of") and grammar.is_tight(-1)
    )
    if grammar.currency and not is_bare_fraction:
        return False
    start = slash - 1
    if grammar.tokens[start] in CLOSERS:
        start = next((opener for opener, closer in grammar.source.closers.items() if closer == start), start)
    return grammar.last_unit < start


def _compound(grammar: Grammar, text: str, units: Units) -> str:
    """Smaller parts that follow: 5 ft 11 in, 1 h 30 min, 2 years and 3 months."""
    texts = [text]
    if grammar.take("半"):  # 两斤半 is two and a half.
        texts.append(attach(grammar, grammar.expand("1 / 2"), units))
        grammar.program.append(ADD)
    while len(units) == 1:
        skip = int(grammar.peek(0) in ("and", ",") and not grammar.in_arguments)
        if (found := _smaller_unit(grammar, units[0][0], skip)) is None:
            break
        grammar.index += skip
        amount = grammar.number()
        units = (read_factor(grammar, found),)
        texts.append(attach(grammar, amount, units))
        grammar.program.append(ADD)
        grammar.last_unit = grammar.index - 1
    return f"({' + '.join(texts)})" if texts[1:] else text


def _smaller_unit(grammar: Grammar, larger: Unit, ahead: int) -> Found | None:
    """The unit of the number `ahead` tokens from here, if it continues a compound such as 5 ft 11 in."""
    if grammar.peek(ahead)[:1] not in NUMBER_STARTS:
        return None
    following = grammar.peek(ahead + 1)
    after = ahead + (4 if following.isdecimal() else 2 if following and following in VULGAR_FRACTIONS else 1)
    found = unit_at(grammar, after)
    starts_conversion = grammar.peek(after) == "in" != grammar.peek(after + 1) and unit_at(grammar, after + 1)
    if larger.label == "ft" and not ahead and (found is None or starts_conversion):  # 5 ft 11, 5 ft 11 in cm
        return Found("inch", int(grammar.peek(after) in _INCH_MARKS))
    if found is None and grammar.word(-1) == "米" and re.fullmatch("[0-9]{1,2}", grammar.peek(0)):
        return Found("cm" if grammar.peek(0)[1:] else "dm", 0)  # 1米75, 1米8
    if found and (found.label, larger.label) == ("m", "h"):
        return Found("min", 1)
    if found is None or found.label in ANGLES:
        return None
    unit = sized_unit(grammar, found.label)
    is_smaller = unit.dimensions == larger.dimensions and unit.scale < larger.scale
    return found if is_smaller and not (unit.zero or larger.zero) else None


def _feet_and_inches(grammar: Grammar, text: str) -> str:
    if "°" in grammar.vocabulary:
        raise grammar.error("Minutes or seconds of an angle", "Write (30 + 15/60)°.")
    is_feet = grammar.peek(0) in ("'", "′") and grammar.peek(1) != "'"
    grammar.index += 1 + (grammar.peek(1) == "'")
    grammar.last_unit = grammar.index - 1
    units = ((sized_unit(grammar, "ft" if is_feet else "inch"), 1),)
    text = _compound(grammar, attach(grammar, grammar.atom(text), units), units)
    if grammar.sees("'", "'"):
        grammar.index += 2
    return text


def _names_money(grammar: Grammar) -> bool:
    """Whether currencies are units here. Otherwise a sign such as $ is only decoration."""
    if "names_money" not in grammar.memos:
        words = (word for word in grammar.source.places if word not in grammar.names)
        tokens = grammar.source.items
        is_target = any(a in ("to", "in") and b in CODE_OF_SIGN for a, b in pairwise(tokens))
        grammar.memos["names_money"] = is_target or any(label_of(word) in CURRENCY_CODES for word in words)
    return bool(grammar.memos["names_money"])


def _operand(grammar: Grammar) -> str | None:
    token = grammar.peek(0)
    if token.isdecimal() and grammar.peek(1) == "/":
        return _fraction_of_unit(grammar)
    if (token == "半" and unit_at(grammar, 1)) or grammar.sees("half", "of"):
        grammar.index += 1
        return grammar.expand("1 / 2")
    has_article = token in ("a", "an", "one") and unit_at(grammar, 1) is not None
    found = unit_at(grammar, has_article)
    if found is None or found.label in ANGLES:
        return None
    if found.label in CURRENCY_CODES and token != NAME and grammar.peek(1)[:1] in NUMBER_STARTS:
        return _amount_of_money(grammar, found.label)
    if not (has_article or grammar.index == grammar.detached_unit or _needs_no_number(grammar, found)):
        return None
    grammar.index += has_article
    grammar.program.append(1)
    return attach(grammar, "1", read_units(grammar, found))


def _needs_no_number(grammar: Grammar, found: Found) -> bool:
    """As in "miles to km" and $20/h. Elsewhere a lone letter is more likely a name without a value."""
    if grammar.peek(0) in (NAME, "in"):
        return False
    if len(grammar.word()) > 1:
        return grammar.peek(-1) == "/" or grammar.peek(found.length) in ("to", "in")
    has_units = grammar.currency is not None or grammar.last_unit >= 0
    return has_units and grammar.peek(-1) == "/" and found.label in ("h", "s", "g", "L", "m")


def _amount_of_money(grammar: Grammar, code: str) -> str:
    """USD 100, or $100 where currencies are units."""
    grammar.index += 1
    with grammar.setting(in_exponent=True):  # So that the amount takes no unit of its own.
        amount = grammar.atom(grammar.operand())
    if (found := unit_at(grammar)) and found.label in CURRENCY_CODES and grammar.peek(0) not in CODE_OF_SIGN:
        code, grammar.index = found.label, grammar.index + found.length  # $100 CAD
    grammar.last_unit = grammar.index - 1
    return attach(grammar, amount, ((sized_unit(grammar, code), 1),))


def prepare(grammar: Grammar) -> None:
    """Where currencies are units, their signs become their codes."""
    if not grammar.vocabulary.isdisjoint((*CODE_OF_SIGN, "¥")) and _names_money(grammar):
        grammar.tokens = [
            CODE_OF_SIGN[token].lower() if token in CODE_OF_SIGN else token for token in grammar.tokens
        ]


def _fraction_of_unit(grammar: Grammar) -> str | None:
    """3/4 cup, which is never three per four cups."""
    above, below = grammar.peek(0), grammar.peek(2)
    if below not in ("2", "3", "4", "8", "16", "32", "64") or len(above) > 2 or int(above) >= int(below):
        return None
    if (
        not (grammar.is_tight(1) and grammar.is_tight(2))
        or grammar.in_exponent
        or grammar.peek(-1) in CURRENCY_SIGNS
    ):
        return None
    if not (unit_at(grammar, 3) or grammar.peek(3) == '"') or grammar.peek(3) in (NAME, "°", "rad"):
        return None
    grammar.index += 3
    return grammar.expand(f"{above} / {below}")


DOMAIN = Domain(operands=[_operand], suffixes=[_suffix], handlers=[quantities.arithmetic])
