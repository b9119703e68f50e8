"""Judges whether explicit or implicit steps cover more time at one cost."""

import math

from torch import Tensor

from acfast import _checks
from acfast.solvers.implicit import iteration_cost, working_memory

_FIRST_WAIT = 16  # attempts


class Referee:
    """Remembers what each kind of step last cost. `attempts` counts those of the whole run."""

    def __init__(self, u: Tensor, t: float) -> None:
        self._earlier = t, u
        self._implicit_cost, self._explicit_cost, self._explicit_h = 60 * iteration_cost(u), 1.0, math.inf
        self._patience = self._next_call = _FIRST_WAIT
        self._lead = 0.0  # the time by which the present run of implicit steps is ahead of explicit ones

    def implicit_step(
        self, u: Tensor, t: float, h: float, cost: float, span: float, attempts: int
    ) -> float | None:
        """After explicit steps of `h`: an implicit one that is worth trying, if one fits into `span`."""
        (then, before), self._earlier = self._earlier, (t, u)
        self._explicit_cost, self._explicit_h = cost, h
        paying = self._paying(math.inf)
        if attempts < self._next_call or span <= paying or t <= then:
            return None
        if not _checks.has_room(working_memory(u), u.device):
            return None
        # So long a step must move no interface by more than its width. Round-off can look like motion, though.
        (low, high), (fall, rise) = (map(float, x.aminmax()) for x in (u, u - before))
        slow = max(-fall, rise) * paying <= 0.2 * (high - low + 1e-3 * abs(high)) * (t - then)
        if not slow and attempts <= 64 * self._next_call:
            return None
        self._next_call = attempts
        return max(paying, h)

    def prefers_explicit(
        self, u: Tensor, t: float, h: float, cost: float, stable: float, attempts: int
    ) -> bool:
        """After an implicit step, when the next would be `h` and no explicit one may be above `stable`."""
        self._lead += t - self._earlier[0] - min(self._explicit_h, stable) * cost / self._explicit_cost
        self._earlier, self._implicit_cost = (t, u), (self._implicit_cost + cost) / 2
        if loses := attempts >= self._next_call and h < self._paying(stable) / 2:
            self._hold(attempts)
        return loses

    def explicit_failed(self, attempts: int) -> None:
        self._explicit_h = math.inf
        self._hold(attempts)

    def _paying(self, stable: float) -> float:
        """The time that explicit steps cover at the cost of an implicit one."""
        return min(self._explicit_h, stable) * self._implicit_cost / self._explicit_cost

    def _hold(self, attempts: int) -> None:
        """Each such change stands twice as long as the last, unless the implicit steps before it paid."""
        self._patience = max(self._patience // 2, _FIRST_WAIT) if self._lead > 0 else 2 * self._patience
        self._lead = 0.0
        self._next_call = attempts + self._patience
