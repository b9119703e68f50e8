"""Batches of general tridiagonal systems."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from acfast._arrays import Array, aligned, as_tensor
from acfast.ops import _plain
from acfast.ops._operator import Operator
from acfast.ops._results import evaluate


def tridiagonal_solve(
    lower: Array, diagonal: Array, upper: Array, rhs: Array, cyclic: bool = False, *, out: Array | None = None
) -> Array:
    """The `x` with `lower[i] x[i-1] + diagonal[i] x[i] + upper[i] x[i+1] = rhs[i]`. `out` may be `rhs`.

    All four have the shape `(*batch, n)`, or batch axes that broadcast as a parameter's do.
    `lower[0]` and `upper[-1]` count only if `cyclic`, where they wrap around. Rows are pivoted, so the matrix
    need not be diagonally dominant.
    """
    if not isinstance(cyclic, bool):
        raise TypeError(f"cyclic must be True or False, not {cyclic!r}")
    given = {"lower": lower, "diagonal": diagonal, "upper": upper, "rhs": rhs}
    tensors = [as_tensor(name, value) for name, value in given.items()]
    right = tensors[-1]
    if right.ndim == 0 or right.shape[-1] == 0:
        raise ValueError(f"rhs must have the shape (*batch, n) with n at least 1, not {tuple(right.shape)}")
    for name, band in zip(given, tensors, strict=True):
        if band.shape[-1:] != right.shape[-1:]:
            raise ValueError(
                f"{name} must have the shape {tuple(right.shape)} of rhs, not {tuple(band.shape)}"
            )
        if band.device != right.device:
            raise ValueError(f"{name} must be on the device {right.device} of rhs, not on {band.device}")
    if any(t.shape != right.shape or t.dtype != right.dtype for t in tensors):
        tensors = _broadcast(list(given), tensors)
    return evaluate(TRIDIAGONAL, rhs, out, *tensors, cyclic)


def _broadcast(names: list[str], tensors: list[Tensor]) -> list[Tensor]:
    ndim = max(t.ndim for t in tensors)
    try:
        batch = torch.broadcast_shapes(*(t.shape[:-1] for t in tensors if t.ndim == ndim))
        ready = [aligned(name, t, batch, core=1, grows=True) for name, t in zip(names, tensors, strict=True)]
        shape = torch.broadcast_shapes(*(t.shape for t in ready))
    except RuntimeError:
        shapes = ", ".join(str(tuple(t.shape)) for t in tensors)
        raise ValueError(
            f"lower, diagonal, upper and rhs must have shapes that broadcast, not {shapes}"
        ) from None
    dtype = torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32
    return [t.to(dtype).expand(shape) for t in ready]


def _shifted(x: Tensor, shift: int, cyclic: bool) -> Tensor:
    """`x[i - shift]`, which is zero past the ends of a system that is not cyclic."""
    return x.roll(shift, -1) if cyclic else torch.nn.functional.pad(x, (shift, -shift))


def _vjp(
    needs: Sequence[bool],
    g: Tensor,
    x: Tensor,
    lower: Tensor,
    diagonal: Tensor,
    upper: Tensor,
    rhs: Tensor,
    cyclic: bool,
) -> list[Tensor | None]:
    w = TRIDIAGONAL(upper.roll(1, -1), diagonal, lower.roll(-1, -1), g, cyclic)
    return [*(-w * _shifted(x, 1 - band, cyclic) if needs[band] else None for band in range(3)), w]


def _jvp(
    tangents: Sequence[Tensor],
    x: Tensor,
    lower: Tensor,
    diagonal: Tensor,
    upper: Tensor,
    rhs: Tensor,
    cyclic: bool,
) -> Any:
    change = tangents[3] - sum(tangents[band] * _shifted(x, 1 - band, cyclic) for band in range(3))
    return TRIDIAGONAL(lower, diagonal, upper, change, cyclic)


TRIDIAGONAL: Operator = Operator(
    "tridiagonal(Tensor lower, Tensor diagonal, Tensor upper, Tensor rhs, bool cyclic) -> Tensor",
    plain=_plain.tridiagonal,
    vjp=_vjp,
    jvp=_jvp,
    core=lambda lower, *_: lower.shape[-1:] or [1],
    reads_result=True,
    in_place=True,
)
