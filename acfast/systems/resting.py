"""The equilibria of any model, whether or not it is a gradient flow."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, each_of, largest, on_host, rms
from acfast.systems.base import LinearMap
from acfast.systems.growth import growing
from acfast.systems.hessian import probe_like
from acfast.systems.jacobian import (
    chosen,
    conserved_in,
    field_means,
    field_sizes,
    stencil_values,
    units_of,
)
from acfast.systems.preconditioners import interior
from acfast.systems.stages import Newton
from acfast.systems.stencils import stencils_of

if TYPE_CHECKING:
    from acfast.systems.compiled import ModelSystem

_NEWTON_STEPS = 200
_STAGNANT = 256  # the rate to accept when no step helps, in units of round-off
_STRIDE = 0.01  # of a field's size, by which a long step moves it
_PATIENCE = 12  # such steps that do not help


class _Balance(NamedTuple):
    """How far each member is from rest.

    Attributes:
        time: That in which its slowest field relaxes in the bulk.
        imbalance: How far any field would move in an implicit step of that time, as a share of its size.
        round_offs: Its largest rate, in units of the round-off of that.
    """

    time: np.ndarray
    imbalance: np.ndarray
    round_offs: np.ndarray


class RestingStates:
    """Implements `Equilibria`."""

    def __init__(self, system: "ModelSystem") -> None:
        self._system, self._stencils = system, stencils_of(system.graphs)

    def imbalance(self, u: Tensor, start: Tensor) -> Values:
        return self._balance(u, self._sizes(u, start)).imbalance

    def polish(self, u: Tensor, start: Tensor) -> tuple[Tensor, Values]:
        """Pseudo-transient continuation (Kelley and Keyes, 1998), by linearised implicit Euler steps.

        A very long step moves interfaces that are almost free, but blurs them, and magnifies round-off in any
        quantity that the model conserves. So it is taken only when the shorter ones leave a true force.
        """
        conserved, sizes, eps = conserved_in(self._system), self._sizes(u, start), torch.finfo(u.dtype).eps
        now = self._balance(u, sizes)
        best, least, round_offs = u, now.imbalance, now.round_offs
        is_long, is_direct, idle = np.zeros(len(u), bool), np.zeros(len(u), bool), np.zeros(len(u))
        for count in range(_NEWTON_STEPS):
            is_short_of_rest = (least > eps) | (round_offs > _STAGNANT) | (count == 0)
            if not (active := is_short_of_rest & (idle < _PATIENCE)).any():
                break
            # The cube root keeps the blur below the force that remains.
            force = np.maximum(now.imbalance, eps)
            tau = now.time * np.where(is_long, _STRIDE / force, np.minimum(force ** (-1 / 3), 1e3))
            anchor = u if conserved is None else u + conserved * field_means(start - u)
            newton = Newton(self._system, anchor, tau, 0.0)
            newton.begin(anchor, is_direct)
            newton.step(newton.residual(), np.where(active, 1e-4, math.inf), reach=0.2 * sizes)
            u, is_direct = chosen(active, newton.linear.u, u), newton.linear.matrix.is_direct
            before, now = now, self._balance(u, sizes)
            is_forced = (now.round_offs > _STAGNANT) | (now.imbalance > 1e4 * eps)
            idle = np.where(
                now.imbalance < 0.8 * least, 0, idle + np.where(is_forced, is_long, _PATIENCE / 2)
            )
            idle = np.where(active, idle, _PATIENCE)
            is_best = active & ((now.imbalance < least) | (count == 0))
            best, least = chosen(is_best, u, best), np.where(is_best, now.imbalance, least)
            round_offs = np.where(is_best, now.round_offs, round_offs)
            is_long = is_forced & ~is_long & ~(now.imbalance < before.imbalance / 2)
        return best, (round_offs <= _STAGNANT) & (least <= eps**0.6)

    def descent(self, u: Tensor, faintest: float, project: LinearMap) -> Tensor:
        """The rate shows which way the flow leaves. A random vector finds any direction that it lacks."""
        stiffness = self._system.stiffness(u)
        units = units_of(u, stiffness.sizes)
        force = self._system.rate(u, 0.0) / units
        start = (force / rms(force)).nan_to_num(0, 0, 0) + 0.01 * probe_like(u)
        rates = faintest / self._time(stencil_values(self._system, u, 0.0)), each_of(stiffness.radius, len(u))
        return units * growing(self._system, u, units, start, rates, steps=6, accuracy=1e-4, project=project)

    def _sizes(self, u: Tensor, start: Tensor) -> Tensor:
        """How much each field varies, or has changed. Even one that has not may be off by the round-off of float32."""
        sizes = field_sizes(u - field_means(u)).maximum(field_sizes(u - start))
        return sizes + 1e-6 * units_of(u, self._system.stiffness(u).sizes)

    def _balance(self, u: Tensor, sizes: Tensor) -> _Balance:
        values, eps = stencil_values(self._system, u, 0.0), torch.finfo(u.dtype).eps
        newton = Newton(self._system, u, time := self._time(values), 0.0)
        newton.begin(u)
        shift = field_sizes(newton.residual().step) * newton.linear.matrix.sizes
        shift = (shift - 16 * eps * field_sizes(u)).clamp(min=0)

        # A field that has faded keeps the round-off of its `sizes`, which no pole of a logarithm may inflate.
        rows, columns, _ = map(list, zip(*self._stencils.entries, strict=True))
        usual = values.abs_().flatten(2).median(2).values.view(sizes[:, columns].shape)
        terms = field_sizes(values * u[:, columns]) + usual * sizes[:, columns]
        round_off = eps * torch.zeros_like(sizes).index_add_(1, torch.tensor(rows, device=u.device), terms)
        round_offs = field_sizes(newton.rate) / (round_off + torch.finfo(u.dtype).tiny)
        shares = (on_host(largest(x)).ravel() for x in (shift / sizes, round_offs))
        return _Balance(time, *(np.nan_to_num(x, nan=1e300) for x in shares))

    def _time(self, values: Tensor) -> np.ndarray:
        """From the mean magnitude of each field's own answer to the longest wave, whose `values` are those of the
        stencils. For a gradient flow that is the mobility times a typical `F''`."""
        grid, entries = self._system.grid, self._stencils.entries
        axis = int(
            np.argmax(
                [(high - low) * (n > 1) for (low, high), n in zip(grid.bounds, grid.shape, strict=True)]
            )
        )
        weights = np.zeros((len(self._system.graphs.state), len(entries)))
        for k, (row, column, offset) in enumerate(entries):
            weights[row, k] = (row == column) * math.cos(math.pi * offset[axis] / grid.shape[axis])
        inner = interior(values, grid, self._stencils.reach).flatten(2)
        answers = (values.new_tensor(weights) @ inner).abs_()
        rates = on_host(answers.minimum(16 * answers.median(2, keepdim=True).values).mean(2))
        slowest = np.where(rates > 0, rates, np.inf).min(1)
        return np.where(slowest < np.inf, 1 / slowest, 1.0)
