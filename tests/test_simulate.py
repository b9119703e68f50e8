import functools
import gc
import math
import os
import pickle
import re

import numpy as np
import oracle
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_close

import acfast as ac
from acfast import ops

LINE = ac.Grid(32)
euler = functools.partial(ac.simulate, scheme="imex-euler")


def largest_stable_step(equation, grid, u0):
    with pytest.raises(ValueError, match="largest stable step") as refusal:
        euler(equation, grid, u0, 1000, dt=1000)
    return float(re.search(r"step is (\S+)", str(refusal.value))[1])


def test_frames_do_not_drift():
    run = ac.simulate(ac.AllenCahn(0.05), LINE, torch.zeros(32), 3, dt=0.001, save_every=0.1)
    assert run.t.tolist() == [*(k * 0.1 for k in range(30)), 3]


@pytest.mark.parametrize(
    ("t_end", "save_every", "times"),
    [(1, None, [0, 1]), (0, None, [0]), (0, 1, [0]), (1, 5, [0, 1]), (1, 0.4, [0, 0.4, 0.8, 1])],
)
def test_frame_times(t_end, save_every, times):
    run = ac.simulate(ac.AllenCahn(0.05), LINE, np.zeros((2, 3, 32)), t_end, dt=0.3, save_every=save_every)
    assert run.t.tolist() == times
    assert (run.u.shape, run.energy.shape) == ((2, 3, len(times), 32), (2, 3, len(times)))
    assert {type(a) for a in (run.t, run.u, run.energy)} == {np.ndarray}


@pytest.mark.parametrize("shape", [(40,), (9, 10), (4, 5, 6)])
def test_frames_and_energies_match_the_oracle(shape, backend, dtype):
    grid, potential = oracle.rotations(shape)[2], ac.DoubleWell((-0.8, 1.1))
    u0, eps, mobility = oracle.field(grid, 3, dtype=dtype), np.array([0.5, 1, 2]), np.array([1, 2, 0.5])
    run = euler(ac.AllenCahn(eps, mobility, potential), grid, u0, 0.45, dt=0.1, save_every=0.3)
    second = oracle.imex_step(u0, grid, eps, 0.1 * mobility, 3, potential)
    expected = np.stack(
        [oracle.array(u0), second, oracle.imex_step(second, grid, eps, 0.075 * mobility, 2, potential)], 1
    )
    assert_close(run.u, expected, 64)
    assert_close(run.energy, oracle.energy(expected, grid, eps[:, None], potential), 64)


def test_a_run_is_the_bare_operator_and_reports_its_progress():
    u0, reached = oracle.field(LINE, 2), []
    run = euler(ac.AllenCahn(0.05), LINE, u0, 3, dt=1e-5, progress=reached.append)
    assert_close(run.u[:, -1], ops.imex_step(u0, LINE, 0.05, 1e-5, 300_000), 1000)
    assert reached == pytest.approx([2.62144, 3])


def test_half_precision_frames_come_from_a_float32_state():
    u0 = oracle.field(LINE, dtype=torch.float16)
    half, single = (
        ac.simulate(ac.AllenCahn(0.05), LINE, u, 1, dt=0.01, save_every=0.1) for u in (u0, u0.float())
    )
    assert torch.equal(half.u, single.u.half())


def test_an_empty_batch():
    assert ac.simulate(ac.AllenCahn(0.05), LINE, torch.zeros(0, 32), 1, dt=0.1).u.shape == (0, 2, 32)


def test_a_uniform_field_converges_at_first_order():
    exact = 2 / math.sqrt(4 - 3 * math.exp(-2))
    runs = [euler(ac.AllenCahn(0.1), LINE, np.full(32, 2.0), 1, dt=dt) for dt in (1e-4, 1e-5)]
    coarse, fine = (abs(run.u[-1, 0] - exact) for run in runs)
    assert exact == pytest.approx(1.054973, abs=1e-6)
    assert coarse / fine == pytest.approx(10, rel=0.01)


def test_an_unstable_step_is_refused_with_the_largest_stable_one():
    with pytest.raises(ValueError, match=r"dt = 1 is unstable.*largest stable step is 0\.181"):
        ac.simulate(ac.AllenCahn(0.1), LINE, torch.full((32,), 2.0), 1, scheme="imex-euler", dt=1)


@pytest.mark.parametrize("scheme", ["auto", "imex-euler", "stabilised"])
def test_no_explicit_step_is_offered_at_the_edge_of_a_logarithmic_potential(scheme):
    equation, grid = ac.AllenCahn(0.3, potential=ac.FloryHuggins(0.5, 1)), ac.Grid(8)
    with pytest.raises(ValueError, match="F'' has no bound; leave dt out"):
        ac.simulate(equation, grid, torch.ones(8), 1, dt=0.01, scheme=scheme)


def test_steps_below_the_round_off_of_float32_are_not_lost():
    equation = ac.AllenCahn(0.3, mobility=torch.tensor([1e-5, 1]))
    u = ac.simulate(equation, ac.Grid(4), torch.full((2, 4), 0.9), 100, dt=0.01, scheme="imex-euler").u
    assert u.dtype is torch.float32
    assert u[0, -1, 0].item() == pytest.approx((1 + (0.9**-2 - 1) * math.exp(-2e-3)) ** -0.5, abs=2e-7)


def test_vmap_is_refused_with_the_remedy():
    def total(u0):
        return ac.simulate(ac.AllenCahn(0.3), ac.Grid(8), u0, 1).u.sum()

    for function in (total, torch.func.grad(total)):
        with pytest.raises(TypeError, match="pass a batch"):
            torch.vmap(function)(torch.zeros(2, 8))


def test_stability_looks_ahead_to_the_wells_and_at_the_walls():
    assert 0.5 < largest_stable_step(ac.AllenCahn(0.1), LINE, np.full(32, 1e-6)) < 1
    assert largest_stable_step(ac.AllenCahn(0.1), ac.Grid(32, bc=ac.Dirichlet(0, 2)), np.zeros(32)) == 0.181


@given(
    amplitude=st.floats(0.01, 20),
    eps=st.floats(1e-3, 1),
    mobility=st.floats(0.1, 10),
    potential=st.sampled_from(
        [ac.DoubleWell(), ac.DoubleWell((0, 1), 2), ac.Polynomial([0, 0.2, -1, 0, 0, 0, 1])]
    ),
    bc=st.sampled_from(oracle.BOUNDARIES),
)
def test_the_energy_never_rises_at_the_largest_stable_step(amplitude, eps, mobility, potential, bc):
    equation, grid = ac.AllenCahn(eps, mobility, potential), ac.Grid(32, bc=bc)
    u0 = amplitude * oracle.field(grid, 4)
    dt = largest_stable_step(equation, grid, u0)
    energy = euler(equation, grid, u0, 60 * dt, dt=dt, save_every=dt).energy
    assert (energy.diff() <= 1e-12 * energy.abs().max()).all()


def test_a_blow_up_raises_with_the_good_frames():
    u0 = torch.tensor([[0.0], [1.0]]).expand(2, 32)
    with pytest.raises(ac.SolverError, match=r"member \(1,\) overflowed") as failure:
        ac.simulate(
            ac.AllenCahn(0.1, potential=ac.Polynomial([0, 0, 0, 0, -0.25])),
            LINE,
            u0,
            2,
            dt=0.001,
            save_every=0.2,
        )
    good = pickle.loads(pickle.dumps(failure.value)).solution
    assert good.t.tolist() == [0, 0.2, 0.4]
    assert good.u[1, :, 0].tolist() == pytest.approx(
        [1 / math.sqrt(1 - 2 * t) for t in (0, 0.2, 0.4)], rel=0.02
    )


def test_gradients():
    grid = ac.Grid(6, bc="neumann")

    def run(u0, eps, mobility):
        solution = euler(ac.AllenCahn(eps, mobility), grid, u0, 0.5, dt=0.1, save_every=0.2)
        return solution.u, solution.energy

    x = oracle.field(grid, 2), torch.tensor([0.1, 0.2]).double(), torch.tensor(1.3).double()
    assert torch.autograd.gradcheck(run, [t.requires_grad_() for t in x], check_forward_ad=True)


@pytest.mark.skipif("ACFAST_RAISSI_MAT" not in os.environ, reason="ACFAST_RAISSI_MAT does not name the file")
def test_convergence_to_the_solution_of_raissi_et_al():
    published = scipy.io.loadmat(os.environ["ACFAST_RAISSI_MAT"])["uu"].T
    errors = []
    for refinement in (2, 4, 8, 16):
        grid = ac.Grid(512 * refinement, bounds=(-1, 1))
        (x,) = grid.coords()
        equation, u0 = ac.AllenCahn(math.sqrt(2e-5), mobility=5), x**2 * torch.cos(math.pi * x)
        run = euler(equation, grid, u0, 1, dt=2e-3 / refinement**2, save_every=0.005)
        errors.append(np.linalg.norm(run.u[:, ::refinement].numpy() - published) / np.linalg.norm(published))
    assert errors[0] > 3.5 * errors[1] > 3.5**2 * errors[2]
    assert errors[3] < 2e-5  # the file is itself 1.1e-5 from a refined grid


def test_a_trajectory_frees_its_solver_without_the_garbage_collector():
    def steppers():
        return sum(type(thing).__name__.endswith("Stepper") for thing in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before, during = steppers(), []
        options = {"watch": lambda t, field: during.append(during or steppers())}
        list(ac.solvers.trajectory(ac.AllenCahn(0.1), ac.Grid(16), torch.rand(16), 0.1, **options))
        assert steppers() == before < during[0]
    finally:
        gc.enable()
