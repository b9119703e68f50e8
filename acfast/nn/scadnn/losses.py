"""The paper's three losses, for any differentiable function of points."""

from collections.abc import Callable

import torch
from torch import Tensor

from acfast import potentials
from acfast.grid import Dirichlet, Grid
from acfast.potentials import BulkEnergy

Field = Callable[[Tensor], Tensor]
"""Maps points `(n, ndim)` to values `(n,)`, each independent of the others."""


def with_slopes(field: Field, points: Tensor) -> tuple[Tensor, Tensor]:
    """The values at `points` and their gradients `(n, ndim)`, both differentiable by the field's parameters."""
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        values = field(points)
        return values, torch.autograd.grad(values.sum(), points, create_graph=True)[0]


def energy_loss(
    u: Tensor, slopes: Tensor, grid: Grid, eps: float, potential: BulkEnergy = potentials.DEFAULT
) -> Tensor:
    """`Σ (ε²/2 |∇u|² + F(u)) ΔV`, from the values and gradients at a grid's points.

    `acfast.ops.energy` is the fused form, which needs only the values.
    """
    return (eps**2 / 2 * slopes.square().sum() + potential(u).sum()) * grid.cell_volume


def boundary_loss(field: Field, grid: Grid, like: Tensor | None = None) -> Tensor:
    """The mean square, over points on the walls, of `∂u/∂n` (Neumann) or of `u` less the wall's value (Dirichlet).

    The points take the dtype and device of `like`, and are float64 on the CPU without it.
    """
    like = torch.zeros((), dtype=torch.float64) if like is None else like
    misses = []
    for axis, bc in enumerate(grid.bc):
        if bc != "periodic":
            lines = [grid.points(a) for a in range(grid.ndim)]
            lines[axis] = lines[axis].new_tensor(grid.bounds[axis])
            points = torch.stack(torch.meshgrid(lines, indexing="ij"), -1).movedim(axis, 0)
            points = points.flatten(end_dim=-2).to(like)
            if bc == "neumann":
                misses.append(with_slopes(field, points)[1][:, axis])
            else:
                walls = bc if isinstance(bc, Dirichlet) else Dirichlet()
                misses.append(
                    (field(points).view(2, -1) - like.new_tensor([[walls.low], [walls.high]])).flatten()
                )
    return torch.cat(misses).square().mean() if misses else like.new_zeros(())


def variance_loss(u: Tensor, threshold: float = 1.0) -> Tensor:
    """`max(0, threshold - Var u)²`, which keeps a field from becoming uniform."""
    return (threshold - (u - u.mean()).square().mean()).relu().square()
