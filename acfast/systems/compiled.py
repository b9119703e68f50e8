"""The system of a `Model`. Its fields have the shape `(members, fields, *grid.shape)`."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from acfast._closures import Closure
from acfast._members import Indices, Values, on_host
from acfast._tracing import is_tracked
from acfast.compiler.function import Function, Setting
from acfast.compiler.opaque import Functions
from acfast.formulas.calculus import STATE, TIME
from acfast.formulas.derivatives import tangents
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import EVERY_AXIS, node, symbol
from acfast.grid import Grid
from acfast.model import Model
from acfast.systems import domain, growth, ramps, spectrum, stages
from acfast.systems.base import Equilibria, Kernels, Outlook, Record, SolvedStage, Stiffness, System
from acfast.systems.resting import RestingStates
from acfast.systems.staged import StagedSteps

_DIRECTION = "#direction"
_BRIEFEST_PULSE = 1e-9  # of the time between two landmarks


class _Functions:
    """What is computed of one model, besides its steps. Each is compiled when it is first called."""

    def __init__(self, model: Discretisation) -> None:
        self._model = model
        self.rate, self.equilibria = Function([model.rates]), Function([model.equilibria])
        self.energy = Function(numbers=[[node("total", [model.energy])]]) if model.energy else None

    @functools.cached_property
    def tangent(self) -> Function:
        directions = {field: symbol(_DIRECTION, k, EVERY_AXIS) for k, field in enumerate(self._model.state)}
        return Function([tangents(self._model.rates, directions)])


_functions = functools.lru_cache(maxsize=64)(_Functions)


@dataclass(frozen=True, eq=False)
class ModelSystem(System):
    """
    Attributes:
        inputs: Those of the graphs that stay the same in a run, as a `Setting` has them.
        fits_float32: Whether each member's numbers lie well within the range of float32.
    """

    model: Model
    graphs: Discretisation
    grid: Grid
    zero: Tensor
    inputs: Mapping[str, Tensor]
    functions: Functions
    fits_float32: np.ndarray

    @functools.cached_property
    def setting(self) -> Setting:
        return Setting(self.grid, self.zero, self.inputs, self.functions)

    def evaluate(self, function: Function, u: Tensor, t: Values, **inputs: Tensor) -> list[Tensor]:
        time = torch.tensor(t, dtype=self.widest_dtype, device=u.device).reshape(-1, 1)
        return function(self.setting, len(u), {STATE: u, TIME.data[0]: time, **inputs})

    def rate(self, u: Tensor, t: Values) -> Tensor:
        return self.evaluate(_functions(self.graphs).rate, u, t)[0]

    def tangent(self, u: Tensor, t: Values, direction: Tensor) -> Tensor:
        """The Jacobian of the rate at `u`, times `direction`."""
        return self.evaluate(_functions(self.graphs).tangent, u, t, **{_DIRECTION: direction})[0]

    def energy(self, frames: Tensor, times: list[float]) -> Tensor | None:
        if (function := _functions(self.graphs).energy) is None:
            return None
        totals = [part[:, 0] for part in self._of_each(function, frames, times)]
        return (torch.stack(totals, 1) * self.grid.cell_volume).to(frames.dtype)

    def named(self, frames: Tensor, times: list[float]) -> dict[str, Tensor]:
        fields = list(frames.unbind(2))
        if self.graphs.equilibria:
            solved = self._of_each(_functions(self.graphs).equilibria, frames, times)
            fields += torch.stack([part.to(frames.dtype) for part in solved], 1).unbind(2)
        return dict(zip(self.model.fields, fields, strict=True))

    def _of_each(self, function: Function, frames: Tensor, times: list[float]) -> Iterator[Tensor]:
        """In the widest precision, since a user's formula may cancel in ways that nothing shows."""
        wide = self.to(self.widest_dtype)
        for u, t in zip(frames.unbind(1), times, strict=True):
            yield wide.evaluate(function, u.to(wide.zero.dtype), t)[0]

    @functools.cached_property
    def domain(self) -> domain.Domain:
        return domain.Domain(self.graphs, self.setting)

    def inside(self, u: Tensor) -> Tensor:
        return self.domain.inside(u) if self.graphs.edges else u

    def stiffness(self, u: Tensor) -> Stiffness:
        return self.stiffness_at(u, 0.0)

    def stiffness_at(self, u: Tensor, t: Values) -> Stiffness:
        return spectrum.stiffness(self.to(u.dtype), u.detach(), t)

    def outlook(self, u: Tensor) -> Outlook:
        return Outlook(self.stiffness(u), "these fields", None, lasts=False)

    def solve_stage(
        self, anchor: Tensor, tau: Values, t: Values, guess: Tensor, tolerance: Values
    ) -> SolvedStage:
        return stages.solve_stage(self, anchor, tau, t, guess, tolerance)

    @functools.cached_property
    def stage_cost(self) -> float:
        return stages.likely_cost(self)

    def grows_faster(self, u: Tensor, rate: Values) -> Values:
        return growth.grows_faster(self.detached().to(self.widest_dtype), u.to(self.widest_dtype), rate)

    @property
    def equilibria(self) -> Equilibria:
        return RestingStates(self)

    @property
    def takes_short_recurrences(self) -> bool:
        return True

    @property
    def rate_cost(self) -> float:
        """Each operation that torch carries out costs about as much as a built-in equation's rate."""
        return super().rate_cost * (len(self.graphs.state) + 2 * self.graphs.opaque_operations)

    @functools.cached_property
    def kernels(self) -> Kernels:
        if self.graphs.opaque_operations or (machine := self.setting.machine()) is None:
            return Kernels()
        return Kernels(chebyshev=StagedSteps(self.graphs, self.setting, *machine))

    @property
    def is_autonomous(self) -> bool:
        return not self.graphs.schedules

    @property
    def has_switches(self) -> bool:
        return bool(self.graphs.switches)

    def landmarks(self, start: float, end: float) -> Iterator[float]:
        return ramps.landmarks(self.graphs, self.setting, start, end)

    def sizes_ahead(self, u: Tensor, start: float, end: float) -> np.ndarray:
        system = self.to(u.dtype)
        rise = (system.rate(u, end) - system.rate(u, start)).nan_to_num(0, 0, 0)
        sizes, rises = (on_host(x.abs().flatten(2).amax(2)) for x in (u, rise))
        return np.maximum(sizes, _BRIEFEST_PULSE * (end - start) * rises)

    def final_form(self) -> tuple[float, Self]:
        if self.is_autonomous:
            return 0.0, self
        t = ramps.settling_time(self.graphs, self.setting)
        return t, replace(self, graphs=self.graphs.frozen_at(t))

    def select(self, members: Indices) -> Self:
        inputs = {name: x if len(x) == 1 else x[members] for name, x in self.inputs.items()}
        return replace(self, inputs=inputs, fits_float32=self.fits_float32[members])

    def to(self, dtype: torch.dtype) -> Self:
        return self if dtype is self.zero.dtype else self._in_other_precision

    @functools.cached_property
    def _in_other_precision(self) -> Self:
        return replace(
            self, zero=self.zero.to(torch.float32 if self.zero.dtype is torch.float64 else torch.float64)
        )

    def with_inputs(self, inputs: Mapping[str, Any]) -> Self:
        return replace(self, inputs={**self.inputs, **inputs})

    @property
    def _closures(self) -> dict[str, Closure]:
        return {name: each for name, each in self.functions.items() if isinstance(each, Closure)}

    @property
    def needs_gradients(self) -> bool:
        learned = [each.needs_gradients for each in self._closures.values()]
        return any(learned) or is_tracked(*self.inputs.values())

    @property
    def may_need_gradients(self) -> bool:
        return bool(self.functions) or super().may_need_gradients

    @property
    def held_fields(self) -> float:
        fields = sum(each.fields for each in self._closures.values())
        return fields and fields * self.graphs.opaque_operations / len(self.functions) / len(
            self.graphs.state
        )

    def detached(self) -> Self:
        return (
            self.with_inputs({name: x.detach() for name, x in self.inputs.items()})
            if is_tracked(*self.inputs.values())
            else self
        )

    def record(self, u: Tensor) -> Record:
        closures = self._closures if self.needs_gradients or is_tracked(u) else {}
        readings = {name: each.reading() for name, each in closures.items()}
        jump = ramps.moving_jump(self.graphs, self.setting)

        def rebuild(*inputs: Any) -> System:
            if jump:
                raise RuntimeError(
                    f"a rate jumps at a time that depends on {'an array' if '#' in jump else jump}, which needs "
                    "gradients, and autograd does not see a jump move; smooth it, as with tanh, or detach that time"
                )
            values = iter(inputs)
            system = self.with_inputs({name: next(values) for name in self.inputs})
            functions = {
                name: closures[name].replayed(each, [next(values) for _ in each.tensors])
                for name, each in readings.items()
            }
            return replace(system, functions={**self.functions, **functions})

        read = (x for each in readings.values() for x in each.tensors)
        is_complete = all(each.is_complete for each in readings.values())
        return Record((*self.inputs.values(), *read), rebuild, is_complete)

    def diagnose(self, u: Tensor, t: float | None) -> str:
        return domain.diagnosis(self, u.reshape(1, -1, *self.grid.shape), t or 0.0)
