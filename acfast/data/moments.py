"""The mean and spread of a field, and of its change from frame to frame, under The Well's names."""

import math
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
import torch
import yaml
from torch import Tensor

from acfast._output import PathLike, whole_or_nothing
from acfast.data.folders import STATISTICS

MOMENTS = "acfast/moments"
"""In a shard: the count, sum and sum of squares of the field, and in a second row those of its change."""

_CACHE_BYTES = 2**20


def statistics(folder: PathLike) -> dict[str, float]:
    """A data set's `mean`, `std` and `rms`, and the same with `_delta`. With splits, they are of `train`."""
    return {
        name: fields["u"] for name, fields in yaml.safe_load(Path(folder, STATISTICS).read_bytes()).items()
    }


def add_moments(moments: np.ndarray, block: np.ndarray, before: np.ndarray | None) -> None:
    """Count a `block` of shape `(members, frames, ...)`, and its change from the frame `before` it, if any."""
    step = max(1, _CACHE_BYTES // block[0].nbytes)
    scratch = torch.empty_like(torch.from_numpy(block[:step, 1:]))
    for start in range(0, len(block), step):
        u = torch.from_numpy(block[start : start + step])
        sums = u.flatten(2).sum(-1).numpy().sum(0, dtype=np.float64)
        moments[0] += u.numel(), sums.sum(), _sum_of_squares(u)
        change = torch.sub(u[:, 1:], u[:, :-1], out=scratch[: len(u)])
        moments[1] += change.numel(), sums[-1] - sums[0], _sum_of_squares(change)
    if before is not None:
        change = torch.from_numpy(block[:, 0] - before)
        moments[1] += change.numel(), float(change.sum()), _sum_of_squares(change)


def write_statistics(folder: Path, shards: Iterable[Path]) -> None:
    moments = np.zeros((2, 3))
    summary: dict[str, dict[str, float]] = {}
    for shard in shards:
        with h5py.File(shard, locking=False) as file:
            moments += file[MOMENTS][()]
    for suffix, (count, total, squares) in zip(("", "_delta"), moments.tolist(), strict=True):
        mean, power = total / max(count, 1), squares / max(count, 1)
        values = {"mean": mean, "std": math.sqrt(max(0, power - mean**2)), "rms": math.sqrt(power)}
        summary |= {name + suffix: {"u": value} for name, value in values.items()}
    with whole_or_nothing(folder / STATISTICS, overwrite=True) as partial:
        partial.write_text(yaml.safe_dump(summary))


def _sum_of_squares(u: Tensor) -> float:
    return float(np.square(torch.linalg.vector_norm(u, dim=-1).numpy()).sum(dtype=np.float64))
