"""The mobility operators `g(-Δ)`. Each acts on a grid through whose walls nothing flows."""

import abc
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from acfast import ops
from acfast._members import Values, flat, maximum, mean, minimum, on_host, where
from acfast.equations import AllenCahn, CahnHilliard, Equation
from acfast.grid import Grid
from acfast.ops.modes import multiply_modes


@dataclass(frozen=True, eq=False)
class MobilityOperator(abc.ABC):
    """`values` are the tensors that it holds."""

    grid: Grid
    conserves_mean: bool
    values: tuple[Tensor, ...] = ()
    is_local: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, mu: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def symbol(self, k2: Tensor) -> Tensor:
        """`g`, given the eigenvalues of `-Δ` on the grid."""

    def fastest(self, a: Values, b: Values) -> Values:
        """A bound on `g(k²) (a + b k²)` over the modes. This one holds where `g ≤ 1`."""
        return a + maximum(b, 0.0) * self.grid.largest_eigenvalue


class Identity(MobilityOperator):
    is_local = True

    def __call__(self, mu: Tensor) -> Tensor:
        return mu

    def symbol(self, k2: Tensor) -> Tensor:
        return k2.new_ones([1] * k2.ndim)


class LessTheMean(MobilityOperator):
    def __call__(self, mu: Tensor) -> Tensor:
        return mu - mu.mean(tuple(range(-self.grid.ndim, 0)), keepdim=True)

    def symbol(self, k2: Tensor) -> Tensor:
        return k2.sign()


class Diffusion(MobilityOperator):
    def __call__(self, mu: Tensor) -> Tensor:
        # Differences do not see a constant, but a transform would spread its round-off over all modes.
        return -ops.laplacian(mu - mean(mu) if self.grid.spectral else mu, self.grid)

    def symbol(self, k2: Tensor) -> Tensor:
        return k2

    def fastest(self, a: Values, b: Values) -> Values:
        top = self.grid.largest_eigenvalue
        k2 = where(b < 0, minimum(maximum(a, 0.0) / maximum(-2 * b, 1e-300), top), top)
        return k2 * (a + b * k2)


class Tabulated(MobilityOperator):
    """Any `g`, from its value at each mode."""

    def __call__(self, mu: Tensor) -> Tensor:
        return multiply_modes(mu, self.values[0].to(mu), self.grid)

    def symbol(self, k2: Tensor) -> Tensor:
        return self.values[0].to(k2)[None]

    def fastest(self, a: Values, b: Values) -> Values:
        g, k2 = on_host(self.values[0]).ravel(), on_host(ops.eigenvalues(self.grid)).ravel()
        return flat(np.array([(g * (a + b * k2)).max() for a, b in np.broadcast(a, b)]))


def mobility_operator(equation: Equation, grid: Grid) -> tuple[MobilityOperator, float | Tensor | None]:
    """The operator of `equation`, and any constant factor that it leaves to the mobility."""
    rule = type(equation).mobility_operator
    if rule is AllenCahn.mobility_operator and not equation.conserves_mean:
        return Identity(grid, False), None
    no_flux = grid.with_walls("neumann") if grid.has_fixed_walls else grid
    if rule is AllenCahn.mobility_operator:
        return LessTheMean(no_flux, True), None
    if rule is CahnHilliard.mobility_operator:
        return Diffusion(no_flux, True), None
    g = equation.mobility_operator(ops.eigenvalues(no_flux))
    values = on_host(g := g if isinstance(g, Tensor) else float(g))
    if np.shape(values) not in ((), grid.shape) or not np.all((values >= 0) & (values < np.inf)):
        raise ValueError(
            "mobility_operator must return one number, or one for each eigenvalue, all finite and at least 0"
        )
    if np.ndim(values) == 0:
        return Identity(grid, False), g
    return Tabulated(no_flux, bool(values.flat[0] == 0), (torch.as_tensor(g),)), None
