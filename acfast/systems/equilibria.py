"""The equilibria of a gradient flow are the stationary points of its energy, whatever the mobility."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, largest, mean, on_host
from acfast.systems.base import LinearMap
from acfast.systems.hessian import Hessian, MassTerm, probe_like
from acfast.systems.mobility import Identity, LessTheMean
from acfast.systems.newton import Iterate, StageEquation

if TYPE_CHECKING:
    from acfast.systems.gradient_flow import GradientFlow

_NEWTON_STEPS = 200
_CONVERGED = 4  # the residual to stop at, in units of round-off
_STAGNANT = 256  # and the one to accept when no step helps


class StationaryPoints:
    """Implements `Equilibria`."""

    def __init__(self, flow: "GradientFlow") -> None:
        conserves = flow.operator.conserves_mean
        if int((flow.operator.symbol(flow.k2) == 0).sum()) > conserves:
            raise ValueError("steady_state takes a mobility operator that is zero for no mode but the mean")
        operator = LessTheMean(flow.operator.grid, True) if conserves else Identity(flow.grid, False)
        self._flow, self._drive = replace(flow, operator=operator, mobility=1.0), flow.drive(0.0)

    def imbalance(self, u: Tensor, start: Tensor) -> Values:
        """Infinite for a member that has gone far beyond where any term could hold it."""
        first, point = self._at(start), self._at(u)
        wells = max(map(abs, [0.0, *self._flow.potential.crossings(1)]))
        farthest = largest(start.abs()) + wells + largest(first.excess.abs()) / first.hessian.mass.softest
        imbalance = largest(point.excess.abs()) / (_typical(point) * _size(u, start))
        imbalance = imbalance.where(_units(point) > _STAGNANT, 0.0)
        return np.ravel(on_host(imbalance.where(largest(u.abs()) <= 1e3 * farthest, math.inf)))

    def polish(self, u: Tensor, start: Tensor) -> tuple[Tensor, Values]:
        """Newton's method, made safe for interfaces that are almost free to move.

        A full step moves them, but blurs them too, by far more than the faint forces on them. So damped steps,
        which only sharpen, come between.
        """
        # Even a field that has not moved may be off by the round-off of float32.
        size, level = _size(u, start) + 1e-6 * largest(u.abs()), mean(start)
        point = self._at(u, level)
        best, least = point.u, (units := _units(point, size))
        active, full, idle = least > _CONVERGED, torch.zeros_like(least, dtype=torch.bool), 0 * least
        for _ in range(_NEWTON_STEPS):
            if not bool((active := active & (least > _CONVERGED) & (idle < 4)).any()):
                break
            # The cube root keeps the blur below the force that remains.
            damping = _typical(point) * (largest(point.excess.abs()) / (_typical(point) * size)) ** (1 / 3)
            damped = StageEquation(self._flow, 1 / damping.where(~full, 0.0), point.u, self._drive)
            point = point._replace(hessian=Hessian(damped.mass, point.hessian.second))
            reduction = (0.1 / units).clamp(min=1e-3).where(active, math.inf)
            u = damped.improved(point, reduction, reach=0.2 * size)
            point = self._at(u.where(active & largest(u.abs()).isfinite(), point.u), level)
            before, units = units, _units(point, size)
            idle = (idle + full).where(~(units < 0.8 * least), 0.0)
            best, least = point.u.where(units < least, best), units.fmin(least)
            full = ~full & ~(units < before / 2)
        return best, np.ravel(on_host(least)) <= _STAGNANT

    def descent(self, u: Tensor, faintest: float, project: LinearMap) -> Tensor:
        """The force shows which way the flow leaves. A random vector finds any direction that it lacks."""
        point = self._at(u)
        shifted = Hessian(MassTerm(self._flow, 1 / (faintest * _typical(point))), point.hessian.second)
        along_force = shifted.negative_curvature(-point.excess, project)
        return along_force + shifted.negative_curvature(
            probe_like(u) * (largest(along_force.abs()) == 0), project
        )

    def _at(self, u: Tensor, level: Tensor | None = None) -> Iterate:
        """A conserved mean is brought to `level`."""
        anchor = u if level is None else u + (level - mean(u))
        return StageEquation(self._flow, torch.full_like(mean(u), math.inf), anchor, self._drive).at(u)


def _size(u: Tensor, start: Tensor) -> Tensor:
    """How much each member varies, or has changed."""
    size = largest((u - mean(u)).abs()).maximum(largest((u - start).abs()))
    return size + torch.finfo(u.dtype).tiny ** 0.5


def _typical(point: Iterate) -> Tensor:
    return point.hessian.mass.typical(point.hessian.second)


def _units(point: Iterate, size: Tensor | float = 0.0) -> Tensor:
    """The largest residual in units of round-off, also of that of a field which had the `size`."""
    faded = torch.finfo(point.u.dtype).eps * size * _typical(point)
    return largest(point.excess.abs()) / (point.round_off + faded + torch.finfo(point.u.dtype).tiny)
