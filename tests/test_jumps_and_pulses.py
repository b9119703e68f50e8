"""A source that changes suddenly is never stepped over."""

import math

import numpy as np
import pytest
import reference
import torch
from flows import EQUATIONS, QUARTIC, largest_error, line, relative_error, waves

import acfast as ac


def formula(text):
    return ac.data.Formula(text, ("t", "x"))


JUMPS = {"function": lambda t, x: 0.01 * (t > 6.61), "formula": formula("0.01 * (t > 6.61)")}


@pytest.mark.parametrize("source", JUMPS)
@pytest.mark.parametrize(
    ("potential", "scheme", "dtype"),
    [
        (QUARTIC, "auto", torch.float64),
        (QUARTIC, "auto", torch.float32),
        *((ac.DoubleWell(), name, torch.float64) for name in ("auto", "etdrk4", "rkc2", "sdirk3", "ars443")),
    ],
)
def test_a_jump_wakes_a_field_of_zeros(source, potential, scheme, dtype):
    grid, equation = line(16), ac.AllenCahn(1, potential=potential, source=JUMPS[source])
    run = ac.simulate(equation, grid, torch.zeros(16, dtype=dtype), 10, save_every=0.5, scheme=scheme)
    problem = reference.Problem("allen-cahn", grid, 1, source=lambda t: 0.01 * (t > 6.61), breaks=(6.61,))
    assert relative_error(run.u, problem.solve(np.zeros(16), run.t)) < 1e-3


@pytest.mark.parametrize(
    "source",
    [
        lambda t, x: 0.4 * x.cos() * ((t > 0.61) - 2 * (t > 1.37)),
        formula("0.4*cos(x)*((t > 0.61) - 2*(t > 1.37))"),
    ],
    ids=["function", "formula"],
)
@pytest.mark.parametrize(
    ("kind", "walls", "scheme"),
    [
        ("allen-cahn", "periodic", "auto"),
        ("allen-cahn", "dirichlet", "sdirk3"),
        ("conserved", "neumann", "auto"),
        ("conserved", "dirichlet", "auto"),
    ],
)
def test_the_error_through_jumps_falls_with_rtol(source, kind, walls, scheme):
    grid = line(24, walls)
    problem = reference.Problem(
        kind, grid, 1, source=lambda t: source(t, grid.points(0)).numpy(), breaks=(0.61, 1.37)
    )
    expected = problem.solve(waves(grid), [0, 1, 2], rtol=1e-9)
    for rtol, allowed in ((1e-4, 1e-3), (1e-7, 8e-6)):
        equation = EQUATIONS[kind](1, source=source)
        run = ac.simulate(equation, grid, waves(grid), 2, save_every=1, rtol=rtol, scheme=scheme)
        assert relative_error(run.u, expected) < allowed, rtol


# Each lasts about one unit of time, and is strong enough to lift the field from one well to the other.
PULSES = [
    "3 * ((t > 205.3) & (t < 206.3))",
    "3 * ((t > 205.3) - (t > 206.3))",
    "3 - 3 * ((t <= 205.3) | (t >= 206.3))",
    "where(abs(t - 205.8) < 0.5, 3, 0)",
    "3 * ((t - 205.3) * (206.3 - t) > 0)",
    "1.5 * (sign(t - 205.3) - sign(t - 206.3))",
    "3 * (floor(t - 205.3) >= 0) * (ceil(t - 206.3) <= 0)",
    "max(0, 6 - 12 * abs(t - 205.8))",
    "6 * exp(-((t - 205.8) / 0.3)^2)",
    "6 * sech((t - 205.8) / 0.2)",
    "1.5 * (tanh((t - 205.3) / 0.01) - tanh((t - 206.3) / 0.01))",
    "3 * (abs(t - 205.8 - x / 100) < 0.5)",
    "2000 * ((t > 205.3) & (t < 205.301))",
]
PERIODIC_PULSES = ["3 * (t % 3006.3 > 3005.3)", "3 * (sin(t / 1310) > 0.9999999)"]


@pytest.mark.parametrize(
    ("text", "t_end"), [(PULSES[0], 1000), *((text, 5000) for text in PULSES + PERIODIC_PULSES)]
)
def test_a_brief_pulse_flips_the_field(text, t_end):
    run = ac.simulate(ac.AllenCahn(1, source=formula(text)), line(8), -np.ones(8), t_end)
    assert largest_error(run.u[-1], 1) < 1e-3


@pytest.mark.parametrize("text", PULSES[::2])
def test_a_brief_pulse_decides_the_steady_state(text):
    u = ac.steady_state(ac.AllenCahn(1, source=formula(text)), line(8), -np.ones(8))
    assert largest_error(u, 1) < 1e-12


@pytest.mark.parametrize(
    ("kind", "walls", "scheme", "dtype"),
    [
        ("allen-cahn", "neumann", "auto", torch.float32),
        ("allen-cahn", "periodic", "etdrk4", torch.float64),
        ("allen-cahn", "periodic", "rkc2", torch.float64),
        ("allen-cahn", ac.Dirichlet(-1, -1), "sdirk3", torch.float64),
        ("conserved", "neumann", "auto", torch.float64),
    ],
)
def test_a_local_pulse_has_the_right_effect(kind, walls, scheme, dtype):
    grid, source = line(32, walls), formula("exp(-(x - 7)^2 / 4) * ((t > 205.3) & (t < 205.8))")
    equation = EQUATIONS[kind](1, source=source)
    run = ac.simulate(equation, grid, -torch.ones(32, dtype=dtype), 206, scheme=scheme)
    problem = reference.Problem(
        kind, grid, 1, source=lambda t: source(t, grid.points(0)).numpy(), breaks=(205.3, 205.8)
    )
    expected = problem.solve(-np.ones(32), [0, 206])
    assert largest_error(run.u, expected) < 5e-3 * np.ptp(expected)


def test_the_steady_state_is_that_of_the_source_after_its_last_jump():
    u = ac.steady_state(ac.AllenCahn(1, source=formula("6 * (t > 5000)")), line(8), -np.ones(8))
    assert largest_error(u, 2) < 1e-12


@pytest.mark.parametrize(
    "source",
    [
        lambda t, x: 0.1 * math.sin(t),
        lambda t, x: x * math.exp(-((t - 50) ** 2)),
    ],
    ids=["sine", "gaussian"],
)
def test_steady_state_refuses_a_python_function_of_time(source):
    with pytest.raises(ValueError, match="time"):
        ac.steady_state(ac.AllenCahn(1, source=source), line(8), -np.ones(8))


@pytest.mark.parametrize(
    ("source", "rest"),
    [(lambda t, x: 3.0 * (205.3 < t < 206.3), 1.0), (lambda t, x: 6.0 * (t > 1e4), 2.0)],
    ids=["pulse", "late jump"],
)
def test_steady_state_follows_a_python_function_that_only_compares_the_time(source, rest):
    assert ac.steady_state(ac.AllenCahn(1, source=source), line(8), -np.ones(8)) == pytest.approx(rest)


@pytest.mark.parametrize("options", [{}, {"dt": 0.05}, {"scheme": "sdirk3"}], ids=str)
def test_a_source_may_change_its_coordinates_in_place(options):
    def shifting(t, x):
        x -= 0.5
        return x * math.cos(t)

    grid = ac.Grid(16, bc="neumann")
    changing, plain = (
        ac.simulate(ac.AllenCahn(0.1, source=source), grid, waves(grid), 1, **options).u
        for source in (shifting, lambda t, x: (x - 0.5) * math.cos(t))
    )
    assert largest_error(changing, plain) < 1e-12


def test_a_steady_source_may_change_its_coordinates_in_place():
    grid = ac.Grid(16, bc="neumann")
    changing, plain = (
        ac.steady_state(ac.AllenCahn(0.1, source=source), grid, waves(grid))
        for source in (lambda t, x: x.sub_(0.3), lambda t, x: x - 0.3)
    )
    assert largest_error(changing, plain) < 1e-12


@pytest.mark.parametrize(
    "pulse",
    [
        lambda t: np.interp(t, [0, 10, 20, 30, 40, 5050, 5051, 5070, 5071], [0, 0, 0, 0, 0, 0, 3, 3, 0]),
        lambda t: 3 * (np.heaviside(t - 5050, 0.5) - np.heaviside(t - 5070, 0.5)),
        lambda t: np.select([t < 5050, t < 5070], [0.0, 3.0], 0.0),
        lambda t: np.piecewise(t, [t > 5050, t > 5070], [3.0, lambda s: 0 * s]),
        lambda t: np.sum(np.array([-3, 3]) * np.exp(-(((t - np.array([1010.0, 5060])) / 2) ** 2))),
    ],
    ids=["interp", "heaviside", "select", "piecewise", "sum"],
)
def test_a_pulse_in_numpys_schedules_is_found(pulse):
    run = ac.simulate(ac.AllenCahn(1, source=lambda t, x: pulse(t)), line(4), -np.ones(4), 1e6)
    assert run.u[-1] == pytest.approx(1, abs=1e-4)


def test_a_slow_ramp_of_a_uniform_field_takes_long_steps():
    run = ac.simulate(ac.AllenCahn(1, source=lambda t, x: 2e-4 * t), line(4), np.ones(4), 3e4)
    assert run.u[-1] == pytest.approx(2, abs=1e-4)
    assert run.steps < 1000


@pytest.mark.parametrize("variables", [("x", "y"), ("s", "x", "t")])
def test_a_formula_must_take_the_time_first(variables):
    with pytest.raises(ValueError, match="time first"):
        ac.simulate(ac.AllenCahn(1, source=ac.data.Formula("x", variables)), line(4), np.ones(4), 1)


def test_a_frame_just_after_a_ramp_starts_on_a_field_of_zeros_takes_few_steps():
    equation = ac.AllenCahn(
        1, potential=ac.Polynomial([0, 0, 0.5]), source=lambda t, x: np.maximum(t - 2.2, 0)
    )
    run = ac.simulate(equation, line(4), np.zeros(4), 2.2 + 1e-8)
    assert run.u[-1] == pytest.approx(5e-17, rel=1e-3, abs=0)
    assert run.steps < 100
