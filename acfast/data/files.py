"""Runs as HDF5 files, laid out like the data sets of The Well. `docs/files.md` describes the format."""

import json
import math
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

import acfast
from acfast._output import whole_or_nothing
from acfast.equations import AllenCahn
from acfast.grid import Dirichlet, Grid
from acfast.potentials import DoubleWell, Polynomial
from acfast.solution import Solution

FORMAT_VERSION = 1

_AXES = ("x", "y", "z")
_PARAMETERS = ("eps", "mobility")


def save(solution: Solution, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write `solution` to `path`. The file appears whole or not at all."""
    with whole_or_nothing(path, overwrite) as partial, h5py.File(partial, "w") as file:
        _write(file, solution)


def load(path: str | os.PathLike[str]) -> Solution:
    """Read a run that `Solution.save` or `acfast simulate` wrote, as CPU tensors."""
    Path(path).open("rb").close()  # for the system's own words on a file that is missing or locked away
    try:
        with h5py.File(path, "r") as file:
            version = file.attrs.get("acfast_format")
            if version == FORMAT_VERSION:
                return _read(file)
    except (OSError, KeyError) as error:
        raise ValueError(f"{path} is damaged or not an HDF5 file: {error}") from error
    if version is None:
        raise ValueError(f"{path} is an HDF5 file, but not a run saved by acfast")
    raise ValueError(
        f"{path} has format version {version}, and this acfast reads {FORMAT_VERSION}; upgrade it"
    )


def _array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def _varying(item: Any, sample: bool = False, time: bool = False) -> Any:
    item.attrs.update(sample_varying=sample, time_varying=time)
    return item


def _names(*names: str) -> np.ndarray:
    return np.array(names, dtype=h5py.string_dtype())


def _write(file: h5py.File, solution: Solution) -> None:
    grid, equation, u = solution.grid, solution.equation, _array(solution.u)
    batch = u.shape[: -grid.ndim - 1]
    members, frames = math.prod(batch), len(solution.t)
    file.attrs.update(
        acfast_format=FORMAT_VERSION,
        acfast_version=acfast.__version__,
        acfast_run=json.dumps(_describe(solution, batch)),
        dataset_name="allen_cahn",
        grid_type="cartesian",
        n_spatial_dims=grid.ndim,
        n_trajectories=members,
        simulation_parameters=_names(*_PARAMETERS),
    )
    _write_geometry(file, grid, _array(solution.t))

    scalars = file.create_group("scalars")
    scalars.attrs["field_names"] = _names(*_PARAMETERS, "energy")
    for name in _PARAMETERS:
        value = _array(getattr(equation, name)).astype(np.float64)
        value = np.broadcast_to(value, batch).reshape(members) if value.ndim else value
        _varying(scalars.create_dataset(name, data=value), sample=value.ndim > 0)
    _varying(
        scalars.create_dataset("energy", data=_array(solution.energy).reshape(members, frames)), True, True
    )

    for order in range(3):
        file.create_group(f"t{order}_fields").attrs["field_names"] = _names("u") if order == 0 else _names()
    field = file.create_dataset("t0_fields/u", data=u.reshape(members, frames, *grid.shape))
    _varying(field, True, True).attrs["dim_varying"] = [True] * grid.ndim


def _write_geometry(file: h5py.File, grid: Grid, times: np.ndarray) -> None:
    dimensions, boundaries = file.create_group("dimensions"), file.create_group("boundary_conditions")
    dimensions.attrs["spatial_dims"] = _names(*_AXES[: grid.ndim])
    _varying(dimensions.create_dataset("time", data=times), time=True)
    for axis, (name, bc) in enumerate(zip(_AXES, grid.bc, strict=False)):
        _varying(dimensions.create_dataset(name, data=grid.points(axis).numpy()))
        kind = "periodic" if bc == "periodic" else "wall"
        boundary = _varying(boundaries.create_group(f"{name}_{kind}"))
        boundary.attrs.update(associated_dims=_names(name), associated_fields=_names(), bc_type=kind.upper())
        boundary["mask"] = np.isin(np.arange(grid.shape[axis]), [0, grid.shape[axis] - 1])


def _describe(solution: Solution, batch: tuple[int, ...]) -> dict[str, Any]:
    grid, potential = solution.grid, solution.equation.potential
    return {
        "batch": batch,
        "shape": grid.shape,
        "bounds": grid.bounds,
        "spacing": grid.spacing,
        "bc": [[bc.low, bc.high] if isinstance(bc, Dirichlet) else bc for bc in grid.bc],
        "equation": "allen-cahn",
        "potential": {"wells": potential.wells, "height": potential.height}
        if isinstance(potential, DoubleWell)
        else {"coefficients": potential.coefficients},
        "scheme": solution.scheme,
        "dt": solution.dt,
    }


def _read(file: h5py.File) -> Solution:
    run = json.loads(file.attrs["acfast_run"])
    bc = [bc if isinstance(bc, str) else Dirichlet(*bc) for bc in run["bc"]]
    grid = Grid(run["shape"], run["bounds"], bc)
    if list(grid.spacing) != run["spacing"]:  # the bounds of a grid made from its spacing are rounded
        grid = Grid(run["shape"], bc=bc, spacing=run["spacing"])

    def batched(name: str) -> Any:
        values = file[name][()]
        return (
            torch.from_numpy(values.reshape((*run["batch"], *values.shape[1:])))
            if values.ndim
            else float(values)
        )

    potential = (DoubleWell if "wells" in run["potential"] else Polynomial)(**run["potential"])
    equation = AllenCahn(batched("scalars/eps"), batched("scalars/mobility"), potential)
    t = torch.from_numpy(file["dimensions/time"][()])
    return Solution(
        t, batched("t0_fields/u"), batched("scalars/energy"), grid, equation, run["scheme"], run["dt"]
    )
