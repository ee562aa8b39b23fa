"""Text to tokens for the whole language: names keep their case, and a date or a hex number is one token."""

import re
import unicodedata
from collections.abc import Iterator

from ..functions import CONSTANTS, FUNCTIONS
from ..limits import MAX_STATEMENTS, Budget
from ..parser import BRACKETS, CLOSERS
from ..readings import Choices, Doubt
from ..tokens import (
    CANONICAL,
    CHINESE_NUMERALS,
    END,
    SUBSCRIPTS,
    SUPERSCRIPTS,
    UNSPELT_WORDS,
    Tokens,
    folded,
    is_arithmetic,
    may_be_arithmetic,
)
from . import date_forms, spellings
from .unit_names import CHINESE_UNITS, label_of

# What stands for a token whose own text is read later. No text scans to these.
NAME, DATE, CLOCK, RADIX, ZONE, STRING = "‹name›", "‹date›", "‹clock›", "‹radix›", "‹zone›", "‹string›"

_SPELT = CANONICAL | spellings.CANONICAL
_LETTER = "a-z_µα-ορ-ωΑ-ΩΩ"  # Without π.
_AREAS = "africa|america|antarctica|arctic|asia|atlantic|australia|europe|indian|pacific|etc|us|canada"
_PHRASES = sorted({*_SPELT, *UNSPELT_WORDS, *CHINESE_UNITS, *spellings.KEPT}, key=len, reverse=True)
_UNIT_AHEAD = "|".join(unit for unit in CHINESE_UNITS if unit[0] in CHINESE_NUMERALS and unit[1:])
_NUMERAL = rf"(?:(?!{_UNIT_AHEAD}|百分比)[{CHINESE_NUMERALS}])"
_PATTERN = re.compile(
    "|".join(
        [
            r"(?P<comment>(?:(?<!\S)#(?! ?of )|(?<![^\n;])[ \t]*//)(?=[^\n]*[^\W\d])[^\n]*)",
            r"(?P<space>[^\S\n]+)",
            rf"(?P<date>{date_forms.DATE})",
            rf"(?P<clock>{date_forms.CLOCK})",
            r"(?P<radix>0(?:x[0-9a-f_]+|b[01_]+|o[0-7_]+)(?![0-9a-z.]))",
            rf"(?P<zone>(?:{_AREAS})(?:/[a-z_]+(?:-[a-z_]+)*){{1,2}}(?:(?<=gmt)[+-][0-9]+)?)",
            r"""(?P<string>(?<![0-9a-z)])(?:'[a-z0-9_.+-]{1,99}'|"[a-z0-9_.+-]{1,99}"))""",
            rf"(?![0-9.]++两)[0-9.]*+{_NUMERAL}(?:[0-9.点點]|(?!两(?![百千万亿])){_NUMERAL})*",
            r"\.\.\.|(?P<number>(?:[0-9]|\.(?=[0-9]))(?:[0-9_]|\.(?![.a-z])|'(?=[0-9]{3})|(?:\{,\}|\\,)(?=[0-9]{3}))*"
            r"(?:e[+-]?[0-9]+)?(?:,(?=[0-9]))?)",
            *(
                re.escape(phrase) + f"(?![{_LETTER}])" * phrase[-1].isascii() * phrase[-1].isalpha()
                for phrase in _PHRASES
                if not (phrase.isascii() and phrase.isidentifier()) and phrase[0] != "\\"
            ),
            rf"log(?:[{SUBSCRIPTS}]+|_[0-9]+|(?:10|2)(?= +[0-9(]))",
            rf"log(?=_)|(?:sum|prod)(?=_\{{[a-z]+ ?=)|[{SUPERSCRIPTS}]+",
            r"\\[a-z]+",
            rf"(?P<word>(?:{spellings.NAMESPACES})(?:\.[a-z_][a-z0-9_]*)+"
            rf"|(?!_)[{_LETTER}][{_LETTER}0-9{SUBSCRIPTS}]*(?:(?<=_)\{{[a-z0-9]+\}})?)",
            r"[\s\S]",
        ]
    )
)
_ASSIGNED = re.compile(r"(?<!\w)([^\W\d]\w{0,39}) *:?=(?!=)")
_SEVERAL_WORDS = re.compile(r"(?<![^\n;])[ \t]{0,40}((?:[a-z]{2,20} ){1,4}[a-z]{2,20}) ?=(?!=)")
_KEYWORDS = "let const var solve what is the of mod to in for if where when with and or"
_NO_NAMES = frozenset(_KEYWORDS.split())
_SENTENCE = re.compile(" [a-z0-9]")
_LETTERS = re.compile(f"[{_LETTER}]+")
_MARKERS = {"date": DATE, "clock": CLOCK, "radix": RADIX, "zone": ZONE, "string": STRING}
_GOES_ON = frozenset(("+", "-", "*", "/", "^", ",", ";"))
_BEFORE_NUMBER = frozenset(("sin", "cos", "tan", "ln", "sqrt", "mod", "usd", "eur", "gbp", "cny"))
_MAX_NAME = 80
_MAX_LETTERS = 3  # Of names that are written side by side.


def _is_name(phrase: str) -> bool:
    """Whether the words before = are one name, as "total cost" is and "sin theta" is not."""
    words = phrase.split()
    is_operator = any(_SPELT.get(word, word) in ("+", "-", "*", "/", "²", "³", "what is") for word in words)
    return not is_operator and _NO_NAMES.isdisjoint(words) and not (words[0] in FUNCTIONS and not words[2:])


def _is_foreign_name(word: str, text: str) -> bool:
    """Whether what stands before = is a name in another script, as 单价 is and x³, πr and x加3 are not."""
    if word.isascii() or "π" in word or not re.sub("[0-9_]", "", word).isalpha():
        return False
    return text.count(word) > 1 or not re.search(f"[a-z0-9{CHINESE_NUMERALS}]", word)


def _unusual_names(assigned: set[str], text: str) -> list[str]:
    """The names that would not scan as one word, longest first."""
    phrases = filter(_is_name, _SEVERAL_WORDS.findall(text)[:MAX_STATEMENTS])
    foreign = (name for name in assigned if _is_foreign_name(name, text))
    return sorted({*phrases, *foreign}, key=len, reverse=True)


class Scanner(Tokens):
    """Statements end in ";", whether that was typed or a line end."""

    def __init__(self, expression: str, choices: Choices, budget: Budget) -> None:
        budget.check(costly=len(expression) > 1_000)
        self.expression = expression
        self._budget = budget
        self._choose = choices.choose
        self.has_european_number = False
        self.text = spellings.without_markup(folded(expression))
        self.items = []
        self._spans = []
        self.closers: dict[int, int] = {}
        self.places: dict[str, list[int]] = {}
        """Where each word occurs."""
        self._open: list[int] = []
        self._assigns = False
        self._scan()
        self._end_statement(len(self.text))
        self._trim((";",))
        self._add(END, len(self.text), len(self.text))
        for index, (start, _) in enumerate(self._spans):
            if expression[start : start + 1] in "0123456789,":  # Most of a long list, and never a word.
                continue
            budget.check()
            if (word := self.word(index)).isidentifier():
                self.places.setdefault(word, []).append(index)

    def word(self, index: int) -> str:
        """The token as typed, but for its width and LaTeX's marks."""
        typed = self.typed(index)[:_MAX_NAME]
        if not typed.isascii() and typed[0] not in SUPERSCRIPTS:
            typed = unicodedata.normalize("NFKC", typed)
        if "_" in self.items[index]:
            typed = typed.replace(" ", "_")
        return typed if typed.isalnum() else re.sub(r"^\\|(?<=_)\{|(?<=\w)\}", "", typed)

    def plain(self, index: int) -> str:
        """The token's own text, in lower case."""
        return self.text[slice(*self._spans[index])]

    def level(self, index: int) -> Iterator[int]:
        """The tokens from here to the end of the bracket or statement, without those in inner brackets."""
        while (token := self.items[index]) not in CLOSERS and token not in (";", END):
            self._budget.check()
            yield index
            index = self.closers.get(index, index) + 1

    def _scan(self) -> None:
        text, position = self.text, 0
        names = set(_ASSIGNED.findall(text)[: 2 * MAX_STATEMENTS])
        unusual = _unusual_names(names, text)
        while match := _PATTERN.match(text, position):
            self._budget.check()
            (start, position), kind, token = match.span(), match.lastgroup, match[0]
            name = next((name for name in unusual if text.startswith(name, start)), "") if unusual else ""
            if len(name) >= len(token):
                position, kind, token = start + len(name), None, name.replace(" ", "_")
            if kind == "date" and (
                is_arithmetic(match, self.expression)
                or (may_be_arithmetic(match) and self._choose(Doubt.DATE))
            ):
                for part in re.finditer("[0-9]+|.", token):
                    self._add(part[0], start + part.start(), start + part.end())
            elif kind == "word" and self._may_be_product(match, names) and self._choose(Doubt.LETTERS):
                for place, letter in enumerate(token, start):
                    self._add(_SPELT.get(letter, letter), place, place + 1)
            elif kind in _MARKERS:
                self._add(_MARKERS[kind], start, position)
            elif token in ("\n", ";"):
                if token == ";" or not self._line_goes_on(position):
                    self._end_statement(start)
            elif kind not in ("comment", "space"):
                if kind == "number":
                    token = token.replace("{,}", "_").replace("\\,", "_")
                elif kind == "word" and self._runs_into_number(token, position, names):
                    token = _LETTERS.findall(token)[0]
                    position = start + len(token)
                self._add(_SPELT.get(token, token), start, position)
                has_full_stop = kind == "number" and token[-1] == "."
                if has_full_stop and self._assigns and _SENTENCE.match(text, position):
                    self._end_statement(position)  # As in "x = 5. x + 1".

    def _may_be_product(self, word: re.Match[str], names: set[str]) -> bool:
        """Whether each letter of a word is a name, as in 4ac and mc^2."""
        letters, start = word[0], word.start()
        known = letters.removesuffix("x")  # An unknown has no value yet: a = 2; ax = 6.
        if not (1 < len(letters) <= _MAX_LETTERS and names.issuperset(known)) or letters in names:
            return False
        if letters in FUNCTIONS or letters in _SPELT or letters in _NO_NAMES or letters in CONSTANTS:
            return False
        stands_as_unit = (
            self.text[max(start - 2, 0) : start].rstrip(" ").isdecimal() and self.text[start - 1] == " "
        )
        is_call = self.text.startswith("(", word.end())
        return not is_call and not (stands_as_unit and label_of(self.expression[start : word.end()]))

    def _runs_into_number(self, word: str, end: int, names: set[str]) -> bool:
        """Whether digits in a word begin the next token, as in 5ft11in and 2x3."""
        if word in names or not word.isalnum() or word.isalpha() or not word.isascii():
            return False
        follows_number = end > len(word) and self.text[end - len(word) - 1].isdecimal()
        return not self.text.startswith("(", end) and (
            follows_number or word.rstrip("0123456789") in _BEFORE_NUMBER
        )

    def _line_goes_on(self, position: int) -> bool:
        if self._open or not self.items or self.items[-1] in _GOES_ON:
            return True
        following = self.text[position : position + 200].lstrip()[:2]
        if following[:1] in ("+", "-"):
            return not self._assigns or bool(self._choose(Doubt.LINE))
        return following[:1] in ("*", "/", "^") and following != "//"

    def _end_statement(self, position: int) -> None:
        self._trim(("?", ".", "。"))
        self._trim(("=", "≈"))
        self._assigns = False
        if self.items and self.items[-1] != ";":
            self._add(";", position, position)

    def _trim(self, tokens: tuple[str, ...]) -> None:
        if self.items and self.items[-1] in tokens:
            del self.items[-1], self._spans[-1]

    def _add(self, token: str, start: int, end: int) -> None:
        if token in BRACKETS:
            self._open.append(len(self.items))
        elif token in CLOSERS and self._open:
            self.closers[self._open.pop()] = len(self.items)
        self._assigns = self._assigns or token == "="
        self.items.append(token)
        self._spans.append((start, end))
