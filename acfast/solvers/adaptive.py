"""Steps that adapt, for each member on its own, their length, their scheme and their precision.

Members move in bursts of a few steps, together with those that use the same method. Between two bursts, `Control`
looks at a member and plans its next.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values, count, minimum
from acfast.solvers.cohorts import Cohorts, system_of
from acfast.solvers.control import Control, Request
from acfast.solvers.integrator import Breakdown, Integrator, Listener, Taken
from acfast.solvers.methods import Method
from acfast.solvers.schemes import ImplicitTableau
from acfast.solvers.stepper import Step
from acfast.systems.base import System


class Adaptive(Integrator):
    """`wants_tangents` says whether derivatives are wanted, which a source may decide late."""

    def __init__(
        self, system: System, u: Tensor, request: Request, wants_tangents: Callable[[], bool] = bool
    ) -> None:
        self._system, self._wants_tangents, self._everyone = system, wants_tangents, np.arange(len(u))
        self._cohorts, self._control = Cohorts(system, u), Control.starting(system, u, request)
        self._landmarks = itertools.chain(system.landmarks(request.t_start, request.t_end), [math.inf])
        self._landmark, self._worst = -math.inf, 0
        with torch.no_grad(), np.errstate(all="ignore"), self._controlling(self._everyone) as control:
            control.begin(system, u)

    @property
    def steps(self) -> int:
        return int(np.max(self._control.clock.steps))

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
        system, control, clock, span = self._system, self._control, self._control.clock, end - start
        clock.elapsed = 0 * clock.elapsed + elapsed
        if not system.is_autonomous:
            control.tolerance.expect(system.forcing_size(end) * minimum(control.limits.moment, span))
        self._review((clock.elapsed < span) & (clock.attempts >= control.burst_length(system)), start, end)
        clock.budget = 0 * clock.budget + control.burst_length(system)
        # Members at different times make no field for a watcher. So they wait for each other at a horizon.
        must_meet = listener.watch and len(self._everyone) > 1 and not system.shares_time
        horizon = control.horizon(system, span) if must_meet else math.inf
        while count(waiting := clock.elapsed < span):
            self._review(waiting > control.is_free(), start, end)
            if horizon < span:
                waiting = control.propose(span, self._longest(control, start), horizon) > 0
            for method, members in self._by_method(waiting):
                with self._controlling(members) as part:
                    self._burst(method, members, part, start, span, horizon, listener)
            if listener.watch and not count(waiting):
                listener.watch(start + horizon, functools.partial(self._met_at, start, horizon))
                horizon = control.horizon(system, span)
        if listener.progress:
            listener.progress(end)

    def _burst(
        self,
        method: Method,
        members: Indices,
        control: Control,
        start: float,
        span: float,
        horizon: float,
        listener: Listener,
    ) -> None:
        """Step those members until they all rest, or until so many do that it pays to go on without them."""
        system, clock, stepper = self._system, control.clock, self._cohorts.lend(method, members)
        norm, resolution = control.tolerance.norm(method.tableau), control.resolution(system, start + span)
        order, resolution = method.tableau.estimate_order, None if system.is_autonomous else resolution
        shares_time = system.shares_time and len(members) > 1
        patience, stepper.spent = 3 * len(members) + 2**14 // system.grid.size, 0.0
        while patience > 0 and (
            moving := count(h := control.propose(span, self._longest(control, start), horizon))
        ):
            step = Step(start + clock.elapsed, h, control.limits.radius, norm.variation, norm.absolute)
            error = norm(stepper.estimate(step))
            if shares_time:
                self._worst = int(error.argmax())
                error[:] = error[self._worst]
            stepper.accept(moved := control.controller.judge(h, error, order, resolution), h)
            clock.tick(h, moved, span)
            patience -= len(members) - moving
            if listener.record and count(moved):
                listener.record(Taken(method, members, step._replace(h=h * moved)))
            if listener.watch or listener.progress:
                self._tell(listener, members, start, clock.elapsed, span)
        clock.spent = clock.spent + stepper.spent
        self._cohorts.take_back()

    def _review(self, due: Values, start: float, end: float) -> None:
        """Plan for the members that are `due`. One that has only failed twice in a row gets new limits."""
        if not count(due):
            return
        has_moved = due & (self._control.clock.attempts >= self._control.burst_length(self._system))
        for is_whole, chosen in ((True, has_moved), (False, due > has_moved)):
            if not count(chosen):
                continue
            members = np.flatnonzero(chosen)
            system, u = system_of(self._system, self._everyone, members), self._cohorts.of(members)
            with self._controlling(members) as control:
                t = start + control.clock.elapsed
                is_hopeless = control.review(system, u, t, end - start) if is_whole else False
                if not is_whole:
                    control.limit(system, system.stiffness(u))
                if count(is_lost := control.rescue(system, end, is_hopeless)):
                    i = self._worst if system.shares_time else int(np.argmax(is_lost))
                    raise self._breakdown(members[i : i + 1], float(np.ravel(t)[i]), end)

    def _by_method(self, waiting: Values) -> Iterator[tuple[Method, Indices]]:
        """Implicit steps are always taken in float64, since a long one divides round-off by a small mass term."""
        switch, system = self._control.switch, self._system
        may_be_narrow = system.zero.dtype is not system.widest_dtype
        for i, tableau in enumerate(switch.tableaus):
            if count(users := waiting & (switch.choice == i)):
                stays_narrow = may_be_narrow and not isinstance(tableau, ImplicitTableau)
                narrow = (users > self._control.is_coarse) & stays_narrow
                for dtype, chosen in ((system.zero.dtype, narrow), (system.widest_dtype, users > narrow)):
                    if count(chosen):
                        yield Method(tableau, dtype), np.flatnonzero(chosen)

    @contextlib.contextmanager
    def _controlling(self, members: Indices) -> Iterator[Control]:
        if len(self._everyone) == 1:
            yield self._control
            return
        yield (part := self._control.select(members))
        self._control.update(members, part)

    def _longest(self, control: Control, start: float) -> Values:
        if not self._wants_tangents():
            return control.limits.stable
        request = control.request
        share = min(2 * request.rtol ** (1 / request.tableaus[0].order), 1)
        return control.limits.for_tangents(share, start + control.clock.elapsed - request.t_start)

    def _tell(self, listener: Listener, members: Indices, start: float, elapsed: Values, span: float) -> None:
        """Those members have come so far."""
        if len(self._everyone) > 1:
            elapsed = float(np.delete(self._control.clock.elapsed, members).min(initial=np.min(elapsed)))
        if listener.watch and (len(self._everyone) == 1 or self._system.shares_time):
            listener.watch(start + elapsed, self.field)
        if listener.progress and elapsed < span:
            listener.progress(start + elapsed)

    def _met_at(self, start: float, horizon: float) -> Tensor:
        """Each member is within a step of the `horizon`. A copy takes that step, so that a watcher changes no result."""
        end = start + horizon
        copy = Adaptive(self._system, self.field(), self._control.request._replace(t_start=start, t_end=end))
        copy._cover(start, end, np.minimum(self._control.clock.elapsed, end - start), Listener())
        return copy.field()

    def _breakdown(self, member: Indices, t: float, end: float) -> Breakdown:
        system = system_of(self._system, self._everyone, member)
        cause = system.diagnose(self._cohorts.of(member), min(t + 1e-9 * t + 1e-300, end))
        if not isinstance(self._control.switch.tableaus[-1], ImplicitTableau):
            cause += ", or it is too stiff for this scheme; try scheme='auto'"
        return Breakdown(int(member[0]), "needed a vanishing step", t, cause)
