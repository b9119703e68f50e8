"""Each scheme against SciPy's integrator, and on every back end."""

import functools
import math
import re

import numpy as np
import oracle
import pytest
import scipy.integrate
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_close

import acfast as ac
from acfast import backend as backends
from acfast.solvers.schemes import TABLEAUS

ORDERS = {
    "auto": 4,
    "etdrk4": 4,
    "sdirk3": 3,
    "ars443": 3,
    "ars222": 2,
    "rkc2": 2,
    "imex-euler": 1,
    "stabilised": 1,
}
EXPLICIT = ["etdrk4", "rkc2", "ars443", "ars222", "imex-euler"]


def source(t, x):
    return torch.cos(2 * t + x)


PROBLEMS = {
    "source": (ac.AllenCahn(0.8, 1.2, source=source), oracle.WALLS),
    "conserved": (ac.AllenCahn(0.8, conserve=True, source=source), "periodic"),
    "cahn-hilliard": (ac.CahnHilliard(0.6, 0.3, ac.DoubleWell((-0.8, 1.1))), "neumann"),
    "conserved-walls": (ac.AllenCahn(0.8, conserve=True), oracle.WALLS),
    "cahn-hilliard-walls": (ac.CahnHilliard(0.6, 0.3), oracle.WALLS),
}


@functools.cache
def solved(name):
    equation, bc = PROBLEMS[name]
    grid = oracle.grid((9,), bc)

    def velocity(t, u):
        mu = oracle.chemical_potential(u, grid, equation.eps, equation.potential)
        if isinstance(equation, ac.CahnHilliard):
            return equation.mobility * oracle.laplacian(mu, oracle.grid((9,), "neumann"))
        rate = -equation.mobility * mu + (source(t, *grid.coords()).numpy() if equation.source else 0)
        return rate - rate.mean() * equation.conserve

    u0 = 0.7 * np.sin(np.arange(9.0))
    return (
        equation,
        grid,
        u0,
        scipy.integrate.solve_ivp(velocity, (0.5, 1.5), u0, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1],
    )


def error(name, **options):
    equation, grid, u0, exact = solved(name)
    u = ac.simulate(equation, grid, u0, 1.5, t_start=0.5, **options).u[-1]
    if getattr(equation, "conserve", True):
        assert abs(u.mean() - u0.mean()) < 1e-15
    return np.linalg.norm(u - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("scheme", ac.solvers.SCHEMES)
@pytest.mark.parametrize("name", ["source", "conserved", "cahn-hilliard"])
def test_order(name, scheme):
    coarse, fine = (error(name, dt=dt, scheme=scheme) for dt in (1 / 24, 1 / 48))
    assert math.log2(coarse / fine) == pytest.approx(ORDERS[scheme], abs=0.25)


@pytest.mark.parametrize("scheme", [*EXPLICIT, "sdirk3"])
def test_the_error_follows_rtol(scheme):
    loose, tight = (error("cahn-hilliard", scheme=scheme, rtol=rtol) for rtol in (1e-3, 1e-5))
    assert tight < loose / 5
    assert tight < 10 * 1e-5 ** (
        ORDERS[scheme] / TABLEAUS[scheme].estimate_order if scheme != "sdirk3" else 1
    )


@pytest.mark.parametrize("name", PROBLEMS)
def test_auto_solves_every_equation(name):
    assert error(name) < 1e-3
    assert error(name, dt=0.05) < 1e-4


def test_a_scheme_that_cannot_do_it_says_so():
    with pytest.raises(ValueError, match="between Dirichlet walls; use 'auto'"):
        error("cahn-hilliard-walls", scheme="ars443")
    with pytest.raises(ValueError, match="needs a dt"):
        error("source", scheme="stabilised")


@pytest.mark.parametrize("shape", [(11, 37), (2, 19, 10), (2, 3, 9, 5)])
def test_the_kernels_take_the_same_steps_as_plain_torch(shape, backend, dtype):
    grid, members = oracle.rotations(shape[1:])[2], torch.linspace(1, 1.5, shape[0], dtype=torch.float64)
    no_flux = ac.Grid(shape[1:], bc=grid.with_walls("neumann").bc, spacing=1, spectral=True)
    u0, sextic = oracle.field(grid, shape[0], dtype=dtype), ac.Polynomial([0, 0.1, -0.5, 0, 0.1, 0, 0.1])
    for equation, where, scheme in [
        (ac.AllenCahn(members, 1 / members), grid, "rkc2"),
        (ac.AllenCahn(1.3, potential=sextic), grid, "rkc2"),
        (ac.AllenCahn(members, source=lambda t, x, *_: 0.1 * t * x.cos()), grid, "etdrk4"),
        (ac.CahnHilliard(1.2, members / 8, sextic), no_flux, "etdrk4"),
        (ac.AllenCahn(1.3), grid, "ars443"),
    ]:
        run = ac.simulate(equation, where, u0, 2, scheme=scheme, rtol=1e-2)
        with backends.use("torch"):
            plain = ac.simulate(equation, where, u0, 2, scheme=scheme, rtol=1e-2)
        assert run.steps == plain.steps > 1
        assert_close(run.u, plain.u, 256, context=scheme)


@pytest.mark.parametrize("shape", [(5, 16), (6, 17), (4, 3, 16), (3, 1, 16)], ids=str)
def test_periodic_axes_share_the_weights_of_mirrored_modes(shape, backend):
    grid = ac.Grid(shape, spacing=1, spectral=True)
    u0, eps = 0.7 * oracle.field(grid, 2), torch.tensor([1.0, 1.3], dtype=torch.float64)
    for potential in (ac.FloryHuggins(0.8, 1.2), ac.Potential(lambda u: torch.cos(2 * u) / 4)):
        run = ac.simulate(ac.AllenCahn(eps, potential=potential), grid, u0, 0.2, rtol=1e-2)
        with backends.use("torch"):
            plain = ac.simulate(ac.AllenCahn(eps, potential=potential), grid, u0, 0.2, rtol=1e-2)
        assert_close(run.u, plain.u, 256)


@pytest.mark.parametrize(
    ("shape", "scheme"),
    [
        ((1, 64), "etdrk4"),
        ((11, 13), "ars443"),
        ((2, 5, 19), "ars222"),
        ((2, 3, 4, 9), "etdrk4"),
        ((2, 16), "stabilised"),
    ],
    ids=str,
)
def test_the_fused_adjoint_agrees_with_autograd(shape, scheme, backend):
    grid = oracle.grid(shape[1:], oracle.WALLS)
    inputs = (
        oracle.field(grid, shape[0]),
        torch.linspace(1, 1.5, shape[0]).double(),
        torch.tensor(0.8).double(),
    )
    cotangent = oracle.field(grid, shape[0])

    def gradients(wanted):
        u0, eps, mobility = (x.clone().requires_grad_(i < wanted) for i, x in enumerate(inputs))
        equation = ac.AllenCahn(eps, mobility, source=lambda t, x, *_: t * x.cos())
        u = ac.simulate(equation, grid, u0, 0.2, dt=0.1, scheme=scheme).u[:, -1]
        return torch.autograd.grad(u, (u0, eps, mobility)[:wanted], cotangent)

    with backends.use("torch"):
        expected = gradients(3)
    for wanted in (1, 3):
        torch.testing.assert_close(gradients(wanted), expected[:wanted], rtol=1e-11, atol=1e-12)


def test_fused_steps_have_second_and_batched_derivatives():
    grid = oracle.grid((6,), oracle.WALLS)

    def run(u0, eps, height):
        return ac.simulate(ac.AllenCahn(eps, source=lambda t, x: height * x), grid, u0, 0.2, dt=0.1).u[-1]

    inputs = [x.requires_grad_() for x in (oracle.field(grid), *torch.tensor([1.1, 0.3]).double())]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("shape", [(70, 600), (3, 150, 140), (1, 30, 33, 35)])
@pytest.mark.parametrize("scheme", ["etdrk4", "rkc2"])
def test_adaptive_runs_do_not_depend_on_the_thread_count(shape, scheme, threads):
    grid, runs = oracle.rotations(shape[1:])[0], []
    u0 = oracle.field(grid, shape[0])
    for count in (1, 3):
        threads(count)
        runs.append(ac.simulate(ac.AllenCahn(1.3), grid, u0, 0.2, scheme=scheme, rtol=1e-2).u)
    assert torch.equal(*runs)


@pytest.mark.parametrize("scheme", EXPLICIT)
@pytest.mark.parametrize("equation", [ac.AllenCahn(3.0), ac.CahnHilliard(1.0), ac.CahnHilliard(4.0)], ids=str)
def test_the_largest_stable_step_is_stable(scheme, equation):
    grid, u0 = ac.Grid(32, spacing=1), 1 + 1e-6 * np.random.default_rng(0).normal(size=32)
    with pytest.raises(ValueError, match="largest stable step") as refusal:
        ac.simulate(equation, grid, u0, 1e6, dt=1e6, scheme=scheme)
    dt = float(re.search(r"step is (\S+)", str(refusal.value))[1])
    assert abs(ac.simulate(equation, grid, u0, 200 * dt, dt=dt, scheme=scheme).u[-1] - 1).max() < 2e-6


@pytest.mark.parametrize("scheme", TABLEAUS)
def test_an_equilibrium_does_not_drift_with_the_step(scheme):
    grid, equation = ac.Grid(40, bc=ac.Dirichlet(-1, 0.5)), ac.AllenCahn(0.06)
    u = ac.steady_state(equation, grid, np.linspace(-1, 0.5, 40))
    for dt in (0.01, 0.8):
        assert abs(ac.simulate(equation, grid, u, 20 * dt, dt=dt, scheme=scheme).u[-1] - u).max() < 1e-12


@given(
    dt=st.floats(1e-2, 1e9),
    amplitude=st.floats(0.01, 0.9),
    potential=st.sampled_from(
        [ac.DoubleWell(), ac.Polynomial([0, 0, -1.5, 0, 0, 0, 0.5]), ac.FloryHuggins(0.4, 1)]
    ),
    bc=st.sampled_from(oracle.BOUNDARIES),
    equation=st.sampled_from([ac.AllenCahn, ac.CahnHilliard]),
)
def test_the_stabilised_scheme_keeps_the_bounds_and_lowers_the_energy(dt, amplitude, potential, bc, equation):
    grid = oracle.grid((8, 6), "neumann" if equation is ac.CahnHilliard and bc == oracle.WALLS else bc)
    u0 = amplitude * oracle.field(grid, 2)
    run = ac.simulate(
        equation(2.5, 1, potential), grid, u0, 12 * dt, dt=dt, save_every=dt, scheme="stabilised"
    )
    assert (run.energy.diff() <= 1e-12 * run.energy.abs().max()).all()
    assert equation is ac.CahnHilliard or run.u.abs().max() <= potential.minima()[-1] + 1e-12
