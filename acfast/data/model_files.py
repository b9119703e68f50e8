"""Models as TOML files, which may also hold the grid, the starts and the times of a run."""

import dataclasses
import errno
import re
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from acfast import _checks
from acfast._output import PathLike
from acfast.data.starts import File, by_field
from acfast.formulas.syntax import as_text, nearest
from acfast.grid import Boundary, Dirichlet, Grid
from acfast.model import KEYWORDS, Model
from acfast.solvers import SCHEMES

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("models/*.toml"))}

_LARGEST = 2**20
_GRID = ("shape", "bounds", "spacing", "bc", "spectral")
_RUN: dict[str, Callable[[str, Any], Any]] = {
    "t_start": _checks.real,
    "t_end": _checks.real,
    "save_every": _checks.positive,
    "dt": _checks.positive,
    "rtol": _checks.positive,
    "scheme": lambda name, value: _checks.one_of(name, value, SCHEMES),
    "seed": _checks.integer,
    "batch": lambda name, value: _checks.integer(name, value, least=1),
    "dtype": lambda name, value: _checks.one_of(name, value, ("float32", "float64")),
}
_TOP = (*(key for key in KEYWORDS if key != "functions"), "grid", "initial", "run")
_PLACES = dict.fromkeys(_GRID, "under [grid]") | dict.fromkeys(_RUN, "under [run]")
_PLACES["energy"] = "at the top, before the first table"


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """What a file holds.

    Attributes:
        grid: Keywords of `Grid`, perhaps without the shape.
        initial: The start of each field that has one, as `Starts` takes them.
        run: Keywords of `simulate`, and the `seed`, `batch` and `dtype` of the starts.
    """

    model: Model
    grid: dict[str, Any]
    initial: dict[str, str | File]
    run: dict[str, Any]


def read_model(path: PathLike) -> Model:
    """The model in a TOML file, or the one of that name that acfast ships."""
    return read_model_file(path).model


def read_model_file(path: PathLike) -> ModelFile:
    """Likewise, with all else that the file holds. The paths in it start from its folder."""
    path = SHIPPED[path] if isinstance(path, str) and path in SHIPPED else Path(path)
    if not path.suffix and not path.is_file():
        hint = f"No such file or shipped model; {nearest(str(path), SHIPPED)}"
        raise FileNotFoundError(errno.ENOENT, hint, str(path))
    try:
        return _contents(_document(path), path.parent)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def read_boundary(text: Any) -> Boundary:
    """From `periodic`, `neumann`, `dirichlet` or `dirichlet:LOW:HIGH`."""
    try:
        match str(text).split(":"):
            case ["periodic" | "neumann" | "dirichlet"]:
                return text
            case ["dirichlet", low, high]:
                return Dirichlet(float(low), float(high))
    except ValueError:
        pass
    raise ValueError(f"bc must be periodic, neumann, dirichlet or dirichlet:LOW:HIGH, not {text!r}")


def _document(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            if len(text := file.read(_LARGEST + 1)) > _LARGEST:
                raise ValueError("a model file may have at most 1 MiB; put arrays in files of their own")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise ValueError("it is not text in UTF-8, as a TOML file must be") from None
    except RecursionError:
        raise ValueError("its lists or tables are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = f": {text.split(chr(10))[int(number[1]) - 1][:100]!r}" if number else ""
        hint = "; in TOML, a formula or a key such as n[4] stands in straight quotes"
        raise ValueError(f"{error}{line}{hint * str(error).startswith(('Invalid', 'Expected'))}") from None


def _contents(document: dict[str, Any], folder: Path) -> ModelFile:
    if "functions" in document:
        raise ValueError("a file cannot hold functions, which are Python; give them to acfast.Model")
    _require_known(document, _TOP, "")
    tables = {key: document.get(key, {}) for key in _TOP if key != "energy"}
    for key, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(f"{key} must be a table: a line [{key}], and below it lines of NAME = VALUE")
        if "energy" in table and "energy" not in document:
            raise ValueError(f"energy stands under [{key}], but belongs {_PLACES['energy']}")
    grid, initial, run = (tables.pop(key) for key in ("grid", "initial", "run"))

    for name, value in tables["parameters"].items():
        if isinstance(value, str):
            raise ValueError(
                f"the parameter {name} must be a number without quotes; a formula goes under [terms]"
            )
    # A coefficient that is a formula needs no grid as a term, so the model serves every grid.
    given, tables["coefficients"] = tables["coefficients"], {}
    for name, value in given.items():
        if isinstance(source := _source(f"the coefficient {name}", value, folder), File):
            tables["coefficients"][name] = source.read().numpy()
        elif name in tables["terms"]:
            raise ValueError(f"the name {name!r} is given twice, as a term and as a coefficient")
        else:
            tables["terms"][name] = source
    model = Model(energy=document.get("energy"), **tables)

    _require_known(run, _RUN, " under [run]")
    if "dt" in run and "rtol" in run:
        raise ValueError("give dt or rtol, not both")
    starts = {name: _source(f"the start of {name}", value, folder) for name, value in initial.items()}
    return ModelFile(
        model, _grid(grid), by_field(model, starts), {k: _RUN[k](k, value) for k, value in run.items()}
    )


def _require_known(table: dict[str, Any], keys: Collection[str], where: str) -> None:
    for key in table:
        if key not in keys:
            hint = f"it belongs {_PLACES[key]}" if key in _PLACES else nearest(key, keys)
            raise ValueError(f"there is no key {key!r}{where or ' at the top'}; {hint}")


def _source(what: str, value: Any, folder: Path) -> str | File:
    if type(value) not in (str, int, float):
        raise ValueError(f"{what} must be a number, or text in quotes, not {value!r}")
    return File.named_by(text := as_text(what, value), folder) or text


def _grid(table: dict[str, Any]) -> dict[str, Any]:
    _require_known(table, _GRID, " under [grid]")
    if "bc" in table:
        table["bc"] = (
            list(map(read_boundary, bc)) if isinstance(bc := table["bc"], list) else read_boundary(bc)
        )
    lists = [v for k, v in table.items() if isinstance(v, list) and (k != "bounds" or np.ndim(v) > 1)]
    keywords: dict[str, Any] = {"shape": [1] * max(map(len, lists), default=1)} | table
    shape = Grid(**keywords).shape
    return table | {"shape": shape} if "shape" in table else table
