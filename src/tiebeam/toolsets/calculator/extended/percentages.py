"""Money and percentages in words: $45k, 20% off 80, 80 increased by 15%."""

from ..literals import PERCENT
from ..parser import CURRENCY_SIGNS
from ..readings import Doubt
from .grammar import Domain, Grammar, Level, Part
from .unit_names import CURRENCY_CODES, label_of

# Powers of ten.
_AFTER_MONEY = {"k": 3, "m": 6, "mm": 6, "mn": 6, "mil": 6, "b": 9, "bn": 9, "t": 12, "tn": 12}
_AFTER_ANY_NUMBER = {"k": 3, "K": 3, "M": 6, "MM": 6, "mn": 6, "B": 9, "bn": 9}
_WORDS = {"lakh": 5, "lakhs": 5, "crore": 7, "crores": 7}
_SURCHARGES = ("tip", "tax", "vat", "gst", "markup", "fee")
_MOLAR = frozenset(("l", "ml", "mol", "mmol", "liter", "liters", "litre", "litres"))
_CHANGES = {"increased by": "+", "decreased by": "-", "more than": "+", "less than": "-", "off": "-"}
_CHANGES |= {"increase": "+", "raise": "+", "decrease": "-", "reduce": "-", "discount": "-", "markup": "+"}
_CHANGES |= {"add": "+", "subtract": "-"}
_AFTER_PERCENTAGE = (*_SURCHARGES, "off", "discount", "more than", "less than")
_QUESTIONS = {
    "what percent of": "b / a",
    "percent change": "(b - a) / abs(a)",
    "percent decrease": "(a - b) / abs(a)",
}


def _scale(grammar: Grammar, text: str) -> str | None:
    """A word or letter that multiplies: $45k, 2.5M, 3 lakh."""
    word = grammar.word()
    if not grammar.follows_number() or not word.isalpha():
        return None
    start = -2  # What stands before the number, which takes several tokens if it has commas.
    while grammar.peek(start)[-1:] == "," and grammar.peek(start)[1:] and grammar.index + start > 0:
        start -= 1
    before = grammar.peek(start) if grammar.index + start >= 0 else ""
    is_money = (
        before in CURRENCY_SIGNS
        or before.upper() in CURRENCY_CODES
        or label_of(grammar.word(1)) in CURRENCY_CODES
    )
    zeros = _WORDS.get(word.lower()) or (_AFTER_MONEY.get(word.lower()) if is_money else None)
    if zeros is None or (word in grammar.scope and not grammar.is_tight()):
        if word in grammar.scope or grammar.in_exponent or not (grammar.is_tight() or word == "bn"):
            return None
        is_molar = word == "M" and not _MOLAR.isdisjoint(grammar.vocabulary)
        zeros = None if is_molar else _AFTER_ANY_NUMBER.get(word)
        if zeros is None or (word in "KB" and grammar.choose(Doubt.UNIT_OR_SCALE)):
            return None
    grammar.index += 1
    return grammar.expand(f"x * {10**zeros}", x=grammar.left(text))


def _changed(grammar: Grammar, amount: Part, word: str, change: Part) -> str:
    """A percentage is a share of the amount, and anything else is added as it is."""
    sign = _CHANGES[word]
    if change.shape is PERCENT and amount.shape is PERCENT:
        raise grammar.error("A percentage changed by a percentage", "Write 5% + 2%, or 5% * (1 + 2%).")
    template = f"x * (1 {sign} (p))" if change.shape is PERCENT else f"x {sign} p"
    return grammar.expand(template, x=amount, p=change)


def _by(grammar: Grammar, left: str) -> str:
    word, amount = grammar.peek(0), grammar.left(left)
    grammar.index += 1
    return _changed(grammar, amount, word, grammar.part(grammar.operand))


def _off(grammar: Grammar, text: str) -> str | None:
    """A word after a percentage: 20% off 80, 15% tip on 80, 80 - 20% off, 80 + 8% tax."""
    word = grammar.peek(0)
    if grammar.shape is not PERCENT or word not in _AFTER_PERCENTAGE:
        return None
    if word in _SURCHARGES and grammar.peek(1) in ("on", "of"):
        grammar.index += 1
        grammar.tokens[grammar.index] = "of"
        return text
    if word in ("off", "more than", "less than") and (
        grammar.starts_operand(grammar.peek(1)) or grammar.peek(1) == "of"
    ):
        change = grammar.left(text)
        grammar.index += 1
        grammar.take("of")
        return _changed(grammar, grammar.part(grammar.operand), word, change)
    if (
        grammar.index > 3
        and grammar.peek(-3) == _CHANGES.get(word, "+")
        and grammar.peek(1) in ("", ";", ")", "+", "-")
    ):
        grammar.index += 1
        grammar.settled[Doubt.PERCENT] = 1
        return text
    return None


def _with(grammar: Grammar, left: str) -> str | None:
    """ "80 with 20% off", "80 with a 15% tip"."""
    words = grammar.rest()[:8]
    word = next((word for word in words if word in ("off", "discount", *_SURCHARGES)), None)
    if word is None or "=" in words:
        return None
    amount = grammar.left(left)
    grammar.index += 1
    grammar.take("a", "an")
    change = grammar.part(grammar.operand)
    grammar.expect(word)
    return _changed(grammar, amount, word if word in _CHANGES else "markup", change)


def _tenths(grammar: Grammar, text: str) -> str | None:
    """80打八折 is 80% of 80, and 八五折 is 85%."""
    if (grammar.peek(0), grammar.peek(2)) != ("打", "折"):
        return None
    digits = grammar.peek(1).translate(str.maketrans("一二三四五六七八九", "123456789", "."))
    if not (digits.isdecimal() and len(digits) < 3 and "0" not in digits):
        return None
    grammar.index += 3
    return grammar.expand(f"x * 0.{digits}", x=grammar.left(text))


def _share(grammar: Grammar, left: str) -> str:
    part = grammar.left(left)
    grammar.index += 1
    return grammar.expand("a / b to %", a=part, b=grammar.right(Level.SUM))


def _out_of(grammar: Grammar, left: str) -> str:
    """A quotient, with which a product goes on: 3 out of 4 * 100 is 75."""
    part = grammar.left(left)
    grammar.index += 1
    return grammar.term(grammar.expand("a / b", a=part, b=grammar.part(grammar.operand)))


def _command(grammar: Grammar) -> str | None:
    """As in "add 18 months to 2027-08-31" and "subtract 15% from 80"."""
    if not grammar.take("add", "subtract"):
        return None
    word, change = grammar.peek(-1), grammar.right(Level.SUM)
    grammar.expect("to" if word == "add" else "from")
    return _changed(grammar, grammar.closing_operand(), word, change)


def _phrase(grammar: Grammar) -> str | None:
    word = grammar.peek(0)
    if word not in ("increase", "raise", "decrease", "reduce", *_QUESTIONS):
        return None
    grammar.index += 1
    grammar.take("from")
    first = grammar.right(Level.SUM)
    grammar.expect("by" if word in _CHANGES else "is" if word == "what percent of" else "to")
    second = grammar.closing_operand()
    if word in _CHANGES:
        return _changed(grammar, first, word, second)
    return grammar.expand(f"{_QUESTIONS[word]} to %", a=first, b=second)


DOMAIN = Domain(
    operands=[_command, _phrase],
    suffixes=[_scale, _off, _tenths],
    infixes={
        **dict.fromkeys(("increased by", "decreased by"), (Level.PHRASE, _by)),
        "as a percentage of": (Level.PHRASE, _share),
        "out of": (Level.PHRASE, _out_of),
        "with": (Level.PHRASE, _with),
    },
)
