"""What torch carries out on whole fields: the derivatives of a series, and users' functions."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from acfast.formulas.calculus import Derivative
from acfast.formulas.derivatives import Derived
from acfast.grid import Axis, Grid, encode
from acfast.ops import _series
from acfast.ops.modes import TRANSFORM, eigenvalues_along

Functions = Mapping[str, Callable[..., Tensor]]


def differentiated(u: Tensor, by: Derivative, grid: Grid) -> Tensor:
    axis, dim = Axis(grid.shape[by.axis], by.boundary, grid.spacing[by.axis]), by.axis - grid.ndim
    lines = u.transpose(dim, -1)
    if by.order == 2:
        modes = TRANSFORM(lines, encode([axis]), False) * eigenvalues_along(axis, True, 1, u.dtype, u.device)
        return TRANSFORM(modes, encode([axis]), True).transpose(dim, -1)
    result = -_series.derivative(lines, axis.dual()) if by.is_transposed else _series.derivative(lines, axis)
    if by.boundary == "dirichlet" or (by.boundary == "periodic" and axis.size % 2 == 0):
        wave = 1 - torch.arange(axis.size, device=u.device).remainder(2).to(u.dtype) * 2
        result = result.addcmul(
            (lines * wave).mean(-1, keepdim=True), wave, value=by.side * torch.pi / axis.spacing
        )
    return result.transpose(dim, -1)


def called(function: str | Derived, functions: Functions, args: Sequence[Tensor]) -> Tensor:
    if isinstance(function, str):
        return functions[function](*args)
    of, count, places, is_transposed = function

    def partial(*varied: Tensor) -> Tensor:
        values = dict(enumerate(args[:count])) | dict(zip(places, varied, strict=True))
        return called(of, functions, list(values.values()))

    value, pull_back, *_ = torch.func.vjp(partial, *(args[i] for i in places))
    if is_transposed:
        return pull_back(args[count])[0]
    # The transpose of the transpose, since not every function has a forward mode.
    return torch.func.vjp(pull_back, torch.zeros_like(value))[1](tuple(args[count:]))[0]
