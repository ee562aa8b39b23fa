"""The normal, binomial and Poisson distributions."""

from fractions import Fraction
from statistics import NormalDist

from ..algebra import Algebra
from ..errors import Mismatch, too_large, undefined
from ..functions import combinations, factorial, integer
from ..rationals import HALF, Number
from .comparisons import order
from .grammar import Alias, Domain, Function, Grammar, Part, aliases
from .machine import Machine
from .roots import enclosed, estimate, narrowed

_BINOMIAL = "a binomial takes n trials, the chance p, and k successes"


def _erfc(algebra: Algebra, x: Number) -> Number:
    algebra.budget.check(costly=True)
    sign = algebra.sign(x)
    if sign < 0:  # One atom for both signs, so that they cancel.
        return algebra.subtract(2, algebra.atom("erfc", algebra.negate(x)))
    return algebra.atom("erfc", x) if sign else 1


def _standard(algebra: Algebra, x: Number, mean: Number, sd: Number) -> Number:
    if algebra.sign(sd) <= 0:
        raise undefined("A standard deviation must be positive.")
    return algebra.divide(algebra.subtract(x, mean), sd)


def _normcdf(algebra: Algebra, x: Number, mean: Number = 0, sd: Number = 1) -> Number:
    scaled = algebra.divide(_standard(algebra, x, mean, sd), algebra.negate(algebra.power(2, HALF)))
    return algebra.divide(_erfc(algebra, scaled), 2)


def _one_sided(algebra: Algebra, *arguments: Number) -> Number:
    if len(arguments) == 2:
        raise Mismatch("normcdf takes x, or x, mean and sd.", "For a range, write normcdf(b) - normcdf(a).")
    return _normcdf(algebra, *arguments)


def _normpdf(algebra: Algebra, x: Number, mean: Number = 0, sd: Number = 1) -> Number:
    height = algebra.exp(algebra.divide(algebra.power(_standard(algebra, x, mean, sd), 2), -2))
    return algebra.divide(
        height, algebra.multiply(sd, algebra.power(algebra.multiply(2, algebra.atom("pi")), HALF))
    )


def _norminv(machine: Machine, p: Number, mean: Number = 0, sd: Number = 1) -> Number:
    _standard(machine, 0, mean, sd)
    if machine.sign(p) <= 0 or order(machine, p, 1) >= 0:
        raise undefined("norminv needs a probability between 0 and 1.")
    if not (side := order(machine, p, HALF)):
        return mean
    tail = p if side < 0 else machine.subtract(1, p)
    if not 1e-300 < (rough := estimate(machine, tail)) < 0.5 - 1e-9:
        raise too_large("The probability is too near 0, 1/2 or 1.")
    guess = Fraction(NormalDist().inv_cdf(float(rough)))

    def excess(z: Fraction) -> Fraction:
        return estimate(machine, machine.subtract(_normcdf(machine, z), tail))

    z = enclosed(
        machine,
        *narrowed(machine, excess, guess * Fraction(1025, 1024), guess * Fraction(1023, 1024), machine.bits),
    )
    return machine.add(mean, machine.multiply(z, machine.multiply(sd, -side)))


def _trials(algebra: Algebra, n: Number, p: Number, k: Number) -> tuple[int, int]:
    if algebra.sign(p) < 0 or order(algebra, p, 1) > 0:
        raise undefined(f"The chance must be from 0 to 1: {_BINOMIAL}.")
    n, k = integer(algebra, n, "The count of trials"), integer(algebra, k, "The count of successes")
    if n < 0:
        raise undefined("The count of trials must not be negative.")
    return n, k


def _binompdf(algebra: Algebra, n: Number, p: Number, k: Number) -> Number:
    n, k = _trials(algebra, n, p, k)
    if not 0 <= k <= n:
        return 0
    chance = algebra.multiply(algebra.power(p, k), algebra.power(algebra.subtract(1, p), n - k))
    return algebra.multiply(combinations(algebra, n, k), chance)


def _binomcdf(algebra: Algebra, n: Number, p: Number, k: Number) -> Number:
    n, k = _trials(algebra, n, p, k)
    if not 0 <= k < n or p == 1:
        return int(k >= n)
    odds = algebra.divide(p, algebra.subtract(1, p))
    total: Number = 1  # Horner's rule on the ratios of neighbouring terms.
    for i in range(k, 0, -1):
        algebra.budget.check()
        total = algebra.add(1, algebra.multiply(total, algebra.multiply(odds, Fraction(n - i + 1, i))))
    return algebra.multiply(total, algebra.power(algebra.subtract(1, p), n))


def _poissonpdf(algebra: Algebra, mean: Number, k: Number) -> Number:
    if algebra.sign(mean) < 0:
        raise undefined("The mean of a Poisson distribution must not be negative.")
    weight = algebra.divide(algebra.power(mean, k), factorial(algebra, k))
    return algebra.multiply(weight, algebra.exp(algebra.negate(mean)))


def _binomial(name: str) -> Alias:
    """Calculators take n, p, k. If the chance comes last instead, the larger of the two counts is n."""

    def template(grammar: Grammar, given: dict[str, Part]) -> str:
        n, p, k = (given[each].text for each in "npk")
        if n.isdecimal() and p.isdecimal() and not k.isdecimal():
            return f"{name}(n=p, p=k, k=n)" if (len(n), n) < (len(p), p) else f"{name}(n=n, p=k, k=p)"
        return f"{name}(n, p, k)"

    return Alias("n p k", template)


def _switched(parameters: str, cumulative: str, single: str) -> Alias:
    def template(grammar: Grammar, given: dict[str, Part]) -> str:
        if (flag := given["cumulative"].text) not in ("true", "false", "1", "0"):
            raise grammar.error("The last argument must be TRUE or FALSE")
        return cumulative if flag in ("true", "1") else single

    return Alias(f"{parameters} cumulative", template)


def _between(grammar: Grammar, given: dict[str, Part]) -> str:
    """A calculator's normalcdf takes two bounds. With one or three arguments it has only the upper."""
    templates = {
        "a": "normcdf(a)",
        "ab": "normcdf(b) - normcdf(a)",
        "abc": "normcdf(a, b, c)",
        "abcd": "normcdf(b, c, d) - normcdf(a, c, d)",
    }
    return templates.get("".join(given), "normcdf()")  # Keywords left a gap, so the call is refused.


_NORMAL = "x mean=0 sd=1"

DOMAIN = Domain(
    functions={
        "normcdf": Function(_one_sided, _NORMAL, "normcdf(x, mean, sd) is the chance of x or less"),
        "normpdf": Function(_normpdf, _NORMAL),
        "norminv": Function(_norminv, "p mean=0 sd=1"),
        "erfc": Function(_erfc),
        "erf": Alias("x", "1 - erfc(x)"),
        "binomial_pdf": Function(_binompdf, "n p k", _BINOMIAL),
        "binomial_cdf": Function(_binomcdf, "n p k", f"{_BINOMIAL} or fewer"),
        "poissonpdf": Function(_poissonpdf, "mean k", "poissonpdf takes the mean, then the count"),
        "normalcdf": Alias("a b= c= d=", _between),
        **aliases("Φ norm.cdf norm_cdf normal_cdf pnorm normsdist", _NORMAL, "normcdf(x, mean, sd)"),
        **aliases("norm.pdf norm_pdf normal_pdf normalpdf dnorm", _NORMAL, "normpdf(x, mean, sd)"),
        **aliases("norm.sf", _NORMAL, "1 - normcdf(x, mean, sd)"),
        **aliases(
            "norm.ppf norm.inv norm.s.inv normsinv invnorm qnorm norm_ppf norm_inv normppf",
            "p mean=0 sd=1",
            "norminv(p, mean, sd)",
        ),
        **dict.fromkeys(
            ("norm.dist", "normdist"), _switched("x mean sd", "normcdf(x, mean, sd)", "normpdf(x, mean, sd)")
        ),
        "norm.s.dist": _switched("x", "normcdf(x)", "normpdf(x)"),
        **dict.fromkeys(
            ("binompdf", "binompmf", "binom_pmf", "binom_pdf", "binomial_pmf"), _binomial("binomial_pdf")
        ),
        **dict.fromkeys(("binomcdf", "binom_cdf"), _binomial("binomial_cdf")),
        **aliases("binom.pmf dbinom", "k n p", "binomial_pdf(n, p, k)"),
        **aliases("binom.cdf pbinom", "k n p", "binomial_cdf(n, p, k)"),
        **aliases("binom.sf", "k n p", "1 - binomial_cdf(n, p, k)"),
        **dict.fromkeys(
            ("binom.dist", "binomdist"), _switched("k n p", "binomial_cdf(n, p, k)", "binomial_pdf(n, p, k)")
        ),
        **aliases("poisson.pmf dpois", "k mean", "poissonpdf(mean, k)"),
    }
)
