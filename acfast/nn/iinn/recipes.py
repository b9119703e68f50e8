"""The ways to train a model."""

import dataclasses
import math
import os
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import lr_scheduler

import acfast
from acfast import _checks
from acfast._output import PathLike
from acfast.data.description import describe_equation, describe_grid
from acfast.equations import AllenCahn, CahnHilliard, Equation
from acfast.grid import Dirichlet, Grid
from acfast.nn.checkpoints import Checkpoint
from acfast.nn.iinn.filters import fitted_weights, largest_eigenvalue
from acfast.nn.iinn.losses import Weights, paper_losses, rollout_error
from acfast.nn.iinn.model import IINN
from acfast.nn.iinn.pairs import training_pairs
from acfast.nn.iinn.scope import require_supported
from acfast.nn.iinn.stepping import is_diagonal
from acfast.nn.training import Loss, Progress, fit, seeded
from acfast.ops._arguments import as_field, as_tensor
from acfast.solution import Solution


@dataclasses.dataclass(frozen=True)
class _Options:
    """What gradient training takes. `train` describes each."""

    epochs: int | None = None
    batch_size: int = 64
    learning_rate: float = 1e-3
    clip: float = 1.0


@dataclasses.dataclass(frozen=True)
class _PaperOptions(_Options):
    epochs: int | None = 10
    pairs: int = 5000
    horizon: float = 10.0
    decay: float | None = None
    weights: Sequence[float] = Weights()


@dataclasses.dataclass(frozen=True)
class _DataOptions(_Options):
    batch_size: int = 16
    learning_rate: float = 2e-2
    hidden: int = 16
    unroll: int = 2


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
    runs = None if data is None else _trajectories(data, grid, dt)
    chosen = _chosen(_PaperOptions if recipe == "paper" else None if runs is None else _DataOptions, options)

    with seeded(seed):
        if isinstance(chosen, _PaperOptions):
            if scheme not in (None, "imex-euler") or substeps not in (None, 1):
                raise ValueError(
                    "recipe 'paper' takes one step of 'imex-euler'; recipe 'default' takes others"
                )
            model = IINN(equation, grid, dt, recipe, "imex-euler").to(where)
        else:
            hidden = _checks.integer("hidden", chosen.hidden, least=1) if chosen else 0
            model = _fitted(equation, grid, dt, scheme or "ars443", substeps, hidden, seed).to(where)
    if chosen is None:
        return model

    batch_size = _checks.integer("batch_size", chosen.batch_size, least=1)
    epochs = None if chosen.epochs is None else _checks.integer("epochs", chosen.epochs, least=1)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, _checks.positive("learning_rate", chosen.learning_rate))
    schedule: lr_scheduler.LRScheduler
    if isinstance(chosen, _PaperOptions):
        epochs, batch_size = (
            epochs or _PaperOptions.epochs,
            math.ceil(batch_size / 2),
        )  # a sample is two pairs
        decay = 3 / epochs if chosen.decay is None else _checks.non_negative("decay", chosen.decay)
        schedule = lr_scheduler.ExponentialLR(optimizer, math.exp(-decay))
        loss, samples = _paper_loss(model, runs, chosen, seed)
    else:
        loss, samples = _data_loss(model, runs, chosen)
        epochs = epochs or math.ceil(1500 / math.ceil(samples / batch_size))
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, epochs)

    keeper = None
    if checkpoint is not None:
        settings = {
            **describe_equation(equation),
            **describe_grid(grid),
            "dt": dt,
            "recipe": recipe,
            "seed": seed,
        }
        settings |= {"scheme": model.scheme, "substeps": model.substeps} | vars(chosen)
        settings["data"] = None if runs is None else zlib.crc32(runs.cpu().numpy().data)
        keeper = Checkpoint(checkpoint, settings, checkpoint_every)
    model.history = fit(
        model,
        loss,
        optimizer,
        epochs,
        samples=samples,
        batch_size=batch_size,
        seed=seed,
        schedule=schedule,
        clip=chosen.clip,
        progress=progress,
        checkpoint=keeper,
    )
    model.zero_grad()
    return model


def _chosen(kind: type[_Options] | None, options: dict[str, Any]) -> Any:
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
    largest, power = largest_eigenvalue(grid), 2 if isinstance(equation, CahnHilliard) else 1
    stiffness = dt * equation.mobility * equation.eps**2 * largest**power
    degree = (
        power if is_diagonal(equation, grid) else 1
    )  # of the stiff term, in the operator that the filter takes
    fewest = max(1, math.ceil(stiffness / 1e4**degree))  # keeps the filter's reach to about 2,000 cells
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
    """How fast the explicit term changes a field that lies between the wells and the wall values."""
    potential = equation.potential
    values = [
        *potential.crossings(1),
        *(v for bc in grid.bc if isinstance(bc, Dirichlet) for v in vars(bc).values()),
    ]
    values += [0.0] if "dirichlet" in grid.bc else []
    if len(potential.crossings(1)) < 2:
        values += [-min(1, 0.9 * potential.limit), min(1, 0.9 * potential.limit)]
    span = torch.linspace(min(values), max(values), 257, dtype=torch.float64)
    curvature = float(potential.derivative(span, 2).nan_to_num(0).abs().max())
    if isinstance(equation, AllenCahn):
        return equation.mobility * curvature
    # Beyond this eigenvalue, the implicit term outweighs the explicit one.
    return equation.mobility * curvature * min(largest_eigenvalue(grid), curvature / (4 * equation.eps**2))


def _trajectories(data: Any, grid: Grid, dt: float) -> Tensor:
    """`data` as `(runs, frames, *grid.shape)`."""
    if isinstance(data, str | os.PathLike):
        data = acfast.load(data)
    if isinstance(data, Solution):
        theirs, gaps = data.grid, as_tensor("t", data.t).diff()
        same = theirs.shape == grid.shape and theirs.bc == grid.bc
        if not (same and all(map(math.isclose, theirs.spacing, grid.spacing))):
            raise ValueError(f"data lies on {theirs}, not on {grid}; sample it onto that grid first")
        whole = len(gaps) - (
            len(gaps) > 1 and bool(gaps[-1] < dt * (1 - 1e-6))
        )  # t_end may cut the last short
        if len(wrong := gaps[:whole][(gaps[:whole] - dt).abs() > 1e-6 * dt]):
            raise ValueError(f"the frames of data must be dt = {dt:g} apart, not {wrong[0]:g}")
        data = as_tensor("data", data.u).narrow(-grid.ndim - 1, 0, whole + 1)
    runs = as_field(data, grid, "data").detach()
    if runs.ndim == grid.ndim or runs.shape[-grid.ndim - 1] < 2 or runs.numel() == 0:
        raise ValueError(
            f"data must be (*batch, frames, *grid.shape) with two frames or more, not {tuple(runs.shape)}"
        )
    if not runs.isfinite().all():
        raise ValueError("data must be finite, but it holds NaN or infinite values")
    return runs.reshape(-1, *runs.shape[-grid.ndim - 1 :]).contiguous()


def _paper_loss(model: IINN, runs: Tensor | None, options: _PaperOptions, seed: int) -> tuple[Loss, int]:
    if not _checks.is_sequence(options.weights) or len(options.weights) != 3:
        raise ValueError(f"weights must be those of {', '.join(Weights._fields)}, not {options.weights!r}")
    weights = Weights(*(_checks.non_negative("each of the weights", w) for w in options.weights))
    if runs is None:
        count = _checks.integer("pairs", options.pairs, least=2)
        pairs = training_pairs(
            model.equation, model.grid, model.dt, count, horizon=options.horizon, seed=seed
        )
    else:
        pairs = runs[:, :-1].flatten(0, 1), runs[:, 1:].flatten(0, 1)
    with seeded(seed):
        order = torch.randperm(len(pairs[0]))
    couples = torch.cat([order, order[: len(order) % 2]]).view(-1, 2)
    before, after = (fields[couples].to(model.device, torch.float64) for fields in pairs)
    return lambda batch: paper_losses(model, before[batch], after[batch], weights), len(couples)


def _data_loss(model: IINN, runs: Tensor, options: _DataOptions) -> tuple[Loss, int]:
    """The error of short rollouts, as a fraction of what it was before training, since Adam needs a scale."""
    length = min(_checks.integer("unroll", options.unroll, least=1) + 1, runs.shape[1])
    starts = runs.shape[1] - length + 1

    def error(batch: Tensor) -> Tensor:
        windows = runs[batch[:, None] // starts, batch[:, None] % starts + torch.arange(length)]
        return rollout_error(model, windows.to(model.device, torch.float64))

    samples = len(runs) * starts
    with torch.no_grad(), seeded(0):
        untrained = torch.stack([error(batch) for batch in torch.randperm(samples)[:64].split(8)]).mean()
    return lambda batch: {"loss": error(batch) / (untrained + 1e-30)}, samples
