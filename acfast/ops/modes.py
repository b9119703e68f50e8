"""The modes in which a grid's Laplacian is diagonal: a field's Fourier, cosine or sine coefficients."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import Array, as_field
from acfast.grid import Axis, Grid, decode, encode, require_grid
from acfast.ops import _plain
from acfast.ops._operator import Operator
from acfast.ops._results import evaluate
from acfast.ops._tables import remembered


def transform(u: Array, grid: Grid, *, inverse: bool = False, out: Array | None = None) -> Array:
    """The modes of `u`, in an array of its shape; or with `inverse`, the field that has those modes.

    The transform is real and orthonormal: Hartley's on a periodic axis, the cosine transform between Neumann
    walls, and the sine transform between Dirichlet walls, whose values it ignores.
    """
    return evaluate(TRANSFORM, u, out, as_field(u, grid), grid.code, _checks.flag("inverse", inverse))


def eigenvalues(grid: Grid, dtype: torch.dtype = torch.float64, device: Any = "cpu") -> Tensor:
    """The factor by which `-Δ` multiplies each mode of `transform`, with zero on Dirichlet walls."""
    terms = [
        eigenvalues_along(axis, grid.spectral, grid.ndim - a, dtype, device)
        for a, axis in enumerate(decode(require_grid(grid).code))
    ]
    return sum(terms[1:], terms[0].clone())


@remembered
def eigenvalues_along(axis: Axis, spectral: bool, ndim: int, dtype: torch.dtype, device: Any) -> Tensor:
    """One axis's share of them, on the first of `ndim` axes."""
    k, half = wavenumbers(axis), axis.spacing / 2
    return along((k if spectral else (k * half).sin() / half) ** 2, 0, ndim).to(device, dtype)


def wavenumbers(axis: Axis) -> Tensor:
    """Those of each mode, in float64. The upper half of a periodic axis has negative ones."""
    k, n = torch.arange(axis.size, dtype=torch.float64, device="cpu"), axis.size
    half_waves = {"periodic": 2 * (k - n * (2 * k > n)), "neumann": k, "dirichlet": n - k}[axis.boundary]
    return half_waves * (math.pi / (n * axis.spacing))


def along(values: Tensor, axis: int, ndim: int) -> Tensor:
    return values.reshape(-1, *[1] * (ndim - 1 - axis))


def multiply_modes(u: Tensor, factor: Tensor | float, grid: Grid) -> Tensor:
    return TRANSFORM(TRANSFORM(u, grid.code, False) * factor, grid.code, True)


def is_lifted(axis: Axis) -> bool:
    return bool(axis.low or axis.high)


def lift(axis: Axis, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The straight line between the values on the walls, at the axis's points."""
    share = (torch.arange(axis.size, dtype=dtype, device=device) + 0.5) / axis.size
    return axis.low + (axis.high - axis.low) * share


@remembered
def lift_modes(grid: Grid, a: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A lift is a product of one line for each axis, and so its modes are the product of theirs."""
    factors = []
    for b, axis in enumerate(decode(grid.code)):
        line = lift(axis if b == a else axis._replace(low=1.0, high=1.0), dtype, device)
        factors.append(along(TRANSFORM(line, encode([axis]), False), b, grid.ndim))
    return functools.reduce(torch.mul, factors)


@remembered
def _wall_modes(grid: Grid, dtype: torch.dtype, device: torch.device) -> Tensor | None:
    terms = [
        eigenvalues_along(axis, grid.spectral, grid.ndim - a, dtype, device)
        * lift_modes(grid, a, dtype, device)
        for a, axis in enumerate(decode(grid.code))
        if is_lifted(axis)
    ]
    return sum(terms[1:], terms[0]) if terms else None


def wall_modes(grid: Grid, like: Tensor) -> Tensor | None:
    """The modes of what the wall values add to `Δu`, if any is not zero. This also holds for second differences."""
    return _wall_modes(grid, like.dtype, like.device) if grid.has_fixed_walls else None


TRANSFORM: Operator = Operator(
    "transform(Tensor u, float[] grid, bool inverse) -> Tensor",
    plain=_plain.transform,
    vjp=lambda _, g, result, u, grid, inverse: [TRANSFORM(g, grid, not inverse)],
    jvp=lambda tangents, _, u, grid, inverse: TRANSFORM(tangents[0], grid, inverse),
    linear=True,
)
