"""Looks at a member between two bursts of steps, and sets the controller for the next."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import MemberState, Values, count, filled, maximum, minimum, where
from acfast.solvers.controller import Dials
from acfast.solvers.methods import Method, step_cost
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

    @classmethod
    def starting(cls, system: System, u: Tensor, request: Request) -> "Planner":
        def each(*values: float) -> list[Values]:
            return [filled(len(u), value) for value in values]

        eps, tableaus = torch.finfo(request.dtype).eps, request.tableaus
        return cls(
            request,
            Tolerance(request.rtol, eps, request.frames, *each(1.0, 0.0, 0.0, system.scale, False)),
            Switch(tableaus, *each(0), each(*[1.0] * len(tableaus))),
            Motion.starting(u, request.t_start),
            Stall(*each(0.0, 0.0, 0.0, 0.0, 0)),
            *each(0.0),
        )

    def begin(self, system: System, u: Tensor, dials: Dials) -> None:
        """Plan the first burst of the run."""
        request, stiffness = self.request, system.stiffness(u)
        span = (request.t_end - request.t_start) / max(request.frames - 1, 1)
        _, h = self._choose(system, stiffness, 2 / maximum(stiffness.pace, 1e-300), span)
        self.shortest = 2.0**-52 * h
        self._set(system, stiffness, dials)
        dials.set(h=h, allowed=dials["variation"] * stiffness.extent / 8 + dials["absolute"])

    def review(self, system: System, u: Tensor, dials: Dials, start: float, span: float) -> Values:
        """Plan the next burst, in an interval of time from `start`. Say which members get nowhere."""
        tolerance, stiffness = self.tolerance, system.stiffness(u)
        t, h, attempts = start + dials["elapsed"], dials["h"], dials["attempts"]
        change, duration = self.motion.look(u, t, maximum(stiffness.extent, tolerance.atol / tolerance.rtol))
        tolerance.change, tolerance.distance = change / attempts, self.motion.distance
        time_scale = maximum(duration, minimum(minimum(h, dials["stable"]), span)) / (change + 1e-300)
        has_changed, first = self._choose(system, stiffness, time_scale, span, h, dials["spent"] / attempts)
        self._restart(dials, has_changed, first)
        self._set(system, stiffness, dials)
        dials.set(attempts=0, spent=0, budget=dials["burst"])
        return self.stall.note(attempts, change, duration, self.request.t_end - t) | self._rescue(
            system, stiffness, dials
        )

    def limit(self, system: System, u: Tensor, dials: Dials) -> Values:
        """Renew the limits of members that have failed twice in a row. Say which get nowhere."""
        self._set(system, stiffness := system.stiffness(u), dials)
        return self._rescue(system, stiffness, dials)

    def expect(self, system: System, dials: Dials, start: float, end: float) -> None:
        """Before an interval in which the system depends on time."""
        self.tolerance.expect(system.forcing_size(end) * minimum(dials["moment"], end - start))
        resolution = _shared(system, np.max, maximum(self.shortest, 4 * math.ulp(end)))
        dials.set(absolute=self.tolerance.atol, resolution=resolution)

    def horizon(self, system: System, dials: Dials, span: float) -> float:
        """The elapsed time that all members should reach in about a second, or infinity if that is beyond `span`."""
        h, elapsed = minimum(dials["h"], dials["stable"]), dials["elapsed"]
        costs = self.switch.of_choice(
            lambda tableau: step_cost(tableau, system, h * dials["radius"]) + 0 * elapsed
        )
        horizon = float(np.min(where(elapsed < span, elapsed + max(8, 1e6 / (30 + np.sum(costs))) * h, span)))
        return horizon if horizon < span else math.inf

    def _choose(
        self, system: System, stiffness: Stiffness, time_scale: Values, span: float, *taken: Values
    ) -> tuple[Values, Values]:
        self.tolerance.review(stiffness)
        now = Situation(
            system, stiffness, time_scale, lambda tableau: self.tolerance.relative(tableau)[0], span
        )
        has_changed, h = self.switch.choose(now, lambda effort: _shared(system, np.max, effort), *taken)
        return has_changed, _shared(system, np.min, h)

    def _set(self, system: System, stiffness: Stiffness, dials: Dials) -> None:
        """Tell the controller all that follows from each member's scheme."""
        switch, tolerance = self.switch, self.tolerance
        is_implicit = switch.of_choice(lambda tableau: isinstance(tableau, ImplicitTableau))
        # A long implicit step divides round-off by a small mass term, so it needs float64.
        is_wide = (is_implicit | _shared(system, np.max, tolerance.is_coarse)) & (
            system.zero.dtype is torch.float32
        )
        # Derivatives may decay at any rate, so they take a share of the time so far, unless they all grow.
        share = min(2 * tolerance.rtol ** (1 / switch.tableaus[0].order), 1)
        dials.set(
            method=2 * switch.choice + is_wide,
            # So many attempts that a review costs little beside them.
            burst=where(
                is_implicit, 12 if system.kernels.implicit else 4, 32 if system.grid.size < 4096 else 16
            ),
            variation=switch.of_choice(lambda tableau: tolerance.relative(tableau)[0]),
            range=switch.of_choice(lambda tableau: tolerance.relative(tableau)[1]),
            drift=tolerance.rtol,
            absolute=tolerance.atol,
            stable=_shared(system, np.min, switch.of_choice(lambda tableau: safe_step(tableau, stiffness))),
            radius=stiffness.radius,
            moment=_shared(system, np.min, share / maximum(stiffness.pace, 1e-300)),
            growth=_shared(system, np.min, share * stiffness.settles),
            failures=0,
        )

    def _rescue(self, system: System, stiffness: Stiffness, dials: Dials) -> Values:
        """Hand members whose step has vanished to the implicit scheme. Say which are beyond help."""
        switch, least = self.switch, _shared(system, np.max, maximum(self.shortest, dials["resolution"]))
        vanishes = (minimum(dials["h"], dials["stable"]) > 1e-3 * least) ^ True
        if not (count(vanishes) and isinstance(switch.tableaus[-1], ImplicitTableau)):
            return vanishes
        switch.choice = where(vanishes, len(switch.tableaus) - 1, switch.choice)
        self._restart(dials, vanishes, 1e6 * least)
        self._set(system, stiffness, dials)
        return self.stall.is_beyond_rescue(vanishes)

    @staticmethod
    def _restart(dials: Dials, condition: Values, h: Values) -> None:
        if count(condition):
            dials.set(h=where(condition, h, dials["h"]), ideal=where(condition, 0.0, dials["ideal"]))


def _shared(system: System, worst: Values, values: Values) -> Values:
    """Members that share their time must also share their plan."""
    return worst(values).item() if system.shares_time and isinstance(values, np.ndarray) else values
