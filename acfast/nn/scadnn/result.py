"""What `solve` returns, judged on points that training never saw."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from acfast import ops
from acfast._frames import UNCONVERGED
from acfast.equations import AllenCahn
from acfast.grid import Grid
from acfast.nn.scadnn.network import Network
from acfast.nn.scadnn.problem import Problem
from acfast.nn.scadnn.recipes import Recipe
from acfast.nn.training import History, TrainingError
from acfast.solution import Solution


class SteadyStateWarning(UserWarning):
    """The result has not converged, has collapsed, or has lost interfaces of the initial field."""


class Verdict(NamedTuple):
    energy: float
    residual: float
    relative_residual: float
    converged: bool
    collapsed: bool


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A trained network, and how good it is.

    The figures are spectral, on a grid 3 times finer than `training_grid` (2 times in 3D).

    Attributes:
        u: The field on `grid`.
        energy: Its energy.
        residual: The root mean square of `μ = F'(u) - ε² Δu`.
        relative_residual: The largest `|μ|`, averaged over an interface's width and divided by the potential's
            scale. It is about the size of the change in `u` that one unit of relaxation time would make.
        converged: Whether that is within the recipe's `tolerance`, and the field has not collapsed.
        collapsed: Whether the field has become uniform, or all but a sliver of it is in one phase.
        released: How many interfaces of the initial field could not rest where they were, and were let go.
        model: Maps points `(n, ndim)` to values `(n,)`.
        history: For each epoch the `loss`, its terms `energy`, `boundary`, `variance` and `hold`, and the `eps`
            of its stage. `pretraining` has the loss of the epochs before those.
    """

    u: Any
    energy: float
    residual: float
    relative_residual: float
    converged: bool
    collapsed: bool
    released: int
    model: Network
    history: History
    equation: AllenCahn
    grid: Grid
    training_grid: Grid
    recipe: Recipe

    @property
    def message(self) -> str:
        """The verdict in words."""
        figures = f"relative residual {self.relative_residual:.1e}, tolerance {self.recipe.tolerance:g}"
        if self.collapsed:
            text = "collapsed to one phase"
        else:
            text = f"{'converged' if self.converged else 'not converged'} ({figures})"
        if self.released:
            text += f"; let go of {self.released} initial interface(s) that could not rest in place"
        return text

    def __repr__(self) -> str:
        return f"Result(energy {self.energy:.8g}, residual {self.residual:.1e}, {self.message})"

    def solution(self) -> Solution:
        """The field as a run of one frame, which can be saved and plotted."""
        u = torch.as_tensor(self.u)[None]
        time, scheme = torch.zeros(1, dtype=torch.float64), "scadnn" if self.converged else UNCONVERGED
        return Solution(time, {"u": u}, u.new_tensor([self.energy]), self.grid, self.equation, scheme, None)


def judge(network: Network, problem: Problem, training_grid: Grid, tolerance: float) -> Verdict:
    grid = problem.regrid([n * (3 if training_grid.ndim < 3 else 2) for n in training_grid.shape])
    u = network.on(grid).double()
    if not u.isfinite().all():
        raise TrainingError("training broke down in its last step; lower the learning rate", network.history)
    mu = ops.chemical_potential(u, grid, problem.eps, problem.potential) + problem.wall_correction(grid).to(u)
    averaged = ops.resolvent(mu, grid.with_walls("dirichlet"), problem.width**2 / 2)
    relative = float(averaged.abs().max()) / (problem.stiffness * problem.half)
    at_rest = relative <= tolerance
    collapsed = is_uniform(u, problem) or (not at_rest and _is_one_phase(u, problem))
    energy = float(ops.energy(u, grid, problem.eps, problem.potential))
    return Verdict(energy, float(mu.square().mean().sqrt()), relative, at_rest and not collapsed, collapsed)


def is_uniform(u: Tensor, problem: Problem) -> bool:
    return bool(problem.levels) and float(u.max() - u.min()) < 0.02 * problem.half


def _is_one_phase(u: Tensor, problem: Problem) -> bool:
    if problem.grid.has_fixed_walls or not problem.levels:
        return False
    return int(torch.bucketize(u, u.new_tensor(problem.levels)).flatten().bincount().max()) > 0.99 * u.numel()
