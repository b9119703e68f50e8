"""The error that a step may have."""

from collections.abc import Callable

import numpy as np
import torch

from acfast._members import Indices, Values, maximum, pick
from acfast.solvers.motion import Look
from acfast.solvers.schemes import Tableau
from acfast.solvers.stepper import Measures
from acfast.systems.base import Stiffness

_PEAK = 2.0  # the error at a point, over the range, may be this many times the error in the mean square
_JOURNEY = 150.0  # the steps for which a steady motion is allowed the whole tolerance
_LEAST_SHARE = 0.003
_DOUBLE, _SINGLE = (torch.finfo(dtype).eps for dtype in (torch.float64, torch.float32))


class Tolerance:
    """Each member's error is held to `rtol` twice: in the mean square against its variation, and at every point
    against its range. Both also count the change of its mean in the step. So neither units nor an offset matter,
    and a tiny perturbation is followed as closely as a large field.

    The error in the place of an interface does not decay, but adds up along its way. So the further a member has
    come, the smaller the share of `rtol` that it gets for each part of the way (error per unit step, in arc length).

    Args:
        dtype: That of the result.
        scale: As `System.scale`.
        frames: How many frames the run has. Each takes a step, and so adds round-off, however short it is.
    """

    def __init__(self, rtol: float, members: int, dtype: torch.dtype, scale: float, frames: int) -> None:
        self._rtol, self._eps, self._rounded = rtol, torch.finfo(dtype).eps, _SINGLE * max(16, frames / 8)
        self._share, self._atol = np.ones(members), np.zeros(members)
        self._largest = np.full(members, scale)  # the size at which the round-off of a member has arisen

    def review(self, members: Indices, look: Look, stiffness: Stiffness, steps: Values) -> Values:
        """After so many `steps`. Returns whether float32 is too coarse for each member."""
        share = _JOURNEY * look.change / (steps * look.distance + 1e-300)
        self._share[members] = np.where(look.distance > 1, np.clip(share, _LEAST_SHARE, 1), 1)
        size = look.level + look.variation
        self._largest[members] = largest = np.maximum(self._largest[members], size / 128)
        is_coarse = ~(
            stiffness.fits_float32 & (self._rounded * stiffness.magnitude <= self._rtol * look.variation)
        )
        # A variation that decays need not be followed below the last digit of the result.
        eps = np.maximum(np.where(is_coarse, 16 * _DOUBLE, self._eps / 2), stiffness.settles * self._eps / 16)
        self._atol[members] = np.maximum(eps.clip(16 * _DOUBLE) * size, 16 * _DOUBLE * largest) + 1e-300
        return is_coarse

    def expect(self, size: Values) -> None:
        """A source is about to bring the members to about that `size`. It sets the round-off for a field of zeros."""
        self._largest = np.maximum(self._largest, size / 128)
        self._atol = np.maximum(self._atol, 16 * _DOUBLE * self._largest)

    def noise(self, members: Indices) -> Values:
        """The variation below which the absolute tolerance takes over."""
        return self._atol[members] / self._rtol

    def relative(self, tableau: Tableau, members: Indices) -> Values:
        """Most schemes estimate the error of a cruder result than theirs. One that estimates its own gets a tighter
        tolerance, so that the sum of its errors still follows `rtol` (tolerance proportionality)."""
        own = tableau.estimate_order > tableau.order
        return (
            self._share[members]
            * self._rtol
            * (min(max((self._rtol / 1e-2) ** (1 / tableau.order), 0.01), 1) if own else 1)
        )

    def norm(self, tableau: Tableau, members: Indices) -> tuple[Values, Values, Callable[[Measures], Values]]:
        """The relative and the absolute tolerance, and the function that gives a step's error in their units."""
        rtol, atol = pick(self.relative(tableau, members), np.arange(len(members))), pick(self._atol, members)
        peak_rtol, whole = _PEAK * rtol, self._rtol

        def error(step: Measures) -> Values:
            least = whole * step.drift + atol  # which is an error per unit step already
            return maximum(
                step.error / (rtol * step.variation + least), step.peak / (peak_rtol * step.range + 8 * least)
            )

        return rtol, atol, error
