"""The largest step that a scheme can take.

In IMEX-Euler for Allen-Cahn the resolvent only averages, so the explicit map `u - dt F'(u)` decides. If that map
keeps the field inside an interval on which `dt F'' ≤ 2`, the field stays bounded and its energy never rises. Other
schemes and equations are judged mode by mode, at the largest `F''` that the field comes to.
"""

import decimal
import functools
import math
from collections.abc import Callable
from dataclasses import replace

import torch

from acfast.potentials import BulkEnergy
from acfast.solvers.flow import Flow
from acfast.solvers.schemes import IMEX_EULER, ChebyshevTableau, ImplicitTableau, Tableau

Interval = tuple[float, float]


def require_stable(flow: Flow, tableau: Tableau, values: Interval, curvature: float, dt: float) -> None:
    """Refuse unstable steps of `dt` for a field that starts within `values` and whose `F''` reaches `curvature`."""
    if isinstance(tableau, ImplicitTableau):
        return
    unstable = f"dt = {dt:g} is unstable for a field with values from {values[0]:g} to {values[1]:g}"
    if curvature == math.inf:
        raise ValueError(f"{unstable}, where F'' has no bound; leave dt out, or pass scheme='sdirk3'")
    if tableau.reach == math.inf:
        return
    if tableau is IMEX_EULER and flow.is_local:
        rate = flow.fastest_decay(1.0)
        if _is_stable(flow.potential, values, dt * rate):
            return
        largest = _largest_stable_step(flow.potential, values, dt * rate) / rate
    elif dt <= (largest := stable_step(flow, tableau, curvature)):
        return
    rounded = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN).create_decimal(largest)
    raise ValueError(f"{unstable}; the largest stable step is {float(rounded):g} (without dt, steps adapt)")


def is_lost_in_round_off(flow: Flow, dt: float) -> bool:
    """Whether steps of `dt` change a member so little that in float32 it would stall well short of a phase."""
    if flow.zero.dtype is not torch.float32:
        return False
    if isinstance(flow.mobility, torch.Tensor) and flow.mobility.numel():
        flow = replace(flow, mobility=flow.mobility.min()[None])
    return dt * flow.fastest_decay(flow.potential.concavity() or 1.0) < 1e-4


def stable_step(flow: Flow, tableau: Tableau, curvature: float) -> float:
    """The largest step at which no mode grows where `F''` is `curvature`."""
    if isinstance(tableau, ImplicitTableau):
        return math.inf
    if isinstance(tableau, ChebyshevTableau):
        rate = flow.fastest_rate(curvature)
    else:
        rate = min(flow.fastest_decay(curvature, 0.0), flow.fastest_decay(curvature, tableau.share) / 0.9)
    return tableau.reach / rate if rate > 0 else math.inf


def largest_curvature(potential: BulkEnergy, values: Interval) -> float:
    """The largest `F''` that a field comes to from `values`."""
    return _curvature(potential, _reached(potential, values))


def _curvature(potential: BulkEnergy, over: Interval) -> float:
    return _range(functools.partial(potential.derivative, order=2), over, potential.crossings(3))[1]


def _is_stable(potential: BulkEnergy, values: Interval, dt: float) -> bool:
    """Whether steps of `dt` are stable for a field that starts within `values`, at a mobility of 1."""
    low, high = _reached(potential, values)
    for _ in range(64):
        stiffest = dt * _curvature(potential, (low, high))
        if not 1 < stiffest <= 2:
            return stiffest <= 1  # the map is then monotone, and overshoots nothing
        image = _range(
            lambda u: u - dt * potential.derivative(u), (low, high), potential.crossings(2, 1 / dt)
        )
        if low <= image[0] and image[1] <= high:
            return True
        low, high = min(low, image[0]), max(high, image[1])
    return False


def _largest_stable_step(potential: BulkEnergy, values: Interval, unstable: float) -> float:
    """The bound of `_is_stable` to 0.01%, given a step that lies beyond it."""
    stable = unstable
    while stable > 0 and not _is_stable(potential, values, stable):
        stable, unstable = stable / 2, stable
    for _ in range(14):
        middle = (stable + unstable) / 2
        stable, unstable = (middle, unstable) if _is_stable(potential, values, middle) else (stable, middle)
    return stable


def _reached(potential: BulkEnergy, values: Interval) -> Interval:
    """`values`, and the way from its ends to the wells that they slide into."""
    low, high = values
    rests = potential.crossings(1)
    if potential.derivative(low) > 0:
        low = max((u for u in rests if u <= low), default=low)
    if potential.derivative(high) < 0:
        high = min((u for u in rests if u >= high), default=high)
    return low, high


def _range(function: Callable[[float], float], over: Interval, turning_points: list[float]) -> Interval:
    values = [float(function(u)) for u in (*over, *(u for u in turning_points if over[0] < u < over[1]))]
    return (min(values), max(values)) if all(map(math.isfinite, values)) else (-math.inf, math.inf)
