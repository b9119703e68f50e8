"""The linear part of the default resolvent: a learned symmetric stencil, carried over to any grid.

On a periodic line, it changes `u` by `Σₖ wₖ (u[i+k] - 2 u[i] + u[i-k])`. The `k`-th of those differences is
`2 Tₖ(1 + 2Δ/λ) - 2`, where `Tₖ` is a Chebyshev polynomial and `λ` the largest eigenvalue of `-Δ`. In that
form the same weights serve any dimension, size and boundary. A polynomial in `Δ` is self-adjoint, and one with
no constant term conserves mass, whatever the weights.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from acfast import ops
from acfast._tracing import is_tracked
from acfast.grid import Grid

_TOLERANCE = 1e-12  # of the resolvent, relative to the field


class Filter(nn.Module):
    """The change that the resolvent makes to a field, with zero on any Dirichlet walls."""

    def __init__(self, reach: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(reach, dtype=torch.float64), requires_grad=False)

    def gains(self, grid: Grid) -> Tensor:
        """The polynomial at each eigenvalue of `Δ`. Applied to the modes, it costs the same at any reach."""
        if is_tracked(self.weights):
            return _gains(self.weights, grid)
        return _remembered(tuple(self.weights.tolist()), grid, self.weights.device)

    def forward(self, u: Tensor, operator: Callable[[Tensor], Tensor], largest: float) -> Tensor:
        """The polynomial in another `operator` than `-Δ`, whose eigenvalues lie from 0 to `largest`."""
        difference, rise, total = torch.zeros_like(u), 2 / largest * operator(u), torch.zeros_like(u)
        for weight in self.weights.to(u.dtype):
            rise = rise - 4 / largest * operator(u + difference)
            difference = difference + rise
            total = total.addcmul(weight, difference, value=2)
        return total


def fitted_weights(stiffness: float, power: int, seed: int) -> Tensor:
    """Learn `(I + stiffness (-Δ/λ)^power)⁻¹` from solved examples, by least squares in float64.

    The reach grows until the weights also fit an example on a line of another length.
    """
    generator, reach = torch.Generator().manual_seed(seed % 2**64), 2

    def example(points: int) -> tuple[Tensor, Tensor]:
        u = torch.randn(points, dtype=torch.float64, generator=generator)
        damping = stiffness * (math.pi * torch.fft.rfftfreq(points, dtype=u.dtype)).sin() ** (2 * power)
        change = torch.fft.irfft(torch.fft.rfft(u) * -damping / (1 + damping), points)
        return torch.stack([u.roll(k) - 2 * u + u.roll(-k) for k in range(1, reach + 1)], 1), change[:, None]

    while True:
        weights = torch.linalg.lstsq(*example(3 * reach + 32), driver="gels").solution
        differences, change = example(4 * reach + 37)
        if (differences @ weights - change).square().mean().sqrt() < _TOLERANCE * min(1, stiffness):
            return weights[:, 0].clone()
        reach = math.ceil(1.4 * reach)


@functools.lru_cache(maxsize=2)
def _remembered(weights: tuple[float, ...], grid: Grid, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # what is kept must also serve a later call that records gradients
        return _gains(torch.tensor(weights, dtype=torch.float64, device=device), grid)


def _gains(weights: Tensor, grid: Grid) -> Tensor:
    """On a wave of `θ` radians a cell, the `k`-th difference is the factor `-4 sin²(kθ/2)`."""
    eigenvalues = ops.eigenvalues(grid, torch.float64, weights.device)
    half_angles = (eigenvalues / grid.largest_eigenvalue).clamp(max=1).sqrt().asin()
    distances = torch.arange(1, len(weights) + 1, device=weights.device)
    parts = half_angles.view(-1, 1).split(2**18 // len(weights) + 1)
    return torch.cat([(part * distances).sin().square() @ (-4 * weights.double()) for part in parts]).view(
        grid.shape
    )
