"""IINN's goals. Errors are relative L2 against an adaptive Runge-Kutta method of order 8, after 300 steps."""

import statistics
import time

import numpy as np
import pytest
import scipy.integrate
import torch

import acfast as ac
from acfast.nn import iinn
from acfast.reproduce.iinn import DT, EQUATION, GRID, SEEDS, STEPS, scenarios


def timed(call):
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def errors(model, u0):
    grid, eps = model.grid, model.equation.eps

    def rate(_, flat):
        return -ac.ops.chemical_potential(flat.reshape(u0.shape), grid, eps).ravel()

    end = STEPS * model.dt
    run = scipy.integrate.solve_ivp(rate, (0, end), u0.flatten(), "DOP853", [end], rtol=1e-11, atol=1e-13)
    expected, u = run.y.reshape(len(u0), -1), model.rollout(u0, STEPS, every=STEPS)[:, -1].flatten(1).numpy()
    return np.linalg.norm(u - expected, axis=1) / np.linalg.norm(expected, axis=1)


def unseen(grid, eps):
    plain = [ac.initial.noise, ac.initial.smooth, ac.initial.sinusoid]
    shaped = [ac.initial.droplets, ac.initial.interface, ac.initial.phases, ac.initial.blurred]
    fields = [draw(grid, 2, 7, dtype=torch.float64) for draw in plain]
    return torch.cat(fields + [draw(grid, 2, 7, eps=eps, dtype=torch.float64) for draw in shaped])


@pytest.fixture
def report(capsys):
    def show(text):
        with capsys.disabled():
            print(f"\n{text}", end=" ")

    return show


def test_pairs(report):
    seconds = statistics.median(timed(lambda: iinn.training_pairs(EQUATION, GRID, DT))[1] for _ in range(3))
    report(f"5,000 pairs to t = 10: {seconds:.2f} s")
    assert seconds < 2


@pytest.mark.parametrize("seed", SEEDS)
def test_paper_recipe(seed, report):
    model, seconds = timed(lambda: iinn.train(EQUATION, GRID, DT, recipe="paper", seed=seed))
    mean = errors(model, scenarios(GRID)[:5]).mean()
    report(f"paper recipe, seed {seed}: mean error {mean:.2e}, trained in {seconds:.1f} s")
    assert mean <= 2.5e-4


@pytest.mark.parametrize(
    ("eps", "grid", "dt", "goal", "budget"),
    [
        pytest.param(0.01, GRID, DT, 1e-6, 20, id="the paper's setting"),
        pytest.param(0.1, ac.Grid(632, (0, 2)), DT, 1e-6, 20, id="r = 1"),
        pytest.param(0.1, ac.Grid(2000, (0, 2)), DT, 1e-6, 20, id="r = 10 by the grid"),
        pytest.param(1.5625, GRID, DT, 1e-6, 20, id="r = 10 by eps"),
        pytest.param(0.15625, GRID, 0.1, 1e-6, 20, id="r = 10 by dt"),
        pytest.param(
            0.02, ac.Grid((128, 128), bc=["neumann", ac.Dirichlet(-1, 1)]), 0.01, 1e-5, 60, id="2D walls"
        ),
    ],
)
def test_default_recipe(eps, grid, dt, goal, budget, report, request):
    model, seconds = timed(lambda: iinn.train(ac.AllenCahn(eps), grid, dt))
    u0 = torch.cat([unseen(grid, eps), scenarios(grid)]) if grid.ndim == 1 else unseen(grid, eps)[::2]
    worst = errors(model, u0).max()
    report(
        f"{request.node.callspec.id}: worst error {worst:.1e}, trained in {seconds:.3f} s, "
        f"reach {model.reach}, substeps {model.substeps}"
    )
    assert worst <= goal
    assert seconds <= budget


def test_100_000_steps(report):
    model, u = iinn.train(EQUATION, GRID, DT), torch.cat([unseen(GRID, 0.01), scenarios(GRID)])
    rise = -np.inf
    for _ in range(100):
        frames = model.rollout(u, 1000)
        rise, u = max(rise, ac.ops.energy(frames, GRID, 0.01).diff().max()), frames[:, -1]
    report(
        f"100,000 steps: largest rise of the energy in a step {rise:.1e}, last max |u| {u.abs().max():.15f}"
    )
    assert rise < 1e-15
    assert u.abs().max() < 1 + 1e-9


@pytest.mark.parametrize(("batch", "points"), [(1, 128), (5, 128), (64, 128), (1, 1000), (5, 4096)])
def test_rollout_speed(batch, points, report):
    grid = ac.Grid(points, spacing=GRID.spacing)
    u0, default = ac.initial.smooth(grid, batch, 0), iinn.train(EQUATION, grid, DT)
    paper = iinn.IINN(EQUATION, grid, DT, "paper", "imex-euler")  # its speed does not depend on its weights
    calls = [
        lambda: default.rollout(u0, STEPS),
        lambda: paper.rollout(u0, STEPS),
        lambda: ac.simulate(EQUATION, grid, u0.double(), STEPS * DT, dt=DT, scheme="ars443", save_every=DT),
    ]
    ours, theirs, solver = (1e3 * statistics.median(timed(call)[1] for _ in range(3)) for call in calls)
    report(
        f"rollout of {batch} x {points}: default {ours:.1f} ms, paper's network {theirs:.0f} ms "
        f"({theirs / ours:.1f}x), plain solver {solver:.1f} ms"
    )
    assert theirs / ours >= 10
