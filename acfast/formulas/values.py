"""The functions and operators of a formula, by their names there, on tensors and on NumPy's arrays."""

import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import is_tensor_like

Table = dict[str, Callable[..., Any]]


def tensor(value: Any) -> Tensor:
    """Leaves alone whatever torch's functions take, such as an interval of time."""
    return value if is_tensor_like(value) else torch.tensor(value, dtype=torch.float64)


def _on_tensors(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *values: function(*map(tensor, values))


def _as_number(test: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A test that gives 0 or 1, which can be subtracted where booleans cannot."""

    def number(a: Tensor, b: Tensor) -> Tensor:
        truth = test(a, b)
        return truth.to(torch.result_type(a, b)) if isinstance(truth, Tensor) else truth * 1.0

    return _on_tensors(number)


def _real_power(base: Any, exponent: Any) -> Any:
    """NaN, as with tensors, where Python's numbers would turn complex."""
    power = base**exponent
    return math.nan if isinstance(power, complex) else power


_NAMES = "sin cos tan asin acos atan atan2 sinh cosh tanh atanh exp log log10 log1p sqrt hypot erf abs sign floor ceil"
_TESTS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"} | {
    "&": "logical_and",
    "|": "logical_or",
}
_ARITHMETIC: Table = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "negative": operator.neg,
    "positive": operator.pos,
}

FUNCTIONS: Table = {name: _on_tensors(getattr(torch, name)) for name in _NAMES.split()} | {
    "sech": _on_tensors(lambda x: 1 / torch.cosh(x)),
    "min": _on_tensors(lambda *values: functools.reduce(torch.minimum, values)),
    "max": _on_tensors(lambda *values: functools.reduce(torch.maximum, values)),
    "where": _on_tensors(lambda test, yes, no: torch.where(test != 0, yes, no)),
}
OPERATORS: Table = (
    _ARITHMETIC | {"^": _real_power} | {op: _as_number(getattr(torch, name)) for op, name in _TESTS.items()}
)
IN_TORCH = FUNCTIONS | OPERATORS


def _as_float(test: np.ufunc) -> Callable[..., Any]:
    return lambda a, b: test(a, b) * 1.0


IN_NUMPY: dict[str, Any] = (
    {name: getattr(np, re.sub("^a(?=sin|cos|tan)", "arc", name)) for name in _NAMES.split() if name != "erf"}
    | _ARITHMETIC
    | {op: _as_float(getattr(np, name)) for op, name in _TESTS.items()}
    | {"^": np.power, "min": np.minimum, "max": np.maximum, "where": np.where}
    | {"erf": np.vectorize(math.erf, [float])}
)
"""For a few numbers, on which they are several times as quick. Their arguments must not be Python's numbers."""
