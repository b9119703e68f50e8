"""Runs an equation from an initial field, and keeps frames of it."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.ops._arguments import like, result_dtype
from acfast.ops._operator import is_tracked
from acfast.potentials import Polynomial
from acfast.solution import Solution
from acfast.solvers.control import SLACK, UNCONFINED, Adaptive, Control, Fixed, Unseen, tableaus_for
from acfast.solvers.failure import SolverError, breakdown
from acfast.solvers.marching import ControlledMarch, EulerMarch, March, Progress
from acfast.solvers.problem import pose, require_room
from acfast.solvers.schemes import IMEX_EULER, RKC2, STABILISED
from acfast.solvers.stability import largest_curvature, require_stable

DEFAULT_RTOL = 1e-4


def simulate(
    equation: Equation,
    grid: Grid,
    u0: Any,
    t_end: float,
    *,
    dt: float | None = None,
    scheme: str = "auto",
    save_every: float | None = None,
    rtol: float = DEFAULT_RTOL,
    t_start: float = 0.0,
    device: str | torch.device | None = None,
    progress: Progress | None = None,
) -> Solution:
    """Run `equation` from `u0`, of shape `(*batch, *grid.shape)`, until `t_end`.

    Args:
        equation: What to solve.
        grid: Where to solve it.
        u0: The initial field. The solution has its kind of array and its dtype.
        t_end: The time to stop at.
        dt: A fixed step. Between two frames, all steps are shortened alike to land on the second. Without it,
            steps adapt to `rtol`.
        scheme: One of `acfast.solvers.SCHEMES`. `"auto"` takes the fastest that is at least of second order.
        save_every: Frames stand at `t_start`, at each multiple of this time, and at `t_end`.
        rtol: The error allowed in a step, for each member, relative to how much that member varies.
        t_start: The time of `u0`.
        device: Where to compute, and where tensors of the solution lie. By default, where `u0` is.
        progress: Called now and then with the time reached.

    Raises:
        ValueError: If `u0` is not finite, `dt` is unstable, or the frames do not fit in memory.
        SolverError: If the run breaks down. Its `solution` holds the good frames.
    """
    run = _Run(equation, grid, u0, t_end, dt, scheme, save_every, rtol, t_start, device, progress, keeps=True)
    frames, failure = _Frames(run.first, len(run.times), run.dtype, run.tracked), None
    try:
        for start, end in itertools.pairwise(run.times):
            frames.add(run.advance(start, end, frames.next_slot()))
    except SolverError as error:
        failure = error
    steps, u = run.finish(), frames.stacked()
    energy = run.energy(u)
    count = u.shape[1]
    if broken := (~energy.isfinite()).T.nonzero()[:1].tolist():
        count, member = broken[0]
        failure = run.overflow(member, run.times[count])
    t = torch.tensor(run.times[:count], dtype=torch.float64, device="cpu")
    arrays = [like(u0, a) for a in (t, run.unflatten(u[:, :count]), run.unflatten(energy[:, :count]))]
    solution = Solution(arrays[0], arrays[1], arrays[2], grid, equation, scheme, run.dt, run.rtol, steps)
    if failure:
        failure.solution = solution
        raise failure
    return solution


def trajectory(
    equation: Equation,
    grid: Grid,
    u0: Any,
    t_end: float,
    *,
    dt: float | None = None,
    scheme: str = "auto",
    save_every: float | None = None,
    rtol: float = DEFAULT_RTOL,
    t_start: float = 0.0,
    device: str | torch.device | None = None,
    progress: Progress | None = None,
    watch: Callable[[float, Callable[[], Tensor]], object] | None = None,
) -> Iterator[tuple[float, Tensor, Tensor]]:
    """Like `simulate`, but yields the time, field and energy of each frame, as tensors, and keeps none.

    The run may go on from the field that it yields, so change only a copy of that. `watch` is called like
    `progress`, between frames too, and also with a function that gives the field at that time.
    """

    def reached(t: float) -> None:
        if watch:
            watch(t, run.field)
        if progress:
            progress(t)

    run = _Run(equation, grid, u0, t_end, dt, scheme, save_every, rtol, t_start, device, reached, keeps=False)

    def frames() -> Iterator[tuple[float, Tensor, Tensor]]:
        later = (run.advance(start, end, None) for start, end in itertools.pairwise(run.times))
        for t, state in zip(run.times, itertools.chain([run.first], later), strict=True):
            energy = run.energy((u := state.to(run.dtype))[:, None])[:, 0]
            if broken := (~energy.isfinite()).nonzero()[:1].tolist():
                raise run.overflow(broken[0][0], t)
            yield t, run.unflatten(u), run.unflatten(energy)

    return frames()


def frame_times(t_end: float, save_every: float | None, t_start: float = 0.0) -> list[float]:
    """`t_start`, the multiples of `save_every` after it and before `t_end`, and `t_end`."""
    between = _multiples(t_end, save_every, t_start)
    _checks.fits_in_memory(f"{len(between) + 2:.3g} frames", 64 * len(between), "raise save_every")
    return [
        float(t_start),
        *(k * float(save_every or 0) for k in between),
        *[float(t_end)] * bool(t_end > t_start),
    ]


def _multiples(t_end: float, save_every: float | None, t_start: float) -> range:
    t_end, t_start = _checks.non_negative("t_end", t_end), _checks.non_negative("t_start", t_start)
    if t_end < t_start:
        raise ValueError(f"t_end must be at least t_start, {t_start:g}, not {t_end:g}")
    if save_every is None:
        return range(0)
    first, last = (min(t / _checks.positive("save_every", save_every), 2.0**62) for t in (t_start, t_end))
    return range(math.floor(first * (1 + SLACK)) + 1, math.ceil(last * (1 - SLACK)))


class _Run:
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
            count = len(_multiples(t_end, save_every, t_start)) + 2
            require_room(f"{count:.3g} frames", u, count, "raise save_every")
        self.times = frame_times(t_end, save_every, t_start)
        rtol = max(_checks.positive("rtol", rtol), 4 * torch.finfo(u.dtype).eps)
        self.dt = None if dt is None else _checks.positive("dt", dt)
        self.rtol = rtol if dt is None else None
        if self.dt and self.times[-1] / self.dt > 2**47:
            raise ValueError(f"dt must be at least t_end / 2**47, not {dt}")
        tableaus = tableaus_for(scheme, flow, self.rtol)
        closed = not torch.is_grad_enabled() or flow.is_closed(self.times[0])
        self.tracked = is_tracked(u, flow.eps, flow.mobility) or not closed
        self._march: March | None = None
        if not u.numel():
            return

        curvature = 0.0
        if self.dt:
            require_stable(flow, tableaus[0], values, self.dt)
            curvature = max(largest_curvature(flow.potential, values), 0.0)
        if self.dt and flow.has_stencil_kernels and tableaus[0] in (IMEX_EULER, STABILISED):
            self._march = EulerMarch(flow, u, self.dt, curvature * (tableaus[0] is STABILISED), progress)
            return
        require_room(
            "the solver",
            u,
            8 if tableaus[0] is RKC2 else 20,
            "use a smaller grid or batch, or scheme='imex-euler' with a dt",
        )
        with torch.no_grad():
            start = flow.detached(), u.detach(), self.times[0]
            if self.dt:
                control: Control = Fixed(*start, tableaus[0], self.dt, curvature)
            else:
                longest = (self.times[-1] - self.times[0]) / 128 if flow.has_source else math.inf
                control = Adaptive(*start, tableaus, rtol, Unseen(longest, self.tracked))
                if flow.has_source and (flow.drive(start[2]) - flow.drive(start[2])).nan_to_num().any():
                    raise ValueError(
                        "source gave two values for one time; steps cannot adapt to noise, so give a dt"
                    )
        self._march = ControlledMarch(control, flow, u if self.tracked else None, closed, progress)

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
        if t == self.times[0]:
            return breakdown(
                self._flow.batch,
                member,
                "had no finite energy",
                t,
                f"u0 is too large for {self.dtype}, or F is not defined there",
            )
        driven = (
            self._flow.has_source
            or not self._flow.is_local
            or not isinstance(self._flow.potential, Polynomial)
        )
        cause = f"{'dt is too large for the values that it came to, or ' * (driven and bool(self.dt))}{UNCONFINED}"
        return breakdown(self._flow.batch, member, f"overflowed {self.dtype}", t, cause)


class _Frames:
    """Collects the frames of a run. Unless gradients are recorded, steps may write straight into the result."""

    def __init__(self, field: Tensor, count: int, dtype: torch.dtype, tracked: bool) -> None:
        self._dtype, self._added, self._held = dtype, 1, [field]
        self._store = None if tracked else field.new_empty((len(field), count, *field.shape[1:]), dtype=dtype)
        self._slot: Tensor | None = None

    def next_slot(self) -> Tensor | None:
        if self._store is not None and self._dtype is self._held[0].dtype:
            self._slot = self._store.select(1, self._added)
        return self._slot

    def add(self, state: Tensor) -> None:
        if self._store is None:
            self._held.append(state)
        elif state is not self._slot:
            self._store.select(1, self._added).copy_(state)
        self._added += 1

    def stacked(self) -> Tensor:
        if self._store is None:
            return torch.stack(self._held, 1).to(self._dtype)
        # The first frame comes last, so that a kernel, which asks for huge pages, touches the memory first.
        self._store.select(1, 0).copy_(self._held[0])
        return self._store[:, : self._added]
