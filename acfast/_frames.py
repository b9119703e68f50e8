"""The frames of a run as plain data, which is all that the code that writes or draws them needs."""

import dataclasses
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
        u: The field, `(*batch, frames, *grid.shape)`.
        energy: Its energy, `(*batch, frames)`.
        dt: The step, or None if steps adapted to `rtol`.
        steps: How many steps were taken, if that is known.
        seed: The seed of the initial fields, if the command line or a data set drew them.
        initial: Their families, formula or file, likewise.
    """

    t: Any
    u: Any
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
            f"{type(self).__name__}(u of shape {tuple(self.u.shape)}, {len(self.t)} frames, "
            f"{self.equation}, {self.grid})"
        )

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(self.energy.shape[:-1])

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
        return dataclasses.replace(self, u=self.u[place], energy=self.energy[place], equation=equation)


def member_index(index: int, count: int) -> int:
    """`index` among `count` members. A negative one counts from the end."""
    if not -count <= _checks.integer("member", index, least=-(2**63)) < count:
        raise ValueError(f"there is no member {index}: the run has {count}, numbered from 0")
    return int(index) % count


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)
