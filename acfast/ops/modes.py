"""The modes in which a grid's Laplacian is diagonal."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from acfast import _checks
from acfast._tracing import is_intercepted
from acfast.grid import Axis, Code, Grid, decode, require_grid
from acfast.ops import _plain
from acfast.ops._arguments import Array, as_field, evaluate
from acfast.ops._operator import Operator


def transform(u: Array, grid: Grid, *, inverse: bool = False, out: Array | None = None) -> Array:
    """The modes of `u`, in an array of its shape; or with `inverse`, the field that has those modes.

    The transform is real and orthonormal: Hartley's on a periodic axis, the cosine transform between Neumann
    walls, and the sine transform between Dirichlet walls, whose values it ignores.
    """
    return evaluate(TRANSFORM, u, out, as_field(u, grid), grid.code, _checks.flag("inverse", inverse))


def eigenvalues(grid: Grid, dtype: torch.dtype = torch.float64, device: Any = "cpu") -> Tensor:
    """The factor by which `-Δ` multiplies each mode of `transform`, with zero on Dirichlet walls."""
    terms = [eigenvalues_along(grid, axis, dtype, device) for axis in range(require_grid(grid).ndim)]
    return sum(terms[1:], terms[0].clone())


def eigenvalues_along(grid: Grid, axis: int, dtype: torch.dtype, device: Any) -> Tensor:
    """One axis's share of them, shaped to broadcast over the grid. It may be shared, and must not be changed."""
    compute = _eigenvalues if is_intercepted() else _remembered
    return compute(grid.code, grid.spectral, axis, dtype, device)


def wavenumbers(axis: Axis) -> Tensor:
    """Those of each mode, in float64. The upper half of a periodic axis has negative ones."""
    k, n = torch.arange(axis.size, dtype=torch.float64, device="cpu"), axis.size
    half_waves = {"periodic": 2 * (k - n * (2 * k > n)), "neumann": k, "dirichlet": n - k}[axis.boundary]
    return half_waves * (math.pi / (n * axis.spacing))


def along(values: Tensor, axis: int, ndim: int) -> Tensor:
    return values.reshape(-1, *[1] * (ndim - 1 - axis))


def multiply_modes(u: Tensor, factor: Tensor | float, grid: Grid) -> Tensor:
    return TRANSFORM(TRANSFORM(u, grid.code, False) * factor, grid.code, True)


def _eigenvalues(code: Code, spectral: bool, axis: int, dtype: torch.dtype, device: Any) -> Tensor:
    axes = decode(code)
    k, half = wavenumbers(axes[axis]), axes[axis].spacing / 2
    return along((k if spectral else (k * half).sin() / half) ** 2, axis, len(axes)).to(device, dtype)


@functools.lru_cache(maxsize=24)
def _remembered(*arguments: Any) -> Tensor:
    with torch.inference_mode(False):  # or autograd could not use it later
        return _eigenvalues(*arguments)


TRANSFORM: Operator = Operator(
    "transform(Tensor u, float[] grid, bool inverse) -> Tensor",
    plain=_plain.transform,
    vjp=lambda _, g, result, u, grid, inverse: [TRANSFORM(g, grid, not inverse)],
    jvp=lambda tangents, _, u, grid, inverse: TRANSFORM(tangents[0], grid, inverse),
    linear=True,
)
