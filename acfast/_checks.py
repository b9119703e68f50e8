"""Checks of plain arguments. Each returns the value in its normal form, or raises an error that names it."""

import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import psutil
import torch


def _unwrapped(value: Any) -> Any:
    """The number in a 0-d array or tensor, unless that would drop its gradient."""
    scalar = isinstance(value, np.ndarray | torch.Tensor) and value.ndim == 0
    return value.item() if scalar and not getattr(value, "requires_grad", False) else value


def real(name: str, value: Any) -> float:
    if type(value) is not float:
        value = _unwrapped(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a real number, not {value!r}")
        value = math.inf if isinstance(value, int) and value.bit_length() > 1023 else float(value)
    if not -math.inf < value < math.inf:
        raise ValueError(f"{name} must be finite, not {value}")
    return value


def non_negative(name: str, value: Any) -> float:
    if (number := real(name, value)) < 0:
        raise ValueError(f"{name} must be at least 0, not {value}")
    return number


def positive(name: str, value: Any) -> float:
    if (number := real(name, value)) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return number


def integer(name: str, value: Any, least: int = 0) -> int:
    if type(value) is not int:
        value = _unwrapped(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def integers(name: str, value: Any, least: int = 0) -> tuple[int, ...]:
    """A shape, given as one integer or several."""
    return tuple(integer(name, n, least) for n in (value if is_sequence(value) else [value]))


def interval(name: str, value: Any) -> tuple[float, float]:
    if not is_sequence(value) or len(ends := list(value)) != 2:
        raise ValueError(f"{name} must be a pair (low, high), not {value!r}")
    low, high = (real(name, end) for end in ends)
    if not low < high:
        raise ValueError(f"{name} must have low < high, not {(low, high)}")
    return low, high


def device(name: str, value: Any) -> torch.device:
    try:
        return torch.empty(0, device=value).device
    except (RuntimeError, AssertionError, ImportError) as error:  # what torch raises depends on its build
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{name} {value!r} cannot be used here: {reason}") from None


def fits_in_memory(what: str, size: float, remedy: str, where: torch.device | None = None) -> None:
    """Refuse `size` bytes now, rather than be killed on touching them."""
    if not has_room(size, where):
        free = _free_bytes(where)
        raise ValueError(
            f"{what} would take {size / 1e9:.3g} GB, but only {free / 1e9:.3g} GB is free; {remedy}"
        )


def has_room(size: float, where: torch.device | None = None) -> bool:
    return size <= 2**27 or size <= _free_bytes(where)


def _free_bytes(where: torch.device | None) -> int:
    if where is None or where.type != "cuda":
        return psutil.virtual_memory().available
    cached = torch.cuda.memory_reserved(where) - torch.cuda.memory_allocated(where)
    return torch.cuda.mem_get_info(where)[0] + cached
