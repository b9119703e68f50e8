"""What step control asks of a scheme."""

import abc

import torch
from torch import Tensor

from acfast.solvers.flow import Flow
from acfast.solvers.schemes import Tableau


class Stepper(abc.ABC):
    """Holds a state, and tries steps from it.

    Attributes:
        errors: The relative error of each member in the last attempt, if there is an `rtol`.
        cost: A rough count of the microseconds that it took, which is the same in every run.
    """

    flow: Flow
    tableau: Tableau
    errors: Tensor = torch.zeros(1)
    cost: float

    @abc.abstractmethod
    def attempt(self, t: float, h: float) -> None:
        """Compute the state at `t + h`."""

    @abc.abstractmethod
    def accept(self) -> None:
        """Move on to that state."""

    @abc.abstractmethod
    def field(self) -> Tensor:
        """The state, in memory that later steps leave alone."""


def round_off_floor(dtype: torch.dtype, rtol: float) -> float:
    """The share of a member's mean below which its variation cannot be held to `rtol`."""
    return torch.finfo(dtype).eps / rtol


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The sum of `a * b` over each member, ready to multiply a field."""
    return (a * b).sum(tuple(range(1, a.ndim)), keepdim=True)


def own_size(variation: Tensor, old_mean: Tensor, mean: Tensor, floor: float) -> Tensor:
    """What a member's error is measured against, as in `relative_error` of csrc/core/runge_kutta.h."""
    squares = dot(variation, variation) + (mean - old_mean) ** 2 + (floor * mean) ** 2
    return (squares + torch.finfo(squares.dtype).tiny).sqrt()
