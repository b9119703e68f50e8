"""The error that a step may have."""

from typing import NamedTuple

import numpy as np
import torch

from acfast._members import Indices, Values, maximum, minimum, pick
from acfast.solvers.motion import Look
from acfast.solvers.schemes import Tableau
from acfast.solvers.stepper import Measures
from acfast.systems.base import Stiffness

import os
_PEAK = float(os.environ.get("PEAK", 8))  # the error at a point, over the range, may be this many times `rtol`
_JOURNEY = float(os.environ.get("JOURNEY", 300))  # and all the errors along the way of an interface this many, for each e-fold of its length
_LEAST_SHARE = 0.005
_DOUBLE, _SINGLE = (torch.finfo(dtype).eps for dtype in (torch.float64, torch.float32))


class Norm(NamedTuple):
    """The tolerances of some members: relative to the variation, the range and the drift of the mean, and absolute."""

    variation: Values
    range: Values
    drift: float
    absolute: Values

    def __call__(self, step: Measures) -> Values:
        """The error of a step, in units of the tolerance."""
        least = self.drift * step.drift + self.absolute
        in_the_mean = step.error / (self.variation * step.variation + least)
        return maximum(in_the_mean, step.peak / (self.range * step.range + _PEAK * least))


class Tolerance:
    """Each member's error is held twice: in the mean square against its variation, and at every point against its
    range. Both also count the change of its mean in the step. So neither units nor an offset matter, and a tiny
    perturbation is followed as closely as a large field.

    The error in the place of an interface does not decay, but adds up along its way. So the further a member has
    come, the less it gets for each part of the way. That is an error per unit step, in arc length.

    Args:
        dtype: That of the result.
        scale: As `System.scale`.
        frames: How many frames the run has. Each takes a step, and so adds round-off, however short it is.
    """

    def __init__(self, rtol: float, members: int, dtype: torch.dtype, scale: float, frames: int) -> None:
        self._rtol, self._eps, self._rounded = rtol, torch.finfo(dtype).eps, _SINGLE * max(16, frames / 8)
        self._share, self._atol = np.full(members, np.inf), np.zeros(members)
        self._largest = np.full(members, scale)  # the size at which the round-off of a member has arisen

    def review(self, members: Indices, look: Look, stiffness: Stiffness, steps: Values) -> Values:
        """After so many `steps`. Returns whether float32 is too coarse for each member."""
        share = _JOURNEY * (look.change + 1e-300) / (steps * look.distance + 1e-300)
        self._share[members] = maximum(share, _LEAST_SHARE)
        size = look.level + look.variation
        self._largest[members] = largest = maximum(size / 128, pick(self._largest, members))
        is_fine = stiffness.fits_float32 & (self._rounded * stiffness.magnitude <= self._rtol * look.variation)
        # A variation that decays need not be followed below the last digit of the result.
        eps = self._eps * maximum(is_fine / 2, stiffness.settles / 16)
        self._atol[members] = maximum(eps * size, 16 * _DOUBLE * maximum(size, largest)) + 1e-300
        return is_fine ^ True

    def expect(self, size: Values) -> None:
        """A source is about to bring the members to about that `size`. It sets the round-off for a field of zeros."""
        self._largest = np.maximum(self._largest, size / 128)
        self._atol = np.maximum(self._atol, 16 * _DOUBLE * self._largest)

    def noise(self, members: Indices) -> Values:
        """The variation below which the absolute tolerance takes over."""
        return pick(self._atol, members) / self._rtol

    def norm(self, tableau: Tableau, members: Indices) -> Norm:
        """Most schemes estimate the error of a cruder result than theirs. One that estimates its own gets a tighter
        tolerance, so that the sum of its errors still follows `rtol` (tolerance proportionality)."""
        rtol, share, tighter = self._rtol, pick(self._share, members), 1.0
        if tableau.estimate_order > tableau.order:
            tighter = min(max((rtol / float(os.environ.get("R0", 3e-3))) ** (1 / tableau.order), 0.01), 1.0)
        variation, peak = rtol * tighter * minimum(share / 2, 1.0), rtol * tighter * minimum(share, _PEAK)
        return Norm(variation, peak, rtol, pick(self._atol, members))
