"""Run a model that `acfast train` saved, and stream the frames to a file as `acfast simulate` does.

The grid and the equation are the model's. Flags may change the grid's size and boundaries, but a spacing, an
eps or a dt that the model was not trained for is refused. After Ctrl-C or a kill, the file holds the frames so far.

examples:
  acfast rollout model.h5 --steps 300 --every 10 --initial droplets --out run.h5
  acfast rollout model.h5 --steps 300 --shape 256 128 --bc periodic --out wider.h5
"""

import argparse
from pathlib import Path

from acfast.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="the model file")
    add("--steps", type=int, required=True, help="how many steps to take")
    add("--every", type=int, default=1, help="the steps between frames (default: 1)")
    add("--dt", type=float, help="(default: the model's)")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 and so on")
    _options.add_grid(parser)
    _options.add_equation(parser, models=False)
    _options.add_initial(parser, models=False)
    _options.add_output(parser)


def run(options: argparse.Namespace) -> None:
    from acfast import _checks
    from acfast._output import require_writable
    from acfast._progress import time_bar
    from acfast.cli import _initial
    from acfast.data.reading import StoredRun
    from acfast.nn import iinn, load

    require_writable(options.out, options.overwrite)
    model = load(options.model)
    if not isinstance(model, iinn.IINN):
        raise ValueError(f"{options.model} holds a {model.kind} model, which does not take time steps")
    device, t_end = _checks.device("device", options.device), options.steps * model.dt
    equation, grid = _options.amended(options, model.equation, model.grid)
    u0 = _initial.field(options, equation, grid).to(device)
    settings = _options.given(options, "steps", "every", "dt", "overwrite")
    settings |= {"seed": options.seed or 0, "initial": options.note}
    with time_bar(0, t_end) as progress:
        model.to(device).record(options.out, u0, grid=grid, equation=equation, progress=progress, **settings)
    print(f"{options.out}: u of shape {StoredRun(options.out).shape}, until t = {t_end:g}")
