"""Gradients of a long computation from its inputs alone, which the backward pass runs again.

`torch.utils.checkpoint` would have to record the forward pass too, and so could not leave that to fused kernels.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from acfast._closures import Closure, Reading
from acfast._tracing import is_intercepted
from acfast.potentials import BulkEnergy


def closure_of(potential: BulkEnergy, u: Tensor) -> Closure:
    """Of `F` and `F'`, after a call at some values of `u`. There is no call if its tensors are known."""
    closure = Closure("the potential", lambda v: torch.stack([potential(v), potential.derivative(v)]))
    if not (potential.code or potential.tensors is not None or is_intercepted()):
        with torch.no_grad():
            closure(u.flatten()[:: max(u.numel() // 1024, 1) | 1].clone())
    return closure


def replayed(potential: BulkEnergy, reading: Reading, values: Sequence[Tensor]) -> BulkEnergy:
    """The `potential`, with those `values` for the tensors of its `reading`."""
    derivative = reading.replay(*values)(potential.derivative)
    if values:
        vars(potential := copy.copy(potential))["derivative"] = derivative
    return potential


def checkpointed(
    function: Callable[..., Tensor], known: Callable[[], Tensor] | None, *inputs: Any, closed: bool
) -> Tensor:
    """`function(*inputs)`, whose value `known()` may have at hand.

    Unless it is `closed`, which means that nothing but `inputs` needs gradients, it is recorded in full.
    """
    if is_intercepted() or not closed:
        return function(*inputs)
    return _Checkpoint.apply(function, known or (lambda: function(*inputs)), *inputs)


class _Checkpoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, function: Callable[..., Tensor], value: Callable[[], Tensor], *inputs: Any
    ) -> Tensor:
        ctx.function, ctx.numbers = function, [None if isinstance(x, Tensor) else x for x in inputs]
        ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in inputs])
        return value()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [n if x is None else x for x, n in zip(ctx.saved_tensors, ctx.numbers, strict=True)]
        return None, None, *rerun(ctx.function, inputs, ctx.needs_input_grad[2:], cotangent)


def rerun(
    function: Callable[..., Tensor], inputs: Sequence[Any], needs: Sequence[bool], cotangent: Tensor
) -> list[Tensor | None]:
    """Within a backward pass, the gradients of `function(*inputs)` by those that need one."""
    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, since one input may derive from another.
        views = [x.view_as(x) if isinstance(x, Tensor) else x for x in inputs]
        result = function(*views)
    if not result.requires_grad:  # a function may read a tensor and not follow it
        return [None] * len(needs)
    wanted = [x for x, need in zip(views, needs, strict=True) if need]
    gradients = iter(
        torch.autograd.grad(result, wanted, cotangent, create_graph=higher_order, allow_unused=True)
    )
    return [next(gradients) if need else None for need in needs]
