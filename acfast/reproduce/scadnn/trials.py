"""What the studies share: their budgets, and one timed run."""

import time
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from acfast._progress import epoch_bar
from acfast.equations import AllenCahn
from acfast.grid import Grid
from acfast.nn import scadnn


@dataclass(frozen=True)
class Budget:
    """How much of the paper's work is done. The defaults are all of it.

    Attributes:
        points, pretrain_epochs, epochs: Of the paper's recipe in 1D.
        side, square_epochs: Its points on each axis, and its epochs, in 2D.
        sides: The grids of Table 4.
        timed_epochs: The epochs run on each of those. Fewer than the paper's are scaled up to that.
        default_epochs: The most steps in each stage of the default recipe, or None for its own limit.
    """

    points: int = 1024
    pretrain_epochs: int = 2000
    epochs: int = 5000
    side: int = 128
    square_epochs: int = 20_000
    sides: tuple[int, ...] = (64, 128, 256, 512)
    timed_epochs: int = 20_000
    default_epochs: int | None = None

    @property
    def default(self) -> dict[str, Any]:
        """The settings of the default recipe."""
        most = self.default_epochs
        return {} if most is None else {"epochs": most, "pretrain_epochs": most}


BUDGETS = {
    "full": Budget(),
    "quick": Budget(epochs=500, side=32, square_epochs=500, timed_epochs=3),
}


class Trial(NamedTuple):
    result: scadnn.Result
    seconds: float
    seconds_per_epoch: float


def trial(eps: float, grid: Grid, initial: Any = None, **settings: Any) -> Trial:
    """One solve. Its verdict goes into the tables, so it does not warn."""
    times = [time.perf_counter()]
    with epoch_bar(f"ε = {eps:g}") as show, warnings.catch_warnings():
        warnings.simplefilter("ignore", scadnn.SteadyStateWarning)

        def tick(done: int, total: int, loss: float) -> None:
            times.append(time.perf_counter())
            show(done, total, loss)

        result = scadnn.solve(AllenCahn(eps), grid, initial, progress=tick, **settings)
    warm = times[1:] if len(times) > 2 else times
    return Trial(result, time.perf_counter() - times[0], (warm[-1] - warm[0]) / max(1, len(warm) - 1))


def interface_energy(eps: float) -> float:
    """The exact energy of a flat interface, for each unit of its area."""
    return float(8**0.5 / 3 * eps)
