"""Bounds on the stiffness of a gradient flow. They all follow from the range of `F''` over a member's values."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, flat, maximum, on_host
from acfast._tracing import is_tracked
from acfast.grid import decode
from acfast.potentials import BulkEnergy
from acfast.systems.base import Outlook, Stiffness

if TYPE_CHECKING:
    from acfast.systems.gradient_flow import GradientFlow


_SAMPLES = np.linspace(0, 1, 17)


def stiffness_near(flow: "GradientFlow", u: Tensor) -> Stiffness:
    low, high = (flat(on_host(end)) for end in _extremes(u))
    values = np.multiply.outer(low, 1 - _SAMPLES) + np.multiply.outer(high, _SAMPLES)
    second = np.asarray(flow.potential.derivative(values, 2))
    least, most = flat(second.min(-1)), flat(second.max(-1))
    # A field in the spinodal soon reaches wells that are about twice as stiff as the spinodal is unstable.
    return _stiffness(flow, low, high, 1.02 * maximum(most, -2 * least), maximum(most, -least), most >= 0)


def outlook(flow: "GradientFlow", u: Tensor) -> Outlook:
    with torch.no_grad():
        (low, high), second = _reached(flow, u), on_host(_largest_second_derivative(flow, u))
        values = tuple(
            float(f(end)) for f, end in zip((torch.min, torch.max), _with_walls(flow, u), strict=True)
        )
    subject = f"a field with values from {values[0]:g} to {values[1]:g}"
    edges = flow.inside(u.new_tensor(flow.potential.domain)).tolist()
    if values[0] <= edges[0] or values[1] >= edges[1] or not np.isfinite(second).all():
        raise ValueError(
            f"explicit steps are unstable for {subject}, where F'' has no bound; leave dt out, or pass scheme='sdirk3'"
        )
    second = np.maximum(second, 0)
    stiffness = _stiffness(flow, on_host(low), on_host(high), second, second / 2, True)
    fastest = float(np.max(on_host(flow.mobility)))
    interval = float(low.min()), float(high.max())

    def euler_bound(dt: float) -> float:
        if _is_invariant(flow.potential, interval, dt * fastest):
            return dt
        return _largest_invariant_step(flow.potential, interval, dt * fastest) / fastest

    return Outlook(stiffness, subject, euler_bound if flow.operator.is_local else None)


def stabilising_shift(flow: "GradientFlow", u: Tensor) -> Tensor | float:
    """Each member's largest `F''` in a run from `u`. It changes the result, and so it has gradients."""
    shift = _largest_second_derivative(flow, u).clamp(min=0)
    return shift.to(u.device) if is_tracked(shift) or (shift != shift[0]).any() else float(shift[0])


def _stiffness(
    flow: "GradientFlow", low: Values, high: Values, bound: Values, typical: Values, settles: Values
) -> Stiffness:
    """For values from `low` to `high`, at which `F''` is at most `bound`, and about `typical` in magnitude."""
    eps, mobility = (flat(on_host(p)) if isinstance(p, Tensor) else p for p in (flow.eps, flow.mobility))
    kappa, fastest = eps * eps, flow.operator.fastest
    radius, size = mobility * fastest(bound, kappa), maximum(-low, high)
    magnitude, fits = size, True
    if flow.zero.dtype is torch.float32:
        # A large term that is linear in `u` adds its round-off to `F'`.
        offset = abs(flow.potential.derivative((low + high) / 2)) / (typical + 1e-300)
        magnitude = maximum(maximum(size, flow.scale), offset)
        for number in (kappa, mobility, flow.grid.largest_eigenvalue, typical, size, abs(radius) ** 0.5):
            fits = fits & (number > 1e-12) & (number < 1e12)
    return Stiffness(
        radius=radius,
        nonlinear=lambda share: mobility * fastest(bound, -share * kappa),
        pace=mobility * fastest(typical, -kappa),
        settles=settles,
        extent=high - low,
        size=size,
        magnitude=magnitude,
        fits_float32=fits,
    )


def _extremes(u: Tensor) -> tuple[Tensor, Tensor]:
    if len(u) == 1 and not u.requires_grad:  # along an axis, torch takes one thread for each result
        low, high = u.aminmax()
        return low.view(1), high.view(1)
    return u.flatten(1).amin(1), u.flatten(1).amax(1)


def _with_walls(flow: "GradientFlow", u: Tensor) -> tuple[Tensor, Tensor]:
    """The range of each member and of the Dirichlet walls, on the CPU."""
    low, high = (end.cpu().double() for end in _extremes(u))
    walls = [
        v for axis in decode(flow.grid.code) if axis.boundary == "dirichlet" for v in (axis.low, axis.high)
    ]
    return (low.clamp(max=min(walls)), high.clamp(min=max(walls))) if walls else (low, high)


def _reached(flow: "GradientFlow", u: Tensor) -> tuple[Tensor, Tensor]:
    """That range, and the way from its ends to the wells into which they slide."""
    (low, high), potential = _with_walls(flow, u), flow.potential
    if not len(rests := _crossings(potential, 1)):
        return low, high
    below = rests[(torch.searchsorted(rests.detach(), low.detach(), right=True) - 1).clamp(min=0)]
    above = rests[torch.searchsorted(rests.detach(), high.detach()).clamp(max=len(rests) - 1)]
    return (
        below.where((potential.derivative(low) > 0) & (below < low), low),
        above.where((potential.derivative(high) < 0) & (above > high), high),
    )


def _largest_second_derivative(flow: "GradientFlow", u: Tensor) -> Tensor:
    low, high = (end[:, None] for end in _reached(flow, u))
    candidates = torch.cat([low, high, _crossings(flow.potential, 3).detach().clamp(low, high)], 1)
    return flow.potential.derivative(candidates, 2).amax(1)


def _crossings(potential: BulkEnergy, order: int) -> Tensor:
    """The zeros of a derivative, which move with any tensors that the potential holds."""
    roots = torch.tensor(sorted(potential.crossings(order)), dtype=torch.float64, device="cpu")
    if not (
        len(roots)
        and torch.is_grad_enabled()
        and (residual := potential.derivative(roots, order)).requires_grad
    ):
        return roots
    following = potential.derivative(roots, order + 1).detach()
    return roots - (residual - residual.detach()) / following.where(following != 0, math.inf)


def _is_invariant(potential: BulkEnergy, values: tuple[float, float], dt: float) -> bool:
    """Whether the map `u - dt F'(u)` keeps `values` within an interval on which `dt F'' ≤ 2`.

    The resolvent of IMEX-Euler only averages, so the field then stays bounded and its energy never rises.
    """
    low, high = values
    second = functools.partial(potential.derivative, order=2)
    for _ in range(64):
        stiffest = dt * _image(second, (low, high), potential.crossings(3))[1]
        if not 1 < stiffest <= 2:
            return stiffest <= 1  # the map is then monotone, and overshoots nothing
        image = _image(
            lambda u: u - dt * potential.derivative(u), (low, high), potential.crossings(2, 1 / dt)
        )
        if low <= image[0] and image[1] <= high:
            return True
        low, high = min(low, image[0]), max(high, image[1])
    return False


def _largest_invariant_step(potential: BulkEnergy, values: tuple[float, float], unstable: float) -> float:
    """The bound of `_is_invariant` to 0.01%, given a step that lies beyond it."""
    stable = unstable
    while stable > 0 and not _is_invariant(potential, values, stable):
        stable, unstable = stable / 2, stable
    for _ in range(14):
        middle = (stable + unstable) / 2
        stable, unstable = (
            (middle, unstable) if _is_invariant(potential, values, middle) else (stable, middle)
        )
    return stable


def _image(
    function: Callable[[float], float], over: tuple[float, float], turning_points: list[float]
) -> tuple[float, float]:
    values = [float(function(u)) for u in (*over, *(u for u in turning_points if over[0] < u < over[1]))]
    return (min(values), max(values)) if all(map(math.isfinite, values)) else (-math.inf, math.inf)
