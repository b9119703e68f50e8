"""The times that the gradients of a source need. A source may be far too weak for the field to show how it varies,
or be zero, as an amplitude is at the start of a fit. Its derivatives by its parameters still have to be followed."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast._closures import leaves_of
from acfast.systems.intervals import Interval

_TOLERANCE, _DEEPEST = 1e-3, 24


def without_zeros(source: Callable[..., Any]) -> Callable[..., Interval]:
    """For the search for pulses: `source`, with 1 for each zero in the tensors that need gradients, since a factor of
    zero would hide a pulse. `Interval.of` makes that change while gradients are enabled."""

    @torch.enable_grad()
    def changed(t: float | Interval, *coords: Tensor) -> Interval:
        return Interval.of(source(t if isinstance(t, Interval) else Interval.time(t, t), *coords))

    return changed


def resolving_times(source: Callable[[float], Tensor], start: float, end: float) -> list[float]:
    """Times between `start` and `end`, from each to the next of which the sensitivity is nearly a parabola."""
    at = functools.cache(lambda t: _sensitivity(source(t)))
    size = 0.0

    def within(a: float, b: float, depth: int) -> Iterator[float]:
        nonlocal size
        first, quarter, half, last_quarter, last = values = [at(t) for t in np.linspace(a, b, 5).tolist()]
        size = max(size, *map(abs, values))
        gaps = first - 3 * quarter + 3 * half - last_quarter, quarter - 3 * half + 3 * last_quarter - last
        if depth < _DEEPEST and max(map(abs, gaps)) > _TOLERANCE * size:
            yield from within(a, middle := a + (b - a) / 2, depth + 1)
            yield middle
            yield from within(middle, b, depth + 1)

    # At a kink of the source the sensitivity jumps, and its value there belongs to neither side.
    margin = (end - start) * 2.0**-_DEEPEST
    after, before = start + margin, end - margin
    inside = list(within(after, before, 0))
    first, last = (abs(at(a) - at(b)) > _TOLERANCE * size for a, b in [(start, after), (before, end)])
    return sorted({*[after] * first, *inside, *[before] * last} - {start, end})


@torch.enable_grad()
def _sensitivity(values: Tensor) -> float:
    """One fixed, generic combination of the derivatives of `values` by all the tensors that they come from."""
    if not values.requires_grad:
        return 0.0
    leaves = leaves_of(values := values * 1)
    gradients = torch.autograd.grad(
        values, leaves, _generic(values), retain_graph=True, materialize_grads=True
    )
    return sum(float((gradient * _generic(gradient)).sum()) for gradient in gradients)


def _generic(like: Tensor) -> Tensor:
    weights = torch.rand(
        like.shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu"
    )
    return (weights + 0.25).to(like)
