"""Implicit steps of typed models, against SciPy's solvers and the built-in equations."""

import numpy as np
import pytest
import scipy.integrate
import scipy.ndimage
import scipy.sparse.linalg
import torch

import acfast as ac
from acfast.solvers.implicit import ImplicitStepper
from acfast.systems.jacobian import stencil_values
from acfast.systems.krylov import gmres
from acfast.systems.problem import pose
from acfast.systems.stencils import reach_of, stencils_of

ROBERTSON = ac.Model(
    rates={
        "a": "D*laplace(a) - 0.04*a + 1e4*b*c",
        "b": "D*laplace(b) + 0.04*a - 1e4*b*c - 3e7*b^2",
        "c": "D*laplace(c) + 3e7*b^2",
    },
    parameters={"D": 1e-3},
)
ALLOY = ac.Model(
    energy="c*log(c) + (1 - c)*log(1 - c) + chi*c*(1 - c) + dot(grad(c), grad(c)) + n^2*c",
    rates={"c": "div(c*(1 - c)*grad(mu(c)))", "n": "laplace(n) - mu(n)"},
    parameters={"chi": 2.8},
)
QUENCH = ac.Model(
    energy="c*log(c) + (1 - c)*log(1 - c) + 8*c*(1 - c) + 2*dot(grad(c), grad(c))",
    rates={"c": "laplace(mu(c))"},
)


def noise(shape, width=2.0, seed=0):
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width, mode="wrap")
    return (field - field.mean()) / abs(field - field.mean()).max()


def laplace(u, h):
    """Along the last axis, between Neumann walls."""
    return np.diff(u, 2, prepend=u[..., :1], append=u[..., -1:]) / h**2


def radau(rate, u0, t_end, atol):
    def flat(t, u):
        return np.ravel(rate(t, u.reshape(u0.shape)))

    run = scipy.integrate.solve_ivp(flat, (0, t_end), u0.ravel(), "Radau", rtol=1e-6, atol=atol)
    return run.y[:, -1].reshape(u0.shape)


def posed(model, grid, u0):
    return pose(model, grid, u0, None, (0.0, 1.0))[:2]


def test_gmres_solves_each_member_to_its_own_reduction():
    rng = np.random.default_rng(0)
    matrices = torch.tensor(np.eye(90) + rng.normal(size=(3, 90, 90)) / 11)
    right = torch.tensor(rng.normal(size=(3, 90))) * torch.tensor([[1.0], [1], [0]])
    x, reached, counts = gmres(
        lambda x: (matrices @ x[..., None])[..., 0], right, np.array([1e-12, 0.1, 0.1]), 999
    )
    assert (reached <= [1e-12, 0.1, 0]).all()
    assert counts[0] > 40 > counts[1] > counts[2] == 0
    np.testing.assert_allclose(x[::2], torch.linalg.solve(matrices, right)[::2], atol=1e-9)
    assert 0.05 < (matrices[1] @ x[1] - right[1]).norm() / right[1].norm() <= 0.1


@pytest.mark.parametrize("bc", ["periodic", ["neumann", ac.Dirichlet(0.3, 0.6)]], ids=["periodic", "walls"])
def test_the_stencils_are_the_jacobian(bc):
    grid = ac.Grid((7, 6), bc=bc, spacing=(1, 0.7))
    system, u = posed(ALLOY, grid, {"c": 0.5 + 0.3 * noise(grid.shape, 1), "n": noise(grid.shape, 1, seed=1)})
    direction, image = torch.tensor(noise(u.shape, 0)), torch.zeros_like(u)
    stencils = stencils_of(system.graphs)
    for (row, column, (i, j, _)), values in zip(
        stencils.entries, stencil_values(system, u, 0.0)[0], strict=True
    ):
        image[0, row] += (values * direction[0, column]).roll((-i, -j), (0, 1))
    differences = (system.rate(u + 1e-6 * direction, 0.0) - system.rate(u - 1e-6 * direction, 0.0)) / 2e-6
    np.testing.assert_allclose(image, differences, atol=1e-6)
    assert stencils.reach == reach_of(system.graphs) == 2


def test_robertsons_kinetics_with_diffusion():
    grid = ac.Grid(8, bc="neumann")
    u0 = np.stack([1 + 0.5 * np.cos(np.pi * grid.points(0).numpy()), np.zeros(8), np.zeros(8)])

    def rate(t, u):
        first, second, third = 0.04 * u[0], 1e4 * u[1] * u[2], 3e7 * u[1] ** 2
        return 1e-3 * laplace(u, 1 / 8) + [second - first, first - second - third, third]

    run = ac.simulate(ROBERTSON, grid, dict(zip("abc", u0, strict=True)), 1e3, rtol=1e-3)
    for name, exact in zip("abc", radau(rate, u0, 1e3, 1e-14), strict=True):
        np.testing.assert_allclose(run[name][-1], exact, rtol=1e-3)


def test_van_der_pols_oscillator_through_a_jump():
    grid = ac.Grid(4, bc="neumann")
    model = ac.Model(rates={"u": "v + laplace(u)", "v": "100*(1 - u^2)*v - u"})
    u0 = np.stack([[2.0, 2.1, 1.9, 2.0], np.zeros(4)])
    exact = radau(
        lambda t, y: [y[1] + laplace(y[0], 0.25), 100 * (1 - y[0] ** 2) * y[1] - y[0]], u0, 120, 1e-9
    )
    run = ac.simulate(model, grid, {"u": u0[0], "v": 0}, 120, rtol=1e-3)
    np.testing.assert_allclose([run["u"][-1], run["v"][-1]], exact, rtol=3e-3)


def test_a_fine_cahn_hilliard_line_is_that_of_the_built_in_equation():
    grid, equation, u0 = ac.Grid(2000), ac.CahnHilliard(0.02), 0.1 + 0.3 * noise(2000, 150)
    typed, tuned = (ac.simulate(each, grid, u0, 1e3, rtol=3e-3) for each in (equation.replace(), equation))
    np.testing.assert_allclose(typed.u[-1], tuned.u[-1], atol=1e-2)
    assert abs(typed.u[-1].mean() - 0.1) < 1e-14
    assert typed.steps < 1000


@pytest.mark.parametrize(
    "grid",
    [
        ac.Grid((64, 66)),
        ac.Grid((64, 66), bc=["neumann", ac.Dirichlet(-1, -1)]),
        ac.Grid((9, 12), bc=["periodic", "neumann"]),
        ac.Grid((12, 11, 10), bc="neumann"),
        ac.Grid(32, bc="neumann", spectral=True),
    ],
    ids=["periodic", "walls", "small", "3d", "spectral"],
)
def test_fixed_steps_solve_the_equations_of_the_built_in_ones(grid):
    equation, u0 = ac.CahnHilliard(0.1), noise(grid.shape)
    typed, tuned = (
        ac.simulate(each, grid, u0, 4e-3, dt=2e-3, scheme="sdirk3").u[-1]
        for each in (equation.replace(), equation)
    )
    np.testing.assert_allclose(typed, tuned, atol=1e-9)
    assert abs(typed.mean()) < 1e-15


@pytest.mark.parametrize("shape", [(16,), (64, 64)], ids=["line", "plane"])
@pytest.mark.parametrize("dt", [None, 0.25])
def test_units_do_not_matter(shape, dt):
    rates = {"n": "laplace(n) - 1e3*n*T/K + 1e3*N", "T": "3*laplace(T) + K*(n/N - T/K)", "w": "n*T/N/K*W - w"}
    grid, start = ac.Grid(shape, spacing=1), 1 + 0.5 * noise(shape)

    def final(N, K, W):
        model = ac.Model(rates=rates, parameters={"N": N, "K": K, "W": W})
        run = ac.simulate(
            model, grid, {"n": N, "T": K * start, "w": 0}, 0.5, dt=dt, scheme="sdirk3", rtol=1e-2
        )
        return [run["n"][-1] / N, run["T"][-1] / K, run["w"][-1] / W]

    np.testing.assert_allclose(
        final(2.0**80, 2.0**-30, 2.0**-70), final(1.0, 1.0, 1.0), rtol=1e-9 if dt else 1e-3
    )


def test_a_deep_quench_from_pure_phases_stays_inside_and_keeps_its_mass():
    grid, c0 = ac.Grid(48, spacing=0.5), 1.0 * (np.arange(48) < 20)
    run = ac.simulate(QUENCH, grid, c0, 1e5, rtol=1e-3)
    c = run.u[-1]
    mu = np.log(c / (1 - c)) + 8 * (1 - 2 * c) - 16 * (np.roll(c, 1) - 2 * c + np.roll(c, -1))
    assert np.ptp(mu) < 1e-3
    assert 0 < c.min() < 4e-4
    assert abs(c.mean() - c0.mean()) < 1e-13


def test_a_plane_whose_mobility_varies_widely_gets_factors():
    grid, u0, mobility = ac.Grid((64, 64), spacing=1), noise((64, 64)), np.exp(8 * noise((64, 64), 4))
    model = ac.Model(rates={"u": "-div(M*grad(laplace(u)))"}, coefficients={"M": mobility})
    system, u = posed(model, grid, np.stack([u0, 0 * u0]))
    stage = system.solve_stage(u, 100.0, 0.0, u, 1e-9)
    assert stage.converged.all()
    assert stage.following.keywords["last"].matrix.is_direct.tolist() == [True, False]

    one, points = scipy.sparse.eye_array(4096, format="csr"), np.arange(4096).reshape(64, 64)
    steps = [one[np.roll(points, 1, axis).ravel()] for axis in (0, 1)]
    plain = sum((s - one).T @ (s - one) for s in steps)
    weighted = sum((s - one).T * ((s + one) @ mobility.ravel() / 2) @ (s - one) for s in steps)
    exact = scipy.sparse.linalg.spsolve(one + 100 * weighted @ plain, u0.ravel())
    np.testing.assert_allclose(stage.u[0].flatten(), exact, atol=1e-8)


def test_a_member_does_not_depend_on_the_others():
    grid, chi = ac.Grid(24, spacing=1), np.array([2.5, 4.0])
    u0 = {"c": np.stack([0.4 + 0.3 * noise(24, seed=seed) for seed in (1, 2)]), "n": 0.1}
    both = ac.simulate(ALLOY.with_parameters(chi=chi), grid, u0, 5, scheme="sdirk3", rtol=1e-2)
    alone = ac.simulate(
        ALLOY.with_parameters(chi=2.5), grid, u0 | {"c": u0["c"][0]}, 5, scheme="sdirk3", rtol=1e-2
    )
    np.testing.assert_allclose(both["c"][0], alone["c"], atol=1e-12)


@pytest.mark.parametrize(
    ("keywords", "shape"),
    [
        ({"rates": {"u": "laplace(u) - 50*u^3 + 50*mean(u^3)"}}, (20,)),
        ({"rates": {"u": "laplace(u) - f(u)"}, "functions": {"f": lambda u: 5 * u.sinh()}}, (20,)),
        ({"rates": {"u": "laplace(w)"}, "equilibria": {"w": "w + w^3 - u"}}, (20,)),
        ({"rates": {"u": "laplace(u) - 3*dx(u) + sin(9*t)"}}, (96, 96)),
        ({"rates": {"u[13]": "laplace(u) - u*sum(u^2)"}}, (20,)),
    ],
    ids=["mean", "function", "equilibrium", "advection", "many fields"],
)
def test_implicit_and_explicit_steps_agree(keywords, shape):
    model, grid, u0 = ac.Model(**keywords), ac.Grid(shape, spacing=1), {"u": 0.3 * noise(shape)}
    implicit = ac.simulate(model, grid, u0, 0.1, dt=0.05, scheme="sdirk3")
    explicit = ac.simulate(model, grid, u0, 0.1, dt=0.004, scheme="rkc2")
    np.testing.assert_allclose(implicit[model.fields[0]][-1], explicit[model.fields[0]][-1], atol=5e-5)


def test_a_problem_that_is_not_stiff_takes_no_implicit_step(monkeypatch):
    monkeypatch.delattr(ImplicitStepper, "_in_torch")
    u0 = {"c": 0.45 + 0.05 * noise((64, 64)), "n": 0.1}
    assert ac.simulate(ALLOY, ac.Grid((64, 64), spacing=1), u0, 100).steps > 20


def test_a_fixed_step_without_a_solution_is_an_error():
    with pytest.raises(ac.SolverError, match="had no solution for an implicit step"):
        ac.simulate(ac.Model(rates={"u": "u^2"}), ac.Grid(8), np.ones(8), 4, dt=4, scheme="sdirk3")


@pytest.mark.parametrize(
    "grid", [ac.Grid(24, spacing=1), ac.Grid((40, 40), bc="neumann", spacing=1)], ids=str
)
def test_gradients_pass_through_implicit_steps(grid):
    weights = torch.tensor(noise(grid.shape, 1))

    def loss(x):
        u0 = {"c": 0.45 + x[1] * torch.tensor(noise(grid.shape)), "n": 0.2}
        run = ac.simulate(ALLOY.with_parameters(chi=x[0]), grid, u0, 2, dt=2, scheme="sdirk3")
        return (run["c"][-1] * weights).sum() + run["n"][-1].sum()

    x = torch.tensor([2.8, 0.2], dtype=torch.float64)
    (gradient,) = torch.autograd.grad(loss(tracked := x.clone().requires_grad_()), tracked)
    step = x.new_tensor([1e-4, 3e-5])
    np.testing.assert_allclose(2 * gradient @ step, loss(x + step) - loss(x - step), rtol=1e-5)


@pytest.mark.parametrize("shape", [(200,), (64, 64)], ids=["line", "plane"])
def test_growth_is_told_from_stiffness(shape):
    grid, model = ac.Grid(shape), ac.CahnHilliard(0.05).replace()
    system, u = posed(model, grid, np.stack([np.zeros(shape), np.zeros(shape), np.ones(shape)]))
    fastest = 1 / (4 * 0.05**2)  # the largest value of k² - ε² k⁴
    assert system.grows_faster(u, fastest * np.array([0.1, 1.5, 1e-3])).tolist() == [True, False, False]


def test_a_gradient_grows_on_a_saddle_where_the_field_rests():
    grid, u0 = ac.Grid(50), torch.zeros(50, dtype=torch.float64, requires_grad=True)
    run = ac.simulate(ac.AllenCahn(0.5).replace(), grid, u0, 5, rtol=1e-2, scheme="sdirk3")
    (gradient,) = torch.autograd.grad(run.u[-1].sum(), u0)
    np.testing.assert_allclose(gradient, np.exp(5), rtol=0.02)
    assert run.steps < 60
