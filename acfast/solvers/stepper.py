"""What step control asks of a scheme."""

import abc
import enum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import Indices, Values, largest, mean, on_host, rms, spread
from acfast.solvers.schemes import Tableau
from acfast.systems.base import System

MEASURES = 8
"""The numbers that a step reports of each field, as csrc/core/measures.h lists them. The first is its error."""


class Step(NamedTuple):
    """Takes each member from `t` to `t + h`. One whose `h` is 0 rests.

    Attributes:
        radius: A bound on the spectral radius of the Jacobian.
        tolerance: The root mean square of the error at which the step aims. Implicit solves stay well below it.
            Without one, they go on to about 1e-12 of the field's variation.
    """

    t: Values
    h: Values
    radius: Values = 0.0
    tolerance: Values | None = None


class Purpose(enum.Enum):
    """What a stepper gives besides its states: error estimates, gradients, or nothing."""

    ESTIMATES, GRADIENTS, STATES = range(3)


class Stepper(abc.ABC):
    """Holds the state of some members, and tries steps from it.

    Its first four vectors are the state and what was evaluated there, for the old state and for the new one. The two
    pairs change places after each step, so that nothing is copied.

    Attributes:
        spent: A count of the microseconds that each member has taken, if that cannot be foreseen.
    """

    _vectors: Tensor | list[Tensor]
    spent: np.ndarray | None = None

    def __init__(self, system: System, tableau: Tableau, u: Tensor, purpose: Purpose) -> None:
        self.system, self.tableau, self._purpose, self._state = system, tableau, purpose, 0
        self._is_autonomous, self._has_begun, self._members = system.is_autonomous, False, len(u)
        self._measures = measures_for(u, system) if purpose is Purpose.ESTIMATES else None

    def attempt(self, step: Step) -> np.ndarray | None:
        """Compute the state after `step`, and any measures. The error is NaN for a member that has no such state."""
        if not self._is_autonomous:
            self.system.begin_step(step.t)
        # The end of one step serves as the start of the next, unless a source may have jumped between them.
        if not (self._has_begun and self._is_autonomous):
            self._begin(step.t)
            self._has_begun = True
        self._attempt(step)
        return self._measures

    def accept(self, rejected: Indices | None = None) -> None:
        """Move on to the new state, except for the `rejected` members."""
        old, new, vectors = self._state, self._state ^ 2, self._vectors
        if rejected is not None:
            index = torch.from_numpy(rejected).to(self.system.zero.device)
            if isinstance(vectors, Tensor):
                vectors.narrow(0, new, 2).index_copy_(
                    1, index, vectors.narrow(0, old, 2).index_select(1, index)
                )
            else:
                vectors[new : new + 2] = [
                    vectors[new + i].index_copy(0, index, vectors[old + i][index]) for i in (0, 1)
                ]
        self._state = new

    @abc.abstractmethod
    def field(self) -> Tensor:
        """The state, in memory that later steps leave alone."""

    def hint(self) -> Tensor | None:
        """What a later stepper of the same scheme and members needs to go on as this one would."""
        return None

    def forget(self) -> None:  # noqa: B027
        """The rate may jump now, so nothing of earlier steps foretells the next."""

    def _begin(self, t: Values) -> None:  # noqa: B027
        """Evaluate the system at the state."""

    @abc.abstractmethod
    def _attempt(self, step: Step) -> None:
        """Compute the new state, and fill in any measures."""


def measures_for(u: Tensor, system: System) -> np.ndarray:
    """A row for each member, with the measures of each of its fields."""
    return np.zeros((len(u), u[0].numel() // system.grid.size * MEASURES))


def measure(rows: np.ndarray, error: Tensor, new: Tensor, old: Tensor, *extras: Tensor) -> None:
    """Fill in the `rows` of measures from fields, as the kernels do. `extras` give their norms."""
    wide = torch.float32 if new.is_mps else torch.float64
    rows = rows.reshape(-1, MEASURES)
    error, new, old, *norms = (x.detach().to(wide).reshape(len(rows), -1) for x in (error, new, old, *extras))
    level = mean(new)
    columns = [rms(error), largest(error.abs()), rms(new - level), largest(new) + largest(-new)]
    columns += [level.abs(), mean(new - old).abs(), *map(rms, norms)]
    rows[:, : len(columns)] = on_host(torch.cat(columns, 1))
    rows[~np.isfinite(rows.sum(1))] = np.nan


def plus(u: Tensor, factor: Values, v: Tensor) -> Tensor:
    """`u + factor v`, with a factor for each member."""
    factor = spread(factor, v)
    return u.addcmul(factor, v) if isinstance(factor, Tensor) else u.add(v, alpha=factor)
