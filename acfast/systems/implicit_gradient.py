"""The derivatives of a root, by the implicit function theorem."""

from typing import Any

import torch
from torch import Tensor

from acfast.systems.base import LinearMap

ACCURACY = 1e-10
"""By how much the linear solves for derivatives reduce their residual."""


def differentiable_root(u: Tensor, residual: Tensor, solve: LinearMap, solve_transposed: LinearMap) -> Tensor:
    """`u`, with first derivatives by all that its `residual` depends on. The solves invert the derivative of that."""
    return u - _ZeroWithSolve.apply(residual, solve, solve_transposed)


class _ZeroWithSolve(torch.autograd.Function):
    """Zero, with the derivative of the inverse Jacobian times a residual."""

    @staticmethod
    def forward(residual: Tensor, solve: LinearMap, solve_transposed: LinearMap) -> Tensor:
        return torch.zeros_like(residual)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, LinearMap, LinearMap], output: Tensor) -> None:
        ctx.solve, ctx.solve_transposed = inputs[1:]
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        with torch.no_grad():
            gradient = ctx.solve_transposed(cotangent.detach())
        return _Final.apply(gradient, cotangent, *ctx.saved_tensors), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return ctx.solve(tangent)


class _Final(torch.autograd.Function):
    """A gradient that refuses to be differentiated, since the Jacobian in it was taken for a constant."""

    @staticmethod
    def forward(gradient: Tensor, *causes: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError(
            "implicit steps have first derivatives only; for more, pass scheme='etdrk4', or 'rkc2' for a typed model"
        )

    jvp = backward
