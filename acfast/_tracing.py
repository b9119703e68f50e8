"""Whether torch is watching. This and `ops/_operator.py` hold all use of torch's internals."""

from typing import Any

from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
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
