"""When the frames of a run stand, and where they are kept."""

import math

import torch
from torch import Tensor

from acfast import _checks
from acfast._tracing import is_tracked


def frame_times(t_end: float, save_every: float | None, t_start: float = 0.0) -> list[float]:
    """`t_start`, the multiples of `save_every` after it and before `t_end`, and `t_end`."""
    between = multiples(t_end, save_every, t_start)
    _checks.fits_in_memory(f"{len(between) + 2:.3g} frames", 64 * len(between), "raise save_every")
    return [
        float(t_start),
        *(k * float(save_every or 0) for k in between),
        *[float(t_end)] * bool(t_end > t_start),
    ]


def multiples(t_end: float, save_every: float | None, t_start: float) -> range:
    t_end, t_start = _checks.non_negative("t_end", t_end), _checks.non_negative("t_start", t_start)
    if t_end < t_start:
        raise ValueError(f"t_end must be at least t_start, {t_start:g}, not {t_end:g}")
    if save_every is None:
        return range(0)
    first, last = (min(t / _checks.positive("save_every", save_every), 2.0**62) for t in (t_start, t_end))
    # A multiple that is an end of the run but for round-off is that end.
    slack = min(1e-9 * min(last - first, 1e3) + 8 * math.ulp(last), 0.25)
    return range(math.floor(first + slack) + 1, math.ceil(last - slack))


class Frames:
    """Collects the frames of a run. Unless gradients are recorded, steps may write straight into the result."""

    def __init__(self, field: Tensor, count: int, dtype: torch.dtype, tracked: bool) -> None:
        self._dtype, self._added, self._held = dtype, 1, [field]
        self._store = None if tracked else field.new_empty((len(field), count, *field.shape[1:]), dtype=dtype)
        self._slot: Tensor | None = None

    def next_slot(self) -> Tensor | None:
        if self._store is not None and self._dtype is self._held[0].dtype:
            self._slot = self._store.select(1, self._added)
        return self._slot

    def add(self, state: Tensor) -> None:
        if self._store is not None and is_tracked(state):  # a source has come to need gradients
            self._held, self._store = [*self._held, *self._store[:, 1 : self._added].unbind(1)], None
        if self._store is None:
            self._held.append(state)
        elif state is not self._slot:
            self._store.select(1, self._added).copy_(state)
        self._added += 1

    def stacked(self) -> Tensor:
        if self._store is None:
            return torch.stack([state.to(self._dtype) for state in self._held], 1)
        # The first frame comes last, so that a kernel, which asks for huge pages, touches the memory first.
        self._store.select(1, 0).copy_(self._held[0])
        return self._store[:, : self._added]
