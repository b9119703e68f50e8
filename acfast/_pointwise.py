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
    """Notes where real numbers leave autograd's graph, as they do through `detach`, `numpy` or `float`.

    Attributes:
        recording: For each cut, whether autograd was on. It is off within a `torch.autograd.Function`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.recording: list[bool] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            is_constant = re.search("_like$|^new_(zeros|ones|full)", getattr(func, "__name__", ""))
            is_cut = result.is_floating_point() and not result.requires_grad and not is_constant
        else:
            is_cut = isinstance(result, float | list | np.ndarray)
        if is_cut and any(isinstance(x, Tensor) and x.requires_grad for x in args):
            self.recording.append(torch.is_grad_enabled())
        return result


def require_differentiable(derivative: Callable[[Tensor, int], Tensor], span: Interval, eps: float) -> bool:
    """Refuse an F whose F' autograd gets wrong. Returns whether the verdict holds beyond `span` too.

    Args:
        derivative: Gives F or one of its derivatives, of a float64 tensor on the CPU.
        span: The range of the values at which F is wanted.
        eps: The relative round-off in F.
    """
    low, high = span
    middle, size = low / 2 + high / 2, max(abs(low), abs(high))
    about = [(middle - share * size, middle + share * size) for share in (1, 3e-2, 3e-3)]
    windows = np.array([span, *about, (0, 1), (-2, 2)])
    widths = windows[:, 1:] - windows[:, :1]
    points = windows[:, :1] + widths * _FRACTIONS

    def at(u: np.ndarray, order: int) -> np.ndarray:
        with torch.no_grad():
            return np.reshape(derivative(torch.from_numpy(u.flatten()), order).tolist(), u.shape)

    with torch.inference_mode(False), torch.enable_grad():
        u = torch.tensor(points.ravel(), device="cpu", requires_grad=True)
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
        if cuts.recording:
            # Steps of unlike sizes meet unlike round-off, so that a row tells how large that is.
            steps = np.maximum(widths * max(eps ** (1 / 3), 1e-4), 1e-5 * abs(points)) * 2**_FRACTIONS
            # Near 0, a term such as 1 - cos u rounds to a constant. That is no reason to doubt a given derivative.
            rows = any(cuts.recording) | (widths[:, 0] >= 1)
            _compare_with_differences(at, points[rows], steps[rows], eps)
    return not cuts.recording


def _compare_with_differences(
    at: Callable[[np.ndarray, int], np.ndarray], u: np.ndarray, step: np.ndarray, eps: float
) -> None:
    """A mismatch counts only beyond what truncation, a kink or round-off can explain."""
    values = at(u + np.array([-math.e, -1, 0, 1, math.e])[:, None, None] * step, 0)
    near, far = (values[3] - values[1]) / (2 * step), (values[4] - values[0]) / (2 * math.e * step)
    first = at(u, 1)
    truncation = abs(near - far)
    kink = abs(values[3] - 2 * values[2] + values[1]) / step
    noise = eps * (abs(values[2]) + abs(u * near)) / step + 4 * np.median(
        np.nan_to_num(truncation), 1, keepdims=True
    )
    wrong = (abs(near - first) > 4 * (truncation + noise) + kink + 1e-6 * abs(near)) & (near != 0)
    if wrong.sum(1).max() > 1:
        i = np.unravel_index(wrong.argmax(), wrong.shape)
        raise ValueError(
            f"autograd does not see all of F: at u = {u[i]:.6g} it gives F' = {first[i]:.6g}, but F changes at the "
            f"rate {near[i]:.6g}. Does F go through NumPy, float() or detach()? If so, {_ADVICE}"
        )
