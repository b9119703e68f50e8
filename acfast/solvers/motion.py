"""How fast and how far each member moves, from a look at its field every few steps."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from acfast._members import Indices, Values, on_host


class Look(NamedTuple):
    """Estimates for some members.

    Attributes:
        level: The magnitude of the mean.
        variation: The root mean square about the mean.
        change: The largest change at any point since the last look, as a share of the range. It is at most 1.
        duration: The time since then.
        distance: The sum over all looks of the typical such change, among the points that change at all. For
            interfaces, that counts the widths that they have travelled.
    """

    level: Values
    variation: Values
    change: Values
    duration: Values
    distance: Values


class Motion:
    """Keeps a sample of the points of each member."""

    def __init__(self, u: Tensor, t: float) -> None:
        self._stride = 1 if u[0].numel() < 8192 else (3, 7, 13)[u.ndim - 2]
        self._sample, self._t, self._distance = self._sample_of(u), np.full(len(u), t), np.zeros(len(u))

    def first_look(self) -> Look:
        return Look(*_moments(self._sample), 0.0, 0.0, 0.0)

    def look(self, members: Indices, u: Tensor, t: Values, noise: Values) -> Look:
        """`u` holds those `members` at the times `t`. A range below `noise` counts as that much."""
        sample = self._sample_of(u)
        moved = np.abs(sample - self._sample[members])
        most = moved.max(1)
        size = np.maximum(np.maximum(np.ptp(sample, axis=1), most), noise) + 1e-300
        duration = t - self._t[members]
        self._distance[members] += np.einsum("mi,mi->m", moved, moved) / (moved.sum(1) * size + 1e-300)
        self._sample[members], self._t[members] = sample, t
        return Look(*_moments(sample), most / size, duration, self._distance[members])

    def _sample_of(self, u: Tensor) -> np.ndarray:
        return np.array(on_host(u.flatten(1)[:, :: self._stride]))


def _moments(sample: np.ndarray) -> tuple[Values, Values]:
    mean = sample.sum(1) / sample.shape[1]
    centred = sample - mean[:, None]
    return np.abs(mean), np.sqrt(np.einsum("mi,mi->m", centred, centred) / sample.shape[1])


class Stall:
    """Tells a member that gets nowhere: in 2048 attempts it has not changed by its range, it is not gathering speed,
    and the end of the run is a billion such steps away.

    Attributes:
        is_hopeless: That verdict, for each member.
    """

    def __init__(self, members: int, t: float) -> None:
        self.is_hopeless, self._since = np.zeros(members, bool), np.full(members, t)
        self._attempts, self._change, self._covered, self._retries = np.zeros((4, members))

    def note(self, members: Indices, t: Values, change: Values, attempts: Values, t_end: float) -> None:
        self._attempts[members] += attempts
        self._change[members] += change
        if (is_due := self._attempts[members] >= 2048).any():
            members, t = members[is_due], t[is_due]
            covered = t - self._since[members]
            is_slow = (self._change[members] < 1) & (covered <= 2 * self._covered[members])
            self.is_hopeless[members] = is_slow & (t_end - t > 1e9 / 2048 * covered)
            self._since[members], self._covered[members] = t, covered
            self._attempts[members] = self._change[members] = self._retries[members] = 0

    def may_retry(self, member: int) -> bool:
        """Whether a member that found no step may try another scheme. It may twice in 2048 attempts."""
        self._retries[member] += 1
        return not self.is_hopeless[member] and self._retries[member] <= 2
