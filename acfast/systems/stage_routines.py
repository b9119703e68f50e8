"""The routines of a Runge-Kutta-Chebyshev step of a model, and the calls of them that make a step or its transpose.

A stage is `Yⱼ = Yⱼ₋₁ + ν (Yⱼ₋₂ - Yⱼ₋₁) + w h f(Yⱼ₋₁) + (g - w) h f(Y₀)`, with the coefficients of `ChebyshevTableau`.
It is fused into the pass that computes the rates.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from acfast.compiler.function import Target, gradients, program_for, symbols_in
from acfast.compiler.program import Call
from acfast.compiler.schedule import CONSTANTS, Outputs, Routine
from acfast.formulas.calculus import STATE, TIME
from acfast.formulas.derivatives import cotangents
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import (
    EVERY_AXIS,
    ZERO,
    Node,
    apply,
    by_precision,
    mean,
    node,
    split,
    substituted,
    symbol,
)

STEP, MEASURES = "#step", "#measures"
"""The input with each member's time, step and count of points; and the output with its measures."""

Wanted = tuple[tuple[str, int], ...]
"""Inputs that need gradients, each with its count of components."""

_T, _H, _POINTS = (symbol(STEP, k) for k in range(3))
_SPARE, _THIRD = 4, 5  # vectors
_LARGE = by_precision(1e20, 1e200)  # a power of the step stops here, and with it the correction


class _Constants(NamedTuple):
    """Those of one call.

    Attributes:
        node: The share of the step at which it evaluates the rate.
        later_nu: In the transpose, the `ν` of the stage after.
        error: The constant of the step's error, `C h³ u'''`.
        share: `g / w`, which all stages have in common.
        strictness: The factor on the error of a step that corrects.
    """

    nu: Any = 0.0
    w: Any = 0.0
    g: Any = 0.0
    node: Any = 0.0
    later_nu: Any = 0.0
    error: Any = 0.0
    share: Any = 0.0
    strictness: Any = 1.0


_C = _Constants(*(symbol(CONSTANTS, k) for k in range(len(_Constants._fields))))


def _stages(coefficients: np.ndarray, count: int) -> list[_Constants]:
    first, *later = coefficients[count, : 4 * count - 3].tolist()
    stages, nodes = [], (0.0, first)
    for mu, nu, w, g in zip(*[iter(later)] * 4, strict=True):
        stages.append(_Constants(nu, w, g, nodes[1]))
        nodes = nodes[1], mu * nodes[1] + nu * nodes[0] + g
    error, strictness = coefficients[count, -2:].tolist()
    return [_Constants(g=first, error=error, share=stages[0].g / stages[0].w, strictness=strictness), *stages]


def _sealed(a: Node) -> Node:
    """Computed first, so that the rounding of the coefficients cannot make a mean drift."""
    return node("difference", [a])


def _outputs(**stacks: Sequence[Node]) -> Outputs:
    return tuple((f"#{name}", tuple(stack)) for name, stack in stacks.items())


class Routines:
    """
    Attributes:
        symbols: Those of the model's rates, by the name of their input.
        arrays: The axes of each of those that is an array.
    """

    def __init__(self, model: Discretisation) -> None:
        self.state, self._rates = model.state, substituted(model.rates, {TIME: _T + _C.node * _H})
        self.symbols = {name: found for name, found in symbols_in(self._rates).items() if name != STATE}
        self.arrays = {name: found[0].axes for name, found in self.symbols.items() if found[0].axes}

    def _stack(self, name: str) -> list[Node]:
        return [symbol(f"#{name}", k, EVERY_AXIS) for k in range(len(self.state))]

    def _each(self, function: Callable[..., Any], *stacks: str | Sequence[Node]) -> list[Any]:
        """`function` of each field's entries of some stacks, or of the inputs with those names."""
        return list(map(function, *(self._stack(s) if isinstance(s, str) else s for s in stacks)))

    @functools.cache  # noqa: B019
    def forward(self, corrects: bool) -> dict[str, Routine]:
        """If it `corrects`, `#third` holds `u'''`. The error that this foretells is added to the rate as a force."""

        def stage(u: Node, rate: Node, older: Node, slope: Node) -> Node:
            return u + _sealed(_C.nu * _sealed(older - u) + (_C.g - _C.w) * _H * slope + _C.w * _H * rate)

        def gap(u: Node, rate: Node, start: Node, slope: Node) -> Node:
            """That to the trapezoidal rule, which is `h³ u''' / 12` and the error of the step."""
            return _sealed(_H / 2 * (slope + rate) - _sealed(u - start))

        gaps, steps = (
            self._each(gap, self.state, self._rates, "start", "slope"),
            self._each(Node.__sub__, self.state, "start"),
        )
        errors = [(0.8 * _C.strictness if corrects else 0.8) * each for each in gaps]
        measures = [x for each in self._each(_measures, errors, self.state, steps) for x in each]
        slopes, firsts, lasts = self._stack("slope"), {}, {}
        if corrects:
            forces = self._each(lambda third: _C.error * apply("minimum", _H**2, _LARGE) * third, "third")
            firsts["forced"] = self._each(
                lambda slope, force: slope - _C.share / (1 - _C.share) * force, slopes, forces
            )
            slopes, inverse = self._each(Node.__add__, slopes, forces), apply("minimum", _H**-3, _LARGE)
            lasts["new_third"] = self._each(
                lambda g, old: (inverse * g + _C.error * old) / (1 / 12 + _C.error), gaps, "third"
            )
        first = self._each(lambda start, slope: start + _C.g * _H * slope, "start", slopes)
        stages = self._each(stage, self.state, self._rates, "older", "slope")
        last = _outputs(out=self._rates, **lasts)
        return {
            "copy": Routine(_outputs(out=self._stack("start"))),
            "first": Routine(_outputs(out=first, **firsts), local=frozenset(["#forced"])),
            "stage": Routine(_outputs(out=stages), overwritten=frozenset(["#older"]), is_hot=True),
            "rate": Routine(_outputs(out=self._rates), local=frozenset(["#out"])),
            "last": Routine(
                last, _outputs(measures=measures), frozenset(["#slope", "#third"]), frozenset(dict(last))
            ),
        }

    def backward(self, wanted: Wanted) -> dict[str, Routine]:
        """`#weight` is the cotangent of a stage, and `#older` that of the next. `#by_slope` sums that of `h f(Y₀)`."""
        scaled = self._each(lambda weight: _C.w * _H * weight, "weight")
        handed_on = self._each(
            lambda weight, later: (1 - _C.nu) * weight + _C.later_nu * later, "weight", "older"
        )
        summed = self._each(lambda total, weight: total + (_C.g - _C.w) * weight, "by_slope", "weight")
        sums, numbers = {"slope": summed}, {}
        for (name, _), stack in zip(
            wanted, gradients(self._rates, scaled, dict(wanted), self.symbols), strict=True
        ):
            if name in self.arrays:
                sums[f"input_{name}"] = self._each(Node.__add__, f"by_input_{name}", stack)
            else:
                numbers[f"by_input_{name}"] = stack
        pulled = self._each(Node.__add__, cotangents(self._rates, scaled, self.state), handed_on)
        arrays = _outputs(out=pulled, **{f"new_by_{name}": stack for name, stack in sums.items()})
        overwritten = frozenset(["#older", *(f"#by_{name}" for name in sums)])
        return self.forward(False) | {
            "back": Routine(
                arrays, _outputs(**numbers), overwritten, frozenset(dict(arrays[1:])), is_hot=True
            ),
            "close": Routine(_outputs(out=summed, closed=handed_on), overwritten=frozenset(["#older"])),
        }


def _measures(error: Node, u: Node, step: Node) -> list[Node]:
    """Those of csrc/core/measures.h. The range bounds the variation, whose squares may cancel."""
    high, low, level = node("largest", [u]), -node("largest", [-u]), mean(u)
    least, spread = (high - low) / (2 * _POINTS) ** 0.5, abs(mean(u**2) - level**2) ** 0.5
    variation = apply("minimum", apply("maximum", spread, least), (high - low) / 2)
    factor, gap = split(error)
    norm, peak = factor * mean(gap**2) ** 0.5, factor * node("largest", [abs(gap)])
    return [norm, peak, variation, high - low, abs(level), abs(mean(step)), ZERO, ZERO]


routines_of = functools.lru_cache(maxsize=64)(Routines)


class Steps:
    """The program of a model's steps on one target, with its plans. The model's own arrays come first in a run.

    With inputs that are `wanted`, even none, it has the transpose too.

    Attributes:
        sums: Those of them that are arrays.
    """

    def __init__(self, model: Discretisation, target: Target, corrects: bool, wanted: Wanted | None) -> None:
        routines = self.routines = routines_of(model)
        self.program = program_for(
            routines.forward(corrects) if wanted is None else routines.backward(wanted), target
        )
        self.sums = [name for name, _ in wanted or () if name in routines.arrays]
        self._own, self._corrects = {name: k for k, name in enumerate(routines.arrays)}, corrects
        self._plans: dict[tuple[Any, ...], Any] = {}

    def plans(
        self, make: Callable[..., Iterator[Call]], coefficients: np.ndarray, counts: Sequence[int], *rest: Any
    ) -> list[Any]:
        """That of each member, from the calls that the method `make` gives for its count of stages."""
        plans = {}
        for count in set(counts):
            if (key := (make, id(coefficients), count, *rest)) not in self._plans:
                stages = _stages(coefficients, count) if count else []
                self._plans[key] = self.program.plan(list(make(self, stages, *rest)))
            plans[count] = self._plans[key]
        return [plans[count] for count in counts]

    def _call(self, routine: str, constants: _Constants = _Constants(), /, **vectors: int) -> Call:  # noqa: B008
        arrays: Mapping[str, int] = {f"#{name}": len(self._own) + k for name, k in vectors.items()}
        return Call(routine, {**self._own, **arrays}, constants)

    def _rate(self, state: int, spare: int, is_measured: bool = False) -> Iterator[Call]:
        """Into the vector after the `state`. It is read from a copy, which has ghosts."""
        yield self._call("copy", start=state, out=spare)
        routine = "last" if is_measured else "rate"  # a run that measures need not compile the other
        vectors = {"start": state, "slope": state + 1, "third": _THIRD, "new_third": state ^ 2}
        yield self._call(routine, state=spare, out=state + 1, **vectors)

    def _stages(
        self, stages: Sequence[_Constants], state: int, place: Callable[[int], int]
    ) -> Iterator[Call]:
        """Stage `j` goes to the vector `place(j)`."""
        slope = (state ^ 2 if self._corrects else state) + 1
        vectors = {"start": state, "slope": state + 1, "third": _THIRD, "forced": slope}
        yield self._call("first", stages[0], out=place(1), **vectors)
        for j, stage in enumerate(stages[1:], 2):
            older = place(j - 2) if j > 2 else state
            yield self._call("stage", stage, state=place(j - 1), older=older, slope=slope, out=place(j))

    def step(self, stages: Sequence[_Constants], state: int, is_fresh: bool, ends: bool) -> Iterator[Call]:
        """On the vectors of a `ChebyshevKernel`. One that `ends` also gives the new rate and the measures."""
        new = state ^ 2
        if is_fresh and (stages or ends):
            yield from self._rate(state, _SPARE, ends)
        if not stages:
            yield from (self._call("copy", start=state + k, out=new + k) for k in range(1 + ends))
            return
        yield from self._stages(stages, state, lambda j: _SPARE if (len(stages) - j) % 2 else new)
        if ends:
            vectors = {"start": state, "slope": state + 1, "third": _THIRD, "new_third": _THIRD}
            yield self._call("last", stages[0]._replace(node=1), state=new, out=new + 1, **vectors)

    def transposed_step(self, stages: Sequence[_Constants]) -> Iterator[Call]:
        """The vectors are the state and its rate, the cotangent, two of zeros, those of the `sums`, and the stages,
        which it computes again. The result takes the place of the cotangent."""
        if not stages:
            return
        base, count = 4 + len(self.sums), len(stages)
        totals = {"slope": 4} | {f"input_{name}": 5 + k for k, name in enumerate(self.sums)}
        sums = {f"{new}by_{name}": k for name, k in totals.items() for new in ("", "new_")}
        yield from self._rate(0, base + 1)
        yield from self._stages(stages[:-1], 0, lambda j: base + j)
        yield self._call("copy", start=2, out=base + count)
        weight, older, later_nu = base + count, 3, 0.0
        for j in range(count - 1, 0, -1):
            constants = stages[j]._replace(later_nu=later_nu)
            yield self._call("back", constants, state=base + j, weight=weight, older=older, out=older, **sums)
            weight, older, later_nu = older, weight, stages[j].nu
        # The first stage, and then the rate at the start.
        constants = stages[0]._replace(later_nu=later_nu)
        yield self._call("close", constants, weight=weight, older=older, out=base + 1, closed=older, **sums)
        yield self._call("copy", start=0, out=weight)
        constants = _Constants(nu=1, w=1, g=1, later_nu=1)
        yield self._call("back", constants, state=weight, weight=base + 1, older=older, out=2, **sums)


steps_of = functools.lru_cache(maxsize=64)(Steps)
