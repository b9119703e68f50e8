"""From the arrays and numbers that users pass to tensors, and back."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from acfast import _checks
from acfast._tracing import is_readable
from acfast.grid import Grid, require_grid

Array = TypeVar("Array", Tensor, np.ndarray)
PerMember = float | Tensor | np.ndarray
"""One number for the whole batch, or an array of the batch shape, or of its first or last axes."""

_NATIVE = {torch.float32, torch.float64}
_NATIVE_NUMPY = {np.dtype(np.float32), np.dtype(np.float64)}


def _from_numpy(name: str, value: Any) -> Tensor:
    if type(value) is not np.ndarray:
        if np.ma.is_masked(value):
            raise TypeError(f"{name} has masked values; fill them first")
        value = np.asarray(value)
    if value.dtype not in _NATIVE_NUMPY:
        if value.dtype.kind not in "fiub" or value.dtype.itemsize > 8:
            raise TypeError(
                f"{name} must be a tensor or array of real numbers of up to 64 bits, not {value.dtype}"
            )
        value = value.astype(
            np.float32 if value.dtype.kind == "f" and value.dtype.itemsize <= 4 else np.float64
        )
    if not value.flags.carray:
        if not value.flags.aligned or any(step < 0 or step % value.itemsize for step in value.strides):
            value = value.copy()
        return torch.utils.dlpack.from_dlpack(value)  # unlike from_numpy, this takes a read-only array
    return torch.from_numpy(value)


def as_tensor(name: str, value: Any) -> Tensor:
    """`value` as a float32 or float64 tensor, sharing its memory where possible."""
    if not isinstance(value, Tensor):
        return _from_numpy(name, value)
    if value.dtype in _NATIVE:
        return value
    if value.is_complex() or value.is_quantized:
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}")
    wide = not value.is_floating_point() and torch.get_default_dtype() == torch.float64
    return value.to(torch.float64 if wide else torch.float32)


def as_field(u: Any, grid: Grid, name: str = "u") -> Tensor:
    field = u if type(u) is Tensor and u.dtype in _NATIVE else as_tensor(name, u)
    if type(grid) is not Grid:
        require_grid(grid)
    shape = field.shape
    if grid.ndim == 1 and shape and shape[-1] == grid.size:
        return field  # on a short line, even the slice below would show
    if tuple(shape)[-grid.ndim :] != grid.shape:
        expected = ", ".join(map(str, grid.shape))
        raise ValueError(f"{name} must have the shape (*batch, {expected}) of its grid, not {tuple(shape)}")
    return field


def as_parameter(name: str, value: Any, field: Tensor, grid: Grid) -> float | Tensor:
    """A number that is at least 0, as a float or as a tensor with one for each member of `field`."""
    if type(value) is float and 0 <= value < 1e150:
        return value
    if not isinstance(value, Tensor) and not _checks.is_sequence(value):
        if (number := _checks.non_negative(name, value)) >= 1e150:
            raise ValueError(f"{name} must be below 1e150, not {value}")
        return number
    if isinstance(value, Tensor) and value.device != field.device and (value.ndim or not value.is_cpu):
        raise ValueError(f"{name} must be on the device {field.device} of the field, not on {value.device}")
    values, batch = as_tensor(name, value), field.shape[: -grid.ndim]
    if is_readable(values) and not bool(((values >= 0) & values.isfinite()).all()):
        raise ValueError(f"{name} must be finite and at least 0 for every member")
    if not _fits((values := aligned(name, values, batch)).shape, batch):
        raise ValueError(
            f"{name} must be a number or have the batch shape {tuple(batch)}, not {tuple(values.shape)}"
        )
    return values.to(field.device, torch.float32 if field.is_mps else torch.float64).expand(batch)


def aligned(name: str, values: Tensor, batch: Sequence[int], core: int = 0, grows: bool = False) -> Tensor:
    """`values`, ready to broadcast against `batch`. Its last `core` axes are no batch axes.

    With fewer axes than the batch, it may belong to the first of them, as an `eps` for each member does in a run
    of shape (members, frames), or to the last, as broadcasting has it. It goes where it fits, and is refused if
    it fits both. If the batch `grows`, broadcasting may also stretch the batch's own axes of length 1.
    """
    shape = tuple(values.shape)[: values.ndim - core]
    missing = len(batch) - len(shape)
    if missing <= 0 or math.prod(shape) == 1 or not _fits(shape, batch[: len(shape)]):
        return values
    if not _fits(shape, batch, grows):
        return values[(slice(None),) * len(shape) + (None,) * missing]
    own, new = [":"] * len(shape), ["None"] * missing
    raise ValueError(
        f"{name} of shape {tuple(values.shape)} fits both the first and the last axes of the batch shape "
        f"{tuple(batch)}; write {name}[{', '.join(own + new)}] for the first, such as the members of a run, "
        f"or {name}[{', '.join(new + own)}] for the last, such as its frames"
    )


def _fits(shape: Sequence[int], batch: Sequence[int], grows: bool = False) -> bool:
    """Whether `shape` broadcasts to `batch`."""
    pairs = zip(shape[::-1], batch[::-1], strict=False)
    return len(shape) <= len(batch) and all(n in (1, m) or (grows and m == 1) for n, m in pairs)


def result_dtype(original: Any, field: Tensor) -> torch.dtype:
    """Half precisions are computed in float32, and then given back."""
    if isinstance(original, Tensor):
        return original.dtype if original.is_floating_point() else field.dtype
    return torch.float16 if isinstance(original, np.ndarray) and original.dtype.char == "e" else field.dtype


def like(original: Any, result: Tensor) -> Any:
    """`result` as a tensor if `original` is one, and otherwise as a NumPy array."""
    if isinstance(original, Tensor):
        return result
    if result.requires_grad:
        raise TypeError("a parameter needs gradients, so the field must be a tensor too, not a NumPy array")
    return (result if result.is_cpu else result.cpu()).numpy()


def per_member(parameter: Tensor, ndim: int) -> Tensor:
    """`parameter` with trailing axes of length 1, to broadcast against `ndim` axes that start with its own."""
    return (
        parameter.reshape(*parameter.shape, *[1] * (ndim - parameter.ndim)) if parameter.ndim else parameter
    )
