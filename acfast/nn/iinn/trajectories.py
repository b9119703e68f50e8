"""A user's trajectories, as a training set."""

import math
import os
from pathlib import Path
from typing import Any

from torch import Tensor

from acfast._arrays import as_field, as_tensor
from acfast._output import PathLike
from acfast.data.folders import MANIFEST, load, read_manifest
from acfast.grid import Grid
from acfast.solution import Solution

_SLACK = 1e-5  # of a step: times may have been stored in float32


def load_for_training(path: PathLike) -> Solution:
    """A run or a data set, without the splits that the data set holds out."""
    is_split = Path(path, MANIFEST).is_file() and {"valid", "test"} & set(read_manifest(Path(path))["shards"])
    return load(path, split="train" if is_split else None)


def as_trajectories(data: Any, grid: Grid, dt: float) -> Tensor:
    """An array, a `Solution` or a path, as `(runs, frames, *grid.shape)` with frames `dt` apart."""
    if isinstance(data, str | os.PathLike):
        data = load_for_training(data)
    runs = as_field(_frames(data, grid, dt) if isinstance(data, Solution) else data, grid, "data").detach()
    if runs.ndim == grid.ndim or runs.shape[-grid.ndim - 1] < 2 or runs.numel() == 0:
        raise ValueError(
            f"data must be (*batch, frames, *grid.shape) with two frames or more, not {tuple(runs.shape)}"
        )
    if not runs.isfinite().all():
        raise ValueError("data must be finite, but it holds NaN or infinite values")
    return runs.reshape(-1, *runs.shape[-grid.ndim - 1 :]).contiguous()


def _frames(solution: Solution, grid: Grid, dt: float) -> Tensor:
    theirs, gaps = solution.grid, as_tensor("t", solution.t).diff() / dt
    if not (
        theirs.shape == grid.shape
        and theirs.bc == grid.bc
        and all(map(math.isclose, theirs.spacing, grid.spacing))
    ):
        raise ValueError(f"data lies on {theirs}, not on {grid}; sample it onto that grid first")
    if len(gaps) > 1 and gaps[-1] < 1 - _SLACK:  # a run may end between two multiples of its save_every
        gaps = gaps[:-1]
    if len(wrong := gaps[(gaps - 1).abs() > _SLACK]):
        raise ValueError(f"the frames of data must be dt = {dt:g} apart, not {wrong[0] * dt:g}")
    return as_tensor("data", solution.u).narrow(-grid.ndim - 1, 0, len(gaps) + 1)
