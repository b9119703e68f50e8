"""Newton's method for the implicit stages `u = anchor + τ f(u, t)` of a model."""

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, each_of, largest, on_host, spread
from acfast._tracing import is_tracked
from acfast.systems.base import SolvedStage
from acfast.systems.implicit_gradient import ACCURACY, differentiable_root
from acfast.systems.jacobian import (
    NO_SIZE,
    Costs,
    Linearisation,
    StageMatrix,
    chosen,
    conserved_in,
    field_means,
    field_sizes,
    units_of,
)
from acfast.systems.newton import along_the_logarithm

if TYPE_CHECKING:
    from acfast.systems.compiled import ModelSystem

_MOST_ITERATIONS = 30
_MOST_HALVINGS = 12
_NEWTON_COST = 2.5  # of a step of Newton's method beside its linear solve, in iterations of GMRES
_FARTHEST = (
    4  # factor by which a field's size, or a point's gap to a pole, may leave those of the preconditioner
)


def likely_cost(system: "ModelSystem") -> float:
    """That of a stage, in microseconds."""
    costs = Costs.of(system)
    is_direct, iterations = costs.prefers_factors, 3 if costs.prefers_factors else 20
    return costs.setup(is_direct) / 4 + costs.iteration(is_direct) * (iterations + 2.5 * _NEWTON_COST)


def solve_stage(
    system: "ModelSystem",
    anchor: Tensor,
    tau: Values,
    t: Values,
    guess: Tensor,
    tolerance: Values,
    last: Linearisation | None = None,
) -> SolvedStage:
    """`tolerance` is relative to each field's size. The `last` stage of the same step lends its preconditioner."""
    with torch.no_grad(), np.errstate(all="ignore"):
        newton = Newton(system.detached(), anchor.detach(), tau, t, last)
        converged = newton.solve(guess.detach(), each_of(tolerance, len(anchor)))
    u, linear = newton.linear.u, newton.linear
    if is_tracked(anchor) or (torch.is_grad_enabled() and system.needs_gradients):
        solve = functools.partial(
            _for_derivatives, system.detached(), u, t, tau, linear.matrix.sizes, linear.matrix.is_direct
        )
        u = differentiable_root(
            u,
            u - anchor - spread(tau, u) * system.rate(u, t),
            solve,
            functools.partial(solve, is_transposed=True),
        )
    following = functools.partial(solve_stage, system, last=linear)
    return SolvedStage(u, converged, newton.cost, lambda x: linear.solve(x, 0.03)[0], following)


def _for_derivatives(
    system: "ModelSystem",
    u: Tensor,
    t: Values,
    tau: Values,
    sizes: Tensor,
    is_direct: np.ndarray,
    right: Tensor,
    is_transposed: bool = False,
) -> Tensor:
    """The preconditioner is made anew, since to keep those of all steps would take much memory."""
    with torch.no_grad():
        linear = Linearisation(system, u, t, StageMatrix(system, u, t, tau, sizes, is_direct))
        x, reached = linear.solve(right, ACCURACY, is_transposed)
    if (reached > 1e-6).any():
        raise RuntimeError("an implicit step could not be solved for its gradient; lower rtol or dt")
    return x


class _Residual(NamedTuple):
    """In the units of the fields' sizes.

    Attributes:
        step: Minus the residual, through the preconditioner.
        error: An estimate for each member, in the mean square of its worst field.
    """

    step: Tensor
    error: np.ndarray


class Newton:
    """Every iterate keeps the conserved means of `anchor`, and has finite rates unless the member has failed.

    Attributes:
        linear: The equation, linearised at the present iterate.
        rate: That at this iterate.
        cost: A count of each member's microseconds so far.
    """

    linear: Linearisation
    rate: Tensor

    def __init__(
        self, system: "ModelSystem", anchor: Tensor, tau: Values, t: Values, last: Linearisation | None = None
    ) -> None:
        self._system, self._anchor, self._tau, self._t = system, anchor, tau, t
        self._conserved, self._costs, self._means = (
            conserved_in(system),
            Costs.of(system),
            field_means(anchor),
        )
        self._ends = None
        if system.graphs.edges:
            shape = (-1, anchor.shape[1], *[1] * system.grid.ndim)
            self._ends = system.domain.low.to(anchor).view(shape), system.domain.high.to(anchor).view(shape)
        self._start = last.u if last else system.inside(anchor)
        self._matrix, self.cost = last.matrix if last else None, np.zeros(len(anchor))

    def solve(self, guess: Tensor, tolerance: np.ndarray) -> np.ndarray:
        """Say which members have converged. Each takes at least one step, or a drift that stays within `tolerance`
        in every stage would be lost."""
        eps = torch.finfo(guess.dtype).eps
        self.begin(guess)
        residual = self.residual()
        errors, active = [residual.error], np.isfinite(residual.error)
        converged, noise = np.zeros_like(active), np.maximum(30 * tolerance, eps**0.7)
        for _ in range(_MOST_ITERATIONS):
            finest = np.where(was_direct := self.linear.matrix.is_direct, 1e-5, 1e-3)
            reduction = np.clip(0.2 * tolerance / (errors[-1] + 1e-300), finest, 0.1)
            length = self.step(residual, np.where(active, reduction, math.inf))
            if (
                is_new := self.linear.matrix.is_direct & ~was_direct
            ).any():  # and so is the measure of its error
                errors = [np.where(is_new, math.inf, error) for error in errors]
            errors.append(error := (residual := self.residual()).error)
            # A small residual that no longer falls is round-off, if the step that would remove it is as good as none.
            is_noise = (length <= noise) & (errors[-2] / 2 <= error) & (error <= np.maximum(noise, eps**0.5))
            converged |= (
                active & ((error <= np.maximum(tolerance, 4 * eps)) | is_noise) & self._has_the_means()
            )
            is_stuck = ~(error < errors[-4]) if len(errors) > 3 else ~np.isfinite(error)
            if not (active := active & ~converged & ~is_stuck).any():
                break
        return converged

    def begin(self, guess: Tensor, is_direct: Values = False) -> None:
        """From as near to `guess` as the domain of the rates allows. Members that `is_direct` begin with factors."""
        start, change = self._start, guess - self._start
        if self._ends:
            change = change.maximum(0.75 * (self._ends[0] - start)).minimum(0.75 * (self._ends[1] - start))
        if self._matrix is None:
            sizes = start.new_tensor(self._system.stiffness_at(start, self._t).sizes).view(self._means.shape)
            sizes = sizes.maximum(field_sizes(start + change))
            self._matrix = StageMatrix(
                self._system, start, self._t, self._tau, units_of(start, sizes), is_direct
            )
            self.cost += self._costs.setup(self._matrix.is_direct)
        self._move(start, change, np.ones(len(start), bool))

    def residual(self) -> _Residual:
        u, matrix = self.linear.u, self.linear.matrix
        gain = (self._anchor - u).add_(self.rate * spread(self._tau, u))
        if self._conserved is not None:  # the mean of such a rate is round-off, which `τ` would magnify
            gain -= field_means(self.rate) * self._conserved * spread(self._tau, u)
        step = matrix.precondition(gain.div_(matrix.sizes))
        estimates = [step, matrix.slow_error(gain)]
        if self._ends:
            # Beside a pole the true step may be exponentially longer than Newton's, but no longer than the residual.
            gap = self._gap(u) / matrix.sizes
            estimates.append((gap * (step / gap).expm1()).abs_().fmin(gain.abs()))
        norms = [torch.linalg.vector_norm(x.flatten(2), dim=2) for x in estimates if x is not None]
        return _Residual(step, on_host(torch.cat(norms, 1)).max(1) / self._system.grid.size**0.5)

    def step(self, residual: _Residual, reduction: np.ndarray, reach: Tensor | None = None) -> np.ndarray:
        """Move the members whose `reduction` is finite, but no value by more than `reach`.

        Give the root mean square of each one's step, in its worst field, or infinity if the linear solve has failed.
        """
        linear, active = self.linear, np.isfinite(reduction)
        is_direct, patience = linear.matrix.is_direct, linear.matrix.patience()
        may_renew = is_direct if is_direct.all() else is_direct | linear.matrix.may_factorise()
        most = np.where(may_renew & ~is_direct, patience, 160)
        x, reached = linear.solve_preconditioned(residual.step, reduction, most)
        self.cost += self._costs.iteration(is_direct) * (linear.iterations + _NEWTON_COST * active)
        length = on_host(torch.linalg.vector_norm(x.flatten(2), dim=2)).max(1) / self._system.grid.size**0.5
        change = x * linear.matrix.sizes
        if reach is not None:
            change /= largest(change.abs() / reach).clamp(min=1)
        if self._ends:
            gap = self._gap(linear.u)
            bent = along_the_logarithm(change / gap, linear.matrix.spring).clamp_(min=-12).expm1_().mul_(gap)
            change = bent.where(gap.isfinite(), change)
        self._move(
            linear.u, change, active & np.isfinite(length), may_renew & (linear.iterations >= patience)
        )
        return np.where(reached <= reduction, length, math.inf)

    def _move(self, start: Tensor, change: Tensor, active: np.ndarray, is_slow: Values = False) -> None:
        """Let the `active` members take as much of the `change` as leaves their rates finite."""
        assert self._matrix is not None
        share = np.ones(len(start))
        for halvings in range(_MOST_HALVINGS + 1):
            u = self._admissible(start + change * spread(share, start) if halvings else start + change)
            u = chosen(active, u, start)
            self.linear = Linearisation(self._system, u, self._t, self._matrix)
            self.rate = self.linear.system.rate(u, self._t)
            is_outside = active & ~np.isfinite(on_host(self.rate.sum(tuple(range(1, u.ndim)))))
            if not is_outside.any():
                break
            share = np.where(is_outside, share / 2 * (halvings < _MOST_HALVINGS - 1), share)
        self._renew(active, active & is_slow)

    def _renew(self, active: np.ndarray, is_slow: np.ndarray) -> None:
        """A preconditioner goes stale when a field outgrows its unit, or a point moves far towards or off a pole.

        A member whose solve `is_slow` gets new factors.
        """
        u, old = self.linear.u, self.linear.matrix
        sizes = field_sizes(u)
        is_unknown = old.sizes == NO_SIZE
        ratios = [(sizes / old.sizes).where(~is_unknown, (sizes > 0) * 2.0 * _FARTHEST).flatten(1)]
        if self._ends:
            ratio = (self._gap(u) / self._gap(old.u)).abs_().nan_to_num_(1).flatten(1)
            ratios += [ratio.amax(1, True), 1 / ratio.amin(1, True)]
        if (is_stale := is_slow | (active & (on_host(torch.cat(ratios, 1)).max(1) > _FARTHEST))).any():
            t, sizes = np.where(is_stale, self._t, old.t), units_of(u, sizes.maximum(old.sizes * ~is_unknown))
            u, sizes = chosen(is_stale, u, old.u), chosen(is_stale, sizes, old.sizes)
            self._matrix = self.linear.matrix = StageMatrix(
                self._system, u, t, self._tau, sizes, old.is_direct | is_slow
            )
            self.cost += self._costs.setup(self._matrix.is_direct) * is_stale

    def _admissible(self, u: Tensor) -> Tensor:
        """Inside the domain. What a conserved field then lacks goes to the points that have room for it."""
        assert self._matrix is not None
        u = self._system.inside(u)
        if self._conserved is None:
            return u
        lack, shares = (self._means - field_means(u)) * self._conserved, self._matrix.compliance
        if self._ends:
            shares = shares * self._gap(u).abs_().nan_to_num_(posinf=1.0)
        return self._system.inside(u.addcmul(shares, lack / field_means(shares)))

    def _has_the_means(self) -> Values:
        if self._conserved is None or not self._ends:
            return True
        u = self.linear.u
        lack = (self._means - field_means(u)).abs() * self._conserved / self.linear.matrix.sizes
        return on_host(lack).reshape(len(u), -1).max(1) <= 16 * torch.finfo(u.dtype).eps

    def _gap(self, u: Tensor) -> Tensor:
        """The signed distance from the nearer end of the domain."""
        assert self._ends is not None
        low, high = (u - end for end in self._ends)
        return low.where(low < -high, high)
