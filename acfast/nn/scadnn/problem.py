"""What is to be solved, and the scales that follow from it: phases, widths and grids that resolve them."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast.equations import AllenCahn, Equation, require_equation
from acfast.grid import Dirichlet, Grid, require_grid
from acfast.phases import phases
from acfast.potentials import BulkEnergy


class Problem:
    """An equation on a domain.

    Attributes:
        walls: The two values of each Dirichlet axis.
        wells: The phases that can coexist: the two deepest minima of F, and any as deep as those.
        levels: The value of `u` that marks the interface between each well and the next.
        phases: Two neighbouring wells, or else a range that the solution is expected to span.
        middle, half: The middle of that range, and half its length.
        stiffness: The scale of `F''`, which is 1 for the default potential.
        width: The least length over which a steady state varies, `√2 ε` for the default potential.
    """

    def __init__(self, equation: Equation, grid: Grid) -> None:
        self.equation, self.grid = _require_supported(equation), require_grid(grid)
        self.eps, self.potential = _checks.positive("eps", equation.eps), equation.potential
        self.sides = [high - low for low, high in grid.bounds]
        self.wells, self.levels = _wells_and_levels(self.potential)

        self.walls = {
            axis: (bc.low, bc.high) if isinstance(bc, Dirichlet) else (0.0, 0.0)
            for axis, bc in enumerate(grid.bc)
            if bc not in _FREE
        }
        values = [*self.wells, *itertools.chain(*self.walls.values())]
        if not values:
            raise ValueError("the potential has no minimum and no wall fixes u, so the energy has no minimum")
        self.phases = _first_phases(equation, self.wells) if self.levels else _range_of(values)
        self.middle, self.half = sum(self.phases) / 2, (self.phases[1] - self.phases[0]) / 2
        low, high = self.potential.domain
        if not low < min(values) - 2 * self.half < max(values) + 2 * self.half < high:
            raise ValueError(
                f"ES-ScaDNN needs a potential that is defined for every u that a network may give, and this one "
                f"is only from {low:g} to {high:g}; {_ADVICE}"
            )

        reached = torch.linspace(min(values), max(values), 257, dtype=torch.float64)
        steepest = float(self.potential.derivative(reached, 2).abs().max())
        self.stiffness = max(steepest / 2, 2 * (self.eps / max(self.sides)) ** 2)
        self.width = self.eps * math.sqrt(2 / self.stiffness)
        self.floor = min(float(self.potential(value)) for value in values)

    def widening_at_onset(self) -> float:
        """The factor on ε at which the longest wave with both phases stops growing."""
        squares = [((math.pi / side) ** 2, bc) for side, bc in zip(self.sides, self.grid.bc, strict=True)]
        across_walls = sum(k2 for k2, bc in squares if bc not in _FREE)
        one_more_node = min(k2 * {"neumann": 1, "periodic": 4}.get(str(bc), 3) for k2, bc in squares)
        concavity = self.potential.concavity() or self.stiffness
        return math.sqrt(concavity / (across_walls + one_more_node)) / self.eps

    def wall_correction(self, grid: Grid) -> Tensor:
        """What to add to `μ` on one of our spectral grids, to make it fourth order at Dirichlet walls.

        A sine series has `u'' = 0` at a wall, but a steady state has `ε² u'' = F'(u)` there. So a cubic with
        that `u''` is differentiated exactly, and only the rest of the field as a series.
        """
        total = torch.zeros(grid.shape, dtype=torch.float64)
        for axis, values in self.walls.items():
            line = Grid(grid.shape[axis], (0, 1), "dirichlet", spectral=True)
            for value, s in zip(values, (1 - line.points(0), line.points(0)), strict=True):
                error = ops.laplacian((s**3 - s) / 6, line) - s
                total.movedim(axis, -1).add_(error, alpha=float(self.potential.derivative(value)))
        return total

    def regrid(self, shape: Sequence[int]) -> Grid:
        return Grid(shape, self.grid.bounds, self.grid.bc, spectral=True)


_FREE = ("periodic", "neumann")
_ADVICE = "use the classical solver (steady_state, or --method classical)"


def _require_supported(equation: Equation) -> AllenCahn:
    require_equation(equation)
    if not isinstance(equation, AllenCahn) or equation.conserve or equation.source is not None:
        raise ValueError(f"ES-ScaDNN solves Allen-Cahn without a source or a conserved mean; {_ADVICE}")
    return equation


def _first_phases(equation: Equation, wells: list[float]) -> tuple[float, float]:
    """The equation's phases if they are neighbours among `wells`, or else the first two of those."""
    neighbours = list(itertools.pairwise(wells))
    return pair if (pair := phases(equation)) and pair in neighbours else neighbours[0]


def _range_of(values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    return (low, high) if high - low > 1e-8 * max(-low, high, 1e-8) else (low - 1, low + 1)


def _wells_and_levels(potential: BulkEnergy) -> tuple[list[float], list[float]]:
    minima, maxima = potential.minima(), potential.maxima()
    if len(minima) < 2:
        return minima, []

    second = sorted(map(potential, minima))[1]
    slack = 1e-6 * (max(map(potential, maxima)) - second)
    wells = [u for u in minima if potential(u) <= second + slack]
    levels = []
    for low, high in itertools.pairwise(wells):
        barriers = [u for u in maxima if low < u < high]
        levels.append(sum(barriers) / len(barriers))
    return wells, levels
