"""Steps that adapt, for each member on its own, their length, their scheme and their precision.

Members move in bursts of a few steps, together with those that use the same method. The controller chooses and
judges each step, and between two bursts the planner looks at the field.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values, count
from acfast.solvers.cohorts import Cohorts
from acfast.solvers.controller import NEEDS_REVIEW, Controller, Dials
from acfast.solvers.integrator import Breakdown, Integrator, Listener, Taken
from acfast.solvers.methods import Method
from acfast.solvers.planner import Planner, Request
from acfast.solvers.schemes import ExponentialTableau, ImplicitTableau
from acfast.solvers.stepper import Step
from acfast.systems.base import System, system_of

_AS_TAKEN = [0, 4, 2, 3]  # the rows of a step's description, with the length that each member took


class Adaptive(Integrator):
    """`wants_tangents` says whether derivatives are wanted, which a source may decide late."""

    def __init__(
        self, system: System, u: Tensor, request: Request, wants_tangents: Callable[[], bool] = bool
    ) -> None:
        self._system, self._wants_tangents, self._methods = system, wants_tangents, request.methods(system)
        self._cohorts, self._planner = Cohorts(system, u), Planner.starting(system, u, request)
        self._controller = Controller(len(u), system.shares_time, u[0].numel() // system.grid.size)
        self._columns, self._intervals = Dials.columns_of(self._controller), itertools.count()
        self._landmarks = itertools.chain(system.landmarks(request.t_start, request.t_end), [math.inf])
        # Derivatives change no faster than the last stretch between two landmarks, which began at the origin.
        self._origin = self._passed = self._landmark = request.t_start
        with self._planning(self._cohorts.everyone) as (planner, dials):
            planner.begin(system, u, dials)

    @property
    def steps(self) -> int:
        return int(self._columns["steps"].max())

    def field(self) -> Tensor:
        return self._cohorts.field()

    def replace(self, members: Indices, u: Tensor) -> None:
        """Between two calls of `advance`, let those `members` go on from `u`."""
        self._cohorts.replace(members, u)

    def advance(
        self,
        start: float,
        end: float,
        listener: Listener,
        out: Tensor | None = None,
        resting: np.ndarray | None = None,
    ) -> Tensor:
        """Members that are `resting` stay as they are."""
        with torch.no_grad():
            while start < end:
                while self._landmark <= start:
                    self._cohorts.forget()
                    self._origin, self._passed, self._landmark = (
                        self._passed,
                        self._landmark,
                        next(self._landmarks),
                    )
                stop = min(self._landmark, end)
                self._cover(start, stop, listener, None if resting is None else (stop - start) * resting)
                start = stop
        return self.field()

    def _cover(self, start: float, end: float, listener: Listener, elapsed: Values = None) -> None:
        """Take each member to `end`, from `start` and any time that has `elapsed` since."""
        system, controller, span = self._system, self._controller, end - start
        controller.start, controller.span, controller.age = start, span, start - self._origin
        controller.begin(next(self._intervals) % 8 == 0)
        if elapsed is not None:
            self._columns["elapsed"][:] = elapsed
        if not system.is_autonomous:
            with self._planning(self._cohorts.everyone) as (planner, dials):
                planner.expect(system, self._cohorts.of(self._cohorts.everyone), dials, start, end)
        if listener.watch and len(self._cohorts.everyone) > 1 and not system.shares_time:
            # Members at different times make no field for a watcher. So they wait for each other now and then.
            dials = Dials(self._columns, self._cohorts.everyone)
            while (horizon := self._planner.horizon(system, dials, span)) < span:
                self._work(horizon, listener._replace(watch=None))
                listener.watch(start + horizon, functools.partial(self._met_at, start, start + horizon))
            listener = listener._replace(watch=None)
        self._work(math.inf, listener)
        if listener.progress:
            listener.progress(end)

    def _work(self, horizon: float, listener: Listener) -> None:
        """Until each member is at the end of the interval, or within a step of the `horizon`."""
        self._controller.horizon = horizon
        while groups := self._controller.groups():
            for task, members in groups:
                if task >= 0:
                    self._burst(self._methods[task], members, listener)
                else:
                    self._review(members, is_whole=task == NEEDS_REVIEW)

    def _burst(self, method: Method, members: Indices, listener: Listener) -> None:
        """Step those members until they all rest, or until so many do that it pays to go on without them."""
        controller, stepper, size = self._controller, self._cohorts.lend(method, members), len(members)
        order, has_differences = method.tableau.estimate_order, isinstance(method.tableau, ExponentialTableau)
        *rows, taken = description = np.empty((5, size))
        step, patience = Step(*rows), 3 * size + 2**15 // self._system.grid.size
        controller.tangents = self._wants_tangents()
        while patience > 0 and (moving := controller.propose(members, description)):
            moved = controller.judge(members, description, stepper.attempt(step), order, has_differences)
            patience -= size - moving
            if not moved:
                continue
            stepper.accept(np.flatnonzero(taken < step.h) if moved < moving else None)
            if listener.record:
                listener.record(Taken(method, members, Step(*description[_AS_TAKEN])))
            if (listener.watch or listener.progress) and (reached := controller.reached()) < controller.span:
                listener.reached(controller.start + reached, self.field)
        if stepper.spent is not None:
            self._columns["spent"][members] += stepper.spent
            stepper.spent[:] = 0
        self._cohorts.take_back()

    def _review(self, members: Indices, is_whole: bool) -> None:
        start, span = self._controller.start, self._controller.span
        system, u = system_of(self._system, self._cohorts.everyone, members), self._cohorts.of(members)
        with self._planning(members) as (planner, dials):
            is_lost = (
                planner.review(system, u, dials, start, span)
                if is_whole
                else planner.limit(system, u, dials, start)
            )
            if self._wants_tangents():
                planner.follow_tangents(system, u, dials, self._controller.age, span)
        if count(is_lost):
            raise self._breakdown(
                members[self._controller.worst if system.shares_time else np.argmax(is_lost)]
            )

    @contextlib.contextmanager
    def _planning(self, members: Indices) -> Iterator[tuple[Planner, Dials]]:
        is_alone = len(self._cohorts.everyone) == 1
        part = self._planner if is_alone else self._planner.select(members)
        with torch.no_grad(), np.errstate(all="ignore"):
            yield part, Dials(self._columns, members, self._controller)
        if not is_alone:
            self._planner.update(members, part)

    def _met_at(self, start: float, end: float) -> Tensor:
        """Each member is within a step of `end`. A copy takes that step, so that a watcher changes no result."""
        copy = Adaptive(self._system, self.field(), self._planner.request._replace(t_start=start, t_end=end))
        copy._cover(start, end, Listener(), np.minimum(self._columns["elapsed"], end - start))
        return copy.field()

    def _breakdown(self, member: int) -> Breakdown:
        one, t = np.array([member]), self._controller.start + float(self._columns["elapsed"][member])
        system = system_of(self._system, self._cohorts.everyone, one)
        cause = system.diagnose(self._cohorts.of(one), t + 1e-9 * t + 1e-300)
        if not isinstance(self._methods[-1].tableau, ImplicitTableau):
            cause += ", or it is too stiff for this scheme; try scheme='auto'"
        return Breakdown(int(member), "needed a vanishing step", t, cause)
