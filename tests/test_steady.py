import math

import numpy as np
import oracle
import pytest
import scipy.optimize
import scipy.special
import torch

import acfast as ac
from acfast import ops


def residual(u, grid, equation):
    mu = oracle.chemical_potential(u, grid, equation.eps, equation.potential)
    return abs(mu - mu.mean() * getattr(equation, "conserve", True)).max()


def interfaces(u):
    return (np.diff(np.sign(oracle.array(u))) != 0).sum(-1).tolist()


@pytest.mark.parametrize(("n", "eps"), [(100, 0.05), (256, 0.01), (128, 0.1)])
def test_saddles_and_nearly_free_interfaces_are_kept(n, eps):
    grid, equation = ac.Grid(n, (-1, 1), "neumann"), ac.AllenCahn(eps)
    x = grid.points(0)
    u = ac.steady_state(
        equation, grid, torch.stack([(math.pi * x).cos(), (math.pi * x).sin(), (8 * x - 3).tanh()])
    )
    assert residual(u, grid, equation) < 1e-12
    assert interfaces(u) == [2, 1, 1]


def test_a_wide_interface_is_a_jacobi_function():
    grid, eps = ac.Grid(32, bc="dirichlet", spectral=True), 0.25
    m = scipy.optimize.brentq(
        lambda m: 2 * eps * math.sqrt(1 + m) * scipy.special.ellipk(m) - 1, 0, 0.99, xtol=1e-15
    )
    exact = (
        math.sqrt(2 * m / (1 + m))
        * scipy.special.ellipj(grid.points(0).numpy() / (eps * math.sqrt(1 + m)), m)[0]
    )
    np.testing.assert_allclose(ac.steady_state(ac.AllenCahn(eps), grid, np.full(32, 1e-9)), exact, atol=1e-12)


@pytest.mark.parametrize("equation", [ac.AllenCahn(0.05, conserve=True), ac.CahnHilliard(0.05)], ids=str)
@pytest.mark.parametrize("bc", ["periodic", ["neumann", ac.Dirichlet(-1, -1)]], ids=["periodic", "walls"])
def test_a_droplet_keeps_its_mass(equation, bc):
    grid = ac.Grid((24, 24), bc=bc)
    x, y = grid.coords()
    u0 = (0.27 - torch.hypot(x - 0.47, y - 0.52)).sign()
    u = ac.steady_state(equation, grid, u0)
    assert residual(u, grid, equation) < 1e-12
    assert abs(u.mean() - u0.mean()) < 1e-14
    assert u.max() > 0.9


def test_noise_coarsens_to_the_end_in_the_kind_and_dtype_given():
    grid, eps = ac.Grid((24, 24), bc="neumann"), np.array([[0.05], [0.07]])
    u = ac.steady_state(ac.AllenCahn(eps), grid, ac.initial.noise(grid, (2, 2), 0).numpy())
    assert (type(u), u.dtype, u.shape) == (np.ndarray, np.float32, (2, 2, 24, 24))
    assert abs(ops.chemical_potential(u, grid, eps)).max() < 2e-6


def test_a_source_and_a_logarithmic_potential():
    grid, potential = ac.Grid(32, bc="neumann"), ac.FloryHuggins(0.25, 1)
    equation = ac.AllenCahn(0.08, 2, potential, lambda t, x: x - 0.4)
    u = ac.steady_state(equation, grid, grid.points(0) - 0.5)
    assert (2 * ops.chemical_potential(u, grid, 0.08, potential) - grid.points(0) + 0.4).abs().max() < 1e-11


def test_wells_nearer_to_the_ends_than_floats_can_tell():
    grid = ac.Grid(32, bc="neumann")
    u = ac.steady_state(ac.AllenCahn(0.08, potential=ac.FloryHuggins(0.05, 1)), grid, grid.points(0) - 0.5)
    assert 1 - 1e-15 < u[-1] == -u[0] < 1


def test_what_has_no_equilibrium_raises():
    with pytest.raises(ac.SolverError, match="no equilibrium"):
        ac.steady_state(ac.AllenCahn(0.1, potential=ac.Polynomial([0, 1])), ac.Grid(16), np.zeros(16))
    with pytest.raises(ValueError, match="does not depend on time"):
        ac.steady_state(ac.AllenCahn(0.1, source=lambda t, x: t), ac.Grid(16), np.zeros(16))


@pytest.mark.parametrize(("level", "ripple"), [(0.7, 0), (0.4, 0), (0.4, 1e-3)])
def test_a_symmetry_about_a_rounded_centre_does_not_keep_a_member_from_rest(level, ripple):
    """The line is too short for the ripple to grow."""
    grid = ac.Grid(8, bc="neumann")
    u0 = (level + ripple * torch.cos(torch.pi * grid.coords()[0])).float()
    u = ac.steady_state(ac.AllenCahn(1, potential=ac.DoubleWell((0.1, 0.7), 1e-3)), grid, u0)
    assert (u - level).abs().max() < 1e-7
