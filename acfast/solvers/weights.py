"""The factors by which a step of some length multiplies each mode."""

import math

import torch
from torch import Tensor

from acfast import backend
from acfast._tracing import is_tracked
from acfast.solvers.flow import Flow
from acfast.solvers.schemes import STABILISED, ImexTableau, ModalTableau
from acfast.solvers.stepper import Step

_LEAST_FOLDED_ROW = 16  # the kernels take folded weights row by row


class Weights:
    """Gives those of a step, as `(weights, members or 1, *modes)`, in the order that `programs.py` expects.

    If `folded`, they leave out the upper half of each periodic axis but the last, which mirrors the lower.
    """

    def __init__(self, flow: Flow, tableau: ModalTableau, folded: bool) -> None:
        self._tableau, self._h, self._last = tableau, math.nan, flow.zero
        rates, grid = torch.broadcast_tensors(flow.rate + flow.zero, flow.stiffness), flow.grid
        for axis in range(grid.ndim - 1 if folded and grid.shape[-1] >= _LEAST_FOLDED_ROW else 0):
            if grid.bc[axis] == "periodic":
                rates = [rate.narrow(1 + axis, 0, grid.shape[axis] // 2 + 1) for rate in rates]
        self._rates = torch.stack(rates)
        self._rate, self._stiffness = self._rates.unbind()
        self._fused = not (isinstance(tableau, ImexTableau) or is_tracked(self._rates))
        self._fastest = float((self._rate * self._stiffness).max()) if self._fused else math.nan

    def __call__(self, step: Step) -> Tensor:
        if not abs(step.h - self._h) <= 1e-13 * step.h:
            self._h, self._last = step.h, self._make(step.h, step.curvature)
        return self._last

    def _make(self, h: float, curvature: float) -> Tensor:
        rate, stiffness = self._rate, self._stiffness
        if self._fused:
            weights = rate.new_empty(7, *rate.shape)
            kernel = backend.kernels_for(rate).exponentials
            if kernel(None, weights, rate, self._rates, h, self._fastest) is not None:
                return weights
        step = -h * rate
        if isinstance(self._tableau, ImexTableau):
            shift = max(curvature, 0) if self._tableau is STABILISED else 0.0
            weight = step / (1 - self._tableau.implicit[-1][-1] * step * (stiffness + shift))
            return torch.stack([weight * stiffness, weight])
        z = step * stiffness
        half, whole = torch.stack(_exponentials(step, torch.stack([z / 2, z])), 1)
        return torch.cat([half[:3], whole])


def _exponentials(step: Tensor, z: Tensor) -> list[Tensor]:
    """`eᶻ - 1`, and `step` times `φ₁`, `φ₂` and `φ₃`. Near zero their formulas cancel, and a series takes over."""
    near = z > -0.5
    small, large = z * near, z.where(~near, -1.0)
    series = torch.zeros_like(z)
    for k in range(16 if z.dtype is torch.float64 else 9, 2, -1):
        series = series * small + 1 / math.factorial(k)
    first = large.expm1() / large
    second = (first - 1) / large
    third = series.where(near, (second - 0.5) / large)
    second = (0.5 + small * series).where(near, second)
    first = (1 + small * second).where(near, first)
    return [z * first, step * first, step * second, step * third]
