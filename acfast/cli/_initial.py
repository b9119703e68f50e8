"""What `--initial` means: a family, a file or a formula. A file also has a say in the grid and the equation."""

import argparse
import math
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from acfast import _checks
from acfast._frames import AXES
from acfast.cli import _options
from acfast.data import fields
from acfast.data.description import PARAMETERS
from acfast.data.families import FAMILIES, Family
from acfast.data.folders import stored_runs
from acfast.data.formulas import Formula
from acfast.data.images import IMAGES
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.potentials import BulkEnergy

_READING = ("variable", "values", "threshold")


def problem(options: argparse.Namespace) -> tuple[Equation, Grid, Any]:
    """The equation, the grid and the initial field, which is None if there is no `--initial`."""
    if options.initial is None or not _is_file(path := Path(options.initial)):
        equation = _options.equation(options)
        grid = _options.grid(options, equation)
        if options.initial is None:
            require_memory(options, grid, 1, _dtype(options))
        return equation, grid, None if options.initial is None else field(options, equation, grid)
    old_equation = old_grid = old_dtype = None
    if path.suffix.lower() in fields.RUNS:
        saved = stored_runs(path)[0].solution(frames=slice(0))
        old_equation, old_grid, old_dtype = saved.equation, saved.grid, saved.u.dtype
    equation = _options.equation(options, old_equation)
    values = _read(options, equation)
    grid = _grid_of_file(options, equation, tuple(values.shape), old_grid)
    return equation, grid, _fitted(options, equation, grid, values, _dtype(options, old_dtype))


def field(options: argparse.Namespace, equation: Equation, grid: Grid) -> Tensor:
    """The initial field, on a grid that is already settled."""
    text, dtype = options.initial, _dtype(options)
    if _is_file(Path(text)):
        return _fitted(options, equation, grid, _read(options, equation), dtype)
    if reading := _options.given(options, *_READING):
        raise ValueError(f"--{next(iter(reading))} is only for an --initial that is a file")
    batch, eps = _batch(options, equation, grid, dtype), torch.as_tensor(equation.eps, dtype=torch.float64)
    if text.partition(":")[0] not in FAMILIES:
        return _evaluate(text, grid, eps, equation.potential).to(dtype).expand(*batch, *grid.shape)
    return Family(text, equation)(grid, batch[0] if batch else None, options.seed or 0, eps, dtype)


def _dtype(options: argparse.Namespace, default: torch.dtype | None = None) -> torch.dtype:
    return getattr(torch, options.dtype) if options.dtype else default or torch.float32


def _read(options: argparse.Namespace, equation: Equation) -> Tensor:
    return fields.read_field(options.initial, equation, **_options.given(options, *_READING))


def _fitted(
    options: argparse.Namespace, equation: Equation, grid: Grid, values: Tensor, dtype: torch.dtype
) -> Tensor:
    if values.shape[-grid.ndim :] != grid.shape:
        found = f"{options.initial} holds a field of shape {tuple(values.shape)}, not {grid.shape}"
        raise ValueError(f"{found}; if it has the same spacing, give its --shape")
    batch = _batch(options, equation, grid, dtype, values.shape[: -grid.ndim])
    return values.to(dtype).expand(*batch, *grid.shape)


def _is_file(path: Path) -> bool:
    known = path.suffix.lower() in (*fields.ARRAYS, *IMAGES, *fields.RUNS)
    return known or (path.suffix[1:].isalpha() and os.path.isfile(path))


def _batch(
    options: argparse.Namespace,
    equation: Equation,
    grid: Grid,
    dtype: torch.dtype,
    stored: tuple[int, ...] = (),
) -> tuple[int, ...]:
    """The batch shape, once it is sure that the fields fit in memory."""
    shapes = {f"--{name}": getattr(getattr(equation, name), "shape", ()) for name in PARAMETERS}
    shapes["--batch"] = () if options.batch is None else (_checks.integer("--batch", options.batch, least=1),)
    shapes = {name: tuple(shape) for name, shape in (shapes | {"the file": stored}).items() if shape}
    if len(set(shapes.values())) > 1:
        counts = " and ".join(f"{name} has {math.prod(shape)}" for name, shape in shapes.items())
        raise ValueError(f"the numbers of members differ: {counts}")
    batch = next(iter(shapes.values()), ())
    require_memory(options, grid, math.prod(batch), dtype)
    return batch


def require_memory(options: argparse.Namespace, grid: Grid, members: int, dtype: torch.dtype) -> None:
    """Refuse a grid before its first field is made. Drawing a member takes a few copies in float64."""
    lean = getattr(options, "scheme", None) == "imex-euler" or getattr(options, "device", "cpu") != "cpu"
    size = grid.size * max(members * dtype.itemsize * (6 if lean else 22), members * dtype.itemsize + 24)
    shape = " x ".join(map(str, grid.shape))
    remedy = "use a smaller grid or batch" + ("" if options.shape else ", or a larger eps")
    _checks.fits_in_memory(f"a run on {shape} points", size, remedy)


def _grid_of_file(
    options: argparse.Namespace, equation: Equation, sizes: tuple[int, ...], saved: Grid | None
) -> Grid:
    """The last axes of the file's field are the grid, and the others a batch."""
    image = Path(options.initial).suffix.lower() in IMAGES
    found = f"{options.initial} holds a field of shape {sizes}{', width first' * image}"
    ndim = saved.ndim if saved else len(sizes) if image else _options.ndim(options)
    if ndim is None and options.batch == sizes[0] and len(sizes) > 1:
        ndim = len(sizes) - 1
    if ndim is None and (len(sizes) > 3 or sizes[2:] in [(3,), (4,)]):
        raise ValueError(
            f"{found}, which may be a batch, a volume or a colour picture; give --ndim 1, 2 or 3 for the "
            "number of its last axes that are the grid, or save a picture as PNG"
        )
    shape = sizes[-(ndim or 3) :]
    asked = (options.shape or []) * (len(shape) if options.ndim and len(options.shape or []) == 1 else 1)
    if (options.ndim or len(shape)) != len(shape) or (asked and tuple(asked) != shape):
        raise ValueError(f"{found}, which contradicts --shape or --ndim; leave them out")
    square_pixels = Grid(shape, [(0, n / max(shape)) for n in shape]) if image else None
    return _options.grid(options, equation, saved or square_pixels, shape)


def _evaluate(text: str, grid: Grid, eps: Tensor, potential: BulkEnergy) -> Tensor:
    try:
        formula = Formula(text, ("eps", "width", *AXES[: grid.ndim]))
    except ValueError as error:
        error.add_note(f"--initial also takes a file, or {_options.FAMILIES}")
        raise
    *coords, last = (grid.points(axis).view(-1, *[1] * (grid.ndim - 1 - axis)) for axis in range(grid.ndim))
    each = eps.view(*eps.shape, *[1] * grid.ndim)
    u0 = formula(each, each * potential.width(), *coords, last.expand(*eps.shape, *grid.shape))
    if not u0.isfinite().all():
        raise ValueError(f"the formula {text!r} is NaN or infinite somewhere on the grid")
    return u0
