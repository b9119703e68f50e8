"""Writes runs, at once or frame by frame.

HDF5 lays the file out in memory, and the numbers then go to their places by plain writes. So no structure in
the file ever changes, and neither a kill nor a full disk can damage it. A frame counts once its time is written.
"""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from acfast._output import PathLike, whole_or_nothing
from acfast.data.description import Description
from acfast.data.layout import ENERGY, FIELD, TIME, as_array, skeleton
from acfast.solution import Solution

Frame = tuple[float, Tensor, Tensor]
"""A time, the field and its energy, as `solvers.trajectory` yields them."""

BLOCK_BYTES = 2**24
_BLOCK_SECONDS = 1.0


def save(solution: Solution, path: PathLike, *, overwrite: bool = False) -> None:
    """Write `solution` to `path`. The file appears whole or not at all."""
    with whole_or_nothing(path, overwrite) as partial, partial.open("wb") as file:
        Writer(file, solution, solution.batch, len(solution.t)).write_run(0, solution)


class Writer:
    """Fills an empty `file` with a run `like` the given one, but of this `batch` shape and number of `frames`.

    `notes` join the description of the run, and `extras` are further arrays by name.
    """

    def __init__(
        self,
        file: BinaryIO,
        like: Solution,
        batch: tuple[int, ...],
        frames: int,
        notes: Description | None = None,
        extras: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.members, self.frames, self._descriptor = math.prod(batch), frames, file.fileno()
        start, self.slots = skeleton(like, batch, frames, notes or {}, extras or {})
        self._write_bytes(0, memoryview(start))
        field = self.slots[FIELD]
        file.truncate(max(len(start), field.offset + math.prod(field.shape) * field.dtype.itemsize))

    def write(self, name: str, index: Sequence[int], values: Any) -> None:
        """Lay `values` end to end in the array `name`, from `index` of its leading axes on."""
        offset, shape, dtype = self.slots[name]
        start = sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(index))
        flat = np.ascontiguousarray(values, dtype).reshape(-1)
        self._write_bytes(offset + start * dtype.itemsize, flat.view(np.uint8).data)

    def write_frames(self, member: int, frame: int, t: Any, u: np.ndarray, energy: np.ndarray) -> None:
        """Write a block `(members, frames, ...)` that starts at `member` and `frame`. Members come in order."""
        for name, block in ((FIELD, u), (ENERGY, energy)):
            for i, rows in enumerate([block] if len(t) == self.frames else block):
                self.write(name, (member + i, frame), rows)
        if member + len(u) == self.members:
            self.write(TIME, (frame,), t)

    def write_run(self, frame: int, run: Solution) -> None:
        """Write all members of `run`, from `frame` on."""
        u = as_array(run.u).reshape(self.members, len(run.t), *run.grid.shape)
        self.write_frames(0, frame, as_array(run.t), u, as_array(run.energy).reshape(u.shape[:2]))

    def _write_bytes(self, offset: int, data: memoryview) -> None:
        while data:  # a write may stop short
            done = os.pwrite(self._descriptor, data, offset)
            data, offset = data[done:], offset + done


class Stream:
    """Carries the `frames` of some `members` to a writer in blocks, since a member's frames lie together."""

    def __init__(self, writer: Writer, frames: Iterator[Frame], members: range, first_frame: int = 0) -> None:
        self._writer, self._frames, self._members, self._next = writer, frames, members, first_frame
        _, (_, _, *shape), dtype = writer.slots[FIELD]
        frame_bytes = max(1, len(members) * math.prod(shape) * dtype.itemsize)
        length = min(max(1, BLOCK_BYTES // frame_bytes), writer.frames - first_frame)
        self._u = np.empty((len(members), length, *shape), dtype)
        self._energy = np.empty((len(members), length), writer.slots[ENERGY].dtype)
        self._times: list[float] = []

    @property
    def finished(self) -> bool:
        return self._next == self._writer.frames

    def gather(self) -> None:
        """Take frames until the block is full or a second old."""
        deadline = time.monotonic() + _BLOCK_SECONDS
        for t, *values in self._frames:
            for block, value in zip((self._u, self._energy), values, strict=True):
                slot = torch.from_numpy(block[:, len(self._times)])
                slot.copy_(value.detach().reshape(slot.shape))
            self._times.append(t)
            if len(self._times) == self._u.shape[1] or time.monotonic() > deadline:
                break

    def flush(self) -> None:
        if count := len(self._times):
            u, energy = self._u[:, :count], self._energy[:, :count]
            self._writer.write_frames(self._members.start, self._next, self._times, u, energy)
            self._next, self._times = self._next + count, []
