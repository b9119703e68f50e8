"""The stiffness switch: each member takes the scheme that should cover the most time at one cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from acfast._members import MemberState, Values, count, maximum, minimum, where
from acfast.solvers.methods import CALL, stable_step, step_cost
from acfast.solvers.schemes import ChebyshevTableau, ImplicitTableau, Tableau
from acfast.solvers.tolerance import Tolerance
from acfast.systems.base import Stiffness, System

_HYSTERESIS = 1.25
_TRIAL = 16  # steps, for the first few of an implicit scheme cost far more than is foreseen
_MEMORY = 0.98  # the power of a correction that is left after a review


@dataclass
class Situation:
    """What decides the cost of a scheme.

    Attributes:
        time_scale: The time in which the field changes by its range.
        span: No step is longer than this.
    """

    system: System
    stiffness: Stiffness
    tolerance: Tolerance
    time_scale: Values
    span: float
    _forecasts: dict[Tableau, tuple[Values, Values]] = field(default_factory=dict)

    def forecast(self, tableau: Tableau) -> tuple[Values, Values]:
        """The likely step, and the cost of a unit of time."""
        if tableau not in self._forecasts:
            share = _gain(tableau) * self.tolerance.relative(tableau)[0] ** (1 / tableau.estimate_order)
            h = self.limited(tableau, share * self.time_scale)
            self._forecasts[tableau] = h, step_cost(tableau, self.system, h * self.stiffness.radius) / h
        return self._forecasts[tableau]

    def limited(self, tableau: Tableau, h: Values) -> Values:
        h = minimum(minimum(h, safe_step(tableau, self.stiffness)), self.span)
        return where(h > 1e-300, h, 1e-300)


@dataclass
class Switch(MemberState):
    """While a member uses a scheme, it learns by what factor the forecast of its cost is off, and afterwards it
    forgets that slowly. LSODA compares its methods in a like way (Petzold, 1983).

    Attributes:
        choice: The number of each member's scheme.
        corrections: Those factors, for each scheme.
        handicap: A further factor on the cost of an implicit scheme.
        savings: What each member has spent so far. It tries an implicit scheme only once that would pay for the trial,
            and so loses at most as much again.
    """

    tableaus: tuple[Tableau, ...]
    choice: Values
    corrections: list[Values]
    handicap: float = 1.0
    savings: Values = math.inf

    def of_choice(self, function: Callable[[Tableau], Values]) -> Values:
        """`function` of each member's scheme."""
        result = None
        for i, tableau in enumerate(self.tableaus):
            if count(is_used := self.choice == i):
                result = function(tableau) if result is None else where(is_used, function(tableau), result)
        return result

    def learn(
        self, now: Situation, h: Values, is_growing: Values, cost: Values, attempts: Values = 0
    ) -> None:
        """The members take steps of `h`, whose `cost` is known if they are implicit. A step that `is_growing` as fast
        as it may says nothing against the forecast."""
        for i, tableau in enumerate(self.tableaus):
            learned = is_used = self.choice == i
            if count(is_used):
                (likely, effort), taken = now.forecast(tableau), now.limited(tableau, h)
                taken = where(is_growing, maximum(taken, likely), taken)
                paid = where(
                    cost > 0, CALL + cost, step_cost(tableau, now.system, taken * now.stiffness.radius)
                )
                self.savings = self.savings + where(is_used, paid * attempts, 0.0)
                learned = minimum(maximum(paid / taken / (effort + 1e-300), 0.05), 1e30)
            self.corrections[i] = where(is_used, learned, self.corrections[i] ** _MEMORY)

    def choose(self, now: Situation, worst: Callable[[Values], Values]) -> tuple[Values, Values]:
        """Say which members change their scheme, and the likely step of each. `worst` joins the members that must
        choose alike."""
        least, choice, likely = math.inf, 0, now.span
        for i, tableau in enumerate(self.tableaus):
            h, effort = now.forecast(tableau)
            if isinstance(tableau, ImplicitTableau):
                can_afford = (self.choice == i) | (self.savings >= _TRIAL * self.handicap * effort * h)
                effort = where(can_afford, self.handicap * effort, math.inf)
            effort = worst(effort * self.corrections[i] / where(self.choice == i, _HYSTERESIS, 1.0))
            is_better = effort < least
            least, choice, likely = (
                where(is_better, effort, least),
                where(is_better, i, choice),
                where(is_better, h, likely),
            )
        has_changed, self.choice = choice != self.choice, choice
        return has_changed, likely


def safe_step(tableau: Tableau, stiffness: Stiffness) -> Values:
    """A little below the stability limit, and above 0 even if the stiffness is not finite."""
    h = 0.92 * stable_step(tableau, stiffness)
    return where(h > 1e-300, h, 1e-300)


def _gain(tableau: Tableau) -> float:
    """The step at a tolerance of 1, in units of the time scale, as it was measured on coarsening interfaces."""
    return (
        1.5
        if isinstance(tableau, ImplicitTableau)
        else 0.75
        if isinstance(tableau, ChebyshevTableau)
        else 1.0
    )
