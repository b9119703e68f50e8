"""Runge-Kutta-Chebyshev steps: explicit, with as many stages as each member's stability asks for."""

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, spread
from acfast.solvers.schemes import ChebyshevTableau
from acfast.solvers.stepper import Purpose, Step, Stepper, measure, plus
from acfast.systems.base import System


class ChebyshevStepper(Stepper):
    """The stages are held as their differences from the state, so that their round-off scales with the change."""

    tableau: ChebyshevTableau

    def __init__(self, system: System, tableau: ChebyshevTableau, u: Tensor, purpose: Purpose) -> None:
        super().__init__(system, tableau, u, purpose)
        self._kernel = None if purpose is Purpose.GRADIENTS else system.kernels.chebyshev
        self._coefficients = tableau.coefficients()
        self._vectors = u.new_empty(6, *u.shape) if self._kernel else [u] * 4
        self._vectors[0] = u
        self._model = self._vectors[0]

    def field(self) -> Tensor:
        return self.system.inside(self._vectors[self._state].clone())

    def _begin(self, t: Values) -> None:
        self._vectors[self._state + 1] = self.system.rate(self._vectors[self._state], t)

    def _attempt(self, step: Step) -> None:
        stages = self.tableau.stages(step.h * step.radius)
        if self._kernel:
            arguments = (
                self._measures,
                self._model,
                self._vectors,
                self._each(step.h),
                self._each(stages),
                self._coefficients,
            )
            self._kernel.run(*arguments, state=self._state)
        else:
            self._in_torch(step.t, step.h, stages)

    def _in_torch(self, t: Values, h: Values, stages: Values) -> None:
        system, (u, rate) = self.system, self._vectors[self._state : self._state + 2]
        rows = self._coefficients[np.int64(stages), : 4 * int(np.max(stages)) - 3]
        first, *later = rows.T if rows.ndim > 1 else rows.tolist()
        older, newer, nodes = torch.zeros_like(u), spread(first * h, u) * rate, (0.0, first)
        for mu, nu, w, g in zip(*[iter(later)] * 4, strict=True):
            change = (system.rate(u + newer, t + nodes[1] * h) - rate) * spread(w * h, u)
            older, newer = newer, plus(plus(plus(change, g * h, rate), mu, newer), nu, older)
            nodes = nodes[1], mu * nodes[1] + nu * nodes[0] + g
        new = self._state ^ 2
        self._vectors[new] = new_u = u + newer
        self._vectors[new + 1] = new_rate = system.rate(new_u, t + h)
        if (
            self._measures is not None
        ):  # the gap to the trapezoidal rule (Sommeijer, Shampine and Verwer, 1998)
            measure(self._measures, plus(-0.8 * newer, 0.4 * h, rate + new_rate), new_u, u)
