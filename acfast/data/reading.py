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
from acfast.data.description import Description, coefficient_names, parameter_names, read_equation, read_grid
from acfast.data.layout import FIELDS, FORMAT_VERSION, MEMBER, METHOD, SCALARS, TIME, Contents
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
        fields: The path of each field in the file, by its name.
        constants: Likewise for the parameters and coefficients, each with the shape of one member's value.
        shape: That of each field over those frames.
        planned: How many frames the file has room for.
        first_member: Where a shard starts in its data set.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        Path(path).open("rb").close()  # for the system's own words on a file that is missing or locked away
        with self._naming_damage(), open_with_care(path) as file:
            require_known_format(self.path, file.attrs.get("acfast_format"))
            self.description: Description = json.loads(file.attrs["acfast_run"])
            self.contents = Contents.of(self.description)
            self.fields = self.contents.fields
            times, fields = file[TIME][()], [file[path] for path in self.fields.values()]
            self.members, self.dtype = len(fields[0]), np.result_type(*(field.dtype for field in fields))
            # Arrays that grow in place may differ in length after a kill.
            self.planned = min(len(times), *(file[path].shape[1] for path in self.contents.paths))
            self.first_member = int(file[MEMBER][0]) if "dataset" in self.description else None
            self.batch, self.grid = tuple(self.description["batch"]), read_grid(self.description)
            self.constants: dict[str, tuple[str, tuple[int, ...]]] = {
                name: (f"{SCALARS}/{name}", ()) for name in parameter_names(self.description)
            } | {name: (f"{FIELDS}/{name}", self.grid.shape) for name in coefficient_names(self.description)}
        self.t = times[np.logical_and.accumulate(~np.isnan(times))][: self.planned]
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
        """One member, whose fields read a frame each time that they are indexed."""
        outline, energy = gather([(self, slice(member, member + 1))], slice(0), ()), None
        if self.contents.energy:
            with self.open() as file:
                energy = file[self.contents.energy][member, : len(self.t)]
        fields = {name: _FramesOnDisk(self, path, member) for name, path in self.fields.items()}
        return dataclasses.replace(outline, t=self.t, fields=fields, energy=energy)


class _FramesOnDisk:
    def __init__(self, run: StoredRun, path: str, member: int) -> None:
        self._run, self._path, self._member = run, path, member
        self.shape = (len(run.t), *run.grid.shape)

    def __getitem__(self, frame: int) -> np.ndarray:
        with self._run.open() as file:
            return file[self._path][self._member, frame]


def gather(
    parts: Sequence[tuple[StoredRun, slice]], frames: slice, batch: tuple[int, ...] | None
) -> Solution:
    """Some members of each of several like runs, as one with this `batch` shape, or else a flat one."""
    first, frames = parts[0][0], parts[0][0].frames(frames)
    counts, t = [len(range(run.members)[members]) for run, members in parts], first.t[frames]
    shape, batch = (sum(counts), len(t), *first.grid.shape), (sum(counts),) if batch is None else batch
    remedy = "read a part with members= or frames=, or use acfast.data.Windows"
    size = len(first.fields) * math.prod(shape) * first.dtype.itemsize
    _checks.fits_in_memory("the frames", size, remedy)

    fields, energies, start = {name: np.empty(shape, first.dtype) for name in first.fields}, [], 0
    constants: dict[str, list[np.ndarray]] = {name: [] for name in first.constants}
    for (run, members), count in zip(parts, counts, strict=True):
        with run.open() as file:
            for name, path in run.fields.items() if count and len(t) else []:
                file[path].read_direct(fields[name][start : start + count], np.s_[members, frames])
            if run.contents.energy:
                energies.append(file[run.contents.energy][members, frames])
            for name, (path, core) in run.constants.items():
                constants[name].append(file[path][members if file[path].ndim > len(core) else ()])
        start += count

    def batched(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values.reshape((*batch, *values.shape[1:])))

    def constant(values: list[np.ndarray], core: tuple[int, ...]) -> float | torch.Tensor:
        if all(value.shape == core and np.array_equal(value, values[0]) for value in values):
            return torch.from_numpy(values[0]) if core else float(values[0])
        each = [np.broadcast_to(value, (n, *core)) for value, n in zip(values, counts, strict=True)]
        return batched(np.concatenate(each))

    arrays = {name: constant(constants[name], core) for name, (_, core) in first.constants.items()}
    equation = read_equation(first.description, arrays)
    method = {name: first.description.get(name) for name in METHOD}
    method |= {
        name: None for name in METHOD if any(run.description.get(name) != method[name] for run, _ in parts)
    }
    energy = batched(np.concatenate(energies)) if len(energies) == len(parts) else None
    named = {name: batched(field) for name, field in fields.items()}
    return Solution(torch.tensor(t), named, energy, first.grid, equation, **method)  # type: ignore[arg-type]
