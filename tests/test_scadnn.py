"""ES-ScaDNN's steady states, against closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, special

import acfast as ac
from acfast.nn import scadnn

pytestmark = pytest.mark.filterwarnings("error::acfast.nn.scadnn.SteadyStateWarning")

LINE = ac.Grid(200, (-1, 1), "neumann")
X = torch.linspace(-1, 1, 1001, dtype=torch.float64)
TENSION = math.sqrt(8) / 3
ROUGH = {"min_change": 1e-7}  # enough for 1e-4 in L∞, in half the time


def profile(distance, eps):
    return torch.tanh(distance / (math.sqrt(2) * eps))


def miss(result, expected):
    return float((result.model(X[:, None]).detach() - expected).abs().max())


def test_the_default_meets_its_goal_on_a_case_of_the_paper():
    result = scadnn.solve(ac.AllenCahn(0.05), LINE, lambda x: torch.cos(math.pi * x))
    assert result.converged
    assert result.residual < 1e-4
    assert result.energy == pytest.approx(2 * TENSION * 0.05, rel=1e-6)
    assert miss(result, profile(0.5 + X, 0.05) * profile(0.5 - X, 0.05)) < 2e-4
    torch.testing.assert_close(result.u, result.model(LINE.points(0)[:, None]))


@pytest.mark.parametrize(
    "initial", [0.31 - LINE.points(0).numpy(), lambda x: (0.31 - x).sign()], ids=["array", "step"]
)
def test_an_interface_stays_where_the_initial_field_has_it(initial):
    result = scadnn.solve(ac.AllenCahn(0.08), LINE, initial, **ROUGH)
    assert miss(result, profile(0.31 - X, 0.08)) < 2e-4
    assert isinstance(result.u, torch.Tensor if callable(initial) else np.ndarray)


def test_a_periodic_axis_keeps_an_interface_at_its_seam():
    grid = ac.Grid(200, (-1, 1))
    result = scadnn.solve(ac.AllenCahn(0.07), grid, lambda x: torch.sin(math.pi * (x + 0.002)), **ROUGH)
    assert miss(result, math.prod(profile(X + 0.002 - k, 0.07) for k in (-1, 0, 1)).neg()) < 3e-4


@pytest.mark.parametrize(("eps", "waves"), [(0.5, 0.5), (0.3, 1)])
def test_a_wide_interface_has_the_amplitude_of_the_elliptic_sine(eps, waves):
    m = optimize.brentq(lambda m: eps * math.sqrt(1 + m) * special.ellipk(m) - 0.5 / waves, 0, 1 - 1e-12)
    phase = (X.numpy() + 1) / (eps * math.sqrt(1 + m)) + special.ellipk(m)
    expected = torch.from_numpy(math.sqrt(2 * m / (1 + m)) * special.ellipj(phase, m)[0])
    result = scadnn.solve(ac.AllenCahn(eps), LINE, lambda x: torch.cos(waves * math.pi * (x + 1)))
    assert expected.max() < 0.75
    assert miss(result, expected) < 2e-4


@pytest.mark.parametrize(
    ("potential", "wells"),
    [
        (ac.DoubleWell((100, 130), 0.2), (100, 130)),
        (ac.Polynomial([7 / 3, 0, -1 / 2, 0, 0, 0, 1 / 6]), (-1, 1)),
        (ac.Polynomial(np.polynomial.polynomial.polymul([1, 0, -2, 0, 1], [0.25, 0.1, 0.05])), (-1, 1)),
    ],
    ids=["far wells", "sextic", "lopsided"],
)
def test_an_interface_has_the_tension_of_its_potential(potential, wells):
    eps, floor = 0.2 / (wells[1] - wells[0]), potential(wells[0])
    tension = eps * integrate.quad(lambda u: math.sqrt(2 * abs(potential(u) - floor)), *wells)[0]
    result = scadnn.solve(ac.AllenCahn(eps, potential=potential), LINE, **ROUGH)
    assert result.energy - 2 * floor == pytest.approx(tension, rel=1e-5)


def test_unequal_wells_give_the_critical_nucleus():
    potential = ac.Polynomial([0.25, 0.15, -0.5, 0, 0.25])
    result = scadnn.solve(ac.AllenCahn(0.15, potential=potential), LINE, min_change=1e-6)
    metastable = max(potential.crossings(1))
    turning = optimize.brentq(
        lambda u: potential(u) - potential(metastable), -1, 0.15
    )  # by the first integral
    assert [float(u) for u in result.u.aminmax()] == pytest.approx([turning, metastable], abs=2e-3)


def test_walls_fix_their_values():
    result = scadnn.solve(ac.AllenCahn(0.15), ac.Grid(64, (-1, 1), ac.Dirichlet(1, -1)), **ROUGH)
    assert miss(result, profile(-X, 0.15)) < 3e-4


def test_phases_that_the_walls_turn_round_are_reported():
    grid = ac.Grid(64, (-1, 1), ac.Dirichlet(-1, 1))
    with pytest.warns(scadnn.SteadyStateWarning, match="let go of 1 initial"):
        result = scadnn.solve(ac.AllenCahn(0.2), grid, lambda x: -x, resolution=3, min_change=1e-5)
    assert result.energy == pytest.approx(TENSION * 0.2, rel=1e-3)


def test_one_phase_between_walls_is_not_pushed_into_two():
    grid = ac.Grid(64, (-1, 1), "dirichlet")
    result = scadnn.solve(ac.AllenCahn(0.1), grid, lambda x: 1 - x * x, **ROUGH)
    assert miss(result, profile(1 + X, 0.1) * profile(1 - X, 0.1)) < 3e-4


def test_a_potential_with_one_well_has_its_boundary_layers():
    equation = ac.AllenCahn(0.5, potential=ac.Polynomial([0, 0, 0.5]))
    result = scadnn.solve(equation, ac.Grid(64, (-1, 1), ac.Dirichlet(1, 1)), **ROUGH)
    assert miss(result, torch.cosh(X / 0.5) / math.cosh(2)) < 3e-5


@pytest.mark.parametrize(
    ("grid", "area"),
    [
        (ac.Grid((30, 40), [(0, 1), (1, 2.3)], "neumann"), 1),
        (ac.Grid((30, 30), [(0, 2), (0, 0.7)]), 1.4),
        (ac.Grid((9, 8, 8), [(0, 1), (0, 0.8), (0, 0.9)], ["neumann", "periodic", "neumann"]), 0.72),
    ],
    ids=["walls", "periodic", "3D"],
)
def test_random_weights_lead_to_the_least_interface(grid, area):
    result = scadnn.solve(ac.AllenCahn(0.07), grid, seed=1, min_change=1e-5)
    assert result.u.shape == grid.shape
    assert result.energy == pytest.approx(area * TENSION * 0.07, rel=1e-3)


def test_a_wavy_interface_straightens_about_its_mean():
    grid = ac.Grid((60, 50), bc=["neumann", "periodic"])
    x, y = grid.coords()
    result = scadnn.solve(
        ac.AllenCahn(0.05), grid, x - 0.4 - 0.05 * torch.cos(2 * math.pi * y), min_change=1e-5
    )
    assert (result.u - profile(x - 0.4, 0.05)).abs().max() < 5e-3


def test_interfaces_that_cross_are_kept():
    grid = ac.Grid((40, 40), bc="neumann")
    result = scadnn.solve(ac.AllenCahn(0.1), grid, lambda x, y: (x - 0.5) * (y - 0.5), min_change=1e-5)
    x, y = grid.coords()
    assert torch.equal(result.u > 0, (x - 0.5) * (y - 0.5) > 0)


def test_only_the_interfaces_that_cannot_rest_are_let_go():
    with pytest.warns(scadnn.SteadyStateWarning, match="let go of 1 initial"):
        result = scadnn.solve(ac.AllenCahn(0.1), LINE, lambda x: (x + 0.1) * (0.85 - x), **ROUGH)
    assert (result.converged, result.released) == (True, 1)
    assert miss(result, profile(X + 0.1, 0.1)) < 2e-4


def test_noise_counts_as_no_initial_field():
    result = scadnn.solve(ac.AllenCahn(0.08), LINE, ac.initial.noise(LINE, seed=0), **ROUGH)
    assert result.energy == pytest.approx(TENSION * 0.08, rel=1e-5)


@pytest.mark.parametrize(
    ("eps", "initial"), [(0.8, None), (0.2, lambda x: 0.5)], ids=["too wide", "one phase"]
)
def test_a_collapse_is_reported(eps, initial):
    with pytest.warns(scadnn.SteadyStateWarning, match="collapsed"):
        result = scadnn.solve(ac.AllenCahn(eps), LINE, initial, **ROUGH)
    assert (result.collapsed, result.converged) == (True, False)


def test_too_few_epochs_are_reported_with_the_true_residual():
    with pytest.warns(scadnn.SteadyStateWarning, match="not converged"):
        result = scadnn.solve(ac.AllenCahn(0.1), LINE, epochs=1)
    x = X.clone().requires_grad_()
    u = result.model(x[:, None])
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    mu = u**3 - u - 0.01 * torch.autograd.grad(slope.sum(), x)[0]
    assert not result.converged
    assert result.residual == pytest.approx(mu.square().mean().sqrt().item(), rel=0.01)
