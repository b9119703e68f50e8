"""The gradient of a run is right, or it raises, whatever its source or its potential holds.

The loss is the mean of `u²` at the end. Adaptive runs are compared with central differences of SciPy's solution, and
fixed steps with central differences of the same steps.
"""

import math

import numpy as np
import pytest
import reference
import scipy.integrate
import torch
from flows import EQUATIONS, SCHEMES, line, waves

import acfast as ac

GRID = line(16, "neumann")


def loss(equation, u0=None, grid=GRID, **options):
    u0 = torch.tensor(waves(grid)) if u0 is None else u0
    return ac.simulate(equation, grid, u0, 2, **options).u[-1].square().mean()


def gradient(function, value):
    variable = torch.tensor(value, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(function(variable), variable)[0].item()


def difference(function, value):
    low, high = (float(function(torch.tensor(value + h, dtype=torch.float64))) for h in (-1e-4, 1e-4))
    return (high - low) / 2e-4


SIGNALS = {
    "late": (lambda t, a: -a if t > 1 else 0.0, (1,)),
    "in between": (lambda t, a: -a if 0.7 < t < 1.2 else 0.0, (0.7, 1.2)),
    "early": (lambda t, a: -a if t < 0.6 else 0.1, (0.6,)),
}


@pytest.mark.parametrize(
    ("kind", "scheme", "name", "with_u0"),
    [
        *(("allen-cahn", "auto", name, with_u0) for name in SIGNALS for with_u0 in (False, True)),
        ("allen-cahn", "sdirk3", "late", True),
        ("conserved", "auto", "in between", False),
    ],
)
def test_a_tensor_that_a_source_uses_for_part_of_the_run(kind, scheme, name, with_u0):
    (signal, breaks), pattern = SIGNALS[name], 1 + torch.tensor(waves(GRID, 1))

    def ours(a):
        equation = EQUATIONS[kind](1, source=lambda t, x: signal(t, a) * pattern)
        return loss(equation, torch.tensor(waves(GRID), requires_grad=with_u0), scheme=scheme)

    def scipys(a):
        problem = reference.Problem(
            kind, GRID, 1, source=lambda t: signal(t, float(a)) * pattern.numpy(), breaks=breaks
        )
        return np.mean(problem.solve(waves(GRID), [0, 2], rtol=1e-10)[-1] ** 2)

    assert gradient(ours, 0.1) == pytest.approx(difference(scipys, 0.1), rel=5e-3)


@pytest.mark.parametrize("with_u0", [False, True], ids=["alone", "beside u0"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_tensor_that_a_source_uses_late_with_fixed_steps(scheme, with_u0):
    def run(a):
        equation = ac.AllenCahn(1, source=lambda t, x: -a if t > 1.01 else 0.0)
        u0 = torch.tensor(waves(GRID), requires_grad=with_u0 and a.requires_grad)
        return loss(equation, u0, dt=0.1, scheme=scheme, save_every=0.5)

    assert gradient(run, 0.1) == pytest.approx(difference(run, 0.1), rel=1e-3)


def assert_right_or_refused(make_equation, options):
    """`make_equation` gets a function that reads a variable, which is rebound between the two passes."""
    value = 0.3

    def run(size):
        return loss(make_equation(lambda: value), size * torch.tensor(waves(GRID)), **options)

    expected = gradient(run, 1.0)
    result = run(size := torch.ones((), dtype=torch.float64, requires_grad=True))
    value = -0.2
    try:
        result.backward()
    except (RuntimeError, ValueError):
        return
    assert size.grad.item() == pytest.approx(expected, rel=1e-9)


STEPS = [{}, *({"dt": 0.1, "scheme": scheme} for scheme in ("etdrk4", "rkc2", "sdirk3", "imex-euler"))]


@pytest.mark.parametrize("options", STEPS, ids=str)
@pytest.mark.parametrize("after", [-1, 1], ids=["always", "late"])
def test_a_source_that_reads_a_rebound_variable(after, options):
    assert_right_or_refused(lambda read: ac.AllenCahn(1, source=lambda t, x: read() * (t > after)), options)


@pytest.mark.parametrize("options", STEPS, ids=str)
@pytest.mark.parametrize("kind", ["allen-cahn", "cahn-hilliard"])
def test_a_potential_that_reads_a_rebound_variable(kind, options):
    def equation(read):
        return EQUATIONS[kind](1, 1, ac.Potential(lambda u: u**4 / 4 - (0.7 + read()) * u * u / 2))

    assert_right_or_refused(equation, options)


@pytest.mark.parametrize("walls", ["neumann", "periodic"])
@pytest.mark.parametrize("kind", EQUATIONS)
def test_the_stabilised_scheme_by_a_parameter_of_the_potential(kind, walls):
    def run(a):
        equation = EQUATIONS[kind](1, 1, ac.Potential(lambda u: a * (u * u - 1) ** 2 / 4))
        return loss(equation, grid=line(16, walls), dt=0.25, scheme="stabilised")

    assert gradient(run, 1.1) == pytest.approx(difference(run, 1.1), rel=1e-4)


@pytest.mark.parametrize("peak", [1.05, 2.1])
@pytest.mark.parametrize("kind", EQUATIONS)
def test_the_stabilised_scheme_by_a_start_outside_the_wells(kind, peak):
    shape = torch.tensor(waves(GRID) / np.abs(waves(GRID)).max())

    def run(size):
        return loss(EQUATIONS[kind](1), size * shape, dt=0.25, scheme="stabilised")

    assert gradient(run, peak) == pytest.approx(difference(run, peak), rel=1e-4)


@pytest.mark.parametrize("amplitude", [0.0, 1e-9])
@pytest.mark.parametrize(
    "shape",
    [
        lambda t: np.sin(7 * t),
        lambda t: math.sin(7 * t),
        lambda t: np.exp(-(((t - 2.5) / 0.02) ** 2)),
        lambda t: (t > 2.4) * (t < 2.41),
    ],
    ids=["wave", "opaque wave", "pulse", "box"],
)
def test_a_source_too_weak_to_move_the_field_still_has_its_gradient(shape, amplitude):
    """At rest in a well, a perturbation decays at the rate 2."""
    a = torch.tensor(amplitude, dtype=torch.float64, requires_grad=True)
    equation = ac.AllenCahn(1, source=lambda t, x: a * torch.ones_like(x) * shape(t))
    ac.simulate(equation, ac.Grid(4, spacing=0.5), torch.ones(4, dtype=torch.float64), 3).u[-1, 0].backward()
    expected = scipy.integrate.quad(
        lambda t: shape(t) * math.exp(2 * (t - 3)), 0, 3, points=[2.4, 2.41, 2.5]
    )[0]
    assert a.grad.item() == pytest.approx(expected, rel=1e-3)


def gradient_at_rest(source, q):
    q = torch.tensor(q, dtype=torch.float64, requires_grad=True)
    equation = ac.AllenCahn(1, source=lambda t, x: 1e-4 * source(t, q))
    u = ac.simulate(equation, ac.Grid(4, spacing=0.5), torch.ones(4, dtype=torch.float64), 3).u
    return 1e4 * torch.autograd.grad(u[-1, 0], q)[0].item()


def test_the_gradient_by_the_time_of_a_kink():
    """Moving the pulse later by `dq` lets it decay for that much less."""
    dose = scipy.integrate.quad(
        lambda t: (1 - abs(t - 2) / 0.3) * math.exp(2 * (t - 3)), 1.7, 2.3, points=[2]
    )[0]
    assert gradient_at_rest(lambda t, q: (1 - abs(t - q) / 0.3).clamp(min=0), 2.0) == pytest.approx(
        2 * dose, rel=2e-3
    )


@pytest.mark.parametrize(
    "source", [lambda t, q: torch.where(t < q, 1 / q, 0.0), lambda t, q: q if t - q < 0 else 0 * q]
)
def test_the_gradient_by_the_time_of_a_jump_is_refused(source):
    with pytest.raises(RuntimeError, match="jumps at t = 2"):
        gradient_at_rest(source, 2.0)
