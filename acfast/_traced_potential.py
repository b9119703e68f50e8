"""A `Potential` whose F has a trace, as the built-in potential that it equals, or else as machine code."""

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acfast import backend
from acfast._bulk_energy import span_of
from acfast._tracing import is_tracked
from acfast.compiler.cpu import REGISTER_BYTES
from acfast.compiler.rows import RowFunction
from acfast.formulas import tracing
from acfast.formulas.derivatives import tangents
from acfast.formulas.graph import EVERY_AXIS, ONE, Node, in_order, symbol
from acfast.formulas.tracing import ARGUMENT, Trace, agree, evaluated, inputs_in
from acfast.formulas.values import IN_NUMPY, IN_TORCH
from acfast.potentials import MAX_DEGREE, BulkEnergy, DoubleWell, FloryHuggins, Polynomial, Potential

_U, _NUMBERS = symbol("#row", 0, EVERY_AXIS), "#numbers"
_FRACTIONS = (np.arange(16) + 1 / math.e) / 16


def fastest_form(potential: BulkEnergy, field: Tensor) -> BulkEnergy:
    """The `potential` for one run from `field`, with the values that its numbers and tensors have now."""
    if not (trace := checked_trace(potential, field)):
        return potential.suited_to(field)
    built_in = _built_in(trace.root, _numbers(trace))
    if built_in and not is_tracked(*trace.inputs):
        return built_in
    if not field.is_cpu:
        return potential.suited_to(field)
    compiled = Compiled(trace, built_in, repr(potential)).suited_to(field)
    if any(n.op in ("sin", "cos", "tan") for n in in_order([trace.root])):
        # The search for wells goes far beyond the arguments that compiled code can reduce.
        compiled._kept = potential.suited_to(field)._kept
    return compiled


def built_in_form(potential: BulkEnergy, field: Tensor) -> BulkEnergy:
    """The built-in potential that it equals now, unless there is none or its tensors need gradients."""
    if not (trace := checked_trace(potential, field)) or is_tracked(*trace.inputs):
        return potential
    return _built_in(trace.root, _numbers(trace)) or potential


def _numbers(trace: Trace) -> tuple[float, ...]:
    return tuple(x.item() for x in trace.inputs)


def checked_trace(potential: BulkEnergy, field: Tensor) -> Trace | None:
    """It must come out the same twice, and agree with F among the values of `field` and about 0."""
    if type(potential) is not Potential:
        return None
    trace = tracing.trace(potential.F)
    if (
        trace is None
        or any(x.numel() != 1 for x in trace.inputs)
        or not trace.is_like(tracing.trace(potential.F))
    ):
        return None
    windows = np.array([span_of(field), (0, 1), (-2, 2)])
    points = torch.from_numpy(windows[:, :1] + np.diff(windows) * _FRACTIONS).to(field.device)
    with contextlib.suppress(Exception), torch.no_grad():  # F's own errors are reported later
        values = potential.F(points.flatten().clone())
        if values.shape == (points.numel(),) and all(
            map(agree, values.view_as(points), trace.at(points, IN_TORCH))
        ):
            return trace
    return None


@functools.lru_cache(maxsize=64)
def _built_in(root: Node, numbers: tuple[float, ...]) -> BulkEnergy | None:
    given = {n: numbers[n.data[1]] for n in inputs_in([root])}
    with contextlib.suppress(KeyError, ValueError, ArithmeticError):
        exact = {n: _exact(x) for n, x in given.items()} | {ARGUMENT: [Fraction(0), Fraction(1)]}
        (coefficients,) = evaluated([root], exact, _ON_POLYNOMIALS, _exact)
        return _double_well(coefficients) or Polynomial.exactly(coefficients)
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        return _flory_huggins(root, {n: np.float64(x) for n, x in given.items()})
    return None


_Exact = list[Fraction]
"""The coefficients of a polynomial, lowest power first."""


def _exact(number: float) -> _Exact:
    return [Fraction(number)]


def _sum(a: _Exact, b: _Exact, sign: int = 1) -> _Exact:
    return [x + sign * y for x, y in itertools.zip_longest(a, b, fillvalue=Fraction(0))]


def _product(a: _Exact, b: _Exact) -> _Exact:
    if len(a) + len(b) > MAX_DEGREE + 2:
        raise ValueError
    return list(np.convolve(np.array(a, object), np.array(b, object)))


def _quotient(a: _Exact, b: _Exact) -> _Exact:
    (divisor,) = b
    return [x / divisor for x in a]


def _power(a: _Exact, b: _Exact) -> _Exact:
    (exponent,) = b
    if exponent not in range(MAX_DEGREE + 1):
        raise ValueError
    # The digits of powers of powers would grow without bound.
    rounded = [
        x if x.numerator.bit_length() + x.denominator.bit_length() < 512 else Fraction(float(x)) for x in a
    ]
    return functools.reduce(_product, [rounded] * int(exponent), _exact(1))


_ON_POLYNOMIALS: dict[str, Callable[..., _Exact]] = {
    "+": _sum,
    "-": lambda a, b: _sum(a, b, -1),
    "*": _product,
    "/": _quotient,
    "^": _power,
    "negative": lambda a: [-x for x in a],
    "positive": lambda a: a,
}


def _double_well(c: _Exact) -> DoubleWell | None:
    """Its kernels are quicker than those of other quartics. It is `c₄ ((u - centre)² - w²)²`, to round-off."""
    if len(c) != 5 or c[4] <= 0:
        return None
    centre = -c[3] / (4 * c[4])
    height, slope, bend = (
        sum(c[k] * math.comb(k, m) * centre ** (k - m) for k in range(m, 5)) for m in range(3)
    )
    if bend >= 0 or height <= 0:
        return None
    w = math.sqrt(-bend / (2 * c[4]))
    is_well = (
        abs(float(slope)) * w + abs(float(height - bend**2 / (4 * c[4]))) < 1e-15 * float(height)
        and 1e-30 < w < 1e29
    )
    return DoubleWell((float(centre) - w, float(centre) + w), float(height)) if is_well else None


def _flory_huggins(root: Node, given: dict[Node, Any]) -> FloryHuggins | None:
    """A formula without branches is analytic, so that it equals another if it does at many points."""
    if not {n.op for n in in_order([root])} <= {
        "symbol",
        "constant",
        "log",
        "log1p",
        "atanh",
        *_ON_POLYNOMIALS,
    }:
        return None
    u = np.concatenate([2 * _FRACTIONS - 1, [-1 + 1e-9, 1 - 1e-9]])
    (values,) = evaluated([root], given | {ARGUMENT: u}, IN_NUMPY, np.float64)
    basis = np.stack([FloryHuggins(1, 0)(u), -u * u / 2], 1)
    if not np.isfinite(values).all():
        return None
    found = FloryHuggins(*(float(f"{x:.14g}") for x in np.linalg.lstsq(basis, values)[0]))
    return found if np.allclose(found(u), values, 0, 1e-13 * (found.theta + abs(found.theta_c))) else None


class Compiled(BulkEnergy):
    """F and its derivatives in machine code, on the CPU. Its one tensor holds the inputs that need gradients.

    Attributes:
        built_in: An equal potential that the kernels know, if there is one.
    """

    tensors: tuple[Tensor, ...]

    def __init__(self, trace: Trace, built_in: BulkEnergy | None, name: str) -> None:
        self.built_in, self._name = built_in, name
        leaves = [n for n in in_order([trace.root]) if not n.args and n is not ARGUMENT]
        variables = tracing.variables_among(leaves, trace.root)
        values = [n.data if n.op == "constant" else trace.inputs[n.data[1]] for n in variables]
        symbols = [symbol(_NUMBERS, k) for k in range(len(variables))]
        self._root = tracing.as_graph(
            trace.root, {ARGUMENT: _U, **dict(zip(variables, symbols, strict=True))}
        )
        self._numbers = np.array([x if isinstance(x, float) else x.item() for x in values])
        learned = {n: x.reshape(()).cpu() for n, x in zip(symbols, values, strict=True) if is_tracked(x)}
        self._learned, self.tensors = tuple(learned), (torch.stack([*learned.values()]),) if learned else ()

    def __repr__(self) -> str:
        return self._name

    def with_tensors(self, *tensors: Tensor) -> BulkEnergy:
        if self.built_in and not is_tracked(*tensors):
            return self.built_in
        (other := copy.copy(self)).tensors = tensors
        return other

    def force(self, u: Tensor, *tensors: Tensor) -> Tensor:
        """`F'(u)`, with those in the place of its own `tensors`."""
        return self._partial((_U,), u, *tensors)

    def derivative(self, u: Any, order: int = 1) -> Any:
        if isinstance(u, Tensor):
            return self._partial((_U,) * order, u, *self.tensors)
        return self._sample(np.array(u, np.float64, order="C"), order)[()]

    def _sample(self, u: np.ndarray, order: int) -> np.ndarray:
        u = np.require(u, np.float64, "C")
        self._kernel((_U,) * order, True)(
            u.ctypes.data, (out := np.empty_like(u)).ctypes.data, u.size, self._numbers
        )
        return out

    def _partial(self, by: tuple[Node, ...], u: Tensor, *tensors: Tensor) -> Tensor:
        """The derivative by each of those in turn."""
        return _Partial.apply(self, by, u, *tensors) if is_tracked(u, *tensors) else self._values(by, u)

    def _values(self, by: tuple[Node, ...], u: Tensor) -> Tensor:
        row = u.to("cpu", torch.float32 if u.dtype is torch.float32 else torch.float64).contiguous()
        out = torch.empty_like(row)
        self._kernel(by, row.dtype is torch.float64)(
            row.data_ptr(), out.data_ptr(), row.numel(), self._numbers
        )
        return out.to(u)

    def _kernel(self, by: tuple[Node, ...], is_double: bool) -> RowFunction:
        return _row_function(self._root, by, is_double, REGISTER_BYTES.get(backend.current(), 16))


@functools.lru_cache(maxsize=256)
def _row_function(root: Node, by: tuple[Node, ...], is_double: bool, register_bytes: int) -> RowFunction:
    for each in by:
        (root,) = tangents([root], {each: ONE})
    return RowFunction(root, is_double, register_bytes)


class _Partial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, potential: Compiled, by: tuple[Node, ...], *inputs: Tensor) -> Tensor:
        ctx.potential, ctx.by = potential, by
        ctx.save_for_backward(*inputs)
        return potential._values(by, inputs[0])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        potential, (needs_u, *needs) = ctx.potential, ctx.needs_input_grad[2:]

        def partial(of: Node) -> Tensor:
            return potential._partial((*ctx.by, of), *ctx.saved_tensors)

        def total(of: Node) -> Tensor:
            return torch.dot(cotangent.reshape(-1), partial(of).reshape(-1))

        by_tensors = [torch.stack([*map(total, potential._learned)]) if need else None for need in needs]
        return None, None, cotangent * partial(_U) if needs_u else None, *by_tensors
