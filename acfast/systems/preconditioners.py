"""Approximate inverses of the matrix `I - τJ` of a model, made from its stencils.

The `values` of those have the shape `(members, entries, *grid.shape)`.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast.grid import Grid, decode
from acfast.ops.modes import TRANSFORM, eigenvalues_along
from acfast.systems.stencils import Stencils

_LEAST_PIVOT = 0.25


class Factors:
    """The sparse LU factors of one member's matrix, on the host."""

    def __init__(self, stencils: Stencils, grid: Grid, values: np.ndarray) -> None:
        import scipy.sparse.linalg  # slow to import, and explicit runs do without it

        slots, rows, starts = _pattern(stencils, grid)
        matrix = scipy.sparse.csc_array((np.bincount(slots, values.ravel()), rows, starts))
        options = {"SymmetricMode": True, "Equil": False}
        try:
            self.solve = scipy.sparse.linalg.splu(matrix, "MMD_AT_PLUS_A", 1e-3, 1, 4, options).solve
        except RuntimeError:  # it is singular
            self.solve = lambda right, _: right


@functools.lru_cache(maxsize=8)
def _pattern(stencils: Stencils, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The place of each value among those of a matrix of compressed columns, and the two index arrays of that.

    What would cross a wall is zero, so it may be added anywhere.
    """
    points, count = np.indices(grid.shape).reshape(grid.ndim, -1), stencils.fields * grid.size
    modes: Any = ["wrap" if bc == "periodic" else "clip" for bc in grid.bc]
    parts = []
    for row, column, offset in stencils.entries:
        there = np.ravel_multi_index(tuple(points - np.array(offset)[: grid.ndim, None]), grid.shape, modes)
        parts.append((column * grid.size + np.arange(grid.size)) * count + row * grid.size + there)
    keys, slots = np.unique(np.concatenate(parts), return_inverse=True)
    return (
        slots,
        (keys % count).astype(np.int32),
        keys.searchsorted(count * np.arange(count + 1)).astype(np.int32),
    )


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
    fields, size = stencils.fields, stencils.reach + 1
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

    Where a point is stiff on its own, as near the pole of a logarithm, its column is first scaled by its `compliance`.
    """

    def __init__(self, stencils: Stencils, grid: Grid, values: Tensor, compliance: Tensor | None) -> None:
        self._code, self._compliance, fields = grid.code, compliance, stencils.fields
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
        """The modes of the error, were all points as soft as the softest. Interfaces move that freely."""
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
