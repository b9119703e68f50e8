"""Checks what is asked of a run, and sets up the integrator that serves it."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import result_dtype
from acfast._members import Values
from acfast._tracing import is_tracked
from acfast.grid import Grid
from acfast.model import Model
from acfast.solvers.adaptive import Adaptive
from acfast.solvers.adjoint import Differentiable
from acfast.solvers.failure import SolverError, explained
from acfast.solvers.fixed import Fixed, FusedEuler, is_lost_in_float32, require_stable, suits_explicit_steps
from acfast.solvers.frames import frame_times, multiples
from acfast.solvers.integrator import Breakdown, Integrator, Listener
from acfast.solvers.methods import IMPLICIT_BYTES, Method, tableaus_for
from acfast.solvers.planner import Request
from acfast.solvers.schemes import IMEX_EULER, STABILISED, ChebyshevTableau, ImplicitTableau, Tableau
from acfast.systems.problem import pose


class Run:
    """A checked request, and the integrator that serves it. Its fields have their batch flattened."""

    def __init__(
        self,
        equation: Model,
        grid: Grid,
        u0: Any,
        t_end: float,
        dt: float | None,
        scheme: str,
        save_every: float | None,
        rtol: float,
        t_start: float,
        device: Any,
        keeps: bool,
    ) -> None:
        count = len(multiples(t_end, save_every, t_start)) + 2
        self.dt = None if dt is None else _checks.positive("dt", dt)
        self.problem = pose(
            equation, grid, u0, device, (float(t_start), float(t_end)), may_be_random=dt is not None
        )
        self._system, self.first, self._batch, example, _ = self.problem
        self.dtype = result_dtype(example, self.first)
        self._yields = not keeps  # and so lets the user's code run between two frames
        if keeps:
            self._require_room(f"{count:.3g} frames", count, "raise save_every")
        self.times = frame_times(t_end, save_every, t_start)
        rtol = max(_checks.positive("rtol", rtol), 4 * torch.finfo(self.first.dtype).eps)
        self.rtol = rtol if dt is None else None
        if self.dt and self.times[-1] / self.dt > 2**47:
            raise ValueError(f"dt must be at least t_end / 2**47, not {dt}")
        self.tracked = is_tracked(self.first) or self._system.needs_gradients
        tableaus = tableaus_for(scheme, self._system, dt is None, self.tracked)
        self._integrator: Integrator | None = None
        if self.first.numel() and self.dt:
            self._integrator = self._fixed(tableaus, self.dt, min(self.dt, save_every or math.inf))
        elif self.first.numel():
            self._integrator = self._adaptive(tableaus, rtol)

    def _fixed(self, tableaus: tuple[Tableau, ...], dt: float, shortest: float) -> Integrator:
        system, u, tableau = self._system, self.first, tableaus[0]
        dtype = system.widest_dtype
        radius: Values | None = 0.0
        if len(tableaus) > 1 and not suits_explicit_steps(system, u, self.times[0], dt):
            tableau = tableaus[-1]
        if not isinstance(tableau, ImplicitTableau):
            with np.errstate(all="ignore"):
                if (outlook := system.outlook(u)).lasts:
                    require_stable(tableau, outlook, dt)
                dtype = dtype if is_lost_in_float32(outlook, shortest) else u.dtype
                radius = outlook.stiffness.radius if outlook.lasts else None
        if tableau is STABILISED:
            self._system = system = system.stabilised(u)
        if tableau in (IMEX_EULER, STABILISED) and system.kernels.euler:
            return FusedEuler(system.to(dtype), u.to(dtype), dt)
        self._require_room_for(tableau)
        return self._differentiable(Fixed(system.detached(), u.detach(), Method(tableau, dtype), dt, radius))

    def _adaptive(self, tableaus: tuple[Tableau, ...], rtol: float) -> Integrator:
        system, tracked = self._system, self.tracked
        self._require_room_for(tableaus[0])
        if len(tableaus) > 1 and not _checks.has_room(IMPLICIT_BYTES * self.first.numel(), self.first.device):
            tableaus = tableaus[:-1]
        request = Request(
            tableaus, rtol, self.times[0], self.times[-1], self.first.dtype, len(self.times), tracked
        )
        follows = torch.is_grad_enabled() and not system.is_autonomous
        return self._differentiable(
            Adaptive(
                system.detached(),
                self.first.detach(),
                request,
                lambda: tracked or (follows and system.needs_gradients),
            )
        )

    def _differentiable(self, integrator: Integrator) -> Integrator:
        """A source may come to need gradients only late in the run."""
        if self.tracked or (torch.is_grad_enabled() and self._system.may_need_gradients):
            return Differentiable(integrator, self._system, self.first)
        return integrator

    def _require_room_for(self, tableau: Tableau) -> None:
        remedy = "use a smaller grid or batch, or scheme='imex-euler' with a dt"
        self._require_room("the solver", 12 if isinstance(tableau, ChebyshevTableau) else 26, remedy)

    def _require_room(self, what: str, copies: float, remedy: str) -> None:
        _checks.fits_in_memory(
            what, copies * (64 + self.first.numel() * self.first.element_size()), remedy, self.first.device
        )

    def advance(self, start: float, end: float, listener: Listener, out: Tensor | None = None) -> Tensor:
        if self._yields or listener.progress:
            self._system.resume()
        if (
            isinstance(self._integrator, Adaptive | Fixed)
            and not self._system.is_autonomous
            and self._system.needs_gradients
        ):
            self._integrator = Differentiable(self._integrator, self._system, self._integrator.field())
        try:
            return self._integrator.advance(start, end, listener, out) if self._integrator else self.first
        except Breakdown as breakdown:
            raise explained(breakdown, self._batch) from None

    def finish(self) -> int:
        """Free the solver's memory, and count the steps that it took."""
        integrator, self._integrator = self._integrator, None
        return integrator.steps if integrator else 0

    def inside(self, frames: Tensor) -> Tensor:
        """Rounding to the dtype of the result may have put a value on the edge of its domain."""
        return self._system.inside(frames)

    def presented(self, field: Tensor, t: float) -> Any:
        return self.problem.presented(self.inside(field.to(self.dtype)), t)

    def assess(self, frames: Tensor, times: list[float]) -> tuple[Tensor | None, int, SolverError | None]:
        """The energy of the `frames`, if there is one, how many of them are good, and what went wrong in the next."""
        energy = self._system.energy(frames, times)
        witness = frames.detach().flatten(2).abs().amax(2) if energy is None else energy
        for count, member in (~witness.isfinite()).T.nonzero()[:1].tolist():
            return energy, count, self._overflow(member, frames[member, count], times[count])
        return energy, len(times), None

    def _overflow(self, member: int, frame: Tensor, t: float) -> SolverError:
        """The error for a `frame` of that member whose energy is not finite."""
        what, cause = f"overflowed {self.dtype}", self._system.diagnose(frame.detach(), None)
        if t == self.times[0]:
            what, cause = (
                "had no finite energy",
                f"u0 is too large for {self.dtype}, or the energy is not defined there",
            )
        elif self.dt and not self._system.kernels.euler:  # which alone keeps within known bounds
            cause = f"dt is too large for the values that it came to, or {cause}"
        return explained(Breakdown(member, what, t, cause), self._batch)
