"""From what a user asks of a solver, to a system and its first field."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import as_field, as_parameter
from acfast._traced_potential import fastest_form
from acfast._tracing import is_mapped
from acfast.equations import Equation
from acfast.grid import Grid, decode
from acfast.model import Model, require_model
from acfast.phases import phases, warn_if_coarse
from acfast.potentials import BulkEnergy
from acfast.systems.base import System
from acfast.systems.binding import bound, starts_of
from acfast.systems.gradient_flow import GradientFlow
from acfast.systems.mobility import mobility_operator
from acfast.systems.sources import Function
from acfast.systems.traced_source import source_for
from acfast.systems.typed import as_typed


class Problem(NamedTuple):
    """`u0` has its `batch` axes flattened into one.

    Attributes:
        example: An array of the kind that the user gave.
        is_named: Whether the user gets a dict of fields, and not the one field.
    """

    system: System
    u0: Tensor
    batch: tuple[int, ...]
    example: Any
    is_named: bool

    def unflatten(self, values: Tensor) -> Tensor:
        return values.view((*self.batch, *values.shape[1:]))

    def presented(self, u: Tensor, t: float, convert: Callable[[Tensor], Any] = lambda x: x) -> Any:
        """The state `u` as the user gets it."""
        named = self.system.named(u[:, None], [t])
        fields = {name: convert(self.unflatten(frames[:, 0])) for name, frames in named.items()}
        return fields if self.is_named else fields.popitem()[1]


def pose(
    model: Model,
    grid: Grid,
    u0: Any,
    device: Any,
    span: tuple[float, float],
    may_be_random: bool = False,
) -> Problem:
    """The problem for the times of `span`. Its source is refused if it is random, unless it `may_be_random`.

    A model of the form that the tuned kernels have is run by those, and any other is compiled.
    """
    starts = starts_of(require_model(model), u0)
    tensors = [start for start in starts.values() if isinstance(start, Tensor)]
    if any(map(is_mapped, tensors)):
        raise TypeError(
            "the solvers look at the field to choose their steps, so vmap does not apply; pass a batch"
        )
    is_named = isinstance(u0, Mapping) or len(model.fields) > 1
    if isinstance(model, Equation) and not isinstance(model.mobility, str):
        return Problem(
            *_gradient_flow(model, grid, starts["u"], device, span, may_be_random), starts["u"], is_named
        )
    if isinstance(model, Equation):
        model = as_typed(model, grid, starts["u"], span)
    system, first, batch = bound(model, grid, starts, device, span[0])
    example = first if tensors else None
    return Problem(system, first, batch, example if isinstance(u0, Mapping) else u0, is_named)


def _gradient_flow(
    equation: Equation, grid: Grid, u0: Any, device: Any, span: tuple[float, float], may_be_random: bool
) -> tuple[System, Tensor, tuple[int, ...]]:
    field = as_field(u0, grid, "u0")
    parameters = {"eps": equation.eps, "mobility": equation.mobility}
    if device is not None:
        field = field.to(_checks.device("device", device))
        parameters = {
            name: p.to(field.device) if isinstance(p, Tensor) else p for name, p in parameters.items()
        }
    operator, factor = mobility_operator(equation, grid)
    parameters["mobility"] = (
        parameters["mobility"] if factor is None else _times(parameters["mobility"], factor)
    )
    eps, mobility = (
        p.reshape(-1) if isinstance(p := as_parameter(name, value, field, grid), Tensor) else p
        for name, value in parameters.items()
    )
    values = _values(field.detach(), grid)
    if (potential := fastest_form(equation.potential, field)) is not equation.potential:
        vars(equation := copy.copy(equation)).update(potential=potential)
    _require_within_domain(potential, values, field.dtype)
    batch, zero, source = tuple(field.shape[: -grid.ndim]), field.new_zeros(()), None
    if field.numel():
        warn_if_coarse(equation, grid, stacklevel=5)
    if function := getattr(equation, "source", None):
        with torch.device("cpu"):
            coords = [x.to(zero if zero.is_mps else zero.double()) for x in grid.coords()]
        source = source_for(Function(function, coords, batch), grid, *span, may_be_random)
    scale = abs(sum(phases(equation) or [0.0])) / 2
    flow = GradientFlow(grid, potential, operator, eps, mobility, zero, source, scale=scale)
    return flow, potential.inside(field.reshape(-1, *grid.shape)), batch


def _times(mobility: Any, factor: float | Tensor) -> Any:
    if isinstance(factor, Tensor):
        return torch.as_tensor(mobility, dtype=torch.float64) * factor
    return mobility * factor


def _values(field: Tensor, grid: Grid) -> list[float]:
    """The extremes of the field, and the values on its Dirichlet walls."""
    values = [float(x) for x in field.aminmax()] if field.numel() else []
    if not all(map(math.isfinite, values)):
        raise ValueError("u0 must be finite, but it holds NaN or infinite values")
    return values + [
        v for axis in decode(grid.code) if axis.boundary == "dirichlet" for v in (axis.low, axis.high)
    ]


def _require_within_domain(potential: BulkEnergy, values: list[float], dtype: torch.dtype) -> None:
    """A value may lie on the edge, as its dtype rounds that."""
    low, high = potential.domain
    if (low, high) == (-math.inf, math.inf) or not values:
        return
    ends = torch.tensor([low, min(values), max(values), high], dtype=dtype, device="cpu")
    if (ends.diff() < 0).any():
        raise ValueError(
            f"{potential} takes values from {low:g} to {high:g}, "
            f"but those of u0 and the walls run from {min(values):g} to {max(values):g}"
        )
