"""The largest step that IMEX-Euler can take.

The resolvent only averages, so the explicit map `u - dt F'(u)` decides. If that map keeps the field inside an
interval on which `dt F'' ≤ 2`, the field stays bounded and its energy never rises.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from acfast.potentials import Polynomial

Interval = tuple[float, float]


def is_stable(potential: Polynomial, values: Interval, dt: float) -> bool:
    """Whether steps of `dt` are stable for a field that starts within `values`, at a mobility of 1."""
    low, high = _reached(potential, values)
    curvature = functools.partial(potential.derivative, order=2)
    for _ in range(64):
        stiffest = dt * _range(curvature, (low, high), _roots(potential, 3))[1]
        if not 1 < stiffest <= 2:
            return stiffest <= 1  # the map is then monotone, and overshoots nothing
        image = _range(lambda u: u - dt * potential.derivative(u), (low, high), _roots(potential, 2, 1 / dt))
        if low <= image[0] and image[1] <= high:
            return True
        low, high = min(low, image[0]), max(high, image[1])
    return False


def largest_stable_step(potential: Polynomial, values: Interval, unstable: float) -> float:
    """The bound of `is_stable` to 0.01%, given a step that lies beyond it."""
    stable = unstable
    while stable > 0 and not is_stable(potential, values, stable):
        stable, unstable = stable / 2, stable
    for _ in range(14):
        middle = (stable + unstable) / 2
        stable, unstable = (middle, unstable) if is_stable(potential, values, middle) else (stable, middle)
    return stable


def _reached(potential: Polynomial, values: Interval) -> Interval:
    """`values`, and the way from its ends to the wells that they slide into."""
    low, high = values
    rests = _roots(potential, 1)
    if potential.derivative(low) > 0:
        low = max((u for u in rests if u <= low), default=low)
    if potential.derivative(high) < 0:
        high = min((u for u in rests if u >= high), default=high)
    return low, high


def _range(function: Callable[[float], float], over: Interval, turning_points: list[float]) -> Interval:
    values = [function(u) for u in (*over, *(u for u in turning_points if over[0] < u < over[1]))]
    return (min(values), max(values)) if all(map(math.isfinite, values)) else (-math.inf, math.inf)


@functools.lru_cache(maxsize=64)
def _roots(potential: Polynomial, order: int, level: float = 0) -> list[float]:
    """Where a derivative of F equals `level`. Round-off moves a repeated root off the real axis a little."""
    roots = (np.polynomial.Polynomial(potential.coefficients).deriv(order) - level).trim().roots()
    return [z.real for z in map(complex, roots) if abs(z.imag) <= 1e-3 * max(1, abs(z))]
