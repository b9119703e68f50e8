"""A mark of what a data set's settings cannot spell out: its arrays, and its Python functions."""

import contextlib
import hashlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from acfast.data.description import describe_equation
from acfast.equations import Equation
from acfast.grid import Grid
from acfast.model import Model


def fingerprint(
    model: Model, grid: Grid, fields: Sequence[Tensor], t_end: float, device: torch.device
) -> str | None:
    """Of some initial `fields` and some values of each function, since a name does not tell if it has changed."""
    probes: list[Any] = [*fields, *(model.coefficients[name] for name in sorted(model.coefficients))]
    if isinstance(model, Equation):
        probes += _of_equation(model, grid, t_end, device)
    else:
        for name in sorted(model.functions):
            probes += _of_function(model.functions[name], grid, device)
    values = (torch.as_tensor(probe).float().nan_to_num().numpy(force=True).tobytes() for probe in probes)
    return hashlib.sha256(b"".join(values)).hexdigest()[:16] if probes else None


def _of_equation(equation: Equation, grid: Grid, t_end: float, device: torch.device) -> Iterator[Any]:
    described = describe_equation(equation)
    if "python" in described["potential"]:
        yield equation.potential(torch.linspace(-2, 2, 64, dtype=torch.float64))
    if "python" in (described.get("source") or {}):
        source, coords = equation.source, [x.to(device) for x in grid.coords()]
        yield from (source(t_end * share, *coords) for share in (0, 1 / math.e, 1))


def _of_function(function: Callable[..., Any], grid: Grid, device: torch.device) -> list[Any]:
    """A network is known by its weights, whereas the last bits of its values may depend on the threads."""
    if isinstance(function, torch.nn.Module):
        return [value for value in function.state_dict().values() if isinstance(value, Tensor)]
    # It may take only one precision. One that has no signature, or refuses these values, is known by its name.
    for dtype in (torch.float32, torch.float64):
        with contextlib.suppress(RuntimeError, TypeError, ValueError, IndexError), torch.no_grad():
            parameters = inspect.signature(function).parameters.values()
            count = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
            ramp = torch.linspace(0.1, 0.9, grid.size, dtype=dtype, device=device).view(1, *grid.shape)
            return [function(*(ramp / (k + 1) for k in range(max(count, 1))))]
    return []
