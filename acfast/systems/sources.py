"""The source `S(t, *coords)` of an equation, as a function of each member's time."""

import abc
import copy
import hashlib
import heapq
import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._arrays import as_tensor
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

    is_constant = shares_time = needs_gradients = False

    @abc.abstractmethod
    def __call__(self, t: Values) -> Tensor:
        """The values for a stage of the present step."""

    def peek(self, t: float) -> Tensor:
        """The values at any time, for no step."""
        return self(t)

    def begin_step(self, t: Values) -> None:  # noqa: B027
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


class _Varying(Source):
    def __init__(self, function: Function) -> None:
        self._function, self._searched = function, [function.call]

    def is_constant_between(self, start: float, end: float) -> bool:
        return all(pulses.is_constant(call, self._function.coords, start, end) for call in self._searched)

    def landmarks(self, start: float, end: float) -> Iterator[float]:
        times = heapq.merge(
            *(pulses.landmarks(call, self._function.coords, start, end) for call in self._searched)
        )
        return (t for t, _ in itertools.groupby(times))

    def final_form(self) -> tuple[float, Source]:
        if (t := pulses.settling_time(self._function.call, self._function.coords)) is None:
            raise ValueError(
                "steady_state takes a source that does not depend on time, or a formula that comes to rest"
            )
        return t, Constant(self.peek(t))


class Pure(_Varying):
    """A formula. It takes all the members' times at once, and can be evaluated again in the backward pass."""

    def __call__(self, t: Values) -> Tensor:
        if np.size(t) == 1:
            return self._function(_shared(t))
        x = self._function.coords[0]
        return self._function.call(x.new_tensor(t).view(-1, *[1] * x.ndim), *self._function.coords)


class Taped(_Varying):
    """Any Python function. It may draw random numbers, or read variables that change later, so the backward pass
    uses the values that the forward pass got. A step holds a random value from its start to its end.

    A function is random if it advances torch's or NumPy's generator, or gives two values for one time.
    """

    shares_time = True

    def __init__(self, function: Function, t: float, may_be_random: bool) -> None:
        super().__init__(function)
        self._may_be_random, self._records = may_be_random, torch.is_grad_enabled() or is_tracked()
        self._tape: dict[tuple[float, float], Tensor | bytes] = {}
        self._moving_jump: float | None = None
        self._searched += [without_zeros(function.call)] * self._records
        self._budget, self._has_own_generator, self.is_random = _KEPT_BYTES, False, False
        self._start, self._step = t, {t: self.peek(t)}
        self.begin_step(t)

    def peek(self, t: float) -> Tensor:
        # Where noise is refused, two values for one time betray it, and the generators need not be read.
        watches, device = self._may_be_random, self._function.coords[0].device
        before = watches and _generator_states(device)
        with torch.set_grad_enabled(self._records):
            values = self._function(t)
            self.needs_gradients |= is_tracked(values)
        if watches and _generator_states(device) != before:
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

    def landmarks(self, start: float, end: float) -> Iterator[float]:
        for stop in itertools.chain(super().landmarks(start, end), [end]):
            if self._records and stop == math.nextafter(start, end):
                if pulses.jump_moves(self._searched[-1], self._function.coords, start, stop):
                    self._moving_jump = stop
            elif self._records and not is_intercepted():
                yield from resolving_times(self.peek, start, stop)
            if (start := stop) < end:
                yield stop

    def first_values(self) -> Tensor:
        return self._step[self._start]

    def record(self) -> tuple[Sequence[Tensor], Callable[..., Source]]:
        tape, self._tape = self._tape, {}
        kept = [key for key, entry in tape.items() if isinstance(entry, Tensor)]
        values: list[Any] = [tape.pop(key) for key in kept]
        function, jump = self._function, self._moving_jump

        def replay(*values: Tensor) -> Source:
            if jump is not None:
                raise RuntimeError(
                    f"the source jumps at t = {jump:g}, a time that depends on a tensor which needs gradients, and "
                    "autograd does not see a jump move; smooth it, as with a sigmoid, or detach that time"
                )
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


def source_for(function: Function, start: float, end: float, may_be_random: bool) -> Source:
    """The simplest form that `function` takes in a run from `start` to `end`."""
    source: _Varying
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
    return Constant(first) if source.is_constant_between(start, end) else source


def _shared(t: Values) -> float:
    return float(t[0]) if isinstance(t, np.ndarray) else t


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and not bool((a - b).nan_to_num().any())


def _digest(values: Tensor) -> bytes:
    return hashlib.sha1(as_numpy(values).tobytes(), usedforsecurity=False).digest()


def _generator_states(device: torch.device) -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return [
        *(as_numpy(state).tobytes() for state in states),
        pickle.dumps(np.random.get_state(legacy=False)),
    ]
