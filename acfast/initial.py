"""Seeded initial fields, as CPU tensors of shape `(*batch, *grid.shape)`.

Member `i` depends only on the seed and on `i`, so a larger batch starts with the smaller one. No seed means a
new one on each call. `dtype` is torch's default unless given.

The fields are those of the phases ±1. A family's `eps` is the width of an interface, as a number or an array of the
batch shape. That is the equation's `eps` for the default potential, and `acfast.phases.interface_width` for any.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from acfast import _checks, ops
from acfast._arrays import PerMember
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
    linear = _homogeneous(require_grid(grid))

    def member(rng: np.random.Generator) -> np.ndarray:
        field = torch.from_numpy(rng.standard_normal(grid.shape))
        for _ in range(3):
            field = ops.resolvent(field, linear, length**2)
        u = field.numpy()
        return u * (amplitude / np.abs(u).max()) + mean

    return _draw(grid, batch, seed, dtype, member)


def droplets(
    grid: Grid,
    batch: Batch = None,
    seed: int | None = None,
    *,
    eps: PerMember,
    count: int = 3,
    radius: Sequence[float] | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`count` balls of the phase +1 at random places in the phase -1, with the equilibrium profile for `eps`.

    Their radii are uniform in `radius`, by default from 0.05 to 0.2 of the shortest side.
    """
    count, sides = _checks.integer("count", count, least=1), _sides(grid)
    radii = (0.05 * min(sides), 0.2 * min(sides)) if radius is None else _checks.interval("radius", radius)
    coords, (lows, highs) = _open_coords(grid), np.array([*grid.bounds, radii]).T

    def member(rng: np.random.Generator, eps: float) -> np.ndarray:
        *centres, sizes = (lows + (highs - lows) * rng.random((count, grid.ndim + 1))).T
        squares = []  # along each axis, of the distance from each centre
        for x, centre, side, bc in zip(coords, centres, sides, grid.bc, strict=True):
            gap = np.abs(np.subtract.outer(centre, x))
            squares.append((np.minimum(gap, side - gap) if bc == "periodic" else gap) ** 2)
        depths = (
            size - np.sqrt(functools.reduce(np.add, parts))
            for size, *parts in zip(sizes, *squares, strict=True)
        )
        return np.tanh(functools.reduce(np.maximum, depths) / (math.sqrt(2) * eps))

    return _draw(grid, batch, seed, dtype, member, eps)


def interface(
    grid: Grid,
    batch: Batch = None,
    seed: int | None = None,
    *,
    eps: PerMember,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`tanh((x - c) / w)` along a random axis, with `c` anywhere and `w` from `eps / 2` to `2 eps`.

    On a periodic axis it also jumps at the seam.
    """

    def profile(rng: np.random.Generator, x: np.ndarray, side: float, eps: float) -> np.ndarray:
        return np.tanh((x - rng.uniform(0, side)) / (eps * rng.uniform(0.5, 2)))

    return _draw(grid, batch, seed, dtype, _along_an_axis(grid, profile), eps)


def sinusoid(
    grid: Grid, batch: Batch = None, seed: int | None = None, *, dtype: torch.dtype | None = None
) -> Tensor:
    """A sine about the middle of a random axis, with an amplitude up to 0.5 and one to three waves on the side."""

    def profile(rng: np.random.Generator, x: np.ndarray, side: float) -> np.ndarray:
        return rng.uniform(0, 0.5) * np.sin(2 * math.pi * rng.uniform(1, 3) * (x / side - 0.5))

    return _draw(grid, batch, seed, dtype, _along_an_axis(grid, profile))


def phases(
    grid: Grid,
    batch: Batch = None,
    seed: int | None = None,
    *,
    eps: PerMember,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Two or three slabs along a random axis, each +1 or -1 at random, and `4 eps` thick if there is room."""

    def profile(rng: np.random.Generator, x: np.ndarray, side: float, eps: float) -> np.ndarray:
        count = rng.integers(2, 4)
        least = min(4 * eps, side / count)
        edges = np.sort(rng.uniform(0, max(side - count * least, 0), count - 1)) + least * np.arange(1, count)
        return np.where(rng.random(count) < 0.5, -1.0, 1.0)[np.searchsorted(edges, x)]

    return _draw(grid, batch, seed, dtype, _along_an_axis(grid, profile), eps)


def blurred(
    grid: Grid,
    batch: Batch = None,
    seed: int | None = None,
    *,
    eps: PerMember,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Uniform noise within ±0.8, convolved with a Gaussian of width `2 eps`. Walls mirror the noise."""

    @functools.lru_cache(maxsize=1)
    def gains(eps: float) -> list[np.ndarray]:
        kernels = []
        for n, dx, bc in zip(grid.shape, grid.spacing, grid.bc, strict=True):
            period = n if bc == "periodic" else 2 * n
            distance = dx * np.minimum(np.arange(period), period - np.arange(period))
            kernels.append(np.exp(-0.5 * (distance / (2 * eps)) ** 2))
        return [np.fft.rfft(kernel / kernel.sum()) for kernel in kernels]

    def member(rng: np.random.Generator, eps: float) -> np.ndarray:
        u = rng.uniform(-0.8, 0.8, grid.shape)
        for axis, (n, bc, gain) in enumerate(zip(grid.shape, grid.bc, gains(eps), strict=True)):
            lines = u.swapaxes(axis, -1)
            lines = lines if bc == "periodic" else np.concatenate([lines, lines[..., ::-1]], -1)
            u = np.fft.irfft(np.fft.rfft(lines) * gain, lines.shape[-1])[..., :n].swapaxes(axis, -1)
        return u.clip(-0.8, 0.8)

    return _draw(grid, batch, seed, dtype, member, eps)


def _along_an_axis(grid: Grid, profile: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Members that vary along one axis, as a `profile` of the distance from its low end and of its length."""
    sides = _sides(grid)
    distances = [x - low for x, (low, _) in zip(_open_coords(grid), grid.bounds, strict=True)]

    def member(rng: np.random.Generator, *parameters: float) -> np.ndarray:
        axis = rng.integers(grid.ndim)
        return profile(rng, distances[axis], sides[axis], *parameters)

    return member


@functools.lru_cache(maxsize=1)  # a data set draws its members one call at a time
def _homogeneous(grid: Grid) -> Grid:
    walls = ["dirichlet" if isinstance(bc, Dirichlet) else bc for bc in grid.bc]
    return Grid(grid.shape, bc=walls, spacing=grid.spacing)


@functools.lru_cache(maxsize=1)
def _open_coords(grid: Grid) -> tuple[np.ndarray, ...]:
    return np.ix_(*(grid.points(axis).numpy() for axis in range(grid.ndim)))


def _sides(grid: Grid) -> list[float]:
    return [high - low for low, high in require_grid(grid).bounds]


def _draw(
    grid: Grid,
    batch: Batch,
    seed: int | None,
    dtype: torch.dtype | None,
    member: Callable[..., np.ndarray],
    *widths: PerMember,
) -> Tensor:
    """Each member comes from a generator of its own, and from its entry of any `widths`."""
    shape = () if batch is None else _checks.integers("batch", batch)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating-point torch dtype, not {dtype!r}")
    seeds = np.random.SeedSequence(None if seed is None else _checks.integer("seed", seed))
    dtype = dtype or torch.get_default_dtype()
    # NumPy stores a small member far sooner than torch, which also rounds to half precision by way of float32.
    stored = np.dtype(np.float64 if dtype == torch.float64 else np.float32)
    size = math.prod(shape) * require_grid(grid).size * stored.itemsize
    _checks.fits_in_memory("the field", size, "use a smaller grid or batch")
    fields = np.empty((math.prod(shape), *grid.shape), stored)
    for field, *own in zip(fields, *(_for_each_member(eps, shape) for eps in widths), strict=True):
        field[...] = member(np.random.default_rng(seeds.spawn(1)[0]), *own)
    return torch.from_numpy(fields.reshape(shape + grid.shape)).to(dtype)


def _for_each_member(eps: PerMember, batch: tuple[int, ...]) -> list[float]:
    if not _checks.is_sequence(eps):
        return [_checks.positive("eps", eps)] * math.prod(batch)
    given = np.asarray(eps.tolist() if isinstance(eps, Tensor) else eps)
    try:
        values = np.broadcast_to(given, batch)
    except ValueError:
        raise ValueError(f"eps has the shape {given.shape}, which does not fit the batch {batch}") from None
    return [_checks.positive("eps", value) for value in values.ravel().tolist()]
