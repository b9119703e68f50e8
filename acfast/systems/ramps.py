"""Where the rates of a model jump, peak and come to rest in time. `pulses.py` searches each schedule for that."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from acfast.compiler.function import Setting, symbols_in
from acfast.formulas.calculus import TIME
from acfast.formulas.derivatives import STEPS
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import Node, dependents, in_order
from acfast.systems import pulses


class _Schedule:
    """A part of the rates, as a source that takes the time first."""

    is_pure = True

    def __init__(self, part: Node, setting: Setting) -> None:
        inputs = {
            name: setting.inputs[name].detach() for name in symbols_in([part]) if name in setting.inputs
        }
        self._setting = replace(setting, zero=setting.zero if setting.zero.is_mps else setting.zero.double())
        self._part, self._inputs, members = part, inputs, max(map(len, inputs.values()), default=1)
        self._interpreter = self._setting.interpreter(members)
        shape = (n if part.axes >> axis & 1 else 1 for axis, n in enumerate(setting.grid.shape))
        self.coords = [self._setting.zero.new_zeros(members, *shape)]

    def __call__(self, t: Any, *_: Any) -> Any:
        time = self._setting.zero.new_tensor(t) if isinstance(t, float | int) else t
        with torch.no_grad():
            return self._interpreter(
                [self._part], lambda n: time if n is TIME else self._setting.entry(self._inputs, n)
            )[0]


def _schedules(model: Discretisation, setting: Setting) -> list[_Schedule]:
    return [_Schedule(part, setting) for part in model.schedules if part is not TIME]


def landmarks(model: Discretisation, setting: Setting, start: float, end: float) -> Iterator[float]:
    times = heapq.merge(
        *(pulses.landmarks(each, each.coords, start, end) for each in _schedules(model, setting))
    )
    return (t for t, _ in itertools.groupby(times))


def settling_time(model: Discretisation, setting: Setting) -> float:
    times = [pulses.settling_time(each, each.coords) for each in _schedules(model, setting)]
    if None in times or TIME in model.schedules:
        raise ValueError(
            "steady_state takes a model that does not depend on time, or whose terms come to rest"
        )
    return max(t or 0.0 for t in times)


def moving_jump(model: Discretisation, setting: Setting) -> str | None:
    """The name of an input that needs gradients, and on which the time of a jump in the rates depends."""
    timed = dependents(model.schedules, lambda n: n is TIME)
    jumps = [each for each in in_order(model.schedules) if each.op in STEPS and each in timed]
    return next(
        (name for name in symbols_in(jumps) if getattr(setting.inputs.get(name), "requires_grad", False)),
        None,
    )
