"""The initial fields of a model from text: for each field a family, a number, a formula or a file."""

import contextlib
import graphlib
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._frames import AXES
from acfast.data import fields
from acfast.data.families import FAMILIES, Family, is_family, read_options
from acfast.data.formulas import Formula
from acfast.data.images import IMAGES
from acfast.equations import Equation
from acfast.formulas.syntax import nearest
from acfast.grid import Grid
from acfast.model import Model
from acfast.phases import interface_width
from acfast.potentials import DoubleWell

_WITH_OPTIONS = re.compile(r"(.*?\.\w+):(\w+=.*)", re.DOTALL)


class File(NamedTuple):
    """A file that holds a field, and how to read it, as in `alloy.tif:threshold=128,phases=0.1:0.9`."""

    path: Path
    options: dict[str, Any]

    @classmethod
    def named_by(cls, text: str, folder: Path = Path()) -> "File | None":
        """None if `text` is something else. A relative path starts from `folder`."""
        name, given = match.groups() if (match := _WITH_OPTIONS.fullmatch(text)) else (text, "")
        path = folder / name
        known = path.suffix.lower() in (*fields.ARRAYS, *IMAGES, *fields.RUNS)
        if known or (path.suffix[1:].isalpha() and os.path.isfile(path)):
            return cls(
                path, read_options(f"the file {name}", given, ("threshold", "phases"), ("variable", "values"))
            )
        return None

    def __str__(self) -> str:
        items = (f"{k}={':'.join(map(str, v)) if k == 'phases' else v}" for k, v in self.options.items())
        return f"{self.path}:{','.join(items)}".removesuffix(":")

    @property
    def is_run(self) -> bool:
        return self.path.suffix.lower() in fields.RUNS

    @property
    def has_names(self) -> bool:
        return self.is_run or self.path.suffix.lower() in (".npz", ".mat")

    @property
    def is_image(self) -> bool:
        return self.path.suffix.lower() in IMAGES

    def read(self, model: Model | None = None, name: str | None = None) -> Tensor:
        """Pictures and masks span the phases of an `Equation`, or else 0 to 1. An array called `name` comes first."""
        options = dict(self.options)
        phases = options.pop("phases", None)
        if phases and "threshold" not in options and options.setdefault("values", "stretch") == "keep":
            raise ValueError(f"give phases or values=keep for {self.path}, not both")
        onto = model if isinstance(model, Equation) and not phases else DoubleWell(phases or (0.0, 1.0))
        if name and self.has_names and "variable" not in options and not isinstance(model, Equation):
            with contextlib.suppress(ValueError):
                return fields.read_field(self.path, onto, variable=name, **options)
        return fields.read_field(self.path, onto, **options)


def field_seed(model: Model, name: str, seed: int) -> int:
    """A seed for each field. The only field that evolves takes `seed` itself."""
    if model.evolving == (name,):
        return seed
    return int(np.random.SeedSequence([seed, zlib.crc32(name.encode())]).generate_state(1, np.uint64)[0]) >> 1


def by_field(model: Model, texts: Mapping[str, Any]) -> dict[str, Any]:
    """A group's start serves those of its fields that have none of their own."""
    for name in texts:
        if name not in model.fields and name not in model.groups:
            raise ValueError(
                f"the model has no field {name!r} to start; {nearest(name, [*model.fields, *model.groups])}"
            )
    shared = {name: texts[group] for group, names in model.groups.items() if group in texts for name in names}
    return {name: (shared | dict(texts))[name] for name in model.fields if name in texts or name in shared}


class Starts:
    """Reads and checks the starts once, and then draws them on any grid.

    A formula may use `x`, `y`, `z`, the model's parameters and the other starts. For the fields of a group, `i` counts
    from 1. For an `Equation`, `width` is that of its interfaces.

    Attributes:
        texts: The start of each field.
        files: Those that are files.
        arrays: What those hold.
    """

    def __init__(self, model: Model, texts: Mapping[str, str | File]) -> None:
        self._model, self.texts = model, by_field(model, texts)
        if missing := [name for name in model.evolving if name not in self.texts]:
            raise ValueError(
                f"the field {missing[0]} has no start; give one with --initial {missing[0]}=..., or under [initial]"
            )
        self.files: dict[str, File] = {}
        self._numbers = dict(model.parameters)
        if isinstance(model, Equation) and re.search(r"\bwidth\b", str(self.texts["u"])):
            self._numbers["width"] = interface_width(model)
        self._families: dict[str, Family] = {}
        self._formulas: dict[str, Formula] = {}
        for name, text in self.texts.items():
            if file := text if isinstance(text, File) else File.named_by(text):
                self.files[name] = file
            elif is_family(text):
                self._families[name] = Family(text, model)
            else:
                self._formulas[name] = self._formula(name, text)
        self.arrays = {name: file.read(model, name) for name, file in self.files.items()}
        needs = {
            name: set(formula.variables) & set(self._formulas) for name, formula in self._formulas.items()
        }
        try:
            self._order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"the starts use each other in a circle: {', '.join(error.args[1])}") from None

    def __call__(
        self, grid: Grid, batch: tuple[int, ...], seed: int, dtype: torch.dtype
    ) -> dict[str, Tensor]:
        """Each of the shape `(*batch, *grid.shape)`."""
        model, made = self._model, dict(self.arrays)
        for name, values in self.arrays.items():
            if values.shape[-grid.ndim :] != grid.shape:
                found = (
                    f"{self.files[name].path} holds a field of shape {tuple(values.shape)}, not {grid.shape}"
                )
                raise ValueError(f"{found}; if it has the same spacing, give its --shape")
        eps = torch.as_tensor(model.eps, dtype=torch.float64) if isinstance(model, Equation) else None
        for name, family in self._families.items():
            made[name] = family(grid, batch or None, field_seed(model, name, seed), eps, dtype)
        known = {
            name: torch.as_tensor(value, dtype=torch.float64).reshape(*np.shape(value), *[1] * grid.ndim)
            for name, value in self._numbers.items()
        }
        known |= {AXES[a]: grid.points(a).view(-1, *[1] * (grid.ndim - 1 - a)) for a in range(grid.ndim)}
        for name in self._order:
            formula = self._formulas[name]
            if absent := set(formula.variables) - known.keys() - made.keys():
                raise ValueError(
                    f"the formula {formula.text!r} uses {max(absent)}, but there is no such axis"
                )
            made[name] = formula(
                *((known | made)[used].double() for used in formula.variables), torch.zeros(())
            )
            if not made[name].isfinite().all():
                raise ValueError(f"the formula {formula.text!r} is NaN or infinite somewhere on the grid")
        return {name: made[name].to(dtype).expand(*batch, *grid.shape) for name in self.texts}

    def _formula(self, name: str, text: str) -> Formula:
        text, names = " ".join(text.split()), (*AXES, *self._numbers, *self.texts)
        group = next((group for group in self._model.groups.values() if name in group), ())
        place = {"i": group.index(name) + 1.0} if group and "i" not in names else {}
        try:
            Formula(text, names, place)
        except ValueError as error:
            error.add_note(f"a start also takes a file, or {', '.join(FAMILIES)}")
            raise
        return Formula(text, tuple(used for used in names if used in re.findall(r"\w+", text)), place)
