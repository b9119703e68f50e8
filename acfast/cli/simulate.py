"""Solve an equation or a model, and stream the frames to an HDF5 file.

After Ctrl-C or a kill, the file holds the frames so far, and --resume goes on from where the run stopped.

examples:
  acfast simulate --shape 256 256 --eps 0.01 --bc neumann --t-end 100 --save-every 1 --out run.h5
  acfast simulate --resume run.h5 --t-end 200
  acfast simulate --eps 0.02 --initial "tanh((0.3 - hypot(x - 0.5, y - 0.5)) / eps)" --t-end 50 --out disc.h5
  acfast simulate --equation cahn-hilliard --eps 0.005 --initial alloy.tif --t-end 0.1 --out alloy.h5
  acfast simulate --shape 128 64 --bounds 0 2 0 1 --bc periodic dirichlet:-1:1 --eps 0.02 --t-end 20 \\
      --initial droplets:count=8 --batch 16 --out channel.h5
  acfast simulate --model dendrite --out dendrite.h5
  acfast simulate --model alloy.toml --set chi=3 M=2 --initial c=noise:mean=0.3 --t-end 50 --out alloy.h5
"""

import argparse
import shlex
import time
from pathlib import Path

import acfast as ac
from acfast.cli import _options

_STEPPING = ("t_start", "save_every", "dt", "rtol", "scheme")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_grid(parser)
    _options.add_equation(parser, per_member=True)
    _options.add_initial(parser)
    add = _options.add_stepping(parser)
    add("--t-start", type=float, metavar="T", help="the time of the initial field (default: 0)")
    add(
        "--resume",
        type=Path,
        nargs="?",
        const=True,
        metavar="FILE",
        help="continue this run (default: --out)",
    )
    _options.add_output(parser, required=False)


def run(options: argparse.Namespace) -> None:
    from acfast.data.reading import StoredRun

    source = options.out if options.resume is True else options.resume
    if (out := options.out or source) is None:
        raise ValueError("--out is required")
    started = time.perf_counter()
    try:
        if source:
            _resume(options, source)
        else:
            _start(options)
    except KeyboardInterrupt as interrupt:
        if hasattr(interrupt, "__notes__"):  # which tell what the file holds
            interrupt.add_note(f"continue with: acfast simulate --resume {shlex.quote(str(out))}")
        raise
    stored, seconds = StoredRun(out), time.perf_counter() - started
    print(
        f"{out}: {', '.join(stored.fields)} of shape {stored.shape} up to t = {stored.t[-1]:g}, in {seconds:.2f} s"
    )


def _start(options: argparse.Namespace) -> None:
    from acfast._output import require_writable
    from acfast._progress import time_bar
    from acfast.cli import _initial

    _options.load_model(options, *_STEPPING, "t_end", "seed", "batch", "dtype")
    if options.t_end is None:
        raise ValueError("--t-end is required")
    require_writable(options.out, options.overwrite)
    equation, grid, u0 = _initial.problem(options)
    settings = _options.given(options, *_STEPPING, "device", "overwrite")
    settings |= {"seed": options.seed or 0, "initial": options.note}
    with time_bar(options.t_start or 0, options.t_end) as progress:
        ac.data.record(options.out, equation, grid, u0, options.t_end, progress=progress, **settings)


def _resume(options: argparse.Namespace, path: Path) -> None:
    import math

    from acfast._progress import time_bar
    from acfast.data.reading import StoredRun

    _options.load_model(options, "t_end")
    stored = StoredRun(path)
    if unlike := _contradictions(options, stored.solution(frames=slice(1))):
        raise ValueError(
            f"{path} was run with other settings ({unlike}); to change them, give it as --initial"
        )
    now = max(stored.t, default=0)
    with time_bar(now, options.t_end or stored.description.get("t_end") or math.inf) as progress:
        settings = _options.given(options, "t_end", "save_every", "out", "overwrite", "device")
        ac.data.resume(path, progress=progress, **settings)


def _contradictions(options: argparse.Namespace, saved: "ac.Solution") -> str:
    """Where the flags differ from the run. It is fine to repeat them, and to leave them out."""
    import dataclasses

    from acfast._frames import as_array
    from acfast.cli import _initial
    from acfast.data.description import differences
    from acfast.data.layout import describe

    def settings(run: ac.Solution) -> dict[str, object]:
        return describe(run) | {
            name: as_array(value).tolist() for name, value in run.equation.parameters.items()
        }

    model = _options.model(options, saved.equation)
    asked = dataclasses.replace(saved, equation=model, grid=_options.grid(options, model, saved.grid))
    dtype = as_array(next(iter(saved.fields.values()))).dtype.name
    old = settings(saved) | {"dtype": dtype, "t_start": float(saved.t.sum())}
    old["batch"] = saved.batch[0] if len(saved.batch) == 1 else saved.batch
    flags = _options.given(options, "scheme", "dt", "rtol", "seed", "dtype", "batch", "t_start")
    if starts := _initial.texts(options, model):
        note = _initial.note(model, starts)
        flags["initial"] = saved.initial if {*note.split("; ")} <= {*str(saved.initial).split("; ")} else note
    return differences(old, old | settings(asked) | flags)
