"""Uniform grids and their boundary conditions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from acfast import _checks

BOUNDARIES = ("periodic", "neumann", "dirichlet")

Code = Sequence[float]
"""A grid or potential as a flat list of numbers, the form in which operators and kernels take it."""


@dataclass(frozen=True)
class Dirichlet:
    """Fixed values on the two walls of an axis."""

    low: float = 0.0
    high: float = 0.0

    def __post_init__(self) -> None:
        for side in ("low", "high"):
            object.__setattr__(self, side, _checks.real(f"Dirichlet's {side}", getattr(self, side)))


Boundary = str | Dirichlet


class Axis(NamedTuple):
    """One axis of a grid's code."""

    size: int
    boundary: str
    spacing: float
    low: float = 0.0
    high: float = 0.0

    def dual(self) -> "Axis":
        """The axis on which a first derivative lives: one with the other kind of wall, and no wall values."""
        other = {"periodic": "periodic", "neumann": "dirichlet", "dirichlet": "neumann"}
        return Axis(self.size, other[self.boundary], self.spacing)


def encode(axes: Sequence[Axis]) -> tuple[float, ...]:
    return tuple(float(x) for a in axes for x in (a.size, BOUNDARIES.index(a.boundary), *a[2:]))


def decode(code: Code) -> list[Axis]:
    rows = [code[i : i + 5] for i in range(0, len(code), 5)]
    if not 1 <= len(rows) <= 3 or any(len(r) != 5 or r[0] < 1 or r[1] not in (0, 1, 2) for r in rows):
        raise ValueError(f"grid must be the code of a Grid, not {code}")
    return [Axis(int(size), BOUNDARIES[int(boundary)], *rest) for size, boundary, *rest in rows]


def cell_volume(code: Code) -> float:
    return math.prod(code[2::5])


def homogeneous(code: Code) -> tuple[float, ...]:
    """The same grid with zero on its Dirichlet walls, where every stencil is linear."""
    return tuple(x if i % 5 < 3 else 0.0 for i, x in enumerate(code))


@dataclass(frozen=True, init=False)
class Grid:
    """A uniform grid with one to three axes.

    A periodic axis has its points at `low + i dx`. An axis with walls has them at cell centres, and the
    ghost point beyond a wall holds `u₀` (Neumann) or `2v - u₀` (Dirichlet with the value `v`).

    Args:
        shape: Points on each axis.
        bounds: One `(low, high)` for all axes, or one for each. `(0, 1)` by default.
        bc: `"periodic"`, `"neumann"`, `"dirichlet"` (zero) or a `Dirichlet`; or a list with one for each axis.
        spacing: One `dx` or one for each axis, instead of `bounds`. The axes then start at 0.
        spectral: Whether derivatives are those of the Fourier, cosine or sine series, instead of differences.
    """

    shape: tuple[int, ...]
    bounds: tuple[tuple[float, float], ...]
    bc: tuple[Boundary, ...]
    spacing: tuple[float, ...] = field(repr=False)
    spectral: bool
    ndim: int = field(repr=False, compare=False)
    size: int = field(repr=False, compare=False)
    cell_volume: float = field(repr=False, compare=False)
    code: tuple[float, ...] = field(repr=False, compare=False)

    def __init__(
        self,
        shape: int | Sequence[int],
        bounds: Sequence[float] | Sequence[Sequence[float]] | None = None,
        bc: Boundary | Sequence[Boundary] = "periodic",
        *,
        spacing: float | Sequence[float] | None = None,
        spectral: bool = False,
    ) -> None:
        sizes = _checks.integers("shape", shape, least=1)
        if not 1 <= len(sizes) <= 3:
            raise ValueError(f"shape must have 1 to 3 axes, not {len(sizes)}")
        if math.prod(sizes) > 2**40:
            raise ValueError(f"shape must have at most 2**40 points, not {sizes}")
        extents, steps = _geometry(sizes, bounds, spacing)
        boundaries = tuple(map(_boundary, _per_axis("bc", bc, len(sizes), _checks.is_sequence(bc))))
        axes = [
            Axis(n, "dirichlet", dx, b.low, b.high) if isinstance(b, Dirichlet) else Axis(n, b, dx)
            for n, b, dx in zip(sizes, boundaries, steps, strict=True)
        ]
        values: dict[str, Any] = {"shape": sizes, "bounds": extents, "bc": boundaries, "spacing": steps}
        values |= {
            "spectral": _checks.flag("spectral", spectral),
            "ndim": len(sizes),
            "size": math.prod(sizes),
            "cell_volume": math.prod(steps),
            "code": encode(axes),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def has_fixed_walls(self) -> bool:
        """Whether any axis is a Dirichlet one."""
        return any(bc not in ("periodic", "neumann") for bc in self.bc)

    @property
    def largest_eigenvalue(self) -> float:
        """A bound on those of `-Δ`."""
        return sum((math.pi if self.spectral else 2) ** 2 / dx**2 for dx in self.spacing)

    def with_walls(self, bc: Boundary) -> "Grid":
        """The same cells, from 0, with `bc` in the place of each Dirichlet boundary."""
        boundaries = [old if old in ("periodic", "neumann") else bc for old in self.bc]
        return Grid(self.shape, bc=boundaries, spacing=self.spacing, spectral=self.spectral)

    def points(self, axis: int) -> torch.Tensor:
        """The positions along one axis, in float64."""
        index = torch.arange(self.shape[axis], dtype=torch.float64)
        return self.bounds[axis][0] + (index + (self.bc[axis] != "periodic") / 2) * self.spacing[axis]

    def coords(self) -> tuple[torch.Tensor, ...]:
        """One float64 tensor of the grid's shape for each axis, with `ij` indexing."""
        views = torch.meshgrid([self.points(axis) for axis in range(self.ndim)], indexing="ij")
        return tuple(view.contiguous() for view in views)


def require_grid(grid: Any) -> Grid:
    if not isinstance(grid, Grid):
        raise TypeError(f"grid must be an acfast.Grid, not {type(grid).__name__}")
    return grid


def _per_axis(name: str, value: Any, ndim: int, several: bool) -> list[Any]:
    values = list(value) if several else [value] * ndim
    if len(values) != ndim:
        raise ValueError(f"{name} must be given once, or once for each of the {ndim} axes, not {value!r}")
    return values


def _geometry(
    sizes: tuple[int, ...], bounds: Any, spacing: Any
) -> tuple[tuple[tuple[float, float], ...], tuple[float, ...]]:
    if spacing is None:
        bounds = (0, 1) if bounds is None else bounds
        nested = _checks.is_sequence(bounds) and any(map(_checks.is_sequence, bounds))
        extents = tuple(
            _checks.interval("bounds", b) for b in _per_axis("bounds", bounds, len(sizes), nested)
        )
        steps = tuple((high - low) / n for (low, high), n in zip(extents, sizes, strict=True))
    elif bounds is None:
        given = _per_axis("spacing", spacing, len(sizes), _checks.is_sequence(spacing))
        steps = tuple(_checks.positive("spacing", dx) for dx in given)
        extents = tuple((0.0, n * dx) for n, dx in zip(sizes, steps, strict=True))
    else:
        raise ValueError("give bounds or spacing, not both")
    if not all(1e-18 <= dx <= 1e18 for dx in steps):  # 1 / dx² must fit in a float32
        raise ValueError(f"bounds or spacing must give a spacing from 1e-18 to 1e18, not {steps}")
    return extents, steps


def _boundary(bc: Any) -> Boundary:
    if isinstance(bc, Dirichlet):
        return "dirichlet" if bc == Dirichlet() else bc
    if not isinstance(bc, str) or bc not in BOUNDARIES:
        raise ValueError(
            f"bc must be 'periodic', 'neumann', 'dirichlet' or a Dirichlet(low, high), not {bc!r}"
        )
    return bc
