"""Whether torch is watching. This and `ops/_operator.py` hold all use of torch's internals."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _dispatch_keys,
    _get_tracing_state,
    _has_storage,
    _len_torch_dispatch_stack,
)
from torch._C._functorch import get_unwrapped, is_batchedtensor, is_functorch_wrapped_tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling


def is_intercepted() -> Any:
    """Whether a tracer, a transform or forward mode needs to see each operation."""
    return (
        is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _get_tracing_state()
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether nothing intercepts, and `tensor` stands for no batch of others, as in a vectorised Jacobian."""
    return not is_intercepted() and _has_storage(tensor)


def is_mapped(tensor: Tensor) -> bool:
    """Whether `vmap` runs over `tensor`."""
    if is_dynamo_compiling() or not is_functorch_wrapped_tensor(tensor):
        return False
    return is_batchedtensor(tensor) or is_mapped(get_unwrapped(tensor))


def _keys(tensor: Tensor) -> int:
    return int(_dispatch_keys(tensor).raw_repr())


def _ordinary_keys(inference: bool) -> int:
    with torch.inference_mode(inference), torch.utils._python_dispatch._disable_current_modes():
        return _keys(torch.empty(0, device="cpu"))


# Any other keys mean a view that is lazily negated, a wrapper, a subclass, another device or layout.
_ORDINARY = {_ordinary_keys(False), _ordinary_keys(True)}


def is_tracked(*values: Any) -> bool:
    """Whether an operation on `values` may be differentiated or traced."""
    return bool(is_intercepted()) or (
        torch.is_grad_enabled() and any(getattr(v, "requires_grad", False) for v in values)
    )


def is_readable(tensor: Tensor) -> bool:
    """Whether `tensor` is ordinary CPU memory, whose values can be looked at now."""
    return not is_intercepted() and _keys(tensor) in _ORDINARY


def as_numpy(tensor: Tensor) -> np.ndarray:
    """The values of `tensor`, also from behind the wrappers of `torch.func`."""
    with torch._C._DisableFuncTorch():
        while is_functorch_wrapped_tensor(tensor):
            tensor = get_unwrapped(tensor)
        return tensor.numpy(force=True)


_Function = TypeVar("_Function", bound=Callable[..., Any])


def constant_when_compiled(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without the second that it takes to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function
