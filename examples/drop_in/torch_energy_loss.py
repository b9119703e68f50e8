"""The energy as the loss of a torch model: a small decoder learns fields of low energy."""

import torch

import acfast as ac

EPS = 0.02


def plain_energy(u, grid, eps):
    """The same energy on a periodic square, as one would write it in torch."""
    slope = sum((u.roll(-1, axis) - u) ** 2 for axis in (-2, -1)) / grid.spacing[0] ** 2
    return (eps**2 / 2 * slope + (u * u - 1) ** 2 / 4).sum((-2, -1)) * grid.cell_volume


def train(energy, n):
    torch.manual_seed(0)
    grid, codes = ac.Grid((n, n)), torch.randn(32, 4)
    model = torch.nn.Sequential(torch.nn.Linear(4, n * n), torch.nn.Tanh(), torch.nn.Unflatten(1, grid.shape))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(20):
        optimiser.zero_grad()
        loss = energy(model(codes), grid, EPS).mean()
        loss.backward()
        optimiser.step()
    return loss.item()


def contenders(n=256):
    """Ways to take 20 training steps."""
    return {"acfast": lambda: train(ac.ops.energy, n), "torch": lambda: train(plain_energy, n)}


if __name__ == "__main__":
    for name, run in contenders().items():
        print(f"{name}: the final loss is {run():.5f}")
