"""Steps of a given length, which all members share."""

import decimal

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values
from acfast.solvers.controller import even_step
from acfast.solvers.integrator import Breakdown, Integrator, Listener, Taken
from acfast.solvers.methods import Method, stable_step
from acfast.solvers.schemes import IMEX_EULER, RKC2, Tableau
from acfast.solvers.stepper import Purpose, Step
from acfast.systems.base import Outlook, System

_ROOM = 1.25  # for the stiffness to grow within a step


def require_stable(tableau: Tableau, outlook: Outlook, dt: float) -> None:
    if tableau is IMEX_EULER and outlook.euler_bound:
        largest = outlook.euler_bound(dt)
    else:
        largest = float(np.min(stable_step(tableau, outlook.stiffness)))
    if dt > largest:
        rounded = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN).create_decimal(largest)
        raise ValueError(
            f"dt = {dt:g} is unstable for {outlook.subject}; the largest stable step is {float(rounded):g} "
            "(without dt, steps adapt)"
        )


def suits_explicit_steps(system: System, u: Tensor, t: float, dt: float) -> bool:
    """Whether Runge-Kutta-Chebyshev steps are cheaper than implicit ones, with room for the stiffness to grow."""
    stiffness = system.stiffness_at(u, t)
    is_stable = 16 * dt <= np.min(stable_step(RKC2, stiffness))
    return stiffness.sizes is not None and bool(is_stable)


def is_lost_in_float32(outlook: Outlook, dt: float) -> bool:
    """Whether steps of `dt` change a member so little that it would stall well short of where it is going."""
    stiffness = outlook.stiffness
    change = dt * stiffness.pace * stiffness.extent
    return not np.all(stiffness.fits_float32 & (change >= 2e-4 * stiffness.magnitude))


def _even_steps(span: float, dt: float) -> tuple[int, float]:
    """Their count and length. A length that is `dt` but for round-off is `dt`, whatever the frames."""
    count = round(span / (h := even_step(span, dt)))
    return count, dt if abs(h - dt) <= 1e-13 * dt else h


class Fixed(Integrator):
    """Without a `radius` that holds for the whole run, it finds one for each step."""

    def __init__(self, system: System, u: Tensor, method: Method, dt: float, radius: Values | None) -> None:
        self._method, self._dt, self._members, self._steps = method, dt, np.arange(len(u)), 0
        self._radius = float(np.max(radius)) if radius is not None and np.ptp(radius) == 0 else radius
        with torch.no_grad():
            self._stepper = method.stepper(system, u, Purpose.STATES)

    @property
    def steps(self) -> int:
        return self._steps

    @torch.no_grad()
    def advance(self, start: float, end: float, listener: Listener, out: Tensor | None = None) -> Tensor:
        count, h = _even_steps(end - start, self._dt)
        for k in range(count):
            measures = self._stepper.attempt(
                step := Step(start + k * h, h, self._radius_for(start + k * h, h))
            )
            if measures is not None and np.isnan(measures).any():
                member = int(np.isnan(measures).any(1).argmax())
                raise Breakdown(member, "had no solution for an implicit step", step.t + h, "dt is too large")
            self._stepper.accept()
            self._steps += 1
            if listener.record:
                listener.record(Taken(self._method, self._members, step))
            listener.reached(min(step.t + h, end), self.field)
        return self.field()

    def _radius_for(self, t: float, h: float) -> Values:
        if self._radius is not None:
            return self._radius
        system, u = self._stepper.system, self.field()
        times = [t] if system.is_autonomous else [t, t + h]
        radius = _ROOM * np.max([system.stiffness_at(u, time).radius for time in times], 0)
        if not np.all(is_stable := h * radius <= self._method.tableau.stability_bound):
            raise Breakdown(
                int(np.argmin(is_stable)), "became too stiff for dt", t, "dt is too large; leave it out"
            )
        return radius

    def field(self) -> Tensor:
        return self._stepper.field()


class FusedEuler(Integrator):
    """Many steps of IMEX-Euler in each call of the system's kernel, which has gradients of its own."""

    def __init__(self, system: System, u: Tensor, dt: float) -> None:
        assert system.kernels.euler is not None
        self._kernel, self._u, self._dt, self._steps = system.kernels.euler, u, dt, 0

    @property
    def steps(self) -> int:
        return self._steps

    def advance(self, start: float, end: float, listener: Listener, out: Tensor | None = None) -> Tensor:
        count, h = _even_steps(end - start, self._dt)
        portion = max(32, 2**30 // max(self._u.numel(), 4096))  # about a second
        for done in range(0, count, portion):
            steps = min(portion, count - done)
            self._u = self._kernel(
                self._u, h, steps, out if out is None or out.dtype is self._u.dtype else None
            )
            listener.reached(end - (count - done - steps) * h, self.field)
        self._steps += count
        return self._u

    def field(self) -> Tensor:
        return self._u.detach().clone()
