"""Physics-informed networks `u(x, t)` for one run of the 1D Allen-Cahn equation: the IINN paper's baselines."""

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from acfast import _checks
from acfast._arrays import as_field
from acfast.equations import AllenCahn
from acfast.grid import Grid
from acfast.nn.models import Model
from acfast.nn.training import Progress, fit, seeded
from acfast.solvers import simulate


@dataclass(frozen=True)
class Baseline:
    """A column of the paper's Table 2, and the shape of the network.

    Attributes:
        frequencies: Returns the matrix that turns `(x, t)` into the phases of the Fourier features.
        block: The widths inside a block, as fractions of the network's.
        branches: Residual branches side by side in each block. With none, the block is a plain layer.
    """

    frequencies: Callable[[], Tensor]
    activation: type[nn.Module]
    blocks: int
    block: tuple[float, ...]
    branches: int
    parameters: int
    epochs: int
    learning_rate: float
    seed: int
    optimizer: Callable[..., torch.optim.Optimizer]
    schedule: Callable[[torch.optim.Optimizer, int], lr_scheduler.LRScheduler]


BASELINES = {
    "advanced": Baseline(
        frequencies=lambda: torch.randn(2, 32) * torch.tensor([[8 * math.pi], [1.0]]),
        activation=nn.SiLU,
        blocks=3,
        block=(1,),
        branches=2,
        parameters=1_103_553,
        epochs=10_000,
        learning_rate=1e-3,
        seed=123,
        optimizer=torch.optim.Adam,
        schedule=lr_scheduler.CosineAnnealingLR,
    ),
    "fourier": Baseline(
        frequencies=lambda: torch.kron(torch.eye(2), math.pi * 2.0 ** torch.arange(6)[None]),
        activation=nn.GELU,
        blocks=6,
        block=(),
        branches=0,
        parameters=1_781_313,
        epochs=12_000,
        learning_rate=8e-4,
        seed=456,
        optimizer=torch.optim.AdamW,
        schedule=lambda optimizer, epochs: lr_scheduler.CosineAnnealingWarmRestarts(
            optimizer, epochs // 3 + 1
        ),
    ),
    "resnet": Baseline(
        frequencies=lambda: torch.empty(2, 0),
        activation=nn.ReLU,
        blocks=6,
        block=(0.25, 0.25),
        branches=1,
        parameters=1_417_729,
        epochs=8_000,
        learning_rate=2e-3,
        seed=789,
        optimizer=torch.optim.Adam,
        schedule=lambda optimizer, epochs: lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=50),
    ),
}


class PINN(Model):
    """Maps points `(..., 2)`, each `(x, t)`, to values `(...)`. `centre` is the middle of the domain."""

    kind = "pinn"
    frequencies: Tensor

    def __init__(self, baseline: str, width: int, centre: float = 0.0) -> None:
        super().__init__()
        self.baseline = _checks.one_of("baseline", baseline, BASELINES)
        self.width, self.centre = width, centre
        shape = BASELINES[baseline]

        def block() -> nn.Module:
            sizes = [width, *(math.ceil(width * fraction) for fraction in shape.block), width]
            layers = [(shape.activation(), nn.Linear(m, n)) for m, n in itertools.pairwise(sizes)]
            return nn.Sequential(*(module for layer in layers for module in layer))

        self.register_buffer("frequencies", shape.frequencies())
        self.first = nn.Linear(2 + 2 * self.frequencies.shape[1], width)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(block() for _ in range(shape.branches or 1))) for _ in range(shape.blocks)
        )
        self.last = nn.Sequential(shape.activation(), nn.Linear(width, 1))
        for layer in () if shape.branches else self.blocks.modules():
            if isinstance(layer, nn.Linear):  # without skips, torch's own start lets the signal die out
                nn.init.kaiming_uniform_(layer.weight)
        # Fast waves in time would start the residual so high that training flattens the network for good.
        self.first.weight.data[:, 2:] /= self.frequencies[1].abs().clamp(min=1).repeat(2)

    def settings(self) -> dict[str, Any]:
        return {"baseline": self.baseline, "width": self.width, "centre": self.centre}

    def forward(self, points: Tensor) -> Tensor:
        centred = (points - points.new_tensor([self.centre, 0.0])).to(self.frequencies.dtype)
        phases = centred @ self.frequencies
        features = self.first(torch.cat([centred, phases.sin(), phases.cos()], -1))
        for block in self.blocks:
            total = sum(branch(features) for branch in block.children())
            features = features + total if BASELINES[self.baseline].branches else total
        return self.last(features)[..., 0].to(points.dtype)

    def frames(self, grid: Grid, times: Any) -> Tensor:
        """The field at each of `times`, of shape `(len(times), *grid.shape)`, in float64."""
        with torch.no_grad():
            return self(_points(grid.points(0), torch.as_tensor(times)).to(self.frequencies.device))


def train(
    equation: AllenCahn,
    grid: Grid,
    u0: Any,
    t_end: float,
    *,
    baseline: str = "advanced",
    parameters: int | None = None,
    epochs: int | None = None,
    frames: int = 31,
    dt: float = 1e-3,
    data_weight: float = 1.0,
    seed: int | None = None,
    progress: Progress | None = None,
) -> PINN:
    """Train a baseline on the run from `u0`, with the full batch of `frames` times on the grid's points.

    The loss adds the mean squares of the equation's residual, of the mismatch at `t = 0`, of the mismatch
    across the periodic seam, and `data_weight` times that with IMEX-Euler at the step `dt`. `parameters` (met
    as closely as a width allows), `epochs` and `seed` are those of the paper's Table 2 unless given.
    """
    recipe = BASELINES[_checks.one_of("baseline", baseline, BASELINES)]
    start = as_field(u0, grid, "u0").detach()
    if type(equation) is not AllenCahn or equation.source or equation.conserve:
        raise ValueError(f"the baselines solve the plain Allen-Cahn equation, not {equation}")
    if grid.bc != ("periodic",) or start.ndim != 1:
        raise ValueError(
            f"the baselines take one field on a periodic 1D grid, not {tuple(start.shape)} on {grid}"
        )
    epochs = _checks.integer("epochs", recipe.epochs if epochs is None else epochs, least=1)
    data_weight = _checks.non_negative("data_weight", data_weight)
    interval = _checks.positive("t_end", t_end) / (_checks.integer("frames", frames, least=2) - 1)
    run = simulate(equation, grid, start.double(), t_end, dt=dt, scheme="imex-euler", save_every=interval)

    width = _width_for(baseline, recipe.parameters if parameters is None else parameters)
    with seeded(recipe.seed if seed is None else seed):
        model = PINN(baseline, width, sum(grid.bounds[0]) / 2).to(start.device)
    x = torch.cat([grid.points(0), torch.tensor([grid.bounds[0][1]], dtype=torch.float64)])
    points, data = _points(x, run.t).to(model.frequencies).requires_grad_(), run.u.to(model.frequencies)

    def derivatives(values: Tensor) -> Tensor:
        return torch.autograd.grad(values.sum(), points, create_graph=True)[0]

    def loss() -> dict[str, Tensor]:
        u = model(points)
        u_x, u_t = derivatives(u).unbind(-1)
        mu = equation.potential.derivative(u) - equation.eps**2 * derivatives(u_x)[..., 0]
        terms = {
            "residual": (u_t + equation.mobility * mu).square().mean(),
            "initial": (u[0, :-1] - data[0]).square().mean(),
            "boundary": (u[:, 0] - u[:, -1]).square().mean(),
            "data": data_weight * (u[:, :-1] - data).square().mean(),
        }
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}

    optimizer = recipe.optimizer(model.parameters(), lr=recipe.learning_rate)
    schedule = recipe.schedule(optimizer, epochs)
    model.history = fit(model, loss, optimizer, epochs, schedule=schedule, clip=1.0, progress=progress)
    return model


def _points(x: Tensor, t: Tensor) -> Tensor:
    return torch.stack(torch.meshgrid(x, t.to(x), indexing="xy"), -1)


def _width_for(baseline: str, parameters: int) -> int:
    parameters = _checks.integer("parameters", parameters, least=1)

    def excess(width: int) -> int:
        with seeded(0):
            return sum(p.numel() for p in PINN(baseline, width).parameters()) - parameters

    above = bisect.bisect(range(math.isqrt(parameters) + 2), 0, lo=2, key=excess)
    return min(above - 1, above, key=lambda width: abs(excess(width)))
