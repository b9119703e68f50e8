"""Runge-Kutta-Chebyshev steps of a model in generated kernels, and their backward pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._checkpoint import rerun
from acfast._members import Values
from acfast._tracing import is_plain
from acfast.compiler.function import Setting, Target
from acfast.compiler.layout import Layout
from acfast.compiler.schedule import scheduled
from acfast.formulas.discretisation import Discretisation
from acfast.systems.stage_routines import MEASURES, STEP, Steps, Wanted, routines_of, steps_of


class _Workspace:
    """So many `vectors` for some members, and their numbers."""

    def __init__(self, steps: Steps, setting: Setting, layout: Layout, members: int, count: int) -> None:
        self.steps, self._layout, routines = steps, layout, steps.routines
        self.vectors = layout.empty(count, members, len(routines.state), device=setting.zero.device)
        own = (
            setting.padded(name, setting.inputs[name], axes, layout) for name, axes in routines.arrays.items()
        )
        self._arrays = [*own, *map(layout.described, self.vectors)]
        self._numbers = setting.numbers(steps.program, setting.inputs, members)
        self.numbers = {name: self._numbers[:, slots] for name, slots in steps.program.numbers.items()}
        self._step = np.full((members, 3), float(setting.grid.size))
        self._step_tensor = torch.from_numpy(self._step)

    def run(self, t: Values, h: Values, plans: Sequence[Any]) -> None:
        self._step[:, 0], self._step[:, 1] = t, h
        self.numbers[STEP].copy_(self._step_tensor)
        self.steps.program.run(self._layout, plans, self._arrays, self._numbers)


def _counts(h: Values, stages: Values, members: int) -> list[int]:
    """The stages of each member, which are 0 if it rests."""
    return np.multiply(stages, h > 0, out=np.empty(members, int), casting="unsafe").tolist()


class StagedSteps:
    """Implements `ReversibleKernel`."""

    overhead, corrects = 60.0, True

    def __init__(self, model: Discretisation, setting: Setting, target: Target, layout: Layout) -> None:
        self._model, self._setting, self._target, self._layout = model, setting, target, layout
        operations = scheduled(routines_of(model).forward(False)["stage"]).cost
        self.cost = 2e-5 * operations / (1 if target.is_double else 2) + 1e-4 * len(model.state)
        self._spaces: dict[tuple[Wanted | None, int], _Workspace] = {}

    def start(self, u: Tensor, corrects: bool) -> tuple[Tensor, Callable[..., None]]:
        steps, members = steps_of(self._model, self._target, corrects, None), len(u)
        space = _Workspace(steps, self._setting, self._layout, members, 5 + corrects)
        space.vectors[0] = u

        def attempt(
            measures: Any, t: Values, h: Values, stages: Values, coefficients: Any, state: int, is_fresh: bool
        ) -> None:
            space.run(
                t,
                h,
                steps.plans(Steps.step, coefficients, _counts(h, stages, members), state, is_fresh, True),
            )
            if measures is not None:
                measures[:] = space.numbers[MEASURES].numpy(force=True)

        return space.vectors, attempt

    def reversible(
        self,
        u: Tensor,
        t: Values,
        h: Values,
        stages: Values,
        coefficients: np.ndarray,
        in_torch: Callable[..., Tensor],
    ) -> Tensor:
        names = [name for name in routines_of(self._model).symbols if name in self._setting.inputs]
        step = _Step(self, t, h, _counts(h, stages, len(u)), coefficients, names, in_torch)
        return _Reversible.apply(step, u, *(self._setting.inputs[name] for name in names))

    def _space(self, wanted: Wanted | None, members: int, count: int) -> _Workspace:
        """It is kept for the next step, and grows by half at a time."""
        space = self._spaces.get((wanted, members))
        if space is None or len(space.vectors) < count:
            steps, count = steps_of(self._model, self._target, False, wanted), count + count // 2
            space = self._spaces[wanted, members] = _Workspace(
                steps, self._setting, self._layout, members, count
            )
        return space

    def forward(self, step: "_Step", u: Tensor) -> Tensor:
        space = self._space(None, len(u), 5)
        space.vectors[0] = u
        space.run(
            step.t, step.h, space.steps.plans(Steps.step, step.coefficients, step.counts, 0, True, False)
        )
        return space.vectors[2].clone()

    def backward(
        self, step: "_Step", u: Tensor, weight: Tensor, wanted: Wanted
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The gradients by `u` and by the `wanted` inputs."""
        steps = steps_of(self._model, self._target, False, wanted)
        space = self._space(wanted, len(u), 5 + len(steps.sums) + max(step.counts))
        space.vectors[0], space.vectors[2], space.vectors[3 : 5 + len(steps.sums)] = u, weight, 0
        found = {
            name: space.numbers[f"#by_input_{name}"].zero_() for name, _ in wanted if name not in steps.sums
        }
        found |= {name: space.vectors[5 + k, :, :1] for k, name in enumerate(steps.sums)}
        space.run(step.t, step.h, steps.plans(Steps.transposed_step, step.coefficients, step.counts))
        return space.vectors[2].clone(), found


class _Step(NamedTuple):
    """`in_torch` takes the same step from a field and the inputs with those `names`."""

    kernel: StagedSteps
    t: Values
    h: Values
    counts: list[int]
    coefficients: np.ndarray
    names: list[str]
    in_torch: Callable[..., Tensor]


class _Reversible(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, u: Tensor, *inputs: Tensor) -> Tensor:
        ctx.step = step
        ctx.save_for_backward(u, *inputs)
        return step.kernel.forward(step, u)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        step, (u, *tensors), needs = ctx.step, ctx.saved_tensors, ctx.needs_input_grad[1:]
        if torch.is_grad_enabled() or not is_plain(weight):

            def again(u: Tensor, *values: Tensor) -> Tensor:
                return step.in_torch(u, dict(zip(step.names, values, strict=True)))

            return None, *rerun(again, [u, *tensors], needs, weight)
        inputs = dict(zip(step.names, tensors, strict=True))
        wanted = tuple(
            (name, x.shape[1]) for (name, x), need in zip(inputs.items(), needs[1:], strict=True) if need
        )
        by_u, found = step.kernel.backward(step, u, weight, wanted)
        found = {
            name: x.sum_to_size(inputs[name].shape).to(inputs[name].dtype, copy=True)
            for name, x in found.items()
        }
        return None, by_u, *map(found.get, inputs)
