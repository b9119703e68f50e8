"""The linear systems `(I - τJ) x = r` of a model, solved by preconditioned GMRES on its compiled tangent."""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, spread
from acfast.compiler.function import Function
from acfast.formulas.calculus import STATE
from acfast.formulas.derivatives import cotangents
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import EVERY_AXIS, symbol
from acfast.systems import preconditioners
from acfast.systems.krylov import gmres
from acfast.systems.preconditioners import Banded, Modal, Preconditioner
from acfast.systems.stencils import reach_of, stencils_of

if TYPE_CHECKING:
    from acfast.systems.compiled import ModelSystem

NO_SIZE = 1 + 2.0**-20
"""The unit of a field that is zero so far."""

_COTANGENT = "#cotangent"
_STIFFER = 4  # than most, at which a point counts as stiff


def field_means(u: Tensor) -> Tensor:
    """For each member and field. This and the next keep their axes, with a length of 1."""
    return u.mean(tuple(range(2, u.ndim)), keepdim=True)


def field_sizes(u: Tensor) -> Tensor:
    return u.abs().amax(tuple(range(2, u.ndim)), keepdim=True)


def units_of(u: Tensor, sizes: Any) -> Tensor:
    """The `sizes` of each member's fields, as units by which `u` can be divided."""
    sizes = torch.as_tensor(sizes).to(u).view(*u.shape[:2], *[1] * (u.ndim - 2))
    return sizes.where((sizes > torch.finfo(u.dtype).tiny ** 0.9) & sizes.isfinite(), NO_SIZE)


def chosen(members: np.ndarray, yes: Tensor, no: Tensor) -> Tensor:
    """`yes` for the `members` that are true, and `no` for the others."""
    if members.all():
        return yes
    return yes.where(torch.from_numpy(members).to(yes.device).view(-1, *[1] * (yes.ndim - 1)), no)


def conserved_in(system: "ModelSystem") -> Tensor | None:
    """1 for each field that keeps its mean and 0 for the others, or None if none does."""
    flags = system.graphs.conserved
    return system.zero.new_tensor(flags).view(-1, *[1] * system.grid.ndim) if any(flags) else None


class Costs(NamedTuple):
    """In microseconds on two cores.

    Attributes:
        setup: That of a `StageMatrix`.
        iteration: That of an iteration of GMRES.
        iterations: How many of those a step of Newton's method is likely to take.
    """

    is_banded: bool
    setup: float
    iteration: float
    iterations: float


def costs(system: "ModelSystem") -> Costs:
    """They follow from the model's size alone, so that nothing is compiled for them."""
    grid, fields, reach = system.grid, len(system.graphs.state), reach_of(system.graphs)
    unknowns, kernel = grid.size * fields, system.kernels.chebyshev
    rate = 50 + 2 * kernel.cost * grid.size if kernel else 2 * system.rate_cost
    setup, iteration = 300 + 10 * rate, 50 + rate + 0.004 * unknowns
    if preconditioners.suits_a_band(grid, fields, reach):
        factors, solve = preconditioners.band_costs(unknowns, preconditioners.bandwidth(grid, fields, reach))
        return Costs(True, setup + factors, iteration + solve, 2)
    return Costs(False, setup + 300 + 0.01 * unknowns * fields, iteration + 40 + 0.008 * unknowns, 10)


@functools.lru_cache(maxsize=64)
def _transpose(model: Discretisation) -> Function:
    weights = [symbol(_COTANGENT, k, EVERY_AXIS) for k in range(len(model.state))]
    return Function([cotangents(model.rates, weights, model.state)])


def stencil_values(system: "ModelSystem", u: Tensor, t: Values) -> Tensor:
    """Those of `J`, of the shape `(members, entries, *grid.shape)`."""
    return system.evaluate(stencils_of(system.graphs).function, u, t)[0].nan_to_num(0, 0, 0)


class StageMatrix:
    """`I - τJ` with the stencils that it has at the field `u`, for preconditioning at any field nearby.

    Attributes:
        sizes: The units of each member's fields, which are positive.
        compliance: How readily each point gives way. It is 1 but for those that are far stiffer than most.
    """

    def __init__(self, system: "ModelSystem", u: Tensor, t: Values, tau: Values, sizes: Tensor) -> None:
        self.u, self.t, self.tau, self.sizes = u, t, tau, sizes
        self.conserved, self.costs = conserved_in(system), costs(system)
        stencils, grid, fields = stencils_of(system.graphs), system.grid, u.shape[1]
        rows, columns, _ = map(list, zip(*stencils.entries, strict=True))
        values = stencil_values(system, u, t).mul_(sizes[:, columns] / sizes[:, rows] * -spread(tau, u))
        stiffness = values[:, :fields].add_(1).abs().clamp_(min=1)
        usual = 1 / field_means(1 / preconditioners.interior(stiffness, grid, stencils.reach))
        self.compliance = (_STIFFER * usual / stiffness).clamp_(max=1)
        self.spring = usual / stiffness
        self._is_even = bool(self.compliance.min() == 1)
        self._yielding = 1.0 if self._is_even else self.compliance / field_means(self.compliance)
        self._inverse: Preconditioner = (
            Banded(stencils, grid, fields, values)
            if self.costs.is_banded
            else Modal(stencils, grid, values, None if self._is_even else self.compliance, fields)
        )

    def precondition(self, residual: Tensor, is_transposed: bool = False) -> Tensor:
        """Both are in the units of `sizes`. It keeps a conserved mean exactly, as the true inverse does."""
        if self.conserved is None:
            return self._inverse(residual, is_transposed)
        if is_transposed:
            level = field_means(residual * self._yielding) * self.conserved
            return self._inverse(residual - level, True).add_(level)
        x = self._inverse(residual)
        return x.add_((field_means(residual) - field_means(x)) * self.conserved * self._yielding)

    def slow_error(self, residual: Tensor) -> Tensor | None:
        return self._inverse.slow_error(residual)


class Linearisation:
    """`I - τJ` at the field `u`, with a `matrix` from nearby for its preconditioner.

    Attributes:
        system: The same system, which has laid `u` out for its kernels once and for all.
        iterations: How many iterations of GMRES each member has taken.
    """

    def __init__(self, system: "ModelSystem", u: Tensor, t: Values, matrix: StageMatrix) -> None:
        self.system, self.u, self.t, self.matrix = system.with_inputs({STATE: u}), u, t, matrix
        self.iterations = np.zeros(len(u), int)

    def solve(
        self, right: Tensor, reduction: Values, is_transposed: bool = False
    ) -> tuple[Tensor, np.ndarray]:
        """The solution, and whether each member's preconditioned residual has fallen by the factor `reduction`."""
        units = 1 / self.matrix.sizes if is_transposed else self.matrix.sizes
        x, is_solved = self.solve_preconditioned(
            self.matrix.precondition(right / units, is_transposed), reduction, is_transposed, most=2000
        )
        return x * units, is_solved

    def solve_preconditioned(
        self, right: Tensor, reduction: Values, is_transposed: bool = False, most: int = 160
    ) -> tuple[Tensor, np.ndarray]:
        """`right` has passed through the preconditioner, and it and the result are in the units of that."""
        matrix, system, u, t = self.matrix, self.system, self.u, self.t
        units = 1 / matrix.sizes if is_transposed else matrix.sizes
        factor = -spread(matrix.tau, u) / units

        def apply(x: Tensor) -> Tensor:
            if is_transposed:
                image = system.evaluate(_transpose(system.graphs), u, t, **{_COTANGENT: x * units})[0]
            else:
                image = system.tangent(u, t, x * units)
            return matrix.precondition(x.addcmul(image, factor), is_transposed)

        with np.errstate(all="ignore"):
            x, is_solved, iterations = gmres(apply, right, reduction, most)
        self.iterations += iterations
        return x, is_solved
