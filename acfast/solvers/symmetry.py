"""The exact symmetries of a start that the flow keeps, found without naming any group.

The method is colour refinement. Each point stands twice, with its deviation from a centre and with the opposite
of that. Entries of equal value share a colour, and a colour is split until smoothing and the flow both take a
random field of these colours to another one. The colours are then the orbits, with their signs.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acfast import ops
from acfast._members import Indices
from acfast.systems.base import System

# A steep profile magnifies the round-off of its coordinates.
_ROUND_OFF = 256 * torch.finfo(torch.float64).eps
_SMOOTHING_ERROR = 1e-10
_LENGTHS = (1 / 4, 1 / 32, 1 / 256)
_LEAST_AMPLITUDE = 1e-2  # A fainter field would not show that a potential is uneven.


@dataclass(frozen=True)
class Projection:
    """The orthogonal projection onto fields that are equal, or opposite about `centre`, on each orbit.

    Attributes:
        colours: Those of the points and of their opposites, in two rows. Where they agree, a point is at `centre`.
    """

    centre: Tensor | float
    colours: Tensor

    def __call__(self, u: Tensor) -> Tensor:
        return self.centre + self.linear(u - self.centre)

    def linear(self, difference: Tensor) -> Tensor:
        """The projection of a difference of two fields."""
        mean = self._mean(difference)
        return mean + self._mean(difference - mean)  # The second pass removes the round-off of long sums.

    def _mean(self, field: Tensor) -> Tensor:
        own, opposite = self.colours
        sizes = self.colours.flatten().bincount()
        sums = field.new_zeros(len(sizes)).index_add(0, own, field.flatten())
        return ((sums[own] - sums[opposite]) / sizes[own]).view(field.shape)


def units_for(system: System, u: Tensor) -> Tensor:
    """Powers of two near the size of each member's fields, or ones if the system does not tell those apart."""
    sizes = system.stiffness(u).sizes
    units = np.ones(len(u)) if sizes is None else np.ldexp(1.0, np.frexp(sizes)[1])
    return u.new_tensor(units).view(*units.shape, *[1] * (u.ndim - units.ndim))


class Symmetries:
    """Those of each member of `start` under an autonomous `system`. `eps` is as in `invariant_projection`."""

    def __init__(self, system: System, start: Tensor, eps: float) -> None:
        longest, grid = (
            max(high - low for low, high in system.grid.bounds),
            system.grid.with_walls("dirichlet"),
        )
        self._units = units_for(system, start)

        def smooth(u: Tensor, length: float) -> Tensor:
            return ops.resolvent(u, grid, (length * longest) ** 2)

        def rate(member: System, units: Tensor, u: Tensor) -> Tensor:
            return member.rate(u * units, 0.0) / units

        self._of = [
            invariant_projection(
                u,
                smooth,
                functools.partial(rate, system.select(np.array([m])), self._units[m]),
                eps,
                grid.ndim,
            )
            for m, u in enumerate((start / self._units).split(1))
        ]
        self.has_any = np.array([projection is not None for projection in self._of])

    def project(self, members: Indices, u: Tensor, is_difference: bool = False) -> Tensor:
        """`u` holds those `members`, or differences of their fields."""
        symmetric = np.flatnonzero(self.has_any[members])
        u = u.clone() if len(symmetric) else u
        for i in symmetric:
            if projection := self._of[members[i]]:
                units = self._units[members[i]]
                u[i] = units * (projection.linear if is_difference else projection)(u[i] / units)
        return u


@torch.no_grad()
def invariant_projection(
    u0: Tensor,
    smooth: Callable[[Tensor, float], Tensor],
    rate: Callable[[Tensor], Tensor],
    eps: float,
    ndim: int | None = None,
) -> Projection | None:
    """The projection onto the smallest symmetric subspace that holds `u0` and that the flow keeps, if there is one.

    Args:
        u0: One member in float64, of shape `(1, *grid.shape)`, or `(1, fields, *grid.shape)` with fields of like size.
        smooth: An affine smoothing with the problem's symmetries, over a share of the longest side.
        rate: `u_t` as a function of `u`.
        eps: The machine epsilon of the dtype that `u0` was given in.
        ndim: That of the grid, if `u0` has an axis of fields.
    """
    axes = tuple(range(-(ndim or u0.ndim - 1), 0))
    low, high = u0[0].amin(axes, keepdim=True), u0[0].amax(axes, keepdim=True)
    centre, size = (low + high) / 2, high.maximum(-low)
    amplitude = (high - centre).clamp(min=_LEAST_AMPLITUDE)
    probe = _Probe(smooth, rate, centre, amplitude, (2 * eps + _ROUND_OFF) * size, axes)
    blank = torch.zeros(2, u0.numel(), dtype=torch.long, device=u0.device)
    # Values that lie closer than their error merge into one colour. Exact equality may still tell them apart.
    for tolerance in (2 * probe.error, _ROUND_OFF * size):
        colours = _refine(_split(blank, u0 - centre, tolerance), probe, u0)
        if colours is None:
            return None
        projection = Projection(centre, colours)
        if ((projection(u0) - u0).abs() <= 2 * probe.error).all():
            return projection
    return None


@dataclass(frozen=True)
class _Probe:
    """What smoothing and the flow make of a pattern between -1 and 1. The numbers are those of each field."""

    smooth: Callable[[Tensor, float], Tensor]
    rate: Callable[[Tensor], Tensor]
    centre: Tensor
    amplitude: Tensor
    error: Tensor
    axes: tuple[int, ...]

    def smoothed(self, pattern: Tensor, length: float) -> tuple[Tensor, float]:
        walls = self.smooth(torch.zeros_like(pattern), length)
        return self.smooth(pattern, length) - walls, _SMOOTHING_ERROR * (1 + float(walls.abs().max()))

    def flowed(self, pattern: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The error is what round-off in the field, and the error of the centre, do to each field's rate."""
        for shrinkage in range(16):  # The potential may be defined only near the centre.
            field = self.centre + self.amplitude / 16**shrinkage * pattern
            if (rate := self.rate(field)).isfinite().all():
                break
        shifted = self.rate(
            field + self.error + _ROUND_OFF * field.abs().amax(self.axes, keepdim=True) * noise
        )
        change, size = (x.abs().amax(self.axes, keepdim=True) for x in (shifted - rate, rate))
        return rate, 2 * change + _ROUND_OFF * size


def _refine(colours: Tensor, probe: _Probe, like: Tensor) -> Tensor | None:
    """The coarsest refinement of `colours` that the flow is proven to keep, or None if that is no symmetry."""
    generator = torch.Generator().manual_seed(0)

    def random(count: int) -> Tensor:
        return torch.rand(count, generator=generator, dtype=torch.float64).to(like.device)

    for length in _LENGTHS * 32:
        count = int(colours.max()) + 1
        # A symmetry moves at least half of the points of some field.
        if count > (1 - 0.25 / probe.centre.numel()) * colours.numel():
            return None
        own, opposite = random(count)[colours]
        pattern = (own - opposite).view(like.shape)
        rate, error = probe.flowed(pattern, 2 * random(like.numel()).view(like.shape) - 1)
        colours = _split(_split(colours, rate, error), *probe.smoothed(pattern, length))
        if colours.max() < count:
            return colours if ((Projection(0.0, colours)(rate) - rate).abs() <= error).all() else None
    return None


def _split(colours: Tensor, field: Tensor, tolerance: Tensor | float) -> Tensor:
    """Divides each colour wherever its sorted values have a gap above `tolerance`."""
    values, old = torch.cat([field.flatten(), -field.flatten()]), colours.flatten()
    order = values.argsort()
    order = order[old[order].argsort(stable=True)]
    limits = (torch.zeros_like(field) + tolerance).flatten().repeat(2)[order]
    gaps = (old[order].diff() != 0) | (values[order].diff() > limits[1:].minimum(limits[:-1]))
    new = torch.zeros_like(old)
    new[order[1:]] = gaps.cumsum(0)
    return new.view_as(colours)
