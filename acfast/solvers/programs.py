"""Turns a table into the sums that make up a step on the modes. csrc/core/runge_kutta.h describes their form."""

import functools
from typing import NamedTuple

from acfast.solvers.schemes import ExponentialTableau, ImexTableau, Row

STATE, SLOPE, NEW_SLOPE = 0, 1, 3
"""A step starts in the vectors 0 and 1, and ends in 2 and 3. The two pairs change places after each."""

_FIRST_WEIGHT = {0.5: 0, 1: 3}  # of each node, as `Exponentials` in that file orders them


class Term(NamedTuple):
    weight: int
    vector: int
    coefficient: float


class Stage(NamedTuple):
    """The vectors that take the stage and the modes of `F'` at it, or -1; and what it adds to the old state."""

    state: int
    slope: int
    terms: tuple[Term, ...]


class Program(NamedTuple):
    """`probe` is a vector in which the error expects the source's third difference over the step, or -1."""

    start: int
    stages: tuple[Stage, ...]
    error: tuple[Term, ...]
    probe: int
    vectors: int
    code: tuple[float, ...]


@functools.cache
def program(
    tableau: ImexTableau | ExponentialTableau, estimates: bool, probes: bool, swapped: bool
) -> Program:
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
    stages = list(map(Stage, states, slopes, map(_used, rows)))
    return _encoded(states[0], stages[1:], _used(error) if estimates else (), probe, vectors)


def _used(terms: list[Term]) -> tuple[Term, ...]:
    return tuple(sorted(term for term in terms if term.coefficient))


def _encoded(start: int, stages: list[Stage], error: tuple[Term, ...], probe: int, vectors: int) -> Program:
    code: list[float] = [start]
    for state, slope, terms in (*stages, Stage(-1, -1, error)):
        code += [state, slope, len(terms), *(number for term in terms for number in term)]
    return Program(start, tuple(stages), error, probe, vectors, tuple(map(float, code)))


FIRST_SLOPE = _encoded(STATE, [Stage(-1, SLOPE, ())], (), -1, 2)
"""What a run needs before its first step."""
