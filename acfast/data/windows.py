"""A torch `Dataset` over runs on disk."""

import bisect
import itertools
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._output import PathLike
from acfast.data.description import PARAMETERS
from acfast.data.folders import stored_runs
from acfast.data.layout import FIELD
from acfast.data.reading import StoredRun


class Windows(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Every window of `length` frames, `stride` apart, in a run or a data set. Frames are read when asked for.

    An item is a dict of `u`, `(length, *grid.shape)`; `t`, `(length,)`; and the member's `eps` and `mobility`.
    No file stays open, so `DataLoader` workers can start in any way.

    Args:
        path: A file or folder that `load` reads.
        length: The frames in a window.
        stride: The step from one of them to the next.
        split: `"train"`, `"valid"` or `"test"`, for a data set that has them.
    """

    def __init__(self, path: PathLike, length: int = 2, *, stride: int = 1, split: str | None = None) -> None:
        self._files = [_Frames(run) for run in stored_runs(path, split)]
        first = self._files[0].run
        self.grid, self._t = first.grid, torch.from_numpy(first.t)
        self._stride = _checks.integer("stride", stride, least=1)
        self._span = (_checks.integer("length", length, least=1) - 1) * self._stride + 1
        self._per_member = len(first.t) - self._span + 1
        if self._per_member < 1:
            raise ValueError(f"a window spans {self._span} frames, but {path} has only {len(first.t)}")
        self._starts = [0, *itertools.accumulate(file.run.members for file in self._files)]

    def __len__(self) -> int:
        return self._starts[-1] * self._per_member

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        member, frame = divmod(range(len(self))[index], self._per_member)
        number = bisect.bisect_right(self._starts, member) - 1
        file, member = self._files[number], member - self._starts[number]
        frames = range(frame, frame + self._span, self._stride)
        u = torch.from_numpy(file.read(member, frames))
        item = {"u": u, "t": self._t[frames.start : frames.stop : frames.step].clone()}
        return item | {
            name: torch.tensor(values[member], dtype=u.dtype) for name, values in file.scalars.items()
        }


class _Frames:
    """Reads frames straight from their place in a file, which is far quicker than opening it as HDF5."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        with run.open() as file:
            self._offset: int | None = file[FIELD].id.get_offset()
            self.scalars: dict[str, Any] = {
                name: np.broadcast_to(file["scalars"][name][()], run.members) for name in PARAMETERS
            }

    def read(self, member: int, frames: range) -> np.ndarray:
        run = self.run
        if self._offset is None:  # someone has compressed the file
            with run.open() as file:
                return file[FIELD][member, frames.start : frames.stop : frames.step]
        u = np.empty((len(frames), *run.grid.shape), run.dtype)
        with open(run.path, "rb") as raw:
            for values, frame in zip(u, frames, strict=True):
                raw.seek(self._offset + (member * run.planned + frame) * values.nbytes, os.SEEK_SET)
                if raw.readinto(values) < values.nbytes:
                    raise ValueError(f"{run.path} has been cut short")
        return u
