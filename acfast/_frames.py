"""The frames of a run as plain data, which is all that the code that writes or draws them needs."""

import dataclasses
import math
from collections.abc import Container, Mapping
from typing import Any, Self

import numpy as np
import torch

from acfast import _checks
from acfast.formulas.syntax import nearest
from acfast.grid import Grid
from acfast.model import Model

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
    equation: Model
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
        raise KeyError(f"the run has no field {name!r}; {nearest(str(name), self.fields)}")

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

        def own(values: Mapping[str, Any], core: tuple[int, ...] = ()) -> dict[str, Any]:
            return {
                name: spread(value, self.batch, core)[place] if np.ndim(value) > len(core) else value
                for name, value in values.items()
            }

        equation = self.equation.with_parameters(**own(self.equation.parameters))
        if equation.coefficients:
            equation = equation.replace(coefficients=own(equation.coefficients, self.grid.shape))
        fields = {name: field[place] for name, field in self.fields.items()}
        energy = None if self.energy is None else self.energy[place]
        return dataclasses.replace(self, fields=fields, energy=energy, equation=equation)


def spread(value: Any, batch: tuple[int, ...], core: tuple[int, ...] = ()) -> Any:
    """A parameter, or with the grid's shape as `core` a coefficient, as one for each member of `batch`.

    With fewer axes than the batch, it belongs to the last of them if it fits there, and else to the first.
    """
    value = value if isinstance(value, torch.Tensor) else np.asarray(value)
    own = tuple(value.shape[: max(0, value.ndim - len(core))])
    if math.prod(own) == 1:
        value = value.reshape(value.shape[len(own) :])
    elif any(n not in (1, m) for n, m in zip(own[::-1], batch[::-1], strict=False)):
        value = value.reshape(*own, *[1] * (len(batch) - len(own)), *value.shape[len(own) :])
    return (torch if isinstance(value, torch.Tensor) else np).broadcast_to(value, (*batch, *core))


def constants(model: Model, grid: Grid, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The parameters in float64, and the coefficients. Those that differ among members have the axes of `batch`."""

    def array(value: np.ndarray, core: tuple[int, ...] = ()) -> np.ndarray:
        return spread(value, batch if value.ndim > len(core) else (), core)

    parameters = {name: array(as_array(p).astype(np.float64)) for name, p in model.parameters.items()}
    return parameters | {name: array(as_array(c), grid.shape) for name, c in model.coefficients.items()}


def names_of(model: Model) -> tuple[str, ...]:
    """The user's names for the arrays of a run."""
    return (*model.fields, *model.parameters, *model.coefficients)


def unused(name: str, taken: Container[str]) -> str:
    """A `name` of acfast's own, such as `energy`, with underscores added if it is one of the user's too."""
    while name in taken:
        name += "_"
    return name


def member_index(index: int, count: int) -> int:
    """`index` among `count` members. A negative one counts from the end."""
    if not -count <= _checks.integer("member", index, least=-(2**63)) < count:
        raise ValueError(f"there is no member {index}: the run has {count}, numbered from 0")
    return int(index) % count


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)
