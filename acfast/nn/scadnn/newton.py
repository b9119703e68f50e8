"""Damped Gauss-Newton steps, for a loss that depends on a small network through its outputs."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

_ATTEMPTS, _BLOCKS = 40, 4


class GaussNewton(torch.optim.Optimizer):
    """Steps by `-(J H Jᵀ + λ)⁻¹ g`, where `J` is the outputs' Jacobian and `H` the loss's Hessian in the outputs.

    The damping `λ` rises until the loss falls. A second solve with the same matrix takes out the part of the
    outputs' change that is not linear in the step, which allows far longer steps (geodesic acceleration).

    Args:
        parameters: In the order of the rows of `J`.
        outputs: Gives the outputs `(n,)`.
        linearise: Gives `J` and `J H`, both `(parameters, n)`.
        least_damping: Keeps the weights from wandering far, and overfitting, for a negligible fall in the loss.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        outputs: Callable[[], Tensor],
        linearise: Callable[[], tuple[Tensor, Tensor]],
        least_damping: float,
    ) -> None:
        super().__init__(parameters, {"lr": 1.0})
        self.outputs, self.linearise = outputs, linearise
        self.damping, self.least_damping = 1e-4, max(least_damping, 1e-16)

    def step(self, closure: Any = None) -> Any:
        parameters = self.param_groups[0]["params"]
        loss = closure()
        if not loss.isfinite():
            return loss
        gradient = parameters_to_vector(p.grad for p in parameters)
        jacobian, weighted = self.linearise()
        with torch.no_grad():
            start, before = parameters_to_vector(parameters), self.outputs()
            matrix = _lower_blocks(jacobian, weighted)
        diagonal = matrix.diagonal().clone()

        self.damping = max(self.damping, self.least_damping)
        for _ in range(_ATTEMPTS):
            torch.add(diagonal, self.damping, out=matrix.diagonal())
            factor, indefinite = torch.linalg.cholesky_ex(matrix)
            if not indefinite:
                with torch.no_grad():
                    step = -_solve(factor, gradient)
                    expected = step @ (self.damping * step - gradient) / 2
                    if expected <= torch.finfo(start.dtype).eps * loss.abs():
                        break
                    vector_to_parameters(start + step, parameters)
                    bend = weighted @ (self.outputs() - before - step @ jacobian)
                    step -= _solve(factor, bend)
                    vector_to_parameters(start + step, parameters)
                if (gain := (loss - closure()) / expected) > 0:
                    self.damping *= 0.1 if gain > 0.9 else 1 / 3 if gain > 0.6 else 1 if gain > 0.2 else 2
                    return loss
            self.damping *= 3
        vector_to_parameters(start, parameters)
        return loss


def _lower_blocks(a: Tensor, b: Tensor) -> Tensor:
    """As much of the symmetric `a bᵀ` as Cholesky's method reads."""
    product, size = a.new_zeros(len(a), len(a)), -(-len(a) // _BLOCKS)
    for end in range(size, len(a) + size, size):
        product[end - size : end, :end] = a[end - size : end] @ b[:end].T
    return product


def _solve(factor: Tensor, rhs: Tensor) -> Tensor:
    """`cholesky_solve`, without its copy of the factor."""
    half = torch.linalg.solve_triangular(factor, rhs[:, None], upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]
