"""What the tests of the solver share: each equation beside its reference, and the errors between them."""

import functools

import numpy as np
import oracle
import reference

import acfast as ac

EQUATIONS = {
    "allen-cahn": ac.AllenCahn,
    "conserved": functools.partial(ac.AllenCahn, conserve=True),
    "cahn-hilliard": ac.CahnHilliard,
}
WALLS = {"periodic": "periodic", "neumann": "neumann", "dirichlet": ac.Dirichlet(0.3, -0.6)}
SCHEMES = ["etdrk4", "rkc2", "sdirk3", "ars443", "ars222", "imex-euler", "stabilised"]
QUARTIC = ac.Potential(lambda u: (u * u - 1) ** 2 / 4)


def line(n=32, walls="periodic", spacing=0.5, spectral=False):
    return ac.Grid(n, bc=WALLS.get(walls, walls), spacing=spacing, spectral=spectral)


def waves(grid, amplitude=0.5):
    """A smooth field without symmetry."""
    x = 2 * np.pi * reference.coords(grid)[0].reshape(grid.shape) / grid.bounds[0][1]
    return amplitude * (0.7 * np.sin(x + 0.4) + 0.3 * np.cos(2 * x + 1) + 0.1)


def noise(grid, amplitude=0.1, mean=0.0, seed=0):
    return mean + amplitude * np.random.default_rng(seed).uniform(-1, 1, grid.shape)


def relative_error(frames, expected, about=0.0):
    """In L2, relative to the distance of the expected frame from `about`, in the worst frame where that is not zero."""
    frames, expected = (oracle.array(u).reshape(len(u), -1) for u in (frames, expected))
    errors, sizes = np.linalg.norm(frames - expected, axis=1), np.linalg.norm(expected - about, axis=1)
    return (errors / np.where(sizes > 0, sizes, sizes.max())).max()


def largest_error(u, expected):
    return np.abs(oracle.array(u) - oracle.array(expected)).max()
