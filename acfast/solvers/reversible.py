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
        _, *tensors = self.system.splitting.learned or [None]
        program = _with_states(recording(self.tableau)) if tensors else recording(self.tableau)
        self._vectors[self._state ^ 2] = _FusedStep.apply(self.system, program, *inputs, *tensors)


@functools.cache
def _with_states(step: Program) -> Program:
    """A `recording` that also keeps the modes of each stage, ahead of the points."""
    *evaluated, last = step.stages
    first, count = step.vectors - len(evaluated), len(evaluated)
    stages = (
        stage._replace(state=stage.state if stage.state >= 0 else first + i, points=stage.points + count)
        for i, stage in enumerate(evaluated)
    )
    return Program(step.start, (*stages, last), step.vectors + count)


def _in_torch(
    system: System, program: Program, modes: Tensor, weights: Tensor, forcing: Tensor | None, *tensors: Tensor
) -> Tensor:
    sums = PlainSums(system, modes, program.vectors)
    if learned := system.splitting.learned:
        sums.nonlinear = lambda u: learned[0](u, *tensors)
    sums.run(program, weights, forcing)
    return sums.vectors[NEW_STATE]


class _FusedStep(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        system: System,
        program: Program,
        modes: Tensor,
        weights: Tensor,
        forcing: Tensor | None,
        *tensors: Tensor,
    ) -> Tensor:
        sums = FusedSums(system, modes, program.vectors)
        sums.vectors[STATE] = modes
        sums.run(program, weights, forcing)
        ctx.system, ctx.program, ctx.kernels = system, program, backend.kernels_for(modes)
        ctx.save_for_backward(sums.vectors, modes, weights, forcing, *tensors)
        return sums.vectors[NEW_STATE].clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (recorded, *inputs), needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if torch.is_grad_enabled() or backend.kernels_for(cotangent) is not ctx.kernels:
            step = functools.partial(_in_torch, ctx.system, ctx.program)
            return None, None, *rerun(step, inputs, needs, cotangent)

        back, weights = adjoint(ctx.program, any(needs[2:])), inputs[1]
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
        by_tensors: list[Tensor | None] = [None] * len(inputs[3:])
        if any(
            needs[3:]
        ):  # the transform is orthonormal, so the cotangent of N is the inverse of that of its modes
            states = [recorded[stage.state] for stage in ctx.program.stages[:-1]]
            pairs = torch.stack([*states, *(vectors[i] for i in back.nonlinear)])
            points, shares = TRANSFORM(pairs, ctx.system.grid.code, True).chunk(2)
            force = functools.partial(ctx.system.splitting.learned[0], points)
            by_tensors = rerun(force, inputs[3:], needs[3:], shares)
        return None, None, vectors[-1], by_weights, by_forcing, *by_tensors
