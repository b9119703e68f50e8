"""The Jacobian of a model's rates as stencils, from which preconditioners are made.

It is exact for finite differences. It leaves out any `mean`, takes users' functions to be pointwise, and has finite
differences in the place of the derivatives of a series.
"""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from acfast.compiler.function import Function
from acfast.formulas.calculus import Differences
from acfast.formulas.derivatives import Derived, partials
from acfast.formulas.discretisation import Discretisation
from acfast.formulas.graph import (
    EVERY_AXIS,
    HERE,
    ONE,
    ZERO,
    Node,
    Offset,
    along,
    dependents,
    in_order,
    moved,
    node,
    opposite,
    shift,
    total_of,
)

_MOST_COUPLED = 12  # fields; of more, each is taken alone


class Entry(NamedTuple):
    """At each point, how the field `column` there changes the rate of the field `row` at that point less `offset`."""

    row: int
    column: int
    offset: Offset


class Stencils:
    """
    Attributes:
        entries: Those that may differ from zero. The first are the diagonal, field by field.
        function: Computes their values as one stack.
        reach: Their largest offset along any axis.
    """

    def __init__(self, model: Discretisation) -> None:
        self._spacing, count = Differences(model.space, ()).spacing, len(model.state)
        values = {Entry(k, k, HERE): ZERO for k in range(count)}
        for row, rate in enumerate(model.rates):
            columns = range(count) if count <= _MOST_COUPLED else [row]
            for column, stencil in zip(
                columns, self._of(rate, [model.state[k] for k in columns]), strict=True
            ):
                values |= {Entry(row, column, offset): value for offset, value in stencil.items()}
        self.entries, self.function = tuple(values), Function([list(values.values())])
        self.fields = count
        self.reach = max(abs(step) for entry in values for step in entry.offset)

    @functools.cached_property
    def outermost(self) -> np.ndarray:
        """For each field, 1 for the entries by which it changes its own rate farthest away, and else 0."""
        distances = np.zeros((self.fields, len(self.entries)))
        for k, (row, column, offset) in enumerate(self.entries):
            distances[row, k] = (row == column) * sum(map(abs, offset))
        return (distances == distances.max(1, keepdims=True, initial=1)).astype(float)

    def _of(self, rate: Node, fields: Sequence[Node]) -> list[dict[Offset, Node]]:
        """As `cotangents` does, but with the shares kept apart by their offset."""
        active = dependents([rate], set(fields).__contains__)
        shares: dict[Node, dict[Offset, list[Node]]] = collections.defaultdict(
            lambda: collections.defaultdict(list)
        )
        shares[rate][HERE].append(ONE)
        for each in reversed(in_order([rate], active.__contains__)):
            if each not in active or each not in shares or not each.args:
                continue
            stencil = {offset: total_of(parts) for offset, parts in shares.pop(each).items()}
            for arg, by, step in self._dependence(each):
                for offset, value in stencil.items() if arg in active else ():
                    shares[arg][moved(offset, step)].append(shift(value * by, opposite(step)))
        sums = [{offset: total_of(parts) for offset, parts in shares[field].items()} for field in fields]
        return [{offset: value for offset, value in each.items() if value is not ZERO} for each in sums]

    def _dependence(self, of: Node) -> Iterator[tuple[Node, Node, Offset]]:
        """Each node that `of` reads, the derivative by it, and where it is read."""
        if of.op == "shift":
            yield of.args[0], ONE, of.data
        elif of.op == "linear":
            axis, _, side, order, is_transposed = of.data
            weights = (-1, 2, -1) if order == 2 else ((side - 1) / 2, -side, (side + 1) / 2)
            for step, weight in enumerate(weights[:: -1 if is_transposed else 1], -1):
                yield of.args[0], weight / self._spacing(axis) ** order, along(axis, step)
        elif of.op == "call":
            for k, arg in enumerate(of.args):
                derived = Derived(of.data, len(of.args), (k,), False)
                yield arg, node("call", [*of.args, ONE], derived, EVERY_AXIS), HERE
        elif of.op != "mean":
            yield from ((arg, by, HERE) for arg, by in partials(of))


stencils_of = functools.lru_cache(maxsize=64)(Stencils)


@functools.lru_cache(maxsize=64)
def reach_of(model: Discretisation) -> int:
    """About that of its `Stencils`, found at far less cost."""
    spans: dict[Node, tuple[int, int]] = dict.fromkeys(model.state, (0, 0))
    for each in in_order(model.rates):
        if known := [spans[arg] for arg in each.args if arg in spans and each.op != "mean"]:
            step = each.data[0] if each.op == "shift" else 0
            spread = each.data.order if each.op == "linear" and each.data.axis == 0 else 0
            spans[each] = (
                min(low for low, _ in known) + 2 * step - spread,
                max(high for _, high in known) + 2 * step + spread,
            )
    return (max((abs(end) for rate in model.rates for end in spans.get(rate, ())), default=0) + 1) // 2
