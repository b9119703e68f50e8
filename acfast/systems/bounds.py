"""Interval arithmetic on float64 tensors, as in Moore's *Interval Analysis*.

Nothing is rounded outwards. Rounding is monotone, so the bounds hold for what a function computes in floats.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Bounds:
    """The numbers from `low` to `high`, at each point. For an exact number the two are one object."""

    low: Tensor
    high: Tensor

    @property
    def ends(self) -> tuple[Tensor, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    def map(self, monotone: Callable[[Tensor], Tensor]) -> "Bounds":
        return hull(*map(monotone, self.ends))

    def unbounded_where(self, mask: Tensor) -> "Bounds":
        return select(mask, EVERYTHING, self) if mask.any() else self

    def __neg__(self) -> "Bounds":
        return (
            self
            if self is ZERO
            else hull(-self.low)
            if self.low is self.high
            else Bounds(-self.high, -self.low)
        )

    def __abs__(self) -> "Bounds":
        return Bounds(torch.maximum(self.low, -self.high).clamp(min=0), torch.maximum(-self.low, self.high))

    def __add__(self, other: "Bounds") -> "Bounds":
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        return Bounds(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Bounds") -> "Bounds":
        return self + -other

    def __mul__(self, other: "Bounds") -> "Bounds":
        if self is ZERO or other is ZERO:
            return ZERO
        return _corners(torch.mul, self.ends, other.ends)

    def __truediv__(self, other: "Bounds") -> "Bounds":
        if self is ZERO:
            return ZERO
        divisors = tuple(end + 0.0 for end in other.ends)  # Adding 0 turns -0 into +0.
        return _corners(torch.div, self.ends, divisors).unbounded_where((other.low < 0) & (other.high >= 0))

    def __pow__(self, other: "Bounds") -> "Bounds":
        powers = _corners(
            torch.pow, (*self.ends, torch.minimum(self.low.clamp(min=0), self.high)), other.ends
        )
        pole = (other.low < 0) & (self.high >= 0)
        return powers.unbounded_where((self.low < 0) & (pole | (other.low < other.high)))

    def wave(self, function: Callable[[Tensor], Tensor], crest: float) -> "Bounds":
        """The range of a sine or cosine, which is 1 at `crest`."""

        def passes(phase: float) -> Tensor:
            return torch.ceil((self.low - phase) / math.tau) <= (self.high - phase) / math.tau

        ends = self.map(function)
        return Bounds(ends.low.where(~passes(crest + math.pi), -1), ends.high.where(~passes(crest), 1))


def exactly(number: float) -> Bounds:
    return hull(torch.tensor(number, dtype=torch.float64))


def hull(*values: Tensor) -> Bounds:
    return Bounds(functools.reduce(torch.minimum, values), functools.reduce(torch.maximum, values))


def select(mask: Tensor, yes: Bounds, no: Bounds) -> Bounds:
    return Bounds(torch.where(mask, yes.low, no.low), torch.where(mask, yes.high, no.high))


def _corners(function: Callable[..., Tensor], left: tuple[Tensor, ...], right: tuple[Tensor, ...]) -> Bounds:
    """An infinite bound stands for large finite numbers, so 0 × ∞ counts as 0."""
    return hull(*(function(a, b).nan_to_num_(0.0, math.inf, -math.inf) for a in left for b in right))


ZERO, ONE, TWO = exactly(0), exactly(1), exactly(2)
EVERYTHING = Bounds(exactly(-math.inf).low, exactly(math.inf).low)
