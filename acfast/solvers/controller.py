"""Chooses and judges each step of each member. That happens so often that it is compiled: see
csrc/core/step_control.h for the rules, and csrc/control_bindings.cpp for the batch."""

import importlib
from typing import Any

from acfast._members import Indices, Values, pick

_compiled: Any = importlib.import_module("acfast_kernels.control.kernels")

Controller = _compiled.Controller
NEEDS_REVIEW, NEEDS_LIMITS = _compiled.NEEDS_REVIEW, _compiled.NEEDS_LIMITS
even_step = _compiled.even_step


class Dials:
    """The numbers that a controller keeps for some members, by their names in those files."""

    def __init__(self, columns: dict[str, Any], members: Indices, controller: Any = None) -> None:
        self._columns, self._members, self._controller = columns, members, controller

    @staticmethod
    def columns_of(controller: Any) -> dict[str, Any]:
        """A view of each number, for all members."""
        table, columns = controller.members, dict[str, Any]()
        for part, (dtype, *_) in table.dtype.fields.items():
            columns |= (
                {name: table[part][name] for name in dtype.names} if dtype.names else {part: table[part]}
            )
        return columns

    def __getitem__(self, name: str) -> Values:
        return pick(self._columns[name], self._members)

    def set_sizes(self, sizes: Any) -> None:
        """Those of each member's fields, in which its absolute tolerance then counts."""
        self._controller.set_sizes(self._members, sizes)

    def set(self, **values: Values) -> None:
        index = self._members[0] if len(self._members) == 1 else self._members
        for name, value in values.items():
            self._columns[name][index] = value
