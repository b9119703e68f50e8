"""How fast and how far each member moves, from a look at its field every few steps."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from acfast._members import MemberState, Values, count, filled, flat, maximum, on_host, where


@dataclass
class Motion(MemberState):
    """Changes count as a share of the field's range.

    Attributes:
        sample: Some points of each member, as they were at the time `t`.
        distance: The sum over all looks of the typical change, among the points that change at all. For
            interfaces, that counts the widths that they have travelled.
    """

    ndim: int
    sample: np.ndarray
    t: Values
    distance: Values

    @classmethod
    def starting(cls, u: Tensor, t: float, ndim: int | None = None) -> "Motion":
        """`ndim` is that of the grid."""
        ndim = ndim or u.ndim - 1
        return cls(ndim, _sample_of(u, ndim), filled(len(u), t), filled(len(u), 0.0))

    def look(
        self, u: Tensor, t: Values, extent: Values, level: Values = 0.0, units: np.ndarray | None = None
    ) -> tuple[Values, Values]:
        """The largest change at any point since the last look, which is at most 1, and the time since then.

        A field that has moved further than its `extent` drifts as a whole, and counts against its `level`. Several
        fields count in their `units`.
        """
        sample = _sample_of(u, self.ndim)
        moved = sample - self.sample
        if units is not None:
            moved = (moved.reshape(*units.shape, -1) / units[..., None]).reshape(len(moved), -1)
        sums = moved.reshape(len(moved), 1 if units is None else units.shape[1], -1).sum(2)
        sizes, points = np.abs(moved), moved.shape[1]
        most, duration = flat(sizes.max(1)), t - self.t
        # A uniform change moves no interface. A dot product would wake BLAS's threads, which then spin on our cores.
        squares = abs(flat(np.einsum("mi,mi->m", moved, moved) - (sums**2).sum(1) * (sums.shape[1] / points)))
        typical, size = (
            squares / (flat(sizes.sum(1)) + 1e-300),
            where(most > extent, maximum(most, level), extent) + 1e-300,
        )
        self.sample, self.t, self.distance = sample, t, self.distance + typical / size
        return most / size, duration


def _sample_of(u: Tensor, ndim: int) -> np.ndarray:
    points = u.flatten(-ndim)
    stride = 1 if points.shape[-1] < 8192 else (3, 7, 13)[ndim - 1]
    return np.array(on_host(points[..., ::stride])).reshape(len(u), -1)


@dataclass
class Stall(MemberState):
    """Tells a member that gets nowhere. In 2048 attempts it has not changed by its range, it is not gathering speed,
    not even implicit steps were much longer than the others, and the end of the run is a billion such steps away.

    Attributes:
        attempts: With `change` and `duration`, the sums since the last verdict.
        covered: The duration of the attempts before that.
        implicit_h: The last implicit step since then, or infinity if there was none.
        longest: The longest mean step between two looks since then.
        rescues: How often its step has vanished since it last moved.
    """

    attempts: Values
    change: Values
    duration: Values
    covered: Values
    implicit_h: Values
    longest: Values
    rescues: Values

    def note(
        self, attempts: Values, change: Values, duration: Values, implicit_h: Values, left: Values
    ) -> Values:
        """Add those, and say which members are hopeless, with so much time `left`."""
        self.rescues = where(change > 0.01, 0, self.rescues)
        self.implicit_h = where(implicit_h < math.inf, implicit_h, self.implicit_h)
        self.attempts, self.change = self.attempts + attempts, self.change + change
        self.duration, self.longest = self.duration + duration, maximum(self.longest, duration / attempts)
        if not count(is_due := self.attempts >= 2048):
            return False
        step = self.duration / self.attempts
        is_slow = (self.change < 1) & (self.duration <= 2 * self.covered)
        is_slow = is_slow & (maximum(self.implicit_h, self.longest) <= 10 * step)
        self.covered, self.implicit_h = (
            where(is_due, self.duration, self.covered),
            where(is_due, math.inf, self.implicit_h),
        )
        self.attempts, self.change, self.duration, self.longest = (
            where(is_due, 0.0, x) for x in (self.attempts, self.change, self.duration, self.longest)
        )
        return is_due & is_slow & (left > 1e9 * step)

    def is_beyond_rescue(self, vanishes: Values) -> Values:
        """A member whose step `vanishes` may start again twice."""
        self.rescues = self.rescues + vanishes
        return self.rescues > 2
