"""A default run keeps its stated error where that is hard: faint, rough and local features, poles and long runs."""

import functools
import math

import numpy as np
import pytest
import reference
import scipy.integrate
import scipy.sparse
import torch
from flows import EQUATIONS, largest_error, line, noise, relative_error

import acfast as ac

MIXING = {
    "regular solution": lambda c: c * c.log() + (1 - c) * (1 - c).log() + 3 * c * (1 - c),
    "xlogy": lambda c: torch.xlogy(c, c) + torch.xlogy(1 - c, 1 - c) + 3 * c * (1 - c),
    "log1p": lambda c: c * c.log() + (1 - c) * (-c).log1p() + 3 * c * (1 - c),
}
REGULAR = ac.Potential(MIXING["regular solution"])


@pytest.mark.parametrize("name", MIXING)
def test_a_faint_wave_grows_in_the_regular_solution(name):
    grid = line(64)
    wave = np.cos(10 * math.pi * reference.coords(grid)[0] / 32)
    run = ac.simulate(ac.CahnHilliard(1, 1, ac.Potential(MIXING[name])), grid, 0.5 + 1e-5 * wave, 3)
    assert (run.u[-1] - 0.5) @ wave / (1e-5 * wave @ wave) == pytest.approx(19.90, rel=1e-3)


@pytest.mark.filterwarnings("error:the grid is too coarse")
@pytest.mark.parametrize(
    ("kind", "walls", "scheme"),
    [
        ("allen-cahn", "neumann", "auto"),
        ("conserved", "periodic", "auto"),
        ("cahn-hilliard", "neumann", "auto"),
        ("cahn-hilliard", "periodic", "sdirk3"),
    ],
)
def test_the_regular_solution_separates(kind, walls, scheme, dtype):
    grid = line(32, walls)
    c0 = torch.tensor(0.5 + 0.05 * np.cos(math.pi * reference.coords(grid)[0] / 4), dtype=dtype)
    run = ac.simulate(EQUATIONS[kind](1, 1, REGULAR), grid, c0, 4, save_every=1, scheme=scheme)
    # In v = 2c - 1 this is the Flory-Huggins potential.
    problem = reference.Problem(kind, grid, 0.5, 4, reference.flory_huggins(1, 1.5))
    expected = problem.solve(2 * c0.double() - 1, range(5))
    assert np.ptp(expected[-1]) > 0.8
    assert relative_error(2 * run.u.double() - 1, expected) < 1e-3


@functools.cache
def quench_on_a_fine_line(seed):
    """The start and the end, by a sparse Jacobian."""
    grid = ac.Grid(1024)
    u0, diffusion = noise(grid, 1, seed=seed), scipy.sparse.csc_array(0.05**2 * reference.laplacian(grid)[0])
    options = {"jac": lambda t, u: diffusion + scipy.sparse.diags_array(1 - 3 * u * u), "t_eval": [1]}
    run = scipy.integrate.solve_ivp(
        lambda t, u: diffusion @ u + u - u**3, (0, 1), u0, "Radau", rtol=1e-8, atol=1e-9, **options
    )
    return u0, run.y.T


@pytest.mark.parametrize("seed", [0, 1])
def test_strong_noise_on_a_fine_line(seed, dtype):
    u0, expected = quench_on_a_fine_line(seed)
    run = ac.simulate(ac.AllenCahn(0.05), ac.Grid(1024), torch.tensor(u0, dtype=dtype), 1)
    assert relative_error(run.u[1:], expected) < 1e-3


def allowed(rtol):
    """The error of a run falls somewhat more slowly than that of a step."""
    return 1e-3 * (rtol / 1e-4) ** 0.7


def test_the_error_from_strong_noise_on_a_fine_line_falls_with_rtol():
    u0, expected = quench_on_a_fine_line(0)
    run = ac.simulate(ac.AllenCahn(0.05), ac.Grid(1024), u0, 1, rtol=1e-7)
    assert relative_error(run.u[1:], expected) < allowed(1e-7)


@pytest.mark.parametrize(
    ("kind", "walls", "spectral", "scheme"),
    [
        ("allen-cahn", "dirichlet", False, "auto"),
        ("allen-cahn", "periodic", True, "auto"),
        ("allen-cahn", "neumann", False, "etdrk4"),
        ("allen-cahn", "neumann", False, "ars443"),
        ("conserved", "neumann", False, "auto"),
        ("cahn-hilliard", "periodic", False, "auto"),
        ("cahn-hilliard", "neumann", True, "auto"),
        ("cahn-hilliard", "dirichlet", False, "auto"),
    ],
)
def test_the_error_from_a_rough_field_falls_with_rtol(kind, walls, spectral, scheme):
    grid = line(96, walls, 0.1, spectral)
    u0 = noise(grid, 1)
    expected = reference.Problem(kind, grid, 1).solve(u0, [0, 1], rtol=1e-9)
    for rtol in (1e-4, 1e-7):
        run = ac.simulate(EQUATIONS[kind](1), grid, u0, 1, rtol=rtol, scheme=scheme)
        assert relative_error(run.u, expected) < allowed(rtol), rtol


@functools.cache
def bump_beside_a_front(kind, n):
    grid = line(n, "neumann")
    x = reference.coords(grid)[0]
    u0 = np.where(x < 32, -1 + 1.9 * np.exp(-(((x - 12) / 3) ** 2)), np.tanh((x - 64) / math.sqrt(2)))
    return u0, reference.Problem(kind, grid, 1).solve(u0, range(0, 31, 3))


@pytest.mark.parametrize("kind", EQUATIONS)
def test_a_bump_collapses_on_time_beside_a_front(kind, dtype):
    u0, expected = bump_beside_a_front(kind, 256)
    run = ac.simulate(
        EQUATIONS[kind](1), line(256, "neumann"), torch.tensor(u0, dtype=dtype), 30, save_every=3
    )
    assert largest_error(run.u, expected) < 5e-3


def test_a_long_quiet_domain_does_not_dilute_the_error_of_a_bump():
    u0, expected = bump_beside_a_front("allen-cahn", 256)
    run = ac.simulate(
        ac.AllenCahn(1), line(8192, "neumann"), np.pad(u0, (0, 8192 - 256), "edge"), 30, save_every=3
    )
    assert largest_error(run.u[:, :256], expected) < 5e-3


@pytest.mark.parametrize(
    ("kind", "shape", "eps", "t_end"),
    [
        ("cahn-hilliard", (64, 64), 0.02, 1e6),
        ("cahn-hilliard", (32,), 0.1, 1e12),
        ("conserved", (16, 16), 0.08, 1e12),
        ("allen-cahn", (32,), 0.1, 1e15),
    ],
)
def test_a_very_long_run_comes_to_rest(kind, shape, eps, t_end):
    grid = ac.Grid(shape, bc="neumann")
    u0 = ac.initial.noise(grid, seed=0)
    u = ac.simulate(EQUATIONS[kind](eps), grid, u0, t_end).u[-1].double()
    assert ac.ops.chemical_potential(u, grid, eps).std() < 1e-3
    assert u.abs().max() > 0.95
    assert kind == "allen-cahn" or abs(u.mean() - u0.mean()) < 1e-6
