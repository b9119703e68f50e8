"""The resolvent, and the IMEX-Euler steps that are built on it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from acfast import _checks, potentials
from acfast._arrays import Array, PerMember, as_field, as_parameter
from acfast._checkpoint import checkpointed, closure_of, replayed
from acfast._closures import Reading
from acfast._tracing import is_intercepted, is_tracked
from acfast.grid import Code, Grid, homogeneous
from acfast.ops import _plain, _series
from acfast.ops._operator import Operator
from acfast.ops._plain import dot, scaled
from acfast.ops._results import deliver, evaluate
from acfast.ops.stencils import LAPLACIAN, bulk_derivative
from acfast.potentials import BulkEnergy, require_potential


def resolvent(
    u: Array, grid: Grid, alpha: PerMember, method: str = "auto", *, out: Array | None = None
) -> Array:
    """`(I - αΔ)⁻¹ u`, to round-off at any `alpha` ≥ 0. `out` may be `u`.

    The result takes the grid's Dirichlet values. `method` may force `"thomas"` (1D only) or `"fft"`.
    """
    field = as_field(u, grid)
    method = _checks.one_of("method", method, ("auto", "thomas", "fft"))
    if method == "thomas" and (grid.ndim > 1 or grid.spectral):
        kind = "spectral" if grid.spectral else f"{grid.ndim}D"
        raise ValueError(f"method 'thomas' solves along one axis; a {kind} grid takes 'auto' or 'fft'")
    weight = as_parameter("alpha", alpha, field, grid)
    # The resolvent's kernel always solves a single line by recurrences.
    if grid.spectral or (method == "fft" and max(grid.shape) == grid.size):
        return deliver(_series.resolver(weight, grid, field)(field), u, out)
    return evaluate(RESOLVENT, u, out, field, weight, grid.code, method == "fft")


def imex_step(
    u: Array,
    grid: Grid,
    eps: PerMember,
    dt: PerMember,
    steps: int = 1,
    potential: BulkEnergy = potentials.DEFAULT,
    *,
    out: Array | None = None,
) -> Array:
    """The state after `steps` times `u ← (I - dt ε² Δ)⁻¹ (u - dt F'(u))`. `out` may be `u`.

    Unlike `simulate`, this takes `dt` as given, stable or not. Its backward pass holds about `2 √steps` states.
    """
    field = as_field(u, grid)
    time = as_parameter("dt", dt, field, grid)
    alpha = time * as_parameter("eps", eps, field, grid) ** 2
    if (steps := _checks.integer("steps", steps)) >= 2**48:
        raise ValueError(f"steps must be below 2**48, not {steps}")
    if (
        not (require_potential(potential).code or is_intercepted() or field.is_meta)
        and steps * field.numel() > 2**16
    ):
        from acfast._traced_potential import built_in_form  # which loads the compiler

        potential = built_in_form(potential, field)
    if potential.code and not grid.spectral:
        return evaluate(IMEX, u, out, field, alpha, time, grid.code, potential.code, steps)
    reading = closure_of(potential, field).reading() if torch.is_grad_enabled() else Reading()
    length = max(math.isqrt(steps) if is_tracked(field, alpha, *reading.tensors) else steps, 1)
    for done in range(0, steps, length):
        segment = functools.partial(_unfused_steps, reading, grid, potential, min(length, steps - done))
        field = checkpointed(segment, None, field, alpha, time, *reading.tensors, closed=reading.is_complete)
    return deliver(field if steps else field.clone(), u, out)


def _unfused_steps(
    reading: Reading,
    grid: Grid,
    potential: BulkEnergy,
    steps: int,
    u: Tensor,
    alpha: float | Tensor,
    dt: float | Tensor,
    *tensors: Tensor,
) -> Tensor:
    potential = replayed(potential, reading, tensors)
    solve = _series.resolver(alpha, grid, u) if grid.spectral else None
    for _ in range(steps):
        u = u - bulk_derivative(u, dt, grid, potential)
        u = solve(u) if solve else RESOLVENT(u, alpha, grid.code, False)
    return u


def _resolvent_vjp(
    needs: Sequence[bool], g: Tensor, result: Tensor, u: Tensor, alpha: Tensor, grid: Code, by_fft: bool
) -> list[Tensor | None]:
    w = RESOLVENT(g, alpha, homogeneous(grid), by_fft)
    return [w, dot(w, LAPLACIAN(result, grid), grid) if needs[1] else None]


def _resolvent_jvp(
    tangents: Sequence[Tensor], result: Tensor, u: Tensor, alpha: Tensor, grid: Code, by_fft: bool
) -> Any:
    return RESOLVENT(
        tangents[0] + scaled(tangents[1], LAPLACIAN(result, grid)), alpha, homogeneous(grid), by_fft
    )


RESOLVENT: Operator = Operator(
    "resolvent(Tensor u, Tensor alpha, float[] grid, bool by_fft) -> Tensor",
    plain=_plain.resolvent,
    vjp=_resolvent_vjp,
    jvp=_resolvent_jvp,
    linear=True,
    reads_result=True,
    in_place=True,
)


def _in_segments(
    node: Callable[..., Tensor], u: Tensor, alpha: Tensor, dt: Tensor, grid: Code, potential: Code, steps: int
) -> Tensor:
    """Record one node for every √steps steps. Each keeps its first state, and its adjoint recomputes the rest."""
    cheap = (4 << 20) // max(
        int(u.numel()) * u.element_size(), 1
    )  # so many states cost less than a node does
    length = max(math.isqrt(steps), min(cheap, 256), 1)
    for done in range(0, max(steps, 1), length):
        u = node(u, alpha, dt, grid, potential, min(length, steps - done))
    return u


def _imex_vjp(
    needs: Sequence[bool], g: Tensor, _: None, u: Tensor, alpha: Tensor, dt: Tensor, *rest: Any
) -> list[Tensor | None]:
    by_parameters = needs[1] or needs[2]
    by_field, sums = IMEX_ADJOINT(u, g, alpha, dt, *rest, by_parameters)
    return [by_field, *(sums.unbind(-1) if by_parameters else (None, None))]


def _tangent_step(
    u: Tensor,
    du: Tensor,
    alpha: Tensor,
    d_alpha: Tensor,
    dt: Tensor,
    d_dt: Tensor,
    grid: Code,
    potential: Code,
) -> tuple[Tensor, Tensor]:
    derivative = potentials.decode(potential).derivative
    after = IMEX(u, alpha, dt, grid, potential, 1)
    explicit = du - scaled(dt, derivative(u, 2) * du) - scaled(d_dt, derivative(u))
    return after, RESOLVENT(
        explicit + scaled(d_alpha, LAPLACIAN(after, grid)), alpha, homogeneous(grid), False
    )


def _imex_jvp(
    tangents: Sequence[Tensor],
    _: None,
    u: Tensor,
    alpha: Tensor,
    dt: Tensor,
    grid: Code,
    potential: Code,
    steps: int,
) -> Tensor:
    du, d_alpha, d_dt = tangents
    for _step in range(steps):
        u, du = _tangent_step(u, du, alpha, d_alpha, dt, d_dt, grid, potential)
    return du if steps else du.clone()


IMEX: Operator = Operator(
    "imex(Tensor u, Tensor alpha, Tensor dt, float[] grid, float[] potential, int steps) -> Tensor",
    plain=_plain.imex,
    vjp=_imex_vjp,
    jvp=_imex_jvp,
    in_place=True,
    record=_in_segments,
)


def _adjoint_tangents(
    tangents: Sequence[Tensor],
    u: Tensor,
    g: Tensor,
    alpha: Tensor,
    dt: Tensor,
    grid: Code,
    potential: Code,
    steps: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The tangents of the final state, and of the adjoint's two results: its recurrence, differentiated."""
    du, dg, d_alpha, d_dt = tangents
    derivative, linear = potentials.decode(potential).derivative, homogeneous(grid)
    states = [(u, du)]
    for _ in range(steps):
        states.append(_tangent_step(*states[-1], alpha, d_alpha, dt, d_dt, grid, potential))
    sums = u.new_zeros(*u.shape[: -(len(grid) // 5)], 2)
    for (u, du), (after, d_after) in zip(states[-2::-1], states[:0:-1], strict=True):
        w = RESOLVENT(g, alpha, linear, False)
        dw = RESOLVENT(dg + scaled(d_alpha, LAPLACIAN(w, linear)), alpha, linear, False)
        second, third = derivative(u, 2), derivative(u, 3)
        g = w - scaled(dt, second * w)
        dg = dw - scaled(dt, second * dw + third * du * w) - scaled(d_dt, second * w)
        by_alpha = dot(dw, LAPLACIAN(after, grid), grid) + dot(w, LAPLACIAN(d_after, linear), grid)
        by_dt = -dot(dw, derivative(u), grid) - dot(w, second * du, grid)
        sums = sums + torch.stack([by_alpha, by_dt], -1)
    return states[-1][1], dg, sums


def _adjoint_jvp(tangents: Sequence[Tensor], _: None, *arguments: Any) -> tuple[Tensor, Tensor]:
    *rest, by_parameters = arguments
    _state, by_field, sums = _adjoint_tangents(tangents, *rest)
    return by_field.clone(), sums if by_parameters else torch.zeros_like(sums)


def _adjoint_vjp(
    _: Any, cotangents: Sequence[Tensor], result: None, u: Tensor, *arguments: Any
) -> list[Tensor]:
    """The adjoint is the gradient of `g · imex(u, alpha, dt)`. Hessians are symmetric, so its vjp is a jvp."""
    *rest, by_parameters = arguments
    d_alpha, d_dt = cotangents[1].unbind(-1) if by_parameters else u.new_zeros(2)
    by_g, by_u, sums = _adjoint_tangents((cotangents[0], torch.zeros_like(u), d_alpha, d_dt), u, *rest)
    return [by_u, by_g, *sums.unbind(-1)]


class _Adjoint(Operator):
    """Also returns each member's derivatives by `alpha` and `dt` along a last axis, or zeros unless asked."""

    def allocate(self, field: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        return super().allocate(field), field.new_empty(*field.shape[: -len(self.core(*rest))], 2)

    def _kernel(self, *arguments: Any) -> Any:
        u, steps = arguments[0], arguments[-2]
        states = steps * math.prod(self.core(*arguments)) * u.element_size()
        _checks.fits_in_memory("one member's states", states, "take fewer steps in one call", u.device)
        return super()._kernel(*arguments)


IMEX_ADJOINT: Operator = _Adjoint(
    "imex_adjoint(Tensor u, Tensor g, Tensor alpha, Tensor dt, float[] grid, float[] potential, int steps, "
    "bool by_parameters) -> (Tensor, Tensor)",
    plain=_plain.imex_adjoint,
    vjp=_adjoint_vjp,
    jvp=_adjoint_jvp,
)
