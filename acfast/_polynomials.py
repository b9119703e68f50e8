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
        result = 0.0 * x
        for term in self.terms_of(order)[::-1]:
            result = result * x + term
        return result

    def terms_of(self, order: int) -> list[float]:
        """Those of a derivative by `u`."""
        return [
            self.terms[power] * math.perm(power, order) / self.unit**order
            for power in range(order, len(self.terms))
        ]


@functools.lru_cache(maxsize=256)
def crossings(polynomial: Expansion, order: int, level: float) -> list[Crossing]:
    """Round-off moves a repeated root off the real axis, so the signs between all roots' real parts decide."""
    if not (roots := sorted({z.real for z in _roots(polynomial, order, level)})):
        return []
    reach = roots[-1] - roots[0] + abs(roots[0]) + polynomial.unit
    between = [roots[0] - reach, *((a + b) / 2 for a, b in itertools.pairwise(roots)), roots[-1] + reach]
    above = [polynomial.derivative(u, order) > level for u in between]
    return [Crossing(u, above[i + 1]) for i, u in enumerate(roots) if above[i] != above[i + 1]]


@functools.lru_cache(maxsize=256)
def expand(coefficients: tuple[float, ...]) -> Expansion:
    """`Σ coefficients[i] uⁱ` about its wells, if those lie far from 0."""
    try:
        with np.errstate(all="ignore"):
            # Roots in a tight cluster can only be told apart from nearby.
            roots = _roots(plain := Expansion(coefficients), 1, 0.0)
            nearest = min(roots, key=abs, default=0j).real
            centre = float(np.float32(_centre(_shifted(coefficients, nearest))))
            return _scaled(_shifted(coefficients, centre))
    except (OverflowError, np.linalg.LinAlgError):  # its roots lie beyond the range of floats
        return plain


def _roots(polynomial: Expansion, order: int, level: float) -> list[complex]:
    terms = polynomial.terms_of(order) or [0.0]
    terms[0] -= level
    return [polynomial.centre + polynomial.unit * complex(x) for x in np.roots(terms[::-1])]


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
    """In units of Fujiwara's bound on the roots of F', unless float32 holds the terms with room to spare."""
    sizes = {power: math.log2(abs(term)) for power, term in enumerate(polynomial.terms) if power and term}
    if len(sizes) < 2 or all(abs(size) < 64 for size in sizes.values()):
        return polynomial
    degree, leading = sizes.popitem()
    exponent = round(max((size - leading) / (degree - power) for power, size in sizes.items()))
    terms = [math.ldexp(term, power * exponent) for power, term in enumerate(polynomial.terms)]
    if max(map(abs, terms)) > max(map(abs, polynomial.terms)) > 1 or max(map(abs, terms)) > 2.0**120:
        return polynomial  # a negligible leading term has put one root far out
    return Expansion(tuple(terms), polynomial.centre, 2.0**exponent)
