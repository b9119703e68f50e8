"""What step control asks of a scheme."""

import abc
import math
from typing import NamedTuple

import torch
from torch import Tensor

from acfast.solvers.flow import Flow
from acfast.solvers.schemes import Tableau


class Step(NamedTuple):
    """From `t` to `t + h`, in a field whose `F''` stays below `curvature`, and with an error of about `rtol`.

    Round-off is that of values of the size `scale`, at least, which may differ between the members.
    """

    tableau: Tableau
    t: float
    h: float
    curvature: float = 0.0
    rtol: float = 1e-10
    scale: Tensor | float = 0.0


class Stepper(abc.ABC):
    """Holds a state, and tries steps from it.

    Attributes:
        errors: The relative error of each member in the last attempt, if the stepper `estimates` it.
        cost: A rough count of the microseconds that it took, which is the same in every run.
    """

    flow: Flow
    tableau: Tableau
    errors: Tensor = torch.zeros(1)
    cost: float

    @abc.abstractmethod
    def attempt(self, step: Step) -> None:
        """Compute the state after `step`."""

    @abc.abstractmethod
    def accept(self) -> None:
        """Move on to that state."""

    @abc.abstractmethod
    def field(self) -> Tensor:
        """The state, in memory that later steps leave alone."""

    def worst(self, weights: Tensor | None = None) -> float:
        errors = self.errors if weights is None else self.errors * weights
        return (errors if errors.numel() == 1 else errors.max()).item()


def new_errors(u: Tensor) -> Tensor:
    """Where a kernel writes the errors."""
    return u.new_zeros(len(u), dtype=torch.float32 if u.is_mps else torch.float64)


def round_off_floor(dtype: torch.dtype, rtol: float) -> float:
    """The share of a member's mean below which its variation cannot be held to `rtol`."""
    return torch.finfo(dtype).eps / rtol


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The sum of `a * b` over each member, ready to multiply a field."""
    return (a * b).sum(tuple(range(1, a.ndim)), keepdim=True)


def mean(u: Tensor) -> Tensor:
    return u.mean(tuple(range(1, u.ndim)), keepdim=True)


def largest(u: Tensor) -> Tensor:
    return u.amax(tuple(range(1, u.ndim)), keepdim=True)


def size_of(u: Tensor, old: Tensor, floor: float) -> Tensor:
    """`own_size`, from a field and the one before it."""
    level, root = mean(u), math.sqrt(u[0].numel())
    return own_size(u - level, root * mean(old), root * level, floor)


def own_size(variation: Tensor, old_mean: Tensor, mean: Tensor, floor: float) -> Tensor:
    """What a member's error is measured against, as in `relative_error` of csrc/core/runge_kutta.h."""
    squares = dot(variation, variation) + (mean - old_mean) ** 2 + (floor * mean) ** 2
    return (squares + torch.finfo(squares.dtype).tiny).sqrt()
