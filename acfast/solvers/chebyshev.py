"""Runge-Kutta-Chebyshev steps: explicit, with as many stages as each member's stability asks for."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values, each_of, maximum, minimum, spread, where
from acfast.solvers.schemes import ChebyshevTableau
from acfast.solvers.stepper import Purpose, Step, Stepper, measure, plus
from acfast.systems.base import ReversibleKernel, System

_THIRD = 5  # the vector of `u'''`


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
        kernel = system.kernels.chebyshev
        self._coefficients = tableau.coefficients(tableau.corrects or system.takes_short_recurrences)
        self._corrects = tableau.corrects and purpose is not Purpose.GRADIENTS
        self._vectors, self._fused, self._reversible, self._is_fresh = [u] * 6, None, None, False
        if purpose is not Purpose.GRADIENTS and kernel:
            self._vectors, self._fused = kernel.start(u, tableau.corrects)
        elif isinstance(kernel, ReversibleKernel):
            self._reversible = kernel.reversible
        self._unsettled: Indices | None = None
        if self._corrects:
            self._vectors[_THIRD] = torch.zeros_like(u) if hint is None else hint.to(u.dtype, copy=True)

    def accept(self, rejected: Indices | None = None) -> None:
        super().accept(rejected)
        self._unsettled = rejected

    def hint(self) -> Tensor | None:
        return self._third().clone() if self._corrects else None

    def forget(self) -> None:
        self._unsettled = np.arange(self._members)

    def _third(self) -> Tensor:
        """`u'''`, as each member's last attempt found it, or zero if that was not accepted."""
        if self._unsettled is not None:
            self._vectors[_THIRD][self._unsettled], self._unsettled = 0, None
        return self._vectors[_THIRD]

    def field(self) -> Tensor:
        return self.system.inside(self._vectors[self._state].clone())

    def _begin(self, t: Values) -> None:
        if self._fused or self._reversible:
            self._is_fresh = True
        else:
            self._vectors[self._state + 1] = self.system.rate(self._vectors[self._state], t)

    def _attempt(self, step: Step) -> None:
        stages, old = self.tableau.stages(step.h * step.radius), self._state
        if self._corrects:
            self._third()
            self._unsettled = np.flatnonzero(each_of(step.h, self._members))
        if self._fused:
            self._fused(self._measures, step.t, step.h, stages, self._coefficients, old, self._is_fresh)
            self._is_fresh = False
            return
        system, rows = self.system, self._coefficients[np.int64(stages)]
        columns = rows.T if rows.ndim > 1 else rows.tolist()
        weights = columns[: 4 * int(np.max(stages)) - 3]

        def in_torch(u: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
            rate = (other := system.with_inputs(inputs)).rate(u, step.t)
            return u + _change(other, u, rate, rate, step, weights)

        if self._reversible:
            u = self._vectors[old]
            self._vectors[old ^ 2] = self._reversible(u, step.t, step.h, stages, self._coefficients, in_torch)
        else:
            self._in_torch(step, weights, *columns[-2:])

    def _in_torch(self, step: Step, weights: Sequence[Values], error: Values, strictness: Values) -> None:
        vectors, old, new, h = self._vectors, self._state, self._state ^ 2, step.h
        u, rate, third = vectors[old], vectors[old + 1], vectors[_THIRD]
        large = torch.finfo(u.dtype).max ** 0.5  # a power of the step stops here, and with it the correction
        forced = plus(rate, error * minimum(h * h, large), third) if self._corrects else rate
        change = _change(self.system, u, rate, forced, step, weights)
        vectors[new] = u + change
        vectors[new + 1] = self.system.rate(vectors[new], step.t + h)
        if self._measures is None:
            return
        gap = plus(
            -change, h / 2, rate + vectors[new + 1]
        )  # to the trapezoidal rule (Sommeijer et al., 1998)
        measure(self._measures, spread(0.8 * (strictness if self._corrects else 1), u) * gap, vectors[new], u)
        if self._corrects:
            kept, inverse = where(h > 0, error / (1 / 12 + error), 1.0), 1 / maximum(h**3, 1 / large)
            vectors[_THIRD] = plus(spread(kept, u) * third, inverse / (1 / 12 + error), gap)


def _change(
    system: System, u: Tensor, rate: Tensor, forced: Tensor, step: Step, weights: Sequence[Values]
) -> Tensor:
    """`forced` is the `rate` at `u` with any constant force. The stages are held as their differences from `u`, so
    that their round-off scales with the change."""
    (t, h, *_), (first, *later) = step, weights
    older, newer, nodes = torch.zeros_like(u), spread(first * h, u) * forced, (0.0, first)
    for mu, nu, w, g in zip(*[iter(later)] * 4, strict=True):
        change = (system.rate(u + newer, t + nodes[1] * h) - rate) * spread(w * h, u)
        older, newer = newer, plus(plus(plus(change, g * h, forced), mu, newer), nu, older)
        nodes = nodes[1], mu * nodes[1] + nu * nodes[0] + g
    return newer
