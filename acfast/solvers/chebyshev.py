"""Runge-Kutta-Chebyshev steps: explicit, with as many stages as each member's stability asks for."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values, spread
from acfast.solvers.schemes import ChebyshevTableau
from acfast.solvers.stepper import Purpose, Step, Stepper, measure, plus
from acfast.systems.base import ReversibleKernel, System


class ChebyshevStepper(Stepper):
    """It leaves a step to the system's kernel if there is one, and for gradients if that is reversible."""

    tableau: ChebyshevTableau

    def __init__(
        self,
        system: System,
        tableau: ChebyshevTableau,
        u: Tensor,
        purpose: Purpose,
        hint: Tensor | None = None,
    ) -> None:
        super().__init__(system, tableau, u, purpose)
        kernel, self._coefficients = system.kernels.chebyshev, tableau.coefficients()
        self._vectors, self._fused, self._reversible, self._is_fresh = [u] * 4, None, None, False
        if purpose is not Purpose.GRADIENTS and kernel:
            self._vectors, self._fused = kernel.start(u, tableau.corrects)
            if tableau.corrects:
                self._vectors[6][:] = 0 if hint is None else hint
        elif isinstance(kernel, ReversibleKernel):
            self._reversible = kernel.reversible

    def accept(self, rejected: Indices | None = None) -> None:
        if rejected is not None and self.tableau.corrects:
            self._vectors[7 - self._state // 2][rejected] = self._vectors[6 + self._state // 2][rejected]
        super().accept(rejected)

    def hint(self) -> Tensor | None:
        return self._vectors[6 + self._state // 2].clone() if self.tableau.corrects else None

    def field(self) -> Tensor:
        return self.system.inside(self._vectors[self._state].clone())

    def _begin(self, t: Values) -> None:
        if self._fused or self._reversible:
            self._is_fresh = True
        else:
            self._vectors[self._state + 1] = self.system.rate(self._vectors[self._state], t)

    def _attempt(self, step: Step) -> None:
        (t, h, *_), stages, old, new = (
            step,
            self.tableau.stages(step.h * step.radius),
            self._state,
            self._state ^ 2,
        )
        system, coefficients = self.system, self._coefficients
        if self._fused:
            self._fused(self._measures, t, h, stages, coefficients, old, self._is_fresh)
            self._is_fresh = False
            return

        def in_torch(u: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
            other = system.with_inputs(inputs)
            return u + _change(other, u, other.rate(u, t), step, stages, coefficients)

        u, rate = self._vectors[old : old + 2]
        if self._reversible:
            self._vectors[new] = self._reversible(u, t, h, stages, coefficients, in_torch)
            return
        change = _change(system, u, rate, step, stages, coefficients)
        self._vectors[new] = new_u = u + change
        self._vectors[new + 1] = new_rate = system.rate(new_u, t + h)
        if (
            self._measures is not None
        ):  # the gap to the trapezoidal rule (Sommeijer, Shampine and Verwer, 1998)
            measure(self._measures, plus(-0.8 * change, 0.4 * h, rate + new_rate), new_u, u)


def _change(
    system: System, u: Tensor, rate: Tensor, step: Step, stages: Values, coefficients: np.ndarray
) -> Tensor:
    """The stages are held as their differences from `u`, so that their round-off scales with the change."""
    (t, h, *_), rows = step, coefficients[np.int64(stages), : 4 * int(np.max(stages)) - 3]
    first, *later = rows.T if rows.ndim > 1 else rows.tolist()
    older, newer, nodes = torch.zeros_like(u), spread(first * h, u) * rate, (0.0, first)
    for mu, nu, w, g in zip(*[iter(later)] * 4, strict=True):
        change = (system.rate(u + newer, t + nodes[1] * h) - rate) * spread(w * h, u)
        older, newer = newer, plus(plus(plus(change, g * h, rate), mu, newer), nu, older)
        nodes = nodes[1], mu * nodes[1] + nu * nodes[0] + g
    return newer
