"""A source that has a trace. Members keep their own times, and a step calls none of the user's code."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values, on_host
from acfast._tracing import is_tracked
from acfast.formulas import tracing
from acfast.formulas.graph import Node, in_order
from acfast.formulas.tracing import ARGUMENT, Trace, evaluated
from acfast.formulas.values import IN_TORCH
from acfast.grid import Grid
from acfast.ops.modes import wall_modes
from acfast.systems.base import Terms
from acfast.systems.source_forms import Form, analysed, of_members, on_the_grid
from acfast.systems.sources import Constant, Function, Pure, Source, Taped, Varying, refuse_moving

if TYPE_CHECKING:
    from acfast.systems.gradient_flow import GradientFlow


def source_for(function: Function, grid: Grid, start: float, end: float, may_be_random: bool) -> Source:
    """The simplest form that `function` takes in a run from `start` to `end`."""
    source: Varying
    names = getattr(function.call, "variables", ()) if getattr(function.call, "is_pure", False) else ()
    if names and (names[0] in ("x", "y", "z") or "t" in names[1:]):
        raise ValueError(
            f"a source takes the time first, as in the variables ('t', 'x', 'y', 'z'), not {names}"
        )
    if getattr(function.call, "is_pure", False) and not (first := function(start)).requires_grad:
        source = Pure(function)
    elif (source := Taped(function, start, may_be_random)).is_random:
        return source
    else:
        first = source.first_values()
    if not first.is_mps and (trace := checked_trace(function, start, end, only_timed=True)):
        source = Traced(function, grid, trace)
    return Constant(first) if source.is_constant_between(start, end) else source


def checked_trace(function: Function, start: float, end: float, only_timed: bool = False) -> Trace | None:
    """It must come out the same twice, and agree with the function at two times."""
    if not (trace := _trace(function)) or (only_timed and ARGUMENT not in in_order([trace.root])):
        return None
    if getattr(function.call, "is_pure", False):
        return trace
    with contextlib.suppress(Exception), torch.no_grad():  # a step reports the function's own errors
        times = [start + share * (end - start if end < np.inf else 1) for share in (0.17, 0.83)]
        if all(tracing.agree(function(t), _values(trace, t, function.coords[0])) for t in times):
            return trace if trace.is_like(_trace(function)) else None
    return None


def _trace(function: Function) -> Trace | None:
    """Each input has an axis for the members, which may be of length 1, and then those of the grid.

    Along any of those on which it does not vary, it has a length of 1 too, unless it has gradients.
    """
    x, batch = function.coords[0], function.batch
    if not (trace := tracing.trace(function.call, *function.coords, ndim=x.ndim)):
        return None

    def by_member(values: Tensor) -> Tensor:
        values = values.to(x.device)[(None,) * max(x.ndim - values.ndim, 0)]
        for axis in range(-x.ndim, 0) if not values.requires_grad else ():
            if torch.equal(values, (first := values.narrow(axis, 0, 1)).expand_as(values)):
                values = first
        own, core = values.shape[: -x.ndim], values.shape[-x.ndim :]
        return (values.expand(*batch, *core) if own.numel() > 1 else values).reshape(-1, *core)

    try:
        return trace._replace(inputs=tuple(map(by_member, trace.inputs)))
    except RuntimeError:
        return None


def _values(trace: Trace, t: Values, x: Tensor) -> Tensor:
    return on_the_grid(trace.at(x.new_tensor(t).view(-1, *[1] * x.ndim), IN_TORCH), x)


class Traced(Varying):
    """The function is traced anew before each frame, since the user's code may have changed what it reads."""

    def __init__(self, function: Function, grid: Grid, trace: Trace) -> None:
        super().__init__(function, is_tracked(*trace.inputs))
        self._grid = grid
        self._members: Indices | None = None
        self._trace, self._form = trace, Form(trace, grid, function.coords[0])
        self._of: Traced | None = None
        if not self._records:
            self._searched = [_Searched.of(trace)]
        self._is_lost, self._selection = False, (self._form, self._form)

    @property
    def _whole(self) -> "Traced":
        return self._of or self

    @property
    def needs_gradients(self) -> bool:  # type: ignore[override]
        return is_tracked(*self._trace.inputs)

    @property
    def separates(self) -> bool:
        return bool(self.form and self.form.terms)

    @property
    def form(self) -> "Form | None":
        """That of these members. There is none while the function has no trace."""
        if (whole := self._whole)._is_lost:
            return None
        if self._selection[0] is not whole._form:
            self._selection = whole._form, whole._form.select(self._members)
        return self._selection[1]

    def __call__(self, t: Values) -> Tensor:
        if form := self.form:
            return _values(form.trace, t, self._function.coords[0])
        if np.ptp(t) == 0:
            values = self._function(float(np.max(t)))
            return values if self._members is None or len(values) == 1 else values[self._members]
        members = np.arange(len(t)) if self._members is None else self._members
        each = [self._function(time) for time in np.ravel(t).tolist()]
        return torch.stack([values[k % len(values)] for values, k in zip(each, members, strict=True)])

    def at_each(self, times: Sequence[Values]) -> Tensor:
        form = self.form
        return form.at_each(times) if form and not form.terms else super().at_each(times)

    def peek(self, t: float) -> Tensor:
        if not self._records or self._whole._is_lost:
            return self(t)
        with torch.enable_grad():
            return _values(of_members(self._whole._trace, self._members), t, self._function.coords[0])

    def begin_step(self, t: Values) -> None:
        if self._whole._is_lost and not tracing.agree(self(t), self(t)):
            raise ValueError("the source has become random during the run; it must be so from the start")

    def resume(self) -> None:
        if getattr(self._function.call, "is_pure", False):
            return
        trace = _trace(self._function)
        self._is_lost = trace is None
        if trace and not trace.is_like(self._trace):
            self._form = Form(trace, self._grid, self._function.coords[0])
        self._trace = trace or self._trace

    def select(self, members: Indices) -> Source:
        part: Any = copy.copy(self)
        part._of = self._whole
        part._members, part._selection = (
            members if self._members is None else self._members[members],
            (None, None),
        )
        return part

    def record(self) -> tuple[Sequence[Tensor], Callable[..., Source]]:
        root, jump, is_lost = self._trace.root, self._moving_jump, self._is_lost

        def replay(*inputs: Tensor) -> Source:
            refuse_moving(jump)
            if is_lost:
                raise RuntimeError(
                    "the source changed during the run into one that is no formula, so its gradients would be wrong"
                )
            return _Replayed(Trace(root, inputs), self._function.coords[0])

        return self._trace.inputs, replay


@dataclass(frozen=True)
class _Searched:
    """What the search for pulses calls. It gets the inputs in the place of the coordinates."""

    root: Node
    symbols: list[Node]
    is_pure: bool = True

    @staticmethod
    def of(trace: Trace) -> tuple[Callable[..., Any], Sequence[Tensor]]:
        """If one term alone depends on time, its amplitude shows every feature."""
        timed = [a for a, _ in analysed(trace.root).terms or () if ARGUMENT in in_order([a])]
        symbols = tracing.inputs_in([root := timed[0] if len(timed) == 1 else trace.root])
        return _Searched(root, symbols), [trace.inputs[n.data[1]].detach() for n in symbols]

    def __call__(self, t: Any, *inputs: Tensor) -> Any:
        return evaluated(
            [self.root], {ARGUMENT: t, **dict(zip(self.symbols, inputs, strict=True))}, IN_TORCH
        )[0]


class _Replayed(Source):
    def __init__(self, trace: Trace, x: Tensor) -> None:
        self._trace, self._x, self.needs_gradients = trace, x, is_tracked(*trace.inputs)

    def __call__(self, t: Values) -> Tensor:
        return _values(self._trace, t, self._x)

    def select(self, members: Indices) -> Source:
        return _Replayed(of_members(self._trace, members), self._x)

    def detached(self) -> Source:
        return _Replayed(self._trace._replace(inputs=tuple(x.detach() for x in self._trace.inputs)), self._x)


class SeparatedForcing:
    """`Splitting.terms` of a flow whose source is traced."""

    def __init__(self, flow: "GradientFlow") -> None:
        self._flow = flow
        self._form: Form | None = None

    def __call__(self, times: np.ndarray) -> Terms | None:
        flow = self._flow
        assert isinstance(flow.source, Traced)
        if not (form := flow.source.form):
            return None
        amplitudes, marks = form.in_time(times)
        if not form.terms:
            if form is not self._form:
                self._form, self._modes = form, list[Tensor]()
            return Terms(amplitudes[..., :0], self._modes, marks)
        if form is not self._form:
            modes, units = form.modes(flow.zero.dtype)
            self._form, self._factors = form, -units / np.reshape(on_host(flow.mobility), (-1, 1))
            walls = wall_modes(flow.grid, flow.zero)
            self._modes = modes if walls is None else [*modes, -flow.kappa * walls[None]]
        amplitudes = amplitudes * self._factors
        if len(self._modes) > len(form.terms):
            amplitudes = np.concatenate([amplitudes, np.ones_like(amplitudes[..., :1])], 2)
        return Terms(amplitudes, self._modes, marks)
