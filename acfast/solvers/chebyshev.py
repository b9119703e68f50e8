"""Runge-Kutta-Chebyshev steps: explicit, and made of stencils alone, with as many stages as stability asks for."""

import math
from typing import Any

import torch
from torch import Tensor

from acfast import backend
from acfast.solvers.flow import Flow
from acfast.solvers.schemes import RKC2
from acfast.solvers.stepper import Step, Stepper, dot, new_errors, round_off_floor, size_of


class ChebyshevStepper(Stepper):
    """A step is one call of a fused kernel, if the flow has one. csrc/core/explicit_stages.h has the formula."""

    tableau = RKC2

    def __init__(self, flow: Flow, u: Tensor, t: float, estimates: bool) -> None:
        self.flow, self._estimates = flow, estimates
        self._vectors: Any = [u, flow.velocity(u, t)] * 2
        self._state, self._curvature, self._decay = 0, math.nan, math.nan
        self._fused = flow.has_stencil_kernels and not flow.is_tracked(u, t)
        if self._fused:
            first, self._vectors = self._vectors[:2], u.new_empty(6, *u.shape)
            torch.stack(first, out=self._vectors[:2])
            self.errors, self._model = new_errors(u), self._vectors[0]
            self._rest = flow.mobility, flow.eps**2, flow.grid.code, flow.potential.code
        self._kernels = backend.kernels_for(u)

    def attempt(self, step: Step) -> None:
        if step.curvature != self._curvature:
            self._curvature, self._decay = step.curvature, self.flow.fastest_rate(step.curvature)
        stages = self.tableau.stages(step.h * self._decay)
        numbers = self.tableau.recurrence(stages)
        # The estimate takes the stencil of the state, round-off and all.
        floor = round_off_floor(self.flow.zero.dtype, step.rtol) * (1 + step.h * abs(self._decay))
        if self._fused:
            arguments = (
                self.errors,
                self._model,
                self._vectors,
                *self._rest,
                numbers,
                step.h,
                self._state,
                floor,
            )
            if self._kernels.explicit_stages(None, *arguments) is not None:
                self.cost = 10 + 0.0004 * stages * self._model.numel()
                return
            self._fused, self._vectors = False, list(self._vectors)
        self._in_torch(step.t, step.h, numbers, floor)
        self.cost = stages * (60 + 0.005 * self._vectors[0].numel())

    def accept(self) -> None:
        self._state ^= 2

    def field(self) -> Tensor:
        return self.flow.potential.inside(self._vectors[self._state].clone())

    def _in_torch(self, t: float, h: float, numbers: tuple[float, ...], floor: float) -> None:
        flow, (u, velocity) = self.flow, self._vectors[self._state : self._state + 2]
        older, newer, nodes = torch.zeros_like(u), numbers[0] * h * velocity, (0.0, numbers[0])
        for mu, nu, w, g in zip(*[iter(numbers[1:])] * 4, strict=True):
            change = (
                flow.velocity(u + newer, t + nodes[1] * h).sub(velocity).mul(w * h).add(velocity, alpha=g * h)
            )
            older, newer = newer, change.add(newer, alpha=mu).add(older, alpha=nu)
            nodes = nodes[1], mu * nodes[1] + nu * nodes[0] + g
        new_u = u + newer
        new_velocity = flow.velocity(new_u, t + h)
        self._vectors[self._state ^ 2], self._vectors[(self._state ^ 2) + 1] = new_u, new_velocity
        if self._estimates:
            wide = flow.precise().zero.dtype
            error = (0.4 * h * (velocity + new_velocity) - 0.8 * newer).to(wide)
            self.errors = (dot(error, error).sqrt() / size_of(new_u.to(wide), u.to(wide), floor)).flatten()
