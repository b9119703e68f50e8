"""Steps on the modes whose backward pass runs in the kernel too, as a program of its own."""

import functools
from typing import Any

import torch
from torch import Tensor

from acfast import backend
from acfast._checkpoint import rerun
from acfast.ops.modes import TRANSFORM
from acfast.solvers.modal import Forcing
from acfast.solvers.programs import NEW_STATE, ONE, STATE, Program, adjoint, recording
from acfast.solvers.schemes import ModalTableau
from acfast.solvers.stepper import Purpose, Step, Stepper
from acfast.solvers.sums import FusedSums, PlainSums, groups
from acfast.solvers.weights import Weights
from acfast.systems.base import System


class ReversibleStepper(Stepper):
    """Each step is one node of autograd's graph."""

    tableau: ModalTableau

    def __init__(self, system: System, tableau: ModalTableau, u: Tensor) -> None:
        super().__init__(system, tableau, u, Purpose.GRADIENTS)
        self._weights, self._forcing = Weights(system, tableau, folded=False), Forcing(system)
        self._vectors = [TRANSFORM(u, system.grid.code, False)] * 4

    def field(self) -> Tensor:
        return self.system.inside(TRANSFORM(self._vectors[self._state], self.system.grid.code, True))

    def _attempt(self, step: Step) -> None:
        inputs = self._vectors[self._state], self._weights(step.h), self._forcing(step, self.tableau.nodes)
        self._vectors[self._state ^ 2] = _FusedStep.apply(self.system, recording(self.tableau), *inputs)


def _in_torch(
    system: System, program: Program, modes: Tensor, weights: Tensor, forcing: Tensor | None
) -> Tensor:
    sums = PlainSums(system, modes, program.vectors)
    sums.run(program, weights, forcing)
    return sums.vectors[NEW_STATE]


class _FusedStep(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, system: System, program: Program, modes: Tensor, weights: Tensor, forcing: Tensor | None
    ) -> Tensor:
        sums = FusedSums(system, modes, program.vectors)
        sums.vectors[STATE] = modes
        sums.run(program, weights, forcing)
        ctx.system, ctx.program, ctx.kernels = system, program, backend.kernels_for(modes)
        ctx.save_for_backward(sums.vectors, modes, weights, forcing)
        return sums.vectors[NEW_STATE].clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (recorded, *inputs), needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if torch.is_grad_enabled() or backend.kernels_for(cotangent) is not ctx.kernels:
            step = functools.partial(_in_torch, ctx.system, ctx.program)
            return None, None, *rerun(step, inputs, needs, cotangent)

        back, weights = adjoint(ctx.program, needs[2]), inputs[1]
        sums, seed = FusedSums(ctx.system, cotangent, back.program.vectors), back.program.start
        sums.vectors[:seed], sums.vectors[seed] = recorded[-seed:], cotangent
        sums.run(back.program, weights, None)
        vectors, by_weights, by_forcing = sums.vectors.unbind(), None, None
        if needs[1]:
            by_weights, forward = cotangent.new_zeros(len(weights), *cotangent.shape), recorded.unbind()
            for stage, by_stage in zip(ctx.program.stages, back.stages, strict=True):
                for weight, group, factor in groups(stage.terms, forward):
                    if weight != ONE:
                        by_weights[weight].addcmul_(vectors[by_stage], group, value=factor)
        if needs[2]:  # the last stage evaluates nothing
            by_forcing = torch.stack([*(vectors[i] for i in back.nonlinear), torch.zeros_like(cotangent)])
        return None, None, vectors[-1], by_weights, by_forcing
