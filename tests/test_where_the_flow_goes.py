"""`steady_state` ends where the flow does, and stays on a saddle only if symmetry holds it there."""

import contextlib
import itertools
import math

import numpy as np
import pytest
import reference
import torch
from flows import EQUATIONS, largest_error, line, noise, waves

import acfast as ac


def test_a_mixture_near_the_spinodal_separates_in_a_square():
    grid = ac.Grid((64, 64))
    u0 = ac.initial.noise(grid, seed=0, mean=0.55)
    u = ac.steady_state(ac.CahnHilliard(0.03), grid, u0)
    assert u.min() < -0.85 < 0.85 < u.max()
    assert abs(u.mean() - u0.mean()) < 1e-6
    assert ac.ops.chemical_potential(u.double(), grid, 0.03).std() < 1e-5


@pytest.mark.parametrize(
    ("kind", "potential", "derivatives", "mean"),
    [
        ("cahn-hilliard", ac.DoubleWell(), reference.DOUBLE_WELL, 0.55),
        ("conserved", ac.DoubleWell(), reference.DOUBLE_WELL, -0.56),
        ("cahn-hilliard", ac.FloryHuggins(0.6, 1), reference.flory_huggins(0.6, 1), 0.6),
    ],
    ids=["cahn-hilliard", "conserved", "logarithmic"],
)
def test_a_mixture_near_the_spinodal_separates_on_a_line(kind, potential, derivatives, mean, dtype):
    grid = line(40, "neumann")
    u0 = torch.tensor(noise(grid, 0.01, mean), dtype=dtype)
    expected = reference.Problem(kind, grid, 1, 1, derivatives).solve(u0, [0, 1e6])[-1]
    assert np.ptp(expected) > 1
    assert largest_error(ac.steady_state(EQUATIONS[kind](1, 1, potential), grid, u0), expected) < 1e-4


@pytest.mark.parametrize(("share", "phase"), [(0.95, 0), (1.05, 1)], ids=["melts", "grows"])
@pytest.mark.parametrize(("spectral", "dtype"), [(False, torch.float64), (True, torch.float32)])
def test_a_nucleus_near_its_critical_radius_melts_or_fills_the_box(share, phase, spectral, dtype):
    """A quarter of the nucleus of PFHub's benchmark 8a, with a critical radius of 10."""
    grid, drive = ac.Grid((30, 30), bc="neumann", spacing=0.8, spectral=spectral), math.sqrt(2) / 60
    potential = ac.Polynomial([0, 0, 1, -2 - 10 * drive, 1 + 15 * drive, -6 * drive])
    u0 = (1 - torch.tanh((torch.hypot(*grid.coords()) - 10 * share) / math.sqrt(2))) / 2
    assert largest_error(ac.steady_state(ac.AllenCahn(1, 1, potential), grid, u0.to(dtype)), phase) < 1e-6


@pytest.mark.parametrize(("radius", "phase"), [(2.25, -1), (2.48, 1)], ids=["melts", "grows"])
def test_a_nucleus_under_a_source_melts_or_fills_the_line(radius, phase):
    grid = line(40, "neumann")
    problem = reference.Problem("allen-cahn", grid, 1, source=lambda t: 0.01)
    u0 = np.tanh((radius - reference.coords(grid)[0]) / math.sqrt(2))
    expected = problem.solve(u0, [0, 1e5])[-1]
    assert largest_error(expected, phase) < 0.01
    assert (
        largest_error(ac.steady_state(ac.AllenCahn(1, source=lambda t, x: 0.01), grid, u0), expected) < 1e-7
    )


@pytest.mark.parametrize(("kind", "mean"), [("allen-cahn", 0), ("conserved", 0.2), ("cahn-hilliard", 0.2)])
@pytest.mark.parametrize("spectral", [False, True], ids=["differences", "spectral"])
def test_a_uniform_mixture_stays_unless_it_is_disturbed(kind, mean, spectral):
    grid, equation = line(14, "neumann", spectral=spectral), EQUATIONS[kind](1)
    assert largest_error(ac.steady_state(equation, grid, np.full(14, float(mean))), mean) < 1e-14
    u0 = mean + 1e-9 * (np.cos(math.pi * reference.coords(grid)[0] / 7) + 0.5)
    expected = reference.Problem(kind, grid, 1).solve(u0, [0, 1e5])[-1]
    assert largest_error(expected, mean) > 0.5
    assert largest_error(ac.steady_state(equation, grid, u0), expected) < 1e-6


@pytest.mark.parametrize("shape", [(16,), (16, 4)], ids=str)
def test_a_front_in_the_middle_stays_unless_it_is_disturbed(shape):
    grid, equation = ac.Grid(shape, bc="neumann", spacing=0.5), ac.AllenCahn(1)
    u0 = np.tanh(reference.coords(grid)[0].reshape(shape) - 4)
    saddle = ac.steady_state(equation, grid, u0)
    problem = reference.Problem("allen-cahn", grid, 1)
    assert largest_error(saddle, -saddle[::-1]) < 1e-9
    assert largest_error(problem.rate(0, saddle.ravel()), 0) < 1e-12
    assert 1e-4 < problem.growth_rate(saddle.ravel()) < 1e-2
    for sign in (-1, 1):
        assert largest_error(ac.steady_state(equation, grid, u0 + sign * 1e-9), sign) < 1e-12


@pytest.mark.parametrize("kind", EQUATIONS)
def test_a_potential_with_a_kink_gives_an_answer_or_an_error_soon(kind):
    calls = itertools.count()

    def kinked(u):
        if next(calls) > 20_000:
            pytest.fail("the search does not end")
        return u.abs()

    grid = line(16)
    u0 = waves(grid) - waves(grid).mean()
    with contextlib.suppress(ac.SolverError):
        assert largest_error(ac.steady_state(EQUATIONS[kind](1, 1, ac.Potential(kinked)), grid, u0), 0) < 1e-3
