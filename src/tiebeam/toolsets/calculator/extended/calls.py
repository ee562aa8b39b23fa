"""Calls: arguments by position or keyword, other programs' names, and phrases such as "mean of 1, 2 and 3"."""

import re

from ..errors import ARGUMENTS_HINT
from ..functions import FUNCTIONS
from ..literals import ATOM, NUMBER_STARTS
from ..parser import BRACKETS
from .grammar import Alias, Binding, Domain, Function, Grammar, Level, Part, unwrapped
from .list_syntax import items, separated
from .machine import General, Machine, Value
from .scanner import DATE, NAME

# A library's function has the meaning of the plain one unless a domain lists it under its full name.
_LIBRARIES = (
    (r"numpy\.", "np."),
    (r"numpy_financial\.", "npf."),
    (r"(?:scipy\.)?(?:stats|special)\.|fractions\.|decimal\.|datetime\.(?=date|timedelta)", ""),
    (r"sp\.", "sympy."),
)
_PLAIN_NAMES = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "power": "pow", "binomial": "comb"}
_KEYWORDS = {
    "loc": "mean",
    "mu": "mean",
    "scale": "sd",
    "sigma": "sd",
    "std": "sd",
    "when": "type",
    "decimals": "places",
    "ndigits": "places",
}


def _resolved(grammar: Grammar, token: str) -> str | None:
    for prefix, short in _LIBRARIES if "." in token else ():
        token = re.sub(f"^(?:{prefix})", short, token)
    if token in grammar.language.functions:
        return token
    library, _, name = token.partition(".")
    name = _PLAIN_NAMES.get(name, name)
    if library in ("math", "np", "npf", "statistics", "sympy") and grammar.is_function(name):
        return name
    return None


def _call(grammar: Grammar) -> str | None:
    token, start = grammar.peek(0), grammar.index
    if token == NAME:
        binding = grammar.scope.get(grammar.word())
        return _own_call(grammar, binding) if binding and binding.parameters is not None else None
    is_phrase = grammar.peek(1) in ("of", "from") or (_is_literal(grammar.peek(1)) and token not in FUNCTIONS)
    name = _resolved(grammar, token) or (token if is_phrase and token in FUNCTIONS else None)
    if name is None or not (is_phrase or grammar.peek(1) in BRACKETS):
        return None
    function = grammar.language.functions.get(name) or _plain(name)
    grammar.index += 1
    if is_phrase:
        while grammar.take("of", "the", "all", "integers", "numbers", "from"):
            pass
        arguments, keywords = phrase_arguments(grammar, function.parameters), dict[str, Part]()
    elif grammar.peek(0) == "[":
        arguments, keywords = [grammar.part(grammar.operand)], {}
    else:
        arguments, keywords = _arguments(grammar, function.parameters, in_doubt=token in FUNCTIONS)
    if function.parameters == "*":
        if keywords or not arguments or (not arguments[1:] and re.fullmatch("[0-9.]+", arguments[0].text)):
            raise grammar.source.error(start, f"{name} takes a list, or 2 or more values", ARGUMENTS_HINT)
        named = {str(place): argument for place, argument in enumerate(arguments)}
    else:
        named = _matched(grammar, start, function, arguments, keywords)
    if isinstance(function, Alias):
        with grammar.at(start):
            template = (
                function.template if isinstance(function.template, str) else function.template(grammar, named)
            )
        if function.parameters == "*":
            return _emit(grammar, template, list(named.values()))
        # A rate such as 5% is a plain number in a formula.
        return grammar.expand(template, **{key: part._replace(shape=ATOM) for key, part in named.items()})
    return _emit(grammar, name, list(named.values()))


def _is_literal(token: str) -> bool:
    return token[:1] in NUMBER_STARTS or token in (DATE, "today", "tomorrow", "yesterday")


def _plain(name: str) -> Function:
    operation, fewest, most = FUNCTIONS[name]
    return Function(operation, " ".join(["x", "y", "z"][:fewest] + ["places="] * (most - fewest)))


def _emit(grammar: Grammar, name: str, arguments: list[Part]) -> str:
    function = grammar.language.functions.get(name) or _plain(name)
    if isinstance(function, Alias):
        return _emit(grammar, str(function.template), arguments)
    if function.note:
        grammar.notes.add(function.note)
    texts = [unwrapped(grammar.place(argument)) for argument in arguments]
    return grammar.emit(function.operation, len(texts), f"{name}({', '.join(texts)})")


def _arguments(grammar: Grammar, parameters: str, in_doubt: bool) -> tuple[list[Part], dict[str, Part]]:
    arguments: list[Part] = []
    keywords: dict[str, Part] = {}
    closer = BRACKETS[grammar.peek(0)]
    several = " " in parameters or parameters == "*"
    separate = not in_doubt and separated(grammar, is_range=parameters.startswith("start stop"))
    with grammar.inside_brackets(arguments=several, separate=separate):
        grammar.index += 1
        if comprehension := items(grammar):
            arguments.append(comprehension)
        while not comprehension and grammar.peek(0) != closer:
            if grammar.peek(1) == "=" and (word := grammar.word().lower()).isidentifier():
                grammar.index += 2
                keywords[_KEYWORDS.get(word, word)] = grammar.right()
            elif grammar.peek(0) == "," and parameters.split()[len(arguments) :][:1] in (["pv=0"], ["fv=0"]):
                arguments.append(Part("0", [0]))  # Left empty, as a spreadsheet allows.
            elif keywords:
                raise grammar.unexpected("a keyword")
            else:
                arguments.append(grammar.right())
            if not grammar.take(","):
                break
        grammar.expect(closer)
    return arguments, keywords


def phrase_arguments(grammar: Grammar, parameters: str) -> list[Part]:
    """The arguments of a phrase such as "mean of 1, 2 and 3", which runs to the end of its bracket."""
    if " " not in parameters and parameters != "*":
        return [grammar.closing_operand()]
    if comprehension := items(grammar):
        return [comprehension]
    with grammar.setting(in_arguments=True):
        arguments = [grammar.right(Level.CONVERSION)]
        while grammar.take(",") | grammar.take("and"):
            arguments.append(grammar.right(Level.CONVERSION))
    return arguments


def _matched(
    grammar: Grammar, start: int, function: Function | Alias, arguments: list[Part], keywords: dict[str, Part]
) -> dict[str, Part]:
    """The arguments by parameter, in order. "fv=0" has a default; "guess=" may just be missing."""
    parameters = [parameter.partition("=") for parameter in function.parameters.split()]
    names = [name for name, _, _ in parameters]
    if "k" in names and "x" in keywords and "k" not in keywords:  # A count of successes.
        keywords["k"] = keywords.pop("x")
    given = dict(zip(names, arguments, strict=False))
    missing = [name for name, optional, _ in parameters if not optional and name not in given | keywords]
    if missing or len(arguments) > len(names) or not keywords.keys() <= set(names) - given.keys():
        usage = ", ".join(f"[{name}]" if optional else name for name, optional, _ in parameters)
        problem = f"The arguments do not fit {grammar.source.word(start)}({usage})"
        raise grammar.source.error(start, problem, ARGUMENTS_HINT)
    given |= keywords
    last = max(map(names.index, given), default=0) if isinstance(function, Function) else len(names)
    defaults = {name: Part(text, [int(text)]) for name, _, text in parameters[:last] if text}
    return {name: (defaults | given)[name] for name in names if name in defaults | given}


def _own_call(grammar: Grammar, function: Binding) -> str:
    name, start = grammar.word(), grammar.index
    grammar.index += 1
    if grammar.peek(0) != "(":
        raise grammar.unexpected("'('")
    parameters = " ".join(f"x{place}" for place, _ in enumerate(function.parameters or (), 1))
    arguments, keywords = _arguments(grammar, parameters, in_doubt=True)
    named = _matched(grammar, start, Alias(parameters, ""), arguments, keywords)
    texts = [unwrapped(grammar.place(argument)) for argument in named.values()]
    if function.has_units:
        grammar.last_unit = grammar.index - 1
    return grammar.emit(General(_run_body, function), len(texts), f"{name}({', '.join(texts)})")


def _run_body(function: Binding, machine: Machine, *values: Value) -> Value:
    machine.slots.update(zip(function.parameters or (), values, strict=True))
    return machine.run(function.body)


DOMAIN = Domain(operands=[_call])
