"""Finds the interfaces of an initial field, so that training can hold them in place."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from acfast import ops
from acfast.grid import Grid
from acfast.nn.scadnn.network import points_of

_MOST_ANCHORS, _ANCHORS_COMPARED = 1024, 64
_STENCIL = 8


@dataclass(frozen=True)
class Interface:
    """One connected piece of a level set: some `anchors` `(n, ndim)` on it, its `level`, and roughly its `area`.

    At each anchor, `u` rises along the vector in `rising`. The interface is `branched` if it seems to cross
    itself, as in a chequerboard.
    """

    anchors: Tensor
    rising: Tensor
    level: float
    area: float
    branched: bool = False

    def pieces(self, grid: Grid, blocks: int) -> list["Interface"]:
        """Its parts in each box, when every axis is cut into `blocks`."""
        low, high = self.anchors.new_tensor(grid.bounds).T
        corners = ((self.anchors - low) / (high - low) * blocks + 0.25).floor()
        _, boxes = corners.unique(dim=0, return_inverse=True)
        return [
            Interface(
                self.anchors[mine], self.rising[mine], self.level, self.area * float(mine.double().mean())
            )
            for mine in boxes == boxes.unique()[:, None]
        ]

    def is_reversed_in(self, field: Callable[[Tensor], Tensor]) -> bool:
        """Whether the phases of `field` have changed sides, which holding its value here cannot prevent."""
        return bool((field(self.anchors + self.rising) - field(self.anchors - self.rising)).mean() < 0)

    def weights(self, grid: Grid) -> Tensor:
        """The flat vector whose product with a field on `grid` is that field's mean over the anchors.

        It interpolates. If the network were asked at the anchors instead, it would meet the hold with a spike
        between the grid's points, where the energy cannot see it.
        """
        cells, weights = torch.zeros(len(self.anchors), 1).long(), self.anchors.new_ones(len(self.anchors), 1)
        nodes = torch.arange(_STENCIL) - (_STENCIL // 2 - 1)
        for axis, size in enumerate(grid.shape):
            position = (self.anchors[:, axis, None] - grid.points(axis)[0]) / grid.spacing[axis]
            ratios = (position[..., None] % 1 - nodes) / (nodes[:, None] - nodes)
            lagrange = torch.where(nodes[:, None] == nodes, 1, ratios).prod(-1)
            index = (position.floor().long() + nodes) % (2 * size)
            index = index % size if grid.bc[axis] == "periodic" else index.minimum(2 * size - 1 - index)
            cells = (cells[..., None] * size + index[:, None]).flatten(1)
            weights = (weights[..., None] * lagrange[:, None]).flatten(1)
        return cells.flatten().bincount(weights.flatten(), minlength=grid.size) / len(self.anchors)


def find(
    u: Tensor,
    smooth: Tensor,
    grid: Grid,
    levels: Sequence[float],
    exact: Callable[[Tensor], Tensor] | None = None,
) -> list[Interface]:
    """The interfaces of the field `u`.

    `smooth` is a blurred copy, whose gradient vanishes where they cross. `exact`, if given, is `u` as a function
    of points, which places them precisely.
    """
    found, points = [], points_of(grid)
    steepness = ops.gradient(smooth, grid.with_walls("neumann")).norm(dim=0).flatten()
    for level in levels:
        lower, upper, axes, forward = _crossings(u > level, grid)
        if not len(lower):
            continue
        gaps = torch.diag(points.new_tensor(grid.spacing))[axes] * torch.where(forward, 1, -1)[:, None]
        below, above = u.flatten()[lower], u.flatten()[upper]
        anchors = points[lower] + gaps * ((level - below) / (above - below))[:, None]
        if exact is not None:
            anchors = _bisect(exact, level, points[lower], gaps, grid)
        areas = grid.cell_volume / gaps.abs().sum(1)
        labels = _components(lower, grid)
        for label in labels.unique():
            mine = (labels == label).nonzero()[:, 0]
            # Not every k-th, which could fall into step with the grid's rows.
            order = torch.randperm(len(mine), generator=torch.Generator().manual_seed(0))
            chosen = mine[order[:_MOST_ANCHORS]]
            gentlest, steepest = steepness[lower[mine]].aminmax()
            branched = bool(gentlest < 0.3 * steepest)
            found.append(Interface(anchors[chosen], gaps[chosen], level, float(areas[mine].sum()), branched))
    return found


def area(u: Tensor, grid: Grid, levels: Sequence[float]) -> float:
    """The area of the cell faces that the interfaces of `u` cross."""
    faces = grid.cell_volume / u.new_tensor(grid.spacing)
    return sum(float(faces[_crossings(u > level, grid)[2]].sum()) for level in levels)


def clearance(interfaces: Sequence[Interface], grid: Grid) -> float:
    """The least distance from an interface to another, or to its own mirror image in a wall."""
    low, high = torch.tensor(grid.bounds, dtype=torch.float64).T
    periodic = torch.tensor([bc == "periodic" for bc in grid.bc])
    distances = [float((high - low).max())]
    for interface in interfaces:
        centre = interface.anchors.mean(0)
        to_walls = torch.minimum(centre - low, high - centre)
        parallel = ~periodic & (interface.anchors.std(0, correction=0) < to_walls / 4)
        distances += (2 * to_walls[parallel]).tolist()
    for one, other in itertools.combinations(interfaces, 2):
        gaps = (one.anchors[:_ANCHORS_COMPARED, None] - other.anchors[:_ANCHORS_COMPARED]).abs()
        distances.append(
            float(torch.where(periodic, gaps.minimum(high - low - gaps), gaps).norm(dim=-1).min())
        )
    return min(distances)


def _neighbours(values: Tensor, grid: Grid, axis: int, shift: int) -> Tensor:
    """The value `shift` cells along an axis. Beyond a wall, that is the cell's own."""
    size = grid.shape[axis]
    index = torch.arange(size) + shift
    return values.index_select(
        axis, index % size if grid.bc[axis] == "periodic" else index.clamp(0, size - 1)
    )


def _crossings(above: Tensor, grid: Grid) -> tuple[Tensor, ...]:
    """For each face between phases: the cell below the level, the one above, the axis, and whether that is ahead."""
    cells, parts = torch.arange(grid.size).view(grid.shape), []
    for axis, shift in itertools.product(range(grid.ndim), (1, -1)):
        crossed = ~above & _neighbours(above, grid, axis, shift)
        lower = cells[crossed]
        upper = _neighbours(cells, grid, axis, shift)[crossed]
        parts.append((lower, upper, torch.full_like(lower, axis), torch.full(lower.shape, shift > 0)))
    return tuple(map(torch.cat, zip(*parts, strict=True)))


def _components(cells: Tensor, grid: Grid) -> Tensor:
    """A label for each of `cells`, which it shares with those that it touches, diagonally too."""
    labels = torch.full((grid.size,), -1).index_put_((cells,), cells)
    while True:
        spread = labels.view(grid.shape)
        for axis in range(grid.ndim):
            ahead, behind = (_neighbours(spread, grid, axis, shift) for shift in (1, -1))
            spread = spread.maximum(ahead).maximum(behind)
        largest = spread.flatten()[cells]
        if torch.equal(largest, labels[cells]):
            return largest
        labels[cells] = labels[largest].maximum(largest)  # a label is a cell, so its own label is a short cut


def _bisect(
    field: Callable[[Tensor], Tensor], level: float, below: Tensor, gaps: Tensor, grid: Grid
) -> Tensor:
    low, high = below.new_tensor(grid.bounds).T
    for _ in range(32):
        gaps = gaps / 2
        middle = low + (below + gaps - low) % (high - low)
        below = torch.where((field(middle) > level)[:, None], below, middle)
    return below
