"""The initial field, as the caller gave it and as training uses it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from acfast import ops
from acfast._arrays import as_tensor
from acfast.grid import Grid
from acfast.nn.scadnn import interfaces
from acfast.nn.scadnn.problem import Problem

_RESAMPLING = {1: "linear", 2: "bilinear", 3: "trilinear"}


class Start:
    """A field on the problem's grid, or a function of its coordinates. `u` holds it in float64 on the CPU."""

    def __init__(self, initial: Any, problem: Problem) -> None:
        self.problem, grid = problem, problem.grid
        self.function: Callable[..., Any] | None = initial if callable(initial) else None
        self.u = self._call(*grid.coords()) if self.function else _as_float64(initial)
        if self.u.shape != grid.shape:
            raise ValueError(
                f"initial must be one field of the grid's shape {grid.shape}, not {tuple(self.u.shape)}"
            )
        if not self.u.isfinite().all():
            raise ValueError("initial has values that are not finite")

    def interfaces(self) -> list[interfaces.Interface] | None:
        """Those of the field, without any specks. None if it is noise, or is in neither phase."""
        problem, grid, levels = self.problem, self.problem.grid, self.problem.levels
        if any((self.u - level).abs().max() < 1e-9 * problem.half for level in levels):
            return None
        smooth = self._blurred(self.u, problem.width)
        area, smooth_area = (interfaces.area(u, grid, levels) for u in (self.u, smooth))
        if smooth_area >= 0.9 * area or area == 0:
            exact = (lambda points: self._call(*points.T)) if self.function else None
            return interfaces.find(self.u, smooth, grid, levels, exact)
        if not 0 < 6 * problem.width * smooth_area < grid.size * grid.cell_volume:
            return None
        return interfaces.find(smooth, smooth, grid, levels)

    def defies_walls(self) -> bool:
        """Whether a Dirichlet wall is well inside another phase than the field beside it, and so sheds an interface."""
        problem = self.problem
        return any(
            abs(value - level) > problem.half / 2
            and (value - level) * (self.u.select(axis, end).mean() - level) < 0
            for axis, values in problem.walls.items()
            for value, end in zip(values, (0, -1), strict=True)
            for level in problem.levels
        )

    def outline(self, grid: Grid, width: float) -> Tensor:
        """On `grid`, the phase that each point starts in, blurred over `width` so that few points resolve it."""
        u, problem = self.u, self.problem
        if problem.levels:
            u = u.new_tensor(problem.wells)[torch.bucketize(u, u.new_tensor(problem.levels))]
        blurred = self._blurred(u, width)[None, None]
        return torch.nn.functional.interpolate(blurred, grid.shape, mode=_RESAMPLING[grid.ndim])[0, 0]

    def _blurred(self, u: Tensor, width: float) -> Tensor:
        grid = self.problem.grid
        free = Grid(
            grid.shape, grid.bounds, ["periodic" if bc == "periodic" else "neumann" for bc in grid.bc]
        )
        for _ in range(2):
            u = ops.resolvent(u, free, width**2 / 4)
        return u

    def _call(self, *coords: Tensor) -> Tensor:
        assert self.function
        values = _as_float64(self.function(*coords))
        broadcasts = values.ndim <= coords[0].ndim and all(
            n in (1, m) for n, m in zip(values.shape[::-1], coords[0].shape[::-1], strict=False)
        )
        return values.expand_as(coords[0]).contiguous() if broadcasts else values


def _as_float64(values: Any) -> Tensor:
    return as_tensor("initial", values).detach().to("cpu", torch.float64).contiguous()
