"""A torch `Dataset` over runs on disk."""

import bisect
import io
import itertools
import os

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._frames import unused
from acfast._output import PathLike
from acfast.data.folders import stored_runs
from acfast.data.layout import slots
from acfast.data.reading import StoredRun


class Windows(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Every window of `length` frames, `stride` apart, in a run or a data set. Frames are read when asked for.

    An item is a dict of each field, `(length, *grid.shape)`; `t`, `(length,)`; and each of the member's parameters
    and coefficients. No file stays open, so `DataLoader` workers can start in any way.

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
        self._time = unused("t", [*first.fields, *first.constants])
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
        item = {name: torch.from_numpy(values) for name, values in file.read(member, frames).items()}
        item[self._time] = self._t[frames.start : frames.stop : frames.step].clone()
        return item


class _Frames:
    """Reads frames straight from their place in a file, which is far quicker than opening it as HDF5."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self._coefficients = {name: path for name, (path, core) in run.constants.items() if core}
        with run.open() as file:
            self._slots = slots(file, [*run.fields.values(), *self._coefficients.values()])
            self._parameters = {
                name: np.broadcast_to(file[path][()].astype(run.dtype), run.members)
                for name, (path, core) in run.constants.items()
                if not core
            }

    def read(self, member: int, frames: range) -> dict[str, np.ndarray]:
        run = self.run
        with open(run.path, "rb") as raw:
            item = {name: self._rows(raw, path, (member,), frames) for name, path in run.fields.items()}
            for name, path in self._coefficients.items():
                row = member if len(self._slots[path].shape) > run.grid.ndim else 0
                item[name] = self._rows(raw, path, (), range(row, row + 1))[0].astype(run.dtype, copy=False)
        return item | {name: np.array(values[member]) for name, values in self._parameters.items()}

    def _rows(self, raw: io.BufferedReader, path: str, member: tuple[int, ...], rows: range) -> np.ndarray:
        """Those `rows` of the array at `path`, or of a `member` in it. A row has the grid's shape."""
        run, (offset, shape, dtype) = self.run, self._slots[path]
        if not offset:  # it is stored in chunks, perhaps compressed or with checksums
            index = (*member, slice(rows.start, rows.stop, rows.step)) if shape != run.grid.shape else ()
            with run.open() as file:
                return file[path][index].reshape(len(rows), *run.grid.shape)
        block, first = np.empty((len(rows), *run.grid.shape), dtype), member[0] * shape[1] if member else 0
        for values, row in zip(block, rows, strict=True):
            raw.seek(offset + (first + row) * values.nbytes, os.SEEK_SET)
            if raw.readinto(values) < values.nbytes:
                raise ValueError(f"{run.path} has been cut short")
        return block
