"""Which fused kernels cover a gradient flow. The steppers reach them by no other route.

The costs are microseconds for each point on two cores. They only steer the choice of a method.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from acfast import backend, ops
from acfast._members import Values, each_of, on_host
from acfast._traced_potential import Compiled
from acfast.systems.base import FusedStep, Kernels
from acfast.systems.mobility import Diffusion, Identity, LessTheMean

if TYPE_CHECKING:
    from acfast.systems.gradient_flow import GradientFlow

_KINDS = {Identity: 0, LessTheMean: 1, Diffusion: 2}  # as csrc/line_bindings.cpp numbers them


def kernels_of(flow: "GradientFlow") -> Kernels:
    grid, potential, kind = flow.grid, flow.potential, type(flow.operator)
    by_stencils = bool(potential.code) and not (grid.spectral or flow.source)
    kernels = Kernels(euler=functools.partial(_euler, flow) if by_stencils and kind is Identity else None)
    if (module := backend.kernels_for(flow.zero)) is None:
        return kernels
    logarithm = 0.0 if potential.domain == (-math.inf, math.inf) else 1.0
    problem = flow.mobility, flow.eps**2, grid.code, potential.code

    reaction = ((isinstance(potential, Compiled) and potential.built_in) or potential).code

    def program(measures: Any, model: Tensor, vectors: Tensor, *rest: Any, code: Any) -> None:
        module.runge_kutta(measures, model, vectors, *rest, grid.code, reaction, code)

    def chebyshev(*step: Any, state: int) -> None:
        module.chebyshev_step(*step, *problem, kind is Diffusion, state)

    def implicit(*step: Any) -> None:
        module.implicit_step(*step, *problem, _KINDS[kind])

    sums = FusedStep(program, 0.0025 + 0.0005 * logarithm)
    kernels = kernels._replace(weights=module.exponentials, sums=sums, program=sums if reaction else None)
    if by_stencils and kind in (Identity, Diffusion):
        cost = (0.0004 if kind is Identity else 0.0007) + 0.0005 * logarithm
        kernels = kernels._replace(chebyshev=_Chebyshev(chebyshev, flow.rate, cost))
    if by_stencils and _is_line(flow, module) and _has_room_at_the_edges(flow):
        kernels = kernels._replace(implicit=FusedStep(implicit, 0.006 if kind is Identity else 0.01))
    return kernels


@dataclass
class _Chebyshev:
    """Implements `ChebyshevKernel`."""

    step: Callable[..., None]
    rate: Callable[[Tensor, Values], Tensor]
    cost: float
    overhead: float = 4.0
    corrects: bool = False

    def start(self, u: Tensor, corrects: bool) -> tuple[Tensor, Callable[..., None]]:
        vectors, members = u.new_empty(6, *u.shape), len(u)
        model = vectors[0].copy_(u)

        def attempt(
            measures: Any, t: Values, h: Values, stages: Values, coefficients: Any, state: int, is_fresh: bool
        ) -> None:
            if is_fresh:
                vectors[state + 1] = self.rate(vectors[state], t)
            self.step(
                measures,
                model,
                vectors,
                each_of(h, members),
                each_of(stages, members),
                coefficients,
                state=state,
            )

        return vectors, attempt


def line_solver(flow: "GradientFlow", *fields: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
    """The direct solver of a `Hessian`, from a force, `F''` and `τ`, if the grid is a line."""
    module, *others = map(backend.kernels_for, fields)
    if module is None or None in others or not _is_line(flow, module):
        return None

    def solve(force: Tensor, second: Tensor, tau: Tensor) -> Tensor:
        x, taus = force.new_empty(force.shape), np.empty(len(force))
        taus[:] = np.maximum(np.ravel(on_host(tau)) * on_host(flow.mobility), 1e-200)
        with torch.no_grad():
            module.solve_lines(
                x, None, force, second, taus, flow.eps**2, flow.grid.code, _KINDS[type(flow.operator)]
            )
        return x

    return solve


def _euler(flow: "GradientFlow", u: Tensor, h: float, steps: int, out: Tensor | None) -> Tensor:
    """In effect, the shift of the stabilised scheme only shortens each step."""
    time = flow.mobility * h / (1 + flow.shift * flow.mobility * h)
    return ops.imex_step(u, flow.grid, flow.eps, time, steps, flow.potential, out=out)


def _is_line(flow: "GradientFlow", module: Any) -> bool:
    grid = flow.grid
    axes = sum(n > 1 or bc not in ("periodic", "neumann") for n, bc in zip(grid.shape, grid.bc, strict=True))
    return (
        axes <= 1 and not grid.spectral and type(flow.operator) in _KINDS and hasattr(module, "solve_lines")
    )


def _has_room_at_the_edges(flow: "GradientFlow") -> bool:
    """The kernel's Newton iteration cannot follow a field that lies within round-off of a pole."""
    low, high = flow.potential.domain
    return high - low == math.inf or all(low + 1e-9 < well < high - 1e-9 for well in flow.potential.minima())
