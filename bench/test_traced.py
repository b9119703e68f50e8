"""A user's potential against the same one built in, and a run with a source against the same run without it.

The rates are for each step. The goal is to take at most 1.3 times as long.
"""

import numpy as np
import pytest
import torch

import acfast as ac

SHAPES = [(256, 256), (1, 256, 256), (1, 48, 48, 48)]  # (batch, *grid)
STEPS = {"fixed": {"dt": 0.2}, "adaptive": {}}
DEPTH = torch.tensor(1.0)


def mixing(u):
    return 0.4 * ((1 + u) * torch.log(1 + u) + (1 - u) * torch.log(1 - u)) - u * u / 2


POTENTIALS = {
    "double-well": (lambda u: DEPTH * (u * u - 1) ** 2 / 4, ac.DoubleWell()),
    "sextic": (lambda u: u**6 / 6 - u * u / 2, ac.Polynomial([0, 0, -1 / 2, 0, 0, 0, 1 / 6])),
    "flory-huggins": (mixing, ac.FloryHuggins(0.8, 1)),
    # No built-in potential equals this one, so it is compiled.
    "compiled": (lambda u: mixing(u) + 1e-9 * u**3, ac.FloryHuggins(0.8, 1)),
}
SOURCES = {
    "constant": lambda t, x, *_: 0.05 * torch.sin(x),
    "wave": lambda t, x, *_: 0.05 * np.sin(t / 10) * torch.sin(x),
    "switched": lambda t, x, *_: 0.05 * (t > 3) * torch.sin(x),
    "moving": lambda t, x, *_: 0.05 * torch.exp(-((x - t / 5) ** 2)),
}


def race(contest, name, equation, side, shape, options):
    grid = ac.Grid(shape[1:], spacing=0.5)
    u0 = ac.initial.smooth(grid, batch=shape[0], seed=0)

    def run():
        return ac.simulate(equation, grid, u0, 100, **options)

    contest(f"{name}-{'x'.join(map(str, shape))}", side, run, u0.numel() * run().steps, goal=0.77)


@pytest.mark.parametrize("side", ["acfast", "built-in"])
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", POTENTIALS)
def test_potentials(name, shape, steps, side, contest):
    F, built_in = POTENTIALS[name]
    equation = ac.AllenCahn(1, potential=ac.Potential(F) if side == "acfast" else built_in)
    race(contest, f"potential-{name}-{steps}", equation, side, shape, STEPS[steps])


@pytest.mark.parametrize("side", ["acfast", "no source"])
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", SOURCES)
def test_sources(name, shape, steps, side, contest):
    """With one scheme, since the steps of two cannot be compared."""
    equation = ac.AllenCahn(1, source=SOURCES[name] if side == "acfast" else None)
    race(contest, f"source-{name}-{steps}", equation, side, shape, STEPS[steps] | {"scheme": "etdrk4"})
