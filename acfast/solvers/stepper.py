"""What step control asks of a scheme."""

import abc
import enum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from acfast._members import Values, count, largest, mean, on_host, rms, spread
from acfast.solvers.schemes import Tableau
from acfast.systems.base import System


class Step(NamedTuple):
    """Takes each member from `t` to `t + h`. One whose `h` is 0 rests.

    Attributes:
        radius: A bound on the spectral radius of the Jacobian.
        rtol: With `atol`, the error at which the step aims, and which its implicit solves stay well below.
    """

    t: Values
    h: Values
    radius: Values = 0.0
    rtol: Values = 1e-10
    atol: Values = 0.0


class Measures(NamedTuple):
    """What a step reports of each member, as csrc/core/measures.h defines it."""

    error: Values
    peak: Values
    variation: Values
    range: Values
    level: Values
    drift: Values
    first_extra: Values
    second_extra: Values

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Measures":
        return cls(*(rows[0].tolist() if len(rows) == 1 else rows.T))


class Purpose(enum.Enum):
    """What a stepper gives besides its states: error estimates, gradients, or nothing."""

    ESTIMATES, GRADIENTS, STATES = range(3)


class Stepper(abc.ABC):
    """Holds the state of some members, and tries steps from it.

    Attributes:
        hint: What makes the next step cheaper, for a later stepper of the same members.
        spent: A count of the microseconds that each member has taken, if that cannot be foreseen.
    """

    hint: Tensor | None = None
    spent: Values = 0.0

    def __init__(self, system: System, tableau: Tableau, u: Tensor, purpose: Purpose) -> None:
        self.system, self.tableau, self._purpose = system, tableau, purpose
        self._is_autonomous, self._has_begun = system.is_autonomous, False
        self._h = np.zeros(len(u))  # for the kernels, as are the rows that take the measures
        self._rows = np.zeros((len(u), len(Measures._fields))) if purpose is Purpose.ESTIMATES else None

    def attempt(self, step: Step) -> Measures | None:
        """Compute the state after `step`. The error is NaN for a member that has none."""
        if not self._is_autonomous:
            self.system.begin_step(step.t)
        # The end of one step serves as the start of the next, unless a source may have jumped between them.
        if not (self._has_begun and self._is_autonomous):
            self._begin(step.t)
            self._has_begun = True
        self._h[:] = step.h
        self._attempt(step)
        return None if self._rows is None else Measures.from_rows(self._rows)

    def estimate(self, step: Step) -> Measures:
        """`attempt`, for a stepper whose purpose is estimates."""
        measures = self.attempt(step)
        assert measures is not None
        return measures

    def accept(self, moved: Values = True, h: Values = 1.0) -> None:
        """Move those members on to the new state. For one that rested, with an `h` of 0, that is the old one."""
        if not count(moved):
            return
        if count(rejected := (h > 0) > moved):
            self._undo(torch.from_numpy(np.flatnonzero(rejected)).to(self.system.zero.device))
        self._move_on()

    @abc.abstractmethod
    def field(self) -> Tensor:
        """The state, in memory that later steps leave alone."""

    def _begin(self, t: Values) -> None:  # noqa: B027
        """Evaluate the system at the state."""

    @abc.abstractmethod
    def _attempt(self, step: Step) -> None:
        """Compute the new state, and fill in any rows of measures."""

    @abc.abstractmethod
    def _undo(self, members: Tensor) -> None:
        """Make the new state of those members the old one."""

    @abc.abstractmethod
    def _move_on(self) -> None: ...


class PairedStepper(Stepper):
    """Its first four vectors are the state and what was evaluated there, for the old state and the new one.

    The two pairs change places after each step, so that nothing is copied.
    """

    _vectors: Tensor | list[Tensor]
    _state = 0

    def _undo(self, members: Tensor) -> None:
        old, new = self._state, self._state ^ 2
        if isinstance(vectors := self._vectors, Tensor):
            vectors[new : new + 2].index_copy_(1, members, vectors[old : old + 2].index_select(1, members))
            return
        for i in (0, 1):
            vectors[new + i] = vectors[new + i].index_copy(0, members, vectors[old + i][members])

    def _move_on(self) -> None:
        self._state ^= 2


def measure(rows: np.ndarray, error: Tensor, new: Tensor, old: Tensor, *extras: Tensor) -> None:
    """Fill in the `rows` of measures from fields, as the kernels do. `extras` give their norms."""
    wide = torch.float32 if new.is_mps else torch.float64
    error, new, old, *norms = (x.detach().to(wide) for x in (error, new, old, *extras))
    level = mean(new)
    columns = [rms(error) + 0 * level, largest(error.abs()), rms(new - level), largest(new) + largest(-new)]
    columns += [level.abs(), mean(new - old).abs(), *map(rms, norms)]
    rows[:, : len(columns)] = on_host(torch.cat([column.flatten(1) for column in columns], 1))


def plus(u: Tensor, factor: Values, v: Tensor) -> Tensor:
    """`u + factor v`, with a factor for each member."""
    return u.addcmul(spread(factor, v), v) if isinstance(factor, np.ndarray) else u.add(v, alpha=factor)
