"""The HDF5 layout of a run, which is that of The Well's data sets. `docs/files.md` describes it."""

import io
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np

import acfast
from acfast._frames import AXES, Frames, as_array
from acfast.data.description import PARAMETERS, Description, describe_equation, describe_grid
from acfast.grid import Grid

FORMAT_VERSION = 2

TIME, FIELD, ENERGY = "dimensions/time", "t0_fields/u", "scalars/energy"
EPS, MEMBER = "scalars/eps", "acfast/member"
METHOD = ("scheme", "dt", "rtol", "steps", "seed", "initial")
"""The attributes of a `Solution` that tell how it was made."""


class Slot(NamedTuple):
    """Where an array lies in a file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Skeleton(NamedTuple):
    """The bytes of a file up to its field, which comes last, and the places of the arrays that are to be filled."""

    start: bytes
    slots: dict[str, Slot]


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
    members, extras = math.prod(batch), extras or {}
    description = describe(like) | {"batch": batch} | (notes or {})
    u, energy = as_array(like.u[:0]), as_array(like.energy[:0])
    with h5py.File(image := io.BytesIO(), "w") as file:
        file.attrs.update(
            acfast_format=FORMAT_VERSION,
            acfast_version=acfast.__version__,
            acfast_run=json.dumps(description, default=lambda number: number.item()),
            dataset_name=str(description["equation"]).replace("-", "_"),
            grid_type="cartesian",
            n_spatial_dims=like.grid.ndim,
            n_trajectories=members,
            simulation_parameters=_names(*PARAMETERS),
        )
        _add_geometry(file, like.grid)
        _varying(file.create_dataset(TIME, data=np.full(frames, np.nan)), time=True)

        file.create_group("scalars").attrs["field_names"] = _names(*PARAMETERS, "energy")
        for name in PARAMETERS:
            value = as_array(getattr(like.equation, name)).astype(np.float64)
            if value.ndim:
                value = np.broadcast_to(value, batch).reshape(members)
            else:
                file.attrs[name] = value
            _varying(file.create_dataset(f"scalars/{name}", data=value), sample=value.ndim > 0)
        _varying(file.create_dataset(ENERGY, data=np.zeros((members, frames), energy.dtype)), True, True)
        for name, values in extras.items():
            file[name] = values

        for order in range(3):
            file.create_group(f"t{order}_fields").attrs["field_names"] = _names() if order else _names("u")
        shape = (members, frames, *like.grid.shape)
        field = file.create_dataset(FIELD, shape, u.dtype.newbyteorder("="), fill_time="never")
        _varying(field, True, True).attrs["dim_varying"] = [True] * like.grid.ndim
        file.flush()
        if field.size:
            field[(0,) * field.ndim] = 0  # gives the field its place
        places = slots(file, *extras)
    return Skeleton(image.getvalue(), places)


def slots(file: h5py.File, *extras: str) -> dict[str, Slot]:
    arrays = {name: file[name] for name in (TIME, FIELD, ENERGY, EPS, *extras)}
    return {
        name: Slot(array.id.get_offset() or 0, array.shape, array.dtype) for name, array in arrays.items()
    }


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
