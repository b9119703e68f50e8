"""Answers from NumPy and SciPy, in float64, by other algorithms than acfast's."""

import functools
import itertools

import numpy as np
import scipy.fft
import torch

import acfast as ac

WALLS = ac.Dirichlet(0.3, -0.6)
BOUNDARIES = ["periodic", "neumann", WALLS]
SPACING = (1.0, 1.25, 0.8)


def grid(shape, bc="periodic"):
    return ac.Grid(shape, bc=bc, spacing=SPACING[: len(shape)])


def mixes(shape):
    """A grid for every mix of boundaries."""
    return [grid(shape, list(bc)) for bc in itertools.product(BOUNDARIES, repeat=len(shape))]


def rotations(shape):
    """Three grids, which between them put each boundary on each axis."""
    return [grid(shape, [BOUNDARIES[(k + a) % 3] for a in range(len(shape))]) for k in range(3)]


def field(grid, *batch, dtype=torch.float64):
    return (2 * torch.rand(*batch, *grid.shape) - 1).to(dtype)


def array(value):
    return (
        value.detach().cpu().double().numpy() if isinstance(value, torch.Tensor) else np.asarray(value, float)
    )


def assert_close(result, expected, units=16, scale=None, context=""):
    """To so many units of round-off, relative to the largest expected value."""
    eps = torch.finfo(torch.as_tensor(result).dtype).eps
    assert tuple(result.shape) == np.shape(expected), context
    error, scale = np.abs(array(result) - array(expected)).max(), scale or np.abs(array(expected)).max()
    assert error <= units * eps * scale, f"{error / (eps * scale):.1f} units of round-off {context}"


def _axes(grid):
    return zip(range(-grid.ndim, 0), grid.bc, grid.spacing, strict=True)


def _each_member(parameter, grid):
    return array(parameter)[(..., *[None] * grid.ndim)]


def _faces(u, axis, bc):
    """The differences across all n + 1 faces."""
    u = np.moveaxis(array(u), axis, 0)
    if bc == "periodic":
        ends = u[-1], u[0]
    elif bc == "neumann":
        ends = u[0], u[-1]
    else:
        walls = bc if isinstance(bc, ac.Dirichlet) else ac.Dirichlet()
        ends = 2 * walls.low - u[0], 2 * walls.high - u[-1]
    return np.moveaxis(np.diff([ends[0], *u, ends[1]], axis=0), 0, axis)


def laplacian(u, grid):
    return sum(np.diff(_faces(u, axis, bc), axis=axis) / dx**2 for axis, bc, dx in _axes(grid))


def gradient(u, grid, side="central"):
    share = {"backward": 0, "central": 0.5, "forward": 1}[side]
    parts = []
    for axis, bc, dx in _axes(grid):
        faces = _faces(u, axis, bc) / dx
        parts.append((1 - share) * np.delete(faces, -1, axis) + share * np.delete(faces, 0, axis))
    return np.stack(parts, -grid.ndim - 1)


def bulk(u, potential, order=0):
    return np.polynomial.Polynomial(potential.coefficients).deriv(order)(array(u))


def chemical_potential(u, grid, eps, potential):
    return bulk(u, potential, 1) - _each_member(eps, grid) ** 2 * laplacian(u, grid)


def energy(u, grid, eps, potential):
    axes = tuple(range(-grid.ndim, 0))
    total = bulk(u, potential).sum(axes)
    for axis, bc, dx in _axes(grid):
        squares = np.trapezoid((_faces(u, axis, bc).astype(np.longdouble) / dx) ** 2, axis=axis)
        total = total + array(eps) ** 2 / 2 * squares.sum(axes[1:])
    return total * np.prod(grid.spacing)


def resolvent(u, grid, alpha):
    """By SciPy's Fourier, cosine and sine transforms, in extended precision."""
    return _remembered(*((x.tobytes(), x.shape) for x in map(array, (u, alpha))), grid).copy()


@functools.lru_cache(maxsize=2048)  # each back end and dtype asks the same
def _remembered(u, alpha, grid):
    u, alpha = (np.frombuffer(data).reshape(shape) for data, shape in (u, alpha))
    alpha = _each_member(alpha, grid).astype(np.longdouble)
    v, eigenvalues, inverses = array(u) + alpha * laplacian(np.zeros(grid.shape), grid), 0, []
    for axis, bc, dx in _axes(grid):
        n = v.shape[axis]
        k = np.arange(n, dtype=np.longdouble).reshape(-1, *[1] * (-axis - 1))
        name, waves = {"periodic": ("fft", 2 * np.minimum(k, n - k)), "neumann": ("dct", k)}.get(
            bc, ("dst", k + 1)
        )
        v = getattr(scipy.fft, name)(v, axis=axis)
        eigenvalues = eigenvalues + (2 * np.sin(np.pi * waves / (2 * n)) / dx) ** 2
        inverses.append((getattr(scipy.fft, "i" + name), axis))
    v = v / (1 + alpha * eigenvalues)
    for inverse, axis in inverses:
        v = inverse(v, axis=axis)
    return v.real.astype(float)


def imex_step(u, grid, eps, dt, steps, potential):
    u = array(u)
    for _ in range(steps):
        u = resolvent(u - _each_member(dt, grid) * bulk(u, potential, 1), grid, array(dt) * array(eps) ** 2)
    return u


def dense(lower, diagonal, upper, cyclic):
    n = diagonal.shape[-1]
    matrix = np.zeros((*diagonal.shape, n))
    for i in range(n):
        for band, j in ((lower, i - 1), (diagonal, i), (upper, i + 1)):
            if cyclic or 0 <= j < n:
                matrix[..., i, j % n] += array(band[..., i])
    return matrix
