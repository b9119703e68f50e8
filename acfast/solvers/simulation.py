"""Runs an equation from an initial field, and keeps frames of it."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from acfast._arrays import like
from acfast.grid import Grid
from acfast.model import Model
from acfast.solution import Solution
from acfast.solvers.failure import SolverError
from acfast.solvers.frames import Frames
from acfast.solvers.integrator import Listener
from acfast.solvers.run import Run
from acfast.systems.typed import watching

DEFAULT_RTOL = 1e-4


def simulate(
    equation: Model,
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
    progress: Callable[[float], object] | None = None,
) -> Solution:
    """Run `equation` from `u0`, of shape `(*batch, *grid.shape)`, until `t_end`.

    Args:
        equation: What to solve: a `Model`, such as an `AllenCahn` or a `CahnHilliard`.
        grid: Where to solve it.
        u0: The initial field, or a dict of them by name, in which a number is a uniform field. The solution has
            their kind of array and their dtype.
        t_end: The time to stop at.
        dt: A fixed step. Between two frames, all steps are shortened alike to land on the second. Without it,
            steps adapt to `rtol`.
        scheme: One of `acfast.solvers.SCHEMES`. `"auto"` takes the fastest that is at least of second order.
        save_every: Frames stand at `t_start`, at each multiple of this time, and at `t_end`.
        rtol: The error allowed in a step, for each member and field, relative to how much that varies. The default
            keeps the error in time below 1e-3 in relative L2, and below 5e-3 of the field's range at every point.
        t_start: The time of `u0`.
        device: Where to compute, and where tensors of the solution lie. By default, where `u0` is.
        progress: Called now and then with the time that every member has reached.

    Raises:
        ValueError: If `u0` is not finite, `dt` is unstable, or the frames do not fit in memory.
        SolverError: If the run breaks down. Its `solution` holds the good frames.
    """
    run = Run(equation, grid, u0, t_end, dt, scheme, save_every, rtol, t_start, device, keeps=True)
    frames, failure = Frames(run.first, len(run.times), run.dtype, run.tracked), None
    try:
        for start, end in itertools.pairwise(run.times):
            frames.add(run.advance(start, end, Listener(progress), frames.next_slot()))
    except SolverError as error:
        failure = error
    steps, u, problem = run.finish(), run.inside(frames.stacked()), run.problem
    energy, count, overflow = run.assess(u, run.times[: u.shape[1]])
    times, failure = run.times[:count], overflow or failure

    def given(frames: Tensor) -> Any:
        return like(problem.example, problem.unflatten(frames[:, :count]))

    t = like(problem.example, torch.tensor(times, dtype=torch.float64, device="cpu"))
    fields = {name: given(x) for name, x in problem.system.named(u, run.times[: u.shape[1]]).items()}
    energy = None if energy is None else given(energy)
    solution = Solution(t, fields, energy, grid, equation, scheme, run.dt, run.rtol, steps)
    if failure:
        failure.solution = solution
        raise failure
    return solution


def trajectory(
    equation: Model,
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
    progress: Callable[[float], object] | None = None,
    watch: Callable[[float, Callable[[], Any]], object] | None = None,
) -> Iterator[tuple[float, Any, Any]]:
    """Like `simulate`, but yields the time, field and energy of each frame, as tensors, and keeps none.

    The field is a dict by name if `u0` is one or the model has several, and the energy is None if it has none.
    The run may go on from the field that it yields, so change only a copy of that. `watch` is called now and then
    between frames, with a time and a function that gives the field at that time.
    """
    run = Run(equation, grid, u0, t_end, dt, scheme, save_every, rtol, t_start, device, keeps=False)
    listener = Listener(progress, watch and (lambda t, field: watch(t, lambda: run.presented(field(), t))))

    has_changed = watching(equation, grid)

    def states() -> Iterator[Tensor]:
        nonlocal run
        yield (state := run.first)
        for start, end in itertools.pairwise(run.times):
            if has_changed():
                u = run.presented(state, start)
                run = Run(equation, grid, u, t_end, dt, scheme, save_every, rtol, start, device, keeps=False)
            yield (state := run.advance(start, end, listener))

    def frames() -> Iterator[tuple[float, Any, Any]]:
        for t, state in zip(run.times, states(), strict=True):
            energy, _, overflow = run.assess((u := run.inside(state.to(run.dtype)))[:, None], [t])
            if overflow:
                raise overflow
            yield (
                t,
                run.problem.presented(u, t),
                None if energy is None else run.problem.unflatten(energy[:, 0]),
            )

    return frames()
