"""The operators on a spectral grid: those of a field's Fourier, cosine or sine series, built on the transform.

A sine series is zero on the walls. So along an axis with other wall values, it is the series of the field less
its *lift*, the straight line between those values.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from acfast._arrays import per_member
from acfast.grid import Axis, Grid, decode, encode
from acfast.ops._plain import dot, scaled
from acfast.ops._tables import remembered
from acfast.ops.modes import (
    TRANSFORM,
    eigenvalues,
    eigenvalues_along,
    is_lifted,
    lift,
    lift_modes,
    wall_modes,
    wavenumbers,
)


def _slope(axis: Axis) -> float:
    return (axis.high - axis.low) / (axis.size * axis.spacing)


@remembered
def _symbol(grid: Grid, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The factor by which `Δ` multiplies each mode."""
    return eigenvalues(grid, dtype, device).neg_()


def laplacian(u: Tensor, grid: Grid) -> Tensor:
    modes, symbol = TRANSFORM(u, grid.code, False), _symbol(grid, u.dtype, u.device)
    walls = wall_modes(grid, u)
    return TRANSFORM(modes * symbol if walls is None else walls.addcmul(modes, symbol), grid.code, True)


def gradient_energy(u: Tensor, kappa: float | Tensor, grid: Grid) -> Tensor:
    """`∫ κ/2 |∇u|²`"""
    modes, axes = TRANSFORM(u, grid.code, False), decode(grid.code)
    if not any(map(is_lifted, axes)):
        return scaled(
            kappa * (-grid.cell_volume / 2), dot(_symbol(grid, u.dtype, u.device) * modes, modes, grid.code)
        )
    terms = []
    for a, axis in enumerate(axes):
        series = modes - lift_modes(grid, a, u.dtype, u.device) if is_lifted(axis) else modes
        k2 = eigenvalues_along(axis, True, grid.ndim - a, u.dtype, u.device)
        terms.append(dot(k2 * series, series, grid.code) + grid.size * _slope(axis) ** 2)
    return scaled(kappa * (grid.cell_volume / 2), sum(terms[1:], terms[0]))


@remembered
def _derivative_factors(axis: Axis, dtype: torch.dtype, device: torch.device) -> Tensor:
    k = wavenumbers(axis)
    flat_at_each_point = axis.size // 2 if axis.boundary == "periodic" and axis.size % 2 == 0 else 0
    k[flat_at_each_point] = 0
    return (k if axis.boundary == "dirichlet" else -k).to(device, dtype)


def derivative(lines: Tensor, axis: Axis) -> Tensor:
    """The derivative of mode k is a multiple of mode n - k; between walls, of the other kind."""
    if is_lifted(axis):
        series = lines - lift(axis, lines.dtype, lines.device)
        return derivative(series, axis._replace(low=0.0, high=0.0)) + _slope(axis)
    modes = TRANSFORM(lines, encode([axis]), False) * _derivative_factors(axis, lines.dtype, lines.device)
    return TRANSFORM(modes.flip(-1).roll(1, -1), encode([axis.dual()]), True)


def gradient(u: Tensor, grid: Grid) -> Tensor:
    axes = enumerate(decode(grid.code), -grid.ndim)
    components = [derivative(u.transpose(dim, -1), axis).transpose(dim, -1) for dim, axis in axes]
    return torch.stack(components, -grid.ndim - 1)


def resolver(alpha: float | Tensor, grid: Grid, like: Tensor) -> Callable[[Tensor], Tensor]:
    """The resolvent, for any number of fields `like` that one."""
    alpha = per_member(alpha, like.ndim).to(like.dtype) if isinstance(alpha, Tensor) else alpha
    divisor, walls = 1 - alpha * _symbol(grid, like.dtype, like.device), wall_modes(grid, like)
    from_walls = None if walls is None else alpha * walls / divisor

    def solve(u: Tensor) -> Tensor:
        modes = TRANSFORM(u, grid.code, False)
        modes = modes / divisor if from_walls is None else from_walls.addcdiv(modes, divisor)
        return TRANSFORM(modes, grid.code, True)

    return solve
