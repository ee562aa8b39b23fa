"""Statistics of lists."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cmp_to_key

from ..algebra import Algebra
from ..errors import Mismatch, undefined
from ..literals import NUMBER_STARTS, PERCENT
from ..rationals import HALF, Number
from ..readings import Doubt
from .calls import phrase_arguments
from .comparisons import order
from .grammar import Alias, Domain, Function, Grammar, Part, aliases
from .list_syntax import as_list
from .lists import listed, over_values, product
from .machine import General, Machine, Value

_SAMPLE, _POPULATION = "of a sample, over n - 1", "of the whole population, over n"
_LINE_FIELDS = ("slope", "intercept")
_INCLUSIVE = "percentiles are inclusive and interpolated"


def _sorted(machine: Machine, values: Sequence[Value]) -> list[Value]:
    if all(type(value) is int for value in values):
        return sorted(values)
    return sorted(values, key=cmp_to_key(lambda x, y: machine.apply(order, x, y)))


def _mean(algebra: Algebra, values: Sequence[Number]) -> Number:
    return algebra.divide(algebra.add(*values), len(values))


def _at_share(machine: Machine, share: Number, *values: Number) -> Number:
    if machine.sign(share) < 0 or order(machine, share, 1) > 0:
        raise Mismatch("A percentile is from 0 to 100, and a quantile from 0 to 1.")
    if not values:
        raise undefined("The list is empty.")
    ordered, place = _sorted(machine, values), machine.multiply(share, len(values) - 1)
    below = machine.floor(place)
    gap = machine.subtract(ordered[min(below + 1, len(values) - 1)], ordered[below])
    return machine.add(ordered[below], machine.multiply(gap, machine.subtract(place, below)))


def median(machine: Machine, *values: Number) -> Number:
    return _at_share(machine, HALF, *values)


def _quantile(machine: Machine, values: Value, share: Value) -> Value:
    numbers = [machine.number(value) for value in listed(values)]
    return machine.apply(lambda _, each: _at_share(machine, each, *numbers), share)


def _percentile(grammar: Grammar, given: dict[str, Part]) -> str:
    """A spreadsheet's rank runs to 1, and most others to 100."""
    rank = given["p"]
    is_share = rank.shape is PERCENT
    if not is_share and not re.fullmatch(r"0|(?!1(\.0*)?$)[1-9][0-9.]*|\[[0-9, ]+\]", rank.text):
        is_share = (grammar.word().isupper() and rank.text[0] == "0") or bool(grammar.choose(Doubt.RANK))
    return "quantile(x, p)" if is_share else "quantile(x, p / 100)"


def _ordinal_percentile(grammar: Grammar, text: str) -> str | None:
    """As in "90th percentile of [1, 2, 3]"."""
    if grammar.peek(0) not in ("st", "nd", "rd", "th") or not grammar.sees("percentile", "of", ahead=1):
        return None
    rank = grammar.left(text)
    grammar.index += 3
    if grammar.peek(0)[:1] in NUMBER_STARTS:
        values = grammar.part(
            lambda: as_list(grammar, list(map(grammar.place, phrase_arguments(grammar, "*"))))
        )
    else:
        values = grammar.part(grammar.operand)
    return grammar.expand("quantile(x, p / 100)", p=rank, x=values)


def _spread(machine: Machine, *values: Value) -> Value:
    ordered = _sorted(machine, values)
    return machine.apply(Algebra.add, ordered[-1], machine.apply(Algebra.subtracted, ordered[0]))


def _mode(machine: Machine, *values: Number) -> Value:
    counts = Counter(values)
    most = max(counts.values())
    modes = [value for value, count in counts.items() if count == most]
    if len(modes) == 1:
        return modes[0]
    machine.notes.add("several values are equally common")
    return _sorted(machine, modes)


def _co_deviation(algebra: Algebra, xs: Sequence[Number], ys: Sequence[Number]) -> Number:
    """The sum of products of deviations from the means. Exact numbers lose nothing by this short form."""
    products = []
    for x, y in zip(xs, ys, strict=True):
        algebra.budget.check()
        products.append(algebra.multiply(x, y))
    return algebra.subtract(algebra.add(*products), algebra.multiply(algebra.add(*xs), _mean(algebra, ys)))


def variance(algebra: Algebra, *values: Number) -> Number:
    return algebra.divide(_co_deviation(algebra, values, values), len(values) - 1)


def pvariance(algebra: Algebra, *values: Number) -> Number:
    return algebra.divide(_co_deviation(algebra, values, values), len(values))


def stdev(algebra: Algebra, *values: Number) -> Number:
    return algebra.power(variance(algebra, *values), HALF)


def pstdev(algebra: Algebra, *values: Number) -> Number:
    return algebra.power(pvariance(algebra, *values), HALF)


def _positive(algebra: Algebra, values: Sequence[Number]) -> Sequence[Number]:
    if any(algebra.sign(value) <= 0 for value in values):
        raise undefined("A geometric or harmonic mean needs positive values.")
    return values


def _geomean(algebra: Algebra, *values: Number) -> Number:
    return algebra.power(product(algebra, *_positive(algebra, values)), algebra.divide(1, len(values)))


def _harmean(algebra: Algebra, *values: Number) -> Number:
    return algebra.divide(1, _mean(algebra, [algebra.divide(1, x) for x in _positive(algebra, values)]))


def _pairs(machine: Machine, *lists: Value) -> list[list[Number]]:
    xs, ys = ([machine.number(value) for value in listed(each)] for each in lists)
    if len(xs) != len(ys) or len(xs) < 2:
        raise undefined("The two lists need the same length, of 2 or more.")
    return [xs, ys]


def _squared_deviations(machine: Machine, values: Sequence[Number]) -> Number:
    if (total := _co_deviation(machine, values, values)) == 0:
        raise undefined("All values of a list are the same, so there is no correlation or line.")
    return total


def _covariance(machine: Machine, *lists: Value) -> Number:
    xs, ys = _pairs(machine, *lists)
    return machine.divide(_co_deviation(machine, xs, ys), len(xs) - 1)


def _correlation(machine: Machine, *lists: Value) -> Number:
    xs, ys = _pairs(machine, *lists)
    scale = machine.multiply(_squared_deviations(machine, xs), _squared_deviations(machine, ys))
    return machine.divide(_co_deviation(machine, xs, ys), machine.power(scale, HALF))


def _line(machine: Machine, *lists: Value) -> list[Number]:
    xs, ys = _pairs(machine, *lists)
    slope = machine.divide(_co_deviation(machine, xs, ys), _squared_deviations(machine, xs))
    return [slope, machine.subtract(_mean(machine, ys), machine.multiply(slope, _mean(machine, xs)))]


def _of_line(place: int) -> Alias:
    """A spreadsheet takes y first, and most code takes x first."""

    def template(grammar: Grammar, given: dict[str, Part]) -> str:
        first = given["a"].text.lower()[:1]
        y_first = first == "y" if first in "xy" else grammar.word().isupper() or grammar.choose(Doubt.DIALECT)
        return f"linreg({'b, a' if y_first else 'a, b'})[{place}]"

    return Alias("a b", template)


def _field_of_line(grammar: Grammar, text: str) -> str | None:
    """As in linregress(xs, ys).slope."""
    field = grammar.peek(1)
    if grammar.peek(0) != "." or field not in _LINE_FIELDS or not text.lstrip("(").startswith("linreg("):
        return None
    grammar.index += 2
    return grammar.expand(f"line[{_LINE_FIELDS.index(field)}]", line=grammar.left(text))


def _either(sample: str, population: str) -> Alias:
    return Alias("*", lambda grammar, _: population if grammar.choose(Doubt.SAMPLE) else sample)


def _numpy(sample: str, population: str) -> Alias:
    def template(grammar: Grammar, given: dict[str, Part]) -> str:
        if given["axis"].text != "0" or given["ddof"].text not in ("0", "1"):
            raise grammar.error("Only ddof=0 and ddof=1 are known, and no axis")
        return f"{sample if given['ddof'].text == '1' else population}(x)"

    return Alias("x axis=0 ddof=0", template)


def _polyfit(grammar: Grammar, given: dict[str, Part]) -> str:
    if given["deg"].text != "1":
        raise grammar.error("Only a line, of degree 1, can be fitted")
    return "linreg(x, y)"


DOMAIN = Domain(
    functions={
        "median": over_values(median),
        "mode": over_values(_mode),
        "variance": over_values(variance, 2, f"variance is {_SAMPLE}"),
        "stdev": over_values(stdev, 2, f"stdev is {_SAMPLE}"),
        "pvariance": over_values(pvariance, 1, f"pvariance is {_POPULATION}"),
        "pstdev": over_values(pstdev, 1, f"pstdev is {_POPULATION}"),
        "geomean": over_values(_geomean),
        "harmean": over_values(_harmean),
        "spread": over_values(General(_spread), 1, "spread is the greatest value minus the least"),
        "np.ptp": Alias("x", "spread(x)"),
        "sorted": over_values(General(lambda machine, *values: _sorted(machine, values))),
        "quantile": Function(General(_quantile), "x q", _INCLUSIVE),
        "percentile": Alias("x p", _percentile),
        "covariance": Function(General(_covariance), "xs ys", f"covariance is {_SAMPLE}"),
        "correlation": Function(General(_correlation), "xs ys"),
        "linreg": Function(General(_line), "xs ys", "linreg(xs, ys) is [slope, intercept], by least squares"),
        "slope": _of_line(0),
        "intercept": _of_line(1),
        **dict.fromkeys(("std", "sd"), _either("stdev", "pstdev")),
        "var": _either("variance", "pvariance"),
        "np.std": _numpy("stdev", "pstdev"),
        "np.var": _numpy("variance", "pvariance"),
        "np.percentile": Alias("x q", "quantile(x, q / 100)"),
        "np.average": Alias(
            "x weights=",
            lambda _, given: "dot(x, weights) / sum(weights)" if "weights" in given else "mean(x)",
        ),
        "np.polyfit": Alias("x y deg", _polyfit),
        "percentile.inc": Alias("x q", "quantile(x, q)"),
        "forecast": Alias("x ys xs", "dot(linreg(xs, ys), [x, 1])"),
        "iqr": Alias("x", "quantile(x, 0.75) - quantile(x, 0.25)"),
        **dict.fromkeys(("quartile", "quartile.inc"), Alias("x q", "quantile(x, q / 4)")),
        **dict.fromkeys(
            ("corr", "correl", "pearson", "pearsonr", "np.corrcoef"), Alias("xs ys", "correlation(xs, ys)")
        ),
        **dict.fromkeys(
            ("linear_regression", "linregress", "linfit", "regression"), Alias("xs ys", "linreg(xs, ys)")
        ),
        "covariance.s": Alias("xs ys", "covariance(xs, ys)"),
        **aliases("stdev.s", "*", "stdev"),
        **aliases("stdev.p stdevp", "*", "pstdev"),
        **aliases("var.s", "*", "variance"),
        **aliases("var.p varp pvar", "*", "pvariance"),
        **aliases("multimode mode.sngl", "*", "mode"),
        **aliases("geometric_mean gmean", "*", "geomean"),
        **aliases("harmonic_mean hmean", "*", "harmean"),
        **aliases("sort", "*", "sorted"),
    },
    suffixes=[_ordinal_percentile, _field_of_line],
)
