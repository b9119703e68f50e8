"""Checks what is asked of a run, and sets up the march that serves it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast._arrays import result_dtype
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.solvers.adaptive import Adaptive, Unseen
from acfast.solvers.control import UNCONFINED, Control, Fixed, tableaus_for
from acfast.solvers.failure import SolverError, breakdown
from acfast.solvers.flow import Flow
from acfast.solvers.frames import frame_times, multiples
from acfast.solvers.marching import ControlledMarch, EulerMarch, March, Progress
from acfast.solvers.problem import pose, require_room
from acfast.solvers.schemes import IMEX_EULER, RKC2, STABILISED, Tableau
from acfast.solvers.stability import Interval, is_lost_in_round_off, largest_curvature, require_stable


class Run:
    """A checked request, and the march that serves it. Its fields have their batch flattened."""

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        u0: Any,
        t_end: float,
        dt: float | None,
        scheme: str,
        save_every: float | None,
        rtol: float,
        t_start: float,
        device: Any,
        progress: Progress | None,
        keeps: bool,
    ) -> None:
        flow, u, values = pose(equation, grid, u0, device)
        self._flow, self.first, self.dtype = flow, u, result_dtype(u0, u)
        if keeps:
            count = len(multiples(t_end, save_every, t_start)) + 2
            require_room(f"{count:.3g} frames", u, count, "raise save_every")
        self.times = frame_times(t_end, save_every, t_start)
        rtol = max(_checks.positive("rtol", rtol), 4 * torch.finfo(u.dtype).eps)
        self.dt = None if dt is None else _checks.positive("dt", dt)
        self.rtol = rtol if dt is None else None
        if self.dt and self.times[-1] / self.dt > 2**47:
            raise ValueError(f"dt must be at least t_end / 2**47, not {dt}")
        if self.dt and is_lost_in_round_off(flow, min(self.dt, save_every or math.inf)):
            self._flow = flow = flow.precise()
            self.first = u = u.to(flow.zero)
        self.tracked = flow.is_tracked(u, self.times[0])
        tableaus = tableaus_for(scheme, flow, self.rtol, self.tracked)
        self._march: March | None = None
        if u.numel() and self.dt:
            self._march = self._fixed(tableaus[0], self.dt, values, progress)
        elif u.numel():
            self._march = self._adaptive(tableaus, rtol, progress)

    def _fixed(self, tableau: Tableau, dt: float, values: Interval, progress: Progress | None) -> March:
        flow = self._flow
        curvature = largest_curvature(flow.potential, values)
        require_stable(flow, tableau, values, curvature, dt)
        curvature = max(curvature, 0.0)
        if flow.has_stencil_kernels and tableau in (IMEX_EULER, STABILISED):
            return EulerMarch(flow, self.first, dt, curvature * (tableau is STABILISED), progress)
        return self._controlled(
            tableau, lambda flow, u, t: Fixed(flow, u, t, tableau, dt, curvature), progress
        )

    def _adaptive(self, tableaus: tuple[Tableau, ...], rtol: float, progress: Progress | None) -> March:
        flow, t = self._flow, self.times[0]
        if flow.has_source and (flow.drive(t) - flow.drive(t)).nan_to_num().any():
            raise ValueError("source gave two values for one time; steps cannot adapt to noise, so give a dt")
        unseen = Unseen((self.times[-1] - t) / 128 if flow.has_source else math.inf, self.tracked)
        return self._controlled(
            tableaus[0], lambda flow, u, t: Adaptive(flow, u, t, tableaus, rtol, unseen), progress
        )

    def _controlled(
        self, tableau: Tableau, make: Callable[[Flow, Tensor, float], Control], progress: Progress | None
    ) -> March:
        remedy = "use a smaller grid or batch, or scheme='imex-euler' with a dt"
        require_room("the solver", self.first, 12 if tableau is RKC2 else 26, remedy)
        with torch.no_grad():
            control = make(self._flow.detached(), self.first.detach(), self.times[0])
        closed = self._flow.is_closed(self.times[0])
        return ControlledMarch(control, self._flow, self.first if self.tracked else None, closed, progress)

    def finish(self) -> int:
        """Free the solver's memory, and count the steps that it took."""
        march, self._march = self._march, None
        return march.steps if march else 0

    def advance(self, start: float, end: float, out: Tensor | None) -> Tensor:
        return self._march.advance(start, end, out) if self._march else self.first

    def field(self) -> Tensor:
        return self.unflatten((self._march.field() if self._march else self.first).to(self.dtype))

    def energy(self, frames: Tensor) -> Tensor:
        eps = self._flow.eps
        return ops.energy(
            frames, self._flow.grid, eps[:, None] if isinstance(eps, Tensor) else eps, self._flow.potential
        )

    def unflatten(self, values: Tensor) -> Tensor:
        return values.view((*self._flow.batch, *values.shape[1:]))

    def overflow(self, member: int, t: float) -> SolverError:
        what, cause = f"overflowed {self.dtype}", UNCONFINED
        if t == self.times[0]:
            what, cause = (
                "had no finite energy",
                f"u0 is too large for {self.dtype}, or F is not defined there",
            )
        elif self.dt and not self._flow.has_stencil_kernels:  # which alone keeps within known bounds
            cause = f"dt is too large for the values that it came to, or {cause}"
        return breakdown(self._flow.batch, member, what, t, cause)
