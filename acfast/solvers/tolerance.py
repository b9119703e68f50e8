"""The error that a step may have."""

from dataclasses import dataclass

import torch

from acfast._members import MemberState, Values, maximum, minimum
from acfast.solvers.schemes import ChebyshevTableau, ImplicitTableau, ModalTableau, Tableau, corrects
from acfast.systems.base import Stiffness

LONG_STEP = 0.04
"""The change in a step that only accuracy limits, as a share of the range."""

# The sum of the errors along an interface's way, in units of `rtol`, for each e-fold of its length.
_JOURNEY = 300.0
_FAR = 30.0  # widths
_LEAST_SHARE = 0.005
_DOUBLE, _SINGLE = (torch.finfo(dtype).eps for dtype in (torch.float64, torch.float32))


@dataclass
class Tolerance(MemberState):
    """Each member's error is held twice: in the mean square against its variation, and at every point against its
    range. A uniform error may also be a share of the change of its mean. So neither units nor an offset matter, and
    a tiny perturbation is followed as closely as a large field.

    The error in the place of an interface does not decay, but adds up along its way. So the further a member has
    come, the less it gets for each part of the way. That is an error per unit step, in arc length.

    Attributes:
        eps: The machine epsilon of the result.
        frames: How many frames the run has. Each takes a step, and so adds round-off, however short it is.
        change: That in a step of late. With `distance`, it is as `Motion` counts it.
        largest: The size at which the round-off of a member has arisen.
        jitter: The error that the round-off of the time itself puts into a step, through the source.
        is_coarse: Whether float32 is too coarse for it at present.
    """

    rtol: float
    eps: float
    frames: int
    change: Values
    distance: Values
    atol: Values
    largest: Values
    jitter: Values
    is_coarse: Values

    def review(self, stiffness: Stiffness) -> None:
        """Set the precision, and with it the absolute tolerance."""
        rounded = _SINGLE * max(48, self.frames / 4) * stiffness.magnitude
        is_fine = stiffness.fits_float32 & (rounded <= self.rtol * stiffness.extent)
        # A variation that decays need not be followed below the last digit of the result.
        self.atol = self.eps * maximum(is_fine / 2, stiffness.settles / 16) * stiffness.size
        self.is_coarse = is_fine ^ True
        self.expect(stiffness.size)

    def is_drowned(self, tableau: Tableau, stiffness: Stiffness, h: Values) -> Values:
        """Whether round-off in float32 would keep a scheme well short of the step `h`.

        A long implicit step divides round-off by a small mass term. The estimate of a Runge-Kutta-Chebyshev step
        multiplies it by `h` times the spectral radius.
        """
        if isinstance(tableau, ChebyshevTableau):
            noise = _leeway(tableau) ** 2 * _SINGLE * h * stiffness.radius * stiffness.size
            return self.is_coarse | (noise > 12 * self.relative(tableau)[0] * stiffness.extent)
        return self.is_coarse | isinstance(tableau, ImplicitTableau)

    def expect(self, size: Values) -> None:
        """The members have that `size`, or a source is about to give it to them."""
        self.largest = maximum(self.largest, size / 128)
        self.atol = maximum(self.atol, 16 * _DOUBLE * maximum(self.largest, size) + 1e-300)

    def absolute(self, tableau: Tableau) -> Values:
        return _leeway(tableau) * (self.atol + self.jitter)

    def drift(self, tableau: Tableau) -> float:
        """The tolerance for a uniform error, relative to the change of the mean."""
        return _leeway(tableau) * self.rtol

    def relative(self, tableau: Tableau) -> tuple[Values, Values]:
        """The tolerance in the mean square, and at a point.

        Most schemes estimate the error of a cruder result than theirs. One that estimates its own gets a tighter
        tolerance, so that the sum of its errors still follows `rtol` (tolerance proportionality).

        A scheme that splits the equation errs in the speed of an interface however slow that is, so its share
        follows the change in its steps. The others err only in long steps, and are counted as taking those.
        """
        change = self.change if isinstance(tableau, ModalTableau) else LONG_STEP
        share = _JOURNEY * (change + 1e-300) / (self.distance + 1e-300)
        if corrects(tableau):  # its models may carry waves, which go on for ever, so the sum must converge
            share = share * minimum(_FAR / (self.distance + 1e-300), 1.0) ** 0.5
        share = maximum(share, _LEAST_SHARE)
        rtol = self.rtol * minimum(share / 2, 1.0)
        if tableau.estimate_order > tableau.order:
            rtol = rtol * minimum(maximum((rtol / 0.02) ** (1 / tableau.order), 0.01), 0.2)
        # A loose tolerance asks for the picture as a whole, and not for the moment at which each droplet vanishes.
        return rtol, rtol * maximum(minimum(share, 200 * self.rtol**0.5), 2.0)


def _leeway(tableau: Tableau) -> float:
    """A step that corrects may count its error tenfold, but should not count its round-off or a drift so."""
    return 10.0 if corrects(tableau) else 1.0
