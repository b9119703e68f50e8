"""The mean and spread of a field, and of its change from frame to frame, under The Well's names."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np
import torch
import yaml
from torch import Tensor

from acfast._output import PathLike, whole_or_nothing
from acfast.data.folders import STATISTICS
from acfast.data.writing import Frame

MOMENTS = "acfast/moments"
"""In a shard: the count, sum and sum of squares of the field, and in a second row those of its change."""


def statistics(folder: PathLike) -> dict[str, float]:
    """A data set's `mean`, `std` and `rms`, and the same with `_delta`. With splits, they are of `train`."""
    return {
        name: fields["u"] for name, fields in yaml.safe_load(Path(folder, STATISTICS).read_bytes()).items()
    }


def counted(frames: Iterator[Frame], moments: np.ndarray) -> Iterator[Frame]:
    """Pass on `frames` of a batch, and add each to `moments` while it is still in the cache."""
    before, change, total_before = None, None, 0.0
    for t, u, energy in frames:
        total = u.sum().item()
        moments[0] += u.numel(), total, _sum_of_squares(u)
        if before is not None:
            change = torch.sub(u, before, out=change)
            moments[1] += u.numel(), total - total_before, _sum_of_squares(change)
        before, total_before = u, total
        yield t, u, energy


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
    """In rows that are long enough to be quick, and short enough to be accurate in float32."""
    rows = u.flatten(-2) if u.shape[-2] * u.shape[-1] <= 2**14 else u
    return float(np.square(torch.linalg.vector_norm(rows, dim=-1).numpy(force=True)).sum(dtype=np.float64))
