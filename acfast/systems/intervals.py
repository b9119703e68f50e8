"""An interval of time that a function can take in the place of `t`, to bound its values and its time derivative."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from acfast.systems.bounds import ONE, TWO, ZERO, Bounds, exactly, hull, select


class Undecided(Exception):
    """A Python branch may go both ways within the interval."""

    def __init__(self, test: "Interval") -> None:
        self.test = test


@dataclass(frozen=True, eq=False)
class Interval:
    """A quantity over an interval of time, in forward-mode differentiation. Truth values are 0 and 1.

    It takes Python's operators, and the functions of torch and NumPy in `RULES` and `COMPOSITES`. All else raises
    an exception.

    Attributes:
        value: Bounds on the quantity.
        slope: Bounds on its time derivative. A jump is an infinite slope of its own sign.
        jumps: Whether it may jump at a time that all points share.
        split: A guess at the share of the interval after which it jumps or turns.
        is_learned: Whether it depends on a tensor that needs gradients.
        jump_moves: Whether the time of its jump does.
    """

    value: Bounds
    slope: Bounds = ZERO
    jumps: bool = False
    split: float | None = None
    is_learned: bool = False
    jump_moves: bool = False

    @staticmethod
    def time(start: float, end: float) -> "Interval":
        return Interval(Bounds(exactly(start).low, exactly(end).low), ONE)

    @staticmethod
    def of(value: Any) -> "Interval":
        if isinstance(value, Interval):
            return value
        if is_learned := torch.is_grad_enabled() and getattr(value, "requires_grad", False):
            value = value.where(value != 0, 1.0)  # `without_zeros` in sensitivity.py gives the reason
        return Interval(hull(torch.as_tensor(value, dtype=torch.float64).detach()), is_learned=is_learned)

    def __bool__(self) -> bool:
        truth = _truth(self)
        if truth.value.low != truth.value.high:
            raise Undecided(replace(truth, jump_moves=self.jump_moves))
        return bool(truth.value.low)

    def __getattr__(self, name: str) -> Callable[..., "Interval"]:
        if name not in RULES and name not in COMPOSITES:
            raise AttributeError(f"an interval has no {name}")
        return lambda *args, **kwargs: self.__torch_function__(
            getattr(Tensor, name), (), (self, *args), kwargs
        )

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> "Interval":
        if function is Tensor.where:
            args = args[1], args[0], *args[2:]
        name = function.__name__
        return apply(name.strip("_") if name.startswith("__") else name, *args, **kwargs or {})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Interval":
        return apply(function.__name__, *args, **kwargs)

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return apply(function.__name__, *args, **kwargs) if method == "__call__" else NotImplemented

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("an interval is not an array")

    def __hash__(self) -> NoReturn:
        raise TypeError("an interval cannot be looked up")


def apply(name: str, *args: Any, **kwargs: Any) -> Interval:
    """The rule of that name, whose result inherits the jumps and the split of its operands."""
    if name in COMPOSITES:
        return COMPOSITES[name](*args, **kwargs)
    if name not in RULES:
        raise TypeError(f"{name} is not defined for intervals")
    operands = [None if a is None else Interval.of(a) for a in args]
    options = {key: Interval.of(a) for key, a in kwargs.items() if a is not None}
    result = RULES[name](*operands, **options)
    parts = [part for part in (*operands, *options.values(), result) if part is not None]
    split = next((part.split for part in parts if part.split is not None), None)
    is_learned, inherits_a_jump = (
        any(part.is_learned for part in parts),
        any(part.jumps for part in parts[:-1]),
    )
    moves = any(part.jump_moves for part in parts) or (is_learned and result.jumps and not inherits_a_jump)
    return Interval(result.value, result.slope, inherits_a_jump or result.jumps, split, is_learned, moves)


def _crossings(a: Interval, level: float, period: float = math.inf) -> Tensor:
    """The share of the interval after which a linear `a` first meets `level`, modulo `period`; or else infinity."""
    rises, falls = a.slope.low >= 0, a.slope.high <= 0
    distance = torch.where(rises, level - a.value.low, a.value.high - level) % period
    shares = distance / (a.value.high - a.value.low)
    return shares.where((rises != falls) & (shares <= 1), math.inf)


def _earliest(shares: Tensor) -> float | None:
    return share if (share := float(shares.min())) <= 1 else None


def _turn(a: Interval, level: float, period: float = math.inf) -> float | None:
    """Where a function of `a` turns, if `a` depends on time alone."""
    return _earliest(_crossings(a, level, period)) if a.value.low.numel() == 1 else None


def _staircase(a: Interval, value: Bounds, period: float) -> Interval:
    """A rising staircase of `a` with the bounds `value`, which has a step at 0, modulo `period`."""
    if not (steps := value.low != value.high).any():
        return Interval(value)
    slope = Bounds(ZERO.low, torch.where(steps, math.inf, ZERO.low)) * a.slope
    shares = _crossings(a, 0, period).where(steps, math.inf)
    shared = bool(2 * steps.sum() >= steps.numel() and not (steps & (shares > shares.min() + 1e-9)).any())
    # Bounds on a sawtooth span its whole range until its jump is found, even if that is one point's alone.
    return Interval(value, slope, shared, _earliest(shares) if shared or period < math.inf else None)


def _step(a: Interval, function: Callable[[Tensor], Tensor], period: float = math.inf) -> Interval:
    return _staircase(a, Bounds(function(a.value.low).double(), function(a.value.high).double()), period)


def _monotone(
    function: Callable[[Tensor], Tensor],
    derivative: Callable[[Bounds], Bounds],
    domain: tuple[float, float] | None = None,
) -> Callable[[Interval], Interval]:
    def rule(a: Interval) -> Interval:
        inside = a.value.map(lambda v: v.clamp(*domain)) if domain else a.value
        return Interval(inside.map(function), derivative(inside) * a.slope)

    return rule


def _truth(a: Interval) -> Interval:
    return apply("gt", apply("abs", a), 0)


def _either(surely: Tensor, surely_not: Tensor, yes: Bounds, no: Bounds) -> Bounds:
    return select(surely, yes, select(surely_not, no, hull(*yes.ends, *no.ends)))


def _abs(a: Interval) -> Interval:
    sign = _either(a.value.low >= 0, a.value.high <= 0, ONE, -ONE)
    return Interval(abs(a.value), sign * a.slope, split=_turn(a, 0))


def _sin(a: Interval) -> Interval:
    slope = a.value.wave(torch.cos, 0) * a.slope
    return Interval(a.value.wave(torch.sin, math.pi / 2), slope, split=_turn(a, math.pi / 2, math.pi))


def _cos(a: Interval) -> Interval:
    slope = -a.value.wave(torch.sin, math.pi / 2) * a.slope
    return Interval(a.value.wave(torch.cos, 0), slope, split=_turn(a, 0, math.pi))


def _divide(a: Interval, b: Interval) -> Interval:
    quotient = a.value / b.value
    return Interval(quotient, (a.slope - quotient * b.slope) / b.value)


def _power(a: Interval, b: Interval) -> Interval:
    value = a.value**b.value
    slope = ZERO if a.slope is ZERO else b.value * a.value ** b.value.map(lambda p: p - 1) * a.slope
    if b.slope is not ZERO:
        slope += value * a.value.map(lambda v: v.clamp(min=0).log()) * b.slope
    return Interval(value, slope, split=_turn(a, 0))


def _floor_divide(a: Interval, b: Interval) -> Interval:
    # The floor of a rounded quotient can step one float away from where `//` and `%` do.
    value = hull(*(x // y for x in a.value.ends for y in b.value.ends))
    return _staircase(_divide(a, b), value.unbounded_where((b.value.low <= 0) & (b.value.high >= 0)), 1)


def _remainder(a: Interval, b: Interval) -> Interval:
    turns = _floor_divide(a, b)
    within = hull(*(x % y for x in a.value.ends for y in b.value.ends))
    value = select(turns.value.low == turns.value.high, within, hull(ZERO.low, *b.value.ends))
    return replace(turns, value=value, slope=a.slope - turns.slope * b.value - turns.value * b.slope)


def _maximum(a: Interval, b: Interval) -> Interval:
    value = Bounds(torch.maximum(a.value.low, b.value.low), torch.maximum(a.value.high, b.value.high))
    return Interval(
        value, _either(a.value.low >= b.value.high, b.value.low >= a.value.high, a.slope, b.slope)
    )


def _clamp(a: Interval, min: Interval | None = None, max: Interval | None = None) -> Interval:
    raised = a if min is None else _maximum(a, min)
    return raised if max is None else apply("minimum", raised, max)


def _where(test: Interval, yes: Interval, no: Interval) -> Interval:
    test = _truth(test)
    either = functools.partial(_either, test.value.low == 1, test.value.high == 0)
    slope = either(yes.slope, no.slope) + test.slope * (yes.value - no.value)
    return replace(test, value=either(yes.value, no.value), slope=slope)


def _hypot(a: Interval, b: Interval) -> Interval:
    x, y = abs(a.value), abs(b.value)
    value = Bounds(torch.hypot(x.low, y.low), torch.hypot(x.high, y.high))
    cos, sin = ((side.value / value).map(lambda v: v.clamp(-1, 1)) for side in (a, b))
    return Interval(value, cos * a.slope + sin * b.slope)


def _atan2(y: Interval, x: Interval) -> Interval:
    cut = (x.value.low <= 0) & (y.value.low <= 0) & (y.value.high >= 0)
    cut &= (y.value.low < y.value.high) | ((x.value.low < x.value.high) & (x.value.high >= 0))
    corners = hull(*(torch.atan2(a, b) for a in y.value.ends for b in x.value.ends))
    slope = (x.value * y.slope - y.value * x.slope) / (x.value**TWO + y.value**TWO)
    value = corners.unbounded_where(cut).map(lambda v: v.clamp(-math.pi, math.pi))
    return Interval(value, slope.unbounded_where(cut), jumps=bool(cut.all()))


_POSITIVE, _UNIT, _HALF = (0, math.inf), (-1, 1), exactly(0.5)
_RULES: dict[str, Callable[..., Any]] = {
    "pos positive float double": lambda a: a,
    "neg negative": lambda a: Interval(-a.value, -a.slope),
    "add": lambda a, b: Interval(a.value + b.value, a.slope + b.slope),
    "sub subtract": lambda a, b: Interval(a.value - b.value, a.slope - b.slope),
    "mul multiply": lambda a, b: Interval(a.value * b.value, a.slope * b.value + a.value * b.slope),
    "truediv div divide true_divide": _divide,
    "floordiv floor_divide": _floor_divide,
    "mod remainder": _remainder,
    "pow power": _power,
    "square": lambda a: a**2,
    "abs absolute fabs": _abs,
    "maximum max": _maximum,
    "minimum min": lambda a, b: -(-a).maximum(-b),
    "clamp clip": _clamp,
    "relu": lambda a: a.clamp(0),
    "where": _where,
    "gt greater": lambda a, b: _step(a - b, lambda v: v > 0),
    "ge greater_equal": lambda a, b: _step(a - b, lambda v: v >= 0),
    "lt less": lambda a, b: b > a,
    "le less_equal": lambda a, b: b >= a,
    "ne not_equal": lambda a, b: _truth(a - b),
    "eq equal": lambda a, b: (a - b).logical_not(),
    "and bitwise_and logical_and": lambda a, b: (a != 0) * (b != 0),
    "or bitwise_or logical_or": lambda a, b: (a != 0).maximum(b != 0),
    "invert bitwise_not logical_not": lambda a: 1 - (a != 0),
    "heaviside": lambda a, at_zero: (a > 0) * (1 - at_zero) + (a >= 0) * at_zero,
    "sign": lambda a: _step(a, torch.sign),
    "floor": lambda a: _step(a, torch.floor, period=1),
    "ceil": lambda a: _step(a, torch.ceil, period=1),
    "sqrt": _monotone(torch.sqrt, lambda v: _HALF / v.map(torch.sqrt), _POSITIVE),
    "exp": _monotone(torch.exp, lambda v: v.map(torch.exp)),
    "expm1": _monotone(torch.expm1, lambda v: v.map(torch.exp)),
    "log": _monotone(torch.log, lambda v: ONE / v, _POSITIVE),
    "log10": _monotone(torch.log10, lambda v: exactly(math.log10(math.e)) / v, _POSITIVE),
    "log1p": _monotone(torch.log1p, lambda v: ONE / (ONE + v), (-1, math.inf)),
    "erf": _monotone(torch.erf, lambda v: abs(v).map(lambda x: torch.exp(-x * x) * 2 / math.sqrt(math.pi))),
    "sin": _sin,
    "cos": _cos,
    "tan": lambda a: a.sin() / a.cos(),
    "asin arcsin": _monotone(torch.asin, lambda v: abs(v).map(lambda x: (1 - x * x).rsqrt()), _UNIT),
    "acos arccos": _monotone(torch.acos, lambda v: abs(v).map(lambda x: -(1 - x * x).rsqrt()), _UNIT),
    "atan arctan": _monotone(torch.atan, lambda v: abs(v).map(lambda x: 1 / (1 + x * x))),
    "atan2 arctan2": _atan2,
    "hypot": _hypot,
    "sinh": _monotone(torch.sinh, lambda v: abs(v).map(torch.cosh)),
    "cosh": lambda a: Interval(
        abs(a.value).map(torch.cosh), a.value.map(torch.sinh) * a.slope, split=_turn(a, 0)
    ),
    "tanh": _monotone(torch.tanh, lambda v: abs(v).map(lambda x: torch.cosh(x) ** -2)),
    "atanh arctanh": _monotone(torch.atanh, lambda v: abs(v).map(lambda x: 1 / (1 - x * x)), _UNIT),
    "sigmoid": _monotone(torch.sigmoid, lambda v: abs(v).map(lambda x: torch.cosh(x / 2) ** -2 / 4)),
}
RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}
"""Each rule under its names in Python, torch and NumPy."""


def _interp(a: Interval, knots: Any, values: Any) -> Interval:
    """One ramp for each piece of the table that the interval touches."""
    knots, values = np.asarray(knots, float), np.asarray(values, float)
    first = max(int(np.searchsorted(knots, float(a.value.low.min()), "right")) - 1, 0)
    last = min(int(np.searchsorted(knots, float(a.value.high.max()))), len(knots) - 1)
    if last - first > 4:  # too many ramps to add up, so only their extremes count
        heights = torch.from_numpy(values[first : last + 1].copy())
        slopes = (heights.diff() / torch.from_numpy(np.diff(knots[first : last + 1]))).nan_to_num()
        return replace(a, value=hull(*heights.aminmax()), slope=hull(ZERO.low, *slopes.aminmax()) * a.slope)
    total = Interval.of(values[first])
    for i in range(first, last):
        width = float(knots[i + 1] - knots[i])
        since = apply("sub", a, float(knots[i]))
        ramp = apply("truediv", since, width).clamp(0, 1) if width else apply("ge", since, 0)
        total = apply("add", total, apply("mul", ramp, float(values[i + 1] - values[i])))
    return total


def _select(tests: Any, choices: Any, default: Any = 0.0) -> Interval:
    for test, choice in reversed(list(zip(tests, choices, strict=True))):
        default = apply("where", test, choice, default)
    return default


def _piecewise(a: Interval, tests: Any, pieces: Any) -> Interval:
    """Unlike in `select`, the last test that holds decides."""
    values = [piece(a) if callable(piece) else piece for piece in pieces]
    return _select(tests[::-1], values[: len(tests)][::-1], *values[len(tests) :])


def _sum(a: Interval, axis: Any = None, dim: Any = None) -> Interval:
    shape = torch.broadcast_shapes(a.value.low.shape, a.value.high.shape)
    over = dim if axis is None else axis
    value, slope = (
        Bounds(b.low.expand(shape).sum(over), b.high.expand(shape).sum(over)) for b in (a.value, a.slope)
    )
    return replace(
        a, value=value, slope=slope, jumps=a.jumps or not bool((slope.high - slope.low).isfinite().all())
    )


COMPOSITES: dict[str, Callable[..., Interval]] = {
    "interp": _interp,
    "select": _select,
    "piecewise": _piecewise,
    "sum": _sum,
}
"""The functions that also take tables, lists or axes."""

for _name in ["pos", "neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"]:
    setattr(Interval, f"__{_name}__", lambda *args, name=_name: apply(name, *args))
for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or"]:
    setattr(Interval, f"__{_name}__", lambda a, b, name=_name: apply(name, a, b))
    setattr(Interval, f"__r{_name}__", lambda a, b, name=_name: apply(name, b, a))
