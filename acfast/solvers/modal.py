"""IMEX and exponential steps, taken on the Fourier or cosine coefficients of the field: its modes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from acfast._members import Values
from acfast.ops.modes import TRANSFORM
from acfast.solvers.programs import STATE, first_evaluation, program
from acfast.solvers.schemes import ModalTableau
from acfast.solvers.stepper import Purpose, Step, Stepper
from acfast.solvers.sums import FusedSums, PlainSums
from acfast.solvers.weights import Weights
from acfast.systems.base import System


class Forcing:
    """Gives the forcing at the nodes of a step. It is evaluated once at each, or once in all if it is constant."""

    def __init__(self, system: System) -> None:
        self._at, self._is_constant = system.splitting.forcing, system.is_autonomous
        self._constant = self._at([0.0]) if self._at and self._is_constant else None

    def __call__(self, step: Step, nodes: Sequence[float]) -> Tensor | None:
        """A stack of the forcing at each of the `nodes`, or of one for them all."""
        if self._at is None or self._is_constant:
            return self._constant
        times = {node: step.t + node * step.h for node in nodes}
        values = dict(zip(times, self._at(list(times.values())).unbind(), strict=True))
        return torch.stack([values[node] for node in nodes])


class ModalStepper(Stepper):
    """Each step is one program. `weights` may stand in for the scheme's own `Weights`."""

    tableau: ModalTableau

    def __init__(
        self,
        system: System,
        tableau: ModalTableau,
        u: Tensor,
        purpose: Purpose,
        weights: Callable[[Values], Tensor] | None = None,
    ) -> None:
        super().__init__(system, tableau, u, purpose)
        estimates = purpose is Purpose.ESTIMATES
        self._programs = {state: program(tableau, estimates, self._is_autonomous, state) for state in (0, 2)}
        is_fused = purpose is not Purpose.GRADIENTS and system.kernels.sums is not None
        self._sums = (FusedSums if is_fused else PlainSums)(system, u, self._programs[0].vectors)
        self._vectors = self._sums.vectors
        self._vectors[STATE] = TRANSFORM(u, system.grid.code, False)
        self._weights = weights or Weights(system, tableau, is_fused)
        self._forcing, self._nodes = Forcing(system), tableau.nodes[1:]

    def field(self) -> Tensor:
        return self.system.inside(TRANSFORM(self._vectors[self._state], self.system.grid.code, True))

    def _begin(self, t: Values) -> None:
        unused = self.system.zero.new_empty(1, 1, *self.system.grid.shape)
        self._sums.run(first_evaluation(self._state), unused, self._forcing(Step(t, 0.0), [0]))

    def _attempt(self, step: Step) -> None:
        now = self._programs[self._state]
        if now.probe < 0:
            forcing = self._forcing(step, self._nodes)
        else:
            stack = self._forcing(step, (*self._nodes, 0, 0.25, 0.5, 1))
            assert stack is not None, "only a system that depends on time is probed"
            forcing, (first, quarter, half, last) = stack[:-4], stack[-4:]
            self._vectors[now.probe] = (first - 8 / 3 * quarter + 2 * half - last / 3).expand_as(
                self._vectors[0]
            )
        self._sums.step(now, self._weights, step.h, forcing, self._measures)
