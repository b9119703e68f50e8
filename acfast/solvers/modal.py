"""IMEX and exponential steps, taken on the Fourier or cosine coefficients of the field: its modes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values
from acfast.ops.modes import TRANSFORM
from acfast.solvers.programs import STATE, first_evaluation, program
from acfast.solvers.schemes import ModalTableau
from acfast.solvers.stepper import Purpose, Step, Stepper
from acfast.solvers.sums import FusedSums, PlainSums
from acfast.solvers.weights import Weights
from acfast.systems.base import System, Terms

_PROBE: dict[float, float] = {0: 1, 0.25: -8 / 3, 0.5: 2, 1: -1 / 3}
"""The weight of each node in the third difference of the forcing."""


class Forcing:
    """Gives the forcing at the nodes of a step. It is evaluated once at each, or once in all if it is constant."""

    def __init__(self, system: System) -> None:
        self._at, self._is_constant = system.splitting.forcing, system.is_autonomous
        self._constant = self._at([0.0]) if self._at and self._is_constant else None

    def __call__(self, step: Step, nodes: Sequence[float]) -> Tensor | None:
        """A stack of the forcing at each of the `nodes`, or of one for them all."""
        if self._at is None or self._is_constant:
            return self._constant
        times = {node: step.t + node * step.h for node in nodes}
        values = dict(zip(times, self._at(list(times.values())).unbind(), strict=True))
        return torch.stack([values[node] for node in nodes])


class _SummedForcing:
    """Writes the forcing of a step from its `Terms`, in one pass for each, and tells where it has not jumped."""

    def __init__(self, nodes: Sequence[float]) -> None:
        times = sorted({*nodes, *_PROBE})
        self.nodes = np.array(times)[:, None]
        # The rows give the forcing at the start, its third difference, and its value at each stage.
        rows = [{0.0: 1.0}, _PROBE, *({node: 1.0} for node in nodes)]
        self._mix = np.array([[row.get(t, 0.0) for t in times] for row in rows], np.float64)
        self._last: Terms | None = None

    def follows_on(self, terms: Terms | None) -> bool:
        """Takes those of a new step, and says whether the forcing at its start is that at the end of the last."""
        last, self._last = self._last, terms
        if terms is None:
            return False
        amplitudes, modes, marks = terms
        if last is None or last.modes is not modes or last.amplitudes.shape != amplitudes.shape:
            last = None
        if modes:
            if last is None:
                self._allocate(amplitudes, modes)
            self._mixed.copy_(torch.from_numpy(self._mix @ amplitudes.reshape(len(amplitudes), -1)))
        if last is None or marks is None or last.marks is None:
            return False
        return not marks.size or bool((marks[0] == last.marks[-1]).all())

    def start(self) -> Tensor:
        return _total(self._start, None)

    def probe(self, out: Tensor) -> None:
        _total([(amplitude, modes.expand_as(out)) for amplitude, modes in self._probe], out)

    def stages(self) -> Tensor:
        return _total(self._stages, self._out)

    def _allocate(self, amplitudes: np.ndarray, modes: list[Tensor]) -> None:
        (_, members, count), grid = amplitudes.shape, modes[0].shape[1:]
        self._mixed = modes[0].new_empty(len(self._mix), members * count)
        each = self._mixed.view(-1, members, count, *[1] * len(grid)).unbind(2)
        shape = max(members, *map(len, modes)), *grid
        self._start, self._probe, self._stages = (
            [(amplitude[rows], x.expand(shape)) for amplitude, x in zip(each, modes, strict=True)]
            for rows in (slice(1), 1, slice(2, None))
        )
        self._out = modes[0].new_empty(len(self._mix) - 2, *shape)


def _total(products: list[tuple[Tensor, Tensor]], out: Tensor | None) -> Tensor:
    out = torch.mul(*products[0], out=out)
    for factors in products[1:]:
        out.addcmul_(*factors)
    return out


class ModalStepper(Stepper):
    """Each step is one program. `weights` may stand in for the scheme's own `Weights`."""

    tableau: ModalTableau

    def __init__(
        self,
        system: System,
        tableau: ModalTableau,
        u: Tensor,
        purpose: Purpose,
        weights: Callable[[Values], Tensor] | None = None,
    ) -> None:
        super().__init__(system, tableau, u, purpose)
        estimates = purpose is Purpose.ESTIMATES
        is_fused = purpose is not Purpose.GRADIENTS and system.kernels.sums is not None
        self._terms = system.splitting.terms if is_fused else None
        self._summed = _SummedForcing(tableau.nodes[1:]) if self._terms else None
        # As in an autonomous system, the last stage then evaluates `N` for the next step.
        hands_on = self._is_autonomous or bool(self._terms and not estimates)
        self._programs = {state: program(tableau, estimates, hands_on, state) for state in (0, 2)}
        self._sums = (FusedSums if is_fused else PlainSums)(system, u, self._programs[0].vectors)
        self._vectors = self._sums.vectors
        self._vectors[STATE] = TRANSFORM(u, system.grid.code, False)
        self._weights = weights or Weights(system, tableau, is_fused)
        self._forcing, self._nodes = Forcing(system), tableau.nodes[1:]

    def field(self) -> Tensor:
        return self.system.inside(TRANSFORM(self._vectors[self._state], self.system.grid.code, True))

    def _begin(self, t: Values) -> None:
        if not self._terms:
            self._evaluate(self._forcing(Step(t, 0.0), [0]))

    def _evaluate(self, forcing: Tensor | None) -> None:
        unused = self.system.zero.new_empty(1, 1, *self.system.grid.shape)
        self._sums.run(first_evaluation(self._state), unused, forcing)

    def _attempt(self, step: Step) -> None:
        now = self._programs[self._state]
        self._sums.step(now, self._weights, step.h, self._forcing_of(step, now.probe), self._measures)

    def _forcing_of(self, step: Step, probe: int) -> Tensor | None:
        """That of each stage. Its third difference goes to any vector `probe`."""
        if self._terms and (summed := self._summed):
            if not summed.follows_on(terms := self._terms(step.t + summed.nodes * step.h)):
                self._evaluate(summed.start() if terms and terms.modes else self._forcing(step, [0]))
            if terms and terms.modes:
                if probe >= 0:
                    summed.probe(self._vectors[probe])
                return summed.stages()
        if probe < 0:
            return self._forcing(step, self._nodes)
        stack = self._forcing(step, (*self._nodes, *_PROBE))
        assert stack is not None, "only a system that depends on time is probed"
        difference = torch.tensordot(stack.new_tensor([*_PROBE.values()]), stack[-4:], 1)
        self._vectors[probe] = difference.expand_as(self._vectors[0])
        return stack[:-4]
