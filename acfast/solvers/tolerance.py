"""The error that a step may have."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from acfast._members import MemberState, Values, maximum, minimum
from acfast.solvers.schemes import ModalTableau, Tableau
from acfast.solvers.stepper import Measures
from acfast.systems.base import Stiffness

import os

_PEAK = float(
    os.environ.get("PEAK", 8)
)  # the error at a point, over the range, may be this many times `rtol`
_JOURNEY = float(
    os.environ.get("JOURNEY", 300)
)  # and all the errors along the way of an interface this many, for each e-fold of its length
_LEAST_SHARE, _LONG_STEP = 0.005, 0.04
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


@dataclass
class Tolerance(MemberState):
    """Each member's error is held twice: in the mean square against its variation, and at every point against its
    range. Both also count the change of its mean in the step. So neither units nor an offset matter, and a tiny
    perturbation is followed as closely as a large field.

    The error in the place of an interface does not decay, but adds up along its way. So the further a member has
    come, the less it gets for each part of the way. That is an error per unit step, in arc length.

    Attributes:
        eps: The machine epsilon of the result.
        frames: How many frames the run has. Each takes a step, and so adds round-off, however short it is.
        change: That in a step of late. With `distance`, it is as `Motion` counts it.
        largest: The size at which the round-off of a member has arisen.
    """

    rtol: float
    eps: float
    frames: int
    change: Values
    distance: Values
    atol: Values
    largest: Values

    def review(self, stiffness: Stiffness) -> Values:
        """Set the absolute tolerance, and say whether float32 is too coarse."""
        rounded = _SINGLE * max(48, self.frames / 4) * stiffness.magnitude
        is_fine = stiffness.fits_float32 & (rounded <= self.rtol * stiffness.extent)
        # A variation that decays need not be followed below the last digit of the result.
        self.atol = self.eps * maximum(is_fine / 2, stiffness.settles / 16) * stiffness.size
        self.expect(stiffness.size)
        return is_fine ^ True

    def expect(self, size: Values) -> None:
        """The members have that `size`, or a source is about to give it to them."""
        self.largest = maximum(self.largest, size / 128)
        self.atol = maximum(self.atol, 16 * _DOUBLE * maximum(self.largest, size) + 1e-300)

    def norm(self, tableau: Tableau) -> Norm:
        """Most schemes estimate the error of a cruder result than theirs. One that estimates its own gets a tighter
        tolerance, so that the sum of its errors still follows `rtol` (tolerance proportionality).

        A scheme that splits the equation errs in the speed of an interface however slow that is, so its share
        follows the change in its steps. The others err only in long steps, and are counted as taking those.
        """
        rtol = self.rtol
        if tableau.estimate_order > tableau.order:
            rtol *= min(max((rtol / float(os.environ.get("R0", 1e-2))) ** (1 / tableau.order), 0.01), 1.0)
        change = self.change if isinstance(tableau, ModalTableau) else _LONG_STEP
        share = maximum(_JOURNEY * (change + 1e-300) / (self.distance + 1e-300), _LEAST_SHARE)
        peak = min(max((self.rtol / float(os.environ.get("RP", 2.5e-5))) ** 0.5, 2), _PEAK)
        return Norm(rtol * minimum(share / 2, 1.0), rtol * minimum(share, peak), self.rtol, self.atol)
