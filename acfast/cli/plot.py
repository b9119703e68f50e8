"""Draw a saved run, animate it, or export it for ParaView.

A 1D run gives a space-time diagram, a 2D run snapshots, and a 3D run slices, each with the energy curve.

examples:
  acfast plot run.h5
  acfast plot run.h5 --times 0 5 20 100 --out snapshots.pdf
  acfast plot data/ --member 7 --out member-7.gif
  acfast plot run.h5 --out run.pvd
"""

import argparse
from pathlib import Path

from acfast.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=Path, help="a saved run, or the folder of a data set")
    add("--member", type=int, default=0, help="which trajectory (default: 0)")
    add("--times", type=float, nargs="+", metavar="T", help="show the frames nearest to these")
    kinds = "a picture (.png .pdf .svg .jpg), an animation (.gif .mp4) or a VTK series (.pvd)"
    _options.add_output(parser, f"{kinds} (default: PATH.png)", required=False)


def run(options: argparse.Namespace) -> None:
    from acfast.data import folders

    stored, member = folders.locate(folders.stored_runs(options.path), options.member)
    named = options.path if options.path.is_file() else options.path.resolve()  # "." has no name
    out = options.out or named.with_suffix(".png")
    if out.suffix.lower() != ".pvd":
        stored.on_demand(member).plot(out, times=options.times, overwrite=options.overwrite)
    elif options.times:
        raise ValueError("a VTK series holds every frame, so it takes no --times")
    else:
        stored.on_demand(member).to_vtk(out, overwrite=options.overwrite)
    print(out)
