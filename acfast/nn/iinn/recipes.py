"""The ways to train a model."""

import dataclasses
import math
import zlib
from typing import Any

import torch

from acfast import _checks
from acfast._output import PathLike
from acfast.data.description import describe_equation, describe_grid
from acfast.equations import AllenCahn, CahnHilliard, Equation
from acfast.grid import Dirichlet, Grid
from acfast.nn.checkpoints import Checkpoint
from acfast.nn.iinn.descent import FluxTraining, PaperTraining
from acfast.nn.iinn.filters import fitted_weights
from acfast.nn.iinn.model import IINN
from acfast.nn.iinn.scope import flow_of, require_supported
from acfast.nn.iinn.trajectories import as_trajectories
from acfast.nn.training import Progress, seeded
from acfast.phases import value_range


def train(
    equation: Equation,
    grid: Grid,
    dt: float,
    *,
    recipe: str = "default",
    seed: int = 42,
    data: Any = None,
    scheme: str | None = None,
    substeps: int | None = None,
    device: str | torch.device | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 5.0,
    progress: Progress | None = None,
    **options: Any,
) -> IINN:
    """Train a model that advances `equation` on `grid` by the time `dt`.

    Args:
        recipe: `"default"` fits a linear filter by least squares. Given `data`, it then trains a flux network
            too. `"paper"` trains the paper's convolutional network.
        seed: Sets the examples, the first weights and the order of the samples.
        data: Trajectories on `grid` with frames `dt` apart, to learn from instead of the equation alone: an
            array `(*batch, frames, *grid.shape)`, a `Solution`, or a path that `acfast.load` reads.
        scheme: `"ars443"` (the default recipe's), `"ars222"` or `"imex-euler"` (the paper's).
        substeps: Steps of the scheme in each `dt`. The default recipe takes as many as ARS(4,4,3) needs for an
            error of about 1e-6, or with `data`, as many as stability needs.
        device: Where to train, and where the model lies.
        checkpoint: A file for the state of gradient training. If it exists, training resumes from it.
        checkpoint_every: The least seconds between two checkpoints.
        progress: Called after each epoch with the epochs done, the epochs in all, and the loss.
        options: For gradient training, `epochs`, `batch_size`, `learning_rate` and `clip`. For the paper's
            recipe, also the number of `pairs` and their `horizon`, the `decay` of the learning rate in each
            epoch, and the `weights` of the losses. For the default recipe with `data`, also the flux network's
            width `hidden`, and the steps to `unroll` from each frame.
    """
    require_supported(equation, grid, recipe)
    equation = dataclasses.replace(equation, eps=float(equation.eps), mobility=float(equation.mobility))
    dt, seed = _checks.positive("dt", dt), _checks.integer("seed", seed)
    where = _checks.device("device", device or "cpu")
    runs = None if data is None else as_trajectories(data, grid, dt)
    training = _chosen(
        PaperTraining if recipe == "paper" else None if runs is None else FluxTraining, options
    )

    with seeded(seed):
        if recipe == "default":
            hidden = _checks.integer("hidden", training.hidden, least=1) if training else 0
            model = _fitted(equation, grid, dt, scheme or "ars443", substeps, hidden, seed).to(where)
        elif scheme in (None, "imex-euler") and substeps in (None, 1):
            model = IINN(equation, grid, dt, recipe, "imex-euler").to(where)
        else:
            raise ValueError("recipe 'paper' takes one step of 'imex-euler'; recipe 'default' takes others")
    if training:
        keeper = None
        if checkpoint is not None:
            settings = model.settings() | describe_equation(equation) | describe_grid(grid) | vars(training)
            settings |= {"seed": seed, "data": None if runs is None else zlib.crc32(runs.cpu().numpy().data)}
            keeper = Checkpoint(checkpoint, settings, checkpoint_every)
        model.history = training.run(model, runs, seed, progress=progress, checkpoint=keeper)
        model.zero_grad()
    return model


def _chosen(kind: type[PaperTraining | FluxTraining] | None, options: dict[str, Any]) -> Any:
    """The options of one way to train. One that it would ignore is an error."""
    names = [field.name for field in dataclasses.fields(kind)] if kind else []
    given = {name: value for name, value in options.items() if value is not None}
    if unused := [name for name in given if name not in names]:
        raise ValueError(
            f"this recipe has no use for {' or '.join(unused)}; "
            + (f"it takes {', '.join(names)}" if kind else "without data, it is one fit by least squares")
        )
    return kind and kind(**given)


def _fitted(
    equation: Equation, grid: Grid, dt: float, scheme: str, substeps: int | None, hidden: int, seed: int
) -> IINN:
    largest, power = grid.largest_eigenvalue, 2 if isinstance(equation, CahnHilliard) else 1
    stiffness = dt * equation.mobility * equation.eps**2 * largest**power
    # The degree of the stiff term, in the operator that the filter takes.
    degree = power if flow_of(equation, grid).splits else 1
    fewest = max(1, math.ceil(stiffness / 1e4**degree))  # keeps the filter's radius to about 2,000 cells
    if substeps is None:
        change = dt * _fastest_rate(equation, grid)
        # A stiff step also misjudges the reaction in the moment that a rough field takes to smooth out.
        wanted = 2 * change if hidden else max(50 * change, min(4, stiffness / 10))
        substeps = max(fewest, math.ceil(wanted - 0.01))
        if substeps > 100_000:
            raise ValueError(f"dt = {dt:g} would take {substeps:.3g} substeps; lower it, or give substeps")
    elif _checks.integer("substeps", substeps, least=1) < fewest:
        raise ValueError(f"substeps must be at least {fewest} at this stiffness, not {substeps}")
    alpha = IINN(equation, grid, dt, "default", scheme, substeps).alpha
    weights = fitted_weights(alpha * largest**power, degree, seed)
    model = IINN(equation, grid, dt, "default", scheme, substeps, len(weights), hidden)
    model.network.load_state_dict({"weights": weights})
    return model


def _fastest_rate(equation: Equation, grid: Grid) -> float:
    """How fast the explicit term changes a field that lies between the phases and the wall values."""
    potential, (low, high) = equation.potential, value_range(equation)
    values = [] if equation.conserves_mean else potential.crossings(1)
    if len(values) < 2:
        at_poles = low == potential.domain[0] or high == potential.domain[1]
        margin = 0.05 * (high - low) * at_poles
        values += [low + margin, high - margin]
    values += [v for bc in grid.bc if isinstance(bc, Dirichlet) for v in vars(bc).values()]
    values += [0.0] if "dirichlet" in grid.bc else []
    span = torch.linspace(min(values), max(values), 257, dtype=torch.float64)
    bulk_stiffness = float(potential.derivative(span, 2).nan_to_num(0).abs().max())
    if isinstance(equation, AllenCahn):
        return float(equation.mobility * bulk_stiffness)
    # Beyond this eigenvalue, the implicit term outweighs the explicit one.
    eigenvalue = min(grid.largest_eigenvalue, bulk_stiffness / (4 * float(equation.eps) ** 2))
    return float(equation.mobility * bulk_stiffness * eigenvalue)
