"""Step control, gradients through it, and how a run fails."""

import dataclasses
import functools
import math
import re

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import acfast as ac
from acfast import ops

LINE = ac.Grid(48)


def relative_errors(u, reference):
    return (u - reference).norm(dim=-1) / reference.norm(dim=-1)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    eps=st.floats(0.02, 0.04),
    spectral=st.booleans(),
    bc=st.sampled_from(["periodic", "neumann"]),
    conserved=st.booleans(),
)
def test_default_errors_are_small_for_each_member(seed, eps, spectral, bc, conserved):
    grid = ac.Grid(64, bc=bc, spectral=spectral)
    equation, mean = (ac.CahnHilliard(eps, 4 * eps**2), 0.2) if conserved else (ac.AllenCahn(eps), 0)
    sizes = torch.tensor([1, 1e-3, 1e-8], dtype=torch.float64)[:, None]
    u0 = mean + sizes * ac.initial.noise(grid, 3, seed, dtype=torch.float64)
    run, exact = (ac.simulate(equation, grid, u0, 10, **options).u[:, -1] for options in ({}, {"dt": 0.01}))
    assert relative_errors(run - mean, exact - mean).max() < 1.5e-3


def test_members_keep_their_own_parameters():
    eps, mobility = torch.tensor([[0.03], [0.08]]), torch.tensor([1e-3, 4e-3, 1e-2])
    u0 = ac.initial.smooth(LINE, (2, 3), 0, dtype=torch.float64)
    together = ac.simulate(ac.CahnHilliard(eps, mobility), LINE, u0, 2, rtol=1e-8).u
    alone = ac.simulate(ac.CahnHilliard(eps[1, 0].item(), mobility[0].item()), LINE, u0[1, 0], 2, rtol=1e-8).u
    torch.testing.assert_close(together[1, 0], alone, rtol=0, atol=1e-7)


@pytest.mark.parametrize("spectral", [False, True])
def test_steps_grow_through_a_slow_collapse_and_find_its_time(spectral, dtype):
    """Two interfaces a gap d apart close it at the speed 24 √2 ε exp(-√2 d / ε) (Carr and Pego, 1989)."""
    grid, eps, gap = ac.Grid(256, spectral=spectral), 0.025, 0.22
    u0 = torch.tanh((gap / 2 - (grid.points(0) - 0.5).abs()) / (math.sqrt(2) * eps)).to(dtype)
    lifetime = math.exp(math.sqrt(2) * gap / eps) / 48
    run = ac.simulate(
        ac.AllenCahn(eps), grid, u0, 20 * lifetime, save_every=0.96 * lifetime if spectral else None
    )
    assert run.energy[-1] < 1e-10
    assert run.steps < 0.05 * run.t[-1]
    for share, interfaces in ((0.94, 2), (1.06, 0)):
        energy = ac.simulate(ac.AllenCahn(eps), grid, u0, share * lifetime).energy[-1]
        assert energy == pytest.approx(interfaces * 2 * math.sqrt(2) * eps / 3, abs=1e-3)


@pytest.mark.parametrize("equation", [ac.AllenCahn(0.03, conserve=True), ac.CahnHilliard(0.03)], ids=str)
def test_a_run_to_a_huge_time_conserves_mass_and_ends_in_equilibrium(equation):
    u0 = 0.1 + 0.5 * torch.cos(2 * math.pi * LINE.points(0))
    run = ac.simulate(equation, LINE, u0, 1e12)
    assert run.steps < 500
    assert abs(run.u[-1].mean() - 0.1) < 1e-14
    assert ops.chemical_potential(run.u[-1], LINE, 0.03).std() < 1e-9


@pytest.mark.parametrize(
    ("source", "integral"),
    [(lambda t, x: math.cos(40 * t), math.sin(120) / 40), (lambda t, x: float(t > 1.7), 1.3)],
)
def test_steps_follow_a_source_that_the_field_does_not_reveal(source, integral):
    equation = ac.AllenCahn(0.1, potential=ac.Polynomial([0]), source=source)
    assert ac.simulate(equation, LINE, np.ones(48), 3).u[-1, 0] == pytest.approx(1 + integral, abs=1e-3)


@pytest.mark.parametrize(
    ("scheme", "kind", "bc"),
    [
        ("rkc2", ac.AllenCahn, oracle.WALLS),
        ("etdrk4", ac.CahnHilliard, "neumann"),
        ("ars443", ac.AllenCahn, oracle.WALLS),
        ("sdirk3", ac.AllenCahn, "periodic"),
        ("sdirk3", ac.CahnHilliard, oracle.WALLS),
    ],
)
def test_gradients_of_each_kind_of_step(scheme, kind, bc):
    grid = oracle.grid((6,), bc)

    def run(u0, eps, mobility):
        solution = ac.simulate(kind(eps, mobility), grid, u0, 0.3, dt=0.1, save_every=0.2, scheme=scheme)
        return solution.u, solution.energy

    x = oracle.field(grid, 2), torch.tensor([1.1, 1.2]).double(), torch.tensor(0.4).double()
    assert torch.autograd.gradcheck(
        run, [t.requires_grad_() for t in x], fast_mode=True, check_forward_ad=True
    )


@pytest.mark.parametrize(("t_end", "spectral"), [(5, False), (5, True), (3000, True)])
def test_gradients_of_an_adaptive_run(t_end, spectral):
    grid = ac.Grid(48, bc="neumann", spectral=spectral)
    u0 = torch.tanh((grid.points(0) - 0.2) / 0.1)

    def loss(x, rtol=1e-4 if t_end < 100 else 1e-6):
        return ac.simulate(ac.AllenCahn(0.035 * x[0], x[1]), grid, u0 * x[2], t_end, rtol=rtol).u[-1].sum()

    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    shifts = 1e-4 * torch.eye(3, dtype=torch.float64)
    expected = torch.stack([loss(1 + d, rtol=1e-9) - loss(1 - d, rtol=1e-9) for d in shifts]) / 2e-4
    torch.testing.assert_close(torch.autograd.grad(loss(x), x)[0], expected, rtol=1e-2, atol=1e-3)
    if t_end < 100:
        torch.testing.assert_close(torch.func.grad(loss)(x.detach()), expected, rtol=1e-2, atol=1e-3)


def test_implicit_steps_refuse_a_second_derivative():
    def loss(eps):
        return ac.simulate(
            ac.AllenCahn(eps), ac.Grid(4), torch.arange(4.0) / 4, 0.1, dt=0.1, scheme="sdirk3"
        ).u.sum()

    for second in (
        torch.func.grad(torch.func.grad(loss)),
        functools.partial(torch.autograd.functional.hessian, loss),
    ):
        with pytest.raises(RuntimeError, match="first derivatives only"):
            second(torch.tensor(0.3))


def test_a_long_run_keeps_few_fields_for_its_gradient():
    kept, u0 = [], ac.initial.smooth(LINE, seed=0).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        ac.simulate(ac.AllenCahn(0.05), LINE, u0, 25, dt=0.01)
    assert len(kept) < 8 * math.sqrt(2500)


@pytest.mark.parametrize(
    ("equation", "t", "cause"),
    [
        (ac.AllenCahn(0.1, potential=ac.Polynomial([0, 0, 0, 0, -0.25])), 0.5, "grows without bound"),
        (
            ac.AllenCahn(0.1, source=lambda t, x: torch.tensor([[0], [0 if t < 0.5 else math.nan]])),
            0.5,
            "source is not",
        ),
        (
            ac.AllenCahn(0.1, potential=ac.Potential(lambda u: 1e-9 * (1.5 - u) ** 2.5 - u * (u > 0.5))),
            0.5,
            "not defined",
        ),
    ],
)
def test_a_breakdown_tells_when_where_and_why(equation, t, cause):
    with pytest.raises(ac.SolverError, match=rf"member \(1,\) needed a vanishing step.*{cause}") as failure:
        ac.simulate(equation, LINE, np.array([[0.0], [1.0]]) * np.ones(48), 2, save_every=0.2)
    assert (failure.value.t, failure.value.member) == (pytest.approx(t, abs=1e-3), (1,))
    assert failure.value.solution.t.tolist() == [0, 0.2, 0.4]
    assert np.isfinite(failure.value.solution.u).all()


def test_what_steps_cannot_follow_does_not_spin():
    with pytest.raises(ac.SolverError, match="source is not smooth"):
        ac.simulate(
            ac.AllenCahn(0.5, source=lambda t, x: 1e6 * math.sin(1e15 * t)), ac.Grid(4), np.arange(4.0), 1e6
        )
    with pytest.raises(ValueError, match="cannot adapt to noise"):
        ac.simulate(ac.AllenCahn(0.5, source=lambda t, x: torch.randn(())), ac.Grid(4), np.arange(4.0), 1)


@pytest.mark.parametrize("pulse", [lambda t: 10 * math.exp(-((t - 50) ** 2)), lambda t: 10.0 * (50 < t < 51)])
def test_a_pulse_after_a_long_rest_is_not_stepped_over(pulse):
    run = ac.simulate(ac.AllenCahn(0.5, source=lambda t, x: pulse(t)), ac.Grid(4), -np.ones(4), 100)
    assert run.u[-1] == pytest.approx(1)


@pytest.mark.parametrize("spectral", [False, True])
def test_a_phase_at_zero_is_reached_in_few_steps(spectral, dtype):
    grid, equation = (
        ac.Grid(32, bc="neumann", spectral=spectral),
        ac.AllenCahn(0.05, potential=ac.DoubleWell((0, 1))),
    )
    u0 = torch.stack([0.2 + 0.1 * oracle.field(grid), 1e-14 * oracle.field(grid)]).to(dtype)
    run = ac.simulate(equation, grid, u0, 1e300)
    assert run.u[:, -1].abs().max() < 1e3 * torch.finfo(dtype).eps
    assert run.steps < 3000


@pytest.mark.parametrize("spectral", [False, True])
@pytest.mark.parametrize(("rest", "rate"), [(1.0, -2), (0.0, 1)])
def test_gradients_at_an_equilibrium(rest, rate, spectral):
    u0 = torch.full((16,), rest, dtype=torch.float64, requires_grad=True)
    ac.simulate(ac.AllenCahn(0.1), ac.Grid(16, spectral=spectral), u0, 3).u[-1].sum().backward()
    assert u0.grad.tolist() == pytest.approx([math.exp(3 * rate)] * 16, rel=1e-2)


def test_a_potential_that_holds_a_float32_network():
    layer = torch.nn.Linear(1, 1, bias=False)
    equation = ac.AllenCahn(0.1, potential=ac.Potential(lambda u: layer(u[..., None])[..., 0] ** 2))
    ac.simulate(equation, ac.Grid(4), torch.ones(4), 1).u[-1, 0].backward()
    w = layer.weight.item()
    assert layer.weight.grad.item() == pytest.approx(-4 * w * math.exp(-2 * w * w), rel=1e-2)


def test_a_potential_may_change_between_runs():
    well = torch.tensor(1.0)
    equation = ac.AllenCahn(0.3, potential=ac.Potential(lambda u: (u * u - well * well) ** 2 / 4))
    ac.simulate(equation, ac.Grid(4), torch.full((4,), 0.5), 0.5, dt=0.5)
    well.fill_(3)
    with pytest.raises(ValueError, match="unstable"):
        ac.simulate(equation, ac.Grid(4), torch.full((4,), 0.5), 0.5, dt=0.5)


def test_a_trajectory_yields_the_frames_of_a_run():
    u0, options = ac.initial.smooth(LINE, (2, 1), 0), {"t_start": 0.3, "save_every": 0.5}
    run = ac.simulate(ac.AllenCahn(0.05), LINE, u0, 1.2, **options)
    t, u, energy = zip(*ac.solvers.trajectory(ac.AllenCahn(0.05), LINE, u0, 1.2, **options), strict=True)
    assert list(t) == run.t.tolist() == [0.3, 0.5, 1, 1.2]
    assert torch.equal(torch.stack(u, 2), run.u)
    assert torch.equal(torch.stack(energy, 2), run.energy)


def test_a_coarse_grid_is_warned_of_with_a_shape_that_resolves_eps(recwarn):
    equation = ac.AllenCahn([0.1, 0.01])
    with pytest.warns(UserWarning, match=r"too coarse.*\(160, 200\)") as caught:
        ac.simulate(equation, ac.Grid((32, 200)), np.zeros((2, 32, 200)), 0)
    assert caught[0].filename == __file__
    ac.simulate(equation, ac.Grid((160, 200)), np.zeros((2, 160, 200)), 0)
    assert not recwarn


@pytest.mark.parametrize(
    ("equation", "options", "message"),
    [
        (ac.AllenCahn(0.1), {"rtol": 0}, "rtol must be above 0"),
        (ac.AllenCahn(0.1), {"t_start": 2}, "at least t_start"),
        (ac.AllenCahn(0.1), {"save_every": 1e-13}, "raise save_every"),
        (ac.AllenCahn(0.1, potential=ac.FloryHuggins(1, 2)), {}, "takes values from -1 to 1"),
        (ac.AllenCahn(0.1, source=lambda t, x: np.ones(5)), {}, re.escape("must return the shape (48,)")),
    ],
)
def test_bad_requests_are_refused(equation, options, message):
    with pytest.raises(ValueError, match=message):
        ac.simulate(equation, LINE, np.full(48, 1.5), 1, **options)


def test_a_new_equation_is_one_small_class():
    @dataclasses.dataclass(frozen=True)
    class Fractional(ac.equations.Equation):
        def mobility_operator(self, k2):
            return k2.sqrt()

    grid = ac.Grid(16, (0, 2 * math.pi), spectral=True)
    u0 = 1e-7 * torch.sin(2 * grid.points(0))
    run = ac.simulate(Fractional(0.4), grid, u0, 1)
    assert relative_errors(run.u[-1], u0 * math.exp(2 * (1 - 0.16 * 4))) < 1e-3
