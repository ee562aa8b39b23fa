"""Text to tokens, each in its one canonical spelling. No character is dropped but white space."""

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property

from tiebeam import ToolError

from .errors import invalid
from .limits import Budget

END = ""
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"
SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"
VULGAR_FRACTIONS = "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅐⅛⅜⅝⅞⅑⅒"
CHINESE_NUMERALS = "零〇一二两三四五六七八九十百千万亿壹贰叁肆伍陆柒捌玖拾佰仟兩萬億"

# One character for one, so that positions hold. NFKC would do more, and turn 2² into 22.
_LOOK_ALIKES = {
    "+": "➕﹢",
    "-": "−–—‐‑‒➖﹣",
    "*": "×✕✖⨯⋅·∙•∗﹡",
    "/": "÷∕⁄➗",
    "%": "﹪٪",
    "°": "º˚",
    "'": "’",
    "¥": "￥",
    "£": "￡",
    "₩": "￦",
    "(": "﹙⟨〈《〈「『｟⦅",
    ")": "﹚⟩〉》〉」』｠⦆",
    "[": "【〔〖⟦",
    "]": "】〕〗⟧",
    "\n": "\r\u2028\u2029",
    " ": "\u00a0\u2007\u2009\u202f\u3000",
}
_SPELLINGS = {
    "+": "plus,加,加上",
    "-": "minus,negative,减,减去,減,负,負",
    "*": "times,multiplied by,乘,乘以,乘上",
    "/": "divided by,over,除以",
    "^": "**,to the power of,to the power,raised to the power of,raised to",
    "mod": "modulo,模,取模,取余",
    "percent": "per cent",
    "²": "squared,的平方,平方",
    "³": "cubed,的立方,立方",
    "!": "的阶乘",
    "°": "deg,degree,度",
    "√": "square root of,the square root of,根号,根号下",
    "∛": "cube root of,the cube root of",
    "次方": "次幂",
    "=": "equals,等于,等于多少,等于几,是多少,等於",
    "¥": "元",
    "pi": "π",
    "ceil": "ceiling",
    "mean": "avg,average",
    "gcd": "gcf,hcf",
    "comb": "c,ncr,choose,binom,binomial,combinations",
    "perm": "p,npr,permutations",
    "factorial": "fact",
    "pow": "power",
    "log10": "lg",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
}
CANONICAL = {other: token for token, others in _SPELLINGS.items() for other in others.split(",")}
UNSPELT_WORDS = ("的平方根", "的立方根", "次方", "分之")
_SHORT = 1_000

_DAY, _MONTH = "(?:3[01]|[12][0-9]|0?[1-9])", "(?:1[0-2]|0?[1-9])"
_DATE_FORMS = (
    rf"(?:1[5-9]|2[01])[0-9]{{2}}-{_MONTH}-{_DAY}|(?:19|20)[0-9]{{2}}/{_MONTH}/{_DAY}",
    rf"(?:{_DAY}/{_MONTH}|{_MONTH}/{_DAY})/(?:1[89]|2[01])?[0-9]{{2}}",
    r"[0-9]{4}-1[0-2]-(?:[12][0-9]|3[01])",
    rf"{_DAY}-{_DAY}-(?:19|20)[0-9]{{2}}",
    # A date that does not exist must be refused, not worked out.
    rf"(?:19|20)(?!00)[0-9]{{2}}-(?:1[0-2]-3[2-9]|{_DAY}-1[0-2])|{_DAY}/{_DAY}/(?:19|20)(?!00)[0-9]{{2}}",
    # Nobody pads a number with a zero to subtract it or divide by it.
    r"[0-9]{1,4}[-/](?:0[0-9][-/][0-9]{1,4}|[0-9]{1,2}[-/]0[0-9])|0[0-9][-/][0-9]{1,2}[-/][0-9]{2,4}",
    r"[0-9]{4} [-/] (?:0[1-9] [-/] [0-9]{1,2}|1[0-2] [-/] 0[1-9])",
    r"(?:19|20)[0-9]{2}[-/]0[1-9]|0[1-9]/(?:[0-9]{2}){1,2}",
    r"(?:19|20)[0-9]{2}-1[0-2](?= - (?:19|20)[0-9]{2}-)",
)
NUMERIC_DATE = rf"(?<![0-9.])(?:{'|'.join(_DATE_FORMS)})(?![0-9]|\.[0-9])"
# Every date holds a match of this pattern, which is far quicker to compile and to search for.
_DATE_PART = (
    r"[-/](?: ?0[0-9]|[0-9][0-9]?(?:/[0-9]{2}|-[0-9]{4})|(?<=[0-9]{4}.)[0-9][0-9]?[-/ ]|(?<=\b0[0-9].))"
)
_ITEMS = r"\[-?[0-9.]++(?:,(?!0[0-9])[0-9.]++)++\]"
# The plain parser knows a list only as the one argument of sum, min, max, mean, gcd or lcm.
_LIST = rf"(?<!sum\(|min\(|max\(|ean\(|gcd\(|lcm\(){_ITEMS}|{_ITEMS}(?!\))|^\[[^\],]*+,(?!0[0-9])[^\]]*+\]$"


def only_looks_plain(expression: str, text: str) -> bool:
    """Whether arithmetic would misread the text, which has several lines, a date or a list like [1,2]."""
    may_hold_date = ("-" in text or "/" in text) and _search(_DATE_PART)(text)
    if may_hold_date and not all(is_arithmetic(date, expression) for date in re.finditer(NUMERIC_DATE, text)):
        return True
    return ("\n" in text and "\n" in text.strip()) or ("[" in text and bool(_search(_LIST)(text)))


def may_be_arithmetic(date: re.Match[str]) -> bool:
    """Whether what has the form of a date, such as 2000-10-5 or 24/12/12, may be a calculation too."""
    if not re.fullmatch(
        r"(?!(?:19|20)..-..-..$|..?[-/]..?[-/]....$)[1-9][0-9]*([-/][1-9][0-9]*){2}", date[0]
    ):
        return False
    around = date.string[max(date.start() - 16, 0) : date.end() + 16]
    return not re.search(rf"{NUMERIC_DATE} *- *{NUMERIC_DATE}", around)


def is_arithmetic(date: re.Match[str], expression: str) -> bool:
    """Whether a seeming date is surely a calculation: it was typed with ÷, or is inside a sum or product."""
    if "÷" in expression[date.start() : date.end()]:
        return True
    before = date.string[max(date.start() - 8, 0) : date.start()].rstrip()
    after = date.string[date.end() : date.end() + 8].lstrip()
    return (before.endswith((*"+-*/^",)) or after.startswith((*"*/^",))) and may_be_arithmetic(date)


@cache
def _search(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern).search


@cache
def _pattern(words: bool, chinese: bool) -> re.Pattern[str]:
    """Compiled on use, and without the parts that the text cannot need, to keep start-up short."""
    # A number keeps a comma that digits follow: only the parser knows if that separates arguments.
    parts = [r"[0-9.][0-9._']*(?:e[+-]?[0-9]+)?(?:,(?=[0-9]))?", r"\*\*|//"]
    phrases = sorted([*CANONICAL, *UNSPELT_WORDS], key=len, reverse=True) if words else []
    if words:
        parts += [rf"{phrase}(?![a-z])" for phrase in phrases if " " in phrase]
        parts += [rf"log(?:[{SUBSCRIPTS}]+|_[0-9]+|(?:10|2)(?= +[0-9(]))", r"[a-z]+(?:[0-9]+(?=\())?"]
    if chinese:
        parts.insert(0, rf"[0-9.]*+[{CHINESE_NUMERALS}][0-9.点點{CHINESE_NUMERALS}]*")
        parts += [f"[{SUPERSCRIPTS}]+", *(phrase for phrase in phrases if not phrase.isascii())]
    return re.compile("|".join([*parts, r"\S"]))


@cache
def _folds() -> dict[int, str]:
    full_width = {code + 0xFEE0: chr(code).lower() for code in range(0x21, 0x7F)}
    capitals = {code: chr(code).lower() for code in range(ord("A"), ord("Z") + 1)}
    return full_width | capitals | {ord(c): plain for plain, others in _LOOK_ALIKES.items() for c in others}


def folded(expression: str) -> str:
    """In lower case and with plain signs and digits, each character at its old place."""
    digits = {ord(c): str(int(c)) for c in set(expression) if c.isdecimal()}
    return expression.translate(_folds() | digits)


class Tokens:
    """The tokens of an expression, closed by END. Positions are found only when asked for."""

    def __init__(self, expression: str, budget: Budget) -> None:
        self.expression = expression
        self._budget = budget
        self.has_european_number = False
        """Set by the parser, which alone can tell a decimal comma from one between arguments."""
        if expression.isascii():
            self.text = text = expression.lower()
            self._pattern = _pattern(text.islower(), False)
        else:
            self.text = text = folded(expression)
            self._pattern = _pattern(True, True)
        if len(text) < _SHORT:
            found = self._pattern.findall(text)
        else:  # One findall would hold the GIL throughout.
            budget.check(costly=True)
            found = [match[0] for match in self._matches()]
        self.items: list[str] = list(map(CANONICAL.get, found, found))
        if "=" in text and "=" in self.items[-2:] and self.items[-1] in "=?":
            del self.items[-1 if self.items[-1] == "=" else -2 :]
        self.items.append(END)

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        return [*(match.span() for match in self._matches()), (len(self.text),) * 2]

    def _matches(self) -> Iterator[re.Match[str]]:
        for match in self._pattern.finditer(self.text):
            self._budget.check()
            yield match

    def gap_before(self, index: int) -> str:
        return self.text[self._spans[index - 1][1] : self._spans[index][0]]

    def is_slash(self, index: int) -> bool:
        """Whether it was typed as a slash, rather than as ÷ or a word."""
        return self.expression[self._spans[index][0]] in "/／∕⁄"

    def typed(self, index: int) -> str:
        start, end = self._spans[index]
        return self.expression[start:end]

    def quoted(self, index: int) -> str:
        return repr(self.typed(index)[:30] or self.items[index])

    def error(self, index: int, problem: str, hint: str | None = None) -> ToolError:
        return invalid(problem, self._spans[index][0], hint)
