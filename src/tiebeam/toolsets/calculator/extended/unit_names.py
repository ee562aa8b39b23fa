"""The units that are known, and their spellings.

Pint has the sizes. Its names are not taken as they come: to Pint `Nm` counts yarn, `Gb` is the gilbert, `pcs`
are parsecs and `bps` is the baud. And its acre, furlong, chain, rod and fathom rest on the survey foot, which
was retired in 2023, so they are given here in international feet.
"""

from typing import NamedTuple

from ..readings import Doubt

# label = Pint's expression: other spellings. Words may have any case, and a plural in s.
_TABLE = """
m = meter: meter, metre, 米, 公尺
km = kilometer: kilometer, kilometre, kms, 公里, 千米
dm = decimeter: decimeter, decimetre, 分米
cm = centimeter: centimeter, centimetre, 厘米, 公分
mm = millimeter: millimeter, millimetre, 毫米
µm = micrometer: micrometer, micrometre, micron, um, 微米
nm = nanometer: nanometer, nanometre, 纳米
angstrom = angstrom: Å
inch = inch: in, inches, 英寸
ft = foot: foot, feet, 英尺
yd = yard: yard, yds, 码
mi = mile: mile, 英里
nmi = nautical_mile: nautical mile, 海里
furlong = 660 * foot:
chain = 66 * foot:
rod = 33 * foot / 2:
fathom = 6 * foot:
au = astronomical_unit: AU, astronomical unit
ly = light_year: light year, lightyear, 光年
里 = 500 * meter: 华里, 市里
丈 = 10 * meter / 3:
尺 = meter / 3: 市尺
寸 = meter / 30: 市寸
ha = hectare: hectare, 公顷
acre = 43560 * foot ** 2: ac, 英亩
亩 = 2000 * meter ** 2 / 3: mu
L = liter: l, liter, litre, ltr, 升, 公升
dL = deciliter: deciliter, decilitre
cL = centiliter: centiliter, centilitre
mL = milliliter: milliliter, millilitre, cc, 毫升
µL = microliter: microliter, microlitre, uL
US_gal = gallon: us gal, us gallon, us liquid gallon
US_qt = quart: us qt, us quart
US_pt = pint: us pt, us pint
US_cup = cup: us cup
US_floz = fluid_ounce: us fl oz, us floz, us fluid ounce
US_tbsp = tablespoon: us tbsp, us tablespoon
US_tsp = teaspoon: us tsp, us teaspoon
UK_gal = imperial_gallon: uk gal, uk gallon, imperial gal, imperial gallon, imp gal
UK_qt = imperial_quart: uk qt, uk quart, imperial quart
UK_pt = imperial_pint: uk pt, uk pint, imperial pint
UK_cup = imperial_cup: uk cup, imperial cup
UK_floz = imperial_fluid_ounce: uk fl oz, uk fluid ounce, imperial fl oz, imperial fluid ounce
metric_cup = 250 * milliliter: metric cup
metric_tbsp = 15 * milliliter: metric tbsp, metric tablespoon
metric_tsp = 5 * milliliter: metric tsp, metric teaspoon
bbl = oil_barrel: oil barrel
kg = kilogram: kilogram, kilo, kgs, 千克, 公斤
g = gram: gram, gramme, 克
mg = milligram: milligram, 毫克
µg = microgram: microgram, ug, mcg, 微克
ng = nanogram: nanogram
tonne = metric_ton: t, metric ton, metric tonne, 吨, 公吨
short_ton = short_ton: short ton, us ton
long_ton = long_ton: long ton, uk ton, imperial ton
lb = pound: lbs, lbm, pound, 磅
oz = ounce: ounce, 盎司
ozt = troy_ounce: troy ounce, troy oz
stone = stone: st
carat = carat: ct, 克拉
grain = grain:
斤 = 500 * gram: 市斤, jin
市两 = 50 * gram: 两
ms = millisecond: millisecond, msec, 毫秒
µs = microsecond: microsecond, us
ns = nanosecond: nanosecond
ps = picosecond: picosecond
K = kelvin: kelvin, ° k, deg k, degrees kelvin, 开尔文
°C = degC: C, c, ° c, degc, celsius, centigrade, deg c, degree c, degrees c, degree celsius, 摄氏度
°F = degF: F, f, ° f, degf, fahrenheit, deg f, degree f, degrees f, degree fahrenheit, 华氏度
°R = degR: rankine, ° r
delta_degC = delta_degC:
delta_degF = delta_degF:
mph = mile / hour: MPH
kph = kilometer / hour: kmh, kmph
knot = knot: kn, kts
US_mpg = mile / gallon: us mpg, mpg us
UK_mpg = mile / imperial_gallon: uk mpg, mpg uk, imperial mpg, mpg imperial
L/100km = liter / (100 * kilometer): l / 100 km, liters per 100 km, litres per 100 km, l per 100 km
Hz = hertz: hertz, 赫兹
kHz = kilohertz: kilohertz
MHz = megahertz: megahertz
GHz = gigahertz: gigahertz
THz = terahertz: terahertz
rpm = 1 / minute:
N = newton: newton, 牛顿
kN = kilonewton: kilonewton
lbf = force_pound: pound force, pounds force
kgf = force_kilogram:
Nm = newton * meter: newton meter, newton metre
ft_lbf = foot * force_pound: ft lb, ft lbs, ft lbf, lb ft, ft - lb, ft - lbs, lb - ft, foot pound, foot - pound
Pa = pascal: pascal, 帕
hPa = hectopascal: hectopascal
kPa = kilopascal: kilopascal, 千帕
MPa = megapascal: megapascal, 兆帕
GPa = gigapascal: gigapascal
bar = bar:
mbar = millibar: millibar
atm = standard_atmosphere: atmosphere
psi = psi: pounds per square inch
ksi = ksi:
mmHg = meter_Hg / 1000: mm hg
inHg = inch_Hg:
torr = torr:
J = joule: joule, 焦耳
kJ = kilojoule: kilojoule, 千焦
MJ = megajoule: megajoule
mJ = millijoule: millijoule
GJ = gigajoule: gigajoule
cal = calorie: small calorie
kcal = kilocalorie: Cal, kilocalorie, food calorie, 千卡, 大卡
Wh = watt_hour: watt hour, watt - hour, 瓦时
kWh = kilowatt_hour: kilowatt hour, kilowatt - hour, 千瓦时, 度电
MWh = megawatt_hour: megawatt hour
mWh = milliwatt_hour:
GWh = gigawatt_hour: gigawatt hour
TWh = terawatt_hour: terawatt hour
Btu = Btu_it: btus, BTUs
eV = electron_volt: electronvolt, electron volt
keV = kiloelectron_volt:
MeV = megaelectron_volt:
meV = millielectron_volt:
GeV = gigaelectron_volt:
W = watt: w, watt, 瓦
mW = milliwatt: milliwatt
kW = kilowatt: kilowatt, 千瓦
MW = megawatt: megawatt, 兆瓦
GW = gigawatt: gigawatt
hp = horsepower: horsepower, bhp
PS = metric_horsepower: metric horsepower, metric hp, 马力
V = volt: v, volt, 伏, 伏特
mV = millivolt: millivolt
kV = kilovolt: kilovolt
A = ampere: amp, ampere, 安培
mA = milliampere: milliamp, milliampere, 毫安
µA = microampere: microamp, uA
Ah = ampere_hour: amp hour
mAh = milliampere_hour: 毫安时
ohm = ohm: Ω, 欧姆
kohm = kiloohm: kΩ, kiloohm, kilohm
Mohm = megaohm: MΩ, megaohm, megohm
coulomb = coulomb:
farad = farad:
µF = microfarad: microfarad, uF
nF = nanofarad: nanofarad
pF = picofarad: picofarad
henry = henry:
mH = millihenry:
mol = mole: mole
mmol = millimole: millimole
µmol = micromole: micromole, umol
bit = bit: 比特
byte = byte: B, 字节
bps = bit / second:
"""
_DATA_PREFIXES = {"k": "kilo", "M": "mega", "G": "giga", "T": "tera", "P": "peta", "E": "exa"}
_BINARY_PREFIXES = {"Ki": "kibi", "Mi": "mebi", "Gi": "gibi", "Ti": "tebi", "Pi": "pebi", "Ei": "exbi"}

# Units of time are defined here, so that dates do not load Pint.
_DAY = 86_400
SECONDS_IN = {"s": 1, "min": 60, "h": 3_600, "day": _DAY, "week": 7 * _DAY, "fortnight": 14 * _DAY}
MONTHS_IN = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1_200}
YEAR_SECONDS = {"common": 365 * _DAY, "julian": 365 * _DAY + _DAY // 4}
_CODES = """
USD EUR GBP JPY CNY INR CAD AUD CHF HKD SGD NZD KRW MXN BRL RUB SEK NOK DKK PLN ZAR TRY AED SAR THB TWD IDR MYR
PHP VND ILS CZK HUF NGN EGP PKR ARS CLP COP UAH BTC ETH
"""
CURRENCY_CODES = _CODES.split()
_LOCAL_TABLE = """
s: second, sec, 秒, 秒钟
min: minute, 分钟, 分
h: hour, hr, hrs, 小时, 个小时
day: d, 天, 日
week: wk, wks, 周, 星期, 个星期
fortnight:
month: mo, mos, 个月, 月
year: yr, yrs, y, annum, 年
quarter: 季度, 个季度
decade:
century: centuries
workdays: workday
deg: °, degree, 度
rad: radian, 弧度
USD: $, dollar, us dollar, 美元
EUR: €, euro, 欧元
GBP: £, pounds sterling, 英镑
JPY: yen, 日元
CNY: rmb, yuan, 人民币
INR: ₹, rupee
"""


class Sizes(NamedTuple):
    """A name for several units. One choice holds for the whole expression."""

    doubt: Doubt
    labels: tuple[str | None, ...]


def _sizes(*labels: str | None) -> Sizes:
    return Sizes(Doubt.SIZE, labels)


# For US, imperial and metric. None: nobody who means that system would use the name.
AMBIGUOUS_UNITS = {
    "ton": _sizes("short_ton", "long_ton", "tonne"),
    "gal": _sizes("US_gal", "UK_gal", None),
    "qt": _sizes("US_qt", "UK_qt", None),
    "pint": _sizes("US_pt", "UK_pt", None),
    "floz": _sizes("US_floz", "UK_floz", None),
    "mpg": _sizes("US_mpg", "UK_mpg", None),
    "cup": _sizes("US_cup", "UK_cup", "metric_cup"),
    "tbsp": _sizes("US_tbsp", "metric_tbsp", "metric_tbsp"),
    "tsp": _sizes("US_tsp", "metric_tsp", "metric_tsp"),
    "calorie": Sizes(Doubt.CALORIE, ("kcal", "cal")),
    **{name: Sizes(Doubt.YEAR, tuple(f"{kind}_{name}" for kind in YEAR_SECONDS)) for name in MONTHS_IN},
    **{f"{p.lower()}b": Sizes(Doubt.BYTE, (f"{p}B", f"{p}bit")) for p in "kMGT"},
}
_AMBIGUOUS_TABLE = """
ton:
gal: gallon, 加仑
qt: quart
pint: pt
floz: fl oz, fluid ounce
mpg: MPG
cup:
tbsp: tablespoon
tsp: teaspoon
calorie: 卡路里, 卡
"""
# What a unit is made of, so that it cancels: 60 mph * 2 h is in miles.
PARTS = {
    "mph": "mi h",
    "kph": "km h",
    "knot": "nmi h",
    "US_mpg": "mi US_gal",
    "UK_mpg": "mi UK_gal",
    "L/100km": "L km",
    "bps": "bit s",
    **{f"{p}bps": f"{p}bit s" for p in "kMGT"},
    **{f"{p}Bps": f"{p}B s" for p in "kMGT"},
}
_CHINESE_POWERS = {
    f"{word}{name}": (label, power)
    for word, power in (("平方", 2), ("立方", 3))
    for name, label in (
        ("米", "m"),
        ("公里", "km"),
        ("千米", "km"),
        ("分米", "dm"),
        ("厘米", "cm"),
        ("英尺", "ft"),
    )
}
POWERS = _CHINESE_POWERS | {"平米": ("m", 2), "sqft": ("ft", 2), "sqm": ("m", 2), "sqkm": ("km", 2)}

DEFINITIONS: dict[str, str] = {}
"""Pint's expression for each label."""
LONG_NAMES: dict[str, str] = {}
"""Another spelling of a label, for when a name hides it."""
_SYMBOLS: dict[str, str] = {}
_WORDS: dict[str, str] = {}


def _learn(label: str, *spellings: str) -> None:
    for spelling in (label, *spellings):
        spelling = spelling.replace("µ", "μ")  # As NFKC has it.
        _SYMBOLS[spelling] = label
        if " " in spelling or (spelling.islower() and len(spelling) > 2 and spelling != "cal"):
            _WORDS[spelling] = _WORDS[spelling + "s"] = label
            LONG_NAMES.setdefault(label, spelling + "s" * (spelling == label))


def _learn_tables() -> None:
    for row in filter(None, (_TABLE + _LOCAL_TABLE + _AMBIGUOUS_TABLE).splitlines()):
        head, _, spellings = row.partition(":")
        label, _, definition = head.partition(" = ")
        _learn(label, *filter(None, spellings.strip().split(", ")))
        if definition:
            DEFINITIONS[label] = definition
    for label in (*CURRENCY_CODES, *(f"{kind}_{name}" for kind in YEAR_SECONDS for name in MONTHS_IN)):
        _learn(label)
    _learn("°C", "degrees celsius", "° celsius")
    _learn("°F", "degrees fahrenheit", "° fahrenheit")


def _learn_data_units() -> None:
    for symbol, prefix in (_DATA_PREFIXES | _BINARY_PREFIXES).items():
        DEFINITIONS.update({f"{symbol}B": f"{prefix}byte", f"{symbol}bit": f"{prefix}bit"})
        _learn(f"{symbol}B", f"{prefix}byte", f"{symbol[0].upper()}{symbol[1:]}B")
        _learn(f"{symbol}bit", f"{prefix}bit", f"{symbol.capitalize()}b", f"{symbol.lower()}bit")
    for symbol in "kMGT":
        DEFINITIONS[f"{symbol}bps"] = f"{_DATA_PREFIXES[symbol]}bit / second"
        DEFINITIONS[f"{symbol}Bps"] = f"{_DATA_PREFIXES[symbol]}byte / second"
        _learn(f"{symbol}bps", f"{symbol.upper()}bps")
        _learn(f"{symbol}Bps", f"{symbol.upper()}Bps")
        _SYMBOLS.update({f"{symbol.lower()}b": f"{symbol.lower()}b", f"{symbol.lower()}bps": f"{symbol}bps"})


_learn_tables()
_learn_data_units()
CHINESE_UNITS = [name for name in (*_SYMBOLS, *POWERS) if "\u4e00" <= name[0] <= "\u9fff"]
_IN_ANY_CASE: dict[str, set[str]] = {}
for _spelling, _label in _SYMBOLS.items():
    _IN_ANY_CASE.setdefault(_spelling.lower(), set()).add(_label)
FIRST_WORDS = frozenset(spelling.split()[0] for spelling in _WORDS if " " in spelling)


def label_of(spelling: str) -> str | None:
    """The unit that a spelling names. A symbol may be in the wrong case where that cannot mislead."""
    lower = spelling.lower()
    if label := _SYMBOLS.get(spelling) or _WORDS.get(lower):
        return label
    labels = _IN_ANY_CASE.get(lower, ())
    is_careless = spelling.isupper() or spelling[1:].islower() or lower[:1] == "k"  # Unlike mM.
    # A capital M is mega, and must not turn into milli.
    if len(labels) == 1 and spelling[1:] and is_careless and (spelling[0] != "M" or min(labels)[0] == "M"):
        return min(labels)
    return None
