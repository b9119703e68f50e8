"""The six figures of the IINN paper."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from acfast.grid import Grid
from acfast.nn import iinn
from acfast.nn.training import History
from acfast.reproduce._report import Report


def training(report: Report, history: History) -> None:
    names = ("loss", "operator", "learning_rate", "energy", "mass", "gradient_norm")
    with report.figure("figure-1", "Training the paper's recipe: means over each epoch", 2, 3) as axes:
        for ax, name in zip(np.ravel(axes), names, strict=True):
            ax.plot(range(1, len(history[name]) + 1), history[name], marker=".")
            ax.set(
                title=name.replace("_", " "),
                xlabel="epoch",
                yscale="log" if max(history[name]) > 0 else "linear",
            )


def operator(report: Report, models: dict[str, iinn.IINN]) -> None:
    caption = "What the resolvents take from each Fourier mode, and their change to a spike of height 0.5"
    with report.figure("figure-2", caption, 1, 2) as axes:
        by_mode, by_cell = np.ravel(axes)
        for name, model in models.items():
            modes, cells = range(1, model.grid.size // 2 + 1), torch.arange(-6, 7)
            factors = iinn.attenuation(model, modes)
            by_mode.loglog(modes, (1 - factors.learned).abs(), ".", label=name)
            by_mode.loglog(
                modes, 1 - factors.exact, "k", linewidth=0.7, label="exact" if not by_cell.lines else None
            )
            spike = torch.zeros(model.grid.shape, dtype=torch.float64)
            spike[0] = 0.5
            kernel = (model.implicit(spike) - model.implicit(0 * spike) - spike).detach()
            by_cell.plot(cells, kernel[cells], marker=".")
        by_mode.set(xlabel="k", ylabel="1 - attenuation")
        by_mode.legend(fontsize="small")
        by_cell.set(xlabel="cells from the spike", ylabel="change")


def energy(report: Report, energies: dict[str, Tensor], scenarios: Sequence[str], dt: float) -> None:
    with report.figure("figure-3", "The energy over each rollout", 2, 3) as axes:
        for index, (ax, scenario) in enumerate(zip(np.ravel(axes), scenarios, strict=True)):
            for name, values in energies.items():
                ax.plot(dt * np.arange(values.shape[1]), values[index], **_style(name))
            ax.set(title=scenario, xlabel="t")
        ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def snapshots(
    report: Report, number: int, scenario: str, frames: dict[str, Tensor], grid: Grid, dt: float
) -> None:
    last = len(next(iter(frames.values()))) - 1
    with report.figure(f"figure-{number}", f"The {scenario} scenario", 1, 3) as axes:
        for ax, step in zip(np.ravel(axes), (0, last // 2, last), strict=True):
            for name, u in frames.items():
                ax.plot(grid.points(0), u[step], **_style(name))
            ax.set(title=f"t = {step * dt:g}", xlabel="x")
        ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _style(name: str) -> dict[str, object]:
    return {"label": name} | (
        {"color": "black", "linestyle": ":"} if name == "Runge-Kutta" else {"linewidth": 1}
    )
