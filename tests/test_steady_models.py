"""Steady states of typed models."""

import math

import numpy as np
import pytest
import torch
from test_stiff_models import QUENCH, laplace, noise

import acfast as ac

LINE = ac.Grid(24, bc="neumann")


def brusselator(B, Du=0.01, Dv=0.01):
    rates = {"u": "1 - (B + 1)*u + u^2*v + Du*laplace(u)", "v": "B*u - u^2*v + Dv*laplace(v)"}
    return ac.Model(rates=rates, parameters={"B": B, "Du": Du, "Dv": Dv})


def test_saddles_that_symmetry_holds_are_those_of_the_built_in_equation():
    grid, equation = ac.Grid(100, (-1, 1), "neumann"), ac.AllenCahn(0.1)
    x = grid.points(0)
    u0 = torch.stack([(math.pi * x).cos(), (math.pi * x).sin(), 0 * x, 1e-9 + 0 * x])
    np.testing.assert_allclose(
        *(ac.steady_state(each, grid, u0) for each in (equation.replace(), equation)), atol=1e-9
    )


def test_a_droplet_keeps_its_mass():
    grid, equation = ac.Grid((60, 60), bc="neumann"), ac.CahnHilliard(0.06)
    x, y = grid.coords()
    u0 = ((0.55 - torch.hypot(x, 1.1 * y)) / 0.085).tanh()
    u = ac.steady_state(equation.replace(), grid, u0)
    np.testing.assert_allclose(u, ac.steady_state(equation, grid, u0), atol=1e-11)
    assert abs(u.mean() - u0.mean()) < 1e-14


def test_a_deep_quench_comes_to_one_chemical_potential():
    c0 = 0.4 + 0.39 * np.tanh(np.arange(24) - 10.2)
    c = ac.steady_state(QUENCH, ac.Grid(24, bc="neumann", spacing=0.5), c0)
    assert np.ptp(np.log(c / (1 - c)) + 8 * (1 - 2 * c) - 4 * laplace(c, 0.5)) < 1e-10
    assert abs(c.mean() - c0.mean()) < 1e-14


def test_a_turing_pattern_grows_from_beside_the_uniform_state():
    u, v = ac.steady_state(brusselator(1.9, 1e-3, 0.02), LINE, {"u": 1 + 1e-9 * noise(24), "v": 1.9}).values()
    assert np.ptp(u) > 1
    np.testing.assert_allclose(1 - 2.9 * u + u**2 * v + 1e-3 * laplace(u, 1 / 24), 0, atol=1e-12)
    np.testing.assert_allclose(1.9 * u - u**2 * v + 0.02 * laplace(v, 1 / 24), 0, atol=1e-12)


def test_a_damped_oscillation_comes_to_rest():
    rest = ac.steady_state(brusselator(1.8), LINE, {"u": 1 + 0.1 * noise(24), "v": 2})
    np.testing.assert_allclose([rest["u"], rest["v"] / 1.8], 1, atol=1e-13)


def test_what_a_reaction_conserves_is_kept():
    model = ac.Model(rates={"a": "laplace(a) - 1e3*a + 2e3*b", "b": "laplace(b) + 1e3*a - 2e3*b"})
    rest = ac.steady_state(model, LINE, {"a": 3 + noise(24), "b": 0})
    np.testing.assert_allclose([rest["a"] / 2, rest["b"]], 1, atol=1e-10)


def test_each_field_counts_in_its_own_size():
    rates = {"n": "1e3*(1e22 - n) + laplace(n)", "p": "p - 1e60*p^3 + 0.01*laplace(p)", "q": "q*(1 - q)"}
    u0 = {"n": 1e22 * (1 + noise(24)), "p": 1e-31 * np.cos(np.pi * LINE.points(0).numpy()), "q": 0}
    rest = ac.steady_state(ac.Model(rates=rates), LINE, u0)
    np.testing.assert_allclose(rest["n"], 1e22, rtol=1e-13)
    np.testing.assert_allclose(
        1e30 * rest["p"], ac.steady_state(ac.AllenCahn(0.1), LINE, 1e30 * u0["p"]), atol=1e-11
    )
    assert not rest["q"].any()


def test_a_field_that_starts_at_zero_is_not_held_there_for_being_small():
    model = ac.Model(rates={"n": "1e22 - n", "T": "1e-50*n - T + laplace(T)"})
    np.testing.assert_allclose(
        ac.steady_state(model, LINE, {"n": 0, "T": np.zeros(24)})["T"], 1e-28, rtol=1e-12
    )


def test_a_limit_cycle_is_an_error_even_from_beside_its_focus():
    with pytest.raises(ac.SolverError, match=r"still oscillating.*limit cycle"):
        ac.steady_state(brusselator(3), LINE, {"u": 1 + 1e-9 * (0.5 + noise(24)), "v": 3})


@pytest.mark.parametrize("rate", ["1", "u + laplace(u)"])
def test_a_model_without_an_equilibrium_is_an_error(rate):
    with pytest.raises(ac.SolverError, match=r"grew without bound.*no equilibrium"):
        ac.steady_state(ac.Model(rates={"u": rate}), LINE, 1 + noise(24))
