"""Runge-Kutta-Chebyshev steps of a model, with each stage fused into the pass that computes the rates.

A stage is `Yⱼ = Yⱼ₋₁ + ν (Yⱼ₋₂ - Yⱼ₋₁) + w h f(Yⱼ₋₁) + (g - w) h f(Y₀)`, with the coefficients of
`ChebyshevTableau`. The backward pass computes the stages of a step again, and then runs their transposes.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._checkpoint import rerun
from acfast._members import Values
from acfast._tracing import is_plain
from acfast.compiler.function import Setting, Target, gradients, program_for, symbols_in
from acfast.compiler.layout import Layout, Padded
from acfast.compiler.program import Call
from acfast.compiler.schedule import CONSTANTS, Routine, scheduled
from acfast.formulas.calculus import STATE, TIME
from acfast.formulas.derivatives import cotangents
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import EVERY_AXIS, ZERO, Node, apply, mean, node, substituted, symbol

_STEP, _MEASURES, _OUT = "#step", "#measures", "#out"
_T, _H, _POINTS = (symbol(_STEP, k) for k in range(3))
_NU, _W, _G, _NODE, _LATER_NU = (symbol(CONSTANTS, k) for k in range(5))

Wanted = tuple[tuple[str, int], ...]
"""Inputs that need gradients, each with its count of components."""


class _Stage(NamedTuple):
    """`node` is the share of the step at which it evaluates the rate."""

    nu: float
    w: float
    g: float
    node: float


def _stages(coefficients: np.ndarray, count: int) -> tuple[float, list[_Stage]]:
    """The share of the step that the first stage takes, and the later stages."""
    first, *later = coefficients[count, : 4 * count - 3].tolist()
    stages, nodes = [], (0.0, first)
    for mu, nu, w, g in zip(*[iter(later)] * 4, strict=True):
        stages.append(_Stage(nu, w, g, nodes[1]))
        nodes = nodes[1], mu * nodes[1] + nu * nodes[0] + g
    return first, stages


def _difference(a: Node, b: Node) -> Node:
    """Taken first, so that the rounding of the coefficients cannot make a mean drift."""
    return node("difference", [a - b])


class _Formulas:
    """The routines of the steps of one model."""

    def __init__(self, model: Discretisation) -> None:
        self.state, self.rates = model.state, tuple(substituted(model.rates, {TIME: _T + _NODE * _H}))
        self.symbols = {name: found for name, found in symbols_in(self.rates).items() if name != STATE}
        self.arrays = {name: found[0].axes for name, found in self.symbols.items() if found[0].axes}
        self.start, self.slope, self.older = map(self._stack, ("#start", "#slope", "#older"))

    def _stack(self, name: str) -> tuple[Node, ...]:
        return tuple(symbol(name, k, EVERY_AXIS) for k in range(len(self.state)))

    @functools.cached_property
    def forward(self) -> dict[str, Routine]:
        stages, firsts, measures = [], [], []
        for u, rate, start, slope, older in zip(
            self.state, self.rates, self.start, self.slope, self.older, strict=True
        ):
            change = _NU * _difference(older, u) + (_G - _W) * _H * slope + _W * _H * rate
            stages.append(u + _difference(change, ZERO))
            firsts.append(start + _G * _H * slope)
            step = _difference(u, start)  # the error is the gap to the trapezoidal rule
            measures += _measures(0.4 * _H * (slope + rate) - 0.8 * step, u, step)
        return {
            "copy": Routine(((_OUT, self.start),)),
            "first": Routine(((_OUT, tuple(firsts)),)),
            "stage": Routine(((_OUT, tuple(stages)),), overwritten=frozenset(["#older"])),
            "rate": Routine(
                ((_OUT, self.rates),),
                ((_MEASURES, tuple(measures)),),
                frozenset(["#slope"]),
                frozenset([_OUT]),
            ),
        }

    def backward(self, wanted: Wanted) -> dict[str, Routine]:
        """`#weight` is the cotangent of a stage, and `#older` that of the next. `#by slope` sums that of `h f(Y₀)`."""
        weights, by_slope = map(self._stack, ("#weight", "#by slope"))
        scaled = [_W * _H * weight for weight in weights]
        handed_on = [(1 - _NU) * w + _LATER_NU * later for w, later in zip(weights, self.older, strict=True)]
        summed = [total + (_G - _W) * w for total, w in zip(by_slope, weights, strict=True)]
        arrays = {_OUT: [*map(Node.__add__, cotangents(self.rates, scaled, self.state), handed_on)], "#new by slope": summed}
        numbers = {}
        for (name, _), stack in zip(
            wanted, gradients(self.rates, scaled, dict(wanted), self.symbols), strict=True
        ):
            if name in self.arrays:
                arrays[f"#new by {name}"] = [
                    symbol(f"#by {name}", k, EVERY_AXIS) + x for k, x in enumerate(stack)
                ]
            else:
                numbers[f"#by {name}"] = stack
        sums = frozenset(name.replace("#new ", "#") for name in arrays if name != _OUT)

        def stacks(outputs: Mapping[str, Sequence[Node]]) -> Any:
            return tuple((name, tuple(nodes)) for name, nodes in outputs.items())

        return self.forward | {
            "back": Routine(stacks(arrays), stacks(numbers), sums | {"#older"}, frozenset(arrays) - {_OUT}),
            "close": Routine(stacks({_OUT: summed, "#closed": handed_on}), overwritten=frozenset(["#older"])),
        }


def _measures(error: Node, u: Node, step: Node) -> list[Node]:
    """Those of csrc/core/measures.h. The range bounds the variation, whose squares may cancel."""
    high, low, level = node("largest", [u]), -node("largest", [-u]), mean(u)
    spread = abs(mean(u**2) - level**2) ** 0.5
    variation = apply(
        "minimum", apply("maximum", spread, (high - low) / (2 * _POINTS) ** 0.5), (high - low) / 2
    )
    peak = node("largest", [abs(error)])
    return [mean(error**2) ** 0.5, peak, variation, high - low, abs(level), abs(mean(step)), ZERO, ZERO]


_formulas = functools.lru_cache(maxsize=64)(_Formulas)


def stage_operations(model: Discretisation) -> int:
    return scheduled(_formulas(model).forward["stage"]).cost


class _Steps:
    """The program of a model's steps on one target, with its plans. The model's own arrays come first in a run."""

    def __init__(self, model: Discretisation, target: Target, wanted: Wanted | None) -> None:
        formulas = self.formulas = _formulas(model)
        self.program = program_for(formulas.forward if wanted is None else formulas.backward(wanted), target)
        self.sums = [name for name, _ in wanted or () if name in formulas.arrays]
        self._own = {name: k for k, name in enumerate(formulas.arrays)}
        self._plans: dict[tuple[Any, ...], Any] = {}

    def plan(self, make: Callable[..., Iterator[Call]], coefficients: np.ndarray, *particulars: Any) -> Any:
        if (key := (make, id(coefficients), *particulars)) not in self._plans:
            self._plans[key] = self.program.plan(list(make(self, coefficients, *particulars)))
        return self._plans[key]

    def _call(self, routine: str, constants: Sequence[float] = (), **vectors: int) -> Call:
        arrays = {f"#{name.replace('_', ' ')}": len(self._own) + k for name, k in vectors.items()}
        return Call(routine, self._own | arrays, constants)

    def _forward(
        self, coefficients: np.ndarray, count: int, start: int, place: Callable[[int], int], is_fresh: bool
    ) -> Iterator[Call]:
        """From the state in the vector `start`, whose rate follows it. Stage `j` goes to the vector `place(j)`."""
        first, stages = _stages(coefficients, count)
        if is_fresh:  # the copy has ghosts
            yield self._call("copy", start=start, out=place(1))
            yield self._call("rate", (0, 0, 0, 0), state=place(1), start=start, slope=start + 1, out=start + 1)
        yield self._call("first", (0, 0, first), start=start, slope=start + 1, out=place(1))
        for j, stage in enumerate(stages, 2):
            older = place(j - 2) if j > 2 else start
            yield self._call("stage", stage, state=place(j - 1), older=older, slope=start + 1, out=place(j))

    def step(
        self, coefficients: np.ndarray, count: int, state: int, is_fresh: bool, ends: bool
    ) -> Iterator[Call]:
        """On the six vectors of a stepper. One that `ends` also gives the new rate and the measures."""
        new = state ^ 2
        if not count:
            yield from (self._call("copy", start=state + k, out=new + k) for k in (0, 1))
            return
        yield from self._forward(
            coefficients, count, state, lambda j: new if j == count else 4 + j % 2, is_fresh
        )
        if ends:
            yield self._call("rate", (0, 0, 0, 1), state=new, start=state, slope=state + 1, out=new + 1)

    def transposed_step(self, coefficients: np.ndarray, count: int) -> Iterator[Call]:
        """The vectors are the state and its rate, the cotangent, two of zeros, those of `sums`, and the stages.
        The result takes the place of the cotangent."""
        base = 4 + len(self.sums)

        def back(constants: Sequence[float], state: int, weight: int, older: int, out: int) -> Call:
            call = self._call("back", constants, state=state, weight=weight, older=older, out=out)
            totals = {"slope": 4} | {name: 5 + k for k, name in enumerate(self.sums)}
            places = {
                f"#{new}by {name}": len(self._own) + k for name, k in totals.items() for new in ("", "new ")
            }
            return call._replace(arrays={**call.arrays, **places})

        first, stages = _stages(coefficients, count)
        *recomputed, _ = self._forward(coefficients, count, 0, lambda j: base + j, is_fresh=True)
        yield from recomputed
        yield self._call("copy", start=2, out=base + count)
        weight, older, later_nu = base + count, 3, 0.0
        for j, stage in reversed(list(enumerate(stages, 2))):
            yield back((*stage, later_nu), base + j - 1, weight, older, older)
            weight, older, later_nu = older, weight, stage.nu
        # The first stage, and then the rate at the start.
        vectors = {"weight": weight, "older": older, "by_slope": 4, "out": base + 1, "closed": older}
        yield self._call("close", (0, 0, first, 0, later_nu), **vectors)
        yield self._call("copy", start=0, out=weight)
        yield back((1, 1, 1, 0, 1), weight, base + 1, older, 2)


_steps = functools.lru_cache(maxsize=64)(_Steps)


class _Workspace:
    """So many `vectors` for some members, and their numbers."""

    def __init__(self, steps: _Steps, setting: Setting, layout: Layout, members: int, count: int) -> None:
        self.steps, self._layout, fields = steps, layout, len(steps.formulas.state)
        self.vectors = layout.empty(count, members, fields, device=setting.zero.device)
        own = (
            setting.padded(name, setting.inputs[name], axes, layout)
            for name, axes in steps.formulas.arrays.items()
        )
        self.arrays: list[Padded] = [*own, *map(layout.described, self.vectors)]
        self.numbers = setting.numbers(steps.program, setting.inputs, members)
        self._step = np.full((members, 3), float(setting.grid.size))

    def run(self, t: Values, h: Values, plans: Sequence[Any]) -> None:
        self._step[:, 0], self._step[:, 1] = t, h
        self.numbers[:, self.steps.program.numbers[_STEP]] = torch.from_numpy(self._step)
        self.steps.program.run(self._layout, plans, self.arrays, self.numbers)

    def result(self, name: str) -> Tensor:
        return self.numbers[:, self.steps.program.numbers[name]]


def _counts(h: Values, stages: Values, members: int) -> list[int]:
    """The stages of each member, which are 0 if it rests."""
    counts = (stages * (h > 0)).astype(int).tolist() if isinstance(h, np.ndarray) else None
    return counts or np.broadcast_to(stages * (h > 0), members).astype(int).tolist()


class StagedSteps:
    """Implements `ChebyshevKernel`."""

    def __init__(self, model: Discretisation, setting: Setting, target: Target, layout: Layout) -> None:
        self._model, self._setting, self._target, self._layout = model, setting, target, layout
        self.cost = 2e-5 * stage_operations(model) / (1 if target.is_double else 2) + 1e-4 * len(model.state)
        self._spaces: dict[tuple[Wanted | None, int], _Workspace] = {}

    def start(self, u: Tensor) -> tuple[Tensor, Callable[..., None]]:
        space = _Workspace(_steps(self._model, self._target, None), self._setting, self._layout, len(u), 6)
        space.vectors[0] = u
        plan, members = functools.partial(space.steps.plan, _Steps.step), len(u)

        def attempt(
            measures: np.ndarray | None,
            t: Values,
            h: Values,
            stages: Values,
            coefficients: np.ndarray,
            state: int,
            is_fresh: bool,
        ) -> None:
            counts = _counts(h, stages, members)
            # A member that rests needs its rate too, unless each attempt begins with that.
            if is_fresh and 0 in counts:
                space.run(
                    t, 0.0, [None if count else plan(coefficients, 2, state, True, False) for count in counts]
                )
            plans = {count: plan(coefficients, count, state, is_fresh, True) for count in set(counts)}
            space.run(t, h, [plans[count] for count in counts])
            if measures is not None:
                measures.reshape(members, -1)[:] = space.result(_MEASURES).numpy(force=True)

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
        names = [name for name in _formulas(self._model).symbols if name in self._setting.inputs]
        step = _Step(self, t, h, _counts(h, stages, len(u)), coefficients, names, in_torch)
        return _Reversible.apply(step, u, *(self._setting.inputs[name] for name in names))

    def _space(self, wanted: Wanted | None, members: int, count: int) -> _Workspace:
        space = self._spaces.get((wanted, members))
        if space is None or len(space.vectors) < count:
            steps = _steps(self._model, self._target, wanted)
            space = self._spaces[wanted, members] = _Workspace(
                steps, self._setting, self._layout, members, count
            )
        return space

    def forward(self, step: "_Step", u: Tensor) -> Tensor:
        space = self._space(None, len(u), 6)
        space.vectors[0] = u
        plans = {
            count: space.steps.plan(_Steps.step, step.coefficients, count, 0, True, False)
            for count in set(step.counts)
        }
        space.run(step.t, step.h, [plans[count] for count in step.counts])
        return space.vectors[2].clone()

    def backward(
        self, step: "_Step", u: Tensor, weight: Tensor, wanted: Wanted
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The gradients by `u` and by the `wanted` inputs."""
        steps = _steps(self._model, self._target, wanted)
        space = self._space(wanted, len(u), 5 + len(steps.sums) + max(step.counts))
        space.vectors[0], space.vectors[2], space.vectors[3 : 5 + len(steps.sums)] = u, weight, 0
        found = {name: space.result(f"#by {name}").zero_() for name, _ in wanted if name not in steps.sums}
        found |= {name: space.vectors[5 + k, :, :1] for k, name in enumerate(steps.sums)}
        plans = {
            count: steps.plan(_Steps.transposed_step, step.coefficients, count)
            for count in set(step.counts)
            if count
        }
        space.run(step.t, step.h, list(map(plans.get, step.counts)))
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
