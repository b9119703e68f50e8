"""IMEX and exponential steps, taken on the modes of the field."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from acfast import backend
from acfast.ops import _series
from acfast.ops._operator import is_tracked
from acfast.ops.modes import TRANSFORM
from acfast.solvers.flow import Flow
from acfast.solvers.programs import FIRST_SLOPE, STATE, Program, Term, program
from acfast.solvers.schemes import STABILISED, ExponentialTableau, ImexTableau
from acfast.solvers.stepper import Step, Stepper, dot, new_errors, own_size, round_off_floor


class ModalStepper(Stepper):
    """Each step is one call of a fused kernel. Gradients, and potentials that it lacks, take the same sums in torch."""

    tableau: ImexTableau | ExponentialTableau

    def __init__(
        self,
        flow: Flow,
        tableau: ImexTableau | ExponentialTableau,
        u: Tensor,
        t: float,
        estimates: bool,
    ) -> None:
        self.flow, self.tableau, self._h = flow, tableau, math.nan
        self._now, self._next = (program(tableau, estimates, flow.has_source, swap) for swap in (False, True))
        walls = _series.wall_modes(flow.grid, u)
        self._from_walls = None if walls is None else -flow.kappa * walls[None]
        self._forcings: dict[float, Tensor] = {}

        modes, forcing = TRANSFORM(u, flow.grid.code, False), self._forcing([t])
        self._kernels = backend.kernels_for(u)
        self._weights = u.new_empty(7, 1, *u.shape[1:])
        self._fused = bool(flow.potential_code) and not is_tracked(u, flow.eps, flow.mobility, forcing)
        self._vectors: Any = [modes] * self._now.vectors
        if self._fused:
            self._vectors = u.new_empty(self._now.vectors, *u.shape)
            self._model = self._vectors[STATE].copy_(modes)
            self.errors = new_errors(u)
        self._run(FIRST_SLOPE, forcing, 0.0)
        self.cost = 20 + 0.01 * u.numel() if self._fused else 400 + 0.03 * u.numel()
        if isinstance(tableau, ExponentialTableau) and self._fused:
            self._rates = torch.stack(torch.broadcast_tensors(flow.rate + flow.zero, flow.stiffness))
            self._fastest, self._one_rate = float(self._rates.prod(0).max()), self._rates[0]
            self._weights = u.new_empty(7, *self._rates.shape[1:])

    def attempt(self, step: Step) -> None:
        _, t, h, curvature, rtol, _ = step
        if not abs(h - self._h) <= 1e-13 * h:
            self._h, self._weights = (
                h,
                self._weigh(h, max(curvature, 0) if self.tableau is STABILISED else 0.0),
            )
        forcing = None
        if self.flow.has_source or self._from_walls is not None:
            self._forcings = {s: f for s, f in self._forcings.items() if s == t}
            forcing = self._forcing([t + node * h for node in self.tableau.nodes[1:]])
        if self._now.probe >= 0:
            f0, f1, f2, f4 = (self._forcing_at(t + node * h) for node in (0, 0.25, 0.5, 1))
            self._vectors[self._now.probe] = f0 - 8 / 3 * f1 + 2 * f2 - f4 / 3
        self._run(self._now, forcing, round_off_floor(self.flow.zero.dtype, rtol))

    def accept(self) -> None:
        self._now, self._next = self._next, self._now

    def field(self) -> Tensor:
        return self.flow.potential.inside(
            TRANSFORM(self._vectors[self._now.start], self.flow.grid.code, True)
        )

    def _forcing(self, times: list[float]) -> Tensor | None:
        """What the source and the walls add to the modes of `F'`, at each of the `times` or at all."""
        if self.flow.has_source:
            return torch.stack([self._forcing_at(t) for t in times])
        return None if self._from_walls is None else self._from_walls[None]

    def _forcing_at(self, t: float) -> Tensor:
        if t not in self._forcings:
            modes = TRANSFORM(self.flow.drive(t), self.flow.grid.code, False)
            self._forcings[t] = -modes if self._from_walls is None else self._from_walls - modes
        return self._forcings[t]

    def _weigh(self, h: float, shift: float) -> Tensor:
        flow = self.flow
        if isinstance(self.tableau, ImexTableau):
            step = -h * flow.rate
            weight = step / (1 - self.tableau.implicit[-1][-1] * step * (flow.stiffness + shift))
            return torch.stack([weight * flow.stiffness, weight])
        if self._fused:
            arguments = self._weights, self._one_rate, self._rates, flow.grid.code, h, self._fastest
            if self._kernels.exponentials(None, *arguments) is not None:
                return self._weights
        step = -h * flow.rate
        return torch.stack(
            [*_exponentials(step, step * flow.stiffness / 2)[:3], *_exponentials(step, step * flow.stiffness)]
        )

    def _run(self, step: Program, forcing: Tensor | None, floor: float) -> None:
        if self._fused:
            codes = self.flow.grid.code, self.flow.potential_code, step.code
            arguments = self.errors, self._model, self._vectors, self._weights, forcing, *codes, floor
            if self._kernels.runge_kutta(None, *arguments) is not None:
                return
            self._fused, self._vectors = False, list(self._vectors)
        vectors, grid, weights = self._vectors, self.flow.grid.code, self._weights.unbind()
        state = start = vectors[step.start]
        for i, stage in enumerate(step.stages):
            state = _plus(start, stage.terms, weights, vectors)
            slope = TRANSFORM(self.flow.potential.derivative(TRANSFORM(state, grid, True)), grid, False)
            vectors[stage.slope] = slope if forcing is None else slope + forcing[i % len(forcing)]
            if stage.state >= 0:
                vectors[stage.state] = state
        if step.error:
            wide = self.flow.precise().zero.dtype
            error = _plus(torch.zeros_like(start), step.error, weights, vectors).flatten(1).to(wide)
            old, new = start.flatten(1)[:, :1].to(wide), state.flatten(1).to(wide)
            self.errors = (dot(error, error).sqrt() / own_size(new[:, 1:], old, new[:, :1], floor))[:, 0]


def _plus(
    total: Tensor, terms: tuple[Term, ...], weights: tuple[Tensor, ...], vectors: list[Tensor]
) -> Tensor:
    for weight, (first, *rest) in itertools.groupby(terms, lambda term: term.weight):
        group = vectors[first.vector]
        for term in rest:
            group = group.add(vectors[term.vector], alpha=term.coefficient / first.coefficient)
        total = total.addcmul(weights[weight], group, value=first.coefficient)
    return total


def _exponentials(step: float | Tensor, z: Tensor) -> list[Tensor]:
    """`eᶻ - 1`, and `step` times `φ₁`, `φ₂` and `φ₃`. Near zero their formulas cancel, and a series takes over."""
    near = z > -0.5
    small, large = z * near, z.where(~near, -1.0)
    series = torch.zeros_like(z)
    for k in range(16, 2, -1):
        series = series * small + 1 / math.factorial(k)
    first = large.expm1() / large
    second = (first - 1) / large
    third = series.where(near, (second - 0.5) / large)
    second = (0.5 + small * series).where(near, second)
    first = (1 + small * second).where(near, first)
    return [z * first, step * first, step * second, step * third]
