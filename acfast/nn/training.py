"""The training loop of every network in acfast."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from acfast import _checks
from acfast.nn import _parallel
from acfast.nn.checkpoints import Checkpoint

History = dict[str, list[float]]
"""For each epoch: the mean of each term of the loss, `learning_rate` and `gradient_norm`."""

Loss = Callable[..., Mapping[str, Tensor]]
Progress = Callable[[int, int, float], object]
"""Called with the epochs done, the most epochs there will be, and the loss."""


class TrainingError(RuntimeError):
    """The loss or its gradient stopped being finite. `history` holds the epochs before that."""

    def __init__(self, message: str, history: History | None = None) -> None:
        super().__init__(message)
        self.history = history


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator inside the block, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_checks.integer("seed", seed) % 2**64)
        yield


def fit(
    model: torch.nn.Module,
    loss: Loss,
    optimizer: torch.optim.Optimizer,
    epochs: int,
    *,
    samples: int | None = None,
    batch_size: int | None = None,
    batches: int | None = None,
    seed: int = 0,
    schedule: LRScheduler | None = None,
    clip: float | None = None,
    stop: Callable[[History], bool] | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Minimise `loss` over the parameters that `optimizer` holds.

    Args:
        model: The module that is trained.
        loss: Returns named scalars, of which `"loss"` is minimised. With `samples`, it takes the indices of
            some of them and returns means over those. Without, it takes nothing.
        optimizer: Any of torch's. Each step gets a closure, so L-BFGS works too.
        epochs: The most passes over the data.
        samples: The size of the data set. Under `torchrun`, the processes share out each batch.
        batch_size: Samples in each step, all of them by default.
        batches: The most steps in an epoch, which then sees a random part of the samples.
        seed: Sets the order of the samples.
        schedule: Stepped after each epoch.
        clip: The largest norm of a gradient.
        stop: Asked after each epoch whether to end early, like `plateau`.
        progress: Called after each epoch.
        checkpoint: Where to keep the state now and then, and to resume from.

    Raises:
        TrainingError: If the loss or its gradient is not finite.
    """
    epochs, seed = _checks.integer("epochs", epochs), _checks.integer("seed", seed)
    clip = None if clip is None else _checks.positive("clip", clip)
    if samples is not None:
        samples = _checks.integer("samples", samples, least=1)
        batch_size = _checks.integer("batch_size", samples if batch_size is None else batch_size, least=1)
        _parallel.broadcast(model)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer}
    parts |= {"schedule": schedule} if schedule else {}
    history: History = (checkpoint and checkpoint.restore(parts)) or {"loss": []}

    while (epoch := len(history["loss"])) < epochs and not (epoch and stop and stop(history)):
        means = {"learning_rate": float(optimizer.param_groups[0]["lr"])}
        for batch, share in _batches(samples, batch_size, batches, seed, epoch):
            for name, value in _step(loss, optimizer, batch, clip).items():
                if not math.isfinite(value):
                    raise TrainingError(
                        f"training broke down in epoch {epoch + 1}, where {name} is {value}; "
                        "lower the learning rate, or check the data and the weights of the losses",
                        history,
                    )
                means[name] = means.get(name, 0.0) + share * value
        for name, value in means.items():
            history.setdefault(name, []).append(value)
        if isinstance(schedule, ReduceLROnPlateau):
            schedule.step(means["loss"])
        elif schedule:
            schedule.step()
        if checkpoint and checkpoint.is_due():
            checkpoint.save(parts, history)
        if progress:
            progress(epoch + 1, epochs, means["loss"])
    if checkpoint:
        checkpoint.save(parts, history)
    return history


def plateau(patience: int, tolerance: float = 0.0) -> Callable[[History], bool]:
    """Early stopping: the last `patience` epochs have not lowered the best loss by `tolerance` of itself."""
    patience = _checks.integer("patience", patience, least=1)
    tolerance = _checks.non_negative("tolerance", tolerance)

    def reached(history: History) -> bool:
        earlier, recent = history["loss"][:-patience], history["loss"][-patience:]
        return bool(earlier) and min(recent) >= (best := min(earlier)) - tolerance * abs(best)

    return reached


def _batches(
    samples: int | None, size: int | None, most: int | None, seed: int, epoch: int
) -> Iterator[tuple[Tensor | None, float]]:
    """Each batch with its share of the epoch. The order depends only on `seed` and `epoch`, so resuming is exact."""
    if samples is None or size is None:
        yield None, 1.0
    else:
        order = torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(samples))
        order = order if most is None else order[: size * _checks.integer("batches", most, least=1)]
        for batch in order.split(size):
            yield batch, len(batch) / len(order)


def _step(
    loss: Loss, optimizer: torch.optim.Optimizer, batch: Tensor | None, clip: float | None
) -> dict[str, float]:
    """Take one step, and return the terms of the loss from before it."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    before: dict[str, float] = {}

    def closure() -> Any:
        optimizer.zero_grad()
        mine, weight = (None, 1.0) if batch is None else _parallel.share_of(batch)
        terms = loss() if mine is None else loss(mine)
        terms["loss"].backward()
        values = torch.stack([term.detach().to(terms["loss"]) for term in terms.values()])
        gradients = [p.grad for p in parameters if p.grad is not None]
        if batch is not None:
            _parallel.add_up([values, *gradients], weight)
        norm = torch.nn.utils.get_total_norm(gradients)
        if clip is not None:
            torch.nn.utils.clip_grads_with_norm_(parameters, clip, norm)
        if not before:
            before.update(zip(terms, values.tolist(), strict=True), gradient_norm=float(norm))
        return values[list(terms).index("loss")]

    optimizer.step(closure)
    return before
