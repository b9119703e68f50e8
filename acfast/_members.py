"""Arithmetic on one number for each member of a batch.

Step control runs on the host, in NumPy. A number that all members share is a float instead, which also spares a lone
member NumPy's cost of a microsecond a call. The functions here take either.
"""

import copy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from acfast._tracing import as_numpy

Values = Any
"""A float or bool for all members, or an array with one for each."""

Indices = np.ndarray
"""The numbers of some members, in rising order."""


def where(condition: Values, yes: Values, no: Values) -> Values:
    return np.where(condition, yes, no) if type(condition) is np.ndarray else yes if condition else no


def minimum(a: Values, b: Values) -> Values:
    """The smaller, or NaN if `a` is."""
    return np.minimum(a, b) if type(a) is np.ndarray or type(b) is np.ndarray else b if b < a else a


def maximum(a: Values, b: Values) -> Values:
    """The larger, or NaN if `a` is."""
    return np.maximum(a, b) if type(a) is np.ndarray or type(b) is np.ndarray else b if b > a else a


def count(condition: Values) -> int:
    return int(np.count_nonzero(condition)) if type(condition) is np.ndarray else 1 if condition else 0


def pick(values: Values, members: Indices) -> Values:
    """The `values` of those `members`; a plain number if there is just one."""
    if not isinstance(values, np.ndarray):
        return values
    return values[members[0]].item() if len(members) == 1 == values.ndim else values[members]


def filled(members: int, value: Values) -> Values:
    """Room for a number for each member."""
    return value if members == 1 else np.full(members, value)


def each_of(values: Values, members: int) -> np.ndarray:
    """One for each member, as the kernels take them."""
    return values if type(values) is np.ndarray else np.full(members, values, float)


class MemberState:
    """A dataclass whose arrays have an entry for each member. Its fields may be such dataclasses, or lists."""

    def select(self, members: Indices) -> Self:
        part = copy.copy(self)
        vars(part).update({name: _select(value, members) for name, value in vars(self).items()})
        return part

    def update(self, members: Indices, part: Self) -> None:
        """Take back what `select` gave."""
        for name, value in vars(self).items():
            _update(value, members, getattr(part, name))


def _select(value: Any, members: Indices) -> Any:
    if isinstance(value, list):
        return [_select(each, members) for each in value]
    return value.select(members) if isinstance(value, MemberState) else pick(value, members)


def _update(whole: Any, members: Indices, part: Any) -> None:
    if isinstance(whole, np.ndarray):
        whole[members] = part
    elif isinstance(whole, MemberState):
        whole.update(members, part)
    elif isinstance(whole, list):
        for each, new in zip(whole, part, strict=True):
            _update(each, members, new)


def flat(values: np.ndarray) -> Values:
    """From an array with one entry for each member, and any axes of length 1."""
    return values.item() if values.size == 1 else values.ravel()


def on_host(values: float | Tensor) -> Values:
    """`values` in float64, without their gradient."""
    if not isinstance(values, Tensor):
        return values
    return as_numpy(values).astype(np.float64, copy=False)


def spread(values: Values, like: Tensor) -> Any:
    """`values` as a float or a tensor, ready to multiply the batch of fields `like`."""
    if not isinstance(values, np.ndarray):
        return values
    if values.size == 1:
        return values.item()
    return torch.tensor(values.reshape(-1, *[1] * (like.ndim - 1)), dtype=like.dtype, device=like.device)


def part_of(u: Tensor, members: Indices) -> Tensor:
    return u if len(members) == len(u) else u[torch.from_numpy(members).to(u.device)]


def merged(u: Tensor, members: Indices, part: Tensor, in_place: bool = False) -> Tensor:
    """`u` with `part` in the place of those `members`, in the wider of their dtypes."""
    if len(members) == len(u):
        return part
    dtype = torch.promote_types(u.dtype, part.dtype)
    return u.to(dtype, copy=not in_place).index_copy_(
        0, torch.from_numpy(members).to(u.device), part.to(dtype)
    )


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The sum of `a * b` over each member. This and the other reductions keep their axes, with a length of 1."""
    return (a * b).sum(tuple(range(1, a.ndim)), keepdim=True)


def mean(u: Tensor) -> Tensor:
    return u.mean(tuple(range(1, u.ndim)), keepdim=True)


def largest(u: Tensor) -> Tensor:
    return u.amax(tuple(range(1, u.ndim)), keepdim=True)


def rms(u: Tensor) -> Tensor:
    return mean(u * u).sqrt()
