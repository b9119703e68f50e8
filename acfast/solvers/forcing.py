"""What a source and the values on the walls add to the modes of `F'`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from acfast.ops import _series
from acfast.ops.modes import TRANSFORM
from acfast.solvers.flow import Flow
from acfast.solvers.stepper import Step


class Forcing:
    """Evaluates the source once at each time, although stages and steps share some."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._known = flow, dict[float, Tensor]()
        walls = _series.wall_modes(flow.grid, flow.zero)
        self._from_walls = None if walls is None else -flow.kappa * walls[None]

    def __call__(self, step: Step, nodes: Sequence[float]) -> Tensor | None:
        """A stack of the forcing at each of the `nodes` of `step`, or of one for them all."""
        if not self._flow.has_source:
            return None if self._from_walls is None else self._from_walls[None]
        self._known = {t: modes for t, modes in self._known.items() if t == step.t}
        return torch.stack([self._at(step.t + node * step.h) for node in nodes])

    def third_difference(self, step: Step) -> Tensor:
        first, quarter, half, last = (self._at(step.t + node * step.h) for node in (0, 0.25, 0.5, 1))
        return first - 8 / 3 * quarter + 2 * half - last / 3

    def _at(self, t: float) -> Tensor:
        if t not in self._known:
            modes = TRANSFORM(self._flow.drive(t), self._flow.grid.code, False)
            self._known[t] = -modes if self._from_walls is None else self._from_walls - modes
        return self._known[t]
