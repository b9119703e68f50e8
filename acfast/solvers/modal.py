"""IMEX and exponential steps, taken on the modes of the field."""

from collections.abc import Callable

from torch import Tensor

from acfast.ops.modes import TRANSFORM
from acfast.solvers.flow import Flow
from acfast.solvers.forcing import Forcing
from acfast.solvers.programs import FIRST_SLOPE, STATE, program
from acfast.solvers.schemes import ModalTableau
from acfast.solvers.stepper import Step, Stepper, round_off_floor
from acfast.solvers.sums import FusedSums, PlainSums, fused_modes
from acfast.solvers.weights import Weights


class ModalStepper(Stepper):
    """Each step is one program. `weights` may stand in for the scheme's own `Weights`."""

    tableau: ModalTableau

    def __init__(
        self,
        flow: Flow,
        tableau: ModalTableau,
        u: Tensor,
        t: float,
        estimates: bool,
        weights: Callable[[Step], Tensor] | None = None,
    ) -> None:
        self.flow, self.tableau, self._forcing = flow, tableau, Forcing(flow)
        self._now, self._next = (program(tableau, estimates, flow.has_source, swap) for swap in (False, True))
        self._nodes = tableau.nodes[1:]
        modes = None if flow.is_tracked(u, t) else fused_modes(flow, u)
        self._sums = (PlainSums if modes is None else FusedSums)(flow, u, self._now.vectors)
        self._sums.vectors[STATE] = TRANSFORM(u, flow.grid.code, False) if modes is None else modes
        self._weights = weights or Weights(flow, tableau, folded=modes is not None)
        unused = u.new_empty(1, 1, *flow.grid.shape)
        self._sums.run(FIRST_SLOPE, unused, self._forcing(Step(tableau, t, 0.0), [0]))
        whole = modes is not None and flow.potential.code
        self.cost = 20 + 0.01 * u.numel() if whole else 400 + 0.03 * u.numel()

    def attempt(self, step: Step) -> None:
        forcing = self._forcing(step, self._nodes)
        if self._now.probe >= 0:
            self._sums.vectors[self._now.probe] = self._forcing.third_difference(step)
        floor = round_off_floor(self.flow.zero.dtype, step.rtol)
        self.errors = self._sums.run(self._now, self._weights(step), forcing, floor)

    def accept(self) -> None:
        self._now, self._next = self._next, self._now

    def field(self) -> Tensor:
        modes = self._sums.vectors[self._now.start]
        return self.flow.potential.inside(TRANSFORM(modes, self.flow.grid.code, True))
