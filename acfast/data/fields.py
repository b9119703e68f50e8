"""Initial fields from the files that people have: NumPy, MATLAB, images and saved runs."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import _checks, potentials
from acfast._extras import import_extra
from acfast._output import PathLike
from acfast.data.folders import load
from acfast.data.images import IMAGES, read_image
from acfast.equations import AllenCahn, Equation
from acfast.phases import value_range
from acfast.potentials import BulkEnergy

ARRAYS, RUNS = (".npy", ".npz", ".mat"), (".h5", ".hdf5", ".latest")


def read_field(
    path: PathLike,
    potential: BulkEnergy | Equation = potentials.DEFAULT,
    *,
    variable: str | None = None,
    values: str | None = None,
    threshold: float | None = None,
) -> Tensor:
    """The field in a file, in float64. An image gives `u[x, y]` with `y` upward, and a stack adds `z`.

    Images and masks are stretched so that their least and greatest values become the two phases.
    Other arrays keep their values, and a saved run gives its last frame.

    Args:
        path: A file of a kind in `ARRAYS`, `IMAGES` or `RUNS`.
        potential: Whose wells to map onto, or an equation, whose phases lie on the common tangent if it conserves
            the mean.
        variable: Which array of a `.mat` or `.npz`, or which field of a run.
        values: `"keep"` or `"stretch"`, to decide that yourself.
        threshold: Instead, values above this become the upper phase, and the rest the lower.
    """
    path = Path(path)
    suffix = _checks.one_of(f"the extension of {path}", path.suffix.lower(), (*ARRAYS, *IMAGES, *RUNS))
    if values is not None and _checks.one_of("values", values, ("keep", "stretch")) and threshold is not None:
        raise ValueError("give values or threshold, not both")
    path.open("rb").close()  # for the system's own words on a file that is missing or locked away
    if suffix in RUNS:
        run = load(path, frames=slice(-1, None))
        last = {name: frames.squeeze(len(run.batch)).numpy() for name, frames in run.fields.items()}
        array, values = _choose(path, last, variable), values or "keep"
    elif suffix in IMAGES:
        array, values = read_image(path), values or "stretch"
    else:
        array = _choose(path, _variables(path, suffix), variable)
        array = array.squeeze() if array.size > 1 else array.reshape(1)
    if not np.isfinite(array).all():
        raise ValueError(f"{path} holds NaN or infinite values")

    low, high = value_range(potential if isinstance(potential, Equation) else AllenCahn(1.0, 1.0, potential))
    if threshold is not None:
        if not array.min() <= _checks.real("threshold", threshold) < array.max():
            raise ValueError(
                f"threshold must lie within the values of {path}, {array.min():g} to {array.max():g}"
            )
        array = array > threshold
    elif (values or _usual_treatment(path, array, low, high)) == "keep":
        return torch.from_numpy(np.array(array, np.float64, order="C"))
    least, most = (0, 1) if array.dtype == bool else (float(array.min()), float(array.max()))
    if least == most:
        raise ValueError(f"{path} has the value {least:g} everywhere, so it shows no two phases")
    share = torch.from_numpy((np.array(array, np.float64, order="C") - least) / (most - least))
    return torch.lerp(share.new_tensor(low), share.new_tensor(high), share)


def _usual_treatment(path: Path, array: np.ndarray, low: float, high: float) -> str:
    least, most = float(array.min()), float(array.max())
    two_levels = least < most and bool(((array == least) | (array == most)).all())
    if array.dtype.kind == "b" or (array.dtype.kind in "iu" and two_levels):
        return "stretch"
    slack = 1e-6 * (high - low)  # the phases may come from a numerical search
    if array.dtype.kind == "f":
        is_phases = max(abs(least - low), abs(most - high)) <= slack
        if is_phases or not (two_levels and least == 0 and most in (1, 255)):
            return "keep"
    elif low - slack <= least and most <= high + slack:
        return "keep"
    raise ValueError(
        f"{path} holds whole numbers from {least:g} to {most:g}, which may be a picture or the field itself; choose "
        f"--values stretch (onto the phases {low:g} and {high:g}), --threshold LEVEL, or --values keep"
    )


def _variables(path: Path, suffix: str) -> dict[str, Any]:
    read_mat = import_extra("pymatreader", "matlab").read_mat if suffix == ".mat" else None
    try:
        if read_mat:
            with warnings.catch_warnings(action="ignore"):  # about objects, which hold no field
                return read_mat(path)
        if zipfile.is_zipfile(path):
            with np.load(path) as archive:
                return dict(archive)
        return {path.stem: np.load(path, mmap_mode="r")}
    except Exception as error:  # these readers raise all kinds
        raise ValueError(f"{path} cannot be read as plain arrays in a {suffix} file: {error}") from error


def _numeric(variables: dict[str, Any], prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays of real numbers among `variables`, with the members of a struct as `struct.member`."""
    found: dict[str, np.ndarray] = {}
    for name, value in variables.items():
        if isinstance(value, dict):
            found |= _numeric(value, f"{prefix}{name}.")
        elif isinstance(array := value.toarray() if hasattr(value, "toarray") else value, np.ndarray):
            found |= {prefix + name: array} if array.dtype.kind in "biuf" and array.size else {}
    return found


def _choose(path: Path, variables: dict[str, Any], variable: str | None) -> np.ndarray:
    arrays = _numeric({name: value for name, value in variables.items() if not name.startswith("__")})
    if variable in arrays:
        return arrays[variable]
    fields = {name: array for name, array in arrays.items() if array.size > 1} or arrays
    if not fields:
        raise ValueError(f"{path} holds no array of real numbers")
    if variable is None and len(fields) == 1:
        return next(iter(fields.values()))
    choices = ", ".join(f"{name} ({' x '.join(map(str, array.shape))})" for name, array in fields.items())
    trouble = "holds several arrays" if variable is None else f"has no array {variable!r}"
    raise ValueError(f"{path} {trouble}; choose with --variable among {choices}")
