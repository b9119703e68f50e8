"""Fields that make some formulas zero at each point, as the compositions of the phases of an alloy do."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from acfast.formulas.derivatives import STEPS, tangents
from acfast.formulas.graph import (
    EVERY_AXIS,
    ONE,
    ZERO,
    Node,
    apply,
    by_precision,
    constant,
    dependents,
    frontier,
    in_order,
    node,
    split,
    substituted,
    symbol,
    total_of,
    where,
)
from acfast.formulas.syntax import FormulaError

MOST_ITERATIONS = 500
_TOLERANCE = by_precision(2e-5, 2e-11)  # of a residual beside its terms, after which one more step is taken

Matrix = list[list[Node]]


class Iteration(NamedTuple):
    """A loop at each point, whose node has the values of the `inputs` and then the start of the `state` as arguments.

    Each round takes the `state` to its `next` values, which are the same once the point `is_done`. The nodes `root`
    give the `results` of the last round.

    Attributes:
        sensitivities: The derivative of each result by each input, with the results for the first of the state.
    """

    inputs: tuple[Node, ...]
    state: tuple[Node, ...]
    next: tuple[Node, ...]
    is_done: Node
    results: tuple[Node, ...]
    sensitivities: tuple[tuple[Node, ...], ...]

    def __repr__(self) -> str:
        return f"Iteration({self.is_done.rank})"

    def partials(self, root: Node) -> Iterator[tuple[Node, Node]]:
        loop = root.args[0]
        values = dict(zip(self.inputs, loop.args, strict=False))
        values |= {self.state[k]: node("root", [loop], k) for k in range(len(self.results))}
        return zip(loop.args, substituted(self.sensitivities[root.data], values), strict=False)


def solved(residuals: Sequence[Node], unknowns: Sequence[Node], guesses: Sequence[Node]) -> list[Node]:
    """The values of the `unknowns`, which are NaN at a point where Newton's method finds none from the `guesses`."""
    jacobian, varying = _jacobian(residuals, unknowns), dependents(residuals, set(unknowns).__contains__)
    entries = [entry for row in jacobian for entry in row]
    if dependents(entries, set(unknowns).__contains__) or any(n.op in STEPS for n in varying):
        return _iterated(residuals, unknowns, guesses)
    at_zero = substituted(residuals, dict.fromkeys(unknowns, ZERO))
    return [row[0] for row in _solve(jacobian, [[-r] for r in at_zero])]


def _jacobian(residuals: Sequence[Node], by: Sequence[Node]) -> Matrix:
    columns = [tangents(residuals, {each: ONE}) for each in by]
    return [[column[i] for column in columns] for i in range(len(residuals))]


def _solve(matrix: Matrix, right: Matrix) -> Matrix:
    """By Gauss and Jordan, with each point's own pivots."""
    rows, size = [[*a, *b] for a, b in zip(matrix, right, strict=True)], len(matrix)
    for k in range(size):
        rows[k:] = sorted(rows[k:], key=lambda row: row[k] is ZERO)
        if rows[k][k] is ZERO:
            raise FormulaError("and the other equilibria do not decide all of their fields")
        for i in (i for i in range(k + 1, size) if rows[i][k] is not ZERO):
            swaps, pairs = abs(rows[k][k]) < abs(rows[i][k]), list(zip(rows[k], rows[i], strict=True))
            rows[k], rows[i] = [where(swaps, b, a) for a, b in pairs], [where(swaps, a, b) for a, b in pairs]
        pivot = [ZERO] * k + [ONE] + [entry / rows[k][k] for entry in rows[k][k + 1 :]]
        rows = [[a - row[k] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[k] = pivot
    return [row[size:] for row in rows]


def _iterated(residuals: Sequence[Node], unknowns: Sequence[Node], guesses: Sequence[Node]) -> list[Node]:
    """Newton's method. A step is halved if it leaves the formulas' domain, crosses a pole or lowers no residual."""
    size = len(unknowns)
    given = [part for part in frontier(residuals, set(unknowns).__contains__) if part.op != "constant"]
    inputs = [symbol("#input", k, EVERY_AXIS) for k in range(len(given) + 1)]
    state = [symbol("#iterate", k, EVERY_AXIS) for k in range(3 * size + 1)]
    now, base, weights, base_merit = state[:size], state[size : 2 * size], state[2 * size : -1], state[-1]
    residuals = substituted(residuals, dict(zip([*given, *unknowns], [*inputs[:-1], *now], strict=True)))
    jacobian = _jacobian(residuals, now)
    stepped = [w - row[0] for w, row in zip(now, _solve(jacobian, [[r] for r in residuals]), strict=True)]

    scales = [
        total_of([*map(abs, _addends(r)), *(abs(by * w) for by, w in zip(row, now, strict=True))])
        + by_precision(1e-30, 1e-290)
        for r, row in zip(residuals, jacobian, strict=True)
    ]
    new_weights = [1 / scale for scale in scales]
    merit, new_merit = (
        total_of(abs(r) * w for r, w in zip(residuals, each, strict=True)) for each in (weights, new_weights)
    )
    poles = [n.args[0] for n in in_order(residuals) if n.op == "power" and n.data < 0]
    signs = [apply("sign", pole) for pole in poles]
    crossed = total_of(
        map(abs, map(Node.__sub__, signs, substituted(signs, dict(zip(now, base, strict=True)))))
    )
    has_converged, is_better = (
        test * (crossed <= 0) for test in (new_merit <= inputs[-1], merit < base_merit)
    )
    is_stuck = (1 - is_better) * (total_of(abs(w - b) for w, b in zip(now, base, strict=True)) <= 0)
    is_done = node(
        "maximum", [has_converged, node("maximum", [is_stuck, 1 - (abs(total_of(now)) < math.inf)])]
    )
    halved = [*((w + b) / 2 for w, b in zip(now, base, strict=True)), *state[size:]]
    following = zip(state, [*stepped, *now, *new_weights, new_merit], halved, strict=True)
    iteration = Iteration(
        tuple(inputs),
        tuple(state),
        tuple(where(is_done, same, where(is_better, taken, back)) for same, taken, back in following),
        is_done,
        tuple(where(has_converged, w, constant(math.nan)) for w in stepped),
        tuple(tuple(-x for x in row) for row in _solve(jacobian, _jacobian(residuals, inputs[:-1]))),
    )
    start = [*guesses, *guesses, *[ZERO] * size, ONE]
    loop = node("iterate", [*given, _TOLERANCE, *start], iteration, EVERY_AXIS)
    return [node("root", [loop], k) for k in range(size)]


def _addends(a: Node) -> list[Node]:
    factor, rest = split(a)
    return [factor * n for n in in_order([rest], lambda n: n.op == "add") if n.op != "add"]
