"""The families of `acfast.initial` by name, such as `droplets:count=5,radius=0.1:0.2`, fitted to an equation."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor

from acfast import _checks, initial
from acfast._arrays import PerMember
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.phases import value_range

FAMILIES = {
    name: function
    for name, function in vars(initial).items()
    if inspect.isfunction(function) and name[0] != "_" and "seed" in inspect.signature(function).parameters
}


class Family:
    """Draws fields with the interface width of `equation`, and maps them onto its phases unless `text` gives a mean."""

    def __init__(self, text: str, equation: Equation) -> None:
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
        self._width = equation.potential.width() if "eps" in offered else None
        self._phases = (-1.0, 1.0) if "mean" in self._options else value_range(equation)

    def __call__(
        self, grid: Grid, batch: int | None, seed: int, eps: PerMember, dtype: torch.dtype
    ) -> Tensor:
        """`eps` takes the place of the equation's."""
        options = dict(self._options)
        if self._width == math.inf:  # a convex potential has no interfaces, so only the box offers a length
            options.setdefault("eps", max(high - low for low, high in grid.bounds) / 50)
        elif self._width:
            options.setdefault("eps", eps * self._width)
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
