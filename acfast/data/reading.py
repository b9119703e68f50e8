"""Reads runs: their description at once, and their frames when asked."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from acfast import _checks
from acfast._output import PathLike
from acfast.data.damage import open_with_care
from acfast.data.description import PARAMETERS, Description, read_equation, read_grid
from acfast.data.layout import ENERGY, FIELD, FORMAT_VERSION, MEMBER, METHOD, TIME
from acfast.solution import Solution

ALL = slice(None)


def require_known_format(path: Path, version: Any) -> None:
    if version is None:
        raise ValueError(f"{path} is not a run saved by acfast")
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {version}, and this acfast reads up to {FORMAT_VERSION}; upgrade it"
        )


class StoredRun:
    """One file. It holds no handle, so it can go to another process.

    Attributes:
        description: The attribute `acfast_run`.
        t: The times of the frames that were written to the end.
        shape: That of the field over those frames.
        planned: How many frames the file has room for.
        first_member: Where a shard starts in its data set.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        Path(path).open("rb").close()  # for the system's own words on a file that is missing or locked away
        with self._naming_damage(), open_with_care(path) as file:
            require_known_format(self.path, file.attrs.get("acfast_format"))
            self.description: Description = json.loads(file.attrs["acfast_run"])
            times, field = file[TIME][()], file[FIELD]
            (self.members, self.planned), self.dtype = field.shape[:2], field.dtype
            self.first_member = int(file[MEMBER][0]) if "dataset" in self.description else None
        self.t = times[np.logical_and.accumulate(~np.isnan(times))]
        self.batch, self.grid = tuple(self.description["batch"]), read_grid(self.description)
        self.shape = (*self.batch, len(self.t), *self.grid.shape)

    @contextlib.contextmanager
    def open(self) -> Iterator[h5py.File]:
        """The file, for its arrays."""
        with self._naming_damage(), h5py.File(self.path, "r", locking=False) as file:
            yield file

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, RuntimeError, json.JSONDecodeError) as error:
            raise ValueError(f"{self.path} is damaged or not an HDF5 file: {error}") from error

    def frames(self, selection: slice = ALL) -> slice:
        """`selection` of the whole frames, with plain bounds."""
        return slice(*selection.indices(len(self.t)))

    def solution(self, members: slice = ALL, frames: slice = ALL) -> Solution:
        return gather([(self, members)], frames, self.batch if members == ALL else None)

    def on_demand(self, member: int) -> Solution:
        """One member, whose `u` reads a frame each time that it is indexed."""
        outline = gather([(self, slice(member, member + 1))], slice(0), ())
        with self.open() as file:
            energy = file[ENERGY][member, : len(self.t)]
        return dataclasses.replace(
            outline, t=self.t, fields={"u": _FramesOnDisk(self, member)}, energy=energy
        )


class _FramesOnDisk:
    def __init__(self, run: StoredRun, member: int) -> None:
        self._run, self._member, self.shape = run, member, (len(run.t), *run.grid.shape)

    def __getitem__(self, frame: int) -> np.ndarray:
        with self._run.open() as file:
            return file[FIELD][self._member, frame]


def gather(
    parts: Sequence[tuple[StoredRun, slice]], frames: slice, batch: tuple[int, ...] | None
) -> Solution:
    """Some members of each of several like runs, as one with this `batch` shape, or else a flat one."""
    first, frames = parts[0][0], parts[0][0].frames(frames)
    counts, t = [len(range(run.members)[members]) for run, members in parts], first.t[frames]
    shape, batch = (sum(counts), len(t), *first.grid.shape), (sum(counts),) if batch is None else batch
    remedy = "read a part with members= or frames=, or use acfast.data.Windows"
    _checks.fits_in_memory("the frames", math.prod(shape) * first.dtype.itemsize, remedy)

    u, energies, start = np.empty(shape, first.dtype), [], 0
    scalars: dict[str, list[np.ndarray]] = {name: [] for name in PARAMETERS}
    for (run, members), count in zip(parts, counts, strict=True):
        with run.open() as file:
            if count and len(t):
                file[FIELD].read_direct(u[start : start + count], np.s_[members, frames])
            energies.append(file[ENERGY][members, frames])
            for name, values in scalars.items():
                value = file["scalars"][name][()]
                values.append(value[members] if value.ndim else value)
        start += count

    def batched(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values.reshape((*batch, *values.shape[1:])))

    def parameter(values: list[np.ndarray]) -> float | torch.Tensor:
        if all(value.ndim == 0 and value == values[0] for value in values):
            return float(values[0])
        return batched(np.concatenate([np.broadcast_to(v, n) for v, n in zip(values, counts, strict=True)]))

    equation = read_equation(
        first.description, **{name: parameter(values) for name, values in scalars.items()}
    )
    method = {name: first.description.get(name) for name in METHOD}
    method |= {
        name: None for name in METHOD if any(run.description.get(name) != method[name] for run, _ in parts)
    }
    energy = batched(np.concatenate(energies))
    return Solution(torch.tensor(t), {"u": batched(u)}, energy, first.grid, equation, **method)  # type: ignore[arg-type]
