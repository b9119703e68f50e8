"""The linear systems `(I - τJ) x = r` of a model, solved by preconditioned GMRES on its compiled tangent."""

import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._members import Values, on_host, spread, where
from acfast.compiler.function import Function
from acfast.formulas.calculus import STATE
from acfast.formulas.derivatives import cotangents
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import EVERY_AXIS, symbol
from acfast.systems.krylov import gmres
from acfast.systems.preconditioners import Factors, Modal
from acfast.systems.stencils import reach_of, stencils_of

if TYPE_CHECKING:
    from acfast.systems.compiled import ModelSystem

NO_SIZE = 1 + 2.0**-20
"""The unit of a field that is zero so far."""

_COTANGENT = "#cotangent"
_STIFFER = 2  # than its spring, at which a point counts as stiff on its own
_MOST_FOR_FACTORS = 2e6  # microseconds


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
    """In microseconds on two cores. They follow from the model's size alone, so that nothing is compiled for them.

    Attributes:
        stencils: That of the stencils.
        tangent: That of an iteration of GMRES without its preconditioner.
        factors: With `direct`, those of making and of applying LU factors; infinite where those will not do.
        symbols: With `modal`, those of making and of applying the preconditioner in the modes.
        prefers_factors: Whether to begin with factors. They are the safer way, so they may cost somewhat more.
    """

    stencils: float
    tangent: float
    factors: float
    direct: float
    symbols: float
    modal: float
    prefers_factors: bool

    @classmethod
    def of(cls, system: "ModelSystem") -> "Costs":
        grid, fields, reach = system.grid, len(system.graphs.state), reach_of(system.graphs)
        unknowns, kernel = grid.size * fields, system.kernels.chebyshev
        rate = 50 + 2 * kernel.cost * grid.size if kernel else 2 * system.rate_cost
        tangent, modal = 50 + rate + 0.004 * unknowns, 40 + 0.008 * unknowns
        separator = fields * max(reach * grid.size // max(grid.shape), 1)
        work = separator * (max(separator / 100, 1) if min(grid.shape) > 4 and grid.ndim == 3 else 1)
        factors, direct = 60 + unknowns * (0.25 + 0.03 * work), 10 + unknowns * (0.02 + 0.007 * work**0.5)
        is_exact = not (grid.spectral and reach)
        prefers = is_exact and (grid.ndim == 1 or not reach or factors < 60 * (tangent + modal))
        if not prefers and (factors > _MOST_FOR_FACTORS or not (is_exact or set(grid.bc) == {"periodic"})):
            factors = math.inf
        return cls(300 + 10 * rate, tangent, factors, direct, 300 + 0.01 * unknowns * fields, modal, prefers)

    def setup(self, is_direct: Values) -> Values:
        return self.stencils + where(is_direct, self.factors, self.symbols)

    def iteration(self, is_direct: Values) -> Values:
        return self.tangent + where(is_direct, self.direct, self.modal)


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
        is_direct: For each member, whether it has LU factors. The others are preconditioned in the modes.
        spring: At each point, the share of its stiffness that is due to the time step and the highest derivatives.
        compliance: How readily each point gives way. It is 1 but for those that are stiff on their own.
    """

    def __init__(
        self,
        system: "ModelSystem",
        u: Tensor,
        t: Values,
        tau: Values,
        sizes: Tensor,
        is_direct: Values = False,
    ) -> None:
        self.u, self.t, self.tau, self.sizes = u, t, tau, sizes
        self.conserved, self.costs = conserved_in(system), Costs.of(system)
        self.is_direct = np.zeros(len(u), bool) | is_direct | self.costs.prefers_factors
        stencils, grid = stencils_of(system.graphs), system.grid
        rows, columns, _ = map(list, zip(*stencils.entries, strict=True))
        values = stencil_values(system, u, t).mul_(sizes[:, columns] / sizes[:, rows] * -spread(tau, u))
        coupling = (u.new_tensor(stencils.outermost) @ values.abs().flatten(2)).view(u.shape)
        self.spring = (1 + 2 * coupling) / values[:, : stencils.fields].add_(1).abs().clamp_(min=1)
        self.compliance = (_STIFFER * self.spring).clamp_(max=1)
        is_even = bool(self.compliance.min() == 1)
        self._yielding = 1.0 if is_even else self.compliance / field_means(self.compliance)
        self._factors = {
            m: Factors(stencils, grid, on_host(values[m])) for m in np.flatnonzero(self.is_direct).tolist()
        }
        self._modal = None
        if not self.is_direct.all():
            self._modal = Modal(stencils, grid, values, None if is_even else self.compliance)

    def patience(self) -> np.ndarray:
        """The iterations of one solve after which each member is better off with new factors."""
        worth = self.costs.factors / self.costs.iteration(self.is_direct) / 3
        return np.clip(worth, np.where(self.is_direct, 6, 30), 160)

    def may_factorise(self) -> bool:
        """Whether the members may have factors. Those hold about a number for each nanosecond of a solve."""
        return self.costs.factors < math.inf and _checks.has_room(
            3e4 * self.costs.direct * len(self.u), torch.device("cpu")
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
        """As `Modal` has it. Factors need no such second opinion."""
        if self._modal is None:
            return None
        return chosen(~self.is_direct, self._modal.slow_error(residual), residual.new_zeros(()))

    def _inverse(self, residual: Tensor, is_transposed: bool = False) -> Tensor:
        x = self._modal(residual, is_transposed) if self._modal else residual
        if not self._factors:
            return x
        rights, results = on_host(residual), np.array(on_host(x), order="C")
        for m, factors in self._factors.items():
            results[m].ravel()[:] = factors.solve(rights[m].ravel(), "NT"[is_transposed])
        return torch.from_numpy(results).to(residual)


class Linearisation:
    """`I - τJ` at the field `u`, with a `matrix` from nearby for its preconditioner.

    Attributes:
        system: The same system, which has laid `u` out for its kernels once and for all.
        iterations: How many iterations of GMRES each member has taken.
    """

    def __init__(self, system: "ModelSystem", u: Tensor, t: Values, matrix: StageMatrix) -> None:
        self.system, self.u, self.t, self.matrix = system.with_inputs({STATE: u}), u, t, matrix
        self.iterations = np.zeros(len(u), int)

    @np.errstate(all="ignore")
    def solve(
        self, right: Tensor, reduction: Values, is_transposed: bool = False
    ) -> tuple[Tensor, np.ndarray]:
        """The solution, and the factor by which each member's preconditioned residual has fallen.

        A member that does not reach the `reduction` in good time gets factors.
        """
        old = self.matrix
        units, may_switch = (
            1 / old.sizes if is_transposed else old.sizes,
            ~old.is_direct & old.may_factorise(),
        )
        most = np.where(may_switch, old.patience() * np.maximum(-np.log10(reduction) / 3, 1), 2000)
        x, reached = self.solve_preconditioned(
            old.precondition(right / units, is_transposed), reduction, most, is_transposed
        )
        if (switches := may_switch & (reached > reduction)).any():
            self.matrix = StageMatrix(self.system, old.u, old.t, old.tau, old.sizes, old.is_direct | switches)
            better, further = self.solve(right, np.where(switches, reduction, math.inf), is_transposed)
            return chosen(switches, better, x * units), np.where(switches, further, reached)
        return x * units, reached

    def solve_preconditioned(
        self, right: Tensor, reduction: Values, most: Values, is_transposed: bool = False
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

        x, reached, iterations = gmres(apply, right, reduction, most)
        self.iterations += iterations
        return x, reached
