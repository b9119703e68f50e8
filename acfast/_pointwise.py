"""Whether a user's F acts on each value alone, and whether autograd sees all of it."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from acfast._landscape import Interval

_ADVICE = "write it with torch functions, or as a torch.autograd.Function that gives its derivative"
_FRACTIONS = (np.arange(32) + 1 / math.e) / 32


class _Cuts(TorchFunctionMode):
    """Notes whether real numbers leave autograd's graph, as they do through `detach`, `numpy` or `float`."""

    found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(x, Tensor) and x.requires_grad for x in args):
            if isinstance(result, Tensor):
                is_constant = re.search("_like$|^new_(zeros|ones|full)", getattr(func, "__name__", ""))
                self.found |= result.is_floating_point() and not result.requires_grad and not is_constant
            else:
                self.found |= isinstance(result, float | list | np.ndarray)
        return result


def require_differentiable(
    derivative: Callable[[Tensor, int], Tensor], span: Interval, like: Tensor, eps: float
) -> bool:
    """Refuse an F whose F' autograd gets wrong. Returns whether the verdict holds beyond `span` too.

    Args:
        derivative: Gives F or one of its derivatives.
        span: The range of the values at which F is wanted.
        like: A tensor of a device and dtype that F takes.
        eps: The relative round-off in F.
    """
    low, high = span
    middle, size = low / 2 + high / 2, max(abs(low), abs(high))
    windows = np.array([span, (middle - size, middle + size), (0, 1), (-2, 2)])
    widths = windows[:, 1:] - windows[:, :1]
    points = windows[:, :1] + widths * _FRACTIONS

    def at(u: np.ndarray, order: int) -> np.ndarray:
        with torch.no_grad():
            return np.reshape(derivative(like.new_tensor(u.ravel()), order).tolist(), u.shape)

    with torch.inference_mode(False), torch.enable_grad():
        u = torch.tensor(points.ravel(), dtype=like.dtype, device=like.device, requires_grad=True)
        try:
            with _Cuts() as cuts:
                derivative(u, 0)
        except (RuntimeError, TypeError, ValueError) as error:
            if re.search(r"numpy\(\)|one element|more than one value|to Scalar", str(error)):
                raise TypeError(f"F turns its tensor into an array or a number; {_ADVICE}") from error
            raise

    with np.errstate(all="ignore"):
        others = points.copy()
        others[:, 1::2] = points[0, 0]
        values, beside_others = at(points, 0)[:, ::2], at(others, 0)[:, ::2]
        if not np.allclose(values, beside_others, rtol=64 * eps, atol=0, equal_nan=True):
            raise ValueError(
                "F must act on each value alone, but its result at one point depends on the others"
            )
        if cuts.found:
            _compare_with_differences(at, points, widths * max(eps ** (1 / 3), 1e-4), eps)
    return not cuts.found


def _compare_with_differences(
    at: Callable[[np.ndarray, int], np.ndarray], u: np.ndarray, step: np.ndarray, eps: float
) -> None:
    """A difference counts only where a longer one confirms it, which it does not at a kink or in round-off."""
    values = at(u + np.array([-math.e, -1, 1, math.e])[:, None, None] * step, 0)
    near, far = (values[2] - values[1]) / (2 * step), (values[3] - values[0]) / (2 * math.e * step)
    first = at(u, 1)
    noise = eps * (abs(values).max(0) + abs(u * near)) / step
    doubt = np.maximum(abs(near - far), np.median(np.nan_to_num(abs(near - far)), 1, keepdims=True))
    spread = np.fmax.reduce(near, 1, keepdims=True) - np.fmin.reduce(near, 1, keepdims=True)
    wrong = (abs(near - first) > 4 * (doubt + noise) + 1e-4 * spread) & (near != 0)
    if wrong.sum(1).max() > 1:
        i = np.unravel_index(wrong.argmax(), wrong.shape)
        raise ValueError(
            f"autograd does not see all of F: at u = {u[i]:.6g} it gives F' = {first[i]:.6g}, but F changes at the "
            f"rate {near[i]:.6g}. Does F go through NumPy, float() or detach()? If so, {_ADVICE}"
        )
