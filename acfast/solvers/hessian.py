"""The linear systems of Newton's method, for an implicit step or an equilibrium."""

import functools

import torch
from torch import Tensor

from acfast import ops
from acfast.ops.modes import multiply_modes
from acfast.solvers.flow import Flow
from acfast.solvers.stepper import dot, largest, mean

_MOST_ITERATIONS = 1000


class Hessian:
    """`A = inertia + F''(u) - ε² Δ`, which is symmetric. If the flow conserves the mean, `A` acts at a fixed mean.

    Args:
        inertia: A factor for each member, or for each of its modes too.
        curvature: `F''(u)`.
        concavity: That of the potential.

    Attributes:
        typical: A stand-in for `F''` that is the same at all points.
        iterations: The count so far in `solve`.
    """

    def __init__(self, flow: Flow, inertia: Tensor, curvature: Tensor, concavity: float) -> None:
        self.flow, self.inertia, self.curvature, self.iterations = flow, inertia, curvature, 0
        self._grid = _without_wall_values(flow.grid)
        longest = max(high - low for low, high in flow.grid.bounds)
        self.typical = (2 * concavity or mean(curvature.abs())) + flow.kappa / longest**2
        self._symbol = inertia + flow.stiffness + self.typical
        if flow.is_conserved:  # the mean is held, so it counts as the heaviest mode
            self._symbol = self._symbol.where(flow.k2 > 0, largest(inertia) + self.typical)
        self._inverse = 1 / self._symbol
        # Where F'' dwarfs the rest, as near the ends of a logarithmic potential, a point is on its own.
        self._coupled = self._alone = None
        if bool((largest(curvature) > 4 * (diagonal := mean(self._symbol))).any()):
            total = diagonal + (curvature - self.typical).clamp(min=0)
            self._coupled = diagonal / total
            self._alone = (1 - self._coupled) / total
        self._profile = None
        if flow.is_conserved:
            profile = self._precondition(torch.ones_like(curvature))
            self._profile = profile / mean(profile)

    def __call__(self, x: Tensor) -> Tensor:
        coupling = self.weigh(x) - self.flow.kappa * ops.laplacian(x, self._grid)
        return coupling.addcmul_(self.curvature, x)

    def weigh(self, x: Tensor) -> Tensor:
        return weigh(self.flow, self.inertia, x)

    def round_off(self, size: Tensor) -> Tensor:
        """The error of one entry of a residual, at a field whose entries have that `size`."""
        return torch.finfo(size.dtype).eps * size * (largest(self.flow.stiffness) + self.typical)

    def balanced(self, force: Tensor) -> Tensor:
        """`force`, less the uniform one that holds the mean."""
        return force if self._profile is None else force - mean(self._profile * force)

    def with_mean(self, u: Tensor, wanted: Tensor) -> Tensor:
        """`u`, moved where that is easiest to the `wanted` mean, if the flow conserves it."""
        return u if self._profile is None else u + self._profile * (wanted - mean(u))

    def solve(self, force: Tensor, goal: Tensor | float, reduction: float) -> tuple[Tensor, Tensor]:
        """`A⁻¹ force` by conjugate residuals, which allow an indefinite `A`; and the size of `force`.

        Sizes are in the norm of the preconditioner. The residual's is brought down to `goal`, or by `reduction`.
        """
        r = self.balanced(force)
        z = self._precondition(r)
        squares = dot(r, z).abs()
        size = squares.sqrt()
        enough = (reduction * size).clamp(min=goal) ** 2
        x = direction = image = torch.zeros_like(r)
        old = torch.ones_like(size)
        for _ in range(_MOST_ITERATIONS):
            if not bool((active := squares > enough).any()):
                break
            self.iterations += 1
            product = self.balanced(self(z))
            new = dot(z, product)
            turn = (new / old).where(active, 0.0)
            direction, image, old = z.addcmul(turn, direction), product.addcmul_(turn, image), new
            q = self._precondition(image)
            length = (new / dot(image, q)).where(active, 0.0)
            x, r, z = (
                x.addcmul(length, direction),
                r.addcmul(length, image, value=-1),
                z.addcmul(length, q, value=-1),
            )
            squares = dot(r, z)
        return x, size

    def _precondition(self, r: Tensor) -> Tensor:
        if self._coupled is None or self._alone is None:
            return multiply_modes(r, self._inverse, self.flow.flux_grid)
        return (
            self._coupled * multiply_modes(self._coupled * r, self._inverse, self.flow.flux_grid)
            + self._alone * r
        )


def weigh(flow: Flow, inertia: Tensor, x: Tensor) -> Tensor:
    return inertia * x if inertia.shape[1:].numel() == 1 else multiply_modes(x, inertia, flow.flux_grid)


_without_wall_values = functools.lru_cache(maxsize=8)(lambda grid: grid.with_walls("dirichlet"))
