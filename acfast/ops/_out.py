"""Writes an operator's result into a tensor that the caller supplies."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast._tracing import is_intercepted, is_readable
from acfast.ops._operator import Operator


def evaluate_into(operator: Operator, out: Tensor, dtype: torch.dtype, arguments: tuple[Any, ...]) -> None:
    """Apply `operator` to checked arguments. `dtype` is the one that `out` must have."""
    field, inputs = arguments[0], [t for t in arguments[: operator.tensors] if isinstance(t, Tensor)]
    require_fit(out, tuple(operator.result_shape(*arguments)), dtype, inputs)
    if dtype is field.dtype and all(map(_is_comparable, (out, *inputs))):
        for i, tensor in enumerate(inputs):
            in_place = operator.in_place and i == operator.fields - 1
            if not (in_place and _same(out, tensor)) and _overlap(out, tensor):
                hint = "; it may be the field itself, but not a part of it" if in_place else ""
                raise ValueError(f"out shares memory with an input that is still to be read{hint}")
        operator.fill(out, *arguments)
        torch.autograd.graph.increment_version(out)
    else:
        out.copy_(operator(*arguments))


def require_fit(out: Tensor, shape: tuple[int, ...], dtype: torch.dtype, inputs: list[Tensor]) -> None:
    device = inputs[0].device
    if (out.shape, out.dtype, out.device) != (shape, dtype, device):
        raise ValueError(
            f"out must have shape {shape} and dtype {dtype} on {device}, "
            f"not {tuple(out.shape)} and {out.dtype} on {out.device}"
        )
    if not out.is_contiguous() and any(
        n > 1 and not step for n, step in zip(shape, out.stride(), strict=True)
    ):
        raise ValueError("out must not repeat its elements, as an expanded array does")
    if torch.is_grad_enabled() and any(t.requires_grad for t in (out, *inputs)):
        raise ValueError(
            "out records no gradients, but an argument needs them; drop out= or use torch.no_grad()"
        )


def _is_comparable(tensor: Tensor) -> bool:
    """Whether a kernel can take it, and `_overlap` judge it. Otherwise the result is computed apart and copied."""
    if tensor.is_cuda:
        return (
            not is_intercepted() and type(tensor) is Tensor and tensor.is_contiguous() and not tensor.is_neg()
        )
    return is_readable(tensor)


def _same(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and (
        a.stride() == b.stride() or (a.is_contiguous() and b.is_contiguous())
    )


def _overlap(a: Tensor, b: Tensor) -> bool:
    if a.is_contiguous() and b.is_contiguous():
        return a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes
    return np.shares_memory(a.numpy(force=True), b.numpy(force=True))
