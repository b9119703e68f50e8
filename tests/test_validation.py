"""Closed forms and published benchmarks."""

import math
import os

import numpy as np
import pytest
import scipy.io
import torch

import acfast as ac
from acfast.reproduce import validation


def test_a_uniform_field_at_default_settings(dtype):
    run = ac.simulate(ac.AllenCahn(0.1), ac.Grid(32), torch.full((32,), 2.0, dtype=dtype), 1)
    assert run.u[-1].tolist() == pytest.approx([1.054973] * 32, abs=1e-5)


@pytest.mark.parametrize("spectral", [False, True])
def test_uniform_fields_of_every_size_in_one_batch(spectral):
    first = np.array([1e-30, -1e-12, 1e-4, 0.5, 0, -3, 1e6])[:, None]
    run = ac.simulate(
        ac.AllenCahn(0.1), ac.Grid(16, spectral=spectral), first * np.ones(16), 12, save_every=3
    )
    exact = first / np.sqrt(first**2 + (1 - first**2) * np.exp(-2 * run.t))
    np.testing.assert_allclose(run.u[:, 1:, 5], exact[:, 1:], rtol=2e-3)


def test_a_flat_interface_is_the_equilibrium_and_has_its_energy():
    grid, eps = ac.Grid((128, 3), [(-1, 1), (0, 0.03)], "neumann", spectral=True), 0.05
    x = grid.coords()[0]
    u = ac.steady_state(ac.AllenCahn(eps), grid, x.sign())
    assert (u - torch.tanh(x / (math.sqrt(2) * eps))).abs().max() < 1e-8
    assert ac.ops.energy(u, grid, eps) == pytest.approx(0.03 * 2 * math.sqrt(2) * eps / 3, rel=1e-10)


@pytest.mark.parametrize(("ndim", "n", "eps"), [(2, 256, 0.01), (3, 64, 0.02)])
def test_a_ball_shrinks_by_its_curvature(ndim, n, eps):
    assert 0.16 - validation.shrinking_ball(ndim, n, eps)[1][-1] == pytest.approx(0.04, rel=0.03)


def test_pfhub_1a():
    energy = validation.spinodal_decomposition(20).energy[[1, 2, 4]].numpy()
    memphis, moose = np.array([316.42, 297.76, 209.22]), np.array([316.14, 295.74, 215.59])
    assert any((abs(energy / published - 1) < [0.01, 0.01, 0.03]).all() for published in (memphis, moose))


def test_pfhub_7_converges_at_second_order():
    errors = [validation.manufactured_solution(n)[1] for n in (100, 200, 400)]
    assert errors[0] > 4 * errors[1]
    assert math.log2(errors[1] / errors[2]) == pytest.approx(2, abs=0.1)
    assert errors[0] < 7.81e-3  # that of SymPhas


@pytest.mark.skipif("ACFAST_RAISSI_MAT" not in os.environ, reason="ACFAST_RAISSI_MAT does not name the file")
def test_the_solution_of_raissi_et_al():
    published = scipy.io.loadmat(os.environ["ACFAST_RAISSI_MAT"])["uu"].T
    assert np.linalg.norm(validation.raissi_problem().u.numpy() - published) < 1e-8 * np.linalg.norm(
        published
    )


@pytest.mark.parametrize(
    ("equation", "theta", "theta_c"),
    [(ac.AllenCahn, 0.3, 1), (ac.AllenCahn, 0.1, 2), (ac.CahnHilliard, 0.1, 1)],
)
@pytest.mark.parametrize("family", ["noise", "mask"])
def test_a_deep_quench_stays_inside_its_range(equation, theta, theta_c, family, dtype):
    grid = ac.Grid((12, 10), spacing=0.05, bc=["periodic", "neumann"])
    u0 = (0.4 * torch.sin(10.5 * grid.coords()[0] + 0.2)).to(dtype) + ac.initial.noise(
        grid, seed=0, dtype=dtype
    )
    u0, mobility = u0.sign() if family == "mask" else u0, 1 if equation is ac.AllenCahn else 0.03
    run = ac.simulate(equation(0.06, mobility, ac.FloryHuggins(theta, theta_c)), grid, u0, 6, save_every=2)
    assert 0.99 < run.u.abs().max() < 1
    assert (run.energy.diff() < 1e-6).all()
    if equation is ac.CahnHilliard:
        assert (run.u.mean((1, 2)) - u0.mean()).abs().max() < 32 * torch.finfo(dtype).eps
