"""The two kinds of gradient training. The fields of each are options of `train`, which describes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, lr_scheduler

from acfast import _checks
from acfast.nn.iinn.losses import Weights, paper_losses, rollout_error
from acfast.nn.iinn.model import IINN
from acfast.nn.iinn.pairs import training_pairs
from acfast.nn.training import History, fit, seeded


@dataclass(frozen=True)
class PaperTraining:
    """Algorithm 2, by default for the few epochs in which it reaches the paper's accuracy."""

    epochs: int = 10
    batch_size: int = 64
    learning_rate: float = 1e-3
    clip: float = 1.0
    pairs: int = 5000
    horizon: float = 10.0
    decay: float | None = None
    weights: Sequence[float] = tuple(Weights())

    def run(self, model: IINN, runs: Tensor | None, seed: int, **options: Any) -> History:
        if not _checks.is_sequence(self.weights) or len(self.weights) != 3:
            raise ValueError(f"weights must be those of {', '.join(Weights._fields)}, not {self.weights!r}")
        weights = Weights(*(_checks.non_negative("each of the weights", w) for w in self.weights))
        epochs = _checks.integer("epochs", self.epochs, least=1)
        decay = 3 / epochs if self.decay is None else _checks.non_negative("decay", self.decay)
        if runs is None:
            count = _checks.integer("pairs", self.pairs, least=1)
            pairs = training_pairs(
                model.equation, model.grid, model.dt, count, horizon=self.horizon, seed=seed
            )
        else:
            pairs = runs[:, :-1].flatten(0, 1), runs[:, 1:].flatten(0, 1)

        # A sample is a couple of pairs, so that the stability loss is the same however a batch is shared out.
        with seeded(seed):
            order = torch.randperm(len(pairs[0]))
        couples = torch.cat([order, order[: len(order) % 2]]).view(-1, 2)
        before, after = (fields[couples].to(model.device, torch.float64) for fields in pairs)
        optimizer = Adam(model.parameters(), _checks.positive("learning_rate", self.learning_rate))
        return fit(
            model,
            lambda batch: paper_losses(model, before[batch], after[batch], weights),
            optimizer,
            epochs,
            samples=len(couples),
            batch_size=math.ceil(_checks.integer("batch_size", self.batch_size, least=1) / 2),
            seed=seed,
            schedule=lr_scheduler.ExponentialLR(optimizer, math.exp(-decay)),
            clip=self.clip,
            **options,
        )


@dataclass(frozen=True)
class FluxTraining:
    """Short rollouts from random frames, by default 1,500 batches of them however large the data set is."""

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 2e-2
    clip: float = 1.0
    hidden: int = 16
    unroll: int = 2

    def run(self, model: IINN, runs: Tensor | None, seed: int, **options: Any) -> History:
        assert runs is not None and model.fluxes is not None  # noqa: PT018
        length = min(_checks.integer("unroll", self.unroll, least=1) + 1, runs.shape[1])
        starts = runs.shape[1] - length + 1
        samples, fitting = len(runs) * starts, max(2, min(16, 8192 // model.grid.size))
        size = _checks.integer("batch_size", fitting if self.batch_size is None else self.batch_size, least=1)
        batches = min(50, math.ceil(samples / size))
        epochs = _checks.integer("epochs", 1500 // batches if self.epochs is None else self.epochs, least=1)

        def error(batch: Tensor) -> Tensor:
            windows = runs[batch[:, None] // starts, batch[:, None] % starts + torch.arange(length)]
            return rollout_error(model, windows.to(model.device, torch.float64))

        def sampled_error() -> float:
            with torch.no_grad(), seeded(0):
                return float(sum(error(batch) for batch in torch.randint(samples, (32, size))) / 32)

        # As the unit of the loss, this keeps gradients above Adam's epsilon.
        untrained = sampled_error() + 1e-30
        optimizer = Adam(model.fluxes.parameters(), _checks.positive("learning_rate", self.learning_rate))
        history = fit(
            model,
            lambda batch: {"loss": error(batch) / untrained},
            optimizer,
            epochs,
            samples=samples,
            batch_size=size,
            batches=batches,
            seed=seed,
            schedule=lr_scheduler.CosineAnnealingLR(optimizer, epochs),
            clip=self.clip,
            **options,
        )
        if not sampled_error() < untrained:  # the data hold nothing that the equation does not tell better
            model.fluxes, model.hidden = None, 0
        return history
