"""Every operator in plain torch: the path for devices without kernels, and a second opinion on the kernels."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from acfast import potentials
from acfast._arrays import per_member
from acfast.grid import Axis, Code, cell_volume, decode, homogeneous
from acfast.ops._tables import remembered


def scaled(parameter: float | Tensor, field: Tensor) -> Tensor:
    """Each member of `field` times its value of `parameter`."""
    return field * (
        per_member(parameter, field.ndim).to(field.dtype) if isinstance(parameter, Tensor) else parameter
    )


def dot(a: Tensor, b: Tensor, grid: Code) -> Tensor:
    """The sum of `a * b` over each member."""
    return (a * b).sum([dim for dim, _ in _axes(grid)])


def _axes(grid: Code) -> list[tuple[int, Axis]]:
    axes = decode(grid)
    return list(enumerate(axes, -len(axes)))


def _neighbours(u: Tensor, dim: int, axis: Axis) -> tuple[Tensor, Tensor]:
    first, last = u.narrow(dim, 0, 1), u.narrow(dim, -1, 1)
    if axis.boundary == "periodic":
        first, last = last, first
    elif axis.boundary == "dirichlet":
        first, last = 2 * axis.low - first, 2 * axis.high - last
    padded = torch.cat([first, u, last], dim)
    return padded.narrow(dim, 0, axis.size), padded.narrow(dim, 2, axis.size)


def _difference(u: Tensor, dim: int, axis: Axis, bias: int) -> Tensor:
    below, above = _neighbours(u, dim, axis)
    return ((above - below) / 2 if bias == 0 else above - u if bias > 0 else u - below) / axis.spacing


def laplacian(u: Tensor, grid: Code) -> Tensor:
    total = torch.zeros_like(u)
    for dim, axis in _axes(grid):
        below, above = _neighbours(u, dim, axis)
        total += ((above - u) + (below - u)) / axis.spacing**2
    return total


def gradient(u: Tensor, grid: Code, bias: int) -> Tensor:
    axes = _axes(grid)
    return torch.stack([_difference(u, dim, axis, bias) for dim, axis in axes], -len(axes) - 1)


def divergence(v: Tensor, grid: Code) -> Tensor:
    axes = _axes(grid)
    return torch.stack([_difference(v.select(-len(axes) - 1, dim), dim, axis, 0) for dim, axis in axes]).sum(
        0
    )


def energy_gradient(u: Tensor, weight: Tensor, kappa: Tensor, grid: Code, potential: Code) -> Tensor:
    return scaled(
        weight * cell_volume(grid),
        potentials.decode(potential).derivative(u) - scaled(kappa, laplacian(u, grid)),
    )


def energy_hessian(
    u: Tensor, v: Tensor, weight: Tensor, kappa: Tensor, grid: Code, potential: Code
) -> Tensor:
    second = potentials.decode(potential).derivative(u, 2)
    return scaled(weight * cell_volume(grid), second * v - scaled(kappa, laplacian(v, homogeneous(grid))))


def energy(u: Tensor, kappa: Tensor, grid: Code, potential: Code) -> Tensor:
    density = potentials.decode(potential)(u)
    for dim, axis in _axes(grid):
        for bias in (-1, 1):
            density += scaled(kappa / 4, _difference(u, dim, axis, bias) ** 2)
    return density.sum([dim for dim, _ in _axes(grid)]) * cell_volume(grid)


def transform(u: Tensor, grid: Code, inverse: bool) -> Tensor:
    """As `Axis::mode_angle` in csrc/core/grid.h has it. The inverse is the transpose."""
    for dim, axis in _axes(grid):
        along = _hartley if axis.boundary == "periodic" else _from_cosines if inverse else _to_cosines
        u = along(u.movedim(dim, -1), axis).movedim(-1, dim)
    return u


def _mirrored(lower: Tensor, upper: Tensor, n: int) -> Tensor:
    """Modes k from `lower[k]` and modes n - k from `upper[k]`."""
    return torch.cat([lower, upper[..., 1 : (n + 1) // 2].flip(-1)], -1)


def _hartley(u: Tensor, axis: Axis) -> Tensor:
    modes = torch.fft.rfft(u, norm="ortho")
    return _mirrored(modes.real + modes.imag, modes.real - modes.imag, axis.size)


@remembered
def _turns(axis: Axis, dtype: torch.dtype, device: torch.device) -> Tensor:
    k = torch.arange(axis.size // 2 + 1, dtype=dtype, device=device)
    angles = -math.pi / (2 * axis.size) * k.where(k > 0, axis.size / 2)
    return math.sqrt(2) * torch.complex(angles.cos(), angles.sin())


def _to_cosines(u: Tensor, axis: Axis) -> Tensor:
    """An FFT of the even points and then the odd ones backwards. Negating those gives the sines."""
    odd = u[..., 1::2].flip(-1)
    folded = torch.cat([u[..., ::2], -odd if axis.boundary == "dirichlet" else odd], -1)
    modes = torch.fft.rfft(folded, norm="ortho") * _turns(axis, u.dtype, u.device)
    return _mirrored(modes.real, -modes.imag, axis.size)


def _from_cosines(modes: Tensor, axis: Axis) -> Tensor:
    n, evens = axis.size, (axis.size + 1) // 2
    upper = torch.cat([modes[..., :1], modes[..., evens:].flip(-1)], -1)
    turned = torch.complex(modes[..., : n // 2 + 1], -upper) * _turns(axis, modes.dtype, modes.device).conj()
    folded, u = torch.fft.irfft(turned, n, norm="ortho") / 2, torch.empty_like(modes)
    odd = folded[..., evens:].flip(-1)
    u[..., ::2], u[..., 1::2] = folded[..., :evens], -odd if axis.boundary == "dirichlet" else odd
    return u


def _multiply_modes(u: Tensor, alpha: Tensor, grid: Code, factor: Callable[[Tensor], Tensor]) -> Tensor:
    """Multiply each mode by `factor` of its eigenvalue of -αΔ. Mirror images make the walls periodic."""
    axes, eigenvalues, present = _axes(grid), u.new_zeros(()), u.new_ones(())
    for dim, axis in axes:
        if axis.boundary != "periodic":
            u = torch.cat([u, u.flip(dim) if axis.boundary == "neumann" else -u.flip(dim)], dim)
        frequencies = torch.fft.rfftfreq if dim == -1 else torch.fft.fftfreq
        waves = frequencies(u.shape[dim], dtype=u.dtype, device=u.device).reshape(-1, *[1] * (-dim - 1))
        eigenvalues = eigenvalues + (2 * torch.sin(math.pi * waves) / axis.spacing) ** 2
        if axis.boundary == "dirichlet":
            present = present * (waves != 0)  # only round-off has a mean, and nothing would damp it
    dims = [dim for dim, _ in axes]
    symbol = present * factor(per_member(alpha, u.ndim).to(u.dtype) * eigenvalues)
    result: Tensor = torch.fft.irfftn(torch.fft.rfftn(u, dim=dims) * symbol, u.shape[-len(dims) :], dims)
    for dim, axis in axes:
        result = result.narrow(dim, 0, axis.size)
    return result


def resolvent(u: Tensor, alpha: Tensor, grid: Code, by_fft: bool = True) -> Tensor:
    if tuple(grid) != homogeneous(grid):
        u = u + scaled(alpha, laplacian(torch.zeros_like(u), grid))
    return _multiply_modes(u, alpha, grid, lambda s: 1 / (1 + s))


def imex(u: Tensor, alpha: Tensor, dt: Tensor, grid: Code, potential: Code, steps: int) -> Tensor:
    derivative = potentials.decode(potential).derivative
    from_walls = resolvent(torch.zeros_like(u), alpha, grid) if tuple(grid) != homogeneous(grid) else 0
    for _ in range(steps):
        # Transforming back only the change keeps the FFT's round-off from building up in the state.
        u = u - scaled(dt, derivative(u))
        u = u + (_multiply_modes(u, alpha, grid, lambda s: -s / (1 + s)) + from_walls)
    return u


def imex_adjoint(
    u: Tensor,
    cotangent: Tensor,
    alpha: Tensor,
    dt: Tensor,
    grid: Code,
    potential: Code,
    steps: int,
    by_parameters: bool,
) -> tuple[Tensor, Tensor]:
    derivative, states = potentials.decode(potential).derivative, [u]
    for _ in range(steps):
        states.append(imex(states[-1], alpha, dt, grid, potential, 1))
    sums = u.new_zeros(())
    for before, after in zip(states[-2::-1], states[:0:-1], strict=True):
        w = resolvent(cotangent, alpha, homogeneous(grid))
        cotangent = w - scaled(dt, derivative(before, 2) * w)
        if by_parameters:
            sums = sums + torch.stack(
                [dot(w, laplacian(after, grid), grid), -dot(w, derivative(before), grid)], -1
            )
    return cotangent, sums


def tridiagonal(lower: Tensor, diagonal: Tensor, upper: Tensor, rhs: Tensor, cyclic: bool) -> Tensor:
    """Banded elimination with partial pivoting. In the order 0, n-1, 1, n-2, ... a cyclic system is banded."""
    n, bands = rhs.shape[-1], 2 if cyclic else 1
    span, place = 2 * bands + 1, torch.arange(n, device=rhs.device)
    if cyclic:
        place = torch.where(2 * place < n, 2 * place, 2 * (n - place) - 1)

    # Each row holds `span` columns, from the first in which it takes part, and then its right-hand side.
    rows = rhs.new_zeros(*rhs.shape[:-1], n + bands, span + 1)
    rows[..., place, span] = rhs
    for band, shift in ((lower, 1), (diagonal, 0), (upper, -1)):
        inside = slice(None) if cyclic else slice(max(shift, 0), n + min(shift, 0))
        rows[..., place[inside], (place.roll(shift) - (place - bands).clamp(min=0))[inside]] += band[
            ..., inside
        ]

    pivots, slots = torch.empty_like(rhs), torch.arange(bands + 1, device=rhs.device)
    for column in range(n):
        window = rows[..., column : column + bands + 1, :]
        best = window[..., 0].abs().argmax(-1, keepdim=True)
        swapped = window.take_along_dim(torch.where(slots == 0, best, slots * (slots != best))[..., None], -2)
        pivots[..., column] = swapped[..., 0, 0]
        top = swapped[..., :1, 1:] / swapped[..., :1, :1]
        reduced = torch.cat([top, swapped[..., 1:, 1:] - swapped[..., 1:, :1] * top], -2)
        window.copy_(
            torch.cat([reduced[..., :-1], torch.zeros_like(reduced[..., :1]), reduced[..., -1:]], -1)
        )
    if (pivots == 0).any():
        raise ValueError("lower, diagonal and upper make a singular matrix")

    x = rhs.new_zeros(*rhs.shape[:-1], n + span)
    for p in reversed(range(n)):
        x[..., p] = rows[..., p, span] - (rows[..., p, :span] * x[..., p + 1 : p + 1 + span]).sum(-1)
    return x[..., place]
