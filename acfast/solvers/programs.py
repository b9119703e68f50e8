"""Turns a table into the sums that make up a step on the modes. csrc/core/runge_kutta.h describes their form."""

import collections
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from acfast.solvers.schemes import ImexTableau, ModalTableau, Row

STATE, SLOPE, NEW_STATE, NEW_SLOPE = range(4)
"""A step starts in the vectors 0 and 1, and ends in 2 and 3. The two pairs change places after each."""

ONE = -1
"""The weight that is 1 in every mode."""

_FIRST_WEIGHT = {0.5: 0, 1: 3}  # of each node, as `Exponentials` in that file orders them


class Term(NamedTuple):
    weight: int
    vector: int
    coefficient: float = 1.0


class Stage(NamedTuple):
    """The sum of `terms`, and the vectors that take it, the modes of `F'` at it, and its points; or -1."""

    state: int
    slope: int
    terms: tuple[Term, ...]
    points: int = -1

    @property
    def result(self) -> int:
        """A stage that is not kept passes through the place of its slope."""
        return self.state if self.state >= 0 else self.slope


@dataclass(frozen=True, eq=False)
class Program:
    """`probe` is a vector in which the error expects the source's third difference over the step, or -1."""

    start: int
    stages: tuple[Stage, ...]
    vectors: int
    error: tuple[Term, ...] = ()
    probe: int = -1
    is_adjoint: bool = False

    @functools.cached_property
    def code(self) -> tuple[float, ...]:
        code: list[float] = [self.start, self.is_adjoint]
        for state, slope, terms, points in (*self.stages, Stage(-1, -1, self.error)):
            code += [state, slope, points, len(terms), *itertools.chain(*terms)]
        return tuple(map(float, code))


class Adjoint(NamedTuple):
    """A program, with the vectors in which it leaves the cotangent of each stage, and of each slope if asked."""

    program: Program
    stages: list[int]
    slopes: list[int]


FIRST_SLOPE = Program(STATE, (Stage(-1, SLOPE, (Term(ONE, STATE),)),), 2)
"""What a run needs before its first step."""


@functools.cache
def program(tableau: ModalTableau, estimates: bool, probes: bool, swapped: bool) -> Program:
    """One step, with an estimate of its error if it `estimates`, which `probes` a source if it has to."""
    inner, imex = len(tableau.nodes) - 2, isinstance(tableau, ImexTableau)
    slopes = [SLOPE ^ 2 * swapped, *range(4, 4 + inner), NEW_SLOPE ^ 2 * swapped]
    states = [slopes[0] - 1, *(slope + inner if imex else -1 for slope in slopes[1:-1]), slopes[-1] - 1]
    vectors, probe = 4 + inner * (1 + imex), -1
    if isinstance(tableau, ImexTableau):
        # With R = 1 / (1 - γz), weight 0 is z R, and weight 1 is -h M g R.
        def terms(implicit: Row, explicit: Row) -> list[Term]:
            return [*map(Term, [0] * 5, states, implicit), *map(Term, [1] * 5, slopes, explicit)]

        pairs = list(zip(tableau.implicit, tableau.explicit, strict=True))
        rows = [terms((a[0] + a[i], *a[1:i]), b) for i, (a, b) in enumerate(pairs)]
        error = terms(*(tuple(x - q for x, q in zip(row, tableau.check, strict=True)) for row in pairs[-1]))
    else:

        def phis(row: tuple[Row, ...], first: int) -> list[Term]:
            return [
                Term(first + 1 + k, n, a)
                for n, each in zip(slopes, row, strict=False)
                for k, a in enumerate(each)
            ]

        firsts = [_FIRST_WEIGHT.get(node, 0) for node in tableau.nodes]
        rows = [
            [Term(w, states[0], 1), *phis(row, w)] for row, w in zip(tableau.weights, firsts, strict=True)
        ]
        error = phis(tableau.error, _FIRST_WEIGHT[1])
        if probes and estimates:  # the last two stages stand at one time, so their gap is blind to a source
            probe, vectors = vectors, vectors + 1
            error.append(Term(_FIRST_WEIGHT[1] + 3, probe, 2))
    stages = tuple(map(Stage, states, slopes, (_used([*row, Term(ONE, states[0])]) for row in rows)))
    return Program(states[0], stages[1:], vectors, _used(error) if estimates else (), probe)


@functools.cache
def in_pieces(whole: Program) -> tuple[Program, ...]:
    """The sum of each stage alone, and then the error, for a caller who takes the slopes between them."""
    sums = [Stage(stage.result, -1, stage.terms) for stage in whole.stages]
    unchanged = sums[-1]._replace(terms=(Term(ONE, sums[-1].state),))
    return (
        *(Program(whole.start, (stage,), whole.vectors) for stage in sums),
        Program(whole.start, (unchanged,), whole.vectors, whole.error),
    )


@functools.cache
def recording(tableau: ModalTableau) -> Program:
    """A step from the state alone. It keeps the points at which it takes `F'`, in its last vectors."""
    step = program(tableau, False, False, False)
    *sloped, last = FIRST_SLOPE.stages + step.stages
    stages = [stage._replace(points=i) for i, stage in enumerate(sloped, step.vectors)]
    return Program(STATE, (*stages, last._replace(slope=-1)), step.vectors + len(sloped))


@functools.cache
def adjoint(step: Program, keeps_slopes: bool) -> Adjoint:
    """The transpose of a `recording`. Its first vectors are the points, and then comes the cotangent of the new
    state. The last takes that of the old one."""
    seed = len(step.stages) - 1
    numbers, stages, by_stage, by_slope = itertools.count(seed + 1), list[Stage](), list[int](), list[int]()
    uses = collections.defaultdict(list, {NEW_STATE: [Term(ONE, seed)]})

    def add_up(terms: list[Term]) -> int:
        stages.append(Stage(next(numbers), -1, _used(terms)))
        return stages[-1].state

    for i, stage in reversed(list(enumerate(step.stages))):
        terms = uses.pop(stage.state, [])
        if stage.slope >= 0:
            by_slope.append(next(numbers) if keeps_slopes else -1)
            stages.append(Stage(by_slope[-1], next(numbers), _used(uses.pop(stage.slope)), points=i))
            terms.append(Term(ONE, stages[-1].slope))
        by_stage.append(add_up(terms) if len(terms) > 1 else terms[0].vector)
        for term in stage.terms:
            uses[term.vector].append(term._replace(vector=by_stage[-1]))
    vectors = add_up(uses[STATE]) + 1
    return Adjoint(Program(seed, tuple(stages), vectors, is_adjoint=True), by_stage[::-1], by_slope[::-1])


def _used(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Grouped by weight. `ONE` comes last, so that a step's change is rounded into the state only once."""
    return tuple(sorted((term for term in terms if term.coefficient), key=lambda term: -term.weight))
