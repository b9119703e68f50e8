"""Damped Gauss-Newton steps, for a loss that depends on a small network through its outputs."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

_ATTEMPTS = 40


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
            start, before, matrix = parameters_to_vector(parameters), self.outputs(), jacobian @ weighted.T
        identity = torch.eye(len(start)).to(start)

        self.damping = max(self.damping, self.least_damping)
        for _ in range(_ATTEMPTS):
            factor, indefinite = torch.linalg.cholesky_ex(matrix + self.damping * identity)
            if not indefinite:
                with torch.no_grad():
                    step = -torch.cholesky_solve(gradient[:, None], factor)[:, 0]
                    expected = -step @ (gradient + matrix @ step / 2)
                    if expected <= torch.finfo(start.dtype).eps * loss.abs():
                        break
                    vector_to_parameters(start + step, parameters)
                    bend = weighted @ (self.outputs() - before - step @ jacobian)
                    step -= torch.cholesky_solve(bend[:, None], factor)[:, 0]
                    vector_to_parameters(start + step, parameters)
                if (gain := (loss - closure()) / expected) > 0:
                    self.damping *= 0.1 if gain > 0.9 else 1 / 3 if gain > 0.6 else 1 if gain > 0.2 else 2
                    return loss
            self.damping *= 3
        vector_to_parameters(start, parameters)
        return loss
