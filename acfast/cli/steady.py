"""Find a steady state, and save it with a picture.

ES-ScaDNN trains a network that keeps both phases, and the interfaces of --initial if there is one. The classical
method follows the flow from --initial (noise by default), which may well end in one phase. A network that has not
converged is saved too, and the exit status is then 1.

examples:
  acfast steady --shape 128 128 --eps 0.02 --bc neumann --out flat.h5 --model network.h5
  acfast steady --shape 1024 --bounds -1 1 --eps 0.01 --bc neumann --initial "cos(pi*x)" --out two.h5
  acfast steady --method classical --shape 256 256 --eps 0.02 --conserve --initial droplets --out drop.h5
"""

import argparse
import dataclasses
import math
import time
import warnings
from pathlib import Path
from typing import Any

import acfast as ac
from acfast._output import require_writable
from acfast._progress import epoch_bar, progress_bar
from acfast.cli import _options

_SWITCH = {"action": argparse.BooleanOptionalAction}
_SETTINGS: dict[str, dict[str, Any]] = {
    "recipe": {"choices": ["default", "paper"]},
    "hidden": {"type": int, "nargs": "+", "metavar": "N", "help": "the width of each hidden layer"},
    "activation": {"choices": ["tanh", "relu"]},
    "scaling": _SWITCH | {"help": "the min-max scaling layer"},
    "derivatives": {"choices": ["autograd", "fused"]},
    "boundary_weight": {"type": float, "metavar": "W"},
    "variance_weight": {"type": float, "metavar": "W"},
    "hold_weight": {"type": float, "metavar": "W"},
    "resolution": {"type": float, "metavar": "N", "help": "training points for each interface width"},
    "optimizer": {"choices": ["adam", "lbfgs", "gauss-newton"]},
    "learning_rate": {"type": float, "metavar": "RATE"},
    "pretrain_epochs": {"type": int, "metavar": "N"},
    "epochs": {"type": int, "metavar": "N", "help": "the most steps in a stage"},
    "tolerance": {"type": float, "help": "the largest relative residual that counts as converged"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", choices=["scadnn", "classical"], default="scadnn", help="(default: scadnn)")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 and so on")
    _options.add_grid(parser)
    _options.add_equation(parser)
    _options.add_initial(parser, default=None)
    parser.set_defaults(dtype=None)
    network = parser.add_argument_group("ES-ScaDNN (the defaults are those of the recipe)")
    for name, details in _SETTINGS.items():
        network.add_argument(_flag(name), **details)
    network.add_argument("--model", type=Path, help="a file for the network, which acfast.nn.load reads")
    _options.add_output(parser, "the HDF5 file for the field, as a run of one frame")
    add("--picture", type=Path, help="(default: --out with the extension .png)")


def run(options: argparse.Namespace) -> None:
    import torch

    from acfast._frames import UNCONVERGED
    from acfast.cli import _initial
    from acfast.plot import require_picture

    picture = options.picture or options.out.with_suffix(".png")
    paths = [path for path in (options.out, options.model, picture) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--out, --picture and --model must be different files")
    for path in paths:
        require_writable(path, options.overwrite)
    require_picture(picture)

    settings = _options.given(options, *_SETTINGS)
    if options.method == "classical":
        if stray := [*settings, *_options.given(options, "model")]:
            raise ValueError(f"{_flag(stray[0])} is only for --method scadnn")
        options.initial = options.initial or "noise"
    elif options.batch is not None:
        raise ValueError("--batch is only for --method classical")
    elif options.dtype:
        settings["dtype"] = getattr(torch, options.dtype)
    options.dtype, options.seed = options.dtype or "float64", options.seed or 0
    problem = _initial.problem(options)

    started = time.perf_counter()
    if options.method == "classical":
        solution, verdict = _classical(options, *problem)
    else:
        solution, verdict = _network(options, settings, *problem)
    seconds = time.perf_counter() - started
    solution = dataclasses.replace(solution, seed=options.seed, initial=options.initial)
    solution.save(options.out, overwrite=options.overwrite)
    solution.plot(picture, overwrite=options.overwrite)
    written = ", ".join(map(str, paths))
    if solution.scheme == UNCONVERGED:
        raise RuntimeError(f"found no steady state with both phases: {verdict}; the attempt is in {written}")
    print(f"{written}: {verdict}, in {seconds:.2f} s")


def _network(
    options: argparse.Namespace, settings: dict[str, Any], equation: Any, grid: "ac.Grid", u0: Any
) -> "tuple[ac.Solution, str]":
    from acfast.nn import scadnn

    with epoch_bar("training") as show, warnings.catch_warnings():
        warnings.simplefilter("ignore", scadnn.SteadyStateWarning)  # the verdict says the same
        result = scadnn.solve(
            equation, grid, u0, seed=options.seed, device=options.device, progress=show, **settings
        )
    if options.model:
        result.model.save(options.model, overwrite=options.overwrite)
    return result.solution(), f"energy {result.energy:.8g}, residual {result.residual:.1e}, {result.message}"


def _classical(
    options: argparse.Namespace, equation: Any, grid: "ac.Grid", u0: Any
) -> "tuple[ac.Solution, str]":
    import torch

    from acfast.phases import value_range

    with progress_bar(None, "t = 0", bar_format="{desc} [{elapsed}]") as bar:
        u = ac.steady_state(
            equation,
            grid,
            u0,
            device=options.device,
            progress=lambda t: bar.set_description_str(f"t = {t:.4g}"),
        )
    energy = ac.ops.energy(u, grid, equation.eps, equation.potential)
    frames, times = u.unsqueeze(-grid.ndim - 1), torch.zeros(1, dtype=torch.float64)
    solution = ac.Solution(times, {"u": frames}, energy[..., None], grid, equation, "steady-state", None)
    lower, upper = value_range(equation)
    low, high = (round(float(value), 6 - round(math.log10(upper - lower))) for value in u.aminmax())
    return solution, f"{'mean ' * (energy.ndim > 0)}energy {energy.mean():.8g}, u from {low:g} to {high:g}"


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
