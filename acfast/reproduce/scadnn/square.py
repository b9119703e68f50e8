"""The paper's section 5: the unit square, from random weights."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import torch

from acfast import ops
from acfast.equations import AllenCahn
from acfast.grid import Grid
from acfast.reproduce._report import Report
from acfast.reproduce.scadnn.trials import Budget, Trial, interface_energy, trial
from acfast.solvers import steady_state

EPS = 0.05  # the paper does not say
PRINTED_SECONDS = {
    64: (3191.47, 435.33),
    128: (6178.06, 440.90),
    256: (8400.00, 664.87),
    512: (27873.63, 1782.93),
}

_SHOWN = Grid((192, 192), bc="neumann")
_ERROR = "relative energy error"

Runs = Callable[[float, int, str], Trial]


def study(report: Report, budget: Budget) -> None:
    report.text(
        f"## Two dimensions\n\nThe paper's recipe has {budget.side}² points and at most {budget.square_epochs} epochs, "
        f"and ε is {EPS} unless stated. Energy errors are relative to the exact energy of one flat interface. Finite "
        "differences start from cos πx, since from noise they may end in one phase."
    )
    grid = Grid((budget.side, budget.side), bc="neumann")

    @functools.cache
    def runs(eps: float, epochs: int, activation: str) -> Trial:
        return trial(eps, grid, recipe="paper", epochs=epochs, activation=activation)

    for part in (_activations, _epochs, _widths, _times):
        part(report, runs, budget)


def _error(run: Trial) -> float:
    return run.result.energy / interface_energy(float(run.result.equation.eps)) - 1


def _classical(eps: float, side: int) -> tuple[float, float]:
    """The energy error and the seconds of the finite-difference steady state."""
    grid, started = Grid((side, side), bc="neumann"), time.perf_counter()
    u = steady_state(AllenCahn(eps), grid, torch.cos(math.pi * grid.coords()[0]))
    return float(ops.energy(u, grid, eps)) / interface_energy(eps) - 1, time.perf_counter() - started


def _draw(panel: Any, run: Trial, title: str) -> None:
    u = run.result.model.on(_SHOWN)
    image = panel.imshow(u.T, cmap="RdBu_r", vmin=-1, vmax=1, origin="lower", extent=(0, 1, 0, 1))
    panel.set(title=title)
    if panel.get_subplotspec().is_last_col():
        panel.figure.colorbar(image, ax=panel, label="u", ticks=[-1, 0, 1])


def _activations(report: Report, runs: Runs, budget: Budget) -> None:
    rows = []
    with report.figure("figure-8", "Figure 8. The activation", 1, 3) as (curves, *panels):
        for panel, name in zip(panels, ("relu", "tanh"), strict=True):
            run = runs(EPS, budget.square_epochs, name)
            losses = run.result.history["loss"]
            _draw(panel, run, name)
            curves.semilogy(losses, label=name, linewidth=1)
            rows.append([name, len(losses), losses[-1], _error(run)])
        curves.set(xlabel="epoch", ylabel="loss")
        curves.legend()
    caption = "The activation. The paper has a much lower loss with tanh"
    report.table("activation-2d", caption, ["activation", "epochs", "loss", _ERROR], rows)


def _epochs(report: Report, runs: Runs, budget: Budget) -> None:
    rows = []
    with report.figure("figure-9", "Figure 9. The epochs", 1, 4) as panels:
        for panel, divisor in zip(panels, (200, 20, 2, 1), strict=True):
            run = runs(EPS, most := budget.square_epochs // divisor, "tanh")
            _draw(panel, run, f"{len(run.result.history['loss'])} epochs")
            rows.append([most, _error(run), run.result.residual])
    report.table("epochs-2d", "The epochs of the paper's recipe", ["at most", _ERROR, "residual"], rows)


def _widths(report: Report, runs: Runs, budget: Budget) -> None:
    rows = []
    with report.figure("figure-10", "Figure 10. The width ε", 2, 4) as panels:
        for (above, below), eps in zip(panels.T, (0.01, 0.02, 0.05, 0.1), strict=True):
            paper, default = runs(eps, budget.square_epochs, "tanh"), trial(eps, _SHOWN, **budget.default)
            _draw(above, paper, f"paper, ε = {eps}")
            _draw(below, default, f"default, ε = {eps}")
            rows.append([eps, _error(paper), _error(default), _classical(eps, _SHOWN.shape[0])[0]])
    header = ["ε", "paper", "default", f"finite differences, {_SHOWN.shape[0]}²"]
    report.table("eps-2d", f"The width ε: the {_ERROR}", header, rows)


def _times(report: Report, runs: Runs, budget: Budget) -> None:
    rows, whole = [], Budget().square_epochs
    for side in budget.sides:
        grid = Grid((side, side), bc="neumann")

        def seconds(grid: Grid = grid, **settings: Any) -> float:
            run = trial(EPS, grid, recipe="paper", epochs=budget.timed_epochs, **settings)
            return run.seconds if budget.timed_epochs == whole else run.seconds_per_epoch * whole

        paper = (
            seconds(),
            seconds(derivatives="fused"),
            seconds(device="cuda") if torch.cuda.is_available() else None,
        )
        others = trial(EPS, grid, **budget.default).seconds, _classical(EPS, side)[1]
        rows.append([f"{side}²", *PRINTED_SECONDS.get(side, (None, None)), *paper, *others])
    caption = f"Table 4. Seconds of training, with {torch.get_num_threads()} CPU thread(s)"
    if budget.timed_epochs != whole:
        caption += f". Those of the paper's recipe are scaled from {budget.timed_epochs} epochs to {whole:,}"
    header = [
        "grid",
        "printed CPU",
        "printed GPU",
        "paper",
        "paper, fused",
        "paper, GPU",
        "default",
        "finite differences",
    ]
    report.table("table-4", caption, header, rows)
