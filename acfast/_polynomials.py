"""Polynomials in a variable that suits them, so that their terms neither cancel nor leave the range of float32."""

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from acfast._landscape import Crossing


class Expansion(NamedTuple):
    """`Σ terms[i] xⁱ` with `x = (u - centre) / unit`. The unit is a power of two."""

    terms: tuple[float, ...]
    centre: float = 0.0
    unit: float = 1.0

    def derivative(self, u: Any, order: int) -> Any:
        x = u if (self.centre, self.unit) == (0, 1) else (u - self.centre) / self.unit
        return _horner(self.terms_of(order), x)

    def terms_of(self, order: int) -> list[float]:
        """Those of a derivative by `u`."""
        return [
            self.terms[power] * math.perm(power, order) / self.unit**order
            for power in range(order, len(self.terms))
        ]


@functools.lru_cache(maxsize=256)
def crossings(polynomial: Expansion, order: int, level: float) -> list[Crossing]:
    """Where a derivative passes through `level`, in rising order."""
    constant, *others = polynomial.terms_of(order) or [0.0]
    found = _sign_changes([constant - level, *others])
    return [Crossing(polynomial.centre + polynomial.unit * x, rising) for x, rising in found]


@functools.lru_cache(maxsize=256)
def expand(coefficients: tuple[float, ...]) -> Expansion:
    """`Σ coefficients[i] uⁱ` about its wells, if those lie far from 0."""
    plain = Expansion(coefficients)
    # Roots in a tight cluster can only be told apart from nearby.
    nearest = min((u for order in (1, 2) for u, _ in crossings(plain, order, 0.0)), key=abs, default=0.0)
    try:
        with np.errstate(over="ignore"):
            centre = float(np.float32(_centre(_shifted(coefficients, nearest))))
        return _scaled(_shifted(coefficients, centre))
    except OverflowError:  # its roots lie beyond the range of floats
        return plain


def _horner(terms: Sequence[float], x: Any) -> Any:
    result = 0.0 * x
    for term in terms[::-1]:
        result = result * x + term
    return result


def _sign_changes(terms: list[float]) -> list[Crossing]:
    """Between two sign changes of its derivative, a polynomial is monotone and has at most one of its own."""
    if not any(terms[1:]):
        return []
    turns = [x for x, _ in _sign_changes([power * term for power, term in enumerate(terms)][1:])]
    bound = 2.0 ** min(_log_root_size(terms) + 2, 1000)
    values = {x: _horner(terms, x) for x in sorted({-bound, *turns, 0.0, bound})}
    found = []
    for low, high in itertools.pairwise(x for x, value in values.items() if value):
        if (rising := values[high] > 0) != (values[low] > 0):
            exact = [x for x in values if low < x < high]
            found.append(Crossing(exact[0] if exact else _bisect(terms, low, high, rising), rising))
    return found


def _bisect(terms: Sequence[float], low: float, high: float, rising: bool) -> float:
    while low < (middle := (low + high) / 2) < high and (value := _horner(terms, middle)):
        low, high = (low, middle) if (value > 0) == rising else (middle, high)
    return middle


def _log_root_size(terms: Sequence[float]) -> float:
    """The binary logarithm of half Fujiwara's bound on the roots, or 0 if they are all 0."""
    sizes = {power: math.log2(abs(term)) for power, term in enumerate(terms) if term}
    degree, leading = sizes.popitem()
    return max(((size - leading) / (degree - power) for power, size in sizes.items()), default=0)


def _centre(polynomial: Expansion) -> float:
    """The middle of the barriers nearest to 0, or of a lone well. It is 0 where that serves as well."""
    inflections = crossings(polynomial, 2, 0.0)
    if barriers := [(a.at, b.at) for a, b in itertools.pairwise(inflections) if b.rising]:
        low, high = min(barriers, key=lambda ends: abs(sum(ends)))
        middle = (low + high) / 2
        cluster = [end for ends in barriers for end in ends if abs(end - middle) < abs(middle) / 2]
        return (min(cluster) + max(cluster)) / 2 if abs(middle) > high - low else 0.0
    well = min((u for u, rising in crossings(polynomial, 1, 0.0) if rising), key=abs, default=0.0)
    cancels = abs(polynomial.derivative(well, 0)) < abs(polynomial.derivative(0.0, 0)) / 16
    return well if cancels else 0.0


def _shifted(coefficients: Sequence[float], centre: float) -> Expansion:
    """The Taylor shift, by Horner's scheme in exact arithmetic."""
    terms, shift = [Fraction(c) for c in coefficients], Fraction(centre)
    for done in range(len(terms) - 1 if centre else 0):
        for power in range(len(terms) - 2, done - 1, -1):
            terms[power] += shift * terms[power + 1]
    return Expansion(tuple(map(float, terms)), centre)


def _scaled(polynomial: Expansion) -> Expansion:
    """In units of the largest root of F', unless float32 holds the terms with room to spare."""
    if all(1e-19 < abs(term) < 1e19 for term in polynomial.terms[1:] if term):
        return polynomial
    exponent = round(_log_root_size(polynomial.terms[1:]))
    terms = [math.ldexp(term, power * exponent) for power, term in enumerate(polynomial.terms)]
    if max(map(abs, terms)) > max(map(abs, polynomial.terms)) > 1 or max(map(abs, terms)) > 2.0**120:
        return polynomial  # a negligible leading term has put one root far out
    return Expansion(tuple(terms), polynomial.centre, 2.0**exponent)
