"""Steps that adapt, for each member on its own, their length, their scheme and their precision.

Members move in bursts of a few steps, together with those that use the same method. Between two bursts a `Reviewer`
looks at a member and plans its next. All that it does depends on that member alone.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values, count, maximum, minimum, pick
from acfast.solvers.cohorts import Cohorts
from acfast.solvers.controller import Controller
from acfast.solvers.integrator import Integrator, Listener, Taken
from acfast.solvers.methods import Method
from acfast.solvers.reviewer import Request, Reviewer
from acfast.solvers.stepper import Step
from acfast.systems.base import System


class Adaptive(Integrator):
    """`wants_tangents` says whether derivatives are wanted, which a source may decide late."""

    def __init__(
        self, system: System, u: Tensor, request: Request, wants_tangents: Callable[[], bool] = bool
    ) -> None:
        self._system, self._request, self._wants_tangents = system, request, wants_tangents
        self._cohorts, self._clocks = Cohorts(system, u), Controller.at_rest(len(u))
        with torch.no_grad(), np.errstate(all="ignore"):
            self._reviewer = Reviewer(system, u, request, self._clocks)
        self._landmarks = itertools.chain(system.landmarks(request.t_start, request.t_end), [math.inf])
        self._landmark = -math.inf

    @property
    def steps(self) -> int:
        return int(self._clocks.steps.max())

    def field(self) -> Tensor:
        return self._cohorts.field()

    def replace(self, members: Indices, u: Tensor) -> None:
        """Between two calls of `advance`, let those `members` go on from `u`."""
        self._cohorts.replace(members, u)

    def advance(
        self, start: float, end: float, listener: Listener, out: Tensor | None = None, resting: Values = False
    ) -> Tensor:
        """Members that are `resting` stay as they are."""
        with torch.no_grad(), np.errstate(all="ignore"):
            while start < end:
                while self._landmark <= start:
                    self._landmark = next(self._landmarks)
                stop = min(self._landmark, end)
                self._cover(start, stop, (stop - start) * resting, listener)
                start = stop
        return self.field()

    def _cover(self, start: float, end: float, elapsed: Values, listener: Listener) -> None:
        """Take each member from `start + elapsed` to `end`."""
        clocks, reviewer, span = self._clocks, self._reviewer, end - start
        clocks.elapsed[:] = elapsed
        reviewer.begin(self._cohorts, start, end)
        # Members at different times make no field for a watcher. So they wait for each other at a horizon.
        must_meet = listener.watch and len(clocks.h) > 1 and not self._system.shares_time
        horizon = reviewer.horizon(span) if must_meet else math.inf
        while count(waiting := clocks.elapsed < span):
            reviewer.review(self._cohorts, waiting > clocks.is_free(), start, end)
            if horizon < span:
                waiting &= (
                    clocks.propose(
                        span, self._longest(np.arange(len(waiting)), start)(clocks.elapsed), horizon
                    )
                    > 0
                )
            for method, members in reviewer.cohorts(waiting):
                self._burst(method, members, start, span, horizon, listener)
            if listener.watch and not count(waiting):
                listener.watch(start + horizon, functools.partial(self._met_at, start, horizon))
                horizon = reviewer.horizon(span)
        if listener.progress:
            listener.progress(end)

    def _burst(
        self, method: Method, members: Indices, start: float, span: float, horizon: float, listener: Listener
    ) -> None:
        """Step those members until they all rest, or until so many do that it pays to go on without them."""
        stepper, clocks = self._cohorts.lend(method, members), self._clocks.select(members)
        rtol, atol, error_of = self._reviewer.tolerance.norm(method.tableau, members)
        radius, longest = pick(self._reviewer.radius, members), self._longest(members, start)
        resolution = None if self._system.is_autonomous else self._reviewer.resolution(members, start + span)
        order, shares_time = method.tableau.estimate_order, self._system.shares_time and len(members) > 1
        in_step = shares_time or len(self._clocks.h) == 1
        others = np.delete(self._clocks.elapsed, members).min(initial=span) if listener.progress else span
        patience, stepper.spent = 3 * len(members) + 2**14 // self._system.grid.size, 0.0
        while patience > 0 and (moving := count(h := clocks.propose(span, longest(clocks.elapsed), horizon))):
            step = Step(start + clocks.elapsed, h, radius, rtol, atol)
            error = error_of(stepper.attempt(step))  # type: ignore[arg-type]
            if shares_time:
                self._reviewer.worst = int(error.argmax())
                error[:] = error[self._reviewer.worst]
            accepted = clocks.judge(h, error, order, span, resolution)
            stepper.accept(accepted)
            patience -= len(members) - moving
            if listener.record and count(h * accepted):
                listener.record(Taken(method, members, step._replace(h=h * accepted)))
            if listener.watch and in_step:
                listener.watch(start + float(np.min(clocks.elapsed)), self.field)
            if listener.progress and (least := min(others, float(np.min(clocks.elapsed)))) < span:
                listener.progress(start + least)
        self._clocks.update(members, clocks)
        self._reviewer.spent[members] += stepper.spent
        self._cohorts.take_back()

    def _longest(self, members: Indices, start: float) -> Callable[[Values], Values]:
        """The limit on a step that its error does not show, as a function of the time elapsed since `start`.

        One is stability. The other is for derivatives, which can move while the field rests. They may decay at any
        rate, so they take a share of the time so far, unless they all grow.
        """
        reviewer, request = self._reviewer, self._request
        stable = pick(reviewer.stable, members)
        if not self._wants_tangents():
            return lambda _: stable
        share = min(2 * request.rtol ** (1 / min(tableau.order for tableau in request.tableaus[:1])), 1)
        moment, settles = pick(reviewer.moment, members), pick(reviewer.settles, members)
        return lambda elapsed: minimum(
            stable, share * maximum(moment, (start + elapsed - request.t_start) * settles)
        )

    def _met_at(self, start: float, horizon: float) -> Tensor:
        """Each member is within a step of the `horizon`. A copy takes that step, so that a watcher changes no result."""
        request = self._request._replace(t_start=start, t_end=start + horizon)
        copy = Adaptive(self._system, self.field(), request)
        copy._cover(
            start, start + horizon, np.minimum(self._clocks.elapsed, (start + horizon) - start), Listener()
        )
        return copy.field()
