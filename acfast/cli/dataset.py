"""Make a data set of many runs, as HDF5 shards in the layout of The Well.

If it stops early, the same command finishes it. The data is the same bit for bit on any number of processes.

examples:
  acfast dataset --shape 64 64 --eps 0.02 --count 1000 --t-end 10 --save-every 1 --seed 0 --out data/
  acfast dataset --equation cahn-hilliard --shape 128 128 --eps 0.01 0.02 --initial noise noise:mean=0.3 \\
      --count 500 --split 0.8 0.1 0.1 --t-end 0.1 --save-every 0.002 --out spinodal/
  acfast dataset --model gray-scott --set F=0.04 k=0.06 --count 100 --out mazes/
  torchrun --standalone --nproc-per-node 8 -m acfast dataset --device cuda --shape 256 256 --eps 0.005 \\
      --count 100000 --t-end 50 --save-every 1 --out large/
"""

import argparse
import os
import time
from pathlib import Path

import acfast as ac
from acfast.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_grid(parser)
    _options.add_equation(parser, eps_range=True)
    _options.add_stepping(parser)
    add = parser.add_argument_group("data set").add_argument
    add("--count", type=int, required=True, help="the number of trajectories")
    add(
        "--initial",
        nargs="+",
        action="extend",
        metavar="[FIELD=]FAMILY",
        help=f"taken in turn: {_options.FAMILIES}, with options as in noise:mean=0.2 (default: the first three). "
        "A --model also takes numbers, formulas and files, and has its own default",
    )
    add(
        "--split",
        type=float,
        nargs=3,
        metavar=("TRAIN", "VALID", "TEST"),
        help="their shares (default: no splits)",
    )
    _options.add_draws(add)
    add(
        "--threads",
        type=int,
        help="chunks solved at once in a process (default: torch's threads, within 1 GB)",
    )
    add("--out", type=Path, required=True, help="a new or empty folder, or this data set to finish")


def run(options: argparse.Namespace) -> None:
    import torch

    from acfast.cli import _initial

    stepping = ("save_every", "dt", "rtol", "scheme", "seed")
    _options.load_model(options, *stepping, "t_end", "dtype")
    if options.t_end is None:
        raise ValueError("--t-end is required")
    started, dtype = time.perf_counter(), getattr(torch, options.dtype or "float32")
    settings = _options.given(options, *stepping, "split", "threads", "device")
    if len(options.eps or []) > 2:
        raise ValueError("--eps takes one value, or LOW HIGH")
    if len(options.eps or []) == 2:
        if "eps" in (options.source or ""):
            raise ValueError("--source cannot use eps when that is drawn from a range")
        settings["eps_range"], options.eps = options.eps, options.eps[0]
    model = _options.model(options)
    grid = _options.grid(options, model)
    _initial.require_memory(options, grid, len(model.fields), dtype)
    settings["initial"] = _initial.turns(options, model)
    ac.data.generate(options.out, model, grid, options.count, options.t_end, dtype=dtype, **settings)
    if os.environ.get("RANK", "0") == "0":
        seconds = time.perf_counter() - started
        print(f"{options.out}: {options.count} trajectories on a grid of {grid.shape}, in {seconds:.2f} s")
