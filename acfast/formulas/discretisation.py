"""A model on a kind of grid, as graphs, and what their structure says of it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from acfast.formulas import syntax
from acfast.formulas.calculus import STATE, TIME, Calculus, Differences, Series, Space, centred, resolved
from acfast.formulas.derivatives import STEPS, tangents
from acfast.formulas.graph import (
    EVERY_AXIS,
    ONE,
    OPAQUE,
    ZERO,
    Node,
    constant,
    dependents,
    frontier,
    in_order,
    split,
    substituted,
    symbol,
)
from acfast.formulas.roots import solved
from acfast.formulas.syntax import FormulaError
from acfast.formulas.translation import GUESS, MOST_OPERATIONS, AxisError, Definition, Translation, members_of

_SHARP = (*STEPS, "exp", "tanh", "erf", "sin", "cos", "minimum", "maximum", "abs", "call")


class Edge(NamedTuple):
    """The model takes the logarithm of `slope * field + offset`, whose two numbers are fixed for a run."""

    field: int
    slope: Node
    offset: Node


@dataclass(frozen=True, eq=False)
class Discretisation:
    """
    Attributes:
        state: The symbol of each field that evolves.
        groups: Their numbers, by the key of `rates` that gave them.
        rates: Their rates.
        conserved: Whether each keeps its mean.
        energy: The density, if there is an energy.
        equilibria: The values of the other fields.
        statics: What varies in space alone, and is best computed once for a run, by the name of its input.
        schedules: The largest parts of the rates that depend on time and on no field.
    """

    space: Space
    state: tuple[Node, ...]
    groups: tuple[range, ...]
    rates: tuple[Node, ...]
    conserved: tuple[bool, ...]
    energy: Node | None
    equilibria: tuple[Node, ...]
    statics: dict[str, Node]
    schedules: tuple[Node, ...]
    edges: tuple[Edge, ...]

    @functools.cached_property
    def opaque_operations(self) -> int:
        return sum(each.op in OPAQUE for each in in_order(self.rates))

    @functools.cached_property
    def switches(self) -> frozenset[Node]:
        """The fields whose values go into a function that may be flat but for a narrow window."""
        sharp = [each for each in in_order(self.rates) if each.op in _SHARP]
        return frozenset(self.state).intersection(
            in_order(sharp, lambda n: n.op not in ("difference", "linear"))
        )

    @functools.cached_property
    def least_size(self) -> float:
        """That of a field which float32 can still follow. A direction is lost in a slope that counts as flat."""
        return 0.1 if any(each.op in ("inverse", "atan2") for each in in_order(self.rates)) else 1e-6

    @functools.lru_cache(maxsize=8)  # noqa: B019
    def frozen_at(self, t: float) -> "Discretisation":
        """The same model, with time standing still."""
        return replace(self, rates=tuple(substituted(self.rates, {TIME: constant(t)})), schedules=())


def translated(model: Definition, calculus: Calculus) -> tuple[Translation, dict[Node, Node]]:
    """The formulas with their equilibria solved, and the value of each of those."""
    translation, unknowns = Translation(model, calculus), list(model.field_symbols()[1].values())
    texts, residuals = [], []
    for key, text in model.equilibria:
        count = len(members_of(key)[1])
        for k in range(count):
            residual = translation.number(text, (k, count) if key.endswith("]") else None)
            texts.append(text)
            residuals.append(resolved(centred(residual), calculus.space)[0])
    uses = [dependents([residual], set(unknowns).__contains__) for residual in residuals]
    for text, parts in zip(texts, uses, strict=True):
        if not parts:
            raise syntax.quoted(text, "is that of an equilibrium, but holds no such field")
        if any(part.op in (*OPAQUE, "shift", "mean") for part in parts):
            raise syntax.quoted(
                text,
                "holds an equilibrium within a derivative, a mean or a function; equilibria must be pointwise",
            )
    values: dict[Node, Node] = {}
    for block in _coupled(
        [{k for k, w in enumerate(unknowns) if w in parts} | {i} for i, parts in enumerate(uses)]
    ):
        own, guesses = [unknowns[k] for k in block], [symbol(GUESS, k, EVERY_AXIS) for k in block]
        try:
            values |= zip(own, solved([residuals[k] for k in block], own, guesses), strict=True)
        except FormulaError as error:
            raise syntax.quoted(texts[block[0]], error) from None
    return Translation(model, calculus, values) if values else translation, {w: values[w] for w in unknowns}


def _coupled(sets: list[set[int]]) -> list[list[int]]:
    """Their unions, wherever they meet."""
    blocks: list[set[int]] = []
    for each in sets:
        blocks = [*(b for b in blocks if not b & each), each.union(*(b for b in blocks if b & each))]
    return [sorted(block) for block in blocks]


@functools.lru_cache(maxsize=64)
def discretised(model: Definition, space: Space) -> Discretisation:
    fields = model.field_symbols()[0]
    state = tuple(fields.values())
    translation, equilibria = translated(model, (Series if space.spectral else Differences)(space, state))
    rates, conserved = zip(*map(translation.rate, fields), strict=True)
    energy = [] if translation.energy is None else substituted([translation.energy], equilibria)
    outputs = [*rates, *equilibria.values(), *energy]
    if len(in_order(outputs)) > MOST_OPERATIONS:
        raise ValueError(f"the model comes to more than {MOST_OPERATIONS} operations at each point")

    statics = {f"#static{k}": part for k, part in enumerate(_statics(outputs))}
    edges = tuple(_edges([*rates, *energy], state))
    outputs = substituted(outputs, {part: symbol(name, 0, part.axes) for name, part in statics.items()})
    rates, rest = tuple(outputs[: len(state)]), outputs[len(state) :]
    timed = dependents(rates, lambda n: n is TIME)
    schedules = tuple(part for part in frontier(rates, _is_a_field) if part in timed)
    ends = itertools.accumulate((len(members_of(key)[1]) for key, _ in model.rates), initial=0)
    groups = tuple(itertools.starmap(range, itertools.pairwise(ends)))
    density = rest.pop() if energy else None
    return Discretisation(
        space, state, groups, rates, conserved, density, tuple(rest), statics, schedules, edges
    )


@functools.lru_cache(maxsize=64)
def least_axes(model: Definition) -> int:
    """The fewest with which the formulas make sense. It raises if anything is wrong with them."""

    def check(ndim: int) -> int:
        space = Space(("periodic",) * ndim, (0,) * ndim)
        translated(model, Differences(space, ()))[0].check_terms()
        return discretised(model, space).space.ndim

    for ndim in (1, 2):
        try:
            return check(ndim)
        except AxisError:
            continue
    return check(3)


def _is_a_field(n: Node) -> bool:
    """Or any operation that takes more than one point."""
    is_state = n.op == "symbol" and n.data[0] in (STATE, GUESS)
    return is_state or n.op in ("iterate", "shift", "linear", "mean")


def _statics(outputs: Sequence[Node]) -> list[Node]:
    """Sums and products of coefficients cost less than the memory for their result, but coordinates need float64."""
    # A root or logarithm of a user's input may be NaN in a branch not taken, and torch's gradient would spread that.
    branches = [arg for n in in_order(outputs) if n.op == "where" for arg in n.args[1:]]
    given = dependents(branches, lambda n: n.op == "symbol" and not n.data[0].startswith("#"))
    guarded = {n for n in given if n.op in ("log", "log1p", "pow") or (n.op == "power" and n.data % 1)}

    def stays(n: Node) -> bool:
        is_mask = n.op == "symbol" and n.data[0].startswith("#interior")
        return (
            _is_a_field(n)
            or n is TIME
            or is_mask
            or n.op in ("call", "difference")
            or (n in guarded and n.axes > 0)
        )

    def pays(n: Node) -> bool:
        return n.data[0].startswith("#coordinate") if n.op == "symbol" else n.op not in ("add", "multiply")

    parts = dict.fromkeys(split(part)[1] for part in frontier(outputs, stays) if part.axes)
    return [
        part
        for part in parts
        if part.op != "symbol" and any(n.axes and pays(n) for n in in_order([part], lambda n: n.axes))
    ]


def _edges(outputs: Sequence[Node], state: Sequence[Node]) -> list[Edge]:
    """A logarithm within a choice is no limit, since the other branch may carry on beyond it."""
    edges = []
    for each in in_order(outputs, lambda n: n.op not in ("where", "minimum", "maximum", "iterate")):
        if each.op in ("log", "log1p"):
            argument = each.args[0] + float(each.op == "log1p")
            parts = in_order([argument])
            fields = [k for k, field in enumerate(state) if field in parts]
            if len(fields) == 1 and all(_is_affine(n, state[fields[0]]) for n in parts):
                (slope,) = tangents([argument], {state[fields[0]]: ONE})
                edges.append(Edge(fields[0], slope, substituted([argument], {state[fields[0]]: ZERO})[0]))
    return edges


def _is_affine(n: Node, field: Node) -> bool:
    if not n.axes:
        return n is not TIME and n.op != "mean"
    return n is field or n.op == "add" or (n.op == "multiply" and split(n)[1] is not n)
