"""Potentials and sources that are traced give what the same functions give in torch, and all else is left alone."""

import itertools
import math
import random
import types

import numpy as np
import pytest
import scipy.integrate
import torch
from flows import line, waves

import acfast as ac
from acfast._traced_potential import Compiled, fastest_form
from acfast.formulas.tracing import trace
from acfast.solvers import trajectory
from acfast.systems.problem import pose
from acfast.systems.traced_source import Traced

GRID = line(16, "neumann")
U0 = torch.tensor(waves(GRID))
HALF = torch.tensor(0.5, dtype=torch.float64)


def untraced(function):
    """The same function, which first asks for what no stand-in has."""
    return lambda first, *rest: function(first + 0 * len(torch.as_tensor(first).shape), *rest)


def opaque_source(function):
    return lambda t, *coords: function(t if isinstance(t, float | int) else t + 0 * t.jumps, *coords)


@pytest.mark.parametrize(
    ("F", "expected"),
    [
        (lambda u: (u * u - 1) ** 2 / 4, ac.DoubleWell()),
        (lambda u: HALF * torch.square(u) * (1 - u).pow(2), ac.DoubleWell((0, 1), 1 / 32)),
        (lambda u: u**4 / 4 - u * u / 2, ac.Polynomial([0, 0, -0.5, 0, 0.25])),
        (
            lambda u: 0.4 * ((1 + u) * u.log1p() + (1 - u) * (1 - u).log()) - u * u / 2,
            ac.FloryHuggins(0.8, 1),
        ),
    ],
)
def test_a_potential_that_is_built_in_runs_as_that(F, expected):
    assert fastest_form(ac.Potential(F), U0) == expected
    runs = [ac.simulate(ac.CahnHilliard(1, 1, p), GRID, U0 / 2, 1) for p in (ac.Potential(F), expected)]
    assert torch.equal(runs[0].u, runs[1].u)
    torch.testing.assert_close(runs[0].energy, ac.ops.energy(runs[0].u, GRID, 1, ac.Potential(F)))


def test_wells_far_from_zero_keep_their_digits():
    def F(u):
        return ((u - 1000.1) ** 2 - 0.01) ** 2 + 1e-4 * (u - 1000.1)

    u = 1000.1 + torch.linspace(-0.2, 0.2, 9, dtype=torch.float64)
    found = fastest_form(ac.Potential(F), u)
    assert found.code
    torch.testing.assert_close(found.derivative(u), ac.Potential(F).derivative(u), rtol=1e-9, atol=0)


FORMULAS = [
    lambda u: u * u.log() + (1 - u) * (1 - u).log() + 3 * u * (1 - u),
    lambda u: torch.xlogy(u, u) + HALF.exp() * torch.special.xlogy(1 - u, 1 - u),
    lambda u: 1 - torch.cos(2.7 * u) + u**2.5 + 2**u + u**HALF,
    lambda u: torch.where(u > 0.3, (u - 0.3) ** 3, torch.zeros_like(u)) + u.clamp(max=0.7) ** 2,
    lambda u: torch.sigmoid(8 * u - 4) + torch.nn.functional.softplus(30 * u) + (u - 0.4).relu() ** 3,
    lambda u: u.expm1() * u.rsqrt() / u.log2() + u.erf() * u.atan() - u.sinh().abs() * (~(u > 0.6)),
    lambda u: 0.4 * ((1 + u) * u.log1p() + (1 - u) * (1 - u).log()) + 1e-9 * u**3,
]


@pytest.mark.parametrize("F", FORMULAS)
def test_any_other_formula_is_compiled_with_the_derivatives_of_autograd(F):
    u = torch.linspace(0.03, 0.97, 37, dtype=torch.float64)
    compiled = fastest_form(ac.Potential(F), u)
    assert isinstance(compiled, Compiled)
    for order in range(3):
        expected = ac.Potential(F).derivative(u, order)
        torch.testing.assert_close(compiled.derivative(u, order), expected, rtol=1e-10, atol=1e-11)
        torch.testing.assert_close(
            compiled.derivative(u.float(), order), expected.float(), rtol=1e-3, atol=1e-4
        )
        assert compiled.derivative(float(u[5]), order) == pytest.approx(float(expected[5]))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u):
        return u * u

    @staticmethod
    def backward(ctx, g):
        return 2 * g


def forgiving(u):
    try:
        return u * math.sin(u)
    except (TypeError, ValueError, RuntimeError):
        return u


CALLS = []


def with_a_memory():
    count, box, ticks, array = 0, types.SimpleNamespace(n=0), itertools.count(), np.zeros(1)

    def counted(t):
        nonlocal count
        count += 1
        return t * (count < 1000)

    class Heater:
        def __call__(self, t):
            box.n += 1
            return t * (box.n < 1000)

    return [
        counted,
        Heater(),
        lambda t: t * (next(ticks) < 1000),
        lambda t: t * (len(CALLS.append(0) or CALLS) < 1000),
        lambda t: t * bool(np.add(array, 1, out=array) < 1000),
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda t: t if t > 1 else 0.0,
        lambda t: max(t, 0),
        math.sin,
        lambda t: t + 0 * torch.randn(()),
        lambda t: t + 0 * np.random.rand(),
        lambda t: t + 0 * random.random(),
        lambda t, rng=np.random.default_rng(0): t + 0 * rng.random(),  # noqa: B008
        lambda u: u.detach() * u,
        lambda u: u - u.mean(),
        lambda u: torch.max(u, 0),
        lambda u: (u > 0) + (u > 1),
        Doubled.apply,
        forgiving,
        *with_a_memory(),
    ],
)
def test_what_is_no_pure_formula_has_no_trace(function):
    assert trace(function) is None


def test_a_function_that_treats_a_stand_in_otherwise_is_run_as_it_is():
    potential = ac.Potential(lambda u: u**4 if isinstance(u, torch.Tensor) else u**2)
    assert fastest_form(potential, U0).derivative(HALF) == 0.5
    source = ac.AllenCahn(1, source=lambda t, x: t if isinstance(t, float) else 2 * t)
    assert not isinstance(pose(source, GRID, U0, None, (0, 1)).system.source, Traced)


@pytest.mark.parametrize("F", [lambda u, a: a * u**4 - u * u, lambda u, a: a * (a * u).cos() + u**4])
@pytest.mark.parametrize("options", [{}, {"dt": 0.1}, {"dt": 0.25, "scheme": "sdirk3"}], ids=str)
def test_the_tensors_of_a_potential_are_read_for_each_run_and_get_gradients(F, options):
    a = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    ours, theirs = (ac.Potential(wrap(lambda u: F(u, a.exp()))) for wrap in (lambda f: f, untraced))
    for _ in range(2):
        results = []
        for potential in (ours, theirs):
            u0 = U0.clone().requires_grad_()
            run = ac.simulate(ac.AllenCahn(1, 1, potential), GRID, u0, 0.5, **options)
            results.append((run.u, torch.autograd.grad(run.u[-1].square().sum() + run.energy[-1], (a, u0))))
        torch.testing.assert_close(*results, rtol=1e-7 if options else 2e-3, atol=1e-8 if options else 1e-4)
        a.detach().add_(0.3)


@pytest.mark.parametrize("bc", ["periodic", "dirichlet"])
def test_first_and_second_derivatives_by_the_coefficients_of_a_polynomial(bc):
    grid = ac.Grid((6, 5), spacing=0.5, bc=bc)
    u0 = ac.initial.noise(grid, batch=2, seed=0, amplitude=0.5, dtype=torch.float64)

    def run(c):
        potential = ac.Potential(lambda u: c[0] * u**4 - c[1] * u * u)
        return ac.simulate(ac.AllenCahn(1, 1, potential), grid, u0, 0.2, dt=0.1).u[:, -1].square().sum()

    c = torch.tensor([0.3, 0.5], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run, c)
    assert torch.autograd.gradgradcheck(run, c)


PLANE = ac.Grid((6, 5), spacing=0.5, bc=("periodic", ac.Dirichlet(0.2)))
SIZES = torch.tensor([0.5, -1.0, 2.0], dtype=torch.float64)[:, None, None]
SOURCES = {
    "uniform": lambda t, x, y: np.sin(3 * t),
    "terms": lambda t, x, y: np.exp(-t) * x.sin() - y * t / 3 + 0.2,
    "by member": lambda t, x, y: SIZES * torch.cos(SIZES * t) * x + SIZES * y,
    "box": lambda t, x, y: ((t / 3 > 0.11) & (t < 0.7)) * x,
    "choice": lambda t, x, y: torch.where(t > HALF, t * y, x / (1 + t)),
    "waves": lambda t, x, y: torch.sin(2 * (t - x) + 1 + SIZES) - torch.cos(x * y - SIZES * t * t),
    "front": lambda t, x, y: (x < 2.1 * t) * y / 9,
    "sawtooth": lambda t, x, y: (t % 0.4) * x,
    "moving": lambda t, x, y: SIZES * torch.exp(-((x - 2.3 * t) ** 2) - y * y) * (t < 0.83),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_traced_source_gives_what_the_function_does(name):
    u0 = ac.initial.noise(PLANE, batch=3, seed=0, dtype=torch.float64)
    ours, theirs = (
        ac.AllenCahn(np.array([1, 0.7, 1.2]), np.array([1, 2, 0.5]), source=source)
        for source in (SOURCES[name], opaque_source(SOURCES[name]))
    )
    kinds = [isinstance(pose(each, PLANE, u0, None, (0, 1)).system.source, Traced) for each in (ours, theirs)]
    assert kinds == [True, False]
    for scheme in ("etdrk4", "ars222", "rkc2"):
        runs = (ac.simulate(each, PLANE, u0, 1, dt=0.125, scheme=scheme).u for each in (ours, theirs))
        torch.testing.assert_close(*runs, rtol=0, atol=1e-12)
    expected = ac.simulate(theirs, PLANE, u0, 1, rtol=1e-6).u
    torch.testing.assert_close(
        ac.simulate(ours, PLANE, u0.float(), 1).u.double(), expected, rtol=0, atol=2e-3
    )


def test_a_pulse_that_is_the_difference_of_two_monotone_terms_is_not_missed():
    def source(t, x):
        return np.tanh(20 * (t - 205)) * (1.5 + 0 * x.sin()) - np.tanh(20 * (t - 206)) * (1.5 + 1e-9 * x)

    assert ac.simulate(ac.AllenCahn(1, source=source), GRID, -torch.ones(16), 1000).u[-1].min() > 0.99


FLAT = ac.Polynomial([0])


@pytest.mark.parametrize("options", [{}, {"dt": 0.125}], ids=str)
def test_what_the_user_changes_between_two_frames_takes_effect(options):
    state = {"size": 1.0, "wave": np.cos}
    equation = ac.AllenCahn(1, 1, FLAT, source=lambda t, x: state["size"] * state["wave"](t))
    changes = iter([{}, {"size": 2.0}, {"wave": math.cos}, {"size": -1.0, "wave": np.cos}, {}])
    levels = []
    for _, u, _ in trajectory(equation, GRID, torch.zeros(2, 16).double(), 4, save_every=1, **options):
        levels.append(float(u[1, 3]))
        state.update(next(changes))
    assert np.diff(levels) == pytest.approx(np.diff(np.sin(np.arange(5))) * [1, 2, 2, -1], abs=1e-3)


def test_each_frame_may_have_a_tensor_of_its_own():
    controls = [torch.ones((), dtype=torch.float64, requires_grad=True) for _ in range(3)]
    now = [torch.ones(())]
    equation = ac.AllenCahn(1, 1, FLAT, source=lambda t, x: now[0] * t)
    for t, u, _ in trajectory(equation, GRID, torch.zeros(16).double(), 2, dt=0.5, save_every=1):  # noqa: B007
        now[0] = controls[round(t)]
    assert torch.stack(torch.autograd.grad(u[0], controls[:2])).tolist() == pytest.approx([0.5, 1.5])


def test_a_constant_source_takes_no_more_steps_than_the_field_needs():
    runs = (
        ac.simulate(ac.AllenCahn(1, source=s), GRID, U0, 3, scheme="etdrk4")
        for s in (None, lambda t, x: 1e-3)
    )
    without, with_it = (run.steps for run in runs)
    assert with_it <= without + 1


@pytest.mark.parametrize("conserve", [False, True])
@pytest.mark.parametrize(
    "source",
    [SOURCES["by member"], SOURCES["moving"], ac.data.Formula("eps * x * (s > 0.4)", ("s", "x"), {"eps": 2})],
    ids=["by member", "moving", "formula"],
)
def test_a_mobility_that_is_a_formula_takes_a_source(source, conserve):
    grid = ac.Grid((6, 5), spacing=0.5)
    u0, potential = ac.initial.noise(grid, batch=3, seed=0, dtype=torch.float64), ac.Potential(FORMULAS[4])
    runs = (
        ac.simulate(ac.AllenCahn(1, mobility, potential, source, conserve), grid, u0, 1, rtol=1e-5).u
        for mobility in (0.05, "0.05 + 0*u")
    )
    torch.testing.assert_close(*runs, rtol=0, atol=3e-4)


def test_a_source_beside_such_a_mobility_has_gradients_and_must_have_a_trace():
    a = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    equation = ac.AllenCahn(1, "1 + u^2", source=lambda t, x: a * np.sin(t))
    u = ac.simulate(equation, GRID, torch.full((16,), 0.3).double(), 1, rtol=1e-5).u[-1, 0]

    def exact(a):
        def rate(t, u):
            return (1 + u * u) * (u - u**3) + a * np.sin(t)

        return scipy.integrate.solve_ivp(rate, (0, 1), [0.3], rtol=1e-11, atol=1e-12).y[0, -1]

    assert u.item() == pytest.approx(exact(0.5), rel=2e-4)
    assert torch.autograd.grad(u, a)[0].item() == pytest.approx(
        (exact(0.501) - exact(0.499)) / 0.002, rel=2e-3
    )
    with pytest.raises(TypeError, match="a source must be a Formula"):
        ac.simulate(ac.AllenCahn(1, "1 + u^2", source=lambda t, x: math.sin(t)), GRID, U0, 1)


def test_an_equation_with_a_source_reads_as_a_model():
    equation = ac.AllenCahn(1, source=lambda t, x: math.sin(t) * x)
    assert equation.rates == {"u": "source(t, x) - mobility*mu(u)"}
    runs = (
        ac.simulate(each, GRID, U0, 0.5, dt=0.125, scheme="rkc2").u for each in (equation, equation.replace())
    )
    torch.testing.assert_close(*runs, rtol=0, atol=2e-2)


def test_many_steps_of_imex_euler_take_the_kernel_of_an_equal_potential():
    potential = ac.Potential(lambda u: (u * u - 1) ** 2 / 4)
    assert torch.equal(
        ac.ops.imex_step(U0, GRID, 1, 1e-3, 5000, potential), ac.ops.imex_step(U0, GRID, 1, 1e-3, 5000)
    )


@pytest.mark.parametrize("mobility", [1, "1 + 0*u"])
@pytest.mark.parametrize("options", [{}, {"dt": 0.02}], ids=str)
def test_a_potential_that_the_user_changes_between_two_frames_takes_effect(options, mobility):
    rate, levels = [1.0], []
    equation = ac.AllenCahn(1, mobility, ac.Potential(lambda u: rate[0] * u * u / 2))
    for _, u, _ in trajectory(equation, GRID, torch.ones(16).double(), 1, save_every=0.5, **options):
        levels.append(float(u[0]))
        rate[0] += 1
    assert levels == pytest.approx(np.exp([0, -1, -2.5]), abs=2e-3)
