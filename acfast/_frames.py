"""The frames of a run as plain data, which is all that the code that writes or draws them needs."""

import dataclasses
import difflib
import math
from typing import Any, Self

import numpy as np
import torch

from acfast import _checks
from acfast.equations import Equation
from acfast.grid import Grid

AXES = ("x", "y", "z")

UNCONVERGED = "unconverged"
"""The `scheme` of a search for a steady state that fell short."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """The frames of a run, as tensors or as NumPy arrays, and how they were made.

    Attributes:
        t: The time of each frame, `(frames,)`, in float64.
        fields: Each field by its name, `(*batch, frames, *grid.shape)`. `run["c"]` is `run.fields["c"]`.
        energy: Their energy, `(*batch, frames)`, or None if the model has none.
        dt: The step, or None if steps adapted to `rtol`.
        steps: How many steps were taken, if that is known.
        seed: The seed of the initial fields, if the command line or a data set drew them.
        initial: Their families, formula or file, likewise.
    """

    t: Any
    fields: dict[str, Any]
    energy: Any
    grid: Grid
    equation: Equation
    scheme: str
    dt: float | None
    rtol: float | None = None
    steps: int | None = None
    seed: int | None = None
    initial: str | None = None

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(self.fields)} of shape {self.shape}, {len(self.t)} frames, "
            f"{self.equation}, {self.grid})"
        )

    def __getitem__(self, name: str) -> Any:
        if isinstance(name, str) and name in self.fields:
            return self.fields[name]
        nearest = "".join(
            f" (did you mean {n!r}?)" for n in difflib.get_close_matches(str(name), self.fields, 1)
        )
        raise KeyError(f"the run has no field {name!r}{nearest}; its fields are {', '.join(self.fields)}")

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    @property
    def u(self) -> Any:
        """The field of a model that has only one."""
        first, *others = self.fields
        if others:
            raise AttributeError(
                f"the run has the fields {', '.join(self.fields)}; choose one, as in run[{first!r}]"
            )
        return self.fields[first]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of each field."""
        return tuple(next(iter(self.fields.values())).shape)

    @property
    def batch(self) -> tuple[int, ...]:
        return self.shape[: -self.grid.ndim - 1]

    def member(self, index: int) -> Self:
        """One trajectory, counted along the flattened batch axes."""
        place = tuple(map(int, np.unravel_index(member_index(index, math.prod(self.batch)), self.batch)))
        if not self.batch:
            return self
        eps, mobility = (
            torch.as_tensor(value).expand(self.batch)[place] if getattr(value, "ndim", 0) else value
            for value in (self.equation.eps, self.equation.mobility)
        )
        equation = dataclasses.replace(self.equation, eps=eps, mobility=mobility)
        fields = {name: field[place] for name, field in self.fields.items()}
        energy = None if self.energy is None else self.energy[place]
        return dataclasses.replace(self, fields=fields, energy=energy, equation=equation)


def member_index(index: int, count: int) -> int:
    """`index` among `count` members. A negative one counts from the end."""
    if not -count <= _checks.integer("member", index, least=-(2**63)) < count:
        raise ValueError(f"there is no member {index}: the run has {count}, numbered from 0")
    return int(index) % count


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)
