"""The settings of ES-ScaDNN, and the two named sets of them."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from acfast import _checks
from acfast.grid import Grid
from acfast.nn.scadnn.network import ACTIVATIONS

RECIPES = ("default", "paper")


@dataclass(frozen=True)
class Recipe:
    """Every setting of the method. The defaults here are the paper's in 1D.

    Attributes:
        hidden: The width of each hidden layer.
        activation: `"tanh"` or `"relu"`.
        spread: The length of the first layer's starting weights, or 0 for Xavier's.
        embedding: Whether the inputs are the longest waves that meet the boundaries, instead of coordinates.
        scaling: Whether the min-max scaling layer is used.
        dtype: Of the weights.
        derivatives: `"autograd"`, or `"fused"` for `acfast.ops.energy`.
        energy_weight, boundary_weight, variance_weight: Of the three losses. 0 switches one off.
        variance_threshold: The variance, for phases at ±1, below which that loss acts.
        hold_weight: Of the loss that holds the initial field's interfaces, or else the balance of the phases.
        resolution: Points for each interface width. If given, training goes from a wide interface down to
            the equation's on spectral grids of its own, and the variance loss acts only in the first stage.
            With None, there is one stage on the caller's grid.
        optimizer: `"adam"`, `"lbfgs"` or `"gauss-newton"`.
        learning_rate: Adam's.
        pretrain_epochs: The most steps that fit the initial field.
        epochs: The most steps in a stage.
        patience, min_change: A stage ends once the loss has varied by less than `min_change` in `patience` steps.
        tolerance: The largest `Result.relative_residual` that counts as converged.
    """

    hidden: tuple[int, ...] = (70, 70, 70)
    activation: str = "relu"
    spread: float = 0.0
    embedding: bool = False
    scaling: bool = True
    dtype: torch.dtype = torch.float32
    derivatives: str = "autograd"
    energy_weight: float = 1.0
    boundary_weight: float = 1.0
    variance_weight: float = 1.5
    variance_threshold: float = 1.0
    hold_weight: float = 0.0
    resolution: float | None = None
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    pretrain_epochs: int = 2000
    epochs: int = 5000
    patience: int = 100
    min_change: float = 1e-6
    tolerance: float = 1e-3

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", _checks.integers("hidden", self.hidden, least=1))
        if not self.hidden:
            raise ValueError("hidden must have at least one layer")
        _checks.one_of("activation", self.activation, ACTIVATIONS)
        _checks.one_of("derivatives", self.derivatives, ("autograd", "fused"))
        _checks.one_of("optimizer", self.optimizer, ("adam", "lbfgs", "gauss-newton"))
        if self.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64, not {self.dtype!r}")
        weights = ("energy_weight", "boundary_weight", "variance_weight", "hold_weight")
        for check, names in [
            (_checks.flag, ("embedding", "scaling")),
            (_checks.non_negative, (*weights, "spread", "variance_threshold", "min_change")),
            (_checks.positive, ("learning_rate", "tolerance")),
            (_checks.integer, ("pretrain_epochs", "epochs")),
        ]:
            for name in names:
                object.__setattr__(self, name, check(name, getattr(self, name)))
        _checks.integer("patience", self.patience, least=1)
        if self.resolution is not None:
            _checks.positive("resolution", self.resolution)
        if not any(getattr(self, name) for name in weights):
            raise ValueError("every loss has the weight 0, so there is nothing to minimise")

    def changed(self, **settings: Any) -> "Recipe":
        names = [field.name for field in dataclasses.fields(self)]
        if unknown := [name for name in settings if name not in names]:
            raise TypeError(f"there is no setting {unknown[0]!r}; the settings are {', '.join(names)}")
        return dataclasses.replace(self, **settings)


def named(name: str, grid: Grid, layers: float = 1) -> Recipe:
    """The recipe for a grid. The default's network grows with `layers`, the interfaces that a line crosses."""
    if _checks.one_of("recipe", name, RECIPES) == "paper":
        return Recipe() if grid.ndim == 1 else Recipe(hidden=(100,) * 5, activation="tanh", epochs=20_000)
    line, walls = grid.ndim == 1, grid.has_fixed_walls
    return Recipe(
        hidden=(max(16, round((2.5 if line else 4) * layers)), 16 if line or walls else 12),
        activation="tanh",
        spread=max(2.0, 2 * layers - 2 if line else layers),
        embedding=True,
        scaling=False,
        dtype=torch.float64,
        derivatives="fused",
        boundary_weight=0.0,
        variance_threshold=0.1,
        hold_weight=300.0,
        resolution=(8 if walls else 4) if line else (3 if walls else 2),
        optimizer="gauss-newton",
        pretrain_epochs=30,
        epochs=200 if line else 100,
        patience=5,
        min_change=1e-10 if line else 1e-7,
    )
