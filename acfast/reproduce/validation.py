"""The solver beside closed forms and published benchmarks."""

import math
import os
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import acfast as ac
from acfast._extras import import_extra
from acfast.reproduce._report import Report

SPINODAL_TIMES = (5, 10, 20, 100, 1000)
SPINODAL_ENERGIES = {
    "MEMPHIS": (316.42, 297.76, 209.22, 135.22, 81.98),
    "MOOSE": (316.14, 295.74, 215.59, 140.61, 83.02),
}
SYMPHAS_ERRORS = {0.01: 7.81e-3, 0.0041: 9.96e-4, 0.00107: 7.18e-5}


def spinodal_decomposition(t_end: float) -> ac.Solution:
    """PFHub's benchmark 1a, with a frame every 5."""
    grid = ac.Grid((200, 200), bounds=(0, 200), spectral=True)
    (x, y), cos = grid.coords(), torch.cos
    waves = cos(0.105 * x) * cos(0.11 * y) + (cos(0.13 * x) * cos(0.087 * y)) ** 2
    c0 = 0.5 + 0.01 * (waves + cos(0.025 * x - 0.15 * y) * cos(0.07 * x - 0.02 * y))
    equation = ac.CahnHilliard(math.sqrt(2), 5, ac.DoubleWell((0.3, 0.7), height=5 * 0.2**4))
    return ac.simulate(equation, grid, c0, t_end, save_every=5)


def manufactured_solution(n: int) -> tuple[ac.Solution, float]:
    """PFHub's benchmark 7 at the spacing `1 / n`, and its error at `t = 8`."""
    kappa, a1, b1, a2, b2, c2 = 4e-4, 0.0075, 8 * math.pi, 0.03, 22 * math.pi, 0.0625 * math.pi
    grid = ac.Grid((n, n // 2), [(0, 1), (0, 0.5)], ["periodic", ac.Dirichlet(1, 0)])
    x, y = grid.points(0)[:, None], grid.points(1)

    def profile(t: float) -> Tensor:
        return torch.tanh(
            (y - 0.25 - a1 * t * torch.sin(b1 * x) - a2 * torch.sin(b2 * x + c2 * t)) / math.sqrt(2 * kappa)
        )

    def source(t: float, *_: Tensor) -> Tensor:
        slow, fast, tanh = b1 * x, b2 * x + c2 * t, profile(t)
        by_t = a1 * slow.sin() + a2 * c2 * fast.cos()
        by_x = a1 * t * b1 * slow.cos() + a2 * b2 * fast.cos()
        by_xx = -a1 * t * b1**2 * slow.sin() - a2 * b2**2 * fast.sin()
        return (1 - tanh**2) * ((by_t - kappa * by_xx) / math.sqrt(8 * kappa) - tanh * by_x**2 / 2)

    equation = ac.AllenCahn(math.sqrt(kappa), potential=ac.DoubleWell((0, 1), height=1 / 16), source=source)
    run = ac.simulate(equation, grid, (1 - profile(0)) / 2, 8, rtol=1e-5)
    return run, float((run.u[-1] - (1 - profile(8)) / 2).norm()) * math.sqrt(grid.cell_volume)


def raissi_problem(rtol: float = 1e-9) -> ac.Solution:
    """`u_t = 1e-4 u_xx + 5u - 5u³`, on the points and at the times of the published solution."""
    grid = ac.Grid(512, bounds=(-1, 1), spectral=True)
    (x,) = grid.coords()
    equation = ac.AllenCahn(math.sqrt(2e-5), mobility=5)
    return ac.simulate(equation, grid, x**2 * torch.cos(math.pi * x), 1, save_every=0.005, rtol=rtol)


def shrinking_ball(ndim: int, n: int, eps: float) -> tuple[Tensor, Tensor]:
    """`ε² t` and `R²` for a ball of radius 0.4 in a corner, until `R²` should have lost 0.04."""
    grid, t_end = ac.Grid((n,) * ndim, bounds=(0, 0.5), bc="neumann"), 0.04 / (2 * (ndim - 1) * eps**2)
    distance = torch.stack(grid.coords()).norm(dim=0)
    u0 = torch.tanh((0.4 - distance) / (math.sqrt(2) * eps)).float()
    run = ac.simulate(ac.AllenCahn(eps), grid, u0, t_end, save_every=t_end / 8)
    along_wall = run.u[(slice(None), slice(None), *[0] * (ndim - 1))]
    radii = [np.interp(0, -line.numpy(), grid.points(0).numpy()) for line in along_wall]
    return eps**2 * run.t, torch.tensor(radii) ** 2


def run(budget: str, out: Path) -> None:
    report = Report(out, "Validation")
    _report_spinodal(report)
    _report_manufactured(report, (100, 244, 500) if budget == "quick" else (100, 244, 500, 934))
    _report_raissi(report)
    with report.figure("ball", "A ball shrinks as R² = R₀² - 2 (d - 1) ε² t") as axes:
        for ndim, n, eps in ((2, 256, 0.01), (3, 96, 0.02)):
            times, squares = shrinking_ball(ndim, n, eps)
            axes.plot(times, 0.16 - 2 * (ndim - 1) * times, "k", linewidth=0.7)
            axes.plot(times, squares, "o", label=f"{ndim}D")
        axes.set(xlabel="ε² t", ylabel="R²")
        axes.locator_params(nbins=5)
        axes.legend()


def _report_spinodal(report: Report) -> None:
    solution = spinodal_decomposition(1000)
    ours = [float(solution.energy[t // 5]) for t in SPINODAL_TIMES]
    rows = [(name, *energies) for name, energies in {"acfast": ours, **SPINODAL_ENERGIES}.items()]
    report.table("pfhub-1a", "PFHub 1a: the free energy", ["t", *map(str, SPINODAL_TIMES)], rows)
    with report.figure("pfhub-1a", "PFHub 1a: spinodal decomposition", 1, 2) as (curve, picture):
        curve.semilogx(solution.t[1:], solution.energy[1:], label="acfast")
        for (name, energies), marker in zip(SPINODAL_ENERGIES.items(), "x+", strict=True):
            curve.plot(SPINODAL_TIMES, energies, marker, label=name)
        curve.set(xlabel="t", ylabel="free energy")
        curve.legend()
        picture.imshow(solution.u[-1].T, origin="lower", cmap="RdBu_r")
        picture.set(title="t = 1000")


def _report_manufactured(report: Report, sizes: tuple[int, ...]) -> None:
    results = {1 / n: manufactured_solution(n) for n in sizes}
    errors = {dx: error for dx, (_, error) in results.items()}
    report.table("pfhub-7", "PFHub 7: the error at t = 8", ["spacing", "error"], errors.items())
    with report.figure("pfhub-7", "PFHub 7: a manufactured solution", 1, 2) as (curve, picture):
        curve.loglog(list(errors), list(errors.values()), "o-", label="acfast")
        curve.loglog(list(SYMPHAS_ERRORS), list(SYMPHAS_ERRORS.values()), "x", label="SymPhas")
        curve.loglog([1e-3, 1e-2], [1e-5, 1e-3], "k:", label="second order")
        curve.set(xlabel="spacing", ylabel="error")
        curve.legend()
        picture.imshow(
            results[1 / sizes[-1]][0].u[-1].T, origin="lower", cmap="RdBu_r", extent=(0, 1, 0, 0.5)
        )
        picture.set(title="t = 8")


def _report_raissi(report: Report) -> None:
    raissi_problem()
    started = time.perf_counter()
    solution = raissi_problem()
    seconds, error = time.perf_counter() - started, None
    if path := os.environ.get("ACFAST_RAISSI_MAT"):
        published = torch.from_numpy(import_extra("pymatreader", "matlab").read_mat(path)["uu"].T)
        error = float((solution.u - published).norm() / published.norm())
    rows = [("acfast", error, seconds), ("PirateNet", 2.24e-5, None), ("JAX-PI", 5.37e-5, None)]
    caption = "The Raissi problem. ACFAST_RAISSI_MAT names the published solution"
    report.table("raissi", caption, ["solver", "relative L2 error", "seconds"], rows)
    with report.figure("raissi", "The Raissi problem") as axes:
        axes.imshow(solution.u.T, origin="lower", cmap="RdBu_r", extent=(0, 1, -1, 1), aspect="auto")
        axes.set(xlabel="t", ylabel="x")
