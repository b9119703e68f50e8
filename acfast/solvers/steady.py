"""Equilibria: the flow finds the neighbourhood of one, and Newton's method finishes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import like, result_dtype
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.solvers.adaptive import Adaptive, Unseen
from acfast.solvers.control import tableaus_for
from acfast.solvers.failure import breakdown
from acfast.solvers.flow import Flow
from acfast.solvers.hessian import Hessian
from acfast.solvers.implicit import working_memory
from acfast.solvers.newton import Balance, Point, point_at
from acfast.solvers.problem import pose
from acfast.solvers.stepper import largest, mean

_NONE = "it has no equilibrium to come to"
_DOUBLINGS = 48  # of the time for which the flow is followed
_NEWTON_STEPS = 200
_CONVERGED = 4  # the residual to stop at, in units of round-off
_STAGNANT = 256  # and the one to accept when no step helps


@torch.no_grad()
def steady_state(
    equation: Equation,
    grid: Grid,
    u0: Any,
    *,
    device: str | torch.device | None = None,
    progress: Callable[[float], object] | None = None,
) -> Any:
    """The equilibrium that `u0` comes to, of its shape and dtype, with a residual near round-off.

    Once a member has all but stopped, it is taken to the equilibrium nearby, even if that is a saddle. So
    interfaces that feel each other only faintly are kept. A source must not depend on time. No gradients are recorded.

    Args:
        equation: What to solve.
        grid: Where to solve it.
        u0: Where to start, of shape `(*batch, *grid.shape)`.
        device: Where to compute. By default, where `u0` is.
        progress: Called now and then with the time for which the flow has been followed.

    Raises:
        SolverError: If a member does not reach an equilibrium.
    """
    flow, first, _ = pose(equation, grid, u0, device)
    flow = flow.detached().precise()
    _checks.fits_in_memory("the solver", working_memory(first), "use a smaller grid or batch", first.device)
    u = _settle(flow, first.detach().to(flow.zero.dtype), progress) if first.numel() else first
    return like(
        u0,
        flow.potential.inside(u.to(first.dtype)).view(*flow.batch, *grid.shape).to(result_dtype(u0, first)),
    )


def _settle(flow: Flow, u: Tensor, progress: Callable[[float], object] | None) -> Tensor:
    drive = flow.drive(0.0) if flow.has_source else 0.0
    if flow.has_source and not torch.equal(flow.drive(0.0), flow.drive(math.e)):
        raise ValueError("steady_state takes a source that is finite and does not depend on time")
    polisher = _Polisher(Balance(flow, torch.zeros_like(mean(u)), u, drive, flow.potential.concavity()))
    control = Adaptive(flow, u, 0.0, tableaus_for("auto", flow, 1e-3), 1e-3, Unseen())
    point = polisher.point_near(u)
    residual, hessian = polisher.measure(point)
    result, done, before = point.u, residual <= _CONVERGED, torch.zeros_like(residual)
    pace = flow.fastest_decay(float((hessian.typical + flow.zero).max()))
    start, end = 0.0, 8 / pace if pace > 0 else 1.0
    for _ in range(_DOUBLINGS):
        if bool(done.all()):
            return result
        for step in control.steps(start, end):
            if progress:
                progress(step.t + step.h)
        point = polisher.point_near(control.stepper.field())
        if bool((runaway := largest(point.u.abs()) > 1e6 * (1 + largest(u.abs()))).any()):
            raise breakdown(flow.batch, int(runaway.int().argmax()), "grew a millionfold", end, _NONE)
        residual, hessian = polisher.measure(point)
        slow = residual * polisher.noise(point, hessian) < 1e-3 * hessian.typical * polisher.size(point)
        # A residual that grows quickly belongs to a field that is still leaving a saddle.
        if bool((ready := ~done & ((slow & (residual <= 2 * before)) | (residual <= _CONVERGED))).any()):
            polished, converged = polisher.polish(point, ready)
            result, done = polished.where(converged, result), done | converged
        start, end, before = end, 2 * end, residual
    if bool(done.all()):
        return result
    what = f"still had a residual of {float(residual[~done][0]):.2g} times round-off"
    raise breakdown(flow.batch, int(done.int().argmin()), what, start, _NONE)


class _Polisher:
    """Newton's method, made safe for interfaces that are almost free to move.

    A full step moves them, but blurs them too, by far more than the faint forces on them. So damped steps, which
    only sharpen, come between.
    """

    def __init__(self, balance: Balance) -> None:
        self._balance, self._first_size = balance, largest(balance.anchor.abs())

    def point_near(self, u: Tensor) -> Point:
        """Where `u` has rounded to the end of the potential's range, the equation supplies its slope."""
        point = point_at(self._balance.flow, u)
        hessian, no_solve = self._balance.hessian(point), torch.full_like(mean(u), math.inf)
        return self._balance.improve(point, hessian, no_solve).point

    def size(self, point: Point) -> Tensor:
        return largest(point.u.abs()).maximum(self._first_size) + torch.finfo(point.u.dtype).tiny ** 0.5

    def noise(self, point: Point, hessian: Hessian) -> Tensor:
        size = self.size(point)
        return hessian.round_off(size) + torch.finfo(size.dtype).eps * largest(point.slope.abs())

    def measure(self, point: Point) -> tuple[Tensor, Hessian]:
        """Each member's largest residual in units of round-off, and the Hessian."""
        hessian = self._balance.hessian(point)
        residual = hessian.balanced(self._balance.residual(point.u, point.slope))
        return largest(residual.abs()) / self.noise(point, hessian), hessian

    def polish(self, point: Point, active: Tensor) -> tuple[Tensor, Tensor]:
        """The best fields that were found for the `active` members, and which of them are equilibria."""
        residual, hessian = self.measure(point)
        best, least, wanted = point.u, residual, active
        full, idle = torch.zeros_like(active), torch.zeros_like(residual)
        for _ in range(_NEWTON_STEPS):
            if not bool((active := active & (least > _CONVERGED) & (idle < 4)).any()):
                break
            point = self._step(point, hessian, residual.where(~full, 0.0), active)
            before, (residual, hessian) = residual, self.measure(point)
            idle = (idle + full).where(~(residual < 0.8 * least), 0.0)
            best, least = point.u.where(residual < least, best), residual.fmin(least)
            full = ~full & ~(residual < before / 2)
        return best, wanted & (least <= _STAGNANT)

    def _step(self, point: Point, hessian: Hessian, residual: Tensor, active: Tensor) -> Point:
        """Damped by the cube root of `residual`: enough that the blur stays below the force which that is."""
        noise, size, typical = self.noise(point, hessian), self.size(point), hessian.typical
        damping = typical * (residual * noise / (typical * size)) ** (1 / 3)
        anchor = hessian.with_mean(point.u, mean(self._balance.anchor))
        balance = replace(self._balance, inertia=damping, anchor=anchor)
        goal = noise / 8 * (point.u[0].numel() / (largest(balance.flow.stiffness) + typical)) ** 0.5
        return balance.improve(point, balance.hessian(point), goal.where(active, math.inf), 0.2 * size).point
