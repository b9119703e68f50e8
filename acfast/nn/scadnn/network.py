"""The network that stands for a field, and the paper's scaling layer."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from acfast import _checks
from acfast.grid import Grid
from acfast.nn.models import Model

ACTIVATIONS = {"tanh": torch.tanh_, "relu": torch.relu_}

_POINTS_AT_ONCE = 2**14


def points_of(grid: Grid) -> Tensor:
    """All points of a grid, of shape `(grid.size, ndim)`."""
    return torch.stack(grid.coords(), -1).flatten(end_dim=-2)


class MinMaxScaling(torch.nn.Module):
    """Maps the least value of a batch to `low`, and the greatest to `high`.

    Like batch normalisation, it learns those extremes in training mode and keeps them in evaluation mode.
    """

    extremes: Tensor

    def __init__(self, low: float = -1.0, high: float = 1.0) -> None:
        super().__init__()
        self.low, self.high = _checks.interval("the range", (low, high))
        self.register_buffer("extremes", torch.tensor([self.low, self.high]))

    def forward(self, raw: Tensor) -> Tensor:
        if self.training:
            self.remember(raw)
        gain, offset = self.affine(raw if self.training else None)
        return gain * raw + offset

    def remember(self, raw: Tensor) -> None:
        """Keep the extremes of `raw`."""
        self.extremes = torch.stack(raw.detach().aminmax())

    def affine(self, raw: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The layer as `(gain, offset)`, for the extremes of `raw` or else the kept ones.

        The slope of the scaled field is `gain` times that of the raw one. Autograd through `forward` in
        training mode does not give it, since the extremes move with the points.
        """
        least, most = self.extremes if raw is None else (raw.amin(), raw.amax())
        gain = (self.high - self.low) / torch.where(most > least, most - least, 1)
        return gain, (self.low + self.high - gain * (least + most)) / 2


class Network(Model):
    """A fully connected network from points `(n, ndim)` to values `(n,)`, each independent of the others.

    Args:
        bounds: `(low, high)` for each axis.
        inputs: What the first layer sees of each axis, with `s` running from 0 to 1 along it: `"raw"` is the
            coordinate, `"centred"` is `2s - 1`, `"mirrored"` is `cos πs`, which has no flux through the
            walls, and `"periodic"` is `cos 2πs` and `sin 2πs`.
        hidden: The width of each hidden layer.
        activation: `"tanh"` or `"relu"`.
        phases: The values that outputs of -1 and 1 stand for.
        scaling: Whether a `MinMaxScaling` makes the field span just those.
        products: Whether the first layer also sees the products of different axes' inputs.
        spread: If above 0, the first layer starts with weights of this length and evenly spread transitions.
            Otherwise it is like the other layers: Xavier's normal weights, and no bias.
    """

    kind = "scadnn"

    def __init__(
        self,
        bounds: Sequence[Sequence[float]],
        inputs: Sequence[str],
        hidden: Sequence[int],
        activation: str = "tanh",
        phases: Sequence[float] = (-1.0, 1.0),
        scaling: bool = False,
        products: bool = False,
        spread: float = 0.0,
    ) -> None:
        super().__init__()
        self.bounds = [_checks.interval("bounds", ends) for ends in bounds]
        self.inputs = [_checks.one_of("inputs", name, _INPUTS) for name in inputs]
        self.hidden = _checks.integers("hidden", hidden, least=1)
        self.activation = _checks.one_of("activation", activation, ACTIVATIONS)
        self.phases = _checks.interval("phases", phases)
        self.scaling = MinMaxScaling(*self.phases) if scaling else None

        self.products = _checks.flag("products", products)

        widths = [self._features(torch.zeros(1, len(inputs))).shape[1], *self.hidden, 1]
        layers = [torch.nn.Linear(*ends, dtype=torch.float64) for ends in itertools.pairwise(widths)]
        self.layers = torch.nn.ModuleList(layers)
        for layer in layers:
            torch.nn.init.xavier_normal_(layer.weight)
            torch.nn.init.zeros_(layer.bias)
        if spread:
            first = layers[0]
            first.weight.data *= spread / first.weight.data.norm(dim=1, keepdim=True)
            first.bias.data = torch.linspace(-spread, spread, widths[1]).to(first.bias)
            first.bias.data *= first.weight.data[:, 0].sign()

    def settings(self) -> dict[str, Any]:
        names = ("bounds", "inputs", "hidden", "activation", "phases", "products")
        return {name: getattr(self, name) for name in names} | {"scaling": self.scaling is not None}

    def forward(self, points: Any) -> Tensor:
        points = torch.as_tensor(points)
        if points.ndim < 2 or points.shape[-1] != len(self.bounds) or not points.is_floating_point():
            raise ValueError(
                f"points must be floats of the shape (n, {len(self.bounds)}), "
                f"not {points.dtype} of the shape {tuple(points.shape)}"
            )
        gain, offset = self.affine()
        parts = self.place(points).flatten(end_dim=-2).split(_POINTS_AT_ONCE)
        values = gain * torch.cat([self.raw(part) for part in parts]) + offset
        return values.reshape(points.shape[:-1]).to(points)

    @torch.no_grad()
    def on(self, grid: Grid) -> Tensor:
        """The field on any grid."""
        return self(self.place(points_of(grid))).reshape(grid.shape)

    def place(self, values: Tensor) -> Tensor:
        """`values` with the dtype and device of the weights."""
        return values.to(next(self.parameters()))

    def raw(self, points: Tensor) -> Tensor:
        """The output of the last linear layer."""
        first, *others = self.layers
        values = first(self._features(points))
        for layer in others:
            values = layer(ACTIVATIONS[self.activation](values))
        return values[:, 0]

    def affine(self, raw: Tensor | None = None) -> tuple[Tensor | float, Tensor | float]:
        """The `(gain, offset)` that turn raw outputs into values. A scaling layer takes its extremes from `raw`."""
        low, high = self.phases
        return self.scaling.affine(raw) if self.scaling else ((high - low) / 2, (high + low) / 2)

    @torch.enable_grad()
    def jacobian(self, points: Tensor) -> Tensor:
        """The derivative of each raw output by each parameter, of shape `(parameters, n)`.

        Points do not interact, so one backward pass gives every point's derivative by its own pre-activations.
        """
        inputs, outputs = [self._features(points)], []
        for layer in self.layers:
            outputs.append(layer(inputs[-1]))
            inputs.append(ACTIVATIONS[self.activation](outputs[-1].clone()))
        blocks = []
        for before, after in zip(inputs[:-1], torch.autograd.grad(outputs[-1].sum(), outputs), strict=True):
            by_bias = after.T.contiguous()
            blocks += [(by_bias[:, None] * before.detach().T.contiguous()).flatten(0, 1), by_bias]
        return torch.cat(blocks)

    def _features(self, points: Tensor) -> Tensor:
        features: list[Tensor] = []
        for x, name, (low, high) in zip(points.unbind(1), self.inputs, self.bounds, strict=True):
            own = _INPUTS[name](x, (x - low) / (high - low))
            features += own + [a * b for a in features for b in own if self.products]
        return torch.stack(features, 1)


_INPUTS: dict[str, Any] = {
    "raw": lambda x, s: [x],
    "centred": lambda x, s: [2 * s - 1],
    "mirrored": lambda x, s: [torch.cos(math.pi * s)],
    "periodic": lambda x, s: [torch.cos(2 * math.pi * s), torch.sin(2 * math.pi * s)],
}
