"""Gradients of a run: the discrete adjoint of the steps that it took, with checkpoints (Griewank and Walther, 2000)."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast._checkpoint import checkpointed
from acfast._members import merged, part_of
from acfast._tracing import is_tracked
from acfast.solvers.integrator import Integrator, Listener, Taken
from acfast.solvers.schemes import ChebyshevTableau
from acfast.solvers.stepper import Purpose
from acfast.systems.base import System, system_of


class Differentiable(Integrator):
    """Follows an `integrator` of the detached system. It keeps a field now and then, and the backward pass takes the
    steps between two of those again, with their lengths held fixed."""

    def __init__(self, integrator: Integrator, system: System, u: Tensor) -> None:
        self._integrator, self._system, self._u = integrator, system, u
        self._pending: list[Taken] = []
        self._work, self._total = 0.0, 0.0  # in steps of the whole batch: of the pending ones, and of all
        self._fields = 0.0  # that the pending steps will hold

    @property
    def steps(self) -> int:
        return self._integrator.steps

    def advance(self, start: float, end: float, listener: Listener, out: Tensor | None = None) -> Tensor:
        field = self._integrator.advance(start, end, listener._replace(record=self._note))
        return self._checkpoint(field) if self._pending else self._u

    def field(self) -> Tensor:
        return self._integrator.field()

    def _note(self, taken: Taken) -> None:
        """Taking a step again holds some sixteen fields, and whatever users' functions do in each evaluation. Once
        those count, balance them against the kept ones, so that both grow as the square root of the steps."""
        self._pending.append(taken)
        share, held = len(taken.members) / len(self._u), self._system.held_fields
        self._work += share
        self._fields += share * (16 + (held and held * _evaluations(taken)))
        if self._fields * max(self._u.nbytes, 2**14) > 2**25 and self._fields * self._work > self._total + 64:
            self._checkpoint(self.field())

    @torch.enable_grad()
    def _checkpoint(self, field: Tensor) -> Tensor:
        record = self._system.record(self._u)
        if record.is_complete and not is_tracked(
            self._u, *record.inputs
        ):  # a source may need gradients later
            self._u = field
        else:
            again = functools.partial(_again, record.rebuild, tuple(self._pending))
            self._u = checkpointed(again, field.clone, self._u, *record.inputs, closed=record.is_complete)
        self._pending, self._fields, self._work, self._total = [], 0.0, 0.0, self._total + self._work
        return self._u


def _evaluations(taken: Taken) -> int:
    tableau, step = taken.method.tableau, taken.step
    return int(np.max(tableau.stages(step.h * step.radius))) if isinstance(tableau, ChebyshevTableau) else 4


def _again(rebuild: Callable[..., System], steps: tuple[Taken, ...], u: Tensor, *inputs: Any) -> Tensor:
    system = rebuild(*inputs)
    for _, group in itertools.groupby(steps, lambda taken: (taken.method, taken.members.tobytes())):
        (method, members, _), *_ = run = list(group)
        stepper = method.stepper(system_of(system, u, members), part_of(u, members), Purpose.GRADIENTS)
        for taken in run:
            if (measures := stepper.attempt(taken.step)) is not None and np.isnan(measures).any():
                raise RuntimeError(
                    "an implicit step could not be solved again for its gradient; lower rtol or dt"
                )
            stepper.accept()
        u = merged(u, members, stepper.field())
    return u
