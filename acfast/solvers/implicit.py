"""Fully implicit steps. They cost many explicit ones, but only accuracy limits their length."""

import math
from typing import Any

import torch
from torch import Tensor

from acfast.solvers.flow import Flow
from acfast.solvers.hessian import Hessian
from acfast.solvers.newton import Balance, Point, point_at
from acfast.solvers.schemes import ImplicitTableau, Row
from acfast.solvers.stepper import Step, Stepper, dot, largest, mean, round_off_floor, size_of

_MOST_ITERATIONS = 30
_SHARE = 0.03  # of the tolerance, that is left to the solves


def working_memory(u: Tensor) -> float:
    """The bytes that implicit steps from `u` take."""
    return 50 * 8 * u.numel()


def iteration_cost(u: Tensor) -> float:
    return 150 + 0.01 * u.numel()


class ImplicitStepper(Stepper):
    """Works in float64, since a long step divides round-off by a small inertia. A failed solve has infinite errors."""

    tableau: ImplicitTableau

    def __init__(self, flow: Flow, tableau: ImplicitTableau, u: Tensor) -> None:
        self.flow, self.tableau, self._dtype = flow.precise(), tableau, u.dtype
        self._constant = self.flow.detached()
        self._concavity = flow.potential.concavity()
        u = u.to(self.flow.zero.dtype)
        self._mean = mean(u)
        self._state = u, point_at(self._constant, u.detach()).slope.detach(), torch.zeros_like(u)
        self._iteration_cost = iteration_cost(u)

    def attempt(self, step: Step) -> None:
        (u, slope, velocity), t, h, self._rtol = self._state, step.t, step.h, step.rtol
        self._least = step.scale * math.sqrt(self.flow.grid.size)
        # Both the field's own round-off and that of the solves bound what can be asked.
        self._floor = max(
            round_off_floor(self._dtype, step.rtol), 256 * round_off_floor(u.dtype, _SHARE * step.rtol)
        )
        tau, velocities, self.cost = h * self.tableau.weights[0][0], list[Tensor](), 0.0
        for row in self.tableau.weights:
            anchor, time = _plus(u, h, row, velocities), t + sum(row) * h
            if self.flow.is_conserved:  # so that no round-off builds up in the mean
                anchor = anchor + (self._mean - mean(anchor))
            with torch.no_grad():
                balance = self._balance(self._constant, tau, anchor.detach(), time)
                guess = balance.near((anchor + tau * velocity).detach(), slope.detach)
                point, hessian, size, failed = self._solve(balance, guess, u.detach(), tau)
            if bool(failed.any()):
                self.errors = torch.where(failed.flatten(), math.inf, 0.0)
                return
            stage = self._differentiable(point.u, hessian, tau, anchor, time)
            slope, velocity = point.slope, (stage - anchor) / tau
            velocities.append(velocity)
        self._next = stage, slope, velocity
        with torch.no_grad():
            gaps = tuple(a - b for a, b in zip(self.tableau.weights[-1], self.tableau.check, strict=True))
            # What decays within the step is no error, so the estimate passes through one more implicit solve.
            raw = _plus(torch.zeros_like(u), h, gaps, velocities).detach()
            goal = self._goal(hessian, point.u, size, tau)
            error = hessian.solve(hessian.weigh(raw), 3 * goal, 0.0)[0]
            self.errors = (dot(error, error).sqrt() / size).flatten()
            self.cost += hessian.iterations * self._iteration_cost

    def accept(self) -> None:
        self._state = self._next

    def field(self) -> Tensor:
        return self.flow.potential.inside(self._state[0].to(self._dtype, copy=True))

    def _balance(self, flow: Flow, tau: float, anchor: Tensor, t: float) -> Balance:
        rate = flow.rate + flow.zero
        rate = rate.reshape(rate.shape or (1,) * anchor.ndim)
        inertia = (rate > 0) / (tau * rate.where(rate > 0, 1.0))
        return Balance(flow, inertia, anchor, flow.drive(t) if flow.has_source else 0.0, self._concavity)

    def _goal(self, hessian: Hessian, u: Tensor, size: Tensor, tau: float) -> Tensor:
        """A residual that leaves a small error even in the softest mode, where the inertia alone resists it."""
        flow = self._constant
        width = flow.equation.response((hessian.typical / flow.kappa + flow.zero).minimum(flow.k2.max()))
        softest = 1 / (tau * flow.spread(flow.mobility) * width + 1e-30)
        goal = _SHARE * self._rtol * size * softest / (softest + hessian.typical) ** 0.5
        noise = (
            hessian.round_off(dot(u, u).sqrt() + self._least)
            / (largest(flow.stiffness) + hessian.typical) ** 0.5
        )
        return goal.maximum(4 * noise)

    def _solve(
        self, balance: Balance, point: Point, old: Tensor, tau: float
    ) -> tuple[Point, Hessian, Tensor, Tensor]:
        """The stage, the Hessian near it, each member's own size, and which members did not converge."""
        residuals = []
        while True:
            hessian, size = (
                balance.hessian(point),
                size_of(point.u, old, self._floor) + self._floor * self._least,
            )
            goal = self._goal(hessian, point.u, size, tau)
            point, residual, aside = balance.improve(point, hessian, 0.3 * goal)
            self.cost += (hessian.iterations + 3) * self._iteration_cost
            failed = ~((residual <= goal) & (dot(aside, aside).sqrt() <= _SHARE * self._rtol * size))
            residuals.append(residual)
            stuck = len(residuals) > 3 and not bool((residual < residuals[-4].maximum(goal)).all())
            if stuck or len(residuals) == _MOST_ITERATIONS or not bool(failed.any()):
                break
        hessian.iterations = 0
        u = self.flow.potential.inside(hessian.with_mean(point.u, mean(balance.anchor)))
        return point._replace(u=u), hessian, size, failed

    def _differentiable(self, u: Tensor, hessian: Hessian, tau: float, anchor: Tensor, t: float) -> Tensor:
        """`u`, with the first derivatives that the implicit function theorem gives it."""
        flow = self.flow
        if not flow.is_tracked(anchor, t):
            return u
        u = hessian.with_mean(u, mean(u) + (mean(anchor) - mean(anchor).detach()))
        slope = flow.potential.derivative(u.detach()) + hessian.curvature * (u - u.detach())
        return u - _ZeroWithSolve.apply(self._balance(flow, tau, anchor, t).residual(u, slope), hessian)


def _plus(u: Tensor, h: float, weights: Row, velocities: list[Tensor]) -> Tensor:
    for weight, velocity in zip(weights, velocities, strict=False):
        u = u.add(velocity, alpha=h * weight)
    return u


class _ZeroWithSolve(torch.autograd.Function):
    """Zero, with the derivative of the inverse Hessian times a residual."""

    @staticmethod
    def forward(residual: Tensor, hessian: Hessian) -> Tensor:
        return torch.zeros_like(residual)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Hessian], output: Tensor) -> None:
        ctx.hessian = inputs[1]
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return _Final.apply(ctx.hessian.solve(cotangent, 0.0, 1e-10)[0], *ctx.saved_tensors), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return ctx.hessian.solve(tangent, 0.0, 1e-10)[0]


class _Final(torch.autograd.Function):
    """A gradient that refuses to be differentiated, since the Hessian in it was taken for a constant."""

    @staticmethod
    def forward(gradient: Tensor, residual: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError("implicit steps have first derivatives only; for more, pass scheme='etdrk4'")

    jvp = backward
