"""The HDF5 layout of a run, which is that of The Well's data sets. `docs/files.md` describes it."""

import io
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np

import acfast
from acfast._frames import AXES, Frames, as_array, constants, names_of, unused
from acfast.data.description import Description, describe_equation, describe_grid
from acfast.grid import Grid

FORMAT_VERSION = 3

FIELDS, SCALARS = "t0_fields", "scalars"
TIME, MEMBER = "dimensions/time", "acfast/member"
METHOD = ("scheme", "dt", "rtol", "steps", "seed", "initial")
"""The attributes of a `Solution` that tell how it was made."""


class Slot(NamedTuple):
    """Where an array lies in a file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Contents(NamedTuple):
    """Which arrays of a file grow with its frames: the path of each field by its name, and that of the energy."""

    fields: dict[str, str]
    energy: str | None

    @classmethod
    def of(cls, description: Description) -> "Contents":
        """Formats 1 and 2 name neither, and always hold `u` and an energy."""
        energy = description.get("energy_name", "energy")
        fields = {name: f"{FIELDS}/{name}" for name in description.get("fields", ["u"])}
        return cls(fields, energy and f"{SCALARS}/{energy}")

    @property
    def paths(self) -> list[str]:
        return [*self.fields.values(), *filter(None, [self.energy])]


class Skeleton(NamedTuple):
    """The bytes of a file up to its fields, which come last, and the places of the arrays that are to be filled."""

    start: bytes
    contents: Contents
    slots: dict[str, Slot]


class _Image(io.BytesIO):
    """A file in memory that can stop growing, so that a field may get its place without taking the room."""

    end = math.inf

    def write(self, data: Any) -> int:
        return len(data) if self.tell() >= self.end else super().write(data)


def describe(run: Frames) -> Description:
    method = {name: getattr(run, name) for name in METHOD}
    return describe_grid(run.grid) | describe_equation(run.equation) | method


def skeleton(
    like: Frames,
    batch: tuple[int, ...],
    frames: int,
    notes: Description | None = None,
    extras: Mapping[str, np.ndarray] | None = None,
) -> Skeleton:
    """A file for a run `like` this one, but of this `batch` shape and number of `frames`, with every time NaN.

    `notes` join the description of the run, and `extras` are further arrays by name.
    """
    members, extras, model, grid = math.prod(batch), extras or {}, like.equation, like.grid
    energy = None if like.energy is None else unused("energy", names_of(model))
    description = describe(like) | {"batch": batch, "fields": list(like.fields), "energy_name": energy}
    description |= notes or {}
    contents = Contents.of(description)
    with h5py.File(image := _Image(), "w") as file:
        file.attrs.update(
            acfast_format=FORMAT_VERSION,
            acfast_version=acfast.__version__,
            acfast_run=json.dumps(description, default=lambda number: number.item()),
            dataset_name=str(description["equation"]).replace("-", "_"),
            grid_type="cartesian",
            n_spatial_dims=grid.ndim,
            n_trajectories=members,
            simulation_parameters=_names(),
        )
        _add_geometry(file, grid)
        _varying(file.create_dataset(TIME, data=np.full(frames, np.nan)), time=True)
        _add_constants(file, like, batch)
        file[SCALARS].attrs["field_names"] = _names(*model.parameters, *filter(None, [energy]))
        file[FIELDS].attrs["field_names"] = _names(*like.fields, *model.coefficients)
        if contents.energy:
            zeros = np.zeros((members, frames), _dtype(like.energy))
            _varying(file.create_dataset(contents.energy, data=zeros), True, True)
        for name, values in extras.items():
            file[name] = values

        shape, fields = (members, frames, *grid.shape), []
        for name, path in contents.fields.items():
            fields.append(field := file.create_dataset(path, shape, _dtype(like[name]), fill_time="never"))
            _varying(field, True, True).attrs["dim_varying"] = [True] * grid.ndim
        file.flush()
        image.end = image.seek(0, io.SEEK_END)
        for field in fields if math.prod(shape) else []:
            field[(0,) * field.ndim] = 0  # gives the field its place
        parameters = [f"{SCALARS}/{name}" for name in model.parameters]
        places = slots(file, [TIME, *contents.paths, *parameters, *extras])
    return Skeleton(image.getvalue(), contents, places)


def slots(file: h5py.File, paths: Iterable[str]) -> dict[str, Slot]:
    """The offset is 0 for an array that has no one place, since it is empty or stored in chunks."""
    arrays = {path: file[path] for path in paths}
    return {
        path: Slot(array.id.get_offset() or 0, array.shape, array.dtype) for path, array in arrays.items()
    }


def _dtype(values: Any) -> np.dtype[Any]:
    return as_array(values[:0]).dtype.newbyteorder("=")


def _add_constants(file: h5py.File, like: Frames, batch: tuple[int, ...]) -> None:
    """To The Well, a parameter is a scalar and a coefficient is a field, neither of which varies in time."""
    model, grid = like.equation, like.grid
    for group in (SCALARS, FIELDS, "t1_fields", "t2_fields"):
        file.create_group(group).attrs["field_names"] = _names()
    # A parameter is also an attribute of the file, unless the format has a use for that name.
    listed = [name for name in model.parameters if name not in file.attrs]
    file.attrs["simulation_parameters"] = _names(*listed)
    for name, value in constants(model, grid, batch).items():
        group, core = (SCALARS, ()) if name in model.parameters else (FIELDS, grid.shape)
        if varies := value.ndim > len(core):
            value = value.reshape(math.prod(batch), *core)
        elif name in listed:
            file.attrs[name] = value
        array = _varying(file[group].create_dataset(name, data=value), sample=varies)
        if core:
            array.attrs["dim_varying"] = [True] * grid.ndim


def _varying(item: Any, sample: bool = False, time: bool = False) -> Any:
    item.attrs.update(sample_varying=sample, time_varying=time)
    return item


def _names(*names: str) -> np.ndarray:
    return np.array(names, dtype=h5py.string_dtype())


def _add_geometry(file: h5py.File, grid: Grid) -> None:
    dimensions, boundaries = file.create_group("dimensions"), file.create_group("boundary_conditions")
    dimensions.attrs["spatial_dims"] = _names(*AXES[: grid.ndim])
    for axis, (name, bc) in enumerate(zip(AXES, grid.bc, strict=False)):
        _varying(dimensions.create_dataset(name, data=grid.points(axis).numpy()))
        kind = "periodic" if bc == "periodic" else "wall"
        boundary = _varying(boundaries.create_group(f"{name}_{kind}"))
        boundary.attrs.update(associated_dims=_names(name), associated_fields=_names(), bc_type=kind.upper())
        boundary["mask"] = np.isin(np.arange(grid.shape[axis]), [0, grid.shape[axis] - 1])
