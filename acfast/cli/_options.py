"""The flags that several subcommands share, and the objects that they describe."""

import argparse
from pathlib import Path
from typing import Any

import acfast as ac


def add_grid(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("grid").add_argument
    add("--shape", type=int, nargs="+", metavar="N", help="points on each of 1 to 3 axes")
    add("--bounds", type=float, nargs="+", metavar="X", help="low and high, once or for each axis")
    add("--bc", nargs="+", help="periodic (default), neumann, dirichlet or dirichlet:LOW:HIGH")


def add_equation(parser: argparse.ArgumentParser, *, eps_range: bool = False) -> None:
    add = parser.add_argument_group("equation").add_argument
    add("--eps", type=float, required=True, help="the width of an interface")
    add("--mobility", type=float, default=1.0, help="(default: 1)")


def add_initial(parser: argparse.ArgumentParser, default: str | None = "noise") -> None:
    add = parser.add_argument_group("initial field").add_argument
    add("--initial", default=default, help=f"(default: {default})")
    add("--batch", type=int, help="the number of trajectories (default: one, with no batch axis)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--dtype", choices=["float32", "float64"], default="float32", help="(default: float32)")


def add_output(
    parser: argparse.ArgumentParser, what: str = "the HDF5 file to write", required: bool = True
) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, required=required, help=what)
    add("--overwrite", action="store_true", help="replace it if it exists")


def equation(options: argparse.Namespace) -> "ac.AllenCahn":
    return ac.AllenCahn(options.eps, options.mobility)


def grid(options: argparse.Namespace, equation: "ac.AllenCahn") -> "ac.Grid":
    bc = _once_or_each(list(map(_boundary, options.bc or ["periodic"])))
    return ac.Grid(options.shape, _bounds(options.bounds), bc)


def problem(options: argparse.Namespace) -> "tuple[ac.AllenCahn, ac.Grid, Any]":
    """The equation, the grid and the initial field, which is None if there is no `--initial`."""
    import torch

    what = equation(options)
    where = grid(options, what)
    if options.initial is None:
        return what, where, None
    shaping = {"eps": options.eps} if options.initial == "droplets" else {}
    family = getattr(ac.initial, options.initial)
    return (
        what,
        where,
        family(where, options.batch, options.seed, dtype=getattr(torch, options.dtype), **shaping),
    )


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
