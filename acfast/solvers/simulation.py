"""Runs an equation from an initial field, and keeps frames of it."""

import decimal
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast.equations import AllenCahn
from acfast.grid import Dirichlet, Grid
from acfast.ops._arguments import as_field, as_parameter, like, result_dtype
from acfast.ops._operator import is_tracked
from acfast.solution import Solution
from acfast.solvers.stability import is_stable, largest_stable_step

SCHEMES = ("imex-euler",)

_SLACK = 1e-9  # times that agree this closely differ only by round-off


class SolverError(RuntimeError):
    """A run broke down. `solution` holds the frames before that."""

    def __init__(self, message: str, solution: Solution | None = None) -> None:
        super().__init__(message)
        self.solution = solution


def simulate(
    equation: AllenCahn,
    grid: Grid,
    u0: Any,
    t_end: float,
    *,
    dt: float,
    scheme: str = "imex-euler",
    save_every: float | None = None,
    device: str | torch.device | None = None,
    progress: Callable[[float], object] | None = None,
) -> Solution:
    """Run `equation` from `u0`, of shape `(*batch, *grid.shape)`, until `t_end`.

    Args:
        equation: What to solve.
        grid: Where to solve it.
        u0: The initial field. The solution has its kind of array and its dtype.
        t_end: The time to stop at.
        dt: The step. Between two frames, all steps are shortened alike to land on the second.
        scheme: `"imex-euler"`, the step of `ops.imex_step`.
        save_every: Frames stand at 0, at each multiple of this time, and at `t_end`.
        device: Where to compute, and where tensors of the solution lie. By default, where `u0` is.
        progress: Called now and then with the time reached.

    Raises:
        ValueError: If `u0` is not finite, `dt` is unstable, or the frames do not fit in memory.
        SolverError: If the field grows without bound, as it can in a potential that does not confine it.
    """
    if not isinstance(equation, AllenCahn):
        raise TypeError(f"equation must be an AllenCahn, not {type(equation).__name__}")
    state, parameters = as_field(u0, grid, "u0"), {"eps": equation.eps, "mobility": equation.mobility}
    if device is not None:
        state = state.to(_checks.device("device", device))
        parameters = {
            name: p.to(state.device) if isinstance(p, Tensor) else p for name, p in parameters.items()
        }
    t_end, dt = _checks.non_negative("t_end", t_end), _checks.positive("dt", dt)
    if t_end / dt > 2**47:
        raise ValueError(f"dt must be at least t_end / 2**47, not {dt}")
    _checks.one_of("scheme", scheme, SCHEMES)
    eps, mobility = (as_parameter(name, value, state, grid) for name, value in parameters.items())
    times = _frame_times(t_end, save_every, state)
    _require_stable(equation, grid, state, dt, mobility)

    frames = _Frames(state, grid, len(times), result_dtype(u0, state), is_tracked(state, eps, mobility))
    for start, end in itertools.pairwise(times):
        steps = max(1, math.ceil((end - start) / dt * (1 - _SLACK)))
        step = dt if math.isclose(steps * dt, end - start, rel_tol=_SLACK) else (end - start) / steps
        slot = frames.next_slot()
        for count, left in _in_portions(steps, state.numel()):
            state = ops.imex_step(state, grid, eps, mobility * step, count, equation.potential, out=slot)
            if progress:
                progress(end - left * step)
        frames.add(state)

    u = frames.stacked()
    energy = ops.energy(u, grid, eps[..., None] if isinstance(eps, Tensor) else eps, equation.potential)
    t = torch.tensor(times, dtype=torch.float64, device="cpu")

    def first(count: int) -> Solution:
        kept = [like(u0, a) for a in (t[:count], u.narrow(frames.axis, 0, count), energy[..., :count])]
        return Solution(kept[0], kept[1], kept[2], grid, equation, scheme, dt)

    if broken := (~energy.isfinite()).movedim(-1, 0).nonzero()[:1].tolist():
        frame, *member = broken[0]
        raise SolverError(
            f"{f'member {tuple(member)}' if member else 'the field'} overflowed {u.dtype} by t = {times[frame]:g}; "
            "most likely the potential does not rise on both sides, and so does not confine it",
            first(frame),
        )
    return first(len(times))


def _frame_times(t_end: float, save_every: float | None, field: Tensor) -> list[float]:
    if save_every is None:
        return [0.0, t_end] if t_end > 0 else [0.0]
    before_end = t_end / _checks.positive("save_every", save_every) * (1 - _SLACK)
    frame_size = 64 + (field.numel() * field.element_size() if field.is_cpu else 0)
    _checks.fits_in_memory(f"{before_end + 2:.3g} frames", (before_end + 2) * frame_size, "raise save_every")
    return [*(k * float(save_every) for k in range(math.ceil(before_end))), t_end]


def _require_stable(
    equation: AllenCahn, grid: Grid, field: Tensor, dt: float, mobility: float | Tensor
) -> None:
    if field.numel() == 0:
        return
    values = [float(x) for x in (field.detach().amin(), field.detach().amax())]
    if not all(map(math.isfinite, values)):
        raise ValueError("u0 must be finite, but it holds NaN or infinite values")
    for bc in grid.bc:
        walls = Dirichlet() if bc == "dirichlet" else bc
        values += [walls.low, walls.high] if isinstance(walls, Dirichlet) else []
    low, high = min(values), max(values)
    fastest = float(mobility.detach().max()) if isinstance(mobility, Tensor) else mobility
    if not is_stable(equation.potential, (low, high), dt * fastest):
        largest = largest_stable_step(equation.potential, (low, high), dt * fastest) / fastest
        rounded = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN).create_decimal(largest)
        raise ValueError(
            f"dt = {dt:g} is unstable for a field with values from {low:g} to {high:g}; "
            f"the largest stable step is {float(rounded):g}"
        )


def _in_portions(steps: int, points: int) -> Iterator[tuple[int, int]]:
    """Yield (steps to take, steps left) in portions of about a second."""
    portion = max(32, 2**30 // max(points, 4096))
    for done in range(0, steps, portion):
        count = min(portion, steps - done)
        yield count, steps - done - count


class _Frames:
    """Collects the frames of a run. Unless gradients are recorded, steps write straight into the result."""

    def __init__(self, field: Tensor, grid: Grid, count: int, dtype: torch.dtype, tracked: bool) -> None:
        self.axis, self._dtype, self._added = field.ndim - grid.ndim, dtype, 1
        self._direct = not tracked and dtype is field.dtype
        self._held = [field]
        shape = (*field.shape[: self.axis], count, *grid.shape)
        self._store = None if tracked else field.new_empty(shape, dtype=dtype)

    def next_slot(self) -> Tensor | None:
        return (
            self._store.select(self.axis, self._added) if self._store is not None and self._direct else None
        )

    def add(self, state: Tensor) -> None:
        """Keep `state`, which already lies in `next_slot()` if there is one."""
        if self._store is None:
            self._held.append(state)
        elif not self._direct:
            self._store.select(self.axis, self._added).copy_(state)
        self._added += 1

    def stacked(self) -> Tensor:
        if self._store is None:
            return torch.stack(self._held, self.axis).to(self._dtype)
        # The first frame comes last, so that a kernel, which asks for huge pages, touches the memory first.
        self._store.select(self.axis, 0).copy_(self._held[0])
        return self._store
