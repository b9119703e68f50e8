"""From what a user asks a solver, to a `Flow` and its first field."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import as_field, as_parameter
from acfast._tracing import is_mapped
from acfast.equations import Equation, require_equation
from acfast.grid import Grid, decode
from acfast.solvers.flow import Flow
from acfast.solvers.stability import Interval


def resolving_shape(equation: Equation, sides: Sequence[float]) -> tuple[int, ...]:
    """A shape with small factors, on which the interfaces of `equation` move freely in a box with those `sides`."""
    spacing = _interface_width(require_equation(equation)) / 1.5
    counts = [max(_checks.positive("each of the sides", side) / spacing, 16) for side in sides]
    return tuple(min(odd << max(math.ceil(math.log2(n / odd)), 0) for odd in (1, 3, 5)) for n in counts)


def pose(equation: Equation, grid: Grid, u0: Any, device: Any) -> tuple[Flow, Tensor, Interval]:
    """The flow, its field with the batch flattened, and the range of that field and of the wall values."""
    if is_mapped(field := as_field(u0, grid, "u0")):
        raise TypeError(
            "the solvers look at the field to choose their steps, so vmap does not apply; pass a batch"
        )
    parameters = {"eps": require_equation(equation).eps, "mobility": equation.mobility}
    if device is not None:
        field = field.to(_checks.device("device", device))
        parameters = {
            name: p.to(field.device) if isinstance(p, Tensor) else p for name, p in parameters.items()
        }
    eps, mobility = (
        p.reshape(-1) if isinstance(p := as_parameter(name, value, field, grid), Tensor) else p
        for name, value in parameters.items()
    )
    if (potential := equation.potential.suited_to(field)) is not equation.potential:
        vars(equation := copy.copy(equation)).update(potential=potential)
    flow = Flow(equation, grid, tuple(field.shape[: -grid.ndim]), eps, mobility, field.new_zeros(()))
    if field.numel():
        _warn_if_coarse(equation, grid)
    return flow, equation.potential.inside(field.reshape(-1, *grid.shape)), _values(flow, field.detach())


def require_room(what: str, field: Tensor, copies: float, remedy: str) -> None:
    _checks.fits_in_memory(what, copies * (64 + field.numel() * field.element_size()), remedy, field.device)


def _values(flow: Flow, field: Tensor) -> Interval:
    values = [float(x) for x in (field.amin(), field.amax())] if field.numel() else [0.0]
    if not all(map(math.isfinite, values)):
        raise ValueError("u0 must be finite, but it holds NaN or infinite values")
    values += [
        v for axis in decode(flow.grid.code) if axis.boundary == "dirichlet" for v in (axis.low, axis.high)
    ]
    low, high, limit = min(values), max(values), flow.potential.limit
    if max(-low, high) > limit:
        raise ValueError(
            f"{flow.potential} takes values from {-limit:g} to {limit:g}, "
            f"but those of u0 and the walls run from {low:g} to {high:g}"
        )
    return low, high


def _interface_width(equation: Equation) -> float:
    eps, concavity = equation.eps, equation.potential.concavity()
    least = float(eps.detach().min()) if isinstance(eps, torch.Tensor) else float(np.min(eps))
    return least / math.sqrt(concavity) if concavity else math.inf


def _warn_if_coarse(equation: Equation, grid: Grid) -> None:
    width = _interface_width(equation) * (1 + 1e-6)
    coarse = [n > 1 and dx > width for n, dx in zip(grid.shape, grid.spacing, strict=True)]
    if any(coarse):
        fine = resolving_shape(equation, [high - low for low, high in grid.bounds])
        shape = tuple(new if bad else old for old, new, bad in zip(grid.shape, fine, coarse, strict=True))
        warnings.warn(
            f"the grid is too coarse for eps, and will pin interfaces, whose width is {width:.3g}; "
            f"the shape {shape} would resolve them",
            stacklevel=5,  # the caller of the solver
        )
