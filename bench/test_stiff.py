"""Times each problem that is hard for a solver beside an easy neighbour, and prints the ratio with its goal.

It counts processor time, at one thread. As a script, it takes the rows whose names hold all its arguments:

    python bench/test_stiff.py dirichlet 1280
"""

import functools
import sys
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

import acfast as ac

EPS = 1.5  # in cells


class Row(NamedTuple):
    hard: Callable[[], object]
    neighbour: Callable[[], object]
    goal: float = 4


def start(shape, batch=None, bc="periodic"):
    grid = ac.Grid(shape, bc=bc, spacing=1)
    return grid, ac.initial.noise(grid, batch, seed=0)


def quench(equation, shape, t_end, bc="periodic"):
    return functools.partial(ac.simulate, equation, *start(shape, bc=bc), t_end)


def mixed_mobilities(kind, shape, t_end):
    grid, u0 = start(shape, 2)
    mobilities = [1.0, 1e4]
    return Row(
        lambda: ac.simulate(kind(EPS, torch.tensor(mobilities)), grid, u0, t_end),
        lambda: [ac.simulate(kind(EPS, m), grid, u, t_end) for m, u in zip(mobilities, u0, strict=True)],
        goal=1.5,
    )


def many_lines(kind, n, t_end):
    grid, u0 = start(n, 1000)
    return Row(
        lambda: ac.simulate(kind(EPS), grid, u0, t_end),
        lambda: [ac.simulate(kind(EPS), grid, part, t_end) for part in u0.split(100)],
        goal=1.5,
    )


def an_eps_for_each_line(n, t_end):
    each = torch.linspace(0.99 * EPS, 1.01 * EPS, 1000)
    return Row(
        *(functools.partial(ac.simulate, ac.AllenCahn(eps), *start(n, 1000), t_end) for eps in (each, EPS))
    )


def dirichlet_walls(shape, eps, t_end):
    return Row(*(quench(ac.CahnHilliard(eps), shape, t_end, bc) for bc in ("dirichlet", "neumann")))


def deep_quench(shape, t_end):
    potentials = ac.FloryHuggins(0.3, 1), ac.DoubleWell()
    return Row(
        *(quench(ac.CahnHilliard(EPS, 1, potential), shape, t_end) for potential in potentials), goal=15
    )


def potential_function(kind, shape, t_end):
    potentials = ac.Potential(lambda u: (u * u - 1) ** 2 / 4), ac.DoubleWell()
    return Row(*(quench(kind(EPS, 1, potential), shape, t_end) for potential in potentials))


def constant_source(shape, t_end):
    return Row(
        *(quench(ac.AllenCahn(EPS, source=source), shape, t_end) for source in (lambda *_: 0.01, None))
    )


def awkward_shape(shape, t_end):
    return Row(*(quench(ac.CahnHilliard(EPS), sides, t_end) for sides in (shape, (256, 256))))


def steady_line(n):
    """Beside a run that lasts until only faint saddles are left."""
    equation = ac.CahnHilliard(EPS)
    return Row(functools.partial(ac.steady_state, equation, *start(n)), quench(equation, n, 1e6))


def steady_kink(shape):
    """`abs(u)` may end in an error. It stands beside the quartic, as a function too."""

    def settle(function):
        try:
            return ac.steady_state(ac.AllenCahn(EPS, 1, ac.Potential(function)), *start(shape))
        except ac.SolverError as error:
            return error

    return Row(lambda: settle(torch.abs), lambda: settle(lambda u: (u * u - 1) ** 2 / 4))


CASES = [
    (mixed_mobilities, ac.AllenCahn, (128, 128), 30),
    (mixed_mobilities, ac.AllenCahn, 1024, 100),
    (mixed_mobilities, ac.CahnHilliard, (32, 32), 30),
    (many_lines, ac.AllenCahn, 128, 1e4),
    (many_lines, ac.AllenCahn, 256, 1e3),
    (many_lines, ac.CahnHilliard, 32, 1e4),
    (an_eps_for_each_line, 64, 10),
    (an_eps_for_each_line, 256, 100),
    (dirichlet_walls, 1280, 8, 3e3),
    (dirichlet_walls, 1280, EPS, 100),
    (dirichlet_walls, (64, 64), EPS, 100),
    (deep_quench, 256, 200),
    (deep_quench, (64, 64), 100),
    (deep_quench, (32, 32), 1e3),
    (potential_function, ac.AllenCahn, 256, 100),
    (potential_function, ac.AllenCahn, (256, 256), 30),
    (potential_function, ac.CahnHilliard, (64, 64), 100),
    (constant_source, 256, 3),
    (constant_source, (256, 256), 3),
    (constant_source, (64, 64), 100),
    *((awkward_shape, shape, t_end) for shape in [(65537,), (1, 65536), (3, 21845)] for t_end in (1, 30)),
    (steady_line, 128),
    (steady_line, 512),
    (steady_kink, 64),
    (steady_kink, (16, 16)),
]
ROWS = {
    " ".join(getattr(part, "__name__", str(part)) for part in case): functools.partial(*case)
    for case in CASES
}


def seconds(call):
    """The best of three rounds of at least 0.2 s. A first round that takes a second stands alone."""
    timer = timeit.Timer(call, timer=time.process_time)
    calls, first = timer.autorange()
    return min([first, *timer.repeat(2 * (first < 1), calls)]) / calls


def report(name):
    row, threads = ROWS[name](), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        neighbour, hard = seconds(row.neighbour), seconds(row.hard)
    finally:
        torch.set_num_threads(threads)
    verdict = f"(goal {row.goal:g}x)" + " missed" * (hard > row.goal * neighbour)
    return f"{name:48}{hard:8.3f} s beside {neighbour:7.3f} s {hard / neighbour:7.2f}x {verdict}"


@pytest.mark.parametrize("name", ROWS)
def test_stiff(name, capsys):
    line = report(name)
    with capsys.disabled():
        print(f"\n{line}", end="")


if __name__ == "__main__":
    for name in ROWS:
        if all(word in name for word in sys.argv[1:]):
            print(report(name), flush=True)
