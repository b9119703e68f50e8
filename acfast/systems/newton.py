"""Newton's method for `(τ M g)⁻¹ (u - anchor) + μ(u) = S / M`: an implicit stage, or with `τ = ∞` an equilibrium."""

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast import ops
from acfast._members import Values, largest, mean, on_host, rms, spread
from acfast._tracing import is_tracked
from acfast.ops.modes import TRANSFORM
from acfast.systems.base import SolvedStage
from acfast.systems.hessian import Hessian, MassTerm, krylov_cost
from acfast.systems.implicit_gradient import ACCURACY, differentiable_root
from acfast.systems.kernels import line_solver

if TYPE_CHECKING:
    from acfast.systems.gradient_flow import GradientFlow

_MOST_ITERATIONS = 30


class Iterate(NamedTuple):
    """A field, and the equation there.

    Attributes:
        residual: Less the uniform force that holds a conserved mean.
        excess: The part of `residual` that a change of `u` by more than round-off could remove.
        round_off: The error of one entry of `residual`.
    """

    u: Tensor
    hessian: Hessian
    residual: Tensor
    excess: Tensor
    round_off: Tensor


class StageEquation:
    """A flow that conserves the mean keeps that of `anchor`."""

    def __init__(self, flow: "GradientFlow", tau: Tensor, anchor: Tensor, drive: Tensor | float) -> None:
        self.flow, self.mass, self._anchor, self._drive = flow, MassTerm(flow, tau), anchor, drive
        self._is_bounded = flow.potential.domain != (-math.inf, math.inf)

    def residual(self, u: Tensor) -> Tensor:
        return self.mass(u - self._anchor) + self._mu(u) - self._drive

    def at(self, u: Tensor, near: Iterate | None = None) -> Iterate:
        """At the admissible field that is nearest to `u`. An iterate `near` it tells where a mean is best mended."""
        flow, mass, eps = self.flow, self.mass, torch.finfo(u.dtype).eps
        u = flow.inside(u)
        if flow.operator.conserves_mean:
            second = near.hessian.second if near else flow.potential.derivative(u, 2)
            u = self._with_the_mean(u, self.compliance(second))
        mu, second = self._mu(u), flow.potential.derivative(u, 2)
        excess = residual = self._balanced(mass(u - self._anchor) + mu - self._drive, second)
        if self._is_bounded:
            # Near a pole, F' leaps from one float to the next. Beyond the last one, a logarithm still grows enough to
            # bear any likely force. An edge without a pole bears none.
            low, high = flow.inside(u.new_tensor(flow.potential.domain))
            is_last = ((u <= low) & (residual > 0)) | ((u >= high) & (residual < 0))
            is_held = is_last & (residual.abs() < 1e4 * self._gap(u).abs() * second)
            leap = 4 * eps * (u * second).abs()
            excess = (residual - residual.clamp(-leap, leap)).where(~is_held, 0.0)
        stiffest = flow.kappa * flow.grid.largest_eigenvalue + mean(mass.symbol) + mass.typical(second)
        round_off = eps * (largest(u.abs()).clamp(min=flow.scale) * stiffest + largest(mu.abs()))
        return Iterate(u, Hessian(mass, second), residual, excess, round_off)

    def improved(self, point: Iterate, reduction: Tensor | float, reach: Tensor | None = None) -> Tensor:
        """The field after one step, which changes no value by more than `reach`."""
        change = point.hessian.solve(-point.residual, reduction)
        if self._is_bounded:
            change = self._along_the_logarithm(point, change)
        return point.u + (change if reach is None else change * (reach / largest(change.abs())).clamp(max=1))

    def error(self, point: Iterate) -> Tensor:
        """How far the residual puts a member from the solution, were `F''` at its least everywhere.

        So the huge `F''` of a pole, which makes Newton's own steps small, cannot pass for convergence.
        """
        mass, least = self.mass, -largest(-point.hessian.second)
        stiffness = mass.symbol + (mass.gradient_symbol + least).clamp(min=0)
        if self.flow.operator.conserves_mean:
            stiffness = stiffness.where(self.flow.k2 > 0, math.inf)
        error = rms(TRANSFORM(point.excess, self.flow.operator.grid.code, False) / stiffness)
        if self.flow.operator.conserves_mean:
            error = error + mean(point.u - self._anchor).abs() * self._is_bounded
        return error

    def _with_the_mean(self, u: Tensor, compliance: Tensor) -> Tensor:
        """What the edge of the domain cuts off goes to the points that still have room."""
        inside = self.flow.inside(u := u.addcmul(compliance, mean(self._anchor - u)))
        if not self._is_bounded or torch.equal(inside, u):
            return inside
        (low, high), lack = self.flow.potential.domain, mean(u - inside)
        shares = compliance * (high - inside).where(lack > 0, inside - low).nan_to_num(posinf=1.0)
        return self.flow.inside(inside.addcmul(shares / mean(shares), lack))

    def _mu(self, u: Tensor) -> Tensor:
        return ops.chemical_potential(u, self.flow.grid, self.flow.eps, self.flow.potential)

    def compliance(self, second: Tensor) -> Tensor:
        """How readily each point gives way, with a mean of 1."""
        compliance = 1 / (self.mass.diagonal + second.clamp(min=0))
        return compliance / mean(compliance)

    def _balanced(self, force: Tensor, second: Tensor) -> Tensor:
        return force - mean(self.compliance(second) * force) if self.flow.operator.conserves_mean else force

    def _gap(self, u: Tensor) -> Tensor:
        """The signed distance from the nearer edge of the domain."""
        low, high = self.flow.potential.domain
        return (u - low).where(u - low < high - u, u - high)

    def _along_the_logarithm(self, point: Iterate, change: Tensor) -> Tensor:
        """Newton's `change`, bent so that no point crosses the edge of the domain."""
        gap, second = self._gap(point.u), point.hessian.second
        stiffness = self.mass.diagonal + second.clamp(min=0)
        # Near a pole the change is below the error of the linear solve, but the solve's residual tells it.
        x = (change - self._balanced(point.residual + point.hessian(change), second) / stiffness) / gap
        return gap * along_the_logarithm(x, self.mass.diagonal / stiffness).expm1()


def along_the_logarithm(x: Tensor, rho: Tensor) -> Tensor:
    """A point moves as if its equation were a logarithm of its gap to the nearer edge of the domain, plus a spring.

    If the linear step multiplies that gap by `1 + x`, and the spring has the share `ρ` of the stiffness, the gap is
    multiplied by `eʸ` instead, where `ρ (eʸ - 1) + (1 - ρ) y = x`. This gives `y`.
    """
    rho = rho.clamp(max=0.97)
    y = x.minimum((x + rho) / (1 - rho)).minimum((x.clamp(min=0) / rho).log1p())
    for _ in range(6):  # from above, where Newton's method only falls
        spring = rho * y.expm1()
        y = y - (spring + (1 - rho) * y - x) / (spring + 1)
    return y


def solve_stage(
    flow: "GradientFlow", anchor: Tensor, tau: Values, t: Values, guess: Tensor, tolerance: Values
) -> SolvedStage:
    taus, limits = (anchor.new_zeros([1] * anchor.ndim) + spread(x, anchor) for x in (tau, tolerance))
    drive = flow.drive(t)
    with torch.no_grad():
        equation = StageEquation(flow.detached(), taus, anchor.detach(), _detached(drive))
        point, converged, cost = _iterate(equation, guess.detach(), limits)
    u, hessian = point.u, point.hessian
    if is_tracked(anchor) or (torch.is_grad_enabled() and flow.needs_gradients):
        # The implicit function theorem gives the derivatives. A conserved mean follows that of the anchor.
        if flow.operator.conserves_mean:
            u = u + equation.compliance(hessian.second) * (mean(anchor) - mean(anchor).detach())
        solve = functools.partial(hessian.solve, reduction=ACCURACY)
        u = differentiable_root(u, StageEquation(flow, taus, anchor, drive).residual(u), solve, solve)
    return SolvedStage(
        u, np.ravel(on_host(converged)) > 0, cost, lambda x: hessian.solve(hessian.mass(x), 0.03)
    )


def _iterate(equation: StageEquation, guess: Tensor, tolerance: Tensor) -> tuple[Iterate, Tensor, Values]:
    """Every member takes at least one step, or a drift that stays within `tolerance` in each stage would be lost."""
    point, cost = equation.at(guess), 0.0
    errors = [equation.error(point)]
    active = errors[0].isfinite()
    converged = torch.zeros_like(active)
    for _ in range(_MOST_ITERATIONS):
        reduction = (0.2 * tolerance / errors[-1]).nan_to_num(1.0).clamp(1e-3, 0.1).where(active, math.inf)
        u = equation.improved(point, reduction)
        cost = cost + np.ravel(on_host(active)) * (point.hessian.cost + _iteration_cost(equation.flow))
        point = equation.at(u.where(active & largest(u.abs()).isfinite(), point.u), point)
        errors.append(error := equation.error(point))
        is_stuck = ~(error < errors[-4]) if len(errors) > 3 else ~error.isfinite()
        is_noise = rms(point.excess) <= point.round_off * (2 + 254 * is_stuck)
        converged |= active & ((error <= tolerance) | is_noise)
        if not bool((active := active & ~converged & ~is_stuck).any()):
            break
    return point, converged, cost


def likely_cost(flow: "GradientFlow") -> float:
    """That of a stage, in microseconds."""
    return 2 * (
        _iteration_cost(flow) + (0 if line_solver(flow, flow.zero) else 10 * krylov_cost(flow.grid.size))
    )


def _iteration_cost(flow: "GradientFlow") -> float:
    return 130 + 0.03 * flow.grid.size


def _detached(value: Tensor | float) -> Tensor | float:
    return value.detach() if isinstance(value, Tensor) else value
