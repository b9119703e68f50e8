"""Runs in the forms that other tools read: xarray, and VTK for ParaView."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pyevtk.hl import imageToVTK

from acfast._extras import import_extra
from acfast._frames import AXES, Frames, as_array, constants, names_of, unused
from acfast._output import PathLike, require_writable, whole_or_nothing
from acfast._progress import progress_bar
from acfast.data.layout import describe


def to_xarray(run: Frames) -> Any:
    xarray, batch, grid, taken = import_extra("xarray", "xarray"), run.batch, run.grid, names_of(run.equation)
    labels = ["member"] if len(batch) == 1 else [f"member_{i}" for i in range(len(batch))]
    members, t = [unused(label, taken) for label in labels], unused("t", taken)
    axes = {unused(name, taken): grid.points(axis).numpy() for axis, name in enumerate(AXES[: grid.ndim])}
    coords: dict[str, Any] = {t: as_array(run.t), **axes}
    for name, value in constants(run.equation, grid, batch).items():
        core = [] if name in run.equation.parameters else list(axes)
        coords[name] = ([*members, *core] if value.ndim > len(core) else core, value)
    arrays = {name: ([*members, t, *axes], as_array(field)) for name, field in run.fields.items()}
    if run.energy is not None:
        arrays[unused("energy", taken)] = ([*members, t], as_array(run.energy))
    return xarray.Dataset(arrays, coords, {"acfast_run": json.dumps(describe(run))})


def to_vtk(run: Frames, path: PathLike, overwrite: bool) -> None:
    """Write `name.pvd`, which lists the frames of a run with no batch axis, and those in a folder `name_frames`."""
    path, grid = Path(path), run.grid
    if path.suffix.lower() != ".pvd":
        raise ValueError(f"a VTK time series must be named *.pvd, not {path.name}")
    require_writable(path, overwrite)
    folder = path.with_name(f"{path.stem}_frames")
    folder.mkdir(exist_ok=overwrite)
    flat = 3 - grid.ndim
    origin = (*(float(grid.points(axis)[0]) for axis in range(grid.ndim)), *[0.0] * flat)
    spacing = (*grid.spacing, *[min(grid.spacing)] * flat)
    energy_name = unused("energy", names_of(run.equation))

    def points(field: Any) -> np.ndarray:
        u = as_array(field).reshape(*grid.shape, *[1] * flat)
        return np.asfortranarray(u, np.promote_types(u.dtype, np.float32))

    index = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(index, "Collection")
    with progress_bar(len(run.t), unit="frame") as bar:
        for frame, t in enumerate(run.t.tolist()):
            values = {name: points(field[frame]) for name, field in run.fields.items()}
            energy = None if run.energy is None else {energy_name: np.array([float(run.energy[frame])])}
            imageToVTK(str(folder / f"{frame:06}"), origin, spacing, pointData=values, fieldData=energy)
            ElementTree.SubElement(
                collection, "DataSet", timestep=repr(t), file=f"{folder.name}/{frame:06}.vti"
            )
            bar.update()
    with whole_or_nothing(path, overwrite) as partial:
        ElementTree.ElementTree(index).write(partial, encoding="utf-8", xml_declaration=True)
