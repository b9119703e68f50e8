"""Writes runs, at once or frame by frame.

HDF5 lays the file out in memory, and the numbers then go to their places by plain writes. So no structure in
the file ever changes, and neither a kill nor a full disk can damage it. A frame counts once its time is written.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from torch import Tensor

from acfast._frames import Frames, as_array
from acfast._output import PathLike, whole_or_nothing
from acfast.data.damage import END_MARK
from acfast.data.description import Description
from acfast.data.disk import PAGE, put, put_past_cache
from acfast.data.layout import ENERGY, FIELD, TIME, Skeleton, skeleton

Frame = tuple[float, Tensor, Tensor]
"""A time, the field and its energy, as `solvers.trajectory` yields them."""

BLOCK_BYTES = 2**25


def save(
    solution: Frames, path: PathLike, *, overwrite: bool = False, notes: Description | None = None
) -> None:
    """Write `solution` to `path`, with `notes` in its description. The file appears whole or not at all."""
    with whole_or_nothing(path, overwrite) as partial, partial.open("wb") as file:
        Writer(file, skeleton(solution, solution.batch, len(solution.t), notes)).write_run(0, solution)


class Writer:
    """Fills a `file` from a skeleton. `past_cache` suits a thread that is free to wait for the disk."""

    def __init__(self, file: BinaryIO, bones: Skeleton, past_cache: bool = False) -> None:
        self.slots, self._descriptor = bones.slots, file.fileno()
        self._put = put_past_cache if past_cache else put
        offset, shape, dtype = self.slots[FIELD]
        self.members, self.frames = shape[:2]
        if bones.start:  # a new file
            end = max(len(bones.start), offset + math.prod(shape) * dtype.itemsize)
            put(self._descriptor, 0, np.frombuffer(bones.start, np.uint8))
            put(self._descriptor, end, np.frombuffer(END_MARK, np.uint8))

    def write(self, name: str, index: Sequence[int], values: Any) -> None:
        """Lay `values` end to end in the array `name`, from `index` of its leading axes on."""
        offset, shape, dtype = self.slots[name]
        start = sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(index))
        flat = np.ascontiguousarray(values, dtype).reshape(-1)
        self._put(self._descriptor, offset + start * dtype.itemsize, flat.view(np.uint8))

    def write_frames(self, member: int, frame: int, t: Any, u: np.ndarray, energy: np.ndarray) -> None:
        """Write a block `(members, frames, ...)` that starts at `member` and `frame`. Members come in order."""
        for name, block in ((FIELD, u), (ENERGY, energy)):
            for i, rows in enumerate([block] if len(t) == self.frames else block):
                self.write(name, (member + i, frame), rows)
        if member + len(u) == self.members:
            self.write(TIME, (frame,), t)

    def write_run(self, frame: int, run: Frames) -> None:
        """Write all members of `run`, from `frame` on."""
        u = as_array(run.u).reshape(self.members, len(run.t), *run.grid.shape)
        self.write_frames(0, frame, as_array(run.t), u, as_array(run.energy).reshape(u.shape[:2]))


class Stream:
    """Carries the `frames` of some `members` to a writer in blocks, since a member's frames lie together.

    A block lies in `memory`, if that is given and large enough, and there as far into a page as in the file.
    """

    def __init__(
        self,
        writer: Writer,
        frames: Iterator[Frame],
        members: range,
        first_frame: int = 0,
        memory: np.ndarray | None = None,
    ) -> None:
        self._writer, self._frames, self._members, self._next = writer, frames, members, first_frame
        offset, (_, _, *shape), dtype = writer.slots[FIELD]
        field_bytes = math.prod(shape) * dtype.itemsize
        length = min(max(1, BLOCK_BYTES // max(1, len(members) * field_bytes)), writer.frames - first_frame)
        size = len(members) * length * field_bytes
        if memory is None or len(memory) < size + PAGE:
            memory = np.empty(size + PAGE, np.uint8)
        self.memory = memory
        start = (offset + members.start * writer.frames * field_bytes - memory.ctypes.data) % PAGE
        self._u = memory[start : start + size].view(dtype).reshape(len(members), length, *shape)
        self._energy = np.empty((len(members), length), writer.slots[ENERGY].dtype)
        self._times: list[float] = []

    @property
    def finished(self) -> bool:
        return self._next == self._writer.frames

    def gather(self, seconds: float = math.inf) -> None:
        """Take frames until the block is full or that many `seconds` old."""
        deadline = time.monotonic() + seconds
        for t, *values in self._frames:
            for block, value in zip((self._u, self._energy), values, strict=True):
                slot = block[:, len(self._times)]
                slot[...] = as_array(value).reshape(slot.shape)
            self._times.append(t)
            due = len(self._times) == self._u.shape[1] or time.monotonic() > deadline
            # After the last frame the loop runs out instead, so that the solver ends and frees its memory.
            if due and self._next + len(self._times) < self._writer.frames:
                break

    def flush(self) -> None:
        if count := len(self._times):
            self._writer.write_frames(
                self._members.start, self._next, self._times, self._u[:, :count], self._energy[:, :count]
            )
            self._next, self._times = self._next + count, []
