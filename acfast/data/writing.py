"""Writes runs, at once or frame by frame.

HDF5 lays the file out in memory, and the numbers then go to their places by plain writes. So no structure in
the file ever changes, and neither a kill nor a full disk can damage it. A frame counts once its time is written.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from torch import Tensor

from acfast._frames import Frames, as_array
from acfast._output import PathLike, whole_or_nothing
from acfast.data.damage import END_MARK
from acfast.data.description import Description
from acfast.data.disk import PAGE, put, put_past_cache
from acfast.data.layout import TIME, Skeleton, skeleton

State = Tensor | dict[str, Tensor]
"""The fields by name, or the only one."""

Frame = tuple[float, State, Tensor | None]
"""A time, the fields and their energy, as `solvers.trajectory` yields them."""

BLOCK_BYTES = 2**25


def by_name(state: State, names: Iterable[str]) -> dict[str, Tensor]:
    if isinstance(state, Mapping):
        return {name: state[name] for name in names}
    (name,) = names
    return {name: state}


def save(
    solution: Frames, path: PathLike, *, overwrite: bool = False, notes: Description | None = None
) -> None:
    """Write `solution` to `path`, with `notes` in its description. The file appears whole or not at all."""
    with whole_or_nothing(path, overwrite) as partial, partial.open("wb") as file:
        Writer(file, skeleton(solution, solution.batch, len(solution.t), notes)).write_run(0, solution)


class Writer:
    """Fills a `file` from a skeleton. `past_cache` suits a thread that is free to wait for the disk."""

    def __init__(self, file: BinaryIO, bones: Skeleton, past_cache: bool = False) -> None:
        self.contents, self.slots, self._descriptor = bones.contents, bones.slots, file.fileno()
        self._put = put_past_cache if past_cache else put
        fields = [self.slots[path] for path in self.contents.fields.values()]
        self.members, self.frames = fields[0].shape[:2]
        if bones.start:  # a new file
            end = max(len(bones.start), *(s.offset + math.prod(s.shape) * s.dtype.itemsize for s in fields))
            put(self._descriptor, 0, np.frombuffer(bones.start, np.uint8))
            put(self._descriptor, end, np.frombuffer(END_MARK, np.uint8))

    def write(self, name: str, index: Sequence[int], values: Any) -> None:
        """Lay `values` end to end in the array `name`, from `index` of its leading axes on."""
        offset, shape, dtype = self.slots[name]
        start = sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(index))
        flat = np.ascontiguousarray(values, dtype).reshape(-1)
        self._put(self._descriptor, offset + start * dtype.itemsize, flat.view(np.uint8))

    def by_path(self, state: State, energy: Any) -> dict[str, Any]:
        """The fields and the energy, under the paths of their arrays."""
        paths = self.contents.fields
        values = {paths[name]: field for name, field in by_name(state, paths).items()}
        return values | ({self.contents.energy: energy} if self.contents.energy else {})

    def write_frames(self, members: range, frame: int, t: Any, blocks: dict[str, np.ndarray]) -> None:
        """Write `blocks`, each `(members, frames, ...)`, to their paths from `frame` on. Members come in order."""
        for path, block in blocks.items():
            for i, rows in enumerate([block] if len(t) == self.frames else block):
                self.write(path, (members.start + i, frame), rows)
        if members.stop == self.members:
            self.write(TIME, (frame,), t)

    def write_run(self, frame: int, run: Frames) -> None:
        """Write all members of `run`, from `frame` on."""
        blocks = {
            path: as_array(values).reshape(self.members, len(run.t), *self.slots[path].shape[2:])
            for path, values in self.by_path(run.fields, run.energy).items()
        }
        self.write_frames(range(self.members), frame, as_array(run.t), blocks)


class Stream:
    """Carries the `frames` of some `members` to a writer in blocks, since a member's frames lie together.

    The blocks lie in `memory`, if that is given and large enough, and each as far into a page as in the file.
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
        slots = {path: writer.slots[path] for path in writer.contents.paths}
        sizes = {path: math.prod(slot.shape[2:]) * slot.dtype.itemsize for path, slot in slots.items()}
        frame_bytes = len(members) * sum(sizes[path] for path in writer.contents.fields.values())
        self._length = min(max(1, BLOCK_BYTES // max(1, frame_bytes)), writer.frames - first_frame)
        count = len(members) * self._length
        needed = sum(count * size + PAGE for size in sizes.values())
        if memory is None or len(memory) < needed:
            memory = np.empty(needed, np.uint8)
        self.memory, self._blocks = memory, {}
        for path, (offset, shape, dtype) in slots.items():
            start = (offset + members.start * writer.frames * sizes[path] - memory.ctypes.data) % PAGE
            block, memory = np.split(memory[start:], [count * sizes[path]])
            self._blocks[path] = block.view(dtype).reshape(len(members), self._length, *shape[2:])
        self._times: list[float] = []

    @property
    def finished(self) -> bool:
        return self._next == self._writer.frames

    def gather(self, seconds: float = math.inf) -> None:
        """Take frames until the block is full or that many `seconds` old."""
        deadline = time.monotonic() + seconds
        for t, state, energy in self._frames:
            for path, value in self._writer.by_path(state, energy).items():
                slot = self._blocks[path][:, len(self._times)]
                slot[...] = as_array(value).reshape(slot.shape)
            self._times.append(t)
            due = len(self._times) == self._length or time.monotonic() > deadline
            # After the last frame the loop runs out instead, so that the solver ends and frees its memory.
            if due and self._next + len(self._times) < self._writer.frames:
                break

    def flush(self) -> None:
        if count := len(self._times):
            blocks = {path: block[:, :count] for path, block in self._blocks.items()}
            self._writer.write_frames(self._members, self._next, self._times, blocks)
            self._next, self._times = self._next + count, []
