"""What `--initial` means: for each field a family, a file or a formula. A file may also set the grid and model."""

import argparse
import math
import os
import re
from typing import Any

import numpy as np
import torch

from acfast import _checks
from acfast.cli import _options
from acfast.data.folders import stored_runs
from acfast.data.starts import File, Starts, by_field
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.model import Model
from acfast.solution import Solution

_READING = ("variable", "values", "threshold")


def problem(options: argparse.Namespace, default: str | None = "noise") -> tuple[Model, Grid, Any]:
    """The model, the grid and the start, which is one field for an `Equation`, and a dict of them otherwise.

    Without `--initial`, an `Equation` starts from `default`, if there is one. `options.note` becomes what
    a run keeps of its start.
    """
    saved = _saved_run(options)
    base = saved.equation if saved else None
    model = _options.model(options, None if options.equation and not isinstance(base, Equation) else base)
    if isinstance(model, Equation) and not options.initial:
        if default is None:
            options.note = None
            require_memory(options, grid := _options.grid(options, model), 1, _dtype(options))
            return model, grid, None
        options.initial = [[default]]
    starts = _starts(options, model)
    arrays = [(starts.files[name], values.shape) for name, values in starts.arrays.items()]
    if arrays:
        grid = _grid_of_file(options, model, arrays[0][0], tuple(arrays[0][1]), saved.grid if saved else None)
    else:
        grid = _options.grid(options, model)
    dtype = _dtype(options, next(iter(saved.fields.values())).dtype if saved else None)
    return model, grid, _drawn(options, model, grid, starts, dtype)


def field(options: argparse.Namespace, equation: Equation, grid: Grid) -> Any:
    """The initial field, on a grid that is already settled."""
    options.initial = options.initial or [["noise"]]
    return _drawn(options, equation, grid, _starts(options, equation), _dtype(options))


def texts(options: argparse.Namespace, model: Model) -> dict[str, str]:
    """The start that the flags give to each field. Of two, the later counts."""
    return {
        field: start
        for name, text in _given(options)
        for field, start in _assigned(model, name, text).items()
    }


def turns(options: argparse.Namespace, model: Model) -> dict[str, list[str]] | None:
    """For a data set, the starts that each field takes in turn. None leaves an `Equation` its default."""
    given: dict[str, list[str]] = {}
    for word in options.initial or []:
        for field, start in _assigned(model, *_named(word)).items():
            given.setdefault(field, []).append(start)
    if isinstance(model, Equation):
        return given or None
    return {
        field: [str(start)] for field, start in (options.file.initial if options.file else {}).items()
    } | given


def _assigned(model: Model, name: str | None, text: str) -> dict[str, str]:
    if name or len(model.evolving) == 1:
        return by_field(model, {name or model.evolving[0]: text})
    if (file := File.named_by(text)) and file.has_names and not file.options:
        return {field: f"{text}:variable={field}" for field in model.evolving}
    raise ValueError(
        f"the model has the fields {', '.join(model.evolving)}; say which one starts so, "
        f"as in --initial {model.evolving[0]}={text}"
    )


def note(model: Model, starts: dict[str, Any]) -> str:
    """What a run keeps of its starts."""
    if isinstance(model, Equation):
        return str(starts["u"])
    return "; ".join(f"{name}={' '.join(str(text).split())}" for name, text in starts.items())


def _named(text: str) -> tuple[str | None, str]:
    """The two sides of FIELD=START."""
    match = None if os.path.isfile(text) else re.fullmatch(r"\s*(\w+)\s*=(?!=)\s*(.*)", text, re.DOTALL)
    return (match[1], match[2]) if match else (None, text)


def _given(options: argparse.Namespace) -> list[tuple[str | None, str]]:
    pairs: list[tuple[str | None, str]] = []
    for words in options.initial or []:
        pairs += map(_named, [words] if isinstance(words, str) else words)
        if (
            not isinstance(words, str)
            and len(words) > 1
            and not all(name for name, _ in pairs[-len(words) :])
        ):
            raise ValueError(
                f"--initial takes one start, or several as FIELD=START; put {' '.join(words)!r} in quotes"
            )
    return pairs


def _saved_run(options: argparse.Namespace) -> Solution | None:
    """The first among the starts, without its frames."""
    given = [text for _, text in _given(options)] or (options.file.initial.values() if options.file else [])
    files = (text if isinstance(text, File) else File.named_by(text) for text in given)
    run = next((file for file in files if file and file.is_run), None)
    return run and stored_runs(run.path)[0].solution(frames=slice(0))


def _starts(options: argparse.Namespace, model: Model) -> Starts:
    given: dict[str, Any] = texts(options, model)
    noted, reading = dict(given), _options.given(options, *_READING)
    files = {name: file for name, text in given.items() if (file := File.named_by(text))}
    if reading and not files:
        raise ValueError(f"--{next(iter(reading))} is only for an --initial that is a file")
    if options.variable and any("variable" in file.options for file in files.values()):
        raise ValueError(
            "--variable is only for an --initial that gives one field, and names no variable itself"
        )
    given |= {name: file._replace(options=reading | file.options) for name, file in files.items()}
    defaults = options.file.initial if options.file else {}
    starts = Starts(model, defaults | given)
    options.note = note(model, defaults | noted)
    return starts


def _drawn(options: argparse.Namespace, model: Model, grid: Grid, starts: Starts, dtype: torch.dtype) -> Any:
    batch = _batch(options, model, grid, starts)
    require_memory(options, grid, math.prod(batch) * len(model.fields), dtype)
    fields = starts(grid, batch, options.seed or 0, dtype)
    return fields["u"] if isinstance(model, Equation) else fields


def _dtype(options: argparse.Namespace, default: torch.dtype | None = None) -> torch.dtype:
    return getattr(torch, options.dtype) if options.dtype else default or torch.float32


def _batch(options: argparse.Namespace, model: Model, grid: Grid, starts: Starts) -> tuple[int, ...]:
    flag = "--" if isinstance(model, Equation) else ""
    shapes = {flag + name: np.shape(value) for name, value in model.parameters.items()}
    shapes["--batch"] = () if options.batch is None else (_checks.integer("--batch", options.batch, least=1),)
    shapes |= {name: np.shape(values)[: -grid.ndim] for name, values in model.coefficients.items()}
    shapes |= {
        str(starts.files[name].path): values.shape[: -grid.ndim] for name, values in starts.arrays.items()
    }
    shapes = {name: tuple(shape) for name, shape in shapes.items() if shape}
    if len(set(shapes.values())) > 1:
        counts = " and ".join(f"{name} has {math.prod(shape)}" for name, shape in shapes.items())
        raise ValueError(f"the numbers of members differ: {counts}")
    return next(iter(shapes.values()), ())


def require_memory(options: argparse.Namespace, grid: Grid, fields: int, dtype: torch.dtype) -> None:
    """Refuse a grid before its first field is made. Drawing one takes a few copies in float64."""
    lean = getattr(options, "scheme", None) == "imex-euler" or getattr(options, "device", "cpu") != "cpu"
    size = grid.size * max(fields * dtype.itemsize * (6 if lean else 22), fields * dtype.itemsize + 24)
    shape = " x ".join(map(str, grid.shape))
    remedy = "use a smaller grid or batch" + ("" if options.shape or options.file else ", or a larger eps")
    _checks.fits_in_memory(f"a run on {shape} points", size, remedy)


def _grid_of_file(
    options: argparse.Namespace, model: Model, file: File, sizes: tuple[int, ...], saved: Grid | None
) -> Grid:
    """The last axes of the file's field are the grid, and the others a batch."""
    found = f"{file.path} holds a field of shape {sizes}{', width first' * file.is_image}"
    ndim = saved.ndim if saved else len(sizes) if file.is_image else _options.ndim(options)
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
    square_pixels = [(0, n / max(shape)) for n in shape] if file.is_image else None
    return _options.grid(options, model, saved, shape, square_pixels)
