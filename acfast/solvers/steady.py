"""Equilibria: the flow finds the neighbourhood of one, and Newton's method finishes."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._arrays import like, result_dtype
from acfast._members import Indices, largest, merged, on_host, part_of
from acfast.grid import Grid
from acfast.model import Model
from acfast.solvers.adaptive import Adaptive
from acfast.solvers.failure import explained
from acfast.solvers.integrator import Breakdown, Listener
from acfast.solvers.methods import IMPLICIT_BYTES, tableaus_for
from acfast.solvers.planner import Request
from acfast.solvers.simulation import DEFAULT_RTOL
from acfast.solvers.symmetry import Symmetries, units_for
from acfast.systems.base import System, system_of
from acfast.systems.problem import pose

FAINTEST = 1e-6
"""Forces and growth rates below this share of those in the bulk are too faint to follow."""

_NONE = "it has no equilibrium to come to"
_DOUBLINGS = 128  # of the time for which the flow is followed
_VAST = 1e50
_LONGEST_DRIFT = 20  # in such doublings
_MANY_STEPS = 2000  # in one of them, after which an oscillation is taken to last
_LOOKS = 32
_NUDGE = 1e-3  # of a member's variation


@torch.no_grad()
def steady_state(
    equation: Model,
    grid: Grid,
    u0: Any,
    *,
    device: str | torch.device | None = None,
    progress: Callable[[float], object] | None = None,
) -> Any:
    """The equilibrium that the flow takes `u0` to, of its shape and dtype, with a residual near round-off.

    It is no state that grows at more than 1e-6 of the rate of relaxation in the bulk, unless the exact symmetry of
    `u0` holds it there. Fainter saddles are kept, and so are interfaces that feel each other that faintly. A source
    must not depend on time, unless it is a formula that comes to rest. No gradients are recorded.

    Args:
        equation: What to solve.
        grid: Where to solve it.
        u0: Where to start, of shape `(*batch, *grid.shape)`, or a dict of such fields.
        device: Where to compute. By default, where `u0` is.
        progress: Called now and then with the time for which the flow has been followed.

    Raises:
        SolverError: If a member does not reach an equilibrium, as when it oscillates or grows for ever.
    """

    def posed() -> Any:  # at the depth of `Run`, for a warning to name the caller
        return pose(equation, grid, u0, device, (0.0, math.inf))

    system, first, batch, example, _ = problem = posed()
    _checks.fits_in_memory(
        "the solver", IMPLICIT_BYTES * first.numel(), "use a smaller grid or batch", first.device
    )
    system, listener = system.detached().to(system.widest_dtype), Listener(progress)
    (t, final), u = system.final_form(), first.detach().to(system.widest_dtype)
    try:
        if u.numel() and t > 0:
            u = _flow(system, u, 0.0, t).advance(0.0, t, listener)
        if u.numel():
            with np.errstate(all="ignore"):
                u = _settle(final, u, t, torch.finfo(first.dtype).eps, listener)
    except Breakdown as breakdown:
        raise explained(breakdown, batch) from None
    return problem.presented(
        system.inside(u.to(result_dtype(example, first))), t, functools.partial(like, example)
    )


def _flow(system: System, u: Tensor, start: float, end: float) -> Adaptive:
    return Adaptive(
        system, u, Request(tableaus_for("auto", system, adapts=True), DEFAULT_RTOL, start, end, u.dtype)
    )


def _settle(system: System, start: Tensor, t: float, eps: float, listener: Listener) -> Tensor:
    """Follow the flow for twice as long each time, until every member rests."""
    stiffness, symmetries = system.stiffness(start), Symmetries(system, start, eps)
    span = 8 / (float(np.max(stiffness.pace)) or float(np.max(stiffness.radius)) or 1.0)
    # Beside an endless run, the planner would take a faint oscillation for a stall. The watch knows better.
    flow = _flow(system, start, t, math.inf if stiffness.sizes is None else t + 1e5 * span)
    u, is_done, is_held = start, np.zeros(len(start), bool), np.zeros(len(start), bool)
    watch = _Watch(system, flow, start)
    for _ in range(_DOUBLINGS):
        members, imbalance = np.flatnonzero(~is_done), np.ones(len(u))
        imbalance[members] = system_of(system, u, members).equilibria.imbalance(
            part_of(u, members), part_of(start, members)
        )
        if np.isinf(imbalance).any():
            raise Breakdown(int(np.isinf(imbalance).argmax()), "grew without bound", t, _NONE)
        is_slow = imbalance < FAINTEST
        if len(slow := np.flatnonzero((is_slow & ~watch.drifts(u, is_slow, t)) | (is_held & ~is_done))):
            part, is_done[slow] = _finish(
                system_of(system, u, slow), part_of(u, slow), part_of(start, slow), symmetries, slow
            )
            flow.replace(slow, part)
        if is_done.all():
            return flow.field()
        before, u = u, watch.advance(u, t, span, listener, is_done)
        t, span = t + span, 2 * max(span, math.ulp(t + span))
        if len(members := np.flatnonzero(symmetries.has_any > is_done)):
            # Round-off would break a symmetry in the end. But its centre has the round-off of the start, and
            # may hold a member just beside its equilibrium.
            flow.replace(members, symmetries.project(members, part_of(u, members)))
            u = flow.field()
            units = units_for(system, u)
            is_still = largest((u - before).abs() / units) <= torch.finfo(u.dtype).eps * largest(
                u.abs() / units
            )
            is_held = symmetries.has_any & (on_host(is_still).ravel() > 0)
    raise Breakdown(int(np.argmin(is_done)), "was still moving", t, _NONE)


class _Watch:
    """Ends a flow that will not come to rest. Only a system that tells its fields' sizes may be no gradient flow."""

    def __init__(self, system: System, flow: Adaptive, start: Tensor) -> None:
        self._system, self._flow, self._steps = system, flow, 0
        self._first = self._sizes = system.stiffness(start).sizes
        self._drifts, self._swings = np.zeros(len(start)), math.inf

    def drifts(self, u: Tensor, is_slow: np.ndarray, t: float) -> np.ndarray:
        """Which members only seem slow: a field that a constant force drives on comes to be vast beside that force."""
        if self._first is not None and self._sizes is not None:
            before, self._sizes = self._sizes, self._system.stiffness(u).sizes
            self._drifts = (self._drifts + 1) * (is_slow & (self._sizes > 1.2 * before).any(1))
            is_vast = (self._sizes > _VAST * np.maximum(self._first, 1)).any(1)
            for member in np.flatnonzero(is_vast | (self._drifts > _LONGEST_DRIFT))[:1]:
                raise Breakdown(int(member), "grew without bound", t, _NONE)
        return self._drifts > 0

    def advance(self, u: Tensor, t: float, span: float, listener: Listener, resting: np.ndarray) -> Tensor:
        """It raises if a member goes to and fro, as far as it did in the last span of time."""
        steps, self._steps = self._flow.steps - self._steps, self._flow.steps
        if self._first is None or steps < _MANY_STEPS / 2:
            self._swings = math.inf
            return self._flow.advance(t, t + span, listener, resting=resting)
        low, high, path = u, u, torch.zeros_like(u)
        times = t + span * np.linspace(0, 1, _LOOKS + 1) ** 1.3  # uneven, so that no period escapes them
        for start, end in itertools.pairwise(times.tolist()):
            before, u = u, self._flow.advance(start, end, listener, resting=resting)
            low, high, path = low.minimum(u), high.maximum(u), path + (u - before).abs()
        way, swings, level = (on_host(x.flatten(2).mean(2)) for x in (path, high - low, u.abs()))
        is_no_error = (swings > 10 * DEFAULT_RTOL * level) | (steps > 10 * _MANY_STEPS)
        cycles = (way > 4 * swings) & (swings > 0.9 * self._swings) & is_no_error
        for member in np.flatnonzero(cycles.any(1) & (steps > _MANY_STEPS))[:1]:
            cause = "it is on a limit cycle, a travelling wave or a chaotic orbit; follow it with simulate"
            raise Breakdown(int(member), "was still oscillating", t + span, cause)
        self._swings = swings
        return u


def _finish(
    system: System, u: Tensor, start: Tensor, symmetries: Symmetries, members: Indices
) -> tuple[Tensor, np.ndarray]:
    """For `members` that have all but stopped: the fields to go on from, and which of them are the answer.

    One that rests on a saddle is nudged the way that it is leaving, since long implicit steps would damp that.
    """

    def descent(u: Tensor, among: Indices) -> Tensor:
        project = functools.partial(symmetries.project, members[among], is_difference=True)
        return system_of(system, start, among).equilibria.descent(u, 0.9 * FAINTEST, project)

    units, axes = units_for(system, u), tuple(range(-system.grid.ndim, 0))
    variation = largest((u - u.mean(axes, keepdim=True)).abs() / units) + 1e-10 * largest(u.abs() / units)
    direction = descent(u, np.arange(len(u)))
    length = largest(direction.abs() / units)
    u = system.inside(u + direction * (_NUDGE * variation / length).where(length > 0, 0.0))
    is_done, stable = np.zeros(len(u), bool), np.flatnonzero(on_host(length) == 0)
    if len(stable):
        before = part_of(u, stable)
        polished, converged = system_of(system, u, stable).equilibria.polish(before, part_of(start, stable))
        has_moved = (
            on_host(largest((polished - before).abs() / part_of(variation * units, stable))).ravel() > _NUDGE
        )
        if len(far := np.flatnonzero(converged & has_moved)):
            converged[far] = on_host(largest(descent(part_of(polished, far), stable[far]).abs())).ravel() == 0
        is_done[stable] = converged
        u = merged(u, stable[converged], part_of(polished, np.flatnonzero(converged)))
    return u, is_done
