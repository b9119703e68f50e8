"""The nonlinear part of the default resolvent, which learns what a grid's second differences miss."""

import torch
from torch import Tensor, nn

from acfast.grid import Grid


class FluxNetwork(nn.Module):
    """A correction to `Δu`: the divergence of a learned flux across each cell face.

    What leaves one cell enters the next, and nothing crosses a wall, so it conserves mass. The flux is
    differences across the face, times functions of what a mirror there leaves unchanged, so it has the grid's
    symmetries. It starts at zero.
    """

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh())
        self.head = nn.Linear(hidden, 3)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, u: Tensor, grid: Grid) -> Tensor:
        def above(values: Tensor, axis: int) -> Tensor:
            edge = values.narrow(axis, 0 if grid.bc[axis] == "periodic" else -1, 1)
            return torch.cat([values.narrow(axis, 1, grid.shape[axis] - 1), edge], axis)

        def divergence(flux: Tensor, axis: int) -> Tensor:
            return flux - flux.roll(1, axis)  # between walls, the flux that rolls around is zero

        axes, total = range(-grid.ndim, 0), torch.zeros_like(u)
        bends = [divergence(above(u, axis) - u, axis) for axis in axes]
        for axis, bend in zip(axes, bends, strict=True):
            here = torch.stack([u, bend, sum(bends) - bend]).to(self.head.weight.dtype)
            there = above(here, axis)
            jumps = there - here
            features = torch.cat([(here + there) / 2, jumps[0] * jumps]).movedim(0, -1)
            flux = (self.head(self.body(features)).movedim(-1, 0) * jumps).sum(0).to(u.dtype)
            total = total + divergence(flux, axis) / grid.spacing[axis] ** 2
        return total
