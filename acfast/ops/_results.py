"""Applies an operator, and gives its result back as the kind of array that came in."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast._arrays import Array, like, result_dtype
from acfast.ops._operator import Operator
from acfast.ops._out import evaluate_into, require_fit


def evaluate(operator: Operator, original: Array, out: Array | None, *arguments: Any) -> Array:
    """Apply `operator`, and return the kind of array and the dtype of `original`."""
    if out is not None:
        evaluate_into(operator, _out_tensor(out, original), result_dtype(original, arguments[0]), arguments)
        return out
    result = operator.apply(arguments)
    return result if original is arguments[0] else deliver(result, original, None)


def deliver(result: Tensor, original: Array, out: Array | None) -> Array:
    """`result`, as the kind of array and the dtype of `original`, and in `out` if there is one."""
    dtype = result_dtype(original, result)
    if out is not None:
        require_fit(target := _out_tensor(out, original), tuple(result.shape), dtype, [result])
        target.copy_(result)
        return out
    return like(original, result if dtype is result.dtype else result.to(dtype))


def _out_tensor(out: Any, original: Any) -> Tensor:
    kind = Tensor if isinstance(original, Tensor) else np.ndarray
    if not isinstance(out, kind):
        raise TypeError(f"out must be a {kind.__name__} like the input, not {type(out).__name__}")
    if isinstance(out, Tensor):
        return out
    if (
        not (out.flags.behaved and out.dtype.isnative and out.dtype.kind == "f")
        or min(out.strides, default=0) < 0
    ):
        raise ValueError(
            "out must be a writable array of floats, aligned, in native byte order and not reversed"
        )
    return torch.from_numpy(out)
