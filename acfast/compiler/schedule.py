"""Cuts a graph into passes over the grid, each of which reads only the points next to the one that it writes.

A neighbour's value is computed again where that is cheap. Otherwise one pass keeps it in a temporary for the next.
Passes that need no new reduction form a sweep.
"""

import collections
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from acfast.compiler.rewriting import optimised
from acfast.formulas.graph import EVERY_AXIS, HERE, MINUS_ONE, REDUCTIONS, Node, Offset, in_order, moved, node

CONSTANTS = "#constants"
"""The input whose numbers come with each call of a routine."""

_WORTH_KEEPING = 8  # operations, that cost more than a store and a load
_COSTS = {"symbol": 0, "load": 0, "difference": 0, "shift": 0, "add": 1, "multiply": 1, "iterate": 400}
_COSTS |= dict.fromkeys(
    ("abs", "less", "less_equal", "where", "minimum", "maximum", "sign", "floor", "root"), 1
)
_COSTS |= {"inverse": 6, "pow": 60, "atan2": 50, "erf": 70}

Outputs = tuple[tuple[str, tuple[Node, ...]], ...]


class Routine(NamedTuple):
    """What one call computes: stacks of `arrays` and of `numbers`, by name. A `total` adds to its number.

    Attributes:
        overwritten: The inputs that may share their memory with an output. They are read at no neighbour.
        local: The outputs that will be read at no neighbour.
        is_hot: Whether it runs so often that it is worth twice the time to compile.
    """

    arrays: Outputs = ()
    numbers: Outputs = ()
    overwritten: frozenset[str] = frozenset()
    local: frozenset[str] = frozenset()
    is_hot: bool = False


class Place(NamedTuple):
    """An entry of the input or output of that `name`, or the temporary of that number."""

    name: str | int
    component: int = 0
    offset: Offset = HERE


class Pass(NamedTuple):
    """Its graphs have no shifts, but nodes `load` of a `Place`. Under a uniform node, a reduction is a number."""

    stores: tuple[tuple[Place, Node], ...]
    reductions: tuple[tuple[Node, Node], ...] = ()  # each node, and what it reduces

    def nodes(self) -> list[Node]:
        """Those to compute at each point, and the uniform ones that they read."""
        return in_order([value for _, value in (*self.stores, *self.reductions)], lambda n: n.axes)


@dataclass(frozen=True, eq=False)
class Schedule:
    """
    Attributes:
        sweeps: The last pass of each writes its arrays and reduces.
        numbers: The outputs that follow from the reductions.
        totals: The outputs that are totals.
    """

    routine: Routine
    sweeps: tuple[tuple[Pass, ...], ...]
    numbers: dict[Place, Node]
    totals: tuple[tuple[Place, Node], ...]

    @functools.cached_property
    def cost(self) -> int:
        """The operations for each point."""
        return sum(cost_of(passes) for passes in self.sweeps)


def cost_of(passes: Iterable[Pass]) -> int:
    return sum(2 * len(each.stores) + sum(map(_own_cost, each.nodes())) for each in passes)


def _own_cost(n: Node) -> int:
    if n.op == "multiply" and n.args[0] is MINUS_ONE:
        return 0
    if n.op == "power":
        return 1 + 4 * (n.data < 0) + (0 if n.data.is_integer() else 8 if (2 * n.data).is_integer() else 50)
    return _COSTS.get(n.op, 25) if n.axes else 0


@functools.lru_cache(maxsize=256)
def scheduled(routine: Routine) -> Schedule:
    places = [
        Place(name, k) for name, nodes in (*routine.arrays, *routine.numbers) for k in range(len(nodes))
    ]
    values = optimised(
        [value for _, nodes in (*routine.arrays, *routine.numbers) for value in nodes], routine.is_hot
    )
    count = sum(len(nodes) for _, nodes in routine.arrays)
    outputs = list(zip(places, values, strict=True))
    depth: dict[Node, int] = {}  # the sweeps that must be over before a node is known
    for each in in_order(values):
        depth[each] = max((depth[arg] for arg in each.args), default=0) + (each.op in REDUCTIONS)
    last = max([depth[value] - (k >= count) for k, value in enumerate(values)], default=0)
    sweeps = []
    for k in range(last + 1):
        reductions = [each for each, d in depth.items() if each.op in REDUCTIONS and d == k + 1]
        if (stores := outputs[:count] * (k == last)) or reductions:
            sweeps.append(_Sweep(stores, reductions, routine.overwritten).passes())
    numbers = {place: value for place, value in outputs[count:] if value.op != "total"}
    totals = tuple((place, value) for place, value in outputs[count:] if value.op == "total")
    return Schedule(routine, tuple(sweeps), numbers, totals)


class _Sweep:
    def __init__(
        self, stores: Sequence[tuple[Place, Node]], reductions: Sequence[Node], overwritten: frozenset[str]
    ) -> None:
        self._stores, self._reductions = stores, reductions
        self._roots = [*(value for _, value in stores), *(each.args[0] for each in reductions)]
        self._order = [each for each in in_order(self._roots, lambda n: n.axes) if each.axes]
        self._kept: dict[Node, int] = {}  # with the number of its temporary
        self._level: dict[Node, int] = {}  # the first pass that can compute a node at its own point
        self._cost: dict[Node, int] = {}
        self._choose(overwritten)

    def passes(self) -> tuple[Pass, ...]:
        self._keep_what_is_shared()
        last = max((self._level.get(root, 0) for root in self._roots), default=0)
        self._kept = {each: k for each, k in self._kept.items() if self._level[each] < last}
        earlier = (
            [(Place(k), each) for each, k in self._kept.items() if self._level[each] == level]
            for level in range(last)
        )
        return *(self._pass(level, stores, ()) for level, stores in enumerate(earlier)), self._pass(
            last, self._stores, self._reductions
        )

    def _keep(self, each: Node) -> None:
        self._kept.setdefault(each, len(self._kept))

    def _operands(self, each: Node) -> list[Node]:
        return [arg for arg in each.args if arg.axes]

    def _choose(self, overwritten: frozenset[str]) -> None:
        """Keep what would cost much at its neighbours or reach too far, and what is costly and waits for a pass."""
        shifts = collections.defaultdict(list)
        for each in self._order:
            if each.op == "shift":
                shifts[each.args[0]].append(each.data)
        reach: dict[Node, set[Offset]] = {}
        private: set[Node] = set()
        ahead: dict[Node, int] = {}
        for each in self._order:
            operands = self._operands(each)
            if not private.isdisjoint(operands) or (each.op == "symbol" and each.data[0] in overwritten):
                private.add(each)
            self._place(each, ahead)
            for arg in operands:
                waits = self._level[arg] < self._level[each] and arg not in private and arg.op != "iterate"
                if waits and self._cost[arg] > _WORTH_KEEPING:
                    self._keep(arg)
            inline = [arg for arg in operands if arg not in self._kept]
            self._cost[each] = min(_own_cost(each) + sum(self._cost[arg] for arg in set(inline)), 1000)
            reach[each] = set().union(*(reach[arg] if arg in inline else {HERE} for arg in operands)) or {
                HERE
            }
            if each.op == "shift":
                reach[each] = {moved(offset, each.data) for offset in reach[each]}
            far = (max(map(abs, moved(offset, by))) > 1 for offset in reach[each] for by in shifts[each])
            if (shifts[each] and self._cost[each] * (1 + len(shifts[each]) ** 2) > _WORTH_KEEPING) or any(
                far
            ):
                self._keep(each)

    def _place(self, each: Node, ahead: dict[Node, int]) -> None:
        """`ahead` has the first pass that can compute each node at a neighbour, unless it is kept."""
        operands = self._operands(each)
        ahead[each] = max(
            (self._level[arg] + 1 if arg in self._kept else ahead[arg] for arg in operands), default=0
        )
        own = max((self._level[arg] for arg in operands), default=0)
        self._level[each] = ahead[each] if each.op == "shift" else own

    def _place_all(self) -> None:
        ahead: dict[Node, int] = {}
        for each in self._order:
            self._place(each, ahead)

    def _keep_what_is_shared(self) -> None:
        """Keep anything costly that one pass would compute at its own point after an earlier one has."""
        self._place_all()
        computed: set[Node] = set()
        last = max((self._level.get(root, 0) for root in self._roots), default=0)
        for level in range(last + 1):
            roots = self._roots if level == last else [n for n in self._kept if self._level[n] == level]

            def is_known(n: Node, level: int = level) -> bool:
                if n in computed and self._cost[n] > _WORTH_KEEPING and n.op != "iterate":
                    self._keep(n)
                return n in self._kept and self._level[n] < level

            needed = in_order(roots, lambda n: n.axes and not is_known(n) and n.op != "shift")
            computed.update(n for n in needed if n.axes)
        self._place_all()

    def _pass(self, level: int, stores: Sequence[tuple[Place, Node]], reductions: Sequence[Node]) -> Pass:
        made: dict[tuple[Node, Offset], Node] = {}
        stack = [(root, HERE) for root in (*(value for _, value in stores), *(n.args[0] for n in reductions))]
        while stack:
            each, offset = key = stack[-1]
            if not each.axes:
                made[key] = each
            elif each.op == "symbol":
                made[key] = node("load", (), Place(each.data[0], each.data[1], offset), each.axes)
            elif each in self._kept and self._level[each] < level:
                made[key] = node("load", (), Place(self._kept[each], 0, offset), EVERY_AXIS)
            elif key not in made:
                there = moved(offset, each.data) if each.op == "shift" else offset
                keys = [(arg, moved(HERE, there, arg.axes)) for arg in each.args]
                if missing := [k for k in keys if k not in made]:
                    stack += missing
                    continue
                args = [made[k] for k in keys]
                made[key] = (
                    args[0]
                    if each.op in ("shift", "difference")
                    else node(each.op, args, each.data, each.axes)
                )
            stack.pop()
        return Pass(
            tuple((place, made[value, HERE]) for place, value in stores),
            tuple((each, made[each.args[0], HERE]) for each in reductions),
        )
