"""The families of `acfast.initial` by name, such as `droplets:count=5,radius=0.1:0.2`, fitted to a potential."""

import inspect
from typing import Any

import torch
from torch import Tensor

from acfast import _checks, initial
from acfast.grid import Grid
from acfast.potentials import BulkEnergy, DoubleWell

FAMILIES = {
    name: function
    for name, function in vars(initial).items()
    if inspect.isfunction(function) and name[0] != "_" and "seed" in inspect.signature(function).parameters
}


def phases(potential: BulkEnergy) -> tuple[float, float]:
    """The outermost minima of `potential`, or ±1 if it has not two."""
    if isinstance(potential, DoubleWell):
        return potential.wells
    try:
        minima = potential.minima()
    except ValueError:  # a loaded run lacks its Python function
        minima = []
    return (minima[0], minima[-1]) if len(minima) > 1 else (-1.0, 1.0)


class Family:
    """Draws fields for the phases ±1 and maps them onto those of `potential`, unless `text` gives their mean."""

    def __init__(self, text: str, potential: BulkEnergy) -> None:
        name, _, given = text.partition(":")
        self._function = FAMILIES[_checks.one_of("an initial family", name, FAMILIES)]
        parameters = inspect.signature(self._function).parameters
        offered = [key for key, p in parameters.items() if p.kind is p.KEYWORD_ONLY and key != "dtype"]
        self._options: dict[str, Any] = {}
        for item in given.split(",") if given else []:
            key, _, value = (part.strip() for part in item.partition("="))
            if key not in offered:
                raise ValueError(
                    f"the family {name} has no option {key!r}; it has {', '.join(offered) or 'none'}"
                )
            try:
                numbers = [int(x) if x.isdecimal() else float(x) for x in value.split(":")]
            except ValueError:
                raise ValueError(f"{name}'s {key} must be a number or LOW:HIGH, not {value!r}") from None
            self._options[key] = numbers[0] if len(numbers) == 1 else numbers
        self._needs_eps = "eps" in offered
        self._phases = (-1.0, 1.0) if "mean" in self._options else phases(potential)

    def __call__(self, grid: Grid, batch: int | None, seed: int, eps: float, dtype: torch.dtype) -> Tensor:
        options = ({"eps": eps} if self._needs_eps else {}) | self._options
        try:
            u = self._function(grid, batch, seed, dtype=dtype, **options)
        except TypeError as error:  # the options came as text
            raise ValueError(str(error)) from None
        low, high = self._phases
        return u if (low, high) == (-1, 1) else u.mul_((high - low) / 2).add_((high + low) / 2)
