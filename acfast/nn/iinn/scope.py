"""What a model can be trained for, and what a trained one can be used for."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from acfast import _checks
from acfast.data.description import describe_equation, read_equation
from acfast.equations import AllenCahn, CahnHilliard, Equation, require_equation
from acfast.grid import Grid, require_grid
from acfast.nn.iinn.convolutions import KERNELS
from acfast.systems.gradient_flow import GradientFlow
from acfast.systems.mobility import mobility_operator

RECIPES = ("default", "paper")


def require_supported(equation: Equation, grid: Grid, recipe: str) -> None:
    require_grid(grid)
    _checks.one_of("recipe", recipe, RECIPES)
    if type(require_equation(equation)) not in (AllenCahn, CahnHilliard):
        raise TypeError(f"equation must be an AllenCahn or a CahnHilliard, not {type(equation).__name__}")
    for name in ("eps", "mobility"):
        if _checks.is_sequence(getattr(equation, name)):
            raise ValueError(f"a model is trained for one {name}, not one for each member of a batch")
    if getattr(equation, "source", None):
        raise ValueError("a model maps a field to the next at any time, so its equation cannot have a source")
    least = max(KERNELS) // 2
    on_a_line = grid.bc == ("periodic",) and grid.size >= least
    if recipe == "paper" and not (on_a_line and flow_of(equation, grid).operator.is_local):
        raise ValueError(
            f"recipe 'paper' takes the plain Allen-Cahn equation on a periodic 1D grid of at least {least} "
            "points; recipe 'default' takes the rest"
        )


def flow_of(equation: Equation, grid: Grid, like: Tensor | None = None) -> GradientFlow:
    """The problem in the solver's terms, for fields with the dtype and device of `like`."""
    zero = torch.zeros((), dtype=torch.float64) if like is None else like.new_zeros(())
    return GradientFlow(
        grid,
        equation.potential,
        mobility_operator(equation, grid)[0],
        float(equation.eps),
        float(equation.mobility),
        zero,
    )


def traits(equation: Equation, grid: Grid, dt: float) -> dict[str, Any]:
    """All that a model's weights depend on."""
    stored = read_equation(describe_equation(equation))  # a file keeps only the name of a Python function
    return {
        "equation": type(equation).__name__,
        **{field.name: getattr(stored, field.name) for field in dataclasses.fields(stored)},
        "grid spacing": grid.spacing,
        "spectral": grid.spectral,
        "Dirichlet walls": isinstance(equation, CahnHilliard) and grid.has_fixed_walls,
        "dt": _checks.positive("dt", dt),
    }


def require_same(trained: dict[str, Any], asked: dict[str, Any]) -> None:
    for name, value in trained.items():
        if not _agree(value, asked[name]):
            raise ValueError(f"this model was trained for {name} = {value}, not {asked[name]}; train another")


def _agree(trained: Any, asked: Any) -> bool:
    """Numbers agree up to the round-off of a float32."""
    if isinstance(trained, tuple):
        return len(trained) == len(asked) and all(map(_agree, trained, asked))
    return math.isclose(trained, asked, rel_tol=1e-7) if isinstance(trained, float) else trained == asked
