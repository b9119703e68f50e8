"""Where learning beats solving: a grid too coarse for the interfaces.

A model learns from fine-grid runs, sampled onto a grid with an eighth of the points. On fields that it has not
seen, it then follows the fine grid more closely than the exact solution on the coarse grid does.
"""

import warnings

import torch

import acfast as ac
from acfast.nn import iinn

EQUATION, DT, STEPS, RATIO = ac.AllenCahn(eps=0.015), 0.25, 24, 8
COARSE, FINE = ac.Grid(64), ac.Grid(64 * RATIO)


def solved(grid, u0):
    return ac.simulate(EQUATION, grid, u0, STEPS * DT, dt=DT / 10, save_every=DT).u


def fine_runs(count, seed):
    u0 = ac.initial.smooth(FINE, count, seed, length=0.03, dtype=torch.float64)
    return solved(FINE, u0)[..., ::RATIO]


def main(epochs=2):
    model = iinn.train(EQUATION, COARSE, DT, data=fine_runs(32, seed=0), epochs=epochs)

    unseen = fine_runs(32, seed=1)
    learned, exact = (
        float((u - unseen).norm() / unseen.norm())
        for u in (model.rollout(unseen[:, 0], STEPS), solved(COARSE, unseen[:, 0]))
    )
    print(
        f"relative L2 error against the fine grid: learned {learned:.1e}, solved on the coarse grid {exact:.1e}"
    )
    assert learned < exact / 2


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "the grid is too coarse")  # that is the point
    main(epochs=None)
