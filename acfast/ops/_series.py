"""The operators on a spectral grid: those of a field's Fourier, cosine or sine series, built on the transform.

A sine series is zero on the walls. So along an axis with other wall values, it is the series of the field less
its *lift*, the straight line between those values.
"""

import torch
from torch import Tensor

from acfast.grid import Axis, Grid, decode, encode
from acfast.ops._operator import per_member
from acfast.ops._plain import dot, scaled
from acfast.ops.modes import TRANSFORM, along, eigenvalues, eigenvalues_along, wavenumbers


def _lift(axes: list[Axis], a: int, like: Tensor) -> Tensor:
    size, _, _, low, high = axes[a]
    share = (torch.arange(size, dtype=like.dtype, device=like.device) + 0.5) / size
    return along(low + (high - low) * share, a, len(axes))


def _slope(axis: Axis) -> float:
    return (axis.high - axis.low) / (axis.size * axis.spacing)


def _parts(u: Tensor, grid: Grid) -> list[tuple[Tensor, Tensor]]:
    """Pairs of eigenvalues and modes, whose products add up to the modes of `-Δu`."""
    axes = decode(grid.code)
    if not any(axis.low or axis.high for axis in axes):
        return [(eigenvalues(grid, u.dtype, u.device), TRANSFORM(u, grid.code, False))]
    return [
        (eigenvalues_along(grid, a, u.dtype, u.device), TRANSFORM(u - _lift(axes, a, u), grid.code, False))
        for a in range(grid.ndim)
    ]


def laplacian_modes(u: Tensor, grid: Grid) -> Tensor:
    """The modes of `Δu`. This also holds for second differences."""
    terms = [-k2 * modes for k2, modes in _parts(u, grid)]
    return sum(terms[1:], terms[0])


def wall_modes(grid: Grid, like: Tensor) -> Tensor | None:
    """The modes of what the wall values add to `Δu`, if any is not zero."""
    if not any(axis.low or axis.high for axis in decode(grid.code)):
        return None
    return laplacian_modes(like.new_zeros(grid.shape), grid)


def laplacian(u: Tensor, grid: Grid) -> Tensor:
    return TRANSFORM(laplacian_modes(u, grid), grid.code, True)


def gradient_energy(u: Tensor, kappa: float | Tensor, grid: Grid) -> Tensor:
    """`∫ κ/2 |∇u|²`"""
    of_lifts = grid.size * sum(_slope(axis) ** 2 for axis in decode(grid.code))
    terms = [dot(k2 * modes, modes, grid.code) for k2, modes in _parts(u, grid)]
    return scaled(kappa * (grid.cell_volume / 2), sum(terms[1:], terms[0]) + of_lifts)


def gradient(u: Tensor, grid: Grid) -> Tensor:
    """Along an axis, the derivative of mode k is a multiple of mode n - k; between walls, of the other kind."""
    axes, components = decode(grid.code), []
    for a, axis in enumerate(axes):
        lifted = axis.low or axis.high
        modes = TRANSFORM(u - _lift(axes, a, u) if lifted else u, grid.code, False)
        k = wavenumbers(axis)
        k[axis.size // 2 if axis.boundary == "periodic" and axis.size % 2 == 0 else 0] = (
            0  # flat at each point
        )
        factor = along(-k if axis.boundary != "dirichlet" else k, a, grid.ndim).to(u.device, u.dtype)
        derivative = (modes * factor).flip(a - grid.ndim).roll(1, a - grid.ndim)
        components.append(TRANSFORM(derivative, encode([*axes[:a], axis.dual(), *axes[a + 1 :]]), True))
        components[-1] = components[-1] + _slope(axis) if lifted else components[-1]
    return torch.stack(components, -grid.ndim - 1)


def resolvent(u: Tensor, alpha: float | Tensor, grid: Grid) -> Tensor:
    alpha = per_member(alpha, u.ndim).to(u.dtype) if isinstance(alpha, Tensor) else alpha
    modes, walls = TRANSFORM(u, grid.code, False), wall_modes(grid, u)
    modes = modes if walls is None else modes + alpha * walls
    return TRANSFORM(modes / (1 + alpha * eigenvalues(grid, u.dtype, u.device)), grid.code, True)
