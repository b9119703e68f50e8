"""What takes a field from one frame to the next."""

import abc
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from acfast._members import Indices
from acfast.solvers.methods import Method
from acfast.solvers.stepper import Step


class Taken(NamedTuple):
    """A step that those `members` have taken, with an `h` of 0 for each that did not."""

    method: Method
    members: Indices
    step: Step


class Listener(NamedTuple):
    """Those who follow a run.

    Attributes:
        progress: Gets the time that every member has reached.
        watch: Gets such a time now and then, and a function that gives the field of all members at that time.
        record: Gets each step.
    """

    progress: Callable[[float], object] | None = None
    watch: Callable[[float, Callable[[], Tensor]], object] | None = None
    record: Callable[[Taken], None] | None = None

    def reached(self, t: float, field: Callable[[], Tensor]) -> None:
        if self.watch:
            self.watch(t, field)
        if self.progress:
            self.progress(t)


class Integrator(abc.ABC):
    @property
    @abc.abstractmethod
    def steps(self) -> int:
        """The most that any member has taken."""

    @abc.abstractmethod
    def advance(self, start: float, end: float, listener: Listener, out: Tensor | None = None) -> Tensor:
        """The field at `end`, which it may write into `out`."""

    @abc.abstractmethod
    def field(self) -> Tensor:
        """That of each member after its last step, without gradients, in memory that later steps leave alone."""


class Breakdown(Exception):
    """The member with that `number` in the flattened batch did `what` by the time `t`, for a likely `cause`."""

    def __init__(self, number: int, what: str, t: float, cause: str) -> None:
        super().__init__(number, what, t, cause)
