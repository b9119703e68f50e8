"""Diagonally implicit steps. They cost many explicit ones, but only accuracy limits their length."""

import math

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, count, each_of, largest, mean, merged, on_host, part_of, pick, rms, spread
from acfast.solvers.schemes import ImplicitTableau, Row
from acfast.solvers.stepper import Purpose, Step, Stepper, measure, measures_for, plus
from acfast.systems.base import System, system_of

_SHARE = 0.01  # of a step's tolerance, that is left to its solves
_MOST_SOLVES = 40  # what a failed step of the kernel counts as


class ImplicitStepper(Stepper):
    """Beside the state it keeps the rate of the last stage, from which it guesses the next.

    It gives measures for any purpose, since a solve may fail.
    """

    tableau: ImplicitTableau
    spent: np.ndarray
    _measures: np.ndarray

    def __init__(
        self,
        system: System,
        tableau: ImplicitTableau,
        u: Tensor,
        purpose: Purpose,
        hint: Tensor | None = None,
    ) -> None:
        super().__init__(system, tableau, u, purpose)
        self._kernel = None if purpose is Purpose.GRADIENTS else system.kernels.implicit
        self._measures = measures_for(u, system)
        self.spent = np.zeros(len(u))
        vectors = [u, torch.zeros_like(u) if hint is None else hint] * 2
        self._vectors = torch.stack(vectors) if self._kernel else vectors
        self._matrix = np.array(
            [[*row, *[0] * (len(tableau.check) - len(row))] for row in tableau.rows], float
        )

    def hint(self) -> Tensor:
        return self._vectors[self._state + 1].clone()

    def field(self) -> Tensor:
        return self._vectors[self._state].clone()

    def _attempt(self, step: Step) -> None:
        old, new, measures, h = self._state, self._state ^ 2, self._measures, each_of(step.h, self._members)
        u, rate = self._vectors[old], self._vectors[old + 1]
        aim = 1e-10 * self._variation(u) if step.tolerance is None else step.tolerance
        if self._kernel:
            after = self._vectors[new], self._vectors[new + 1]
            self._kernel.run(measures, u, rate, *after, h, _SHARE * aim, self._matrix)
            self.spent += np.fmin(measures[:, 6], _MOST_SOLVES) * (self._kernel.cost * self.system.grid.size)
            return
        moving, measures[:] = np.flatnonzero(h), 0
        part = Step(*(pick(values, moving) for values in (step.t, h, 0.0, _SHARE * aim)))
        system, rows = system_of(self.system, u, moving), measures[moving]
        new_u, new_rate, cost = self._in_torch(system, part_of(u, moving), part_of(rate, moving), part, rows)
        self._vectors[new], self._vectors[new + 1] = merged(u, moving, new_u), merged(rate, moving, new_rate)
        measures[moving] = rows
        self.spent[moving] += cost

    def _variation(self, u: Tensor) -> np.ndarray:
        """Where the state has an axis of fields, it is the least share that any of them has of its own size."""
        if u.ndim == self.system.grid.ndim + 1:
            return on_host(rms(u - mean(u))).ravel()
        fields = u.flatten(0, 1)
        shares = (rms(fields - mean(fields)) / largest(fields.abs())).nan_to_num(1.0)
        return on_host(shares).reshape(len(u), -1).min(1)

    def _in_torch(
        self, system: System, u: Tensor, rate: Tensor, step: Step, rows: np.ndarray
    ) -> tuple[Tensor, Tensor, Values]:
        """The new state and rate, and their cost. The step's tolerance is that of the solves."""
        t, h, _, tolerance = step
        tau, rates, converged, cost = h * self.tableau.weights[0][0], list[Tensor](), True, 0.0
        solve = system.solve_stage
        for row in self.tableau.weights:
            anchor = _combined(u, h, row, rates)
            stage = solve(anchor, tau, t + sum(row) * h, plus(anchor, tau, rate), tolerance)
            rates.append(rate := (stage.u - anchor) / spread(tau, u))
            converged, cost, solve = converged & stage.converged, cost + stage.cost, stage.following or solve
            if not count(converged):
                break
        if self._purpose is Purpose.ESTIMATES and count(converged):
            # What decays within the step is no error, so the estimate passes through one more implicit solve.
            error = _combined(self._unseen(system, u, stage.u, t, h), h, self.tableau.rows[-1], rates)
            measure(rows, stage.damp(error), stage.u, u)
        rows[~converged] = math.nan
        return stage.u, rate, cost

    def _unseen(self, system: System, u: Tensor, new: Tensor, t: Values, h: Values) -> Tensor:
        """No stage stands at the start of a step, so the rate could jump before the first one. This is the error
        of that: how far the rate at the start lies off a parabola in time, times the wait for the first stage."""
        if system.is_autonomous and not system.has_switches:
            return torch.zeros_like(u)
        wait = self.tableau.weights[0][0]
        start, first, middle, last = (
            system.rate(u.lerp(new, share) if system.has_switches else u, t + share * h)
            for share in (0, wait, 2 * wait, 3 * wait)
        )
        return plus(torch.zeros_like(u), wait * h, (start - last) - 3 * (first - middle))


def _combined(u: Tensor, h: Values, weights: Row, rates: list[Tensor]) -> Tensor:
    for weight, rate in zip(weights, rates, strict=False):
        u = plus(u, h * weight, rate)
    return u
