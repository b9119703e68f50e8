"""The source `S(t, *coords)` of an equation, as a function of each member's time."""

import abc
import copy
import hashlib
import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._arrays import as_tensor
from acfast._closures import generator_states
from acfast._members import Indices, Values
from acfast._tracing import as_numpy, is_intercepted, is_tracked
from acfast.systems import pulses
from acfast.systems.sensitivity import resolving_times, without_zeros

_KEPT_BYTES = 2**28  # of values that could be computed again, in all the records of one run


class Function(NamedTuple):
    """A user's source, with the float64 coordinates of the grid and the shape of the batch."""

    call: Callable[..., Any]
    coords: Sequence[Tensor]
    batch: tuple[int, ...]

    def __call__(self, t: float) -> Tensor:
        """Of the shape `(members or 1, *grid.shape)`. The function may change its arguments, and reuse its result."""
        values = as_tensor("what source returns", self.call(t, *(x.clone() for x in self.coords)))
        grid = self.coords[0].shape
        shape = (*(self.batch if values.ndim > len(grid) else ()), *grid)
        try:
            return values.to(self.coords[0], copy=True).expand(shape).reshape(-1, *grid)
        except RuntimeError:
            raise ValueError(f"source must return the shape {shape}, not {tuple(values.shape)}") from None


class Source(abc.ABC):
    """The attributes and methods mean what those of `System` do."""

    is_constant = shares_time = needs_gradients = may_need_gradients = False

    @abc.abstractmethod
    def __call__(self, t: Values) -> Tensor:
        """The values for a stage of the present step."""

    def at_each(self, times: Sequence[Values]) -> Tensor:
        """A stack of those."""
        return torch.stack(torch.broadcast_tensors(*map(self, times)))

    def peek(self, t: float) -> Tensor:
        """The values at any time, for no step."""
        return self(t)

    def begin_step(self, t: Values) -> None:  # noqa: B027
        pass

    def resume(self) -> None:  # noqa: B027
        pass

    def landmarks(self, start: float, end: float) -> Iterator[float]:
        return iter(())

    def final_form(self) -> "tuple[float, Source]":
        return 0.0, self

    def select(self, members: Indices) -> "Source":
        return self

    def detached(self) -> "Source":
        return self

    def record(self) -> "tuple[Sequence[Tensor], Callable[..., Source]]":
        return (), lambda: self


class Constant(Source):
    is_constant = True

    def __init__(self, values: Tensor) -> None:
        self._values, self.needs_gradients = values, is_tracked(values)

    def __call__(self, t: Values) -> Tensor:
        return self._values

    def select(self, members: Indices) -> Source:
        return self if len(self._values) == 1 else Constant(self._values[members])

    def detached(self) -> Source:
        return Constant(self._values.detach())

    def record(self) -> tuple[Sequence[Tensor], Callable[..., Source]]:
        return (self._values,), Constant


class Varying(Source):
    """If it `records`, its landmarks also serve the derivatives by its tensors."""

    def __init__(self, function: Function, records: bool = False) -> None:
        self._function, self._records = function, records
        calls = function.call, *[without_zeros(function.call)] * records
        self._searched = [(call, function.coords) for call in calls]
        self._moving_jump: float | None = None

    def is_constant_between(self, start: float, end: float) -> bool:
        return all(pulses.is_constant(*each, start, end) for each in self._searched)

    def landmarks(self, start: float, end: float) -> Iterator[float]:
        times = heapq.merge(*(pulses.landmarks(*each, start, end) for each in self._searched))
        for stop in itertools.chain((t for t, _ in itertools.groupby(times)), [end]):
            if self._records and stop == math.nextafter(start, end):
                if pulses.jump_moves(*self._searched[-1], start, stop):
                    self._moving_jump = stop
            elif self._records and not is_intercepted():
                yield from resolving_times(self.peek, start, stop)
            if (start := stop) < end:
                yield stop

    def final_form(self) -> tuple[float, Source]:
        if (t := pulses.settling_time(self._function.call, self._function.coords)) is None:
            raise ValueError(
                "steady_state takes a source that does not depend on time, or a formula that comes to rest"
            )
        return t, Constant(self.peek(t))


class Pure(Varying):
    """A formula without a trace. It takes all the members' times at once, and can be evaluated again."""

    def __call__(self, t: Values) -> Tensor:
        if np.size(t) == 1:
            return self._function(_shared(t))
        x = self._function.coords[0]
        return self._function.call(x.new_tensor(t).view(-1, *[1] * x.ndim), *self._function.coords)


class Taped(Varying):
    """Any Python function. It may draw random numbers, or read variables that change later, so the backward pass
    uses the values that the forward pass got. A step holds a random value from its start to its end.

    A function is random if it advances torch's or NumPy's generator, or gives two values for one time.
    """

    shares_time = may_need_gradients = True

    def __init__(self, function: Function, t: float, may_be_random: bool) -> None:
        super().__init__(function, torch.is_grad_enabled() or is_tracked())
        self._may_be_random = may_be_random
        self._tape: dict[tuple[float, float], Tensor | bytes] = {}
        self._budget, self._has_own_generator, self.is_random = _KEPT_BYTES, False, False
        self._start, self._step = t, {t: self.peek(t)}
        self.begin_step(t)

    def peek(self, t: float) -> Tensor:
        # Where noise is refused, two values for one time betray it, and the generators need not be read.
        watches, device = self._may_be_random, self._function.coords[0].device
        before = watches and generator_states(device)
        with torch.set_grad_enabled(self._records):
            values = self._function(t)
            self.needs_gradients |= is_tracked(values)
        if watches and generator_states(device) != before:
            self._turn_random()
        return values

    def begin_step(self, t: Values) -> None:
        t = _shared(t)
        if self.is_random and t == self._start:
            return
        earlier, self.is_random = self._step.get(t), self._has_own_generator
        self._start, self._step = t, {t: self.peek(t)}
        if not self.is_random and earlier is not None and not _are_equal(earlier, self._step[t]):
            self._has_own_generator = True
            self._turn_random()

    def __call__(self, t: Values) -> Tensor:
        t = _shared(t)
        if not (self.is_random or t in self._step):
            self._step[t] = self.peek(t)
        values = self._step[self._start if self.is_random else t]
        if self._records and (self._start, t) not in self._tape:
            self._tape[self._start, t] = self._entry(values)
        return values.detach()

    def first_values(self) -> Tensor:
        return self._step[self._start]

    def record(self) -> tuple[Sequence[Tensor], Callable[..., Source]]:
        tape, self._tape = self._tape, {}
        kept = [key for key, entry in tape.items() if isinstance(entry, Tensor)]
        values: list[Any] = [tape.pop(key) for key in kept]
        function, jump = self._function, self._moving_jump

        def replay(*values: Tensor) -> Source:
            refuse_moving(jump)
            return _Replayed(function, tape | dict(zip(kept, values, strict=True)))

        return values, replay

    def _entry(self, values: Tensor) -> Tensor | bytes:
        """The values; or once those have taken much memory, their digest, if they can be computed again."""
        self._budget -= 0 if values.stride(-1) == 0 else values.nbytes
        return values if self._budget > 0 or self.is_random or self.needs_gradients else _digest(values)

    def _turn_random(self) -> None:
        if not self._may_be_random:
            raise ValueError("the source is random; steps cannot adapt to noise, so simulate needs a dt")
        self.is_random = True


class _Replayed(Source):
    shares_time = True

    def __init__(self, function: Function, tape: dict[tuple[float, float], Tensor | bytes]) -> None:
        self._function, self._tape, self._start = function, tape, 0.0
        self.needs_gradients = is_tracked(*tape.values())

    def begin_step(self, t: Values) -> None:
        self._start = _shared(t)

    def __call__(self, t: Values) -> Tensor:
        if isinstance(entry := self._tape[self._start, (t := _shared(t))], Tensor):
            return entry
        if _digest(values := self._function(t)) != entry:
            raise RuntimeError(
                f"the source has changed at t = {t:g} since the forward pass, which was too long to keep its "
                "values; call backward before you rebind a variable that the source reads"
            )
        return values

    def detached(self) -> Source:
        return copy.copy(self)


def refuse_moving(jump: float | None) -> None:
    if jump is not None:
        raise RuntimeError(
            f"the source jumps at t = {jump:g}, a time that depends on a tensor which needs gradients, and "
            "autograd does not see a jump move; smooth it, as with a sigmoid, or detach that time"
        )


def _shared(t: Values) -> float:
    return float(t[0]) if isinstance(t, np.ndarray) else t


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not bool((a - b).nan_to_num().any())


def _digest(values: Tensor) -> bytes:
    return hashlib.sha1(as_numpy(values).tobytes(), usedforsecurity=False).digest()
