"""What one stage of training minimises."""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast.grid import Grid
from acfast.nn.scadnn import losses
from acfast.nn.scadnn.interfaces import Interface
from acfast.nn.scadnn.network import Network, points_of
from acfast.nn.scadnn.problem import Problem
from acfast.nn.scadnn.recipes import Recipe

Terms = dict[str, Tensor]

_BALANCE_FIRMNESS = 0.01  # this hold is not linear in u, so a firm one would force short steps


@dataclass(frozen=True)
class Hold:
    """What is kept in place: some `interfaces`, or the `balance` of the phases, or nothing.

    The balance is the upper phase's share of the volume less the lower one's.
    """

    interfaces: Sequence[Interface] = ()
    balance: float | None = None


class Objective(abc.ABC):
    """A loss that depends on a network through its raw outputs at the `points` of a grid."""

    def __init__(self, network: Network, grid: Grid) -> None:
        self.network, self.grid = network, grid
        self.points = network.place(points_of(grid))

    @abc.abstractmethod
    def of_outputs(self, raw: Tensor) -> Terms:
        """The terms of the loss, and their weighted sum as `"loss"`."""

    def __call__(self) -> Terms:
        return self.of_outputs(self.outputs())

    def outputs(self) -> Tensor:
        return self.network.raw(self.points)

    def values(self, raw: Tensor) -> Tensor:
        gain, offset = self.network.affine(raw)
        return gain * raw + offset

    def linearise(self) -> tuple[Tensor, Tensor]:
        """The outputs' Jacobian `J`, and `J (H + σ)`, where `H` is the Hessian of the loss in the outputs.

        Around an interface of the wrong width, `H` has negative modes that would crumple it. The shift `σ`
        outweighs them, as in an implicit time step, and vanishes with the gradient.
        """
        size = sum(p.numel() for p in self.network.parameters()) * len(self.points)
        remedy = "use a larger eps, a lower resolution, or the classical solver"
        _checks.fits_in_memory("the Jacobian", 3 * size * self.points.element_size(), remedy)
        jacobian = self.network.jacobian(self.points)
        raw = self.outputs().detach()
        loss_gradient = torch.func.grad(lambda y: self.of_outputs(y)["loss"])
        gradient, times_hessian = torch.func.vjp(loss_gradient, raw)[:2]
        (weighted,) = torch.func.vmap(times_hessian, chunk_size=1 + 2**18 // len(raw))(jacobian)
        return jacobian, weighted.add_(jacobian, alpha=2 * float(gradient.abs().max()))


class Pretraining(Objective):
    """The mean square distance from a field, in units of `scale`."""

    def __init__(self, network: Network, grid: Grid, target: Tensor, scale: float) -> None:
        super().__init__(network, grid)
        self.target, self.scale = network.place(target.flatten()), scale

    def of_outputs(self, raw: Tensor) -> Terms:
        return {"loss": ((self.values(raw) - self.target) / self.scale).square().mean()}


class Energy(Objective):
    """The energy for `widening` times the equation's ε, with the boundary, variance and hold losses."""

    def __init__(
        self, network: Network, problem: Problem, recipe: Recipe, grid: Grid, widening: float, hold: Hold
    ) -> None:
        super().__init__(network, grid)
        self.problem, self.recipe, self.eps = problem, recipe, widening * problem.eps
        self.volume = math.prod(problem.sides)
        self.thinness = widening * problem.width / max(problem.sides)
        # The paper takes the energy as it is. On grids of our own it is per volume and per height of the wells.
        self.unit = self.volume * problem.stiffness * problem.half**2 if recipe.resolution else 1.0

        self.hold, self.correction = hold, None
        if problem.walls and recipe.resolution and recipe.derivatives == "fused":
            self.correction = network.place(problem.wall_correction(grid).flatten() * grid.cell_volume)
        if hold.interfaces:
            self.averages = network.place(torch.stack([i.weights(grid) for i in hold.interfaces]))
        # Each hold is weighted by the share of the volume that it acts on.
        shares = [i.area * widening * problem.width / self.volume for i in hold.interfaces]
        self.shares = self.points.new_tensor(shares + [1.0] * (hold.balance is not None))
        firmness = [1.0] * len(shares) + [_BALANCE_FIRMNESS] * (hold.balance is not None)
        self.firmness = self.points.new_tensor(firmness)

    def __call__(self) -> Terms:
        if self.recipe.derivatives == "fused":
            terms = self.of_outputs(raw := self.outputs())
        else:
            raw, slopes = losses.with_slopes(self.network.raw, self.points)
            u, slopes = self.values(raw), self.network.affine(raw)[0] * slopes
            terms = self._terms(u, losses.energy_loss(u, slopes, self.grid, self.eps, self.problem.potential))
        if self.recipe.boundary_weight:
            gain, offset = self.network.affine(raw)
            terms["boundary"] = losses.boundary_loss(
                lambda x: gain * self.network.raw(x) + offset, self.grid, raw
            )
            terms["loss"] = terms["loss"] + self.recipe.boundary_weight * terms["boundary"]
        return terms

    def of_outputs(self, raw: Tensor) -> Terms:
        u = self.values(raw)
        return self._terms(
            u, ops.energy(u.view(self.grid.shape), self.grid, self.eps, self.problem.potential)
        )

    @torch.no_grad()
    def forces(self) -> list[float]:
        """How hard each held thing pulls towards larger `u`, as a relative residual. 0 at a steady state."""
        return (self.recipe.hold_weight * self.firmness * self._slips(self.values(self.outputs()))).tolist()

    def _terms(self, u: Tensor, energy: Tensor) -> Terms:
        problem, recipe, terms = self.problem, self.recipe, {"energy": energy}
        if self.correction is not None:
            energy = energy + self.correction @ (u - problem.middle)
        loss = recipe.energy_weight / self.unit * (energy - problem.floor * self.volume)
        if recipe.variance_weight:
            terms["variance"] = losses.variance_loss(u / problem.half, recipe.variance_threshold)
            loss = loss + recipe.variance_weight * terms["variance"]
        if len(self.shares):
            terms["hold"] = self.shares @ (self.firmness * self._slips(u).square()) / 2
            loss = loss + recipe.hold_weight * terms["hold"]
        return terms | {"loss": loss}

    def _slips(self, u: Tensor) -> Tensor:
        problem, hold, slips = self.problem, self.hold, [u.new_zeros(0)]
        if hold.interfaces:
            levels = u.new_tensor([interface.level for interface in hold.interfaces])
            slips.append((self.averages @ u - levels) / problem.half)
        if hold.balance is not None:
            # Unlike the mean, this is flat at the wells, so only moving an interface can change it.
            angle = (u - problem.middle) * (math.pi / 2 / problem.half)
            slips.append(angle.clamp(-math.pi / 2, math.pi / 2).sin().sum()[None] / len(u) - hold.balance)
        return torch.cat(slips)
