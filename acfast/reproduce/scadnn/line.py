"""The paper's section 4: one dimension, from three initial fields."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from acfast import ops
from acfast.equations import AllenCahn
from acfast.grid import Grid
from acfast.reproduce._report import Report
from acfast.reproduce.scadnn.trials import Budget, Trial, interface_energy, trial
from acfast.solvers import steady_state

INITIAL: dict[str, Callable[[Tensor], Tensor]] = {
    "cos πx": lambda x: torch.cos(math.pi * x),
    "sin πx": lambda x: torch.sin(math.pi * x),
    "-sin πx": lambda x: -torch.sin(math.pi * x),
}

# For each case: the energy error, then (L∞, L1) with all of the method, with no scaling, and with no variance loss.
PRINTED = {
    ("cos πx", 0.01): (0.0064, (0.99686, 0.023070), (1.9315, 0.070425), (1.9992, 0.86914)),
    ("cos πx", 0.05): (0.0249, (0.59905, 0.057749), (0.62911, 0.12974), (1.9930, 0.60745)),
    ("sin πx", 0.01): (0.0032, (0.98013, 0.013598), (1.9644, 0.048865), (1.9991, 0.093253)),
    ("sin πx", 0.05): (0.0119, (0.52099, 0.033362), (0.54945, 0.070016), (1.4456, 0.12102)),
    ("-sin πx", 0.01): (0.0033, (0.98914, 0.015187), (1.5575, 0.032492), (0.99780, 0.018964)),
    ("-sin πx", 0.05): (0.0117, (0.52261, 0.034077), (0.54249, 0.071158), (0.59544, 0.049832)),
}

REFERENCE = Grid(2048, (-1, 1), "neumann")  # the paper's dx = 1/1024


def exact(name: str, eps: float, x: Tensor) -> tuple[Tensor, float]:
    """The steady state and its energy, but for terms that are exponentially small in 1/ε."""
    if name == "cos πx":
        left, right = (torch.tanh((0.5 + side * x) / (2**0.5 * eps)) for side in (1, -1))
        return left * right, 2 * interface_energy(eps)
    return torch.tanh(x / (2**0.5 * eps)) * (-1 if name.startswith("-") else 1), interface_energy(eps)


@functools.cache
def _reference(name: str, eps: float) -> tuple[Tensor, float, float]:
    """The finite-difference steady state, its energy, and the seconds that it took."""
    started = time.perf_counter()
    u = steady_state(AllenCahn(eps), REFERENCE, INITIAL[name](REFERENCE.points(0)))
    return u, float(ops.energy(u, REFERENCE, eps)), time.perf_counter() - started


class _Runs:
    """Each run is made once, however many studies use it."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.grid = budget, Grid(budget.points, (-1, 1), "neumann")
        self.done: dict[tuple[Any, ...], Trial] = {}

    def __call__(self, name: str, eps: float, recipe: str = "paper", **changes: Any) -> Trial:
        paper = {
            "pretrain_epochs": self.budget.pretrain_epochs,
            "epochs": self.budget.epochs,
            "activation": "relu",
        }
        settings = (paper if recipe == "paper" else self.budget.default) | changes
        if (key := (name, eps, recipe, *settings.items())) not in self.done:
            self.done[key] = trial(eps, self.grid, INITIAL[name], recipe=recipe, **settings)
        return self.done[key]

    def field(self, name: str, eps: float, **changes: Any) -> Tensor:
        return self(name, eps, **changes).result.model.on(REFERENCE)

    def errors(self, name: str, eps: float, **changes: Any) -> tuple[float, float]:
        """L∞ and L1, against the finite-difference reference."""
        miss = (self.field(name, eps, **changes) - _reference(name, eps)[0]).abs()
        return float(miss.max()), float(miss.mean())

    def energy_error(self, name: str, eps: float, **changes: Any) -> float:
        return abs(self(name, eps, **changes).result.energy - _reference(name, eps)[1])

    def draw(self, panel: Any, name: str, eps: float, title: str, **changes: Any) -> None:
        x = REFERENCE.points(0)
        panel.plot(x, _reference(name, eps)[0], color="0.75", linewidth=4, label="finite differences")
        panel.plot(x, self.field(name, eps, recipe="default"), color="tab:blue", linewidth=1, label="default")
        panel.plot(x, self.field(name, eps, **changes), "--", color="tab:red", linewidth=1, label="paper")
        panel.set(title=title, xlabel="x")
        if panel.get_subplotspec().num1 == 0:
            panel.set(ylabel="u")
            panel.figure.legend(loc="outside lower center", ncols=3, frameon=False)


def study(report: Report, budget: Budget) -> None:
    report.text(
        f"## One dimension\n\nThe paper's recipe has {budget.points} points, {budget.pretrain_epochs} epochs of "
        f"pretraining and at most {budget.epochs} more. The reference is the finite-difference steady state with "
        "dx = 1/1024."
    )
    runs = _Runs(budget)
    for part in (_accuracy, _ablations, _activations, _epochs, _widths):
        part(report, runs)


def _accuracy(report: Report, runs: _Runs) -> None:
    report.table(
        "table-1",
        "Table 1. The energy's distance from that of the reference",
        ["initial", "ε", "reference energy", "printed", "paper", "default"],
        [
            [
                *case,
                _reference(*case)[1],
                printed[0],
                runs.energy_error(*case),
                runs.energy_error(*case, recipe="default"),
            ]
            for case, printed in PRINTED.items()
        ],
    )
    rows, x = [], REFERENCE.points(0)
    for case in PRINTED:
        truth, energy = exact(*case, x)
        ours = [(name, runs(*case, recipe=name)) for name in ("paper", "default")]
        found = [(name, run.result.model.on(REFERENCE), run.result.energy, run.seconds) for name, run in ours]
        for method, u, reached, seconds in [*found, ("finite differences", *_reference(*case))]:
            rows.append([*case, method, reached / energy - 1, float((u - truth).abs().max()), seconds])
    header = ["initial", "ε", "method", "relative energy error", "L∞", "seconds"]
    report.table(
        "exact", "Against the exact tanh profiles, since the reference has an error of its own", header, rows
    )

    with report.figure(
        "figure-4", "Figure 4. Steady states for ε = 0.05, and the paper recipe's loss", 2, 3
    ) as panels:
        for name, (above, below) in zip(INITIAL, panels.T, strict=True):
            runs.draw(above, name, 0.05, f"from {name}")
            below.semilogy(runs(name, 0.05).result.history["loss"], color="tab:red")
            below.set(xlabel="epoch", ylabel="loss")


def _ablations(report: Report, runs: _Runs) -> None:
    parts: list[tuple[int, str, dict[str, Any]]] = [
        (2, "scaling layer", {"scaling": False}),
        (3, "variance loss", {"variance_weight": 0}),
    ]
    for number, part, off in parts:
        columns = ("printed without", "printed with", "paper without", "paper with", "default")
        rows = []
        for case, printed in PRINTED.items():
            ours = [runs.errors(*case, **off), runs.errors(*case), runs.errors(*case, recipe="default")]
            errors: list[Any] = [printed[number], printed[1], *ours]
            rows += [[*case, norm, *(pair[k] for pair in errors)] for k, norm in enumerate(["L∞", "L1"])]
        caption = f"Table {number}. Errors without and with the {part}"
        report.table(f"table-{number}", caption, ["initial", "ε", "norm", *columns], rows)

    with report.figure("figure-5", "Figure 5. The variance loss, from cos πx with ε = 0.05", 1, 2) as panels:
        runs.draw(panels[0], "cos πx", 0.05, "without", variance_weight=0)
        runs.draw(panels[1], "cos πx", 0.05, "with")


def _activations(report: Report, runs: _Runs) -> None:
    rows = []
    with report.figure("figure-3", "Figure 3. The activation, from sin πx", 1, 2) as panels:
        for panel, eps in zip(panels, (0.01, 0.05), strict=True):
            for name in ("relu", "tanh"):
                losses = runs("sin πx", eps, activation=name).result.history["loss"]
                below = next((epoch for epoch, loss in enumerate(losses) if loss < 0.02), None)
                errors = (
                    runs.energy_error("sin πx", eps, activation=name),
                    *runs.errors("sin πx", eps, activation=name),
                )
                rows.append([eps, name, below, *errors])
                panel.loglog(range(1, len(losses) + 1), losses, label=name)
            panel.set(title=f"ε = {eps}", xlabel="epoch", ylabel="loss")
            panel.legend()
    caption = (
        "The activation. The paper has the loss below 0.02 after about 50 epochs with ReLU, and 100 with tanh"
    )
    header = ["ε", "activation", "epochs to a loss of 0.02", "energy error", "L∞", "L1"]
    report.table("activation-1d", caption, header, rows)


def _epochs(report: Report, runs: _Runs) -> None:
    case, most, rows = ("-sin πx", 0.05), runs.budget.epochs, []
    counts = [min(count, most) for count in (0, 10, 100, most)]
    with report.figure("figure-6", "Figure 6. The epochs, from -sin πx with ε = 0.05", 1, 4) as panels:
        for panel, count in zip(panels, counts, strict=True):
            runs.draw(panel, *case, f"{count} epochs", epochs=count)
            rows.append([count, runs.energy_error(*case, epochs=count), *runs.errors(*case, epochs=count)])
    report.table(
        "epochs-1d", "The epochs of the paper's recipe", ["at most", "energy error", "L∞", "L1"], rows
    )


def _widths(report: Report, runs: _Runs) -> None:
    rows = []
    with report.figure("figure-7", "Figure 7. The width ε, from sin πx", 1, 4) as panels:
        for panel, eps in zip(panels, (0.01, 0.02, 0.05, 0.1), strict=True):
            runs.draw(panel, "sin πx", eps, f"ε = {eps}")
            for name in ("paper", "default"):
                errors = (
                    runs.energy_error("sin πx", eps, recipe=name),
                    *runs.errors("sin πx", eps, recipe=name),
                )
                rows.append([eps, name, *errors])
    report.table("eps-1d", "The width ε", ["ε", "recipe", "energy error", "L∞", "L1"], rows)
