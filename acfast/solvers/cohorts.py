"""Holds the field of a batch, and lends groups of its members to steppers."""

import numpy as np
from torch import Tensor

from acfast._members import Indices, merged, part_of
from acfast.solvers.methods import Method
from acfast.solvers.schemes import Tableau, corrects
from acfast.solvers.stepper import Purpose, Stepper
from acfast.systems.base import System, system_of


class Cohorts:
    """A cohort is the members that use one method at the moment. Its stepper is kept for as long as they stay."""

    def __init__(self, system: System, u: Tensor) -> None:
        self._system, self._u, self._is_own = system, u, False
        self.everyone = np.arange(len(u))
        self._steppers: dict[Method, tuple[Indices, Stepper]] = {}
        self._lent: tuple[Indices, Stepper] | None = None
        self._hints: dict[Tableau, Tensor] = {}

    def lend(self, method: Method, members: Indices) -> Stepper:
        """The stepper may move those members until `take_back`."""
        if method not in self._steppers or self._steppers[method][0].tobytes() != members.tobytes():
            self._dismiss(members, method)
            system, hint = system_of(self._system, self._u, members), self._hints.get(method.tableau)
            hint = None if hint is None else part_of(hint, members)
            self._steppers[method] = (
                members,
                method.stepper(system, self.of(members), Purpose.ESTIMATES, hint),
            )
        self._lent = self._steppers[method]
        return self._lent[1]

    def take_back(self) -> None:
        self._collect()
        self._lent = None

    def of(self, members: Indices) -> Tensor:
        """The fields of those members, to be read before the next step."""
        return part_of(self._u, members)

    def field(self) -> Tensor:
        """That of all members, each at its own time, in memory that later steps leave alone."""
        self._collect()
        self._is_own = False
        return self._u

    def replace(self, members: Indices, part: Tensor) -> None:
        self._dismiss(members, None)
        self._u, self._is_own = merged(self._u, members, part), False

    def forget(self) -> None:
        """As `Stepper.forget`. Only a stepper that corrects foretells anything."""
        self._hints = {tableau: x for tableau, x in self._hints.items() if not corrects(tableau)}
        for _, stepper in self._steppers.values():
            stepper.forget()

    def _collect(self) -> None:
        if self._lent:
            members, stepper = self._lent
            self._u, self._is_own = merged(self._u, members, stepper.field(), self._is_own), True

    def _dismiss(self, members: Indices, method: Method | None) -> None:
        """Drop the stepper of `method`, and any that hold one of those `members`."""
        is_taken = np.zeros(len(self.everyone), bool)
        is_taken[members] = True
        for other, (held, stepper) in list(self._steppers.items()):
            if other == method or is_taken[held].any():
                del self._steppers[other]
                if (hint := stepper.hint()) is not None:
                    hints = self._hints.get(other.tableau)
                    self._hints[other.tableau] = merged(
                        hint.new_zeros(self._u.shape) if hints is None else hints, held, hint
                    )
        # A hint is of no use once another scheme has moved the member.
        for tableau, hints in self._hints.items():
            if method is None or tableau is not method.tableau:
                hints[members] = 0
