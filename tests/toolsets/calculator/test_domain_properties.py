"""Seeded comparisons of each domain with `datetime`, `statistics`, numpy-financial and python-flint."""

import calendar
import math
import operator
import random
import statistics
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import numpy_financial as npf
import pytest
from flint import arb, ctx, fmpq, fmpz, fmpz_poly

from tests.toolsets.calculator.checks import result
from tiebeam import ToolError
from tiebeam.toolsets.calculator import evaluate


@pytest.fixture(params=range(2))
def rng(request):
    return random.Random(request.param)


def value(expression):
    return result(expression)["value"]


def exact(expression):
    found = result(expression)
    assert found["exact"] or "fraction" in found, expression
    return Fraction(found.get("fraction", found["value"]))


def near(expression, expected, tolerance=1e-9):
    assert float(value(expression)) == pytest.approx(float(expected), rel=tolerance, abs=1e-9), expression


def assert_rounds(text, ball):
    half_digit = Fraction(10) ** Decimal(text).as_tuple().exponent / 2
    error = abs(ball - arb(fmpq(*Fraction(text).as_integer_ratio())))
    assert error < arb(fmpq(*half_digit.as_integer_ratio())) * 1.000001, text


def some_day(rng):
    return date(1800, 1, 1) + timedelta(rng.randrange(130_000))


def written(rng, day):
    forms = [
        "%B %d, %Y",
        "%d %b %Y",
        "%A, %B %d, %Y",
        f"{day.year}年{day.month}月{day.day}日",
        "date(%Y, %m, %d)",
    ]
    forms += ["%Y-%m-%d"] * 3 * (1900 <= day.year < 2100) + ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"] * (
        day.day > 12
    )
    form = rng.choice(forms)
    return day.strftime(form) if form.isascii() else form  # On Windows, strftime knows only the code page.


def test_dates_agree_with_datetime(rng):
    for _ in range(80):
        first, second, count = some_day(rng), some_day(rng), rng.randint(0, 900)
        a, b = written(rng, first), written(rng, second)
        assert exact(f"{a} - {b}") == (first - second).days
        assert value(f"{a} + {count} days") == str(first + timedelta(count))
        assert value(f"{count} weeks before {a}") == str(first - timedelta(weeks=count))
        assert value(f"weekday({a})") == first.strftime("%A")
        year, month = divmod(first.year * 12 + first.month - 1 + count, 12)
        later = date(year, month + 1, min(first.day, calendar.monthrange(year, month + 1)[1]))
        moved = result(f"{a} + {count} months")
        assert (moved["value"], "clamped" in moved["reading"]) == (str(later), later.day != first.day)
        assert exact(f"{written(rng, later)} - {a} to months") == count


def test_working_days_agree_with_counting(rng):
    for _ in range(60):
        days = [(start := some_day(rng)), *(start + timedelta(n + 1) for n in range(rng.randrange(60)))]
        holidays = rng.choices(days, k=3)
        working = [day for day in days if day.weekday() < 5 and day not in holidays]
        first, last, *free = (written(rng, day) for day in (start, days[-1], *holidays))
        assert exact(f"workdays({first}, {last}, [{', '.join(free)}])") == len(working)
        if ahead := [day for day in working if day > start]:
            assert value(f"workday({first}, {len(ahead)}, [{', '.join(free)}])") == str(ahead[-1])


def test_busday_count_agrees_with_numpy(rng):
    for _ in range(40):
        start, end = (date(2027, 1, 1) + timedelta(rng.randrange(30)) for _ in range(2))
        assert int(result(f"np.busday_count('{start}', '{end}')")["value"]) == np.busday_count(start, end)


def test_zones_agree_with_zoneinfo(rng):
    zones = [
        "America/New_York",
        "Europe/London",
        "Asia/Kathmandu",
        "Australia/Lord_Howe",
        "America/Sao_Paulo",
    ]
    for _ in range(80):
        here, there = map(ZoneInfo, rng.sample(zones, 2))
        at = datetime(2015, 1, 1, rng.randint(4, 22), rng.randrange(60), tzinfo=here) + timedelta(
            rng.randrange(6000)
        )
        hours = rng.randrange(5000)
        text = f"{at:%Y-%m-%d %H:%M} {here}"
        assert value(f"{text} to {there}") == at.astimezone(there).isoformat()
        assert (
            value(f"{text} + {hours} h")
            == (at.astimezone(UTC) + timedelta(hours=hours)).astimezone(here).isoformat()
        )


def test_today_and_now_are_the_clocks():
    before = datetime.now(UTC).replace(microsecond=0)
    now, today = datetime.fromisoformat(value("now")), value("today in Pacific/Kiritimati")
    after = datetime.now(UTC)
    assert before <= now <= after
    assert today in {str(each.astimezone(ZoneInfo("Pacific/Kiritimati")).date()) for each in (before, after)}
    assert value("tomorrow - yesterday") == "2"


def test_statistics_agree_with_the_standard_library(rng):
    for _ in range(30):
        count = rng.randint(3, 12)
        xs, ys = ([Decimal(rng.randint(-9999, 9999)) / 10 for _ in range(count)] for _ in range(2))
        a, b = (f"[{rng.choice([', ', ',']).join(map(str, each))}]" for each in (xs, ys))
        fractions = list(map(Fraction, xs))
        for name in "mean", "median", "variance", "pvariance":
            assert exact(f"{name}({a})") == getattr(statistics, name)(fractions)
        for name in "stdev", "pstdev":
            near(f"{name}({a})", getattr(statistics, name)(xs))
        rank = rng.randint(2, 99)
        assert (
            exact(f"percentile({a}, {rank})")
            == statistics.quantiles(fractions, n=100, method="inclusive")[rank - 1]
        )
        floats = [list(map(float, each)) for each in (xs, ys)]
        near(f"correlation({a}, {b})", statistics.correlation(*floats))
        near(f"np.std({a}, ddof=1) + np.var({b})", np.std(floats[0], ddof=1) + np.var(floats[1]))
        for place, expected in enumerate(statistics.linear_regression(*floats)):
            near(f"linreg({a}, {b})[{place}]", expected)
        votes = rng.choices(range(4), k=7)
        assert value(f"mode({votes})").strip("[]") == str(sorted(statistics.multimode(votes))).strip("[]")


def test_distributions_agree_with_flint(rng):
    with ctx.workprec(1000):
        for _ in range(20):
            z, digits = rng.randint(-900, 900), rng.choice([5, 20, 60])
            assert_rounds(
                result(f"normcdf({z}/100)", digits)["value"], (-arb(z) / 100 / arb(2).sqrt()).erfc() / 2
            )
            p = rng.randint(1, 9999)
            assert_rounds(
                result(f"norminv({p}/10000)", digits)["value"], -(arb(p) / 5000).erfcinv() * arb(2).sqrt()
            )
            near(f"normpdf({z}, 50, 400)", statistics.NormalDist(50, 400).pdf(z))
            n, chance = rng.randint(1, 40), Fraction(rng.randint(0, 20), 20)
            k = rng.randint(0, n)
            terms = [math.comb(n, i) * chance**i * (1 - chance) ** (n - i) for i in range(k + 1)]
            assert exact(f"binom.pmf({k}, {n}, {chance})") == terms[-1]
            assert exact(f"BINOM.DIST({k}, {n}, {chance}, TRUE)") == sum(terms)


def test_money_agrees_with_numpy_financial(rng):
    for _ in range(15):
        rate, n, when = rng.randint(1, 200) / 10_000, rng.choice([2, 12, 60, 360]), rng.randint(0, 1)
        loan, left = rng.randint(2_000, 500_000), -rng.randint(0, 1_000)
        payment = round(float(npf.pmt(rate, n, loan, left, when)), 2) - 1
        near(f"PMT({rate}, {n}, {loan}, {left}, {when})", npf.pmt(rate, n, loan, left, when))
        near(f"PV({rate}, {n}, {payment}, {left}, {when})", npf.pv(rate, n, payment, left, when))
        near(f"FV({rate}, {n}, {payment}, {-loan}, {when})", npf.fv(rate, n, payment, -loan, when))
        near(f"NPER({rate}, {payment}, {loan}, {left}, {when})", npf.nper(rate, payment, loan, left, when))
        near(
            f"RATE({n}, {payment}, {loan}, {left}, {when})",
            npf.rate(n, payment, loan, left, when, rate, 1e-12),
            1e-6,
        )
        period = rng.randint(1, n)
        near(
            f"IPMT({rate}, {period}, {n}, {loan}, {left}, {when})",
            npf.ipmt(rate, period, n, loan, left, when),
            1e-7,
        )
        near(
            f"PPMT({rate}, {period}, {n}, {loan}, {left}, {when})",
            npf.ppmt(rate, period, n, loan, left, when),
            1e-6,
        )
        flows = [-loan, *(rng.randint(1, loan) for _ in range(rng.randint(1, 12)))]
        near(f"IRR({flows})", npf.irr(flows))
        near(f"NPV({rate}, {flows})", npf.npv(rate, [0, *flows]))
        near(f"npf.npv({rate}, {flows})", npf.npv(rate, flows))


def test_polynomial_roots_agree_with_flint(rng):
    for _ in range(60):
        p = fmpz_poly([1])
        for _ in range(rng.randint(1, 3)):
            coefficients = [rng.randint(-30, 30) for _ in range(rng.randint(1, 4))]
            p *= fmpz_poly([*coefficients, rng.randint(1, 9)]) ** rng.choice([1, 1, 2])
        equation = " + ".join(f"({n})x^{power}" for power, n in enumerate(p.coeffs())) + " = 0"
        with ctx.workprec(400):
            roots = sorted((root.real for root, _ in p.complex_roots() if root.imag == 0), key=float)
            if not roots:
                with pytest.raises(ToolError, match="no real solution"):
                    evaluate(equation)
                continue
            for text, root in zip(result(equation, 30)["solutions"], roots, strict=True):
                assert_rounds(text, root)


def test_other_roots_agree_with_flint(rng):
    with ctx.workprec(400):
        for _ in range(4):
            a, b = rng.randint(2, 900), rng.randint(101, 199)
            assert_rounds(result(f"({b}/100)^n = {a}", 40)["value"], arb(a).log() / (arb(b) / 100).log())
            assert_rounds(result(f"x * exp(x) = {a}", 40)["value"], arb(a).lambertw())


def test_integers_agree_with_flint_and_python(rng):
    operators = {"&": operator.and_, "|": operator.or_, "xor": operator.xor, "+": operator.add}
    for _ in range(60):
        n, other, shift = rng.getrandbits(rng.randint(2, 50)) + 2, rng.getrandbits(70), rng.randrange(70)
        assert value(f"factor({n})") == str(
            sorted(int(p) for p, count in fmpz(n).factor() for _ in range(count))
        )
        assert value(f"isprime({other})") == ("true" if fmpz(other).is_prime() else "false")
        symbol, function = rng.choice(list(operators.items()))
        assert exact(f"({n:#x} {symbol} ~{other:#b}) >> {shift}") == function(n, ~other) >> shift
        assert exact(f"{n:#o} | {other} & {n} << {shift} + 1") == n | other & n << shift + 1


# By the definitions in law, and not by Pint's tables.
INCH, POUND, GRAVITY = Fraction("0.0254"), Fraction("0.45359237"), Fraction("9.80665")
SIZES = [
    {
        "m": 1,
        "km": 1000,
        "inches": INCH,
        "ft": 12 * INCH,
        "mi": 63360 * INCH,
        "furlongs": 7920 * INCH,
        "nmi": 1852,
        "里": 500,
    },
    {"m^2": 1, "ha": 10**4, "acres": 43560 * 144 * INCH**2, "sq ft": 144 * INCH**2, "亩": Fraction(2000, 3)},
    {
        "L": 1,
        "m³": 1000,
        "US gallons": 231_000 * INCH**3,
        "imperial pints": Fraction("4.54609") / 8,
        "cc": Fraction(1, 1000),
    },
    {
        "kg": 1,
        "lb": POUND,
        "oz": POUND / 16,
        "stone": 14 * POUND,
        "long tons": 2240 * POUND,
        "tonnes": 1000,
        "斤": Fraction(1, 2),
    },
    {
        "J": 1,
        "kWh": 3_600_000,
        "kcal": 4184,
        "BTU": Fraction("1055.05585262"),
        "Nm": 1,
        "ft-lb": 12 * INCH * POUND * GRAVITY,
    },
    {
        "Pa": 1,
        "bar": 10**5,
        "atm": 101_325,
        "psi": POUND * GRAVITY / INCH**2,
        "mmHg": Fraction("133.322387415"),
    },
    {"bits": 1, "bytes": 8, "kB": 8000, "Gb": 10**9, "GB": 8 * 10**9, "MiB": 2**23},
    {"bps": 1, "Mbps": 10**6, "MB/s": 8 * 10**6, "GB/h": Fraction(8 * 10**9, 3600)},
    {"m/s": 1, "km/h": Fraction(5, 18), "mph": Fraction("0.44704"), "knots": Fraction(1852, 3600)},
    {
        "W": 1,
        "hp": 6600 * INCH * POUND * GRAVITY,
        "PS": 75 * GRAVITY,
        "BTU/h": Fraction("1055.05585262") / 3600,
    },
]


@pytest.mark.parametrize("sizes", SIZES, ids=lambda sizes: next(iter(sizes)))
def test_units_have_their_defined_sizes(sizes, rng):
    for name, size in sizes.items():
        (other, other_size), (target, target_size) = rng.choices(list(sizes.items()), k=2)
        a, b = rng.randint(1, 999), rng.randint(1, 999)
        assert (
            exact(f"{a} {name} - {b} {other} to {target}")
            == Fraction(a * size - b * other_size) / target_size
        )
