"""Steps that adapt their length, and their table, to the field."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from acfast.solvers.control import UNCONFINED, Control, even_steps, stepper_for
from acfast.solvers.failure import SolverError
from acfast.solvers.flow import Flow
from acfast.solvers.implicit import ImplicitStepper
from acfast.solvers.referee import Referee
from acfast.solvers.schemes import Tableau
from acfast.solvers.stability import stable_step
from acfast.solvers.stepper import Step, largest, round_off_floor

_REVIEW = 16  # explicit steps between two looks at the field
_CHECK = 2048  # steps between two checks that a run will end
_STRICTEST = 0.03  # the least share of rtol that a step is held to
_SAMPLES = np.linspace(0, 1, 17)


class Unseen(NamedTuple):
    """What a step's error does not show, and so has to limit its length instead.

    Attributes:
        longest: The longest step, so that no pulse of a source is stepped over.
        tangents: Whether derivatives are wanted. They can move while the field rests.
    """

    longest: float = math.inf
    tangents: bool = False


class Adaptive(Control):
    """Holds each member's error in each step below `rtol`.

    Given an explicit and an implicit table, it starts with the first. Once the field moves slowly enough, or the
    first finds no step, it takes the second, and stays with that for as long as it covers more time at one cost.
    Given two explicit tables, it drops the first for the second when the phases have separated.
    """

    def __init__(
        self, flow: Flow, u: Tensor, t: float, tableaus: tuple[Tableau, ...], rtol: float, unseen: Unseen
    ) -> None:
        super().__init__(flow, u, t, tableaus[0], estimates=True)
        self._tableaus, self._rtol, self._unseen, self._start = tableaus, rtol, unseen, t
        self._attempts, self._mark = 0, (t, 0.0)
        self._concavity, self._first, self._referee = flow.potential.concavity(), u, Referee(u, t)
        self._weights: Tensor | None = None
        self._curvature = self._stable = self._pace = math.nan
        pace = flow.fastest_decay(self._review(u))
        self._moment = 1 / (flow.fastest_decay(self._concavity) or pace or 1.0)  # in which phases separate
        self._h = 2 * rtol ** (1 / tableaus[0].estimate_order) / pace if 0 < pace < math.inf else math.inf
        self._h = self._h if self._is_explicit else max(self._h, 1e-6 * self._moment)

    @property
    def _is_explicit(self) -> bool:
        return not isinstance(self.stepper, ImplicitStepper)

    def steps(self, start: float, end: float) -> Iterator[Step]:
        t, undefined, rejected = start, 0, 0
        while t < end:
            stepper, explicit = self.stepper, self._is_explicit
            longest = min(self._h, self._stable if explicit else math.inf, self._longest(t))
            vanishing = not longest > max(4 * math.ulp(t), 1e-250)
            if explicit and len(self._tableaus) > 1 and (vanishing or undefined == 4):
                self._referee.explicit_failed(self._attempts)
                self._switch(self._tableaus[-1], stepper.field(), t, max(self._h, 1e-6 * self._moment))
                undefined = 0
                continue
            if vanishing:
                raise self._stall(t)
            count, h = even_steps(end - t, longest)
            scale = 0.0 if explicit else self._scale
            stepper.attempt(step := Step(stepper.tableau, t, h, self._curvature, self._tolerance(h), scale))
            error = stepper.worst(self._weights if explicit else None) / step.rtol
            if error <= 1:
                stepper.accept()
                yield step
                t = end if count == 1 else t + h
            self._resize(h, error, stepper.tableau.estimate_order)
            undefined = 0 if error < math.inf else undefined + 1
            rejected = 0 if error <= 1 else rejected + 1
            self._attempts += 1
            if not explicit or self._attempts % _REVIEW == 0 or rejected == 3:
                self._review(u := stepper.field())
                if self._attempts > 4 * _REVIEW or rejected:
                    self._discount_faded(u)
                if len(self._tableaus) == 3 and self._settles and t - self._start > 6 * self._moment:
                    self._drop_first(u, t)
                elif len(self._tableaus) > 1:
                    self._compare(u, t, h, min(end - start, self._longest(t)))
            if self._attempts % _CHECK == 0:
                self._require_progress(t, end)

    @functools.cached_property
    def _scale(self) -> Tensor:
        """The size at which each member's round-off arises: the middle of the wells, or a share of its first."""
        wells = self.flow.potential.minima() or [0.0]
        first = largest(self._first.abs()).to(self.flow.precise().zero)
        return (first / 128).clamp(min=abs(wells[0] + wells[-1]) / 2)

    def _discount_faded(self, u: Tensor) -> None:
        """A member that has decayed towards zero is measured against round-off, once that is larger."""
        least = 4 * round_off_floor(u.dtype, _STRICTEST * self._rtol) * self._scale
        weights = (largest(u.abs()) / least).nan_to_num(1.0).clamp(1e-30, 1).flatten()
        self._weights = weights if bool((weights < 1).any()) else None

    def _longest(self, t: float) -> float:
        """Tangents decay at any rate, so they take a share of the time so far. Where all of them grow, they do not."""
        if not self._unseen.tangents:
            return self._unseen.longest
        share = min(2 * self._rtol ** (1 / self.stepper.tableau.order), 1)
        return min(self._unseen.longest, share * max(self._moment, (t - self._start) * self._settles))

    def _require_progress(self, t: float, end: float) -> None:
        """Give up on a run that is a billion steps from its next frame, and not gathering speed."""
        (then, covered), self._mark = self._mark, (t, t - self._mark[0])
        if t - then <= 2 * covered and end - t > 1e9 / _CHECK * (t - then):
            raise self._stall(t)

    def _tolerance(self, h: float) -> float:
        """Most tables estimate the error of a cruder result than theirs. One that does not must leave room for
        the errors of its many steps to add up."""
        tableau = self.stepper.tableau
        crude = tableau.estimate_order <= tableau.order
        return self._rtol if crude else self._rtol * min(max(h * self._pace, _STRICTEST), 1)

    def _resize(self, h: float, error: float, order: int) -> None:
        """Small changes are not worth new weights, and a step cut short to land on a frame is no reason to shrink."""
        growth = min(max(0.9 * (error + 1e-30) ** (-1 / order), 0.2), 4) if error < math.inf else 0.2
        if growth < 0.96 or h * growth > 1.08 * self._h or self._h == math.inf:
            self._h = h * growth

    def _review(self, u: Tensor) -> float:
        """Bound `F''` for the next few steps, and find the longest stable explicit one. Returns the largest `|F''|`."""
        low, high = (x.item() for x in u.aminmax())
        with np.errstate(all="ignore"):
            curvatures = self.flow.potential.derivative(low + (high - low) * _SAMPLES, 2)
        most = float(curvatures.max())
        self._settles = most >= 0
        curvature = max(most, 2 * self._concavity) if most < math.inf else math.inf
        if not 0.95 * self._curvature <= curvature <= self._curvature:
            self._curvature = 1.02 * curvature
            self._pace = self.flow.fastest_decay(self._curvature / 2)
            self._stable = 0.92 * stable_step(self.flow, self._tableaus[0], self._curvature)
        return max(most, -float(curvatures.min()))

    def _compare(self, u: Tensor, t: float, h: float, span: float) -> None:
        """Change tables if the other should be faster. No step is longer than `span`."""
        referee, cost, attempts = self._referee, self.stepper.cost, self._attempts
        if not self._is_explicit:
            if referee.prefers_explicit(u, t, min(self._h, span), cost, self._stable, attempts):
                self._switch(self._tableaus[0], u, t, self._h)
        elif longer := referee.implicit_step(u, t, min(h, self._stable), cost, span, attempts):
            self._switch(self._tableaus[-1], u, t, longer)

    def _drop_first(self, u: Tensor, t: float) -> None:
        self._tableaus, self._curvature = self._tableaus[1:], math.nan
        self._review(u)
        if self._is_explicit:
            self._switch(self._tableaus[0], u, t, self._h / 4)

    def _switch(self, tableau: Tableau, u: Tensor, t: float, h: float) -> None:
        self.stepper, self._h = stepper_for(self.flow, tableau, u, t, estimates=True), h

    def _stall(self, t: float) -> SolverError:
        flow = self.flow
        if flow.has_source and not bool(flow.drive(t + self._h).isfinite().all()):
            cause = "the source is not finite there"
        elif bool(self.stepper.field().abs().max() > 1e3):
            cause = f"it grows without bound, because {UNCONFINED}"
        elif self._is_explicit and len(self._tableaus) == 1:
            cause = "the potential is too stiff for this scheme; try scheme='auto'"
        else:
            cause = f"the potential{' or the source' * flow.has_source} is not smooth or not defined there"
        return self._failure("needed a vanishing step", t, cause)
