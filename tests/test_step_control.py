"""Each part of step control alone, and all of them on a system that is no phase-field equation."""

import dataclasses
import math

import numpy as np
import pytest
import scipy.integrate
import torch
from hypothesis import given
from hypothesis import strategies as st

import acfast as ac
from acfast._members import flat, on_host, spread
from acfast.solvers import schemes
from acfast.solvers.adaptive import Adaptive
from acfast.solvers.adjoint import Differentiable
from acfast.solvers.controller import NEEDS_LIMITS, NEEDS_REVIEW, Controller, Dials, even_step
from acfast.solvers.integrator import Listener
from acfast.solvers.motion import Motion, Stall
from acfast.solvers.planner import Request
from acfast.solvers.switch import Situation, Switch
from acfast.solvers.tolerance import Tolerance
from acfast.systems import sources
from acfast.systems.base import Record, SolvedStage, Stiffness, System
from acfast.systems.problem import pose


@dataclasses.dataclass(frozen=True)
class Logistic(System):
    """`u_t = r u (1 - u)` at each point, with one `r` for each member."""

    r: torch.Tensor
    zero: torch.Tensor
    grid = ac.Grid(3)
    stage_cost = 1.0
    needs_gradients = True

    def rate(self, u, t):
        return self.r[:, None] * u * (1 - u)

    def solve_stage(self, anchor, tau, t, guess, tolerance):
        z = spread(tau, anchor) * self.r[:, None]
        root = ((1 - z) ** 2 + 4 * z * anchor).sqrt()
        u = torch.where(z < 1, 2 * anchor / (1 - z + root), (z - 1 + root) / (2 * z))
        return SolvedStage(u, np.ones(len(u), bool), 1.0, lambda x: x / root)

    def stiffness(self, u):
        r, size = flat(on_host(self.r)), flat(on_host(u.amax(1)))
        return Stiffness(r, None, r, True, size - flat(on_host(u.amin(1))), size, size, True)

    def select(self, members):
        return dataclasses.replace(self, r=self.r[members])

    def to(self, dtype):
        return self

    def detached(self):
        return dataclasses.replace(self, r=self.r.detach())

    def record(self, u):
        return Record([self.r], lambda r: dataclasses.replace(self, r=r), True)

    energy = outlook = diagnose = None


def test_any_system_is_integrated_and_differentiated():
    r = torch.tensor([0.3, 1, 1e6], dtype=torch.float64, requires_grad=True)
    u0, system = torch.tensor([0.1, 0.3, 0.8]).double().expand(3, 3), Logistic(r, torch.zeros(()).double())
    request = Request((schemes.RKC2, schemes.SDIRK3), 1e-5, 0.0, 4.0, torch.float64)
    integrator = Differentiable(Adaptive(system.detached(), u0, request), system, u0)
    u, exact = integrator.advance(0.0, 4.0, Listener()), 1 / (1 + (1 / u0 - 1) * (-4 * r[:, None]).exp())
    torch.testing.assert_close(u, exact, rtol=1e-4, atol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), r)[0] for x in (u, exact)), rtol=1e-3, atol=1e-9
    )
    assert (
        integrator.steps < 3000
    )  # the fastest member alone would take 400 of the longest explicit ones a unit


@given(span=st.floats(1e-9, 1e9), ratio=st.floats(1e-6, 1e3))
def test_even_steps_are_the_fewest_that_land(span, ratio):
    count = span / even_step(span, span * ratio)
    assert count == pytest.approx(round(count))
    assert round(count) - 1 < 1 / ratio <= round(count) * (1 + 2e-9)


def driven(error_of, members=1, span=10.0, shares=False, **settings):
    """The times and lengths of the steps that each member takes, if their error is `error_of(t, h)`."""
    controller, everyone = Controller(members, shares), np.arange(members)
    dials = Dials(Dials.columns_of(controller), everyone)
    dials.set(**{"h": 1.0, "stable": math.inf, "burst": 1e4, "absolute": 1.0, **settings})
    controller.span, step, taken = span, np.empty((5, members)), []
    controller.begin(False)
    while controller.groups() and len(taken) < 1000:
        dials.set(failures=0)
        controller.propose(everyone, step)
        measures = np.zeros((members, 8))
        measures[:, 0] = error_of(step[0], step[1])
        controller.judge(everyone, step, measures, 3, False)
        taken.append(step[[0, 4]])
    return np.array(taken).transpose(2, 1, 0)


def test_each_member_comes_to_the_step_that_its_error_allows():
    best = np.array([0.05, 0.4])
    for (_, h), longest in zip(driven(lambda t, h: (h / best) ** 3, 2), best, strict=True):
        assert h.sum() == pytest.approx(10, rel=1e-12)
        assert h.max() <= longest
        assert np.count_nonzero(h) < 1.5 * 10 / longest


def test_members_that_share_their_time_take_the_steps_of_the_worst():
    first, second = driven(lambda t, h: (h / np.array([0.4, 0.05])) ** 3, 2, shares=True)
    assert (first == second).all()
    assert first[1].max() <= 0.05


def test_a_step_that_has_to_keep_shrinking_is_foreseen():
    ((_, h),) = driven(lambda t, h: (h / (0.3 * (10.001 - t))) ** 3)
    assert np.count_nonzero(h == 0) <= 1


def test_only_a_step_at_the_resolution_of_time_crosses_a_jump():
    ((t, h),) = driven(lambda t, h: 50.0 * (t < 3.3 <= t + h), resolution=1e-9)
    assert h.sum() == pytest.approx(10)
    assert h[(t < 3.3) & (t + h >= 3.3)].max() <= 1e-9


def test_a_failed_step_is_never_accepted():
    ((_, h),) = driven(lambda t, h: np.where(h > 0.5, math.nan, 0), resolution=100)
    assert 0 < h.max() <= 0.5


def test_the_controller_asks_for_reviews_and_checks_its_arguments():
    controller = Controller(3, False)
    columns, controller.span = Dials.columns_of(controller), 1e3
    Dials(columns, np.arange(3)).set(
        h=1, ideal=1, stable=1, burst=4, method=5, attempts=[0, 4, 1], failures=[0, 0, 2]
    )
    controller.begin(True)
    assert [(task, list(members)) for task, members in controller.groups()] == [
        (NEEDS_REVIEW, [1]),
        (NEEDS_LIMITS, [2]),
    ]
    with pytest.raises(IndexError):
        controller.propose(np.array([3]), np.empty((5, 1)))
    with pytest.raises(ValueError, match="five rows"):
        controller.propose(np.array([0]), np.empty((5, 2)))
    with pytest.raises(ValueError, match="a row for each"):
        controller.judge(np.array([0]), np.empty((5, 1)), np.empty((2, 8)), 3, False)


def test_motion_counts_the_widths_that_a_front_travels_and_not_a_uniform_change():
    x = torch.arange(400.0).double()[None] / 2
    front, uniform = Motion.starting((x - 50).tanh(), 0.0), Motion.starting(0 * x, 0.0)
    for k in range(1, 101):
        change, duration = front.look((x - 50 - k / 5).tanh(), 3.0 * k, 2.0)
        uniform.look(0 * x + k, 3.0 * k, 0.0)
    assert (change, duration) == pytest.approx((0.1, 3), rel=0.1)
    assert (front.distance, uniform.distance) == pytest.approx((20 / 3, 0), rel=0.15)


@pytest.mark.parametrize(
    ("change", "implicit_h", "left", "hopeless"),
    [(1e-5, 1e-9, 10, True), (0.1, 1e-9, 10, False), (1e-5, math.inf, 10, False), (1e-5, 1e-9, 0.01, False)],
)
def test_a_stall_needs_every_sign(change, implicit_h, left, hopeless):
    stall = Stall(0.0, 0.0, 0.0, 0.0, math.inf, 0.0, 0)
    assert any(stall.note(32, change, 32e-9, implicit_h, left) for _ in range(256)) == hopeless


def tolerance(distance=0.0, change=1.0):
    return Tolerance(1e-4, 1e-16, 2, change, distance, 0.0, 0.0, 0.0, False)


def test_the_tolerance_falls_with_the_distance_and_for_split_schemes_with_the_speed():
    def ratio(tableau, **later):
        return tolerance(**later).relative(tableau)[1] / tolerance(100, 0.04).relative(tableau)[1]

    assert tolerance().relative(schemes.ETDRK4) == pytest.approx((1e-4, 2e-4))
    assert ratio(schemes.SDIRK3, distance=1000, change=0.004) == pytest.approx(0.1)
    assert ratio(schemes.ETDRK4, distance=100, change=0.004) == pytest.approx(0.1)


def test_the_switch_follows_the_time_scale_and_remembers_a_scheme_that_did_not_pay():
    system, u, *_ = pose(ac.AllenCahn(1), ac.Grid((64, 64), spacing=0.1), torch.ones(64, 64), None, (0, 1))
    switch = Switch((schemes.ETDRK4, schemes.SDIRK3), 0, [1.0, 1.0])

    def now(time_scale):
        return Situation(system, system.stiffness(u), tolerance(), time_scale, math.inf)

    def choice(time_scale):
        switch.choose(now(time_scale), lambda effort: effort)
        return switch.choice

    assert [choice(1), choice(1e6)] == [0, 1]
    switch.learn(now(1e6), 1.0, False, 1e4)
    assert choice(1e6) == 0
    for _ in range(200):
        switch.learn(now(1e6), 1.2, False, 0.0)
    assert choice(1e6) == 1


@pytest.mark.parametrize(("tilt", "spectral"), [(0.3, False), (0.03, True), (3e-3, False), (3e-5, False)])
def test_the_error_of_a_front_does_not_add_up_along_its_way(tilt, spectral):
    """With this tilt, the front is exactly `tanh((x - ct) / √2)` with `c = √2 tilt`."""
    grid, t_end = ac.Grid(512, spacing=0.25, bc="neumann", spectral=spectral), 60 / tilt
    x, potential = grid.points(0).numpy(), ac.Polynomial([0.25, tilt, -0.5, -tilt / 3, 0.25])
    u0, expected = (np.tanh((x - 20 - math.sqrt(2) * tilt * t) / math.sqrt(2)) for t in (0, t_end))
    if not spectral:

        def rate(t, u):
            return np.diff(u, 2, prepend=u[0], append=u[-1]) * 16 - (u * u - 1) * (u - tilt)

        options = {"rtol": 1e-9, "atol": 1e-11, "lband": 1, "uband": 1}
        expected = scipy.integrate.solve_ivp(rate, (0, t_end), u0, "LSODA", [t_end], **options).y[:, 0]
    u = ac.simulate(ac.AllenCahn(1, potential=potential), grid, u0, t_end).u[-1]
    assert np.linalg.norm(u - expected) < 1e-3 * np.linalg.norm(expected)
    assert abs(u - expected).max() < 5e-3 * 2


@pytest.mark.parametrize("spectral", [False, True])
def test_a_gradient_that_grows_on_a_saddle_is_followed(spectral):
    grid, equation = ac.Grid(64, spacing=0.25, spectral=spectral), ac.AllenCahn(1)
    wave = (math.pi * (grid.points(0) + 0.125) / 8).sin()
    u0 = ac.steady_state(equation, grid, wave)
    jacobian = torch.autograd.functional.jacobian(lambda u: -ac.ops.chemical_potential(u, grid, 1.0), u0)
    t_end = 16 / float(torch.linalg.eigvalsh(jacobian)[-1])
    (ac.simulate(equation, grid, u0.requires_grad_(), t_end).u[-1] @ wave**2).backward()
    expected = (t_end * jacobian).matrix_exp() @ wave**2
    assert (u0.grad - expected).norm() < 2e-3 * expected.norm()


def test_a_watcher_sees_a_batch_at_one_time_and_changes_nothing(monkeypatch):
    monkeypatch.setattr(ac.solvers.planner, "step_cost", lambda *_: 1e6)  # so that the members meet often
    grid, equation = ac.Grid(48), ac.AllenCahn(0.04, np.array([1, 3.0]))
    u0, seen, reached = ac.initial.smooth(grid, 2, 0, dtype=torch.float64), [], []
    options = {"watch": lambda t, field: seen.append((t, field())), "progress": reached.append}
    *_, (_, u, _) = ac.solvers.trajectory(equation, grid, u0, 5, **options)
    torch.testing.assert_close(u, ac.simulate(equation, grid, u0, 5).u[:, -1], rtol=0, atol=1e-12)
    assert len(seen) > 1
    assert reached == sorted(reached)
    assert reached[-1] == 5
    for t, field in seen:
        expected = ac.simulate(equation, grid, u0, t, dt=0.02).u[:, -1]
        torch.testing.assert_close(field, expected, rtol=0, atol=1e-3)


def test_a_source_that_is_too_long_to_keep_is_computed_again_and_checked(monkeypatch):
    monkeypatch.setattr(sources, "_KEPT_BYTES", 200)
    grid, height = ac.Grid(8), [1.0]
    equation = ac.AllenCahn(0.2, source=lambda t, x: height[0] * (x + float(t)).sin())

    def loss(u0):
        return ac.simulate(equation, grid, u0, 1, dt=0.1).u[-1].square().sum()

    u0 = grid.points(0).cos().requires_grad_()
    assert torch.autograd.gradcheck(loss, u0, fast_mode=True)
    value, height[0] = loss(u0), 2.0
    with pytest.raises(RuntimeError, match="source has changed"):
        value.backward()
