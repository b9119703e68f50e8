"""Takes a field from one frame to the next, with its gradients."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from acfast import ops
from acfast._checkpoint import checkpointed
from acfast.solvers.control import Control, even_steps, stepper_for
from acfast.solvers.flow import Flow
from acfast.solvers.stepper import Step

Progress = Callable[[float], object]


class March(Protocol):
    steps: int

    def advance(self, start: float, end: float, out: Tensor | None) -> Tensor:
        """The field at `end`, which it may write into `out`."""

    def field(self) -> Tensor:
        """A copy of the field at the time that `progress` was last given."""


class EulerMarch:
    """Fixed steps that `ops.imex_step` can take, many to a call. A `shift` only shortens each, in effect."""

    def __init__(self, flow: Flow, u: Tensor, dt: float, shift: float, progress: Progress | None) -> None:
        self._flow, self._u, self._dt, self._shift, self._progress, self.steps = (
            flow,
            u,
            dt,
            shift,
            progress,
            0,
        )

    def advance(self, start: float, end: float, out: Tensor | None) -> Tensor:
        flow, (steps, h) = self._flow, even_steps(end - start, self._dt)
        time = flow.mobility * h / (1 + self._shift * flow.mobility * h)
        portion = max(32, 2**30 // max(self._u.numel(), 4096))  # about a second
        for done in range(0, steps, portion):
            count = min(portion, steps - done)
            self._u = ops.imex_step(self._u, flow.grid, flow.eps, time, count, flow.potential, out=out)
            if self._progress:
                self._progress(end - (steps - done - count) * h)
        self.steps += steps
        return self._u

    def field(self) -> Tensor:
        return self._u.detach().clone()


class ControlledMarch:
    """The steps of a `Control`. For gradients it keeps a field now and then, and takes the same steps again.

    `u` is the first field if gradients are wanted, and `closed` says that only it, eps and mobility want them.
    """

    def __init__(
        self, control: Control, flow: Flow, u: Tensor | None, closed: bool, progress: Progress | None
    ) -> None:
        self._control, self._flow, self._u, self._closed, self._progress = control, flow, u, closed, progress
        self.steps = 0

    def advance(self, start: float, end: float, out: Tensor | None) -> Tensor:
        pending: list[Step] = []
        with torch.no_grad():
            for step in self._control.steps(start, end):
                self.steps += 1
                if self._progress:
                    self._progress(min(step.t + step.h, end))
                if self._u is not None:
                    pending.append(step)
                    if self._is_due(len(pending), self._u):
                        self._record(self._u, pending)
            if self._u is None:
                return self._control.stepper.field()
        return self._record(self._u, pending) if pending else self._u

    def field(self) -> Tensor:
        return self._control.stepper.field()

    def _is_due(self, pending: int, u: Tensor) -> bool:
        """Taking a step again holds some sixteen fields. Once they count, balance those against the kept ones."""
        return 16 * pending * max(u.nbytes, 2**14) > 2**25 and 16 * pending**2 > self.steps + 64

    @torch.enable_grad()
    def _record(self, u: Tensor, pending: list[Step]) -> Tensor:
        flow, known = self._flow, self._control.stepper.field
        again = functools.partial(_again, flow.detached(), tuple(pending))
        self._u = checkpointed(again, known, u, flow.eps, flow.mobility, closed=self._closed)
        pending.clear()
        return self._u


def _again(
    flow: Flow,
    steps: tuple[Step, ...],
    u: Tensor,
    eps: float | Tensor,
    mobility: float | Tensor,
) -> Tensor:
    flow = replace(flow, eps=eps, mobility=mobility)
    for tableau, (first, *rest) in itertools.groupby(steps, lambda step: step.tableau):
        stepper = stepper_for(flow, tableau, u, first.t, estimates=False)
        for step in (first, *rest):
            stepper.attempt(step)
            stepper.accept()
        u = stepper.field()
    return u
