"""Routines that share their arrays and numbers, and the plans by which a device runs several in one call."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from acfast.compiler.emitter import is_number
from acfast.compiler.layout import Layout, Padded, Roles
from acfast.compiler.schedule import CONSTANTS, Place, Routine, scheduled
from acfast.formulas.graph import REDUCTIONS, Node, in_order


class Call(NamedTuple):
    """Of the routine with that name. `arrays` has the number of the array for each of its inputs and outputs."""

    routine: str
    arrays: Mapping[str, int]
    constants: Sequence[float] = ()


class Program(abc.ABC):
    """A routine is compiled when a plan first calls it.

    Attributes:
        numbers: Where each stack of numbers, input or output, lies among those of a member.
        size: How many numbers a member has.
    """

    def __init__(self, routines: Mapping[str, Routine], roles: Roles, is_double: bool) -> None:
        self.schedules = {name: scheduled(routine) for name, routine in routines.items()}
        self.roles, self.is_double = roles, is_double
        counts: dict[str, int] = {}
        reductions: dict[Node, None] = {}
        for schedule in self.schedules.values():
            passes = [each for sweep in schedule.sweeps for each in sweep]
            reductions |= {each: None for part in passes for each, _ in part.reductions if each.op != "total"}
            uniform = [
                *(n for each in passes for n in each.nodes() if not n.axes),
                *schedule.numbers.values(),
            ]
            read = (n.data for n in in_order(uniform, lambda n: not is_number(n)) if n.op == "symbol")
            for name, index in (*read, *((name, len(nodes) - 1) for name, nodes in schedule.routine.numbers)):
                counts[name] = max(counts.get(name, 0), index + 1)
        counts.pop(CONSTANTS, None)
        self.numbers: dict[str, slice] = {}
        self.size = 0
        for name, count in counts.items():
            self.numbers[name], self.size = slice(self.size, self.size + count), self.size + count
        self._reduced = {each: slot for slot, each in enumerate(reductions, self.size)}
        self.size += len(reductions)

    def slot(self, of: Node | Place) -> int:
        """That of a number. The constants of a call count down from -1."""
        if isinstance(of, Node) and of.op in REDUCTIONS:
            return self._reduced[of]
        name, index, *_ = of.data if isinstance(of, Node) else of
        return ~index if name == CONSTANTS else self.numbers[str(name)].start + index

    def targets(self, routine: str, reduction: Node) -> list[int]:
        """The slots that take the result of a `reduction`."""
        if reduction.op != "total":
            return [self.slot(reduction)]
        return [self.slot(place) for place, total in self.schedules[routine].totals if total is reduction]

    @abc.abstractmethod
    def plan(self, calls: Sequence[Call]) -> Any:
        """What `run` takes for a member that makes those `calls`."""

    @abc.abstractmethod
    def run(self, layout: Layout, plans: Sequence[Any], arrays: Sequence[Padded], numbers: Tensor) -> None:
        """Each member has a plan, or None, and a row of `numbers`, which are in float64."""
