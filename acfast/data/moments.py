"""The mean and spread of each field, and of its change from frame to frame, under The Well's names."""

import math
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
import yaml
from torch import Tensor

from acfast import _checks
from acfast._frames import as_array
from acfast._output import PathLike, whole_or_nothing
from acfast.data.folders import STATISTICS
from acfast.data.writing import Frame, by_name
from acfast.model import Model

MOMENTS = "acfast/moments"
"""In a shard, for each field: its count, sum and sum of squares, and in a second row those of its change."""


def statistics(folder: PathLike, field: str | None = None) -> dict[str, Any]:
    """A data set's `mean`, `std` and `rms`, and the same with `_delta`. With splits, they are of `train`.

    They are numbers for the `field` that is named, or for the only one. Otherwise each is a dict by field.
    """
    summary = yaml.safe_load(Path(folder, STATISTICS).read_bytes())
    if field is None and len(summary["mean_delta"]) > 1:
        return summary
    name = next(iter(summary["mean_delta"])) if field is None else field
    _checks.one_of("field", name, summary["mean"])
    return {key: values[name] for key, values in summary.items() if name in values}


def no_moments(fields: Sized) -> np.ndarray:
    return np.zeros((len(fields), 2, 3))


def counted(frames: Iterator[Frame], names: Sequence[str], moments: np.ndarray) -> Iterator[Frame]:
    """Pass on `frames` of a batch, and add each to `moments` while it is still in the cache."""
    before: dict[str, tuple[Tensor, float]] = {}
    change = None
    for t, state, energy in frames:
        for (name, u), own in zip(by_name(state, names).items(), moments, strict=True):
            total, squares = _sums(u)
            own[0] += u.numel(), total, squares
            if name in before:
                change = torch.sub(u, before[name][0], out=change)
                own[1] += u.numel(), total - before[name][1], _sum_of_squares(change)
            before[name] = u, total
        yield t, state, energy


def write_statistics(folder: Path, shards: Sequence[Path], model: Model) -> None:
    """The Well's loader also asks for those of the coefficients, which do not change."""
    moments = no_moments(model.fields)
    for shard in shards:
        with h5py.File(shard, locking=False) as file:
            moments += file[MOMENTS][()]  # format 2 has no axis for its one field
    rows = dict(zip(model.fields, moments.tolist(), strict=True))
    for name, coefficient in model.coefficients.items():
        array = as_array(coefficient).astype(np.float64)
        rows[name] = [(array.size, float(array.sum()), float(np.square(array).sum()))]
    summary: dict[str, dict[str, float]] = {}
    for name, own in rows.items():
        for suffix, (count, total, squares) in zip(("", "_delta"), own, strict=False):
            mean, power = total / max(count, 1), squares / max(count, 1)
            values = {"mean": mean, "std": math.sqrt(max(0, power - mean**2)), "rms": math.sqrt(power)}
            for key, value in values.items():
                summary.setdefault(key + suffix, {})[name] = value
    with whole_or_nothing(folder / STATISTICS, overwrite=True) as partial:
        partial.write_text(yaml.safe_dump(summary))


def _sums(u: Tensor) -> tuple[float, float]:
    """Of `u` and of its squares. Where float32 would lose the spread beside the mean, they are taken about it."""
    count, total, squares = u.numel(), u.sum().item(), _sum_of_squares(u)
    if total**2 <= 0.99 * count * squares:
        return total, squares
    mean = u.new_tensor(total / count).item()
    rest = (centred := u - mean).sum().item()
    return count * mean + rest, count * mean**2 + 2 * mean * rest + _sum_of_squares(centred)


def _sum_of_squares(u: Tensor) -> float:
    """In rows that are long enough to be quick, and short enough to be accurate in float32."""
    rows = u.flatten(-2) if u.shape[-2] * u.shape[-1] <= 2**14 else u
    return float(np.square(torch.linalg.vector_norm(rows, dim=-1).numpy(force=True)).sum(dtype=np.float64))
