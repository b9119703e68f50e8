"""Seeded initial fields, as CPU tensors of shape `(*batch, *grid.shape)`.

Member `i` depends only on the seed and on `i`, so a larger batch starts with the smaller one. No seed means a
new one on each call. `dtype` is torch's default unless given.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from acfast import _checks, ops
from acfast.grid import Dirichlet, Grid, require_grid

Batch = int | Sequence[int] | None


def noise(
    grid: Grid,
    batch: Batch = None,
    seed: int | None = None,
    *,
    amplitude: float = 0.1,
    mean: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Independent values, uniform within `amplitude` of `mean`: the start of a quench."""
    amplitude, mean = _checks.non_negative("amplitude", amplitude), _checks.real("mean", mean)
    return _draw(
        grid, batch, seed, dtype, lambda rng: rng.uniform(mean - amplitude, mean + amplitude, grid.shape)
    )


def smooth(
    grid: Grid,
    batch: Batch = None,
    seed: int | None = None,
    *,
    length: float | None = None,
    amplitude: float = 0.5,
    mean: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Gaussian noise smoothed over `length`, scaled so that its largest distance from `mean` is `amplitude`.

    The smoothing is `(I - length² Δ)⁻³`. `length` is a fiftieth of the longest side by default.
    """
    amplitude, mean = _checks.non_negative("amplitude", amplitude), _checks.real("mean", mean)
    length = max(_sides(grid)) / 50 if length is None else _checks.positive("length", length)
    walls = ["dirichlet" if isinstance(bc, Dirichlet) else bc for bc in grid.bc]
    linear = Grid(grid.shape, bc=walls, spacing=grid.spacing)

    def member(rng: np.random.Generator) -> np.ndarray:
        u = rng.standard_normal(grid.shape)
        for _ in range(3):
            u = ops.resolvent(u, linear, length**2)
        scaled: np.ndarray = u * (amplitude / np.abs(u).max()) + mean
        return scaled

    return _draw(grid, batch, seed, dtype, member)


def droplets(
    grid: Grid,
    batch: Batch = None,
    seed: int | None = None,
    *,
    eps: float,
    count: int = 3,
    radius: Sequence[float] | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`count` balls of the phase +1 at random places in the phase -1, with the equilibrium profile for `eps`.

    Their radii are uniform in `radius`, by default from 0.05 to 0.2 of the shortest side.
    """
    eps, count, sides = _checks.positive("eps", eps), _checks.integer("count", count, least=1), _sides(grid)
    radii = (0.05 * min(sides), 0.2 * min(sides)) if radius is None else _checks.interval("radius", radius)
    coords = np.ix_(*(grid.points(axis).numpy() for axis in range(grid.ndim)))

    def member(rng: np.random.Generator) -> np.ndarray:
        depth = np.full(grid.shape, -np.inf)
        for _ in range(count):
            squared = np.zeros(())
            for x, bounds, side, bc in zip(coords, grid.bounds, sides, grid.bc, strict=True):
                gap = np.abs(x - rng.uniform(*bounds))
                squared = squared + (np.minimum(gap, side - gap) if bc == "periodic" else gap) ** 2
            depth = np.maximum(depth, rng.uniform(*radii) - np.sqrt(squared))
        return np.tanh(depth / (math.sqrt(2) * eps))

    return _draw(grid, batch, seed, dtype, member)


def _sides(grid: Grid) -> list[float]:
    return [high - low for low, high in require_grid(grid).bounds]


def _draw(
    grid: Grid,
    batch: Batch,
    seed: int | None,
    dtype: torch.dtype | None,
    member: Callable[[np.random.Generator], np.ndarray],
) -> Tensor:
    shape = () if batch is None else _checks.integers("batch", batch)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating-point torch dtype, not {dtype!r}")
    seeds = np.random.SeedSequence(None if seed is None else _checks.integer("seed", seed))
    dtype = dtype or torch.get_default_dtype()
    _checks.fits_in_memory(
        "the field",
        math.prod(shape) * require_grid(grid).size * dtype.itemsize,
        "use a smaller grid or batch",
    )
    fields = torch.empty(math.prod(shape), *grid.shape, dtype=dtype, device="cpu")
    for i in range(len(fields)):
        fields[i] = torch.from_numpy(member(np.random.default_rng(seeds.spawn(1)[0])))
    return fields.view(*shape, *grid.shape)
