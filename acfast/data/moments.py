"""The mean and spread of a field, and of its change from frame to frame, under The Well's names."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import yaml
from torch import Tensor

from acfast._output import PathLike, whole_or_nothing
from acfast.data.folders import STATISTICS
from acfast.data.reading import StoredRun
from acfast.data.writing import Frame

MOMENTS = "acfast/moments"
"""In a shard: the count, sum and sum of squares of the field, and in a second row those of its change."""


def statistics(folder: PathLike) -> dict[str, float]:
    """A data set's `mean`, `std` and `rms`, and the same with `_delta`. With splits, they are of `train`."""
    return {
        name: fields["u"] for name, fields in yaml.safe_load(Path(folder, STATISTICS).read_bytes()).items()
    }


def measured(frames: Iterator[Frame], moments: np.ndarray) -> Iterator[Frame]:
    """Pass `frames` on, and add each to `moments` while it is still in cache."""
    last: Tensor | None = None
    last_sum = 0.0
    for frame in frames:
        u = frame[1].detach()
        total = float(u.sum(-1).sum(dtype=torch.float64))
        moments[0] += u.numel(), total, _sum_of_squares(u)
        if last is None:
            last = torch.empty_like(u)
        else:
            moments[1] += u.numel(), total - last_sum, _sum_of_squares(last.sub_(u))
        last, last_sum = last.copy_(u), total
        yield frame


def write_statistics(folder: Path, shards: Iterable[StoredRun]) -> None:
    moments = np.zeros((2, 3))
    summary: dict[str, dict[str, float]] = {}
    for shard in shards:
        with shard.open() as file:
            moments += file[MOMENTS][()]
    for suffix, (count, total, squares) in zip(("", "_delta"), moments.tolist(), strict=True):
        mean, power = total / max(count, 1), squares / max(count, 1)
        values = {"mean": mean, "std": math.sqrt(max(0, power - mean**2)), "rms": math.sqrt(power)}
        summary |= {name + suffix: {"u": value} for name, value in values.items()}
    with whole_or_nothing(folder / STATISTICS, overwrite=True) as partial:
        partial.write_text(yaml.safe_dump(summary))


def _sum_of_squares(u: Tensor) -> float:
    return float(torch.linalg.vector_norm(u, dim=-1).double().square().sum())
