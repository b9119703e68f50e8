"""Gradients of a long computation from its inputs alone, which the backward pass runs again.

`torch.utils.checkpoint` would have to record the forward pass too, and so could not leave that to fused kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from acfast._tracing import is_intercepted
from acfast.potentials import BulkEnergy


def is_learned(potential: BulkEnergy, u: Tensor) -> bool:
    """Whether `potential` holds tensors that need gradients."""
    return not potential.code and potential(u.new_zeros(1)).requires_grad


def unchanged(potential: BulkEnergy, u: Tensor) -> Callable[[], None]:
    """A check that `potential` is still the same function. It may read a variable that is rebound later."""
    if potential.code or is_intercepted():
        return lambda: None
    with torch.no_grad():
        probe = u.flatten()[:: max(u.numel() // 1024, 1) | 1].clone()
        before = potential.derivative(probe)

    @torch.no_grad()
    def check() -> None:
        if not torch.allclose(potential.derivative(probe), before, rtol=0, atol=0, equal_nan=True):
            raise RuntimeError(
                "the potential has changed since the forward pass, so its gradients would be wrong; "
                "call backward before you rebind a variable that it reads"
            )

    return check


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
    wanted = [x for x, need in zip(views, needs, strict=True) if need]
    gradients = iter(
        torch.autograd.grad(result, wanted, cotangent, create_graph=higher_order, allow_unused=True)
    )
    return [next(gradients) if need else None for need in needs]
