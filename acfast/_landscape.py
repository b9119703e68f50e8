"""The shape of a function F of one variable, from its values alone: domain, wells, barriers and common tangents.

Nothing here assumes a scale. The samples are geometric ladders about 0, about the values of interest, about the ends
of the domain and about the minima of F'', so that they resolve a feature of any size near any of those.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Interval = tuple[float, float]

# The factor keeps the rungs off round numbers, where a formula such as sin(u) / u may have a hole.
_RUNGS = 10.0 ** (np.arange(-30 * 32, 32 * 32 + 1) / 32) * (1 + 1e-9 * math.pi)
_FRACTIONS = np.linspace(0, 1, 256)
_MOST_BARRIERS = 16  # a potential with more is taken to repeat without end


class Crossing(NamedTuple):
    at: float
    rising: bool


class Tangent(NamedTuple):
    """A line that touches F at `low` and `high`. In between, F has `humps`, and rises above it by `barrier`."""

    low: float
    high: float
    barrier: float
    humps: int = 1


class Landscape:
    """Finds each feature on first use, and keeps it.

    Args:
        derivative: Gives the derivative of an order, from 0 up, at each entry of a vector.
        span: The range of the values that matter most, if that is known.
        precision: The type in which `derivative` computes.
    """

    def __init__(
        self,
        derivative: Callable[[np.ndarray, int], np.ndarray],
        span: Interval = (0.0, 0.0),
        precision: type[np.floating] = np.float64,
    ) -> None:
        self._derivative, self.span, self._precision = derivative, span, np.finfo(precision)
        self._anchor = span[0] / 2 + span[1] / 2
        self._sampled: dict[int, np.ndarray] = {}
        self._crossings: dict[tuple[int, float], list[Crossing]] = {}

    @functools.cached_property
    def domain(self) -> Interval:
        """The interval nearest to the span on which F is not NaN."""
        u = self._first_samples
        undefined = np.isnan(self._at(u, 0))
        if undefined.all() or not undefined.any():
            return -math.inf, math.inf
        start = np.where(
            undefined, np.inf, abs(np.arange(len(u)) - np.searchsorted(u, self._anchor))
        ).argmin()
        gaps = np.flatnonzero(undefined)
        below, above = gaps[gaps < start], gaps[gaps > start]
        return (
            self._end(u[below[-1] + 1], u[below[-1]]) if below.size else -math.inf,
            self._end(u[above[0] - 1], u[above[0]]) if above.size else math.inf,
        )

    @property
    def concavity(self) -> float:
        """The highest peak of -F'', or 0."""
        return max([0.0, *(-value for _, value in self._dips)])

    @property
    def repeats(self) -> bool:
        """Whether F has barriers without end. Only the nearest few are then surveyed."""
        return self._survey[2]

    def crossings(self, order: int, level: float) -> list[Crossing]:
        """Where a derivative passes through `level`, in rising order."""
        if (order, level) not in self._crossings:
            with np.errstate(all="ignore"):
                found = self._sign_changes(order, level)
            self._crossings[order, level] = sorted(
                found + self._wells_at_ends(level) if order == 1 else found
            )
        return self._crossings[order, level]

    @functools.cached_property
    def tangents(self) -> list[Tangent]:
        """The straight parts of the convex envelope of F, in rising order."""
        with np.errstate(all="ignore"):
            branches = self._convex_branches()
            # A monotone chain: the envelope skips a branch if the slope would not rise from one tangent to the next.
            chain: list[tuple[int, int, float]] = []
            for right in range(1, len(branches)):
                left = right - 1
                slope = self._shared_slope(branches[left], branches[right])
                while chain and chain[-1][2] >= slope - 1e-9 * abs(slope):
                    left = chain.pop()[0]
                    slope = self._shared_slope(branches[left], branches[right])
                chain.append((left, right, slope))
            found = [self._tangent(branches[i], branches[j], slope, j - i) for i, j, slope in chain]
        return [tangent for tangent in found if tangent.barrier > 0]

    def _at(self, u: np.ndarray, order: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._derivative(u.ravel(), order).reshape(u.shape)

    def _on_samples(self, order: int) -> np.ndarray:
        if order not in self._sampled:
            self._sampled[order] = self._at(self._samples, order)
        return self._sampled[order]

    @functools.cached_property
    def _first_samples(self) -> np.ndarray:
        low, high = self.span
        within = low + (high - low) * (_FRACTIONS[:-1] + 1e-3 * math.pi) if low < high else np.empty(0)
        return np.unique(np.concatenate([-_RUNGS[::-1], _RUNGS, within, _ladder(self._anchor, 1e-9)]))

    def _end(self, inner: float, outer: float) -> float:
        """The end of the domain between a point where F is defined and one where it is not."""
        if inner * outer < 0:
            return 0.0
        while (inner + outer) / 2 not in (inner, outer):
            u = np.linspace(inner, outer, 1024)
            first = max(int(np.isnan(self._at(u, 0)).argmax()), 1)
            inner, outer = u[first - 1 : first + 1]
        near = np.array([inner, inner + math.copysign(1e-6 * inner, inner - outer)])
        if not (abs(self._at(near, 0)) < float(self._precision.max) ** 0.8).any():
            return math.copysign(math.inf, outer - inner)  # F has only overflowed
        # Round-off within F may move its end by a few bits.
        rounded = float(f"{outer:.{self._precision.precision - 3}g}")
        if abs(rounded - outer) <= 4 * float(self._precision.eps) * abs(outer):
            return rounded
        return float(outer if np.isfinite(self._at(near, 1)[0]) else inner)

    @functools.cached_property
    def _survey(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """The first samples within the domain, F'' at those, and whether they were cut short."""
        low, high = self.domain
        ladders = [_ladder(end, 1e-16) for end in (low, high) if math.isfinite(end)]
        u = np.unique(np.concatenate([self._first_samples, *ladders]))
        u = u[(low < u) & (u < high)]
        second = self._at(u, 2)
        u, second = u[np.isfinite(second)], second[np.isfinite(second)]
        barriers = _runs(second < 1e-9 * second.min(initial=0))
        if len(barriers) <= _MOST_BARRIERS:
            return u, second, False
        starts = np.array([0, *(run.start for run in barriers), len(u)])
        middle = int(np.searchsorted(starts, np.searchsorted(u, self._anchor)))
        kept = slice(starts[max(middle - 4, 0)], starts[min(middle + 3, len(starts) - 1)])
        return u[kept], second[kept], True

    @functools.cached_property
    def _dips(self) -> list[tuple[float, float]]:
        """The lowest few local minima of F'', each with its value. Unlike a pole, one levels off under zooming."""
        u, second, _ = self._survey
        change = np.diff(second)
        moves = np.flatnonzero(abs(change) > 1e3 * float(self._precision.eps) * abs(second[1:]))
        falls, rises = moves[:-1], moves[1:]
        dips = np.flatnonzero((change[falls] < 0) & (change[rises] > 0))
        dips = dips[np.argsort(second[rises[dips]])[:4]]
        if not dips.size:
            return []
        low, high, rows = u[falls[dips]], u[rises[dips] + 1], np.arange(len(dips))
        for _ in range(5):
            points = _between(low, high)
            values = np.nan_to_num(self._at(points, 2), nan=np.inf)
            best = values.argmin(1)
            low, high = (points[rows, (best + step).clip(0, 255)] for step in (-1, 1))
            least = values[rows, best]
            with np.errstate(all="ignore"):
                rise = np.minimum(*(values[rows, (best + step) % 256] for step in (-2, 2))) - least
            if (rise <= 1e-7 * abs(least)).all():
                break
        return [
            (float(points[row, best[row]]), float(least[row]))
            for row in rows
            if rise[row] <= 1e-2 * abs(least[row]) or least[row] >= 0
        ]

    @functools.cached_property
    def _samples(self) -> np.ndarray:
        u = self._survey[0]
        more = np.concatenate([u, *(_ladder(at, 1e-8) for at, _ in self._dips)])
        return np.unique(more[(u[0] <= more) & (more <= u[-1])]) if u.size else u

    def _sign_changes(self, order: int, level: float) -> list[Crossing]:
        values = self._on_samples(order) - level
        signed = np.isfinite(values) & (values != 0)
        u, values = self._samples[signed], values[signed]
        changes = np.flatnonzero((values[:-1] > 0) != (values[1:] > 0))
        changes = changes[self._without_noise(u[changes], u[changes + 1], order)]
        changes = changes[np.argsort(abs(u[changes] - self._anchor))[: 4 * _MOST_BARRIERS]]
        if not changes.size:
            return []
        low, high, rising = u[changes], u[changes + 1], values[changes] < 0
        size, rows = np.maximum(abs(values[changes]), abs(values[changes + 1])), np.arange(len(changes))
        for _ in range(3):
            points = _between(low, high)
            values = self._at(points, order) - level
            after = ((values > 0) == rising[:, None]).argmax(1).clip(1)
            (low, before), (high, beyond) = ((points[rows, i], values[rows, i]) for i in (after - 1, after))
        roots = low + (high - low) * np.nan_to_num(before / (before - beyond)).clip(0, 1)
        is_root = np.maximum(abs(before), abs(beyond)) <= 4 * size  # toward a pole the values grow
        return sorted(map(Crossing, roots[is_root].tolist(), rising[is_root].tolist()))

    def _without_noise(self, low: np.ndarray, high: np.ndarray, order: int) -> list[int]:
        """Those brackets that round-off did not make. By Rolle's theorem, the function turns between two roots."""
        kept: list[int] = []
        reach = 1e-4 * np.maximum(abs(low), 1)
        if not (high[1:] - low[:-1] < reach[1:]).any():
            return list(range(len(low)))
        before, after = np.sign(self._at(np.stack([low, high]), order + 1))
        for i in range(len(low)):
            if kept and high[i] - low[kept[-1]] < reach[i] and before[kept[-1]] * after[i] > 0:
                kept.pop()
            else:
                kept.append(i)
        return kept

    def _wells_at_ends(self, level: float) -> list[Crossing]:
        """A logarithm can put a root of F' closer to an end of the domain than any sample."""
        u, first, second = self._samples, self._on_samples(1) - level, self._survey[1]
        return [
            Crossing(float(u[i]), True)
            for i, inward in ((0, 1), (-1, -1))
            if u.size and math.isfinite(self.domain[i]) and inward * first[i] > 0 and second[i] > 0
        ]

    def _convex_branches(self) -> list[slice]:
        """The runs of samples along which F' rises. It falls where F'' is negative, and at a kink."""
        u, first = self._samples, self._on_samples(1)
        coarse, second, _ = self._survey
        if not u.size:
            return []
        nearby = abs(first[abs(u - self._anchor) <= max(1, abs(self._anchor))])
        noise = 1e3 * float(self._precision.eps) * np.maximum(abs(first[1:]), np.nanmax(nearby, initial=0))
        second = self._on_samples(2) if len(u) > len(coarse) else second
        convex = np.isfinite(first + self._on_samples(0)) & (second >= 0)
        convex[1:] &= ~(np.diff(first) < -noise)
        return [run for run in _runs(convex) if first[run.stop - 1] - first[run.start] > 0]

    def _touch(self, branch: slice, slope: float) -> tuple[float, float]:
        """About where a line of `slope` touches a branch, and F there."""
        u, first = self._samples[branch], self._on_samples(1)[branch]
        at = float(np.interp(slope, first, u))
        near = min(int(np.searchsorted(u, at)), len(u) - 1)
        return at, self._on_samples(0)[branch][near] + (at - u[near]) * (first[near] + slope) / 2

    def _shared_slope(self, left: slice, right: slice) -> float:
        """Taking the chord between the touching points as the next slope is Newton's method for equal areas."""
        first = self._on_samples(1)
        slope = (first[left.stop - 1] + first[right.start]) / 2
        for _ in range(8):
            (a, Fa), (b, Fb) = self._touch(left, slope), self._touch(right, slope)
            slope = (Fb - Fa) / (b - a)
        return float(slope)

    def _tangent(self, left: slice, right: slice, slope: float, humps: int) -> Tangent:
        """The common tangent of two branches. It has no barrier if it only touches at infinity."""
        u = self._samples
        ends = np.array([self._touch(branch, slope)[0] for branch in (left, right)])
        if any(ends[i] == u[i] and math.isinf(self.domain[i]) for i in (0, -1)):
            return Tangent(ends[0], ends[1], 0.0)
        after = np.searchsorted(u, ends)
        low, high = u[(after - 2).clip(0)], u[(after + 1).clip(max=len(u) - 1)]
        for _ in range(2):
            points = _between(low, high)
            values, first = self._at(points, 0), self._at(points, 1)
            # Beside a kink, these points reach beyond the branch.
            first = np.stack([np.maximum.accumulate(first[0]), np.minimum.accumulate(first[1, ::-1])[::-1]])
            for _ in range(2):
                ends = np.array([np.interp(slope, first[i], points[i]) for i in range(2)])
                Fa, Fb = (
                    np.interp(ends[i], points[i], values[i] - slope * (points[i] - ends[i])) for i in range(2)
                )
                slope = (Fb - Fa) / (ends[1] - ends[0])
            step = 2 * (high - low) / 255
            low, high = np.maximum(ends - step, low), np.minimum(ends + step, high)
        between = slice(left.stop - 1, right.start + 1)
        barrier = np.max(self._on_samples(0)[between] - Fa - slope * (u[between] - ends[0]))
        return Tangent(float(ends[0]), float(ends[1]), float(barrier), humps)


def _ladder(centre: float, nearest: float) -> np.ndarray:
    """Points on both sides of `centre`, at distances from `nearest` times its size up to its size."""
    offsets = abs(centre) * _RUNGS[np.searchsorted(_RUNGS, nearest) : np.searchsorted(_RUNGS, 1)]
    return (
        np.concatenate([centre - offsets[::-1], centre + offsets]) if abs(centre) > _RUNGS[0] else offsets[:0]
    )


def _between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A row of evenly spaced points for each interval."""
    points: np.ndarray = np.minimum(low[:, None] + (high - low)[:, None] * _FRACTIONS, high[:, None])
    return points


def _runs(mask: np.ndarray) -> list[slice]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(itertools.starmap(slice, zip(edges[::2], edges[1::2], strict=True)))
