"""ES-ScaDNN's goals: accuracy and seconds for five seeds, judged apart from the solver's own figures.

scripts/bench bench/test_scadnn_goals.py -s
"""

import itertools
import statistics
import time

import pytest
import torch

import acfast as ac
from acfast.nn import scadnn
from acfast.reproduce.scadnn import line, trials

SEEDS = range(5)


def energy(model, eps, grid):
    """By the midpoint rule, with the exact slopes of the network."""
    total = 0.0
    for points in torch.stack(grid.coords(), -1).reshape(-1, grid.ndim).split(2**13):
        u = model(points.requires_grad_())
        (slopes,) = torch.autograd.grad(u.sum(), points)
        total += (eps**2 / 2 * slopes.square().sum() + ((u * u - 1) ** 2).sum() / 4).item()
    return total * grid.cell_volume


@pytest.fixture(scope="module", autouse=True)
def _warm():
    """The first optimizer of a process takes torch a second or two of imports."""
    scadnn.solve(ac.AllenCahn(0.3), ac.Grid(8, (-1, 1), "neumann"))


@pytest.mark.parametrize(("name", "eps"), line.PRINTED)
def test_the_papers_cases_in_1d(name, eps):
    grid, fine = (ac.Grid(n, (-1, 1), "neumann") for n in (1024, 8192))
    truth, exact = line.exact(name, eps, fine.points(0))
    runs = [trials.trial(eps, grid, line.INITIAL[name], seed=seed) for seed in SEEDS]
    error = max(abs(energy(run.result.model, eps, fine) / exact - 1) for run in runs)
    miss = max(float((run.result.model.on(fine) - truth).abs().max()) for run in runs)
    seconds = max(run.seconds for run in runs)
    print(f"\n{name}, ε = {eps}: at worst, energy {error:.1e}, L∞ {miss:.1e}, {seconds:.2f} s")
    assert (error < 1e-6, miss < 2e-4, seconds < 30) == (True, True, True)


@pytest.mark.parametrize(
    ("shape", "eps", "goal", "limit"),
    [
        ((128,) * 2, 0.05, 2e-3, 10),
        ((128,) * 2, 0.02, 2e-3, 10),
        ((512,) * 2, 0.01, 2e-3, 120),
        ((48,) * 3, 0.05, 1e-2, 90),
    ],
)
def test_a_flat_interface_from_random_weights(shape, eps, goal, limit):
    grid, fine = (ac.Grid([factor * n for n in shape], bc="neumann") for factor in (1, 3))
    runs = [trials.trial(eps, grid, seed=seed) for seed in SEEDS]
    error = max(abs(energy(run.result.model, eps, fine) / trials.interface_energy(eps) - 1) for run in runs)
    seconds = max(run.seconds for run in runs)
    print(f"\n{shape}, ε = {eps}: at worst, energy {error:.1e}, {seconds:.2f} s")
    assert (error < goal, seconds < limit) == (True, True)


@pytest.mark.filterwarnings("ignore::acfast.nn.scadnn.SteadyStateWarning")
def test_an_epoch_of_the_papers_2d_network():
    def epoch(derivatives):
        times = []
        settings = {
            "epochs": 30,
            "derivatives": derivatives,
            "progress": lambda *_: times.append(time.perf_counter()),
        }
        scadnn.solve(ac.AllenCahn(0.05), ac.Grid((128, 128), bc="neumann"), recipe="paper", **settings)
        return statistics.median(b - a for a, b in itertools.pairwise(times))

    autograd, fused = epoch("autograd"), epoch("fused")
    print(f"\nautograd {autograd * 1e3:.0f} ms, fused {fused * 1e3:.0f} ms: {autograd / fused:.2f}x")
    assert autograd / fused >= 2
