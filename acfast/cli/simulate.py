"""Run a batch of Allen-Cahn trajectories, and save them as HDF5.

examples:
  acfast simulate --shape 256 --batch 1024 --eps 0.01 --dt 0.01 --t-end 10 --save-every 1 --out lines.h5
  acfast simulate --shape 256 256 --bc neumann --eps 0.01 --dt 0.1 --t-end 100 --save-every 1 --out run.h5
  acfast simulate --shape 128 64 --bounds 0 2 0 1 --bc periodic dirichlet:-1:1 --eps 0.02 --dt 0.1 \\
      --t-end 20 --initial droplets --out channel.h5
"""

import argparse
import time
from pathlib import Path
from typing import Any

import acfast as ac


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", type=int, nargs="+", required=True, metavar="N", help="points on each of 1 to 3 axes")
    add(
        "--bounds",
        type=float,
        nargs="+",
        metavar="X",
        help="low and high, once or for each axis (default: 0 1)",
    )
    add(
        "--bc",
        nargs="+",
        default=["periodic"],
        help="periodic (default), neumann, dirichlet or dirichlet:LOW:HIGH, once or for each axis",
    )
    add("--eps", type=float, required=True, help="the width of an interface")
    add("--mobility", type=float, default=1.0, help="(default: 1)")
    add("--initial", choices=["noise", "smooth", "droplets"], default="noise", help="(default: noise)")
    add("--batch", type=int, help="the number of trajectories (default: one, with no batch axis)")
    add("--seed", type=int, default=0, help="for the initial fields (default: 0)")
    add("--t-end", type=float, required=True, help="the time to stop at")
    add("--dt", type=float, required=True, help="the time step")
    add("--scheme", default="imex-euler", help="(default: imex-euler)")
    add("--save-every", type=float, help="the time between frames (default: only the first and the last)")
    add("--dtype", choices=["float32", "float64"], default="float32", help="(default: float32)")
    add("--device", default="cpu", help="cpu (default), cuda, cuda:1 and so on")
    add("--out", type=Path, required=True, help="the HDF5 file to write")
    add("--overwrite", action="store_true", help="replace that file if it exists")


def run(options: argparse.Namespace) -> None:
    import torch
    from tqdm import tqdm

    from acfast._output import require_writable

    require_writable(options.out, options.overwrite)
    grid = ac.Grid(options.shape, _bounds(options.bounds), _once_or_each(list(map(_boundary, options.bc))))
    equation = ac.AllenCahn(options.eps, options.mobility)
    shaping = {"eps": options.eps} if options.initial == "droplets" else {}
    family = getattr(ac.initial, options.initial)
    u0 = family(grid, options.batch, options.seed, dtype=getattr(torch, options.dtype), **shaping)

    started = time.perf_counter()
    layout = "{percentage:3.0f}%|{bar}| t = {n:.4g} [{elapsed}<{remaining}]"
    with tqdm(total=options.t_end, bar_format=layout, disable=None, leave=False) as bar:
        solution = ac.simulate(
            equation,
            grid,
            u0,
            options.t_end,
            dt=options.dt,
            scheme=options.scheme,
            save_every=options.save_every,
            device=options.device,
            progress=lambda t: bar.update(t - bar.n),
        )
    where = ac.backend.current() if solution.u.is_cpu else solution.u.device
    seconds = time.perf_counter() - started
    solution.save(options.out, overwrite=options.overwrite)
    print(f"{options.out}: u of shape {tuple(solution.u.shape)}, solved in {seconds:.2g} s ({where})")


def _once_or_each(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _bounds(numbers: list[float] | None) -> Any:
    return numbers and _once_or_each([numbers[i : i + 2] for i in range(0, len(numbers), 2)])


def _boundary(text: str) -> "str | ac.Dirichlet":
    name, *values = text.split(":")
    if not values:
        return name
    if name != "dirichlet" or len(values) != 2:
        raise ValueError(f"--bc takes wall values as dirichlet:LOW:HIGH, not {text!r}")
    return ac.Dirichlet(*map(float, values))
