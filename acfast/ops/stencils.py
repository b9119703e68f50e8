"""The operators that read each point's nearest neighbours: derivatives, chemical potential and energy.

On a spectral grid, or with a potential that no kernel knows, each is put together from other operators.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from acfast import _checks, potentials
from acfast._arrays import Array, PerMember, as_field, as_parameter
from acfast.grid import Code, Grid, cell_volume, decode, encode, homogeneous
from acfast.ops import _plain, _series
from acfast.ops._operator import Operator, grid_shape
from acfast.ops._plain import dot, scaled
from acfast.ops._results import deliver, evaluate
from acfast.potentials import BulkEnergy, require_potential

_BIAS = {"backward": -1, "central": 0, "forward": 1}


def laplacian(u: Array, grid: Grid, *, out: Array | None = None) -> Array:
    """`Δu`, by second differences unless the grid is spectral."""
    field = as_field(u, grid)
    if grid.spectral:
        return deliver(_series.laplacian(field, grid), u, out)
    return evaluate(LAPLACIAN, u, out, field, grid.code)


def gradient(u: Array, grid: Grid, *, side: str = "central", out: Array | None = None) -> Array:
    """`∇u`, of shape `(*batch, ndim, *grid.shape)`, by `"central"`, `"forward"` or `"backward"` differences."""
    field, bias = as_field(u, grid), _BIAS[_checks.one_of("side", side, _BIAS)]
    if not grid.spectral:
        return evaluate(GRADIENT, u, out, field, grid.code, bias)
    if bias:
        raise ValueError(f"side {side!r} takes a difference, but a spectral grid has exact derivatives")
    return deliver(_series.gradient(field, grid), u, out)


def chemical_potential(
    u: Array,
    grid: Grid,
    eps: PerMember,
    potential: BulkEnergy = potentials.DEFAULT,
    *,
    out: Array | None = None,
) -> Array:
    """`μ = F'(u) - ε² Δu`."""
    field = as_field(u, grid)
    kappa = as_parameter("eps", eps, field, grid) ** 2
    if require_potential(potential).code and not grid.spectral:
        return evaluate(
            ENERGY_GRADIENT, u, out, field, 1 / grid.cell_volume, kappa, grid.code, potential.code
        )
    bulk = bulk_derivative(field, 1.0, grid, potential)
    return deliver(bulk - scaled(kappa, laplacian(field, grid)), u, out)


def bulk_derivative(u: Tensor, weight: float | Tensor, grid: Grid, potential: BulkEnergy) -> Tensor:
    """`weight` times `F'(u)`, in one pass if a kernel knows the potential."""
    if potential.code:
        return ENERGY_GRADIENT(u, weight / grid.cell_volume, 0.0, grid.code, potential.code)
    derivative: Tensor = potential.derivative(u)
    return derivative if isinstance(weight, float) and weight == 1 else scaled(weight, derivative)


def energy(
    u: Array,
    grid: Grid,
    eps: PerMember,
    potential: BulkEnergy = potentials.DEFAULT,
    *,
    out: Array | None = None,
) -> Array:
    """`E = ∫ ε²/2 |∇u|² + F(u)`, of the batch shape.

    `dE/du` is exactly the cell volume times `μ`. For that, differences are taken across cell faces.
    """
    field = as_field(u, grid)
    kappa = as_parameter("eps", eps, field, grid) ** 2
    if require_potential(potential).code and not grid.spectral:
        return evaluate(ENERGY, u, out, field, kappa, grid.code, potential.code)
    if potential.code:
        bulk = ENERGY(field, 0.0, grid.code, potential.code)
    else:
        bulk = potential(field).sum(tuple(range(-grid.ndim, 0))) * grid.cell_volume
    if grid.spectral:
        return deliver(bulk + _series.gradient_energy(field, kappa, grid), u, out)
    return deliver(bulk + ENERGY(field, kappa, grid.code, potentials.FLAT.code), u, out)


def _laplacian_vjp(_: Any, g: Tensor, result: None, u: None, grid: Code) -> list[Tensor]:
    return [LAPLACIAN(g, homogeneous(grid))]


LAPLACIAN: Operator = Operator(
    "laplacian(Tensor u, float[] grid) -> Tensor",
    plain=_plain.laplacian,
    vjp=_laplacian_vjp,
    jvp=lambda tangents, _, u, grid: LAPLACIAN(tangents[0], homogeneous(grid)),
    linear=True,
)


def _dual(grid: Code) -> Code:
    """A central difference's transpose is minus the central difference with the other kind of wall."""
    return encode([axis.dual() for axis in decode(grid)])


def _gradient_vjp(_: Any, g: Tensor, result: None, u: None, grid: Code, bias: int) -> list[Tensor]:
    total, axes = DIVERGENCE(g, _dual(grid)).neg(), decode(homogeneous(grid))
    # A one-sided difference is the central one plus or minus dx/2 times the second, which is symmetric.
    for a, axis in enumerate(axes if bias else []):
        alone = encode(
            [other if b == a else other._replace(spacing=math.inf) for b, other in enumerate(axes)]
        )
        total = total + bias * axis.spacing / 2 * LAPLACIAN(g.select(-len(axes) - 1, a), alone)
    return [total]


def _gradient_shape(u: Tensor, grid: Code, bias: int) -> tuple[int, ...]:
    shape, ndim = tuple(u.shape), len(grid) // 5
    return *shape[:-ndim], ndim, *shape[-ndim:]


def _divergence_shape(v: Tensor, grid: Code) -> tuple[int, ...]:
    ndim = len(grid) // 5
    return *v.shape[: -ndim - 1], *v.shape[-ndim:]


GRADIENT: Operator = Operator(
    "gradient(Tensor u, float[] grid, int bias) -> Tensor",
    plain=_plain.gradient,
    vjp=_gradient_vjp,
    jvp=lambda tangents, _, u, grid, bias: GRADIENT(tangents[0], homogeneous(grid), bias),
    result_shape=_gradient_shape,
    linear=True,
)

DIVERGENCE: Operator = Operator(
    "divergence(Tensor v, float[] grid) -> Tensor",
    plain=_plain.divergence,
    vjp=lambda _, g, result, v, grid: [GRADIENT(g, _dual(grid), 0).neg()],
    jvp=lambda tangents, _, v, grid: DIVERGENCE(tangents[0], homogeneous(grid)),
    core=lambda v, grid: [len(grid) // 5, *grid_shape(grid)],
    result_shape=_divergence_shape,
    linear=True,
)


def _energy_gradient_vjp(
    needs: Sequence[bool],
    g: Tensor,
    _: None,
    u: Tensor,
    weight: Tensor,
    kappa: Tensor,
    grid: Code,
    potential: Code,
) -> list[Tensor | None]:
    return [
        ENERGY_HESSIAN(u, g, weight, kappa, grid, potential) if needs[0] else None,
        dot(g, ENERGY_GRADIENT(u, 1.0, kappa, grid, potential), grid) if needs[1] else None,
        -weight * cell_volume(grid) * dot(g, LAPLACIAN(u, grid), grid) if needs[2] else None,
    ]


def _energy_gradient_jvp(
    tangents: Sequence[Tensor], _: None, u: Tensor, weight: Tensor, kappa: Tensor, grid: Code, potential: Code
) -> Any:
    du, d_weight, d_kappa = tangents
    by_parameters = ENERGY_GRADIENT(u, d_weight, kappa, grid, potential) - scaled(
        weight * cell_volume(grid) * d_kappa, LAPLACIAN(u, grid)
    )
    return ENERGY_HESSIAN(u, du, weight, kappa, grid, potential) + by_parameters


# `weight` times dE/du, where kappa = ε². That is the energy's backward pass, and with 1 / cell volume it is μ.
ENERGY_GRADIENT: Operator = Operator(
    "energy_gradient(Tensor u, Tensor weight, Tensor kappa, float[] grid, float[] potential) -> Tensor",
    plain=_plain.energy_gradient,
    vjp=_energy_gradient_vjp,
    jvp=_energy_gradient_jvp,
)


def _hessian_vjp(
    needs: Sequence[bool],
    g: Tensor,
    _: None,
    u: Tensor,
    v: Tensor,
    weight: Tensor,
    kappa: Tensor,
    grid: Code,
    potential: Code,
) -> list[Tensor | None]:
    return [
        scaled(weight * cell_volume(grid), potentials.decode(potential).derivative(u, 3) * v * g)
        if needs[0]
        else None,
        ENERGY_HESSIAN(u, g, weight, kappa, grid, potential) if needs[1] else None,
        dot(g, ENERGY_HESSIAN(u, v, 1.0, kappa, grid, potential), grid) if needs[2] else None,
        -weight * cell_volume(grid) * dot(g, LAPLACIAN(v, homogeneous(grid)), grid) if needs[3] else None,
    ]


def _hessian_jvp(
    tangents: Sequence[Tensor],
    _: None,
    u: Tensor,
    v: Tensor,
    weight: Tensor,
    kappa: Tensor,
    grid: Code,
    potential: Code,
) -> Any:
    du, dv, d_weight, d_kappa = tangents
    inside = potentials.decode(potential).derivative(u, 3) * du * v - scaled(
        d_kappa, LAPLACIAN(v, homogeneous(grid))
    )
    linear = ENERGY_HESSIAN(u, dv, weight, kappa, grid, potential) + ENERGY_HESSIAN(
        u, v, d_weight, kappa, grid, potential
    )
    return linear + scaled(weight * cell_volume(grid), inside)


# The derivative of that along v.
ENERGY_HESSIAN: Operator = Operator(
    "energy_hessian(Tensor u, Tensor v, Tensor weight, Tensor kappa, float[] grid, float[] potential) -> Tensor",
    plain=_plain.energy_hessian,
    vjp=_hessian_vjp,
    jvp=_hessian_jvp,
)


def _energy_vjp(
    needs: Sequence[bool], g: Tensor, _: None, u: Tensor, kappa: Tensor, grid: Code, potential: Code
) -> list[Tensor | None]:
    return [
        ENERGY_GRADIENT(u, g, kappa, grid, potential) if needs[0] else None,
        g * ENERGY(u, 1.0, grid, potentials.FLAT.code) if needs[1] else None,
    ]


def _energy_jvp(
    tangents: Sequence[Tensor], _: None, u: Tensor, kappa: Tensor, grid: Code, potential: Code
) -> Any:
    by_field = dot(tangents[0], ENERGY_GRADIENT(u, 1.0, kappa, grid, potential), grid)
    return by_field + ENERGY(u, tangents[1], grid, potentials.FLAT.code)


ENERGY: Operator = Operator(
    "energy(Tensor u, Tensor kappa, float[] grid, float[] potential) -> Tensor",
    plain=_plain.energy,
    vjp=_energy_vjp,
    jvp=_energy_jvp,
    result_shape=lambda u, kappa, grid, potential: tuple(u.shape)[: -(len(grid) // 5)],
)
