"""Where a source `S(t, *coords)` jumps, peaks and settles, so that no step passes over a pulse.

The source is called with an `Interval` for `t`. One that cannot take it is opaque, and can only be sampled.
"""

import bisect
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast.systems.bounds import EVERYTHING
from acfast.systems.intervals import Interval, Undecided

SourceFunction = Callable[..., Any]

OPAQUE_INTERVALS = 128
_SAMPLES = 16  # An opaque source is sampled so often in each of its intervals.
_OVERSHOOT = 1 / 8  # A source may turn back unseen by this share of its largest change in the same time.
_PACE = 1 / 16  # That change counts as at least this share of what the mean pace would give.
_NEGLIGIBLE = 1e-9  # A feature below this share of the source's size does not count.
_LOOSEST = 1e-2  # A long proof raises that share, up to this one.
_EFFORT = 600  # The search for one landmark may bound the source so often.


class _Unproven(Exception):
    """Interval arithmetic can go no further."""


class _Opaque(_Unproven):
    """The source does not take an interval."""


def landmarks(source: SourceFunction, coords: Sequence[Tensor], start: float, end: float) -> Iterator[float]:
    """Rising times strictly between `start` and a finite `end`, on which steps must land.

    Between two of them the source is nearly monotone at each point, so its values there show every feature.
    A jump that all points share gives the two floats beside it.
    """
    last = start
    for time in _candidates(source, coords, start, end):
        if last < time < end:
            yield (last := time)


def is_constant(source: SourceFunction, coords: Sequence[Tensor], start: float, end: float) -> bool:
    """Whether the source is proven not to depend on `t` from `start` to `end`, which may be infinite."""
    return _varies_by_at_most(0.0, source, coords, start, end)


def jump_moves(source: SourceFunction, coords: Sequence[Tensor], before: float, after: float) -> bool:
    """Whether the time of a jump between those two depends on a tensor that needs gradients."""
    try:
        return _enclose(source, coords, before, after).jump_moves
    except _Opaque:
        return False


def settling_time(source: SourceFunction, coords: Sequence[Tensor]) -> float | None:
    """A time from which the source is proven constant for ever, to round-off, or None."""
    try:
        size = _size(torch.stack(torch.broadcast_tensors(*_enclose(source, coords, 0, math.inf).value.ends)))
    except _Opaque:
        size = 0.0  # Only a branch for early times may be opaque.

    def is_settled(time: float) -> bool:
        return _varies_by_at_most(math.ulp(size), source, coords, time, math.inf)

    if is_settled(0.0):
        return 0.0
    early, late = 2.0**-64, 2.0**64
    if not is_settled(late):
        return None
    while late > 1.001 * early:
        middle = math.sqrt(early * late)
        early, late = (early, middle) if is_settled(middle) else (middle, late)
    return late


def _varies_by_at_most(
    limit: float, source: SourceFunction, coords: Sequence[Tensor], start: float, end: float
) -> bool:
    try:
        bound = _enclose(source, coords, start, end)
    except _Opaque:
        return False
    flat = (bound.slope.low == 0) & (bound.slope.high == 0)
    if not (flat | (bound.value.high - bound.value.low <= limit)).all():
        return False
    # Noise does not read `t`, and changes all the same.
    return _is_pure(source) or torch.equal(_value(source, coords, start), _value(source, coords, start))


def _candidates(
    source: SourceFunction, coords: Sequence[Tensor], start: float, end: float
) -> Iterator[float]:
    """Proves what it can. After each failure it samples a stretch that is twice as long as the last."""
    lattice, stretch = np.linspace(start, end, OPAQUE_INTERVALS + 1).tolist(), 1
    while start < end:
        search = _Search(source, coords, start, end)
        try:
            yield from search.turning_points()
            return
        except _Unproven as failure:
            first = bisect.bisect(lattice, search.time) - 1
            times = lattice[first:] if isinstance(failure, _Opaque) else lattice[first : first + stretch + 1]
        yield search.time
        yield from _sampled(source, coords, times)
        start, stretch = times[-1], 2 * stretch


class _Piece(NamedTuple):
    """A stretch of time in which the source is nearly monotone."""

    start: float
    end: float
    change: Tensor
    jumps: bool


class _Search:
    """Cuts the time into pieces from left to right, and joins those in which the source keeps its direction."""

    def __init__(self, source: SourceFunction, coords: Sequence[Tensor], start: float, end: float) -> None:
        self._source, self._coords, self.time, self._end, self._size = source, coords, start, end, 0.0
        self._land(start)

    def _land(self, time: float) -> float:
        """Makes `time` the landmark from which changes and effort are counted."""
        self._rise = self._fall = torch.zeros(())
        self._landmark, self._least_change, self._path, self._effort = time, math.inf, 0.0, 0
        return time

    def turning_points(self) -> Iterator[float]:
        for piece in self._pieces():
            up, down, largest = piece.change.clamp(min=0), -piece.change.clamp(max=0), _size(piece.change)
            if piece.jumps and largest > _NEGLIGIBLE * self._size:
                yield from (piece.start, self._land(piece.end))
                continue
            reversal = torch.minimum(self._rise + up, self._fall + down).max()
            if reversal > _OVERSHOOT * min(self._least_change, largest) + self._negligible:
                yield self._land(piece.start)
            self._rise, self._fall = self._rise + up, self._fall + down
            self._least_change, self._path = min(self._least_change, largest), self._path + largest

    @property
    def _negligible(self) -> float:
        """Grows with the effort, since bounds on the likes of `t / (1 + t)` tighten too slowly."""
        return self._size * min(_NEGLIGIBLE * 2 ** (self._effort / 10), _LOOSEST)

    def _pieces(self) -> Iterator[_Piece]:
        value = functools.lru_cache(8)(functools.partial(_value, self._source, self._coords))
        shortest, pending = (self._end - self.time) * 2.0**-60, [(self._end, 1)]
        while pending:
            start, (end, depth) = self.time, pending.pop()
            self._size, self._effort = max(self._size, _size(value(start))), self._effort + 1
            if self._effort > _EFFORT:
                raise _Unproven
            first, last = math.nextafter(start, end), math.nextafter(end, start)
            bound = _enclose(self._source, self._coords, start, end)
            jumps = bound.jumps and any(slope.isinf().any() for slope in bound.slope.ends)
            if first == end or not jumps:
                piece = _Piece(start, end, value(end) - value(start), jumps)
                if first == end or end - start < shortest or self._is_monotone(piece, bound):
                    yield piece
                    self.time = end
                    continue
            # A guess finds a jump in a few cuts, and halving now and then makes up for bad guesses.
            share = 0.5 if bound.split is None or depth % 4 == 0 else bound.split
            pending += [(end, depth + 1), (min(max(start + share * (end - start), first), last), depth + 1)]

    def _is_monotone(self, piece: _Piece, bound: Interval) -> bool:
        """With slopes from `-m` to `M`, either the rises or the falls add up to at most `length / (1/m + 1/M)`."""
        length, slope = piece.end - piece.start, bound.slope
        reversal = length / (1 / slope.low.clamp(max=0).abs() + 1 / slope.high.clamp(min=0).abs())
        # At a smooth peak nothing changes, so the pace on the way there sets the scale.
        paced = _PACE * self._path * length / (piece.end - self._landmark)
        slight = reversal <= _OVERSHOOT * max(_size(piece.change), paced) + self._negligible
        return bool(slight.all() or (slight | (bound.value.high - bound.value.low <= self._negligible)).all())


def _sampled(source: SourceFunction, coords: Sequence[Tensor], times: list[float]) -> list[float]:
    """`times`, and those on a finer lattice at which the middle of the grid starts, stops or turns."""
    middle = [x[tuple(slice(n // 2, n // 2 + 1) for n in x.shape)] for x in coords]
    fine = np.linspace(times[0], times[-1], _SAMPLES * (len(times) - 1) + 1)
    first = _value(source, middle, times[0])
    if first.numel() > 1 or not torch.equal(first, _value(source, middle, times[0])):
        return times  # A source that holds whole fields is dear to sample, and noise has features everywhere.
    values = np.array([float(_value(source, middle, time).mean()) for time in fine.tolist()])
    changes = np.diff(values)
    directions = np.sign(changes) * (abs(changes) > _NEGLIGIBLE * abs(values).max())
    turns = np.flatnonzero(np.diff(directions)) + 1
    return sorted([*times, *fine[turns[turns % _SAMPLES != 0]].tolist()])


def _is_pure(source: SourceFunction) -> bool:
    return getattr(source, "is_pure", False)


def _call(source: SourceFunction, coords: Sequence[Tensor], t: float | Interval) -> Interval:
    with torch.no_grad(), np.errstate(all="ignore"):
        return Interval.of(source(t, *(coords if _is_pure(source) else [x.clone() for x in coords])))


def _enclose(source: SourceFunction, coords: Sequence[Tensor], start: float, end: float) -> Interval:
    try:
        return _call(source, coords, Interval.time(start, end))
    except Undecided as branch:
        return replace(branch.test, value=EVERYTHING, slope=EVERYTHING, jumps=True)
    except Exception as error:
        raise _Opaque from error


def _value(source: SourceFunction, coords: Sequence[Tensor], time: float) -> Tensor:
    """The source, or 0 where it has no value. If a step meets such a fault, the solver reports it."""
    try:
        return _call(source, coords, time).value.low.nan_to_num(0.0, 0.0, 0.0)
    except Exception:
        return torch.zeros((), dtype=torch.float64)


def _size(values: Tensor) -> float:
    return float(values.abs().nan_to_num_(0.0, 0.0).max())
