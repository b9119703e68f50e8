"""The stiffness switch: each member takes the scheme that should cover the most time at one cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from acfast._members import MemberState, Values, maximum, minimum, where
from acfast.solvers.methods import CALL, stable_step, step_cost
from acfast.solvers.schemes import ChebyshevTableau, ImplicitTableau, Tableau
from acfast.systems.base import Stiffness, System

_HYSTERESIS = 1.25
_MEMORY = 0.98  # the power of a correction that is left after a review


class Situation(NamedTuple):
    """What decides the cost of a scheme.

    Attributes:
        time_scale: The time in which the field changes by its range.
        rtol: Gives the relative tolerance of a scheme.
        span: No step is longer than this.
    """

    system: System
    stiffness: Stiffness
    time_scale: Values
    rtol: Callable[[Tableau], Values]
    span: float

    def forecast(self, tableau: Tableau) -> tuple[Values, Values]:
        """The likely step, and the cost of a unit of time."""
        accurate = _gain(tableau) * self.time_scale * self.rtol(tableau) ** (1 / tableau.estimate_order)
        h = self.limited(tableau, accurate)
        return h, step_cost(tableau, self.system, h * self.stiffness.radius) / h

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
    """

    tableaus: tuple[Tableau, ...]
    choice: Values
    corrections: list[Values]

    def of_choice(self, function: Callable[[Tableau], Values]) -> Values:
        """`function` of each member's scheme."""
        result = function(self.tableaus[0])
        for i, tableau in enumerate(self.tableaus[1:], 1):
            result = where(self.choice == i, function(tableau), result)
        return result

    def choose(
        self, now: Situation, worst: Callable[[Values], Values], h: Values = None, cost: Values = 0.0
    ) -> tuple[Values, Values]:
        """Say which members change their scheme, and with what step they should begin.

        So far they have taken steps of `h`, whose `cost` is known if they were implicit. `worst` joins the members
        that must choose alike.
        """
        least, choice, first_step = math.inf, 0, now.span
        for i, tableau in enumerate(self.tableaus):
            (step, effort), is_used = now.forecast(tableau), self.choice == i
            if h is not None:
                taken = now.limited(tableau, h)
                model = step_cost(tableau, now.system, taken * now.stiffness.radius)
                learned = minimum(
                    maximum(where(cost > 0, CALL + cost, model) / taken / (effort + 1e-300), 0.05), 1e30
                )
                self.corrections[i] = where(is_used, learned, self.corrections[i] ** _MEMORY)
            effort = worst(effort * self.corrections[i] / where(is_used, _HYSTERESIS, 1.0))
            is_better = effort < least
            least, choice, first_step = (
                where(is_better, *pair) for pair in ((effort, least), (i, choice), (step, first_step))
            )
        has_changed, self.choice = choice != self.choice, choice
        return has_changed, first_step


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
