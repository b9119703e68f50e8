"""Chooses the steps: fixed ones, or ones that adapt their length, and their scheme, to the field."""

import abc
import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from acfast import _checks
from acfast.solvers import schemes
from acfast.solvers.chebyshev import ChebyshevStepper
from acfast.solvers.failure import SolverError, breakdown
from acfast.solvers.flow import Flow
from acfast.solvers.implicit import ImplicitStepper, iteration_cost
from acfast.solvers.modal import ModalStepper
from acfast.solvers.schemes import ChebyshevTableau, ImplicitTableau, Tableau
from acfast.solvers.stability import stable_step
from acfast.solvers.stepper import Step, Stepper

SLACK = 1e-9
"""Times that agree this closely differ only by round-off."""

_REVIEW = 16  # explicit steps between two looks at the field
_SAMPLES = np.linspace(0, 1, 17)

UNCONFINED = "the potential does not rise on both sides, and so does not confine it"


def tableaus_for(scheme: str, flow: Flow, rtol: float | None) -> tuple[Tableau, ...]:
    """The table that `scheme` stands for; or for `"auto"` with an `rtol`, an explicit and an implicit one."""
    if _checks.one_of("scheme", scheme, schemes.SCHEMES) == "auto":
        if rtol is None:
            return (schemes.ETDRK4 if flow.is_diagonal else schemes.SDIRK3,)
        # Stencils beat transforms several times over, until the grid is very fine or the tolerance very tight.
        mild = flow.fastest_rate(0.0) <= 400 * flow.fastest_decay(flow.potential.concavity())
        by_stencils = (flow.has_stencil_kernels and mild and rtol >= 2e-5) or not flow.is_diagonal
        return schemes.RKC2 if by_stencils else schemes.ETDRK4, schemes.SDIRK3
    tableau = schemes.TABLEAUS[scheme]
    if tableau is schemes.STABILISED and rtol is not None:
        raise ValueError("scheme 'stabilised' is for long fixed steps, and needs a dt")
    if not (flow.is_diagonal or isinstance(tableau, ImplicitTableau | ChebyshevTableau)):
        raise ValueError(f"scheme {scheme!r} cannot conserve the mean between Dirichlet walls; use 'auto'")
    return (tableau,)


def stepper_for(
    flow: Flow, tableau: Tableau, u: Tensor, t: float, rtol: float | None, estimates: bool = True
) -> Stepper:
    if isinstance(tableau, ImplicitTableau):
        return ImplicitStepper(flow, tableau, u, rtol)
    if isinstance(tableau, ChebyshevTableau):
        return ChebyshevStepper(flow, u, t, rtol if estimates else None)
    return ModalStepper(flow, tableau, u, t, rtol if estimates else None)


def even_steps(span: float, longest: float) -> tuple[int, float]:
    """The count and the length of the fewest equal steps that cover `span`."""
    count = max(1, math.ceil(span / longest * (1 - SLACK)))
    return count, longest if abs(count * longest - span) <= 1e-13 * span else span / count


class Control(abc.ABC):
    """Takes a field forward from the time `t`. It records no gradients, but its steps can be taken again."""

    def __init__(self, flow: Flow, u: Tensor, t: float, tableau: Tableau, rtol: float | None) -> None:
        self.flow, self.rtol, self.stepper = flow, rtol, stepper_for(flow, tableau, u, t, rtol)

    @abc.abstractmethod
    def steps(self, start: float, end: float) -> Iterator[Step]:
        """Take the steps from `start` to `end`, and yield each once it is taken."""

    def _failure(self, what: str, t: float, cause: str) -> SolverError:
        return breakdown(self.flow.batch, int(self.stepper.errors.argmax()), what, t, cause)


class Fixed(Control):
    def __init__(
        self, flow: Flow, u: Tensor, t: float, tableau: Tableau, dt: float, curvature: float
    ) -> None:
        super().__init__(flow, u, t, tableau, None)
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


class Adaptive(Control):
    """Holds each member's error in each step below `rtol`.

    Given an explicit and an implicit table, it starts with the first. Once the field moves slowly enough, it tries
    the second, and stays with that for as long as it covers more time at the same cost.
    """

    def __init__(self, flow: Flow, u: Tensor, t: float, tableaus: tuple[Tableau, ...], rtol: float) -> None:
        super().__init__(flow, u, t, tableaus[0], rtol)
        self._tableaus, self._rtol, self._attempts, self._mark = tableaus, rtol, 0, t
        self._concavity, self._earlier = flow.potential.concavity(), (t, u)
        self._curvature = self._stable = math.nan
        self._implicit_cost = 60 * iteration_cost(u)
        self._explicit_cost, self._explicit_h = 1.0, 0.0
        self._patience = self._wait = _REVIEW  # explicit steps before a try of the implicit table
        pace = flow.fastest_decay(self._review(u))
        self._h = rtol ** (1 / tableaus[0].estimate_order) / pace if 0 < pace < math.inf else math.inf

    def steps(self, start: float, end: float) -> Iterator[Step]:
        t, undefined = start, 0
        while t < end:
            stepper, explicit = self.stepper, self.stepper.tableau.reach < math.inf
            longest = min(self._h, self._stable) if explicit else self._h
            if not longest > max(4 * math.ulp(t), 1e-200 * (end - t)):
                if not explicit or len(self._tableaus) == 1 or self._h <= longest:
                    raise self._stall(t)
                self._switch(self._tableaus[1], stepper.field(), t)
                continue
            count, h = even_steps(end - t, longest)
            stepper.attempt(step := Step(stepper.tableau, t, h, self._curvature))
            error = stepper.worst() / self._rtol
            if error <= 1:
                stepper.accept()
                yield step
                t = end if count == 1 else t + h
            self._resize(h, error, stepper.tableau.estimate_order)
            undefined = 0 if error < math.inf else undefined + 1
            self._attempts += 1
            if not explicit or self._attempts % _REVIEW == 0 or undefined == 4:
                self._review(u := stepper.field())
                if explicit and len(self._tableaus) > 1:
                    self._leave_explicit(u, step, t, end - start, undefined >= 4)
                elif len(self._tableaus) > 1:
                    self._leave_implicit(u, t, end - start)
            if self._attempts % 2**14 == 0:
                if end - t > 2**16 * (t - self._mark):
                    raise self._stall(t)
                self._mark = t

    def _resize(self, h: float, error: float, order: int) -> None:
        """Small changes are not worth new weights, and a step cut short to land on a frame is no reason to shrink."""
        growth = min(max(0.85 * (error + 1e-30) ** (-1 / order), 0.2), 4) if error < math.inf else 0.2
        if growth < 0.93 or h * growth > 1.12 * self._h or self._h == math.inf:
            self._h = h * growth

    def _review(self, u: Tensor) -> float:
        """Bound `F''` for the next few steps, and find the longest stable explicit one. Returns the largest `|F''|`."""
        low, high = (x.item() for x in u.aminmax())
        self._spread = high - low + 1e-3 * abs(high)
        with np.errstate(all="ignore"):
            curvatures = self.flow.potential.derivative(low + (high - low) * _SAMPLES, 2)
        most = float(curvatures.max())
        curvature = max(most, 2 * self._concavity) if most < math.inf else math.inf
        if not 0.95 * self._curvature <= curvature <= self._curvature:
            self._curvature = 1.02 * curvature
            self._stable = 0.92 * stable_step(self.flow, self._tableaus[0], self._curvature)
        return max(most, -float(curvatures.min()))

    def _leave_explicit(self, u: Tensor, step: Step, t: float, span: float, undefined: bool) -> None:
        """Try the implicit table, if a step that pays would move no interface by more than its width."""
        (then, before), self._earlier = self._earlier, (t, u)
        self._explicit_cost, self._explicit_h, self._wait = self.stepper.cost, step.h, self._wait - _REVIEW
        paying = self._paying()
        if not undefined:
            if self._wait > 0 or span < paying:
                return
            fall, rise = (u - before).aminmax()
            if max(-fall.item(), rise.item()) * paying > 0.2 * self._spread * (t - then):
                return
            self._h = max(paying, step.h)
        self._switch(self._tableaus[1], u, t)

    def _leave_implicit(self, u: Tensor, t: float, span: float) -> None:
        self._implicit_cost = (self._implicit_cost + self.stepper.cost) / 2
        if min(self._h, span) < self._paying() / 2:
            self._switch(self._tableaus[0], u, t)
            self._wait = self._patience = self._patience * 2

    def _paying(self) -> float:
        """The time that explicit steps cover at the cost of an implicit one."""
        return min(self._explicit_h, self._stable) * self._implicit_cost / self._explicit_cost

    def _switch(self, tableau: Tableau, u: Tensor, t: float) -> None:
        self.stepper = stepper_for(self.flow, tableau, u, t, self._rtol)

    def _stall(self, t: float) -> SolverError:
        flow = self.flow
        if flow.has_source and not bool(flow.drive(t + self._h).isfinite().all()):
            cause = "the source is not finite there"
        elif bool(self.stepper.field().abs().max() > 1e3):
            cause = f"it grows without bound, because {UNCONFINED}"
        elif self.stepper.tableau.reach < math.inf and len(self._tableaus) == 1:
            cause = "the potential is too stiff for this scheme; try scheme='auto'"
        else:
            cause = f"the potential{' or the source' * flow.has_source} is not smooth or not defined there"
        return self._failure("needed a vanishing step", t, cause)
