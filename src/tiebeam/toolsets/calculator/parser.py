"""Tokens to a postfix program, and to a reading: the same expression, spelt so that it has one meaning."""

import re

from tiebeam import ToolError

from .algebra import Algebra
from .errors import ARGUMENTS_HINT, too_large
from .functions import CONSTANTS, FUNCTIONS, floor_divide, modulo, remainder
from .limits import MAX_DEPTH
from .literals import (
    ADD,
    ATOM,
    COMPOUND,
    DIVIDE,
    MODULO,
    MULTIPLY,
    NEGATE,
    NUMBER_STARTS,
    PERCENT,
    POWER,
    SUBTRACTED,
    LiteralParser,
    Step,
    divide_into,
)
from .notes import Note
from .numerals import read_decimal
from .rationals import Number
from .readings import Doubt
from .tokens import END, SUBSCRIPTS, SUPERSCRIPTS
from .trigonometry import radians

_SIGNS = frozenset("+-")
BRACKETS = {"(": ")", "[": "]", "{": "}"}
CLOSERS = frozenset(BRACKETS.values())
_FUNCTION_BRACKETS = {"|": ("|", "abs"), "⌊": ("⌋", "floor"), "⌈": ("⌉", "ceil")}
_ROOTS = {"√": 2, "∛": 3, "∜": 4}
_ROOT_SUFFIXES = {"的平方根": 2, "的立方根": 3}
CURRENCY_SIGNS = frozenset("$€£¥₹₩₽₺₪₫฿₱₴₦")
_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
_HUNDREDTHS = {"%": 100, "percent": 100, "‰": 1000}
_PRODUCTS: dict[str, tuple[str, Step]] = {
    **dict.fromkeys(("*", "x", "of", "的"), ("*", MULTIPLY)),
    **dict.fromkeys(("/", ":", "除"), ("/", DIVIDE)),
    **dict.fromkeys(("mod", "%"), ("mod", (modulo, 2))),
    "rem": ("rem", (remainder, 2)),
    "//": ("//", (floor_divide, 2)),
}
_ENDS_PRODUCT = frozenset((END, "+", "-", ")", ","))
_ENDS_OPERAND = _ENDS_PRODUCT | {"*", "/"}
_SMALL_DIGITS = str.maketrans(SUPERSCRIPTS + SUBSCRIPTS, "0123456789+-0123456789")
_SCALING = frozenset(("*", "/", "x", "of"))
_UNCHECKED_TOKENS = 64  # So many are read between checks of the budget.
_FEW = 3  # A function that allows more arguments than this allows any number.


class Parser(LiteralParser):
    """Recursive descent: a sum of products of operands."""

    ends_number = _ENDS_OPERAND
    products = _PRODUCTS

    def parse(self) -> str:
        if self.tokens[0] == "=":  # As in a spreadsheet.
            self.index = 1
        reading = self._sum()
        if self.tokens[self.index] != END:
            raise self.unexpected("an operator")
        return reading

    def _sum(self) -> str:
        begin = self.index
        text = self.term()
        tokens, program = self.tokens, self.program
        if tokens[self.index] not in _SIGNS:
            return text
        parts = [f"({text})" if self.shape is MODULO else text]
        count, only_percents = 1, self.shape is PERCENT
        while (sign := tokens[self.index]) in _SIGNS:
            self.index += 1
            start = len(program)
            text = self.term()
            if sign == "-":
                program.append(SUBTRACTED)
            in_doubt = self.shape is PERCENT and not only_percents
            if in_doubt and self._adds_up_shares(begin, parts[0]):
                if count > 1 or parts[0] != "1":  # 1 + 5% is the same either way.
                    program.append((_as_plain_number, 1))
                in_doubt = False
            if in_doubt and self.choose(Doubt.PERCENT):
                program.insert(start, (Algebra.add, count))
                program += [1, ADD, MULTIPLY]
                if count > 1:
                    parts = [f"({' '.join(parts)})"]
                parts.append(f"* (1 {sign} {text})")
                count = 1
            else:
                parts += sign, f"({text})" if self.shape is MODULO else text
                count += 1
                only_percents = only_percents and self.shape is PERCENT
        program.append((Algebra.add, count))
        self.shape = COMPOUND
        return " ".join(parts)

    _expression = _sum  # What brackets and arguments hold.

    def _adds_up_shares(self, begin: int, first: str) -> bool:
        """Whether a sum starts at 1 or at a fraction, in brackets that multiply or divide: 12/(1-20%-20%)."""
        fraction = re.fullmatch(r"\(?([0-9.]+) / ([0-9]+)\)?", first)
        if self.currency or not (first == "1" or (fraction and float(fraction[1]) < float(fraction[2]))):
            return False
        if not begin or self.tokens[begin - 1] not in BRACKETS:
            return False
        before = self.tokens[begin - 2] if begin > 1 else END
        if before in _SCALING or before in CLOSERS or before[:1] in NUMBER_STARTS:
            return True
        after = self.tokens[min(self._closer(begin - 1) + 1, len(self.tokens) - 1)]
        return before not in FUNCTIONS and (after in _SCALING or after in BRACKETS)

    def _closer(self, opener: int) -> int:
        """Where a bracket is closed, or else the end."""
        depth = 0
        for index in range(opener, len(self.tokens)):
            if not index % _UNCHECKED_TOKENS:
                self.budget.check()
            depth += (self.tokens[index] in BRACKETS) - (self.tokens[index] in CLOSERS)
            if not depth:
                break
        return index

    def term(self, first: str | None = None) -> str:
        """A product or quotient. `first` is the reading of its first operand, if that has been read."""
        text = first or self.operand()
        tokens = self.tokens
        if tokens[self.index] in _ENDS_PRODUCT:
            return text
        parts, shape, symbol = [text], self.shape, "*"
        while (token := tokens[self.index]) not in _ENDS_PRODUCT:
            if token in self.products:
                if token in ("x", "of"):
                    self._check_word(token, after_division=symbol == "/")
                symbol, step = self.products[token]
                self.index += 1
            elif self._is_juxtaposed():
                symbol, step = "*", MULTIPLY
            else:
                break
            operator = self.index - 1
            text = self.operand()
            if symbol == "/" == tokens[self.index] and self._divides_by_fraction(operator):
                self.index += 1
                text = f"({text} / {self.operand()})"
                self.program.append(DIVIDE)
            if symbol != "*":
                if tokens[self.index] not in _ENDS_PRODUCT:
                    text = self._whole_divisor(text, parts)
            elif "^" in text and parts[-2:-1] == ["/"] and text.lstrip("(").startswith("10^"):
                parts = [f"({' '.join(parts)})"]  # Without brackets, the reading itself would be ambiguous.
            if token == "除" and self.choose(Doubt.CHINESE_DIVISION):
                parts, step = [f"{text} / ({' '.join(parts)})"], (divide_into, 2)
            else:
                parts += symbol, text
            self.program.append(step)
            shape = MODULO if symbol in ("mod", "rem") or shape is MODULO else COMPOUND
        self.shape = shape
        return " ".join(parts)

    def _whole_divisor(self, text: str, dividend: list[str]) -> str:
        """The divisor just read, with the factors that this reading adds to it, as 10^4 in 6×10^8 ÷ 3×10^4."""
        if self.peek(0) not in ("*", "x"):
            return text if self.peek(0) == "/" else self._with_juxtaposed(text)
        power = self.peek(2)
        if self.peek(1) != "10" or not power or not (power == "^" or power[0] in SUPERSCRIPTS):
            return text
        is_code = self.source.typed(self.index) == "*" and not re.search(r"10\^|[0-9]e", " ".join(dividend))
        if is_code or self.peek(-1)[:1] not in NUMBER_STARTS or not self.choose(Doubt.SCIENTIFIC):
            return text
        self.index += 1
        text = f"({text} * {self.operand()})"
        self.program.append(MULTIPLY)
        return text

    def _divides_by_fraction(self, operator: int) -> bool:
        """Whether the divisor is a whole fraction. In 3/4 ÷ 1/2 it is, and in 3/4 / 1/2 that is a doubt."""
        source, slash = self.source, self.index
        if not source.is_slash(slash) or source.gap_before(slash) or source.gap_before(slash + 1):
            return False
        if not source.is_slash(operator):
            return True
        return bool(source.gap_before(operator + 1) and self.choose(Doubt.FRACTION))

    def _check_word(self, word: str, after_division: bool) -> None:
        """Refuse 2x+3, which is algebra, and 3 of 4, which is no product."""
        if word == "x" and not self.starts_operand(self.peek(1)):
            raise self.unexpected("an operator")
        if word == "of" and self.peek(-1).isdecimal() and not after_division and self.shape is not PERCENT:
            raise self.error("'of' without a percentage or fraction before it", "Use * or /.")

    def starts_operand(self, token: str) -> bool:
        return token[:1] in NUMBER_STARTS or token in CURRENCY_SIGNS or self._starts_factor(token)

    def _starts_factor(self, token: str) -> bool:
        if token in BRACKETS or token in CONSTANTS or token in _ROOTS or token in ("⌊", "⌈"):
            return True
        return (token in FUNCTIONS and token != "mod") or token.startswith("log")

    def _is_symbol(self, token: str) -> bool:
        return token in CONSTANTS

    def _is_juxtaposed(self) -> bool:
        token = self.peek(0)
        return self._starts_factor(token) or (token[:1] in NUMBER_STARTS and self.peek(-1) in CLOSERS)

    def _with_juxtaposed(self, text: str) -> str:
        """The operand just read, with the factors written next to it if this reading counts them as part of it."""
        share = self.shape is PERCENT and self.peek(0) == "of"
        if not (share or self._is_juxtaposed()) or not self.choose(Doubt.JUXTAPOSITION):
            return text
        parts = [text]
        self.index += share
        while len(parts) == 1 or self._is_juxtaposed():
            parts.append(self.operand())
            self.program.append(MULTIPLY)
        self.shape = ATOM
        return f"({' * '.join(parts)})"

    def operand(self) -> str:
        index = self.index
        token = self.tokens[index]
        if index > _UNCHECKED_TOKENS:
            self.budget.check()
        is_decimal = token.isdecimal() or token.replace(".", "", 1).isdecimal()
        if is_decimal and self.tokens[index + 1] in self.ends_number:
            value, text = read_decimal(token)  # The usual case, with nothing around it to consider.
            self.program.append(value)
            self.index += 1
            self.shape = ATOM
            return text
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise too_large(f"The expression is nested more than {MAX_DEPTH} deep.")
        if token in _SIGNS:
            self.index += 1
            text = self.operand()
            if token == "-":
                text = f"-{self.atom(text)}"
                self.program.append(NEGATE)
                self.shape = PERCENT if self.shape is PERCENT else COMPOUND
        elif token in CURRENCY_SIGNS:
            self._currency()
            text = self.operand()
        else:
            text = self._primary(token)
            while self.tokens[self.index] not in _ENDS_OPERAND and (longer := self._suffixed(text)):
                self.budget.check()
                text = longer
        self.depth -= 1
        return text

    def atom(self, text: str) -> str:
        """The text read last, in brackets if it needs them as an operand."""
        return text if self.shape in (ATOM, PERCENT) and text[0] != "-" else f"({text})"

    def _currency(self) -> None:
        if self.currency not in (None, self.peek(0)):
            raise self.error("A second currency", "Convert the amounts to one currency, with a rate.")
        self.currency = self.peek(0)
        self.index += 1

    def _suffixed(self, text: str) -> str | None:
        """Apply the next token to the operand, if it is a suffix or a power."""
        token, text_as_atom = self.peek(0), self.atom(text)
        if token in CURRENCY_SIGNS:
            self._currency()
            return text
        if token == "^" or (token == "的" and "次方" in (self.peek(2), self.peek(3))):
            return self._power(text_as_atom)
        shape = COMPOUND
        if token in _HUNDREDTHS and (token != "%" or self._is_percent()):
            self.program += [_HUNDREDTHS[token], DIVIDE]
            text, shape = f"({text_as_atom} / {_HUNDREDTHS[token]})", PERCENT
        elif token == "!":
            if self.peek(1) == "!":
                raise self.error("A double factorial", "Write out the product, or (n!)! if that is meant.")
            self.program.append((FUNCTIONS["factorial"].operation, 1))
            text = f"{text_as_atom}!"
        elif token == "°" or (token == "degrees" and self.peek(1) != "("):
            self.program.append((radians, 1))
            text = f"({text})°" if text[0].isalpha() else f"{text_as_atom}°"
        elif token in ("rad", "radians") and self.peek(1) != "(":
            shape = self.shape
        elif token in _SCALES:
            if self.index > 2 and self.peek(-3).isdecimal() and self.peek(-2) == "/":
                raise self.error(f"{token!r} after a fraction", "Write (1/2) million or 1/(2 million).")
            self.program += [_SCALES[token], MULTIPLY]
            text, shape = f"({text_as_atom} * {_SCALES[token]})", ATOM
        elif token in _ROOT_SUFFIXES:
            text, shape = self._root(text, _ROOT_SUFFIXES[token]), ATOM
        elif token[0] in SUPERSCRIPTS:
            exponent = token.translate(_SMALL_DIGITS)
            if not re.fullmatch("[+-]?[0-9]{1,99}", exponent) or self.peek(1) == "√":
                raise self.error("An unclear superscript", "Use ^ for a power, or root(x, n) for a root.")
            self.program += [count := int(exponent), POWER]
            text = f"{text_as_atom}^({count})" if count < 0 else f"{text_as_atom}^{count}"
        else:
            return None
        self.index += 1
        self.shape = shape
        return text

    def _is_percent(self) -> bool:
        following = self.peek(1)
        if following in CURRENCY_SIGNS and self.currency is None and not self.source.gap_before(self.index):
            return True  # 20% $50 is no remainder.
        if following == "%":
            raise self.error("A double percent sign", "Write mod for a remainder.")
        if self.starts_operand(following):
            text = self.source.text
            if "% " in text and " %" not in text and self.source.gap_before(self.index + 1):
                raise self.error("Expected an operator after %", "Write 20% of 50, or 20 mod 50.")
            return False
        if following in _SIGNS and self.source.gap_before(self.index):
            return bool(self.choose(Doubt.PERCENT_SIGN))
        return True

    def _power(self, base: str) -> str:
        chinese = self.peek(0) == "的"
        self.index += 1
        exponent = self.operand()
        if chinese:
            self.expect("次方")
        elif self._is_symbol(self.peek(0)) and not self.source.gap_before(self.index):
            exponent = self._with_juxtaposed(exponent)
        self.program.append(POWER)
        text = f"{base}^{self.atom(exponent)}"
        self.shape = COMPOUND
        return text

    def _primary(self, token: str) -> str:
        if token[:1] in NUMBER_STARTS:
            return self.number()
        if token in BRACKETS:
            text = self.atom(self._enclosed(BRACKETS[token]))
        elif token in _FUNCTION_BRACKETS:
            closer, name = _FUNCTION_BRACKETS[token]
            text = self._apply(name, [self._enclosed(closer)])
        elif token in CONSTANTS:
            self.index += 1
            self.program.append((CONSTANTS[token], 0))
            text = token
        elif token in _ROOTS:
            self.index += 1
            text = self.operand()
            text = self._root(
                self._with_juxtaposed(text) if self._is_symbol(self.peek(0)) else text, _ROOTS[token]
            )
        elif token in FUNCTIONS:
            text = self._call(token)
        elif base := re.fullmatch("log_?([0-9]{1,9})", token.translate(_SMALL_DIGITS)):
            argument = self._arguments(most=1)[0]
            self.program.append(int(base[1]))
            text = self._apply("log", [argument, base[1]])
        else:
            raise self.unexpected("a number")
        self.shape = ATOM
        return text

    def _enclosed(self, closer: str) -> str:
        outer, self.in_arguments = self.in_arguments, False
        self.index += 1
        text = self._expression()
        self.expect(closer)
        self.in_arguments = outer
        return text

    def _root(self, text: str, degree: int) -> str:
        if degree < 4:
            return self._apply("sqrt" if degree == 2 else "cbrt", [text])
        self.program.append(degree)
        return self._apply("root", [text, str(degree)])

    def _call(self, name: str) -> str:
        start = self.index
        _, fewest, most = FUNCTIONS[name]
        arguments = self._arguments(most)
        if most > _FEW and len(arguments) == 1 and re.match("0[0-9]{2}", self.peek(-2)):
            return self.atom(arguments[0])  # Whoever writes sum(1,000) hardly means 1 + 0.
        if not fewest <= len(arguments) <= most:
            wanted = (
                f"{fewest} or more" if most > _FEW else fewest if fewest == most else f"{fewest} or {most}"
            )
            problem = f"{name} takes {wanted} arguments but has {len(arguments)}"
            raise self.source.error(start, problem, ARGUMENTS_HINT)
        if self.peek(0) in ("°", "degrees") and self.peek(1) != "(":
            raise self.error("A degree sign after a function", "Write sin(30°), or degrees(asin(0.5)).")
        if name == "log" and len(arguments) == 1:
            name = "ln" if self.choose(Doubt.LOG) else "log10"
        return self._apply(name, arguments)

    def _apply(self, name: str, arguments: list[str]) -> str:
        self.program.append((FUNCTIONS[name].operation, len(arguments)))
        return f"{name}({', '.join(arguments)})"

    def _arguments(self, most: int) -> list[str]:
        self.index += 1
        if self.peek(0) not in BRACKETS:
            return [self._bare_argument()]
        if most == 1:
            return [self._enclosed(BRACKETS[self.peek(0)])]
        closers = [BRACKETS[self.peek(0)], *"]" * (most > _FEW and self._holds_list())]
        outer, self.in_arguments = self.in_arguments, True
        self.index += len(closers)
        arguments = [self._expression()]
        while self.tokens[self.index] == ",":
            self.index += 1
            arguments.append(self._expression())
        for closer in reversed(closers):
            self.expect(closer)
        self.in_arguments = outer
        return arguments

    def _holds_list(self) -> bool:
        """Whether the call's brackets hold just one [...], as in sum([1, 2])."""
        return self.peek(1) == "[" and self.peek(self._closer(self.index + 1) + 1 - self.index) in CLOSERS

    def _bare_argument(self) -> str:
        """The argument of sin 30° or ln 2."""
        if self.peek(-1) == "sec" and self.peek(0) in _SIGNS:  # Seconds, as in 90 sec + 30.
            raise self.unexpected("'('")
        text = self.operand()
        following = self.peek(1) if self.peek(0) in ("*", "/") else self.peek(0)
        continues = self.peek(0) in ("*", "/") or self._is_juxtaposed()
        if continues and following not in FUNCTIONS and self.choose(Doubt.BARE_ARGUMENT):
            return self.term(text)
        return text

    def expect(self, token: str) -> None:
        if self.tokens[self.index] != token:
            raise self.unexpected(repr(token))
        self.index += 1

    def unexpected(self, wanted: str) -> ToolError:
        return self.error(f"Expected {wanted} but found {self.found()}")


def _as_plain_number(algebra: Algebra, x: Number) -> Number:
    algebra.notes.add(Note.PLAIN_PERCENT)
    return x
