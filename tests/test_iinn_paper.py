"""IINN as published: its initial fields, pairs, network and losses, and its baselines."""

import numpy as np
import oracle
import pytest
import scipy.ndimage
import torch

import acfast as ac
from acfast.nn import iinn, pinn
from acfast.nn.iinn.losses import paper_losses

LINE, PAPER, DT = ac.Grid(128, (0, 2)), ac.AllenCahn(0.01), 1e-3
SMALL = ac.Grid(16, spacing=LINE.spacing)


def test_interfaces_have_widths_from_half_to_twice_eps():
    grid = ac.Grid(1000, (-1, 1))
    u = ac.initial.interface(grid, 100, 0, eps=0.05, dtype=torch.float64)
    widths = grid.spacing[0] / u.diff().amax(1) / 0.05
    assert 0.5 < widths.min() < 0.6 < 1.9 < widths.max() < 2.01
    assert (u.diff() >= 0).all()


def test_sinusoids_have_the_papers_amplitudes_and_frequencies():
    grid = ac.Grid(1000, (-1, 1))
    u = ac.initial.sinusoid(grid, 100, 0, dtype=torch.float64)
    omega = (-ac.ops.laplacian(u, grid)[:, 510] / u[:, 510]).sqrt() / np.pi
    assert 0.45 < u.max() <= 0.5
    assert 1 < omega.min() < 1.2 < 2.8 < omega.max() < 3


def test_phases_are_slabs_at_least_four_eps_thick():
    u = ac.initial.phases(ac.Grid(200), 200, 0, eps=0.05)
    assert set(u.unique().tolist()) == {-1, 1}
    edges = [[0, *(member.diff().nonzero()[:, 0] + 1).tolist(), 200] for member in u]
    assert {len(e) - 1 for e in edges} == {1, 2, 3}
    assert min(min(np.diff(e)) for e in edges) >= 39


def test_blurred_noise_is_a_gaussian_filter_of_uniform_noise():
    grid = ac.Grid((40, 30), bc=["periodic", "neumann"])
    noise = ac.initial.noise(grid, seed=3, amplitude=0.8, dtype=torch.float64).numpy()
    expected = scipy.ndimage.gaussian_filter(noise, (2, 1.5), mode=["wrap", "reflect"], truncate=9)
    oracle.assert_close(ac.initial.blurred(grid, seed=3, eps=0.025, dtype=torch.float64), expected, units=64)


def test_a_slab_family_varies_along_one_axis():
    u = ac.initial.interface(ac.Grid((6, 5, 4)), 30, 0, eps=0.1)
    varies = torch.stack([u.diff(dim=axis).flatten(1).any(1) for axis in (1, 2, 3)])
    assert (varies.sum(0) == 1).all()
    assert varies.any(1).all()


def test_pairs_are_a_step_apart_and_stand_at_uniform_times():
    equation = ac.AllenCahn(0.01, potential=ac.Polynomial([0, -1]))  # the mean rises at the rate 1
    start, _ = iinn.training_pairs(equation, SMALL, DT, 300, horizon=0, seed=1)
    before, after = (u.numpy() for u in iinn.training_pairs(equation, SMALL, DT, 300, horizon=10, seed=1))
    np.testing.assert_allclose(after - DT * 1e-4 * oracle.laplacian(after, SMALL), before + DT, atol=1e-12)
    times = np.sort((before - start.numpy()).mean(1))
    assert np.abs(times - np.linspace(0, 10, 300)).max() < 1


def test_the_papers_horizon_ends_once_the_members_are_at_rest():
    before, after = iinn.training_pairs(PAPER, SMALL, DT, 8, horizon=1e9)
    assert (after - before).abs().max() < 1e-13


def test_the_losses_are_the_papers_formulas():
    model = iinn.IINN(PAPER, SMALL, DT, "paper", "imex-euler")
    assert sum(p.numel() for p in model.parameters()) == 39_701
    model.network.scale = 3.0  # wrong enough to raise the energy
    before, after = oracle.field(SMALL, 2, 8, 2) / 100
    terms = paper_losses(model, before, after, iinn.Weights())
    u, v = before.numpy(), oracle.array(model(before))

    def energy(w):
        return (1e-4 / 2 * (64 * (np.roll(w, 1, -1) - w)) ** 2 + (w**2 - 1) ** 2 / 4).sum(-1) / 64

    gain = np.linalg.norm(v[:, 0] - v[:, 1], axis=-1) - np.linalg.norm(u[:, 0] - u[:, 1], axis=-1)
    expected = {
        "operator": ((v - after.numpy()) ** 2).sum(-1).mean(),
        "physics": (((v - u) / DT - 1e-4 * oracle.laplacian(v, SMALL) - u + u**3) ** 2).sum(-1).mean(),
        "energy": (np.maximum(energy(v) - energy(u), 0) ** 2).mean(),
        "stability": (np.maximum(gain, 0) ** 2).mean(),
    }
    expected["loss"] = np.dot(list(expected.values()), [1, 1, 5, 2])
    assert {name: terms[name].item() for name in expected} == pytest.approx(expected, rel=1e-9, abs=0)


def test_the_papers_network_learns_the_resolvent_within_proposition_1():
    model = iinn.train(PAPER, SMALL, DT, recipe="paper", pairs=256, horizon=3, epochs=8, batch_size=16)
    u0 = ac.initial.interface(SMALL, 8, seed=0, eps=0.01, dtype=torch.float64)
    exact = ac.ops.resolvent(u0, SMALL, model.alpha)
    assert (model.implicit(u0) - exact).norm() < 0.1 * (u0 - exact).norm()
    assert model.rollout(u0.float(), 2).dtype == torch.float32

    norms = iinn.operator_norm(model, torch.zeros(16))
    assert norms.exact == pytest.approx(1 + DT, abs=1e-12)
    assert norms.exact - norms.distance * 1.01 <= norms.learned <= norms.bound < 1.002


@pytest.mark.parametrize("baseline", pinn.BASELINES)
def test_a_baseline_learns_its_run_and_is_saved(baseline, tmp_path):
    grid, equation = ac.Grid(16, (0, 2)), ac.AllenCahn(0.01)
    u0 = torch.sin(np.pi * grid.points(0)) / 2
    model = pinn.train(equation, grid, u0, 0.3, baseline=baseline, parameters=6000, epochs=60, frames=3)
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(6000, rel=0.1)
    expected = ac.simulate(equation, grid, u0, 0.3, dt=0.01).u
    model.save(tmp_path / "pinn.h5")
    assert (ac.nn.load(tmp_path / "pinn.h5").frames(grid, [0, 0.3]) - expected).norm() < 0.6 * expected.norm()
    assert model.history["loss"][-1] < model.history["loss"][0] / 2
