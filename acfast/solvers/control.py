"""Joins the parts of step control: the controller, the tolerance, the stiffness switch and the step limits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import MemberState, Values, count, filled, maximum, minimum, where
from acfast.solvers.controller import Controller, even_step
from acfast.solvers.methods import step_cost
from acfast.solvers.motion import Motion, Stall
from acfast.solvers.schemes import ImplicitTableau, Tableau
from acfast.solvers.switch import Situation, Switch, safe_step
from acfast.solvers.tolerance import Tolerance
from acfast.systems.base import Stiffness, System


class Request(NamedTuple):
    """An adaptive run. `dtype` is that of its result, and `frames` their count."""

    tableaus: tuple[Tableau, ...]
    rtol: float
    t_start: float
    t_end: float
    dtype: torch.dtype
    frames: int = 2


@dataclass
class Clock(MemberState):
    """Where each member stands.

    Attributes:
        elapsed: The time since the start of the present interval.
        budget: The attempts that it may make before it rests, until it has been reviewed.
        attempts: Those that it has made since its last review.
        spent: What they have cost, if they were implicit.
        steps: Those that were accepted in the whole run.
    """

    elapsed: Values
    budget: Values
    attempts: Values
    spent: Values
    steps: Values

    def tick(self, h: Values, moved: Values, span: float) -> None:
        """After an attempt at a step of `h`, in an interval of the length `span`."""
        tried, h = h > 0, h * moved
        self.elapsed = where(h == span - self.elapsed, span, self.elapsed + h)
        self.budget, self.attempts, self.steps = (
            self.budget - tried,
            self.attempts + tried,
            self.steps + moved,
        )


@dataclass
class Limits(MemberState):
    """The limits on a step that its error does not show.

    Attributes:
        stable: The longest stable step of the member's scheme.
        radius: With `settles`, as in `Stiffness`.
        moment: The time in which the nonlinear term acts.
        shortest: A step that is lost in the round-off of the run's first.
    """

    stable: Values
    radius: Values
    moment: Values
    settles: Values
    shortest: Values

    def for_tangents(self, share: float, t: Values) -> Values:
        """Derivatives can move while the field rests. They may decay at any rate, so they take a `share` of the time
        `t` that the run has lasted, unless they all grow."""
        return minimum(self.stable, share * maximum(self.moment, t * self.settles))


@dataclass
class Control(MemberState):
    """Plans each member's next burst of steps, from that member alone, unless all share their time.

    Attributes:
        is_coarse: Whether float32 is too coarse for it at present.
        rescues: How often it has been handed to the implicit scheme for want of a step.
    """

    request: Request
    clock: Clock
    controller: Controller
    tolerance: Tolerance
    limits: Limits
    switch: Switch
    motion: Motion
    stall: Stall
    is_coarse: Values
    rescues: Values

    @classmethod
    def starting(cls, system: System, u: Tensor, request: Request) -> "Control":
        def each(*values: float) -> list[Values]:
            return [filled(len(u), value) for value in values]

        eps, tableaus = torch.finfo(request.dtype).eps, request.tableaus
        return cls(
            request,
            Clock(*each(0.0, 0, 0, 0.0, 0)),
            Controller(*each(math.inf, 0.0, 0, False)),
            Tolerance(request.rtol, eps, request.frames, *each(1.0, 0.0, 0.0, system.scale)),
            Limits(*each(0.0, 0.0, 0.0, False, 0.0)),
            Switch(tableaus, *each(0), each(*[1.0] * len(tableaus))),
            Motion.starting(u, request.t_start),
            Stall(*each(0.0, 0.0, 0.0, 0.0)),
            *each(False, 0),
        )

    def begin(self, system: System, u: Tensor) -> None:
        """Plan the first burst of the run."""
        request, stiffness = self.request, system.stiffness(u)
        span = (request.t_end - request.t_start) / max(request.frames - 1, 1)
        _, h = self._choose(system, stiffness, 2 / maximum(stiffness.pace, 1e-300), span)
        self.controller.h = h
        self.limits.shortest = 2.0**-52 * h

    def review(self, system: System, u: Tensor, t: Values, span: float) -> Values:
        """Plan the next burst for members that are at the times `t`. Say which of them get nowhere."""
        clock, tolerance, stiffness = self.clock, self.tolerance, system.stiffness(u)
        change, duration = self.motion.look(u, t, maximum(stiffness.extent, tolerance.atol / tolerance.rtol))
        tolerance.change, tolerance.distance = change / clock.attempts, self.motion.distance
        is_hopeless = self.stall.note(clock.attempts, change, duration, self.request.t_end - t)
        h = self.controller.h
        time_scale = maximum(duration, minimum(minimum(h, self.limits.stable), span)) / (change + 1e-300)
        self.controller.restart(
            *self._choose(system, stiffness, time_scale, span, h, clock.spent / clock.attempts)
        )
        self.rescues = where(change > 0.01, 0, self.rescues)
        self._renew(system, True)
        return is_hopeless

    def limit(self, system: System, stiffness: Stiffness) -> None:
        stable = self.switch.of_choice(lambda tableau: safe_step(tableau, stiffness))
        limits, moment = self.limits, 1 / maximum(stiffness.pace, 1e-300)
        limits.stable, limits.moment = _shared(system, np.min, stable), _shared(system, np.min, moment)
        limits.radius, limits.settles = stiffness.radius, _shared(system, np.min, stiffness.settles)
        self.controller.failures = 0

    def rescue(self, system: System, t: float, is_hopeless: Values) -> Values:
        """Hand members whose step has vanished to the implicit scheme, twice at most. Say which are beyond help."""
        switch, least = self.switch, self.resolution(system, t)
        vanishes = (minimum(self.controller.h, self.limits.stable) > 1e-3 * least) ^ True
        if not (count(vanishes) and isinstance(switch.tableaus[-1], ImplicitTableau)):
            return is_hopeless | vanishes
        switch.choice, self.rescues = (
            where(vanishes, len(switch.tableaus) - 1, switch.choice),
            self.rescues + vanishes,
        )
        self.limits.stable = where(vanishes, math.inf, self.limits.stable)
        self.controller.restart(vanishes, 1e6 * least)
        self._renew(system, vanishes)
        return is_hopeless | (self.rescues > 2)

    def propose(self, span: float, longest: Values, horizon: float) -> Values:
        """The next step, or 0 for a member that rests. No step crosses the `horizon`."""
        elapsed = self.clock.elapsed
        h = even_step(span - elapsed, minimum(self.controller.h, longest)) * self.is_free()
        return h if horizon == math.inf else h * (elapsed + h <= horizon)

    def is_free(self) -> Values:
        """Whether a member may go on. Two failures in a row suggest that its stiffness has changed."""
        return (self.clock.budget > 0) & (self.controller.failures < 2)

    def burst_length(self, system: System) -> Values:
        """So many attempts that a review costs little beside them."""
        explicit, implicit = 24 if system.grid.size < 8192 else 16, 12 if system.kernels.implicit else 4
        return self.switch.of_choice(
            lambda tableau: implicit if isinstance(tableau, ImplicitTableau) else explicit
        )

    def resolution(self, system: System, t: float) -> Values:
        """The shortest step that counts, near the time `t`."""
        return (
            self.limits.shortest if system.is_autonomous else maximum(self.limits.shortest, 4 * math.ulp(t))
        )

    def horizon(self, system: System, span: float) -> float:
        """The elapsed time that all members should reach in about a second, or infinity if that is beyond `span`."""
        h, elapsed = minimum(self.controller.h, self.limits.stable), self.clock.elapsed
        costs = self.switch.of_choice(
            lambda tableau: step_cost(tableau, system, h * self.limits.radius) + 0 * elapsed
        )
        horizon = float(np.min(where(elapsed < span, elapsed + max(8, 1e6 / (30 + np.sum(costs))) * h, span)))
        return horizon if horizon < span else math.inf

    def _choose(
        self, system: System, stiffness: Stiffness, time_scale: Values, span: float, *taken: Values
    ) -> tuple[Values, Values]:
        self.is_coarse = _shared(system, np.max, self.tolerance.review(stiffness))
        now = Situation(
            system, stiffness, time_scale, lambda tableau: self.tolerance.norm(tableau).variation, span
        )
        has_changed, h = self.switch.choose(now, lambda effort: _shared(system, np.max, effort), *taken)
        self.limit(system, stiffness)
        return has_changed, _shared(system, np.min, h)

    def _renew(self, system: System, condition: Values) -> None:
        clock = self.clock
        clock.attempts, clock.spent = where(condition, 0, clock.attempts), where(condition, 0.0, clock.spent)
        clock.budget = where(condition, self.burst_length(system), clock.budget)


def _shared(system: System, worst: Values, values: Values) -> Values:
    """Members that share their time must also share their plan."""
    return worst(values).item() if system.shares_time and isinstance(values, np.ndarray) else values
