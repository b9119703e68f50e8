"""Tables 3 to 6 and the figures of "Towards Numerical Method-Informed Neural Networks for PDE Learning"."""

import functools
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from acfast import _checks, ops
from acfast._progress import progress_bar
from acfast.equations import AllenCahn
from acfast.grid import Grid
from acfast.nn import iinn, pinn
from acfast.reproduce import _iinn_figures as figures
from acfast.reproduce._report import Report
from acfast.solvers import simulate

EPS, DT, STEPS, SEEDS = 0.01, 1e-3, 300, (42, 123, 456)
EQUATION, GRID = AllenCahn(EPS), Grid(128, (0, 2))
SCENARIOS = ("standard", "narrow", "wide", "asymmetric", "multi-well", "multi-well - 1")
"""The paper's five, and the last of them shifted to lie between the wells. Means leave that one out."""

PAPER, DEFAULT, IDENTITY, EXACT = "IINN, paper recipe", "IINN, default", "identity", "exact resolvent"
ABLATIONS = {
    "operator": iinn.Weights(0, 0, 0),
    "operator + energy": iinn.Weights(0, 5, 0),
    "operator + stability": iinn.Weights(0, 0, 2),
    "operator + physics": iinn.Weights(1, 0, 0),
}


@dataclass(frozen=True)
class Budget:
    """The options of `iinn.train` and of `pinn.train`."""

    iinn: dict[str, Any]
    pinn: dict[str, Any]


BUDGETS = {
    "quick": Budget({"epochs": 4}, {"parameters": 12_000, "epochs": 300, "frames": 7}),
    "full": Budget({"epochs": 1000, "decay": 5e-4}, {}),
}


class Result(NamedTuple):
    """A method's frames of all scenarios, `(scenarios, STEPS + 1, points)`, and its costs for one of them."""

    frames: Tensor
    inference: float
    training: float | None = None
    model: Any = None


def scenarios(grid: Grid) -> Tensor:
    x, length = grid.points(0), grid.bounds[0][1]

    def front(place: float, width: float) -> Tensor:
        return torch.tanh((x - place * length) / (width * EPS))

    double = front(0.25, 2) - front(0.75, 2)
    return torch.stack([front(0.5, 2), front(0.5, 0.5), front(0.5, 4), front(0.3, 2), double, double - 1])


def run(budget: str, out: Path) -> None:
    chosen = BUDGETS[_checks.one_of("budget", budget, BUDGETS)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the grid is too coarse")  # it is the paper's
        _compare(Report(out, f"IINN, at the {budget} budget"), chosen)


def _compare(report: Report, chosen: Budget) -> None:
    paper = functools.partial(_learned, recipe="paper", seed=SEEDS[0], **chosen.iinn)
    jobs: dict[str, Callable[[], Result]] = {
        PAPER: paper,
        DEFAULT: _learned,
        **{f"{name} PINN": functools.partial(_baseline, name, chosen.pinn) for name in pinn.BASELINES},
        IDENTITY: lambda: _control(0.0),
        EXACT: lambda: _control(EPS),
    }
    methods = list(jobs)
    repeats = {f"{PAPER}, seed {seed}": functools.partial(paper, seed=seed) for seed in SEEDS[1:]}
    jobs |= repeats | {name: functools.partial(paper, weights=weights) for name, weights in ABLATIONS.items()}
    results = {}
    with progress_bar(len(jobs), unit="method") as bar:
        for name, job in jobs.items():
            bar.set_description(name)
            results[name] = job()
            bar.update()

    truth = simulate(
        EQUATION, GRID, scenarios(GRID), STEPS * DT, dt=DT / 10, scheme="etdrk4", save_every=DT
    ).u
    errors = {
        name: (result.frames[:, -1] - truth[:, -1]).norm(dim=-1) / truth[:, -1].norm(dim=-1)
        for name, result in results.items()
    }
    report.text(
        f"{GRID.size} points on a period of 2, eps = {EPS}, dt = {DT}, {STEPS} steps, and "
        f"a thread count of {torch.get_num_threads()}. The paper's recipe ran with {chosen.iinn}, and the "
        f"baselines with {chosen.pinn or 'the sizes and epochs of Table 2'}. The controls take IMEX-Euler steps "
        "with the identity, or with the exact solve, in the place of the network."
    )
    _cost_table(report, {name: results[name] for name in methods})
    report.table(
        "table-4",
        "Relative L2 error after the last step, against a fourth-order Runge-Kutta method at dt / 10",
        ["method", *SCENARIOS[:5], "mean", SCENARIOS[5]],
        [
            [name, *errors[name][:5].tolist(), _mean(errors[name]), float(errors[name][5])]
            for name in (*methods, *repeats)
        ],
    )
    losses = {name: errors[name] for name in ABLATIONS} | {"all four": errors[PAPER]}
    losses |= {name: errors[name] for name in (IDENTITY, EXACT)}
    report.table(
        "table-5",
        "The paper's recipe with some of its losses",
        ["losses", "mean error", "gain over the operator loss alone"],
        [[name, _mean(error), _mean(errors["operator"]) / _mean(error)] for name, error in losses.items()],
    )
    models = {name: results[name].model for name in (PAPER, DEFAULT)}
    _operator_tables(report, models)
    frames = {name: results[name].frames for name in methods} | {"Runge-Kutta": truth}
    figures.training(report, models[PAPER].history)
    figures.operator(report, models)
    figures.energy(report, {name: ops.energy(u, GRID, EPS) for name, u in frames.items()}, SCENARIOS, DT)
    for number, index in ((4, 0), (5, 3), (6, 4)):
        figures.snapshots(
            report, number, SCENARIOS[index], {name: u[index] for name, u in frames.items()}, GRID, DT
        )


def _mean(errors: Tensor) -> float:
    return float(errors[:5].mean())


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def _stepped(rollout: Callable[[Tensor], Tensor]) -> tuple[Tensor, float]:
    u0 = scenarios(GRID)
    return rollout(u0), _timed(lambda: rollout(u0[0]))[1]


def _learned(**options: Any) -> Result:
    model, seconds = _timed(lambda: iinn.train(EQUATION, GRID, DT, **options))
    return Result(*_stepped(lambda u0: model.rollout(u0, STEPS)), seconds, model)


def _control(eps: float) -> Result:
    def rollout(u0: Tensor) -> Tensor:
        frames = [u0]
        for _ in range(STEPS):
            frames.append(ops.imex_step(frames[-1], GRID, eps, DT))
        return torch.stack(frames, -2)

    return Result(*_stepped(rollout))


def _baseline(name: str, options: dict[str, Any]) -> Result:
    """Each scenario takes a network of its own."""
    options = options | {"baseline": name, "dt": DT}
    models, training = _timed(
        lambda: [pinn.train(EQUATION, GRID, u0, STEPS * DT, **options) for u0 in scenarios(GRID)]
    )
    times = DT * torch.arange(STEPS + 1)
    frames, inference = _timed(lambda: torch.stack([model.frames(GRID, times) for model in models]))
    return Result(frames, inference / len(models), training / len(models), models[0])


def _cost_table(report: Report, results: dict[str, Result]) -> None:
    rows = []
    for name, result in results.items():
        weights = list(result.model.parameters()) if result.model else []
        size, count = sum(w.nbytes for w in weights) / 1e6, sum(w.numel() for w in weights)
        rows.append([name, result.training, 1e3 * result.inference, size, count])
    header = ["method", "training (s)", f"{STEPS + 1} frames (ms)", "weights (MB)", "parameters"]
    report.table(
        "table-3", "Costs for one scenario. An IINN serves them all, and a PINN only its own", header, rows
    )


def _operator_tables(report: Report, models: dict[str, iinn.IINN]) -> None:
    modes = (1, 2, 4, 8, 16)
    factors = {name: iinn.attenuation(model, modes) for name, model in models.items()}
    exact = factors[PAPER].exact
    factors |= {
        IDENTITY: iinn.Attenuation(torch.ones_like(exact), exact),
        EXACT: iinn.Attenuation(exact, exact),
    }
    report.table(
        "table-6",
        "Attenuation of Fourier modes. The default recipe's resolvent is that of half a step",
        ["method", "k", "learned", "exact", "relative error", "relative error of 1 - attenuation"],
        [
            [name, k, f"{ours:.10f}", f"{true:.10f}", abs(ours / true - 1), error]
            for name, f in factors.items()
            for k, ours, true, error in zip(
                modes, f.learned.tolist(), f.exact.tolist(), f.error.tolist(), strict=True
            )
        ],
    )
    u = scenarios(GRID)[0]
    controls = {IDENTITY: lambda v: v, EXACT: lambda v: ops.resolvent(v, GRID, models[PAPER].alpha)}
    norms = {name: iinn.operator_norm(model, u) for name, model in models.items()}
    norms |= {
        name: iinn.operator_norm(models[PAPER], u, resolvent=control) for name, control in controls.items()
    }
    report.table(
        "operator-norm",
        "The norm of the step's Jacobian at the standard scenario, and the bound of Proposition 1",
        ["method", "norm", "with the exact resolvent", "distance of the resolvents", "bound"],
        [
            [name, f"{n.learned:.7f}", f"{n.exact:.7f}", n.distance, f"{n.bound:.7f}"]
            for name, n in norms.items()
        ],
    )
