"""Offsets, units, float32 and the times of the frames change a result by no more than the input's round-off."""

import numpy as np
import oracle
import pytest
import reference
import torch
from flows import EQUATIONS, SCHEMES, largest_error, line, noise, relative_error, waves

import acfast as ac

ULP = np.finfo(np.float32).eps


@pytest.mark.parametrize(
    ("kind", "walls", "save_every"),
    [("allen-cahn", "periodic", 1e-3), ("conserved", "neumann", 4e-3), ("cahn-hilliard", "periodic", 4e-3)],
)
def test_many_frames_lose_nothing_in_float32(kind, walls, save_every):
    grid = line(64, walls)
    u0 = noise(grid, 1e-3, 0.5).astype(np.float32)
    equation = EQUATIONS[kind](1, potential=ac.DoubleWell((0, 1), 1 / 16))
    frames = ac.simulate(equation, grid, u0, 8, save_every=save_every).u[:: round(1 / save_every)]
    expected = (1 + reference.Problem(kind, grid, 1).solve(2 * u0.astype(float) - 1, range(9))) / 2
    assert relative_error(frames, expected, about=0.5) < 1e-3


def offset_well(name, centre):
    well = ac.DoubleWell((centre - 1, centre + 1))
    functions = {"Potential": ac.Potential(lambda u: ((u - centre) ** 2 - 1) ** 2 / 4), "DoubleWell": well}
    return functions.get(name) or ac.Polynomial(well.coefficients)


@pytest.mark.parametrize(("name", "centre"), [("DoubleWell", 30), ("Polynomial", 100), ("Potential", -100)])
@pytest.mark.parametrize(
    ("kind", "has_walls", "spectral"),
    [
        ("allen-cahn", True, False),
        ("allen-cahn", True, True),
        ("allen-cahn", False, False),
        ("conserved", True, False),
        ("cahn-hilliard", False, False),
    ],
)
def test_wells_far_from_zero_in_float32(name, centre, kind, has_walls, spectral):
    grid, centred = (
        line(64, ac.Dirichlet(value, value) if has_walls else "periodic", 0.25, spectral)
        for value in (centre, 0)
    )
    u0 = (centre + waves(grid)).astype(np.float32)
    run = ac.simulate(EQUATIONS[kind](1, potential=offset_well(name, centre)), grid, u0, 4, save_every=1)
    problem = reference.Problem(kind, centred, 1)
    expected = problem.solve(u0.astype(float) - centre, range(5))
    assert relative_error(run.u.astype(float) - centre, expected) < 1e-3
    np.testing.assert_allclose(run.energy, [16 * problem.mean_energy(0, v) for v in expected], rtol=2e-3)


@pytest.mark.parametrize(("name", "centre"), [("DoubleWell", 30), ("Polynomial", 100)])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_fixed_steps_with_wells_far_from_zero_in_float32(scheme, name, centre):
    def run(u0, centre):
        grid, equation = (
            line(64, ac.Dirichlet(centre, centre), 0.25),
            ac.AllenCahn(1, 1, offset_well(name, centre)),
        )
        return oracle.array(ac.simulate(equation, grid, u0, 2, dt=0.1, scheme=scheme).u) - centre

    u0 = (centre + waves(line(64))).astype(np.float32)
    assert largest_error(run(u0, centre), run(u0.astype(float) - centre, 0)) < 32 * ULP * centre


@pytest.mark.parametrize("kind", EQUATIONS)
def test_a_steady_state_with_wells_far_from_zero_in_float32(kind):
    grid, centred = line(16, ac.Dirichlet(99, 101)), line(16, ac.Dirichlet(-1, 1))
    v0 = np.linspace(-1, 1, 16).round(1)
    equation = EQUATIONS[kind](1, potential=offset_well("Polynomial", 100))
    u = ac.steady_state(equation, grid, (100 + v0).astype(np.float32))
    assert largest_error(u - 100, reference.Problem(kind, centred, 1).solve(v0, [0, 1e6])[-1]) < 1e-3


@pytest.mark.parametrize("mobility", [1e-36, 1e-45, 1e36])
@pytest.mark.parametrize("dt", [None, 0.05])
@pytest.mark.parametrize("kind", EQUATIONS)
def test_the_mobility_only_sets_the_unit_of_time(kind, dt, mobility):
    grid = line(32, "neumann", 1e3)
    u0, time = waves(grid).astype(np.float32), (4e6 if kind == "cahn-hilliard" else 1)
    equation = EQUATIONS[kind](2e3, mobility)
    run = ac.simulate(equation, grid, u0, 3 * time / mobility, dt=dt and dt * time / mobility)
    assert relative_error(run.u, reference.Problem(kind, line(32, "neumann"), 1).solve(u0, [0, 3])) < 1e-3


@pytest.mark.parametrize("dt", [None, 0.3])
@pytest.mark.parametrize(("t_start", "save_every"), [(1e6, 1e-4), (1e9, 1e-2), (1.0, 1e-10)])
def test_a_late_start_keeps_every_frame(t_start, save_every, dt, dtype):
    grid, equation = line(16), ac.AllenCahn(1, 0.02 / save_every)
    u0 = torch.tensor(waves(grid), dtype=dtype)
    times = {"t_start": t_start, "save_every": save_every, "dt": dt and dt * save_every}
    run = ac.simulate(equation, grid, u0, t_start + 100 * save_every, **times)
    np.testing.assert_allclose((run.t - t_start) / save_every, range(101), atol=1e-3)
    assert relative_error(run.u, reference.Problem("allen-cahn", grid, 1, 0.02).solve(u0, range(101))) < 1e-3
