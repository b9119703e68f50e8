"""Each member of a batch comes out as it does alone."""

import math

import numpy as np
import pytest
import reference
from flows import EQUATIONS, QUARTIC, largest_error, line, noise, relative_error, waves

import acfast as ac

EPS, MOBILITY = np.array([1.0, 0.7, 2.0, 1.0, 1.3]), np.array([1.0, 100.0, 0.01, 3.0, 1.0])


def starts(grid, largest):
    """Smooth, rough, faint, zero, and as far out as the potential allows."""
    return np.stack([waves(grid), noise(grid, 0.9), noise(grid, 1e-7), 0 * waves(grid), waves(grid, largest)])


def assert_members_apart(solve, u0, tolerance=1e-9):
    together = solve(EPS, MOBILITY, u0)
    for k, member in enumerate(together):
        alone = solve(float(EPS[k]), float(MOBILITY[k]), u0[k])
        assert largest_error(member, alone) <= tolerance * np.abs(alone).max(), f"member {k}"


@pytest.mark.parametrize(
    ("kind", "grid", "potential", "scheme"),
    [
        ("allen-cahn", line(), ac.DoubleWell(), "auto"),
        ("allen-cahn", line(24, "dirichlet", spectral=True), ac.DoubleWell(), "auto"),
        ("allen-cahn", ac.Grid((12, 10), bc=["neumann", "periodic"], spacing=0.6), ac.DoubleWell(), "auto"),
        ("allen-cahn", line(), QUARTIC, "auto"),
        ("allen-cahn", line(24, "neumann"), ac.FloryHuggins(0.3, 1), "auto"),
        ("allen-cahn", line(24, "neumann"), ac.DoubleWell(), "rkc2"),
        ("allen-cahn", line(24, "neumann"), ac.DoubleWell(), "sdirk3"),
        ("allen-cahn", line(24, "neumann"), ac.DoubleWell(), "ars443"),
        ("conserved", line(24, "neumann"), ac.Polynomial([0, 0.1, -0.5, 0, 0, 0, 0.2]), "auto"),
        ("cahn-hilliard", line(24), ac.DoubleWell(), "auto"),
        ("cahn-hilliard", line(24, "dirichlet"), ac.DoubleWell(), "auto"),
    ],
)
def test_adaptive_steps(kind, grid, potential, scheme):
    def solve(eps, mobility, u0):
        return ac.simulate(
            EQUATIONS[kind](eps, mobility, potential), grid, u0, 1, save_every=0.5, scheme=scheme
        ).u

    assert_members_apart(solve, starts(grid, 0.9 if isinstance(potential, ac.FloryHuggins) else 4))


@pytest.mark.parametrize(
    "source",
    [
        ac.data.Formula("0.3 * sin(3 * t + x)", ("t", "x")),
        ac.data.Formula("cos(x) * ((t > 0.31) & (t < 0.35))", ("t", "x")),
        lambda t, x: 0.2 * x.cos(),
    ],
    ids=["smooth formula", "pulse formula", "constant function"],
)
@pytest.mark.parametrize("kind", ["allen-cahn", "conserved"])
def test_a_source_that_needs_no_common_time(kind, source):
    def solve(eps, mobility, u0):
        return ac.simulate(EQUATIONS[kind](eps, mobility, source=source), line(24), u0, 1).u

    assert_members_apart(solve, starts(line(24), 4))


def test_members_that_share_their_steps_are_each_accurate():
    grid = line(24)
    u0, pattern = starts(grid, 4), np.cos(reference.coords(grid)[0])
    equation = ac.AllenCahn(EPS, MOBILITY, source=lambda t, x: 0.3 * math.sin(3 * t) * x.cos() + 0.1)
    for k, frames in enumerate(ac.simulate(equation, grid, u0, 1).u):
        problem = reference.Problem(
            "allen-cahn", grid, EPS[k], MOBILITY[k], source=lambda t: 0.3 * math.sin(3 * t) * pattern + 0.1
        )
        assert relative_error(frames, problem.solve(u0[k], [0, 1])) < 1e-3, f"member {k}"


@pytest.mark.parametrize("potential", [ac.DoubleWell(), QUARTIC], ids=["built in", "function"])
@pytest.mark.parametrize(
    ("kind", "grid"),
    [
        ("allen-cahn", line()),
        ("allen-cahn", line(24, "dirichlet", spectral=True)),
        ("conserved", line(24, "neumann")),
        ("cahn-hilliard", line()),
    ],
)
def test_one_member_far_outside_the_wells_does_not_slow_the_stabilised_others(kind, grid, potential):
    def solve(eps, mobility, u0):
        return ac.simulate(
            EQUATIONS[kind](eps, mobility, potential), grid, u0, 2, dt=0.2, scheme="stabilised"
        ).u

    assert_members_apart(solve, starts(grid, 5))


@pytest.mark.parametrize("kind", EQUATIONS)
def test_steady_states(kind):
    grid = line(16, "dirichlet")

    def solve(eps, mobility, u0):
        return ac.steady_state(EQUATIONS[kind](eps, mobility), grid, u0)

    assert_members_apart(solve, starts(grid, 4))
