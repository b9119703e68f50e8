"""The linear systems of Newton's method for a gradient flow, and the Krylov methods that solve them."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from acfast import ops
from acfast._members import Values, dot, largest, mean, on_host
from acfast.ops.modes import multiply_modes
from acfast.systems.base import LinearMap
from acfast.systems.kernels import line_solver

if TYPE_CHECKING:
    from acfast.systems.gradient_flow import GradientFlow

_MOST_ITERATIONS = 2000


def krylov_cost(points: int) -> float:
    """The microseconds of one iteration."""
    return 50 + 0.015 * points


def probe_like(u: Tensor) -> Tensor:
    """A force with a part along every direction, which is the same in every call and for every member."""
    return torch.from_numpy(np.random.default_rng(0).standard_normal(u.shape[1:])).to(u).expand_as(u)


class MassTerm:
    """`(τ M g)⁻¹`, which ties an implicit stage to its anchor. It is zero where `τ` is infinite.

    Attributes:
        symbol: Its factor for each member and mode, and 0 for a conserved mean.
        diagonal: The mean of that and `ε² k²` over the modes: how stiffly they hold a single point.
    """

    def __init__(self, flow: "GradientFlow", tau: Tensor) -> None:
        self.flow, self.tau = flow, tau
        self.symbol = 1 / (tau * flow.symbol.clamp(min=1e-30 * largest(flow.symbol) + 1e-300))
        if flow.operator.conserves_mean:
            self.symbol = self.symbol.where(flow.k2 > 0, 0.0)
        self.gradient_symbol = flow.kappa * flow.k2
        longest = max(high - low for low, high in flow.grid.bounds)
        self.softest = flow.kappa / longest**2
        self.diagonal = mean(self.symbol) + mean(self.gradient_symbol) + self.softest

    def __call__(self, x: Tensor) -> Tensor:
        if self.symbol.shape[1:].numel() == 1:
            return self.symbol * x
        return multiply_modes(x, self.symbol, self.flow.operator.grid)

    def typical(self, second: Tensor) -> Tensor:
        """A stand-in for `F''` that is the same at all points, and that no pole of a logarithm inflates."""
        return mean(second.abs().clamp(max=16 * self.diagonal)) + self.softest


class Hessian:
    """`A = mass + F''(u) - ε² Δ`, which is symmetric. If the flow conserves the mean, `A` acts at a fixed mean.

    Attributes:
        cost: A count of the microseconds that each member's Krylov iterations have taken.
    """

    def __init__(self, mass: MassTerm, second: Tensor) -> None:
        self.mass, self.second, self._flow = mass, second, mass.flow
        self._grid = _without_wall_values(mass.flow.grid)
        self.cost: Values = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        return (self.mass(x) - self._flow.kappa * ops.laplacian(x, self._grid)).addcmul_(self.second, x)

    def solve(self, force: Tensor, reduction: Tensor | float) -> Tensor:
        """`A⁻¹ force`, directly on a line, and else by conjugate residuals, which allow an indefinite `A`.

        Those stop once the residual has fallen by the factor `reduction`, in the norm of the preconditioner.
        """
        if direct := line_solver(self._flow, force, self.second):
            return direct(force, self.second, self.mass.tau)
        r = self._balanced(force)
        z = self._precondition(r)
        squares = dot(r, z).abs()
        enough, old, iterations = reduction**2 * squares, torch.ones_like(squares), torch.zeros_like(squares)
        x = direction = image = torch.zeros_like(r)
        for _ in range(_MOST_ITERATIONS):
            if not bool((active := squares > enough).any()):
                break
            iterations += active
            product = self._balanced(self(z))
            new = dot(z, product)
            turn = (new / old).where(active, 0.0)
            direction, image, old = z.addcmul(turn, direction), product.addcmul_(turn, image), new
            q = self._precondition(image)
            length = (new / dot(image, q)).where(active, 0.0)
            x = x.addcmul(length, direction)
            r, z = r.addcmul(length, image, value=-1), z.addcmul(length, q, value=-1)
            squares = dot(r, z)
        self.cost += np.ravel(on_host(iterations)) * krylov_cost(self._flow.grid.size)
        return x

    def negative_curvature(self, force: Tensor, project: LinearMap = lambda x: x) -> Tensor:
        """For each member a direction `p` with `p·Ap < 0`, or zeros if `force` has no part along one.

        Conjugate gradients cannot reduce such a part without meeting one, and it points along that part
        (Steihaug, 1983). All vectors stay in the range of `project`.
        """
        r = self._balanced(project(force))
        direction = z = project(self._precondition(r))
        squares, found = dot(r, z), torch.zeros_like(r)
        enough = 1e-18 * squares
        active = squares > enough
        for _ in range(_MOST_ITERATIONS):
            if not bool(active.any()):
                break
            image = self._balanced(project(self(direction)))
            bend = dot(direction, image)
            found, active = direction.where(active & (bend < 0), found), active & (bend > 0)
            r = r.addcmul((squares / bend).where(active, 0.0), image, value=-1)
            z = project(self._precondition(r))
            old, squares = squares, dot(r, z)
            direction, active = (
                z.addcmul((squares / old).where(active, 0.0), direction),
                active & (squares > enough),
            )
        return found

    def _balanced(self, force: Tensor) -> Tensor:
        """`force`, less the uniform one that holds the mean. Its preconditioned form then has no mean."""
        return force - mean(self._yielding * force) if self._flow.operator.conserves_mean else force

    @functools.cached_property
    def _yielding(self) -> Tensor:
        """How the field gives way to a uniform force."""
        profile = self._precondition(torch.ones_like(self.second))
        return profile / mean(profile)

    def _precondition(self, r: Tensor) -> Tensor:
        inverse, coupled, alone = self._preconditioner
        if coupled is None or alone is None:
            return multiply_modes(r, inverse, self._flow.operator.grid)
        return coupled * multiply_modes(coupled * r, inverse, self._flow.operator.grid) + alone * r

    @functools.cached_property
    def _preconditioner(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The inverse of `A` with a typical `F''`. Where `F''` dwarfs the rest, as near the ends of a logarithmic
        potential, a point is on its own, and the other two factors blend in the inverse of the diagonal."""
        mass, typical = self.mass, self.mass.typical(self.second)
        symbol = mass.symbol + mass.gradient_symbol + typical
        if self._flow.operator.conserves_mean:  # the mean is held, so it counts as the heaviest mode
            symbol = symbol.where(self._flow.k2 > 0, largest(mass.symbol) + typical)
        diagonal = mass.diagonal + typical
        if not bool((is_stiff := largest(self.second) > 4 * diagonal).any()):
            return 1 / symbol, None, None
        total = diagonal + (self.second - typical).clamp(min=0) * is_stiff
        return 1 / symbol, diagonal / total, (1 - diagonal / total) / total


_without_wall_values = functools.lru_cache(maxsize=8)(lambda grid: grid.with_walls("dirichlet"))
