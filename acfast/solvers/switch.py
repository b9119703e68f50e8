"""The stiffness switch: each member takes the scheme that should cover the most time at one cost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acfast._members import Indices, Values
from acfast.solvers.methods import stable_step, step_cost
from acfast.solvers.schemes import ChebyshevTableau, ImplicitTableau, Tableau
from acfast.systems.base import Stiffness, System

_HYSTERESIS = 1.25
_MEMORY = 0.98  # of a correction, from one review to the next


class Forecast(NamedTuple):
    """For each scheme and member: the longest stable step, the likely step, and the cost of a unit of time."""

    stable: np.ndarray
    h: np.ndarray
    effort: np.ndarray


class Switch:
    """Forecasts the step of a scheme from the time in which the field changes by its range. While a member uses a
    scheme, it learns by what factor the forecast is off, and it forgets that slowly (compare LSODA: Petzold, 1983).

    Attributes:
        choice: The number of each member's scheme.
    """

    def __init__(self, system: System, tableaus: Sequence[Tableau], members: int) -> None:
        self._system, self.tableaus = system, tableaus
        self.choice, self._correction = np.zeros(members, int), np.ones((len(tableaus), members))

    def forecast(
        self, stiffness: Stiffness, time_scale: Values, rtols: Sequence[Values], span: float
    ) -> Forecast:
        """No step is longer than `span`."""
        forecast = Forecast(*np.empty((3, len(self.tableaus), len(stiffness.radius))))
        for i, (tableau, rtol) in enumerate(zip(self.tableaus, rtols, strict=True)):
            forecast.stable[i] = stable = np.fmax(0.92 * stable_step(tableau, stiffness), 1e-300)
            accurate = _gain(tableau) * time_scale * rtol ** (1 / tableau.estimate_order)
            forecast.h[i] = h = np.fmin(np.fmax(accurate, 1e-300), np.minimum(stable, span))
            forecast.effort[i] = step_cost(tableau, self._system, h * stiffness.radius) / h
        return forecast

    def learn(
        self, members: Indices, forecast: Forecast, h: Values, radius: Values, measured: Values
    ) -> None:
        """Those members now take steps of `h`. An implicit one has the `measured` cost."""
        choice, each = self.choice[members], np.arange(len(members))
        costs = [step_cost(tableau, self._system, h * radius) for tableau in self.tableaus]
        cost = np.where(measured > 0, 5 + measured, np.choose(choice, costs))
        self._correction[:, members] **= _MEMORY
        self._correction[choice, members] = (cost / h / forecast.effort[choice, each]).clip(0.05, 1e30)

    def efforts(self, members: Indices, forecast: Forecast) -> np.ndarray:
        """The corrected cost of a unit of time, with a bonus for staying."""
        effort = forecast.effort * self._correction[:, members]
        effort[self.choice[members], np.arange(len(members))] /= _HYSTERESIS
        return effort


def _gain(tableau: Tableau) -> float:
    """The step at a tolerance of 1, in units of the time scale, as it was measured on coarsening interfaces."""
    return (
        1.5 if isinstance(tableau, ImplicitTableau) else 1.5 if isinstance(tableau, ChebyshevTableau) else 1.2
    )
