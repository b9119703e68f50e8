"""Train an IMEX-informed neural network, and save it for `acfast rollout` or `acfast.nn.load`.

Gradient training (with --data, or --recipe paper) keeps a checkpoint beside the model until it ends. After a
kill, the same command resumes. Under torchrun, the processes share each batch.

examples:
  acfast train --shape 128 128 --bc neumann --eps 0.02 --dt 0.01 --out model.h5
  acfast train --data coarse-runs.h5 --out model.h5
  acfast train --shape 128 --bounds 0 2 --eps 0.01 --dt 0.001 --recipe paper --out paper.h5
  torchrun --standalone --nproc-per-node 2 -m acfast train --data coarse-runs.h5 --out model.h5
"""

import argparse
import time
from pathlib import Path
from typing import Any

import acfast as ac
from acfast.cli import _options

_TRAINING: dict[str, tuple[Any, str]] = {
    "scheme": (str, "ars443 (default), ars222 or imex-euler"),
    "substeps": (int, "steps of the scheme in each dt (default: as many as accuracy needs)"),
    "epochs": (int, "(default: 10 for the paper's recipe, and about 1,500 batches with --data)"),
    "batch_size": (int, "(default: 64 for the paper's recipe, and up to 16 with --data)"),
    "learning_rate": (float, "(default: 0.001 for the paper's recipe, and 0.02 with --data)"),
    "clip": (float, "the largest norm of a gradient (default: 1)"),
    "hidden": (int, "with --data, the width of the flux network (default: 16)"),
    "unroll": (int, "with --data, the steps to predict from each frame (default: 2)"),
    "pairs": (int, "the paper's recipe: how many pairs to learn from (default: 5000)"),
    "horizon": (float, "the paper's recipe: the latest time of a pair (default: 10)"),
    "decay": (float, "the paper's recipe: of the learning rate in an epoch (default: 3 / epochs)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_grid(parser)
    _options.add_equation(parser, models=False)
    add = parser.add_argument_group("training").add_argument
    add("--dt", type=float, help="the time that one step of the model covers")
    add(
        "--data",
        type=Path,
        help="a run or data set to learn from; it sets the grid, and the defaults of the rest",
    )
    add("--recipe", choices=["default", "paper"], default="default", help="(default: default)")
    for name, (kind, text) in _TRAINING.items():
        add(f"--{name.replace('_', '-')}", type=kind, help=text)
    add(
        "--weights",
        type=float,
        nargs=3,
        metavar="W",
        help="the paper's physics, energy and stability losses (1 5 2)",
    )
    add("--seed", type=int, default=42, help="(default: 42)")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 and so on")
    add("--checkpoint-every", type=float, default=5.0, metavar="SECONDS", help="(default: 5)")
    _options.add_output(parser, "the model file to write")


def run(options: argparse.Namespace) -> None:
    from acfast._output import require_writable
    from acfast._processes import is_first, joined, own_device
    from acfast._progress import epoch_bar
    from acfast.nn import iinn

    require_writable(options.out, options.overwrite)
    equation, grid, dt, data = _problem(options)
    checkpoint, started = options.out.with_name(f"{options.out.name}.checkpoint"), time.perf_counter()
    given = _options.given(options, *_TRAINING, "recipe", "weights", "seed", "checkpoint_every")
    by_gradient = data is not None or options.recipe == "paper"

    with joined(device := own_device(options.device)):
        first = is_first()
        if first and by_gradient and checkpoint.exists():
            print(f"resuming from {checkpoint}", flush=True)
        with epoch_bar("training", show=first) as progress:
            given |= {"data": data, "device": device, "checkpoint": checkpoint, "progress": progress}
            model = iinn.train(equation, grid, dt, **given)
    if first:
        model.save(options.out, overwrite=options.overwrite)
        if by_gradient:
            checkpoint.unlink()
        losses = model.history.get("loss")
        print(
            f"{options.out}: {sum(p.numel() for p in model.parameters()):,} parameters, {model.scheme} with "
            f"substeps = {model.substeps}, trained in {time.perf_counter() - started:.3g} s"
            + (f"; loss {losses[-1]:.3g} after epoch {len(losses)}" if losses else "")
        )


def _problem(options: argparse.Namespace) -> tuple[Any, "ac.Grid", float, "ac.Solution | None"]:
    from acfast.nn.iinn.trajectories import load_for_training

    data = None if options.data is None else load_for_training(options.data)
    if data is None:
        if options.dt is None:
            raise ValueError("give --dt, or --data with frames that far apart")
        equation = _options.equation(options)
        return equation, _options.grid(options, equation), options.dt, None
    if len(data.t) < 2:
        raise ValueError(f"{options.data} holds one frame, and training needs two or more")
    equation, grid = _options.amended(options, data.equation, data.grid)
    return equation, grid, float(data.t[1] - data.t[0]) if options.dt is None else options.dt, data
