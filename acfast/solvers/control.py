"""Chooses the steps: fixed ones, or ones that adapt their length, and their scheme, to the field."""

import abc
import math
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from acfast.solvers.failure import SolverError, breakdown
from acfast.solvers.flow import Flow
from acfast.solvers.implicit import ImplicitStepper
from acfast.solvers.modal import ModalStepper
from acfast.solvers.schemes import ImplicitTableau, Tableau
from acfast.solvers.stability import stable_step
from acfast.solvers.stepper import Stepper

SLACK = 1e-9
"""Times that agree this closely differ only by round-off."""

UNCONFINED = "the potential does not rise on both sides, and so does not confine it"


class Step(NamedTuple):
    tableau: Tableau
    t: float
    h: float


def even_steps(span: float, longest: float) -> tuple[int, float]:
    """The count and the length of the fewest equal steps that cover `span`."""
    count = max(1, math.ceil(span / longest * (1 - SLACK)))
    return count, longest if abs(count * longest - span) <= 1e-13 * span else span / count


class Method(NamedTuple):
    """What steppers need besides a table. `shift` is the multiple of `u` that a stabilised one treats implicitly."""

    rtol: float | None
    shift: float

    def stepper(self, flow: Flow, tableau: Tableau, u: Tensor, t: float, estimates: bool = True) -> Stepper:
        if isinstance(tableau, ImplicitTableau):
            return ImplicitStepper(flow, tableau, u, self.rtol)
        return ModalStepper(flow, tableau, u, t, self.rtol if estimates else None, self.shift)


class Control(abc.ABC):
    """Takes a field forward from the time `t`. It records no gradients, but its steps can be taken again."""

    def __init__(self, flow: Flow, u: Tensor, t: float, tableau: Tableau, method: Method) -> None:
        self.flow, self.method, self.stepper = flow, method, method.stepper(flow, tableau, u, t)

    @abc.abstractmethod
    def steps(self, start: float, end: float) -> Iterator[Step]:
        """Take the steps from `start` to `end`, and yield each once it is taken."""

    def _failure(self, what: str, t: float, cause: str) -> SolverError:
        return breakdown(self.flow.batch, int(self.stepper.errors.argmax()), what, t, cause)


class Fixed(Control):
    def __init__(self, flow: Flow, u: Tensor, t: float, tableau: Tableau, dt: float, shift: float) -> None:
        super().__init__(flow, u, t, tableau, Method(None, shift))
        self._dt = dt

    def steps(self, start: float, end: float) -> Iterator[Step]:
        count, h = even_steps(end - start, self._dt)
        stepper, solves = self.stepper, isinstance(self.stepper, ImplicitStepper)
        for t in (start + k * h for k in range(count)):
            stepper.attempt(t, h)
            if solves and not math.isfinite(stepper.errors.max()):
                raise self._failure("had no solution for an implicit step", t + h, "dt is too large")
            stepper.accept()
            yield Step(stepper.tableau, t, h)


class Adaptive(Control):
    """Holds each member's error in each step below `rtol`.

    Given an explicit and an implicit table, it starts with the first. While stability limits that, it tries the
    second now and then, and stays with it for as long as it covers more time at the same cost.
    """

    def __init__(self, flow: Flow, u: Tensor, t: float, tableaus: tuple[Tableau, ...], rtol: float) -> None:
        super().__init__(flow, u, t, tableaus[0], Method(rtol, 0.0))
        self._tableaus, self._rtol, self._attempts, self._mark = tableaus, rtol, 0, t
        self._explicit_cost, self._implicit_cost = 1.0, 30 * (150 + 0.008 * u.numel())
        self._patience = self._wait = 32  # explicit steps before a try of the implicit table
        curvatures = self._review(u)
        pace = flow.fastest_decay(max(map(abs, curvatures)))
        self._h = rtol ** (1 / tableaus[0].estimate_order) / pace if 0 < pace < math.inf else math.inf

    def steps(self, start: float, end: float) -> Iterator[Step]:
        t, undefined = start, 0
        while t < end:
            stepper = self.stepper
            longest = min(self._h, self._stable if stepper.tableau.reach < math.inf else math.inf)
            if not longest > max(4 * math.ulp(t), 1e-200 * (end - t)):
                self._rescue(t)
                continue
            count, h = even_steps(end - t, longest)
            stepper.attempt(t, h)
            error = stepper.errors.max().item() / self._rtol
            if error <= 1:
                stepper.accept()
                yield Step(stepper.tableau, t, h)
                t = end if count == 1 else t + h
            self._resize(h, error, stepper.tableau.estimate_order)
            undefined = 0 if error < math.inf else undefined + 1
            self._attempts += 1
            if stepper.tableau.reach == math.inf or self._attempts % 8 == 0 or undefined == 4:
                self._review(u := stepper.field())
                self._choose(u, t, end - start, undefined >= 4)
            if self._attempts % 2**14 == 0:
                if end - t > 2**16 * (t - self._mark):
                    raise self._stall(t)
                self._mark = t

    def _resize(self, h: float, error: float, order: int) -> None:
        """Small changes are not worth new weights, and a step cut short to land on a frame is no reason to shrink."""
        growth = min(max(0.85 * (error + 1e-30) ** (-1 / order), 0.2), 4) if error < math.inf else 0.2
        if growth < 0.93 or h * growth > 1.12 * self._h or self._h == math.inf:
            self._h = h * growth

    def _review(self, u: Tensor) -> list[float]:
        """Find the longest stable explicit step at the field `u`. Returns the range of `F''`."""
        curvatures = [float(c) for c in self.flow.potential.derivative(u, 2).nan_to_num(math.inf).aminmax()]
        self._stable = 0.9 * stable_step(self.flow, self._tableaus[0], curvatures[1])
        return curvatures

    def _choose(self, u: Tensor, t: float, span: float, undefined: bool) -> None:
        if len(self._tableaus) == 1:
            return
        explicit = self.stepper.tableau is self._tableaus[0]
        if explicit:
            self._explicit_cost, self._wait = self.stepper.cost, self._wait - 8
        else:
            self._implicit_cost = (self._implicit_cost + self.stepper.cost) / 2
        worthwhile = self._stable * self._implicit_cost / self._explicit_cost
        if explicit and (
            undefined or (self._wait <= 0 and self._h > 0.5 * self._stable and span > worthwhile)
        ):
            self._h = self._h if undefined else worthwhile
            self._switch(self._tableaus[1], u, t)
        elif not explicit and min(self._h, span) < worthwhile / 2:
            self._wait = self._patience = max(self._patience * 3 // 2, int(2 * worthwhile / self._stable))
            self._switch(self._tableaus[0], u, t)

    def _switch(self, tableau: Tableau, u: Tensor, t: float) -> None:
        self.stepper = self.method.stepper(self.flow, tableau, u, t)

    def _rescue(self, t: float) -> None:
        """No step is long enough to count. If stability is to blame, the implicit table may still go on."""
        if self.stepper.tableau is self._tableaus[-1] or self._stable > 4 * math.ulp(t):
            raise self._stall(t)
        self._switch(self._tableaus[-1], self.stepper.field(), t)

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
