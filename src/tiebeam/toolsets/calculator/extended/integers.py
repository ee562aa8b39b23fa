"""Integers as programmers use them: other bases, bits, primes and factors."""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable
from itertools import count

from ..errors import too_large, undefined
from ..functions import integer
from ..limits import MAX_EXACT_BITS, MAX_ITEMS, Budget, too_many_digits
from ..literals import NUMBER_STARTS
from ..rationals import Number
from ..readings import Doubt
from ..tokens import END
from .grammar import Alias, Continuation, Domain, Function, Grammar, Level, Part, question, unwrapped
from .machine import Machine
from .scanner import RADIX, STRING

_BASES = {"hex": "hex", "hexadecimal": "hex", "bin": "bin", "binary": "bin", "oct": "oct", "octal": "oct"}
_RADIXES = {"hex": 16, "bin": 2, "oct": 8}
_BIT_TOKENS = frozenset((RADIX, "&", "<<", ">>", "~", "xor", "hex", "bin", "binary"))
# The Miller-Rabin test with these bases is a proof below this number (Sorenson and Webster, 2015).
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41)
_PROVEN_BELOW = 3_317_044_064_679_887_385_961_981
_MAX_PRIME_BITS = 2_048
_TRIAL_DIVISORS = 1_000


def _whole(machine: Machine, x: Number) -> int:
    return integer(machine, x, "The argument")


def _bitwise(function: Callable[[int, int], int]) -> Callable[[Machine, Number, Number], int]:
    def operation(machine: Machine, *pair: Number) -> int:
        x, y = (integer(machine, n, "Each side of a bit operation") for n in pair)
        if function in (operator.lshift, operator.rshift) and y < 0:
            raise undefined("A shift cannot be negative.")
        if function is operator.lshift and x.bit_length() + y > MAX_EXACT_BITS:
            raise too_many_digits("The result")
        if min(x, y) < 0:
            machine.notes.add("integers have no fixed width, and negative ones are in two's complement")
        return function(x, y)

    return operation


def _infix(level: Level, function: Callable[[int, int], int]) -> tuple[Level, Continuation]:
    operation = _bitwise(function)

    def read(grammar: Grammar, left: str) -> str | None:
        symbol, left = grammar.peek(0), grammar.atom(left)
        if symbol == "|" and grammar.in_bars:
            return None
        grammar.index += 1
        return grammar.emit(operation, 2, f"({left} {symbol} {grammar.atom(grammar.expression(level + 1))})")

    return level, read


def prepare(grammar: Grammar) -> None:
    """Among bit operations, settle what ^, AND and OR mean before they are read."""
    tokens, source = grammar.tokens, grammar.source
    if grammar.vocabulary.isdisjoint(("<", ">", "<=", ">=", "==", "!=", "true", "false", "between")):
        for word, symbol in ("AND", "&"), ("OR", "|"), ("NOT", "~"):
            for index in source.places.get(word, ()):
                tokens[index] = symbol
    before_bar = tokens[tokens.index("|") - 1] if "|" in tokens else END  # No operand precedes |x|.
    if _BIT_TOKENS.isdisjoint(tokens) and not (before_bar[-1:].isalnum() or before_bar == ")"):
        return
    for index, token in enumerate(tokens):
        grammar.budget.check()
        if token == "^" and source.plain(index) == "^":
            is_power_of_two = tokens[index - 1] == "2" and tokens[index + 1] != RADIX
            if not (is_power_of_two and not source.gap_before(index)) and grammar.choose(Doubt.XOR):
                tokens[index] = "xor"
        elif (
            re.match("0[0-9]", token)
            and tokens[index - 1][-1:] != ","
            and _BASES.keys().isdisjoint((tokens[index - 1], tokens[index + 1]))
        ):
            raise source.error(index, "A leading zero among bit operations", "Write 0o755 or 0b0101.")


def without_doubtful_powers(reading: str) -> str:
    """The reading with ** for ^ if it has bit operations, among which ^ could mean exclusive or."""
    has_bits = re.search(r"[&|~]|<<|>>|\b(?:0[xbo]|(?:xor|hex|bin)\b)", reading)
    return reading.replace("^", "**") if has_bits else reading


def _in_base(grammar: Grammar, digits: str, base: int) -> str:
    if len(digits) * math.log2(max(base, 2)) > MAX_EXACT_BITS:
        raise too_many_digits("A number")
    try:
        value = int(digits, base)
    except ValueError:
        raise grammar.error(f"{digits[:30]!r} is no number in that base") from None
    return grammar.place(Part(digits if not base else f"({value})" if value < 0 else str(value), [value]))


def _operand(grammar: Grammar) -> str | None:
    token, text, size = grammar.peek(0), None, 1
    if token == RADIX:
        text = _in_base(grammar, grammar.source.plain(grammar.index), 0)
    elif (
        token in ("int", "parseint")
        and grammar.peek(2) == STRING
        and grammar.peek(3) == ","
        and grammar.peek(5) == ")"
    ):
        base = grammar.peek(4)
        digits = grammar.source.plain(grammar.index + 2)[1:-1][:99]
        text, size = _in_base(grammar, digits, int(base) if base.isdecimal() and len(base) < 3 else 1), 6
    elif token in _BASES and grammar.peek(1) != "(" and grammar.peek(2) in ("to", "in"):  # binary 1010 to hex
        text, size = _in_base(grammar, grammar.word(1), _RADIXES[_BASES[token]]), 2
    elif grammar.peek(1) in _BASES and grammar.peek(2) in ("to", "in") and grammar.word().isalnum():
        text, size = _in_base(grammar, grammar.word(), _RADIXES[_BASES[grammar.peek(1)]]), 2
    elif grammar.take("~"):
        is_alone = _BIT_TOKENS.isdisjoint(grammar.vocabulary - {"~"}) and "|" not in grammar.vocabulary
        if is_alone and grammar.peek(0)[:1] in NUMBER_STARTS and len(grammar.tokens) > 3:
            raise grammar.error("~ may mean 'about' or 'not'", "Leave it out, or write ~(5).")
        grammar.notes.add("~x is -x - 1")
        return grammar.emit(lambda machine, x: ~_whole(machine, x), 1, f"(~({unwrapped(grammar.operand())}))")
    if text is not None:
        grammar.index += size
    return text


def _to_base(grammar: Grammar, left: str) -> str | None:
    name = _BASES.get(grammar.peek(0))
    if grammar.peek(0) == "base":
        name = {"16": "hex", "2": "bin", "8": "oct", "10": "decimal"}.get(grammar.peek(1))
        grammar.index += bool(name)
    elif grammar.peek(0) in ("decimal", "dec"):
        if left.isdecimal() and left == grammar.peek(-2):
            raise grammar.error("The base of the number is not given", "Write 0b1010, 0o17 or 0xff.")
        name = "decimal"
    if name is None:
        return None
    grammar.index += 1
    return grammar.expand("x" if name == "decimal" else f"{name}(x)", x=grammar.left(left))


def _is_prime(budget: Budget, n: int) -> bool:
    if n < 2 or any(n % p == 0 for p in _WITNESSES):
        return n in _WITNESSES
    if n.bit_length() > _MAX_PRIME_BITS:
        raise too_large(f"Primes are tested up to 2^{_MAX_PRIME_BITS}.")
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    for witness in _WITNESSES:
        budget.check(costly=n.bit_length() > 256)
        x = pow(witness, (n - 1) >> twos, n)
        if x != 1 and n - 1 not in (x, *(x := x * x % n for _ in range(twos - 1))):
            return False
    return True


def _prime(machine: Machine, n: int) -> bool:
    is_prime = _is_prime(machine.budget, n)
    if is_prime and n >= _PROVEN_BELOW:
        machine.notes.add("a prime of this size is probable, not proven")
    return is_prime


def _divisor(budget: Budget, n: int) -> int:
    """A proper divisor of a composite, by Pollard's rho."""
    if n % (root := math.isqrt(n)) == 0:
        return root
    for shift in count(1):
        slow, fast, found = 2, 2, 1
        while found == 1:
            budget.check()
            slow = (slow * slow + shift) % n
            fast = (((fast * fast + shift) % n) ** 2 + shift) % n
            found = math.gcd(slow - fast, n)
        if found < n:
            break
    return found


def _factors(machine: Machine, x: Number) -> list[int]:
    if (n := _whole(machine, x)) < 1:
        raise undefined("Only a positive integer has prime factors.")
    primes = []
    for small in range(2, min(n, _TRIAL_DIVISORS)):
        while n % small == 0:
            machine.budget.check()
            primes.append(small)
            n //= small
    pending = [n] * (n > 1)
    while pending:
        machine.budget.check()
        if _prime(machine, n := pending.pop()):
            primes.append(n)
        else:
            pending += (divisor := _divisor(machine.budget, n)), n // divisor
    return sorted(primes)


def _divisors(machine: Machine, x: Number) -> list[int]:
    powers = Counter(_factors(machine, x))
    if math.prod(n + 1 for n in powers.values()) > MAX_ITEMS:
        raise too_large(f"The number has more than {MAX_ITEMS} divisors.")
    found = [1]
    for prime, most in powers.items():
        found = [machine.hold(divisor * prime**n) for divisor in found for n in range(most + 1)]
    return sorted(found)


def _next_prime(machine: Machine, x: Number) -> int:
    return next(n for n in count(max(machine.floor(x), 1) + 1) if _prime(machine, n))


def _choose(grammar: Grammar, left: str) -> str | None:
    """As in 52 choose 5 and 5C2."""
    name = grammar.peek(0)
    if name not in ("comb", "perm") or not grammar.peek(1).isdecimal() or not left.isdecimal():
        return None
    n = grammar.left(left)
    grammar.index += 1
    return grammar.expand(f"{name}(n, k)", n=n, k=grammar.part(grammar.number))


DOMAIN = Domain(
    functions={
        "hex": Function(lambda machine, x: hex(_whole(machine, x))),
        "bin": Function(lambda machine, x: bin(_whole(machine, x))),
        "oct": Function(lambda machine, x: oct(_whole(machine, x))),
        "isprime": Function(lambda machine, x: _prime(machine, _whole(machine, x))),
        "nextprime": Function(_next_prime),
        "factor": Function(_factors),
        "divisors": Function(_divisors),
        "popcount": Function(lambda machine, x: _whole(machine, x).bit_count()),
        "is_prime": Alias("x", "isprime(x)"),
        "next_prime": Alias("x", "nextprime(x)"),
        **dict.fromkeys(("factorize", "factorise", "factorint", "prime_factors"), Alias("x", "factor(x)")),
        "primefactors": Alias("x", "[p for p in divisors(x) if isprime(p)]"),
        "factors": Alias(
            "x", lambda grammar, _: "divisors(x)" if grammar.choose(Doubt.FACTORS) else "factor(x)"
        ),
        **{f"bit{name}": Alias("x y", f"x {sign} y") for name, sign in (("and", "&"), ("or", "|"))},
        **dict.fromkeys(("xor", "bitxor"), Alias("x y", "x xor y")),
    },
    operands=[_operand],
    suffixes=[_choose],
    infixes={
        "|": _infix(Level.BIT_OR, operator.or_),
        "xor": _infix(Level.BIT_XOR, operator.xor),
        "&": _infix(Level.BIT_AND, operator.and_),
        "<<": _infix(Level.SHIFT, operator.lshift),
        ">>": _infix(Level.SHIFT, operator.rshift),
        "is prime": question("isprime"),
    },
    targets=[_to_base],
)
