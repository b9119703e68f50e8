"""Approximate inverses of the matrix `I - τJ` of a model, made from its stencils.

The `values` of those have the shape `(members, entries, *grid.shape)`. Costs are microseconds on two cores.
"""

import functools
import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from acfast._members import on_host
from acfast.grid import Grid, decode
from acfast.ops.modes import TRANSFORM, eigenvalues_along
from acfast.systems.stencils import Stencils

_LEAST_PIVOT = 0.25


class Preconditioner(Protocol):
    def __call__(self, residual: Tensor, is_transposed: bool = False) -> Tensor: ...

    def slow_error(self, residual: Tensor) -> Tensor | None:
        """Values whose mean square is that of the error, were all points as soft as the softest. None if the
        preconditioner is exact, and so needs no second opinion."""


def bandwidth(grid: Grid, fields: int, reach: int) -> int:
    """A bound on that of the matrix, in the order of `_band`."""
    outer = int(np.argmax(grid.shape))
    points = grid.size // grid.shape[outer] * reach * (2 if grid.bc[outer] == "periodic" else 1)
    return fields * (points + 1 + 2 * reach * (grid.ndim > 1)) - 1


def suits_a_band(grid: Grid, fields: int, reach: int) -> bool:
    """Elimination is the safer way, so it may cost somewhat more."""
    if not reach:
        return True
    width = bandwidth(grid, fields, reach)
    is_cheap = band_costs(grid.size * fields, width)[0] < 20_000 + 3 * grid.size * fields
    return is_cheap and not grid.spectral


def band_costs(unknowns: int, width: int) -> tuple[float, float]:
    """Those of a factorisation and of a solve."""
    return 30 + unknowns * (0.05 + 0.005 * width + 2e-4 * width**2), 10 + unknowns * (0.015 + 1e-3 * width)


@functools.lru_cache(maxsize=8)
def _band(stencils: Stencils, grid: Grid, fields: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The place of each unknown, that of each value in LAPACK's band storage, and the bandwidth.

    The longest axis runs slowest. A periodic one is folded in two, which brings its ends together.
    """
    place = np.zeros(grid.shape, int)
    for axis in np.argsort([-n for n in grid.shape], kind="stable").tolist():
        k, n = np.arange(grid.shape[axis]), grid.shape[axis]
        k = np.minimum(2 * k, 2 * (n - k) - 1) if grid.bc[axis] == "periodic" else k
        place = place * n + k.reshape(-1, *[1] * (grid.ndim - 1 - axis))
    points = np.indices(grid.shape)
    columns, gaps = [], []
    for row, column, offset in stencils.entries:
        there = [k - step for k, step in zip(points, offset, strict=False)]
        # What crosses a wall is zero, so it may be added anywhere.
        modes = ["wrap" if bc == "periodic" else "clip" for bc in grid.bc]
        columns.append(place * fields + column)
        gaps.append(place.take(np.ravel_multi_index(there, grid.shape, modes)) * fields + row - columns[-1])  # type: ignore[call-overload]
    width = int(np.abs(gaps).max())
    slots = np.array(columns) * (3 * width + 1) + 2 * width + np.array(gaps)
    return np.add.outer(np.arange(fields), place * fields).ravel(), slots.ravel(), width


class Banded:
    """The LU factors of each member's matrix, on the host."""

    def __init__(self, stencils: Stencils, grid: Grid, fields: int, values: Tensor) -> None:
        from scipy.linalg import lapack  # slow to import, and explicit runs do without it

        self._place, slots, width = _band(stencils, grid, fields)
        self._order, count = np.argsort(self._place), len(self._place)
        self._solve, self._width = lapack.dgbtrs, width
        self._factors = []
        for each in on_host(values).reshape(len(values), -1):
            band = np.bincount(slots, each, count * (3 * width + 1)).reshape(count, -1).T
            factors, pivots, _ = lapack.dgbtrf(band, width, width, overwrite_ab=True)
            factors[2 * width, factors[2 * width] == 0] = 1
            self._factors.append((factors, pivots))

    def __call__(self, residual: Tensor, is_transposed: bool = False) -> Tensor:
        rights, width = on_host(residual).reshape(len(residual), -1).take(self._order, 1), self._width
        for right, (factors, pivots) in zip(rights, self._factors, strict=True):
            right[:] = self._solve(factors, width, width, right, pivots, is_transposed, overwrite_b=True)[0]
        return torch.from_numpy(rights.take(self._place, 1)).to(residual).view(residual.shape)

    def slow_error(self, residual: Tensor) -> None:
        return None


def interior(values: Tensor, grid: Grid, reach: int) -> Tensor:
    """Those at the points whose stencils meet no wall, if there are any."""
    for axis, n in enumerate(grid.shape):
        if grid.bc[axis] != "periodic" and n > 2 * reach:
            values = values.narrow(2 + axis, reach, n - 2 * reach)
    return values


@functools.lru_cache(maxsize=8)
def _cosines(grid: Grid, reach: int, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """For each axis, `cos(n θ) - 1` by `n` and by mode, as polynomials in the Laplacian's eigenvalues.

    So they hold for a series too, and keep their digits for long waves.
    """
    tables = []
    for axis in decode(grid.code):
        first = eigenvalues_along(axis, grid.spectral, 1, dtype, device) * (-(axis.spacing**2) / 2)
        rows = [torch.zeros_like(first), first]
        while len(rows) <= reach:
            rows.append(2 * (first + 1) * rows[-1] - rows[-2] + 2 * first)
        tables.append(torch.stack(rows))
    return tables


def symbols(stencils: Stencils, grid: Grid, uniform: Tensor, is_diagonal: bool) -> Tensor:
    """What the even part of `uniform` stencils, of the shape `(members, entries)`, does to each mode.

    Its shape is `(members, fields, *grid.shape)` if only its diagonal is wanted, and else has one more `fields`.
    """
    fields, size = 1 + max(entry.row for entry in stencils.entries), stencils.reach + 1
    kept = [k for k, (row, column, _) in enumerate(stencils.entries) if row == column or not is_diagonal]
    blocks = (fields,) if is_diagonal else (fields, fields)
    shape = (*blocks, *[size] * grid.ndim)
    where = [
        (*entry[: len(blocks)], *map(abs, entry.offset[: grid.ndim]))
        for entry in map(stencils.entries.__getitem__, kept)
    ]
    index = torch.from_numpy(np.ravel_multi_index(tuple(np.array(where).T), shape)).to(uniform.device)
    result = (
        uniform.new_zeros(len(uniform), math.prod(shape))
        .index_add_(1, index, uniform[:, kept])
        .view(-1, *shape)
    )
    for table in _cosines(grid, stencils.reach, uniform.dtype, uniform.device):
        result = result.movedim(1 + len(blocks), -1)
        result = result @ table[:size] + result.sum(-1, keepdim=True)
    return result


class Modal:
    """T. Chan's (1988): the stencils are averaged over space, which leaves a small matrix for each mode.

    Where a point is far stiffer than most, as near the pole of a logarithm, its column is first scaled by its
    `compliance`.
    """

    def __init__(
        self, stencils: Stencils, grid: Grid, values: Tensor, compliance: Tensor | None, fields: int
    ) -> None:
        self._code, self._compliance = grid.code, compliance
        inner = interior(values, grid, stencils.reach).flatten(2)
        softest = inner[:, :fields].argmin(2)[:, [entry.column for entry in stencils.entries], None]
        self._softness = 1 / symbols(stencils, grid, inner.gather(2, softest)[..., 0], True).clamp_(min=1)
        mass: Tensor | float = 1.0
        if compliance is not None:
            weights = interior(compliance, grid, stencils.reach).flatten(2)
            inner = inner * weights[:, [entry.column for entry in stencils.entries]]
            mass = weights.mean(2).view(-1, fields, *[1] * grid.ndim)
        least = values.new_ones(1, fields, *[1] * grid.ndim) * (_LEAST_PIVOT * mass)
        self._is_diagonal = all(entry.row == entry.column for entry in stencils.entries)
        matrix = symbols(stencils, grid, inner.mean(2), self._is_diagonal)
        self._inverse = 1 / _away_from_zero(matrix, least) if self._is_diagonal else _inverted(matrix, least)

    def __call__(self, residual: Tensor, is_transposed: bool = False) -> Tensor:
        weights, inverse = self._compliance, self._inverse
        modes = TRANSFORM(
            residual * weights if is_transposed and weights is not None else residual, self._code, False
        )
        if self._is_diagonal:
            solved = modes.mul_(inverse)
        else:
            first, *others = zip(inverse.unbind(1 if is_transposed else 2), modes.split(1, 1), strict=True)
            solved = first[0] * first[1]
            for column, part in others:
                solved.addcmul_(column, part)
        result: Tensor = TRANSFORM(solved, self._code, True)
        return result if is_transposed or weights is None else result.mul_(weights)

    def slow_error(self, residual: Tensor) -> Tensor:
        modes: Tensor = TRANSFORM(residual, self._code, False)
        return modes.mul_(self._softness)


def _away_from_zero(pivot: Tensor, least: Tensor) -> Tensor:
    return pivot.abs().maximum(least).copysign(pivot)


def _inverted(matrix: Tensor, least: Tensor) -> Tensor:
    """By Gauss and Jordan, in place, for all modes at once. A pivot is small only for a mode that grows."""
    for k in range(matrix.shape[1]):
        pivot, column = _away_from_zero(matrix[:, k, k], least[:, k]), matrix[:, :, k].clone()
        matrix[:, :, k] = 0
        matrix[:, k, k] = 1
        row = matrix[:, k] / pivot[:, None]
        matrix.addcmul_(column[:, :, None], row[:, None], value=-1)
        matrix[:, k] = row
    return matrix
