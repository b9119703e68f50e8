"""Run a model that `acfast train` saved, and save the frames as `acfast simulate` does.

The grid and the equation are the model's. Flags may change the grid's size and boundaries, but a spacing, an
eps or a dt that the model was not trained for is refused.

examples:
  acfast rollout model.h5 --steps 300 --every 10 --initial droplets --out run.h5
  acfast rollout model.h5 --steps 300 --shape 256 128 --bc periodic --out wider.h5
"""

import argparse
from pathlib import Path

import acfast as ac
from acfast.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="the model file")
    add("--steps", type=int, required=True, help="how many steps to take")
    add("--every", type=int, default=1, help="the steps between frames (default: 1)")
    add("--dt", type=float, help="(default: the model's)")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 and so on")
    _options.add_grid(parser)
    _options.add_equation(parser)
    _options.add_initial(parser)
    _options.add_output(parser)


def run(options: argparse.Namespace) -> None:
    import torch

    from acfast import _checks
    from acfast._output import require_writable
    from acfast._progress import time_bar
    from acfast.cli import _initial
    from acfast.nn import iinn, load

    require_writable(options.out, options.overwrite)
    model = load(options.model)
    if not isinstance(model, iinn.IINN):
        raise ValueError(f"{options.model} holds a {model.kind} model, which does not take time steps")
    device, steps, every = _checks.device("device", options.device), options.steps, options.every
    equation, grid = _options.amended(options, model.equation, model.grid)
    u0 = _initial.field(options, equation, grid).to(device)
    with time_bar(0, steps * model.dt) as progress:
        u = model.to(device).rollout(
            u0, steps, every=every, grid=grid, equation=equation, dt=options.dt, progress=progress
        )
    t = model.dt * torch.tensor([*range(0, steps, every), steps], dtype=torch.float64)
    energy = ac.ops.energy(u, grid, equation.eps, equation.potential)
    origin = _options.given(options, "seed", "initial")
    solution = ac.Solution(t, u, energy, grid, equation, f"iinn-{model.scheme}", model.dt, **origin)
    solution.save(options.out, overwrite=options.overwrite)
    print(f"{options.out}: u of shape {tuple(u.shape)}, until t = {t[-1]:g}")
