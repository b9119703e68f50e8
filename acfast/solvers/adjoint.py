"""Steps on the modes whose backward pass runs in the kernel too, as a program of its own."""

import functools
from typing import Any

import torch
from torch import Tensor

from acfast import backend
from acfast._checkpoint import rerun
from acfast._tracing import is_plain
from acfast.ops.modes import TRANSFORM
from acfast.solvers.flow import Flow
from acfast.solvers.forcing import Forcing
from acfast.solvers.programs import NEW_STATE, ONE, STATE, Program, adjoint, recording
from acfast.solvers.schemes import ModalTableau
from acfast.solvers.stepper import Step, Stepper
from acfast.solvers.sums import FusedSums, PlainSums, groups
from acfast.solvers.weights import Weights


class ReversibleStepper(Stepper):
    """Each step is one node of the graph. It estimates no errors."""

    tableau: ModalTableau

    def __init__(self, flow: Flow, tableau: ModalTableau, u: Tensor) -> None:
        self.flow, self.tableau = flow, tableau
        self._weights, self._forcing = Weights(flow, tableau, folded=False), Forcing(flow)
        self._modes = self._next = TRANSFORM(u, flow.grid.code, False)

    def attempt(self, step: Step) -> None:
        weights, forcing = self._weights(step), self._forcing(step, self.tableau.nodes)
        self._next = _Step.apply(self.flow, recording(self.tableau), self._modes, weights, forcing)

    def accept(self) -> None:
        self._modes = self._next

    def field(self) -> Tensor:
        return self.flow.potential.inside(TRANSFORM(self._modes, self.flow.grid.code, True))


def _in_torch(flow: Flow, program: Program, modes: Tensor, weights: Tensor, forcing: Tensor | None) -> Tensor:
    sums = PlainSums(flow, modes, program.vectors)
    sums.run(program, weights, forcing)
    return sums.vectors[NEW_STATE]


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, flow: Flow, program: Program, modes: Tensor, weights: Tensor, forcing: Tensor | None
    ) -> Tensor:
        sums = FusedSums(flow, modes, program.vectors)
        sums.vectors[STATE] = modes
        sums.run(program, weights, forcing)
        ctx.flow, ctx.program, ctx.kernels = flow, program, backend.kernels_for(modes)
        ctx.save_for_backward(sums.vectors, modes, weights, forcing)
        return sums.vectors[NEW_STATE].clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (recorded, *inputs), needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if (
            torch.is_grad_enabled()
            or not is_plain(cotangent)
            or backend.kernels_for(cotangent) is not ctx.kernels
        ):
            step = functools.partial(_in_torch, ctx.flow, ctx.program)
            return None, None, *rerun(step, inputs, needs, cotangent)

        back, weights = adjoint(ctx.program, needs[2]), inputs[1]
        sums, seed = FusedSums(ctx.flow, cotangent, back.program.vectors), back.program.start
        sums.vectors[:seed], sums.vectors[seed] = recorded[-seed:], cotangent
        sums.run(back.program, weights, None)
        vectors, by_weights, by_forcing = sums.vectors.unbind(), None, None
        if needs[1]:
            by_weights, forward = cotangent.new_zeros(len(weights), *cotangent.shape), recorded.unbind()
            for stage, by_stage in zip(ctx.program.stages, back.stages, strict=True):
                for weight, group, factor in groups(stage.terms, forward):
                    if weight != ONE:
                        by_weights[weight].addcmul_(vectors[by_stage], group, value=factor)
        if needs[2]:  # the last stage takes no slope
            by_forcing = torch.stack([*(vectors[i] for i in back.slopes), torch.zeros_like(cotangent)])
        return None, None, vectors[-1], by_weights, by_forcing
