"""How a run says that it broke down."""

from collections.abc import Sequence

import numpy as np

from acfast.solution import Solution
from acfast.solvers.integrator import Breakdown


class SolverError(RuntimeError):
    """A run broke down.

    Attributes:
        solution: The frames before that, if the run kept any.
        t: When it happened.
        member: The index in the batch of the first or worst member that it happened to.
    """

    def __init__(
        self,
        message: str,
        solution: Solution | None = None,
        t: float | None = None,
        member: tuple[int, ...] = (),
    ) -> None:
        super().__init__(message)
        self.solution, self.t, self.member = solution, t, member


def explained(breakdown: Breakdown, batch: Sequence[int]) -> SolverError:
    """The error for a user whose batch has that shape."""
    number, what, t, cause = breakdown.args
    member = tuple(map(int, np.unravel_index(number, batch)))
    who = f"member {member}" if member else "the field"
    return SolverError(f"{who} {what} by t = {t:g}; most likely {cause}", None, t, member)
