"""Looks at a member between two bursts of steps, and sets the controller for the next."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import (
    MemberState,
    Values,
    count,
    filled,
    flat,
    largest,
    maximum,
    minimum,
    on_host,
    where,
)
from acfast.solvers.controller import Dials
from acfast.solvers.methods import Method, step_cost
from acfast.solvers.motion import Motion, Stall
from acfast.solvers.schemes import ImplicitTableau, Tableau, corrects
from acfast.solvers.switch import Situation, Switch, safe_step
from acfast.solvers.tolerance import LONG_STEP, Tolerance
from acfast.systems.base import ReversibleKernel, Stiffness, System


class Request(NamedTuple):
    """An adaptive run. `dtype` is that of its result, and `frames` their count."""

    tableaus: tuple[Tableau, ...]
    rtol: float
    t_start: float
    t_end: float
    dtype: torch.dtype
    frames: int = 2
    has_gradients: bool = False

    def methods(self, system: System) -> list[Method]:
        """In the order of their numbers: each scheme in the system's precision, and then in the widest."""
        return [
            Method(tableau, dtype)
            for tableau in self.tableaus
            for dtype in (system.zero.dtype, system.widest_dtype)
        ]


@dataclass
class Planner(MemberState):
    """A member's plan follows from that member alone, unless all share their time.

    Attributes:
        shortest: A step that is lost in the round-off of the run's first.
    """

    request: Request
    tolerance: Tolerance
    switch: Switch
    motion: Motion
    stall: Stall
    shortest: Values
    needs_float64: Values

    @classmethod
    def starting(cls, system: System, u: Tensor, request: Request) -> "Planner":
        def each(*values: float) -> list[Values]:
            return [filled(len(u), value) for value in values]

        eps, tableaus = torch.finfo(request.dtype).eps, request.tableaus
        # Beside a compiled backward pass, that of an implicit step costs many more forward passes.
        is_reversible = request.has_gradients and isinstance(system.kernels.chebyshev, ReversibleKernel)
        handicap = 8.0 if is_reversible else 1.0
        savings = 0.0 if corrects(tableaus[0]) else math.inf  # the built-in equations' forecasts are close
        return cls(
            request,
            Tolerance(request.rtol, eps, request.frames, *each(1.0, 0.0, 0.0, system.scale, 0.0, False)),
            Switch(tableaus, filled(len(u), 0), each(*[1.0] * len(tableaus)), handicap, *each(savings)),
            Motion.starting(u, request.t_start, system.grid.ndim),
            Stall(*each(0.0, 0.0, 0.0, 0.0, math.inf, 0.0, 0)),
            *each(0.0, False),
        )

    def begin(self, system: System, u: Tensor, dials: Dials) -> None:
        """Plan the first burst of the run."""
        request, stiffness = self.request, system.stiffness_at(u, self.request.t_start)
        span = (request.t_end - request.t_start) / max(request.frames - 1, 1)
        self.tolerance.review(stiffness)
        _, h = self._choose(
            Situation(system, stiffness, self.tolerance, 2 / maximum(stiffness.pace, 1e-300), span)
        )
        self.shortest = 2.0**-52 * h
        self._set(system, stiffness, dials)
        dials.set(h=h, allowed=dials["variation"] * stiffness.extent / 8 + dials["absolute"])

    def review(self, system: System, u: Tensor, dials: Dials, start: float, span: float) -> Values:
        """Plan the next burst, in an interval of time from `start`. Say which members get nowhere."""
        t, h, attempts = start + dials["elapsed"], dials["h"], dials["attempts"]
        tolerance, stiffness = self.tolerance, system.stiffness_at(u, t)
        change, duration = self.motion.look(
            u, t, maximum(stiffness.extent, tolerance.atol / tolerance.rtol), stiffness.size, stiffness.units
        )
        tolerance.change, tolerance.distance = change / attempts, self.motion.distance
        tolerance.review(stiffness)
        # A lone explicit scheme has no other to wait for.
        implicit_h = where(self._is_implicit(), h, math.inf) if len(self.switch.tableaus) > 1 else 0.0
        is_hopeless = self.stall.note(attempts, change, duration, implicit_h, self.request.t_end - t)

        # A change by the whole range only says that the steps were as long as accuracy allows.
        time_scale = maximum(duration, 1e-300) / where(change > 0.8, LONG_STEP * attempts, change + 1e-300)
        now = Situation(system, stiffness, tolerance, time_scale, span)
        self.switch.learn(now, h, dials["ideal"] > 2 * h, dials["spent"] / attempts, attempts)
        _restart(dials, *self._choose(now))
        self._set(system, stiffness, dials)
        dials.set(attempts=0, spent=0, budget=dials["burst"])
        # Steps that change neither the field nor the time have vanished too, unless they may be closing in on a jump.
        least = 1e-10 * t * (change < 1e-10) * system.is_autonomous
        return is_hopeless | self._rescue(system, u, t, stiffness, dials, least)

    def limit(self, system: System, u: Tensor, dials: Dials, start: float) -> Values:
        """Renew the limits of members that have failed twice in a row. Say which get nowhere."""
        t = start + dials["elapsed"]
        self._set(system, stiffness := system.stiffness_at(u, t), dials)
        dials.set(budget=maximum(dials["budget"], 2.0))
        return self._rescue(system, u, t, stiffness, dials)

    def follow_tangents(self, system: System, u: Tensor, dials: Dials, age: float, span: float) -> None:
        """Keep implicit steps short beside the growth of any derivative, as on a saddle, where the field shows none."""
        age = age + dials["elapsed"]
        h, is_too_long = (
            minimum(maximum(dials["moment"], 3 * dials["growth"] * age), span),
            self._is_implicit(),
        )
        while count(is_too_long) and count(
            is_too_long := is_too_long
            & (h > dials["moment"])
            & system.grows_faster(u, 2 * self._tangent_share() / h)
        ):
            h = where(is_too_long, h / 2, h)
            dials.set(stable=_shared(system, np.min, where(is_too_long, h, dials["stable"])))

    def expect(self, system: System, u: Tensor, dials: Dials, start: float, end: float) -> None:
        """Before an interval in which the system depends on time."""
        tolerance, size = self.tolerance, system.forcing_size(end) * minimum(dials["moment"], end - start)
        tolerance.expect(size)
        if (sizes := system.sizes_ahead(u, start, end)) is not None:
            dials.set_sizes(sizes)
        tolerance.jitter = size * (math.ulp(end) / (end - start))
        resolution = _shared(system, np.max, maximum(self.shortest, 4 * math.ulp(end)))
        dials.set(absolute=self.switch.of_choice(tolerance.absolute), resolution=resolution)

    def horizon(self, system: System, dials: Dials, span: float) -> float:
        """The elapsed time that all members should reach in about a second, or infinity if that is beyond `span`."""
        h, elapsed = minimum(dials["h"], dials["stable"]), dials["elapsed"]
        costs = self.switch.of_choice(
            lambda tableau: step_cost(tableau, system, h * dials["radius"]) + 0 * elapsed
        )
        horizon = float(np.min(where(elapsed < span, elapsed + max(8, 1e6 / (30 + np.sum(costs))) * h, span)))
        return horizon if horizon < span else math.inf

    def _choose(self, now: Situation) -> tuple[Values, Values]:
        """Choose each member's scheme and precision, as in `Switch.choose`."""
        system = now.system
        has_changed, h = self.switch.choose(now, lambda effort: _shared(system, np.max, effort))
        if system.zero.dtype is torch.float32:
            is_drowned = self.switch.of_choice(
                lambda tableau: self.tolerance.is_drowned(tableau, now.stiffness, h)
            )
            self.needs_float64 = _shared(system, np.max, is_drowned)
        return has_changed, _shared(system, np.min, h)

    def _set(self, system: System, stiffness: Stiffness, dials: Dials) -> None:
        """Tell the controller all that follows from each member's scheme."""
        switch, tolerance = self.switch, self.tolerance
        # Derivatives may decay at any rate, so they take a share of the time so far, unless they all grow.
        share = self._tangent_share()
        stable = switch.of_choice(lambda tableau: safe_step(tableau, stiffness))
        if stiffness.watchful_step:
            stable = minimum(stable, stiffness.watchful_step(self.request.t_end - self.request.t_start))
        if stiffness.sizes is not None:
            dials.set_sizes(stiffness.sizes)
        dials.set(
            method=2 * switch.choice + self.needs_float64,
            # So many attempts that a review costs little beside them.
            burst=where(
                self._is_implicit(),
                12 if system.kernels.implicit else 4,
                32 if system.grid.size < 4096 else 16,
            ),
            variation=switch.of_choice(lambda tableau: tolerance.relative(tableau)[0]),
            range=switch.of_choice(lambda tableau: tolerance.relative(tableau)[1]),
            drift=switch.of_choice(tolerance.drift),
            absolute=switch.of_choice(tolerance.absolute),
            stable=_shared(system, np.min, stable),
            radius=stiffness.radius,
            moment=_shared(system, np.min, share / maximum(stiffness.pace, 1e-300)),
            growth=_shared(system, np.min, share * stiffness.settles),
            failures=0,
        )

    def _rescue(
        self, system: System, u: Tensor, t: Values, stiffness: Stiffness, dials: Dials, least: Values = 0.0
    ) -> Values:
        """Hand members to the implicit scheme if their step has vanished beside their resolution, or beside `least`.

        Say which are beyond help.
        """
        # The time at which a field passes a value is known only as well as that field.
        if system.has_switches:
            dials.set(resolution=maximum(dials["resolution"], 1e-12 * t))
        switch, least = (
            self.switch,
            _shared(system, np.max, maximum(maximum(self.shortest, least), dials["resolution"])),
        )
        vanishes = (minimum(dials["h"], dials["stable"]) > 1e-3 * least) ^ True
        if not (count(vanishes) and isinstance(switch.tableaus[-1], ImplicitTableau)):
            return vanishes
        switch.choice = where(vanishes, len(switch.tableaus) - 1, switch.choice)
        self.needs_float64 = self.needs_float64 | (vanishes & (system.zero.dtype is torch.float32))
        speeds = system.to(u.dtype).rate(u, t).abs()
        if stiffness.sizes is not None:
            speeds = speeds.flatten(2).amax(2) / speeds.new_tensor(stiffness.sizes + 1e-300)
        speed = flat(on_host(largest(speeds)))
        h = 1e-4 * stiffness.size / (speed + 1e-300)
        _restart(dials, vanishes, _shared(system, np.min, where(h > 1e3 * least, h, 1e3 * least)))
        self._set(system, stiffness, dials)
        return self.stall.is_beyond_rescue(vanishes)

    def _tangent_share(self) -> Values:
        """The step that follows a derivative to `rtol`, in units of the time in which that grows or decays."""
        # A backward pass lacks the correction of a step, and so needs shorter ones.
        rtol = self.tolerance.rtol
        return self.switch.of_choice(lambda each: min((2 - corrects(each)) * rtol ** (1 / each.order), 1))

    def _is_implicit(self) -> Values:
        return self.switch.of_choice(lambda tableau: isinstance(tableau, ImplicitTableau))


def _restart(dials: Dials, condition: Values, h: Values) -> None:
    """Those members begin anew, with a step of `h`."""
    if count(condition):
        dials.set(h=where(condition, h, dials["h"]), ideal=where(condition, 0.0, dials["ideal"]))


def _shared(system: System, worst: Values, values: Values) -> Values:
    """Members that share their time must also share their plan."""
    return worst(values).item() if system.shares_time and isinstance(values, np.ndarray) else values
