"""The elementary functions from arithmetic and bit operations alone, so that they serve every lane and device.

Each reduces its argument to a short interval, on which a polynomial is right to a few units of round-off.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from acfast.compiler.code import Value

_LN2_HIGH = 0.693359375  # its products with an exponent are exact


def _by_precision(x: Value, single: float, double: float) -> float:
    return double if x.kind.bits == 64 else single


def _fraction_bits(x: Value) -> int:
    return 52 if x.kind.bits == 64 else 23


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first. The even and odd powers make two chains, which a processor overlaps."""

    def horner(x: Value, terms: Sequence[float]) -> Value:
        return functools.reduce(lambda total, term: total * x + term, terms[-2::-1], x.like(terms[-1]))

    if len(coefficients) < 6:
        return horner(x, coefficients)
    square = x * x
    return horner(square, coefficients[1::2]) * x + horner(square, coefficients[::2])


@functools.cache
def _fitted(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The powers of the polynomial that meets `function` at the Chebyshev points."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return [float(c.real) for c in series.convert(kind=np.polynomial.Polynomial).coef]


def _clamped(x: Value, low: float, high: float) -> Value:
    """It keeps a NaN."""
    x = x.like(low).where(x < low, x)
    return x.like(high).where(x > high, x)


def _rounded(x: Value) -> tuple[Value, Value]:
    """The nearest integer, and a word whose low bits hold it."""
    large = 1.5 * 2.0 ** _fraction_bits(x)
    shifted = x + large
    return shifted - large, shifted.as_bits()


def _exponential_parts(x: Value) -> tuple[Value, Value]:
    """`2ⁿ⁻¹` and `p`, where `exp x = 2ⁿ (1 + p)`. Near the largest number, `2ⁿ` itself would overflow."""
    n, bits = _rounded(x * (1 / math.log(2)))
    r = (x - n * _LN2_HIGH) - n * -2.121944400546905827679e-4
    tail = _polynomial(r, [1 / math.factorial(k) for k in range(2, int(_by_precision(x, 8, 14)))])
    return ((bits + int(_by_precision(x, 126, 1022))) << _fraction_bits(x)).as_real(), r + r * r * tail


def exp(x: Value) -> Value:
    """At the lower end the power of two is 0, and at the upper end the product overflows."""
    half, p = _exponential_parts(_clamped(x, _by_precision(x, -87.3, -708.4), _by_precision(x, 88.9, 710)))
    return half * (p * 2 + 2)


def expm1(x: Value) -> Value:
    half, p = _exponential_parts(_clamped(x, -80, _by_precision(x, 88.9, 710)))
    return (half * p + (half - 0.5)) * 2


def tanh(x: Value) -> Value:
    half, p = _exponential_parts(_clamped(x + x, -40, 40))
    change = half * p + (half - 0.5)
    return change / (change + 1)


def _atanh_tail(square: float) -> float:
    return sum(2 * square**k / (2 * k + 3) for k in range(20))


def _atan_tail(square: float) -> float:
    return -sum((-square) ** k / (2 * k + 3) for k in range(30))


def _logarithm(top: Value, bottom: Value, word: Value) -> Value:
    """Of `top / bottom`, which is `2ⁿ (1 + s) / (1 - s)` for a small `s`.

    `word` is the difference of their bits, which is the binary logarithm to within 0.09.
    """
    shift, bias = _fraction_bits(top), int(_by_precision(top, 256, 2048))
    biased = (word + (((2 * bias + 1) << (shift - 1)) - 2**top.kind.bits)) >> shift
    n = (biased | top.like(2.0**shift).as_bits()).as_real() - (2.0**shift + bias)
    scaled = (top.as_bits() - ((biased - bias) << shift)).as_real()
    s = (scaled - bottom) / (scaled + bottom)
    tail = _polynomial(square := s * s, _fitted(_atanh_tail, 0, 0.0405, int(_by_precision(top, 2, 7))))
    return n * math.log(2) + s * (square * tail + 2)


def log_of_ratio(a: Value, b: Value) -> Value:
    """`log a - log b`, which is NaN unless both are finite and above 0."""
    value = _logarithm(a, b, a.as_bits() - b.as_bits()) + a * 0
    return value.where(a.where(a < b, b) > 0, math.nan)


def log(x: Value) -> Value:
    value = _logarithm(x, x.like(1), x.as_bits() - x.like(1).as_bits()).where(x < math.inf, x)
    return value.where(x > 0, x.like(-math.inf).where(x.equals(0), math.nan))


def log1p(x: Value) -> Value:
    rounded = x + 1
    correction = (x - (rounded - 1)) / rounded  # NaN at -1 and at infinity
    return log(rounded) + correction.where(correction < 1, 0)


def _sine(x: Value, lead: float) -> Value:
    """`sin(x + lead π)`"""
    n, bits = _rounded(x * (1 / math.pi) + lead)
    r, turns = x, n - lead
    for part in (3.140625, 9.67502593994140625e-4, 1.5099580252808664e-07, -3.4302489988857658e-15):
        r = r - turns * part
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, int(_by_precision(x, 7, 11)))]
    value = r + r * (square := r * r) * _polynomial(square, terms)
    return (value.as_bits() ^ (bits << (x.kind.bits - 1))).as_real()


def sin(x: Value) -> Value:
    return _sine(x, 0)


def cos(x: Value) -> Value:
    return _sine(x, 0.5)


def atan2(y: Value, x: Value) -> Value:
    """The sign of an `x` of 0 does not count, so the angle is 0 wherever a field is flat."""
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    low, high = run.where(is_steep, rise), rise.where(is_steep, run)
    is_near_diagonal = (low - high * math.tan(math.pi / 8)).compared("ugt", "", 0)  # or both are infinite
    z = (low - high).where(is_near_diagonal, low) / (low + high).where(is_near_diagonal, high)
    z = z.like(0).where(low.equals(high), z)
    tail = _polynomial(square := z * z, _fitted(_atan_tail, 0, 0.172, int(_by_precision(x, 4, 10))))
    angle = z + z * square * tail + x.like(math.pi / 4).where(is_near_diagonal, 0)
    angle = (math.pi / 2 - angle).where(is_steep, angle)
    return (math.pi - angle).where(x < 0, angle).intrinsic("copysign", y)


def _erfc_scaled(v: float) -> float:
    """`exp(x²) erfc x`, where `v` runs from 1 to -1 as `x` runs from 1 to 6."""
    x = 14.4 / (v + 2.6) - 3
    return math.exp(x * x) * math.erfc(x)


def erf(x: Value) -> Value:
    square, size = x * x, _clamped(abs(x), 1, 6)
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(18)]
    near = x * _polynomial(square, series[: int(_by_precision(x, 11, 18))])
    scaled = _polynomial(14.4 / (size + 3) - 2.6, _fitted(_erfc_scaled, -1, 1, int(_by_precision(x, 6, 12))))
    return near.where(square < 1, (1 - exp(-(size * size)) * scaled).intrinsic("copysign", x))


def pow(base: Value, exponent: Value) -> Value:
    """With a whole exponent, the base may be negative."""
    size, half = exp(exponent * log(abs(base))), exponent * 0.5
    signed = size.where(half.equals(half.intrinsic("floor")), -size)
    value = signed.where(exponent.equals(exponent.intrinsic("floor")), math.nan).where(base < 0, size)
    return base.like(1).where(exponent.equals(0), value)
