"""Which table and stepper a scheme comes to, and the taking of fixed steps."""

import abc
import math
from collections.abc import Iterator

from torch import Tensor

from acfast import _checks
from acfast.solvers import schemes
from acfast.solvers.adjoint import ReversibleStepper
from acfast.solvers.chebyshev import ChebyshevStepper
from acfast.solvers.failure import SolverError, breakdown
from acfast.solvers.flow import Flow
from acfast.solvers.implicit import ImplicitStepper, working_memory
from acfast.solvers.modal import ModalStepper
from acfast.solvers.schemes import ChebyshevTableau, ImplicitTableau, Tableau
from acfast.solvers.stepper import Step, Stepper
from acfast.solvers.sums import fused_modes

SLACK = 1e-9
"""Times that agree this closely differ only by round-off."""

UNCONFINED = "the potential does not rise on both sides, and so does not confine it"


def tableaus_for(scheme: str, flow: Flow, rtol: float | None, tracked: bool = False) -> tuple[Tableau, ...]:
    """The table that `scheme` stands for; or for `"auto"` with an `rtol`, those that `Adaptive` moves through."""
    if _checks.one_of("scheme", scheme, schemes.SCHEMES) == "auto":
        if rtol is None:
            return (schemes.ETDRK4 if flow.is_diagonal else schemes.SDIRK3,)
        if not flow.is_diagonal:
            return schemes.RKC2, schemes.SDIRK3
        # Stencils beat transforms several times over, unless the grid is very fine. But their order is low, and
        # that tells at a tight tolerance; at a middling one, only while the phases separate. And their
        # backward pass is not fused.
        mild = flow.fastest_rate(0.0) <= 400 * flow.fastest_decay(flow.potential.concavity())
        if tracked or not (flow.has_stencil_kernels and mild and rtol >= 2e-5):
            return schemes.ETDRK4, schemes.SDIRK3
        return (schemes.ETDRK4, schemes.RKC2, schemes.SDIRK3)[rtol > 3e-4 :]
    tableau = schemes.TABLEAUS[scheme]
    if tableau is schemes.STABILISED and rtol is not None:
        raise ValueError("scheme 'stabilised' is for long fixed steps, and needs a dt")
    if not (flow.is_diagonal or isinstance(tableau, ImplicitTableau | ChebyshevTableau)):
        raise ValueError(f"scheme {scheme!r} cannot conserve the mean between Dirichlet walls; use 'auto'")
    return (tableau,)


def stepper_for(flow: Flow, tableau: Tableau, u: Tensor, t: float, estimates: bool) -> Stepper:
    if isinstance(tableau, ImplicitTableau):
        _checks.fits_in_memory("implicit steps", working_memory(u), "use a smaller grid or batch", u.device)
        return ImplicitStepper(flow, tableau, u)
    if isinstance(tableau, ChebyshevTableau):
        return ChebyshevStepper(flow, u, t, estimates)
    if flow.potential.code and flow.is_tracked(u, t) and fused_modes(flow, u[:1]) is not None:
        return ReversibleStepper(flow, tableau, u)
    return ModalStepper(flow, tableau, u, t, estimates)


def even_steps(span: float, longest: float) -> tuple[int, float]:
    """The count and the length of the fewest equal steps that cover `span`."""
    if span > 2**60 * longest:
        return 2**60, longest
    count = max(1, math.ceil(span / longest * (1 - SLACK)))
    return count, longest if abs(count * longest - span) <= 1e-13 * span else span / count


class Control(abc.ABC):
    """Takes a field forward from the time `t`. It records no gradients, but its steps can be taken again."""

    def __init__(self, flow: Flow, u: Tensor, t: float, tableau: Tableau, estimates: bool) -> None:
        self.flow, self.stepper = flow, stepper_for(flow, tableau, u, t, estimates)

    @abc.abstractmethod
    def steps(self, start: float, end: float) -> Iterator[Step]:
        """Take the steps from `start` to `end`, and yield each once it is taken."""

    def _failure(self, what: str, t: float, cause: str) -> SolverError:
        return breakdown(self.flow.batch, int(self.stepper.errors.argmax()), what, t, cause)


class Fixed(Control):
    def __init__(
        self, flow: Flow, u: Tensor, t: float, tableau: Tableau, dt: float, curvature: float
    ) -> None:
        super().__init__(flow, u, t, tableau, estimates=False)
        self._dt, self._curvature = dt, curvature

    def steps(self, start: float, end: float) -> Iterator[Step]:
        count, h = even_steps(end - start, self._dt)
        stepper, solves = self.stepper, isinstance(self.stepper, ImplicitStepper)
        for t in (start + k * h for k in range(count)):
            stepper.attempt(step := Step(stepper.tableau, t, h, self._curvature))
            if solves and not math.isfinite(stepper.worst()):
                raise self._failure("had no solution for an implicit step", t + h, "dt is too large")
            stepper.accept()
            yield step
