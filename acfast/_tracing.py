"""Whether torch is watching. This and `ops/_operator.py` hold all use of torch's internals."""

from typing import Any

from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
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
