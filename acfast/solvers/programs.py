"""Turns a tableau into the sums that make up a step on the modes. csrc/core/runge_kutta.h describes their form."""

import collections
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acfast.solvers.schemes import ImexTableau, ModalTableau, Row

STATE, NEW_STATE = 0, 2
"""The vectors of the old state and the new one. Each is followed by the modes of `N` at that state."""

ONE = -1
"""The weight that is 1 in every mode."""

_FIRST_WEIGHT = {0.5: 0, 1: 3}  # of each node, as `Exponentials` in that file orders them


class Term(NamedTuple):
    weight: int
    vector: int
    coefficient: float = 1.0


class Stage(NamedTuple):
    """The sum of `terms`, and the vectors that take it, the modes of `N` at it, and its points; or -1."""

    state: int
    nonlinear: int
    terms: tuple[Term, ...]
    points: int = -1

    @property
    def result(self) -> int:
        """A stage that is not kept passes through the place of its `N`."""
        return self.state if self.state >= 0 else self.nonlinear


@dataclass(frozen=True, eq=False)
class Program:
    """Some stages, from the state in the vector `start`.

    Attributes:
        error: The sum that estimates the error of the last stage.
        differences: None, or two more sums to measure: the first and the second difference of `N` over the step.
        probe: A vector in which `error` expects the third difference of the forcing, or -1.
    """

    start: int
    stages: tuple[Stage, ...]
    vectors: int
    error: tuple[Term, ...] = ()
    differences: tuple[tuple[Term, ...], ...] = ()
    probe: int = -1
    is_adjoint: bool = False

    @functools.cached_property
    def code(self) -> np.ndarray:
        code: list[float] = [self.start, self.is_adjoint]
        measured = [Stage(-1, -1, terms) for terms in (self.error, *(self.differences or ((), ())))]
        for state, nonlinear, terms, points in (*self.stages, *measured):
            code += [state, nonlinear, points, len(terms), *itertools.chain(*terms)]
        return np.array(code, float)


class Adjoint(NamedTuple):
    """A program, with the vectors in which it leaves the cotangent of each stage, and of each `N` if asked."""

    program: Program
    stages: list[int]
    nonlinear: list[int]


@functools.cache
def first_evaluation(start: int) -> Program:
    """What a step needs that cannot take `N` from the end of the one before."""
    return Program(start, (Stage(-1, start + 1, (Term(ONE, start),)),), 4)


@functools.cache
def program(tableau: ModalTableau, estimates: bool, is_autonomous: bool, start: int) -> Program:
    """One step from the vector `start`, with an estimate of its error if it `estimates`."""
    inner, imex = len(tableau.nodes) - 2, isinstance(tableau, ImexTableau)
    nonlinear = [start + 1, *range(4, 4 + inner), (start ^ 2) + 1]
    states = [start, *(n + inner if imex else -1 for n in nonlinear[1:-1]), start ^ 2]
    vectors, probe, differences = 4 + inner * (1 + imex), -1, list[list[Term]]()
    if isinstance(tableau, ImexTableau):
        # With R = 1 / (1 - γz), weight 0 is z R, and weight 1 is -h M g R.
        def terms(implicit: Row, explicit: Row) -> list[Term]:
            return [*map(Term, [0] * 5, states, implicit), *map(Term, [1] * 5, nonlinear, explicit)]

        pairs = list(zip(tableau.implicit, tableau.explicit, strict=True))
        rows = [terms((a[0] + a[i], *a[1:i]), b) for i, (a, b) in enumerate(pairs)]
        error = terms(*(tuple(x - q for x, q in zip(row, tableau.check, strict=True)) for row in pairs[-1]))
    else:

        def phis(row: tuple[Row, ...], first: int) -> list[Term]:
            return [
                Term(first + 1 + k, n, a)
                for n, each in zip(nonlinear, row, strict=False)
                for k, a in enumerate(each)
            ]

        firsts = [_FIRST_WEIGHT.get(node, 0) for node in tableau.nodes]
        rows = [
            [Term(w, states[0], 1), *phis(row, w)] for row, w in zip(tableau.weights, firsts, strict=True)
        ]
        error = phis(tableau.error, _FIRST_WEIGHT[1])
        phi3, middle = _FIRST_WEIGHT[1] + 3, max(i for i, node in enumerate(tableau.nodes) if node == 0.5)
        ends = [Term(phi3, nonlinear[0]), Term(phi3, nonlinear[-1])]
        differences = [
            [ends[0]._replace(coefficient=-1), ends[1]],
            [*ends, Term(phi3, nonlinear[middle], -2)],
        ]
        if (
            estimates and not is_autonomous
        ):  # so that a small jump of the forcing shows beside a large change of N
            probe, vectors = vectors, vectors + 1
            error.append(Term(phi3, probe, 2))
    if not (estimates or is_autonomous):
        nonlinear[-1] = -1
    stages = tuple(map(Stage, states, nonlinear, (_used([*row, Term(ONE, start)]) for row in rows)))[1:]
    if not estimates:
        return Program(start, stages, vectors)
    return Program(start, stages, vectors, _used(error), tuple(map(_used, differences)), probe)


@functools.cache
def in_pieces(whole: Program) -> tuple[Program, ...]:
    """The sum of each stage alone, and then the error, for a caller who evaluates `N` between them."""
    sums = [Stage(stage.result, -1, stage.terms) for stage in whole.stages]
    unchanged = sums[-1]._replace(terms=(Term(ONE, sums[-1].state),))
    return (
        *(Program(whole.start, (stage,), whole.vectors) for stage in sums),
        Program(whole.start, (unchanged,), whole.vectors, whole.error, whole.differences),
    )


@functools.cache
def recording(tableau: ModalTableau) -> Program:
    """A step from the state alone. It keeps the points at which it evaluates `N`, in its last vectors."""
    step = program(tableau, False, False, STATE)
    *evaluated, last = first_evaluation(STATE).stages + step.stages
    stages = [stage._replace(points=i) for i, stage in enumerate(evaluated, step.vectors)]
    return Program(STATE, (*stages, last), step.vectors + len(evaluated))


@functools.cache
def adjoint(step: Program, keeps_nonlinear: bool) -> Adjoint:
    """The transpose of a `recording`. Its first vectors are the points, and then comes the cotangent of the new
    state. The last takes that of the old one."""
    seed = len(step.stages) - 1
    numbers, stages, by_stage, by_nonlinear = (
        itertools.count(seed + 1),
        list[Stage](),
        list[int](),
        list[int](),
    )
    uses = collections.defaultdict(list, {NEW_STATE: [Term(ONE, seed)]})

    def add_up(terms: list[Term]) -> int:
        stages.append(Stage(next(numbers), -1, _used(terms)))
        return stages[-1].state

    for i, stage in reversed(list(enumerate(step.stages))):
        terms = uses.pop(stage.state, [])
        if stage.nonlinear >= 0:
            by_nonlinear.append(next(numbers) if keeps_nonlinear else -1)
            stages.append(Stage(by_nonlinear[-1], next(numbers), _used(uses.pop(stage.nonlinear)), points=i))
            terms.append(Term(ONE, stages[-1].nonlinear))
        by_stage.append(add_up(terms) if len(terms) > 1 else terms[0].vector)
        for term in stage.terms:
            uses[term.vector].append(term._replace(vector=by_stage[-1]))
    vectors = add_up(uses[STATE]) + 1
    return Adjoint(Program(seed, tuple(stages), vectors, is_adjoint=True), by_stage[::-1], by_nonlinear[::-1])


def _used(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Grouped by weight. `ONE` comes last, so that a step's change is rounded into the state only once."""
    return tuple(sorted((term for term in terms if term.coefficient), key=lambda term: -term.weight))
