"""Find a steady state, and save it with a picture.

ES-ScaDNN trains a network that keeps both phases, and the interfaces of --initial if there is one. The classical
method follows the flow from --initial (noise by default), which may well end in one phase. A network that has not
converged is saved too, and the exit status is then 1. A --model of formulas takes the classical method.

examples:
  acfast steady --shape 128 128 --eps 0.02 --bc neumann --out flat.h5 --network network.h5
  acfast steady --shape 1024 --bounds -1 1 --eps 0.01 --bc neumann --initial "cos(pi*x)" --out two.h5
  acfast steady --method classical --shape 256 256 --eps 0.02 --conserve --initial droplets --out drop.h5
  acfast steady --model ohta-kawasaki --shape 64 --out lamellae.h5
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
    add("--method", choices=["scadnn", "classical"], help="(default: scadnn for an equation)")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 and so on")
    _options.add_grid(parser)
    _options.add_equation(parser)
    _options.add_initial(parser, default=None)
    network = parser.add_argument_group("ES-ScaDNN (the defaults are those of the recipe)")
    for name, details in _SETTINGS.items():
        network.add_argument(_flag(name), **details)
    network.add_argument("--network", type=Path, help="a file for the network, which acfast.nn.load reads")
    _options.add_output(parser, "the HDF5 file for the field, as a run of one frame")
    add("--picture", type=Path, help="(default: --out with the extension .png)")


def run(options: argparse.Namespace) -> None:
    import torch

    from acfast._frames import UNCONVERGED
    from acfast.cli import _initial
    from acfast.equations import Equation
    from acfast.plot import require_picture

    if _is_network(options):
        options.network, options.model_file = Path(options.model_file), None
    picture = options.picture or options.out.with_suffix(".png")
    paths = [path for path in (options.out, options.network, picture) if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--out, --picture and --network must be different files")
    for path in paths:
        require_writable(path, options.overwrite)
    require_picture(picture)

    _options.load_model(options, "seed", "batch")
    settings, dtype = _options.given(options, *_SETTINGS), options.dtype
    options.dtype, options.seed = dtype or "float64", options.seed or 0
    problem = _initial.problem(options, "noise" if options.method == "classical" else None)
    if not isinstance(problem[0], Equation):
        if options.method == "scadnn":
            raise ValueError(
                "--method scadnn takes only allen-cahn and cahn-hilliard, not a model of formulas"
            )
        options.method = "classical"
    if options.method == "classical":
        if stray := [*settings, *_options.given(options, "network")]:
            raise ValueError(f"{_flag(stray[0])} is only for --method scadnn")
    elif options.batch is not None:
        raise ValueError("--batch is only for --method classical")
    elif dtype:
        settings["dtype"] = getattr(torch, dtype)

    started = time.perf_counter()
    if options.method == "classical":
        solution, verdict = _classical(options, *problem)
    else:
        solution, verdict = _network(options, settings, *problem)
    seconds = time.perf_counter() - started
    solution = dataclasses.replace(solution, seed=options.seed, initial=options.note)
    solution.save(options.out, overwrite=options.overwrite)
    solution.plot(picture, overwrite=options.overwrite)
    written = ", ".join(map(str, paths))
    if solution.scheme == UNCONVERGED:
        raise RuntimeError(f"found no steady state with both phases: {verdict}; the attempt is in {written}")
    print(f"{written}: {verdict}, in {seconds:.2f} s")


def _is_network(options: argparse.Namespace) -> bool:
    """`--model` also stands for `--network`, if it names neither a TOML file nor a shipped model."""
    if options.model_file in (None, *_options.MODELS) or options.network:
        return False
    suffix = Path(options.model_file).suffix.lower()
    return suffix != ".toml" and (bool(suffix) or options.eps is not None)


def _network(
    options: argparse.Namespace, settings: dict[str, Any], equation: Any, grid: "ac.Grid", u0: Any
) -> "tuple[ac.Solution, str]":
    from acfast.nn import scadnn

    with epoch_bar("training") as show, warnings.catch_warnings():
        warnings.simplefilter("ignore", scadnn.SteadyStateWarning)  # the verdict says the same
        result = scadnn.solve(
            equation, grid, u0, seed=options.seed, device=options.device, progress=show, **settings
        )
    if options.network:
        result.model.save(options.network, overwrite=options.overwrite)
    return result.solution(), f"energy {result.energy:.8g}, residual {result.residual:.1e}, {result.message}"


def _classical(
    options: argparse.Namespace, equation: Any, grid: "ac.Grid", u0: Any
) -> "tuple[ac.Solution, str]":
    import torch

    from acfast.equations import Equation
    from acfast.phases import value_range
    from acfast.solvers import trajectory

    with progress_bar(None, "t = 0", bar_format="{desc} [{elapsed}]") as bar:
        u = ac.steady_state(
            equation,
            grid,
            u0,
            device=options.device,
            progress=lambda t: bar.set_description_str(f"t = {t:.4g}"),
        )
    fields, energy = u if isinstance(u, dict) else {"u": u}, next(trajectory(equation, grid, u, 0))[2]
    frames = {name: field.unsqueeze(-grid.ndim - 1) for name, field in fields.items()}
    times, energies = torch.zeros(1, dtype=torch.float64), None if energy is None else energy[..., None]
    facts = [] if energy is None else [f"{'mean ' * (energy.ndim > 0)}energy {energy.mean():.8g}"]
    for name, field in fields.items():
        lower, upper = (
            value_range(equation) if isinstance(equation, Equation) else (0, float(field.abs().max()) or 1)
        )
        low, high = (round(float(value), 6 - round(math.log10(upper - lower))) for value in field.aminmax())
        facts.append(f"{name} from {low:g} to {high:g}")
    return ac.Solution(times, frames, energies, grid, equation, "steady-state", None), ", ".join(facts)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
