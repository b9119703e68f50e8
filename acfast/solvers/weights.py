"""The factors by which a step of some length multiplies each mode."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, count, spread
from acfast._tracing import is_tracked
from acfast.solvers.schemes import STABILISED, ImexTableau, ModalTableau
from acfast.systems.base import System

_LEAST_FOLDED_ROW = 16  # the kernels take folded weights row by row


class Weights:
    """Gives those of a step, as `(weights, members or 1, *modes)`, in the order that `programs.py` expects.

    If `folded`, they leave out the upper half of each periodic axis but the last, which mirrors the lower.
    """

    def __init__(self, system: System, tableau: ModalTableau, folded: bool) -> None:
        splitting, grid = system.splitting, system.grid
        rates = torch.broadcast_tensors(splitting.mobility, splitting.stiffness)
        for axis in range(grid.ndim - 1 if folded and grid.shape[-1] >= _LEAST_FOLDED_ROW else 0):
            if grid.bc[axis] == "periodic":
                rates = [rate.narrow(1 + axis, 0, grid.shape[axis] // 2 + 1) for rate in rates]
        self._tableau, self._rates = tableau, torch.stack(rates)
        self._shift = splitting.shift if tableau is STABILISED else 0.0
        self._kernel = None if is_tracked(self._rates) else system.kernels.weights
        self.are_exponentials = not isinstance(tableau, ImexTableau)
        self._made_for: Values = math.nan
        self._last: Any = None

    def __call__(self, h: Values) -> Tensor:
        if count(~np.less_equal(abs(h - self._made_for), 1e-13 * h)):
            self._made_for, self._last = np.copy(h), self._make(h)
        return self._last

    def for_kernel(self, h: Values) -> tuple[Any, ...]:
        """What a kernel needs to make the weights itself, and to keep them while `h` stays the same."""
        h = h if type(h) is np.ndarray else np.array([h])
        if self._last is None:
            self._last, self._made_for = self._room_for(h), np.full(len(h), math.nan)
        return self._last, self._rates, h, self._made_for

    def _room_for(self, h: np.ndarray) -> Tensor:
        return self._rates.new_empty(7, max(len(h), self._rates.shape[1]), *self._rates.shape[2:])

    def _make(self, h: Values) -> Tensor:
        mobility, stiffness = self._rates.unbind()
        if self.are_exponentials and self._kernel:
            weights = self._room_for(lengths := np.array(h, float, ndmin=1))
            self._kernel(weights, weights[0], self._rates, lengths)
            return weights
        step = -spread(h, mobility) * mobility
        if not isinstance(self._tableau, ImexTableau):
            return exponential_weights(step, stiffness)
        weight = step / (1 - self._tableau.implicit[-1][-1] * step * (stiffness + self._shift))
        return torch.stack([weight * stiffness, weight])


def exponential_weights(step: Tensor, stiffness: Tensor) -> Tensor:
    """The plain-torch copy of `Exponentials` in csrc/core/runge_kutta.h, for `z = step * stiffness`."""
    z = step * stiffness
    z = torch.stack([z / 2, z])
    # Near zero the formulas of the φ-functions cancel, and a series takes over.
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
    half, whole = torch.stack([z * first, step * first, step * second, step * third], 1)
    return torch.cat([half[:3], whole])
