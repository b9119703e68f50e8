"""Looks at a member between two bursts of adaptive steps, and plans the next."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._members import Indices, Values, count, pick
from acfast.solvers.cohorts import Cohorts, system_of
from acfast.solvers.controller import Controller
from acfast.solvers.integrator import Breakdown
from acfast.solvers.methods import IMPLICIT_BYTES, Method, step_cost
from acfast.solvers.motion import Look, Motion, Stall
from acfast.solvers.schemes import ImplicitTableau, Tableau
from acfast.solvers.switch import Switch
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


class Reviewer:
    """Its arrays have an entry for each member.

    Attributes:
        stable: The longest stable step of the member's scheme.
        radius: With `settles`, as in `Stiffness`.
        moment: The time in which the nonlinear term acts.
        spent: The cost of its implicit steps since its last review.
        worst: If the members share their steps, the one that had the largest error in the last.
    """

    worst: int | None = None

    def __init__(self, system: System, u: Tensor, request: Request, clocks: Controller) -> None:
        members, tableaus = len(u), request.tableaus
        if len(tableaus) > 1 and not _checks.has_room(IMPLICIT_BYTES * u.numel(), u.device):
            tableaus = tableaus[:-1]
        self._system, self._request, self._clocks, self._model = system, request, clocks, u[:, :0]
        self._switch, self._motion, self._stall = (
            Switch(system, tableaus, members),
            Motion(u, request.t_start),
            Stall(members, request.t_start),
        )
        self.tolerance = Tolerance(request.rtol, members, request.dtype, system.scale, request.frames)
        self.stable, self.radius, self.moment, self.settles, self.spent, self._is_wide = np.zeros(
            (6, members)
        )
        self._bursts = np.array([_burst_length(tableau, system) for tableau in tableaus])

        everyone, span = np.arange(members), (request.t_end - request.t_start) / max(request.frames - 1, 1)
        stiffness = self._assess(everyone, u, self._motion.first_look())
        self._choose(everyone, stiffness, 2 * self.moment, span, learns=False)
        self._first_h = clocks.h.copy()

    def begin(self, cohorts: Cohorts, start: float, end: float) -> None:
        """At the start of an interval."""
        if not self._system.is_autonomous:
            self.tolerance.expect(self._system.forcing_size(end) * np.minimum(self.moment, end - start))
        self.review(cohorts, self._clocks.attempts >= self._bursts[self._switch.choice], start, end)
        self._clocks.budget[:] = self._bursts[self._switch.choice]

    def review(self, cohorts: Cohorts, due: np.ndarray, start: float, end: float) -> None:
        """Plan for the members that are `due`. One that has only failed twice in a row gets a new stability limit."""
        if not count(due):
            return
        clocks = self._clocks
        has_moved = due & (clocks.attempts >= self._bursts[self._switch.choice])
        if len(members := np.flatnonzero(due > has_moved)):
            self._limit(members, self._stiffness(members, cohorts.of(members)))
        if len(members := np.flatnonzero(has_moved)):
            self._plan(members, cohorts.of(members), start + clocks.elapsed[members], end - start)
        clocks.failures[due] = 0
        members = np.flatnonzero(due)
        vanishes = ~(np.minimum(clocks.h, self.stable)[members] > 1e-3 * self.resolution(members, end))
        for member in members[vanishes | self._stall.is_hopeless[members]]:
            self._rescue(member, cohorts, start + float(clocks.elapsed[member]), end)

    def cohorts(self, waiting: np.ndarray) -> Iterator[tuple[Method, Indices]]:
        """The `waiting` members, by their method."""
        codes = 2 * self._switch.choice + self._is_wide
        for code in sorted(set(codes[waiting].tolist())):
            dtype = self._system.widest_dtype if code % 2 else self._system.zero.dtype
            yield (
                Method(self._switch.tableaus[int(code) // 2], dtype),
                np.flatnonzero(waiting & (codes == code)),
            )

    def resolution(self, members: Indices, t: float) -> Values:
        """A step that is lost in the round-off of the first one, or of the time `t` if the system reads that."""
        least = 2.0**-52 * np.minimum(self._first_h, self._request.t_end - self._request.t_start)
        return pick(least if self._system.is_autonomous else np.maximum(least, 4 * math.ulp(t)), members)

    def horizon(self, span: float) -> float:
        """The elapsed time that all members should reach in about a second, or infinity if that is beyond `span`."""
        clocks, switch = self._clocks, self._switch
        h, waiting = np.minimum(clocks.h, self.stable), clocks.elapsed < span
        costs = np.choose(
            switch.choice, [step_cost(each, self._system, h * self.radius) for each in switch.tableaus]
        )
        horizon = float(
            (clocks.elapsed + max(8, 1e6 / (30 + costs.sum())) * h).min(initial=math.inf, where=waiting)
        )
        return horizon if horizon < span else math.inf

    def _plan(self, members: Indices, u: Tensor, t: Values, span: float) -> None:
        look = self._motion.look(members, u, t, self.tolerance.noise(members))
        stiffness = self._assess(members, u, look)
        self._stall.note(members, t, look.change, self._clocks.attempts[members], self._request.t_end)
        duration = np.maximum(look.duration, np.minimum(self._clocks.h, self.stable)[members].clip(max=span))
        self._choose(members, stiffness, duration / (look.change + 1e-300), span, learns=True)
        self._clocks.attempts[members] = self.spent[members] = 0
        self._clocks.budget[members] = self._bursts[self._switch.choice[members]]

    def _stiffness(self, members: Indices, u: Tensor) -> Stiffness:
        return system_of(self._system, self._model, members).stiffness(u)

    def _assess(self, members: Indices, u: Tensor, look: Look) -> Stiffness:
        stiffness = self._stiffness(members, u)
        is_coarse = self.tolerance.review(members, look, stiffness, self._clocks.attempts[members])
        self._is_wide[members] = self._shared(np.max, is_coarse) * (self._system.zero.dtype is torch.float32)
        self.moment[members] = self._shared(np.min, 1 / np.maximum(stiffness.pace, 1e-300))
        self.settles[members] = self._shared(np.min, stiffness.settles)
        return stiffness

    def _choose(
        self, members: Indices, stiffness: Stiffness, time_scale: Values, span: float, learns: bool
    ) -> None:
        switch, clocks, each = self._switch, self._clocks, np.arange(len(members))
        rtols = [self.tolerance.relative(tableau, members) for tableau in switch.tableaus]
        forecast, old = switch.forecast(stiffness, time_scale, rtols, span), switch.choice[members]
        if learns:
            h = np.minimum(np.minimum(clocks.h[members], forecast.stable[old, each]), span)
            switch.learn(
                members, forecast, h, stiffness.radius, self.spent[members] / clocks.attempts[members]
            )
        efforts = switch.efforts(members, forecast)
        new = (efforts.max(1, keepdims=True) + 0 * each if self._system.shares_time else efforts).argmin(0)
        switch.choice[members], self.radius[members] = new, stiffness.radius
        clocks.h[members] = self._shared(
            np.min, np.where((new == old) & learns, clocks.h[members], forecast.h[new, each])
        )
        self.stable[members] = self._shared(np.min, forecast.stable[new, each])
        if isinstance(
            switch.tableaus[-1], ImplicitTableau
        ):  # a long step divides round-off by a small mass term
            self._is_wide[members[new == len(switch.tableaus) - 1]] = 1

    def _limit(self, members: Indices, stiffness: Stiffness) -> None:
        forecast = self._switch.forecast(stiffness, 1.0, [1.0] * len(self._switch.tableaus), 1.0)
        self.stable[members] = self._shared(
            np.min, forecast.stable[self._switch.choice[members], np.arange(len(members))]
        )
        self.radius[members] = stiffness.radius

    def _rescue(self, member: int, cohorts: Cohorts, t: float, end: float) -> None:
        """An explicit scheme that finds no step hands over to the implicit one. Otherwise the run has broken down."""
        switch, one = self._switch, np.array([member if self.worst is None else self.worst])
        can_solve = isinstance(switch.tableaus[-1], ImplicitTableau)
        if can_solve and self._stall.may_retry(member):
            switch.choice[member], self._is_wide[member], self.stable[member] = (
                len(switch.tableaus) - 1,
                1,
                math.inf,
            )
            self._clocks.h[member] = max(1e-6 * self._first_h[member], 1e3 * self.resolution(one, end))
            self._clocks.attempts[member], self._clocks.budget[member] = 0, self._bursts[-1]
            return
        cause = system_of(self._system, self._model, one).diagnose(
            cohorts.of(one), t + 8 * self.resolution(one, end)
        )
        raise Breakdown(
            int(one[0]),
            "needed a vanishing step",
            t,
            cause if can_solve else f"{cause}, or too stiff for this scheme; try scheme='auto'",
        )

    def _shared(self, worst: Values, values: Values) -> Values:
        """Members that share their time must also share their plan."""
        return worst(values) if self._system.shares_time else values


def _burst_length(tableau: Tableau, system: System) -> int:
    """So many attempts that a review costs little beside them."""
    if isinstance(tableau, ImplicitTableau):
        return 12 if system.kernels.implicit else 4
    return 24 if system.grid.size < 8192 else 16
