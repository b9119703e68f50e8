"""The families of `acfast.initial` by name, such as `droplets:count=5,radius=0.1:0.2`, fitted to a model."""

import inspect
import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from acfast import _checks, initial
from acfast._arrays import PerMember
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.model import Model
from acfast.phases import value_range

FAMILIES = {
    name: function
    for name, function in vars(initial).items()
    if inspect.isfunction(function) and name[0] != "_" and "seed" in inspect.signature(function).parameters
}


def is_family(text: str) -> bool:
    return text.partition(":")[0].strip() in FAMILIES


def read_options(
    owner: str, text: str, numeric: Collection[str], words: Collection[str] = ()
) -> dict[str, Any]:
    """Those of `text`, such as `count=5,radius=0.1:0.2`. The `words` are options whose values stay text."""
    options: dict[str, Any] = {}
    for item in text.split(",") if text else []:
        key, _, value = (part.strip() for part in item.partition("="))
        if key in words:
            options[key] = value
        elif key not in numeric:
            raise ValueError(f"{owner} has no option {key!r}; it has {', '.join([*numeric, *words])}")
        else:
            try:
                numbers = [int(x) if x.isdecimal() else float(x) for x in value.split(":")]
            except ValueError:
                raise ValueError(
                    f"the {key} of {owner} must be a number or LOW:HIGH, not {value!r}"
                ) from None
            options[key] = numbers[0] if len(numbers) == 1 else numbers
    if "phases" in options:
        options["phases"] = _checks.interval(f"the phases of {owner}", options["phases"])
    return options


class Family:
    """Draws fields with the interface width of an `Equation`, and maps them onto its phases unless `text` gives a mean.

    Other models do not tell those. Their interfaces are 1.5 cells wide, and their phases are ±1. The options `eps`
    and `phases` set both for any model.
    """

    def __init__(self, text: str, model: Model) -> None:
        name, _, given = (part.strip() for part in text.partition(":"))
        self._function = FAMILIES[_checks.one_of("an initial family", name, FAMILIES)]
        parameters = inspect.signature(self._function).parameters
        offered = [key for key, p in parameters.items() if p.kind is p.KEYWORD_ONLY and key != "dtype"]
        self._options = read_options(f"the family {name}", given, [*offered, "phases"])
        self._has_width = "eps" in offered
        self._width = model.potential.width() if self._has_width and isinstance(model, Equation) else None
        fitted = value_range(model) if isinstance(model, Equation) and "mean" not in self._options else None
        self._phases = self._options.pop("phases", fitted or (-1.0, 1.0))

    def __call__(
        self, grid: Grid, batch: initial.Batch, seed: int, eps: PerMember | None, dtype: torch.dtype
    ) -> Tensor:
        """`eps` takes the place of an `Equation`'s."""
        options = dict(self._options)
        if self._width == math.inf:  # a convex potential has no interfaces, so only the box offers a length
            options.setdefault("eps", max(high - low for low, high in grid.bounds) / 50)
        elif self._has_width:
            options.setdefault(
                "eps", eps * self._width if self._width and eps is not None else 1.5 * max(grid.spacing)
            )
        try:
            u = self._function(grid, batch, seed, dtype=dtype, **options)
        except TypeError as error:  # the options came as text
            raise ValueError(str(error)) from None
        low, high = self._phases
        if (low, high) == (-1, 1):
            return u
        is_between = bool((u.abs() <= 1).all())
        u.mul_((high - low) / 2).add_((high + low) / 2)
        return u.clamp_(low, high) if is_between else u  # round-off must not carry a phase out of F's domain
