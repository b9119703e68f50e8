"""Diagonally implicit steps. They cost many explicit ones, but only accuracy limits their length."""

import math

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, count, flat, mean, on_host, pick, rms, spread
from acfast.solvers.schemes import ImplicitTableau, Row
from acfast.solvers.stepper import Measures, PairedStepper, Purpose, Step, measure, plus
from acfast.systems.base import System

_SHARE = 0.01  # of a step's tolerance, that is left to its solves


class ImplicitStepper(PairedStepper):
    """Beside the state it keeps the rate of the last stage, from which it guesses the next.

    It gives measures for any purpose, since a solve may fail.
    """

    tableau: ImplicitTableau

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
        self._rows = np.zeros((len(u), len(Measures._fields)))
        vectors = [u, torch.zeros_like(u) if hint is None else hint] * 2
        self._vectors = torch.stack(vectors) if self._kernel else vectors
        self._matrix = np.array(
            [[*row, *[0] * (len(tableau.check) - len(row))] for row in tableau.rows], float
        )

    @property
    def hint(self) -> Tensor:  # type: ignore[override]
        return self._vectors[self._state + 1].clone()

    def field(self) -> Tensor:
        return self._vectors[self._state].clone()

    def _attempt(self, step: Step) -> None:
        assert self._rows is not None
        old, new = self._state, self._state ^ 2
        u, rate = self._vectors[old], self._vectors[old + 1]
        tolerance = _SHARE * (step.rtol * on_host(rms(u - mean(u))).ravel() + step.atol)
        if self._kernel:
            after = self._vectors[new], self._vectors[new + 1]
            self._kernel.run(self._rows, u, rate, *after, self._h, tolerance, self._matrix)
            solves = np.nan_to_num(self._rows[:, 6], nan=30)
            self.spent = self.spent + flat(solves) * self._kernel.cost * self.system.grid.size
            return
        moving, self._rows[:], spent = np.flatnonzero(self._h), 0, np.zeros(len(u))
        rows, index = self._rows[moving], torch.from_numpy(moving).to(u.device)
        t, h, tolerance = (pick(values, moving) for values in (step.t, step.h, tolerance))
        if len(moving) == len(u):
            *after, spent[:] = self._in_torch(self.system, u, rate, t, h, tolerance, rows)
        else:
            *after, spent[moving] = self._in_torch(
                self.system.select(moving), u[index], rate[index], t, h, tolerance, rows
            )
            after = [whole.index_copy(0, index, part) for whole, part in zip((u, rate), after, strict=True)]
        self._vectors[new], self._vectors[new + 1] = after
        self._rows[moving], self.spent = rows, self.spent + flat(spent)

    def _in_torch(
        self,
        system: System,
        u: Tensor,
        rate: Tensor,
        t: Values,
        h: Values,
        tolerance: Values,
        rows: np.ndarray,
    ) -> tuple[Tensor, Tensor, Values]:
        """The new state and rate, and their cost."""
        tau, rates, converged, cost = h * self.tableau.weights[0][0], list[Tensor](), True, 0.0
        for row in self.tableau.weights:
            anchor = _combined(u, h, row, rates)
            stage = system.solve_stage(anchor, tau, t + sum(row) * h, plus(anchor, tau, rate), tolerance)
            rates.append(rate := (stage.u - anchor) / spread(tau, u))
            converged, cost = converged & stage.converged, cost + stage.cost
            if not count(converged):
                break
        if self._purpose is Purpose.ESTIMATES and count(converged):
            # What decays within the step is no error, so the estimate passes through one more implicit solve.
            error = stage.damp(_combined(torch.zeros_like(u), h, self.tableau.rows[-1], rates))
            measure(rows, error, stage.u, u)
        rows[~converged] = math.nan
        return stage.u, rate, cost


def _combined(u: Tensor, h: Values, weights: Row, rates: list[Tensor]) -> Tensor:
    for weight, rate in zip(weights, rates, strict=False):
        u = plus(u, h * weight, rate)
    return u
